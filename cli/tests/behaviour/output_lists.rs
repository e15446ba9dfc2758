//! The lists that a split outputs line up with its values.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};
use serde_json::{Value, json};

on_every_database!(a_task_that_gives_nothing_leaves_an_empty_entry);
on_databases!([sqlite]:
    a_branch_that_gives_nothing_leaves_an_empty_entry,
    a_filter_must_output_every_value_if_only_as_empty,
    a_filter_s_ignored_and_skipped_tasks_owe_no_output,
    empty_entries_count_towards_the_size_of_outputs,
    a_decider_s_lists_line_up_with_the_steps_before_it,
);

/// `GIVE` outputs the file `gives/ITEM`, if there is one, and fails if `fails/ITEM` exists.
fn serve(p: &Project, gives: &[(&str, &str)]) -> [rowcall_testkit::Process; 2] {
    p.tasks(
        r#"
[tasks.GIVE]
kind = "command"
shell = '''
if [ -e "fails/$ROWCALL_PARAM_item" ]; then exit 1; fi
if [ -e "gives/$ROWCALL_PARAM_item" ]; then cp "gives/$ROWCALL_PARAM_item" "$ROWCALL_OUTPUT"; fi
'''
"#,
    );
    for (item, outputs) in gives {
        p.write(&format!("gives/{item}"), outputs);
    }
    p.serve()
}

fn outputs(p: &Project, eventid: &str) -> Value {
    serde_json::from_str(&p.event(eventid, "outputs")).expect("outputs as JSON")
}

const AMOUNTS: &[(&str, &str)] =
    &[("a", "amount=1a"), ("b", "amount=1b"), ("c", "amount=1c\nnote=last")];

fn a_task_that_gives_nothing_leaves_an_empty_entry(p: &Project) {
    p.map("plain").step("s", "GIVE").splitby("item");
    p.map("ignore").step("s", "GIVE").splitby("item").set("rerun = 1");
    p.map("hold").step("s", "GIVE").splitby("item").set("rerun = 3");
    p.map("runif").step("s", "GIVE").splitby("item").runif("item!=b");
    p.write("fails/b", "");
    let [controller, _] = serve(p, AMOUNTS);

    for (id, map, list) in [
        ("silent", "plain", "a;x;c"),
        ("empty", "plain", "a;;c"),
        ("ignored", "ignore", "a;b;c"),
        ("left-out", "runif", "a;b;c"),
    ] {
        assert_eq!(p.run(id, map, &format!("item={list}")), "COMPLETED");
        assert_eq!(outputs(p, id), json!({"amount": "1a;;1c", "note": ";;last"}), "{id}");
    }
    assert_eq!(p.run("ends", "plain", "item=x;a;y"), "COMPLETED");
    assert_eq!(outputs(p, "ends"), json!({"amount": ";1a;"}));

    p.submit("skipped", "hold", "item=a;b;c");
    p.wait_for_node("skipped", "s", "HELD");
    controller.terminate().ok();
    p.controller();
    p.obey("skipped", "SKIP", "s[b]");
    assert_eq!(p.ended("skipped"), "COMPLETED");
    assert_eq!(outputs(p, "skipped")["amount"], "1a;;1c");

    p.write("gives/c", "amount=2c");
    p.obey("empty", "RESTART", "s[c]");
    assert_eq!(p.ended("empty"), "COMPLETED");
    assert_eq!(outputs(p, "empty"), json!({"amount": "1a;;2c"}));
}

fn a_branch_that_gives_nothing_leaves_an_empty_entry(p: &Project) {
    p.map("inner").step("x", "GIVE").runif("item!=b");
    p.map("m").submap("s", "inner").splitby("item");
    serve(p, AMOUNTS);
    assert_eq!(p.run("e", "m", "item=a;b;c"), "COMPLETED");
    assert_eq!(outputs(p, "e")["amount"], "1a;;1c");
}

fn a_filter_must_output_every_value_if_only_as_empty(p: &Project) {
    p.map("inner").step("x", "GIVE");
    let (tasks, branches) = (p.map("tasks"), p.map("branches"));
    tasks.step("filter", "GIVE").splitby("item").set("rerun = 1");
    branches.submap("filter", "inner").splitby("item");
    for map in [tasks, branches] {
        map.step("use", "WORK").after("filter").splitby("item");
    }
    serve(p, &[("a", "item=a"), ("c", "item=c")]);
    for id in ["tasks", "branches"] {
        assert_eq!(p.run(id, id, "item=a;b;c"), "FAILED");
        assert_mentions(&p.event(id, "message"), &["filter", "2 of its 3", "output it empty"]);
        // Its tasks have completed, so none runs again unless the operator names it.
        assert_mentions(&p.order(id, "RESTART", "", ""), &["the target 'filter'", "SKIP"]);
    }
    assert!(p.starts().is_empty());

    p.obey("branches", "SKIP", "filter");
    p.obey("branches", "RESTART", "");
    p.write("gives/b", "item=");
    p.obey("tasks", "RESTART", "filter[b]");
    assert_eq!([p.ended("tasks"), p.ended("branches")], ["COMPLETED", "COMPLETED"]);
    assert_eq!(p.started(), ["branches/use:a", "branches/use:c", "tasks/use:a", "tasks/use:c"]);

    p.write("gives/d", "item=");
    assert_eq!(p.run("nothing", "tasks", "item=b;d"), "COMPLETED");
    assert_eq!(p.nodes("nothing", "path, total"), ["filter|2", "use|0"]);
}

fn a_filter_s_ignored_and_skipped_tasks_owe_no_output(p: &Project) {
    for (name, rerun) in [("ignore", "rerun = 1"), ("hold", "rerun = 3")] {
        p.map(name).step("s", "GIVE").splitby("item").set(rerun);
        let inner = format!("{name}-inner");
        p.map(&inner).step("x", "GIVE").set(rerun);
        p.map(&format!("{name}-branches")).submap("s", &inner).splitby("item");
    }
    p.write("fails/b", "");
    serve(p, &[("a", "item=a"), ("c", "item=c")]);
    for id in ["ignore", "ignore-branches", "hold", "hold-branches"] {
        p.submit(id, id, "item=a;b;c");
        if id.starts_with("hold") {
            p.wait_for_node(id, "s", "HELD");
            p.obey(id, "SKIP", "s[b]");
        }
        assert_eq!(p.ended(id), "COMPLETED", "{id}");
        assert_eq!(outputs(p, id), json!({"item": "a;;c"}), "{id}");
    }
}

fn a_decider_s_lists_line_up_with_the_steps_before_it(p: &Project) {
    let flow = |item| {
        format!(
            r#"<flow id="flow-{item}"><step id="{item}"><batchlet ref="GIVE"><properties>
            <property name="item" value="{item}"/></properties></batchlet></step></flow>"#
        )
    };
    let job = format!(
        r#"<job id="job" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
        <split id="all" next="decide">{}</split>
        <decision id="decide" ref="DECIDE"><end on="*"/></decision></job>"#,
        ["a", "x", "c"].map(flow).concat()
    );
    p.write("job.xml", job);
    p.tasks(
        r#"
[tasks.DECIDE]
kind = "command"
shell = 'echo "$ROWCALL_PARAM_step $ROWCALL_PARAM_amount" >seen; echo exit_status=ok >"$ROWCALL_OUTPUT"'
"#,
    );
    p.rowcall(&["apply", "job.xml"]).ok();
    serve(p, AMOUNTS);
    assert_eq!(p.run("e", "job", ""), "COMPLETED");
    assert_eq!(p.read("seen"), "a;x;c 1a;;1c\n");
}

fn empty_entries_count_towards_the_size_of_outputs(p: &Project) {
    p.map("m").step("s", "GIVE").splitby("item").set("maxparallel = 1");
    serve(p, &[("1", "amount=1")]);
    assert_eq!(p.run("e", "m", "item=1..1000000000"), "FAILED");
    assert_mentions(&p.event("e", "message"), &["outputs are too large"]);
}
