//! An attempt, as a chunk step sees it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use rowcall_chunk::TaskContext;
use rowcall_common::task::Task;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;

impl Attempt {
    /// The attempt behind the context that a chunk step was given.
    pub fn of(context: &Arc<dyn TaskContext>) -> Arc<Self> {
        let any: Arc<dyn Any + Send + Sync> = context.clone();
        any.downcast().expect("a task server's only context is the attempt")
    }
}

impl TaskContext for Attempt {
    fn task(&self) -> &Task {
        &self.task
    }

    fn end(&self) -> &CancellationToken {
        &self.end
    }

    fn lease(&self) -> Duration {
        self.membership.server.lease
    }

    fn print(&self, text: &str) {
        Self::print(self, text);
    }

    fn mask(&self, text: &str) -> String {
        self.membership.mask.apply(text).into()
    }
}
