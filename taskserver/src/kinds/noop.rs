//! The kind `noop`: a task that completes at once.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_common::Params;
use rowcall_common::task::{Effect, Mode};
use rowcall_config::FileError;
use serde::Deserialize;

use super::{Host, Kind};
use crate::attempt::{Attempt, Ending};
use crate::definitions::Definition;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Noop {}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn Kind>, FileError> {
    Ok(Arc::new(definition.parse::<Noop>()?))
}

impl Kind for Noop {
    fn effect(&self) -> Effect {
        Effect::None
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, _: &'a Host) -> BoxFuture<'a, Ending> {
        Box::pin(async {
            match attempt.task.turn.mode {
                Mode::Run | Mode::Resume => Ending::completed(Params::new()),
                Mode::Settle => Ending::stopped(Effect::None),
            }
        })
    }
}
