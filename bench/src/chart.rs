//! The comparisons as a bar chart.

use std::fmt::Write;

use rowcall_testkit::Kind;

use crate::report::{Outcome, rounded};

const WIDTH: usize = 720;
const BARS_START: f64 = 250.0;
const LONGEST_BAR: f64 = 380.0;

/// Work whose tasks do nothing says so in its name.
pub const NO_WORK: &str = "that do nothing";

/// For each kind of work on PostgreSQL, a bar for Rowcall and one for each peer. Real work comes first,
/// and tasks that do nothing last.
pub fn draw(outcomes: &[Outcome]) -> String {
    let mut shown: Vec<_> = outcomes.iter().filter(|it| it.kind == Kind::Postgres).collect();
    shown.sort_by_key(|it| it.work.contains(NO_WORK));
    let (mut body, mut top) = (String::new(), 8);
    for group in shown.chunk_by(|a, b| a.work == b.work) {
        let Outcome { work, unit, own, .. } = group[0];
        let hint = if unit.ends_with("/s") { "" } else { ", less is better" };
        let _ = writeln!(
            body,
            r#"<text x="12" y="{}" font-weight="bold">{work} ({unit}{hint})</text>"#,
            top + 14
        );
        let most = group.iter().map(|it| it.other_value).fold(*own, f64::max);
        let peers = group.iter().map(|it| (it.other, it.other_value, "#8c959f"));
        for (label, value, colour) in [("Rowcall", *own, "#1f6feb")].into_iter().chain(peers) {
            top += 20;
            let width = LONGEST_BAR * value / most;
            let _ = writeln!(
                body,
                r#"<text x="{left}" y="{y}" text-anchor="end">{label}</text><rect x="{BARS_START}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/><text x="{right:.0}" y="{y}">{value}</text>"#,
                left = BARS_START - 6.0,
                right = BARS_START + 6.0 + width,
                y = top + 13,
                value = rounded(value)
            );
        }
        top += 26;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{top}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"{WIDTH}\" height=\"{top}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}
