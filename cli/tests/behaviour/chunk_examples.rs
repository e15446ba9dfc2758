//! The examples of chunk steps.

use std::path::Path;
use std::sync::Mutex;

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database, wait_until};

use crate::chunk_support::counts;

on_every_database!(echo_arrives_once_though_its_server_is_killed_twice, echo_loads_in_parts);
on_databases!([sqlite]: python_changes_filters_and_refuses_records);

/// By the checkpoint of the one task that is unfinished.
pub fn rows_loaded(p: &Project) -> u64 {
    let mark = p.text("SELECT payload FROM bt_marks WHERE state = 'open'");
    let checkpoint: serde_json::Value = serde_json::from_str(&mark).unwrap_or_default();
    checkpoint["counts"]["written"].as_u64().unwrap_or(0)
}

pub fn install(p: &Project, example: &str) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(example);
    for entry in std::fs::read_dir(folder).expect("the example").flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with("rowcall.") && entry.path().is_file() {
            std::fs::copy(entry.path(), p.path(&name)).expect("a copy");
        }
    }
}

fn echo_arrives_once_though_its_server_is_killed_twice(p: &Project) {
    // Each keeps a core busy, and four at once would starve every test beside them.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    install(p, "echo");
    p.settings("lease = '3s'");
    p.rowcall(&["apply", "echo.toml"]).ok();
    p.controller();
    p.submit("e", "echo", "");
    let mut server = p.taskserver("first");
    p.wait_for_node("e", "load", "RUNNING");
    for rows in [100_000, 300_000] {
        wait_until("more rows", || rows_loaded(p) >= rows);
        server.kill();
        server = p.taskserver("next");
    }

    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(counts(p, "e"), "600000 600000 0 0 601");
    assert_mentions(&p.event("e", "outputs"), &[r#""different":"600000""#, r#""loaded":"600000""#]);
    assert!(p.count("bt_tasksrunlog WHERE path = 'load' AND status = 'LOST'") >= 2);
    assert!(p.read("prices.csv").lines().all(|line| line.len() == 80));
}

fn echo_loads_in_parts(p: &Project) {
    install(p, "echo");
    p.rowcall(&["run", "echo-in-parts.toml", "-p", "lines=8003", "--event-id", "e"]).ok();
    let outputs =
        [r#""different":"8003""#, r#""loaded":"8003""#, r#""read":"2000;2001;2001;2001""#];
    assert_mentions(&p.event("e", "outputs"), &outputs);
}

fn python_changes_filters_and_refuses_records(p: &Project) {
    install(p, "python-processor");
    p.rowcall(&["run", "payments.toml", "--event-id", "payments"]).ok();
    let lines = [
        r#"{"account":"00417","amount":250.00,"fee":3.75}"#,
        r#"{"account":"00555","amount":19.90,"fee":0.30}"#,
    ];
    assert_eq!(p.read("payments.jsonl").lines().collect::<Vec<_>>(), lines);
    let skipped = "check: payments.csv, line 4: 'twelve' is no amount\n  | 01230,twelve\n";
    assert_eq!(p.rowcall(&["skipped", "payments"]).ok(), skipped);
}
