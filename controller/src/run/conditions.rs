//! Whether a step runs, and for which values: its `runif` and its `splitby` together.

use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};

use super::split::Values;
use super::target::Target;
use super::{NodeId, Run, required};
use crate::plan::Condition;

pub(super) enum Decision {
    Skip,
    RunOnce,
    /// The split's parameter, with an empty entry for each value that the `runif` leaves out, and
    /// the values that remain.
    Split(Text, Values),
}

impl Run {
    pub(super) fn decide(&self, id: NodeId, params: &Params) -> Result<Decision, String> {
        let relation = self.relation(id);
        let on_each_value = self.condition_on_each_value(id);
        if let (Some(condition), None) = (&relation.runif, on_each_value)
            && !self.holds(condition, params)?
        {
            return Ok(Decision::Skip);
        }
        let Some(name) = &relation.splitby else { return Ok(Decision::RunOnce) };
        let fault = |cause| format!("the parameter {} {cause}", quoted(name));
        let mut text = required(params, name, "splitby")?.clone();
        let mut values = Values::parse(&text).map_err(fault)?;
        let runs = match on_each_value {
            None => true,
            Some(condition) if values.count() == 0 => condition.holds(&text)?,
            Some(condition) => {
                if let Some(kept) = values.without_others(condition.tester()).map_err(fault)? {
                    (values, text) = (Values::read(&kept).map_err(fault)?, kept);
                }
                values.count() > 0
            }
        };
        Ok(if runs { Decision::Split(text, values) } else { Decision::Skip })
    }

    /// The step's `runif`, if it tests the parameter that the step is split by.
    fn condition_on_each_value(&self, id: NodeId) -> Option<&Condition> {
        let relation = self.relation(id);
        let is_on_split = |it: &&Condition| relation.splitby.as_ref() == Some(it.name());
        relation.runif.as_ref().filter(is_on_split).filter(|_| !self.plan.has_first_rules())
    }

    fn holds(&self, condition: &Condition, params: &Params) -> Result<bool, String> {
        let value = required(params, condition.name(), "runif")?;
        if self.plan.has_first_rules() {
            return Ok(condition.tester()(value));
        }
        condition.holds(value)
    }

    /// A node that has started is neither split nor judged by its `runif` again. Going on with it
    /// is refused if the parameters, with `more`, would now have decided otherwise.
    pub(super) fn check_premises(&self, id: NodeId, more: &Params) -> Result<(), String> {
        let Some(node) = self
            .node(id)
            .filter(|node| !node.inner.items.is_empty() && node.inner.bypass.is_none())
        else {
            return Ok(());
        };
        let (relation, path) = (self.relation(id), self.path(id));
        if relation.splitby.is_none() && relation.runif.is_none() {
            return Ok(());
        }
        let mut params = self.params(id);
        params.overlay(more);
        if let (Some(name), Some(split)) = (&relation.splitby, &node.inner.split)
            && params.get(name).is_some_and(|now| *now != split.value)
            && !matches!(self.decide(id, &params), Ok(Decision::Split(now, _)) if now == split.value)
        {
            return Err(format!(
                "{path} has been split already, by other values of {name}; a RESTART with the \
                 target {} splits it anew and runs all of it again",
                quoted(&path)
            ));
        }
        let Some(runif) = &relation.runif else { return Ok(()) };
        let unfit = if self.condition_on_each_value(id).is_some() {
            let holds = runif.tester();
            let mut unfinished = node.inner.items.iter().flat_map(|(range, _)| range.clone());
            let item = unfinished.find(|it| node.splitkey(*it).is_some_and(|value| !holds(&value)));
            item.map(|item| self.target_path(Target { node: id, item: Some(item) }))
        } else {
            let is_given = params.get(runif.name()).is_some();
            (is_given && self.holds(runif, &params) != Ok(true)).then(|| path.to_string())
        };
        unfit.map_or(Ok(()), |what| {
            Err(format!(
                "{path} has started, and its runif {runif} no longer holds; SKIP {what} first"
            ))
        })
    }
}
