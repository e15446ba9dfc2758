//! Bad events and maps, and the stated limits.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

on_every_database!(
    a_fault_is_named_and_harms_no_other_event,
    restart_takes_a_mended_event_up_again,
    maps_nest_32_deep,
    a_map_holds_50_000_relations,
    parameters_hold_15_million_bytes,
    an_id_holds_200_characters,
);
on_databases!([sqlite]: values_of_the_wrong_type_are_named);

/// Each fault is a statement that spoils a good map or event, and what the message must hold. `@` is
/// the id of both. The map's relations are `first` and, after it, `second`.
type Fault<'a> = (&'a str, &'a [&'a str]);

const EVENT: &str = "WHERE eventid = '@'";
const MAP: &str = "WHERE nodemapid = '@'";
const NODE: &str = "WHERE nodeid = '@.second'";
const RELATION: &str = "WHERE nodemapid = '@' AND relaid = 'second'";

fn assert_rejected(p: &Project, faults: &[Fault]) {
    p.map("good").step("a", "NOOP");
    for (index, (spoiler, _)) in faults.iter().enumerate() {
        let id = format!("case{index}");
        let map = p.map(&id);
        map.step("first", "WORK");
        map.step("second", "WORK").after("first");
        map.finally(1, "WORK");
        p.submit(&id, &id, "");
        let statement = match spoiler.split_once(": ") {
            Some(("event", set)) => format!("UPDATE bt_events SET {set} {EVENT}"),
            Some(("map", set)) => format!("UPDATE bt_nodemap SET {set} {MAP}"),
            Some(("node", set)) => format!("UPDATE bt_nodes SET {set} {NODE}"),
            Some(("relation", set)) => format!("UPDATE bt_treenodemaprela SET {set} {RELATION}"),
            _ => format!("{spoiler} {MAP}"),
        };
        p.sql(&statement.replace('@', &id));
        p.submit(&format!("good{index}"), "good", "");
    }
    p.serve();
    for (index, (spoiler, causes)) in faults.iter().enumerate() {
        let id = format!("case{index}");
        assert_eq!(p.ended(&id), "REJECTED", "{spoiler}");
        assert_mentions(&p.event(&id, "message").replace(&id, "@"), causes);
    }
    p.wait_for_completed(faults.len());
    assert!(p.starts().is_empty());
}

fn a_fault_is_named_and_harms_no_other_event(p: &Project) {
    assert_rejected(
        p,
        &[
            ("event: nodemapid = 'nowhere'", &["nowhere"]),
            ("event: nodemapid = ''", &["nodemap"]),
            ("event: params = 'a=1,oops'", &["params", "oops"]),
            ("event: params = 'a=\"unclosed'", &["params", "quote"]),
            ("event: params = '{\"a\":'", &["params", "JSON"]),
            ("event: weight = -1", &["weight", "-1"]),
            ("map: type = 9", &["@", "type", "9"]),
            ("map: params = 'oops'", &["@", "oops"]),
            ("map: maxparallel = -1", &["@", "maxparallel"]),
            ("map: timeout = -1", &["@", "timeout"]),
            ("map: type = 1", &["@", "type"]),
            ("node: params = 'oops'", &["@.second", "oops"]),
            ("node: rerun = 4", &["@.second", "rerun", "4"]),
            ("node: weight = -3", &["@.second", "weight"]),
            ("node: maxattempts = -1", &["@.second", "maxattempts"]),
            ("node: retrydelay = -1", &["@.second", "retrydelay"]),
            ("node: timeout = 1e300", &["@.second", "timeout"]),
            ("node: maxparallel = -1", &["@.second", "maxparallel"]),
            ("node: once = 2", &["@.second", "once"]),
            ("relation: sourceid = 'nobody'", &["second", "nobody"]),
            ("relation: type = 1, sourceid = 'nowhere'", &["second", "nowhere"]),
            ("relation: type = 1, sourceid = '@'", &["second", "@"]),
            ("relation: type = 2", &["second", "type"]),
            ("relation: parentids = 'first,zeroth'", &["second", "zeroth"]),
            ("relation: parentids = 'second'", &["second"]),
            ("relation: runif = 'month_end'", &["second", "runif"]),
            ("relation: splitby = 'a=b'", &["second", "splitby"]),
            (
                "UPDATE bt_treenodemaprela SET parentids = CASE relaid WHEN 'first' THEN 'second' ELSE 'first' END",
                &["first", "second", "cycle"],
            ),
            ("UPDATE bt_finynoderela SET nodeid = 'nobody'", &["bt_finynoderela", "nobody"]),
            ("UPDATE bt_finynoderela SET nodeid = 'WORK'", &["bt_finynoderela", "WORK"]),
        ],
    );
}

fn values_of_the_wrong_type_are_named(p: &Project) {
    assert_rejected(
        p,
        &[
            ("event: weight = 'heavy'", &["weight", "heavy"]),
            ("event: priority = 'urgent'", &["priority", "urgent"]),
            ("event: runat = 'tomorrow'", &["runat", "tomorrow"]),
            ("event: params = x'613dff'", &["params"]),
            ("node: rerun = 1.5", &["@.second", "rerun"]),
            ("node: timeout = '5 min'", &["@.second", "timeout"]),
        ],
    );
}

fn restart_takes_a_mended_event_up_again(p: &Project) {
    p.serve();
    assert_eq!(p.run("e", "m", "item=x"), "REJECTED");
    p.order("e", "RESTART", "", "");
    assert_eq!(p.ended("e"), "REJECTED");

    p.map("m").step("a", "WORK");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a:x"]);
}

fn maps_nest_32_deep(p: &Project) {
    p.map("level1").step("a", "NOOP");
    for level in 2..=33 {
        p.map(&format!("level{level}")).submap("s", &format!("level{}", level - 1));
    }
    p.serve();
    assert_eq!(p.run("at", "level32", ""), "COMPLETED");
    assert_eq!(p.attempts("at", "path"), ["s/".repeat(31) + "a"]);
    assert_eq!(p.run("past", "level33", ""), "REJECTED");
    assert_mentions(&p.event("past", "message"), &["32"]);
}

fn a_map_holds_50_000_relations(p: &Project) {
    // A chain, which is the deepest shape. Its head is skipped, and so all of it.
    let map = p.map("m");
    map.step("0", "NOOP").runif("go=yes");
    let rows: Vec<_> = (1..50_000).map(|n| format!("('m', '{n}', '{}', 'm.0')", n - 1)).collect();
    p.sql(&format!(
        "INSERT INTO bt_treenodemaprela (nodemapid, relaid, parentids, sourceid) VALUES {}",
        rows.join(",")
    ));
    p.serve();
    assert_eq!(p.run("at", "m", "go=no"), "COMPLETED");
    assert_eq!(p.count("bt_nodesrunlog WHERE status = 'SKIPPED'"), 50_000);

    map.step("extra", "NOOP");
    assert_eq!(p.run("past", "m", "go=no"), "REJECTED");
    assert_mentions(&p.event("past", "message"), &["50000"]);
}

fn parameters_hold_15_million_bytes(p: &Project) {
    p.tasks(
        "[tasks.COUNT]\nkind = 'command'\nshell = 'tr -cd x < $ROWCALL_PARAMS | wc -c > count'",
    );
    p.map("m").step("a", "COUNT");
    p.serve();
    // Besides the value, the name and two separators count.
    assert_eq!(p.run("at", "m", &format!("a={}", "x".repeat(15_000_000 - 3))), "COMPLETED");
    assert_eq!(p.read("count"), "14999997\n");
    assert_eq!(p.run("past", "m", &format!("a={}", "x".repeat(15_000_000 - 1))), "REJECTED");
    assert_mentions(&p.event("past", "message"), &["15000000"]);
}

fn an_id_holds_200_characters(p: &Project) {
    let id = "报".repeat(200);
    p.sql(&format!(
        "INSERT INTO bt_nodemap (nodemapid) VALUES ('{id}');
         INSERT INTO bt_nodes (nodeid, name) VALUES ('{id}', 'NOOP');
         INSERT INTO bt_treenodemaprela (nodemapid, relaid, sourceid) VALUES ('{id}', '{id}', '{id}')"
    ));
    p.serve();
    assert_eq!(p.run(&id, &id, ""), "COMPLETED");
    assert_eq!(p.nodes(&id, "path"), [id.as_str()]);

    // The servers refuse the row; SQLite stores anything.
    let longer = format!("{id}表");
    let insert = format!("INSERT INTO bt_events (eventid, nodemapid) VALUES ('{longer}', '{id}')");
    if p.try_rows(&insert).is_ok() {
        assert_eq!(p.ended(&longer), "REJECTED");
        assert_mentions(&p.event(&longer, "message"), &["200"]);
    }
}
