//! Views of events, built from the controller's private state on any host. Nothing here writes.
//! The client turns them into what people see.

mod overlap;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

pub(crate) use overlap::blocked_schedule;
use overlap::why_behind;
pub use overlap::{blocking_reason, firing_status};
use rowcall_common::exchange::{Role, ServerState};
use rowcall_common::job::{BatchStatus, ExecutionId};
use rowcall_common::load::Undos;
use rowcall_common::operator::{Command, Verb};
use rowcall_common::path::Step;
use rowcall_common::submission::Time;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Params, Text, Timestamp};
use rowcall_store::{Error, EventRow, LiveStatus, Result, RunPart, Store};

use crate::engine::{NO_STATE, WalReplay, apply_command};
use crate::lookup::{self, FoundEvent};
use crate::plan::{Plan, Plans};
pub use crate::run::job::{ExecutionView, JobView};
use crate::run::view::ViewContext;
pub use crate::run::view::{EventView, NO_LEADER, NodeView, TaskView, WorkAhead};
use crate::run::{LockHolders, ParsedCommand, scope_paths};

/// While a controller leads, `bt_runs` lags behind the write-ahead log by far less than this.
const WAL_LAG: Duration = Duration::from_secs(3);

/// Completed sub-maps are shown with their nodes unless finding them would mean a long scan.
const SCANNED_PARTS: u32 = 10_000;

/// Finding the parameters of every step takes time that grows with the square of their number.
const STEPS_WITH_PARAMS: usize = 2000;

/// Finds where the event is, and why it waits. A `branch` of a split sub-map is shown with its
/// nodes even if it has completed.
pub async fn find_event(
    store: &mut Store,
    eventid: &str,
    branch: &[Step],
) -> Result<Option<EventView>> {
    find_event_in_detail(store, eventid, branch, false).await
}

/// The same, and with `lists_params` each step also has its parameters.
pub async fn find_event_in_detail(
    store: &mut Store,
    eventid: &str,
    branch: &[Step],
    lists_params: bool,
) -> Result<Option<EventView>> {
    let mut plans = Plans::default();
    let head = match lookup::find(store, eventid).await? {
        None => return Ok(None),
        Some(FoundEvent::Waiting(row)) => {
            let context = view_context(store, false).await?;
            return waiting_view(store, &mut plans, row, &context).await.map(Some);
        }
        Some(FoundEvent::Unsaved(run)) => {
            return Ok(Some(run.view(&view_context(store, true).await?)));
        }
        Some(FoundEvent::Taken(head)) => head,
    };
    let mut scopes = scope_paths(branch);
    let run = loop {
        let run = match lookup::load_run(store, &mut plans, (*head).clone(), &scopes).await {
            Err(error @ Error::Damaged { .. }) => {
                return Ok(Some(unreadable_view(*head, &error)));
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
    let mut context = view_context(store, !run.status.has_ended()).await?;
    if run.plan.has_locks && !run.status.has_ended() {
        context.locks = lock_holders(store).await?;
    }
    let steps: usize = run.plan.maps.iter().map(|map| map.relations.len()).sum();
    let lists_params = lists_params && steps <= STEPS_WITH_PARAMS && run.plan.root().job.is_none();
    let mut view = run.view(&ViewContext { wanted: scope_paths(branch), lists_params, ..context });
    if run.request.behind && run.status == EventStatus::Running {
        view.waiting = Some(why_behind(store, &run.identity.eventid).await?);
        show_as_waiting(&mut view.nodes);
        view = view.with_concern();
    }
    Ok(Some(view))
}

/// A restart makes its nodes ready at once, but they start only in the event's turn.
fn show_as_waiting(nodes: &mut [NodeView]) {
    for node in nodes.iter_mut().filter(|node| node.status == Some(NodeStatus::Running)) {
        (node.status, node.starttime) = (None, None);
        node.waiting = Some("waits for the event's turn".to_owned());
        node.branches.iter_mut().for_each(|branch| show_as_waiting(&mut branch.nodes));
    }
}

/// Shows only what the columns of a run's head say, without decoding its state.
pub fn head_view(head: RunPart) -> EventView {
    let summary = head.summary.as_ref();
    EventView {
        eventid: head.eventid,
        nodemapid: summary.map(|it| it.nodemapid.clone()).unwrap_or_default(),
        status: summary.map(|it| it.status),
        starttime: Some(Time(head.start)),
        endtime: summary.and_then(|it| it.end).map(Time),
        message: summary.and_then(|it| it.message.clone()),
        ..EventView::default()
    }
}

fn unreadable_view(head: RunPart, error: &Error) -> EventView {
    let (run, message) = (Some(head.run), Some(error.to_string().into()));
    EventView { is_unreadable: true, run, message, ..head_view(head) }
}

/// Returns up to `limit` unfinished events of each sort: held or late, running, unserved, and
/// without any state. The `untaken` events are included if they still wait.
pub async fn unfinished_events(
    store: &mut Store,
    untaken: Vec<Text>,
    limit: u32,
) -> Result<Vec<EventView>> {
    let mut heads = Vec::new();
    for stuck in store.stuck_events(limit).await? {
        heads.extend(store.head(&stuck.eventid).await?);
    }
    heads.extend(store.live_heads(LiveStatus::Unfinished, limit).await?);
    let listed = heads.len();
    let mut context = view_context(store, listed > 0).await?;
    let serving = context
        .servers
        .iter()
        .filter(|row| row.state == ServerState::Live && row.server.only_event.is_none());
    let served: HashSet<_> = serving.flat_map(|row| row.server.catalog.keys()).collect();
    let ready = store.ready_runs().await?.into_iter().filter(|(name, _)| !served.contains(name));
    let unserved: BTreeSet<_> = ready.flat_map(|(_, runs)| runs).collect();
    for run in unserved.into_iter().take(limit as usize) {
        heads.extend(store.unfinished_heads(run - 1, 1).await?);
    }

    let (mut plans, mut seen, mut views) = (Plans::default(), HashSet::new(), Vec::new());
    let mut has_read_locks = false;
    for (index, head) in heads.into_iter().enumerate() {
        if !seen.insert(head.eventid.clone()) {
            continue;
        }
        let view = match lookup::load_run(store, &mut plans, head.clone(), &[]).await {
            Err(error) if error.is_unreadable() => unreadable_view(head, &error),
            run => {
                let run = run?;
                if run.plan.has_locks && !std::mem::replace(&mut has_read_locks, true) {
                    context.locks = lock_holders(store).await?;
                }
                run.view(&context)
            }
        };
        views.extend((index < listed || view.concern.is_some()).then_some(view));
    }
    for eventid in untaken.into_iter().filter(|id| seen.insert(id.clone())) {
        if let Some(row) = store.event(&eventid).await?.filter(|row| row.waiting) {
            views.push(waiting_view(store, &mut plans, row, &context).await?);
        }
    }
    // Under load, the latest events are only in the write-ahead log.
    let mut stateless = store.latest_events_without_runs(context.now - WAL_LAG).await?;
    if !stateless.is_empty() {
        let replay = WalReplay::read(store.wal_rows().await?, None);
        let logged: HashSet<_> = replay.unsaved_starts().map(|(_, it)| &it.eventid).collect();
        stateless.retain(|eventid| !logged.contains(eventid));
    }
    for eventid in stateless.into_iter().filter(|id| seen.insert(id.clone())).take(limit as usize) {
        if let Some(FoundEvent::Waiting(row)) = lookup::find(store, &eventid).await? {
            views.push(waiting_view(store, &mut plans, row, &context).await?);
        }
    }
    Ok(views)
}

pub async fn has_leader(store: &mut Store) -> Result<bool> {
    Ok(view_context(store, false).await?.has_leader)
}

/// Lists the executions of the event's job, unless there is no such event or its map is no job XML.
pub async fn job(store: &mut Store, eventid: &str) -> Result<Option<JobView>> {
    let mut plans = Plans::default();
    Ok(match lookup::find(store, eventid).await? {
        None | Some(FoundEvent::Unsaved(_)) => None,
        Some(FoundEvent::Taken(head)) => {
            lookup::load_run(store, &mut plans, *head, &[]).await?.job_view()
        }
        Some(FoundEvent::Waiting(row)) => {
            let event = lookup::incoming_event(store, &mut plans, row).await?;
            let params = match event.validated {
                Ok((plan, _)) if plan.root().job.is_none() => return Ok(None),
                Ok((_, request)) => request.into_params(),
                Err(_) => Params::new(),
            };
            let id = ExecutionId { instance: eventid.to_owned(), number: 1 };
            Some(vec![ExecutionView::blank(id, &event.nodemapid, params, BatchStatus::Starting)])
        }
    })
}

pub(crate) async fn lock_holders(store: &mut Store) -> Result<LockHolders> {
    let events = lookup::lock_holders(store, false).await?;
    Ok(LockHolders { events, limits: lookup::lock_limits(store).await? })
}

pub(crate) async fn view_context(store: &mut Store, with_tasks: bool) -> Result<ViewContext> {
    let now = store.read_clock().await?;
    let mut servers = store.live_servers().await?;
    let latest = store.heartbeat_time(&servers, now).await?;
    servers.retain(|row| latest - row.last_heartbeat < row.server.lease);
    let holder = store.lease().await?.holder;
    let has_leader = servers.iter().any(|row| Some(&row.server.id) == holder.as_ref());
    servers.retain(|row| row.server.role == Role::TaskServer);
    let claims = if with_tasks { store.claims().await? } else { Vec::new() };
    let event_waits = if claims.is_empty() { Vec::new() } else { store.open_event_waits().await? };
    let (wanted, locks, lists_params) = Default::default();
    Ok(ViewContext { claims, servers, has_leader, now, wanted, locks, event_waits, lists_params })
}

async fn waiting_view(
    store: &mut Store,
    plans: &mut Plans,
    row: EventRow,
    context: &ViewContext,
) -> Result<EventView> {
    let EventRow { waits_for_map, has_rectime, was_taken, is_behind, .. } = row;
    let event = lookup::incoming_event(store, plans, row).await?;
    let map = event.validated.as_ref().ok().map(|(plan, _)| plan.root());
    let deadline = event.since.zip(map).and_then(|(since, map)| map.deadline_from(since));
    let deadline = deadline.filter(|it| *it < Timestamp::NEVER);
    let waiting = match &event.validated {
        _ if was_taken => format!(
            "{NO_STATE}; `rowcall restart` runs all of it anew, and `rowcall abandon` closes it"
        ),
        _ if has_rectime => "it has a rectime, so no controller will take it".to_owned(),
        _ if is_behind => why_behind(store, &event.eventid).await?,
        Err(cause) => format!("it will be rejected: {cause}"),
        Ok((plan, request)) => match (request.runat, plan.maxparallel()) {
            (Some(runat), _) if runat > context.now => format!("its runat is {runat}"),
            _ if !context.has_leader => NO_LEADER.to_owned(),
            (_, Some(most)) if waits_for_map => {
                format!("its map's maxparallel of {most} is reached")
            }
            _ => format!(
                "the controller has not taken it yet: its capacity has no room for weight {}, or its log says why",
                request.weight
            ),
        },
    };
    let (plan, params) = event.validated.ok().map(|(plan, it)| (plan, it.into_params())).unzip();
    let view = EventView {
        eventid: event.eventid,
        nodemapid: event.nodemapid,
        waiting: Some(waiting),
        awaits_decision: was_taken,
        params: params.unwrap_or_default(),
        plan,
        deadline: deadline.map(Time),
        late: deadline.is_some_and(|it| it <= context.now),
        ..EventView::default()
    };
    Ok(view.with_concern())
}

/// Whether a `REFRESH` that was asked for is needed. A rejected event reads today's definitions anyway.
pub async fn needs_refresh(store: &mut Store, eventid: &str, asked: bool) -> Result<bool> {
    Ok(asked && store.event_status(eventid).await? != Some(EventStatus::Rejected))
}

/// Returns what a `RESTART` would run, after a `REFRESH` if `refresh` is set, or why it would be
/// refused. `unstored` has a plan to treat as if it were stored, and the system properties for it.
/// `local_undos` count as they would for a temporary leader.
pub async fn preview_restart(
    store: &mut Store,
    restart: &Command,
    refresh: bool,
    unstored: Option<(Plan, Params)>,
    local_undos: Undos,
) -> Result<Result<Vec<WorkAhead>, String>> {
    let undos = if has_leader(store).await? { Undos::new() } else { local_undos };
    let mut plans =
        unstored.map_or_else(Plans::default, |(plan, it)| Plans::new(it).assuming(plan));
    let refuse = |state: &str| Ok(Err(format!("{} {state}", quoted(&restart.eventid))));
    let head = match lookup::find(store, &restart.eventid).await? {
        None => return Ok(Err(lookup::unknown_event(&restart.eventid))),
        Some(FoundEvent::Waiting(_)) => return refuse("has not started"),
        Some(FoundEvent::Unsaved(_)) => return refuse("is running"),
        Some(FoundEvent::Taken(head)) => *head,
    };
    let restart = match ParsedCommand::parse(restart) {
        Ok(parsed) => parsed,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let refresh = needs_refresh(store, &head.eventid, refresh).await?;
    let mut run = lookup::load_run(store, &mut plans, head, &restart.scopes()).await?;
    let refresh = refresh.then(|| ParsedCommand::plain(Verb::Refresh));
    for command in refresh.iter().chain([&restart]) {
        let context =
            lookup::command_context(store, &mut plans, command, Some(&run), &undos).await?;
        let now = store.database().clock().now();
        if let Err(refusal) = apply_command(&mut run, command, context, now) {
            return Ok(Err(refusal));
        }
    }
    Ok(Ok(run.work_ahead()))
}

/// Lists the commands that an event of this status accepts, with a target or without one.
pub fn accepted_verbs(status: Option<EventStatus>, with_target: bool) -> Vec<Verb> {
    let fits = |verb: &Verb| {
        let mut command = ParsedCommand::plain(*verb);
        command.target = with_target.then(Vec::new);
        let for_waiting = matches!(verb, Verb::Suspend | Verb::Stop | Verb::Abandon);
        ParsedCommand::check_target(*verb, with_target).is_ok()
            && status.map_or(for_waiting, |it| command.check_status(it).is_ok())
    };
    Verb::ALL.iter().copied().filter(fits).collect()
}
