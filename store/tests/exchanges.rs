//! Claims from remembered rows, and statements that travel together. Each test runs in process.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::exchange::{Exchange, Role, Server, UnreportedTasks};
use rowcall_common::task::{
    AttemptRange, AttemptSpec, Effect, Mode, NodeRef, Outcome, Report, Task, Work,
};
use rowcall_common::{Params, Timestamp};
use rowcall_store::{Error, InputOffsets, RunPart, Store, Term, Tick};
use rowcall_testkit::{Database, Kind, Proxy, on_every_kind, tests};
use tokio::runtime::Runtime;

on_every_kind!(
    two_servers_that_saw_the_same_rows_share_no_task,
    a_remembered_task_that_was_withdrawn_is_not_claimed,
    a_fatal_report_stops_claims_from_remembered_rows,
    a_higher_priority_overtakes_remembered_rows,
    tasks_that_came_after_the_last_look_are_announced,
    a_repeated_exchange_returns_the_same_claims,
    a_tick_that_fails_a_check_commits_nothing,
    text_and_bytes_are_stored_as_they_are,
);
tests!(kind [] [postgres, mariadb, mysql] an_exchange_or_a_small_tick_is_one_round_trip);

const LEASE: Duration = Duration::from_secs(60);

/// A migrated database and its leader.
struct Queue {
    store: Store,
    term: Term,
    runtime: Arc<Runtime>,
    db: Database,
}

/// A task server of capacity 2, whose tasks all end before its next exchange.
struct Worker {
    store: Store,
    server: Server,
    last: Exchange,
    running: Vec<Task>,
    has_more: bool,
    runtime: Arc<Runtime>,
}

impl Queue {
    fn new(kind: Kind) -> Self {
        Self::on(Database::new(kind))
    }

    fn on(db: Database) -> Self {
        let runtime = Arc::new(Runtime::new().unwrap());
        let database = rowcall_store::Database::new(&db.url, LEASE).unwrap();
        let mut store = database.store();
        let term = runtime.block_on(async {
            database.migrate().await.unwrap();
            store.take_lease(&Default::default(), &"leader".into(), false).await.unwrap().unwrap()
        });
        Self { store, term, runtime, db }
    }

    fn tick(&mut self, tick: Tick) -> Result<(), Error> {
        self.runtime.block_on(self.store.apply_tick(&mut self.term, &tick.into()))
    }

    /// Issues one row of tasks.
    fn issue(&mut self, run: i64, priority: i32, items: std::ops::Range<u32>) {
        let work = Arc::new(Work {
            node: node(run),
            salt: 0,
            eventid: format!("e{run}").into(),
            path: "a".into(),
            name: "WORK".into(),
            priority,
            weight: 1,
            timeout: None,
            params: Params::new(),
            splitby: None,
            event_status: None,
            job: None,
        });
        let spec = |item| AttemptSpec {
            item,
            attempt: 1,
            generation: 0,
            splitkey: None,
            mode: Mode::Run,
            fatal: true,
            began: None,
            commits: 0,
        };
        let tasks = items.map(|item| Task { work: work.clone(), spec: spec(item) }).collect();
        self.tick(Tick { tasks, ..Tick::default() }).unwrap();
    }

    /// A server that has just looked for tasks.
    fn worker(&self, name: &str) -> Worker {
        self.worker_at(&self.db.url, name)
    }

    fn worker_at(&self, url: &str, name: &str) -> Worker {
        let server = Server {
            id: name.into(),
            name: name.into(),
            role: Role::TaskServer,
            capacity: 2,
            lease: LEASE,
            catalog: [("WORK".into(), Effect::None)].into(),
            only_event: None,
            weightless: Default::default(),
            is_relayed: false,
            undos: Default::default(),
        };
        let mut store = rowcall_store::Database::new(url, LEASE).unwrap().store();
        self.runtime.block_on(async {
            store.join(&server).await.unwrap();
            assert!(store.has_tasks_for(&server, 2).await.unwrap());
        });
        let (last, runtime) = (Exchange::default(), self.runtime.clone());
        Worker { store, server, last, running: Vec::new(), has_more: false, runtime }
    }
}

fn node(run: i64) -> NodeRef {
    NodeRef { run, execution: 1, scope: 0, node: 0 }
}

impl Worker {
    /// Returns the items of the claimed tasks.
    fn exchange(&mut self, outcome: Outcome) -> Vec<u32> {
        let time = || Timestamp(0)..Timestamp(0);
        let reports = self.running.iter().map(|it| Report::new(it, outcome, Effect::None, time()));
        self.last = Exchange {
            number: self.last.number + 1,
            reports: reports.collect(),
            still_held: vec![UnreportedTasks { exchange: self.last.number, tasks: Vec::new() }],
            logs: Vec::new(),
            free: Some(2),
        };
        self.repeat()
    }

    fn repeat(&mut self) -> Vec<u32> {
        let exchange = self.store.exchange(&self.server, &self.last);
        let reply = self.runtime.block_on(exchange).unwrap().unwrap();
        (self.running, self.has_more) = (reply.tasks, reply.has_more);
        self.running.iter().map(|task| task.spec.item).collect()
    }

    /// Exchanges as a task server does: again at once if it got nothing and there may be more.
    fn claim(&mut self) -> Vec<u32> {
        let items = self.exchange(Outcome::Completed);
        if items.is_empty() && self.has_more { self.exchange(Outcome::Completed) } else { items }
    }
}

fn an_exchange_or_a_small_tick_is_one_round_trip(kind: Kind) {
    let mut queue = Queue::new(kind);
    let proxy = Proxy::before(&queue.db);
    queue.store = rowcall_store::Database::new(&proxy.url, LEASE).unwrap().store();
    queue.issue(1, 0, 0..3);
    let mut worker = queue.worker_at(&proxy.url, "server");
    let before = proxy.round_trips();
    for row in 1..10 {
        queue.issue(1, 0, row * 3..row * 3 + 3);
    }
    assert_eq!(proxy.round_trips() - before, 9);
    for turn in 0..15 {
        assert_eq!(worker.exchange(Outcome::Completed), [turn * 2, turn * 2 + 1]);
    }
    assert!(worker.exchange(Outcome::Completed).is_empty());
    assert_eq!(proxy.round_trips() - before, 9 + 16);
}

fn two_servers_that_saw_the_same_rows_share_no_task(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..3);
    queue.issue(1, 0, 3..4);
    queue.issue(1, 0, 4..40);
    let mut workers = [queue.worker("first"), queue.worker("second")];
    for turn in 0..20 {
        assert_eq!(workers[turn as usize % 2].claim(), [turn * 2, turn * 2 + 1]);
    }
    assert!(workers.iter_mut().all(|worker| worker.claim().is_empty()));
    assert_eq!([queue.db.count("bt_tasks"), queue.db.count("bt_claims")], [0, 0]);
}

fn a_remembered_task_that_was_withdrawn_is_not_claimed(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..1);
    queue.issue(1, 0, 1..6);
    let mut worker = queue.worker("server");
    let withdrawals = vec![AttemptRange { node: node(1), items: 1..3, attempt: 1 }];
    queue.tick(Tick { withdrawals, ..Tick::default() }).unwrap();
    assert_eq!(worker.claim(), [0, 3]);
}

fn a_fatal_report_stops_claims_from_remembered_rows(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..20);
    queue.issue(2, 0, 100..110);
    let mut failing = queue.worker("failing");
    assert_eq!(failing.claim(), [0, 1]);
    let mut other = queue.worker("other");
    assert_eq!(failing.exchange(Outcome::Failed), [100, 101]);
    assert_eq!(other.claim(), [102, 103]);
}

fn a_higher_priority_overtakes_remembered_rows(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..20);
    let mut worker = queue.worker("server");
    assert_eq!(worker.claim(), [0, 1]);
    queue.issue(2, 5, 100..102);
    assert_eq!(worker.claim(), [100, 101]);

    queue.issue(2, 5, 102..103);
    let mut second = queue.worker("second");
    queue.issue(2, 5, 103..104);
    assert_eq!(second.claim(), [102, 103]);
}

fn tasks_that_came_after_the_last_look_are_announced(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..2);
    let mut worker = queue.worker("server");
    assert_eq!(worker.claim(), [0, 1]);
    queue.issue(1, 0, 2..4);
    assert_eq!(worker.claim(), [2, 3]);
    assert!(worker.exchange(Outcome::Completed).is_empty() && !worker.has_more);
}

fn a_repeated_exchange_returns_the_same_claims(kind: Kind) {
    let mut queue = Queue::new(kind);
    queue.issue(1, 0, 0..20);
    let mut worker = queue.worker("server");
    assert_eq!([worker.claim(), worker.claim(), worker.repeat()], [[0, 1], [2, 3], [2, 3]]);
    assert_eq!(worker.claim(), [4, 5]);
    let pending = queue.runtime.block_on(queue.store.pending(&mut InputOffsets::default()));
    let reports = pending.unwrap().reports.batches.into_iter().flat_map(|batch| batch.reports);
    assert_eq!(reports.map(|report| report.id.item).collect::<Vec<_>>(), [0, 1, 2, 3]);
}

fn a_tick_that_fails_a_check_commits_nothing(kind: Kind) {
    let mut queue = Queue::new(kind);
    let plans = || vec![("plan".into(), "{}".to_owned())];
    let missing = queue.tick(Tick { taken: vec![7], plans: plans(), ..Tick::default() });
    assert!(matches!(missing, Err(Error::Conflict(cause)) if cause.contains("was deleted")));
    // The term has counted a tick that the table has not.
    let deposed = queue.tick(Tick { plans: plans(), ..Tick::default() });
    assert!(matches!(deposed, Err(Error::Deposed)));
    assert_eq!(queue.db.text("SELECT tick FROM bt_lease"), "0");
    assert_eq!(queue.db.count("bt_plans"), 0);
}

fn text_and_bytes_are_stored_as_they_are(kind: Kind) {
    const AWKWARD: &str = "it's \\' \\\\ \\x41 \"a\",{b}\t\n; -- ? $1 /* é𝄞 \\";
    let db = Database::new(kind);
    if kind == Kind::Postgres {
        for setting in
            ["standard_conforming_strings = off", "backslash_quote = off", "bytea_output = escape"]
        {
            db.sql(&format!("ALTER DATABASE {} SET {setting}", db.name()));
        }
    }
    let mut queue = Queue::on(db);
    let part = |run, text: Option<&str>| RunPart {
        run,
        number: 1,
        eventid: "e".into(),
        live: Some(rowcall_store::LiveStatus::Needed),
        state: text.map(String::from),
        data: text.map(|text| (0..=255).take(text.len() * 9).collect()),
        ..RunPart::default()
    };
    let parts = [Some(AWKWARD), Some(AWKWARD), Some(""), Some("NULL"), None];
    let parts: Vec<_> = (1..).zip(parts).map(|(run, text)| part(run, text)).collect();
    for some in [&parts[..1], &parts[1..]] {
        queue.tick(Tick { parts: some.to_vec(), ..Tick::default() }).unwrap();
    }
    let mut stored = queue.runtime.block_on(queue.store.needed_parts(&[1, 2, 3, 4, 5])).unwrap();
    stored.sort_by_key(|part| part.run);
    stored.iter_mut().for_each(|part| part.stored = false);
    assert_eq!(stored, parts);

    queue.issue(1, 0, 0..2);
    let mut worker = queue.worker(AWKWARD.get(..14).unwrap());
    queue.issue(1, 0, 2..6);
    assert_eq!([worker.claim(), worker.claim()], [[0, 1], [2, 3]]);
    assert_eq!(queue.db.rows("SELECT server FROM bt_claims"), [&AWKWARD[..14]]);
}
