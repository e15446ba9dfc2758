//! What drawings of a map show of its relations.

use std::cmp::Ordering;

use super::{Body, Map, Plan, Relation, Rerun};

impl Plan {
    /// How the relation differs from one that simply runs once, in words.
    pub fn annotations(&self, relation: &Relation) -> Vec<String> {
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
    /// For each relation, the positions of those that it follows. The finally nodes follow all
    /// else, and then each other.
    pub fn predecessors(&self) -> Vec<Vec<u32>> {
        if let Some(job) = &self.job {
            return job.edges(self).after;
        }
        let is_last = |position: &u32| self.relations[*position as usize].children.is_empty();
        let of = |(position, relation): (u32, &Relation)| match position.cmp(&self.first_finally) {
            Ordering::Less => relation.parents.clone(),
            Ordering::Equal => (0..position).filter(is_last).collect(),
            Ordering::Greater => vec![position - 1],
        };
        (0..).zip(&self.relations).map(of).collect()
    }
}
