//! Which of a job's tasks an operator may skip, and which one `status` suggests.

use rowcall_common::{Text, path};

use super::journal::{Called, Role};
use crate::plan::job::{BEGIN, END, Job, SUBJOBS, Tag};
use crate::run::node::{Bypass, Phase};
use crate::run::target::Target;
use crate::run::{NodeId, ROOT, Run};

/// A task that has failed, and has been neither run again nor skipped since.
pub(super) struct FailedTask<'a> {
    pub target: Target,
    /// The index of `call` in the journal.
    pub index: usize,
    pub call: &'a Called,
}

/// The id under which a step, or an xJCL job's subjobs, stand in paths.
pub(super) fn step_id(tag: &Tag) -> &str {
    if tag.name == "job" { SUBJOBS } else { tag.id() }
}

impl Run {
    /// The step or decision that the node belongs to. For subjobs, that is the job itself.
    pub(super) fn tag_of(&self, id: NodeId) -> Option<&Tag> {
        let job = self.plan.root().job.as_ref()?;
        let key = &self.relation(id).key;
        let step = key.strip_suffix(BEGIN).or(key.strip_suffix(END)).unwrap_or(key);
        let subjobs = Job::is_divided(&job.root).then_some(&job.root);
        job.steps().chain(subjobs).find(|tag| path::escape(step_id(tag)) == step)
    }

    /// The nodes in which partitions of `tag` have failed or have yet to run. Until a mapper has
    /// answered, nobody knows the partitions, so all that an operator has not skipped count.
    pub(super) fn unfinished_partitions(&self, tag: &Tag) -> Vec<NodeId> {
        let (Some(job), Some(journal)) = (&self.plan.root().job, &self.job) else { return vec![] };
        let begin = (Text::from(path::escape(step_id(tag)).into_owned() + BEGIN), 0);
        let count = journal.latest(&begin).and_then(|(_, call)| {
            let places = [&begin];
            let mut answers = journal.answers(&places, call.generation);
            answers.find_map(|it| Some(it.1.plan.as_ref()?.partitions.len() as u32))
        });
        let is_unfinished = |id: &NodeId| {
            let node = self.node(*id);
            if node.is_some_and(|node| matches!(node.inner.bypass, Some(Bypass::Operator(_)))) {
                return false;
            }
            let started = journal.latest_of(&self.relation(*id).key).count() as u32;
            count.is_none_or(|count| started < count)
                || node.is_some_and(|node| !node.inner.items.is_empty())
        };
        let steps = (0..).map_while(|number| job.nth_step(tag, number));
        let positions =
            steps.filter_map(|step| self.plan.root().position(&path::escape(step.id())));
        positions.map(|position| NodeId { scope: ROOT, position }).filter(is_unfinished).collect()
    }

    /// Whether partitions of this node have yet to run. Its status does not tell, because it is
    /// `COMPLETED` as soon as those that have started are.
    pub(in crate::run) fn has_unfinished_partitions(&self, id: NodeId) -> bool {
        let Some(job) = &self.plan.root().job else { return false };
        let divided = if Job::is_divided(&job.root) { Some(&job.root) } else { self.tag_of(id) };
        divided
            .is_some_and(|it| Job::is_divided(it) && self.unfinished_partitions(it).contains(&id))
    }

    /// Why a skip of this node would make the job go on as if something had happened that has not.
    pub(in crate::run) fn job_skip_refusal(&self, id: NodeId) -> Option<String> {
        let (tag, key) = (self.tag_of(id)?, &self.relation(id).key);
        if tag.name == "decision" {
            return Some(format!(
                "{key} is a decision, and only its decider can say how the job goes on; RESTART \
                 asks it again"
            ));
        }
        // Before a step has ever started, a skip of its start can only mean the whole step.
        if !key.ends_with(BEGIN) || self.job.as_ref()?.calls_at(&(key.clone(), 0)).is_empty() {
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

    /// The job's failed tasks, in the document's order.
    pub(super) fn failed_tasks(&self) -> Vec<FailedTask<'_>> {
        let mut all = Vec::new();
        for node in self.scope(ROOT).node_ids() {
            let items = self.node(node).map(|it| it.select(None)).unwrap_or_default();
            let failed = items.into_iter().filter(|(_, item)| item.phase == Phase::Failed);
            all.extend(failed.flat_map(|(range, _)| range).filter_map(|item| {
                let (index, call) = self.latest_call(node, item)?;
                Some(FailedTask { target: Target { node, item: Some(item) }, index, call })
            }));
        }
        all
    }

    /// The task whose skip would get a job that has ended moving again. That is a lost one, or else
    /// one of the step that failed last, since transitions have led on from earlier failures.
    pub(in crate::run) fn job_task_to_skip(&self) -> Option<String> {
        let failed = self.failed_tasks();
        let last = failed.iter().max_by_key(|it| it.index)?.call;
        let is_last_step =
            |call: &Called| call.step == last.step && call.execution == last.execution;
        let matters = |call: &Called| call.execution == self.execution || call.role != Role::Other;
        let lost = failed.iter().filter(|it| it.call.lost && matters(it.call));
        let task = lost.min_by_key(|it| it.call.execution != self.execution).or_else(|| {
            let of_last_step = failed.iter().filter(|it| is_last_step(it.call));
            of_last_step.min_by_key(|it| it.call.role == Role::End)
        })?;
        self.job_skip_refusal(task.target.node).is_none().then(|| self.target_path(task.target))
    }
}
