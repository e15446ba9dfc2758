//! Partitions. One task cuts the input, and its outputs split the node that does the work. So all
//! partitions agree on where they meet, wherever and whenever they run.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rowcall_common::Params;
use rowcall_common::task::{Effect, Task};

use super::definition::Plan;
use super::link::Link;
use super::{Fault, Position, Result};
use crate::attempt::{Attempt, Ending};
use crate::backoff::Backoff;
use crate::kinds::{Host, Kind};
use crate::launch::panicked;

/// Follows a task's name, for the task that cuts its input.
pub(super) const SUFFIX: &str = ".cut";

/// The output to split by: the partitions' numbers, from 1.
pub(super) const PARTITION: &str = "partition";

/// The output that says where each begins and ends, as a JSON list.
const BOUNDS: &str = "partition_bounds";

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
        Fault::Fatal(format!(
            "{name} has partitions, so its step needs splitby = \"{PARTITION}\", \
             and a step before it with task = \"{name}{SUFFIX}\""
        ))
    })
}

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Cut(pub Arc<Plan>);

impl Cut {
    fn outputs(plan: &Plan, attempt: &Attempt, link: Option<&Link>) -> Result<Params> {
        let params = attempt.task.params();
        let count = plan.partitions.as_ref().map_or(Ok(1), |count| count.get(&params))?;
        let parts = plan.reader.partition(attempt, &params, link, count)?;
        let name = attempt.task.work.name.strip_suffix(SUFFIX);
        let numbers = format!("1..{}", parts.len());
        Ok([(PARTITION, numbers), (BOUNDS, serde_json::to_string(&(name, parts))?)]
            .into_iter()
            .collect())
    }
}

impl Kind for Cut {
    fn effect(&self) -> Effect {
        Effect::Harmless
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, _: &'a Host) -> BoxFuture<'a, Ending> {
        Box::pin(async move {
            let mut link = None;
            if let Some(source) = self.0.reader.source() {
                let Some(session) = attempt.end.run_until_cancelled(source.session()).await else {
                    return Ending::stopped(Effect::None);
                };
                link = Some(Link::for_reading(source, session, attempt.clone()));
            }
            let (mut backoff, mut retries) = (Backoff::up_to(LONGEST_PAUSE), 0);
            let cut = loop {
                let given = (self.0.clone(), attempt.clone(), link.clone());
                let cutting = move || Self::outputs(&given.0, &given.1, given.2.as_ref());
                match tokio::task::spawn_blocking(cutting).await {
                    Ok(Err(Fault::Transient(cause)))
                        if retries < self.0.retry_limit && !attempt.end.is_cancelled() =>
                    {
                        retries += 1;
                        attempt.print(&format!("{cause}; trying again\n"));
                        attempt.end.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                    }
                    cut => break cut,
                }
            };
            match cut.map_err(|it| it.try_into_panic()) {
                Ok(Ok(outputs)) => Ending::completed(outputs),
                Ok(Err(fault)) if !attempt.end.is_cancelled() => {
                    Ending::failed(Effect::None, fault)
                }
                Err(Ok(payload)) => panicked(Effect::None, &*payload),
                Ok(Err(_)) | Err(Err(_)) => {
                    Link::cancel(link.as_ref()).await;
                    Ending::stopped(Effect::None)
                }
            }
        })
    }
}
