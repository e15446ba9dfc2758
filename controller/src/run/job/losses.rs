//! Explains a job's lost tasks, and keeps the job from completing without them.

use rowcall_common::Text;
use rowcall_common::job::BatchStatus;

use super::calls::Verdict;
use super::execution_log::Role;
use crate::plan::job::{Job, Rules};
use crate::run::target::Target;
use crate::run::{NodeId, Run};

impl Run {
    /// Whether the node's one task runs both a step and its listeners. If that task is lost, nobody
    /// knows which of them it had come to.
    pub(super) fn runs_with_listeners(&self, id: NodeId) -> bool {
        self.tag_of(id).is_some_and(|step| {
            !Job::is_partitioned(step) && step.listed("listeners", "listener").next().is_some()
        })
    }

    /// The job's message for a task that was lost in this execution.
    pub(super) fn explain_loss(&self, target: Target) -> Text {
        let task = self.target_path(target);
        // A node keeps the message of its first failure, which may be another partition's.
        let message = self.node(target.node).and_then(|node| node.message.as_deref());
        let cause = message.and_then(|it| it.strip_prefix(&format!("{task} failed: ")));
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let (loss, worker) = if self.runs_with_listeners(target.node) {
            let doubt = "the step's own work may be done, half done or not begun";
            (format!("{task} or one of its listeners was lost{cause}, and {doubt}"), "the step")
        } else {
            (format!("{task} was lost{cause} and may have taken effect"), "it")
        };
        let way_on = if self.forbids_restart() {
            "the job has restartable=\"false\", so only a new event runs it again".to_owned()
        } else if self.job_skip_refusal(target.node).is_some() {
            "RESTART runs it again".to_owned()
        } else {
            format!("RESTART runs it again, or SKIP {task} first if {worker} did its work")
        };
        format!("{loss}, so no transition is taken; {way_on}").into()
    }

    /// Fails a job that would complete although a step that an earlier execution lost has been
    /// neither run again nor skipped. That happens if a step before it now ends in another way.
    pub(super) fn require_lost_steps(&self, verdict: Verdict) -> Verdict {
        if verdict.status != BatchStatus::Completed || self.log().rules() == Rules::V1 {
            return verdict;
        }
        // Deciders and the job's listeners leave no work from one execution to the next.
        let mut failed = self.failed_tasks().into_iter();
        let Some(lost) = failed.find(|it| it.call.lost && it.call.role != Role::Other) else {
            return verdict;
        };
        let (task, execution) = (self.target_path(lost.target), lost.call.execution);
        let message = format!(
            "the job's course has changed and leaves out {task}, which was lost in execution \
             {execution} and may be half done; to complete without it, SKIP {task} and RESTART"
        );
        Verdict::new(BatchStatus::Failed, Some(message.into()))
    }
}
