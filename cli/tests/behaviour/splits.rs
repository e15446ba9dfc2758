//! A node or sub-map that runs once for each value.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

on_every_database!(
    each_task_sees_its_own_value,
    a_list_may_come_from_an_ancestor,
    a_bad_list_fails_the_node_and_says_why,
    branches_of_a_submap_do_not_wait_for_each_other,
    a_hundred_tasks_that_end_together_start_the_child_once,
    servers_share_a_large_split_without_repeats,
);

fn each_task_sees_its_own_value(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("item");
    map.step("b", "NOOP").after("a");
    p.serve();
    let cases: [(&str, &str, &[&str]); 5] = [
        ("list", "001;002;研发", &["001", "002", "研发"]),
        ("range", "7..9", &["7", "8", "9"]),
        ("single", "x", &["x"]),
        ("odd", "a/b;c[1];it's", &["a/b", "c[1]", "it's"]),
        ("empty", "", &[]),
    ];
    for (id, list, values) in cases {
        p.write("trace", "");
        assert_eq!(p.run(id, "m", &format!("item={list}")), "COMPLETED");
        let labels: Vec<_> = values.iter().map(|value| format!("{id}/a:{value}")).collect();
        assert_eq!(p.started(), labels);
        assert_eq!(p.attempts(id, "path, splitkey").len(), values.len() + 1);
        let (a, b) = (format!("a|COMPLETED|{0}|{0}|0", values.len()), "b|COMPLETED|1|1|0");
        assert_eq!(p.nodes(id, "path, status, total, done, failed"), [&a, b]);
    }
}

fn a_list_may_come_from_an_ancestor(p: &Project) {
    p.tasks("[tasks.LIST]\nkind = 'command'\nshell = 'echo \"item=x;y\" > $ROWCALL_OUTPUT'");
    let map = p.map("m");
    map.step("list", "LIST");
    map.step("between", "NOOP").after("list");
    map.step("a", "WORK").after("between").splitby("item");
    p.serve();
    assert_eq!(p.run("e", "m", "item=unused"), "COMPLETED");
    assert_eq!(p.started(), ["e/a:x", "e/a:y"]);
}

fn a_bad_list_fails_the_node_and_says_why(p: &Project) {
    p.map("m").step("a", "WORK").splitby("item");
    p.serve();
    let too_long = format!("item=a;{}", "x".repeat(4097));
    for (id, params, cause) in [
        ("missing", "other=1", "item"),
        ("repeated", "item=north;south;north", "north"),
        ("huge", "item=1..1000000001", "1000000000"),
        ("long", &too_long, "4096"),
    ] {
        assert_eq!(p.run(id, "m", params), "FAILED", "{id}");
        assert_eq!(p.nodes(id, "status"), ["FAILED"]);
        assert_mentions(&p.event(id, "message"), &[cause]);
    }
    assert!(p.starts().is_empty());
}

fn branches_of_a_submap_do_not_wait_for_each_other(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "WORK");
    inner.step("y", "WORK").after("x");
    let map = p.map("m");
    map.submap("s", "inner").splitby("item");
    map.step("z", "NOOP").after("s");
    let slow = p.hold("e/s[001]/x");
    p.serve();
    p.submit("e", "m", "item=001;002");
    p.wait_for_node("e", "s[002]/y", "COMPLETED");
    p.wait_for("SELECT status, total, done FROM bt_nodesrunlog WHERE path = 's'", "RUNNING|2|1");
    assert_eq!(p.count("bt_nodesrunlog WHERE path = 'z'"), 0);

    slow.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        p.started(),
        ["e/s[001]/x:001", "e/s[001]/y:001", "e/s[002]/x:002", "e/s[002]/y:002"]
    );
}

fn a_hundred_tasks_that_end_together_start_the_child_once(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("n");
    map.step("child", "WORK").after("a");
    p.settings("taskserver.capacity = 25");
    let hold = p.hold("e/a");
    p.controller();
    for name in ["w", "x", "y", "z"] {
        p.taskserver(name);
    }
    p.submit("e", "m", "n=1..100");
    p.wait_for_starts(100);
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.trace()[200..], ["start e/child", "end e/child"]);
}

fn servers_share_a_large_split_without_repeats(p: &Project) {
    p.map("m").step("a", "NOOP").splitby("n");
    p.settings("taskserver.capacity = 100");
    p.serve();
    p.taskserver("second");
    assert_eq!(p.run("e", "m", "n=1..5000"), "COMPLETED");
    assert_eq!(
        p.attempts("e", "COUNT(*), COUNT(DISTINCT splitkey), MAX(attempt)"),
        ["5000|5000|1"]
    );
}
