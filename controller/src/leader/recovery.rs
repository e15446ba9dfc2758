//! Rebuilding the leader's state from the tables, and finding rows that are missing or damaged.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::text::quoted;
use rowcall_store::{Damage, Error, Inventory, Result, RunPart, Store, TableContents, Term};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::IgnoredAny;
use tokio::runtime::Handle;

use super::committer::Committer;
use super::event_poller::EventPoller;
use super::periodic::PeriodicWork;
use super::searches::Searches;
use super::{Leader, Options};
use crate::engine::{Alerts, Engine, IncomingEvent, LostEvents, WalReplay};
use crate::lookup;
use crate::plan::Plans;
use crate::run::{HeldLocks, Run, SalvagedState, StoredHead};

const RUNS_PER_PAGE: u32 = 2000;

/// If the last leader left no record of its runs, lost events are searched from this long before
/// the last event that was taken. No older event can be only in the write-ahead log.
const SEARCH_WITHOUT_INVENTORY: Duration = Duration::from_secs(60);

impl<'a> Leader<'a> {
    /// After an error, locked rows are skipped for a while: an application that holds one would
    /// otherwise stall every tick.
    pub(super) async fn take_over(
        store: &'a mut Store,
        term: Term,
        options: &'a Options,
        follows_error: bool,
        runtime: &Handle,
    ) -> Result<Self> {
        let (seed, expected) = (uuid::Uuid::new_v4().as_u64_pair(), term.inventory.clone());
        let stored = store.periodic_state().await?;
        let mut engine =
            Engine::new(options.capacity, options.log_tasks, term.last_run, seed.0 ^ seed.1);
        engine.alerts = Alerts::new(options.alerts_map.clone(), stored.alerts.as_deref());
        let mut leader = Self {
            poller: EventPoller::new(store.maps_at_maxparallel().await?, follows_error),
            periodic: PeriodicWork::new(stored.cursors, store.database().lease()),
            committer: Committer::new(term),
            offsets: Default::default(),
            plans: Plans::new(options.system_properties.clone()),
            throttle: Default::default(),
            servers_read: None,
            locks_read: None,
            searches: Searches::new(store.database(), runtime),
            reconciled: None,
            store,
            options,
            engine,
        };
        let contents = leader.store.contents().await?;
        let events = leader.load_runs(expected.as_ref(), &contents).await?;
        // An event that has ended keeps the locks of its lost tasks.
        for (run, _, held) in lookup::lock_holders(leader.store, true).await? {
            leader.engine.locks.update(run, HeldLocks::into_sets(held), &[]);
        }
        for damage in stored.damage.into_iter().chain(leader.plans.take_damage()) {
            leader.engine.set_aside(damage);
        }
        leader.reconcile(contents).await?;
        if !options.is_temporary && !follows_error {
            tracing::info!(events, "leading");
        }
        Ok(leader)
    }

    /// Once per lease, compares the engine with the tables.
    pub(super) async fn reconcile_if_due(&mut self) -> Result<()> {
        if self.reconciled.is_some_and(|at| at.elapsed() < self.store.database().lease()) {
            return Ok(());
        }
        self.committer.wait().await?;
        let contents = self.store.contents().await?;
        if contents.unfinished != self.engine.saved_runs() {
            // The takeover that follows this error finds out which event it is.
            let cause = "rows of an unfinished event have been deleted or restored";
            return Err(Error::Conflict(cause));
        }
        self.reconcile(contents).await
    }

    async fn reconcile(&mut self, contents: TableContents) -> Result<()> {
        self.store.requeue_firings().await?;
        self.engine.reconcile(contents, self.now());
        self.reconciled = Some(Instant::now());
        self.commit_now().await
    }

    /// Gives the engine every unfinished run, and returns their number.
    async fn load_runs(
        &mut self,
        expected: Option<&Inventory>,
        contents: &TableContents,
    ) -> Result<usize> {
        let rows = self.store.wal_rows().await?;
        let mut replay = WalReplay::read(rows, expected.map(|it| it.wal.clone()));
        let (mut runs, mut after) = (Vec::new(), 0);
        loop {
            let heads = self.store.unfinished_heads(after, RUNS_PER_PAGE).await?;
            let Some(last) = heads.last() else { break };
            after = last.run;
            self.load_page(heads, &mut replay, &mut runs).await?;
            self.committer.idle(self.store).await?;
        }
        for run in replay.unsaved_starts().map(|(run, _)| run).collect::<Vec<_>>() {
            match lookup::unsaved_run(self.store, &mut self.plans, &mut replay, run).await {
                Ok(run) => runs.push(run),
                // It is found again below, as an event without state.
                Err(error @ Error::Damaged { .. }) => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
        }
        let events = runs.len();
        if let Some(lost) = self.engine.take_over(runs, replay, expected, contents) {
            self.begin_lost_events(lost).await?;
        }
        Ok(events)
    }

    async fn load_page(
        &mut self,
        heads: Vec<RunPart>,
        replay: &mut WalReplay,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        let large = heads.iter().filter(|head| StoredHead::has_more_parts(head));
        let large: Vec<_> = large.map(|head| head.run).collect();
        let mut parts = FxHashMap::<_, Vec<_>>::default();
        for part in self.store.needed_parts(&large).await? {
            parts.entry(part.run).or_default().push(part);
        }
        for mut head in heads {
            let (id, parts) = (head.run, parts.remove(&head.run).unwrap_or_default());
            // A damaged log of attempts is set aside, and the event goes on without it.
            if let Some(attempts) = head.attempts.take_if(|it| !is_json(it)) {
                let cause = "its latest attempts are no JSON";
                let damage = Damage::numbered("bt_runs", ("runid", id), cause, attempts.as_bytes());
                self.engine.set_aside(damage.in_place());
            }
            let run = lookup::assemble(self.store, &mut self.plans, head, parts).await;
            match run.and_then(|run| replay.catch_up(run).map_err(lookup::damaged_wal)) {
                Ok(run) => runs.push(run),
                Err(error @ Error::Damaged { .. }) => {
                    replay.forget(id);
                    runs.extend(self.replace_unreadable(id, &error).await?);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Sets a run's state aside, and returns a new, suspended run, or `None` if its rows are gone.
    pub async fn replace_unreadable(&mut self, id: i64, error: &Error) -> Result<Option<Run>> {
        let parts = self.store.open_parts(id).await?;
        let Some(head) = parts.iter().find(|part| part.number == 0) else { return Ok(None) };
        let texts = parts.iter().flat_map(|part| [&part.state, &part.nodes]).flatten();
        let content = texts.map(String::as_str).collect::<Vec<_>>().join("\n");
        let cause = format!("event {}: {}", quoted(&head.eventid), error);
        let damage = Damage::numbered("bt_runs", ("runid", id), cause, content.as_bytes());
        self.engine.set_aside(damage.in_place());

        let event = match self.store.event(&head.eventid).await?.filter(|row| !row.waiting) {
            Some(row) => lookup::incoming_event(self.store, &mut self.plans, row).await?,
            None => IncomingEvent::without_row(
                head.eventid.clone(),
                head.summary.as_ref().map(|it| it.nodemapid.clone()).unwrap_or_default(),
                Err("its row in bt_events is gone too".to_owned()),
            ),
        };
        let salt = StoredHead::read(head.clone()).ok().map(|stored| stored.salt());
        let remains = SalvagedState {
            execution: head.summary.as_ref().map_or(1, |it| it.execution),
            pages: self.store.attempt_pages(id).await?,
            attempts: head.attempts.clone().filter(|it| is_json(it)),
        };
        let cause = format!("its state is lost, because {error}");
        Ok(Some(self.engine.replace_unreadable(event, (id, salt, head.start), remains, &cause)))
    }

    /// Gives a suspended run to each event that has been taken and has none.
    async fn begin_lost_events(&mut self, LostEvents { since, cause }: LostEvents) -> Result<()> {
        let (since, margin) = match since {
            // The controller's time and the database's may differ a little.
            Some(since) => (Some(since), Duration::from_secs(1)),
            None => (self.store.last_taken().await?, SEARCH_WITHOUT_INVENTORY),
        };
        let since = since.unwrap_or_default() - margin;
        let known: FxHashSet<Text> = self.engine.eventids().cloned().collect();
        let mut after = i64::MIN;
        while let Some((last, eventids)) = self.store.events_without_runs(after, since).await? {
            after = last;
            for eventid in eventids.iter().filter(|id| !known.contains(*id)) {
                let Some(row) = self.store.event(eventid).await? else { continue };
                let event = lookup::incoming_event(self.store, &mut self.plans, row).await?;
                let run = self.engine.begin_after_loss(event, &cause, self.now());
                self.engine.adopt(run);
                self.committer.idle(self.store).await?;
            }
            self.committer.idle(self.store).await?;
        }
        Ok(())
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
