//! `rowcall schedules`.

use anyhow::{Result, anyhow};
use rowcall_common::Params;
use rowcall_controller::inspect::{self, ScheduleView, Upcoming, wire};
use rowcall_store::Firings;

use crate::arguments::Schedules;
use crate::project::Project;
use crate::terminal::{self, columns, count, inline, note, print_json, print_line};

pub async fn schedules(project: &Project, options: &Schedules) -> Result<()> {
    let (mut store, only) = (project.open().await?, options.schedule.as_deref());
    if let Some(id) = only.filter(|_| options.enable || options.disable) {
        store.switch_schedule(id, options.enable).await.map_err(|error| {
            crate::project::MayBeStored::or_failed(error, "the switch", "it is harmless to repeat")
        })?;
    }
    let upcoming = options.next.unwrap_or(if only.is_some() { 5 } else { 1 });
    let views = inspect::schedules(&mut store, only, upcoming.into())
        .await?
        .map_err(|cause| anyhow!(cause))?;
    match views.as_slice() {
        [view] if options.format.json && only.is_some() => print_json(&wire::Schedule::from(view)),
        _ if options.format.json => {
            print_json(&views.iter().map(wire::Schedule::from).collect::<Vec<_>>())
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

/// A firing's business date, for people.
pub fn dates(params: &Params) -> String {
    let value = |name| params.get(name).map_or("", |it| it.as_str());
    format!(
        "bizdate {}{}",
        value("bizdate"),
        if value("month_end") == "yes" { ", month end" } else { "" }
    )
}

fn firing(view: &ScheduleView, next: &Upcoming) -> String {
    format!(
        "{} {}, {}",
        next.local.format("%a %Y-%m-%d %H:%M:%S"),
        inline(view.zone()),
        dates(&next.dates)
    )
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
    let mut facts = Vec::new();
    let mut fact = |label: &str, lines: &mut dyn Iterator<Item = String>| {
        for (index, line) in lines.filter(|line| !line.is_empty()).enumerate() {
            facts.push([
                format!("  {}", if index == 0 { label } else { "" }),
                inline(&line).into_owned(),
            ]);
        }
    };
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
    cells.iter().for_each(|(label, cell)| fact(label, &mut [cell.to_string()].into_iter()));
    let dropped = |it: &Firings| match it.count {
        1 => format!("{}: {}", it.first, it.reason),
        count => format!("{count} from {} to {}: {}", it.first, it.last, it.reason),
    };
    fact("fault", &mut view.fault.clone().into_iter());
    fact("last", &mut view.last.iter().map(|(eventid, word)| format!("{eventid} {word}")));
    fact("blocked", &mut blocked(view).into_iter());
    fact("dropped", &mut view.dropped.iter().map(dropped));
    fact(
        if view.enabled { "next" } else { "if enabled" },
        &mut view.next.iter().map(|next| firing(view, next)),
    );
    fact("note", &mut view.note.clone().into_iter());
    format!(
        "{}  {}\n{}",
        inline(&row.scheduleid),
        terminal::status(view.state()),
        columns(&facts).join("\n")
    )
}
