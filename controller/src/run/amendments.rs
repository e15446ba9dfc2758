//! The parameters that an operator gives with a command, and the work that they apply to.
//!
//! An amendment applies to what its command runs: the tasks of a `RETRY`, or all that is unfinished
//! after a `RESTART`. It stays with that work until the event has completed. Work is named by path,
//! because steps may not have started yet, and a refresh moves them.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use rowcall_common::text::shorten;
use rowcall_common::{Params, Text, params};
use serde::{Deserialize, Serialize};

use super::blobs::Spilled;
use super::target::Target;
use super::view::AmendmentView;
use super::{NodeId, Result, Run};

/// How many tasks a description names, and how much of the parameters it shows.
const NAMED_TASKS: usize = 3;
const SHOWN_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Amendment {
    pub params: Params,
    /// If set, the amendment applies only to the listed work, and otherwise to all but that.
    only_listed: bool,
    /// The keys are the paths of nodes. Whatever is inside listed work counts as listed too.
    listed: BTreeMap<Text, Listed>,
    /// The work that the amendment applies to, in words.
    description: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Listed {
    Whole,
    /// Tasks or branches by number, and a hash of the split that gave them those numbers.
    Items(RangeSet<u32>, Text),
}

impl Amendment {
    /// Release 0.1.0 stored one set of amendments, for all that was left of the event.
    pub fn of_whole_event(params: Params) -> Self {
        Self { params, description: "the whole event".into(), ..Self::default() }
    }

    /// The approximate size of the stored form.
    pub fn bytes(&self) -> usize {
        let size = |(path, listed): (&Text, &Listed)| match listed {
            Listed::Whole => path.len() + 10,
            Listed::Items(items, hash) => path.len() + 16 * items.len() + hash.len(),
        };
        self.params.bytes() + self.description.len() + self.listed.iter().map(size).sum::<usize>()
    }

    fn lists(&self, path: &str, item: Option<u32>) -> bool {
        self.listed.get(path).is_some_and(|listed| match listed {
            Listed::Whole => true,
            Listed::Items(items, _) => item.is_some_and(|item| items.contains(&item)),
        })
    }

    fn items_of(&self, path: &str) -> Option<&RangeSet<u32>> {
        match self.listed.get(path)? {
            Listed::Whole => None,
            Listed::Items(items, _) => Some(items),
        }
    }
}

impl Run {
    /// For a `RETRY`: amends these tasks, and these nodes that could not start.
    pub(super) fn amend_tasks(
        &mut self,
        params: &Params,
        tasks: impl Iterator<Item = (NodeId, Range<u32>)>,
        nodes: &[NodeId],
    ) -> Result {
        if params.is_empty() {
            return Ok(());
        }
        let mut by_node = BTreeMap::<NodeId, RangeSet<u32>>::new();
        tasks.for_each(|(id, range)| by_node.entry(id).or_default().insert(range));
        let whole = nodes.iter().map(|id| (self.path(*id), Listed::Whole));
        let listed =
            by_node.iter().map(|(id, items)| self.listing(*id, items.clone())).chain(whole);
        let ranges = by_node.iter().flat_map(|(id, all)| all.iter().map(|it| (*id, it.clone())));
        let description = self.name_tasks(ranges.chain(nodes.iter().map(|id| (*id, 0..1)))).into();
        let (params, listed) = (params.clone(), listed.collect());
        self.amend(Amendment { params, only_listed: true, listed, description })
    }

    /// For a `RESTART`: amends all that has not ended well.
    pub(super) fn amend_unfinished(&mut self, params: &Params) -> Result {
        if params.is_empty() {
            return Ok(());
        }
        let finished = |id: NodeId| {
            let node = self.node(id)?;
            if node.ended_well() {
                return Some((self.path(id), Listed::Whole));
            }
            let mut items: RangeSet<u32> =
                (node.total > 0).then_some(0..node.total).into_iter().collect();
            node.state.items.iter().for_each(|(range, _)| items.remove(range.clone()));
            (!items.is_empty()).then(|| self.listing(id, items))
        };
        let listed = self.node_ids().into_iter().filter_map(finished).collect();
        let description = format!("what execution {} had left to run", self.execution).into();
        self.amend(Amendment { params: params.clone(), only_listed: false, listed, description })
    }

    fn amend(&mut self, amendment: Amendment) -> Result {
        let mut all = Params::new();
        self.amendments.iter().for_each(|earlier| all.overlay(&earlier.value.params));
        all.overlay(&amendment.params);
        all.validate().map_err(|error| error.to_string())?;
        self.amendments.push(Spilled::new(amendment));
        if !self.params_fit() {
            self.amendments.pop();
            return Err(params::too_large(all.bytes() + self.request.params().bytes()));
        }
        Ok(())
    }

    fn listing(&self, id: NodeId, items: RangeSet<u32>) -> (Text, Listed) {
        (self.path(id), self.split_hash(id).map_or(Listed::Whole, |it| Listed::Items(items, it)))
    }

    fn split_hash(&self, id: NodeId) -> Option<Text> {
        let split = &self.node(id)?.state.split.as_ref()?.value;
        Some(blake3::hash(split.as_bytes()).to_hex()[..16].into())
    }

    /// A node that is split anew by other values has other tasks under the same numbers.
    pub(super) fn forget_amendments_of_other_split(&mut self, id: NodeId) {
        if self.amendments.is_empty() {
            return;
        }
        let (path, hash) = (self.path(id), self.split_hash(id));
        for amendment in &mut self.amendments {
            if let Some(Listed::Items(_, earlier)) = amendment.value.listed.get(&path)
                && Some(earlier) != hash.as_ref()
            {
                amendment.value.listed.remove(&path);
                amendment.part = None;
            }
        }
    }

    /// The amendments of one task or, without an item, of the whole node. The oldest come first.
    pub(super) fn amendments_of(&self, target: Target) -> impl Iterator<Item = &Amendment> {
        let outer = |inner: &Target| {
            let parent = self.scope(inner.node.scope).parent?;
            Some(Target { node: parent.node, item: Some(parent.item) })
        };
        let first = (!self.amendments.is_empty()).then_some(target);
        let levels: Vec<_> =
            std::iter::successors(first, outer).map(|it| (self.path(it.node), it.item)).collect();
        self.amendments.iter().map(|stored| &stored.value).filter(move |amendment| {
            levels.iter().any(|(path, item)| amendment.lists(path, *item)) == amendment.only_listed
        })
    }

    /// Returns the leading items that share their amendments, and whether an amendment lists them,
    /// so that their parameters may differ from those of the whole node.
    pub(super) fn amended_alike(&self, id: NodeId, mut items: Range<u32>) -> (Range<u32>, bool) {
        let mut is_listed = false;
        if !self.amendments.is_empty() {
            let path = self.path(id);
            for listed in self.amendments.iter().filter_map(|it| it.value.items_of(&path)) {
                let Some(next) = listed.overlapping(items.clone()).next() else { continue };
                let is_inside = next.start <= items.start;
                items.end = items.end.min(if is_inside { next.end } else { next.start });
                is_listed |= is_inside;
            }
        }
        (items, is_listed)
    }

    /// The node's unfinished items, in ranges that have the same amendments.
    pub(super) fn unfinished_by_amendments(&self, id: NodeId) -> Vec<(Range<u32>, bool)> {
        let mut all = Vec::new();
        for (mut rest, _) in self.items(id) {
            while !rest.is_empty() {
                let (alike, is_listed) = self.amended_alike(id, rest.clone());
                rest.start = alike.end;
                all.push((alike, is_listed));
            }
        }
        all
    }

    /// Names the first few of these tasks, and says how many more there are.
    fn name_tasks(&self, ranges: impl Iterator<Item = (NodeId, Range<u32>)>) -> String {
        let ranges: Vec<_> = ranges.collect();
        let count: usize = ranges.iter().map(|(_, range)| range.len()).sum();
        let tasks = ranges.into_iter().flat_map(|(id, range)| range.map(move |it| (id, Some(it))));
        let path = |(node, item)| self.target_path(Target { node, item });
        let names: Vec<_> = tasks.take(NAMED_TASKS).map(path).collect();
        match count - names.len() {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    /// The event's parameters, overlaid with the amendments of its restarts.
    pub(super) fn restarted_params(&self) -> Params {
        let mut params = self.request.params().clone();
        let of_restarts = self.amendments.iter().filter(|it| !it.value.only_listed);
        of_restarts.for_each(|it| params.overlay(&it.value.params));
        params
    }

    pub(super) fn amendment_views(&self) -> Vec<AmendmentView> {
        let view = |stored: &Spilled<Amendment>| AmendmentView {
            params: stored.value.params.clone(),
            reach: stored.value.description.clone(),
        };
        self.amendments.iter().map(view).collect()
    }

    /// The amended values that the node's unfinished work gets, in words. Where its tasks differ,
    /// each line names those that it is about.
    pub(super) fn describe_amendments(&self, id: NodeId) -> Vec<String> {
        let values = |item| {
            let mut params = Params::new();
            self.amendments_of(Target { node: id, item }).for_each(|it| params.overlay(&it.params));
            params.to_string()
        };
        let mut groups = BTreeMap::<String, Vec<Range<u32>>>::new();
        for (range, _) in self.unfinished_by_amendments(id) {
            groups.entry(values(Some(range.start))).or_default().push(range);
        }
        if groups.is_empty() {
            groups.insert(values(None), Vec::new());
        }
        let line = |(values, ranges): (&String, &Vec<Range<u32>>)| {
            let values = shorten(values, SHOWN_BYTES);
            let tasks = || self.name_tasks(ranges.iter().map(|it| (id, it.clone())));
            if groups.len() == 1 { values.to_string() } else { format!("{values} for {}", tasks()) }
        };
        groups.iter().filter(|(values, _)| !values.is_empty()).map(line).collect()
    }
}
