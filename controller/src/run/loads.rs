//! Keeps account of the rows that a run's loads have committed.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use rowcall_common::load::{EarlierLoad, LoadKind, LoadOrigin, LoadReport};
use rowcall_common::task::{Effect, Outcome, Report};
use serde::{Deserialize, Serialize};

use super::{NodeId, Run, is_default};

/// A split keeps each task's own count for this many tasks, and only a sum for the rest.
const COUNTED_TASKS: usize = 1000;

/// What a node's tasks have committed since they were last made new work.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Written {
    groups: Vec<Group>,
    /// The tasks that have reported on their commit records.
    reported: RangeSet<u32>,
    /// The generations of the tasks whose last attempt may have committed more than was reported.
    #[serde(skip_serializing_if = "RangeMap::is_empty")]
    unsettled: RangeMap<u32, u32>,
    /// An operator has allowed a job to write these rows again.
    #[serde(skip_serializing_if = "is_default")]
    pub is_waived: bool,
    #[serde(skip_serializing_if = "is_default")]
    inserts: Option<Inserts>,
}

/// Says that the node's tasks are `sql` tasks that insert. Only the first few of a split report that.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Inserts {
    /// The latest in which a task has ended.
    generation: u32,
    /// It has no parameters, since a copy would swell the state of every small event.
    origin: LoadOrigin,
    /// The tasks that have reported that they may have committed.
    tasks: RangeSet<u32>,
}

/// Rows that were written in one generation, with the same parameters.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Group {
    generation: u32,
    origin: LoadOrigin,
    /// Each task's rows, or 0 if their number is not kept or not known.
    rows: RangeMap<u32, u64>,
    /// The rows of the tasks past [`COUNTED_TASKS`].
    #[serde(skip_serializing_if = "is_default")]
    further_rows: u64,
}

impl Written {
    fn add(&mut self, at: u32, generation: u32, report: LoadReport) {
        if report.origin.kind == LoadKind::Script {
            let inserts = self.inserts.get_or_insert_default();
            inserts.generation = inserts.generation.max(generation);
            inserts.origin = report.origin;
            return inserts.tasks.extend(report.rows.is_none().then_some(at..at + 1));
        }
        self.reported.insert(at..at + 1);
        let groups = &mut self.groups;
        let known: u64 = groups.iter().filter_map(|group| group.rows.get(&at)).sum();
        let is_listed = groups.iter().any(|group| group.rows.contains_key(&at));
        let more = report.rows.map(|rows| rows.saturating_sub(known));
        let found = groups
            .iter()
            .position(|it| (it.generation, &it.origin) == (generation, &report.origin));
        let is_crowded = found.is_some_and(|it| groups[it].rows.len() >= COUNTED_TASKS);
        // A crowded group lists tasks without rows too, so that its ranges join up.
        if more.map_or(is_listed, |more| more == 0) && !is_crowded {
            return;
        }
        let group = match found {
            Some(position) => &mut groups[position],
            None => {
                groups.push_mut(Group { generation, origin: report.origin, ..Group::default() })
            }
        };
        let more = more.unwrap_or(0);
        match group.rows.get(&at).copied() {
            None if is_crowded => {
                group.rows.insert(at..at + 1, 0);
                group.further_rows += more;
            }
            Some(0) if is_crowded => {}
            own => group.rows.insert(at..at + 1, own.unwrap_or(0) + more),
        }
    }

    pub fn remove(&mut self, at: u32) {
        self.groups.iter_mut().for_each(|group| group.rows.remove(at..at + 1));
        self.groups.retain(|group| !group.rows.is_empty());
        self.unsettled.remove(at..at + 1);
        self.inserts.iter_mut().for_each(|it| it.tasks.remove(at..at + 1));
    }

    /// Notes the completion of a task that has reported no rows.
    fn complete(&mut self, at: u32, generation: u32) {
        self.unsettled.remove(at..at + 1);
        self.inserts.iter_mut().for_each(|it| it.generation = it.generation.max(generation));
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut LoadOrigin> {
        let inserts = self.inserts.iter_mut().map(|it| &mut it.origin);
        self.groups.iter_mut().map(|group| &mut group.origin).chain(inserts)
    }
}

/// Tasks of one node that have committed rows, or may have.
#[derive(Debug)]
pub(crate) struct Load {
    /// What is left to undo if all the tasks are made new work.
    pub(super) whole: EarlierLoad,
    /// The tasks' indexes and the rows of each, in the order of the split values.
    pub(super) tasks: Vec<(Range<u32>, u64)>,
}

impl Load {
    /// What is left to undo if only the task with this index is made new work.
    pub(super) fn part(&self, at: u32) -> Option<EarlierLoad> {
        let (_, rows) = self.tasks.iter().find(|(range, _)| range.contains(&at))?;
        let before = self.tasks.iter().map(|(range, _)| (range.start..range.end.min(at)).len());
        let values = self.whole.values.get(before.sum::<usize>()).cloned().into_iter().collect();
        Some(EarlierLoad { values, rows: *rows, ..self.whole.clone() })
    }
}

impl Run {
    /// Takes from a report what it says about its task's rows.
    pub(super) fn note_rows(&mut self, id: NodeId, report: &mut Report, generation: u32) {
        let (at, load) = (report.id.item, report.take_load());
        let is_completed = report.outcome == Outcome::Completed;
        if load.as_ref().map_or(is_completed, |load| load.has_undone) {
            self.forget_earlier_loads(id);
        }
        let is_unsettled = report.effect == Effect::Unsettled && !is_completed;
        if load.is_none() && !is_unsettled {
            let has_state = self.node(id).is_some_and(|node| node.state.written.is_some());
            if is_completed && has_state {
                let written = &mut self.edit(id).state.written;
                written.iter_mut().for_each(|written| written.complete(at, generation));
                written.take_if(|written| **written == Written::default());
            }
            return;
        }
        self.has_loads = true;
        let written = self.edit(id).state.written.get_or_insert_default();
        if is_unsettled {
            written.unsettled.insert(at..at + 1, generation);
        } else {
            written.unsettled.remove(at..at + 1);
        }
        if let Some(load) = load {
            written.add(at, generation, load);
        }
    }

    /// Whether tasks may have committed rows that no stored report told of, because 0.1.0 ran them
    /// or the run's history was lost.
    fn may_lack_reports(&self) -> bool {
        self.plan.has_v1_rules() || self.lost_history
    }

    /// Whether sub-maps that have completed, and so are not in memory, may hold loads.
    pub fn may_have_closed_loads(&self) -> bool {
        self.plan.maps.len() > 1 && (self.has_loads || self.may_lack_reports())
    }

    /// The loads of all scopes in memory.
    pub fn loads(&self) -> Vec<Load> {
        self.node_ids().into_iter().flat_map(|id| self.loads_of(id, self.execution)).collect()
    }

    /// The node's loads, none of which is of a generation above `latest`.
    pub(super) fn loads_of(&self, id: NodeId, latest: u32) -> Vec<Load> {
        let (Some(node), Some(spec)) = (self.node(id), self.spec(id)) else { return Vec::new() };
        let (nothing, splitby) = (Written::default(), &self.relation(id).splitby);
        let written = node.state.written.as_deref().unwrap_or(&nothing);
        let load = |generation, origin, tasks: Vec<(Range<u32>, u64)>| {
            let indexes = tasks.iter().flat_map(|(range, _)| range.clone());
            let values = indexes.filter_map(|at| node.splitkey(at)).collect();
            let (path, splitby) = (self.path(id), splitby.clone());
            let rows = tasks.iter().map(|(range, rows)| range.len() as u64 * rows).sum();
            let blank = EarlierLoad::default();
            let whole = EarlierLoad { path, splitby, values, generation, origin, rows, ..blank };
            Load { whole, tasks }
        };
        let mut loads = Vec::new();
        for Group { generation, origin, rows, further_rows } in &written.groups {
            let tasks = rows.iter().map(|(range, rows)| (range.clone(), *rows));
            loads.push_mut(load(*generation, origin.clone(), tasks.collect())).whole.rows +=
                further_rows;
        }
        if let Some(inserts) = &written.inserts {
            loads.extend(self.load_of_inserts(id, inserts, &written.unsettled));
            return loads;
        }
        let mut unsettled: Vec<(Range<u32>, u32)> =
            written.unsettled.iter().map(|(range, it)| (range.clone(), *it)).collect();
        if self.may_lack_reports() {
            for range in written.reported.gaps(&(0..node.total)).filter(|it| !it.is_empty()) {
                unsettled.extend((1..=latest).map(|generation| (range.clone(), generation)));
            }
        }
        for (range, generation) in unsettled {
            let mut params = self.params(id);
            splitby.as_ref().map(|name| params.remove(name));
            let definition = Some(format!("tasks.{}", spec.name).into());
            let origin = LoadOrigin { definition, ..LoadOrigin::default() }.with_params(&params);
            let tasks = vec![(range, 0)];
            loads.push_mut(load(generation, origin, tasks)).whole.is_unsettled = true;
        }
        loads
    }

    /// The node's `sql` tasks that have committed, or may have. Nothing undoes them one by one, so
    /// their split values are not listed.
    fn load_of_inserts(
        &self,
        id: NodeId,
        inserts: &Inserts,
        unsettled: &RangeMap<u32, u32>,
    ) -> Option<Load> {
        let (node, mut tasks) = (self.node(id)?, RangeSet::new());
        if node.total > 1 && self.execution_log.is_none() {
            tasks.insert(0..node.total);
            let state = &node.state;
            let idle = state.items.iter().filter(|(_, item)| !item.effect).map(|it| it.0);
            for range in idle.chain(state.skipped_items.iter()).chain(state.ignored_items.iter()) {
                tasks.remove(range.clone());
            }
        }
        tasks.extend(inserts.tasks.iter().chain(unsettled.iter().map(|it| it.0)).cloned());
        let tasks: Vec<_> = tasks.into_iter().map(|range| (range, 0)).collect();
        tasks.first()?;
        let origin = inserts.origin.clone().with_params(&self.params(id));
        let (path, generation) = (self.path(id), inserts.generation);
        Some(Load { whole: EarlierLoad { path, generation, origin, ..Default::default() }, tasks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(day: &str, rows: Option<u64>) -> LoadReport {
        let params = [("day", day)].into_iter().collect();
        let origin = LoadOrigin { params, ..LoadOrigin::default() };
        LoadReport { origin, rows, has_undone: false }
    }

    #[test]
    fn rows_count_once_under_the_parameters_that_wrote_them() {
        let mut written = Written::default();
        for (day, rows) in [("a", Some(3)), ("a", Some(6)), ("b", Some(6)), ("c", Some(10))] {
            written.add(0, 1, report(day, rows));
        }
        written.add(0, 1, report("d", None));
        written.add(1, 1, report("a", Some(0)));
        let rows = |group: &Group| (group.origin.params.to_string(), group.rows.get(&0).copied());
        let groups: Vec<_> = written.groups.iter().map(rows).collect();
        assert_eq!(groups, [("day=a".to_owned(), Some(6)), ("day=c".to_owned(), Some(4))]);
        assert!(!written.groups[0].rows.contains_key(&1));
    }

    #[test]
    fn a_large_split_keeps_its_sum_in_a_bounded_state() {
        let mut written = Written::default();
        (0..50_000).for_each(|at| written.add(at, 1, report("a", Some(u64::from(at % 3)))));
        let Group { rows, further_rows, .. } = &written.groups[0];
        let counted: u64 = rows.iter().map(|(range, rows)| range.len() as u64 * rows).sum();
        assert_eq!(counted + further_rows, (0..50_000).map(|at| at % 3).sum::<u64>());
        assert!(rows.len() <= COUNTED_TASKS + 1);
    }
}
