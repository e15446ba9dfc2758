//! Task servers, and the commit records that their `sql` tasks leave.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rowcall_common::task::{Effect, Mode, Outcome, Report, SignalKind, Task};
use rowcall_common::{Params, Timestamp};
use rustc_hash::FxBuildHasher;

/// What each task will do. It depends on nothing but the seed and the task.
#[derive(Clone, Copy)]
pub struct Script(pub u64);

impl Script {
    fn draw(self, topic: &str, eventid: &str, path: &str) -> u64 {
        fastrand::Rng::with_seed(FxBuildHasher.hash_one((self.0, topic, eventid, path))).u64(..)
    }

    /// How many attempts fail before one succeeds.
    pub fn failures(self, eventid: &str, path: &str) -> u32 {
        [1, 1, 2, 3].get(self.draw("failures", eventid, path) as usize % 32).copied().unwrap_or(0)
    }

    pub fn outputs(self, eventid: &str, path: &str) -> Params {
        match self.draw("outputs", eventid, path) % 12 {
            0..3 => Params::from_iter([("x", path)]),
            3 => Params::from_iter([("made", path), ("x", "too")]),
            4 => Params::from_iter([("large", path.repeat(1100 / path.len()))]),
            5 => Params::from_iter([("gaps", "")]),
            6 => Params::from_iter([("gaps", path)]),
            _ => Params::new(),
        }
    }
}

/// What an attempt with this name leaves behind if its server dies.
pub fn effect_of_loss(name: &str) -> Effect {
    match name {
        "sql" => Effect::Unsettled,
        "idempotent" => Effect::Harmless,
        _ => Effect::Possible,
    }
}

pub struct Servers {
    pub script: Script,
    pub running: Vec<Task>,
    /// The keys of `sql` tasks that have committed, with their outputs.
    commit_records: BTreeMap<String, Params>,
    /// How often each task has run, by event and path.
    runs: BTreeMap<(String, String), u32>,
}

impl Servers {
    pub fn new(script: Script) -> Self {
        Self { script, running: Vec::new(), commit_records: BTreeMap::new(), runs: BTreeMap::new() }
    }

    /// Runs the task to its end, or ends it as a signal asks.
    pub fn finish(&mut self, task: &Task, request: Option<SignalKind>, now: Timestamp) -> Report {
        let is_sql = task.work.name == "sql";
        let report = |outcome, effect| Report::new(task, outcome, effect, now..now);
        let left = if is_sql { Effect::None } else { effect_of_loss(&task.work.name) };
        assert!(
            is_sql || task.spec.mode == Mode::Run,
            "only a task with commit records is ever in doubt"
        );
        if let Some(outputs) = self.commit_records.get(&task.key()) {
            return Report { outputs: outputs.clone(), ..report(Outcome::Completed, Effect::None) };
        }
        match request {
            _ if task.spec.mode == Mode::Settle => return report(Outcome::Stopped, Effect::None),
            Some(SignalKind::End) => return report(Outcome::Stopped, left),
            Some(SignalKind::Pause) if is_sql => return report(Outcome::Paused, Effect::None),
            _ => {}
        }
        let (eventid, path) = (task.work.eventid.as_str(), task.path());
        let runs = self.runs.entry((eventid.to_owned(), path.clone())).or_default();
        *runs += 1;
        if *runs <= self.script.failures(eventid, &path) {
            return report(Outcome::Failed, left).with_message("as the script says");
        }
        let outputs = self.script.outputs(eventid, &path);
        if is_sql {
            self.commit_records.insert(task.key(), outputs.clone());
        }
        Report { outputs, ..report(Outcome::Completed, Effect::None) }
    }

    /// The task's server dies, perhaps after the task has done its work.
    pub fn lose(&mut self, task: &Task, after_its_work: bool, now: Timestamp) -> Report {
        if after_its_work {
            self.finish(task, None, now);
        }
        Report::new(task, Outcome::Lost, effect_of_loss(&task.work.name), now..now)
    }
}
