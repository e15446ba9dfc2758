//! Tells an operator what a restart does about earlier loads, or why it is refused.

use rowcall_common::load::{EarlierLoad, LoadKind, Undo, describe_rows};
use rowcall_common::text::quoted;
use rowcall_common::{Text, path};

use super::Run;
use super::view::WorkAhead;

/// How many steps a refusal names.
const NAMED_STEPS: usize = 3;

/// What a restart does about an earlier load.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Decision {
    /// The step's tasks undo it or, if it is unsettled, read its commit records first.
    HandOn,
    UndoneBy(Text),
    WriteAgain,
    Refuse,
}

impl Run {
    /// Adds what the restart does about earlier loads to the work that is nearest to each.
    pub(super) fn add_load_notes(&self, ahead: &mut [WorkAhead]) {
        for (path, note) in &self.load_notes {
            let covers = |it: &&mut WorkAhead| {
                path::parse(&it.path).is_some_and(|steps| path::covers(&steps, path))
            };
            if let Some(work) = ahead.iter_mut().rfind(covers) {
                let inner = if work.path == *path { String::new() } else { format!("{path}: ") };
                work.earlier_rows.push(inner + note);
            }
        }
    }
}

pub(super) fn note(
    ((decision, _), (rows, load)): ((Decision, Text), (u64, EarlierLoad)),
) -> (Text, String) {
    let rows = describe_rows(rows);
    let note = match decision {
        Decision::HandOn => format!("first undoes {rows}"),
        Decision::UndoneBy(step) => format!("{rows} undone by {step}"),
        Decision::WriteAgain | Decision::Refuse => format!("writes {rows} again"),
    };
    (load.path, note)
}

/// `changed` is a parameter for whose sake an `undone_by` step does not count.
pub(super) fn refusal(
    refused: Vec<&(u64, EarlierLoad)>,
    changed: Option<Text>,
    can_go_on: bool,
) -> Option<String> {
    let origin = &refused.first()?.1.origin;
    let describe = |(rows, load): &&(u64, EarlierLoad)| {
        format!("{} has committed {}", load.path, describe_rows(*rows))
    };
    let mut named: Vec<_> = refused.iter().take(NAMED_STEPS).map(describe).collect();
    if refused.len() > NAMED_STEPS {
        named.push(format!("and so have {} more steps", refused.len() - NAMED_STEPS));
    }
    let mut message = format!("{}, which the restart would write again. ", named.join(", "));
    if let Some(name) = changed {
        message += &format!(
            "The `undone_by` step would run with another value of {} than the rows were written \
             with, and leave them; restart with that value, or submit a new event for the other. ",
            quoted(&name)
        );
    } else if let Undo::Step(step) = &origin.undo {
        message += &format!(
            "Its `undone_by`, {}, must be a step before it that the restart runs whole, with no \
             `runif` and no rerun = \"ignore\". ",
            quoted(step)
        );
    }
    let go_on = match origin.kind {
        LoadKind::Script => "restart without a target, which leaves finished tasks alone; or ",
        _ => "restart without a target, which goes on from the checkpoint; or ",
    };
    let go_on = if can_go_on { go_on } else { "" };
    Some(format!("{message}To go forward: {go_on}{}", origin.ways_forward()))
}
