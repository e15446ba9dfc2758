//! Large parameters, and many events that wait.

use rowcall_testkit::{Project, on_databases, on_every_database};

on_every_database!(a_large_parameter_is_stored_once_and_reaches_every_task);
on_databases!([sqlite, postgres]:
    a_deleted_large_parameter_is_stored_again,
    restarted_events_take_turns_beside_suspended_ones,
);

const LARGE: usize = 400_000;

/// Text that does not compress.
fn noise(bytes: usize) -> String {
    let states = std::iter::successors(Some(1_u64), |it| Some(it * 48_271 % 0x7fff_ffff));
    states.take(bytes).map(|state| char::from(b'a' + (state % 26) as u8)).collect()
}

/// Twenty steps that store the length of `large`, with the last of 200 further parameters.
fn submit_large(p: &Project) -> String {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE seen (size INTEGER, last_one TEXT)");
    p.tasks("[tasks.NOTE]\nkind = 'sql'\nsql = 'insert into seen values (length(:large), :p199)'");
    let map = p.map("m");
    for step in 0..20 {
        map.step(&format!("s{step}"), "NOTE");
    }
    let (large, medium) = (noise(LARGE), noise(1000));
    let many: String = (0..200).map(|number| format!(",p{number}={number}{medium}")).collect();
    p.controller();
    p.submit("e", "m", &format!("large={large}{many}"));
    p.wait_for("SELECT COUNT(*) FROM bt_values", "2");
    format!("{LARGE}|199{medium}|20")
}

const SEEN: &str = "SELECT size, last_one, COUNT(*) FROM seen GROUP BY size, last_one";

fn a_large_parameter_is_stored_once_and_reaches_every_task(p: &Project) {
    let expected = submit_large(p);
    assert_eq!(p.count("bt_tasks WHERE LENGTH(payload) > 5000"), 0);
    p.taskserver("server");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.text(SEEN), expected);
    p.wait_for("SELECT COUNT(*) FROM bt_values", "0");
}

fn a_deleted_large_parameter_is_stored_again(p: &Project) {
    let expected = submit_large(p);
    p.sql("DELETE FROM bt_values WHERE hash = (SELECT MIN(hash) FROM bt_values)");
    p.sql("UPDATE bt_values SET payload = SUBSTR(payload, 1, 100)");
    p.taskserver("server");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.text(SEEN), expected);
}

fn restarted_events_take_turns_beside_suspended_ones(p: &Project) {
    let map = p.map("m");
    map.set("maxparallel = 1").step("a", "WORK");
    let ids: Vec<_> = (0..6).map(|number| format!("e{number}")).collect();
    let (_processes, gate) = (p.serve(), p.hold("first/a"));
    p.submit("first", "m", "");
    p.wait_for_start("first/a");
    for id in &ids {
        p.submit(id, "m", "");
        p.obey(id, "SUSPEND", "");
    }
    for id in &ids[1..] {
        p.obey(id, "RESUME", "");
    }
    p.obey("e1", "STOP", "");
    p.obey("e3", "SUSPEND", "");
    gate.release();
    assert_eq!(p.ended("e5"), "COMPLETED");
    p.obey("e0", "RESUME", "");
    assert_eq!(p.ended("e0"), "COMPLETED");
    assert_eq!(p.starts(), ["first/a", "e2/a", "e4/a", "e5/a", "e0/a"]);
    assert_eq!(p.peak(), 1);
}
