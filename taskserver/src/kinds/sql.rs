//! `sql`: statements that take effect exactly once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rowcall_common::Params;
use rowcall_common::retry::Backoff;
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use rowcall_config::FileError;
use rowcall_datasource::{Classify, CommitKey, CommitState, DataSource, Error, Fence, Fencing};
use rowcall_datasource::{Script, Session, with_notices};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use tokio::time::sleep;
use toml::Spanned;

use super::fencing::{self, RaiseError, RecordLoss};
use super::{ServerContext, TaskKind};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

/// How often one attempt starts over after a cut connection or a deadlock.
const TRIES: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SqlConfig {
    source: Option<Spanned<String>>,
    sql: Spanned<Statements>,
    transaction: Option<bool>,
}

enum Statements {
    Text(String),
    List(Vec<Spanned<String>>),
}

impl<'de> Deserialize<'de> for Statements {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrList;

        impl<'de> Visitor<'de> for TextOrList {
            type Value = Statements;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("SQL, or a list of statements")
            }

            fn visit_str<E: de::Error>(self, sql: &str) -> Result<Statements, E> {
                Ok(Statements::Text(sql.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Statements, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Statements::List)
            }
        }

        deserializer.deserialize_any(TextOrList)
    }
}

struct Sql {
    source: Arc<DataSource>,
    script: Script,
    transaction: bool,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let config: SqlConfig = definition.parse()?;
    let name = config.source.unwrap_or_else(|| Spanned::new(definition.span(), "default".into()));
    let source = definition.sources.get(name.get_ref());
    let source = source.map_err(|error| definition.fault(name.span(), error))?.clone();
    let (at, transaction) = (config.sql.span(), config.transaction.unwrap_or(true));
    let (texts, is_list) = match config.sql.into_inner() {
        Statements::Text(sql) => (vec![Spanned::new(at.clone(), sql)], false),
        Statements::List(list) if list.is_empty() => {
            return Err(definition.fault(at, "the list holds no statement"));
        }
        Statements::List(list) => (list, true),
    };
    let mut script = source.script(transaction);
    for text in texts {
        script.add(text.get_ref(), is_list).map_err(|error| {
            // Counted from the end, because TOML drops a line break after the opening quotes.
            let lines_after = text.get_ref().matches('\n').count() - error.line;
            let spelt = &definition.document.text[text.span()];
            let line = spelt.rmatch_indices('\n').nth(lines_after).map_or(0, |(at, _)| at + 1);
            definition.fault(text.span().start + line..text.span().end, error.cause)
        })?;
    }
    if source.is_pooled() && script.needs_own_session() {
        let cause = "behind a pooler, SET outside a transaction would reach other clients and \
                     not this task; name a source that connects directly";
        return Err(definition.fault(at, cause));
    }
    Ok(Arc::new(Sql { source, script, transaction }))
}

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
                return run
                    .read_only(Effect::None)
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
    /// Every try, and every end but a clean commit, starts by raising the fence and reading the
    /// commit record, which alone says what has happened.
    async fn exactly_once(&mut self) -> AttemptResult {
        let (attempt, mode) = (self.attempt, self.attempt.task.spec.mode);
        let mut failure: Option<TryError> = None;
        let (mut tries, mut tries_reading, mut last_fence) = (0, true, None);
        let ending = loop {
            let in_doubt = failure.is_some();
            let may_pass =
                if tries_reading { Error::is_transient } else { Error::is_transient_for_writes };
            let raised =
                fencing::raise_despite(may_pass, &mut self.session, &self.key, attempt, in_doubt);
            let (fence, record) = match raised.await {
                Ok(Fencing::Raised(fence, record)) => (fence, record),
                Ok(Fencing::Unavailable { has_no_record }) if !in_doubt => {
                    let is_clean = has_no_record || self.sql.script.only_queries();
                    let effect = if is_clean { Effect::None } else { self.known };
                    let ending = self.read_only(effect).await;
                    return ending.unwrap_or_else(|error| self.lacks_tables(effect, &error));
                }
                Err(RaiseError::Failed(error)) if error.is_read_only() && tries_reading => {
                    if self.suits_replica()
                        && let Ok(ending) = self.read_only(Effect::None).await
                    {
                        return ending;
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
        };
        // A job's listener can still fail the attempt. The next must then find the record `done`.
        if ending.outcome == Outcome::Completed {
            attempt.note_commits(1);
        }
        AttemptResult { source: Some(self.sql.source.name().clone()), ..ending }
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
    async fn watch(
        &self,
        work: impl Future<Output = Result<Params, Error>>,
        fence: &Fence,
        attempt: &Arc<Attempt>,
    ) -> Result<Params, TryError> {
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
