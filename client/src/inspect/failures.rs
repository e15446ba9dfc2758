//! What has gone wrong in an event, and what an operator can do about it.

use std::collections::HashMap;
use std::time::Instant;

use rowcall_common::operator::Verb;
use rowcall_common::{AttemptStatus, EventStatus, NodeStatus};
use rowcall_controller::inspect::{EventView, NodeView, TaskView};
use rowcall_store::{AttemptFilter, Store};

use crate::Result;
use crate::json::{Advice, Failure};

/// This many failures come with the last [`OUTPUT_LINES`] of their output.
pub const FAILURES_WITH_OUTPUT: usize = 3;
pub const OUTPUT_LINES: usize = 10;

const ATTEMPTS_PER_PAGE: usize = 500;

/// A task that has failed or is held, or a node that could not even start one.
type FailedWork<'a> = (&'a NodeView, Option<&'a TaskView>);

fn target<'a>(&(node, task): &FailedWork<'a>) -> &'a str {
    task.map_or(&node.path, |task| &task.target)
}

fn failed_work(view: &EventView) -> Vec<FailedWork<'_>> {
    let mut all = Vec::new();
    for node in view.all_nodes() {
        let is_bad = matches!(node.status, Some(NodeStatus::Failed | NodeStatus::Held));
        let by_itself = is_bad && node.failed_or_held.is_empty() && node.branches.is_empty();
        all.extend(node.failed_or_held.iter().map(|task| (node, Some(task))));
        all.extend(by_itself.then_some((node, None)));
    }
    all
}

/// Lists the event's failures. Those whose attempts are not found by the deadline may lack a message.
pub async fn failures(
    store: &mut Store,
    view: &EventView,
    deadline: Option<Instant>,
) -> Result<Vec<Failure>> {
    let (mut failures, mut unexplained) = (Vec::new(), HashMap::new());
    for (index, work @ (node, task)) in failed_work(view).into_iter().enumerate() {
        let mut output = String::new();
        if let Some((run, task)) = view.run.zip(task).filter(|_| index < FAILURES_WITH_OUTPUT) {
            let log = store.attempt_log(run, &node.path, task.splitkey.as_deref(), task.attempt);
            let text = log.await?.map(|log| log.text_from(0)).unwrap_or_default();
            let lines: Vec<_> = text.trim_end().lines().collect();
            output = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
        }
        // A node keeps only its first failure's message; each task's own is in the run log.
        let message = node.cause().filter(|_| node.failed <= 1 || task.is_none());
        unexplained.extend(task.map(|task| (&*task.target, (index, node))));
        failures.push(Failure {
            path: node.path.clone(),
            target: target(&work).into(),
            attempt: task.map(|task| task.attempt),
            message: message.unwrap_or_default().into(),
            output,
            lost: false,
            name: node.name.clone(),
        });
    }
    let Some(run) = view.run else { return Ok(failures) };
    let (filter, mut cursor) = (AttemptFilter { bad_only: true, ..Default::default() }, None);
    while !unexplained.is_empty() {
        let found = store.find_attempts(run, &filter, cursor, ATTEMPTS_PER_PAGE, deadline).await?;
        for attempt in found.items {
            if let Some((index, node)) = unexplained.remove(&*attempt.target()) {
                let failure = &mut failures[index];
                failure.message = attempt.message.unwrap_or_default().into();
                failure.lost = attempt.status == AttemptStatus::Lost;
                if failure.lost && node.failed_with_listeners {
                    failure.message += "; either the step or one of its listeners was running";
                }
            }
        }
        cursor = found.next;
        if cursor.is_none() || deadline.is_some_and(|it| Instant::now() > it) {
            break;
        }
    }
    Ok(failures)
}

/// Lists the commands that would get the event moving.
pub fn advice(view: &EventView) -> Vec<Advice> {
    let step = |verb: Verb, target: Option<&str>, effect| Advice {
        command: verb.as_str(),
        target: target.map(Into::into),
        effect,
    };
    if view.is_unreadable && view.status.is_some_and(EventStatus::has_ended) {
        return vec![step(Verb::Abandon, None, "close it for good, and then submit it anew")];
    }
    let failures = failed_work(view);
    let first = match &view.job_end {
        Some(job) => job.task_to_skip.as_deref(),
        None => failures.first().map(target),
    };
    let nodes = view.all_nodes();
    let guarded =
        nodes.iter().find(|it| it.guarded && !it.status.is_some_and(NodeStatus::ended_well));
    let mut steps = Vec::new();
    let mut add = |verb, target, effect| steps.push(step(verb, target, effect));
    match view.status {
        Some(EventStatus::Failed | EventStatus::Stopped) => {
            if view.job_end.as_ref().is_some_and(|job| !job.is_restartable) {
                let close = "close it; the job has restartable=\"false\", so submit a new event";
                return vec![step(Verb::Abandon, None, close)];
            } else if let Some(node) = guarded {
                let again =
                    "it is a `once` node and may have taken effect: if it did not, run it again";
                add(Verb::Restart, Some(node.first_target()), again);
                add(
                    Verb::Skip,
                    Some(node.first_target()),
                    "if it did, count it as done; then restart",
                );
            } else if let Some(node) = nodes.iter().find(|node| node.lacks_outputs) {
                let again = "run its tasks again, once each outputs the split's parameter";
                add(Verb::Restart, Some(&node.path), again);
                add(
                    Verb::Skip,
                    Some(&node.path),
                    "or take the missing ones as empty; then restart",
                );
            } else {
                add(Verb::Restart, None, "go on; finished tasks stay finished");
                if first.is_some() {
                    add(Verb::Skip, first, "or first count this as done");
                }
            }
        }
        Some(EventStatus::Rejected) => {
            add(Verb::Restart, None, "take it up again, once the rows are mended")
        }
        Some(EventStatus::Suspended) if view.awaits_decision => {
            let go_on = "run the steps that it shows as unfinished; first skip those that have run";
            add(Verb::Resume, None, go_on);
            add(Verb::Abandon, None, "or close it for good");
        }
        Some(EventStatus::Suspended) => add(Verb::Resume, None, "go on"),
        Some(EventStatus::Running) => {
            // In a running event, a failure that is not held is about to end it.
            if let Some(held) =
                failures.iter().find(|(node, _)| node.status != Some(NodeStatus::Failed))
            {
                add(Verb::Retry, Some(target(held)), "run it again");
                add(Verb::Skip, Some(target(held)), "or count it as done");
                add(Verb::Stop, None, "or end the event");
            }
        }
        _ => {}
    }
    if view.status.is_some_and(EventStatus::has_ended) && !steps.is_empty() {
        steps.push(step(Verb::Abandon, None, "or close it for good"));
    }
    steps
}
