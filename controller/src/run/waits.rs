//! Why a run or a step waits for locks or for another event, for people.

use rowcall_common::event_wait::{EventWait, WaitAnswer};
use rowcall_common::text::quoted;
use rowcall_common::{RunId, Text};
use rustc_hash::FxHashMap;

use super::{HeldLocks, NodeId, Run};

/// How many holders of a lock are named.
const NAMED_HOLDERS: usize = 3;

/// Who holds which locks, over all events.
#[derive(Default)]
pub(crate) struct LockHolders {
    pub events: Vec<(RunId, Text, Vec<HeldLocks>)>,
    pub limits: FxHashMap<Text, u32>,
}

impl LockHolders {
    /// The first of these locks that has no room, with its holders and their events.
    pub fn first_full<'a>(
        &'a self,
        names: &'a [Text],
    ) -> Option<(&'a Text, Vec<(&'a Text, &'a HeldLocks)>)> {
        let all = self
            .events
            .iter()
            .flat_map(|(_, eventid, held)| held.iter().map(move |it| (eventid, it)));
        names.iter().find_map(|name| {
            let holders: Vec<_> =
                all.clone().filter(|it| it.1.names.binary_search(name).is_ok()).collect();
            (holders.len() >= self.limits.get(name).map_or(1, |it| *it as usize))
                .then_some((name, holders))
        })
    }

    fn describe(&self, names: &[Text]) -> String {
        let Some((name, holders)) = self.first_full(names) else {
            let names: Vec<_> = names.iter().take(NAMED_HOLDERS).map(|it| quoted(it)).collect();
            return format!("waits behind an earlier request for the lock {}", names.join(" or "));
        };
        let holder = |(eventid, held): &(&Text, &HeldLocks)| {
            let at =
                if held.target.is_empty() { String::new() } else { format!(" at {}", held.target) };
            let lost = if held.is_lost { " (LOST, until an operator decides)" } else { "" };
            format!("{}{at}{lost}", quoted(eventid))
        };
        let named: Vec<_> = holders.iter().take(NAMED_HOLDERS).map(holder).collect();
        let more = if holders.len() > NAMED_HOLDERS { " and more" } else { "" };
        format!("waits for the lock {}, held by {}{more}", quoted(name), named.join(", "))
    }
}

impl Run {
    /// The locks that the event itself has yet to get.
    pub(crate) fn awaited_own_locks(&self) -> Option<Vec<Text>> {
        (self.lacks_own_locks() && self.wants_to_begin()).then(|| self.own_lock_names().ok())?
    }

    pub(super) fn own_lock_wait(&self, holders: &LockHolders) -> Option<String> {
        self.awaited_own_locks().map(|names| format!("it {}", holders.describe(&names)))
    }

    /// The first locks that the node's tasks or branches ask for.
    pub(super) fn awaited_locks(&self, id: NodeId) -> Option<super::LockSet> {
        let may_ask = self.takes_locks(id) && self.is_active() && !self.lacks_locks(id.scope);
        may_ask.then(|| self.lock_requests_of(id, &[]).ok()?.into_iter().next())?
    }

    pub(super) fn lock_wait(&self, id: NodeId, holders: &LockHolders) -> Option<String> {
        if self.is_active() && self.lacks_locks(id.scope) {
            return Some("waits for the locks of the sub-map around it".to_owned());
        }
        self.awaited_locks(id).map(|set| match set.within {
            None => holders.describe(&set.names),
            Some(_) => format!(
                "takes turns with other steps of its map at the lock {}",
                quoted(&set.names.join(", "))
            ),
        })
    }

    /// The waits of the node's running tasks for other events, each with its latest answer.
    pub(super) fn event_waits<'a>(
        &self,
        id: NodeId,
        all: &'a [(EventWait, Option<WaitAnswer>)],
    ) -> impl Iterator<Item = &'a (EventWait, Option<WaitAnswer>)> {
        let node = self.node_ref(id);
        all.iter().filter(move |(wait, _)| wait.attempt.node == node && self.awaits(&wait.attempt))
    }

    pub(super) fn event_wait_of(
        &self,
        id: NodeId,
        all: &[(EventWait, Option<WaitAnswer>)],
    ) -> Option<String> {
        self.event_waits(id, all).next().map(|(wait, answer)| match answer {
            Some(WaitAnswer::Waiting { state, .. }) => {
                format!("waits for {}: {state}", wait.awaited)
            }
            _ => format!("waits for {}", wait.awaited),
        })
    }
}
