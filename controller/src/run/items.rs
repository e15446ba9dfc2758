//! A node's tasks or branches, as ranges of neighbours with the same state.

use std::ops::Range;

use rangemap::RangeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::node::Item;

/// Most nodes have one task, for which a tree would take more memory than all the rest of the node.
#[derive(Debug, Default)]
pub(super) struct Items {
    only: Option<(Range<u32>, Item)>,
    /// This is `None` while `only` is set, and never empty.
    several: Option<Box<RangeMap<u32, Item>>>,
}

impl Items {
    pub fn iter(&self) -> impl Iterator<Item = (&Range<u32>, &Item)> {
        let only = self.only.iter().map(|(range, item)| (range, item));
        only.chain(self.several.iter().flat_map(|it| it.iter()))
    }

    pub fn get(&self, at: &u32) -> Option<&Item> {
        match &self.only {
            Some((range, item)) => range.contains(at).then_some(item),
            None => self.several.as_ref()?.get(at),
        }
    }

    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.several.as_ref().map_or(self.only.iter().len(), |it| it.len())
    }

    pub fn is_empty(&self) -> bool {
        self.only.is_none() && self.several.is_none()
    }

    pub fn insert(&mut self, range: Range<u32>, item: Item) {
        match self.tree_beyond(&range) {
            Some(tree) => tree.insert(range, item),
            None => self.only = Some((range, item)),
        }
    }

    pub fn remove(&mut self, range: Range<u32>) {
        if self.tree_beyond(&range).is_none_or(|tree| {
            tree.remove(range);
            tree.is_empty()
        }) {
            *self = Self::default();
        }
    }

    /// Returns the items as a tree, or `None` if there is no tree and the range covers them all.
    fn tree_beyond(&mut self, range: &Range<u32>) -> Option<&mut RangeMap<u32, Item>> {
        let sticks_out =
            |(only, _): &mut (Range<u32>, Item)| only.start < range.start || only.end > range.end;
        if let Some(only) = self.only.take_if(sticks_out) {
            self.several = Some(Box::new([only].into()));
        }
        self.several.as_deref_mut()
    }
}

impl PartialEq for Items {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Serialize for Items {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(|(range, item)| ((range.start, range.end), item)))
    }
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut items = Self::default();
        for ((start, end), item) in Vec::<((u32, u32), Item)>::deserialize(deserializer)? {
            if start >= end {
                return Err(serde::de::Error::custom("a range of tasks is empty"));
            }
            items.insert(start..end, item);
        }
        Ok(items)
    }
}
