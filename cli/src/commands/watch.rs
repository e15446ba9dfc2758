//! Following an event to its end, with its progress on stderr.

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use console::Term;
use indicatif::{ProgressBar, ProgressStyle};
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Text, Timestamp};
use rowcall_controller::inspect::{self, EventView, NodeView};
use rowcall_store::{Error, Store};

use super::nodes::{time_taken, tree};
use super::progress;
use super::status::{self, describe_steps, next_steps};
use crate::project::Project;
use crate::terminal::{PROGRESS, inline, note};
use crate::waiting::{Outage, pause};

const FRAME: Duration = Duration::from_millis(100);

/// Reading a large event's state must not take more than about a tenth of the time.
const REST_PER_READ: u32 = 10;

/// A wait is shown once it has lasted this long.
const LASTING: Duration = Duration::from_secs(1);

/// In plain lines, a split's tally is told this often.
const TALLY_PERIOD: Duration = Duration::from_secs(10);

pub struct Watch<'a> {
    project: &'a Project,
    eventid: &'a str,
    store: Store,
    display: Display,
    waits: Waits,
}

enum Display {
    Live(ProgressBar),
    Plain(Lines),
}

impl<'a> Watch<'a> {
    pub fn new(project: &'a Project, eventid: &'a str) -> Self {
        let display = if PROGRESS.is_hidden() {
            Display::Plain(Lines::default())
        } else {
            let style = ProgressStyle::with_template("{msg}").expect("a valid template");
            Display::Live(PROGRESS.add(ProgressBar::no_length().with_style(style)))
        };
        Self { project, eventid, store: project.database.store(), display, waits: Waits::default() }
    }

    /// It rides out an outage of the database, and is safe to cancel.
    pub async fn until_ended(&mut self) -> Result<()> {
        let (start, mut outage) = (Instant::now(), Outage::default());
        let mut next_frame = start + FRAME;
        loop {
            pause(start).await;
            match self.poll(&mut next_frame).await {
                Ok(Some(true)) => return Ok(()),
                Ok(Some(false)) => outage.end(),
                Ok(None) => bail!("event {} has been deleted", quoted(self.eventid)),
                Err(error) if error.is_unreadable() => return Err(error.into()),
                Err(error) => outage.ride(error).await,
            }
        }
    }

    /// Whether the event has ended, or `None` if it is gone.
    async fn poll(&mut self, next_frame: &mut Instant) -> Result<Option<bool>, Error> {
        if self.store.event_status(self.eventid).await?.is_some_and(EventStatus::has_ended) {
            return Ok(Some(true));
        }
        let asked = Instant::now();
        if asked >= *next_frame {
            let Some(view) = inspect::event(&mut self.store, self.eventid).await? else {
                return Ok(None);
            };
            let bars = progress::lines(&inspect::progress(&mut self.store, &view).await?);
            self.show(view, bars);
            *next_frame = Instant::now() + FRAME.max(asked.elapsed() * REST_PER_READ);
        }
        Ok(Some(false))
    }

    fn show(&mut self, mut view: EventView, bars: Vec<String>) {
        let now = self.project.database.clock().now();
        let news = self.waits.keep_lasting(&mut view);
        let advice =
            describe_steps(&next_steps(self.project, &view)).filter(|_| view.end.is_none());
        match &mut self.display {
            Display::Live(bar) => {
                bar.set_message(frame(&view, tree(&view.nodes, now), bars, advice))
            }
            Display::Plain(lines) => {
                lines.tell(&view, news, advice, now);
                lines.tell_bars(&bars);
            }
        }
    }

    /// Ends the display, and returns the event's report and the exit code that its status earns.
    pub async fn conclude(mut self, json: bool) -> Result<(String, ExitCode)> {
        let view = status::view(&mut self.store, self.eventid).await?;
        match &self.display {
            Display::Live(bar) => bar.finish_and_clear(),
            Display::Plain(_) => self.show(view.clone(), Vec::new()),
        }
        let report = status::report(self.project, &mut self.store, &view, json).await?;
        let completed = view.status == Some(EventStatus::Completed);
        Ok((report, if completed { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
    }
}

/// What fits on the screen. Of a tree that is too tall, the part that is at work is shown.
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
    let at_work = tree.iter().position(|line| line.contains(NodeStatus::Running.as_str()));
    tree.drain(..at_work.unwrap_or(0).min(tree.len().saturating_sub(room)));
    tree.truncate(room);
    let fit = |line| console::truncate_str(line, usize::from(width).saturating_sub(1), "…");
    tree.iter().chain(&below).map(|line| fit(line)).collect::<Vec<_>>().join("\n")
}

/// The reasons to wait that stand: since when, and whether they have been shown. Most pass in a
/// moment, as between a task's report and the controller's next tick, and would only flicker.
#[derive(Default)]
struct Waits(HashMap<String, (Instant, bool)>);

impl Waits {
    /// Takes those that are young out of the view, and returns those that show for the first time.
    fn keep_lasting(&mut self, view: &mut EventView) -> Vec<String> {
        let (earlier, mut news) = (std::mem::take(&mut self.0), Vec::new());
        let mut judge = |subject: &str, waiting: &mut Option<String>| {
            let Some(why) = waiting else { return };
            let line = inline(&format!("{subject}: {why}")).into_owned();
            let (since, shown) = earlier.get(&line).copied().unwrap_or((Instant::now(), false));
            let is_lasting = since.elapsed() >= LASTING;
            news.extend((is_lasting && !shown).then(|| line.clone()));
            waiting.take_if(|_| !is_lasting);
            self.0.insert(line, (since, is_lasting));
        };
        judge("The event waits", &mut view.waiting);
        let mut nodes: Vec<_> = view.nodes.iter_mut().collect();
        while let Some(NodeView { path, status, waiting, branches, .. }) = nodes.pop() {
            if status.is_some() {
                judge(path, waiting);
            }
            nodes.extend(branches.iter_mut().flat_map(|branch| &mut branch.nodes));
        }
        news
    }
}

/// Progress for a file or a pipe: a line for each change.
#[derive(Default)]
struct Lines {
    /// For each node, its last line's status and tally, and when that was.
    told: HashMap<Text, (NodeStatus, String, Instant)>,
    advice: Option<String>,
    /// When chunk tasks' bars are next told.
    bars_due: Option<Instant>,
}

impl Lines {
    fn tell_bars(&mut self, bars: &[String]) {
        let now = Instant::now();
        if !bars.is_empty() && *self.bars_due.get_or_insert(now + LASTING) <= now {
            self.bars_due = Some(now + TALLY_PERIOD);
            note(bars.join("\n"));
        }
    }

    fn tell(
        &mut self,
        view: &EventView,
        waits: Vec<String>,
        advice: Option<String>,
        now: Timestamp,
    ) {
        let mut lines = Vec::new();
        self.add_changes(&view.nodes, now, &mut lines);
        lines.extend(waits);
        if advice != self.advice {
            self.advice = advice;
            lines.extend(self.advice.clone());
        }
        if !lines.is_empty() {
            note(lines.join("\n"));
        }
    }

    /// A split sub-map is told by its tally, since it may have a million branches.
    fn add_changes(&mut self, nodes: &[NodeView], now: Timestamp, lines: &mut Vec<String>) {
        for node in nodes {
            let Some(status) = node.status else { continue };
            let tally = node.tally();
            let is_news = self.told.get(&node.path).is_none_or(|(was, counted, when)| {
                *was != status || (*counted != tally && when.elapsed() >= TALLY_PERIOD)
            });
            if is_news {
                let took = node.end.map(|_| format!("in {}", time_taken(node, now)));
                let words = [Some(node.word()), Some(&tally), took.as_deref()];
                let words: Vec<_> =
                    words.into_iter().flatten().filter(|it| !it.is_empty()).collect();
                let why = node.cause().map(|it| format!(": {it}")).unwrap_or_default();
                lines.push(inline(&format!("{} {}{why}", node.path, words.join(" "))).into_owned());
                self.told.insert(node.path.clone(), (status, tally, Instant::now()));
            }
            for branch in node.branches.iter().filter(|_| !node.is_split) {
                self.add_changes(&branch.nodes, now, lines);
            }
        }
    }
}
