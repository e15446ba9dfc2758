//! What has gone wrong in an event, and what an operator can do about it.

use std::collections::HashMap;
use std::time::Instant;

use rowcall_common::operator::Verb;
use rowcall_common::{AttemptStatus, EventStatus, NodeStatus};
use rowcall_store::{AttemptFilter, Result, Store};

use super::{EventView, NodeView, TaskView};
use crate::run::ParsedCommand;

/// The failures that come with the end of their output, and the lines of it.
pub const FAILURES_WITH_OUTPUT: usize = 3;
pub const OUTPUT_LINES: usize = 10;

const ATTEMPTS_PER_PAGE: usize = 500;

/// A task that has failed or is held, or a node that could not even start one.
pub struct Failure<'a> {
    pub node: &'a NodeView,
    pub task: Option<&'a TaskView>,
    pub message: String,
    pub output: String,
    pub is_lost: bool,
}

impl<'a> Failure<'a> {
    pub fn target(&self) -> &'a str {
        self.task.map_or(&self.node.path, |task| &task.target)
    }
}

fn bare_failures(view: &EventView) -> Vec<Failure<'_>> {
    let mut all = Vec::new();
    for node in view.all_nodes() {
        let is_bad = matches!(node.status, Some(NodeStatus::Failed | NodeStatus::Held));
        let by_itself = is_bad && node.troubled.is_empty() && node.branches.is_empty();
        let tasks = node.troubled.iter().map(Some).chain(by_itself.then_some(None));
        // A node keeps only its first failure's message; each task's own is in the run log.
        let message = node.cause().filter(|_| node.failed <= 1 || by_itself).unwrap_or_default();
        all.extend(tasks.map(|task| Failure {
            node,
            task,
            message: message.into(),
            output: String::new(),
            is_lost: false,
        }));
    }
    all
}

/// The event's failures. Those whose attempts are not found by the deadline may lack a message.
pub async fn failures<'a>(
    store: &mut Store,
    view: &'a EventView,
    deadline: Option<Instant>,
) -> Result<Vec<Failure<'a>>> {
    let mut failures = bare_failures(view);
    let Some(run) = view.run else { return Ok(failures) };
    for failure in failures.iter_mut().take(FAILURES_WITH_OUTPUT) {
        let Some(task) = failure.task else { continue };
        let (path, splitkey) = (&failure.node.path, task.splitkey.as_deref());
        if let Some(log) = store.attempt_log(run, path, splitkey, task.attempt).await? {
            let text = log.text_from(0);
            let lines: Vec<_> = text.trim_end().lines().collect();
            failure.output = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
        }
    }
    let tasks = failures.iter_mut().filter(|it| it.task.is_some());
    let mut unexplained: HashMap<_, _> = tasks.map(|it| (it.target(), it)).collect();
    let (filter, mut place) = (AttemptFilter { bad_only: true, ..Default::default() }, None);
    while !unexplained.is_empty() {
        let found = store.find_attempts(run, &filter, place, ATTEMPTS_PER_PAGE, deadline).await?;
        for attempt in found.items {
            if let Some(failure) = unexplained.remove(&*attempt.target()) {
                failure.message = attempt.message.unwrap_or_default().into();
                failure.is_lost = attempt.status == AttemptStatus::Lost;
                if failure.is_lost && failure.node.failed_with_listeners {
                    failure.message += "; either the step or one of its listeners was running";
                }
            }
        }
        place = found.next;
        if place.is_none() || deadline.is_some_and(|it| Instant::now() > it) {
            break;
        }
    }
    Ok(failures)
}

/// A command that would get an event moving.
pub struct Advice<'a> {
    pub verb: Verb,
    pub target: Option<&'a str>,
    /// What it does. Each continues the one before.
    pub effect: &'static str,
}

pub fn advice(view: &EventView) -> Vec<Advice<'_>> {
    let step = |verb, target, effect| Advice { verb, target, effect };
    if view.is_unreadable && view.status.is_some_and(EventStatus::has_ended) {
        return vec![step(Verb::Abandon, None, "close it for good, and then submit it anew")];
    }
    let failures = bare_failures(view);
    let first = match &view.job_end {
        Some(job) => job.task_to_skip.as_deref(),
        None => failures.first().map(Failure::target),
    };
    let guarded = view
        .all_nodes()
        .into_iter()
        .find(|node| node.guarded && !node.status.is_some_and(NodeStatus::ended_well));
    let filter = view.all_nodes().into_iter().find(|node| node.lacks_outputs);
    let mut steps = Vec::new();
    match (view.status, guarded) {
        (Some(EventStatus::Failed | EventStatus::Stopped), _)
            if view.job_end.as_ref().is_some_and(|job| !job.is_restartable) =>
        {
            let close = "close it; the job has restartable=\"false\", so submit a new event";
            return vec![step(Verb::Abandon, None, close)];
        }
        (Some(EventStatus::Failed | EventStatus::Stopped), Some(node)) => {
            let target = Some(node.first_target());
            let again =
                "it is a `once` node and may have taken effect: if it did not, run it again";
            steps.push(step(Verb::Restart, target, again));
            steps.push(step(Verb::Skip, target, "if it did, count it as done; then restart"));
        }
        (Some(EventStatus::Failed | EventStatus::Stopped), None) if filter.is_some() => {
            let target = filter.map(|node| node.path.as_str());
            let again = "run its tasks again, once each outputs the split's parameter";
            steps.push(step(Verb::Restart, target, again));
            steps.push(step(Verb::Skip, target, "or take the missing ones as empty; then restart"));
        }
        (Some(EventStatus::Failed | EventStatus::Stopped), None) => {
            steps.push(step(Verb::Restart, None, "go on; finished tasks stay finished"));
            if first.is_some() {
                steps.push(step(Verb::Skip, first, "or first count this as done"));
            }
        }
        (Some(EventStatus::Rejected), _) => {
            steps.push(step(Verb::Restart, None, "take it up again, once the rows are mended"));
        }
        (Some(EventStatus::Suspended), _) if view.awaits_decision => {
            let go_on = "run the steps that it shows as unfinished; first skip those that have run";
            steps.push(step(Verb::Resume, None, go_on));
            steps.push(step(Verb::Abandon, None, "or close it for good"));
        }
        (Some(EventStatus::Suspended), _) => steps.push(step(Verb::Resume, None, "go on")),
        (Some(EventStatus::Running), _) => {
            // In a running event, a failure that is not held is about to end it.
            let is_held = |it: &&Failure| it.node.status != Some(NodeStatus::Failed);
            if let Some(held) = failures.iter().find(is_held).map(Failure::target) {
                steps.push(step(Verb::Retry, Some(held), "run it again"));
                steps.push(step(Verb::Skip, Some(held), "or count it as done"));
                steps.push(step(Verb::Stop, None, "or end the event"));
            }
        }
        _ => {}
    }
    if view.status.is_some_and(EventStatus::has_ended) && !steps.is_empty() {
        steps.push(step(Verb::Abandon, None, "or close it for good"));
    }
    steps
}

/// The commands that an event of this status takes, with a target or without one.
pub fn fitting_verbs(status: Option<EventStatus>, with_target: bool) -> Vec<Verb> {
    let fits = |verb: &Verb| {
        let mut order = ParsedCommand::plain(*verb);
        order.target = with_target.then(Vec::new);
        let for_waiting = matches!(verb, Verb::Suspend | Verb::Stop | Verb::Abandon);
        ParsedCommand::check_target(*verb, with_target).is_ok()
            && status.map_or(for_waiting, |it| order.check_status(it).is_ok())
    };
    Verb::ALL.iter().copied().filter(fits).collect()
}
