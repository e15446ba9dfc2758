//! What schedules do about restarts, pauses and changes of the clocks.

use rowcall_testkit::{Kind, Project, assert_mentions, now, second_of, wait_until};
use rowcall_testkit::{on_databases, on_every_database};

on_every_database!(
    restarted_firings_take_turns_with_each_other_and_a_backfill,
    firings_that_were_paused_while_no_controller_ran_do_not_run,
    enabling_and_deleting_count_from_their_time_while_no_controller_runs,
);
on_databases!([sqlite, postgres]:
    a_new_firing_waits_for_a_restarted_one,
    after_success_holds_for_restarted_firings,
);
on_databases!([sqlite]:
    under_allow_restarted_firings_run_at_once,
    run_goes_on_with_a_firing_while_no_controller_runs,
    a_backfill_selects_by_business_date,
    no_business_date_loses_a_firing_to_another,
    a_switch_to_after_success_counts_the_failures_since_the_last_success,
    a_restart_that_waits_is_not_shown_as_running,
);

/// Adds the daily schedule `s`, which fires only through backfills.
fn add_daily(p: &Project, overlap: &str) {
    p.map("m").step("a", "WORK");
    p.sql(&format!(
        "INSERT INTO bt_schedules (scheduleid, nodemapid, cron, overlap, enabled) \
         VALUES ('s', 'm', '0 7 * * *', '{overlap}', 0)"
    ));
}

/// The id of the firing on this day of March 2026.
fn day(number: u32) -> String {
    format!("s@2026-03-{number:02}T07:00:00Z")
}

fn step(number: u32) -> String {
    format!("{}/a", day(number))
}

fn backfill(p: &Project, first: u32, last: u32) {
    let [from, to] = [first, last].map(|number| format!("2026-03-{number:02}"));
    p.rowcall(&["backfill", "s", "--from", &from, "--to", &to]).ok();
}

/// Runs these days, which fail, and then mends them and empties the trace.
fn fail_days(p: &Project, first: u32, last: u32) {
    (first..=last).for_each(|number| p.fail(&step(number)));
    backfill(p, first, last);
    assert!((first..=last).all(|number| p.ended(&day(number)) == "FAILED"));
    (first..=last).for_each(|number| p.mend(&step(number)));
    p.write("trace", "");
}

fn restarted_firings_take_turns_with_each_other_and_a_backfill(p: &Project) {
    add_daily(p, "queue");
    let [controller, _] = p.serve();
    fail_days(p, 2, 4);
    let hold = p.hold(&step(2));
    p.obey(&day(2), "RESTART", "");
    p.wait_for_start(&step(2));
    p.obey(&day(4), "RESTART", "");
    p.obey(&day(3), "RESTART", "");
    backfill(p, 1, 1);
    controller.terminate().ok();
    p.controller();
    p.let_others_pass();
    assert_eq!(p.starts(), [step(2)]);
    let why = format!("its turn in the schedule 's': {} is RUNNING", day(2));
    assert_mentions(&p.rowcall(&["status", &day(3)]).ok(), &[&why]);

    hold.release();
    assert!((1..=4).all(|number| p.ended(&day(number)) == "COMPLETED"));
    assert_eq!((p.starts(), p.peak()), ([2, 3, 4, 1].map(step).to_vec(), 1));
}

fn a_new_firing_waits_for_a_restarted_one(p: &Project) {
    add_daily(p, "queue");
    p.serve();
    fail_days(p, 1, 2);
    let hold = p.hold(&step(1));
    p.obey(&day(1), "RESTART", "");
    p.wait_for_start(&step(1));
    p.sql("UPDATE bt_schedules SET cron = '* * * * * *', enabled = 1");
    let has = |outcome| format!("SELECT DISTINCT 1 FROM bt_firings WHERE outcome = '{outcome}'");
    p.wait_for(&has("QUEUED"), "1");
    p.sql("UPDATE bt_schedules SET overlap = 'skip'");
    p.wait_for(&has("DROPPED"), "1");
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &[&format!("{} is RUNNING", day(1))]);
    assert_eq!(p.starts(), [step(1)]);

    hold.release();
    p.wait_for_starts(2);
    assert_eq!(p.peak(), 1);
}

fn after_success_holds_for_restarted_firings(p: &Project) {
    add_daily(p, "after_success");
    p.serve();
    p.fail(&step(3));
    backfill(p, 1, 4);
    assert_eq!(p.ended(&day(3)), "FAILED");
    p.mend(&step(3));
    p.write("trace", "");

    // An earlier day may be run again although a later one has failed, and then is in the way.
    p.fail(&step(1));
    p.obey(&day(1), "RESTART", "a");
    assert_eq!(p.ended(&day(1)), "FAILED");
    p.obey(&day(3), "RESTART", "");
    p.let_others_pass();
    assert_eq!(p.starts(), [step(1)]);
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &[&format!("{} is FAILED", day(1))]);
    p.rowcall(&["purge", "--older-than", "0s", "--failed"]).ok();
    assert_eq!(p.event(&day(1), "status"), "FAILED");

    p.mend(&step(1));
    p.obey(&day(1), "RESTART", "");
    assert_eq!(p.ended(&day(4)), "COMPLETED");
    assert_eq!((p.starts(), p.peak()), ([1, 1, 3, 4].map(step).to_vec(), 1));
}

fn under_allow_restarted_firings_run_at_once(p: &Project) {
    add_daily(p, "allow");
    p.serve();
    fail_days(p, 1, 2);
    let _holds = [p.hold(&step(1)), p.hold(&step(2))];
    p.obey(&day(1), "RESTART", "");
    p.obey(&day(2), "RESTART", "");
    p.wait_for_starts(2);
}

fn run_goes_on_with_a_firing_while_no_controller_runs(p: &Project) {
    add_daily(p, "queue");
    let processes = p.serve();
    fail_days(p, 1, 2);
    for process in processes.iter().rev() {
        process.terminate().ok();
    }
    p.rowcall(&["run", "m", "--event-id", &day(1)]).ok();
    assert_eq!(p.starts(), [step(1)]);
}

/// Nuuk's clocks go from 23:00 on 28 March 2026 straight to midnight.
fn a_backfill_selects_by_business_date(p: &Project) {
    add_daily(p, "queue");
    p.sql("UPDATE bt_schedules SET cron = '30 23 * * *', timezone = 'America/Nuuk'");
    let backfill = |date| p.rowcall(&["backfill", "s", "--from", date, "--to", date]).exits(0);
    let skipped = "s@2026-03-29T01:00:00Z  bizdate 2026-03-28";
    assert_mentions(&backfill("2026-03-28"), &[skipped, "1 of 1"]);
    p.serve();
    p.wait_for_completed(1);
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    assert_mentions(&backfill("2026-03-28"), &[skipped, "have been purged", "0 of 1"]);
    let next = "s@2026-03-30T00:30:00Z  bizdate 2026-03-29";
    assert_mentions(&backfill("2026-03-29"), &[next, "1 of 1"]);
}

fn firings_that_were_paused_while_no_controller_ran_do_not_run(p: &Project) {
    const PAUSED: [&str; 4] = ["command", "console", "file", "sql"];
    let schedule = |id: &str, more: &str| {
        format!("[schedules.{id}]\nmap = 'm'\ncron = '* * * * * *'\noverlap = 'allow'\n{more}\n")
    };
    let apply = |text: String| {
        p.write("s.toml", text);
        p.rowcall(&["apply", "s.toml"]).ok();
    };
    let seconds = |id: &str| -> Vec<f64> {
        let sql = format!("SELECT eventid FROM bt_events WHERE eventid LIKE '{id}@%' ORDER BY 1");
        p.rows(&sql).iter().map(|eventid| second_of(eventid) as f64).collect()
    };
    let wait_for_firings_after = |time: f64| {
        let has_fired = |id: &&str| seconds(id).last().is_some_and(|last| *last > time);
        wait_until("firings", || PAUSED.iter().chain(&["edited"]).all(has_fired));
    };
    let let_an_instant_pass = || {
        let start = now();
        wait_until("an instant to pass", || now() > start.floor() + 1.01);
        start..now()
    };
    p.map("m").step("a", "NOOP");
    apply(PAUSED.iter().chain(&["edited"]).map(|id| schedule(id, "")).collect());
    let (controller, console) = (p.controller(), p.console());
    let switch = |enabled: bool| {
        p.rowcall(&["schedules", "command", if enabled { "--enable" } else { "--disable" }]).ok();
        console
            .post("/api/schedules/console/switch", format!("{{\"enabled\": {enabled}}}"))
            .json(200);
        apply(schedule("file", &format!("enabled = {enabled}")));
        let value = i32::from(enabled);
        p.sql(&format!("UPDATE bt_schedules SET enabled = {value} WHERE scheduleid = 'sql'"));
    };
    wait_for_firings_after(0.0);
    controller.terminate().ok();

    let before = let_an_instant_pass();
    switch(false);
    let paused = let_an_instant_pass();
    switch(true);
    // Neither an edit nor enabling what is enabled is a pause.
    p.sql("UPDATE bt_schedules SET params = 'a=1' WHERE scheduleid = 'edited'");
    p.rowcall(&["schedules", "edited", "--enable"]).ok();
    let after = let_an_instant_pass();
    p.controller();
    wait_for_firings_after(after.end);

    let fired = |id, span: &std::ops::Range<f64>| seconds(id).iter().any(|it| span.contains(it));
    for id in PAUSED {
        // MySQL keeps no record of when plain SQL began a pause.
        let knows_start = id != "sql" || matches!(p.kind, Kind::Sqlite | Kind::Postgres);
        let expected = [knows_start, false, true];
        assert_eq!([&before, &paused, &after].map(|span| fired(id, span)), expected, "{id}");
        assert_mentions(&p.rowcall(&["schedules", id]).ok(), &["the schedule was disabled"]);
    }
    assert!([&before, &paused, &after].into_iter().all(|span| fired("edited", span)));
    assert_eq!(p.count("bt_switches"), 0);
}

fn no_business_date_loses_a_firing_to_another(p: &Project) {
    add_daily(p, "queue");
    p.sql("UPDATE bt_schedules SET cron = '0,30 0,23 * * *', timezone = 'America/Nuuk'");
    let backfill = |date| p.rowcall(&["backfill", "s", "--from", date, "--to", date]).exits(0);
    let skipped = "s@2026-03-29T01:00:00Z  bizdate 2026-03-28";
    assert_mentions(&backfill("2026-03-28"), &[skipped, "3 of 3"]);
    let midnight = "s@2026-03-29T01:00:01Z  bizdate 2026-03-29";
    assert_mentions(&backfill("2026-03-29"), &[midnight, "4 of 4"]);
}

fn a_switch_to_after_success_counts_the_failures_since_the_last_success(p: &Project) {
    add_daily(p, "queue");
    p.serve();
    fail_days(p, 1, 1);
    backfill(p, 2, 2);
    assert_eq!(p.ended(&day(2)), "COMPLETED");
    fail_days(p, 3, 4);
    p.sql("UPDATE bt_schedules SET overlap = 'after_success'");
    let why = format!("{} is FAILED", day(3));
    p.obey(&day(4), "RESTART", "");
    backfill(p, 5, 5);
    p.let_others_pass();
    assert!(p.starts().is_empty());
    assert_mentions(&p.rowcall(&["status", &day(4)]).ok(), &[&why]);
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &[&why]);

    p.obey(&day(3), "RESTART", "");
    assert_eq!(p.ended(&day(5)), "COMPLETED");
    assert_eq!(p.starts(), [3, 4, 5].map(step));
    assert_eq!(p.event(&day(1), "status"), "FAILED");
}

fn a_restart_that_waits_is_not_shown_as_running(p: &Project) {
    add_daily(p, "queue");
    let processes = p.serve();
    fail_days(p, 1, 3);
    for process in processes.iter().rev() {
        process.terminate().ok();
    }
    for number in 1..=3 {
        p.rowcall(&["restart", &day(number)]).ok();
    }
    let status = p.rowcall(&["status", &day(1)]).ok();
    assert_mentions(&status, &["the schedule 's': no controller is running"]);
    assert!(!status.contains(&day(3)), "{status}");
    let line = status.lines().find(|line| line.contains("WORK")).expect("the step's line");
    assert!(!line.contains("RUNNING"), "{status}");
    assert_mentions(&status, &["waits for the event's turn"]);
}

fn enabling_and_deleting_count_from_their_time_while_no_controller_runs(p: &Project) {
    const FIRING: [&str; 6] = ["command", "file", "sql", "inserted", "applied", "edited"];
    let apply = |ids: &[&str], more: &str| {
        let keys = format!("map = 'm'\ncron = '* * * * * *'\noverlap = 'allow'\n{more}");
        let tables: Vec<_> = ids.iter().map(|id| format!("[schedules.{id}]\n{keys}")).collect();
        p.write("s.toml", tables.join("\n"));
        p.rowcall(&["apply", "s.toml"]).ok();
    };
    let seconds = |id: &str| -> Vec<f64> {
        let sql = format!("SELECT eventid FROM bt_events WHERE eventid LIKE '{id}@%' ORDER BY 1");
        p.rows(&sql).iter().map(|eventid| second_of(eventid) as f64).collect()
    };
    let has_fired_after = |id: &str, time: f64| seconds(id).last().is_some_and(|last| *last > time);
    let let_an_instant_pass = || {
        let start = now();
        wait_until("an instant to pass", || now() > start.floor() + 1.01);
        start..now()
    };
    p.map("m").step("a", "NOOP");
    apply(&["command", "file", "sql"], "enabled = false");
    apply(&["inserted", "applied", "edited", "disabled"], "");
    let controller = p.controller();
    wait_until("a firing", || has_fired_after("edited", 0.0));
    controller.terminate().ok();

    let before = let_an_instant_pass();
    p.sql("DELETE FROM bt_schedules WHERE scheduleid IN ('inserted', 'applied')");
    p.rowcall(&["schedules", "disabled", "--disable"]).ok();
    // On SQLite, a row that is back within a second has only been edited.
    let gap = let_an_instant_pass().start..let_an_instant_pass().end;
    p.rowcall(&["schedules", "command", "--enable"]).ok();
    apply(&["file", "applied", "edited"], "enabled = true\nparams = { a = 1 }");
    p.sql("UPDATE bt_schedules SET enabled = 1 WHERE scheduleid = 'sql'");
    p.sql(
        "INSERT INTO bt_schedules (scheduleid, nodemapid, cron, overlap) \
         VALUES ('inserted', 'm', '* * * * * *', 'allow')",
    );
    let after = let_an_instant_pass();
    p.controller();
    wait_until("firings", || FIRING.iter().all(|id| has_fired_after(id, after.end)));

    // MySQL keeps no record of when a row was deleted.
    let knows_deletion = matches!(p.kind, Kind::Sqlite | Kind::Postgres);
    for id in FIRING {
        let expected = match id {
            "edited" => [true, true, true],
            "inserted" | "applied" => [knows_deletion, false, true],
            _ => [false, false, true],
        };
        let fired =
            [&before, &gap, &after].map(|span| seconds(id).iter().any(|it| span.contains(it)));
        assert_eq!(fired, expected, "{id}");
    }
    assert_mentions(&p.rowcall(&["schedules", "inserted"]).ok(), &["the schedule was disabled"]);
    assert_mentions(
        &p.rowcall(&["schedules", "disabled"]).ok(),
        &["and then the schedule was disabled"],
    );
    assert!(!has_fired_after("disabled", before.start));
}
