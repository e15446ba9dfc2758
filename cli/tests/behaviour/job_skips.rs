//! What an operator may skip in a job, and what `status` suggests.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use rowcall_testkit::{Process, Project, assert_mentions, on_databases};

use crate::job_support::jsl;

on_databases!([sqlite]:
    the_start_of_a_step_cannot_be_skipped_while_partitions_are_unfinished,
    a_whole_step_is_skipped_by_its_partitions_and_then_its_start,
    partitions_that_a_stop_has_left_unstarted_can_be_skipped,
    skipping_the_end_of_a_step_leaves_its_unfinished_partitions_to_run,
    a_step_that_has_never_started_is_skipped_by_its_start_or_its_end,
    the_start_of_subjobs_cannot_be_skipped_while_they_are_unfinished,
    a_lost_mapper_is_not_to_be_skipped,
    a_job_does_not_complete_without_its_lost_step,
    the_step_that_failed_last_is_the_one_to_skip,
    a_lost_partition_is_not_mistaken_for_a_failed_one,
    a_lost_step_with_listeners_may_not_have_begun,
    a_decider_cannot_be_skipped,
    a_job_that_cannot_be_restarted_is_not_advised_to,
);

const WORK: &str = "<batchlet ref='WORK'/>";
const Z: &str = "<step id='z'><batchlet ref='WORK'/></step>";

/// `guard` is a listener that fails while there is a file named after its callback.
const TASKS: &str = r#"
[tasks.list]
kind = "command"
shell = 'test ! -e mapper; echo "item=0;1" > "$ROWCALL_OUTPUT"'

[tasks.guard]
kind = "command"
shell = 'test ! -e "$ROWCALL_PARAM_callback"'
"#;

/// The step `a` in two partitions, and then the step `z`.
fn partitioned() -> String {
    format!(
        "<step id='a' next='z'><listeners><listener ref='guard'/></listeners>
         <batchlet ref='WORK'><properties>
           <property name='item' value=\"#{{partitionPlan['item']}}\"/>
         </properties></batchlet><partition><mapper ref='list'/></partition></step>{Z}"
    )
}

/// Submits the job `j` as the event `e`, and returns the task server.
fn begin(p: &Project, document: &str) -> Process {
    p.tasks(TASKS);
    p.write("j.xml", document);
    p.rowcall(&["apply", "j.xml"]).ok();
    let [_, server] = p.serve();
    p.submit("e", "j", "");
    server
}

/// Kills the task server while it runs the task of this label, once `prepare` has returned.
fn lose_after(p: &Project, document: &str, label: &str, prepare: impl FnOnce()) {
    p.settings("lease = '2s'");
    let hold = p.hold(label);
    let server = begin(p, document);
    p.wait_for_start(label);
    prepare();
    server.kill();
    hold.release();
    p.taskserver("heir");
    assert_eq!(p.ended("e"), "FAILED");
}

fn lose(p: &Project, document: &str, label: &str) {
    lose_after(p, document, label, || ());
}

fn restart(p: &Project) -> String {
    p.obey("e", "RESTART", "");
    p.ended("e")
}

fn remove(p: &Project, file: &str) {
    std::fs::remove_file(p.path(file)).unwrap();
}

/// The commands that `status`, the API and the console suggest.
fn advice(p: &Project) -> Vec<String> {
    let status = p.rowcall(&["status", "e", "--json"]).ok();
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let line = |it: &serde_json::Value| {
        let words = [&it["command"], &it["target"]].map(|word| word.as_str().unwrap_or_default());
        words.join(" ").trim().to_owned()
    };
    status["advice"].as_array().unwrap().iter().map(line).collect()
}

fn the_start_of_a_step_cannot_be_skipped_while_partitions_are_unfinished(p: &Project) {
    p.fail("e/a:1");
    begin(p, &jsl("j", &partitioned()));
    assert_eq!(p.ended("e"), "FAILED");
    p.mend("e/a:1");
    p.write("mapper", "");
    assert_eq!(restart(p), "FAILED");
    assert_eq!(advice(p), ["RESTART", "ABANDON"]);
    let refusal = p.order("e", "SKIP", "a:begin", "");
    assert_mentions(&refusal, &["would never run", "SKIP a and then SKIP a:begin"]);
    remove(p, "mapper");
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.started(), ["e/a:0", "e/a:1", "e/a:1", "e/z"]);
}

fn a_whole_step_is_skipped_by_its_partitions_and_then_its_start(p: &Project) {
    p.write("before_step", "");
    begin(p, &jsl("j", &partitioned()));
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.order("e", "SKIP", "a:begin", ""), &["would never run"]);
    p.obey("e", "SKIP", "a");
    p.obey("e", "SKIP", "a:begin");
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.starts(), ["e/z"]);
    p.wait_for_node("e", "a", "SKIPPED");
}

fn partitions_that_a_stop_has_left_unstarted_can_be_skipped(p: &Project) {
    // The first partition completes when it is asked to stop, so the step's node looks completed.
    p.tasks(
        "[tasks.calm]\nkind = 'command'\n\
         shell = 'trap \"exit 0\" TERM; echo start calm >> trace; while :; do sleep 0.1 || :; done'",
    );
    let plan = "<partition><plan partitions='2' threads='1'/></partition>";
    begin(p, &jsl("j", &format!("<step id='a' next='z'><batchlet ref='calm'/>{plan}</step>{Z}")));
    p.wait_for_start("calm");
    p.obey("e", "STOP", "");
    assert_eq!(p.ended("e"), "STOPPED");
    p.obey("e", "SKIP", "a");
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.starts(), ["calm", "e/z"]);
}

fn skipping_the_end_of_a_step_leaves_its_unfinished_partitions_to_run(p: &Project) {
    p.fail("e/a:1");
    p.fail("e/z");
    p.write("after_step", "");
    begin(p, &jsl("j", &partitioned()));
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(advice(p), ["RESTART", "SKIP a[1]", "ABANDON"]);
    p.obey("e", "SKIP", "a:end");
    assert_eq!(restart(p), "FAILED");
    assert_eq!(p.started(), ["e/a:0", "e/a:1", "e/a:1"]);

    // The end is called again for partitions that have run since the skip.
    p.mend("e/a:1");
    assert_eq!(restart(p), "FAILED");
    assert_eq!(advice(p), ["RESTART", "SKIP a:end", "ABANDON"]);
    p.obey("e", "SKIP", "a:end");
    p.write("mapper", "");
    assert_eq!(restart(p), "FAILED");
    p.mend("e/z");
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.started(), ["e/a:0", "e/a:1", "e/a:1", "e/a:1", "e/z", "e/z"]);
}

fn a_step_that_has_never_started_is_skipped_by_its_start_or_its_end(p: &Project) {
    p.fail("e/x");
    let plan = "<partition><plan partitions='2'/></partition>";
    let body = format!(
        "<step id='x' next='y'>{WORK}</step><step id='y' next='a'>{WORK}{plan}</step>{}",
        partitioned()
    );
    begin(p, &jsl("j", &body));
    assert_eq!(p.ended("e"), "FAILED");
    for target in ["x", "y:begin", "a:end"] {
        p.obey("e", "SKIP", target);
    }
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.starts(), ["e/x", "e/z"]);
}

fn the_start_of_subjobs_cannot_be_skipped_while_they_are_unfinished(p: &Project) {
    p.write("mapper", "");
    let document = "<job name='j'><run instances='multiple'><props>
          <prop name='com.ibm.websphere.batch.parallel.parameterizer' value='list'/>
        </props></run>
        <job-step name='a'><exec executable='WORK'/></job-step>
        <job-step name='b'><exec executable='WORK'/></job-step></job>";
    begin(p, document);
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(advice(p), ["RESTART", "ABANDON"]);
    let refusal = p.order("e", "SKIP", "subjobs:begin", "");
    assert_mentions(&refusal, &["SKIP a, SKIP b and then SKIP subjobs:begin"]);
}

fn a_lost_mapper_is_not_to_be_skipped(p: &Project) {
    let step = format!("<step id='a'>{WORK}<partition><mapper ref='WORK'/></partition></step>");
    lose(p, &jsl("j", &step), "e/a:begin/mapper");
    let message = p.event("e", "message");
    assert!(message.contains("a:begin was lost") && !message.contains("SKIP"), "{message}");
    assert_eq!(advice(p), ["RESTART", "ABANDON"]);
    assert_mentions(&p.order("e", "SKIP", "a:begin", ""), &["would never run"]);
}

/// The step `b`, whose failure leads to the step `a`.
fn with_recovery() -> String {
    let b = format!("<step id='b'>{WORK}<next on='FAILED' to='a'/><end on='*'/></step>");
    jsl("j", &format!("{b}<step id='a' next='z'>{WORK}</step>{Z}"))
}

fn a_job_does_not_complete_without_its_lost_step(p: &Project) {
    p.fail("e/b");
    lose(p, &with_recovery(), "e/a");
    assert_eq!(advice(p), ["RESTART", "SKIP a", "ABANDON"]);
    p.obey("e", "SKIP", "b");
    assert_eq!(restart(p), "FAILED");
    assert_mentions(&p.event("e", "message"), &["leaves out a", "lost in execution 1", "SKIP a"]);
    p.obey("e", "SKIP", "a");
    assert_eq!(restart(p), "COMPLETED");
    assert_eq!(p.starts(), ["e/b", "e/a"]);
}

fn the_step_that_failed_last_is_the_one_to_skip(p: &Project) {
    p.fail("e/b");
    p.fail("e/a");
    begin(p, &with_recovery());
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(advice(p), ["RESTART", "SKIP a", "ABANDON"]);
}

fn a_lost_partition_is_not_mistaken_for_a_failed_one(p: &Project) {
    p.fail("e/a:0");
    lose_after(p, &jsl("j", &partitioned()), "e/a:1", || {
        p.wait_for("SELECT failed FROM bt_nodesrunlog WHERE path = 'a'", "1");
    });
    let message = p.event("e", "message");
    assert!(message.contains("a[1] was lost") && !message.contains("a[0]"), "{message}");
    assert_eq!(advice(p), ["RESTART", "SKIP a[1]", "ABANDON"]);
}

fn a_lost_step_with_listeners_may_not_have_begun(p: &Project) {
    let step = format!("<step id='a'><listeners><listener ref='WORK'/></listeners>{WORK}</step>");
    lose(p, &jsl("j", &step), "e/a/before_step/0");
    assert_mentions(&p.event("e", "message"), &["a or one of its listeners was lost", "not begun"]);
    assert_mentions(
        &p.rowcall(&["status", "e"]).ok(),
        &["either the step or one of its listeners"],
    );
}

fn a_decider_cannot_be_skipped(p: &Project) {
    let decision = "<decision id='d' ref='WORK'><next on='GO' to='z'/><end on='*'/></decision>";
    lose(p, &jsl("j", &format!("<step id='a' next='d'>{WORK}</step>{decision}{Z}")), "e/d");
    let message = p.event("e", "message");
    assert!(message.contains("d was lost") && !message.contains("SKIP"), "{message}");
    assert_eq!(advice(p), ["RESTART", "ABANDON"]);
    assert_mentions(&p.order("e", "SKIP", "d", ""), &["d is a decision", "RESTART"]);
}

fn a_job_that_cannot_be_restarted_is_not_advised_to(p: &Project) {
    lose(p, &jsl("j", Z).replacen("<job ", "<job restartable='false' ", 1), "e/z");
    let message = p.event("e", "message");
    assert!(message.contains("a new event") && !message.contains("RESTART"), "{message}");
    assert_eq!(advice(p), ["ABANDON"]);
}
