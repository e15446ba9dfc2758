//! `rowcall schedules`.

use anyhow::{Result, anyhow};
use rowcall_client::inspect::{self, ScheduleView, Upcoming};
use rowcall_client::{Client, json, switch_schedule};
use rowcall_common::Params;
use rowcall_store::Firings;

use crate::arguments::Schedules;
use crate::terminal::{self, columns, count, inline, note, print_json, print_line};

pub async fn schedules(client: &Client, options: &Schedules) -> Result<()> {
    let (mut store, only) = (client.open().await?, options.schedule.as_deref());
    if let Some(id) = only.filter(|_| options.enable || options.disable) {
        switch_schedule(&mut store, id, options.enable).await?;
    }
    let upcoming = options.next.unwrap_or(if only.is_some() { 5 } else { 1 });
    let views = inspect::schedules(&mut store, only, upcoming.into())
        .await?
        .map_err(|cause| anyhow!(cause))?;
    match views.as_slice() {
        [view] if options.format.json && only.is_some() => print_json(&json::Schedule::from(view)),
        _ if options.format.json => {
            print_json(&views.iter().map(json::Schedule::from).collect::<Vec<_>>())
        }
        [view] if only.is_some() => print_line(detail(view)),
        [] => {
            note(
                "There are no schedules. Write one as [schedules.NAME] in a map file, and apply it.",
            );
            Ok(())
        }
        _ => print_line(list(&views)),
    }
}

/// Formats a firing's business date, for people.
pub fn dates(params: &Params) -> String {
    let value = |name| params.get(name).map_or("", |it| it.as_str());
    let month_end = if value("month_end") == "yes" { ", month end" } else { "" };
    format!("bizdate {}{month_end}", value("bizdate"))
}

fn firing(view: &ScheduleView, next: &Upcoming) -> String {
    let time = next.local.format("%a %Y-%m-%d %H:%M:%S");
    format!("{time} {}, {}", inline(view.zone()), dates(&next.dates))
}

fn blocked(view: &ScheduleView) -> Option<String> {
    let queued = (view.queued > 0).then(|| format!("{} queued", count(view.queued, "firing")));
    let parts: Vec<_> = queued.into_iter().chain(view.blocked.clone()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

fn list(views: &[ScheduleView]) -> String {
    let mut table = vec![["SCHEDULE", "MAP", "STATE", "LAST", "NEXT", ""].map(String::from)];
    for view in views {
        let mut next = view.next.iter().filter(|_| view.enabled).map(|next| firing(view, next));
        let remark = view.fault.clone().or(blocked(view)).or(view.note.clone());
        table.push([
            inline(&view.row.scheduleid).into(),
            inline(&view.row.nodemapid).into(),
            terminal::status(view.state()),
            view.last.as_ref().map(|(_, word)| terminal::status(word)).unwrap_or_default(),
            next.next().unwrap_or_default(),
            inline(&remark.unwrap_or_default()).into(),
        ]);
        table.extend(next.map(|next| ["", "", "", "", &next, ""].map(String::from)));
    }
    columns(&table).join("\n")
}

fn detail(view: &ScheduleView) -> String {
    let row = &view.row;
    let cells = [
        ("map", &row.nodemapid),
        ("cron", &row.cron),
        ("timezone", &row.timezone),
        ("calendar", &row.calendar),
        ("dayrule", &row.dayrule),
        ("misfire", &row.misfire),
        ("overlap", &row.overlap),
        ("params", &row.params),
    ];
    let dropped = |it: &Firings| match it.count {
        1 => format!("{}: {}", it.first, it.reason),
        count => format!("{count} from {} to {}: {}", it.first, it.last, it.reason),
    };
    let next = view.next.iter().map(|next| firing(view, next)).collect();
    let mut facts = cells.map(|(label, cell)| (label, vec![cell.to_string()])).to_vec();
    facts.extend([
        ("fault", Vec::from_iter(view.fault.clone())),
        ("last", view.last.iter().map(|(eventid, word)| format!("{eventid} {word}")).collect()),
        ("blocked", Vec::from_iter(blocked(view))),
        ("dropped", view.dropped.iter().map(dropped).collect()),
        (if view.enabled { "next" } else { "if enabled" }, next),
        ("note", Vec::from_iter(view.note.clone())),
    ]);
    terminal::fact_sheet(&row.scheduleid, view.state(), &facts)
}
