//! The alerts that a run raises, and its deadlines.

use rowcall_common::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use super::{ROOT, Review, Run};
use crate::plan::Rerun;

/// The value of an alert's parameter `alert`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AlertKind {
    Failed,
    Rejected,
    Held,
    Deadline,
    AtRisk,
    Unserved,
    ServerLost,
    Damaged,
}

impl AlertKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Held => "held",
            Self::Deadline => "deadline",
            Self::AtRisk => "at_risk",
            Self::Unserved => "unserved",
            Self::ServerLost => "server_lost",
            Self::Damaged => "damaged",
        }
    }
}

pub(crate) fn missed_deadline(what: &str, due: Timestamp) -> String {
    format!("{what} has not ended by its deadline, {due}")
}

impl Run {
    /// Sets the event's deadline, if its map has one. With `is_late`, its alert has been raised
    /// already.
    pub fn count_deadline_from(&mut self, since: Timestamp, is_late: bool) {
        let deadline = self.plan.root().deadline_from(since);
        let progress = &mut self.scope_mut(ROOT).progress;
        (progress.deadline, progress.late) = (deadline, is_late && deadline.is_some());
        self.set_deadline_timer(ROOT);
    }

    pub(super) fn set_deadline_timer(&mut self, scope: u32) {
        let progress = &self.scope(scope).progress;
        if let Some(due) = progress.deadline.filter(|_| !progress.late && !progress.ended) {
            self.timers.insert((due, Review::Scope(scope)));
        }
    }

    pub(super) fn check_deadline(&mut self, id: u32, now: Timestamp) {
        let scope = self.scope_mut(id);
        if let Some(due) = scope.progress.deadline.filter(|due| *due <= now)
            && !std::mem::replace(&mut scope.progress.late, true)
        {
            let message = missed_deadline(scope.path.strip_suffix('/').unwrap_or("it"), due);
            self.note_change(id, 0);
            self.alert(AlertKind::Deadline, message.into());
        }
    }

    /// The event's deadline, if it is yet to come and no alert has been raised about it.
    pub fn unalerted_deadline(&self) -> Option<Timestamp> {
        let progress = &self.scope(ROOT).progress;
        let is_open = !progress.late && !progress.at_risk && self.end.is_none();
        progress.deadline.filter(|due| is_open && *due < Timestamp::NEVER)
    }

    /// Raises the alert that the event is expected to miss its deadline, unless it has had that.
    pub fn note_at_risk(&mut self, message: Text) {
        if self.unalerted_deadline().is_some() {
            self.edit_progress(ROOT).at_risk = true;
            self.alert(AlertKind::AtRisk, message);
        }
    }

    /// Drops the deadlines that have passed, because an operator who restarts needs no alert of
    /// them.
    pub(super) fn forget_past_deadlines(&mut self, now: Timestamp) {
        for scope in self.scopes.values_mut().filter(|scope| !scope.progress.late) {
            scope.progress.deadline.take_if(|due| *due <= now);
        }
    }

    pub(super) fn alert(&mut self, kind: AlertKind, message: Text) {
        self.unsaved.alerts.push((kind, message));
    }

    pub fn take_alerts(&mut self) -> Vec<(AlertKind, Text)> {
        std::mem::take(&mut self.unsaved.alerts)
    }

    /// The queue names of the tasks that are ready or running.
    pub fn wanted_names(&self) -> impl Iterator<Item = &Text> {
        let queues = self.queues.iter().filter(|queue| queue.issued > 0 || queue.has_tasks());
        let nodes = queues.map(|queue| &self.plan.nodes[queue.limiter as usize]);
        let fixed =
            nodes.filter(|node| node.rerun != Rerun::Transition).map(|node| &node.queue_name);
        fixed.chain(self.sequencer.prepared_names(self))
    }
}
