//! The outputs of one node's tasks or branches.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rowcall_common::params::{self, LIST_SEPARATOR};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::kept::{self, BlobWriter, Blobs, INLINE_BYTES};
use super::node::Node;
use super::split::SparseList;
use super::{NodeId, Run, is_default};

/// Entries go into a new part once they are this large, so that each part fits a row.
const PAGE_BYTES: usize = 256 * 1024;

/// What one node's entries may take in memory. Unlike their lists, they repeat the names.
const MEMORY_BYTES: usize = 8 * limits::PARAMS_BYTES;

/// How many names of a split's outputs are kept through a restart. Each task may have its own.
const KNOWN_NAMES: usize = 100;

/// A place in the lists and its outputs. A later entry for the same place replaces an earlier one.
type Entry = (u32, Params);

/// The same bytes, read without copying.
type BorrowedEntry<'a> = (u32, Vec<(&'a str, &'a str)>);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Outputs {
    /// Parts that hold earlier entries, each written once.
    #[serde(skip_serializing_if = "is_default")]
    pub parts: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    recent: Vec<Entry>,
    /// How many entries each list has, if the lists line up with a split's parameter. It is 0 if
    /// they have only the values that were given.
    #[serde(skip_serializing_if = "is_default")]
    length: u32,
    /// The size of the lists that the entries make.
    bytes: usize,
    /// The size of `recent`.
    #[serde(skip)]
    recent_bytes: usize,
    /// The contents of `parts`, left encoded because a split can have millions of entries.
    #[serde(skip)]
    pages: Vec<Vec<u8>>,
    /// The names whose separators `bytes` counts. They are gathered when they are first needed.
    #[serde(skip)]
    names: Option<FxHashSet<Text>>,
    #[serde(skip)]
    lists: OnceLock<Params>,
}

impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        (&self.parts, &self.recent) == (&other.parts, &other.recent)
    }
}

impl Outputs {
    fn add(&mut self, slot: u32, outputs: Params) -> Result<(), String> {
        if self.length > 0 && self.names.is_none() {
            let recent = kept::encode(&self.recent);
            let entries = self.entries(&recent).filter_map(|(_, bytes)| decode(bytes));
            self.names = Some(entries.flatten().map(|(name, _)| name.into()).collect());
        }
        let separators = |name: &Text| match &self.names {
            None => 1,
            Some(names) if names.contains(name) => 0,
            Some(_) => self.length as usize,
        };
        let added = outputs.iter().map(|(name, value)| value.len() + separators(name));
        let bytes = self.bytes + added.sum::<usize>();
        if bytes > limits::PARAMS_BYTES {
            return Err(format!("the node's outputs are too large: {}", params::too_large(bytes)));
        }
        if self.recent_bytes > PAGE_BYTES {
            self.turn_page();
        }
        if self.recent.is_empty() && self.pages.iter().map(Vec::len).sum::<usize>() > MEMORY_BYTES {
            return Err(format!(
                "the node's outputs, with their names, are over {MEMORY_BYTES} bytes"
            ));
        }
        self.bytes = bytes;
        self.recent_bytes += entry_bytes(&outputs);
        if let Some(names) = &mut self.names {
            names.extend(outputs.iter().map(|(name, _)| name.clone()));
        }
        self.recent.push((slot, outputs));
        self.lists.take();
        Ok(())
    }

    fn turn_page(&mut self) {
        self.pages.push(kept::encode(&std::mem::take(&mut self.recent)));
        self.recent_bytes = 0;
    }

    fn forget(&mut self, slot: u32) {
        self.recent_bytes += entry_bytes(&Params::new());
        self.recent.push((slot, Params::new()));
        self.lists.take();
    }

    /// For each name, the items' values as a `;` list in split order.
    pub fn lists(&self) -> &Params {
        if let (0, [], [(_, only)]) = (self.length, &self.pages[..], &self.recent[..]) {
            return only;
        }
        self.lists.get_or_init(|| {
            let recent = kept::encode(&self.recent);
            if self.length == 0 {
                return join(self.latest(&recent).map(|(_, name, value)| (name, value)));
            }
            let mut lists = BTreeMap::<&str, SparseList>::new();
            for (slot, name, value) in self.latest(&recent) {
                lists.entry(name).or_default().set(slot, value);
            }
            lists.into_iter().map(|(name, list)| (name, list.finish(self.length))).collect()
        })
    }

    /// How many items have given an output of this name.
    fn count_of(&self, wanted: &str) -> u32 {
        if self.lists().get(wanted).is_none() {
            return 0;
        }
        let recent = kept::encode(&self.recent);
        self.latest(&recent).filter(|(_, name, _)| *name == wanted).count() as u32
    }

    /// Each entry's place, and the bytes that begin with the entry. `recent` is encoded as a page.
    fn entries<'a>(&'a self, recent: &'a [u8]) -> impl Iterator<Item = (u32, &'a [u8])> {
        self.pages.iter().map(Vec::as_slice).chain([recent]).flat_map(|page| {
            let (count, mut rest) = postcard::take_from_bytes::<usize>(page).unwrap_or_default();
            (0..count).map_while(move |_| {
                let ((slot, _), after) = postcard::take_from_bytes::<BorrowedEntry>(rest).ok()?;
                Some((slot, std::mem::replace(&mut rest, after)))
            })
        })
    }

    /// The place, name and value of each output that has not been replaced, by place.
    fn latest<'a>(&'a self, recent: &'a [u8]) -> impl Iterator<Item = (u32, &'a str, &'a str)> {
        let mut entries: Vec<_> = self.entries(recent).collect();
        entries.sort_by_key(|(slot, _)| *slot);
        entries.dedup_by(|later, earlier| {
            let replaces = later.0 == earlier.0;
            if replaces {
                *earlier = *later;
            }
            replaces
        });
        entries.into_iter().flat_map(|(slot, bytes)| {
            decode(bytes).into_iter().flatten().map(move |(name, value)| (slot, name, value))
        })
    }

    pub fn write(&mut self, writer: &mut BlobWriter) {
        if self.recent_bytes > INLINE_BYTES {
            self.turn_page();
        }
        for page in &self.pages[self.parts.len()..] {
            self.parts.push(writer.write(page.clone()));
        }
    }

    pub fn read(&mut self, blobs: &mut Blobs) -> Result<(), String> {
        self.recent_bytes = self.recent.iter().map(|(_, outputs)| entry_bytes(outputs)).sum();
        self.pages = self
            .parts
            .iter()
            .map(|part| kept::take_blob(blobs, *part))
            .collect::<Result<_, _>>()?;
        Ok(())
    }
}

impl Node {
    /// Where an item's outputs stand in the node's lists.
    fn slot(&self, item: u32) -> u32 {
        match (&self.inner.outputs, &self.derived.values) {
            (Some(outputs), Some(values)) if outputs.length > 0 => values.slot(item),
            _ => item,
        }
    }

    /// What its descendants get from it. If no task of a split has completed, the names that it is
    /// known to output are empty, so that an ancestor's value does not pass for its result.
    pub fn outputs(&self) -> impl Iterator<Item = (&Text, &Text)> {
        let lists = self.inner.outputs.as_ref().map(|outputs| outputs.lists());
        let known = self.inner.known_outputs.as_deref().filter(|_| self.completed() == 0);
        let is_missing = move |name: &str| lists.is_none_or(|lists| lists.get(name).is_none());
        let empty = known.into_iter().flat_map(Params::iter).filter(move |it| is_missing(it.0));
        lists.into_iter().flat_map(Params::iter).chain(empty)
    }

    pub fn has_outputs(&self) -> bool {
        self.inner.outputs.is_some() || self.inner.known_outputs.is_some()
    }

    pub fn forget_outputs(&mut self, item: u32) {
        let slot = self.slot(item);
        self.inner.outputs.iter_mut().for_each(|outputs| outputs.forget(slot));
    }
}

impl Run {
    /// Fails if the node's outputs would be too large.
    pub(super) fn add_outputs(
        &mut self,
        id: NodeId,
        item: u32,
        outputs: Params,
    ) -> Result<(), String> {
        if outputs.is_empty() {
            return Ok(());
        }
        // The node keeps this choice, so that a refresh changes no list that a step has seen.
        let lines_up = self.job.is_none() && !self.has_first_rules(id);
        let node = self.edit(id);
        let length = node.derived.values.as_ref().map(|values| values.length());
        let length = length.filter(|length| lines_up && *length > 1).unwrap_or(0);
        node.inner
            .outputs
            .get_or_insert_with(|| Box::new(Outputs { length, ..Outputs::default() }));
        let slot = node.slot(item);
        node.inner.outputs.as_mut().map_or(Ok(()), |all| all.add(slot, outputs))
    }

    /// Keeps the names of a split's outputs, before a restart forgets their values.
    pub(super) fn keep_output_names(&mut self, id: NodeId) {
        let (Some(node), Some(own)) = (self.node(id), &self.relation(id).splitby) else { return };
        let names = node.outputs().map(|(name, _)| name).enumerate();
        let kept = names.filter(|(index, name)| *index < KNOWN_NAMES || *name == own);
        let known: Params = kept.map(|(_, name)| (name.clone(), Text::default())).collect();
        self.edit(id).inner.known_outputs = (!known.is_empty()).then(|| Box::new(known));
    }

    /// Refuses a split whose tasks have all ended if only some of its completed tasks have output the
    /// split's own parameter. Such a step is a filter, and on the day when none of its tasks gave
    /// the output, the steps after it would see the unfiltered list.
    pub(super) fn check_split_outputs(&self, id: NodeId) -> Result<(), String> {
        let Some(node) = self.node(id).filter(|it| !it.ended_well() && it.inner.items.is_empty())
        else {
            return Ok(());
        };
        let (Some(outputs), Some(name), None) =
            (&node.inner.outputs, &self.relation(id).splitby, node.inner.bypass)
        else {
            return Ok(());
        };
        let completed = node.completed();
        let givers = if outputs.length > 0 { outputs.count_of(name) } else { 0 };
        if givers == 0 || givers >= completed {
            return Ok(());
        }
        let what = if self.spec(id).is_some() { "tasks" } else { "branches" };
        Err(format!(
            "only {givers} of its {completed} completed {what} output {}, which it is split by; to \
             leave a value out, output it empty, as in {name}=; then RESTART with the target {} \
             to run them again, or SKIP it to take the missing ones as empty",
            quoted(name),
            quoted(&self.path(id))
        ))
    }
}

/// The outputs of the entry that these bytes begin with.
fn decode(bytes: &[u8]) -> Option<Vec<(&str, &str)>> {
    postcard::from_bytes::<BorrowedEntry>(bytes).ok().map(|(_, outputs)| outputs)
}

fn entry_bytes(outputs: &Params) -> usize {
    outputs.bytes() + size_of::<u32>()
}

/// Makes a `;` list of the values of each name.
pub(super) fn join<'a>(values: impl Iterator<Item = (&'a str, &'a str)>) -> Params {
    let mut lists = BTreeMap::<&str, String>::new();
    for (name, value) in values {
        let list = lists.entry(name).and_modify(|list| list.push(LIST_SEPARATOR)).or_default();
        list.push_str(value);
    }
    lists.into_iter().map(|(name, list)| (name, Text::from(list))).collect()
}
