//! Keeps the loads of a step that a job runs again, for its new tasks to undo.

use rowcall_common::Text;
use rowcall_common::job::BatchStatus;
use rowcall_common::load::{EarlierLoad, Undo};

use crate::run::shared_tasks::SharedTasks;
use crate::run::{NodeId, Run};

impl Run {
    /// A parameter that has not had its present value in all executions from this one on.
    pub(in crate::run) fn job_param_changed_since(&self, execution: u32) -> Option<Text> {
        let (log, now) = (self.log(), self.log().params());
        log.executions.iter().filter(|it| it.number >= execution).find_map(|earlier| {
            let mut names = earlier.params.iter().chain(now.iter()).map(|(name, _)| name);
            names.find(|name| earlier.params.get(name) != now.get(name)).cloned()
        })
    }

    /// Is called before the node's tasks become new work. A restart cannot foresee every course that
    /// a job takes, so a load that nothing undoes is handed on too, and fails the new tasks.
    pub(super) fn replace_loads(&mut self, id: NodeId) {
        let written = self.node(id).and_then(|node| node.state.written.as_ref());
        if written.is_some_and(|written| written.is_waived) {
            return;
        }
        let log = self.log();
        let last_run = log.latest_of(&self.relation(id).key).map(|call| call.execution).max();
        let has_run_since = |name: &str| {
            log.calls.iter().any(|call| {
                (call.step == name || call.task == name)
                    && Some(call.generation) > last_run
                    && matches!(call.end, Some((BatchStatus::Completed, _)))
            })
        };
        let loads = self.loads_of(id, self.execution - 1).into_iter().map(|load| load.whole);
        let left = loads.filter(|load| match &load.origin.undo {
            Undo::Needless => false,
            Undo::Step(name) => !has_run_since(name),
            Undo::Statement | Undo::Undeclared => true,
        });
        let mut left: Vec<_> =
            left.map(|load| EarlierLoad { replaced_in: self.execution, ..load }).collect();
        if left.iter().any(|load| load.origin.undo == Undo::Statement) {
            let shared = SharedTasks::of(self.loads().iter().map(|load| &load.whole));
            left.iter_mut().for_each(|load| load.other_steps = shared.others(load, None));
        }
        self.add_earlier_loads(left);
    }
}
