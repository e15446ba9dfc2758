//! Medians, ratios and goals, as tables in Markdown.

use std::fmt::Write;

use rowcall_testkit::Kind;

use crate::rig::Distance;
use crate::usage::Cost;

/// Something that is measured. More is better if its unit ends in `/s`, and otherwise less.
#[derive(Clone, Copy, PartialEq)]
pub struct Figure {
    pub name: &'static str,
    pub unit: &'static str,
    /// Another figure, and how many times as fast as that this one should be.
    against: Option<(&'static str, f64)>,
    limit: Option<f64>,
}

impl Figure {
    pub const fn new(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, against: None, limit: None }
    }

    pub const fn against(self, other: &'static str, speed: f64) -> Self {
        Self { against: Some((other, speed)), ..self }
    }

    /// Gives it a goal of its own, in its unit.
    pub const fn at_most(self, limit: f64) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

/// The least ratio of speeds at each distance.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Goals {
    pub near: Option<f64>,
    pub far: Option<f64>,
}

impl Goals {
    pub fn at(self, distance: Distance) -> Option<f64> {
        match distance {
            Distance::Near => self.near,
            Distance::Far => self.far,
        }
    }
}

#[derive(PartialEq)]
struct Comparison {
    work: Figure,
    other: &'static str,
    goals: Goals,
    distance: Distance,
}

/// A comparison on one database, with its medians.
pub struct Outcome {
    pub work: String,
    pub unit: &'static str,
    pub kind: Kind,
    pub own: f64,
    pub other: &'static str,
    pub other_value: f64,
    pub goal: Option<f64>,
}

/// A figure's name at one distance, on one database.
type Key = (&'static str, Distance, Kind);

struct Sample {
    key: Key,
    value: f64,
    cost: Option<Cost>,
}

#[derive(Default)]
pub struct Results {
    /// That of the figures that are added next.
    pub distance: Distance,
    figures: Vec<(Figure, Distance)>,
    comparisons: Vec<Comparison>,
    samples: Vec<Sample>,
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// Three significant digits, with thousands separated.
pub fn rounded(value: f64) -> String {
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

fn title(name: &str, distance: Distance) -> String {
    match distance {
        Distance::Near => name.to_owned(),
        Distance::Far => format!("With 1 ms: {name}"),
    }
}

fn verdict(is_met: Option<bool>) -> &'static str {
    is_met.map_or("", |is_met| if is_met { "met" } else { "**missed**" })
}

impl Results {
    pub fn add(&mut self, figure: Figure, kind: Kind, value: f64) {
        self.push(figure, kind, value, None);
    }

    pub fn add_with_cost(&mut self, figure: Figure, kind: Kind, value: f64, cost: Cost) {
        self.push(figure, kind, value, Some(cost));
    }

    /// For a figure that is the highest of its samples, not their median.
    pub fn add_highest(&mut self, figure: Figure, kind: Kind, value: f64) {
        let key = (figure.name, self.distance, kind);
        let highest = self.median(key).unwrap_or(value).max(value);
        self.samples.retain(|it| it.key != key);
        self.add(figure, kind, highest);
    }

    fn push(&mut self, figure: Figure, kind: Kind, value: f64, cost: Option<Cost>) {
        let (name, used) = (title(figure.name, self.distance), cost.map(|it| format!("; {it}")));
        let (shown, used) = (rounded(value), used.unwrap_or_default());
        eprintln!("{:9}{name:55}{shown:>10} {}{used}", kind.name(), figure.unit);
        if !self.figures.contains(&(figure, self.distance)) {
            self.figures.push((figure, self.distance));
        }
        if let Some((other, speed)) = figure.against {
            self.compare(figure, other, Goals { near: Some(speed), far: None });
        }
        self.samples.push(Sample { key: (figure.name, self.distance, kind), value, cost });
    }

    /// Holds the work against another figure, on every database that has both.
    pub fn compare(&mut self, work: Figure, other: &'static str, goals: Goals) {
        let comparison = Comparison { work, other, goals, distance: self.distance };
        if !self.comparisons.contains(&comparison) {
            self.comparisons.push(comparison);
        }
    }

    fn samples(&self, key: Key) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |it| it.key == key)
    }

    fn median(&self, key: Key) -> Option<f64> {
        median(self.samples(key).map(|it| it.value).collect())
    }

    pub fn outcomes(&self, kinds: &[Kind]) -> Vec<Outcome> {
        let outcome = |it: &Comparison, kind| {
            Some(Outcome {
                work: title(it.work.name, it.distance),
                unit: it.work.unit,
                kind,
                own: self.median((it.work.name, it.distance, kind))?,
                other: it.other,
                other_value: self.median((it.other, it.distance, kind))?,
                goal: it.goals.at(it.distance),
            })
        };
        let on = |kind: Kind| self.comparisons.iter().filter_map(move |it| outcome(it, kind));
        kinds.iter().copied().flat_map(on).collect()
    }

    /// All figures, what the runs used, and last the comparisons.
    pub fn tables(&self, kinds: &[Kind]) -> String {
        let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        let figures = format!(
            "| Figure | Unit | {} | Goal | |\n|---|---|{}--:|---|",
            names.join(" | "),
            "--:|".repeat(kinds.len())
        );
        let costs = "| Run | Database | Its CPU, s | The database's, s | Peak memory, MB |\n\
                     |---|---|--:|--:|--:|";
        let ratios = "| Work | Database | Unit | Rowcall | Compared with | Its figure | Speed | Goal | |\n\
                      |---|---|---|--:|---|--:|--:|--:|---|";
        let tables = [
            (figures.as_str(), self.figure_rows(kinds)),
            (costs, self.cost_rows(kinds)),
            (ratios, self.ratio_rows(kinds)),
        ];
        let filled = tables.iter().filter(|(_, rows)| !rows.is_empty());
        filled.map(|(head, rows)| format!("{head}\n{rows}")).collect::<Vec<_>>().join("\n")
    }

    fn figure_rows(&self, kinds: &[Kind]) -> String {
        let mut rows = String::new();
        for &(Figure { name, unit, limit, .. }, distance) in &self.figures {
            let medians = || kinds.iter().map(|kind| self.median((name, distance, *kind)));
            let cells: Vec<_> = medians().map(|it| it.map(rounded).unwrap_or_default()).collect();
            let goal = limit.map(|limit| format!("{limit} at most")).unwrap_or_default();
            let verdict = verdict(limit.map(|limit| medians().flatten().all(|it| it <= limit)));
            let (name, cells) = (title(name, distance), cells.join(" | "));
            let _ = writeln!(rows, "| {name} | {unit} | {cells} | {goal} | {verdict} |");
        }
        rows
    }

    /// The medians of the CPU times, and the highest memory.
    fn cost_rows(&self, kinds: &[Kind]) -> String {
        let mut rows = String::new();
        for &kind in kinds {
            for &(Figure { name, .. }, distance) in &self.figures {
                let costs = || self.samples((name, distance, kind)).filter_map(|it| it.cost);
                let own = median(costs().map(|it| it.cpu_seconds).collect());
                let database = median(costs().map(|it| it.database_cpu_seconds).collect());
                let Some((own, database)) = own.zip(database) else { continue };
                let memory = costs().map(|it| it.megabytes).fold(0.0, f64::max);
                let (name, kind) = (title(name, distance), kind.name());
                let _ =
                    writeln!(rows, "| {name} | {kind} | {own:.2} | {database:.2} | {memory:.0} |");
            }
        }
        rows
    }

    fn ratio_rows(&self, kinds: &[Kind]) -> String {
        let mut rows = String::new();
        for Outcome { work, unit, kind, own, other, other_value, goal } in self.outcomes(kinds) {
            let speed = if unit.ends_with("/s") { own / other_value } else { other_value / own };
            let verdict = verdict(goal.map(|goal| speed >= goal));
            let _ = writeln!(
                rows,
                "| {work} | {} | {unit} | {} | {other} | {} | {speed:.2} | {} | {verdict} |",
                kind.name(),
                rounded(own),
                rounded(other_value),
                goal.map(|goal| ((goal * 100.0).round() / 100.0).to_string()).unwrap_or_default()
            );
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distance_has_its_own_medians_and_goal() {
        let (work, peer) = (Figure::new("Work", "ms"), Figure::new("Peer", "ms"));
        let mut results = Results::default();
        for (distance, rounds) in [(Distance::Near, [1.0, 90.0, 4.0]), (Distance::Far, [8.0; 3])] {
            results.distance = distance;
            for millis in rounds {
                results.add(work, Kind::Postgres, millis);
                results.add(peer, Kind::Postgres, 12.0);
                results.compare(work, peer.name, Goals { near: Some(3.0), far: Some(2.0) });
            }
        }
        assert_eq!(
            results.ratio_rows(&Kind::ALL),
            "| Work | postgres | ms | 4.00 | Peer | 12.0 | 3.00 | 3 | met |\n\
             | With 1 ms: Work | postgres | ms | 8.00 | Peer | 12.0 | 1.50 | 2 | **missed** |\n"
        );
    }
}
