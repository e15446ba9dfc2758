//! An event's nodes and progress as lines of text.

use rowcall_client::inspect::NodeView;
use rowcall_common::Timestamp;
use rowcall_common::progress::{Progress, TaskProgress};
use rowcall_common::text::shorten;

use crate::terminal::{self, TreePrefix, columns, inline};

/// Of a split sub-map's unfinished branches, this many are drawn.
const BRANCHES: usize = 4;
const NOTE_BYTES: usize = 200;
const BARS: usize = 8;
const BAR_WIDTH: usize = 20;

/// Says where a node runs, why it waits and what went wrong.
fn remarks(node: &NodeView) -> String {
    let running = match (node.running, node.tasks.first()) {
        (1, Some(only)) => {
            let value =
                only.task.splitkey.as_ref().map_or(String::new(), |key| format!("[{key}] "));
            let again = (only.task.attempt > 1).then(|| format!(", attempt {}", only.task.attempt));
            Some(format!("{value}on {}{}", only.server, again.unwrap_or_default()))
        }
        (0, _) => None,
        (count, _) => Some(format!("{count} running")),
    };
    // A sub-map's message repeats that of a node inside it.
    let message = node.cause().filter(|_| node.branches.is_empty());
    let all = [running.as_deref(), node.waiting.as_deref(), message];
    inline(&shorten(&all.into_iter().flatten().collect::<Vec<_>>().join("; "), NOTE_BYTES)).into()
}

/// Returns a line for each node. A sub-map's nodes are indented below it.
pub fn tree(nodes: &[NodeView], now: Timestamp) -> Vec<String> {
    let mut rows = Vec::new();
    add_rows(&nodes.iter().collect::<Vec<_>>(), &TreePrefix::default(), now, &mut rows);
    columns(&rows)
}

fn add_rows(nodes: &[&NodeView], outer: &TreePrefix, now: Timestamp, rows: &mut Vec<[String; 6]>) {
    for (node, prefix) in outer.children(nodes) {
        let alias = node.alias.as_ref().map(|alias| format!(" ({alias})")).unwrap_or_default();
        rows.push([
            prefix.label(&inline(&node.path)),
            inline(&format!("{}{alias}", node.name)).into(),
            terminal::status(node.status_name()),
            node.counts(),
            terminal::elapsed(node.starttime, node.endtime, now),
            remarks(node),
        ]);
        let inner: Vec<_> = node.branches.iter().take(BRANCHES).flat_map(|it| &it.nodes).collect();
        add_rows(&inner, &prefix, now, rows);
    }
}

fn bar(progress: &Progress) -> String {
    let rate = format!("{:.0} records/s", progress.rate());
    let Some(share) = progress.share_done else { return rate };
    let full = ((share * BAR_WIDTH as f64) as usize).min(BAR_WIDTH);
    let left = progress.time_left().map(|it| format!(", {} left", terminal::duration(it)));
    let bar = "█".repeat(full) + &"░".repeat(BAR_WIDTH - full);
    format!("{bar} {:3.0}%  {rate}{}", (share * 100.0).floor(), left.unwrap_or_default())
}

/// Shows how far running chunk tasks have come.
pub fn progress_bars(tasks: &[TaskProgress]) -> Vec<String> {
    let lines = |TaskProgress { path, progress, .. }: &TaskProgress| {
        let counts = format!("  {}", progress.counts);
        [format!("{}  {}", inline(path), bar(progress)), counts, format!("  {}", progress.times())]
    };
    let more = (tasks.len() > BARS).then(|| format!("and {} more", tasks.len() - BARS));
    tasks.iter().take(BARS).flat_map(lines).chain(more).collect()
}
