//! Durations that look like times of day.

use rowcall_testkit::{Project, assert_mentions, on_databases};

on_databases!([sqlite]:
    a_deadline_that_looks_like_a_time_of_day_is_refused,
    no_other_duration_is_taken_for_a_time_of_day,
);

const CAUSE: &str = "looks like a time of day";

fn write_map(p: &Project, map_keys: &str, step_keys: &str) {
    let step = format!("[maps.m.steps.a]\ntask = 'NOOP'\n{step_keys}");
    p.write("m.toml", format!("[maps.m]\n{map_keys}\n{step}"));
}

fn a_deadline_that_looks_like_a_time_of_day_is_refused(p: &Project) {
    for time in ["'0600'", "'2200'", "'630'", "'06.00'", "'18.30'", "'06:00'", "'6am'", "06:00:00"]
    {
        write_map(p, &format!("deadline = {time}"), "");
        assert_mentions(
            &p.rowcall(&["apply", "m.toml"]).exits(1),
            &["m.toml:2", "deadline", CAUSE],
        );
    }
    write_map(p, "deadline = 18.30", "");
    assert_mentions(&p.rowcall(&["apply", "m.toml"]).exits(1), &["m.toml:2", "'18.30'", CAUSE]);
    assert_eq!(p.count("bt_nodemap"), 0);

    // What is exported can be applied again.
    write_map(p, "deadline = '18250ms'", "");
    p.rowcall(&["apply", "m.toml"]).ok();
    p.write("m.toml", p.rowcall(&["export", "m"]).stdout);
    assert_mentions(&p.rowcall(&["apply", "m.toml"]).ok(), &["Nothing to change"]);
    for (duration, seconds) in [("600", 600), ("'600s'", 600), ("'06h'", 21_600), ("'7200'", 7200)]
    {
        write_map(p, &format!("deadline = {duration}"), "");
        p.rowcall(&["apply", "m.toml"]).ok();
        assert_eq!(p.count(&format!("bt_nodemap WHERE deadline = {seconds}")), 1, "{duration}");
    }
}

fn no_other_duration_is_taken_for_a_time_of_day(p: &Project) {
    let check = || p.rowcall(&["check", "m.toml"]);
    for (map, step) in
        [("timeout = '0600'", ""), ("", "timeout = '0600'"), ("", "retrydelay = '0030'")]
    {
        write_map(p, map, step);
        assert_mentions(&check().exits(1), &[CAUSE]);
    }
    write_map(p, "timeout = '1800'", "retrydelay = '0.5'");
    check().ok();

    p.settings("controller.retention = '0600'");
    assert_mentions(&p.rowcall(&["status"]).exits(1), &["rowcall.toml", CAUSE]);
    p.settings("");
    let mut with_variable = p.command(&["status"]);
    let refused = p.spawn(with_variable.env("ROWCALL_LEASE", "0600")).wait();
    assert_mentions(&refused.exits(1), &["ROWCALL_LEASE", CAUSE]);

    p.tasks("[tasks.FILE]\nkind = 'wait'\nfile = 'x'\nevery = '0600'");
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["taskdefine.toml", CAUSE]);
}
