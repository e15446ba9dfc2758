//! The points at which a graph of steps and a job in XML differ.
//!
//! Everything else about a run, such as attempts, retries, commands and finally nodes, is the same
//! for both. A method has a default where one of the two has nothing to do.

use std::sync::Arc;

use rowcall_common::task::{Report, Work};
use rowcall_common::{EventStatus, NodeStatus, Params, Text, Timestamp};

use super::node::Item;
use super::target::Target;
use super::view::{EventView, WorkAhead};
use super::{NodeId, Result, Run};

/// Decides when a run's nodes start. It has no state of its own: that is in the run.
pub(super) trait Sequencer: std::fmt::Debug + Sync {
    fn begin(&self, _: &mut Run) {}

    /// Prepares the execution that follows a rejection, with the parameters of its `RESTART`.
    fn begin_mended(&self, run: &mut Run, amendments: &Params) -> Result;

    /// Prepares the next execution, whose number the run has already.
    fn restart(&self, run: &mut Run, restart: Restart<'_>) -> Result;

    fn rebuild_scope(&self, _: &mut Run, _scope: u32) {}

    /// Returns the scope's outcome once only its finally nodes are left. It may start nodes.
    fn review_scope(&self, run: &mut Run, scope: u32, now: Timestamp) -> Option<EventStatus>;

    /// Sees the status that a review has found. Returns false if it has reset the node instead.
    fn accept_status(&self, run: &mut Run, id: NodeId, status: NodeStatus) -> bool;

    fn on_node_changed(&self, _: &mut Run, _: NodeId) {}

    fn on_node_ended_well(&self, _: &mut Run, _: NodeId) {}

    /// Sees a report before the run does. `before` is the task's state when the report came.
    fn on_report(&self, _: &mut Run, _: NodeId, _: &mut Report, _before: &Item) {}

    /// Is called when a report counts as a failure of its task.
    fn on_failure(&self, _: &mut Run, _: NodeId, _: &Report, _before: &Item) {}

    /// Whether the sequencer keeps the numbers of the node's attempts, so that they must not change.
    fn numbers_attempts(&self, _: &Run, _: NodeId) -> bool {
        false
    }

    /// Whether the node has to wait for others before it may start any work.
    fn is_blocked(&self, _: &Run, _: NodeId) -> bool {
        false
    }

    /// The work of one task, if the sequencer has prepared it and the node's row does not give it.
    fn prepared_work(&self, _: &Run, _: NodeId, _item: u32) -> Option<Arc<Work>> {
        None
    }

    /// The task names of all prepared work that has not ended.
    fn prepared_names<'r>(&self, _: &'r Run) -> Vec<&'r Text> {
        Vec::new()
    }

    /// The name under which prepared work last went out.
    fn prepared_name(&self, _: &Run, _: NodeId, _item: u32) -> Option<Text> {
        None
    }

    /// Whether a node that has ended well will still be given more tasks.
    fn has_tasks_to_come(&self, _: &Run, _: NodeId) -> bool {
        false
    }

    /// Refuses a `SKIP` of the target that the sequencer could not obey.
    fn check_skip(&self, _: &Run, _: Target) -> Result {
        Ok(())
    }

    /// Whether parameters can change within an execution.
    fn allows_amendments(&self) -> bool;

    /// Whether the same inputs give the same state, in whatever order the nodes are reviewed.
    fn is_order_independent(&self, run: &Run) -> bool;

    fn outputs(&self, run: &Run) -> Params;

    /// Fills in what only the sequencer knows.
    fn complete_view(&self, run: &Run, view: &mut EventView);

    /// The work that a restarted run would do, unless that is simply all its unfinished nodes.
    fn work_ahead(&self, _: &Run) -> Option<Vec<WorkAhead>> {
        None
    }
}

pub(super) struct Restart<'a> {
    pub target: Option<Target>,
    pub amendments: &'a Params,
    pub now: Timestamp,
}
