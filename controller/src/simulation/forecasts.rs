//! Runs a bank's night again and again on the real engine, and compares each forecast with the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rowcall_common::definitions::{Definitions, MapRow, NodeRow, RelationRow};
use rowcall_common::task::{Effect, Outcome, Report, Task};
use rowcall_common::{RunId, Text, Timestamp};

use super::tables::Tables;
use crate::engine::{Engine, IncomingEvent};
use crate::plan::{Plan, compile};
use crate::run::{History, Outlook, Request};

const SLOTS: u32 = 4;

/// Each step with its map, parents, split, condition and usual minutes. 0 minutes is the sub-map.
const STEPS: [(&str, &str, &str, &str, &str, f64); 13] = [
    ("night", "cards", "", "", "", 20.0),
    ("night", "payments", "", "", "", 25.0),
    ("night", "rates", "", "", "", 8.0),
    ("night", "match", "cards,payments", "", "", 15.0),
    ("night", "accrue", "match,rates", "branch", "", 5.0),
    ("night", "fees", "match", "", "", 18.0),
    ("night", "post", "accrue,fees", "", "", 22.0),
    ("night", "close", "post", "", "month_end=yes", 35.0),
    ("night", "reports", "post,close", "", "", 0.0),
    ("night", "send", "reports", "", "", 6.0),
    ("reports", "ledger", "", "", "", 14.0),
    ("reports", "risk", "", "", "", 13.0),
    ("reports", "pack", "ledger,risk", "", "", 7.0),
];

fn plan() -> Arc<Plan> {
    let mut all = Definitions::default();
    all.maps.extend(
        ["night", "reports"].map(|it| MapRow { nodemapid: it.into(), ..MapRow::default() }),
    );
    for (map, step, after, splitby, runif, minutes) in STEPS {
        all.nodes.push(NodeRow { nodeid: step.into(), name: "work".into(), ..NodeRow::default() });
        all.tree.push(RelationRow {
            nodemapid: map.into(),
            relaid: step.into(),
            after: after.into(),
            kind: if minutes == 0.0 { RelationRow::SUB_MAP } else { RelationRow::NODE }.into(),
            sourceid: step.into(),
            splitby: splitby.into(),
            runif: runif.into(),
            ..RelationRow::default()
        });
    }
    Arc::new(compile(&all, "night").unwrap())
}

struct Bank {
    random: Rng,
    engine: Engine,
    tables: Tables,
    now: Timestamp,
    /// This bank's usual minutes for each step.
    minutes: BTreeMap<&'static str, f64>,
}

impl Bank {
    fn tick(&mut self) {
        self.tables.commit(self.engine.finish_tick(self.now), self.now);
    }

    /// Runs all tasks on the slots, until the event has ended.
    fn run_to_the_end(&mut self) {
        let mut running = Vec::<(Timestamp, Task)>::new();
        while !self.engine.is_empty() {
            let free = (SLOTS as usize - running.len()).min(self.tables.ready.len());
            for task in self.tables.ready.drain(..free) {
                let usual = self.minutes[task.work.path.rsplit('/').next().unwrap()];
                let minutes = usual * (0.8 + 0.4 * self.random.f64());
                running.push((self.now + Duration::from_secs_f64(minutes * 60.0), task));
            }
            running.sort_by_key(|(end, _)| std::cmp::Reverse(*end));
            let (end, task) = running.pop().expect("a running task");
            self.now = end;
            self.engine.report(
                "s",
                Report::new(&task, Outcome::Completed, Effect::None, end..end),
                end,
            );
            self.tick();
        }
    }

    fn time_of(&self, run: RunId) -> Duration {
        let head = &self.tables.parts[&(run, 0)];
        head.summary.as_ref().unwrap().end.unwrap() - head.start
    }

    fn history_before(&self, run: RunId) -> History {
        let mut history = History::default();
        for past in (1..run).rev().take(32) {
            let parts = self.tables.parts.range((past, 0)..(past + 1, i64::MIN));
            let pages = parts.filter_map(|(_, part)| part.scope.clone().zip(part.nodes.clone()));
            history.add(self.time_of(past), pages);
        }
        history
    }
}

/// By how much each night's forecast was off, as a share of the night, from the fourth night on.
/// The number of branches changes from night to night, and every 21st night closes a month.
pub fn errors(seed: u64, nights: RunId) -> Vec<f64> {
    let mut random = Rng::with_seed(seed);
    let minutes = STEPS.map(|it| (it.1, it.5 * (0.5 + random.f64()))).into();
    let (engine, tables) = (Engine::new(10, true, 0, seed), Tables::default());
    let (mut bank, plan) = (Bank { random, engine, tables, now: Timestamp(0), minutes }, plan());
    bank.engine.limiters.slots.insert("work".into(), SLOTS);
    let outlook = Outlook { slots: bank.engine.limiters.slots.clone(), ..Outlook::default() };
    let mut errors = Vec::new();
    for night in 1..=nights {
        let (branches, month_end) =
            (bank.random.u32(16..32), if night % 21 == 2 { "yes" } else { "no" });
        let params = format!("branch=1..{branches},month_end={month_end}").parse().unwrap();
        let request = Ok((plan.clone(), Request::new(params, 1, 0, None)));
        let event =
            IncomingEvent::without_row(Text::from(night.to_string()), "night".into(), request);
        bank.engine.offer(event, bank.now);
        bank.tick();
        let (start, history) = (bank.now, bank.history_before(night));
        let run = bank.engine.run(night).filter(|_| night > 3);
        let estimate = run.map(|run| run.estimate(&history, &outlook, start));
        bank.run_to_the_end();
        if let Some(estimate) = estimate {
            let path: Vec<_> = estimate.critical_path.iter().map(|it| it.0.as_str()).collect();
            assert!(path.ends_with(&["reports/pack", "send"]), "{path:?}");
            assert_eq!(path.contains(&"close"), month_end == "yes");
            errors.push((estimate.end - start).div_duration_f64(bank.time_of(night)) - 1.0);
        }
    }
    errors
}
