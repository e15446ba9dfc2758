//! What drawings of a map show of its relations.

use std::cmp::Ordering;

use super::{Body, Map, Plan, Relation, Rerun};

impl Plan {
    /// How the relation differs from one that simply runs once, in words.
    pub fn traits_of(&self, relation: &Relation) -> Vec<String> {
        let mut all = Vec::new();
        all.extend(relation.splitby.iter().map(|name| format!("for each {name}")));
        all.extend(relation.runif.iter().map(|condition| format!("if {condition}")));
        if let Body::Task(node) = relation.body {
            let node = &self.nodes[node as usize];
            all.extend((node.maxattempts > 1).then(|| format!("{} attempts", node.maxattempts)));
            all.extend((node.rerun == Rerun::Ignore).then(|| "a failure is ignored".to_owned()));
            all.extend((node.rerun == Rerun::Hold).then(|| "a failure is held".to_owned()));
            all.extend(node.once.then(|| "once".to_owned()));
        }
        all
    }
}

impl Map {
    /// The positions of the relations that this one follows. The finally nodes follow all else, and
    /// then each other.
    pub fn predecessors(&self, position: u32) -> Vec<u32> {
        let relation = |position: u32| &self.relations[position as usize];
        match position.cmp(&self.first_finally) {
            Ordering::Less => relation(position).parents.clone(),
            Ordering::Equal => {
                (0..position).filter(|it| relation(*it).children.is_empty()).collect()
            }
            Ordering::Greater => vec![position - 1],
        }
    }
}
