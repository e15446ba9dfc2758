//! Business dates, `due`, forecasts and the alert `at_risk`.

use rowcall_testkit::{
    Project, assert_mentions, now, on_databases, on_every_database, second_of, wait_until,
};
use serde_json::Value;

use crate::night_support::{apply, json, wait_for_status};

on_every_database!(a_forecast_follows_the_history_and_warns_once);
on_databases!([sqlite]:
    a_firing_at_night_closes_the_day_before,
    a_schedule_ends_quietly_after_its_until,
    due_is_a_deadline,
    a_forecast_counts_the_events_that_it_waits_for,
);

fn a_firing_at_night_closes_the_day_before(p: &Project) {
    apply(
        p,
        "[maps.m.steps]\na = { task = 'NOOP' }\n[calendars.bank]\n[schedules.s]\nmap = 'm'\ncron = '30 1 * * *'\n\
         timezone = 'Europe/Berlin'\ncalendar = 'bank'\nday_starts = '06:00'\nfrom = 2026-01-29",
    );
    p.rowcall(&["backfill", "s", "--from", "2026-01-26", "--to", "2026-02-02"]).ok();
    let expected = [
        "s@2026-01-30T00:30:00Z|bizdate=2026-01-29,month_end=no,prev_bizdate=2026-01-28",
        "s@2026-01-31T00:30:00Z|bizdate=2026-01-30,month_end=yes,prev_bizdate=2026-01-29",
        "s@2026-02-03T00:30:00Z|bizdate=2026-02-02,month_end=no,prev_bizdate=2026-01-30",
    ];
    let events = p.rows("SELECT eventid, params FROM bt_events ORDER BY eventid");
    assert_eq!(
        Vec::from_iter(events.iter().filter_map(|it| it.split(",scheduled_at").next())),
        expected
    );
}

const ALERTS: &str = "[maps.page.steps]\na = { task = 'NOOP' }\n";

fn a_schedule_ends_quietly_after_its_until(p: &Project) {
    p.settings("alerts.map = 'page'");
    let schedule =
        |id, keys| format!("[schedules.{id}]\nmap = 'm'\ncron = '* * * * * *'\n{keys}\n");
    let schedules = [
        schedule("past", "until = 2020-01-01"),
        schedule("future", "from = 2060-01-01"),
        schedule("now", ""),
    ];
    apply(p, &format!("{ALERTS}[maps.m.steps]\na = {{ task = 'NOOP' }}\n{}", schedules.concat()));
    p.serve();
    wait_until("two firings", || p.count("bt_events") >= 2);
    assert_eq!(p.count("bt_events WHERE eventid NOT LIKE 'now@%'"), 0);
    assert_eq!(
        ["past", "future"].map(|it| json(p, &["schedules", it])["state"].clone()),
        ["ENDED", "ENABLED"]
    );
}

/// The time of day in UTC that is this many seconds ahead.
fn due_in(seconds: u64) -> String {
    let second = (now() as u64 + seconds) % 86_400;
    format!("due = '{}:{:02}:{:02} UTC'", second / 3600, second / 60 % 60, second % 60)
}

fn due_is_a_deadline(p: &Project) {
    p.settings("alerts.map = 'page'");
    let hold = p.hold("running/a");
    p.serve();
    apply(
        p,
        &format!(
            "{ALERTS}[maps.m]\nmaxparallel = 1\n{}\n[maps.m.steps]\na = {{ task = 'WORK' }}",
            due_in(3600)
        ),
    );
    p.submit("running", "m", "");
    p.wait_for_start("running/a");
    assert!(
        (3500.0..3601.0).contains(&seconds_until(&json(p, &["status", "running"])["deadline"]))
    );
    // Its deadline counts from its runat, a day ago, so the time of day has passed once since.
    p.sql(&format!(
        "INSERT INTO bt_events (eventid, nodemapid, runat) VALUES ('late', 'm', {})",
        now() as u64 - 86_400
    ));
    wait_until("the alert", || {
        p.count("bt_events WHERE params LIKE '%alert=deadline%source_event=late'") == 1
    });
    hold.release();
    assert_eq!(p.ended("late"), "COMPLETED");
    assert_eq!(p.count("bt_events WHERE nodemapid = 'page'"), 1);
}

fn seconds_until(time: &Value) -> f64 {
    second_of(time.as_str().expect("a time")) as f64 - now()
}

/// Completes three events of the map, and makes each of these steps seem to have taken its seconds.
fn make_history(p: &Project, map: &str, steps: &[(&str, u64)]) {
    for number in 0..3 {
        assert_eq!(p.run(&format!("{map}{number}"), map, "month_end=yes"), "COMPLETED");
    }
    let record = |(key, seconds): &(&str, u64)| {
        format!(r#"["{key}","WORK","COMPLETED",1,1,0,0,{seconds}000000,null]"#)
    };
    let nodes = steps.iter().map(record).collect::<Vec<_>>().join(",");
    p.sql(&format!(
        "UPDATE bt_runs SET nodes = '[{nodes}]' WHERE part = 0 AND nodemapid = '{map}'"
    ));
}

#[track_caller]
fn assert_ends_in(forecast: &Value, seconds: f64) {
    let left = seconds_until(&forecast["expected_end"]);
    assert!((seconds - 100.0..seconds + 1.0).contains(&left), "{left} in {forecast}");
}

fn a_forecast_follows_the_history_and_warns_once(p: &Project) {
    p.settings("alerts.map = 'page'\nlease = 2");
    let steps = "[maps.m.steps]\na = { task = 'WORK' }\nshort = { task = 'WORK', after = ['a'] }\n\
                 long = { task = 'WORK', after = ['a'] }\n\
                 close = { task = 'WORK', after = ['short', 'long'], runif = 'month_end=yes' }\n";
    apply(p, &format!("{ALERTS}{steps}"));
    let _holds = ["first/a", "day/a", "month/a"].map(|it| p.hold(it));
    let [controller, _server] = p.serve();
    p.submit("first", "m", "month_end=no");
    wait_for_status(p, "first", "too little history");
    make_history(p, "m", &[("a", 1000), ("short", 500), ("long", 2000), ("close", 4000)]);

    let schedule = "[schedules.s]\nmap = 'm'\ncron = '0 0 1 * *'\n";
    apply(p, &format!("[maps.m]\n{}\n{steps}{schedule}", due_in(5000)));
    p.submit("day", "m", "month_end=no");
    p.submit("month", "m", "month_end=yes");
    wait_for_status(p, "day", "a → long");
    assert_ends_in(&json(p, &["status", "day"])["forecast"], 3000.0);
    let console = p.console();
    let forecast = console.read("/api/events/month/forecast");
    assert_ends_in(&forecast, 7000.0);
    assert_eq!(
        (&forecast["at_risk"], &forecast["critical_path"][2]["path"]),
        (&true.into(), &"close".into())
    );

    let alerts = || p.rows("SELECT params FROM bt_events WHERE params LIKE '%at_risk%'");
    wait_until("the alert", || !alerts().is_empty());
    controller.terminate();
    p.controller();
    let _hold = p.hold("later/a");
    p.submit("later", "m", "month_end=yes");
    wait_until("the next alert", || alerts().concat().contains("later: "));
    let told = alerts().concat();
    assert_eq!(
        [told.matches("month: it is expected").count(), told.matches("day: ").count()],
        [1, 0],
        "{told}"
    );

    let coming = json(p, &["forecast", "--hours", "840"]);
    let firing = coming
        .as_array()
        .and_then(|all| all.iter().find(|it| it["eventid"].to_string().contains("s@")));
    let firing = firing.expect("a firing");
    let length = seconds_until(&firing["expected_end"]) - seconds_until(&firing["start"]);
    assert_eq!(length.round(), 3000.0);
    assert_mentions(&p.rowcall(&["forecast"]).ok(), &["AT RISK; a → long → close"]);
    assert_mentions(&console.read("/api/forecast").to_string(), &["day", "month", "later"]);
}

fn a_forecast_counts_the_events_that_it_waits_for(p: &Project) {
    p.tasks("[tasks.AFTER]\nkind = 'wait'\nevery = '50ms'\nevent = { map = 'first', step = 'a' }");
    apply(
        p,
        "[maps.first]\nlocks = ['ledger']\n[maps.first.steps]\na = { task = 'WORK' }\nb = { task = 'WORK', after = ['a'] }\n\
         [maps.waits.steps]\na = { task = 'AFTER' }\nb = { task = 'WORK', after = ['a'] }\n\
         [maps.locks.steps]\na = { task = 'WORK', locks = ['ledger'] }",
    );
    p.serve();
    make_history(p, "first", &[("a", 1000), ("b", 2000)]);
    make_history(p, "waits", &[("a", 1), ("b", 400)]);
    make_history(p, "locks", &[("a", 600)]);
    let _hold = p.hold("first/a");
    p.submit("first", "first", "");
    p.wait_for_start("first/a");
    for (map, cause, seconds) in
        [("waits", "'first' is RUNNING", 1400.0), ("locks", "held by 'first'", 3600.0)]
    {
        p.submit(map, map, "");
        wait_for_status(p, map, cause);
        assert_ends_in(&json(p, &["status", map])["forecast"], seconds);
    }
    for (eventid, seconds) in [("second", 6000.0), ("third", 9000.0)] {
        p.submit(eventid, "first", "");
        wait_for_status(p, eventid, "held by 'first'");
        assert_ends_in(&json(p, &["status", eventid])["forecast"], seconds);
    }
}
