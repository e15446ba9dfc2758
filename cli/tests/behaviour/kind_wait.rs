//! The `wait` kind.

use rowcall_testkit::{Project, assert_mentions, now, on_databases, on_every_database, wait_until};

on_every_database!(waits_hold_no_capacity_and_start_on_a_full_server, a_query_gives_its_first_row);
on_databases!([sqlite, postgres]: a_wait_moves_and_keeps_its_timeout, a_wait_obeys_operators);
on_databases!([sqlite]: a_growing_file_has_not_arrived, a_time_is_waited_for, faulty_waits_are_listed);

const FILE: &str = "[tasks.FILE]\nkind = 'wait'\nfile = 'in/{name}.csv'\nstable_for = 0";

fn wait_until_running(p: &Project, tasks: usize) {
    p.wait_for("SELECT COUNT(*) FROM bt_running", &tasks.to_string());
}

fn waits_hold_no_capacity_and_start_on_a_full_server(p: &Project) {
    p.settings("taskserver.capacity = 1");
    p.tasks(FILE);
    p.map("work").step("a", "WORK").splitby("item");
    p.map("wait").step("a", "FILE").splitby("name");
    let hold = p.hold("busy/a");
    p.serve();
    p.submit("busy", "work", "item=1..3");
    p.wait_for_starts(1);
    p.submit("e", "wait", "name=1..600");
    wait_until_running(p, 601);
    hold.release();
    assert_eq!(p.ended("busy"), "COMPLETED");
    assert_eq!(p.peak(), 1);
    (1..=600).for_each(|name| p.write(&format!("in/{name}.csv"), ""));
    assert_eq!(p.ended("e"), "COMPLETED");
}

fn a_query_gives_its_first_row(p: &Project) {
    p.sql("CREATE TABLE feeds (day DATE, name VARCHAR(20))");
    p.tasks("[tasks.ROW]\nkind = 'wait'\nsql = 'select name, 1 from feeds where day = :day order by name'");
    p.tasks("[tasks.WRONG]\nkind = 'wait'\nsql = 'select nothing from feeds'");
    p.map("m").step("a", "ROW");
    p.map("wrong").step("a", "WRONG");
    p.serve();
    p.submit("e", "m", "day=2027-01-31");
    wait_until_running(p, 1);
    p.sql("INSERT INTO feeds VALUES ('2027-01-30', 'old')");
    assert_eq!([p.run("wrong", "wrong", ""), p.run("bare", "m", "")], ["FAILED", "FAILED"]);
    assert_mentions(&p.event("bare", "message"), &["the parameter 'day' is missing"]);
    p.sql("INSERT INTO feeds VALUES ('2027-01-31', 'c'), ('2027-01-31', 'a;b')");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "outputs"), r#"{"name":"a;b"}"#);
}

fn a_wait_moves_and_keeps_its_timeout(p: &Project) {
    p.settings("lease = 2");
    p.tasks(FILE);
    p.map("patient").step("a", "FILE");
    p.map("bounded").step("a", "FILE").set("timeout = 60");
    let [_, first] = p.serve();
    p.submit("e", "patient", "name=x");
    wait_until_running(p, 1);
    first.kill();
    let mut server = p.taskserver("second");
    p.wait_for("SELECT server FROM bt_running", "second");
    p.write("in/x.csv", "");
    assert_eq!(p.ended("e"), "COMPLETED");

    // No server keeps it for as long as its timeout.
    p.sql("UPDATE bt_nodes SET timeout = 4");
    p.submit("late", "bounded", "name=y");
    for _ in 0..8 {
        let has_ended = || p.event("late", "status") == "FAILED";
        wait_until("the wait to be claimed", || p.count("bt_running") == 1 || has_ended());
        let claimed = now();
        wait_until("half of its time to pass", || now() > claimed + 2.0 || has_ended());
        if !has_ended() {
            server.terminate().ok();
            server = p.taskserver("next");
        }
    }
    assert_mentions(
        &p.event("late", "message"),
        &["timeout of 4s", "waiting for the file in/y.csv"],
    );
}

fn a_wait_obeys_operators(p: &Project) {
    p.tasks(FILE);
    let map = p.map("m");
    map.step("a", "FILE");
    map.step("b", "NOOP").after("a");
    p.serve();
    p.submit("e", "m", "name=x");
    wait_until_running(p, 1);
    wait_until("its log", || {
        p.rowcall(&["logs", "e"]).ok().contains("waiting for the file in/x.csv")
    });
    p.obey("e", "SUSPEND", "");
    wait_until_running(p, 0);
    p.obey("e", "RESUME", "");
    wait_until_running(p, 1);
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    p.obey("e", "RESTART", "");
    wait_until_running(p, 1);
    p.obey("e", "SKIP", "a");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.nodes("e", "path, status"), ["a|SKIPPED", "b|COMPLETED"]);
    assert_eq!(p.run("out", "m", "name=../../etc/passwd"), "FAILED");
}

fn a_growing_file_has_not_arrived(p: &Project) {
    p.tasks("[tasks.FILE]\nkind = 'wait'\nfile = 'in/*.csv'\nstable_for = 2");
    p.map("m").step("a", "FILE");
    p.serve();
    p.submit("e", "m", "");
    wait_until_running(p, 1);
    let (start, mut last_write, mut text) = (now(), now(), String::new());
    wait_until("the writer to finish", || {
        text.push('x');
        last_write = now();
        p.write("in/a.csv", &text);
        last_write > start + 2.5
    });
    assert_eq!(p.ended("e"), "COMPLETED");
    assert!(now() >= last_write + 2.0);
    assert_eq!(p.event("e", "outputs"), r#"{"found":"in/a.csv"}"#);
}

fn a_time_is_waited_for(p: &Project) {
    p.tasks("[tasks.AT]\nkind = 'wait'\nuntil = '{at}'");
    p.map("m").step("a", "AT");
    p.serve();
    let at = p.text("SELECT datetime('now', '+2 seconds')");
    assert_eq!(p.run("e", "m", &format!("at={at}")), "COMPLETED");
    assert!(p.event("e", "endtime") >= at);
    assert_eq!(p.run("bare", "m", "at=06:00"), "FAILED");
}

fn faulty_waits_are_listed(p: &Project) {
    let waits = [
        "",
        "file = 'a'\nsql = 'select 1'",
        "sql = 'delete from t'",
        "until = 'soon'",
        "sql = 'select 1'\nstable_for = 1",
    ];
    p.write(
        "waits.toml",
        waits
            .iter()
            .enumerate()
            .map(|(n, keys)| format!("[tasks.w{n}]\nkind = 'wait'\n{keys}\n"))
            .collect::<String>(),
    );
    let faults = [
        "'w0': give one of",
        "'w1': give one of",
        "one query",
        "until is 'soon'",
        "stable_for goes only with file",
    ];
    assert_mentions(&p.rowcall(&["check", "waits.toml"]).exits(1), &faults);
}
