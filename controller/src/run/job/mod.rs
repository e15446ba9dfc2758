//! The sequencer for job XML.
//!
//! A job's tasks are ordinary nodes, which move, settle, pause and stop like any other. Only their
//! order differs. At each review, an *evaluation* follows the transitions from the job's start
//! through the calls that the execution log shows as ended, and starts the first that has not
//! begun. Cursors in memory let it pass over what earlier evaluations have been through.

mod calls;
mod cursors;
mod execution_log;
mod flow;
mod loads;
mod losses;
mod partitions;
mod skips;
mod steps;
mod view;

use std::sync::Arc;

use rowcall_common::job::{self, Answer};
use rowcall_common::task::{Outcome, Report, Work};
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Params, Text, Timestamp};

#[cfg(test)]
pub(crate) use cursors::VISITS;
use execution_log::{CallRecord, Execution, LogEntry};
pub(super) use execution_log::{ExecutionLog, StoredLog};
pub use view::{ExecutionView, JobView};

use super::node::{Ending, Item, Phase};
use super::sequencer::{Restart, Sequencer};
use super::target::Target;
use super::view::{EventView, JobEnd, WorkAhead};
use super::{Halt, NodeId, ROOT, Result, Review, Run};
use crate::plan::job::{BEGIN, END, Job, Resolver, Rules, SUBJOBS};

#[derive(Debug)]
pub(super) struct JobSequencer;

impl Sequencer for JobSequencer {
    fn numbers_attempts(&self, run: &Run, id: NodeId) -> bool {
        !run.is_finally(id)
    }

    fn begin(&self, run: &mut Run) {
        run.execution_log = None;
        run.begin_execution(run.request.params().clone(), run.identity.start, None);
    }

    fn begin_mended(&self, run: &mut Run, amendments: &Params) -> Result {
        let params = run.amend_job(run.request.params().clone(), amendments)?;
        run.execution_log = None;
        run.begin_execution(params, run.identity.start, None);
        run.job_refusal().map_or(Ok(()), |cause| Err(format!("it is still rejected: {cause}")))
    }

    fn restart(&self, run: &mut Run, restart: Restart<'_>) -> Result {
        if run.forbids_restart() {
            return Err("the job has restartable=\"false\"; submit a new event".to_owned());
        }
        let redo = restart.target.map(|target| run.step_to_redo(target)).transpose()?;
        let params = run.amend_job(Params::clone(&run.log().params()), restart.amendments)?;
        run.append(LogEntry::Closed { status: run.batch_status(), end: run.end });
        run.begin_execution(params, restart.now, redo);
        run.job_refusal().map_or(Ok(()), Err)?;
        // Unfinished tasks must not go on before an evaluation has reached them.
        run.reopen(run.guard_for(restart.target), |run, id| {
            for (range, item) in run.items(id).into_iter().filter(|it| it.1.phase != Phase::Failed)
            {
                run.edit(id).state.items.insert(range, Item { phase: Phase::Stopped, ..item });
            }
            Ok(())
        })
    }

    fn review_scope(&self, run: &mut Run, _: u32, now: Timestamp) -> Option<EventStatus> {
        run.evaluate_job(now).then(|| run.halt.map_or(EventStatus::Completed, Halt::status))
    }

    /// A job starts a step's partitions one by one, and perhaps not all of them.
    fn accept_status(&self, run: &mut Run, id: NodeId, status: NodeStatus) -> bool {
        if status == NodeStatus::Completed && run.node(id).is_some_and(|it| it.total != it.done) {
            let node = run.edit(id);
            node.total = node.done;
        }
        true
    }

    fn on_node_changed(&self, run: &mut Run, id: NodeId) {
        run.log_mut().cursors.changed.insert(id.position);
    }

    /// Moves the task's answer from the report to the execution log.
    fn on_report(&self, run: &mut Run, id: NodeId, report: &mut Report, before: &Item) {
        let Some((call, _)) = run.latest_call(id, report.id.item) else { return };
        let json = std::mem::take(&mut report.outputs).remove(job::ANSWER);
        if let Some(answer) = json.and_then(|json| serde_json::from_str::<Answer>(&json).ok()) {
            run.append(LogEntry::Answer {
                call,
                attempt: report.id.attempt,
                answer: answer.into(),
            });
        }
        if before.ending == Some(Ending::Kill) {
            run.append(LogEntry::Killed { call });
        }
        run.agenda.push_back(Review::Scope(ROOT));
    }

    /// Logs the call as lost if the step did not fail by itself, so nobody knows how far it came.
    fn on_failure(&self, run: &mut Run, id: NodeId, report: &Report, before: &Item) {
        let Some((index, call)) = run.latest_call(id, report.id.item) else { return };
        let is_lost = match report.outcome {
            Outcome::Lost => true,
            // The task's server has shut down, unless the controller asked for the task's end.
            Outcome::Stopped => !matches!(before.ending, Some(Ending::Kill | Ending::Timeout)),
            // The attempt followed one in doubt, and could not read that one's checkpoint.
            _ => before.doubt.is_some() && (before.settling || call.is_uninitialised()),
        };
        if is_lost {
            run.append(LogEntry::Lost { call: index });
        }
    }

    fn prepared_work(&self, run: &Run, id: NodeId, item: u32) -> Option<Arc<Work>> {
        let prepared = run.log().works.get(&run.latest_call(id, item)?.0).cloned();
        // The empty call keeps a server from running the task as a plain one.
        Some(prepared.unwrap_or_else(|| Arc::new(run.work_with(id, Params::new(), "".into()))))
    }

    fn prepared_names<'r>(&self, run: &'r Run) -> Vec<&'r Text> {
        run.log().works.values().filter(|_| run.is_active()).map(|work| &work.name).collect()
    }

    fn prepared_name(&self, run: &Run, id: NodeId, item: u32) -> Option<Text> {
        run.latest_call(id, item).map(|(_, call)| call.task.clone())
    }

    /// A node of partitions is `COMPLETED` as soon as those that have started are.
    fn has_tasks_to_come(&self, run: &Run, id: NodeId) -> bool {
        let subjobs = Some(&run.job().root).filter(|root| Job::is_partitioned(root));
        let step = subjobs.or_else(|| run.tag_of(id)).filter(|it| Job::is_partitioned(it));
        step.is_some_and(|it| run.unfinished_partitions(it).contains(&id))
    }

    fn check_skip(&self, run: &Run, target: Target) -> Result {
        run.job_skip_refusal(target.node).map_or(Ok(()), Err)?;
        // Once the job's closing listeners have been called, no step may change its course.
        let closing = run.log().latest(&(END.into(), 0));
        let is_ending =
            run.end.is_none() && closing.is_some_and(|it| it.1.execution == run.execution);
        let is_step = target.node.position < run.map(ROOT).first_finally;
        if is_ending && is_step && run.relation(target.node).key != END {
            let path = run.target_path(target);
            return Err(format!("the job is ending; SKIP {path} when it has ended"));
        }
        Ok(())
    }

    fn allows_amendments(&self) -> bool {
        false
    }

    fn is_order_independent(&self, _: &Run) -> bool {
        false
    }

    fn outputs(&self, run: &Run) -> Params {
        run.job_outputs()
    }

    fn complete_view(&self, run: &Run, view: &mut EventView) {
        view.params = Params::clone(&run.log().params());
        view.job_end = run.status.has_ended().then(|| JobEnd {
            is_restartable: !run.forbids_restart(),
            task_to_skip: run.job_task_to_skip(),
        });
        for node in view.nodes.iter_mut().filter(|node| node.failed > 0) {
            let id = run.job_node(&node.path);
            node.failed_with_listeners = id.is_some_and(|id| run.runs_with_listeners(id));
        }
    }

    fn work_ahead(&self, run: &Run) -> Option<Vec<WorkAhead>> {
        run.steps_ahead()
    }
}

impl Run {
    fn job(&self) -> &Job {
        self.plan.root().job.as_ref().expect("only a job has this sequencer")
    }

    fn log(&self) -> &ExecutionLog {
        self.execution_log.as_ref().expect("a job has its log from its start")
    }

    /// The execution log, for a change to its caches.
    fn log_mut(&mut self) -> &mut ExecutionLog {
        self.execution_log.get_or_insert_default()
    }

    fn append(&mut self, entry: LogEntry) {
        self.note_change(ROOT, 0);
        self.log_mut().add(entry);
    }

    fn job_node(&self, key: &str) -> Option<NodeId> {
        Some(NodeId { scope: ROOT, position: self.plan.root().position(key)? })
    }

    fn latest_call(&self, id: NodeId, item: u32) -> Option<(usize, &CallRecord)> {
        self.log().latest(&(self.relation(id).key.clone(), item))
    }

    fn begin_execution(&mut self, given: Params, start: Timestamp, redo: Option<Text>) {
        let mut params = self.plan.root().params.clone();
        params.overlay(&given);
        let (number, params, rules) = (self.execution, params.into(), Rules::CURRENT);
        let execution = Execution { number, params, start, redo, rules, ..Execution::default() };
        self.log_mut().add(LogEntry::Execution(execution));
    }

    /// Why the job cannot run with the parameters of this execution.
    pub fn job_refusal(&self) -> Option<String> {
        let error = self.plan.root().job.as_ref()?.check_params(&self.log().params()).err()?;
        Some(format!("bt_nodemap {}: {error}", quoted(&self.plan.root().id)))
    }

    fn forbids_restart(&self) -> bool {
        let (job, params) = (self.job(), self.log().params());
        let values = Resolver::new(job, self.log().rules(), &self.identity.eventid, &params);
        values.and_then(|it| it.flag(&job.root, "restartable")) == Ok(Some(false))
    }

    /// Amends the parameters of the previous execution, or replaces them if the amendments say so.
    fn amend_job(&self, mut params: Params, amendments: &Params) -> Result<Params> {
        if let Some(asked) = amendments.get(job::REPLACE) {
            let last = self.execution - 1;
            if *asked != last.to_string() {
                return Err(format!("execution {asked} is not the most recent, which is {last}"));
            }
            params = Params::new();
        }
        params.overlay(amendments);
        params.remove(job::REPLACE);
        params.validate().map(|_| params).map_err(|error| error.to_string())
    }

    fn step_to_redo(&self, target: Target) -> Result<Text> {
        let step = self.step_key(target.node);
        if Job::is_partitioned(&self.job().root) && step != SUBJOBS {
            return Err(format!(
                "subjobs start over only as a whole; give the target {SUBJOBS}{BEGIN}"
            ));
        }
        if target.item.is_some() {
            return Err(format!("partitions start over only as a whole; give the target {step}"));
        }
        Ok(step.into())
    }

    fn work_with(&self, id: NodeId, params: Params, call: Arc<str>) -> Work {
        Work { job: Some(call), splitby: None, ..Arc::unwrap_or_clone(self.work(id, params)) }
    }
}
