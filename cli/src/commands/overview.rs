//! `rowcall status` without an id: what needs a person, what runs or waits, and the latest.

use std::collections::HashSet;

use anyhow::Result;
use rowcall_common::text::shorten;
use rowcall_common::{NodeStatus, Text, Timestamp};
use rowcall_controller::inspect::{self, EventView, NodeView};
use rowcall_store::{Keep, Part, Store};
use serde_json::json;

use super::nodes::{all_nodes, cause, tally};
use super::status::word;
use crate::arguments::Status;
use crate::project::Project;
use crate::terminal::{self, columns, inline, json_time, local_time, note, print_json, print_line};

/// A backlog is counted only this far, which keeps the listing quick.
const COUNTED: u32 = 100_000;
const REMARK_BYTES: usize = 160;

struct Entry {
    view: EventView,
    remark: String,
    needs_a_person: bool,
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
        Self { view, remark, needs_a_person: head.keep == Some(Keep::Troubled) }
    }

    fn of_view(view: EventView) -> Self {
        let nodes = all_nodes(&view.nodes);
        let is_held = |node: &NodeView| {
            node.status == Some(NodeStatus::Held)
                || (node.status == Some(NodeStatus::Running) && !node.troubled.is_empty())
        };
        let held = nodes.iter().rfind(|node| is_held(node)).map(|node| {
            let target = node.troubled.first().map_or(&*node.path, |task| &task.target);
            format!("{target} is HELD: {}", cause(node).unwrap_or_default())
        });
        let place = |node: &&NodeView| {
            let why = node.waiting.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            format!("{} {}", node.path, tally(node)).trim_end().to_owned() + &why
        };
        let unserved = nodes.iter().find(|node| node.unserved).map(place);
        let at_work = view.nodes.iter().filter(|node| node.status == Some(NodeStatus::Running));
        let at_work: Vec<_> = at_work.take(3).map(|node| place(&node)).collect();
        let needs_a_person = held.is_some() || unserved.is_some();
        let remark = held.or(view.waiting.clone()).or(unserved);
        let remark = remark.or((!at_work.is_empty()).then(|| format!("at {}", at_work.join(", "))));
        Self { remark: remark.unwrap_or_default(), needs_a_person, view }
    }

    fn row(&self, now: Timestamp) -> [String; 6] {
        let view = &self.view;
        [
            format!("  {}", inline(&view.eventid)),
            inline(&view.nodemapid).into(),
            terminal::status(word(view)),
            view.start.map(local_time).unwrap_or_default(),
            view.start
                .map(|it| terminal::duration(view.end.unwrap_or(now) - it))
                .unwrap_or_default(),
            inline(&shorten(&self.remark, REMARK_BYTES)).into(),
        ]
    }
}

async fn inspected(store: &mut Store, ids: impl IntoIterator<Item = Text>) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for id in ids {
        entries.extend(inspect::event(store, &id).await?.map(Entry::of_view));
    }
    Ok(entries)
}

pub async fn overview(project: &Project, options: &Status) -> Result<()> {
    let (mut store, limit) = (project.open().await?, options.limit);
    let now = store.read_clock().await?;
    let (waiting, waiting_count) = store.untaken_events(limit, COUNTED).await?;
    let running_count = store.count_kept(Keep::Unfinished).await?;
    let troubled_count = store.count_kept(Keep::Troubled).await?;

    let mut seen = HashSet::new();
    let newest = store.kept_heads(Keep::Unfinished, limit).await?.into_iter();
    let ids = store.held_events(limit).await?.into_iter().chain(newest.map(|head| head.eventid));
    let ids: Vec<_> = ids.chain(waiting).filter(|id| seen.insert(id.clone())).collect();
    let (mut attention, active): (Vec<_>, Vec<_>) =
        inspected(&mut store, ids).await?.into_iter().partition(|entry| entry.needs_a_person);
    let unlisted_active = running_count + waiting_count - (attention.len() + active.len()) as i64;
    let troubled = store.kept_heads(Keep::Troubled, limit).await?;
    let unlisted_troubled = troubled_count - troubled.len() as i64;
    seen.extend(troubled.iter().map(|head| head.eventid.clone()));
    attention.extend(troubled.into_iter().map(Entry::of_head));
    let latest = store.latest_closed_heads(limit).await?.into_iter();
    let latest: Vec<_> =
        latest.filter(|it| !seen.contains(&it.eventid)).map(Entry::of_head).collect();

    let sections = [
        ("attention", "Needs a person", attention, unlisted_troubled),
        ("active", "Running or waiting", active, unlisted_active),
        ("latest", "Latest", latest, 0),
    ];
    if options.format.json {
        let entries = sections.iter().flat_map(|(list, _, entries, _)| {
            entries.iter().map(move |Entry { view, remark, .. }| {
                json!({
                    "list": list, "eventid": view.eventid, "nodemapid": view.nodemapid,
                    "status": word(view), "starttime": view.start.map(json_time),
                    "endtime": view.end.map(json_time), "remark": remark,
                })
            })
        });
        return print_json(&entries.collect::<Vec<_>>());
    }
    let rows: Vec<_> = sections.iter().flat_map(|it| &it.2).map(|entry| entry.row(now)).collect();
    if rows.is_empty() {
        note(format!("There are no events. Start one with: {}", project.command(&["run", "MAP"])));
        return Ok(());
    }
    let mut lines = columns(&rows).into_iter();
    let mut parts = Vec::new();
    for (_, title, entries, unlisted) in sections.iter().filter(|it| !it.2.is_empty() || it.3 > 0) {
        let mut part = vec![console::style(title).bold().to_string()];
        part.extend(lines.by_ref().take(entries.len()));
        let bound = if *unlisted + i64::from(limit) >= COUNTED.into() { "at least " } else { "" };
        part.extend(
            (*unlisted > 0).then(|| format!("  and {bound}{unlisted} more; --limit shows them")),
        );
        parts.push(part.join("\n"));
    }
    print_line(parts.join("\n\n"))
}
