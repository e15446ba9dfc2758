//! Reading and following what an event's tasks print.

use std::collections::HashMap;
use std::time::Duration;

use rowcall_common::retry::Outage;
use rowcall_common::{Timestamp, path};
use rowcall_store::{AttemptFilter, FinishedAttempt, LogKey, LogRow, Store};

use crate::polling::pause_after_error;
use crate::{Cause, Client, Error, Result, inspect};

const POLL: Duration = Duration::from_millis(250);

/// A log may commit this long after the time that it carries. The last pass reads all logs anyway.
const COMMIT_DELAY: Duration = Duration::from_secs(30);

const LOGS_PER_QUERY: usize = 64;

/// A task's path, its execution and its attempt.
pub type AttemptId = (String, u32, u32);

/// How much of the logs to read.
#[derive(Clone, Copy, PartialEq)]
pub enum LogExtent {
    /// What the database has now: the start and the end of each.
    Stored,
    /// The same, and what comes until the event ends.
    Followed,
    /// All of each, which for a long one is in a file.
    Whole,
}

pub trait LogSink {
    /// Takes more of an attempt's output. `failure` comes with the last of one that did not complete.
    fn write(
        &mut self,
        id: AttemptId,
        text: &str,
        failure: Option<&FinishedAttempt>,
    ) -> Result<(), Cause>;

    /// Whether nobody wants any more.
    fn is_closed(&self) -> bool;
}

impl Client {
    /// Passes on the output of the tasks at or below `path`. Returns `false` if the event has not
    /// started.
    pub async fn read_logs(
        &self,
        eventid: &str,
        path: Option<&str>,
        extent: LogExtent,
        sink: &mut impl LogSink,
    ) -> Result<bool> {
        let mut store = self.open().await?;
        inspect::event_head(&mut store, eventid).await?;
        let steps = path.map_or(Ok(Vec::new()), path::parse_typed).map_err(Error::Usage)?;
        let (whole_from, follow) =
            ((extent == LogExtent::Whole).then_some(self), extent == LogExtent::Followed);
        let (sizes, unreadable) = (HashMap::new(), None);
        let mut reader = LogReader { store, eventid, steps, sink, sizes, whole_from, unreadable };
        let (mut since, mut outage) = (Timestamp(0), Outage::of("reading the logs"));
        while follow && !reader.sink.is_closed() {
            match reader.poll(&mut since).await {
                Ok(true) => break,
                Ok(false) => outage.succeeded(),
                Err(Error::Database(error)) => pause_after_error(&mut outage, error).await,
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL).await;
        }
        reader.finish().await
    }
}

struct LogReader<'a, S> {
    store: Store,
    eventid: &'a str,
    steps: Vec<path::Step>,
    sink: &'a mut S,
    /// How many bytes of each log have been passed on.
    sizes: HashMap<LogKey, u64>,
    /// It is set if long logs are read from their files.
    whole_from: Option<&'a Client>,
    /// Why one of those could not be, which is told after all else.
    unreadable: Option<Error>,
}

fn write_error(error: Cause) -> Error {
    Error::other("cannot show the logs", error)
}

impl<S: LogSink> LogReader<'_, S> {
    /// Returns `true` if the event has ended or is gone, and otherwise passes on what is new.
    async fn poll(&mut self, since: &mut Timestamp) -> Result<bool> {
        let Some(head) = self.store.head(self.eventid).await? else {
            return Ok(self.store.event(self.eventid).await?.is_none());
        };
        if head.summary.is_none_or(|summary| summary.status.has_ended()) {
            return Ok(true);
        }
        let now = self.store.read_clock().await?;
        self.catch_up(head.run, *since, &mut HashMap::new()).await?;
        *since = now - COMMIT_DELAY;
        Ok(false)
    }

    /// Passes on all that is left, and each attempt that did not complete.
    async fn finish(mut self) -> Result<bool> {
        let Some(head) = self.store.head(self.eventid).await? else { return Ok(false) };
        let id = |it: &FinishedAttempt| (it.target(), it.execution, it.attempt);
        let filter = AttemptFilter { at: self.steps.clone(), bad_only: true };
        let mut failed =
            self.store.find_attempts(head.run, &filter, None, usize::MAX, None).await?.items;
        failed.reverse();
        failed.sort_by_key(|attempt| attempt.end);
        let mut unreported = failed.iter().map(|attempt| (id(attempt), attempt)).collect();
        self.catch_up(head.run, Timestamp(0), &mut unreported).await?;
        for attempt in failed.iter().filter(|attempt| unreported.contains_key(&id(attempt))) {
            self.sink.write(id(attempt), "", Some(attempt)).map_err(write_error)?;
        }
        if self.sizes.is_empty() && failed.is_empty() {
            let plan = inspect::event(&mut self.store, self.eventid, &[]).await?.plan;
            plan.map_or(Ok(()), |plan| plan.check_path(&self.steps)).map_err(Error::NotFound)?;
        }
        self.unreadable.map_or(Ok(true), Err)
    }

    async fn catch_up(
        &mut self,
        run: i64,
        since: Timestamp,
        failures: &mut HashMap<AttemptId, &FinishedAttempt>,
    ) -> Result<()> {
        let Self { store, steps, sink, sizes, whole_from, unreadable, .. } = self;
        let task = |entry: &LogRow| path::of_task(&entry.path, entry.splitkey.as_deref());
        let mut entries =
            store.log_entries(run, steps.first().map_or("", |it| &it.key), since).await?;
        entries.retain(|it| sizes.get(&it.key) < Some(&it.size) && path::covers(steps, &task(it)));
        entries.sort_by_cached_key(|it| {
            (it.time, it.key.attempt, it.path.clone(), it.splitkey.clone())
        });
        for entries in entries.chunks(LOGS_PER_QUERY) {
            if sink.is_closed() {
                break;
            }
            let keys: Vec<_> = entries.iter().map(|entry| entry.key).collect();
            let texts: HashMap<_, _> = store.log_texts(run, &keys).await?.into_iter().collect();
            for (entry, log) in entries.iter().filter_map(|it| Some((it, texts.get(&it.key)?))) {
                let from = sizes.insert(entry.key, log.size).unwrap_or(0);
                let id = (task(entry), entry.key.execution, entry.key.attempt);
                let failure = failures.remove(&id);
                let whole =
                    whole_from.filter(|_| log.whole.is_some()).map(|it| it.whole_log(log.clone()));
                let Some(pieces) =
                    whole.and_then(|it| it.map_err(|error| *unreadable = Some(error)).ok())
                else {
                    sink.write(id, &log.text_from(from), failure).map_err(write_error)?;
                    continue;
                };
                for piece in pieces {
                    let piece =
                        piece.map_err(|error| Error::other("cannot read a whole log", error))?;
                    sink.write(id.clone(), &piece, None).map_err(write_error)?;
                    if sink.is_closed() {
                        break;
                    }
                }
                failure.map_or(Ok(()), |it| sink.write(id, "", Some(it))).map_err(write_error)?;
            }
        }
        Ok(())
    }
}
