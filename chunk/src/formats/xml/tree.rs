//! All paths of a reader as one tree, so that one pass over a document finds all fields.

use super::path::{FieldPath, Step};

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    /// As the definition has it.
    pub written_path: String,
    pub path: FieldPath,
    /// What goes between several matches. Without it, there may be only one.
    pub join: Option<String>,
    pub is_optional: bool,
}

/// The elements that one beginning of a path leads to.
#[derive(Default)]
pub(super) struct Node {
    pub parent: usize,
    pub children: Vec<(Step, usize)>,
    /// The fields that take the element's text, and those that take an attribute.
    pub texts: Vec<usize>,
    pub attributes: Vec<(String, usize)>,
    /// The fields whose paths start here. Each such element has its own values of them.
    pub own_fields: Vec<usize>,
}

/// Node 0 is the document, and node `n` is `n` steps down the record's path.
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    pub record: Vec<Step>,
    pub fields: Vec<Field>,
    /// The node at which each field's path ends.
    pub ends: Vec<usize>,
    pub trim: bool,
}

impl Tree {
    pub fn new(record: Vec<Step>, fields: Vec<Field>, trim: bool) -> Self {
        let mut nodes = vec![Node::default()];
        descend(&mut nodes, 0, &record);
        let mut ends = Vec::new();
        for (index, Field { path, .. }) in fields.iter().enumerate() {
            nodes[path.depth].own_fields.push(index);
            let end = descend(&mut nodes, path.depth, &path.steps);
            match &path.attribute {
                Some(name) => nodes[end].attributes.push((name.clone(), index)),
                None => nodes[end].texts.push(index),
            }
            ends.push(end);
        }
        Self { nodes, record, fields, ends, trim }
    }

    /// The tree whose records are the ancestors at this depth, with their own fields.
    pub fn of_ancestor(&self, depth: usize) -> Self {
        let fields = self.nodes[depth].own_fields.iter().map(|it| self.fields[*it].clone());
        Self::new(self.record[..depth].to_vec(), fields.collect(), self.trim)
    }

    /// The step that leads to a node other than the document.
    pub fn step_to(&self, node: usize) -> Option<&Step> {
        let siblings = &self.nodes[self.nodes[node].parent].children;
        siblings.iter().find(|it| it.1 == node).map(|it| &it.0)
    }
}

/// Returns the node that the steps lead to, and adds those that are missing.
fn descend(nodes: &mut Vec<Node>, from: usize, steps: &[Step]) -> usize {
    steps.iter().fold(from, |parent, step| {
        if let Some((_, child)) = nodes[parent].children.iter().find(|it| it.0 == *step) {
            return *child;
        }
        let child = nodes.len();
        nodes[parent].children.push((step.clone(), child));
        nodes.push(Node { parent, ..Node::default() });
        child
    })
}
