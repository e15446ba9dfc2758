//! What drawings of a map show of its relations.

use std::cmp::Ordering;

use rowcall_common::Text;

use super::{Body, Map, Plan, Relation, Rerun, When};

impl Plan {
    /// How the relation differs from one that simply runs once, in words.
    pub fn annotations(&self, relation: &Relation) -> Vec<String> {
        let mut all = Vec::new();
        all.extend(relation.splitby.iter().map(|name| format!("for each {name}")));
        all.extend(relation.runif.iter().map(|condition| format!("if {condition}")));
        all.extend(match relation.when {
            When::Success => None,
            When::SuccessOrSkipped => Some("even if its parents are skipped".to_owned()),
            When::Failure => Some("only if a parent has failed".to_owned()),
        });
        if !relation.inherited.is_empty() {
            all.push(format!(
                "skipped with its parents, since {}",
                relation.inherited.join(" and ")
            ));
        }
        all.extend((!relation.with.is_empty()).then(|| format!("with {}", relation.with)));
        all.extend(locks(&relation.locks));
        if let Body::Map(map) = relation.body {
            let Map { locks: names, due, .. } = &self.maps[map as usize];
            all.extend(locks(names).into_iter().chain(due.iter().map(|it| format!("due {it}"))));
        }
        if let Body::Task(node) = relation.body {
            let node = &self.nodes[node as usize];
            all.extend((node.maxattempts > 1).then(|| format!("{} attempts", node.maxattempts)));
            all.extend((node.rerun == Rerun::Ignore).then(|| "a failure is ignored".to_owned()));
            all.extend((node.rerun == Rerun::Hold).then(|| "a failure is held".to_owned()));
            all.extend(node.once.then(|| "once".to_owned()));
            all.extend(node.pool.iter().map(|pool| format!("in the pool {pool}")));
        }
        all
    }
}

fn locks(names: &[Text]) -> Option<String> {
    (!names.is_empty()).then(|| format!("locks {}", names.join(", ")))
}

impl Map {
    /// What holds for the whole of each of the map's own events, in words.
    pub fn annotations(&self) -> Vec<String> {
        let unique = (!self.unique_by.is_empty())
            .then(|| format!("unique by {}", self.unique_by.join(", ")));
        let due = self.due.iter().map(|due| format!("due {due}"));
        unique.into_iter().chain(locks(&self.locks)).chain(due).collect()
    }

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
