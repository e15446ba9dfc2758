//! Schedules, on the real clock. The controller's own tests cover dates and zones.

use rowcall_testkit::{
    Project, assert_mentions, now, on_databases, on_every_database, second_of, wait_until,
};

on_every_database!(
    each_instant_fires_once_though_controllers_come_and_go,
    misfire_decides_what_runs_after_downtime,
    overlap_decides_what_follows_a_running_or_failed_event,
    an_edit_applies_at_once_and_repeats_nothing,
    a_backfill_runs_in_order_and_repeats_nothing,
);
on_databases!([sqlite, postgres]: a_faulty_row_is_shown_and_told_and_harms_no_other);
on_databases!([postgres, mysql]: a_locked_firing_or_an_odd_row_holds_up_no_other_schedule);
on_databases!([sqlite]: apply_and_check_name_each_fault);

const EVERY_SECOND: &str = "* * * * * *";

fn add(p: &Project, id: &str, cron: &str, columns: &[(&str, &str)]) {
    let (names, values): (String, String) =
        columns.iter().map(|(name, value)| (format!(", {name}"), format!(", '{value}'"))).unzip();
    p.sql(&format!("INSERT INTO BT_SCHEDULES (scheduleid, nodemapid, cron{names}) VALUES ('{id}', 'm', '{cron}'{values})"));
}

/// The ids of the schedule's events, in order.
fn fired(p: &Project, id: &str) -> Vec<String> {
    p.rows(&format!("SELECT eventid FROM bt_events WHERE eventid LIKE '{id}@%' ORDER BY eventid"))
}

fn seconds(p: &Project, id: &str) -> Vec<u64> {
    fired(p, id).iter().map(|it| second_of(it)).collect()
}

fn wait_for_firing_after(p: &Project, id: &str, time: f64) {
    wait_until("a firing", || seconds(p, id).last().is_some_and(|last| *last as f64 > time));
}

fn gaps(seconds: &[u64]) -> u64 {
    seconds.windows(2).map(|pair| pair[1] - pair[0] - 1).sum()
}

fn dropped(p: &Project, id: &str) -> u64 {
    let rows = p.rows(&format!(
        "SELECT firings FROM bt_firings WHERE outcome = 'DROPPED' AND scheduleid = '{id}'"
    ));
    rows.iter().map(|it| it.parse::<u64>().expect("a number")).sum()
}

fn each_instant_fires_once_though_controllers_come_and_go(p: &Project) {
    p.settings("lease = 1");
    p.tasks("[tasks.NOTE]\nkind = 'sql'\nsql = 'insert into notes values (:scheduled_at, :bizdate, :region)'");
    p.sql("CREATE TABLE notes (scheduled_at VARCHAR(30), bizdate VARCHAR(10), region VARCHAR(10))");
    p.map("m").step("a", "NOTE").set("maxattempts = 5, retrydelay = 0");
    add(p, "s", EVERY_SECOND, &[("params", "region=north")]);
    p.taskserver("server");
    let mut controllers = vec![p.controller(), p.controller()];
    wait_for_firing_after(p, "s", 0.0);
    for round in 0..6 {
        let oldest = controllers.remove(0);
        oldest.wait_for_log(if round == 0 { "" } else { "ing" });
        if round % 3 == 1 {
            oldest.kill()
        } else {
            drop(oldest.terminate())
        }
        controllers.push(p.controller());
    }
    wait_for_firing_after(p, "s", now());
    p.rowcall(&["schedules", "s", "--disable"]).ok();
    p.let_others_pass();
    let events = fired(p, "s");
    assert_eq!(p.ended(events.last().expect("a firing")), "COMPLETED");
    assert_eq!(gaps(&seconds(p, "s")), 0);
    let expected: Vec<_> =
        events.iter().map(|id| format!("{}|{}|north", &id[2..], &id[2..12])).collect();
    assert_eq!(p.rows("SELECT * FROM notes ORDER BY scheduled_at"), expected);
}

fn misfire_decides_what_runs_after_downtime(p: &Project) {
    p.map("m").step("a", "NOOP");
    let rules = ["all", "latest", "skip"];
    rules
        .iter()
        .for_each(|rule| add(p, rule, EVERY_SECOND, &[("misfire", rule), ("overlap", "allow")]));
    let controller = p.controller();
    rules.iter().for_each(|rule| wait_for_firing_after(p, rule, 0.0));
    controller.terminate().ok();
    let down = now();
    wait_until("three firings to be missed", || now() > down + 3.0);
    let controller = p.controller();
    rules.iter().for_each(|rule| wait_for_firing_after(p, rule, down + 3.0));
    controller.terminate().ok();
    assert_eq!((gaps(&seconds(p, "all")), dropped(p, "all")), (0, 0));
    for rule in ["latest", "skip"] {
        let missing = gaps(&seconds(p, rule));
        assert!(missing >= 2 && dropped(p, rule) >= missing, "{rule}: {missing} missing");
        assert_mentions(
            &p.rowcall(&["schedules", rule]).ok(),
            &["dropped", "no controller was running"],
        );
    }
}

fn overlap_decides_what_follows_a_running_or_failed_event(p: &Project) {
    p.tasks("[tasks.GATED]\nkind = 'command'\nshell = 'flock --shared gates/all.hold true; [ -e mended ]'");
    p.settings("taskserver.capacity = 100");
    p.map("m").step("a", "GATED");
    let hold = p.hold("all");
    for rule in ["", "queue", "skip", "allow"] {
        add(p, if rule.is_empty() { "default" } else { rule }, EVERY_SECOND, &[("overlap", rule)]);
    }
    p.serve();
    let taken = |id: &str| p.count(&format!("bt_eventsrunlog WHERE eventid LIKE '{id}@%'"));
    wait_until("firings to pile up", || {
        taken("allow") >= 3
            && dropped(p, "skip") >= 2
            && fired(p, "default").len() >= 3
            && fired(p, "queue").len() >= 3
    });
    p.sql("UPDATE bt_schedules SET enabled = 0");
    p.let_others_pass();
    assert_eq!([taken("default"), taken("queue"), taken("skip")], [1, 1, 1]);

    hold.release();
    let (default, queue) = (fired(p, "default"), fired(p, "queue"));
    assert_eq!(
        [p.ended(&default[0]), p.ended(queue.last().expect("a firing"))],
        ["FAILED", "FAILED"]
    );
    let why = format!("{} is FAILED; restart it, or abandon it", default[0]);
    assert_mentions(&p.rowcall(&["status", &default[1]]).ok(), &["WAITING", &why]);
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &["firings queued", &why]);
    // Neither a suspension nor its end lets a firing pass the one before it.
    p.obey(&default[2], "SUSPEND", "");
    p.obey(&default[2], "RESUME", "");
    p.let_others_pass();
    assert!(p.nodes(&default[2], "path").is_empty());
    assert_mentions(&p.rowcall(&["purge", "--older-than", "0s", "--failed"]).ok(), &["Purged"]);
    assert_eq!(p.event(&default[0], "status"), "FAILED");
    p.obey(&default[0], "ABANDON", "");
    assert_eq!(p.ended(&default[1]), "FAILED");
    p.write("mended", "");
    p.obey(&default[1], "RESTART", "");
    assert!(default[2..].iter().all(|id| p.ended(id) == "COMPLETED"));
}

fn an_edit_applies_at_once_and_repeats_nothing(p: &Project) {
    p.map("m").step("a", "NOOP");
    add(p, "s", "0 0 1 1 *", &[("overlap", "allow")]);
    let start = now();
    p.controller();
    p.wait_for("SELECT COUNT(*) FROM bt_cursors", "1");
    p.sql(&format!("UPDATE bt_schedules SET cron = '{EVERY_SECOND}'"));
    wait_for_firing_after(p, "s", 0.0);
    assert!(seconds(p, "s")[0] as f64 > start);

    p.sql("UPDATE bt_schedules SET enabled = 0");
    let off = now();
    wait_until("two instants to pass", || now() > off + 2.0);
    let on = now();
    p.sql("UPDATE bt_schedules SET enabled = 1, params = 'edited=yes'");
    wait_for_firing_after(p, "s", on);
    assert!(!seconds(p, "s").iter().any(|it| (off..on).contains(&(*it as f64))));
    assert!(p.count("bt_events WHERE params LIKE '%edited=yes%'") > 0);
    p.sql("DELETE FROM bt_schedules");
    p.wait_for("SELECT COUNT(*) FROM bt_cursors", "0");
}

fn a_backfill_runs_in_order_and_repeats_nothing(p: &Project) {
    p.map("m").step("a", "WORK");
    add(
        p,
        "s",
        "0 7 * * *",
        &[("timezone", "Asia/Shanghai"), ("overlap", "allow"), ("enabled", "0")],
    );
    let backfill = |from, to| p.rowcall(&["backfill", "s", "--from", from, "--to", to]).exits(0);
    assert_mentions(
        &backfill("2026-03-02", "2026-03-02"),
        &["s@2026-03-01T23:00:00Z  bizdate 2026-03-02", "no controller is running"],
    );
    assert_mentions(
        &backfill("2026-02-28", "2026/03/03"),
        &["month end", "left out: it has an event already", "3 of 4 firings queued"],
    );
    p.serve();
    p.wait_for_completed(4);
    let in_turn =
        fired(p, "s").into_iter().flat_map(|id| [format!("start {id}/a"), format!("end {id}/a")]);
    assert_eq!(p.trace(), in_turn.collect::<Vec<_>>());

    p.sql("UPDATE bt_schedules SET cron = '0 8 * * *'");
    assert_mentions(
        &backfill("2026-03-03", "2026-03-03"),
        &["that day has run, at another time", "0 of 1"],
    );
    p.sql("UPDATE bt_schedules SET cron = '0 7 * * *'");
    p.rowcall(&["purge", "s@2026-02-27T23:00:00Z"]).ok();
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    assert_mentions(&backfill("2026-02-28", "2026-03-04"), &["have been purged", "1 of 5"]);
    assert_mentions(&backfill("2200-01-01", "2200-01-01"), &["yet to come"]);
    p.wait_for_completed(1);
    let refusal = |id, from, to| p.rowcall(&["backfill", id, "--from", from, "--to", to]).exits(1);
    assert_mentions(&refusal("s", "2026-03-02", "2026-03-01"), &["ends before it begins"]);
    assert_mentions(&refusal("s", "1700-01-01", "2026-03-01"), &["more than 100000 firings"]);
    assert_mentions(&refusal("S", "2026-03-01", "2026-03-01"), &["did you mean 's'?"]);
}

fn a_faulty_row_is_shown_and_told_and_harms_no_other(p: &Project) {
    p.settings("alerts.map = 'page'");
    p.map("m").step("a", "NOOP");
    p.map("page").step("a", "NOOP");
    add(p, "bad", EVERY_SECOND, &[("timezone", "Mars/Olympus")]);
    add(p, "good", EVERY_SECOND, &[]);
    let [controller, _] = p.serve();
    p.wait_for("SELECT COUNT(*) FROM bt_events WHERE params LIKE '%Mars/Olympus%'", "1");
    controller.terminate().ok();
    p.controller();
    wait_for_firing_after(p, "good", now() + 2.5);
    assert_eq!(p.count("bt_events WHERE nodemapid = 'page'"), 1);
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &["FAULTY", "no timezone 'Mars/Olympus'"]);
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["bt_schedules 'bad'"]);
    p.sql("UPDATE bt_schedules SET timezone = NULL");
    wait_for_firing_after(p, "bad", 0.0);
}

fn apply_and_check_name_each_fault(p: &Project) {
    let text = "[maps.m.steps]\na = { task = 'NOOP' }\n\
        [schedules.a]\nmap = 'n'\ncron = '61 * * * *'\n\
        [schedules.b]\nmap = 'm'\ncron = '0 0 31 4 *'\n\
        [schedules.c]\nmap = 'm'\ncron = '@daily'\ncalendar = 'bnak'\noverlap = 'queu'\n\
        [schedules.d]\nmap = 'm'\ncrontab = ''\n\
        [calendars.bank]\nrest_days = ['sonntag']\nholidays = ['1.1.27']";
    p.write("bad.toml", text);
    for verb in ["check", "apply"] {
        let faults = [
            "bad.toml:3: schedule 'a': cron is '61 * * * *'",
            "bad.toml:3: schedule 'a': there is no map 'n'",
            "bad.toml:6: schedule 'b': it can never fire",
            "did you mean 'bank'?",
            "did you mean 'queue'?",
            "bad.toml:16: schedule 'd': unknown key 'crontab'",
            "bad.toml:17: calendar 'bank': rest_days: 'sonntag' is no weekday",
            "bad.toml:19: calendar 'bank': day is '1.1.27'",
        ];
        assert_mentions(&p.rowcall(&[verb, "bad.toml"]).exits(1), &faults);
    }
    assert_eq!(p.count("bt_schedules") + p.count("bt_calendars") + p.count("bt_nodemap"), 0);
}

fn a_locked_firing_or_an_odd_row_holds_up_no_other_schedule(p: &Project) {
    p.settings("lease = 2");
    p.map("m").step("a", "NOOP");
    p.sql("INSERT INTO bt_calendars (calendar, day, working) VALUES ('c\t', 'SAT', 1), ('c', 'SUN', 1)");
    add(p, "other", EVERY_SECOND, &[("calendar", "c")]);
    add(p, "s", "0 7 * * *", &[("enabled", "0")]);
    p.rowcall(&["backfill", "s", "--from", "2026-03-01", "--to", "2026-03-01"]).ok();
    let holder = p.connect();
    holder.sql(
        "BEGIN; UPDATE bt_events SET description = 'x' WHERE eventid = 's@2026-03-01T07:00:00Z'",
    );
    p.serve();
    wait_for_firing_after(p, "other", now() + 2.0);
    holder.sql("COMMIT");
    assert_eq!(p.ended("s@2026-03-01T07:00:00Z"), "COMPLETED");
}
