//! What a leader does by the clock: firing schedules, watching deadlines, and starting alerts.
//!
//! They have ticks of their own, with none committing meanwhile, so what they read stays true.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::exchange::Role;
use rowcall_common::{Text, Timestamp, firing};
use rowcall_store::{Result, Store, Tick};

use super::writer::Writer;
use crate::columns;
use crate::engine::{Alerting, Engine, deadline_start};
use crate::lookup;
use crate::plan::Plans;
use crate::run::AlertKind;
use crate::run::missed_deadline;
use crate::schedule::{Firer, Past, first_restart};

const EVENTS_PER_LOOK: u32 = 1000;
const MAPS_PER_LOOK: usize = 256;

/// How often an alerts' map that is faulty is looked at again.
const MENDING: Duration = Duration::from_secs(5);

/// A reading that is repeated as often as its cost allows.
struct Round {
    due: Instant,
    /// It may take one part in this many of the time.
    patience: u32,
    /// Many rows slow down two readings in a row; a stall only one.
    last_cost: Duration,
}

impl Round {
    const SHORTEST: Duration = Duration::from_millis(500);
    const LONGEST: Duration = Duration::from_secs(10);

    fn new(patience: u32) -> Self {
        Self { due: Instant::now(), patience, last_cost: Duration::ZERO }
    }

    fn start(&self) -> Option<Instant> {
        Some(Instant::now()).filter(|now| *now >= self.due)
    }

    fn finish(&mut self, start: Instant) {
        let cost = std::mem::replace(&mut self.last_cost, start.elapsed()).min(self.last_cost);
        self.due = Instant::now() + (cost * self.patience).clamp(Self::SHORTEST, Self::LONGEST);
    }
}

pub(super) struct Duties {
    firer: Firer,
    schedules: Round,
    deadlines: Round,
    servers: Round,
    /// When the alerts' map may next be read. It is first read at once, so that a fault shows.
    alerts_after: Option<Instant>,
}

impl Duties {
    pub async fn new(store: &mut Store) -> Result<Self> {
        // A takeover is no downtime.
        let grace = store.database().lease() * 2;
        let firer = Firer::new(store.cursors(None).await?, grace);
        Ok(Self {
            firer,
            schedules: Round::new(200),
            deadlines: Round::new(20),
            servers: Round::new(100),
            alerts_after: None,
        })
    }

    pub fn note_ends(&mut self, tick: &Tick) {
        let ended = tick
            .parts
            .iter()
            .filter(|part| part.summary.as_ref().is_some_and(|it| it.end.is_some()));
        ended.for_each(|head| self.firer.note_end(&head.eventid));
        let reopened = tick.parts.iter().filter(|part| tick.reopened.contains(&part.run));
        reopened.for_each(|part| self.firer.note_restart(&part.eventid));
    }

    /// Does what is due, and returns whether that has left the engine a tick to commit.
    pub async fn work(
        &mut self,
        store: &mut Store,
        writer: &mut Writer,
        engine: &mut Engine,
        plans: &mut Plans,
        is_wary: bool,
    ) -> Result<bool> {
        if let Some(start) = self.schedules.start() {
            self.read_schedules(store, engine).await?;
            self.schedules.finish(start);
        }
        if self.firer.has_work(store.database().clock().now()) {
            writer.settle().await?;
            self.fire(store, engine, is_wary).await?;
        }
        if let Some(start) = self.deadlines.start() {
            watch_deadlines(store, writer, engine, is_wary).await?;
            self.deadlines.finish(start);
        }
        if let Some(start) = self.servers.start().filter(|_| engine.alerting.is_some()) {
            watch_servers(store, engine).await?;
            self.servers.finish(start);
        }
        self.start_alerts(store, engine, plans).await?;
        Ok(!engine.tick.duties.is_empty()
            || engine.alerting.as_ref().is_some_and(|it| it.alerts.has_changed()))
    }

    /// While their map is missing or faulty, the causes are kept.
    async fn start_alerts(
        &mut self,
        store: &mut Store,
        engine: &mut Engine,
        plans: &mut Plans,
    ) -> Result<()> {
        let Some(Alerting { map, alerts }) = &engine.alerting else { return Ok(()) };
        let now = store.database().clock().now();
        if self.alerts_after.is_some_and(|after| Instant::now() < after || !alerts.is_due(now)) {
            return Ok(());
        }
        self.alerts_after = Some(Instant::now());
        match plans.current(store, map).await? {
            Ok(plan) => engine.start_alerts(&plan, now),
            Err(cause) => {
                tracing::error!(
                    ?cause,
                    "alerts cannot be sent until the map of [alerts] is mended"
                );
                self.alerts_after = Some(Instant::now() + MENDING);
            }
        }
        Ok(())
    }

    async fn read_schedules(&mut self, store: &mut Store, engine: &mut Engine) -> Result<()> {
        let switches = store.switches().await?;
        let rows = store.all_schedules().await?;
        let queued = store.queue_lengths().await?.into_iter().map(|(id, _)| id).collect();
        let now = store.database().clock().now();
        self.firer.note_switches(switches, engine, now);
        self.firer.define(rows, queued, engine, now);
        Ok(())
    }

    async fn fire(&mut self, store: &mut Store, engine: &mut Engine, is_wary: bool) -> Result<()> {
        let now = store.database().clock().now();
        let mut ids = self.firer.agenda(now);
        // An edit that committed before an instant counts for it, however lately.
        let mut names: Vec<_> = ids.iter().map(Text::as_str).collect();
        names.resize(names.len().next_power_of_two(), "");
        let calendars: Vec<_> = self.firer.calendars_of(&ids).into_iter().chain([""]).collect();
        let mut rows = store.some_schedules(&names, &calendars).await?;
        rows.schedules.retain(|row| ids.binary_search(&row.scheduleid).is_ok());
        rows.days.retain(|row| !row.calendar.trim().is_empty());
        if !self.firer.is_current(&ids, &rows) {
            self.read_schedules(store, engine).await?;
            ids = self.firer.agenda(now);
        }
        let (events, queues) = self.firer.questions(&ids);
        let (standings, first_queued) =
            (store.standings(&events).await?, store.first_queued(&queues).await?);
        let mut past = Past { standings, first_queued, ..Past::default() };
        for id in &ids {
            past.first_restart
                .extend(first_restart(store, engine, id).await?.map(|at| (id.clone(), at)));
        }
        for (id, first) in past.first_queued.iter().filter(|_| is_wary) {
            if let Some(row) = store.event(&firing::eventid(id, *first)).await?
                && store.is_event_locked(row.id).await?
            {
                past.locked.insert(id.clone());
            }
        }
        self.firer.work(&ids, &past, engine, now);
        Ok(())
    }
}

/// Those of events that have not been taken. The engine has the others'.
async fn watch_deadlines(
    store: &mut Store,
    writer: &mut Writer,
    engine: &mut Engine,
    is_wary: bool,
) -> Result<()> {
    let mut by_deadline = BTreeMap::<Duration, Vec<Text>>::new();
    for (map, deadline) in store.deadlines().await? {
        if let Ok(Some(deadline)) = columns::time_limit("deadline", &deadline) {
            by_deadline.entry(deadline).or_default().push(map);
        }
    }
    let now = store.database().clock().now();
    for (deadline, maps) in &by_deadline {
        writer.settle().await?;
        let before = (now - *deadline).max(Timestamp(0));
        for maps in maps.chunks(MAPS_PER_LOOK) {
            let maps: Vec<_> = maps.iter().map(Text::as_str).collect();
            for row in store.lingering_events(&maps, before, EVENTS_PER_LOOK, is_wary).await? {
                let since = deadline_start(&row).unwrap_or(now).max(Timestamp(1));
                let is_late = since + *deadline <= now;
                engine.tick.duties.deadlines.push((row.id, since, is_late));
                if is_late && !row.has_rectime {
                    let message = missed_deadline("it has not started, and", since + *deadline);
                    Alerting::tell(
                        &mut engine.alerting,
                        AlertKind::Deadline,
                        (&lookup::map_of(&row), &row.eventid),
                        &message,
                    );
                }
            }
        }
    }
    Ok(())
}

async fn watch_servers(store: &mut Store, engine: &mut Engine) -> Result<()> {
    for [id, name, host] in store.untold_losses().await? {
        let message = format!("the process {name} on {host} has stopped answering");
        Alerting::tell(&mut engine.alerting, AlertKind::ServerLost, ("", ""), &message);
        engine.tick.duties.told_servers.push(id);
    }
    let servers =
        store.live_servers().await?.into_iter().filter(|row| row.server.role == Role::TaskServer);
    let served = servers.flat_map(|row| row.server.catalog.into_keys()).collect();
    let database = store.database();
    engine.note_unserved(&served, database.lease(), database.clock().now());
    Ok(())
}
