//! `rowcall status` without an id: what needs a person, what runs or waits, and the latest; or
//! the events that a search finds.

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{Local, NaiveDate};
use rowcall_client::json::{EventLine, EventLists};
use rowcall_client::{Client, inspect};
use rowcall_common::Timestamp;
use rowcall_common::text::shorten;
use rowcall_store::EventFilter;

use crate::arguments::StatusArgs;
use crate::terminal::{self, columns, inline, local_time, note, print_json, print_line};

/// A backlog is counted only this far, which keeps the listing quick.
const COUNTED: u32 = 100_000;
const REMARK_BYTES: usize = 160;
const PAGE_TIME: Duration = Duration::from_secs(60);

fn row(event: &EventLine, now: Timestamp) -> [String; 6] {
    let late = if event.late && event.concern.is_some() { "past its deadline; " } else { "" };
    [
        format!("  {}", inline(&event.eventid)),
        inline(&event.nodemapid).into(),
        terminal::status(event.status),
        event.starttime.map(local_time).unwrap_or_default(),
        terminal::elapsed(event.starttime, event.endtime, now),
        format!("{late}{}", inline(&shorten(&event.remark, REMARK_BYTES))),
    ]
}

impl StatusArgs {
    pub fn is_search(&self) -> bool {
        self.map.is_some() || !self.params.is_empty() || self.on.is_some()
    }
}

/// Lists the events that have a map, some parameters or a day.
pub async fn search(client: &Client, options: &StatusArgs) -> Result<()> {
    let mut store = client.open().await?;
    let midnight = |day: NaiveDate| {
        // Where the clocks skip midnight, the day begins at the first hour that there is.
        let first =
            (0..24).find_map(|it| day.and_hms_opt(it, 0, 0)?.and_local_timezone(Local).earliest());
        first.map(|it| Timestamp(it.timestamp_micros()))
    };
    let filter = EventFilter {
        nodemapid: options.map.as_ref().map(|it| it.trim().to_owned()),
        params: options.params.iter().cloned().collect(),
        from: options.on.and_then(midnight),
        until: options.on.and_then(|day| midnight(day.succ_opt()?)),
        ..EventFilter::default()
    };
    let (limit, mut events, mut before) = (options.limit as usize, Vec::new(), None);
    while events.len() <= limit {
        let (left, deadline) = (limit + 1 - events.len(), Instant::now() + PAGE_TIME);
        let page = inspect::find_events(&mut store, &filter, before, left, deadline).await?;
        events.extend(page.items.into_iter().map(EventLine::from));
        let Some(next) = page.next else { break };
        before = Some(next);
    }
    if let Some(map) = filter.nodemapid.filter(|_| events.is_empty())
        && !store.has_map(&map).await?
    {
        return Err(rowcall_client::no_such_map(&mut store, &map).await.into());
    }
    let has_more = events.len() > limit;
    events.truncate(limit);
    let now = client.database.clock().now();
    if options.format.json {
        print_json(&events)?;
    } else if events.is_empty() {
        note("No such event has started.");
    } else {
        print_line(columns(&events.iter().map(|it| row(it, now)).collect::<Vec<_>>()).join("\n"))?;
    }
    if has_more {
        note("There are older ones too; --limit shows them.");
    }
    Ok(())
}

pub async fn overview(client: &Client, options: &StatusArgs) -> Result<()> {
    let (mut store, limit) = (client.open().await?, options.limit);
    let EventLists { now, attention, active, latest, running, waiting, ended_badly } =
        inspect::overview(&mut store, limit, COUNTED).await?;
    let concerning = attention.iter().filter(|event| event.concern.is_some()).count();
    let unlisted_active = running + waiting - (concerning + active.len()) as i64;
    let unlisted_ended_badly = ended_badly - (attention.len() - concerning) as i64;

    let sections = [
        ("attention", "Needs a person", attention, unlisted_ended_badly),
        ("active", "Running or waiting", active, unlisted_active),
        ("latest", "Latest", latest, 0),
    ];
    if options.format.json {
        let mut all = Vec::new();
        for (list, _, events, _) in &sections {
            for event in events {
                let mut line = serde_json::to_value(event)?;
                line["list"] = (*list).into();
                all.push(line);
            }
        }
        return print_json(&all);
    }
    let rows: Vec<_> =
        sections.iter().flat_map(|it| &it.2).map(|event| row(event, now.0)).collect();
    if rows.is_empty() {
        note(format!(
            "There are no events. Start one with: {}",
            terminal::suggested_command(&["run", "MAP"])
        ));
        return Ok(());
    }
    let mut lines = columns(&rows).into_iter();
    let mut parts = Vec::new();
    for (_, title, events, unlisted) in sections.iter().filter(|it| !it.2.is_empty() || it.3 > 0) {
        let mut part = vec![console::style(title).bold().to_string()];
        part.extend(lines.by_ref().take(events.len()));
        let bound = if *unlisted + i64::from(limit) >= COUNTED.into() { "at least " } else { "" };
        part.extend(
            (*unlisted > 0).then(|| format!("  and {bound}{unlisted} more; --limit shows them")),
        );
        parts.push(part.join("\n"));
    }
    print_line(parts.join("\n\n"))
}
