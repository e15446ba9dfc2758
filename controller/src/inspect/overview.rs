//! All events at a glance: what needs a person, what runs or waits, and the latest.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use rowcall_common::exchange::ServerState;
use rowcall_common::{NodeStatus, Timestamp};
use rowcall_store::{Error, Keep, Part, Result, Store};

use super::{EventView, NodeView, surroundings, waiting_view};
use crate::engine::WalReplay;
use crate::lookup;
use crate::plan::Plans;

/// Far longer than `bt_runs` lags behind while a controller leads.
const JOURNAL_LAG: Duration = Duration::from_secs(3);

pub struct Overview {
    pub now: Timestamp,
    pub attention: Vec<Entry>,
    pub active: Vec<Entry>,
    /// Completed or abandoned.
    pub latest: Vec<Entry>,
    /// How many events are under way, how many have yet to be taken, and how many have ended badly.
    pub running: i64,
    pub waiting: i64,
    pub troubled: i64,
}

pub struct Entry {
    /// Only that of an event under way has nodes.
    pub view: EventView,
    pub remark: String,
    /// See [`EventView::concern`].
    pub concern: Option<&'static str>,
}

impl Entry {
    fn of_head(head: Part) -> Self {
        let summary = head.summary.as_ref();
        let view = EventView {
            eventid: head.eventid,
            nodemapid: summary.map(|it| it.nodemapid.clone()).unwrap_or_default(),
            status: summary.map(|it| it.status),
            start: Some(head.start),
            end: summary.and_then(|it| it.end),
            ..EventView::default()
        };
        let remark = summary.and_then(|it| it.message.as_deref()).unwrap_or_default().to_owned();
        Self { view, remark, concern: None }
    }

    pub(super) fn of_unreadable(head: Part, error: &Error) -> Self {
        let (run, remark) = (Some(head.run), error.to_string());
        let view = EventView {
            is_unreadable: true,
            run,
            message: Some(remark.as_str().into()),
            ..Self::of_head(head).view
        };
        Self { view, remark, concern: None }
    }

    fn of_view(view: EventView) -> Self {
        let nodes = view.all_nodes();
        let held = nodes.iter().rfind(|node| node.is_held()).map(|node| {
            format!("{} is HELD: {}", node.first_target(), node.cause().unwrap_or_default())
        });
        let place = |node: &&NodeView| {
            let why = node.waiting.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            format!("{} {}", node.path, node.tally()).trim_end().to_owned() + &why
        };
        let unserved = nodes.iter().find(|node| node.unserved).map(place);
        let at_work = view.nodes.iter().filter(|node| node.status == Some(NodeStatus::Running));
        let at_work: Vec<_> = at_work.take(3).map(|node| place(&node)).collect();
        let loss = view.message.as_deref().filter(|_| view.awaits_decision).map(String::from);
        let remark = loss.or(held).or(view.waiting.clone()).or(unserved);
        let remark = remark.or((!at_work.is_empty()).then(|| format!("at {}", at_work.join(", "))));
        Self { remark: remark.unwrap_or_default(), concern: view.concern(), view }
    }
}

/// Each list has up to `limit` events of each sort, and each count ends at `counted`.
pub async fn overview(store: &mut Store, limit: u32, counted: u32) -> Result<Overview> {
    let (untaken, waiting) = store.untaken_events(limit, counted).await?;
    let running = store.count_kept(Keep::Unfinished, counted).await?;
    let troubled = store.count_kept(Keep::Troubled, counted).await?;

    let mut heads = Vec::new();
    for stuck in store.stuck_events(limit).await? {
        heads.extend(store.head(&stuck.eventid).await?);
    }
    heads.extend(store.kept_heads(Keep::Unfinished, limit).await?);
    let listed = heads.len();
    let around = surroundings(store, running > 0).await?;
    let serving = around
        .servers
        .iter()
        .filter(|row| row.state == ServerState::Live && row.server.only_event.is_none());
    let served: HashSet<_> = serving.flat_map(|row| row.server.catalog.keys()).collect();
    let ready = store.ready_runs().await?.into_iter().filter(|(name, _)| !served.contains(name));
    let unserved: BTreeSet<_> = ready.flat_map(|(_, runs)| runs).collect();
    for run in unserved.into_iter().take(limit as usize) {
        heads.extend(store.unfinished_heads(run - 1, 1).await?);
    }

    let (mut plans, mut seen, mut entries) = (Plans::default(), HashSet::new(), Vec::new());
    for (index, head) in heads.into_iter().enumerate() {
        if !seen.insert(head.eventid.clone()) {
            continue;
        }
        let entry = match lookup::load_run(store, &mut plans, head.clone(), &[]).await {
            Err(error) if error.is_unreadable() => Entry::of_unreadable(head, &error),
            run => Entry::of_view(run?.view(&around)),
        };
        entries.extend((index < listed || entry.concern.is_some()).then_some(entry));
    }
    for eventid in untaken.into_iter().filter(|id| seen.insert(id.clone())) {
        if let Some(row) = store.event(&eventid).await?.filter(|row| row.waiting) {
            entries.push(Entry::of_view(waiting_view(store, &mut plans, row, &around).await?));
        }
    }
    // Under load, the latest events are only in the journal.
    let mut stateless = store.latest_events_without_runs(around.now - JOURNAL_LAG).await?;
    if !stateless.is_empty() {
        let replay = WalReplay::read(store.journal().await?, None);
        let journalled: HashSet<_> = replay.unsaved_starts().map(|(_, it)| &it.eventid).collect();
        stateless.retain(|eventid| !journalled.contains(eventid));
    }
    for eventid in stateless.into_iter().filter(|id| seen.insert(id.clone())).take(limit as usize) {
        if let Some(lookup::FoundEvent::Waiting(row)) = lookup::find(store, &eventid).await? {
            entries.push(Entry::of_view(waiting_view(store, &mut plans, row, &around).await?));
        }
    }
    let (mut attention, active): (Vec<_>, _) =
        entries.into_iter().partition(|it| it.concern.is_some());
    let mut unseen = |heads: Vec<Part>| -> Vec<_> {
        heads.into_iter().filter(|it| seen.insert(it.eventid.clone())).map(Entry::of_head).collect()
    };
    attention.extend(unseen(store.kept_heads(Keep::Troubled, limit).await?));
    let latest = unseen(store.latest_closed_heads(limit).await?);
    Ok(Overview { now: around.now, attention, active, latest, running, waiting, troubled })
}
