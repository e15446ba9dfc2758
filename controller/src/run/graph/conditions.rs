//! Whether a step runs, and for which values: its `runif` and its `splitby` together.

use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};

use crate::plan::{Condition, Relation, When};
use crate::run::node::{Bypass, Node};
use crate::run::params::required;
use crate::run::split::SplitValues;
use crate::run::target::Target;
use crate::run::{NodeId, Result, Run};

/// How many values of a range a `runif` is tried on. This bounds the time that it takes.
const LISTED_VALUES: u32 = 10_000;

pub(in crate::run) enum Decision {
    Skip,
    /// The `runif` leaves out every value of the split.
    LeaveAllOut,
    RunOnce,
    /// The split's parameter, with an empty entry for each value that the `runif` leaves out, and
    /// the values that remain.
    Split(Text, SplitValues),
}

impl Run {
    pub(in crate::run) fn decide(&self, id: NodeId, params: &Params) -> Result<Decision> {
        let relation = self.relation(id);
        if self.is_skipped_by_parents(id) {
            return Ok(Decision::Skip);
        }
        let on_each_value = self.condition_on_each_value(id);
        if let (Some(condition), None) = (&relation.runif, on_each_value)
            && !self.holds(id, condition, params)?
        {
            return Ok(Decision::Skip);
        }
        let Some(name) = &relation.splitby else { return Ok(Decision::RunOnce) };
        let fault = |cause| format!("the parameter {} {cause}", quoted(name));
        let mut text = required(params, name, "splitby")?.clone();
        let mut values = SplitValues::parse(&text).map_err(fault)?;
        let runs = match on_each_value {
            None => true,
            Some(condition) if values.count() == 0 => holds_for(condition, &text)?,
            Some(condition) => {
                if let Some(kept) = values.without_others(condition.tester()).map_err(fault)? {
                    (values, text) = (SplitValues::read(&kept).map_err(fault)?, kept);
                }
                values.count() > 0
            }
        };
        Ok(if runs { Decision::Split(text, values) } else { Decision::LeaveAllOut })
    }

    fn is_skipped_by_parents(&self, id: NodeId) -> bool {
        let relation = self.relation(id);
        let is_skipped = |position: &u32| {
            let parent = self.node(NodeId { position: *position, ..id });
            parent.is_some_and(|parent| parent.state.bypass == Some(Bypass::Condition))
        };
        match relation.when {
            When::Success => {
                !relation.parents.is_empty() && relation.parents.iter().all(is_skipped)
            }
            When::SuccessOrSkipped => false,
            When::Failure => self.failed_parents(id).next().is_none(),
        }
    }

    /// Whether a value of the step's own `with` takes part in the decision whether it runs.
    pub(in crate::run) fn is_decided_by_with(&self, id: NodeId) -> bool {
        let Relation { runif, with, .. } = self.relation(id);
        runif.as_ref().is_some_and(|it| with.get(&it.name).is_some())
            && !self.is_skipped_by_parents(id)
    }

    /// The step's `runif`, if it tests the parameter that the step is split by.
    fn condition_on_each_value(&self, id: NodeId) -> Option<&Condition> {
        let relation = self.relation(id);
        let is_on_split = |it: &&Condition| relation.splitby.as_ref() == Some(&it.name);
        relation.runif.as_ref().filter(is_on_split).filter(|_| !self.has_v1_rules(id))
    }

    fn holds(&self, id: NodeId, condition: &Condition, params: &Params) -> Result<bool> {
        let value = required(params, &condition.name, "runif")?;
        if self.has_v1_rules(id) {
            return Ok(condition.tester()(value));
        }
        holds_for(condition, value)
    }

    /// Describes how these parameters would split the node differently. Values that only its
    /// `runif` would now leave out are no difference, because an operator can skip them.
    fn change_of_split(&self, id: NodeId, params: &Params) -> Option<String> {
        let (node, name) = (self.node(id)?, self.relation(id).splitby.as_ref()?);
        let (split, earlier) = (node.state.split.as_ref()?, node.cache.values.as_ref()?);
        let now = SplitValues::parse(params.get(name).filter(|now| **now != split.value)?).ok();
        let compared = now.and_then(|now| Some((now.items_missing_from(earlier)?, now)));
        let Some((missing, now)) = compared else {
            return Some(format!("by other values of {name}"));
        };
        let runif = self.condition_on_each_value(id);
        let holds = runif.map(Condition::tester);
        let mut missing = missing.into_iter().map(|item| now.get(item));
        let value = missing.find(|value| holds.as_ref().is_none_or(|holds| holds(value)))?;
        let why = runif.map_or("would now run".to_owned(), |it| format!("its runif {it} lets run"));
        Some(format!("without the value {}, which {why}", quoted(&value)))
    }

    /// Refuses to continue a started node if the parameters, overlaid with `more`, would now split
    /// it differently or fail its `runif`. A started node never decides those again.
    pub(in crate::run) fn check_still_applies(&self, id: NodeId, more: &Params) -> Result {
        let has_work = |node: &&Node| !node.state.items.is_empty() && node.state.bypass.is_none();
        let Some(node) = self.node(id).filter(has_work) else { return Ok(()) };
        let (relation, path) = (self.relation(id), self.path(id));
        if relation.splitby.is_none() && relation.runif.is_none() {
            return Ok(());
        }
        let mut params = self.params(id);
        params.overlay(more);
        if let Some(difference) = self.change_of_split(id, &params) {
            return Err(format!(
                "{path} has been split already, {difference}; a RESTART with the target {} splits \
                 it anew and runs all of it again",
                quoted(&path)
            ));
        }
        let Some(runif) = &relation.runif else { return Ok(()) };
        let unfit = if self.condition_on_each_value(id).is_some() {
            let holds = runif.tester();
            let mut unfinished = node.state.items.iter().flat_map(|(range, _)| range.clone());
            let item = unfinished.find(|it| node.splitkey(*it).is_some_and(|value| !holds(&value)));
            item.map(|item| self.target_path(Target { node: id, item: Some(item) }))
        } else {
            let is_given = params.get(&runif.name).is_some();
            (is_given && self.holds(id, runif, &params) != Ok(true)).then(|| path.to_string())
        };
        let Some(what) = unfit else { return Ok(()) };
        Err(format!("{path} has started, and its runif {runif} no longer holds; SKIP {what} first"))
    }
}

/// A range counts as the list of its values, unless the pattern fits it as it is written.
fn holds_for(condition: &Condition, value: &Text) -> Result<bool> {
    let Some(range) = SplitValues::as_range(value).filter(|_| !condition.fits(value)) else {
        return condition.holds(value);
    };
    let pattern = condition.pattern.as_str();
    let is_cut = range.count() > LISTED_VALUES;
    // A pattern without wildcards fits one value at most, so the other values all answer alike.
    let named = range.position(pattern).filter(|item| *item >= LISTED_VALUES);
    let items = (0..range.count().min(LISTED_VALUES)).chain(named);
    let values: Vec<_> = items.map(|item| range.get(item)).collect();
    let list = values.join(&LIST_SEPARATOR.to_string());
    let may_fit_numbers = pattern.chars().all(|it| it.is_ascii_digit() || "-;*?".contains(it));
    let fits_any_rest = || pattern.ends_with('*') && condition.fits(&list);
    if is_cut && pattern.contains(['*', '?']) && may_fit_numbers && !fits_any_rest() {
        return Err(format!(
            "the parameter {} is a range of more than {LISTED_VALUES} values, too many to try \
             runif {condition} on; split the step by that parameter to decide for each value, or \
             write the pattern without * and ?",
            quoted(&condition.name)
        ));
    }
    condition.holds(&list)
}
