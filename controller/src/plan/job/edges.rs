//! Turns a job's transitions into edges between its map's relations, for drawings without flows.

use rowcall_common::path;
use rustc_hash::FxHashMap;

use super::{BEGIN, END, Job, SUBJOBS, Summary};
use crate::plan::Map;

/// For each of the map's relations: those that it may follow, and its transitions in words.
pub struct Edges {
    pub after: Vec<Vec<u32>>,
    pub notes: Vec<Vec<String>>,
}

/// The relations with which an element begins, and those with which it ends.
#[derive(Default)]
struct Ends {
    first: Vec<u32>,
    last: Vec<u32>,
}

impl Job {
    pub fn edges(&self, map: &Map) -> Edges {
        let count = map.relations.len();
        let mut edges = Edges { after: vec![Vec::new(); count], notes: vec![Vec::new(); count] };
        let whole = edges.add_scope(map, &self.summary(), false);
        let listened = edges.frame(map, "", whole);
        edges.frame(map, SUBJOBS, listened);
        edges
    }
}

impl Edges {
    fn join(&mut self, from: &[u32], to: &[u32]) {
        for after in to.iter().map(|to| *to as usize) {
            self.after[after].extend(from);
            self.after[after].sort_unstable();
            self.after[after].dedup();
        }
    }

    /// Connects the `:begin` and `:end` relations of this key around `inner`, if the map has them.
    fn frame(&mut self, map: &Map, key: &str, inner: Ends) -> Ends {
        let [begin, end] = [BEGIN, END].map(|it| map.position(&format!("{key}{it}")));
        let (Some(begin), Some(end)) = (begin, end) else { return inner };
        self.join(&[begin], &inner.first);
        self.join(&inner.last, &[end]);
        Ends { first: vec![begin], last: vec![end] }
    }

    fn add_element(&mut self, map: &Map, element: &Summary) -> Ends {
        let key = path::escape(&element.id);
        let Some(step) = map.position(&key).filter(|_| element.inside.is_empty()) else {
            return self.add_scope(map, &element.inside, element.runs == "split");
        };
        let conditions =
            element.next.iter().filter_map(|(on, to)| Some(format!("on {} to {to}", on.as_ref()?)));
        self.notes[step as usize] = element.notes.iter().cloned().chain(conditions).collect();
        self.frame(map, &key, Ends { first: vec![step], last: vec![step] })
    }

    /// A split's flows all begin at once. Any other scope begins with its first element.
    fn add_scope(&mut self, map: &Map, elements: &[Summary], is_split: bool) -> Ends {
        let ends: Vec<_> = elements.iter().map(|it| self.add_element(map, it)).collect();
        let by_id: FxHashMap<_, _> = elements.iter().map(|it| &*it.id).zip(&ends).collect();
        let mut whole = Ends::default();
        for (index, (element, own)) in elements.iter().zip(&ends).enumerate() {
            for (_, to) in &element.next {
                if let Some(next) = by_id.get(to.trim()) {
                    self.join(&own.last, &next.first);
                }
            }
            whole.first.extend(own.first.iter().filter(|_| is_split || index == 0));
            whole.last.extend(own.last.iter().filter(|_| element.next.is_empty()));
        }
        whole
    }
}
