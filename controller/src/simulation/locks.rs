//! That no lock ever has more holders than it may, by the tasks that are out or were lost.

use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::operator::Verb;
use rowcall_common::path;
use rowcall_common::task::{Effect, Mode, Outcome, Report, Task};

use super::maps::{Body, Maps, SHARED_LOCK};

struct Work {
    /// For each of its locks, the innermost event, branch or task that names it.
    holders: BTreeMap<String, String>,
    is_lost: bool,
}

/// The tasks that may be running, by their events and paths.
#[derive(Default)]
pub struct LockAudit(BTreeMap<(String, String), Work>);

fn key(task: &Task) -> (String, String) {
    (task.work.eventid.to_string(), task.path())
}

fn holders(task: &Task, maps: &Maps) -> BTreeMap<String, String> {
    let (mut all, mut inner) = (BTreeMap::new(), String::new());
    let mut add = |locks: &str, inner: &str| {
        let names = locks.split(',').filter(|it| !it.is_empty());
        all.extend(names.map(|it| (it.to_owned(), format!("{}/{inner}", task.work.eventid))));
    };
    add(maps.0[0].locks, "");
    for level in path::parse(&task.path()).unwrap() {
        let outer = format!("{inner}{}", level.key);
        inner = path::of_task(&outer, level.splitkey.as_deref()) + "/";
        let step = maps.at(0, &outer).1;
        add(
            &step.rules.locks.replace("{few}", level.splitkey.as_deref().unwrap_or_default()),
            &inner,
        );
        if let Body::Map(map) = step.body {
            add(maps.0[map].locks, &inner);
        }
    }
    all
}

impl LockAudit {
    pub fn issued(&mut self, task: &Task, maps: &Maps) {
        if task.spec.mode == Mode::Settle {
            return;
        }
        self.0.insert(key(task), Work { holders: holders(task, maps), is_lost: false });
        for lock in self.0[&key(task)].holders.keys() {
            let all: BTreeSet<_> = self.0.values().filter_map(|it| it.holders.get(lock)).collect();
            let is_innermost =
                |it: &&&String| !all.iter().any(|other| other != *it && other.starts_with(**it));
            let most = if lock == SHARED_LOCK.0 { SHARED_LOCK.1 } else { 1 };
            let count = all.iter().filter(is_innermost).count() as u32;
            assert!(count <= most, "the lock {lock} has the holders {all:?}");
        }
    }

    pub fn reported(&mut self, task: &Task, report: &Report) {
        match (report.outcome, report.effect, self.0.get_mut(&key(task))) {
            (Outcome::Lost, Effect::Possible, Some(work)) => work.is_lost = true,
            _ => drop(self.0.remove(&key(task))),
        }
    }

    pub fn accepted(&mut self, verb: Verb, eventid: &str) {
        let decides = matches!(verb, Verb::Retry | Verb::Skip | Verb::Restart);
        self.0.retain(|(event, _), work| {
            event != eventid || !(verb == Verb::Abandon || (decides && work.is_lost))
        });
    }
}
