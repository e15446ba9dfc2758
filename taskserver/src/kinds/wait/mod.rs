//! The kind `wait`: waits for a file, a query's first row, a time or another event, and holds no capacity.

mod arrivals;
mod event;
mod file;
mod query;
mod until;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rowcall_common::task::{Effect, Mode, Outcome};
use rowcall_common::{Params, Timestamp};
use rowcall_config::{FileError, Seconds};
use serde::Deserialize;

pub(crate) use self::arrivals::Arrivals;
use self::event::{EventConfig, OtherEvent};
pub(crate) use self::file::FileWait;
use self::query::Query;
use self::until::TimeWait;
use super::{ServerContext, TaskKind};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

/// An upload stalls for many seconds when packets are lost or its client connects again, and the
/// process that receives it is often one that Rowcall cannot see.
const DEFAULT_STABLE_FOR: Duration = Duration::from_secs(30);

/// Polling begins at this interval, which doubles as the wait grows long.
const SHORTEST_PAUSE: Duration = Duration::from_millis(125);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitConfig {
    file: Option<String>,
    done: Option<String>,
    root: Option<String>,
    location: Option<String>,
    stable_for: Option<Seconds>,
    sql: Option<String>,
    source: Option<String>,
    until: Option<toml::Value>,
    timezone: Option<String>,
    event: Option<EventConfig>,
    every: Option<Seconds>,
}

enum Wait {
    File(FileWait),
    Query(Query),
    Until(TimeWait),
    Event(OtherEvent),
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let WaitConfig {
        file,
        done,
        root,
        location,
        stable_for,
        sql,
        source,
        until,
        timezone,
        event,
        every,
    } = definition.parse()?;
    let fault = |cause: String| definition.fault(definition.span(), cause);
    // Each optional key, with the key that it needs.
    let dependent_keys = [
        ("done", done.is_some(), "file", file.is_some()),
        ("root", root.is_some(), "file", file.is_some()),
        ("location", location.is_some(), "file", file.is_some()),
        ("root", root.is_some(), "files that are in no location", location.is_none()),
        ("stable_for", stable_for.is_some(), "file", file.is_some()),
        ("source", source.is_some(), "sql", sql.is_some()),
        ("timezone", timezone.is_some(), "until", until.is_some()),
        ("every", every.is_some(), "file, sql or event", until.is_none()),
    ];
    let every = every.map(|it| it.0.max(Duration::from_millis(10)));
    let path = |path: &str| {
        if path.ends_with('/') {
            let cause = format!("{path} is a folder; name a file in it, or all of them as {path}*");
            return Err(fault(cause));
        }
        Ok(Arc::new(definition.path(path, root.as_deref(), location.as_deref())?.without_waiting()))
    };
    let default_stable_for = if done.is_some() { Duration::ZERO } else { DEFAULT_STABLE_FOR };
    let wait = match (file, sql, until, event) {
        (Some(file), None, None, None) => Wait::File(FileWait {
            path: path(&file)?,
            done: done.as_deref().map(path).transpose()?,
            stable_for: stable_for.map_or(default_stable_for, |it| it.0),
            every,
        }),
        (None, Some(sql), None, None) => {
            Wait::Query(Query::new(definition, source.as_deref(), &sql, every).map_err(fault)?)
        }
        (None, None, Some(until), None) => {
            Wait::Until(TimeWait::new(&until, timezone.as_deref()).map_err(fault)?)
        }
        (None, None, None, Some(event)) => {
            Wait::Event(OtherEvent::new(event, every).map_err(fault)?)
        }
        _ => return Err(fault("give one of file, sql, until and event".to_owned())),
    };
    match dependent_keys.iter().find(|(_, is_given, _, has_owner)| *is_given && !has_owner) {
        Some((key, _, owner, _)) => Err(fault(format!("{key} goes only with {owner}"))),
        None => Ok(Arc::new(wait)),
    }
}

/// The pauses between polls.
struct PollInterval {
    start: Instant,
    every: Option<Duration>,
}

impl PollInterval {
    fn new(every: Option<Duration>) -> Self {
        Self { start: Instant::now(), every }
    }

    /// The pause ends on a multiple of the interval, so thousands of waits wake their thread once.
    fn pause(&self) -> Duration {
        let eighths = (self.start.elapsed().as_secs() + 1).next_power_of_two().min(1 << 16) as u32;
        let interval = self.every.unwrap_or((SHORTEST_PAUSE * eighths).min(LONGEST_PAUSE));
        let past = Timestamp::on_this_host().0.rem_euclid(interval.as_micros() as i64);
        interval - Duration::from_micros(past as u64)
    }
}

impl Wait {
    fn describe(&self, params: &Params) -> Result<String, String> {
        Ok(match self {
            Self::File(file) => file.describe(params)?,
            Self::Query(query) => query.describe(params)?,
            Self::Until(until) => until.instant(params)?.to_string(),
            Self::Event(event) => event.fill(params)?.to_string(),
        })
    }
}

impl TaskKind for Wait {
    fn effect(&self) -> Effect {
        Effect::None
    }

    fn only_waits(&self) -> bool {
        true
    }

    fn as_file_wait(&self) -> Option<&FileWait> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            if attempt.task.spec.mode == Mode::Settle {
                return AttemptResult::stopped(Effect::None);
            }
            let params = attempt.task.template_params();
            let waiting = match self.describe(&params) {
                Ok(what) => format!("waiting for {what}"),
                Err(cause) => return AttemptResult::failed(Effect::None, cause),
            };
            attempt.print(&format!("{waiting}\n"));
            let mut session = None;
            let arrival: BoxFuture<'_, _> = match self {
                Self::File(file) => Box::pin(file.wait(&params, attempt, host)),
                Self::Query(query) => Box::pin(query.wait(&params, attempt, &mut session)),
                Self::Until(until) => Box::pin(until.wait(&params, &host.clock)),
                Self::Event(event) => Box::pin(event.wait(&params, attempt, host)),
            };
            let outcome = tokio::select! {
                biased;
                () = attempt.end.cancelled() => Outcome::Stopped,
                () = attempt.paused() => Outcome::Paused,
                arrived = arrival => {
                    return arrived.map_or_else(|cause| AttemptResult::failed(Effect::None, cause), AttemptResult::completed);
                }
            };
            if let (Self::Query(query), Some(session)) = (self, session) {
                Box::pin(query.cancel(*session, attempt)).await;
            }
            AttemptResult::new(outcome, Effect::None)
                .with_message(format!("it was still {waiting}"))
        })
    }
}
