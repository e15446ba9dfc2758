//! Look-ups in a job's tree that take the same time however many steps the job has.

use std::sync::OnceLock;

use rowcall_common::Text;
use rustc_hash::FxHashMap;

use super::{Job, Tag};

/// The index is built at its first use, and comparisons of jobs ignore it.
#[derive(Clone, Debug, Default)]
pub(super) struct LazyIndex(OnceLock<Index>);

impl PartialEq for LazyIndex {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
struct Index {
    header: Tag,
    /// For each job, flow and split, by id: the position of each of its elements among its
    /// children.
    scopes: FxHashMap<Text, FxHashMap<Text, usize>>,
    /// The positions of xJCL's steps among the children of the root.
    job_steps: Vec<usize>,
}

impl Index {
    fn new(root: &Tag) -> Self {
        let children = root.children.iter().filter(|it| !it.is_element()).cloned().collect();
        let (name, attributes, text) =
            (root.name.clone(), root.attributes.clone(), root.text.clone());
        let header = Tag { name, line: root.line, attributes, children, text };
        let mut scopes = FxHashMap::<Text, FxHashMap<Text, usize>>::default();
        for scope in root.descendants() {
            for (position, child) in scope.children.iter().enumerate() {
                if child.is_element() {
                    let elements = scopes.entry(scope.id().into()).or_default();
                    elements.entry(child.id().into()).or_insert(position);
                }
            }
        }
        let is_step = |position: &usize| root.children[*position].name == "job-step";
        Self { header, scopes, job_steps: (0..root.children.len()).filter(is_step).collect() }
    }
}

impl Job {
    fn index(&self) -> &Index {
        self.index.0.get_or_init(|| Index::new(&self.root))
    }

    /// The root without its steps, flows, splits and decisions. Search this for the job's own
    /// properties, listeners and algorithms.
    pub(crate) fn header(&self) -> &Tag {
        &self.index().header
    }

    /// Where the element with this id stands among the children of `scope`.
    pub(super) fn position_in(&self, scope: &Tag, id: &str) -> Option<usize> {
        self.index().scopes.get(scope.id())?.get(id).copied()
    }

    /// The element with this id directly inside `scope`.
    pub(crate) fn element<'t>(&self, scope: &'t Tag, id: &str) -> Option<&'t Tag> {
        scope.children.get(self.position_in(scope, id)?)
    }

    /// The steps that run in order for `tag`: all of an xJCL job's, or else just the step itself.
    pub(crate) fn nth_step<'t>(&'t self, tag: &'t Tag, number: usize) -> Option<&'t Tag> {
        if tag.name != "job" {
            return (number == 0).then_some(tag);
        }
        self.index().job_steps.get(number).map(|position| &self.root.children[*position])
    }
}
