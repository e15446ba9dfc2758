//! Parameters and outputs.

use rowcall_testkit::{Project, on_every_database};
use serde_json::{Value, json};

on_every_database!(
    later_sources_of_a_parameter_win,
    values_arrive_as_they_were_written,
    a_descendants_output_replaces_its_ancestors,
    outputs_of_unrelated_tasks_form_a_list,
    outputs_cross_the_borders_of_submaps,
    a_failed_attempt_leaves_no_outputs,
);

/// `GIVE` outputs its parameter `give`, or else `n=` and its `item`. `SEE` keeps its parameters.
fn serve(p: &Project) {
    p.tasks(
        r#"
[tasks.GIVE]
kind = "command"
shell = '''
gate="gates/$ROWCALL_NODE$ROWCALL_PARAM_item.hold"
if [ -e "$gate" ]; then flock --shared "$gate" true; fi
echo "${ROWCALL_PARAM_give:-n=${ROWCALL_PARAM_item#?}}" | tr ' ' '\n' > "$ROWCALL_OUTPUT"
'''

[tasks.SEE]
kind = "command"
shell = 'cp "$ROWCALL_PARAMS" $$ && mv $$ "seen-${ROWCALL_NODE##*/}"'
"#,
    );
    p.serve();
}

fn seen(p: &Project, relaid: &str) -> Value {
    serde_json::from_str(&p.read(&format!("seen-{relaid}"))).expect("parameters as JSON")
}

fn outputs(p: &Project) -> Value {
    serde_json::from_str(&p.event("e", "outputs")).expect("outputs as JSON")
}

fn later_sources_of_a_parameter_win(p: &Project) {
    let map = p.map("m");
    map.set("params = 'a=map,b=map,c=map,d=map,e=map,f=map'");
    map.step("parent", "GIVE").set("params = 'give=\"d=output e=output f=output\"'");
    map.step("stumble", "WORK").after("parent");
    let child = map.step("child", "SEE");
    child.after("stumble").splitby("f").set("params = 'b=node,c=node,d=node,e=node,f=node'");
    p.fail("e/stumble");
    serve(p);
    assert_eq!(p.run("e", "m", "c=event,d=event,e=event,f=event"), "FAILED");
    p.mend("e/stumble");
    assert_eq!(p.order("e", "RESTART", "", "e=operator,f=7..7"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(
        seen(p, "child"),
        json!({"a": "map", "b": "node", "c": "event", "d": "output", "e": "operator", "f": "7"})
    );
}

fn values_arrive_as_they_were_written(p: &Project) {
    p.map("m").step("a", "SEE");
    serve(p);
    for (id, params, expected) in [
        ("quoted", r#"note="a,b",n=007"#, json!({"note": "a,b", "n": "007"})),
        ("spaced", " a = 1 ,\r\n b=x y ", json!({"a": "1", "b": "x y"})),
        ("signs", r"q=a=b,dir=C:\in,s=$(id)'", json!({"q": "a=b", "dir": r"C:\in", "s": "$(id)'"})),
        ("wide", "部门=研发😀,Case=1,case=2", json!({"部门": "研发😀", "Case": "1", "case": "2"})),
        ("json", r#"{"note": "a,\"b\"\n", "n": 1.50}"#, json!({"note": "a,\"b\"\n", "n": "1.50"})),
    ] {
        assert_eq!(p.run(id, "m", params), "COMPLETED");
        assert_eq!(seen(p, "a"), expected);
    }
}

fn a_descendants_output_replaces_its_ancestors(p: &Project) {
    let map = p.map("m");
    map.step("top", "GIVE").set("params = 'give=\"n=1 kept=top\"'");
    map.step("left", "GIVE").after("top").set("params = 'give=\"n=2\"'");
    map.step("right", "SEE").after("top");
    map.step("join", "SEE").after("left,right");
    map.step("stranger", "SEE");
    serve(p);
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(seen(p, "right"), json!({"n": "1", "kept": "top"}));
    assert_eq!(seen(p, "join"), json!({"n": "2", "kept": "top"}));
    assert_eq!(seen(p, "stranger"), json!({}));
    assert_eq!(outputs(p), json!({"n": "2", "kept": "top"}));
}

fn outputs_of_unrelated_tasks_form_a_list(p: &Project) {
    let map = p.map("m");
    map.step("split", "GIVE").splitby("item").set("params = 'item=z10;y10;x20'");
    map.step("b", "GIVE").set("params = 'give=\"side=b\"'");
    map.step("a", "GIVE").set("params = 'give=\"side=a\"'");
    map.step("join", "SEE").after("b,split,a");
    // The first of each list ends last.
    let firsts = [p.hold("splitz10"), p.hold("a")];
    serve(p);
    p.submit("e", "m", "");
    p.wait_for("SELECT COUNT(*) FROM bt_tasksrunlog", "3");
    drop(firsts);
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(seen(p, "join"), json!({"n": "10;10;20", "side": "a;b"}));
}

fn outputs_cross_the_borders_of_submaps(p: &Project) {
    let inner = p.map("inner");
    inner.step("x", "GIVE");
    inner.step("inside", "SEE");
    let map = p.map("m");
    map.step("top", "GIVE").set("params = 'give=\"item=b2;a1 from=top\"'");
    map.submap("s", "inner").after("top").splitby("item");
    map.step("after", "SEE").after("s");
    map.finally(1, "SEE");
    serve(p);
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(seen(p, "inside")["from"], "top");
    assert_eq!(seen(p, "after"), json!({"item": "b2;a1", "from": "top", "n": "2;1"}));
    assert_eq!(outputs(p), seen(p, "after"));
}

fn a_failed_attempt_leaves_no_outputs(p: &Project) {
    p.tasks(
        r#"
[tasks.SECOND_TIME]
kind = "command"
shell = 'echo "try$ROWCALL_ATTEMPT=yes" >> "$ROWCALL_OUTPUT"; [ "$ROWCALL_ATTEMPT" = 2 ]'
"#,
    );
    p.map("m").step("a", "SECOND_TIME").set("rerun = 2, retrydelay = 0");
    serve(p);
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(outputs(p), json!({"try2": "yes"}));
}
