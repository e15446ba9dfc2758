//! The tables that users read.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

use crate::docs::blocks;

on_every_database!(
    the_documented_reports_find_their_rows,
    the_logs_follow_an_event_from_start_to_end,
    successful_attempts_can_be_left_out,
    unprintable_output_spoils_no_other_report,
    huge_output_keeps_its_head_and_tail,
);

fn the_logs_follow_an_event_from_start_to_end(p: &Project) {
    let map = p.map("m");
    map.step("a", "WORK").splitby("item");
    map.finally(1, "NOOP");
    let hold = p.hold("e/a:y");
    p.fail("e/a:y");
    p.serve();
    p.submit("e", "m", "item=x;y");
    p.wait_for_start("e/a:y");
    p.wait_for(
        "SELECT status, total, done, failed, endtime FROM bt_nodesrunlog",
        "RUNNING|2|1|0|NULL",
    );
    assert_eq!(p.event("e", "nodemapid, status, execution, endtime"), "m|RUNNING|1|NULL");
    assert_eq!(
        p.text("SELECT eventid, path, splitkey, attempt, server FROM bt_running WHERE starttime IS NOT NULL"),
        "e|a|y|1|server"
    );

    hold.release();
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.event("e", "message"), &["a[y]"]);
    assert_eq!(
        p.nodes("e", "path, name, status, total, done, failed"),
        ["a|WORK|FAILED|2|1|1", "finally/1|NOOP|COMPLETED|1|1|0"]
    );
    assert_eq!(
        p.attempts("e", "execution, path, name, splitkey, attempt, status, server"),
        [
            "1|a|WORK|x|1|COMPLETED|server",
            "1|a|WORK|y|1|FAILED|server",
            "1|finally/1|NOOP|NULL|1|COMPLETED|server"
        ]
    );
    assert_eq!(p.count("bt_tasksrunlog WHERE status = 'FAILED' AND message <> ''"), 1);
    let plausible = "starttime <= endtime AND starttime >= (SELECT createtime FROM bt_events)";
    for log in ["bt_eventsrunlog", "bt_nodesrunlog", "bt_tasksrunlog"] {
        assert_eq!(p.count(&format!("{log} WHERE {plausible}")), p.count(log), "{log}");
    }
    for table in ["bt_running", "bt_tasks", "bt_taskinfos"] {
        assert_eq!(p.count(table), 0, "{table}");
    }
}

fn the_documented_reports_find_their_rows(p: &Project) {
    p.map("m").step("a", "WORK");
    p.map("holding").step("a", "WORK").set("rerun = 3");
    p.fail("bad/a");
    p.fail("held/a");
    p.serve();
    assert_eq!([p.run("good", "m", ""), p.run("bad", "m", "")], ["COMPLETED", "FAILED"]);
    p.submit("held", "holding", "");
    p.wait_for_node("held", "a", "HELD");

    let mut queries = blocks("docs/tables.md", "sql");
    queries.retain(|block| block.starts_with("-- The latest events"));
    queries.extend(blocks("docs/tables.md", p.kind.pick("sqlite", "postgresql", "mysql")));
    let events_of = |query: &str| {
        let rows = p.rows(query);
        let mut events: Vec<_> = rows.iter().filter_map(|row| row.split('|').next()).collect();
        if !query.contains("ORDER BY") {
            events.sort_unstable();
        }
        events.join(" ")
    };
    let found: Vec<_> = queries.concat().split_terminator(";\n").map(events_of).collect();
    assert_eq!(found, ["held bad good", "bad", "bad held", "held", "good"]);
}

fn successful_attempts_can_be_left_out(p: &Project) {
    p.settings("[log]\ntasks = false");
    p.map("m").step("a", "WORK").splitby("item");
    let hold = p.hold("e/a:2");
    p.fail("e/a:2");
    let [controller, _] = p.serve();
    p.submit("e", "m", "item=1..3");
    p.wait_for("SELECT done FROM bt_nodesrunlog", "2");
    hold.release();
    assert_eq!(p.ended("e"), "FAILED");

    controller.terminate().ok();
    p.controller();
    p.mend("e/a:2");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/a:1", "e/a:2", "e/a:2", "e/a:3"]);
    assert_eq!(p.attempts("e", "splitkey, status"), ["2|FAILED"]);
    assert_eq!(p.nodes("e", "status, done"), ["COMPLETED|3"]);
}

fn unprintable_output_spoils_no_other_report(p: &Project) {
    p.choose_own_transport();
    p.tasks(
        r#"
[tasks.NOISY]
kind = "command"
shell = '''
flock --shared gates/all.hold true
[ "$ROWCALL_PARAM_n" != 50 ] || { printf 'before\000\377\376\033after' >&2; exit 1; }
'''
"#,
    );
    p.settings("taskserver.capacity = 100");
    p.map("m").step("a", "NOISY").splitby("n");
    let hold = p.hold("all");
    let [controller, _] = p.serve();
    p.submit("e", "m", "n=1..100");
    p.wait_for("SELECT COUNT(*) FROM bt_running", "100");
    // With no controller the reports pile up, and the next one takes them in together.
    controller.terminate().ok();
    hold.release();
    p.wait_for("SELECT COUNT(*) FROM bt_running", "0");
    p.controller();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.nodes("e", "done, failed"), ["99|1"]);
    assert_eq!(p.attempts("e", "splitkey, message").len(), 100);
    assert_mentions(&p.rowcall(&["logs", "e", "a[50]"]).ok(), &["before", "after"]);
}

fn huge_output_keeps_its_head_and_tail(p: &Project) {
    p.write("text", format!("开头{}结尾\n", "报表数据".repeat(850_000)));
    p.tasks("[tasks.LOUD]\nkind = 'command'\nshell = 'cat text >&2; exit 1'");
    p.map("m").step("a", "LOUD").set("maxattempts = 2, retrydelay = 0");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "FAILED");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|FAILED", "2|FAILED"]);
    let shown = p.rowcall(&["logs", "e", "a"]).ok();
    assert!(shown.contains("开头报表") && shown.contains("数据结尾"));
    assert!(shown.len() < 1 << 20, "{} bytes", shown.len());
    assert!(!shown.contains('\u{FFFD}'), "a character was cut");
}
