use anyhow::Result;
use rowcall_client::json::{Dropped, Schedule};
use rowcall_client::{Client, inspect, switch_schedule};
use rowcall_common::Params;

use crate::arguments::SchedulesArgs;
use crate::terminal::{self, columns, count, inline, note, print_json, print_line};

pub async fn schedules(client: &Client, options: &SchedulesArgs) -> Result<()> {
    let (mut store, only) = (client.open().await?, options.schedule.as_deref());
    if let Some(id) = only.filter(|_| options.enable || options.disable) {
        switch_schedule(&mut store, id, options.enable).await?;
    }
    let upcoming = options.next.unwrap_or(if only.is_some() { 5 } else { 1 });
    match &inspect::schedules(&mut store, only, upcoming.into()).await?[..] {
        [view] if options.format.json && only.is_some() => print_json(view),
        views if options.format.json => print_json(&views),
        [view] if only.is_some() => print_line(detail(view)),
        [] => {
            note(
                "There are no schedules. Write one as [schedules.NAME] in a map file, and apply it.",
            );
            Ok(())
        }
        views => print_line(list(views)),
    }
}

/// Formats a firing's business date, for people.
pub fn dates(params: &Params) -> String {
    let value = |name| params.get(name).map_or("", |it| it.as_str());
    let month_end = if value("month_end") == "yes" { ", month end" } else { "" };
    format!("bizdate {}{month_end}", value("bizdate"))
}

fn firings(view: &Schedule) -> impl Iterator<Item = String> {
    view.local_times.iter().zip(&view.next).map(|(time, next)| {
        let time = time.format("%a %Y-%m-%d %H:%M:%S");
        format!("{time} {}, {}", inline(&view.timezone), dates(next))
    })
}

fn blocked(view: &Schedule) -> Option<String> {
    let queued = (view.queued > 0).then(|| format!("{} queued", count(view.queued, "firing")));
    let parts: Vec<_> = queued.into_iter().chain(view.blocked.clone()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

fn list(views: &[Schedule]) -> String {
    let mut table = vec![["SCHEDULE", "MAP", "STATE", "LAST", "NEXT", ""].map(String::from)];
    for view in views {
        let mut next = firings(view).filter(|_| view.enabled);
        let remark = view.fault.clone().or(blocked(view)).or(view.note.clone());
        table.push([
            inline(&view.scheduleid).into(),
            inline(&view.nodemapid).into(),
            terminal::status(view.state),
            view.last.as_ref().map(|it| terminal::status(it.status)).unwrap_or_default(),
            next.next().unwrap_or_default(),
            inline(&remark.unwrap_or_default()).into(),
        ]);
        table.extend(next.map(|next| ["", "", "", "", &next, ""].map(String::from)));
    }
    columns(&table).join("\n")
}

fn detail(view: &Schedule) -> String {
    let cells = [
        ("map", &*view.nodemapid),
        ("cron", &view.cron),
        ("timezone", if view.has_timezone { &*view.timezone } else { "" }),
        ("calendar", &view.calendar),
        ("dayrule", &view.dayrule),
        ("day_starts", &view.day_starts),
        ("from", &view.from),
        ("until", &view.until),
        ("misfire", &view.misfire),
        ("overlap", &view.overlap),
        ("params", &view.params),
    ];
    let dropped = |it: &Dropped| match it.count {
        1 => format!("{}: {}", it.first, it.reason),
        count => format!("{count} from {} to {}: {}", it.first, it.last, it.reason),
    };
    let mut facts = cells.map(|(label, cell)| (label, vec![cell.to_string()])).to_vec();
    facts.extend([
        ("fault", Vec::from_iter(view.fault.clone())),
        ("last", view.last.iter().map(|it| format!("{} {}", it.eventid, it.status)).collect()),
        ("blocked", Vec::from_iter(blocked(view))),
        ("dropped", view.dropped.iter().map(dropped).collect()),
        (if view.enabled { "next" } else { "if enabled" }, firings(view).collect()),
        ("note", Vec::from_iter(view.note.clone())),
    ]);
    terminal::fact_sheet(&view.scheduleid, view.state, &facts)
}
