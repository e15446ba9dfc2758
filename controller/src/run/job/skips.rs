//! Which of a job's tasks an operator may skip, and which one `status` suggests.

use rowcall_common::{Text, path};

use super::execution_log::{CallRecord, Role};
use crate::plan::job::{BEGIN, END, Job, SUBJOBS, Tag};
use crate::run::node::Phase;
use crate::run::target::Target;
use crate::run::{NodeId, Run};

/// A task that has failed, and has been neither run again nor skipped since.
pub(super) struct FailedTask<'a> {
    pub target: Target,
    pub index: usize,
    pub call: &'a CallRecord,
}

/// The id under which a step, or an xJCL job's subjobs, stand in paths.
pub(super) fn step_id(tag: &Tag) -> &str {
    if tag.name == "job" { SUBJOBS } else { tag.id() }
}

impl Run {
    /// The key of the node's step, without `:begin` or `:end`.
    pub(super) fn step_key(&self, id: NodeId) -> &str {
        let key = &self.relation(id).key;
        key.strip_suffix(BEGIN).or(key.strip_suffix(END)).unwrap_or(key)
    }

    /// The step or decision that the node belongs to. For subjobs, that is the job itself.
    pub(super) fn tag_of(&self, id: NodeId) -> Option<&Tag> {
        let (job, step) = (self.job(), self.step_key(id));
        let subjobs = Job::is_partitioned(&job.root).then_some(&job.root);
        job.steps().chain(subjobs).find(|tag| path::escape(step_id(tag)) == step)
    }

    /// The nodes in which partitions of `tag` have failed or have yet to run. Until a mapper has
    /// answered, nobody knows the partitions, so all that an operator has not skipped count.
    pub(super) fn unfinished_partitions(&self, tag: &Tag) -> Vec<NodeId> {
        let (job, log) = (self.job(), self.log());
        let begin = (Text::from(path::escape(step_id(tag)).into_owned() + BEGIN), 0);
        let plan = log.latest(&begin).and_then(|it| log.partitions(&begin, it.1.generation));
        let count = plan.map(|partitions| partitions.len() as u32);
        let is_unfinished = |id: &NodeId| {
            let node = self.node(*id);
            if node.is_some_and(|node| node.skipped_in().is_some()) {
                return false;
            }
            let started = log.latest_of(&self.relation(*id).key).count() as u32;
            count.is_none_or(|count| started < count)
                || node.is_some_and(|node| !node.state.items.is_empty())
        };
        let steps = (0..).map_while(|number| job.nth_step(tag, number));
        let nodes = steps.filter_map(|step| self.job_node(&path::escape(step.id())));
        nodes.filter(is_unfinished).collect()
    }

    /// Refuses a skip that would make the job go on as if the node had done what it has not.
    pub(super) fn job_skip_refusal(&self, id: NodeId) -> Option<String> {
        let (tag, key) = (self.tag_of(id)?, &self.relation(id).key);
        if tag.name == "decision" {
            return Some(format!(
                "{key} is a decision, and only its decider can say how the job goes on; RESTART \
                 asks it again"
            ));
        }
        // Before a step has ever started, a skip of its start can only mean the whole step.
        if !key.ends_with(BEGIN) || self.log().calls_at(&(key.clone(), 0)).is_empty() {
            return None;
        }
        let unfinished = self.unfinished_partitions(tag).into_iter().map(|id| self.path(id));
        let skips: Vec<_> = unfinished.map(|path| format!("SKIP {path}")).collect();
        (!skips.is_empty()).then(|| {
            format!(
                "without {key}, the unfinished partitions would never run; RESTART runs it and \
                 them; to leave out the whole step on purpose, {} and then SKIP {key}",
                skips.join(", ")
            )
        })
    }

    pub(super) fn failed_tasks(&self) -> Vec<FailedTask<'_>> {
        let failed = self.open_items().into_iter().filter(|(.., item)| item.phase == Phase::Failed);
        let task = |(node, item)| {
            let (index, call) = self.latest_call(node, item)?;
            Some(FailedTask { target: Target { node, item: Some(item) }, index, call })
        };
        let items = failed.flat_map(|(node, range, _)| range.map(move |it| (node, it)));
        items.filter_map(task).collect()
    }

    /// The task whose skip would get a job that has ended moving again. That is a lost one, or else
    /// one of the step that failed last, since transitions have led on from earlier failures.
    pub(super) fn job_task_to_skip(&self) -> Option<String> {
        let failed = self.failed_tasks();
        let last = failed.iter().max_by_key(|it| it.index)?.call;
        let is_last_step =
            |call: &CallRecord| call.step == last.step && call.execution == last.execution;
        let matters =
            |call: &CallRecord| call.execution == self.execution || call.role != Role::Other;
        let lost = failed.iter().filter(|it| it.call.lost && matters(it.call));
        let task = lost.min_by_key(|it| it.call.execution != self.execution).or_else(|| {
            let of_last_step = failed.iter().filter(|it| is_last_step(it.call));
            of_last_step.min_by_key(|it| it.call.role == Role::End)
        })?;
        self.job_skip_refusal(task.target.node).is_none().then(|| self.target_path(task.target))
    }
}
