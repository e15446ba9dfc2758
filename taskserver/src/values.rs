//! A cache of large parameters, which claimed tasks refer to by hash.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::task::Task;
use rowcall_common::{Params, Text};
use rowcall_store::values::{read_value, references, with_values};
use rowcall_store::{Channel, Result};

/// A value is forgotten once no new task has used it for this long.
const MAX_IDLE: Duration = Duration::from_secs(10);

/// Above this size, all values are forgotten before another is fetched.
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct ValueCache {
    by_hash: HashMap<Text, (Params, Instant)>,
}

impl ValueCache {
    pub fn forget_unused(&mut self) {
        if !self.by_hash.is_empty() {
            self.by_hash.retain(|_, (_, used)| used.elapsed() < MAX_IDLE);
        }
    }

    fn bytes(&self) -> usize {
        self.by_hash.values().map(|(params, _)| params.bytes()).sum()
    }

    /// The task with all its parameters, or why they cannot be read. The outer error is the
    /// connection's, and the call can be repeated.
    pub async fn resolve(
        &mut self,
        line: &mut Channel,
        task: &Task,
    ) -> Result<Result<Task, String>> {
        let mut values = Vec::new();
        for hash in references(&task.work) {
            let params = match self.by_hash.remove(hash) {
                Some((params, _)) => params,
                None => match read_value(hash, &line.value(task.work.node.run, hash).await?) {
                    Ok(params) if self.bytes() > MAX_BYTES => {
                        self.by_hash.clear();
                        params
                    }
                    Ok(params) => params,
                    Err(error) => return Ok(Err(error.to_string())),
                },
            };
            self.by_hash.insert(hash.into(), (params.clone(), Instant::now()));
            values.push(params);
        }
        let work = Arc::new(with_values(&task.work, &values));
        Ok(Ok(Task { work, spec: task.spec.clone() }))
    }
}
