//! Which nodes the rows of a map refer to.

use std::collections::HashMap;

use rowcall_common::definitions::{Definitions, NodeRow, RelationRow};

pub(super) struct NodeIndex<'a> {
    definitions: &'a Definitions,
    by_id: HashMap<&'a str, &'a NodeRow>,
    by_name: HashMap<&'a str, &'a NodeRow>,
}

pub(super) fn relations(definitions: &Definitions) -> impl Iterator<Item = &RelationRow> {
    definitions.tree.iter().chain(&definitions.layers)
}

impl<'a> NodeIndex<'a> {
    pub fn of(definitions: &'a Definitions) -> Self {
        let by_id = definitions.nodes.iter().map(|node| (node.nodeid.as_str(), node)).collect();
        let mut by_name = HashMap::new();
        let (from_files, others): (Vec<_>, Vec<_>) =
            definitions.nodes.iter().partition(|node| node.nodeid.contains('/'));
        for node in others.into_iter().chain(from_files) {
            by_name.entry(node.name.trim()).or_insert(node);
        }
        Self { definitions, by_id, by_name }
    }

    pub fn by_id(&self, id: &str) -> Option<&'a NodeRow> {
        self.by_id.get(id.trim()).copied()
    }

    /// A finally row refers to its node by id or, failing that, by name.
    pub fn of_finally(&self, reference: &str) -> Option<&'a NodeRow> {
        self.by_id(reference).or_else(|| self.by_name.get(reference.trim()).copied())
    }

    /// Each use of a node, with the id of the map that makes it.
    pub fn uses(&self) -> impl Iterator<Item = (&'a str, &'a NodeRow)> {
        let in_steps = relations(self.definitions)
            .filter(|row| !row.is_sub_map())
            .filter_map(|row| Some((row.nodemapid.trim(), self.by_id(&row.sourceid)?)));
        let finally = self.definitions.finally.iter();
        in_steps.chain(
            finally.filter_map(|row| Some((row.nodemapid.trim(), self.of_finally(&row.nodeid)?))),
        )
    }
}
