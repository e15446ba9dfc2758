//! How far chunk tasks have come, as bars and as JSON.

use rowcall_common::progress::{Progress, TaskProgress};
use rowcall_controller::inspect::EventView;
use rowcall_store::Store;
use serde_json::{Value, json};

use crate::terminal::{self, inline};

const BAR_WIDTH: usize = 20;

/// Tasks that get a bar.
const SHOWN: usize = 8;

/// The event's running chunk tasks.
pub async fn of_event(
    store: &mut Store,
    view: &EventView,
) -> rowcall_store::Result<Vec<TaskProgress>> {
    let Some(run) = view.run.filter(|_| view.end.is_none()) else { return Ok(Vec::new()) };
    let mut tasks = store.progress(run).await?;
    tasks.sort_by_key(|task| task.id);
    Ok(tasks)
}

fn bar(progress: &Progress) -> String {
    let rate = format!("{:.0} records/s", progress.rate());
    let Some(share) = progress.share_done else { return rate };
    let full = ((share * BAR_WIDTH as f64) as usize).min(BAR_WIDTH);
    let left = progress.time_left().map(|it| format!(", {} left", terminal::duration(it)));
    let bar = "█".repeat(full) + &"░".repeat(BAR_WIDTH - full);
    format!("{bar} {:3.0}%  {rate}{}", (share * 100.0).floor(), left.unwrap_or_default())
}

pub fn lines(tasks: &[TaskProgress]) -> Vec<String> {
    let lines = |TaskProgress { path, progress, .. }: &TaskProgress| {
        let counts = format!("  {}", progress.counts);
        [format!("{}  {}", inline(path), bar(progress)), counts, format!("  {}", progress.times())]
    };
    let more = (tasks.len() > SHOWN).then(|| format!("and {} more", tasks.len() - SHOWN));
    tasks.iter().take(SHOWN).flat_map(lines).chain(more).collect()
}

pub fn to_json(TaskProgress { id, path, progress }: &TaskProgress) -> Value {
    json!({
        "target": path, "attempt": id.attempt, "counts": progress.counts,
        "share_done": progress.share_done, "records_per_second": progress.rate(),
        "seconds_left": progress.time_left().map(|it| it.as_secs_f64()),
        "seconds_reading": progress.reading.as_secs_f64(),
        "seconds_processing": progress.processing.as_secs_f64(),
        "seconds_writing": progress.writing.as_secs_f64(),
    })
}
