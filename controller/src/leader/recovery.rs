//! Loading the unfinished events when a term begins, whatever has become of their rows.

use std::time::Duration;

use rowcall_common::Text;
use rowcall_common::operator::Verb;
use rowcall_common::task::Task;
use rowcall_common::text::quoted;
use rowcall_store::{Damage, Error, Inventory, Part, Result, Store};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::IgnoredAny;

use super::writer::Writer;
use crate::engine::{Engine, IncomingEvent, LostEvents, WalReplay};
use crate::lookup;
use crate::plan::Plans;
use crate::run::{ParsedCommand, Run, SalvagedState, StoredHead};

const RUNS_PER_PAGE: u32 = 2000;

/// Without an inventory, lost events are looked for this far before the last that was taken. The
/// journal never has older ones to itself.
const SEARCH_WITHOUT_INVENTORY: Duration = Duration::from_secs(60);

pub(super) struct Recovery<'a> {
    pub store: &'a mut Store,
    pub writer: &'a mut Writer,
    pub engine: &'a mut Engine,
    pub plans: &'a mut Plans,
}

impl Recovery<'_> {
    /// Gives the engine every unfinished event, and returns how many they are.
    pub async fn load(&mut self, expected: Option<&Inventory>) -> Result<usize> {
        let contents = self.store.contents().await?;
        let rows = self.store.journal().await?;
        let mut replay = WalReplay::read(rows, expected.map(|it| it.journal.clone()));
        let (mut runs, mut after) = (Vec::new(), 0);
        loop {
            let heads = self.store.unfinished_heads(after, RUNS_PER_PAGE).await?;
            let Some(last) = heads.last() else { break };
            after = last.run;
            self.load_page(heads, &mut replay, &mut runs).await?;
            self.writer.idle(self.store).await?;
        }
        for run in replay.unsaved_starts().map(|(run, _)| run).collect::<Vec<_>>() {
            match lookup::unsaved_run(self.store, self.plans, &mut replay, run).await {
                Ok(run) => runs.push(run),
                // It is found again below, as an event without state.
                Err(error @ Error::Damaged { .. }) => tracing::error!("{error}"),
                Err(error) => return Err(error),
            }
        }
        let events = runs.len();
        if let Some(lost) = self.engine.take_over(runs, replay, expected, &contents) {
            self.begin_lost_events(lost).await?;
        }
        let damaged_state = self.store.damaged_state().await?;
        for damage in damaged_state.into_iter().chain(self.plans.take_damage()) {
            self.engine.set_aside(damage);
        }
        self.store.requeue_firings().await?;
        self.engine.reconcile(contents, self.store.database().clock().now());
        Ok(events)
    }

    async fn load_page(
        &mut self,
        heads: Vec<Part>,
        replay: &mut WalReplay,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        let large: Vec<_> = heads
            .iter()
            .filter(|head| StoredHead::has_more_parts(head))
            .map(|head| head.run)
            .collect();
        let mut parts = FxHashMap::<_, Vec<_>>::default();
        for part in self.store.needed_parts(&large).await? {
            parts.entry(part.run).or_default().push(part);
        }
        for mut head in heads {
            let (id, parts) = (head.run, parts.remove(&head.run).unwrap_or_default());
            // The event goes on without a log that is damaged.
            if let Some(attempts) = head.attempts.take_if(|it| !is_json(it)) {
                let cause = "its latest attempts are no JSON";
                let damage = Damage::numbered("bt_runs", ("runid", id), cause, attempts.as_bytes());
                self.engine.set_aside(damage.in_place());
            }
            let run = lookup::assemble(self.store, self.plans, head, parts).await;
            match run.and_then(|run| replay.catch_up(run).map_err(lookup::unreadable_journal)) {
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

    /// Sets a run's state aside, and begins its event anew, suspended. `None` if the run is gone.
    pub async fn replace_unreadable(&mut self, id: i64, error: &Error) -> Result<Option<Run>> {
        let parts = self.store.open_parts(id).await?;
        let Some(head) = parts.iter().find(|part| part.number == 0) else { return Ok(None) };
        let texts = parts.iter().flat_map(|part| [&part.state, &part.nodes]).flatten();
        let content = texts.map(String::as_str).collect::<Vec<_>>().join("\n");
        let cause = format!("event {}: {}", quoted(&head.eventid), error);
        let damage = Damage::numbered("bt_runs", ("runid", id), cause, content.as_bytes());
        self.engine.set_aside(damage.in_place());

        let arrival = match self.store.event(&head.eventid).await?.filter(|row| !row.waiting) {
            Some(row) => lookup::incoming_event(self.store, self.plans, row).await?,
            None => IncomingEvent {
                id: 0,
                eventid: head.eventid.clone(),
                nodemapid: head.summary.as_ref().map(|it| it.nodemapid.clone()).unwrap_or_default(),
                since: None,
                is_late: false,
                validated: Err("its row in bt_events is gone too".to_owned()),
            },
        };
        let salt = StoredHead::read(head.clone()).ok().map(|stored| stored.salt());
        let remains = SalvagedState {
            execution: head.summary.as_ref().map_or(1, |it| it.execution),
            pages: self.store.attempt_pages(id).await?,
            attempts: head.attempts.clone().filter(|it| is_json(it)),
        };
        let cause = format!("its state is lost, because {error}");
        Ok(Some(self.engine.replace_unreadable(arrival, (id, salt, head.start), remains, &cause)))
    }

    /// Why a command must wait, if a task of its event runs on from before a loss.
    pub async fn refusal(
        &mut self,
        eventid: &str,
        order: &ParsedCommand,
    ) -> Result<Option<String>> {
        if !matches!(order.verb, Verb::Resume | Verb::Restart | Verb::Abandon) {
            return Ok(None);
        }
        for claim in self.store.claims().await? {
            let is_stray = |it: &&Task| it.work.eventid == eventid && !self.engine.awaits(&it.id());
            if let Some(task) = claim.tasks.iter().find(is_stray) {
                return Ok(Some(format!(
                    "{} is still running on {}, though the event's state does not show it; wait for \
                     it, or STOP the event, which ends it",
                    task.path(),
                    claim.server
                )));
            }
        }
        Ok(None)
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
                let arrival = lookup::incoming_event(self.store, self.plans, row).await?;
                let now = self.store.database().clock().now();
                let run = self.engine.begin_after_loss(arrival, &cause, now);
                self.engine.adopt(run);
                self.writer.idle(self.store).await?;
            }
            self.writer.idle(self.store).await?;
        }
        Ok(())
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
