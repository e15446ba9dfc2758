//! All events at a glance: what needs a person, what runs or waits, and the latest.

use std::collections::HashSet;

use rowcall_common::NodeStatus;
use rowcall_controller::inspect::{EventView, NodeView, head_view, unfinished_events};
use rowcall_store::{LiveStatus, Result, RunPart, Store};

use crate::json::{EventLine, EventLists, Time};

/// Each list has up to `limit` events of each sort, and each count stops at `counted`.
pub async fn overview(store: &mut Store, limit: u32, counted: u32) -> Result<EventLists> {
    let (untaken, waiting) = store.untaken_events(limit, counted).await?;
    let running = store.count_live(LiveStatus::Unfinished, counted).await?;
    let ended_badly = store.count_live(LiveStatus::NeedsOperator, counted).await?;
    let views = unfinished_events(store, untaken, limit).await?;
    let mut seen: HashSet<_> = views.iter().map(|view| view.eventid.clone()).collect();
    let (mut attention, active): (Vec<_>, _) =
        views.into_iter().map(line).partition(|it| it.concern.is_some());
    let mut unseen = |heads: Vec<RunPart>| -> Vec<_> {
        heads
            .into_iter()
            .filter(|it| seen.insert(it.eventid.clone()))
            .map(head_view)
            .map(line)
            .collect()
    };
    attention.extend(unseen(store.live_heads(LiveStatus::NeedsOperator, limit).await?));
    let latest = unseen(store.latest_closed_heads(limit).await?);
    let now = Time(store.database().clock().now());
    Ok(EventLists { now, attention, active, latest, running, waiting, ended_badly })
}

fn line(view: EventView) -> EventLine {
    let share = |node: &NodeView| match node.status {
        Some(status) if status.ended_well() => 1.0,
        _ => f64::from(node.done) / f64::from(node.total.max(1)),
    };
    let steps = view.nodes.len() as f64;
    EventLine {
        status: view.status_name(),
        starttime: view.starttime,
        endtime: view.endtime,
        remark: remark(&view).unwrap_or_default(),
        concern: view.concern,
        share_done: (steps > 0.0).then(|| view.nodes.iter().map(share).sum::<f64>() / steps),
        late: view.late,
        eventid: view.eventid,
        nodemapid: view.nodemapid,
    }
}

/// Says why the event ended badly, why it waits, or where it is.
fn remark(view: &EventView) -> Option<String> {
    let nodes = view.all_nodes();
    let held = nodes.iter().rfind(|node| node.is_held()).map(|node| {
        format!("{} is HELD: {}", node.first_target(), node.cause().unwrap_or_default())
    });
    let describe = |node: &NodeView| {
        let why = node.waiting.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        format!("{} {}", node.path, node.counts()).trim_end().to_owned() + &why
    };
    let unserved = nodes.iter().copied().find(|node| node.unserved).map(describe);
    let running = view.nodes.iter().filter(|node| node.status == Some(NodeStatus::Running));
    let running: Vec<_> = running.take(3).map(describe).collect();
    let has_only_head = view.execution.is_none();
    let message = view.message.as_deref().filter(|_| view.awaits_decision || has_only_head);
    let remark = message.map(String::from).or(held).or(view.waiting.clone()).or(unserved);
    remark.or((!running.is_empty()).then(|| format!("at {}", running.join(", "))))
}
