use Language::{Dot, Mermaid};
use anyhow::Result;
use rowcall_client::choose_map;
use rowcall_controller::plan::job::Summary;
use rowcall_controller::plan::{Body, Map, Plan, Relation};

use crate::arguments::{Global, GraphArgs, GraphFormat};
use crate::terminal::{TreePrefix, columns, inline, print};

pub async fn graph(global: &Global, options: &GraphArgs) -> Result<()> {
    let plan = match choose_map(&options.choice.map_or_file, options.choice.map.as_deref())? {
        (map, Some(files)) => files.plan(&map)?,
        (map, None) => {
            let client = global.client()?;
            client.stored_plan(&mut client.open().await?, &map).await?
        }
    };
    let draw = |language: Language| match &plan.root().job {
        Some(job) => language.draw_job(&job.summary(), "n"),
        None => language.draw_notes(plan.root()) + &language.draw_map(&plan, plan.root(), "n"),
    };
    print(&match options.format {
        GraphFormat::Tree => tree(&plan),
        GraphFormat::Mermaid => format!("flowchart TD\n{}", draw(Mermaid)),
        GraphFormat::Dot => {
            format!("digraph {{\n  compound=true;\n  node [shape=box];\n{}}}\n", draw(Dot))
        }
    })
}

/// Names the task or sub-map that a relation runs, with its alias.
fn runs(plan: &Plan, relation: &Relation) -> String {
    let kind = if matches!(relation.body, Body::Map(_)) { "map " } else { "" };
    let alias = plan.alias_of(relation).map(|alias| format!(" ({alias})")).unwrap_or_default();
    format!("{kind}{}{alias}", plan.name_of(relation))
}

fn tree(plan: &Plan) -> String {
    let mut rows = Vec::new();
    match &plan.root().job {
        Some(job) => add_job_rows(&job.summary(), &TreePrefix::default(), &mut rows),
        None => add_rows(plan, plan.root(), &TreePrefix::default(), &mut rows),
    }
    let Map { id, name, .. } = plan.root();
    let title = if name.is_empty() { id.to_string() } else { format!("{id} ({name})") };
    let title = [title].into_iter().chain(plan.root().annotations()).collect::<Vec<_>>().join("; ");
    format!("{}\n{}\n", inline(&title), columns(&rows).join("\n"))
}

fn add_rows(plan: &Plan, map: &Map, outer: &TreePrefix, rows: &mut Vec<[String; 3]>) {
    let relations = map.running_order().into_iter().map(|position| &map.relations[position]);
    let relations: Vec<_> = relations.filter(|it| it.body != Body::Barrier).collect();
    for (relation, prefix) in outer.children(&relations) {
        let parents = relation.parents.iter().map(|parent| &map.relations[*parent as usize]);
        let parents: Vec<_> = parents
            .map(|it| if it.body == Body::Barrier { "the layer before" } else { &it.key })
            .collect();
        let mut notes = plan.annotations(relation);
        notes.extend((!parents.is_empty()).then(|| format!("after {}", parents.join(", "))));
        let cells = [prefix.label(&relation.key), runs(plan, relation), notes.join("; ")];
        rows.push(cells.map(|cell| inline(&cell).into_owned()));
        if let Body::Map(inner) = relation.body {
            add_rows(plan, &plan.maps[inner as usize], &prefix, rows);
        }
    }
}

fn add_job_rows(elements: &[Summary], outer: &TreePrefix, rows: &mut Vec<[String; 3]>) {
    for (element, prefix) in outer.children(elements) {
        let next = element.next.iter().map(|(on, to)| match on {
            Some(on) => format!("on {on} to {to}"),
            None => format!("then {to}"),
        });
        let notes: Vec<_> = element.notes.iter().cloned().chain(next).collect();
        let cells = [prefix.label(&element.id), element.runs.clone(), notes.join("; ")];
        rows.push(cells.map(|cell| inline(&cell).into_owned()));
        add_job_rows(&element.inside, &prefix, rows);
    }
}

/// One end of an edge: an id, and whether it names a group.
type End = (String, bool);

#[derive(Clone, Copy)]
enum Language {
    Mermaid,
    Dot,
}

impl Language {
    /// A transition that depends on an exit status is dashed, and its step's label says on which.
    fn draw_job(self, elements: &[Summary], prefix: &str) -> String {
        let end = |index: usize| (format!("{prefix}_{index}"), !elements[index].inside.is_empty());
        let (mut nodes, mut edges) = (Vec::new(), Vec::new());
        for (index, element) in elements.iter().enumerate() {
            let mut label = vec![element.id.to_string(), element.runs.clone()];
            label.extend(element.notes.clone());
            for (on, to) in &element.next {
                let target = elements.iter().position(|it| it.id == to.trim());
                if on.is_some() || target.is_none() {
                    label.push(format!("on {} to {to}", on.as_deref().unwrap_or("*")));
                }
                edges.extend(target.map(|target| self.edge(end(index), end(target), on.is_some())));
            }
            nodes.push(match end(index) {
                (id, true) => self.group(&id, &label, &self.draw_job(&element.inside, &id)),
                (id, false) => self.node(&id, &label),
            });
        }
        indent(&[nodes, edges].concat())
    }

    /// What holds for the whole event, as a box that stands by itself.
    fn draw_notes(self, map: &Map) -> String {
        let notes = map.annotations();
        if notes.is_empty() { String::new() } else { indent(&[self.node("notes", &notes)]) }
    }

    fn draw_map(self, plan: &Plan, map: &Map, prefix: &str) -> String {
        let end = |position: usize| {
            (format!("{prefix}_{position}"), matches!(map.relations[position].body, Body::Map(_)))
        };
        let (mut nodes, mut edges, predecessors) = (Vec::new(), Vec::new(), map.predecessors());
        for position in map.running_order() {
            let (relation, id) = (&map.relations[position], end(position).0);
            let mut label = vec![relation.key.to_string(), runs(plan, relation)];
            label.extend(plan.annotations(relation));
            nodes.push(match (relation.body, self) {
                (Body::Task(_), _) => self.node(&id, &label),
                (Body::Barrier, Mermaid) => format!("{id}((\" \"))"),
                (Body::Barrier, Dot) => format!("{id} [shape=point];"),
                (Body::Map(inner), _) => {
                    self.group(&id, &label, &self.draw_map(plan, &plan.maps[inner as usize], &id))
                }
            });
            let is_finally = position >= map.first_finally as usize;
            let edge = |parent: &u32| self.edge(end(*parent as usize), end(position), is_finally);
            edges.extend(predecessors[position].iter().map(edge));
        }
        indent(&[nodes, edges].concat())
    }

    /// Labels are users' text, so all that the language would interpret is escaped.
    fn label(self, lines: &[String], separator: &str) -> String {
        let escape = |c: char| match (self, c) {
            (Dot, '\\' | '"') => format!("\\{c}"),
            (Dot, '&') => "&amp;".to_owned(),
            (Mermaid, c) if !c.is_alphanumeric() && !" -.,/()=_".contains(c) => {
                format!("#{};", u32::from(c))
            }
            _ => c.to_string(),
        };
        let line = |line: &String| inline(line).chars().map(escape).collect::<String>();
        format!("\"{}\"", lines.iter().map(line).collect::<Vec<_>>().join(separator))
    }

    fn node(self, id: &str, lines: &[String]) -> String {
        match self {
            Mermaid => format!("{id}[{}]", self.label(lines, "<br>")),
            Dot => format!("{id} [label={}];", self.label(lines, "\\n")),
        }
    }

    fn group(self, id: &str, lines: &[String], body: &str) -> String {
        match self {
            Mermaid => format!("subgraph {id} [{}]\n{body}end", self.label(lines, ", ")),
            // An edge can only end at a node, so each cluster has an invisible one.
            Dot => format!(
                "subgraph cluster_{id} {{\n  label={};\n  {id} [shape=point, style=invis];\n{body}}}",
                self.label(lines, "\\n")
            ),
        }
    }

    fn edge(self, (from, from_group): End, (to, to_group): End, dashed: bool) -> String {
        let attributes = [
            from_group.then(|| format!("ltail=cluster_{from}")),
            to_group.then(|| format!("lhead=cluster_{to}")),
            dashed.then(|| "style=dashed".to_owned()),
        ];
        match (self, attributes.into_iter().flatten().collect::<Vec<_>>().join(", ")) {
            (Mermaid, _) => format!("{from} {} {to}", if dashed { "-.->" } else { "-->" }),
            (Dot, none) if none.is_empty() => format!("{from} -> {to};"),
            (Dot, attributes) => format!("{from} -> {to} [{attributes}];"),
        }
    }
}

fn indent(texts: &[String]) -> String {
    texts.iter().flat_map(|text| text.lines()).map(|line| format!("  {line}\n")).collect()
}
