//! Job XML: JSR-352's JSL and IBM's xJCL.
//!
//! A job is kept as its validated tree, unsubstituted. Each step and decision is also a relation of
//! the plan, with no parents: `run/job` follows the transitions and starts them.

mod edges;
mod expression;
mod grammar;
mod index;
mod jsl;
mod jsl_check;
mod resolver;
mod rules;
mod secrets;
mod summary;
#[cfg(test)]
mod tests;
mod xjcl;
mod xjcl_check;
mod xml;

use std::fmt;

use rowcall_common::definitions::MapType;
use rowcall_common::job::{Action, Artifact, Begin};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits, path};
use serde::{Deserialize, Serialize};

pub use edges::Edges;
pub(crate) use resolver::Resolver;
pub(crate) use rules::{Rules, changes_of_tag};
pub use secrets::Redacted;
pub use summary::{ArtifactKind, ArtifactUse, Summary, needs};
pub use xml::Tag;

use super::{Body, Map, Node, Relation, Rerun};

/// These suffixes of a partitioned step's id name the tasks before and after its partitions.
/// Without an id, they name the tasks of the job's listeners.
pub(crate) const BEGIN: &str = ":begin";
pub(crate) const END: &str = ":end";

/// Takes the place of a step's id for an xJCL job that runs as subjobs.
pub(crate) const SUBJOBS: &str = "subjobs";

const JSL_NAMESPACES: [(&str, &str); 2] =
    [("http://xmlns.jcp.org/xml/ns/javaee", "1.0"), ("https://jakarta.ee/xml/ns/jakartaee", "2.0")];

/// An error or a warning at one line of a document.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct XmlError {
    pub line: u32,
    pub cause: String,
}

impl std::error::Error for XmlError {}

impl fmt::Display for XmlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Jsl,
    Xjcl,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub language: Language,
    pub root: Tag,
    /// The xJCL variables that name the job or a step, which no event can change.
    fixed: Params,
    /// The controller's system properties at the time when the plan was made.
    pub(crate) system_properties: Params,
    #[serde(skip)]
    index: index::LazyIndex,
}

/// What a step or decision calls, once its values are substituted.
pub(crate) struct StepSpec {
    /// The name by which its tasks find a server.
    pub task: Text,
    pub properties: Params,
    pub listeners: Vec<Artifact>,
    pub action: Action,
}

/// The artifacts that run before, beside and after the partitions of a step.
#[derive(Debug)]
pub(crate) struct Partitioning {
    pub begin: Begin,
    pub collector: Option<Artifact>,
    pub analyzer: Option<Artifact>,
}

impl Job {
    pub fn map_type(&self) -> MapType {
        match self.language {
            Language::Jsl => MapType::Jsl,
            Language::Xjcl => MapType::Xjcl,
        }
    }

    /// Parses and checks a document without any event's parameters, or lists every error.
    pub fn read(text: &str) -> Result<Self, Vec<XmlError>> {
        Self::read_redacted(&Redacted::new(text))
    }

    pub fn read_redacted(document: &Redacted) -> Result<Self, Vec<XmlError>> {
        let (root, namespace) = xml::parse(&document.text).map_err(|error| vec![error])?;
        let language = language(&root, namespace.as_deref()).map_err(|it| vec![root.error(it)])?;
        let (fixed, system_properties, index) = Default::default();
        let mut job = Self { language, root, fixed, system_properties, index };
        let mut errors = document.errors.clone();
        let grammar = if language == Language::Jsl { grammar::JSL } else { grammar::XJCL };
        grammar.check(&job.root, &mut errors);
        if let Some(step) = job.steps().nth(limits::JOB_STEPS) {
            let most = limits::JOB_STEPS;
            errors.push(step.error(format!("a job may have {most} steps and decisions at most")));
        }
        if errors.is_empty() {
            match language {
                Language::Jsl => jsl_check::check(&job, &mut errors),
                Language::Xjcl => xjcl_check::check(&mut job, &mut errors),
            }
        }
        errors.sort();
        errors.dedup();
        if errors.is_empty() { Ok(job) } else { Err(errors) }
    }

    pub fn id(&self) -> &str {
        self.root.id()
    }

    /// Warnings about what is legal but may not be meant.
    pub fn notes(&self) -> Vec<XmlError> {
        match self.language {
            Language::Jsl => jsl_check::notes(self),
            Language::Xjcl => xjcl_check::notes(self),
        }
    }

    /// Refuses parameters that leave an xJCL variable without a value.
    pub fn check_params(&self, params: &Params) -> Result<(), XmlError> {
        match self.language {
            Language::Jsl => Ok(()),
            Language::Xjcl => xjcl_check::check_params(self, params),
        }
    }

    #[must_use]
    pub fn with_system_properties(self, system_properties: Params) -> Self {
        Self { system_properties, ..self }
    }

    /// The steps and decisions, in the document's order.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Tag> {
        self.root.descendants().filter(|tag| matches!(&*tag.name, "step" | "decision" | "job-step"))
    }

    pub(crate) fn is_partitioned(tag: &Tag) -> bool {
        tag.child("partition").is_some()
            || tag.child("run").is_some_and(|run| run.get("instances") == "multiple")
    }

    pub(crate) fn has_listeners(&self) -> bool {
        self.header().listed("listeners", "listener").next().is_some()
    }

    /// Gives the map a relation, and the plan a node, for each task that the job may have.
    pub(super) fn add_relations(&self, map: &mut Map, nodes: &mut Vec<Node>) {
        let mut add = |key: String, name: &Text, is_split: bool| {
            let (id, name) = (format!("{}/{key}", map.id).into(), name.clone());
            let node = Node { id, name, weight: 1, maxattempts: 1, ..Node::default() };
            map.relations.push(Relation {
                closing: key.ends_with(END),
                key: key.into(),
                body: Body::Task(nodes.len() as u32),
                splitby: is_split.then(|| "partition".into()),
                ..Relation::default()
            });
            nodes.push(Node { rerun: Rerun::Transition, ..node });
        };
        // These names keep their substitutions.
        let name_of = |step| Resolver::as_written(self).task(step).unwrap_or_default();
        let in_subjobs = Self::is_partitioned(&self.root);
        let frame = match self.root.listed("listeners", "listener").next() {
            Some(listener) => Some(("", listener.get("ref").trim().into())),
            None => self.steps().next().filter(|_| in_subjobs).map(|it| (SUBJOBS, name_of(it))),
        };
        frame.iter().for_each(|(id, name)| add(format!("{id}{BEGIN}"), name, false));
        for step in self.steps() {
            let (key, name) = (path::escape(step.id()), name_of(step));
            if Self::is_partitioned(step) {
                add(format!("{key}{BEGIN}"), &name, false);
                add(key.to_string(), &name, true);
                add(format!("{key}{END}"), &name, false);
            } else {
                add(key.into(), &name, in_subjobs);
            }
        }
        frame.iter().for_each(|(id, name)| add(format!("{id}{END}"), name, false));
    }
}

/// Whether a value is known only when the job runs.
pub fn is_substituted(value: &str) -> bool {
    value.contains("#{") || value.contains("${")
}

fn language(root: &Tag, namespace: Option<&str>) -> Result<Language, String> {
    let [(old, _), (new, _)] = JSL_NAMESPACES;
    if root.name != "job" {
        return Err(format!("the root element is <{}>, and must be <job>", root.name));
    }
    let Some(namespace) = namespace else {
        if root.attribute("id").is_some() || root.child("step").is_some() {
            return Err(format!(
                "the root element has no namespace; give it xmlns=\"{new}\" version=\"2.0\""
            ));
        }
        return Ok(Language::Xjcl);
    };
    match JSL_NAMESPACES.iter().find(|(known, _)| *known == namespace) {
        None => Err(format!("the namespace {} is neither {old} nor {new}", quoted(namespace))),
        Some((_, version)) if root.get("version") != *version => {
            Err(format!("in this namespace, <job> must have version=\"{version}\""))
        }
        Some(_) => Ok(Language::Jsl),
    }
}
