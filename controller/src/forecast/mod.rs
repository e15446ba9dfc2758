//! Forecasts: when a running or waiting event is expected to end, and those of the coming night.
//!
//! The comments on whatever is serialized go into the OpenAPI document.

mod night;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::exchange::ServerState;
use rowcall_common::submission::Time;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, Text, Timestamp, path};
use rowcall_store::{EventFilter, Result, Store};
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::night::LockUser;
use crate::inspect::{lock_holders, view_context};
use crate::lookup::{self, FoundEvent};
use crate::plan::Plans;
use crate::run::view::ViewContext;
use crate::run::{Estimate, History, Outlook, Run};

/// A map needs this many completed events for a forecast.
const LEAST_HISTORY: usize = 3;

/// This many are read, which on working days reaches back to the last end of a month.
const MOST_HISTORY: usize = 32;

/// How long the history is searched for them.
const SEARCH_TIME: Duration = Duration::from_secs(3);

/// The steps of sub-maps are looked for in this many parts of an event.
const PARTS: u32 = 500;

/// How long a chain of events that wait for each other is followed.
const DEPTH: usize = 8;

const NAMED_STEPS: usize = 5;

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Forecast {
    pub eventid: Text,
    pub nodemapid: Text,
    /// When it started, or is expected to.
    pub start: Option<Time>,
    /// It is null if the event has ended or is ending, or if its map has too little history.
    pub expected_end: Option<Time>,
    pub deadline: Option<Time>,
    /// Whether the expected end is after the deadline.
    pub at_risk: bool,
    /// The chain of steps that its end waits for, from the first.
    pub critical_path: Vec<CriticalStep>,
    /// The number of completed events that it rests on.
    pub history: usize,
    /// Why there is no expected end, or what it leaves out.
    pub notes: Vec<String>,
    #[serde(skip)]
    step_ends: Arc<FxHashMap<Text, Timestamp>>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct CriticalStep {
    pub path: Text,
    /// When it ended, or is expected to.
    pub end: Time,
}

impl Forecast {
    /// The message of the alert `at_risk`, if it is.
    pub(crate) fn risk(&self) -> Option<String> {
        let (end, deadline) = self.expected_end.zip(self.deadline).filter(|_| self.at_risk)?;
        let steps: Vec<_> = self.critical_path.iter().map(|it| it.path.as_str()).collect();
        let by = if steps.is_empty() {
            String::new()
        } else {
            format!("; its critical path is {}", steps.join(", "))
        };
        Some(format!("it is expected to end at {}, after its deadline, {}{by}", end.0, deadline.0))
    }

    /// When the step or the task at this path ends. Any other path stands for the whole event.
    fn end_of(&self, target: &str) -> Option<Timestamp> {
        let step = path::parse(target).map(|it| path::of_node(&it));
        step.and_then(|it| self.step_ends.get(it.as_str()).copied())
            .or(self.expected_end.map(|it| it.0))
    }

    fn take(&mut self, Estimate { end, critical_path, ends, unknown }: Estimate) {
        self.expected_end = Some(Time(end));
        self.at_risk = self.deadline.is_some_and(|it| end > it.0);
        self.critical_path = critical_path
            .into_iter()
            .map(|(path, end)| CriticalStep { path, end: Time(end) })
            .collect();
        self.step_ends = Arc::new(ends);
        if !unknown.is_empty() {
            let named: Vec<_> = unknown.iter().take(NAMED_STEPS).map(Text::as_str).collect();
            let more = if unknown.len() > NAMED_STEPS { " and more" } else { "" };
            self.notes.push(format!(
                "no time is counted for steps without history: {}{more}",
                named.join(", ")
            ));
        }
    }
}

/// Makes forecasts for one moment, and reads each map's history only once.
pub struct Forecaster<'a> {
    store: &'a mut Store,
    context: ViewContext,
    has_read_locks: bool,
    /// The events whose maps have locks, oldest first, once they are needed.
    lock_users: Option<Arc<[LockUser]>>,
    plans: Plans,
    histories: FxHashMap<Text, Arc<History>>,
    made: FxHashMap<Text, Forecast>,
    /// The events whose forecasts are being made, since each waits for the next.
    under_way: Vec<Text>,
}

impl<'a> Forecaster<'a> {
    pub async fn new(store: &'a mut Store) -> Result<Self> {
        let context = view_context(store, true).await?;
        let (has_read_locks, lock_users, plans, histories, made, under_way) = Default::default();
        Ok(Self { store, context, has_read_locks, lock_users, plans, histories, made, under_way })
    }

    /// Returns `None` if there is no such event, or if its state cannot be read.
    pub async fn of_event(&mut self, eventid: &str) -> Result<Option<Forecast>> {
        if let Some(made) = self.made.get(eventid) {
            return Ok(Some(made.clone()));
        } else if self.under_way.len() > DEPTH || self.under_way.iter().any(|it| it == eventid) {
            return Ok(None);
        }
        let now = self.context.now;
        let run = match lookup::find(self.store, eventid).await? {
            None => None,
            Some(FoundEvent::Unsaved(run)) => Some(*run),
            Some(FoundEvent::Taken(_)) => {
                lookup::taken_run(self.store, &mut self.plans, eventid, &[]).await?
            }
            Some(FoundEvent::Waiting(row)) => Some(
                lookup::incoming_event(self.store, &mut self.plans, row).await?.begin(0, 0, now),
            ),
        };
        let Some(run) = run else { return Ok(None) };
        self.under_way.push(eventid.into());
        let forecast = async {
            let start = if run.admitted || run.status.has_ended() {
                None
            } else {
                Some(self.turn_of(&run).await?)
            };
            self.of_run(&run, start).await
        };
        let forecast = Box::pin(forecast).await;
        self.under_way.pop();
        Ok(Some(self.made.entry(eventid.into()).or_insert(forecast?).clone()))
    }

    /// When an event that has not been admitted will start: at its `runat`, and once a running event
    /// of its map has made room for it.
    async fn turn_of(&mut self, run: &Run) -> Result<Timestamp> {
        let start = self.context.now.max(run.request.runat.unwrap_or_default());
        let Some(room) =
            if run.request.behind { Some(1) } else { run.plan.maxparallel() }.map(|it| it as usize)
        else {
            return Ok(start);
        };
        let (status, nodemapid) =
            (Some(EventStatus::Running), Some(run.plan.root().id.to_string()));
        let filter = EventFilter { status, nodemapid, ..EventFilter::default() };
        let running = self
            .store
            .find_events(&filter, None, MOST_HISTORY, Instant::now() + SEARCH_TIME)
            .await?;
        let mut ends = Vec::new();
        for other in running.items {
            ends.extend(
                self.of_event(&other.eventid).await?.and_then(|it| it.expected_end).map(|it| it.0),
            );
        }
        ends.sort_unstable();
        Ok(ends.len().checked_sub(room).map_or(start, |index| ends[index].max(start)))
    }

    /// `start` is when the run will be admitted, unless it has been.
    async fn of_run(&mut self, run: &Run, start: Option<Timestamp>) -> Result<Forecast> {
        let (map, now) = (run.plan.root().id.clone(), self.context.now);
        let mut forecast = Forecast {
            eventid: run.identity.eventid.clone(),
            nodemapid: map.clone(),
            start: Some(Time(start.unwrap_or(run.identity.start))),
            deadline: run.deadline().map(Time),
            ..Forecast::default()
        };
        if run.status.has_ended() || run.is_halting() {
            let state = if run.status.has_ended() {
                run.status.as_str()
            } else {
                "ending without completing"
            };
            forecast.notes.push(format!("the event is {state}"));
            return Ok(forecast);
        }
        let history = self.history_of(&map).await?;
        forecast.history = history.len();
        if history.len() < LEAST_HISTORY {
            forecast.notes.push(format!(
                "too little history: a forecast needs {LEAST_HISTORY} events of the map that completed \
                 without a restart, and there are {}",
                history.len()
            ));
            return Ok(forecast);
        }
        let mut outlook = Outlook { slots: self.slots(), ..Outlook::default() };
        outlook.starts.extend(start.map(|it| (Text::default(), it)));
        if start.is_none() {
            outlook.ends = run.ends_by_progress(&self.store.progress(run.identity.id).await?, now);
            self.add_dependencies(run, &mut outlook, &mut forecast.notes).await?;
        }
        if run.needs_operator() {
            forecast.notes.push("it waits for an operator, and is taken to go on now".to_owned());
        }
        forecast.take(run.estimate(&history, &outlook, now));
        Ok(forecast)
    }

    async fn add_dependencies(
        &mut self,
        run: &Run,
        outlook: &mut Outlook,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if run.plan.has_locks && !std::mem::replace(&mut self.has_read_locks, true) {
            self.context.locks = lock_holders(self.store).await?;
        }
        outlook.starts.extend(self.turn_at_locks(run).await?.map(|it| (Text::default(), it)));
        for dependency in run.dependencies(&self.context) {
            let mut ends = Vec::new();
            for (eventid, target) in &dependency.on {
                ends.extend(self.of_event(eventid).await?.and_then(|it| it.end_of(target)));
            }
            let known = if dependency.is_lock { &mut outlook.starts } else { &mut outlook.ends };
            if let Some(end) = ends.into_iter().min() {
                let latest = known.entry(dependency.path).or_default();
                *latest = end.max(*latest);
                continue;
            }
            known.extend(dependency.is_lock.then(|| (dependency.path.clone(), self.context.now)));
            let other =
                dependency.on.first().map_or("an event that has not started".to_owned(), |it| {
                    format!("the event {}, which has no forecast", quoted(&it.0))
                });
            let who = if dependency.path.is_empty() { "it" } else { &dependency.path };
            let note = format!("{who} waits for {other}, so the end may be much later");
            if !notes.contains(&note) && notes.len() < NAMED_STEPS {
                notes.push(note);
            }
        }
        Ok(())
    }

    fn slots(&self) -> FxHashMap<Text, u32> {
        let mut slots = FxHashMap::<Text, u32>::default();
        for row in self.context.servers.iter().filter(|row| row.state == ServerState::Live) {
            for name in row.server.catalog.keys() {
                let more = if row.server.weightless.contains(name) {
                    u32::MAX
                } else {
                    row.server.capacity
                };
                slots
                    .entry(name.clone())
                    .and_modify(|it| *it = it.saturating_add(more))
                    .or_insert(more);
            }
        }
        slots
    }

    /// A restarted event is left out, since its times include the wait for an operator.
    async fn history_of(&mut self, map: &Text) -> Result<Arc<History>> {
        if let Some(history) = self.histories.get(map) {
            return Ok(history.clone());
        }
        let (status, nodemapid) = (Some(EventStatus::Completed), Some(map.to_string()));
        let filter = EventFilter { status, nodemapid, ..EventFilter::default() };
        let found = self
            .store
            .find_events(&filter, None, MOST_HISTORY, Instant::now() + SEARCH_TIME)
            .await?;
        let mut history = History::default();
        for event in found.items.into_iter().filter(|it| it.execution == 1) {
            let time = event.end.unwrap_or(event.start) - event.start;
            history.add(time, self.store.pages_of_steps(event.run, PARTS).await?);
        }
        Ok(self.histories.entry(map.clone()).or_insert(Arc::new(history)).clone())
    }
}
