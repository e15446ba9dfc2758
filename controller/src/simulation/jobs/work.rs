//! The work that a job takes grows only in step with the job. It is counted, never timed.

use rowcall_common::EventStatus;

use super::{Course, JSL_HEAD, Weather, plan_of};
use crate::run::job::VISITS;

fn each(steps: usize, write: impl Fn(usize) -> String) -> String {
    (0..steps).map(write).collect()
}

fn chain(steps: usize, partition: &str) -> String {
    each(steps, |it| {
        let next = if it + 1 < steps { format!("next='s{}'", it + 1) } else { String::new() };
        format!("<step id='s{it}' {next}><batchlet ref='t'/>{partition}</step>")
    })
}

fn jsl(body: &str) -> String {
    format!("<job {JSL_HEAD}>{body}</job>")
}

fn xjcl(steps: usize, run: &str) -> String {
    let steps = each(steps, |it| {
        let test =
            format!("<returncode-expression step='s{}' operator='eq' value='0'/>", it.max(1) - 1);
        let test = if it > 0 {
            format!("<step-scheduling>{test}</step-scheduling>")
        } else {
            String::new()
        };
        format!("<job-step name='s{it}'><classname>t</classname>{test}</job-step>")
    });
    format!("<job name='j'>{run}{steps}</job>")
}

const SUBJOBS: &str = "<run instances='multiple'><props>
    <prop name='com.ibm.websphere.batch.parallel.parameterizer' value='BuiltInParameterizer'/>
    <prop name='com.ibm.wsspi.batch.parallel.jobs' value='2'/></props></run>";

fn document(shape: &str, size: usize) -> String {
    let step = |it| format!("<step id='s{it}'><batchlet ref='t'/></step>");
    match shape {
        "chain" => jsl(&chain(size, "")),
        "chain in partitions" => jsl(&chain(size, "<partition><plan partitions='2'/></partition>")),
        "chain in a split" => {
            jsl(&format!("<split id='p'><flow id='f'>{}</flow></split>", chain(size, "")))
        }
        "flows" => {
            let flows = each(size, |it| format!("<flow id='f{it}'>{}</flow>", step(it)));
            jsl(&format!("<split id='p'>{flows}</split>"))
        }
        "partitions" => {
            jsl(&chain(1, &format!("<partition><plan partitions='{size}'/></partition>")))
        }
        "xJCL" => xjcl(size, ""),
        _ => xjcl(size, SUBJOBS),
    }
}

/// Runs the job with one report in each tick. Returns how many tasks its walks looked at, and how
/// many bytes its ticks wrote.
fn work_of(document: &str, drops_cursors: bool) -> [usize; 2] {
    let mut course = Course { drops_cursors, ..Course::of(plan_of(document), 0, Weather::Perfect) };
    VISITS.set(0);
    course.tick();
    while !course.tables.ready.is_empty() {
        let task = course.tables.ready.remove(0);
        let report = course.serve(&task);
        course.tables.add_report(report);
        course.tick();
    }
    assert_eq!(course.run.status, EventStatus::Completed, "{:?}", course.run.message());
    [VISITS.get(), course.bytes_written]
}

#[test]
fn four_times_the_steps_take_four_times_the_work() {
    for shape in [
        "chain",
        "chain in partitions",
        "chain in a split",
        "flows",
        "partitions",
        "xJCL",
        "subjobs",
    ] {
        let [small, large] = [100, 400].map(|size| work_of(&document(shape, size), false));
        for (what, index) in [("visits", 0), ("bytes", 1)] {
            let (small, large) = (small[index], large[index]);
            assert!(large < 5 * small, "{shape}: {small} {what} grow to {large}");
        }
    }
}

/// This shows that the count would notice walks that begin at the top again.
#[test]
fn without_cursors_the_work_is_quadratic() {
    let [small, large] = [20, 80].map(|size| work_of(&document("chain", size), true)[0]);
    assert!(large > 12 * small, "{small} visits grow to {large}");
}
