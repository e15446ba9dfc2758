//! One event in full.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use rowcall_common::operator::{self, Verb};
use rowcall_common::path::{self, Step};
use rowcall_common::progress::TaskProgress;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{Text, Timestamp};
use rowcall_controller::inspect::{EventView, NodeView, accepted_verbs, find_event};
use rowcall_controller::plan::{Body, Map, Plan};
use rowcall_store::{PastCommand, Store};

use super::failures::{advice, failures};
use crate::json::{self, Time, values};
use crate::{Error, Result};

/// Like [`find_event`], but an unknown id is an error.
pub async fn event(store: &mut Store, eventid: &str, branch: &[Step]) -> Result<EventView> {
    match find_event(store, eventid, branch).await? {
        Some(view) => Ok(view),
        None => Err(no_such_event(store, eventid).await),
    }
}

pub async fn no_such_event(store: &mut Store, eventid: &str) -> Error {
    let recent = store.latest_heads(100).await.unwrap_or_default();
    let suggestion = did_you_mean(eventid, recent.iter().map(|it| &it.eventid));
    Error::NotFound(format!("there is no event {}{suggestion}", quoted(eventid)))
}

/// Reads how far the event's running chunk tasks have come.
pub async fn progress(
    store: &mut Store,
    view: &EventView,
) -> rowcall_store::Result<Vec<TaskProgress>> {
    let Some(run) = view.run.filter(|_| view.end.is_none()) else { return Ok(Vec::new()) };
    let mut tasks = store.progress(run).await?;
    tasks.sort_by_key(|task| task.id);
    Ok(tasks)
}

/// Reads all that is known of the event. `deadline` is as in [`failures`].
pub async fn describe(
    store: &mut Store,
    view: &EventView,
    deadline: Option<Instant>,
) -> Result<json::Event> {
    let mut critical = HashSet::new();
    if let Some(plan) = &view.plan {
        add_critical(plan, plan.root(), ("", &view.nodes), &mut critical);
    }
    let takes =
        |target| accepted_verbs(view.status, target).into_iter().map(Verb::as_str).collect();
    let amendments = view.amendments.iter();
    Ok(json::Event {
        failures: failures(store, view, deadline).await?,
        commands: store.commands_of(&view.eventid).await?.into_iter().map(command).collect(),
        progress: progress(store, view).await?.into_iter().map(task_progress).collect(),
        eventid: view.eventid.clone(),
        nodemapid: view.nodemapid.clone(),
        status: view.status_name(),
        concern: view.concern(),
        execution: view.execution,
        waiting: view.waiting.clone(),
        message: view.message.clone(),
        starttime: view.start.map(Time),
        endtime: view.end.map(Time),
        deadline: view.deadline.map(Time),
        late: view.late,
        params: values(&view.params),
        amendments: amendments
            .map(|it| json::Amendment { params: values(&it.params), reach: it.reach.clone() })
            .collect(),
        outputs: values(&view.outputs),
        nodes: view.all_nodes().into_iter().map(|it| node(it, &critical)).collect(),
        advice: advice(view),
        takes: takes(false),
        takes_with_target: takes(true),
    })
}

fn node(node: &NodeView, critical: &HashSet<&str>) -> json::Node {
    let running = node.running.iter().map(|it| json::RunningTask {
        target: it.task.target.clone(),
        attempt: it.task.attempt,
        server: it.server.clone(),
        starttime: Time(it.start),
    });
    let target = |value: &Text| path::of_task(&node.path, Some(value));
    json::Node {
        path: node.path.clone(),
        name: node.name.clone(),
        alias: node.alias.clone(),
        submap: node.is_map,
        split: node.is_split,
        status: node.status_name(),
        total: node.total,
        done: node.done,
        failed: node.failed,
        starttime: node.start.map(Time),
        endtime: node.end.map(Time),
        message: node.message.clone(),
        waiting: node.waiting.clone(),
        unserved: node.unserved,
        critical: critical.contains(&*node.path),
        running: node.running_count,
        tasks: running.collect(),
        branches: node.branches.iter().map(|it| it.target.clone()).collect(),
        first_targets: node.values.iter().map(target).collect(),
    }
}

fn command(past: PastCommand) -> json::Command {
    let (createtime, result) = (past.created.map(Time), past.result);
    let operator::Command { command, target, params, issuer, reason, .. } = past.command;
    json::Command { command, target, params, issuer, reason, createtime, result }
}

fn task_progress(TaskProgress { id, path, progress }: TaskProgress) -> json::Progress {
    json::Progress {
        target: path,
        attempt: id.attempt,
        counts: progress.counts.named().into(),
        share_done: progress.share_done,
        records_per_second: progress.rate(),
        seconds_left: progress.time_left().map(|it| it.as_secs_f64()),
        seconds_reading: progress.reading.as_secs_f64(),
        seconds_processing: progress.processing.as_secs_f64(),
        seconds_writing: progress.writing.as_secs_f64(),
    }
}

/// Orders nodes that have started by their ends. Running nodes come last.
fn lateness(node: &NodeView) -> Option<(Timestamp, Timestamp)> {
    node.start.map(|start| (node.end.unwrap_or(Timestamp(i64::MAX)), start))
}

/// Adds the critical path of a scope: the node that ended last, then the latest of the nodes that
/// it came after, and so on back to the start.
fn add_critical<'a>(
    plan: &Plan,
    map: &Map,
    (scope, nodes): (&str, &'a [NodeView]),
    path: &mut HashSet<&'a str>,
) {
    let positioned =
        |node: &'a NodeView| Some((map.position(node.path.strip_prefix(scope)?)?, node));
    let mut started: HashMap<_, _> =
        nodes.iter().filter(|it| it.start.is_some()).filter_map(positioned).collect();
    let mut candidates: Vec<_> = started.keys().copied().collect();
    let predecessors = map.predecessors();
    loop {
        let ends = candidates.iter().filter_map(|it| Some((lateness(started.get(it)?), *it)));
        let Some((position, node)) = ends.max().and_then(|(_, it)| started.remove_entry(&it))
        else {
            return;
        };
        path.insert(&node.path);
        let relation = &map.relations[position as usize];
        let last_branch = node.branches.iter().max_by_key(|it| it.nodes.iter().map(lateness).max());
        if let (Body::Map(inner), Some(branch)) = (relation.body, last_branch) {
            let scope = format!("{}/", branch.target);
            add_critical(plan, &plan.maps[inner as usize], (&scope, &branch.nodes), path);
        }
        let behind_barrier = |parent: &u32| match &map.relations[*parent as usize] {
            barrier if barrier.body == Body::Barrier => barrier.parents.clone(),
            _ => vec![*parent],
        };
        candidates = if position >= map.first_finally {
            (0..position).collect()
        } else {
            predecessors[position as usize].iter().flat_map(behind_barrier).collect()
        };
    }
}
