//! Reading an event's state for people, from any host. Nothing here writes.

pub mod month;
mod nodes;
mod overview;
mod schedules;
mod servers;
mod trouble;
pub mod wire;

use rowcall_common::exchange::Role;
use rowcall_common::job::BatchStatus;
use rowcall_common::operator::{Command, Verb};
use rowcall_common::path::Step;
use rowcall_common::progress::TaskProgress;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{EventStatus, NodeStatus, Timestamp};
use rowcall_store::{Error, EventRow, Result, Store};

pub use crate::run::job::{ExecutionView, JobView};
pub use crate::run::view::{
    AmendmentView, BranchView, EventView, JobEnd, NodeView, Rerun, RunningTask, TaskView,
};
pub use overview::{Entry, Overview, overview};
pub use schedules::{ScheduleView, Upcoming, schedules};
pub use servers::{ServerView, is_alive, servers};
pub use trouble::{
    Advice, FAILURES_WITH_OUTPUT, Failure, OUTPUT_LINES, advice, failures, fitting_verbs,
};

use crate::engine::{NO_STATE, apply_command};
use crate::lookup::{self, FoundEvent};
use crate::plan::Plans;
use crate::run::view::{NO_LEADER, ViewContext};
use crate::run::{ParsedCommand, scope_paths};
use schedules::why_behind;

/// Completed sub-maps are shown with their nodes unless finding them would mean a long scan.
const SCANNED_PARTS: u32 = 10_000;

/// Where the event is, and why it waits.
pub async fn event(store: &mut Store, eventid: &str) -> Result<Option<EventView>> {
    event_with(store, eventid, &[]).await
}

/// The same, with the nodes of this branch of a split sub-map even if it has completed.
pub async fn event_with(
    store: &mut Store,
    eventid: &str,
    branch: &[Step],
) -> Result<Option<EventView>> {
    let mut plans = Plans::default();
    let head = match lookup::find(store, eventid).await? {
        None => return Ok(None),
        Some(FoundEvent::Waiting(row)) => {
            let around = surroundings(store, false).await?;
            return waiting_view(store, &mut plans, row, &around).await.map(Some);
        }
        Some(FoundEvent::Unsaved(run)) => {
            return Ok(Some(run.view(&surroundings(store, true).await?)));
        }
        Some(FoundEvent::Taken(head)) => head,
    };
    let mut scopes = scope_paths(branch);
    let run = loop {
        let run = match lookup::load_run(store, &mut plans, (*head).clone(), &scopes).await {
            Err(error @ Error::Damaged { .. }) => {
                return Ok(Some(Entry::of_unreadable(*head, &error).view));
            }
            run => run?,
        };
        let mut closed = run.closed_sub_maps();
        closed.retain(|path| !scopes.contains(path));
        if closed.is_empty()
            || scopes.len() + closed.len() > 500
            || run.part_count() > SCANNED_PARTS
        {
            break run;
        }
        scopes.append(&mut closed);
    };
    let around = surroundings(store, !run.status.has_ended()).await?;
    let mut view = run.view(&ViewContext { wanted: scope_paths(branch), ..around });
    if run.request.behind && run.status == EventStatus::Running {
        view.waiting = Some(why_behind(store, &run.identity.eventid).await?);
        show_as_waiting(&mut view.nodes);
    }
    Ok(Some(view))
}

/// A restart makes its nodes ready at once, but they start only in the event's turn.
fn show_as_waiting(nodes: &mut [NodeView]) {
    for node in nodes.iter_mut().filter(|node| node.status == Some(NodeStatus::Running)) {
        (node.status, node.start) = (None, None);
        node.waiting = Some("waits for the event's turn".to_owned());
        node.branches.iter_mut().for_each(|branch| show_as_waiting(&mut branch.nodes));
    }
}

/// What to say of an id that no event has.
pub async fn no_such_event(store: &mut Store, eventid: &str) -> String {
    let recent = store.latest_heads(100).await.unwrap_or_default();
    lookup::unknown_event(eventid) + &did_you_mean(eventid, recent.iter().map(|it| &it.eventid))
}

/// What to say of an id that no map has.
pub async fn no_such_map(store: &mut Store, map: &str) -> String {
    let help = match did_you_mean(map, store.map_ids().await.unwrap_or_default()) {
        none if none.is_empty() => "; store one with `rowcall apply FILE`".to_owned(),
        suggestion => suggestion,
    };
    format!("there is no map {} in {}{help}", quoted(map), store.database())
}

/// How far the event's running chunk tasks have come.
pub async fn progress(store: &mut Store, view: &EventView) -> Result<Vec<TaskProgress>> {
    let Some(run) = view.run.filter(|_| view.end.is_none()) else { return Ok(Vec::new()) };
    let mut tasks = store.progress(run).await?;
    tasks.sort_by_key(|task| task.id);
    Ok(tasks)
}

async fn has_leader(store: &mut Store) -> Result<bool> {
    Ok(surroundings(store, false).await?.has_leader)
}

/// The event as a job instance, unless there is none or its map is no job XML.
pub async fn job(store: &mut Store, eventid: &str) -> Result<Option<JobView>> {
    let mut plans = Plans::default();
    Ok(match lookup::find(store, eventid).await? {
        None | Some(FoundEvent::Unsaved(_)) => None,
        Some(FoundEvent::Taken(head)) => {
            lookup::load_run(store, &mut plans, *head, &[]).await?.job_view()
        }
        Some(FoundEvent::Waiting(row)) => {
            let arrival = lookup::incoming_event(store, &mut plans, row).await?;
            let params = match arrival.validated {
                Ok((plan, _)) if plan.root().job.is_none() => return Ok(None),
                validated => {
                    validated.map(|(_, request)| request.into_params()).unwrap_or_default()
                }
            };
            let executions = vec![ExecutionView::blank(params, BatchStatus::Starting)];
            Some(JobView { job_name: arrival.nodemapid, executions })
        }
    })
}

async fn surroundings(store: &mut Store, with_tasks: bool) -> Result<ViewContext> {
    let now = store.read_clock().await?;
    let mut servers = store.live_servers().await?;
    servers.retain(|row| now - row.last_heartbeat < row.server.lease);
    let holder = store.lease().await?.holder;
    let has_leader = servers.iter().any(|row| Some(&row.server.id) == holder.as_ref());
    servers.retain(|row| row.server.role == Role::TaskServer);
    let claims = if with_tasks { store.claims().await? } else { Vec::new() };
    Ok(ViewContext { claims, servers, has_leader, now, wanted: Vec::new() })
}

async fn waiting_view(
    store: &mut Store,
    plans: &mut Plans,
    row: EventRow,
    around: &ViewContext,
) -> Result<EventView> {
    let EventRow { waits_for_map: filed_for_map, has_rectime, was_taken, is_behind, .. } = row;
    let arrival = lookup::incoming_event(store, plans, row).await?;
    let limit = arrival.validated.as_ref().ok().and_then(|(plan, _)| plan.root().deadline);
    let deadline = arrival
        .since
        .zip(limit)
        .map(|(since, limit)| since + limit)
        .filter(|it| *it < Timestamp::NEVER);
    let waiting = match &arrival.validated {
        _ if was_taken => format!(
            "{NO_STATE}; `rowcall restart` runs all of it anew, and `rowcall abandon` closes it"
        ),
        _ if has_rectime => "it has a rectime, so no controller will take it".to_owned(),
        _ if is_behind => why_behind(store, &arrival.eventid).await?,
        Err(cause) => format!("it will be rejected: {cause}"),
        Ok((plan, request)) => match (request.runat, plan.maxparallel()) {
            (Some(runat), _) if runat > around.now => format!("its runat is {runat}"),
            _ if !around.has_leader => NO_LEADER.to_owned(),
            (_, Some(most)) if filed_for_map => {
                format!("its map's maxparallel of {most} is reached")
            }
            _ => format!(
                "the controller has not taken it yet: its capacity has no room for weight {}, or its log says why",
                request.weight
            ),
        },
    };
    let plan = arrival.validated.as_ref().ok().map(|(plan, _)| plan.clone());
    let params = arrival.validated.map(|(_, request)| request.into_params()).unwrap_or_default();
    let (eventid, nodemapid) = (arrival.eventid, arrival.nodemapid);
    Ok(EventView {
        eventid,
        nodemapid,
        waiting: Some(waiting),
        awaits_decision: was_taken,
        params,
        plan,
        deadline,
        late: deadline.is_some_and(|it| it <= around.now),
        ..EventView::default()
    })
}

/// A rejected event reads today's definitions by itself.
pub async fn needs_refresh(store: &mut Store, eventid: &str, asked: bool) -> Result<bool> {
    Ok(asked && store.event_status(eventid).await? != Some(EventStatus::Rejected))
}

/// What a `RESTART` would run, or why it would be refused. With `refresh`, after a `REFRESH`.
pub async fn preview_restart(
    store: &mut Store,
    restart: &Command,
    refresh: bool,
) -> Result<Result<Vec<Rerun>, String>> {
    preview(store, Plans::default(), restart, refresh).await
}

/// The same as it would be once the definitions of this plan have been stored.
pub async fn preview_restart_with(
    store: &mut Store,
    restart: &Command,
    refresh: bool,
    plan: crate::plan::Plan,
    system_properties: rowcall_common::Params,
) -> Result<Result<Vec<Rerun>, String>> {
    preview(store, Plans::new(system_properties).assuming(plan), restart, refresh).await
}

async fn preview(
    store: &mut Store,
    mut plans: Plans,
    restart: &Command,
    refresh: bool,
) -> Result<Result<Vec<Rerun>, String>> {
    let head = match lookup::find(store, &restart.eventid).await? {
        None => return Ok(Err(lookup::unknown_event(&restart.eventid))),
        Some(FoundEvent::Waiting(_)) => {
            return Ok(Err(format!("{} has not started", quoted(&restart.eventid))));
        }
        Some(FoundEvent::Unsaved(_)) => {
            return Ok(Err(format!("{} is running", quoted(&restart.eventid))));
        }
        Some(FoundEvent::Taken(head)) => *head,
    };
    let restart = match ParsedCommand::parse(restart) {
        Ok(order) => order,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let refresh = needs_refresh(store, &head.eventid, refresh).await?;
    let mut run = lookup::load_run(store, &mut plans, head, &restart.scopes()).await?;
    let refresh = refresh.then(|| ParsedCommand::plain(Verb::Refresh));
    for order in refresh.iter().chain([&restart]) {
        let facts = lookup::command_context(store, &mut plans, order, Some(&run)).await?;
        if let Err(refusal) = apply_command(&mut run, order, facts, store.database().clock().now())
        {
            return Ok(Err(refusal));
        }
    }
    Ok(Ok(run.work_ahead()))
}
