//! What starts when: trees, layers, sub-maps, conditions and snapshots.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

on_every_database!(
    a_relation_starts_once_after_all_its_parents,
    a_layer_waits_for_the_whole_previous_layer,
    a_submap_ends_after_its_finally_nodes,
    a_failure_inside_a_submap_fails_the_event,
    runif_skips_a_relation_and_what_only_it_leads_to,
    runif_fails_without_its_parameter,
    a_skipped_layer_does_not_skip_the_next,
    an_event_keeps_the_definitions_it_started_with,
);

fn a_relation_starts_once_after_all_its_parents(p: &Project) {
    let map = p.map("m");
    map.step("top", "WORK");
    map.step("left", "WORK").after("top");
    map.step("right", "WORK").after("top");
    map.step("join", "WORK").after("left,right");
    let right = p.hold("e/right");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_node("e", "left", "COMPLETED");
    p.let_others_pass();
    assert_eq!(p.nodes("e", "path, status"), ["left|COMPLETED", "right|RUNNING", "top|COMPLETED"]);

    right.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/join", "e/left", "e/right", "e/top"]);
    p.assert_order("e/top", "e/right");
    p.assert_order("e/right", "e/join");
}

fn insert_layer_map(p: &Project, relations: &str) {
    p.sql(&format!(
        "INSERT INTO bt_nodemap (nodemapid, type) VALUES ('m', 1);
         INSERT INTO bt_nodes (nodeid, name) VALUES ('n', 'WORK');
         INSERT INTO bt_layernodemaprela (nodemapid, sourceid, relaid, layer, runif) VALUES {relations}"
    ));
}

fn a_layer_waits_for_the_whole_previous_layer(p: &Project) {
    insert_layer_map(
        p,
        "('m', 'n', 'a', 10, ''), ('m', 'n', 'b', 9, ''), ('m', 'n', 'c', 2, ''), ('m', 'n', 'd', 2, '')",
    );
    let slow = p.hold("e/d");
    p.serve();
    p.submit("e", "m", "");
    p.wait_for_node("e", "c", "COMPLETED");
    p.let_others_pass();
    assert_eq!(p.nodes("e", "path"), ["c", "d"]);

    slow.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    p.assert_order("e/d", "e/b");
    p.assert_order("e/b", "e/a");
}

fn a_submap_ends_after_its_finally_nodes(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "WORK");
    inner.finally(1, "WORK");
    p.map("middle").submap("t", "inner");
    let map = p.map("m");
    map.submap("s", "middle");
    map.submap("again", "inner").after("s");
    map.step("z", "WORK").after("again");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let order = ["e/s/t/x", "e/s/t/finally/1", "e/again/x", "e/again/finally/1", "e/z"];
    assert_eq!(p.starts(), order);
    assert_eq!(p.peak(), 1);
    p.wait_for_node("e", "s/t/x", "COMPLETED");
}

fn a_failure_inside_a_submap_fails_the_event(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "WORK");
    inner.step("y", "WORK").after("x");
    inner.finally(1, "WORK");
    let map = p.map("m");
    map.submap("s", "inner");
    map.step("z", "WORK").after("s");
    map.finally(1, "WORK");
    p.fail("e/s/x");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.starts(), ["e/s/x", "e/s/finally/1", "e/finally/1"]);
    assert_mentions(&p.event("e", "message"), &["s/x"]);
    p.wait_for_node("e", "s", "FAILED");
}

fn runif_skips_a_relation_and_what_only_it_leads_to(p: &Project) {
    let map = p.map("m");
    map.step("equal", "NOOP").runif("month_end=yes");
    map.step("unequal", "NOOP").runif("month_end != yes");
    map.step("star", "NOOP").runif("day=*-31");
    map.step("mark", "NOOP").runif("day=2026-1?");
    map.step("child", "NOOP").after("unequal,mark");
    map.step("grandchild", "NOOP").after("child");
    map.step("join", "NOOP").after("equal,unequal");
    p.serve();
    assert_eq!(p.run("e", "m", "month_end=yes,day=2026-12-31"), "COMPLETED");
    assert_eq!(p.attempts("e", "path"), ["equal", "join", "star"]);
    assert_eq!(
        p.rows("SELECT path FROM bt_nodesrunlog WHERE status = 'SKIPPED' ORDER BY path"),
        ["child", "grandchild", "mark", "unequal"]
    );
}

fn runif_fails_without_its_parameter(p: &Project) {
    p.map("m").step("a", "WORK").runif("month_end!=yes");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.nodes("e", "status"), ["FAILED"]);
    assert_mentions(&p.event("e", "message"), &["month_end"]);
    assert!(p.starts().is_empty());
}

fn a_skipped_layer_does_not_skip_the_next(p: &Project) {
    insert_layer_map(p, "('m', 'n', 'a', 1, 'go=yes'), ('m', 'n', 'b', 2, '')");
    p.serve();
    assert_eq!(p.run("e", "m", "go=no"), "COMPLETED");
    assert_eq!(p.nodes("e", "path, status"), ["a|SKIPPED", "b|COMPLETED"]);
}

fn an_event_keeps_the_definitions_it_started_with(p: &Project) {
    let inner = p.map("inner");
    let x = inner.step("x", "WORK");
    x.set("params = 'item=old'");
    let map = p.map("m");
    map.step("a", "WORK");
    map.submap("s", "inner").after("a");
    map.step("dropped", "WORK").after("s");
    let hold = p.hold("before/a");
    let [controller, _] = p.serve();
    p.submit("before", "m", "");
    p.wait_for_start("before/a");

    x.set("params = 'item=new'");
    map.step("added", "WORK").after("s");
    p.sql("DELETE FROM bt_treenodemaprela WHERE relaid = 'dropped'");
    assert_eq!(p.run("after", "m", ""), "COMPLETED");
    assert_eq!(p.starts()[1..], ["after/a", "after/s/x:new", "after/added"]);

    // The snapshot is in the database, not just in the controller's memory.
    controller.terminate().ok();
    p.controller();
    hold.release();
    assert_eq!(p.ended("before"), "COMPLETED");
    assert_eq!(p.starts()[4..], ["before/s/x:old", "before/dropped"]);
}
