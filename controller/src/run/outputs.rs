//! The outputs of one node's tasks or branches.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rowcall_common::params::{self, LIST_SEPARATOR};
use rowcall_common::{Params, Text, limits};
use serde::{Deserialize, Serialize};

use super::is_default;
use super::kept::{self, BlobWriter, Blobs, INLINE_BYTES};

/// Entries go into a new part once they are this large, so that each part fits a row.
const PAGE_BYTES: usize = 256 * 1024;

/// What one node's entries may take in memory. Unlike their lists, they repeat the names.
const MEMORY_BYTES: usize = 8 * limits::PARAMS_BYTES;

/// An item and its outputs. A later entry for the same item replaces an earlier one.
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
    /// The size of the lists that the entries make.
    bytes: usize,
    /// The size of `recent`.
    #[serde(skip)]
    recent_bytes: usize,
    /// The contents of `parts`, left encoded because a split can have millions of entries.
    #[serde(skip)]
    pages: Vec<Vec<u8>>,
    #[serde(skip)]
    lists: OnceLock<Params>,
}

impl PartialEq for Outputs {
    fn eq(&self, other: &Self) -> bool {
        (&self.parts, &self.recent) == (&other.parts, &other.recent)
    }
}

impl Outputs {
    pub fn add(&mut self, item: u32, outputs: Params) -> Result<(), String> {
        let bytes = self.bytes + outputs.iter().map(|(_, value)| value.len() + 1).sum::<usize>();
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
        self.recent.push((item, outputs));
        self.lists.take();
        Ok(())
    }

    fn turn_page(&mut self) {
        self.pages.push(kept::encode(&std::mem::take(&mut self.recent)));
        self.recent_bytes = 0;
    }

    pub fn forget(&mut self, item: u32) {
        self.recent_bytes += entry_bytes(&Params::new());
        self.recent.push((item, Params::new()));
        self.lists.take();
    }

    /// For each name, the values of all items that gave one, as a `;` list in split order.
    pub fn lists(&self) -> &Params {
        if let ([], [(_, only)]) = (&self.pages[..], &self.recent[..]) {
            return only;
        }
        self.lists.get_or_init(|| {
            let recent = kept::encode(&self.recent);
            let mut entries: Vec<(u32, &[u8])> = Vec::new();
            for page in self.pages.iter().chain([&recent]) {
                let (count, mut rest) =
                    postcard::take_from_bytes::<usize>(page).unwrap_or_default();
                for _ in 0..count {
                    let Ok(((item, _), after)) = postcard::take_from_bytes::<BorrowedEntry>(rest)
                    else {
                        break;
                    };
                    entries.push((item, std::mem::replace(&mut rest, after)));
                }
            }
            entries.sort_by_key(|(item, _)| *item);
            let latest = entries.chunk_by(|a, b| a.0 == b.0).filter_map(<[_]>::last);
            let decoded =
                latest.filter_map(|(_, bytes)| postcard::from_bytes::<BorrowedEntry>(bytes).ok());
            join(decoded.flat_map(|(_, outputs)| outputs))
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
