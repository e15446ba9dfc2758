//! Summarizes a job for people: what follows what, and which artifacts it needs.

use rowcall_common::job::{self, Action, Artifact, ChunkSpec};
use rowcall_common::{Params, Text};

use super::{Job, Resolver, Tag};

/// A step, decision, flow or split.
#[derive(Debug)]
pub struct Summary {
    pub id: Text,
    /// The kind of element, and what it calls.
    pub runs: String,
    pub notes: Vec<String>,
    /// The siblings that may follow, each with the exit status that leads there.
    pub next: Vec<(Option<Text>, Text)>,
    pub inside: Vec<Summary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArtifactKind {
    Batchlet,
    Decider,
    /// An xJCL step of the user's own class.
    Step,
    Reader,
    Processor,
    Writer,
    Listener,
    Mapper,
    Collector,
    Analyzer,
    Reducer,
    Algorithm,
}

/// An artifact that a task server must have.
#[derive(Debug)]
pub struct ArtifactUse {
    pub kind: ArtifactKind,
    pub name: Text,
    /// A stream's own class, which is tried if no artifact has `name`.
    pub fallback: Option<Text>,
    pub properties: Params,
}

impl Job {
    pub fn summary(&self) -> Vec<Summary> {
        let values = Resolver::as_written(self);
        let mut summaries = summarize(&values, &self.root);
        // xJCL's steps simply follow each other.
        for (summary, next) in summaries.iter_mut().zip(self.root.all("job-step").skip(1)) {
            summary.next = vec![(None, next.id().into())];
        }
        summaries
    }

    fn add_needs(&self, needs: &mut Needs) {
        let values = Resolver::as_written(self);
        needs.add(ArtifactKind::Listener, values.listeners(&self.root).unwrap_or_default());
        for tag in [&self.root].into_iter().chain(self.steps()) {
            if let Some(Ok(partitioning)) =
                Self::is_partitioned(tag).then(|| values.partitioning(tag))
            {
                needs.add(ArtifactKind::Mapper, partitioning.begin.mapper);
                needs.add(ArtifactKind::Collector, partitioning.collector);
                needs.add(ArtifactKind::Analyzer, partitioning.analyzer);
                needs.add(ArtifactKind::Reducer, partitioning.begin.reducer);
            }
        }
        for parts in self.steps().filter_map(|step| values.step_spec(step).ok()) {
            needs.add(ArtifactKind::Listener, parts.listeners);
            match parts.action {
                Action::Batchlet(it) | Action::Native(it) => {
                    needs.add(ArtifactKind::Batchlet, [it])
                }
                Action::Decide(it, _) => needs.add(ArtifactKind::Decider, [it]),
                Action::Chunk(chunk) => needs.add_chunk(*chunk),
                Action::OwnStep(it, chunk) => {
                    needs.add(ArtifactKind::Step, [it]);
                    needs.add_chunk(*chunk);
                }
                _ => {}
            }
        }
    }
}

/// Each artifact of the jobs once, with the properties of all its uses.
pub fn needs<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<ArtifactUse> {
    let mut needs = Needs::default();
    jobs.into_iter().for_each(|job| job.add_needs(&mut needs));
    needs.0.into_values().collect()
}

#[derive(Default)]
struct Needs(std::collections::BTreeMap<(ArtifactKind, Text), ArtifactUse>);

impl Needs {
    fn need(&mut self, kind: ArtifactKind, name: &Text, properties: &Params) -> &mut ArtifactUse {
        let blank =
            ArtifactUse { kind, name: name.clone(), fallback: None, properties: Params::new() };
        let need = self.0.entry((kind, name.clone())).or_insert(blank);
        need.properties.overlay(properties);
        need
    }

    fn add(&mut self, kind: ArtifactKind, artifacts: impl IntoIterator<Item = Artifact>) {
        artifacts.into_iter().for_each(|it| _ = self.need(kind, &it.name, &it.properties));
    }

    fn add_chunk(&mut self, chunk: ChunkSpec) {
        self.add(ArtifactKind::Processor, chunk.processor);
        self.add(ArtifactKind::Algorithm, chunk.algorithm);
        for stream in chunk.streams {
            let kind = if stream.writes() { ArtifactKind::Writer } else { ArtifactKind::Reader };
            self.need(kind, &stream.names[0], &stream.properties).fallback =
                stream.names.get(1).cloned();
        }
    }
}

fn summarize(values: &Resolver<'_>, scope: &Tag) -> Vec<Summary> {
    scope.elements().map(|element| describe(values, element)).collect()
}

fn describe(values: &Resolver<'_>, tag: &Tag) -> Summary {
    let is_scope = matches!(&*tag.name, "flow" | "split");
    let runs = match (!is_scope).then(|| values.step_spec(tag).map(|parts| parts.action)) {
        Some(Ok(Action::Chunk(chunk))) => {
            let stream = |name| chunk.streams.iter().find(|it| it.logical_name == name);
            let [reader, writer] =
                [job::INPUT_STREAM, job::OUTPUT_STREAM].map(|it| Some(&*stream(it)?.names[0]));
            let parts = [reader, chunk.processor.as_ref().map(|it| &*it.name), writer];
            format!("chunk {}", parts.into_iter().flatten().collect::<Vec<_>>().join(" → "))
        }
        Some(Ok(Action::Decide(it, _))) => format!("decision {}", it.name),
        Some(Ok(Action::Batchlet(it) | Action::Native(it) | Action::OwnStep(it, _))) => {
            it.name.into()
        }
        _ => tag.name.to_string(),
    };
    let is_partitioned = Job::is_partitioned(tag) || Job::is_partitioned(values.job.header());
    let mut notes = Vec::from_iter(is_partitioned.then(|| "in partitions".to_owned()));
    for scheduling in tag.all("step-scheduling") {
        let test = |it: &Tag| ["step", "operator", "value"].map(|name| it.get(name)).join(" ");
        let tests: Vec<_> = scheduling.children.iter().map(test).collect();
        let is_any = scheduling.get("condition").eq_ignore_ascii_case("or");
        notes.push(format!("if {}", tests.join(if is_any { " or " } else { " and " })));
    }
    let ends = tag.transitions().filter(|it| it.name != "next");
    notes.extend(ends.map(|it| format!("{} on {}", it.name, it.get("on"))));
    let next = tag.all("next").map(|it| (Some(it.get("on").into()), it.get("to").into()));
    let next = next.chain(tag.attribute("next").map(|to| (None, to.clone()))).collect();
    Summary { id: tag.id().into(), runs, notes, next, inside: summarize(values, tag) }
}
