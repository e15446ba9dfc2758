//! One attempt at a chunk step. Each of its tries starts by raising the fence and reading the
//! checkpoint, which alone says what has happened.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use rowcall_chunk::processors::Program;
use rowcall_chunk::step::{
    Checkpoint, CommitRecordStore, Resources, StepPlan, Supervisor, is_refused_ahead,
};
use rowcall_chunk::{BlockingSession, ProcessorPlan, RejectsPlan};
use rowcall_common::Text;
use rowcall_common::load::{LoadReport, digest};
use rowcall_common::progress::{Counts, Progress};
use rowcall_common::task::{EARLIER_LOADS, Effect, Mode, Outcome};
use rowcall_common::text::quoted;
use rowcall_datasource::{CommitKey, CommitRecord, CommitState, Error, Fence, Fencing};
use rowcall_record::{Fault, Result};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::atomic::{self, UndoFirst};
use super::inputs::InputRules;
use super::peek::PeekSettings;
use super::undo::{DueUndo, LoadPlan, delete_skipped, replaced_keys, stored_rows};
use crate::attempt::{Attempt, AttemptResult, panic_message};
use crate::kinds::fencing::{self, RaiseError, RecordLoss};
use crate::kinds::{PipedProgram, ServerContext, TaskKind};
use rowcall_common::retry::Backoff;

pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Runs blocking work on a thread of the runtime. A panic becomes a fault.
pub(crate) async fn run_blocking<T: Send + 'static>(
    runtime: &Handle,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    runtime.spawn_blocking(work).await.map_err(|error| {
        error.try_into_panic().map_or_else(Fault::from, |it| Fault::fatal(panic_message(&*it)))
    })?
}

pub(crate) struct ChunkTask {
    pub(super) plan: Arc<StepPlan>,
    /// The task that divides the input, with the suffix of its name.
    pub(super) partitioner: Option<(&'static str, Arc<dyn TaskKind>)>,
    /// Whether all chunks commit in one transaction.
    pub(super) is_atomic: bool,
    /// A job's step does not, since it times the writing of each chunk.
    pub(super) sends_rows_ahead: bool,
    pub(super) rejects: Option<Arc<RejectsPlan>>,
    pub(super) inputs: Option<Arc<InputRules>>,
    /// This is `None` unless the step may insert its rows twice, or has an `undo`.
    pub(super) load: Option<LoadPlan>,
    /// See [`CommitRecordStore::with_meanings`].
    pub(super) meanings: Vec<String>,
    /// The parameters whose values count as such settings.
    pub(super) row_params: Vec<Text>,
    /// This is `None` for a step of a job.
    pub(super) peek: Option<PeekSettings>,
}

impl TaskKind for ChunkTask {
    fn effect(&self) -> Effect {
        if self.plan.rewinds() { Effect::Unsettled } else { Effect::Possible }
    }

    fn companion(&self) -> Option<(&'static str, Arc<dyn TaskKind>)> {
        self.partitioner.clone()
    }

    fn as_chunk(&self) -> Option<&Self> {
        Some(self)
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let known =
                if attempt.task.spec.mode == Mode::Run { Effect::None } else { self.effect() };
            let Some((target, querying)) =
                attempt.end.run_until_cancelled(self.connect(attempt)).await
            else {
                return AttemptResult::stopped(known);
            };
            let (began, progress) = (Instant::now(), Progress::default());
            let reporter = Reporter { attempt: attempt.clone(), began, pauses: !self.is_atomic };
            let mut run = Tries {
                task: self,
                attempt,
                host,
                target,
                querying,
                reporter,
                known,
                progress,
                committed: None,
                has_undone: false,
                sends_rows_ahead: self.sends_rows_ahead,
            };
            let ending = run.until_settled().await;
            run.report_load(&ending);
            if run.progress.began_at.is_some() {
                attempt.print(&format!("{}\n", run.summary()));
            }
            AttemptResult { source: Some(self.plan.source.name().clone()), ..ending }
        })
    }
}

impl ChunkTask {
    pub fn new(plan: StepPlan) -> Self {
        Self {
            plan: Arc::new(plan),
            partitioner: None,
            is_atomic: false,
            sends_rows_ahead: false,
            rejects: None,
            inputs: None,
            load: None,
            meanings: Vec::new(),
            row_params: Vec::new(),
            peek: None,
        }
    }

    pub fn with_load(self, load: Option<LoadPlan>) -> Self {
        Self { load, ..self }
    }

    /// The sessions for the checkpoint and for queries. It connects to sources in name order,
    /// and never holds one connection while it waits for a second to the same source, to avoid
    /// deadlock.
    pub(super) async fn connect(
        &self,
        attempt: &Arc<Attempt>,
    ) -> (BlockingSession, Vec<BlockingSession>) {
        let target = &self.plan.source;
        let wrap = |source, session| BlockingSession::for_reading(source, session, attempt.clone());
        let queried: BTreeMap<_, _> =
            self.plan.queried_sources().map(|it| (it.name(), it)).collect();
        let mut querying = Vec::new();
        for (_, &source) in queried.range::<&Text, _>(..target.name()) {
            querying.push(wrap(source, source.session().await));
        }
        let is_queried = queried.contains_key(target.name());
        // A query cannot share a connection whose transaction outlasts a chunk.
        let pair = if is_queried && self.is_atomic { target.two_sessions().await } else { None };
        let (first, second) = match pair {
            Some((first, second)) => (first, Some(second)),
            None => (target.session().await, is_queried.then(|| target.spare_session()).flatten()),
        };
        let first = wrap(target, first);
        if is_queried {
            querying.push(second.map_or_else(|| first.clone(), |it| wrap(target, it)));
        }
        for (_, &source) in queried.range::<&Text, _>(target.name()..).skip(is_queried.into()) {
            querying.push(wrap(source, source.session().await));
        }
        (first, querying)
    }
}

/// Passes the loop's progress to an attempt.
#[derive(Clone)]
struct Reporter {
    attempt: Arc<Attempt>,
    began: Instant,
    /// An atomic task has no checkpoint to pause at before its end.
    pauses: bool,
}

impl Supervisor for Reporter {
    fn should_stop(&self) -> bool {
        self.pauses && self.attempt.should_pause() || self.attempt.end.is_cancelled()
    }

    fn report(&self, progress: &Progress) {
        self.attempt.note_commits(progress.counts.commits);
        let progress = Progress { elapsed: self.began.elapsed(), ..*progress };
        *crate::lock(&self.attempt.progress) = Some(Box::new(progress));
    }
}

/// The checkpoint in a commit record, which must show at least this many commits.
fn checkpoint_in(record: &CommitRecord, commits: u64) -> Result<Option<Checkpoint>, RecordLoss> {
    let checkpoint = record.payload.as_deref().map(serde_json::from_str::<Checkpoint>).transpose();
    let checkpoint = checkpoint
        .map_err(|error| RecordLoss::Damaged(format!("it holds no checkpoint: {error}")))?;
    let (shown, ended) = checkpoint.as_ref().map_or((0, false), |it| (it.counts.commits, it.ended));
    match record.state {
        _ if shown < commits => Err(RecordLoss::Behind(shown)),
        CommitState::Open => Ok(checkpoint),
        CommitState::Done if ended => Ok(checkpoint),
        _ => Err(RecordLoss::Damaged("its state does not fit its checkpoint".to_owned())),
    }
}

/// One attempt, which may take several tries.
struct Tries<'a> {
    task: &'a ChunkTask,
    attempt: &'a Arc<Attempt>,
    host: &'a ServerContext,
    target: BlockingSession,
    /// A session in each source that the reader or a lookup queries.
    querying: Vec<BlockingSession>,
    reporter: Reporter,
    /// The effect to report if the commit record cannot be read.
    known: Effect,
    progress: Progress,
    /// What the task is known to have committed, once its commit record has been read.
    committed: Option<Counts>,
    /// Nothing is left to do about the step's earlier loads.
    has_undone: bool,
    /// This ends when the database refuses such rows.
    sends_rows_ahead: bool,
}

impl Tries<'_> {
    async fn until_settled(&mut self) -> AttemptResult {
        let (plan, attempt) = (&self.task.plan, self.attempt);
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let (mut last_fault, mut retries) = (None, 0);
        loop {
            let (fence, record) = match self.raise_fence(last_fault.as_ref()).await {
                Ok(raised) => raised,
                Err(ending) => return ending,
            };
            let checkpoint = match checkpoint_in(&record, attempt.commits()) {
                Ok(checkpoint) => checkpoint,
                Err(loss) => return loss.ending(&plan.source, attempt),
            };
            let counts = checkpoint.as_ref().map(|it| it.counts).unwrap_or_default();
            attempt.note_commits(counts.commits);
            self.committed = Some(counts);
            plan.hooks.resume(checkpoint.as_ref());
            if record.state == CommitState::Done {
                self.progress.counts = counts;
                return self.completed();
            }
            let effect = if last_fault.is_none() || plan.rewinds() {
                Effect::None
            } else {
                Effect::Possible
            };
            if attempt.task.spec.mode == Mode::Settle || !attempt.confirm_claim().await {
                for session in &self.querying {
                    BlockingSession::cancel(last_fault.is_some().then_some(session)).await;
                }
                return AttemptResult::stopped(effect);
            }
            match last_fault.take() {
                Some(fault) if is_refused_ahead(&fault) => self.sends_rows_ahead = false,
                Some(fault) if plan.hooks.take_retry() => {
                    attempt.print(&format!("retrying after record {}: {fault}\n", counts.read));
                }
                Some(Fault::Transient(cause))
                    if effect == Effect::None && retries < plan.retry_limit =>
                {
                    retries += 1;
                    attempt.print(&format!(
                        "going back to the checkpoint after record {}: {cause}\n",
                        counts.read
                    ));
                    attempt.end.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
                }
                Some(fault) => return AttemptResult::failed(effect, fault),
                None => {}
            }
            self.known = self.task.effect();
            let tried = match self.undo_earlier_loads(&fence).await {
                Ok(due) => self.try_once(fence, record, checkpoint, due).await,
                Err(fault) => Err(fault),
            };
            self.has_undone |= matches!(tried, Ok(true));
            if self.progress.counts.commits > counts.commits {
                self.committed = Some(self.progress.counts);
            } else {
                // An atomic try has counted records that are now rolled back.
                self.progress.counts = counts;
            }
            match tried {
                Ok(true) => return self.completed(),
                Ok(false) if attempt.end.is_cancelled() => {
                    return AttemptResult::stopped(Effect::None);
                }
                Ok(false) => return AttemptResult::new(Outcome::Paused, Effect::None),
                Err(fault) => last_fault = Some(fault),
            }
            if self.progress.counts.commits > counts.commits {
                retries = 0;
                backoff.reset();
            }
        }
    }

    async fn raise_fence(
        &self,
        last_fault: Option<&Fault>,
    ) -> Result<(Fence, CommitRecord), AttemptResult> {
        let (attempt, name) = (self.attempt, self.task.plan.source.name());
        let (mut session, key) = (self.target.session.lock().await, CommitKey::of(&attempt.task));
        session.abandon_work();
        let before = last_fault.map(|fault| format!("{fault}; then ")).unwrap_or_default();
        let failed = |effect, cause: String| {
            AttemptResult::failed(effect, format!("{before}the source {}{cause}", quoted(name)))
        };
        match fencing::raise(&mut session, &key, attempt, last_fault.is_some()).await {
            Ok(Fencing::Raised(fence, record)) => Ok((fence, record)),
            Ok(Fencing::Superseded) => Err(fencing::superseded()),
            Ok(Fencing::Missing) => Err(RecordLoss::Missing.ending(&self.target.source, attempt)),
            Err(RaiseError::Failed(Error::Damaged(cause))) => {
                Err(RecordLoss::Damaged(cause).ending(&self.target.source, attempt))
            }
            Ok(Fencing::Unavailable { has_no_record }) => Err(failed(
                if has_no_record { Effect::None } else { self.known },
                format!(
                    " must have the tables bt_marks and bt_skips, for the checkpoint, and its login \
                     the right to change them: run `rowcall migrate --source {name}`"
                ),
            )),
            Err(RaiseError::Ended) => Err(AttemptResult::stopped(self.known)),
            Err(RaiseError::Failed(error)) => Err(failed(self.known, format!(": {error}"))),
        }
    }

    /// An atomic task keeps all that is old until it commits, and so gets its undo back to run.
    async fn undo_earlier_loads(&mut self, fence: &Fence) -> Result<Option<DueUndo>> {
        let earlier = self.attempt.task.work.params.get(EARLIER_LOADS).filter(|_| !self.has_undone);
        let (runtime, is_atomic) = (&self.host.user_runtime, self.task.is_atomic);
        let target = BlockingSession { fence: fence.clone(), ..self.target.clone() };
        if let (Some(load), Some(earlier)) = (&self.task.load, earlier) {
            let (load, earlier, target) = (load.clone(), earlier.clone(), target.clone());
            let due = run_blocking(runtime, move || match load.prepare(&target, &earlier)? {
                Some(due) if !is_atomic => due.commit(&target).map(|()| None),
                due => Ok(due),
            });
            if let Some(due) = due.await? {
                return Ok(Some(due));
            }
            self.has_undone = true;
        }
        let keys = replaced_keys(&self.attempt.task);
        if !keys.is_empty() && !is_atomic {
            run_blocking(runtime, move || delete_skipped(&target, &keys)).await?;
        }
        Ok(None)
    }

    /// Tells the controller how many rows a restart from the beginning would write again.
    fn report_load(&self, ending: &AttemptResult) {
        let Some(load) = &self.task.load else { return };
        let rows = match (self.committed.map(stored_rows), ending.effect) {
            // The commit record is lost.
            (None | Some(Some(0)), Effect::Possible) => None,
            (None, _) => return,
            (Some(rows), _) => rows,
        };
        let (origin, has_undone) = (load.origin(&self.attempt.task), self.has_undone);
        self.attempt.load.get_or_init(|| Box::new(LoadReport { origin, rows, has_undone }));
    }

    /// Runs the loop on a thread, beside its programs. Returns whether the task is done.
    async fn try_once(
        &mut self,
        fence: Fence,
        record: CommitRecord,
        from: Option<Checkpoint>,
        due: Option<DueUndo>,
    ) -> Result<bool> {
        let (attempt, plan) = (self.attempt, self.task.plan.clone());
        let (mut running, mut programs, mut started) = (Vec::new(), Vec::new(), Ok(()));
        for processor in &plan.processors {
            let ProcessorPlan::Program(command, timeout) = &**processor else { continue };
            let program: &PipedProgram = command.downcast_ref().expect("the definition made it");
            match program.start(attempt, self.host) {
                Ok((process, pipes)) => {
                    running.push(process);
                    programs.push(Program::new(pipes, *timeout, attempt.clone()));
                }
                Err(cause) => started = Err(Fault::fatal(cause)),
            }
        }
        let target = BlockingSession { fence, ..self.target.clone() };
        let resources = Resources::new(&plan, target.clone(), &self.querying);
        let (reporter, mut progress) = (self.reporter.clone(), self.progress);
        let (is_atomic, rejects) = (self.task.is_atomic, self.task.rejects.clone());
        let (sends_rows_ahead, closed) = (self.sends_rows_ahead, CancellationToken::new());
        let (mut meanings, params) = (self.task.meanings.clone(), attempt.task.params());
        let with_value = |name: &Text| Some(format!("{name} {}", digest(params.look_up(name)?)));
        meanings.extend(self.task.row_params.iter().filter_map(with_value));
        let rules = self.task.inputs.clone();
        let closing = closed.clone().drop_guard();
        let thread = run_blocking(&self.host.user_runtime, move || {
            let _closing = closing;
            let result = started.and_then(|()| {
                if is_atomic {
                    atomic::check_sessions(&target, resources.reading.as_ref())?;
                }
                let rejects = rejects.map(|it| it.prepare(&target)).transpose()?;
                let programs = programs.into_iter();
                let has_ended = from.as_ref().is_some_and(|it| it.ended);
                let found =
                    rules.as_ref().filter(|_| !has_ended).map(|it| it.find(&target)).transpose()?;
                let inputs = if has_ended {
                    Some(Vec::new())
                } else {
                    found.as_ref().and_then(|it| it.files())
                };
                let resources = Resources { is_atomic, programs, inputs, ..resources };
                let step = plan.assemble(resources)?;
                let mut store = CommitRecordStore::new(&target, plan.shares_transaction(), record)
                    .atomic(is_atomic)
                    .sending_rows_ahead(sends_rows_ahead)
                    .with_meanings(meanings)?;
                found.map_or(Ok(()), |it| it.guard(&mut store, &target, plan.rewinds()))?;
                let due = due.as_ref();
                let mut first =
                    UndoFirst { store: &mut store, target: &target, due, has_run: false };
                if !step.run(from, &mut first, &reporter, &mut progress)? {
                    return Ok(false);
                }
                due.filter(|_| first.has_run).map_or(Ok(()), |it| it.conclude(&target))?;
                if is_atomic {
                    delete_skipped(&target, &replaced_keys(target.context.task()))?;
                }
                rejects.map_or(Ok(()), |it| it.publish(progress.counts.skipped))?;
                rules.as_ref().map_or(Ok(()), |it| it.finish(store.record(), &target))?;
                store.finish().map(|()| true)
            });
            Ok((result, progress))
        });
        let attending = join_all(running.into_iter().map(|it| it.attend(attempt, &closed)));
        let (result, progress) = tokio::join!(thread, attending).0?;
        self.progress = progress;
        result
    }

    fn summary(&self) -> String {
        format!("{}; {}", self.progress.counts, self.progress.times())
    }

    fn completed(&self) -> AttemptResult {
        let outputs = self.progress.counts.named().map(|(name, count)| (name, count.to_string()));
        AttemptResult::completed(outputs.into_iter().collect()).with_message(self.summary())
    }
}
