use anyhow::Result;
use rowcall_client::{Client, inspect};
use rowcall_controller::schedule::{self, BackfillFiring};
use serde_json::json;

use crate::arguments::BackfillArgs;
use crate::terminal::{columns, count, inline, note, print_json, print_line};

pub async fn backfill(client: &Client, options: &BackfillArgs) -> Result<()> {
    let mut store = client.open().await?;
    let &BackfillArgs { ref schedule, from, to, dry_run, purged_too, format } = options;
    let request = schedule::Backfill { scheduleid: schedule, from, to, dry_run, purged_too };
    let steps = rowcall_client::backfill(&mut store, &request).await?;
    if format.json {
        let entry = |step: &BackfillFiring| json!({ "eventid": step.eventid, "params": step.dates, "runs": step.passed_over.is_none(), "reason": step.passed_over });
        return print_json(&steps.iter().map(entry).collect::<Vec<_>>());
    }
    let verb = if dry_run { "would run" } else { "queued" };
    let row = |step: &BackfillFiring| {
        let fate = step.passed_over.map_or(verb.to_owned(), |why| format!("left out: {why}"));
        [inline(&step.eventid).into_owned(), super::schedules::dates(&step.dates), fate]
    };
    if !steps.is_empty() {
        print_line(columns(&steps.iter().map(row).collect::<Vec<_>>()).join("\n"))?;
    }
    let runs = steps.iter().filter(|step| step.passed_over.is_none()).count();
    note(format!("{runs} of {} {verb}.", count(steps.len(), "firing")));
    // The firings are stored by now, so a failure to read the schedule must not fail the command.
    let views = inspect::schedules(&mut store, Some(schedule), 0).await;
    let view = views.ok().and_then(|mut views| views.pop());
    if let Some(why) = view.and_then(|view| view.blocked).filter(|_| runs > 0) {
        note(inline(&format!("They wait for now: {why}")));
    }
    Ok(())
}
