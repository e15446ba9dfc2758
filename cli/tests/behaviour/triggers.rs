//! Triggers start one event for each file.

use std::io::Write;

use rowcall_testkit::{Project, Proxy, assert_mentions, eventually};
use rowcall_testkit::{on_databases, on_every_database, wait_until};
use serde_json::{Value, json};

use crate::chunk_support::{define, ids_in};
use crate::docs::blocks;

on_every_database!(
    each_file_starts_one_event_whichever_processes_die,
    triggers_are_applied_exported_and_switched,
);
on_databases!([postgres, mariadb]: a_lost_commit_doubles_no_event);
on_databases!([sqlite]:
    the_triggers_page_works,
    a_file_that_is_still_growing_holds_no_other_up,
    a_trigger_says_why_it_cannot_look,
    faulty_triggers_are_listed,
    an_event_reads_only_the_file_that_started_it,
);

const TRIGGER: &str = "[triggers.t]\nmap = 'm'\nwatch = 'FILE'\nparams = { from = 'in' }\n\
                       [maps.m.steps]\na = { task = 'LOAD' }\n";

/// A trigger that loads each `in/*.csv` into the table `t`.
fn prepare(p: &Project, stable_for: &str) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.tasks(&format!(
        "[tasks.FILE]\nkind = 'wait'\nfile = '{{from}}/*.csv'\nevery = '50ms'\nstable_for = {stable_for}"
    ));
    let parts =
        "reader = { kind = 'csv', path = '{file}' }\nwriter = { kind = 'table', table = 't' }";
    define(p, "LOAD", parts);
    p.settings("lease = 2");
    p.write("m.toml", TRIGGER);
    assert_mentions(&p.rowcall(&["apply", "m.toml"]).ok(), &["1 trigger: t"]);
}

fn deliver(p: &Project, name: &str, id: usize) {
    p.write("in/upload", format!("id\n{id}\n"));
    std::fs::rename(p.path("in/upload"), p.path(&format!("in/{name}.csv"))).expect("a rename");
}

fn shown(p: &Project) -> Value {
    serde_json::from_str(&p.rowcall(&["triggers", "t", "--json"]).ok()).expect("JSON")
}

#[track_caller]
fn wait_for_shown(p: &Project, key: &str, part: &str) {
    eventually(|| match shown(p) {
        view if view[key].to_string().contains(part) => Ok(()),
        view => Err(format!("{part} in {key} of {view}")),
    });
}

fn up_to(last: usize) -> String {
    (1..=last).map(|it| it.to_string()).collect::<Vec<_>>().join(" ")
}

fn each_file_starts_one_event_whichever_processes_die(p: &Project) {
    prepare(p, "0");
    let mut processes = [p.controller(), p.taskserver("one"), p.taskserver("two")];
    for (round, process) in processes.iter_mut().enumerate() {
        (1..=10).map(|it| round * 10 + it).for_each(|id| deliver(p, &format!("a [{id}]*,;"), id));
        wait_until("an arrival", || p.count("bt_arrivals") > round * 10);
        process.kill();
        *process = if round == 0 { p.controller() } else { p.taskserver("new") };
    }
    p.wait_for_completed(30);
    assert_eq!((p.count("bt_events"), ids_in(p, "t")), (30, up_to(30)));

    // New servers see all the files again, after their events are gone.
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    processes[1..].iter().for_each(|it| it.kill());
    p.taskserver("last");
    wait_for_shown(p, "server", "last");
    deliver(p, "a [1]*,;", 31);
    p.wait_for_completed(1);
    assert_eq!((p.count("bt_arrivals"), ids_in(p, "t")), (31, up_to(31)));
}

fn a_lost_commit_doubles_no_event(p: &Project) {
    p.choose_own_transport();
    prepare(p, "0");
    let proxy = Proxy::before(p);
    p.settings_at(&proxy.url, &format!("lease = 2\nsources.default = '{}'", p.url));
    p.serve();
    wait_until("a look", || p.count("bt_looks") == 1);
    proxy.lose_commit_replies(3);
    for id in 1..=6 {
        deliver(p, &id.to_string(), id);
        wait_until("its event", || p.count("bt_events") >= id);
    }
    proxy.heal();
    p.wait_for_completed(6);
    assert!(proxy.lost_replies() > 0);
    assert_eq!((p.count("bt_events"), ids_in(p, "t")), (6, up_to(6)));
}

fn triggers_are_applied_exported_and_switched(p: &Project) {
    prepare(p, "0");
    let exported = p.rowcall(&["export", "m"]).ok();
    assert_mentions(&exported, &["[triggers.t]\nmap = \"m\"\nwatch = \"FILE\"\nparams = { from"]);
    p.write("again.toml", exported);
    assert_mentions(&p.rowcall(&["triggers"]).ok(), &["BLOCKED", "no running task server defines"]);
    assert_mentions(&p.rowcall(&["triggers", "t", "--disable"]).ok(), &["DISABLED"]);
    assert_mentions(&p.rowcall(&["apply", "again.toml"]).ok(), &["Nothing to change"]);
    assert_mentions(&p.rowcall(&["triggers", "x", "--enable"]).exits(1), &["no trigger 'x'"]);

    deliver(p, "early", 1);
    p.serve();
    p.let_others_pass();
    assert_eq!(p.count("bt_arrivals"), 0);
    let console = p.console();
    let switched = console.post("/api/triggers/t/switch", json!({ "enabled": true })).json(200);
    assert_eq!(switched["enabled"], true);
    wait_for_shown(p, "last", "COMPLETED");
    let view = &console.read("/api/triggers")[0];
    assert_eq!([&view["state"], &view["server"]], ["ENABLED", "server"]);
    assert!(view["looked"].is_string() && view["last"]["file"] == "in/early.csv", "{view}");
    let eventid = view["last"]["eventid"].as_str().expect("an id");
    assert!(eventid.starts_with("t@early.csv@"), "{eventid}");
    assert_eq!(console.read(&format!("/api/events/{eventid}"))["params"]["from"], "in");
    console.get("/api/triggers/x").refuses(404, "no trigger 'x'");
}

fn the_triggers_page_works(p: &Project) {
    let [map, tasks] = &blocks("docs/triggers.md", "toml")[..] else { panic!("two blocks") };
    p.sql("CREATE TABLE payments (id INTEGER)");
    p.tasks(&tasks.replace("pay_*.csv", "pay_*"));
    p.write("m.toml", map);
    p.rowcall(&["apply", "m.toml"]).ok();
    p.write("in/pay_1.csv", "id\n1\n");
    p.write("in/pay_2.csv", "id\n2\n");
    p.write("in/pay_2.csv.ok", "");
    p.serve();
    p.wait_for_completed(1);
    let detail = p.rowcall(&["triggers", "payments"]).ok();
    assert_mentions(&detail, &["in/pay_1.csv: the file is there, but its marker is not"]);
    assert_eq!(ids_in(p, "payments"), "2");
    p.write("in/pay_1.csv.ok", "");
    p.wait_for_completed(2);
    assert_eq!((p.count("bt_arrivals"), ids_in(p, "payments")), (2, up_to(2)));
}

fn a_file_that_is_still_growing_holds_no_other_up(p: &Project) {
    prepare(p, "1");
    deliver(p, "whole", 0);
    let mut upload = std::fs::File::create(p.path("in/growing.csv")).expect("a file");
    writeln!(upload, "id").expect("a line");
    p.serve();
    let mut lines = 0;
    wait_until("the whole file's event", || {
        lines += 1;
        writeln!(upload, "{lines}").expect("a line");
        p.count("t") > 0
    });
    assert_eq!(p.count("bt_arrivals"), 1);
    drop(upload);
    p.wait_for_completed(2);
    assert_eq!((p.count("bt_arrivals"), p.count("t")), (2, lines + 1));
}

fn a_trigger_says_why_it_cannot_look(p: &Project) {
    p.choose_own_transport();
    prepare(p, "0");
    deliver(p, "a", 1);
    p.sql("UPDATE bt_triggers SET watch = 'NOOP'");
    p.taskserver("server");
    wait_for_shown(p, "fault", "'NOOP' is no wait with a file");
    p.sql("UPDATE bt_triggers SET watch = 'FILE', params = NULL");
    wait_for_shown(p, "fault", "the parameter 'from' is missing");
    p.sql("UPDATE bt_triggers SET params = 'from=in'");
    wait_for_shown(p, "queued", "1");
    assert_eq!(shown(p)["state"], "BLOCKED");
    p.controller();
    p.wait_for_completed(1);
}

fn faulty_triggers_are_listed(p: &Project) {
    let text = "[triggers.a]\nmap = 'm'\n\
                [triggers.b]\nmap = 'n'\nwatch = 'W'\nparams = { file = 'x' }\npath = 'in'\n\
                [maps.m.steps]\na = { task = 'NOOP' }";
    p.write("m.toml", text);
    let faults = ["m.toml:1: trigger 'a': it needs a 'watch'", "no map 'n'", "may not have file"];
    for verb in ["check", "apply"] {
        let said = p.rowcall(&[verb, "m.toml"]).exits(1);
        assert_mentions(&said, &faults);
        assert_mentions(&said, &["'path'"]);
    }
    p.write("t.toml", "[triggers.a]\nmap = 'stored'\nwatch = 'W'");
    assert_mentions(&p.rowcall(&["check", "t.toml"]).exits(0), &["'W' is not defined here"]);
    p.sql("INSERT INTO bt_triggers (triggerid, nodemapid, watch) VALUES ('x', 'gone', 'W')");
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["bt_triggers 'x': there is no map 'gone'"]);
}

fn an_event_reads_only_the_file_that_started_it(p: &Project) {
    prepare(p, "0");
    p.write(
        "m.toml",
        TRIGGER.replace("'LOAD' }", "'LOAD', after = ['gate'] }\ngate = { task = 'GATE' }"),
    );
    p.tasks("[tasks.GATE]\nkind = 'command'\nshell = 'flock --shared gates/all.hold true'");
    p.rowcall(&["apply", "m.toml"]).ok();
    let gate = p.hold("all");
    p.serve();
    for (events, id) in [(1, 1), (2, 22)] {
        deliver(p, "a", id);
        wait_until("its event", || p.count("bt_eventsrunlog") == events);
    }
    gate.release();
    p.wait_for("SELECT COUNT(*) FROM bt_eventsrunlog WHERE status = 'RUNNING'", "0");
    assert_eq!(ids_in(p, "t"), "22");
    let message = p.text("SELECT message FROM bt_eventsrunlog WHERE status = 'FAILED'");
    assert_mentions(&message, &["in/a.csv has been replaced or changed since its arrival"]);
}
