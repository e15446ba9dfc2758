//! The row that an application inserts.

use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

on_every_database!(
    an_eventid_is_accepted_once,
    ids_compare_exactly,
    blanks_around_references_are_ignored,
    null_and_empty_columns_take_their_defaults,
    createtime_decides_nothing,
    runat_is_one_instant_in_any_time_zone,
    a_task_waits_for_a_server_that_knows_its_name,
);
on_databases!([postgres, mariadb, mysql]: an_event_that_commits_late_still_runs);
on_databases!([mariadb, mysql]: claims_never_block_an_applications_insert);

fn an_eventid_is_accepted_once(p: &Project) {
    p.map("m").step("a", "WORK");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert!(p.try_rows("INSERT INTO bt_events (eventid, nodemapid) VALUES ('e', 'm')").is_err());
    p.let_others_pass();
    assert_eq!(p.starts(), ["e/a"]);
}

fn ids_compare_exactly(p: &Project) {
    let ids = ["00001", "1", "1.0", "Job", "job", "jöb", "作业", "😀", "😁"];
    for id in ids {
        p.map(id).step(id, "WORK");
        p.submit(id, id, "");
    }
    p.serve();
    for id in ids {
        assert_eq!(p.ended(id), "COMPLETED");
        assert_eq!(p.event(id, "nodemapid"), id);
        assert_eq!(p.attempts(id, "path"), [id]);
    }
    assert_eq!(p.run("other", "JOB", ""), "REJECTED");
}

fn blanks_around_references_are_ignored(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK");
    map.step("c", "WORK").after(" a ， b,");
    map.finally(1, "WORK");
    p.sql(
        "UPDATE bt_treenodemaprela SET sourceid = ' m.c ', nodemapid = 'm ' WHERE relaid = 'c';
         UPDATE bt_finynoderela SET nodeid = 'm.finally1 ', nodemapid = ' m'",
    );
    p.serve();
    assert_eq!(p.run("e", " m ", ""), "COMPLETED");
    assert_eq!(p.starts()[2..], ["e/c", "e/finally/1"]);
}

fn null_and_empty_columns_take_their_defaults(p: &Project) {
    p.serve();
    // Only SQLite lets a number or a time be empty.
    for (id, text, number) in
        [("null", "NULL", "NULL"), ("empty", "''", p.kind.pick("''", "NULL", "NULL"))]
    {
        let (t, n) = (text, number);
        p.sql(&format!(
            "INSERT INTO bt_nodemap (nodemapid, name, params, type, document, maxparallel, timeout, deadline)
             VALUES ('{id}', {t}, {t}, {n}, {t}, {n}, {n}, {n});
             INSERT INTO bt_nodes (nodeid, name, params, weight, rerun, alias, maxattempts, retrydelay, timeout, maxparallel, once)
             VALUES ('{id}', 'WORK', {t}, {n}, {n}, {t}, {n}, {n}, {n}, {n}, {n});
             INSERT INTO bt_treenodemaprela (relaid, nodemapid, sourceid, parentids, type, splitby, runif)
             VALUES ('a', '{id}', '{id}', {t}, {n}, {t}, {t})"
        ));
        p.fail(&format!("{id}/a"));
        p.sql(&format!(
            "INSERT INTO bt_events (eventid, nodemapid, params, createtime, rectime, weight, description, priority, runat)
             VALUES ('{id}', '{id}', {t}, {n}, {n}, {n}, {t}, {n}, {n})"
        ));
        assert_eq!(p.ended(id), "FAILED");
        assert_eq!(p.attempts(id, "attempt, status"), ["1|FAILED"]);

        p.mend(&format!("{id}/a"));
        p.sql(&format!(
            "INSERT INTO bt_commands (eventid, command, target, params, issuer, reason, rectime, result)
             VALUES ('{id}', 'RESTART', {t}, {t}, {t}, {t}, {n}, {t})"
        ));
        p.wait_for(&format!("SELECT result FROM bt_commands WHERE eventid = '{id}'"), "OK");
        assert_eq!(p.ended(id), "COMPLETED");
    }
}

fn createtime_decides_nothing(p: &Project) {
    p.map("m").step("a", "WORK");
    p.settings("controller.capacity = 1");
    p.sql(
        "INSERT INTO bt_events (eventid, nodemapid, createtime)
         VALUES ('first', 'm', '2037-01-01 00:00:00'), ('second', 'm', '1999-01-01 00:00:00')",
    );
    p.serve();
    p.wait_for_completed(2);
    assert_eq!(p.starts(), ["first/a", "second/a"]);
}

fn runat_is_one_instant_in_any_time_zone(p: &Project) {
    p.map("m").step("a", "WORK");
    p.serve();
    p.let_others_pass();
    // Read as UTC, the past one would be hours away, and the future one overdue.
    for (id, zone, seconds) in
        [("past", "+08:00", -60), ("future", "-08:00", 3600), ("soon", "+08:00", 2)]
    {
        let (set_zone, local_time) = p.kind.pick(
            (
                "SELECT 1".to_owned(),
                format!(
                    "strftime('%Y-%m-%dT%H:%M:%f{zone}', 'now', '{zone}', '{seconds} seconds')"
                ),
            ),
            (
                format!("SET TIME ZONE INTERVAL '{zone}' HOUR TO MINUTE"),
                format!("LOCALTIMESTAMP + INTERVAL '{seconds} seconds'"),
            ),
            (format!("SET time_zone = '{zone}'"), format!("NOW(6) + INTERVAL {seconds} SECOND")),
        );
        p.connect().sql(&format!(
            "{set_zone}; INSERT INTO bt_events (eventid, nodemapid, runat) VALUES ('{id}', 'm', {local_time})"
        ));
    }
    assert_eq!([p.ended("past"), p.ended("soon")], ["COMPLETED"; 2]);
    let early = match p.kind {
        Kind::Sqlite => "julianday(l.starttime) < julianday(e.runat)",
        _ => "l.starttime < e.runat",
    };
    let taken = "bt_events e JOIN bt_eventsrunlog l ON l.eventid = e.eventid";
    assert_eq!(p.count(&format!("{taken} WHERE {early}")), 0);
    assert_eq!(p.text("SELECT eventid FROM bt_events WHERE rectime IS NULL"), "future");
    assert_mentions(&p.rowcall(&["status", "future"]).stdout, &["WAITING"]);
}

fn a_task_waits_for_a_server_that_knows_its_name(p: &Project) {
    p.map("m").step("a", "RARE");
    p.serve();
    p.submit("e", "m", "");
    p.let_others_pass();
    assert_eq!(p.event("e", "status"), "RUNNING");
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["RARE", "server"]);

    p.taskserver_with("specialist", "tasks.RARE.kind = 'noop'");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt, server"), ["1|specialist"]);
}

fn an_event_that_commits_late_still_runs(p: &Project) {
    p.map("m").step("a", "WORK");
    p.serve();
    let slow = p.connect();
    slow.sql("BEGIN; INSERT INTO bt_events (eventid, nodemapid) VALUES ('late', 'm')");
    assert_eq!(p.run("prompt", "m", ""), "COMPLETED");
    slow.sql("COMMIT");
    assert_eq!(p.ended("late"), "COMPLETED");
    assert_eq!(p.text("SELECT eventid FROM bt_events ORDER BY id"), "late\nprompt");
}

fn claims_never_block_an_applications_insert(p: &Project) {
    p.map("m").step("a", "NOOP");
    p.controller();
    for server in 0..8 {
        p.taskserver(&format!("server{server}"));
    }
    p.let_others_pass();
    std::thread::scope(|threads| {
        for application in 0..8 {
            let session = p.connect();
            threads.spawn(move || {
                // MariaDB then refuses to wait at all; MySQL's least is a second.
                session.sql("SET sql_mode = '', innodb_lock_wait_timeout = 0");
                for round in 0..50 {
                    session.sql("BEGIN");
                    for half in ["a", "b"] {
                        session.sql(&format!(
                            "INSERT INTO bt_events (eventid, nodemapid)
                             VALUES ('{half}{round}-{application}', 'm')"
                        ));
                    }
                    session.sql("COMMIT");
                }
            });
        }
    });
    p.wait_for_completed(801);
    assert_eq!(p.count("bt_tasksrunlog WHERE path = 'a'"), 800);
}
