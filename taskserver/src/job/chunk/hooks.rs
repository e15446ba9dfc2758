//! What job XML adds around each chunk: listeners, the checkpoint algorithm, the collector, the
//! timeout and the metrics.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rowcall_chunk::step::{Checkpoint, Hooks};
use rowcall_chunk::{Batch, Position};
use rowcall_common::job::{Answer, ChunkSpec, ERROR_STREAM, Metrics, Threshold};
use rowcall_common::progress::Counts;
use rowcall_record::{Fault, Result, fail};
use serde::{Deserialize, Serialize};

use crate::attempt::Attempt;
use crate::job::artifacts::{CheckpointAlgorithm, Collector, Instance, Listener};
use crate::job::context::Contexts;
use crate::lock;

/// The errors that have been skipped in each phase.
#[derive(Clone, Copy, Default)]
pub(super) struct Skips {
    pub read: u64,
    pub process: u64,
    pub write: u64,
}

#[derive(Default)]
pub(super) struct HookState {
    pub skips: Skips,
    pub retries: u64,
    pub retries_since_commit: u32,
    /// After a rollback, each chunk has one item until this many items have been read.
    pub single_items_until: u64,
    pub is_single_item: bool,
    /// Whether the try is ending in order to be made again from the checkpoint.
    pub is_rolling_back: bool,
    /// Whether the chunk ends with the item that is being read.
    pub must_commit: bool,
    /// The skips at the end of each chunk that is filled and has not committed.
    filled: VecDeque<Skips>,
    /// The metrics that hold once the current chunk has committed.
    next_metrics: Metrics,
    has_resumed: bool,
    /// The chunks that have begun and not committed. There are several if the step reads ahead.
    open_chunks: u32,
    timeout: u64,
}

/// What a job's step stores with each checkpoint.
#[derive(Serialize, Deserialize)]
struct SavedStep {
    execution: u32,
    attempt: u32,
    retries: u64,
    answer: Answer,
}

pub(super) struct JobHooks {
    pub spec: ChunkSpec,
    pub attempt: Arc<Attempt>,
    pub listeners: Vec<Instance<dyn Listener>>,
    pub algorithm: Option<Instance<dyn CheckpointAlgorithm>>,
    pub collector: Option<Instance<dyn Collector>>,
    /// The number of the item that a reader was last asked for.
    pub last_item: AtomicU64,
    pub state: Mutex<HookState>,
}

impl JobHooks {
    pub fn contexts(&self) -> &Contexts {
        Contexts::of(&self.attempt)
    }

    pub fn state(&self) -> MutexGuard<'_, HookState> {
        lock(&self.state)
    }

    /// Whether anything could tell that items are read ahead, or several at a time.
    pub fn watches_items(&self) -> bool {
        !self.listeners.is_empty()
            || self.algorithm.is_some()
            || self.collector.is_some()
            || self.state().single_items_until > 0
    }

    pub fn notify(&self, mut call: impl FnMut(&mut dyn Listener) -> Result<()>) -> Result<()> {
        self.listeners.iter().try_for_each(|it| call(&mut **lock(it)).map_err(Fault::unskippable))
    }

    fn ask_algorithm<T>(
        &self,
        call: impl FnOnce(&mut dyn CheckpointAlgorithm) -> Result<T>,
    ) -> Result<Option<T>> {
        let answer = self.algorithm.as_ref().map(|it| call(&mut **lock(it)));
        answer.transpose().map_err(Fault::unskippable)
    }
}

impl Hooks for JobHooks {
    /// A checkpoint of this execution has all that an attempt on another server knew. From that of
    /// an earlier execution, only the persistent data counts.
    fn resume(&self, from: Option<&Checkpoint>) {
        let (mut state, mut context) = (self.state(), self.contexts().state());
        let answer = &mut context.answer;
        let is_first = !std::mem::replace(&mut state.has_resumed, true);
        match from.and_then(|from| SavedStep::deserialize(&from.hook_data).ok()) {
            Some(saved) if saved.execution == self.attempt.task.work.node.execution => {
                let rollback = answer.metrics.rollback.max(saved.answer.metrics.rollback);
                answer.metrics = Metrics { rollback, ..saved.answer.metrics };
                if is_first {
                    (*answer, state.retries) = (saved.answer, saved.retries);
                }
            }
            Some(saved) if is_first && saved.attempt > self.contexts().call.persistent_attempt => {
                answer.persistent = saved.answer.persistent;
            }
            _ => {}
        }
        let Metrics { read_skip, process_skip, write_skip, .. } = answer.metrics;
        state.skips = Skips { read: read_skip, process: process_skip, write: write_skip };
        state.filled.clear();
        self.last_item.store(from.map_or(0, |from| from.counts.read), Relaxed);
    }

    fn before_chunk(&self, read: u64) -> Result<()> {
        let timeout = self.ask_algorithm(|it| it.timeout())?;
        self.ask_algorithm(|it| it.begin())?;
        let mut state = self.state();
        state.timeout = timeout.filter(|it| *it > 0).unwrap_or(self.spec.timeout);
        state.is_single_item = read < state.single_items_until;
        state.open_chunks += 1;
        drop(state);
        self.notify(|it| it.before_chunk())
    }

    fn ends_chunk(&self) -> Result<Option<bool>> {
        let ready = self.ask_algorithm(|it| it.is_ready())?;
        let mut state = self.state();
        let is_forced = std::mem::take(&mut state.must_commit) || state.is_single_item;
        Ok(is_forced.then_some(true).or(ready))
    }

    fn before_positions(&self) {
        let state = &mut *self.state();
        state.filled.push_back(state.skips);
    }

    fn writes_filtered(&self) -> bool {
        self.spec.streams.iter().any(|it| it.logical_name == ERROR_STREAM)
    }

    fn after_write(&self, took: Duration) -> Result<()> {
        self.notify(|it| it.after_chunk())?;
        let timeout = self.state().timeout;
        if timeout > 0 && took > Duration::from_secs(timeout) {
            fail!(
                "the chunk took {took:.1?}, past its transaction timeout of {timeout}s, and is rolled back"
            );
        }
        Ok(())
    }

    fn checkpoint_data(&self, before: Counts, after: Counts) -> Result<Position> {
        self.contexts().answer_json()?;
        let (mut state, mut answer) = (self.state(), self.contexts().state().answer.clone());
        let (old, skips) = (answer.metrics, state.filled.pop_front().unwrap_or(state.skips));
        let unread = skips.read.saturating_sub(old.read_skip);
        answer.metrics = Metrics {
            read: old.read + (after.read - before.read).saturating_sub(unread),
            write: old.write + after.written - before.written,
            filter: old.filter + after.filtered - before.filtered,
            commit: old.commit + 1,
            rollback: old.rollback,
            read_skip: skips.read,
            process_skip: skips.process,
            write_skip: state.skips.write,
        };
        state.next_metrics = answer.metrics;
        let task = &self.attempt.task;
        let (execution, attempt) = (task.work.node.execution, task.spec.attempt);
        Ok(serde_json::to_value(SavedStep { execution, attempt, retries: state.retries, answer })?)
    }

    fn commit_failed(&self, fault: Fault, batch: &Batch<'_>) -> Fault {
        self.judge_commit(fault, &batch.records().collect::<Vec<_>>())
    }

    fn after_commit(&self, is_empty: bool) -> Result<()> {
        let mut state = self.state();
        state.open_chunks = state.open_chunks.saturating_sub(1);
        state.retries_since_commit = 0;
        let metrics @ Metrics { filter, read, .. } = state.next_metrics;
        drop(state);
        self.contexts().state().answer.metrics = metrics;
        self.ask_algorithm(|it| it.end())?;
        // For an empty last chunk, the collector's call at the end of the step is enough.
        if let Some(collector) = self.collector.as_ref().filter(|_| !is_empty) {
            self.contexts().collect(collector)?;
        }
        match self.spec.threshold {
            Some(Threshold::Records(most)) if filter > most => fail!(
                "{filter} records went to the error stream, over the error_threshold of {most}"
            ),
            Some(Threshold::Percent(most)) if filter * 100 > most * read => fail!(
                "{filter} of {read} records went to the error stream, over the error_threshold of {most}%"
            ),
            _ => Ok(()),
        }
    }

    fn try_failed(&self, fault: &Fault) -> Result<()> {
        let fault = self.contexts().note_error(fault);
        if std::mem::take(&mut self.state().open_chunks) == 0 {
            return Ok(());
        }
        let notified = self.notify(|it| it.on_chunk_error(&fault));
        self.contexts().state().answer.metrics.rollback += 1;
        notified.inspect_err(|_| self.state().is_rolling_back = false)
    }

    fn take_retry(&self) -> bool {
        std::mem::take(&mut self.state().is_rolling_back)
    }
}
