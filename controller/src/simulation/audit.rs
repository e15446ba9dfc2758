//! The guarantees, checked from outside: by what tasks start, and by what the tables show.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::operator::{Command, Verb};
use rowcall_common::task::{AttemptRef, Effect, Mode, Outcome, Report, Task};
use rowcall_common::{EventStatus, NodeStatus, Text, path};

use super::locks::LockAudit;
use super::maps::{Body, Maps, Node};
use super::tables::Tables;

/// One task, over all its generations and attempts.
#[derive(Default)]
struct Story {
    /// The node's path.
    node: Text,
    last_attempt: u32,
    completed_keys: BTreeSet<String>,
    /// Attempts that failed, or were lost with a possible effect, since an operator last asked.
    failures: u32,
    /// An attempt may have taken effect, and no operator has named the node since.
    took_effect: bool,
    in_doubt: bool,
    /// An operator has skipped it since it was last issued.
    skipped: bool,
    /// The executions in which it has completed.
    completed_in: Vec<u32>,
}

struct Event {
    map: usize,
    maps: Maps,
    tasks: BTreeMap<String, Story>,
    /// What the event's own finally nodes were told in this execution.
    told: Option<EventStatus>,
    ever_started: bool,
}

#[derive(Default)]
pub struct Audit {
    events: BTreeMap<Text, Event>,
    /// Issued, with no report taken in yet.
    out: BTreeMap<AttemptRef, Task>,
    locks: LockAudit,
    /// The events of which a task has run.
    have_run: BTreeSet<Text>,
}

impl Event {
    fn node(&self, path: &str) -> &Node {
        let Body::Task(node) = &self.maps.at(self.map, path).1.body else {
            panic!("{path} is a map")
        };
        node
    }
}

impl Audit {
    /// The event takes these definitions.
    pub fn snapshot(&mut self, eventid: &Text, map: usize, maps: &Maps) {
        let fresh = || Event {
            map,
            maps: maps.clone(),
            tasks: BTreeMap::new(),
            told: None,
            ever_started: false,
        };
        self.events.entry(eventid.clone()).or_insert_with(fresh).maps = maps.clone();
    }

    pub fn accepted(&mut self, command: &Command) {
        let verb = Verb::parse(&command.command).unwrap();
        let event = self.events.get_mut(command.eventid.as_str()).unwrap();
        if verb == Verb::Restart {
            (event.told, event.ever_started) = (None, false);
        }
        if verb == Verb::Abandon {
            self.out.retain(|_, task| task.work.eventid != command.eventid);
        }
        for (path, story) in &mut event.tasks {
            if matches!(verb, Verb::Retry | Verb::Restart) {
                story.failures = 0;
                story.took_effect &= command.target != *path && command.target != story.node;
            }
            story.skipped |= verb == Verb::Skip && path.starts_with(&command.target);
            story.in_doubt &= !story.skipped;
        }
    }

    /// A command also decides about the tasks that were reported lost in its own tick.
    pub fn decided(&mut self, command: &Command) {
        self.locks.accepted(Verb::parse(&command.command).unwrap(), &command.eventid);
    }

    /// The controller has taken the report in.
    pub fn reported(&mut self, report: &Report) {
        let Some(task) = self.out.remove(&report.id) else { return };
        self.locks.reported(&task, report);
        self.have_run
            .extend((report.outcome != Outcome::Withdrawn).then(|| task.work.eventid.clone()));
        let story =
            self.events.get_mut(&task.work.eventid).unwrap().tasks.get_mut(&task.path()).unwrap();
        if report.outcome == Outcome::Withdrawn {
            story.last_attempt -= 1;
            return;
        }
        // An operator's skip is the way out when nothing can settle a task.
        story.in_doubt = report.effect == Effect::Unsettled && !story.skipped;
        let completed = report.outcome == Outcome::Completed;
        story.took_effect |=
            completed || matches!(report.effect, Effect::Harmless | Effect::Possible);
        let lost = report.outcome == Outcome::Lost && report.effect == Effect::Possible;
        story.failures += u32::from(report.outcome == Outcome::Failed || lost);
        if completed {
            story.completed_keys.insert(task.key());
            story.completed_in.push(report.id.node.execution);
        }
    }

    /// The controller has put the task into `bt_tasks`, in the tick that `tables` has just committed.
    pub fn issued(&mut self, task: &Task, tables: &Tables) {
        self.check_order(task, tables);
        let (path, work) = (task.path(), &task.work);
        let event = self.events.get_mut(&work.eventid).unwrap();
        let node = event.node(&work.path).clone();
        self.locks.issued(task, &event.maps);
        let pool = rowcall_common::pool::split(&work.queue_name()).1.unwrap_or_default().to_owned();
        assert_eq!(pool, node.pool, "the pool of {path}");
        // All events have the same value of the parameter that the map may be unique by.
        let others = self.out.values().map(|it| &it.work.eventid).chain(&self.have_run);
        let twin = others
            .into_iter()
            .find(|it| **it != work.eventid && !event.maps.0[0].unique_by.is_empty());
        assert_eq!(twin, None, "{} runs as well", work.eventid);
        let story = event.tasks.entry(path.clone()).or_default();
        story.node = work.path.clone();
        if let Some(target) = work.params.get("retried") {
            let is_within = path.strip_prefix(&**target).is_some_and(|rest| {
                target.is_empty() || rest.is_empty() || rest.starts_with(['/', '['])
            });
            assert!(is_within, "{path} has the amendment of a retry of {target}");
        }
        assert!(task.spec.attempt > story.last_attempt, "{path} uses an attempt's number again");
        story.last_attempt = task.spec.attempt;
        story.skipped &= task.spec.mode == Mode::Settle;
        assert!(
            !story.completed_keys.contains(&task.key()),
            "{path} has completed, and starts again"
        );
        assert!(
            !story.completed_in.contains(&work.node.execution),
            "{path} runs twice in one execution"
        );
        assert!(
            !story.in_doubt || task.spec.mode != Mode::Run,
            "{path} runs with its commit record unread"
        );
        if task.spec.mode != Mode::Settle {
            assert!(story.failures < node.maxattempts, "{path} starts again unasked");
            assert!(
                !(node.once && story.took_effect),
                "{path} is `once`, and starts again unnamed"
            );
        }
        event.ever_started = true;
        if work.path.starts_with("finally/") {
            assert_eq!(
                *event.told.get_or_insert(work.event_status.unwrap()),
                work.event_status.unwrap()
            );
        }
        let same_node =
            |other: &&Task| self.events[&other.work.eventid].node(&other.work.path).id == node.id;
        if let Some(most) = node.maxparallel {
            assert!(
                self.out.values().filter(same_node).count() < most as usize,
                "{path} is over its maxparallel"
            );
        }
        let twin = |other: &Task| other.work.eventid == work.eventid && other.path() == path;
        assert!(!self.out.values().any(twin), "{path} is out twice");
        self.out.insert(task.id(), task.clone());
    }

    /// At every level of its path, all that a task comes after has ended.
    fn check_order(&self, task: &Task, tables: &Tables) {
        let (work, run) = (&task.work, task.work.node.run);
        let event = &self.events[&work.eventid];
        let (_, summary) = tables.head(&work.eventid).unwrap();
        assert_eq!(summary.status, EventStatus::Running, "{} starts", work.path);
        let (map, step) = event.maps.at(event.map, &work.path);
        let excused = work.event_status.is_some()
            || task.spec.mode == Mode::Settle
            || map.runs_on_failure(step);
        assert!(summary.message.is_none() || excused, "{} starts in a halted event", work.path);
        let mut inner = String::new();
        for level in path::parse(&work.path).unwrap() {
            let outer = format!("{inner}{}", level.key);
            let scope = &std::mem::replace(
                &mut inner,
                path::of_task(&outer, level.splitkey.as_deref()) + "/",
            );
            let (map, step) = event.maps.at(event.map, &outer);
            let nodes = tables.nodes(run, Some(scope));
            let status = |key: &str| nodes.get(&format!("{scope}{key}")).copied();
            // A sub-map that has started cleans up after a halt, whatever parents it has gained.
            let ancestors =
                if excused && summary.message.is_some() { Vec::new() } else { map.ancestors(step) };
            for ancestor in ancestors.into_iter().map(|position| &map.steps[position].key) {
                assert!(
                    status(ancestor).is_some_and(NodeStatus::ended_well),
                    "{outer} starts before {ancestor}"
                );
            }
            if !step.key.starts_with("finally/") {
                continue;
            }
            let is_body =
                |path: &str| path.strip_prefix(scope).is_some_and(|it| !it.starts_with("finally/"));
            let busy =
                self.out.values().any(|it| it.work.node.run == run && is_body(&it.work.path));
            assert!(!busy, "{outer} starts while tasks before it are out");
            let in_doubt = event.tasks.iter().find(|(path, story)| story.in_doubt && is_body(path));
            assert!(in_doubt.is_none(), "{outer} starts before {} is settled", in_doubt.unwrap().0);
            for earlier in map.finally.iter().take_while(|it| it.key != step.key) {
                assert!(status(&earlier.key).is_some(), "{outer} starts before {}", earlier.key);
            }
        }
    }

    /// The tables show, for the first time, that this execution has ended.
    pub fn ended(&self, eventid: &str, tables: &Tables) {
        let (head, summary) = tables.head(eventid).unwrap();
        let event = &self.events[eventid];
        let nodes = tables.nodes(head.run, None);
        assert!(
            !self.out.keys().any(|id| id.node.run == head.run),
            "{eventid} ends with tasks out"
        );
        assert!(
            tables.signals.get(&head.run).is_none_or(Vec::is_empty),
            "{eventid} leaves signals"
        );
        if !event.ever_started && summary.status != EventStatus::Completed {
            return;
        }
        let open = nodes
            .iter()
            .find(|(_, status)| matches!(status, NodeStatus::Running | NodeStatus::Held));
        assert_eq!(open, None, "{eventid} has ended");
        let map = &event.maps.0[event.map];
        for step in map.steps.iter().filter(|step| step.rules.when == "failure") {
            let has_failed =
                |at: &usize| nodes.get(&map.steps[*at].key) == Some(&NodeStatus::Failed);
            let is_due = step.parents.iter().any(has_failed);
            assert!(
                !is_due || nodes.contains_key(&step.key),
                "{eventid} ends without {}",
                step.key
            );
        }
        for step in &map.finally {
            let status = nodes.get(&step.key);
            assert!(status.is_some(), "{eventid} ends without {}", step.key);
            let ran = event
                .tasks
                .get(&step.key)
                .is_some_and(|it| it.completed_in.contains(&summary.execution));
            assert!(
                ran || status != Some(&NodeStatus::Completed),
                "{} did not run in this execution",
                step.key
            );
        }
        if summary.status == EventStatus::Completed {
            assert!(
                map.steps.iter().all(|step| nodes.contains_key(&step.key)),
                "{eventid} left a step out"
            );
            assert!(
                nodes.values().all(|status| status.ended_well()),
                "{eventid} hides a failure: {nodes:?}"
            );
            assert!(event.told.is_none_or(|told| told == EventStatus::Completed));
        } else {
            assert!(
                summary.message.is_some(),
                "{eventid} does not say why it is {}",
                summary.status
            );
        }
    }
}
