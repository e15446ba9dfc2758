//! What job XML adds to the chunk loop: listeners, skips and retries by class, and metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rowcall_common::job::{Allowance, Answer, Chunk, Classes, Metrics, Threshold};
use rowcall_common::progress::Counts;
use serde::{Deserialize, Serialize};

use crate::attempt::Attempt;
use crate::chunk::classes::{Ancestry, BAD_RECORD, SQL_EXCEPTION};
use crate::chunk::definition::RETRY_LIMIT;
use crate::chunk::step::Checkpoint;
use crate::chunk::{Fault, Position, Record, Result};
use crate::job::{CheckpointAlgorithm, Collector, Contexts, Listener, Shared};
use crate::lock;
use rowcall_record::fail;

/// Where an error arose, and the items that it concerns.
#[derive(Clone, Copy)]
pub(super) enum PlanContext<'a> {
    Read(&'a Record),
    Process(&'a Record),
    Write(&'a [&'a Record]),
}

/// How one part's errors are judged.
#[derive(Clone, Default)]
pub(super) struct Traits {
    /// Users' code, any of whose errors can be skipped. Of a built-in part's, only bad records can:
    /// skipping a missing file would never end.
    pub is_own: bool,
    /// Those of its definition's `error_class`.
    pub classes: Vec<String>,
    /// The classes that all bad records of this kind of part have.
    pub built_in: Ancestry,
    pub skip: Option<Allowance>,
    /// In xJCL, only a stream can be allowed to skip.
    pub is_stream: bool,
}

pub(super) enum Verdict {
    /// For this cause.
    Skip(String),
    /// Make the same call again, with no rollback.
    Repeat,
}

/// Read, process and write errors that have been skipped.
#[derive(Clone, Copy, Default)]
pub(crate) struct Skips([u64; 3]);

#[derive(Default)]
struct State {
    has_resumed: bool,
    skips: Skips,
    retries: u64,
    retries_since_commit: u32,
    /// Items are read again one at a time, until this many have been read.
    careful_until: u64,
    is_careful: bool,
    goes_back: bool,
    is_in_chunk: bool,
    must_commit: bool,
    timeout: u64,
}

/// What commits with each checkpoint, beside the parts' positions.
#[derive(Serialize, Deserialize)]
struct Memory {
    execution: u32,
    attempt: u32,
    retries: u64,
    answer: Answer,
}

pub(crate) struct Rules {
    pub(super) spec: Chunk,
    attempt: Arc<Attempt>,
    listeners: Vec<Shared<dyn Listener>>,
    algorithm: Option<Mutex<Box<dyn CheckpointAlgorithm>>>,
    collector: Option<Shared<dyn Collector>>,
    /// The number of the item that was last asked for, where items are retried.
    pub(super) asked: AtomicU64,
    state: Mutex<State>,
}

impl Rules {
    pub(super) fn new(
        spec: Chunk,
        attempt: &Arc<Attempt>,
        listeners: Vec<Shared<dyn Listener>>,
        algorithm: Option<Box<dyn CheckpointAlgorithm>>,
        collector: Option<Shared<dyn Collector>>,
    ) -> Self {
        let (attempt, algorithm) = (attempt.clone(), algorithm.map(Mutex::new));
        Self {
            spec,
            attempt,
            listeners,
            algorithm,
            collector,
            asked: AtomicU64::new(0),
            state: Mutex::default(),
        }
    }

    pub(super) fn contexts(&self) -> &Contexts {
        Contexts::of(&self.attempt)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn has_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Whether anything could tell that items are read ahead, or several at a time.
    pub(super) fn watches_items(&self) -> bool {
        self.has_listeners()
            || self.algorithm.is_some()
            || self.collector.is_some()
            || self.state().careful_until > 0
    }

    pub(super) fn tell(&self, mut call: impl FnMut(&mut dyn Listener) -> Result<()>) -> Result<()> {
        self.listeners.iter().try_for_each(|it| call(&mut **lock(it)).map_err(Fault::unskippable))
    }

    fn ask<T>(
        &self,
        call: impl FnOnce(&mut dyn CheckpointAlgorithm) -> Result<T>,
    ) -> Result<Option<T>> {
        self.algorithm
            .as_ref()
            .map(|it| call(&mut **lock(it)).map_err(Fault::unskippable))
            .transpose()
    }

    /// Takes up what has committed. The checkpoint of this execution has all that an attempt on
    /// another server knew; that of an earlier one has persistent data at most.
    pub fn resume(&self, from: Option<&Checkpoint>) {
        let memory = from.and_then(|from| Memory::deserialize(&from.job).ok());
        let (mut state, mut context) = (self.state(), self.contexts().state());
        let (answer, is_first) =
            (&mut context.answer, !std::mem::replace(&mut state.has_resumed, true));
        match memory {
            Some(memory) if memory.execution == self.attempt.task.work.node.execution => {
                let rollback = answer.metrics.rollback.max(memory.answer.metrics.rollback);
                answer.metrics = Metrics { rollback, ..memory.answer.metrics };
                if is_first {
                    (*answer, state.retries) = (memory.answer, memory.retries);
                }
            }
            Some(memory)
                if is_first && memory.attempt > self.contexts().call.persistent_attempt =>
            {
                answer.persistent = memory.answer.persistent;
            }
            _ => {}
        }
        let Metrics { read_skip, process_skip, write_skip, .. } = answer.metrics;
        state.skips = Skips([read_skip, process_skip, write_skip]);
        self.asked.store(from.map_or(0, |from| from.counts.read), Relaxed);
    }

    /// Whether the last try ended in order to be made again from the checkpoint.
    pub fn goes_back(&self) -> bool {
        std::mem::take(&mut self.state().goes_back)
    }

    /// `read` counts the items before this chunk.
    pub fn begin_chunk(&self, read: u64) -> Result<()> {
        let timeout =
            self.ask(|it| it.timeout().and_then(|seconds| it.begin().map(|()| seconds)))?;
        {
            let mut state = self.state();
            state.timeout = timeout.filter(|it| *it > 0).unwrap_or(self.spec.timeout);
            (state.is_careful, state.is_in_chunk) = (read < state.careful_until, true);
        }
        self.tell(|it| it.before_chunk())
    }

    /// Has the chunk end with the item that is being read.
    pub(super) fn force_checkpoint(&self) {
        self.state().must_commit = true;
    }

    /// `None` leaves it to the count and the time.
    pub fn ends_chunk(&self) -> Result<Option<bool>> {
        let ready = self.ask(|it| it.is_ready())?;
        let mut state = self.state();
        Ok(if std::mem::take(&mut state.must_commit) || state.is_careful {
            Some(true)
        } else {
            ready
        })
    }

    /// The chunk is written, and has taken this long.
    pub fn written(&self, took: Duration) -> Result<()> {
        self.tell(|it| it.after_chunk())?;
        let timeout = self.state().timeout;
        if timeout > 0 && took > Duration::from_secs(timeout) {
            fail!(
                "the chunk took {took:.1?}, past its transaction timeout of {timeout}s, and is rolled back"
            );
        }
        Ok(())
    }

    pub fn skips(&self) -> Skips {
        self.state().skips
    }

    /// What commits with a chunk that takes the counts from `before` to `after`. `skips` are those
    /// at the end of its intake, which may have gone on since.
    pub fn memory(
        &self,
        before: Counts,
        after: Counts,
        skips: Skips,
    ) -> Result<(Position, Metrics)> {
        self.contexts().answer_json().map_err(Fault::Fatal)?;
        let (state, mut answer) = (self.state(), self.contexts().state().answer.clone());
        let (metrics, Skips([read_skip, process_skip, _])) = (&mut answer.metrics, skips);
        let unread = read_skip.saturating_sub(metrics.read_skip);
        *metrics = Metrics {
            read: metrics.read + (after.read - before.read).saturating_sub(unread),
            write: metrics.write + after.written - before.written,
            filter: metrics.filter + after.filtered - before.filtered,
            commit: metrics.commit + 1,
            rollback: metrics.rollback,
            read_skip,
            process_skip,
            write_skip: state.skips.0[2],
        };
        let (task, metrics) = (&self.attempt.task, *metrics);
        let (execution, attempt) = (task.work.node.execution, task.turn.attempt);
        Ok((
            serde_json::to_value(Memory { execution, attempt, retries: state.retries, answer })?,
            metrics,
        ))
    }

    /// The last chunk shares the collector's call at the end, if it is empty.
    pub fn committed(&self, metrics: Metrics, is_empty: bool) -> Result<()> {
        {
            let mut state = self.state();
            (state.is_in_chunk, state.retries_since_commit) = (false, 0);
        }
        self.contexts().state().answer.metrics = metrics;
        self.ask(|it| it.end())?;
        if let Some(collector) = self.collector.as_ref().filter(|_| !is_empty) {
            self.contexts().collect(collector)?;
        }
        let Metrics { filter, read, .. } = metrics;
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

    /// A commit that fails counts as a write that fails. Its chunk is gone, and cannot be skipped.
    pub fn refused(&self, fault: Fault, items: &[&Record]) -> Fault {
        if matches!(fault, Fault::Transient(_)) {
            return fault;
        }
        let traits = Traits { skip: Some(Allowance::default()), ..Traits::default() };
        let fault = fault.with_classes(&[SQL_EXCEPTION]);
        self.judge(PlanContext::Write(items), fault.clone(), &traits, None).err().unwrap_or(fault)
    }

    /// The try has ended in a fault, and its parts are closed.
    pub fn broke(&self, fault: &Fault) -> Result<()> {
        self.contexts().state().error = Some(fault.clone());
        if !std::mem::take(&mut self.state().is_in_chunk) {
            return Ok(());
        }
        let told = self.tell(|it| it.on_chunk_error(fault));
        self.contexts().state().answer.metrics.rollback += 1;
        told.inspect_err(|_| self.state().goes_back = false)
    }

    /// The list that says which of a part's errors are skipped, and how many more may be.
    fn skip_allowance<'a>(
        &'a self,
        site: PlanContext<'_>,
        traits: &'a Traits,
    ) -> (&'a Classes, u64) {
        let Skips([read, process, write]) = self.skips();
        let (allowance, used) = match (&traits.skip, site) {
            (None, _) => (&self.spec.skip, read + process + write),
            (Some(own), PlanContext::Read(_)) => (own, read),
            (Some(own), _) => (own, process + write),
        };
        (&allowance.classes, allowance.left(used))
    }

    /// How many more bad records a writer may pass over at most. Their classes are not known yet, and
    /// a writer that stopped at a lower number would leave the rest of its chunk unwritten.
    pub(super) fn bad_records_left(&self, traits: &Traits) -> u64 {
        let (skippable, left) = self.skip_allowance(PlanContext::Write(&[]), traits);
        if skippable.include.is_empty() { 0 } else { left }
    }

    /// Decides between skipping, retrying and failing, and tells the listeners. `is_repeat` is
    /// `None` for a call that cannot be made again without a rollback.
    pub(super) fn judge(
        &self,
        site: PlanContext<'_>,
        fault: Fault,
        traits: &Traits,
        is_repeat: Option<bool>,
    ) -> Result<Verdict> {
        if self.state().goes_back {
            return Err(fault.unskippable());
        }
        let fault = if fault.is_bad() { fault.with_classes(traits.built_in) } else { fault };
        self.tell(|it| match site {
            PlanContext::Read(_) => it.on_read_error(&fault),
            PlanContext::Process(item) => it.on_process_error(item, &fault),
            PlanContext::Write(items) => it.on_write_error(items, &fault),
        })?;
        match &fault {
            Fault::Fatal(_) if !traits.is_own => return Err(fault),
            Fault::Transient(_) => return Err(fault),
            _ => {}
        }
        let classes = traits.classes_of(&fault);
        let (skippable, skips_left) = self.skip_allowance(site, traits);
        let is_skippable =
            (traits.is_own || fault.is_bad()) && skippable.covers(classes.iter().copied());
        let may_skip = is_skippable && skips_left > 0;
        let (retries, in_a_row, is_careful) = {
            let state = self.state();
            (state.retries, state.retries_since_commit, state.is_careful)
        };
        // Without a limit, a duplicate key or a full disk would be tried again for ever.
        let is_futile =
            !traits.is_own && self.spec.retry.limit.is_none() && in_a_row >= RETRY_LIMIT;
        let may_retry = self.spec.retry.classes.covers(classes.iter().copied())
            && self.spec.retry.left(retries) > 0
            && !is_futile
            && !self.attempt.end.is_cancelled();
        let skip_wins = is_careful || is_repeat == Some(true) || self.spec.is_xjcl;
        if may_skip && (skip_wins || !may_retry) {
            return self.skip(site, &fault);
        }
        if !may_retry {
            return Err(self.hopeless(site, &fault, traits, is_skippable));
        }
        {
            let mut state = self.state();
            (state.retries, state.retries_since_commit) = (retries + 1, in_a_row.saturating_add(1));
        }
        self.tell(|it| match site {
            PlanContext::Read(_) => it.on_retry_read(&fault),
            PlanContext::Process(item) => it.on_retry_process(item, &fault),
            PlanContext::Write(items) => it.on_retry_write(items, &fault),
        })?;
        // After a bad record, a reader stands behind it already. After any other error, a built-in
        // part may have read or written half of something.
        let can_repeat = is_repeat.is_some() && traits.is_own && !fault.is_bad();
        if can_repeat && self.spec.no_rollback.covers(classes.iter().copied()) {
            return Ok(Verdict::Repeat);
        }
        let mut state = self.state();
        state.goes_back = true;
        if !self.spec.is_xjcl {
            state.careful_until = state.careful_until.max(self.asked.load(Relaxed));
        }
        Err(fault.unskippable())
    }

    fn skip(&self, site: PlanContext<'_>, fault: &Fault) -> Result<Verdict> {
        let phase = match site {
            PlanContext::Read(_) => 0,
            PlanContext::Process(_) => 1,
            PlanContext::Write(_) => 2,
        };
        self.state().skips.0[phase] += 1;
        self.tell(|it| match site {
            PlanContext::Read(_) => it.on_skip_read(fault),
            PlanContext::Process(item) => it.on_skip_process(item, fault),
            PlanContext::Write(items) => it.on_skip_write(items, fault),
        })?;
        Ok(Verdict::Skip(fault.to_string()))
    }

    /// The fault that ends the step, with the reason that it was not skipped.
    fn hopeless(
        &self,
        site: PlanContext<'_>,
        fault: &Fault,
        traits: &Traits,
        is_skippable: bool,
    ) -> Fault {
        let allowance = traits.skip.as_ref().unwrap_or(&self.spec.skip);
        let is_excluded = |class: &&str| allowance.classes.exclude.iter().any(|it| it == class);
        let why = match (allowance.limit, traits.classes_of(fault).into_iter().find(is_excluded)) {
            (Some(limit), _) if is_skippable => format!(" (the limit of {limit} skips is used up)"),
            _ if !fault.is_bad() => String::new(),
            (_, Some(class)) => format!(" (it is a {class}, which the job excludes from skipping)"),
            _ if self.spec.is_xjcl && !traits.is_stream => String::new(),
            _ if self.spec.is_xjcl && traits.skip.is_some() => {
                let class = traits.classes_of(fault).first().copied().unwrap_or(BAD_RECORD);
                let list = if allowance.classes.exclude.is_empty() {
                    "is not among the stream's com.ibm.batch.bds.skip.include.exception.class props"
                } else {
                    "the job excludes from skipping"
                };
                format!(" (it is a {class}, which {list})")
            }
            _ if self.spec.is_xjcl => {
                " (a stream's com.ibm.batch.bds.skip.count would allow it)".to_owned()
            }
            _ => {
                let class = traits.classes.first().map_or(BAD_RECORD, String::as_str);
                format!(" (to skip it, include {class} in <skippable-exception-classes>)")
            }
        };
        let fault = fault.clone().unskippable().with_cause(|cause| format!("{cause}{why}"));
        match site {
            PlanContext::Read(item) | PlanContext::Write(&[item]) => fault.at(item.label()),
            _ => fault,
        }
    }
}

impl Traits {
    /// The classes by which the lists judge one of the part's errors, the nearest first.
    fn classes_of<'a>(&'a self, fault: &'a Fault) -> Vec<&'a str> {
        let declared = if fault.is_bad() { &self.classes[..] } else { &[] };
        let own = if let Fault::Classed(classes, _) = fault { &classes[..] } else { &[] };
        let plain = matches!(fault, Fault::Bad(_)).then_some(BAD_RECORD);
        declared.iter().chain(own).map(String::as_str).chain(plain).collect()
    }
}
