//! Following an event to its end, with its progress on stderr.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::Term;
use indicatif::{ProgressBar, ProgressStyle};
use rowcall_client::Client;
use rowcall_client::inspect::{self, EventView, NodeView};
use rowcall_client::polling::{EndPacer, pause_after_error};
use rowcall_common::retry::Outage;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Text, Timestamp};
use rowcall_store::{Error, Store};

use super::nodes::{progress_bars, tree};
use super::status::{self, describe_steps, next_steps};
use crate::terminal::{PROGRESS, elapsed, inline, note};

const FRAME: Duration = Duration::from_millis(100);

/// Reading a large event's state must not take more than about a tenth of the time.
const REST_PER_READ: u32 = 10;

/// A wait is shown once it has lasted this long.
const SHOW_WAIT_AFTER: Duration = Duration::from_secs(1);

/// In plain lines, counts and bars are printed this often.
const COUNTS_PERIOD: Duration = Duration::from_secs(10);

pub struct Watch<'a> {
    eventid: &'a str,
    store: Store,
    display: Display,
    waits: Waits,
}

enum Display {
    Live(ProgressBar),
    Plain(PlainLines),
}

impl<'a> Watch<'a> {
    pub fn new(client: &Client, eventid: &'a str) -> Self {
        let display = if PROGRESS.is_hidden() {
            Display::Plain(PlainLines::default())
        } else {
            let style = ProgressStyle::with_template("{msg}").expect("a valid template");
            Display::Live(PROGRESS.add(ProgressBar::no_length().with_style(style)))
        };
        Self { eventid, store: client.database.store(), display, waits: Waits::default() }
    }

    /// Keeps waiting through an outage of the database. It is safe to cancel.
    pub async fn until_ended(&mut self) -> Result<()> {
        let (mut pacer, mut outage) = (EndPacer::new(&self.store), Outage::of("reading the event"));
        let mut next_frame = Instant::now() + FRAME;
        loop {
            pacer.pause().await;
            match self.poll(&mut next_frame).await {
                Ok(Some(true)) => return Ok(()),
                Ok(Some(false)) => outage.succeeded(),
                Ok(None) => bail!("event {} has been deleted", quoted(self.eventid)),
                Err(error) if error.is_unreadable() => return Err(error.into()),
                Err(error) => pause_after_error(&mut outage, error).await,
            }
        }
    }

    /// Returns whether the event has ended, or `None` if it is gone.
    async fn poll(&mut self, next_frame: &mut Instant) -> Result<Option<bool>, Error> {
        if self.store.event_status(self.eventid).await?.is_some_and(EventStatus::has_ended) {
            return Ok(Some(true));
        }
        let asked = Instant::now();
        if asked >= *next_frame {
            let Some(view) = inspect::find_event(&mut self.store, self.eventid, &[]).await? else {
                return Ok(None);
            };
            let bars = progress_bars(&inspect::progress(&mut self.store, &view).await?);
            self.show(view, bars);
            *next_frame = Instant::now() + FRAME.max(asked.elapsed() * REST_PER_READ);
        }
        Ok(Some(false))
    }

    fn show(&mut self, mut view: EventView, bars: Vec<String>) {
        let now = self.store.database().clock().now();
        let news = self.waits.keep_lasting(&mut view);
        let advice = describe_steps(&next_steps(&view)).filter(|_| view.endtime.is_none());
        match &mut self.display {
            Display::Live(bar) => {
                bar.set_message(frame(&view, tree(&view.nodes, now), bars, advice))
            }
            Display::Plain(plain) => {
                let mut changes = Vec::new();
                plain.add_changes(&view.nodes, now, &mut changes);
                plain.print([changes, news].concat(), advice, bars);
            }
        }
    }

    /// Ends the display, and returns the event's report and the exit code for its status.
    pub async fn conclude(mut self, json: bool) -> Result<(String, ExitCode)> {
        let view = inspect::event(&mut self.store, self.eventid, &[]).await?;
        match &self.display {
            Display::Live(bar) => bar.finish_and_clear(),
            Display::Plain(_) => self.show(view.clone(), Vec::new()),
        }
        let completed = view.status == Some(EventStatus::Completed);
        let report = status::report(&mut self.store, view, json).await?;
        Ok((report, if completed { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
    }
}

/// Fits the display to the screen. If the tree is too tall, it shows the part that is running.
fn frame(
    view: &EventView,
    mut tree: Vec<String>,
    mut below: Vec<String>,
    advice: Option<String>,
) -> String {
    let (height, width) = Term::stderr().size();
    below.truncate(usize::from(height) / 2);
    below.extend(view.waiting.iter().map(|why| inline(why).into_owned()));
    below.extend(advice.iter().flat_map(|advice| advice.lines().map(str::to_owned)));
    let room = usize::from(height).saturating_sub(below.len() + 2).max(1);
    let running = tree.iter().position(|line| line.contains(NodeStatus::Running.as_str()));
    tree.drain(..running.unwrap_or(0).min(tree.len().saturating_sub(room)));
    tree.truncate(room);
    let fit = |line| console::truncate_str(line, usize::from(width).saturating_sub(1), "…");
    tree.iter().chain(&below).map(|line| fit(line)).collect::<Vec<_>>().join("\n")
}

/// The current reasons to wait, each with its start and whether it has been shown. Most last only
/// a moment, such as until the controller's next tick, and would flicker if they were shown.
#[derive(Default)]
struct Waits(HashMap<String, (Instant, bool)>);

impl Waits {
    /// Removes recent reasons from the view, and returns those that are shown for the first time.
    fn keep_lasting(&mut self, view: &mut EventView) -> Vec<String> {
        let (earlier, mut news) = (std::mem::take(&mut self.0), Vec::new());
        let mut track = |subject: &str, waiting: &mut Option<String>| {
            let Some(why) = waiting else { return };
            let line = inline(&format!("{subject}: {why}")).into_owned();
            let (since, shown) = earlier.get(&line).copied().unwrap_or((Instant::now(), false));
            let is_lasting = since.elapsed() >= SHOW_WAIT_AFTER;
            news.extend((is_lasting && !shown).then(|| line.clone()));
            waiting.take_if(|_| !is_lasting);
            self.0.insert(line, (since, is_lasting));
        };
        track("The event waits", &mut view.waiting);
        let mut nodes: Vec<_> = view.nodes.iter_mut().collect();
        while let Some(NodeView { path, status, waiting, branches, .. }) = nodes.pop() {
            if status.is_some() {
                track(path, waiting);
            }
            nodes.extend(branches.iter_mut().flat_map(|branch| &mut branch.nodes));
        }
        news
    }
}

/// Progress for a file or a pipe: a line for each change.
#[derive(Default)]
struct PlainLines {
    /// For each node, the status and counts in its last line, and when that was printed.
    printed: HashMap<Text, (NodeStatus, String, Instant)>,
    advice: Option<String>,
    /// When chunk tasks' bars are next printed.
    bars_due: Option<Instant>,
}

impl PlainLines {
    /// Prints the lines, the advice if it has changed, and the bars if they are due.
    fn print(&mut self, mut lines: Vec<String>, advice: Option<String>, bars: Vec<String>) {
        if advice != self.advice {
            self.advice = advice;
            lines.extend(self.advice.clone());
        }
        let now = Instant::now();
        if !bars.is_empty() && *self.bars_due.get_or_insert(now + SHOW_WAIT_AFTER) <= now {
            self.bars_due = Some(now + COUNTS_PERIOD);
            lines.extend(bars);
        }
        if !lines.is_empty() {
            note(lines.join("\n"));
        }
    }

    /// A split sub-map shows only its counts, since it may have a million branches.
    fn add_changes(&mut self, nodes: &[NodeView], now: Timestamp, lines: &mut Vec<String>) {
        for node in nodes {
            let Some(status) = node.status else { continue };
            let counts = node.counts();
            let is_news = self.printed.get(&node.path).is_none_or(|(was, counted, when)| {
                *was != status || (*counted != counts && when.elapsed() >= COUNTS_PERIOD)
            });
            if is_news {
                let took = node
                    .endtime
                    .map(|_| format!("in {}", elapsed(node.starttime, node.endtime, now)));
                let words = [Some(node.status_name()), Some(&counts), took.as_deref()];
                let words: Vec<_> =
                    words.into_iter().flatten().filter(|it| !it.is_empty()).collect();
                let why = node.cause().map(|it| format!(": {it}")).unwrap_or_default();
                lines.push(inline(&format!("{} {}{why}", node.path, words.join(" "))).into_owned());
                self.printed.insert(node.path.clone(), (status, counts, Instant::now()));
            }
            for branch in node.branches.iter().filter(|_| !node.split) {
                self.add_changes(&branch.nodes, now, lines);
            }
        }
    }
}
