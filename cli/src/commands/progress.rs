//! How far chunk tasks have come, as bars.

use rowcall_common::progress::{Progress, TaskProgress};

use crate::terminal::{self, inline};

const BAR_WIDTH: usize = 20;

/// Tasks that get a bar.
const SHOWN: usize = 8;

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
