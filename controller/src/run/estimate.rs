//! When a run will end, by the step times of its map's recent events.
//!
//! Each recent event is a scenario: the rest of the run is worked out as if each step took as long
//! as it did then. The estimate is the median scenario. Using each step's median instead would come
//! out too early wherever a step waits for the slowest of several.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rowcall_common::event_wait::WaitAnswer;
use rowcall_common::progress::TaskProgress;
use rowcall_common::{EventStatus, NodeStatus, Params, Text, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::IgnoredAny;

use super::node::{Bypass, Node};
use super::split::SplitValues;
use super::storage::NodeRecord;
use super::target::Target;
use super::view::ViewContext;
use super::{NodeId, ROOT, Run};
use crate::plan::{Body, Map, Relation, When};

/// This many of the newest events are scenarios. Older ones only supply steps that seldom run.
const SCENARIOS: usize = 15;

/// A step that has taken longer than it used to is expected to need this share of its time again.
const OVERDUE_SHARE: f64 = 0.1;

#[derive(Clone, Copy)]
struct StepTime {
    time: Duration,
    /// The number of its tasks or branches.
    total: u32,
}

/// The steps of one completed event by their paths. A skipped step has `None`, and the whole event
/// has the empty path.
type PastEvent = FxHashMap<Text, Option<StepTime>>;

/// The step times of a map's recent events, the newest first.
#[derive(Default)]
pub(crate) struct History {
    events: Vec<PastEvent>,
    /// The paths of the sub-maps whose own steps are known.
    scopes: FxHashSet<Text>,
}

impl History {
    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Adds an older event. `pages` has the scope and the JSON of its pages of steps.
    pub fn add(&mut self, time: Duration, pages: impl IntoIterator<Item = (Text, String)>) {
        let mut steps =
            PastEvent::from_iter([(Text::default(), Some(StepTime { time, total: 1 }))]);
        for (scope, json) in pages {
            let records = serde_json::from_str::<Vec<NodeRecord<Text, IgnoredAny>>>(&json);
            for record in records.unwrap_or_default() {
                let micros = record.7.map_or(0, |end| (end - record.6).max(0) as u64);
                let time = StepTime { time: Duration::from_micros(micros), total: record.3 };
                let has_run = matches!(record.2, Some(NodeStatus::Completed | NodeStatus::Ignored));
                steps.insert(format!("{scope}{}", record.0).into(), has_run.then_some(time));
            }
            self.scopes.insert(scope);
        }
        self.events.push(steps);
    }

    /// The step's time in this scenario or, if it did not run then, in the next event in which it did.
    fn time_of(&self, path: &str, scenario: usize) -> Option<StepTime> {
        let (newer, older) = self.events.split_at(scenario);
        older.iter().chain(newer).find_map(|steps| *steps.get(path)?)
    }
}

/// What is known of a run's future from outside its own state.
#[derive(Default)]
pub(crate) struct Outlook {
    /// When the step at each path gets its locks. The empty path is the event's start.
    pub starts: FxHashMap<Text, Timestamp>,
    /// When the step at each path ends, by the progress of its tasks or the event that it waits for.
    pub ends: FxHashMap<Text, Timestamp>,
    /// How many tasks of each queue name the task servers can run at once.
    pub slots: FxHashMap<Text, u32>,
}

pub(crate) struct Estimate {
    pub end: Timestamp,
    /// The chain of steps that the end waits for, each with its own end.
    pub critical_path: Vec<(Text, Timestamp)>,
    /// The end of each step by its path.
    pub ends: FxHashMap<Text, Timestamp>,
    /// The steps that have no history, and count as taking no time.
    pub unknown: BTreeSet<Text>,
}

/// How one relation ends in a scenario.
#[derive(Clone, Default)]
struct StepEnd {
    end: Timestamp,
    is_skipped: bool,
    /// The position of the relation that it has waited for longest.
    after: Option<usize>,
    /// Its own part of the critical path.
    steps: Vec<(Text, Timestamp)>,
}

struct Scenario<'a> {
    run: &'a Run,
    history: &'a History,
    outlook: &'a Outlook,
    params: &'a Params,
    number: usize,
    now: Timestamp,
    ends: FxHashMap<Text, Timestamp>,
    unknown: BTreeSet<Text>,
}

impl Scenario<'_> {
    /// Returns the end of a map that is at `prefix`, and its critical path. `scope` is its state.
    fn map(&mut self, map: &Map, prefix: &str, scope: Option<u32>, start: Timestamp) -> StepEnd {
        let mut ends = vec![StepEnd::default(); map.relations.len()];
        for position in map.running_order() {
            let relation = &map.relations[position];
            let parents: Vec<_> = match position as u32 >= map.first_finally {
                true => (0..position).collect(),
                false => relation.parents.iter().map(|it| *it as usize).collect(),
            };
            let after = parents.iter().copied().max_by_key(|it| ends[*it].end);
            let ready = after.map_or(start, |it| ends[it].end);
            let inherits_skip = relation.when == When::Success
                && !relation.parents.is_empty()
                && parents.iter().all(|it| ends[*it].is_skipped);
            let id = scope.map(|scope| NodeId { scope, position: position as u32 });
            let path = format!("{prefix}{}", relation.key).into();
            ends[position] =
                StepEnd { after, ..self.step(relation, path, id, ready, inherits_skip) };
        }
        let last = (0..ends.len()).max_by_key(|it| ends[*it].end);
        let mut chain: Vec<_> = std::iter::successors(last, |it| ends[*it].after).collect();
        chain.reverse();
        let steps = chain.into_iter().flat_map(|it| std::mem::take(&mut ends[it].steps)).collect();
        StepEnd { end: last.map_or(start, |it| ends[it].end), steps, ..StepEnd::default() }
    }

    fn step(
        &mut self,
        relation: &Relation,
        path: Text,
        id: Option<NodeId>,
        ready: Timestamp,
        inherits_skip: bool,
    ) -> StepEnd {
        let run = self.run;
        let node = id.and_then(|id| run.node(id)).filter(|node| node.status.is_some());
        let passed = |end, is_skipped| StepEnd { end, is_skipped, ..StepEnd::default() };
        let start =
            ready.max(self.now).max(self.outlook.starts.get(&path).copied().unwrap_or(ready));
        let end = match (node, relation.body) {
            (_, Body::Barrier) => return passed(ready, false),
            (Some(node), _) if node.state.bypass == Some(Bypass::Condition) => {
                return passed(ready, true);
            }
            (Some(node), _) if node.ended_well() => node.end.unwrap_or(ready).max(ready),
            (None, _) if inherits_skip || !self.will_run(relation, &path) => {
                return passed(ready, true);
            }
            (_, Body::Map(map))
                if relation.splitby.is_none()
                    && self.history.scopes.contains(&*format!("{path}/")) =>
            {
                let scope = id.and_then(|id| run.branches(Target::whole(id)).pop());
                let is_under_way = scope.is_some() && !self.outlook.starts.contains_key(&path);
                let start = if is_under_way { ready } else { start };
                let inner =
                    self.map(&run.plan.maps[map as usize], &format!("{path}/"), scope, start);
                self.ends.insert(path, inner.end);
                return inner;
            }
            _ => match self.outlook.ends.get(&path) {
                Some(end) => start.max(*end),
                None => start + self.time_left(relation, &path, node),
            },
        };
        self.ends.insert(path.clone(), end);
        StepEnd { end, steps: vec![(path, end)], ..StepEnd::default() }
    }

    /// The event's parameters decide a condition if they can, and otherwise the scenario does.
    fn will_run(&self, relation: &Relation, path: &str) -> bool {
        let Some(runif) =
            relation.runif.as_ref().filter(|it| relation.splitby.as_ref() != Some(&it.name))
        else {
            return relation.when != When::Failure;
        };
        let decided = self.params.get(&runif.name).and_then(|value| runif.holds(value).ok());
        let has_run = || !matches!(self.history.events[self.number].get(path), Some(None));
        relation.when != When::Failure && decided.unwrap_or_else(has_run)
    }

    /// How many of the step's tasks can run at once. The width of a split sub-map is not known.
    fn width(&self, relation: &Relation) -> Option<u32> {
        let Body::Task(node) = relation.body else { return None };
        let node = &self.run.plan.nodes[node as usize];
        let slots = self.outlook.slots.get(&node.queue_name).map(|it| it / node.weight.max(1));
        node.maxparallel.into_iter().chain(slots).min().map(|it| it.max(1))
    }

    fn time_left(&mut self, relation: &Relation, path: &Text, node: Option<&Node>) -> Duration {
        let Some(past) = self.history.time_of(path, self.number) else {
            self.unknown.insert(path.clone());
            return Duration::ZERO;
        };
        let listed = || SplitValues::parse(self.params.get(relation.splitby.as_ref()?)?).ok();
        let total =
            node.map(|it| it.total).or_else(|| listed().map(|it| it.count())).unwrap_or(past.total);
        let width = self.width(relation).unwrap_or(1);
        let rounds = |tasks: u32| f64::from(tasks.div_ceil(width));
        let scaled = |time: Duration, factor: f64| {
            Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or_default()
        };
        let time_for = |tasks| scaled(past.time, rounds(tasks) / rounds(past.total.max(1)));
        let Some(node) = node else { return time_for(total) };
        let left = total.saturating_sub(node.done + node.state.ignored);
        // After a restart, a hold or a wait for a lock, the time since its start says nothing.
        let has_run_freely = self.run.execution == 1
            && node.status == Some(NodeStatus::Running)
            && !self.outlook.starts.contains_key(path);
        let elapsed = self.now - node.start;
        if !has_run_freely {
            time_for(left)
        } else if node.done >= width.saturating_mul(3).max(total / 5) {
            scaled(elapsed, f64::from(left) / f64::from(node.done))
        } else {
            time_for(total).saturating_sub(elapsed).max(elapsed.mul_f64(OVERDUE_SHARE))
        }
    }
}

impl Run {
    /// The history must have at least one event.
    pub(crate) fn estimate(
        &self,
        history: &History,
        outlook: &Outlook,
        now: Timestamp,
    ) -> Estimate {
        let params = &self.event_params();
        let start = outlook.starts.get("").map_or(self.identity.start.min(now), |it| now.max(*it));
        let estimate = |number| {
            let (ends, unknown) = Default::default();
            let mut scenario =
                Scenario { run: self, history, outlook, params, number, now, ends, unknown };
            let whole = if self.plan.root().job.is_none() {
                scenario.map(self.plan.root(), "", Some(ROOT), start)
            } else {
                // Only the job knows in which order its steps run.
                let time = history.time_of("", number).map(|it| it.time).unwrap_or_default();
                let overdue = now + (now - start).mul_f64(OVERDUE_SHARE);
                StepEnd { end: overdue.max(start + time), ..StepEnd::default() }
            };
            let Scenario { ends, unknown, .. } = scenario;
            Estimate { end: whole.end.max(now), critical_path: whole.steps, ends, unknown }
        };
        let mut ends: Vec<_> =
            (0..history.len().min(SCENARIOS)).map(|it| (estimate(it).end, it)).collect();
        ends.sort_unstable();
        estimate(ends.get(ends.len() / 2).map_or(0, |it| it.1))
    }

    /// The steps that wait for other events now.
    pub(crate) fn dependencies(&self, around: &ViewContext) -> Vec<Dependency> {
        let on_lock = |path: Text, names: &[Text]| {
            let holders = around.locks.first_full(names)?.1.into_iter();
            let others = holders.filter(|it| *it.0 != self.identity.eventid);
            let on: Vec<_> =
                others.map(|(eventid, held)| (eventid.clone(), held.target.clone())).collect();
            (!on.is_empty()).then_some(Dependency { path, is_lock: true, on })
        };
        let own = self.awaited_own_locks().and_then(|names| on_lock(Text::default(), &names));
        let mut all = Vec::from_iter(own);
        for id in self.node_ids().into_iter().filter(|id| self.node(*id).is_some_and(Node::is_open))
        {
            let set = self.awaited_locks(id).filter(|it| it.within.is_none());
            let is_idle = self.node(id).is_some_and(|node| node.state.locks.is_empty());
            all.extend(set.filter(|_| is_idle).and_then(|set| on_lock(self.path(id), &set.names)));
            for (wait, answer) in self.event_waits(id, &around.event_waits) {
                let event = match answer {
                    Some(WaitAnswer::Waiting { event, .. }) => event.clone(),
                    _ => None,
                };
                let on = event.map(|it| (it, wait.awaited.step.clone().unwrap_or_default()));
                all.push(Dependency {
                    path: self.path(id),
                    is_lock: false,
                    on: on.into_iter().collect(),
                });
            }
        }
        all
    }

    /// The ends of the steps whose unfinished tasks all tell how long they will take.
    pub(crate) fn ends_by_progress(
        &self,
        tasks: &[TaskProgress],
        now: Timestamp,
    ) -> FxHashMap<Text, Timestamp> {
        let mut by_node = BTreeMap::<NodeId, Vec<Duration>>::new();
        for task in tasks.iter().filter(|it| self.awaits(&it.id)) {
            by_node.entry(NodeId::from(&task.id)).or_default().extend(task.progress.time_left());
        }
        let end = |(id, times): (NodeId, Vec<Duration>)| {
            let node = self.node(id).filter(|node| node.total - node.done == times.len() as u32);
            node.and(times.into_iter().max()).map(|left| (self.path(id), now + left))
        };
        by_node.into_iter().filter_map(end).collect()
    }

    /// Whether the run is on its way to an end other than completion.
    pub(crate) fn is_halting(&self) -> bool {
        self.halt.is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.scope(ROOT).progress.deadline.filter(|it| *it < Timestamp::NEVER)
    }

    /// Whether the run needs an operator in order to get to its end.
    pub(crate) fn needs_operator(&self) -> bool {
        let mut nodes = self.scopes.values().flat_map(|scope| scope.all_nodes());
        self.status == EventStatus::Suspended
            || nodes.any(|node| node.is_open() && (node.counts().held > 0 || node.is_faulty()))
    }
}

/// A step that waits for other events.
pub(crate) struct Dependency {
    /// It is empty if the event itself waits.
    pub path: Text,
    /// The step starts when the first of them ends. Otherwise it ends with them.
    pub is_lock: bool,
    /// The events, each with the path of a step or an empty one. There is none if it has not started.
    pub on: Vec<(Text, Text)>,
}
