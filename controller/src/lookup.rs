//! Loading events and runs from the database, for the leader and for clients.

use rowcall_common::load::Undos;
use rowcall_common::operator::Verb;
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, RunId, Text};
use rowcall_store::{Error, EventRow, Result, RunPart, Store};
use rustc_hash::FxHashMap;

use crate::columns;
use crate::engine::{CommandContext, IncomingEvent, WalReplay};
use crate::plan::Plans;
use crate::run::{HeldLocks, ParsedCommand, Run, StoredHead};
use crate::schedule::restart_must_wait;

/// Where the state of an event was found.
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum FoundEvent {
    Waiting(EventRow),
    Taken(Box<RunPart>),
    /// The event was taken so recently that only the write-ahead log has it.
    Unsaved(Box<Run>),
}

pub(crate) fn unknown_event(eventid: &str) -> String {
    format!("there is no event {}", quoted(eventid))
}

pub(crate) async fn find(store: &mut Store, eventid: &str) -> Result<Option<FoundEvent>> {
    // In this order, an event that is taken in between is still found.
    let row = store.event(eventid).await?;
    let is_taken = row.as_ref().is_some_and(|row| !row.waiting);
    let may_be_unsaved = is_taken && store.event_status(eventid).await?.is_none();
    let rows = if may_be_unsaved { store.wal_rows().await? } else { Vec::new() };
    let mut replay = WalReplay::read(rows, None);
    let head = store.head(eventid).await?;
    let unsaved =
        replay.unsaved_starts().filter(|(_, it)| it.eventid == eventid).map(|(run, _)| run).last();
    if let Some(run) = unsaved.filter(|run| head.as_ref().is_none_or(|head| head.run < *run)) {
        let run = unsaved_run(store, &mut Plans::default(), &mut replay, run).await?;
        return Ok(Some(FoundEvent::Unsaved(Box::new(run))));
    }
    let has_ended = |head: &RunPart| head.summary.as_ref().is_some_and(|it| it.status.has_ended());
    Ok(match (row, head) {
        // The event's row may have been deleted and inserted again.
        (Some(row), Some(head)) if row.waiting && has_ended(&head) => {
            let again = store.event(eventid).await?.filter(|row| row.waiting);
            Some(again.map_or(FoundEvent::Taken(Box::new(head)), FoundEvent::Waiting))
        }
        (_, Some(head)) => Some(FoundEvent::Taken(Box::new(head))),
        (row, None) => row.map(FoundEvent::Waiting),
    })
}

pub(crate) fn damaged_wal(cause: String) -> Error {
    Error::Damaged { table: "bt_journal", cause }
}

pub(crate) async fn unsaved_run(
    store: &mut Store,
    plans: &mut Plans,
    replay: &mut WalReplay,
    run: RunId,
) -> Result<Run> {
    let run_start = replay.run_start(run).map_err(damaged_wal)?;
    let plan = plans.stored(store, &run_start.planid, &run_start.eventid).await?;
    replay.unsaved_run(run, plan).map_err(damaged_wal)
}

pub(crate) async fn incoming_event(
    store: &mut Store,
    plans: &mut Plans,
    mut row: EventRow,
) -> Result<IncomingEvent> {
    store.event_params(&mut row).await?;
    let plan = plans.current(store, &map_of(&row)).await?;
    Ok(IncomingEvent::new(row, &plan))
}

pub(crate) fn map_of(row: &EventRow) -> Text {
    text::clean(row.nodemapid.trim()).into()
}

fn damaged(eventid: &str, cause: String) -> Error {
    Error::Damaged { table: "bt_runs", cause: format!("event {}: {cause}", quoted(eventid)) }
}

/// Loads a run, with those of its completed scopes that have these paths.
pub(crate) async fn load_run(
    store: &mut Store,
    plans: &mut Plans,
    mut head: RunPart,
    scopes: &[String],
) -> Result<Run> {
    let mut parts = Vec::new();
    if StoredHead::has_more_parts(&head) {
        parts = store.open_parts(head.run).await?;
        // Use the head that was read together with the parts, since only it matches them.
        if let Some(position) = parts.iter().position(|part| part.number == 0) {
            head = parts.swap_remove(position);
        }
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        parts.extend(store.closed_parts(head.run, &scopes).await?);
    }
    assemble(store, plans, head, parts).await
}

pub(crate) async fn assemble(
    store: &mut Store,
    plans: &mut Plans,
    head: RunPart,
    parts: Vec<RunPart>,
) -> Result<Run> {
    let eventid = head.eventid.clone();
    rowcall_store::StoredFormat::RUN.check_json(head.state.as_deref().unwrap_or_default())?;
    let stored = StoredHead::read(head).map_err(|cause| damaged(&eventid, cause))?;
    let plan = match stored.planid() {
        Some(planid) => Some(plans.stored(store, planid, &eventid).await?),
        None => None,
    };
    stored.into_run(plan, parts).map_err(|cause| damaged(&eventid, cause))
}

/// The run of an event that has been taken, with those of its completed scopes that have these paths.
pub(crate) async fn taken_run(
    store: &mut Store,
    plans: &mut Plans,
    eventid: &str,
    scopes: &[String],
) -> Result<Option<Run>> {
    let Some(head) = store.head(eventid).await? else { return Ok(None) };
    match load_run(store, plans, head, scopes).await {
        Err(error) if error.is_unreadable() => Ok(None),
        run => run.map(Some),
    }
}

/// How many holders each lock of `bt_locks` may have. A faulty row counts as none.
pub(crate) async fn lock_limits(store: &mut Store) -> Result<FxHashMap<Text, u32>> {
    let limit = |row: rowcall_common::definitions::LockRow| {
        Some((row.lockid.trim().into(), columns::count("holders", &row.holders).ok()??))
    };
    Ok(store.locks().await?.into_iter().filter_map(limit).collect())
}

/// The run, the id and the locks of each event that keeps some from others.
pub(crate) async fn lock_holders(
    store: &mut Store,
    only_ended: bool,
) -> Result<Vec<(RunId, Text, Vec<HeldLocks>)>> {
    let holder = |head: RunPart| {
        Some((head.run, head.eventid.clone(), StoredHead::read(head).ok()?.into_held_locks()))
    };
    Ok(store.heads_with_locks(only_ended).await?.into_iter().filter_map(holder).collect())
}

/// What a `REFRESH` or `RESTART` needs to know about an event that has ended. `local_undos` are
/// those of this host's task files, which count where no live server has the definition.
pub(crate) async fn command_context(
    store: &mut Store,
    plans: &mut Plans,
    command: &ParsedCommand,
    ended: Option<&Run>,
    local_undos: &Undos,
) -> Result<CommandContext> {
    let mut context = CommandContext::default();
    let Some(run) = ended else { return Ok(context) };
    if command.verb == Verb::Refresh {
        context.current_plan = Some(plans.current(store, &run.plan.root().id).await?);
    } else if command.verb == Verb::Restart {
        if run.status == EventStatus::Rejected
            && let Some(row) = store.event(&run.identity.eventid).await?
        {
            context.current_row = Some(incoming_event(store, plans, row).await?);
        }
        context.is_behind = restart_must_wait(store, &run.identity.eventid).await?;
        context.undos = local_undos.clone();
        context.undos.extend(served_undos(store).await?);
    }
    let drops_scopes = command.verb == Verb::Refresh || !command.scopes().is_empty();
    if drops_scopes && run.may_have_closed_loads() {
        context.loads = Some(whole_run(store, plans, run).await?.loads());
    }
    Ok(context)
}

/// What the live servers declare. Where they differ, one has just been given a declaration and the
/// other is about to go. A server that cannot undo a load fails its task, and writes nothing.
async fn served_undos(store: &mut Store) -> Result<Undos> {
    let (mut undos, now) = (Undos::new(), store.database().clock().now());
    let mut servers = store.live_servers().await?;
    servers.retain(|row| now - row.last_heartbeat < row.server.lease);
    for (name, declaration) in servers.into_iter().flat_map(|row| row.server.undos) {
        let known = undos.entry(name).or_default();
        *known = declaration.max(std::mem::take(known));
    }
    Ok(undos)
}

/// A copy of a stored run with all its completed scopes, which is only to be looked at.
async fn whole_run(store: &mut Store, plans: &mut Plans, run: &Run) -> Result<Run> {
    let mut parts = store.open_parts(run.identity.id).await?;
    let head = parts.iter().position(|part| part.number == 0).map(|it| parts.swap_remove(it));
    let head = head.ok_or_else(|| damaged(&run.identity.eventid, "its head is gone".to_owned()))?;
    parts.extend(store.all_closed_parts(run.identity.id).await?);
    assemble(store, plans, head, parts).await
}
