//! Looks at a chunk task's input for `rowcall peek`, outside any event.

use std::sync::Arc;

use rowcall_chunk::config::Count;
use rowcall_chunk::peek::{Peek, TaskRequest};
use rowcall_chunk::step::Resources;
use rowcall_common::Params;
use rowcall_common::task::{AttemptSpec, Mode, NodeRef, Task, Work};
use rowcall_record::Result;
use tokio::runtime::Handle;

use super::definition::ChunkSettings;
use super::partition::PARTITION;
use super::task::{ChunkTask, run_blocking};
use crate::attempt::Attempt;
use crate::membership::Membership;

/// What stands for the event's id and the step's path.
const PEEK: &str = "peek";

/// An attempt that no controller has issued. Its random salt keeps its locks apart from any task's.
fn attempt(name: &str, params: Params, membership: &Arc<Membership>) -> Attempt {
    let work = Work {
        node: NodeRef { run: 0, execution: 1, scope: 0, node: 0 },
        salt: fastrand::u64(..),
        eventid: PEEK.into(),
        path: PEEK.into(),
        name: name.into(),
        priority: 0,
        weight: 1,
        timeout: None,
        params,
        splitby: None,
        event_status: None,
        job: None,
    };
    let spec = AttemptSpec {
        item: 0,
        attempt: 1,
        generation: 0,
        splitkey: None,
        mode: Mode::Run,
        fatal: false,
        began: None,
        commits: 0,
    };
    Attempt::new(Task { work: Arc::new(work), spec }, membership)
}

/// What peeking needs of a definition, beside its plan.
#[derive(Clone)]
pub(super) struct PeekSettings {
    pub settings: Arc<ChunkSettings>,
    pub partitions: Option<Arc<Count>>,
}

impl ChunkTask {
    pub async fn peek(
        &self,
        (name, mut params): (&str, Params),
        (shown, is_whole): (usize, bool),
        membership: &Arc<Membership>,
    ) -> Result<Peek> {
        let PeekSettings { settings, partitions } =
            self.peek.clone().ok_or("it is a job's step")?;
        if partitions.is_some() && params.get(PARTITION).is_none() {
            params.set(PARTITION, "1");
        }
        let (plan, attempt) = (self.plan.clone(), Arc::new(attempt(name, params, membership)));
        let (target, querying) = self.connect(&attempt).await;
        run_blocking(&Handle::current(), move || {
            let params = &attempt.task.template_params();
            let count = |count: Option<&Count>, otherwise| match count.filter(|_| is_whole) {
                Some(count) => count.get(params),
                None => Ok(otherwise),
            };
            let skip_limit = count(settings.skip_limit.as_ref(), 0)?
                .saturating_mul(count(partitions.as_deref(), 1)?);
            let (resources, expect) = (Resources::new(&plan, target, &querying), &settings.expect);
            TaskRequest { plan: &plan, resources, params, expect, skip_limit, shown, is_whole }
                .peek()
        })
        .await
    }
}
