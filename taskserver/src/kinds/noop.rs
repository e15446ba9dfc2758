//! The kind `noop`: a task that completes at once.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_common::Params;
use rowcall_common::task::{Effect, Mode};
use rowcall_config::FileError;
use serde::Deserialize;

use super::{ServerContext, TaskKind};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Noop {}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    Ok(Arc::new(definition.parse::<Noop>()?))
}

impl TaskKind for Noop {
    fn effect(&self) -> Effect {
        Effect::None
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async {
            match attempt.task.spec.mode {
                Mode::Run | Mode::Resume => AttemptResult::completed(Params::new()),
                Mode::Settle => AttemptResult::stopped(Effect::None),
            }
        })
    }
}
