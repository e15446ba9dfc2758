//! Telling people which cron lines an upgrade rewrites.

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
