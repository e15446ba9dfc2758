//! Steps of a job whose outcome is unknown take no transition: rule 29 of docs/job-xml-rules.md.

use rowcall_testkit::{Process, Project, Signal, assert_mentions, on_databases, on_every_database};

use crate::job_support::jsl;

on_every_database!(a_lost_batchlet_takes_no_transition_and_a_restart_runs_it_again);
on_databases!([sqlite]:
    a_lost_step_does_not_end_its_job_well_and_can_be_skipped,
    a_lost_partition_takes_no_transition,
    an_idempotent_step_whose_report_is_damaged_does_not_run_again_unasked,
    a_restored_job_holds_its_finally_node_that_runs_once,
    skipping_the_end_of_a_step_hides_no_failed_partition,
    a_loss_in_a_split_outranks_the_ends_of_its_other_flows,
    a_lost_xjcl_step_has_no_return_code,
    a_step_that_its_server_ends_at_a_shutdown_takes_no_transition,
    a_step_that_an_operator_kills_has_failed_like_any_other,
);
on_databases!([mariadb]: a_listener_that_is_cut_off_loses_its_step);

const ONWARD: &str = "<next on='*' to='b'/>";
const B: &str = "<step id='b'><batchlet ref='WORK'/></step>";

fn step_a(rest: &str) -> String {
    format!("<step id='a'><batchlet ref='WORK'/>{rest}</step>")
}

/// Submits the job `j` as the event `e`, and returns the task server.
fn begin(p: &Project, document: &str) -> Process {
    p.settings("lease = '2s'");
    p.write("j.xml", document);
    p.rowcall(&["apply", "j.xml"]).ok();
    let [_, server] = p.serve();
    p.submit("e", "j", "");
    server
}

/// Kills the task server while it runs the task of this label, and starts another.
fn lose(p: &Project, document: &str, label: &str) {
    let hold = p.hold(label);
    let server = begin(p, document);
    p.wait_for_start(label);
    server.kill();
    hold.release();
    p.taskserver("heir");
}

fn a_lost_batchlet_takes_no_transition_and_a_restart_runs_it_again(p: &Project) {
    lose(p, &jsl("j", &(step_a(ONWARD) + B)), "e/a");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.starts(), ["e/a"]);
    assert_mentions(&p.event("e", "message"), &["a was lost", "RESTART", "SKIP a"]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/a", "e/b"]);
}

fn a_lost_step_does_not_end_its_job_well_and_can_be_skipped(p: &Project) {
    let inner = step_a("<end on='FAILED'/>");
    lose(p, &jsl("j", &format!("<flow id='f'>{inner}{ONWARD}</flow>{B}")), "e/a");
    assert_eq!(p.ended("e"), "FAILED");
    p.obey("e", "SKIP", "a");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/b"]);
}

fn a_lost_partition_takes_no_transition(p: &Project) {
    let partition = "<partition><plan partitions='2' threads='1'/></partition>";
    lose(p, &jsl("j", &(step_a(&format!("{partition}{ONWARD}")) + B)), "e/a");
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.event("e", "message"), &["a[0] was lost", "SKIP a[0]"]);
    p.obey("e", "SKIP", "a[0]");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/a", "e/b"]);
}

fn an_idempotent_step_whose_report_is_damaged_does_not_run_again_unasked(p: &Project) {
    p.settings("lease = '2s'");
    p.choose_own_transport();
    p.tasks(
        "[tasks.SAFE]\nkind = 'command'\nidempotent = true\n\
         shell = 'echo start e/a >> trace; flock --shared gates/e/a.hold true'",
    );
    p.write("j.xml", jsl("j", &(step_a(ONWARD).replace("WORK", "SAFE") + B)));
    p.rowcall(&["apply", "j.xml"]).ok();
    let ([leader, _], hold) = (p.serve(), p.hold("e/a"));
    p.submit("e", "j", "");
    p.wait_for_start("e/a");
    leader.terminate().ok();
    hold.release();
    p.wait_for("SELECT COUNT(*) FROM bt_taskinfos", "1");
    p.sql("UPDATE bt_taskinfos SET payload = SUBSTR(payload, 1, 7)");

    p.controller();
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.starts(), ["e/a"]);
    assert_mentions(&p.event("e", "message"), &["a was lost", "bt_taskinfos", "SKIP a"]);
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/a", "e/b"]);
}

fn a_restored_job_holds_its_finally_node_that_runs_once(p: &Project) {
    p.settings("lease = '2s'");
    p.write("j.xml", jsl("j", B));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.sql("INSERT INTO bt_nodes (nodeid, name, once, maxparallel) VALUES ('post', 'WORK', 1, 1)");
    p.sql("INSERT INTO bt_finynoderela (nodemapid, ordercode, nodeid) VALUES ('j', 1, 'post')");
    let (_processes, hold) = (p.serve(), p.hold("first/finally/1"));
    p.submit("first", "j", "");
    p.wait_for_start("first/finally/1");
    p.submit("e", "j", "");
    let finally = "SELECT status FROM bt_nodesrunlog WHERE eventid = 'e' AND path = 'finally/1'";
    p.wait_for(finally, "RUNNING");
    p.sql("CREATE TABLE backup AS SELECT * FROM bt_runs");
    hold.release();
    assert_eq!(p.ended("e"), "COMPLETED");

    p.sql("BEGIN; DELETE FROM bt_runs; INSERT INTO bt_runs SELECT * FROM backup; COMMIT");
    p.wait_for("SELECT status FROM bt_eventsrunlog WHERE eventid = 'e'", "SUSPENDED");
    p.obey("e", "RESUME", "");
    p.wait_for(finally, "HELD");
    assert_eq!(p.starts(), ["first/b", "first/finally/1", "e/b", "e/finally/1"]);
}

fn a_loss_in_a_split_outranks_the_ends_of_its_other_flows(p: &Project) {
    p.fail("e/x");
    let hold = p.hold("e/a");
    let flows = format!(
        "<flow id='f'><step id='x'><batchlet ref='WORK'/></step></flow><flow id='g'>{}{B}</flow>",
        step_a(ONWARD)
    );
    let server = begin(p, &jsl("j", &format!("<split id='s'>{flows}</split>")));
    p.wait_for_node("e", "x", "FAILED");
    p.wait_for_start("e/a");
    server.kill();
    hold.release();
    p.taskserver("heir");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.started(), ["e/a", "e/x"]);
    assert_mentions(&p.event("e", "message"), &["a was lost"]);
}

fn a_lost_xjcl_step_has_no_return_code(p: &Project) {
    let document = "<job name='j'><job-step name='a'><exec executable='WORK'/></job-step>
        <job-step name='b'><exec executable='WORK'/><step-scheduling>
          <returncode-expression step='a' operator='ge' value='0'/>
        </step-scheduling></job-step></job>";
    lose(p, document, "e/a");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.starts(), ["e/a"]);
    assert_mentions(&p.event("e", "message, outputs"), &["a was lost", "-12"]);
}

fn a_step_that_its_server_ends_at_a_shutdown_takes_no_transition(p: &Project) {
    let _hold = p.hold("e/a");
    let server = begin(p, &jsl("j", &step_a("<end on='*'/>")));
    p.wait_for_start("e/a");
    server.signal(Signal::SIGTERM);
    server.wait_for_log("drain");
    server.signal(Signal::SIGTERM);
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&p.event("e", "message"), &["a was lost"]);
}

fn a_step_that_an_operator_kills_has_failed_like_any_other(p: &Project) {
    let _hold = p.hold("e/a");
    begin(p, &jsl("j", &(step_a("<next on='FAILED' to='b'/>") + B)));
    p.wait_for_start("e/a");
    p.obey("e", "KILL", "a");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.starts(), ["e/a", "e/b"]);
}

fn a_listener_that_is_cut_off_loses_its_step(p: &Project) {
    p.sql("CREATE TABLE scratch (n INTEGER)");
    // The first statement commits by itself, and the second ends the listener's own connection.
    p.tasks("[tasks.cut]\nkind = 'sql'\nsql = 'truncate table scratch; kill connection_id()'");
    let listener = "<listeners><listener ref='cut'/></listeners>";
    begin(
        p,
        &jsl("j", &format!("<step id='a'>{listener}<batchlet ref='WORK'/>{ONWARD}</step>{B}")),
    );
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.attempts("e", "path, status"), ["a|LOST"]);
}

fn skipping_the_end_of_a_step_hides_no_failed_partition(p: &Project) {
    let step = step_a("<partition><plan partitions='1'/></partition><next on='COMPLETED' to='b'/>");
    let hold = p.hold("e/a");
    p.fail("e/a");
    let server = begin(p, &jsl("j", &(step + B)));
    p.wait_for_start("e/a");
    // The step's end is then left in the queue.
    server.signal(Signal::SIGTERM);
    p.wait_for("SELECT COUNT(*) FROM bt_servers WHERE state = 'DRAINING'", "1");
    hold.release();
    p.wait_for_node("e", "a:end", "RUNNING");
    p.obey("e", "SKIP", "a:end");
    p.taskserver("heir");
    assert_eq!(p.ended("e"), "FAILED");
    assert_eq!(p.starts(), ["e/a"]);
}
