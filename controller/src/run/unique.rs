//! A map's `unique_by`: only one event may have each set of those parameters' values.
//!
//! Each execution begins unclaimed, and starts nothing until the leader has looked its values up in
//! `bt_uniques`. The leader alone writes that table, in the tick that lets the event go on.

use rowcall_common::task::run_key;
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, Params, Text, Timestamp, is_default};
use rowcall_store::UniqueRow;
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::params::required;
use super::split::SplitValues;
use super::{ROOT, Result, Run};
use crate::columns;

/// How much of the values `bt_uniques` and messages show.
const SHOWN_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Uniqueness {
    #[serde(skip_serializing_if = "is_default")]
    pub is_unclaimed: bool,
    /// This execution may not begin.
    #[serde(skip_serializing_if = "is_default")]
    pub is_refused: bool,
    /// It was rejected because another event has its values. Schedules look for this key.
    #[serde(skip_serializing_if = "is_default")]
    pub is_duplicate: bool,
    /// A task has started, so the values stay the event's.
    #[serde(skip_serializing_if = "is_default")]
    pub is_used: bool,
}

/// A date is the same however it is spelt.
fn canonical(value: &str) -> Text {
    columns::date("", value).ok().flatten().map_or(value.trim().into(), |it| it.to_string().into())
}

impl Run {
    /// Whether the run waits for the leader to look up its values.
    pub fn awaits_key(&self) -> bool {
        let Uniqueness { is_unclaimed, is_refused, .. } = self.uniqueness;
        is_unclaimed && !is_refused && self.admitted && self.wants_to_begin()
    }

    /// Whether the run has anything to start. After a loss, its finally nodes run even if it is halted.
    pub(super) fn wants_to_begin(&self) -> bool {
        self.end.is_none() && (self.halt.is_none() || self.lost_history)
    }

    /// The row of `bt_uniques` that would give the event its values.
    pub fn unique_row(&self) -> Result<UniqueRow> {
        let (params, map, mut values) = (self.event_params(), self.plan.root(), Params::new());
        let mut spellings = Params::new();
        for name in &map.unique_by {
            let value = required(&params, name, "unique_by")?;
            if value.trim().is_empty() {
                return Err(format!(
                    "the parameter {} is empty, and unique_by needs it",
                    quoted(name)
                ));
            }
            if value.contains(';') || SplitValues::parse(value).is_ok_and(|it| it.count() > 1) {
                return Err(format!(
                    "the parameter {} is a list, and unique_by needs one value; submit an event \
                     for each",
                    quoted(name)
                ));
            }
            values.set(name.clone(), canonical(value));
            spellings.set(name.clone(), value.clone());
        }
        let identity = format!("{}\0{}", map.id, values.to_json());
        Ok(UniqueRow {
            key: blake3::hash(identity.as_bytes()).to_hex().as_str().into(),
            nodemapid: map.id.clone(),
            params: text::shorten(&spellings.to_string(), SHOWN_BYTES).into(),
            eventid: self.identity.eventid.clone(),
            run_key: run_key(self.identity.id, self.identity.salt).into(),
        })
    }

    /// Lets the event begin, or refuses it. `owner` is the row that has the event's values now.
    pub fn settle_key(&mut self, own: &UniqueRow, owner: &UniqueRow, now: Timestamp) {
        // An event that has lost its state has a new run key.
        if owner.run_key == own.run_key || (self.lost_history && owner.eventid == own.eventid) {
            self.uniqueness.is_unclaimed = false;
            self.note_change(ROOT, 0);
            return self.rebuild();
        }
        let cause = format!(
            "the event {} has {} already, and the map is unique by that. If its work is to be \
             done again, `rowcall abandon --release` that event and restart this one",
            quoted(&owner.eventid),
            owner.params
        );
        self.refuse(&cause, now);
        self.uniqueness.is_duplicate = self.status == EventStatus::Rejected;
    }

    /// Ends an execution that may not begin: as rejected, unless the event has got anywhere before.
    pub fn refuse(&mut self, cause: &str, now: Timestamp) {
        self.uniqueness.is_refused = true;
        let has_started = |id| self.node(id).is_some_and(|node| node.status.is_some());
        if self.has_run_a_task() || self.node_ids().into_iter().any(has_started) {
            self.note_change(ROOT, 0);
            self.agenda.push_back(super::Review::Scope(ROOT));
            return self.fail(cause);
        }
        self.message = Some(text::message(cause));
        self.finish(EventStatus::Rejected, now);
    }

    /// Work that an operator has skipped counts too, since it may have been done by hand.
    pub(super) fn has_run_a_task(&self) -> bool {
        let has_worked = |node: &Node| {
            node.state.next_attempt > 1 || node.done > 0 || node.skipped_in().is_some()
        };
        let mut nodes = self.scopes.values().flat_map(|scope| scope.all_nodes());
        self.uniqueness.is_used || self.lost_history || nodes.any(has_worked)
    }

    /// At the end of an execution: lets another event have the values, if no task has ever started.
    pub(super) fn free_key_if_unused(&mut self) {
        if !self.plan.root().unique_by.is_empty() {
            self.uniqueness.is_used = self.has_run_a_task();
            self.unsaved.frees_key = !self.uniqueness.is_used && !self.uniqueness.is_unclaimed;
        }
    }

    /// Refuses to give some tasks other values than those that the event has claimed.
    pub(super) fn check_key_stays(&self, amendments: &Params) -> Result {
        let own = self.event_params();
        let changes = |name: &&Text| {
            amendments
                .get(name)
                .is_some_and(|new| own.get(name).is_none_or(|old| canonical(old) != canonical(new)))
        };
        self.plan.root().unique_by.iter().find(changes).map_or(Ok(()), |name| {
            Err(format!(
                "the map is unique by {}; submit another event for another value",
                quoted(name)
            ))
        })
    }
}
