//! An amendment reaches only what its command runs again.

use rowcall_testkit::{Process, Project, assert_mentions, on_databases, on_every_database};
use serde_json::{Value, json};

on_every_database!(a_retry_amends_only_its_own_tasks);
on_databases!([sqlite]:
    a_retry_in_one_branch_amends_nothing_else,
    tasks_that_are_issued_together_keep_their_own_amendments,
    a_step_that_could_not_start_is_amended_whole,
    a_restart_amends_what_it_runs_until_the_event_completes,
    an_amendment_does_not_pass_to_the_tasks_of_another_split,
    run_repeats_an_amendment_for_work_that_lacks_it,
);

/// `SEE` notes its path, its `item` and its `fix`. It fails while the file `broken` has its line.
fn serve(p: &Project, broken: &[&str]) -> [Process; 2] {
    p.tasks(
        r#"
[tasks.SEE]
kind = "command"
shell = '''
task="$ROWCALL_NODE${ROWCALL_PARAM_item:+:$ROWCALL_PARAM_item}"
if grep -qxF "$task" broken; then exit 1; fi
echo "$task ${ROWCALL_PARAM_fix:--}" >>seen
'''
"#,
    );
    break_only(p, broken);
    p.serve()
}

fn break_only(p: &Project, tasks: &[&str]) {
    p.write("broken", tasks.join("\n") + "\n");
}

/// What the tasks have seen since the last call.
fn seen(p: &Project) -> Vec<String> {
    let lines = p.sorted_lines("seen");
    p.write("seen", "");
    lines
}

#[track_caller]
fn amend(p: &Project, command: &str, target: &str, params: &str) {
    assert_eq!(p.order("e", command, target, params), "OK");
}

fn json_of(p: &Project, args: &[&str]) -> Value {
    serde_json::from_str(&p.rowcall(args).ok()).expect("JSON")
}

fn a_retry_amends_only_its_own_tasks(p: &Project) {
    let map = p.map("m");
    map.step("extract", "SEE").splitby("item").set("rerun = 3");
    map.step("total", "SEE").after("extract").set("params = 'fix=node'");
    map.finally(1, "SEE");
    let [controller, _] = serve(p, &["extract:2", "extract:4"]);
    p.submit("e", "m", "item=1..4");
    p.wait_for_node("e", "extract", "HELD");
    seen(p);

    // It fails again, and a long value has a part of its own, which the next leader must find.
    amend(p, "RETRY", "extract[2]", &format!("fix=999,long={}", "x".repeat(2000)));
    p.wait_for("SELECT COUNT(*) FROM bt_tasksrunlog WHERE status = 'FAILED'", "3");
    controller.terminate().ok();
    p.controller();
    let status = json_of(p, &["status", "e", "--json"]);
    assert_eq!(status["params"], json!({"item": "1..4"}));
    assert_eq!(status["amendments"][0]["reach"], "extract[2]");
    assert_eq!(status["amendments"][0]["params"]["fix"], "999");
    assert_mentions(&p.rowcall(&["status", "e"]).ok(), &["amended", "fix=999", "for extract[2]"]);

    break_only(p, &[]);
    p.obey("e", "RETRY", "extract[4]");
    p.obey("e", "RETRY", "extract[2]");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["extract:2 999", "extract:4 -", "finally/1:1..4 -", "total:1..4 node"]);
}

fn a_retry_in_one_branch_amends_nothing_else(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "SEE").set("rerun = 3");
    inner.step("y", "SEE").after("x");
    p.map("m").submap("s", "inner").splitby("item");
    serve(p, &["s[a]/x:a", "s[b]/x:b"]);
    p.submit("e", "m", "item=a;b");
    p.wait_for_node("e", "s", "HELD");
    break_only(p, &[]);
    amend(p, "RETRY", "s[a]", "fix=999");
    p.obey("e", "RETRY", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["s[a]/x:a 999", "s[a]/y:a -", "s[b]/x:b -", "s[b]/y:b -"]);
}

fn tasks_that_are_issued_together_keep_their_own_amendments(p: &Project) {
    p.map("m").step("a", "SEE").splitby("item").set("rerun = 3");
    serve(p, &["a:1", "a:2", "a:3", "a:4"]);
    p.submit("e", "m", "item=1..4");
    p.wait_for_node("e", "a", "HELD");
    p.obey("e", "SUSPEND", "");
    amend(p, "RETRY", "a[2]", "fix=two");
    amend(p, "RETRY", "a[3]", "fix=three");
    p.obey("e", "RETRY", "");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    let preview = p.rowcall(&["restart", "e", "--dry-run"]).ok();
    assert_mentions(&preview, &["fix=two for a[2]", "fix=three for a[3]"]);

    break_only(p, &[]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:1 -", "a:2 two", "a:3 three", "a:4 -"]);
}

fn a_step_that_could_not_start_is_amended_whole(p: &Project) {
    let map = p.map("m");
    map.step("a", "SEE").splitby("item").set("rerun = 3");
    map.step("b", "SEE").after("a");
    serve(p, &[]);
    p.submit("e", "m", "");
    p.wait_for_node("e", "a", "HELD");
    amend(p, "RETRY", "", "item=x;y,fix=999");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:x 999", "a:y 999", "b -"]);
}

fn a_restart_amends_what_it_runs_until_the_event_completes(p: &Project) {
    p.map("inner").step("x", "SEE");
    let map = p.map("m");
    map.submap("first", "inner");
    map.step("a", "SEE").after("first").splitby("item").set("maxparallel = 1, params = 'item=1;2'");
    map.submap("last", "inner").after("a");
    serve(p, &["a:2", "last/x"]);
    assert_eq!(p.run("e", "m", "fix=old"), "FAILED");
    assert_eq!(seen(p), ["a:1 old", "first/x old"]);

    break_only(p, &["last/x"]);
    let preview = json_of(p, &["restart", "e", "-p", "fix=new", "--dry-run", "--json"]);
    assert_eq!([&preview[0]["amended"], &preview[1]["amended"]], [&json!(["fix=new"]); 2]);
    amend(p, "RESTART", "", "fix=new");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(seen(p), ["a:2 new"]);

    // What had finished before the amendment still does not get it, and the rest keeps it.
    break_only(p, &[]);
    p.obey("e", "RESTART", "first");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:1 old", "a:2 new", "first/x old", "last/x new"]);

    amend(p, "RESTART", "a[1]", "fix=one");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:1 one", "last/x one"]);
    p.obey("e", "RESTART", "a[2]");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:2 old", "last/x old"]);
}

fn an_amendment_does_not_pass_to_the_tasks_of_another_split(p: &Project) {
    p.map("m").step("a", "SEE").splitby("item").set("rerun = 3");
    serve(p, &["a:typo"]);
    p.submit("e", "m", "item=typo;west");
    p.wait_for_node("e", "a", "HELD");
    amend(p, "RETRY", "a[typo]", "fix=999");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    seen(p);
    amend(p, "RESTART", "a", "item=east;west");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p), ["a:east -", "a:west -"]);
}

fn run_repeats_an_amendment_for_work_that_lacks_it(p: &Project) {
    let map = p.map("m");
    map.step("a", "SEE").set("rerun = 3");
    map.step("b", "SEE").after("a");
    serve(p, &["a"]);
    p.submit("e", "m", "fix=old");
    p.wait_for_node("e", "a", "HELD");
    amend(p, "RETRY", "a", "fix=new");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    break_only(p, &[]);
    for _ in 0..2 {
        p.rowcall(&["run", "m", "--event-id", "e", "-p", "fix=new"]).ok();
    }
    assert_eq!(seen(p), ["a new", "b new"]);
}
