//! The lists that a split outputs line up with its values.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};
use serde_json::{Value, json};

on_every_database!(a_task_that_gives_nothing_leaves_an_empty_entry);
on_databases!([sqlite]:
    a_branch_that_gives_nothing_leaves_an_empty_entry,
    a_filter_must_output_every_value_if_only_as_empty,
    a_filter_s_ignored_and_skipped_tasks_owe_no_output,
    a_filter_with_a_name_of_its_own_passes_nothing_if_no_task_completes,
    a_split_without_completed_tasks_leaves_its_parameter_as_it_is,
    a_restarted_split_without_completed_tasks_empties_what_it_had_output,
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
        let advice = [format!("restart {id} filter"), format!("skip {id} filter")];
        assert_mentions(&p.rowcall(&["status", id]).stdout, &[&advice[0], &advice[1]]);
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

/// Maps in which no task of `first` completes for `item=b;x`, and `use` is split by `name`.
fn maps_without_completed_tasks(p: &Project, name: &str) -> [&'static str; 4] {
    let ids = ["ignored", "branches", "left-out", "skipped"];
    let maps = ids.map(|id| p.map(id));
    p.map("inner").step("x", "GIVE").set("rerun = 1");
    maps[0].step("first", "GIVE").splitby("item").set("rerun = 1");
    maps[1].submap("first", "inner").splitby("item");
    maps[2].step("first", "GIVE").splitby("item").runif("item=a");
    maps[3].step("first", "GIVE").splitby("item").set("rerun = 3");
    for map in maps {
        // A second parent keeps `use` from being skipped together with `first`.
        map.step("other", "NOOP");
        map.step("use", "WORK").after("first,other").splitby(name);
    }
    p.write("fails/b", "");
    p.write("fails/x", "");
    ids
}

fn run_without_completed_tasks(p: &Project, eventid: &str, map: &str) -> String {
    p.submit(eventid, map, "item=b;x");
    if map == "skipped" {
        p.wait_for_node(eventid, "first", "HELD");
        p.obey(eventid, "SKIP", "first");
    }
    p.ended(eventid)
}

fn a_filter_with_a_name_of_its_own_passes_nothing_if_no_task_completes(p: &Project) {
    let maps = maps_without_completed_tasks(p, "passed");
    serve(p, &[("a", "passed=a")]);
    for map in maps {
        assert_eq!(run_without_completed_tasks(p, map, map), "FAILED");
        assert_mentions(&p.event(map, "message"), &["'passed' is missing"]);
    }
    p.sql("UPDATE bt_nodemap SET params = 'passed='");
    for map in maps {
        assert_eq!(run_without_completed_tasks(p, &format!("{map}-default"), map), "COMPLETED");
    }
    assert_eq!(p.run("some", "ignored", "item=a;b"), "COMPLETED");
    assert_eq!(p.count("bt_nodesrunlog WHERE path = 'use' AND total > 0"), 1);
    assert_eq!(outputs(p, "some"), json!({"passed": "a;"}));
}

fn a_split_without_completed_tasks_leaves_its_parameter_as_it_is(p: &Project) {
    let maps = maps_without_completed_tasks(p, "item");
    serve(p, &[]);
    for map in maps {
        assert_eq!(run_without_completed_tasks(p, map, map), "COMPLETED");
    }
    assert_eq!(p.starts().len(), 2 * maps.len());
}

fn a_restarted_split_without_completed_tasks_empties_what_it_had_output(p: &Project) {
    let maps = maps_without_completed_tasks(p, "item");
    serve(p, &[("a", "item=a\namount=net")]);
    for map in maps {
        assert_eq!(p.run(map, map, "item=a,amount=gross"), "COMPLETED");
    }
    let first_runs = p.starts();
    p.write("fails/a", "");
    for (map, target, params) in [
        ("ignored", "first[a]", ""),
        ("ignored", "first", ""),
        ("branches", "first", ""),
        ("skipped", "first", ""),
        ("left-out", "first", "item=b;x"),
    ] {
        assert_eq!(p.order(map, "RESTART", target, params), "OK");
        if map == "skipped" {
            p.wait_for_node(map, "first", "HELD");
            p.obey(map, "SKIP", "first[a]");
        }
        assert_eq!(p.ended(map), "COMPLETED");
        assert_eq!(outputs(p, map), json!({"item": "", "amount": ""}), "{map}");
        // An amendment wins over outputs, so only without one does `use` see the empty list.
        if params.is_empty() {
            assert_eq!(p.starts(), first_runs, "{map}");
        }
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
