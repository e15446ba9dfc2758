//! A separate runtime for work that other work must not hold up.

use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::spawn_blocking;

/// Blocking threads beyond one for each blocking task, for the blocking calls that tasks make.
const SPARE_THREADS: usize = 512;

/// A runtime that can be dropped from within another.
pub struct BackgroundRuntime {
    runtime: Option<Runtime>,
    pub handle: Handle,
}

impl BackgroundRuntime {
    /// Without a number of workers, there is one for each core.
    pub fn start(name: &str, workers: Option<usize>, blocking_tasks: u32) -> Self {
        let mut builder = Builder::new_multi_thread();
        if let Some(workers) = workers {
            builder.worker_threads(workers);
        }
        builder.max_blocking_threads(blocking_tasks as usize + SPARE_THREADS);
        let runtime = builder.thread_name(name).enable_all().build();
        let runtime = runtime.expect("a process can start threads");
        Self { handle: runtime.handle().clone(), runtime: Some(runtime) }
    }

    /// Ends the tasks, and waits up to 1 second for the threads. Dropping it does not wait.
    pub async fn stop(mut self) {
        // A runtime that is shutting down drops the closure unrun, so it must own all of `self`.
        let _ = spawn_blocking(move || self.wait_for_threads()).await;
    }

    fn wait_for_threads(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(Duration::from_secs(1));
        }
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stopping_from_a_runtime_that_has_shut_down_ends_the_tasks_without_a_panic() {
        let ended = Runtime::new().unwrap().handle().clone();
        let background = BackgroundRuntime::start("test", Some(1), 0);
        let task = background.handle.spawn(std::future::pending::<()>());
        ended.block_on(background.stop());
        assert!(ended.block_on(task).unwrap_err().is_cancelled());
    }
}
