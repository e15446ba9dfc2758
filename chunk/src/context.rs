//! What the task server provides to the parts of a step.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Params;
use rowcall_common::task::Task;
use tokio_util::sync::CancellationToken;

use crate::{Policy, Processor, Reader, Result, Writer};

/// The attempt that a step runs in.
pub trait TaskContext: Any + Send + Sync {
    fn task(&self) -> &Task;

    /// Cancelled when the attempt must end.
    fn end(&self) -> &CancellationToken;

    /// The task server's lease, from which timeouts are derived.
    fn lease(&self) -> Duration;

    /// Adds whole lines to the task's log.
    fn print(&self, text: &str);

    /// Hides the secrets in a text.
    fn mask(&self, text: &str) -> String;
}

/// Makes one instance of a user's part.
pub type Maker<T> = Arc<dyn Fn(&Params, &Arc<dyn TaskContext>) -> Result<Box<T>> + Send + Sync>;

/// The parts that a user's program has registered, by name.
#[derive(Default)]
pub struct Parts {
    pub readers: BTreeMap<String, Maker<dyn Reader>>,
    pub processors: BTreeMap<String, Maker<dyn Processor>>,
    /// Each with the value of [`Writer::rewinds`].
    pub writers: BTreeMap<String, (Maker<dyn Writer>, bool)>,
    pub policies: BTreeMap<String, Maker<dyn Policy>>,
}
