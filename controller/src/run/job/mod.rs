//! Job XML on the same state machine.
//!
//! A job's tasks are ordinary nodes, which move, settle, pause and stop like any other. Only their
//! order differs: at each review, a *walk* follows the transitions from the job's start through
//! what the journal says has ended, and starts the first thing that has not begun. Cursors in memory
//! let it pass over what earlier walks have been through.

mod calls;
mod cursors;
mod flow;
mod history;
mod journal;
mod losses;
mod partitions;
mod skips;
mod steps;

use std::sync::Arc;

use rowcall_common::job::{self, Answer};
use rowcall_common::task::{Outcome, Report, Work};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, Timestamp};

#[cfg(test)]
pub(crate) use cursors::VISITS;
pub use history::{ExecutionView, JobView};
use journal::Entry;
pub(super) use journal::{Journal, Log};

use super::node::{Ending, Item, Phase};
use super::target::Target;
use super::{Chore, NodeId, ROOT, Run};
use crate::plan::job::{BEGIN, END, Job, Rules, SUBJOBS, Values};

impl Run {
    /// Opens an execution in the journal, if the event runs a job.
    pub(super) fn begin_execution(&mut self, given: Params, start: Timestamp, redo: Option<Text>) {
        if self.plan.root().job.is_some() {
            let mut params = self.plan.root().params.clone();
            params.overlay(&given);
            let (number, rules) = (self.execution, Rules::CURRENT);
            let entry = Entry::Execution { number, params: params.into(), start, redo, rules };
            self.job.get_or_insert_default().add(entry);
        }
    }

    /// Why the job cannot run with the parameters of this execution.
    pub fn job_refusal(&self) -> Option<String> {
        let (job, journal) = (self.plan.root().job.as_ref()?, self.job.as_ref()?);
        let flaw = job.check_params(&journal.params()).err()?;
        Some(format!("bt_nodemap {}: {flaw}", quoted(&self.plan.root().id)))
    }

    /// Whether the event runs a job that has `restartable="false"`.
    pub(super) fn forbids_restart(&self) -> bool {
        let (Some(job), Some(journal)) = (&self.plan.root().job, &self.job) else { return false };
        let params = journal.params();
        let values = Values::new(job, journal.rules(), &self.identity.eventid, &params);
        values.and_then(|it| it.flag(&job.root, "restartable")) == Ok(Some(false))
    }

    /// The job's share of a restart, once `execution` has been raised.
    pub(super) fn restart_job(
        &mut self,
        target: Option<Target>,
        amendments: &Params,
        now: Timestamp,
    ) -> Result<(), String> {
        let plan = self.plan.clone();
        let (Some(job), Some(journal)) = (&plan.root().job, &self.job) else { return Ok(()) };
        let mut params = Params::clone(&journal.params());
        if self.forbids_restart() {
            return Err("the job has restartable=\"false\"; submit a new event".to_owned());
        }
        let redo = target.map(|target| self.step_to_redo(job, target)).transpose()?;
        self.amend_job(&mut params, amendments)?;
        let closed = Entry::Closed { status: self.batch_status(), end: self.end };
        self.journal_mut().add(closed);
        self.begin_execution(params, now, redo);
        self.job_refusal().map_or(Ok(()), Err)
    }

    /// Amends the parameters of the execution before this one, or replaces them.
    pub(super) fn amend_job(&self, params: &mut Params, amendments: &Params) -> Result<(), String> {
        if let Some(asked) = amendments.get(job::REPLACE) {
            let last = self.execution - 1;
            if *asked != last.to_string() {
                return Err(format!("execution {asked} is not the most recent, which is {last}"));
            }
            *params = Params::new();
        }
        params.overlay(amendments);
        params.remove(job::REPLACE);
        params.validate().map_err(|error| error.to_string())
    }

    fn step_to_redo(&self, job: &Job, target: Target) -> Result<Text, String> {
        let key = &self.relation(target.node).key;
        let step = key.strip_suffix(BEGIN).or(key.strip_suffix(END)).unwrap_or(key);
        if Job::is_divided(&job.root) && step != SUBJOBS {
            return Err(format!(
                "subjobs start over only as a whole; give the target {SUBJOBS}{BEGIN}"
            ));
        }
        if target.item.is_some() {
            return Err(format!("partitions start over only as a whole; give the target {step}"));
        }
        Ok(step.into())
    }

    /// Whether the job's closing listeners have been called, after which no step may change its course.
    pub(super) fn is_behind_job(&self, id: NodeId) -> bool {
        let closing = self.job.as_ref().and_then(|journal| journal.latest(&(END.into(), 0)));
        self.end.is_none()
            && closing.is_some_and(|(_, call)| call.execution == self.execution)
            && id.position < self.map(ROOT).first_finally
            && self.relation(id).key != END
    }

    /// Keeps what an execution left unfinished from going on before the next walk has reached it.
    pub(super) fn park(&mut self, id: NodeId) {
        for (range, item) in self.node(id).map(|node| node.select(None)).unwrap_or_default() {
            if item.phase != Phase::Failed {
                self.edit(id).inner.items.insert(range, Item { phase: Phase::Stopped, ..item });
            }
        }
    }

    fn journal_mut(&mut self) -> &mut Journal {
        self.note_change(ROOT, 0);
        self.job.get_or_insert_default()
    }

    fn latest_call(&self, id: NodeId, item: u32) -> Option<(usize, &journal::Called)> {
        self.job.as_ref()?.latest(&(self.relation(id).key.clone(), item))
    }

    /// Moves a job's answer from the report to the journal.
    pub(super) fn take_answer(&mut self, id: NodeId, report: &mut Report, before: &Item) {
        let Some((call, _)) = self.latest_call(id, report.id.item) else { return };
        let json = std::mem::take(&mut report.outputs).remove(job::ANSWER);
        if let Some(answer) = json.and_then(|json| serde_json::from_str::<Answer>(&json).ok()) {
            let (attempt, answer) = (report.id.attempt, answer.into());
            self.journal_mut().add(Entry::Answer { call, attempt, answer });
        }
        if before.ending == Some(Ending::Kill) {
            self.journal_mut().add(Entry::Killed { call });
        }
        self.agenda.push_back(Chore::ReviewScope(ROOT));
    }

    /// Notes in the journal if the failure that this report causes is no verdict of the step's own,
    /// so that nobody knows how far the step came.
    pub(super) fn note_job_failure(&mut self, id: NodeId, report: &Report, before: &Item) {
        let Some((index, call)) = self.latest_call(id, report.id.item) else { return };
        let is_lost = match report.outcome {
            Outcome::Lost => true,
            // Its server has shut down, unless the controller asked for its end.
            Outcome::Stopped => !matches!(before.ending, Some(Ending::Kill | Ending::Timeout)),
            // It followed an attempt in doubt, and could not read that one's checkpoint.
            _ => {
                let uninitialised = call.answer.as_ref().is_some_and(|it| it.1.uninitialised);
                before.doubt.is_some() && (before.settling || uninitialised)
            }
        };
        if is_lost {
            self.journal_mut().add(Entry::Lost { call: index });
        }
    }

    /// What the walk has prepared for a job's task. A finally node has none.
    pub(super) fn job_work(&self, id: NodeId, item: u32) -> Option<Arc<Work>> {
        let (call, _) = self.latest_call(id, item)?;
        let prepared = self.job.as_ref()?.works.get(&call).cloned();
        // Without a call, no server would run it as a plain task.
        Some(prepared.unwrap_or_else(|| Arc::new(self.work_with(id, Params::new(), "".into()))))
    }

    fn work_with(&self, id: NodeId, params: Params, call: Arc<str>) -> Work {
        Work { job: Some(call), splitby: None, ..Arc::unwrap_or_clone(self.work(id, params)) }
    }

    /// The names of the job's tasks that are under way.
    pub(super) fn job_tasks(&self) -> impl Iterator<Item = &Text> {
        let journal = self.job.as_ref().filter(|_| self.is_active());
        journal.into_iter().flat_map(|journal| journal.works.values()).map(|work| &work.name)
    }

    /// The name under which a job's task last went out, which substitution may have given.
    pub(super) fn job_task(&self, id: NodeId, item: u32) -> Option<Text> {
        self.latest_call(id, item).map(|(_, call)| call.task.clone())
    }
}
