//! Telling people which cron lines an upgrade rewrites.

use rowcall_common::cron::rewritten_from_first_release;
use rowcall_common::definitions::ScheduleRow;
use rowcall_common::text::quoted;
use rowcall_store::CronRewrite;

use crate::terminal::inline;

/// Some lines for people, or none if nothing is rewritten.
pub fn report(rewrites: &[CronRewrite]) -> Vec<String> {
    if rewrites.is_empty() {
        return Vec::new();
    }
    let head = "These cron lines mean something else in this version, or are refused. They are \
                rewritten so that they keep their days; make the same change in your map files:";
    let line = |it: &CronRewrite| {
        let text =
            format!("  schedule {}: '{}' is now '{}'", quoted(&it.scheduleid), it.old, it.new);
        inline(&text).into_owned()
    };
    [head.to_owned()].into_iter().chain(rewrites.iter().map(line)).collect()
}

/// The same as comments, and then the statements that rewrite the lines.
pub fn script(rewrites: &[CronRewrite]) -> String {
    let comments = report(rewrites).into_iter().map(|line| format!("-- {line}\n"));
    comments.chain(rewrites.iter().map(CronRewrite::sql)).collect()
}

/// A note for each of a file's lines that named other days in version 0.1.0, and that replaces the
/// line which `migrate` made of it. If the stored schedules are unknown, any such line may do that.
pub fn undone_rewrites(given: &[ScheduleRow], stored: Option<&[ScheduleRow]>) -> Vec<String> {
    let note = |row: &ScheduleRow| {
        let twin = rewritten_from_first_release(&row.cron)?;
        let is_twin = |it: &ScheduleRow| it.scheduleid == row.scheduleid && it.cron == twin;
        let effect = match stored {
            Some(stored) if !stored.iter().any(is_twin) => return None,
            Some(_) => "replaces a stored line that fires on more days",
            None => "fires on fewer days than it did in version 0.1.0",
        };
        let note = format!(
            "note: schedule {}: {} {effect}, since a day must now match both the day and the \
             weekday; to keep the days of 0.1.0, write {}",
            quoted(&row.scheduleid),
            quoted(&row.cron),
            quoted(&twin)
        );
        Some(inline(&note).into_owned())
    };
    given.iter().filter_map(note).collect()
}
