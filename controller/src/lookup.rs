//! Fetching from the database what the pure core asks for.

use rowcall_common::operator::Verb;
use rowcall_common::task::Task;
use rowcall_common::text::{self, quoted};
use rowcall_common::{EventStatus, RunId};
use rowcall_store::{Error, EventRow, Part, Result, Store};

use crate::engine::{CommandContext, IncomingEvent, WalReplay};
use crate::plan::Plans;
use crate::run::{ParsedCommand, Run, StoredHead};

/// An event, by its id.
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub(crate) enum FoundEvent {
    Waiting(EventRow),
    Taken(Box<Part>),
    /// It has been taken so lately that only the journal has it.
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
    let rows = if may_be_unsaved { store.journal().await? } else { Vec::new() };
    let mut replay = WalReplay::read(rows, None);
    let head = store.head(eventid).await?;
    let unsaved =
        replay.unsaved_starts().filter(|(_, it)| it.eventid == eventid).map(|(run, _)| run).last();
    if let Some(run) = unsaved.filter(|run| head.as_ref().is_none_or(|head| head.run < *run)) {
        let run = unsaved_run(store, &mut Plans::default(), &mut replay, run).await?;
        return Ok(Some(FoundEvent::Unsaved(Box::new(run))));
    }
    let has_ended = |head: &Part| head.summary.as_ref().is_some_and(|it| it.status.has_ended());
    Ok(match (row, head) {
        // Its row was deleted and inserted again.
        (Some(row), Some(head)) if row.waiting && has_ended(&head) => {
            let again = store.event(eventid).await?.filter(|row| row.waiting);
            Some(again.map_or(FoundEvent::Taken(Box::new(head)), FoundEvent::Waiting))
        }
        (_, Some(head)) => Some(FoundEvent::Taken(Box::new(head))),
        (row, None) => row.map(FoundEvent::Waiting),
    })
}

pub(crate) fn unreadable_journal(cause: String) -> Error {
    Error::Damaged { table: "bt_journal", cause }
}

pub(crate) async fn unsaved_run(
    store: &mut Store,
    plans: &mut Plans,
    replay: &mut WalReplay,
    run: RunId,
) -> Result<Run> {
    let beginning = replay.beginning(run).map_err(unreadable_journal)?;
    let plan = plans.stored(store, &beginning.planid, &beginning.eventid).await?;
    replay.unsaved_run(run, plan).map_err(unreadable_journal)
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

pub(crate) fn map_of(row: &EventRow) -> rowcall_common::Text {
    text::clean(row.nodemapid.trim()).into()
}

fn damaged(eventid: &str, cause: String) -> Error {
    Error::Damaged { table: "bt_runs", cause: format!("event {}: {cause}", quoted(eventid)) }
}

/// Loads a run, with those of its completed scopes that have these paths.
pub(crate) async fn load_run(
    store: &mut Store,
    plans: &mut Plans,
    mut head: Part,
    scopes: &[String],
) -> Result<Run> {
    let mut parts = Vec::new();
    if StoredHead::has_more_parts(&head) {
        parts = store.open_parts(head.run).await?;
        // The head that was read with them is the one that matches them.
        if let Some(position) = parts.iter().position(|part| part.number == 0) {
            head = parts.swap_remove(position);
        }
        parts.extend(
            store
                .closed_parts(head.run, &scopes.iter().map(String::as_str).collect::<Vec<_>>())
                .await?,
        );
    }
    assemble(store, plans, head, parts).await
}

pub(crate) async fn assemble(
    store: &mut Store,
    plans: &mut Plans,
    head: Part,
    parts: Vec<Part>,
) -> Result<Run> {
    let eventid = head.eventid.clone();
    rowcall_store::Format::RUN.check_json(head.state.as_deref().unwrap_or_default())?;
    let stored = StoredHead::read(head).map_err(|cause| damaged(&eventid, cause))?;
    let plan = match stored.planid() {
        Some(planid) => Some(plans.stored(store, planid, &eventid).await?),
        None => None,
    };
    stored.into_run(plan, parts).map_err(|cause| damaged(&eventid, cause))
}

/// `ended` is the event, unless the engine has it or it is still waiting.
pub(crate) async fn command_context(
    store: &mut Store,
    plans: &mut Plans,
    order: &ParsedCommand,
    ended: Option<&Run>,
) -> Result<CommandContext> {
    let mut facts = CommandContext::default();
    match (order.verb, ended) {
        (Verb::Kill | Verb::Skip | Verb::Abandon, None) => {
            let claims = store.claims().await?;
            let servers = store.live_servers().await?;
            for claim in &claims {
                // A task that only waits may be skipped as if it had not begun.
                let server = servers
                    .iter()
                    .find(|row| row.server.id == claim.serverid && order.verb == Verb::Skip);
                let is_at_work = |task: &&Task| {
                    server.is_none_or(|row| !row.server.weightless.contains(&task.work.name))
                };
                facts.running.extend(claim.tasks.iter().filter(is_at_work).map(Task::id));
            }
            facts.running.sort_unstable();
        }
        (Verb::Refresh, Some(run)) => {
            facts.today = Some(plans.current(store, &run.plan.root().id).await?)
        }
        (Verb::Restart, Some(run)) if run.status == EventStatus::Rejected => {
            if let Some(row) = store.event(&run.identity.eventid).await? {
                facts.mended = Some(incoming_event(store, plans, row).await?);
            }
        }
        _ => {}
    }
    if let Some(run) = ended.filter(|_| order.verb == Verb::Restart) {
        facts.is_behind = crate::schedule::restart_must_wait(store, &run.identity.eventid).await?;
    }
    Ok(facts)
}
