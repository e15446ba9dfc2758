//! An execution of a job keeps the rules of the release that began it.
//!
//! `fixtures/VERSION/jobs/` holds executions that have come past a lost step, a JVM property
//! without a value and a count of 0 partitions, as far as their release let them.

use std::path::Path;

use rowcall::job::{ExecutionId, JobOperator};
use rowcall_testkit::{Project, assert_mentions, on_every_database};

use crate::job_support::jsl;
use crate::stored_support as fixtures;

on_every_database!(executions_that_0_1_0_began_keep_their_course);

const SET: &str = "jobs";

/// No server has this task until the fixture is opened, so the jobs wait at it.
const LATER: &str = "[tasks.RESUMED]\nkind = 'command'\n\
    shell = 'echo \"start $ROWCALL_EVENT_ID/$ROWCALL_NODE:${ROWCALL_PARAM_item:-}\" >> trace'";

fn step(id: &str, task: &str, rest: &str) -> String {
    let item = "{{item=#{jobProperties['item']}}}";
    format!("<step id='{id}'><batchlet ref='{task}'>{item}</batchlet>{rest}</step>")
}

fn documents() -> [(&'static str, String); 4] {
    let first = step("a", "WORK", "<next on='*' to='b'/>");
    let waiting = step("b", "RESUMED", "");
    let counted = step("a", "WORK", r#"<partition><plan partitions="P(count)"/></partition>"#);
    let flows = format!("<flow id='f'>{counted}</flow><flow id='g'>{waiting}</flow>");
    [
        ("onward", format!("{first}{waiting}")),
        ("ended", format!("{first}{}", step("b", "NOOP", ""))),
        ("home", format!("{{{{item=#{{systemProperties['user.home']}}/out}}}}{first}{waiting}")),
        ("none", format!("<split id='s'>{flows}</split>")),
    ]
}

#[test]
#[ignore = "it writes this version's fixtures; see docs/stored-data.md"]
fn make_fixtures() {
    // Later releases let no job come as far as these did.
    if std::env::var_os("ROWCALL_TEST_RELEASE").is_some() {
        fixtures::make(SET, work_until_killed);
    }
}

fn work_until_killed(p: &Project, _: &Path) {
    for (id, body) in documents() {
        p.write("j.xml", jsl(id, &body));
        p.rowcall(&["apply", "j.xml"]).ok();
    }
    let _holds = ["onward/a", "ended/a", "claimed/a"].map(|label| p.hold(label));
    let (controller, doomed) = (p.start(&["controller", "--name", "leader"]), p.taskserver("old"));
    for id in ["onward", "ended"] {
        p.submit(id, id, "");
        p.wait_for_start(&format!("{id}/a"));
    }
    doomed.kill();
    let server = p.taskserver("heir");
    assert_eq!(p.ended("ended"), "COMPLETED");
    p.submit("home", "home", "");
    p.submit("none", "none", "count=0");
    p.submit("claimed", "onward", "");
    for id in ["onward", "home", "none"] {
        p.wait_for_node(id, "b", "RUNNING");
    }
    p.wait_for_start("claimed/a");
    controller.kill();
    server.kill();
}

/// Each step execution of an event's first execution, with its status.
fn steps(p: &Project, instance: &str) -> String {
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let id = ExecutionId { instance: instance.to_owned(), number: 1 };
    let steps =
        runtime.block_on(async { JobOperator::connect(&p.url).await?.step_executions(&id).await });
    let steps = steps.expect("the steps").into_iter();
    steps.map(|it| format!("{} {}", it.step_name, it.batch_status)).collect::<Vec<_>>().join(", ")
}

fn executions_that_0_1_0_began_keep_their_course(p: &Project) {
    let p = &fixtures::open(&fixtures::of_release("0.1.0").join(SET), p.kind);
    p.tasks(LATER);
    p.serve();
    let ends = ["ended", "onward", "home", "none", "claimed"].map(|id| p.ended(id));
    assert_eq!(ends, ["COMPLETED", "COMPLETED", "COMPLETED", "FAILED", "FAILED"]);
    assert_eq!(p.started(), ["home/b:/out", "none/b:", "onward/b:"]);
    for id in ["ended", "onward"] {
        assert_eq!(steps(p, id), "a FAILED, b COMPLETED");
        assert_eq!(p.attempts(id, "path, status"), ["a|LOST", "b|COMPLETED"]);
    }
    assert_eq!(steps(p, "none"), "b COMPLETED");
    // This loss came after the upgrade, so no transition had been taken.
    assert_mentions(&p.event("claimed", "message"), &["a was lost"]);

    // A new execution has today's rules.
    p.obey("none", "RESTART", "");
    assert_eq!(p.ended("none"), "COMPLETED");
    p.obey("home", "RESTART", "b");
    assert_eq!(p.ended("home"), "FAILED");
    assert_eq!(p.starts().len(), 3);
}
