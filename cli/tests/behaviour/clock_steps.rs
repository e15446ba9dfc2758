//! Clocks that are wrong, and are then set right.

use rowcall_testkit::{Broker, Console, HostClock, Process, Project};
use rowcall_testkit::{assert_mentions, now, on_databases, second_of, wait_until};

use crate::broker_tasks::use_broker;

on_databases!([postgres, mariadb, mysql]: a_step_of_a_controllers_clock_changes_nothing);
on_databases!([postgres]:
    a_step_of_a_task_servers_clock_changes_nothing,
    a_step_of_a_clock_behind_the_broker_changes_nothing,
    the_console_keeps_the_databases_time,
);
// SQLite's clock is the host's, so there the database's own clock makes the step.
on_databases!(ignore = "needs libfaketime: run scripts/test", [sqlite]: a_step_of_the_databases_clock_leaves_timeouts_and_delays_their_time);

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

fn start_on(p: &Project, clock: &HostClock, args: &[&str]) -> Process {
    p.spawn(clock.apply_to(&mut p.command(args)))
}

/// The machine's time some seconds from now, as in `2027-01-31T22:00:00Z`.
fn from_now(p: &Project, seconds: i64) -> String {
    let second = format!("@{}", now() as i64 + seconds);
    let mut date = p.program("date", &["-u", "-d", &second, "+%FT%TZ"]);
    p.spawn(&mut date).wait().ok().trim().to_owned()
}

fn submit_for(p: &Project, eventid: &str, map: &str, seconds_from_now: i64) {
    let runat = from_now(p, seconds_from_now);
    p.rowcall(&["submit", map, "--event-id", eventid, "--runat", &runat]).ok();
}

fn latest_firing(p: &Project) -> f64 {
    let ids = p.rows("SELECT eventid FROM bt_events WHERE eventid LIKE 'often@%'");
    ids.iter().map(|id| second_of(id)).max().unwrap_or(0) as f64
}

fn a_step_of_a_controllers_clock_changes_nothing(p: &Project) {
    p.map("quick").step("a", "NOOP");
    p.map("bounded").set("timeout = 3600").step("a", "WORK");
    let in_six_hours = &from_now(p, 6 * HOUR)[11..13];
    p.sql(&format!(
        "INSERT INTO bt_schedules (scheduleid, nodemapid, cron, misfire, overlap) VALUES \
         ('nightly', 'quick', '0 {in_six_hours} * * *', 'all', 'allow'), \
         ('often', 'quick', '* * * * * *', 'latest', 'allow')"
    ));
    let (clock, hold) = (HostClock::new(p, -DAY), p.hold("young/a"));
    start_on(p, &clock, &["controller"]);
    p.taskserver("server");
    submit_for(p, "later", "quick", 6 * HOUR);
    p.submit("young", "bounded", "");
    p.wait_for_start("young/a");

    for seconds_ahead in [0, DAY, -DAY] {
        clock.set(seconds_ahead);
        let stepped = now();
        wait_until("a firing after the step", || latest_firing(p) > stepped);
        assert!(latest_firing(p) <= now());
    }
    assert_eq!(p.count("bt_events WHERE eventid LIKE 'nightly@%'"), 0);
    assert_eq!(p.event("later", "status"), "");
    hold.release();
    assert_eq!(p.ended("young"), "COMPLETED");
}

fn a_step_of_a_task_servers_clock_changes_nothing(p: &Project) {
    step_a_task_server(p, |more| p.settings(more));
}

fn a_step_of_a_clock_behind_the_broker_changes_nothing(p: &Project) {
    let broker = Broker::shared();
    step_a_task_server(p, |more| use_broker(p, &broker, more));
}

fn step_a_task_server(p: &Project, write_settings: impl Fn(&str)) {
    // Heartbeats are now so rare that none can hide the step by correcting the clock.
    write_settings("lease = '1h'");
    p.tasks("[tasks.UNTIL]\nkind = 'wait'\nuntil = '{at}'");
    let map = p.map("m");
    map.step("work", "WORK").set("timeout = 3600");
    map.step("wait", "UNTIL").after("work");
    let (clock, hold) = (HostClock::new(p, -DAY), p.hold("e/work"));
    p.controller();
    start_on(p, &clock, &["taskserver", "--name", "server"]);
    p.submit("e", "m", &format!("at={}", from_now(p, 6 * HOUR)));
    p.wait_for_start("e/work");

    clock.set(0);
    hold.release();
    p.wait_for_node("e", "work", "COMPLETED");
    p.let_others_pass();
    assert_eq!(p.event("e", "status"), "RUNNING");
    let times = "starttime > now() - interval '1 hour' AND endtime < now() + interval '1 hour'";
    assert_eq!(p.count(&format!("bt_tasksrunlog WHERE eventid = 'e' AND {times}")), 1);
}

fn the_console_keeps_the_databases_time(p: &Project) {
    p.map("m").step("a", "NOOP");
    p.submit("e", "m", "");
    let clock = HostClock::new(p, -400 * DAY);
    let mut command = p.command(&["console", "--listen", "127.0.0.1:0"]);
    let console = Console::of(p.spawn(clock.apply_to(&mut command)));
    let login = console.send("POST", "/login", &[], &format!("token={}", console.token));
    let cookie = format!("Cookie: {}", login.header("set-cookie").split(';').next().unwrap_or(""));

    clock.set(400 * DAY);
    let before = now() as u64;
    let event = console.send("GET", "/api/events/e", &[&cookie], "").json(200);
    let shown = second_of(event["now"].as_str().expect("a time"));
    assert!(shown.abs_diff(before) < HOUR.unsigned_abs(), "{event}");
}

fn a_step_of_the_databases_clock_leaves_timeouts_and_delays_their_time(p: &Project) {
    p.map("quick").step("a", "NOOP");
    p.map("bounded").set("timeout = 3600").step("a", "WORK");
    p.map("retried").step("a", "WORK").set("maxattempts = 2, retrydelay = 3600");
    let (clock, hold) = (HostClock::new(p, -DAY), p.hold("young/a"));
    p.fail("delayed/a");
    let controller = start_on(p, &clock, &["controller"]);
    start_on(p, &clock, &["taskserver", "--name", "server"]);
    submit_for(p, "due", "quick", -HOUR);
    p.submit("young", "bounded", "");
    p.submit("delayed", "retried", "");
    p.wait_for_start("young/a");
    p.wait_for("SELECT status FROM bt_tasksrunlog WHERE eventid = 'delayed'", "FAILED");
    assert_eq!(p.event("due", "status"), "");

    clock.set(0);
    assert_eq!(p.ended("due"), "COMPLETED");
    // The next leader finds the moved timers in the tables.
    let log = controller.terminate().exits(0);
    p.controller();
    p.let_others_pass();
    assert_eq!(p.started(), ["delayed/a", "young/a"]);
    hold.release();
    assert_eq!(p.ended("young"), "COMPLETED");
    assert_mentions(&log, &["the database's clock has made a step"]);
}
