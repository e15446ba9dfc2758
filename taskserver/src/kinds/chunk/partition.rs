//! Partitions. One task divides the input, and its outputs split the node that does the work. So
//! all partitions agree on their bounds, wherever and whenever they run.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_chunk::config::Count;
use rowcall_chunk::{BlockingSession, Expect, Position, ReaderPlan};
use rowcall_common::Params;
use rowcall_common::task::{Effect, Task};
use rowcall_record::{Fault, Result};
use tokio::runtime::Handle;

use super::once::{Identity, OncePer};
use super::task::{LONGEST_PAUSE, run_blocking};
use crate::attempt::{Attempt, AttemptResult};
use crate::kinds::{ServerContext, TaskKind};
use rowcall_common::retry::Backoff;

/// Added to a task's name, it names the task that divides the input.
pub(super) const SUFFIX: &str = ".cut";

/// The output to split by: the partitions' numbers, from 1.
pub(super) const PARTITION: &str = "partition";

/// The fault of a path that all partitions would share.
pub(super) const NEEDS_OWN_FILE: &str =
    "each partition writes a file of its own, so put {partition} in the path";

/// The output that says where each partition begins and ends, as a JSON list.
const BOUNDS: &str = "partition_bounds";

/// The output with what `once_per` tells the files by, so that no partition has to read them all.
const IDENTITIES: &str = "partition_files";

pub(super) fn identities(task: &Task) -> Result<Vec<Identity>> {
    let list = task.work.params.get(IDENTITIES).and_then(|it| serde_json::from_str(it).ok());
    let name = &task.work.name;
    list.ok_or_else(|| {
        Fault::fatal(format!("once_per needs the outputs of {name}{SUFFIX}; restart from its step"))
    })
}

/// The part of the input that is this task's.
pub(super) fn own_part(task: &Task, params: &Params) -> Result<Position> {
    let name = &task.work.name;
    let part = || {
        let number: usize = params.get(PARTITION)?.parse().ok()?;
        let (cut_for, mut parts): (String, Vec<Position>) =
            serde_json::from_str(params.get(BOUNDS)?).ok()?;
        parts.get_mut(number.checked_sub(1)?).filter(|_| cut_for == **name).map(Position::take)
    };
    part().ok_or_else(|| {
        Fault::fatal(format!(
            "{name} has partitions, so its step needs splitby = \"{PARTITION}\", \
             and a step before it with task = \"{name}{SUFFIX}\""
        ))
    })
}

#[derive(Clone)]
pub(super) struct Partitioner {
    pub reader: Arc<ReaderPlan>,
    pub expect: Expect,
    pub once_per: Option<OncePer>,
    pub count: Arc<Count>,
    pub retry_limit: u32,
}

impl Partitioner {
    fn outputs(&self, attempt: &Attempt, session: Option<&BlockingSession>) -> Result<Params> {
        let params = attempt.task.template_params();
        let count = self.count.get(&params)?;
        let parts = self.reader.partition(&self.expect, attempt, &params, session, count)?;
        let numbers = format!("1..{}", parts.len());
        let bounds = serde_json::to_string(&(attempt.task.work.name.strip_suffix(SUFFIX), parts))?;
        let mut outputs = Params::from_iter([(PARTITION, numbers), (BOUNDS, bounds)]);
        if let Some(once_per) = self.once_per {
            let files = self.reader.find(&params, &attempt.end)?;
            let identities =
                once_per.identify(files.iter().map(|it| (&*it.name, it)), &self.reader, attempt)?;
            outputs.set(IDENTITIES, serde_json::to_string(&identities)?);
        }
        Ok(outputs)
    }
}

impl TaskKind for Partitioner {
    fn effect(&self) -> Effect {
        Effect::Harmless
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            let mut session = None;
            if let Some(source) = self.reader.source() {
                let Some(it) = attempt.end.run_until_cancelled(source.session()).await else {
                    return AttemptResult::stopped(Effect::None);
                };
                session = Some(BlockingSession::for_reading(source, it, attempt.clone()));
            }
            let (mut backoff, mut retries) = (Backoff::up_to(LONGEST_PAUSE), 0);
            loop {
                let (this, task, reading) = (self.clone(), attempt.clone(), session.clone());
                let work = move || this.outputs(&task, reading.as_ref());
                match run_blocking(&Handle::current(), work).await {
                    Ok(outputs) => return AttemptResult::completed(outputs),
                    Err(_) if attempt.end.is_cancelled() => {
                        BlockingSession::cancel(session.as_ref()).await;
                        return AttemptResult::stopped(Effect::None);
                    }
                    Err(Fault::Transient(cause)) if retries < self.retry_limit => {
                        retries += 1;
                        attempt.print(&format!("{cause}; trying again\n"));
                        attempt.end.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                    }
                    Err(fault) => return AttemptResult::failed(Effect::None, fault),
                }
            }
        })
    }
}
