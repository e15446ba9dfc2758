//! One attempt at a `sql` task: its tries, and what its commit record says between them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rowcall_common::Params;
use rowcall_common::retry::Backoff;
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use rowcall_datasource::{Classify, CommitKey, CommitState, Error, Fence, Fencing};
use rowcall_datasource::{Session, with_notices};
use tokio::time::sleep;

use super::Sql;
use crate::attempt::{Attempt, AttemptResult};
use crate::kinds::fencing::{self, RaiseError, RecordLoss};
use crate::kinds::{ServerContext, TaskKind};

/// How often one attempt starts over after a cut connection or a deadlock.
const TRIES: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A task is quick if this many of it would fit into a lease.
const QUICK_TASKS_PER_LEASE: u32 = 10;

impl TaskKind for Sql {
    fn effect(&self) -> Effect {
        Effect::Unsettled
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        _: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let params = attempt.task.template_params();
            let mode = attempt.task.spec.mode;
            let missing = self.script.parameters().find(|name| params.look_up(name).is_none());
            let missing = missing.map(|name| missing_parameter(name, &params));
            if let (Some(message), Mode::Run) = (&missing, mode) {
                return AttemptResult::failed(Effect::None, message);
            }
            // A script that cannot write needs neither a commit record nor a turn to write.
            let only_reads = self.script.cannot_write();
            let turn = async {
                let writer = if only_reads { None } else { self.source.write_turn().await };
                (writer, self.source.session().await)
            };
            let known = if mode == Mode::Run { Effect::None } else { Effect::Unsettled };
            let Some((_writer, session)) = attempt.end.run_until_cancelled(turn).await else {
                return AttemptResult::stopped(known);
            };
            let (key, backoff) = (CommitKey::of(&attempt.task), Backoff::up_to(LONGEST_PAUSE));
            let mut run =
                SqlAttempt { sql: self, attempt, params, missing, key, session, backoff, known };
            if only_reads {
                return Box::pin(run.read_only(Effect::None))
                    .await
                    .unwrap_or_else(|error| run.lacks_tables(Effect::None, &error));
            }
            run.exactly_once().await
        })
    }
}

/// One attempt, which may take several tries.
struct SqlAttempt<'a> {
    sql: &'a Sql,
    attempt: &'a Arc<Attempt>,
    params: Params,
    /// The error message, if the task lacks one of the statements' parameters.
    missing: Option<String>,
    key: CommitKey,
    session: Session,
    backoff: Backoff,
    /// The effect to report if the commit record cannot be read.
    known: Effect,
}

enum Ending {
    WithRecord(AttemptResult),
    /// The source takes no commit record, so the task has run in a read-only transaction.
    ReadOnly(AttemptResult),
}

/// Why a try did not complete.
enum TryError {
    Ended,
    Failed(Error),
}

impl TryError {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Failed(error) if error.is_transient_for_writes())
    }

    fn ending(&self, effect: Effect) -> AttemptResult {
        match self {
            Self::Ended => AttemptResult::stopped(effect),
            Self::Failed(error) => AttemptResult::failed(effect, error),
        }
    }

    /// The ending when the commit record says that statements have committed by themselves.
    fn partial_ending(this: Option<&Self>) -> AttemptResult {
        const PARTIAL: &str = "statements that commit by themselves may have taken effect";
        let lost = AttemptResult::new(Outcome::Lost, Effect::Possible);
        match this {
            None => {
                lost.with_message(format!("an earlier attempt was interrupted, and its {PARTIAL}"))
            }
            Some(Self::Ended) => lost.with_message(format!("it was ended, and {PARTIAL}")),
            Some(cut @ Self::Failed(error)) if cut.is_transient() => {
                lost.with_message(format!("{error}; {PARTIAL}"))
            }
            Some(Self::Failed(error)) => {
                AttemptResult::failed(Effect::Possible, format!("{error}; {PARTIAL}"))
            }
        }
    }
}

impl SqlAttempt<'_> {
    async fn exactly_once(&mut self) -> AttemptResult {
        let (sql, attempt, start) = (self.sql, self.attempt, Instant::now());
        let ending = match self.first_try().await {
            Ok(Some(outputs)) => AttemptResult::completed(outputs),
            // Boxed, because every task carries the future's size.
            unfinished => match Box::pin(self.fenced_tries(unfinished.err())).await {
                Ending::WithRecord(ending) => ending,
                Ending::ReadOnly(ending) => {
                    sql.is_quick.store(false, Relaxed);
                    return ending;
                }
            },
        };
        let has_completed = ending.outcome == Outcome::Completed;
        let was_quick = start.elapsed() * QUICK_TASKS_PER_LEASE < attempt.membership.server.lease;
        sql.is_quick.store(has_completed && was_quick, Relaxed);
        // A job's listener can still fail the attempt. The next must then find the record `done`.
        if has_completed {
            attempt.note_commits(1);
        }
        AttemptResult { source: Some(sql.source.name().clone()), ..ending }
    }

    /// Tries the task with one commit, if it is new work. `None` means that nothing has been done.
    async fn first_try(&mut self) -> Result<Option<Params>, TryError> {
        let (sql, attempt, spec) = (self.sql, self.attempt, &self.attempt.task.spec);
        let is_new = spec.attempt == 1 && spec.mode == Mode::Run && attempt.commits() == 0;
        let holds_claim = || attempt.membership.is_confirmed() && !attempt.end.is_cancelled();
        if !is_new || self.missing.is_some() || !sql.is_quick.load(Relaxed) || !holds_claim() {
            return Ok(None);
        }
        let fence = Fence::of_first_try(&self.key);
        let work = self.session.run_first_try(&sql.script, &self.params, &fence, &holds_claim);
        let tried = sql.watch(work, &fence, attempt).await;
        if tried.is_err() {
            self.known = Effect::Unsettled;
            Box::pin(self.cancel(&fence)).await;
        }
        self.session.abandon_work();
        tried
    }

    /// Every try, and every end but a clean commit, starts by raising the fence and reading the
    /// commit record, which alone says what has happened. `failure` is that of the first try.
    async fn fenced_tries(&mut self, mut failure: Option<TryError>) -> Ending {
        let (attempt, mode) = (self.attempt, self.attempt.task.spec.mode);
        let (mut tries, mut tries_reading) = (u32::from(failure.is_some()), failure.is_none());
        let mut last_fence = None;
        Ending::WithRecord(loop {
            let in_doubt = failure.is_some();
            let may_pass =
                if tries_reading { Error::is_transient } else { Error::is_transient_for_writes };
            let (session, key, had_fence) = (&mut self.session, &self.key, last_fence.is_some());
            let raised =
                fencing::raise_despite(may_pass, session, key, attempt, in_doubt, had_fence);
            let (fence, record) = match raised.await {
                Ok(Fencing::Raised(fence, record)) => (fence, record),
                Ok(Fencing::Unavailable { has_no_record }) if !in_doubt => {
                    let is_clean = has_no_record || self.sql.script.only_queries();
                    let effect = if is_clean { Effect::None } else { self.known };
                    let ending = self.read_only(effect).await;
                    let ending = ending.unwrap_or_else(|error| self.lacks_tables(effect, &error));
                    return Ending::ReadOnly(ending);
                }
                Err(RaiseError::Failed(error)) if error.is_read_only() && tries_reading => {
                    if self.suits_replica()
                        && let Ok(ending) = self.read_only(Effect::None).await
                    {
                        return Ending::ReadOnly(ending);
                    }
                    tries_reading = false;
                    continue;
                }
                Err(RaiseError::Failed(error)) if error.is_read_only() => {
                    self.sql.source.set_writable(false);
                    break self.unraised(failure, &format!("it has stayed read-only: {error}"));
                }
                Ok(Fencing::Unavailable { .. }) => {
                    break self.unraised(failure, &"the table bt_marks can no longer be used");
                }
                Ok(Fencing::Superseded) => break fencing::superseded(),
                Ok(Fencing::Missing) => {
                    break self.lose(RecordLoss::Missing, failure, last_fence).await;
                }
                Err(RaiseError::Failed(Error::Damaged(cause))) => {
                    break self.lose(RecordLoss::Damaged(cause), failure, last_fence).await;
                }
                Err(RaiseError::Ended) => break AttemptResult::stopped(self.known),
                Err(RaiseError::Failed(error)) => break self.unraised(failure, &error),
            };
            let has_begun = match record.state {
                CommitState::Done => {
                    let damaged = |_| {
                        RecordLoss::Damaged("its outputs cannot be read".to_owned())
                            .ending(&self.sql.source, attempt)
                    };
                    break record.outputs().map_or_else(damaged, AttemptResult::completed);
                }
                _ if attempt.commits() > 0 => {
                    break RecordLoss::Behind(0).ending(&self.sql.source, attempt);
                }
                CommitState::Begun if in_doubt || mode != Mode::Run => {
                    break TryError::partial_ending(failure.as_ref());
                }
                state => state == CommitState::Begun,
            };
            match &failure {
                Some(TryError::Failed(error @ Error::RolledBack)) => {
                    break AttemptResult::failed(Effect::Possible, error);
                }
                Some(failure) if !failure.is_transient() || tries == TRIES => {
                    break failure.ending(Effect::None);
                }
                Some(_) => sleep(self.backoff.pause()).await,
                None => {}
            }
            if let Some(ending) = self.reason_not_to_start(Effect::None).await {
                break ending;
            }
            (tries, tries_reading) = (tries + 1, false);
            self.known = Effect::Unsettled;
            let Self { sql, session, params, .. } = self;
            let work = async {
                if has_begun {
                    session.reopen(&fence).await?;
                }
                session.run_script(&sql.script, params, &fence).await
            };
            match sql.watch(work, &fence, attempt).await {
                Ok(outputs) => break AttemptResult::completed(outputs),
                Err(cause) => failure = Some(cause),
            }
            self.session.abandon_work();
            last_fence = Some(fence);
        })
    }

    /// The ending when the commit record is lost, so that no fence has ended the last try.
    async fn lose(
        &mut self,
        loss: RecordLoss,
        failure: Option<TryError>,
        fence: Option<Fence>,
    ) -> AttemptResult {
        if let Some(fence) = fence {
            self.cancel(&fence).await;
        }
        let ending = loss.ending(&self.sql.source, self.attempt);
        let was_cut_off =
            failure.is_some_and(|it| matches!(it, TryError::Ended) || it.is_transient());
        if was_cut_off { AttemptResult { outcome: Outcome::Lost, ..ending } } else { ending }
    }

    /// Whether a source that is read-only may be a replica, on which this script is meant to run.
    /// If it is failing over instead, a routine might hide that its writes were refused, and a
    /// standby might not yet have an earlier attempt's commit record.
    fn suits_replica(&self) -> bool {
        let Sql { source, script, .. } = self.sql;
        let is_first = self.attempt.task.spec.mode == Mode::Run;
        !source.was_writable() && !script.calls_routine() && (is_first || script.only_queries())
    }

    fn lacks_tables(&self, effect: Effect, error: &Error) -> AttemptResult {
        let name = self.sql.source.name();
        let message = format!(
            "{error}; to write to the source {}, a task needs the table bt_marks there and the \
             right to change it: run `rowcall migrate --source {name}`",
            quoted(name)
        );
        AttemptResult::failed(effect, message)
    }

    fn unraised(&self, failure: Option<TryError>, cause: &dyn std::fmt::Display) -> AttemptResult {
        let cause = format!("the source {}: {cause}", quoted(self.sql.source.name()));
        match failure {
            None => AttemptResult::failed(self.known, cause),
            Some(TryError::Ended) => AttemptResult::stopped(self.known).with_message(cause),
            Some(TryError::Failed(error)) => {
                AttemptResult::failed(self.known, format!("{error}; then {cause}"))
            }
        }
    }

    async fn reason_not_to_start(&self, effect: Effect) -> Option<AttemptResult> {
        if self.attempt.task.spec.mode == Mode::Settle || !self.attempt.confirm_claim().await {
            return Some(AttemptResult::stopped(effect));
        }
        self.missing.as_ref().map(|message| AttemptResult::failed(effect, message))
    }

    /// Runs without a commit record. `effect` is what earlier attempts may have left. An error
    /// means that the script has tried to write.
    async fn read_only(&mut self, effect: Effect) -> Result<AttemptResult, Error> {
        let (attempt, spec) = (self.attempt, &self.attempt.task.spec);
        if spec.mode != Mode::Run {
            self.cancel(&Fence::without_record(&self.key, spec.attempt.saturating_sub(1))).await;
        }
        let fence = Fence::without_record(&self.key, spec.attempt);
        let mut tries = 0;
        loop {
            if let Some(ending) = self.reason_not_to_start(effect).await {
                return Ok(ending);
            }
            tries += 1;
            let work = self.session.run_read_only(&self.sql.script, &self.params, &fence);
            let failure = match self.sql.watch(work, &fence, attempt).await {
                Ok(outputs) => return Ok(AttemptResult::completed(outputs)),
                Err(failure) => failure,
            };
            self.session.abandon_work();
            match failure {
                TryError::Ended => self.cancel(&fence).await,
                TryError::Failed(error) if error.is_read_only() => {
                    return Err(error);
                }
                _ if failure.is_transient() && tries < TRIES => {
                    sleep(self.backoff.pause()).await;
                    continue;
                }
                TryError::Failed(_) => {}
            }
            return Ok(failure.ending(effect));
        }
    }

    async fn cancel(&mut self, fence: &Fence) {
        self.session.cancel(fence, self.attempt.membership.server.lease).await;
    }
}

impl Sql {
    /// Runs work until it ends, the attempt is ended, or its connection turns out to be dead.
    async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
        fence: &Fence,
        attempt: &Arc<Attempt>,
    ) -> Result<T, TryError> {
        let printer = attempt.clone();
        let work = with_notices(move |line| printer.print(line), work);
        let lost = self.source.until_connection_lost(fence, attempt.membership.server.lease);
        let holds_lock = self.transaction || !self.source.is_pooled();
        tokio::select! {
            biased;
            outputs = work => outputs.map_err(TryError::Failed),
            () = attempt.end.cancelled() => Err(TryError::Ended),
            error = lost, if holds_lock => Err(TryError::Failed(error)),
        }
    }
}
