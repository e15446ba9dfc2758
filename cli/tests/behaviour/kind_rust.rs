//! A Rust program's own tasks. The test's process is that program; the controller is `rowcall`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

use anyhow::Context as _;
use rowcall_taskserver::Registry;
use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};
use serde::{Deserialize, Serialize};

use crate::program::serve;

on_every_database!(tasks_that_block_every_worker_run_once);
on_databases!([sqlite]:
    typed_values_pass_from_a_splitter_to_its_tasks,
    errors_and_panics_fail_the_attempt,
    a_timeout_drops_an_async_task_and_tells_one_that_listens,
    a_blocking_task_is_reported_only_when_it_has_returned,
);

#[derive(Deserialize, Serialize)]
struct Number {
    n: u32,
}

fn typed_values_pass_from_a_splitter_to_its_tasks(p: &Project) {
    let mut registry = Registry::default();
    registry.splitter("count", "n", |Number { n }, _| async move { Ok(1..=n) });
    registry.blocking("square", |Number { n }, context| {
        let (event, path, value) = (context.event_id(), context.path(), context.split_value());
        context.log(format!("{event} {path} {value:?} {}", context.attempt()));
        Ok(Number { n: n * n })
    });
    let map = p.map("m");
    map.step("a", "count");
    map.step("b", "square").after("a").splitby("n");
    let _program = serve(p, registry);

    assert_eq!(p.run("e", "m", "n=3"), "COMPLETED");
    assert_mentions(&p.event("e", "outputs"), &["\"1;4;9\""]);
    assert_mentions(&p.rowcall(&["logs", "e", "b[2]"]).ok(), &["e b Some(\"2\") 1\n"]);
}

fn errors_and_panics_fail_the_attempt(p: &Project) {
    let mut registry = Registry::default();
    registry.task("fail", |Number { n }, _| async move {
        assert!(n != 1, "the books do not balance");
        Err::<(), _>(std::io::Error::other("no such day")).context("closing the day")
    });
    p.map("m").step("a", "fail");
    let _program = serve(p, registry);

    for (eventid, params, message) in [
        ("panic", "n=1", "the task panicked: the books do not balance"),
        ("error", "n=2", "closing the day: no such day"),
        ("unfit", "n=-1", "the parameter 'n' cannot be '-1': expected a number that fits u32"),
        ("missing", "", "the parameter 'n' is missing; give it to the map, or with -p n=VALUE"),
    ] {
        assert_eq!(p.run(eventid, "m", params), "FAILED");
        assert_eq!(p.attempts(eventid, "message"), [message]);
    }
}

fn a_timeout_drops_an_async_task_and_tells_one_that_listens(p: &Project) {
    p.settings("[taskserver]\ngrace = '10m'");
    let mut registry = Registry::default();
    registry.task("deaf", |(), _| std::future::pending::<anyhow::Result<()>>());
    registry.task("listening", |(), context| async move {
        context.cancelled().await;
        tokio::task::yield_now().await;
        context.log("cleared up");
        Ok(())
    });
    let map = p.map("m");
    map.step("a", "deaf").set("timeout = 1");
    map.step("b", "listening").set("timeout = 1");
    let _program = serve(p, registry);

    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.attempts("e", "status"), ["TIMEDOUT"; 2]);
    assert_mentions(&p.rowcall(&["logs", "e", "b"]).ok(), &["cleared up"]);
}

fn a_blocking_task_is_reported_only_when_it_has_returned(p: &Project) {
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write().expect("the gate");
    let (mut registry, waiting) = (Registry::default(), gate.clone());
    registry.blocking("stubborn", move |(), context| {
        wait_until("the timeout", || context.is_cancelled());
        context.log("told to end");
        drop(waiting.read());
        Ok(())
    });
    p.map("m").step("a", "stubborn").set("timeout = 1");
    let _program = serve(p, registry);
    p.submit("e", "m", "");

    wait_until("the line", || p.rowcall(&["logs", "e"]).stdout.contains("told to end"));
    p.let_others_pass();
    assert_eq!(p.count("bt_running WHERE eventid = 'e'"), 1);
    drop(closed);
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.attempts("e", "status"), ["TIMEDOUT"]);
}

fn tasks_that_block_every_worker_run_once(p: &Project) {
    const BEATS_IN_TEN_LEASES: u32 = 200;
    let tasks = std::thread::available_parallelism().expect("a number of cores").get() + 2;
    p.settings(&format!("lease = '2s'\n[taskserver]\nname = 'busy'\ncapacity = {}", tasks + 1));
    let shared = Arc::new((RwLock::new(()), AtomicUsize::new(0)));
    let closed = shared.0.write().expect("the gate");
    let (mut registry, theirs) = (Registry::default(), shared.clone());
    registry.task("hog", move |(), _| {
        theirs.1.fetch_add(1, SeqCst);
        drop(theirs.0.read());
        async { Ok(()) }
    });
    p.map("m").step("a", "hog").splitby("n");
    let _program = serve(p, registry);
    p.submit("e", "m", &format!("n=1..{tasks}"));

    let beaten = format!("name = 'busy' AND beats > {BEATS_IN_TEN_LEASES}");
    p.wait_for(&format!("SELECT COUNT(*) FROM bt_servers WHERE {beaten}"), "1");
    p.let_others_pass();
    drop(closed);
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt, status"), vec!["1|COMPLETED"; tasks]);
    assert_eq!(shared.1.load(SeqCst), tasks);
}
