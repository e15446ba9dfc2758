//! Medians, ratios and the chart.

use std::fmt::Write;

use rowcall_testkit::Kind;

/// One line of the table.
#[derive(Clone, Copy, PartialEq)]
pub struct Figure {
    pub name: &'static str,
    pub unit: &'static str,
    /// The figure to divide it by, and the ratio that it should reach.
    pub against: Option<(&'static str, &'static str)>,
}

impl Figure {
    pub const fn new(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, against: None }
    }

    pub const fn against(self, other: &'static str, goal: &'static str) -> Self {
        Self { against: Some((other, goal)), ..self }
    }
}

#[derive(Default)]
pub struct Results {
    figures: Vec<Figure>,
    samples: Vec<(&'static str, Kind, f64)>,
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Three significant digits, with thousands separated.
fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let step = 10_f64.powf(value.log10().floor() - 2.0);
            let digits = format!("{:.0}", (value / step).round() * step).into_bytes();
            let groups: Vec<_> = digits.rchunks(3).rev().map(String::from_utf8_lossy).collect();
            groups.join(",")
        }
    }
}

impl Results {
    pub fn add(&mut self, figure: Figure, kind: Kind, value: f64) {
        eprintln!("{:9}{:50}{:>10} {}", kind.name(), figure.name, rounded(value), figure.unit);
        if !self.figures.contains(&figure) {
            self.figures.push(figure);
        }
        self.samples.push((figure.name, kind, value));
    }

    /// For a figure that is the highest of its samples, not their median.
    pub fn add_highest(&mut self, figure: Figure, kind: Kind, value: f64) {
        let highest = self.median(figure.name, kind).unwrap_or(value).max(value);
        self.samples.retain(|it| it.0 != figure.name || it.1 != kind);
        self.add(figure, kind, highest);
    }

    fn median(&self, name: &str, kind: Kind) -> Option<f64> {
        median(
            self.samples.iter().filter(|it| it.0 == name && it.1 == kind).map(|it| it.2).collect(),
        )
    }

    /// Markdown. Ratios are those of the first database.
    pub fn table(&self, kinds: &[Kind]) -> String {
        let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        let mut table = format!("| Figure | Unit | {} | Ratio | Goal |\n", names.join(" | "));
        table += &format!("|---|---|{}---|---|\n", "--:|".repeat(kinds.len()));
        for Figure { name, unit, against } in &self.figures {
            let cells: Vec<_> = kinds
                .iter()
                .map(|kind| self.median(name, *kind).map(rounded).unwrap_or_default())
                .collect();
            let ratio = against.and_then(|(other, goal)| {
                let ratio = self.median(name, kinds[0])? / self.median(other, kinds[0])?;
                Some((format!("{ratio:.2} × {other}"), goal))
            });
            let (ratio, goal) = ratio.unwrap_or_default();
            let _ =
                writeln!(table, "| {name} | {unit} | {} | {ratio} | {goal} |", cells.join(" | "));
        }
        table
    }

    /// A pair of bars for each figure that has one to be held against, on PostgreSQL.
    pub fn chart(&self) -> String {
        const WIDTH: f64 = 380.0;
        let mut body = String::new();
        let mut top = 8;
        for Figure { name, unit, against } in &self.figures {
            let Some((other, _)) = against else { continue };
            let [Some(own), Some(peer)] = [name, other].map(|it| self.median(it, Kind::Postgres))
            else {
                continue;
            };
            let _ = writeln!(
                body,
                r#"<text x="12" y="{}" font-weight="bold">{name} ({unit})</text>"#,
                top + 14
            );
            for (label, value, colour) in [("Rowcall", own, "#1f6feb"), (*other, peer, "#8c959f")] {
                top += 20;
                let width = WIDTH * value / own.max(peer);
                let _ = writeln!(
                    body,
                    r#"<text x="134" y="{y}" text-anchor="end">{label}</text><rect x="140" y="{top}" width="{width:.0}" height="16" fill="{colour}"/><text x="{x:.0}" y="{y}">{value}</text>"#,
                    y = top + 13,
                    x = 146.0 + width,
                    value = rounded(value)
                );
            }
            top += 26;
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"600\" height=\"{top}\" font-family=\"sans-serif\" font-size=\"13\">\n\
             <rect width=\"600\" height=\"{top}\" fill=\"white\"/>\n{body}</svg>\n"
        )
    }
}
