//! A `wait` for another event, and the search for events by their parameters.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::night_support::{apply, json, script, wait_for_status};

on_every_database!(
    a_wait_ends_with_the_step_and_takes_its_outputs,
    events_are_found_by_their_parameters
);
on_databases!([sqlite]:
    the_newest_event_counts,
    what_can_never_complete_fails_the_wait,
    a_step_counts_only_for_the_values_that_it_ran_with,
);

fn prepare(p: &Project, event: &str) {
    script(p, "RATES", "echo rate=$ROWCALL_EVENT_ID >> $ROWCALL_OUTPUT");
    p.tasks(&format!("[tasks.AFTER]\nkind = 'wait'\nevery = '50ms'\nevent = {{ {event} }}"));
    apply(
        p,
        "[maps.treasury]\nparams = { region = 'north' }\n[maps.treasury.steps]\nfirst = { task = 'WORK' }\n\
         inner = { map = 'inner', after = ['first'] }\nlast = { task = 'WORK', after = ['inner'] }\n\
         never = { task = 'WORK', runif = 'region=south' }\n\
         [maps.inner.steps]\nrates = { task = 'RATES' }\n\
         [maps.m.steps]\nwait = { task = 'AFTER' }",
    );
    p.serve();
}

fn a_wait_ends_with_the_step_and_takes_its_outputs(p: &Project) {
    prepare(
        p,
        "map = 'treasury', step = 'inner/rates', params = { bizdate = '{bizdate}', region = 'north' }",
    );
    assert_eq!(p.run("other day", "treasury", "bizdate=1"), "COMPLETED");
    p.submit("e", "m", "bizdate=2");
    wait_for_status(
        p,
        "e",
        "of the map 'treasury' with bizdate=2,region=north: no such event has started",
    );
    let (first, _last) = (p.hold("t/first"), p.hold("t/last"));
    p.submit("t", "treasury", r#"{"bizdate": 2}"#);
    wait_for_status(p, "e", "the event 't' is RUNNING, and that step has not started");
    first.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.event("e", "outputs"), r#"{"awaited_event":"t","rate":"t"}"#);
}

fn the_newest_event_counts(p: &Project) {
    prepare(p, "map = 'treasury', params = { bizdate = '{bizdate}' }");
    assert_eq!(p.run("old", "treasury", "bizdate=1"), "COMPLETED");
    p.fail("new/last");
    assert_eq!(p.run("new", "treasury", "bizdate=1"), "FAILED");
    p.submit("e", "m", "bizdate=1");
    wait_for_status(p, "e", "the event 'new' is FAILED");
    p.obey("new", "ABANDON", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_mentions(&p.event("e", "outputs"), &[r#""rate":"old""#]);
}

fn what_can_never_complete_fails_the_wait(p: &Project) {
    prepare(p, "map = '{map}', step = '{step}'");
    assert_eq!(p.run("t", "treasury", ""), "COMPLETED");
    for (params, cause) in [
        ("map=tresury,step=first", "there is no map 'tresury'; did you mean 'treasury'?"),
        ("map=treasury,step=frist", "has no step 'frist'"),
        ("map=treasury,step=never", "was skipped by a condition"),
    ] {
        assert_eq!(p.run(params, "m", params), "FAILED");
        assert_mentions(&p.event(params, "message"), &[cause]);
    }
}

fn a_step_counts_only_for_the_values_that_it_ran_with(p: &Project) {
    prepare(p, "map = 'treasury', step = '{step}', params = { day = '2' }");
    p.fail("t/last");
    assert_eq!(p.run("t", "treasury", "day=1"), "FAILED");
    p.mend("t/last");
    assert_eq!(p.order("t", "RESTART", "", "day=2"), "OK");
    assert_eq!(p.ended("t"), "COMPLETED");
    assert_eq!(p.run("late", "m", "step=last"), "COMPLETED");
    assert_eq!(p.run("early", "m", "step=first"), "FAILED");
    assert_mentions(&p.event("early", "message"), &["before a restart changed 'day'"]);
}

fn events_are_found_by_their_parameters(p: &Project) {
    apply(
        p,
        "[maps.m]\nparams = { customer = 'ACME' }\n[maps.m.steps]\na = { task = 'WORK' }\n[maps.other.steps]\na = { task = 'NOOP' }",
    );
    p.serve();
    let large = format!("customer=B%_\\!é,pad={}", "x".repeat(3000));
    p.fail("amended/a");
    for (eventid, map, params) in [
        ("default", "m", ""),
        ("given", "m", "customer = ACME"),
        ("longer", "m", "customer=ACME2"),
        ("lower", "m", "customer=acme"),
        ("large", "m", &large),
        ("small", "m", "customer=B%_\\!é"),
        ("amended", "m", "customer=wrong"),
        ("elsewhere", "other", "customer=ACME"),
    ] {
        p.run(eventid, map, params);
    }
    assert_eq!(p.order("amended", "RESTART", "", "customer=ACME"), "OK");
    p.ended("amended");
    let found = |args: &[&str]| {
        let events = json(p, &[&["status"], args].concat());
        let ids = events.as_array().expect("a list").iter().filter_map(|it| it["eventid"].as_str());
        ids.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(found(&["--map", "m", "--param", "customer=ACME"]), "amended given default");
    assert_eq!(found(&["--param", "customer=B%_\\!é"]), "small large");
    assert_eq!(found(&["--map", "m", "-p", "customer=wrong"]), "");
    assert_eq!(found(&["--map", "m", "--on", "2020-01-07"]), "");
    let started =
        json(p, &["status", "elsewhere"])["starttime"].as_str().expect("a time")[..10].to_owned();
    let on_its_day =
        p.spawn(p.command(&["status", "--map", "other", "--on", &started]).env("TZ", "UTC"));
    assert_mentions(&on_its_day.wait().ok(), &["elsewhere", "COMPLETED"]);
    assert_mentions(&p.rowcall(&["status", "--map", "othre"]).exits(1), &["did you mean 'other'"]);
    let console = p.console();
    let items = console
        .pages("/api/events?nodemapid=m&params=customer%3Dacme")
        .flat_map(|it| it["items"].as_array().cloned().unwrap_or_default());
    assert_eq!(items.map(|it| it["eventid"].clone()).collect::<Vec<_>>(), ["lower"]);
}
