//! A separate runtime for work that other work must not hold up.

use tokio::runtime::{Builder, Handle, Runtime};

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
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
