//! The outputs of one node's tasks or branches.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rowcall_common::params::{self, LIST_SEPARATOR};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, limits};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::blobs::{self, BlobWriter, Blobs, INLINE_BYTES};
use super::node::{Node, NodeState};
use super::split::SparseList;
use super::{NodeId, Result, Run, is_default};

/// Entries go into a new part once they are this large, so that each part fits a row.
const PAGE_BYTES: usize = 256 * 1024;

/// The limit on the memory for one node's entries. Unlike the lists, they repeat the names.
const MEMORY_BYTES: usize = 8 * limits::PARAMS_BYTES;

/// How many names of a split's outputs are kept through a restart. Each task may have its own.
const KNOWN_NAMES: usize = 100;

/// An entry: a slot in the lists, and its outputs. A later entry for a slot replaces an earlier
/// one.
type ItemOutputs = (u32, Params);

/// An entry that is decoded without copying.
type BorrowedOutputs<'a> = (u32, Vec<(&'a str, &'a str)>);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Outputs {
    /// Parts that hold earlier entries, each written once.
    #[serde(skip_serializing_if = "is_default")]
    pub parts: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    recent: Vec<ItemOutputs>,
    /// How many entries each list has, if the lists line up with a split's parameter. It is 0 if
    /// they have only the values that were given.
    #[serde(skip_serializing_if = "is_default")]
    length: u32,
    /// The size of the lists that the entries make.
    bytes: usize,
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
    fn add(&mut self, slot: u32, outputs: Params) -> Result {
        if self.length > 0 && self.names.is_none() {
            let recent = blobs::encode(&self.recent);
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
        self.pages.push(blobs::encode(&std::mem::take(&mut self.recent)));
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
            let recent = blobs::encode(&self.recent);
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

    fn count_of(&self, wanted: &str) -> u32 {
        if self.lists().get(wanted).is_none() {
            return 0;
        }
        let recent = blobs::encode(&self.recent);
        self.latest(&recent).filter(|(_, name, _)| *name == wanted).count() as u32
    }

    /// Each entry's slot, and the bytes that begin with the entry. `recent` is encoded as a page.
    fn entries<'a>(&'a self, recent: &'a [u8]) -> impl Iterator<Item = (u32, &'a [u8])> {
        self.pages.iter().map(Vec::as_slice).chain([recent]).flat_map(|page| {
            let (count, mut rest) = postcard::take_from_bytes::<usize>(page).unwrap_or_default();
            (0..count).map_while(move |_| {
                let ((slot, _), after) = postcard::take_from_bytes::<BorrowedOutputs>(rest).ok()?;
                Some((slot, std::mem::replace(&mut rest, after)))
            })
        })
    }

    /// The slot, name and value of each output that has not been replaced, sorted by slot.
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

    pub fn read(&mut self, blobs: &mut Blobs) -> Result {
        self.recent_bytes = self.recent.iter().map(|(_, outputs)| entry_bytes(outputs)).sum();
        let pages = self.parts.iter().map(|part| blobs::take_blob(blobs, *part));
        self.pages = pages.collect::<Result<_, _>>()?;
        Ok(())
    }
}

impl Node {
    /// Where an item's outputs stand in the node's lists.
    fn slot(&self, item: u32) -> u32 {
        match (&self.state.outputs, &self.cache.values) {
            (Some(outputs), Some(values)) if outputs.length > 0 => values.slot(item),
            _ => item,
        }
    }

    /// The outputs that the node's descendants get. If no task of a split has completed, its known
    /// outputs are empty, so that an ancestor's value does not pass for the split's result.
    pub fn outputs(&self) -> impl Iterator<Item = (&Text, &Text)> {
        let lists = self.state.outputs.as_ref().map(|outputs| outputs.lists());
        let known = self.state.known_outputs.as_deref().filter(|_| self.completed() == 0);
        let is_missing = move |name: &str| lists.is_none_or(|lists| lists.get(name).is_none());
        let empty = known.into_iter().flat_map(Params::iter).filter(move |it| is_missing(it.0));
        let given = self.state.given_outputs.as_deref();
        let own = lists.into_iter().flat_map(Params::iter).chain(empty);
        let kept = own.filter(move |it| given.is_none_or(|given| given.get(it.0).is_none()));
        kept.chain(given.into_iter().flat_map(Params::iter))
    }

    pub fn has_outputs(&self) -> bool {
        let NodeState { outputs, known_outputs, given_outputs, .. } = &self.state;
        outputs.is_some() || known_outputs.is_some() || given_outputs.is_some()
    }

    pub fn forget_outputs(&mut self, item: u32) {
        let slot = self.slot(item);
        self.state.outputs.iter_mut().for_each(|outputs| outputs.forget(slot));
    }
}

impl Run {
    /// Fails if the node's outputs would be too large.
    pub(super) fn add_outputs(&mut self, id: NodeId, item: u32, outputs: Params) -> Result {
        if outputs.is_empty() {
            return Ok(());
        }
        // The node keeps this choice, so that a refresh changes no list that a step has seen.
        let lines_up = !self.has_v1_rules(id);
        let node = self.edit(id);
        let length = node.cache.values.as_ref().map(|values| values.length());
        let length = length.filter(|length| lines_up && *length > 1).unwrap_or(0);
        let empty = || Box::new(Outputs { length, ..Outputs::default() });
        node.state.outputs.get_or_insert_with(empty);
        let slot = node.slot(item);
        node.state.outputs.as_mut().map_or(Ok(()), |all| all.add(slot, outputs))
    }

    /// Keeps the names of a split's outputs, before a restart forgets their values.
    pub(super) fn keep_output_names(&mut self, id: NodeId) {
        let (Some(node), Some(own)) = (self.node(id), &self.relation(id).splitby) else { return };
        let names = node.outputs().map(|(name, _)| name).enumerate();
        let kept = names.filter(|(index, name)| *index < KNOWN_NAMES || *name == own);
        let known: Params = kept.map(|(_, name)| (name.clone(), Text::default())).collect();
        self.edit(id).state.known_outputs = (!known.is_empty()).then(|| Box::new(known));
    }

    /// Refuses a split whose tasks have all ended if only some of its completed tasks have output the
    /// split's own parameter. Such a step is a filter, and on the day when none of its tasks gave
    /// the output, the steps after it would see the unfiltered list.
    pub(super) fn check_split_outputs(&self, id: NodeId) -> Result {
        let Some(node) = self.node(id).filter(|it| !it.ended_well() && it.state.items.is_empty())
        else {
            return Ok(());
        };
        let (Some(outputs), Some(name), None) =
            (&node.state.outputs, &self.relation(id).splitby, node.state.bypass)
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

fn decode(bytes: &[u8]) -> Option<Vec<(&str, &str)>> {
    postcard::from_bytes::<BorrowedOutputs>(bytes).ok().map(|(_, outputs)| outputs)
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
