//! `rowcall logs`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rowcall_common::{Text, Timestamp, path};
use rowcall_controller::inspect;
use rowcall_store::{Attempt as Ending, AttemptFilter, LogEntry, LogKey, Store};
use serde_json::json;

use crate::arguments::Logs;
use crate::project::{Project, Usage, no_such_event};
use crate::terminal::{self, block, inline, note, print, print_line};
use crate::waiting::Outage;

const POLL: Duration = Duration::from_millis(250);

/// A log commits later than the time that it carries. The last pass reads all, whatever their time.
const COMMIT_DELAY: Duration = Duration::from_secs(30);

const LOGS_PER_QUERY: usize = 64;

/// A task's path, its execution and its attempt.
type Attempt = (String, u32, u32);

pub async fn logs(project: &Project, options: &Logs) -> Result<()> {
    let mut store = project.open().await?;
    if store.event(&options.eventid).await?.is_none()
        && store.head(&options.eventid).await?.is_none()
    {
        return Err(no_such_event(&mut store, &options.eventid).await);
    }
    let steps = options.path.as_deref().map(path::parse_typed).transpose().map_err(Usage)?;
    let mut printer = Printer {
        steps: steps.unwrap_or_default(),
        json: options.format.json,
        printed: HashMap::new(),
        current: None,
        mid_line: false,
        since: Timestamp(0),
    };
    let mut outage = Outage::default();
    while options.follow && !terminal::reader_has_left() {
        match printer.follow(&mut store, &options.eventid).await {
            Ok(true) => break,
            Ok(false) => outage.end(),
            Err(error) => outage.ride(error.downcast()?).await,
        }
        tokio::time::sleep(POLL).await;
    }
    printer.finish(&mut store, &options.eventid).await
}

struct Printer {
    /// Only logs at or below this path are printed.
    steps: Vec<path::Step>,
    json: bool,
    /// How much of each log has been printed.
    printed: HashMap<LogKey, u64>,
    /// The attempt whose heading was the last.
    current: Option<Attempt>,
    mid_line: bool,
    since: Timestamp,
}

impl Printer {
    /// Prints what is new, unless the event has ended, which it returns.
    async fn follow(&mut self, store: &mut Store, eventid: &str) -> Result<bool> {
        let Some(head) = store.head(eventid).await? else {
            return Ok(store.event(eventid).await?.is_none());
        };
        if head.summary.is_none_or(|summary| summary.status.has_ended()) {
            return Ok(true);
        }
        let now = store.read_clock().await?;
        self.catch_up(store, head.run, &mut HashMap::new()).await?;
        self.since = Timestamp(now.0 - COMMIT_DELAY.as_micros() as i64);
        Ok(false)
    }

    /// Prints all that is left, and how each attempt that did not complete has ended.
    async fn finish(&mut self, store: &mut Store, eventid: &str) -> Result<()> {
        let Some(head) = store.head(eventid).await? else {
            note("The event has not started.");
            return Ok(());
        };
        let name = |it: &Ending| (it.target(), it.execution, it.attempt);
        let filter = AttemptFilter { at: self.steps.clone(), bad_only: true };
        let mut bad = store.find_attempts(head.run, &filter, None, usize::MAX, None).await?.items;
        bad.reverse();
        bad.sort_by_key(|attempt| attempt.end);
        let mut endings = bad.iter().map(|attempt| (name(attempt), attempt)).collect();
        self.since = Timestamp(0);
        self.catch_up(store, head.run, &mut endings).await?;
        for attempt in bad.iter().filter(|attempt| endings.contains_key(&name(attempt))) {
            self.print(name(attempt), "", Some(attempt))?;
        }
        if self.current.is_none() {
            let plan = inspect::event(store, eventid).await?.and_then(|view| view.plan);
            plan.map_or(Ok(()), |plan| plan.check_path(&self.steps)).map_err(|it| anyhow!(it))?;
            let place = if self.steps.is_empty() { "of this event" } else { "at this path" };
            note(format!("No task {place} has printed anything."));
        }
        print(if self.mid_line { "\n" } else { "" })
    }

    async fn catch_up(
        &mut self,
        store: &mut Store,
        run: i64,
        endings: &mut HashMap<Attempt, &Ending>,
    ) -> Result<()> {
        let task = |entry: &LogEntry| path::of_task(&entry.path, entry.splitkey.as_deref());
        let prefix = self.steps.first().map_or("", |step| &step.key);
        let mut entries = store.log_entries(run, prefix, self.since).await?;
        entries.retain(|it| {
            self.printed.get(&it.key) < Some(&it.size) && path::covers(&self.steps, &task(it))
        });
        let order = |it: &LogEntry| -> (_, _, Text, _) {
            (it.time, it.key.attempt, it.path.clone(), it.splitkey.clone())
        };
        entries.sort_by_cached_key(order);
        for entries in entries.chunks(LOGS_PER_QUERY).take_while(|_| !terminal::reader_has_left()) {
            let keys: Vec<_> = entries.iter().map(|entry| entry.key).collect();
            let texts: HashMap<_, _> = store.log_texts(run, &keys).await?.into_iter().collect();
            for (entry, log) in entries.iter().filter_map(|it| Some((it, texts.get(&it.key)?))) {
                let from = self.printed.insert(entry.key, log.size).unwrap_or(0);
                let attempt = (task(entry), entry.key.execution, entry.key.attempt);
                let ending = endings.remove(&attempt);
                self.print(attempt, &log.text_from(from), ending)?;
            }
        }
        Ok(())
    }

    fn print(&mut self, attempt: Attempt, text: &str, ending: Option<&Ending>) -> Result<()> {
        let is_new = self.current.as_ref() != Some(&attempt);
        let (task, execution, number) = self.current.insert(attempt);
        if self.json {
            return print_line(json!({
                "path": task, "execution": execution, "attempt": number, "text": text,
                "status": ending.map(|it| &it.status), "message": ending.map(|it| &it.message),
            }));
        }
        let mut lines = String::new();
        if is_new {
            let again = if *execution > 1 { format!(", execution {execution}") } else { "".into() };
            let heading = format!("==> {}, attempt {number}{again} <==", inline(task));
            let fresh_line = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
            lines = format!("{fresh_line}{}\n", console::style(heading).bold());
        }
        lines += &block(text);
        if !lines.is_empty() {
            self.mid_line = !lines.ends_with('\n');
        }
        if let Some(Ending { status, server, message, .. }) = ending {
            lines += if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
            let (server, message) =
                (inline(server), inline(message.as_deref().unwrap_or_default()));
            lines += &format!("--> {} on {server}: {message}\n", terminal::status(status.as_str()));
        }
        print(&lines)
    }
}
