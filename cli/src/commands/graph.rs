//! `rowcall graph`.

use std::fmt::Write;

use anyhow::Result;
use rowcall_common::definitions::Definitions;
use rowcall_controller::plan::job::Outline;
use rowcall_controller::plan::{self, Body, Map, Plan, Relation};

use super::maps::stored_plan;
use crate::arguments::{Drawing, Global, Graph};
use crate::project::{Faults, Project};
use crate::terminal::{Branches, columns, inline, print};

pub async fn graph(global: &Global, options: &Graph) -> Result<()> {
    let plan = match options.choice.resolve()? {
        (map, Some(given)) => {
            plan::compile(&given.applied_to(&Definitions::default())?, &map).map_err(Faults::of)?
        }
        (map, None) => stored_plan(&mut Project::load(global)?.open().await?, &map).await?,
    };
    print(&match options.format {
        Drawing::Tree => tree(&plan),
        Drawing::Mermaid => format!("flowchart TD\n{}", draw_root::<Mermaid>(&plan)),
        Drawing::Dot => {
            let body = draw_root::<Dot>(&plan);
            format!("digraph {{\n  compound=true;\n  node [shape=box];\n{body}}}\n")
        }
    })
}

/// The task or sub-map that a relation runs, with its alias.
fn runs(plan: &Plan, relation: &Relation) -> String {
    let kind = if matches!(relation.body, Body::Map(_)) { "map " } else { "" };
    let alias = plan.alias_of(relation).map(|alias| format!(" ({alias})")).unwrap_or_default();
    format!("{kind}{}{alias}", plan.name_of(relation))
}

fn tree(plan: &Plan) -> String {
    let mut rows = Vec::new();
    match &plan.root().job {
        Some(job) => add_job_rows(&job.outline(), &Branches::default(), &mut rows),
        None => add_rows(plan, plan.root(), &Branches::default(), &mut rows),
    }
    let Map { id, name, .. } = plan.root();
    let title = if name.is_empty() { id.to_string() } else { format!("{id} ({name})") };
    format!("{}\n{}\n", inline(&title), columns(&rows).join("\n"))
}

fn add_rows(plan: &Plan, map: &Map, outer: &Branches, rows: &mut Vec<[String; 3]>) {
    let relations = map.running_order().into_iter().map(|position| &map.relations[position]);
    let relations: Vec<_> = relations.filter(|it| it.body != Body::Barrier).collect();
    for (relation, branches) in outer.over(&relations) {
        let parents = relation.parents.iter().map(|parent| &map.relations[*parent as usize]);
        let parents: Vec<_> = parents
            .map(|it| if it.body == Body::Barrier { "the layer before" } else { &it.key })
            .collect();
        let mut notes = plan.traits_of(relation);
        notes.extend((!parents.is_empty()).then(|| format!("after {}", parents.join(", "))));
        let cells = [branches.label(&relation.key), runs(plan, relation), notes.join("; ")];
        rows.push(cells.map(|cell| inline(&cell).into_owned()));
        if let Body::Map(inner) = relation.body {
            add_rows(plan, &plan.maps[inner as usize], &branches, rows);
        }
    }
}

fn add_job_rows(elements: &[Outline], outer: &Branches, rows: &mut Vec<[String; 3]>) {
    for (element, branches) in outer.over(elements) {
        let next = element.next.iter().map(|(on, to)| match on {
            Some(on) => format!("on {on} to {to}"),
            None => format!("then {to}"),
        });
        let notes: Vec<_> = element.notes.iter().cloned().chain(next).collect();
        let cells = [branches.label(&element.id), element.runs.clone(), notes.join("; ")];
        rows.push(cells.map(|cell| inline(&cell).into_owned()));
        add_job_rows(&element.inside, &branches, rows);
    }
}

fn draw_root<L: Language>(plan: &Plan) -> String {
    match &plan.root().job {
        Some(job) => draw_job::<L>(&job.outline(), "n"),
        None => draw::<L>(plan, plan.root(), "n"),
    }
}

/// A transition that depends on an exit status is dashed, and its step's label says on which.
fn draw_job<L: Language>(elements: &[Outline], prefix: &str) -> String {
    let end = |index: usize| (format!("{prefix}_{index}"), !elements[index].inside.is_empty());
    let (mut nodes, mut edges) = (String::new(), String::new());
    for (index, element) in elements.iter().enumerate() {
        let mut label =
            [vec![element.id.to_string(), element.runs.clone()], element.notes.clone()].concat();
        for (on, to) in &element.next {
            let target = elements.iter().position(|it| it.id == to.trim());
            if on.is_some() || target.is_none() {
                label.push(format!("on {} to {to}", on.as_deref().unwrap_or("*")));
            }
            let edge = target.map(|target| L::edge(&end(index), &end(target), on.is_some()));
            edge.iter().for_each(|edge| _ = writeln!(edges, "  {edge}"));
        }
        let label: Vec<_> = label.iter().map(|line| inline(line).into_owned()).collect();
        let text = match end(index) {
            (id, true) => L::group(&id, &label, &draw_job::<L>(&element.inside, &id)),
            (id, false) => L::node(&id, &label),
        };
        text.lines().for_each(|line| _ = writeln!(nodes, "  {line}"));
    }
    nodes + &edges
}

/// One end of an edge: an id, and whether it is a sub-map's.
type End = (String, bool);

/// A language for graphs. Labels are users' text, which must stay text.
trait Language {
    fn node(id: &str, lines: &[String]) -> String;
    fn barrier(id: &str) -> String;
    fn group(id: &str, lines: &[String], body: &str) -> String;
    fn edge(from: &End, to: &End, dashed: bool) -> String;
}

fn draw<L: Language>(plan: &Plan, map: &Map, prefix: &str) -> String {
    let end = |position: usize| {
        (format!("{prefix}_{position}"), matches!(map.relations[position].body, Body::Map(_)))
    };
    let (mut nodes, mut edges) = (String::new(), String::new());
    let predecessors = map.predecessors();
    for position in map.running_order() {
        let relation = &map.relations[position];
        let id = end(position).0;
        let label =
            [vec![relation.key.to_string(), runs(plan, relation)], plan.traits_of(relation)];
        let label: Vec<_> = label.concat().iter().map(|line| inline(line).into_owned()).collect();
        let text = match relation.body {
            Body::Task(_) => L::node(&id, &label),
            Body::Barrier => L::barrier(&id),
            Body::Map(inner) => {
                L::group(&id, &label, &draw::<L>(plan, &plan.maps[inner as usize], &id))
            }
        };
        text.lines().for_each(|line| _ = writeln!(nodes, "  {line}"));
        let is_finally = position >= map.first_finally as usize;
        for &parent in &predecessors[position] {
            let _ =
                writeln!(edges, "  {}", L::edge(&end(parent as usize), &end(position), is_finally));
        }
    }
    nodes + &edges
}

struct Mermaid;

impl Mermaid {
    fn label(lines: &[String], between: &str) -> String {
        let escape = |c: char| match c {
            ' ' | '-' | '.' | ',' | '/' | '(' | ')' | '=' | '_' => c.to_string(),
            c if c.is_alphanumeric() => c.to_string(),
            c => format!("#{};", u32::from(c)),
        };
        let lines: Vec<String> = lines.iter().map(|it| it.chars().map(escape).collect()).collect();
        format!("[\"{}\"]", lines.join(between))
    }
}

impl Language for Mermaid {
    fn node(id: &str, lines: &[String]) -> String {
        format!("{id}{}", Self::label(lines, "<br>"))
    }

    fn barrier(id: &str) -> String {
        format!("{id}((\" \"))")
    }

    fn group(id: &str, lines: &[String], body: &str) -> String {
        format!("subgraph {id} {}\n{body}end", Self::label(lines, ", "))
    }

    fn edge(from: &End, to: &End, dashed: bool) -> String {
        format!("{} {} {}", from.0, if dashed { "-.->" } else { "-->" }, to.0)
    }
}

struct Dot;

impl Dot {
    fn label(lines: &[String]) -> String {
        let escape =
            |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        format!("label=\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
    }
}

impl Language for Dot {
    fn node(id: &str, lines: &[String]) -> String {
        format!("{id} [{}];", Self::label(lines))
    }

    fn barrier(id: &str) -> String {
        format!("{id} [shape=point];")
    }

    /// An edge can only end at a node, so each cluster has one that does not show.
    fn group(id: &str, lines: &[String], body: &str) -> String {
        let label = Self::label(lines);
        format!(
            "subgraph cluster_{id} {{\n  {label};\n  {id} [shape=point, style=invis];\n{body}}}"
        )
    }

    fn edge(from: &End, to: &End, dashed: bool) -> String {
        let attributes = [
            from.1.then(|| format!("ltail=cluster_{}", from.0)),
            to.1.then(|| format!("lhead=cluster_{}", to.0)),
            dashed.then(|| "style=dashed".to_owned()),
        ];
        match attributes.into_iter().flatten().collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => format!("{} -> {};", from.0, to.0),
            attributes => format!("{} -> {} [{attributes}];", from.0, to.0),
        }
    }
}
