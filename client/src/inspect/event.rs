//! One event in full.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rowcall_common::Timestamp;
use rowcall_common::operator::{self, Verb};
use rowcall_common::path::Step;
use rowcall_common::progress::TaskProgress;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_controller::forecast::Forecaster;
use rowcall_controller::inspect::{EventView, NodeView, accepted_verbs, find_event_in_detail};
use rowcall_controller::plan::{Body, Map, Plan};
use rowcall_store::{PastCommand, RunPart, Store};

use super::failures::{advice, failures};
use crate::json::{self, Time};
use crate::{Error, Result};

/// Finds where the event is, and why it waits. An unknown id is an error.
pub async fn event(store: &mut Store, eventid: &str, branch: &[Step]) -> Result<EventView> {
    event_in_detail(store, eventid, branch, false).await
}

/// The same, and with `lists_params` each step also has its parameters.
pub async fn event_in_detail(
    store: &mut Store,
    eventid: &str,
    branch: &[Step],
    lists_params: bool,
) -> Result<EventView> {
    match find_event_in_detail(store, eventid, branch, lists_params).await? {
        Some(view) => Ok(view),
        None => Err(no_such_event(store, eventid).await),
    }
}

/// When the event is expected to end. An unknown id is an error.
pub async fn forecast(store: &mut Store, eventid: &str) -> Result<json::Forecast> {
    match Forecaster::new(store).await?.of_event(eventid).await? {
        Some(forecast) => Ok(forecast),
        None => Err(no_such_event(store, eventid).await),
    }
}

/// The forecasts of the events that are under way, and of the firings of the coming period.
pub async fn forecasts(store: &mut Store, period: Duration) -> Result<Vec<json::Forecast>> {
    Ok(Forecaster::new(store).await?.of_period(period).await?)
}

/// Returns the event's first row in `bt_runs`, or `None` if no controller has taken the event yet.
/// An unknown id is an error.
pub async fn event_head(store: &mut Store, eventid: &str) -> Result<Option<RunPart>> {
    match store.head(eventid).await? {
        None if store.event(eventid).await?.is_none() => Err(no_such_event(store, eventid).await),
        head => Ok(head),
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
    let Some(run) = view.run.filter(|_| view.endtime.is_none()) else { return Ok(Vec::new()) };
    let mut tasks = store.progress(run).await?;
    tasks.sort_by_key(|task| task.id);
    Ok(tasks)
}

/// Reads all that is known of the event. `deadline` is as in [`failures`].
pub async fn describe(
    store: &mut Store,
    mut view: EventView,
    deadline: Option<Instant>,
) -> Result<json::Event> {
    if let Some(plan) = &view.plan {
        mark_critical(plan, plan.root(), "", &mut view.nodes);
    }
    let takes =
        |target| accepted_verbs(view.status, target).into_iter().map(Verb::as_str).collect();
    Ok(json::Event {
        failures: failures(store, &view, deadline).await?,
        commands: store.commands_of(&view.eventid).await?.into_iter().map(command).collect(),
        progress: progress(store, &view).await?.into_iter().map(task_progress).collect(),
        advice: advice(&view),
        takes: takes(false),
        takes_with_target: takes(true),
        view,
    })
}

fn command(past: PastCommand) -> json::AuditEntry {
    let (createtime, result) = (past.created.map(Time), past.result);
    let operator::Command { command, target, params, issuer, reason, write_again, release, .. } =
        past.command;
    json::AuditEntry {
        command,
        target,
        params,
        issuer,
        reason,
        createtime,
        write_again,
        release,
        result,
    }
}

fn task_progress(TaskProgress { id, path, progress }: TaskProgress) -> json::ChunkProgress {
    json::ChunkProgress {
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
    node.starttime.map(|start| (node.endtime.map_or(Timestamp(i64::MAX), |end| end.0), start.0))
}

/// Marks the critical path of a scope: the node that ended last, then the latest of the nodes that
/// it came after, and so on back to the start.
fn mark_critical(plan: &Plan, map: &Map, scope: &str, nodes: &mut [NodeView]) {
    let started = nodes.iter_mut().filter(|it| it.starttime.is_some());
    let mut started: HashMap<_, _> =
        started.filter_map(|it| Some((map.position(it.path.strip_prefix(scope)?)?, it))).collect();
    let mut candidates: Vec<_> = started.keys().copied().collect();
    let predecessors = map.predecessors();
    loop {
        let ends = candidates.iter().filter_map(|it| Some((lateness(started.get(it)?), *it)));
        let Some((position, node)) = ends.max().and_then(|(_, it)| started.remove_entry(&it))
        else {
            return;
        };
        node.critical = true;
        let relation = &map.relations[position as usize];
        let last_branch =
            node.branches.iter_mut().max_by_key(|it| it.nodes.iter().map(lateness).max());
        if let (Body::Map(inner), Some(branch)) = (relation.body, last_branch) {
            let scope = format!("{}/", branch.target);
            mark_critical(plan, &plan.maps[inner as usize], &scope, &mut branch.nodes);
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
