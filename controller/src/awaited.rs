//! Answers the tasks that wait for another event.
//!
//! A wait is for the newest event that fits and is neither rejected nor abandoned. The first look
//! searches the whole history. Later ones search only the newest events, and repeat the whole search
//! as often as its cost allows, since a restart can change an old event's parameters.

use std::time::{Duration, Instant};

use rowcall_common::event_wait::{AwaitedEvent, EventWait, WaitAnswer};
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_common::{EventStatus, RunId, Text, path};
use rowcall_store::{EventFilter, Result, Store};
use rustc_hash::FxHashMap;

use crate::plan::Plans;
use crate::run::scope_paths;
use crate::{lookup, search};

/// Under load, an event reaches `bt_runs` a little after some that started later.
const OUT_OF_ORDER: Duration = Duration::from_secs(10);

/// The whole search is repeated after this many times its cost.
const REPEAT_FACTOR: u32 = 100;

const PAGE_TIME: Duration = Duration::from_secs(60);

/// How far the search for one wait has come.
struct Search {
    /// No later event up to this run fits.
    searched: RunId,
    event: Option<Text>,
    repeat_at: Instant,
}

#[derive(Default)]
pub(crate) struct AwaitedEvents {
    searches: FxHashMap<Text, Search>,
    plans: Plans,
}

fn counts(status: Option<EventStatus>) -> bool {
    !matches!(status, Some(EventStatus::Rejected | EventStatus::Abandoned))
}

impl AwaitedEvents {
    pub async fn answer_all(&mut self, store: &mut Store) -> Result<()> {
        let open = store.open_event_waits().await?;
        let mut earlier = std::mem::take(&mut self.searches);
        let searched =
            if open.is_empty() { 0 } else { store.last_run_before_newest(OUT_OF_ORDER).await? };
        // The tasks of a split often wait for the same.
        let mut answers = FxHashMap::default();
        for (wait, before) in &open {
            let question = format!("{} {}", wait.attempt.node.run, wait.awaited);
            let answer = match answers.get(&question) {
                Some(answer) => answer,
                None => {
                    let answer =
                        self.answer(store, wait, earlier.remove(&wait.key), searched).await?;
                    answers.entry(question).or_insert(answer)
                }
            };
            if before.as_ref() != Some(answer) {
                store.answer_event_wait(&wait.key, answer).await?;
            }
        }
        store.delete_old_event_waits(&Vec::from_iter(open.iter().map(|it| &it.0))).await
    }

    async fn answer(
        &mut self,
        store: &mut Store,
        wait: &EventWait,
        earlier: Option<Search>,
        searched: RunId,
    ) -> Result<WaitAnswer> {
        let start = Instant::now();
        let search = match earlier.filter(|it| it.repeat_at > start) {
            Some(search) => {
                let event = newest(store, wait, search.searched).await?.or(search.event);
                Search { searched, event, ..search }
            }
            None => {
                let event = newest(store, wait, 0).await?;
                Search { searched, event, repeat_at: start + start.elapsed() * REPEAT_FACTOR }
            }
        };
        let steps = wait.awaited.step.as_deref().map(path::parse_typed).transpose();
        let steps = match steps {
            Ok(steps) => steps.unwrap_or_default(),
            Err(cause) => return Ok(WaitAnswer::Failed(cause)),
        };
        let scopes = scope_paths(&steps[..steps.len().saturating_sub(1)]);
        let run = match &search.event {
            Some(eventid) => lookup::taken_run(store, &mut self.plans, eventid, &scopes).await?,
            None => None,
        };
        let run = run.filter(|run| counts(Some(run.status)));
        // An event that no longer counts may have hidden an older one, so the search starts anew.
        if run.is_some() == search.event.is_some() {
            self.searches.insert(wait.key.clone(), search);
        }
        match run {
            Some(run) => Ok(run.answer_wait(&steps, &wait.awaited.params)),
            None => self.without_event(store, &wait.awaited, &steps).await,
        }
    }

    /// A misspelt map or step would be waited for in vain.
    async fn without_event(
        &mut self,
        store: &mut Store,
        awaited: &AwaitedEvent,
        steps: &[path::Step],
    ) -> Result<WaitAnswer> {
        let map = &awaited.map;
        let fault = match self.plans.current(store, map).await? {
            Ok(plan) => plan.check_path(steps).err(),
            Err(_) if store.has_map(map).await? => None,
            Err(_) => Some(format!(
                "there is no map {}{}",
                quoted(map),
                did_you_mean(map, store.map_ids().await?)
            )),
        };
        let waiting =
            || WaitAnswer::Waiting { event: None, state: "no such event has started".to_owned() };
        Ok(fault.map_or_else(waiting, WaitAnswer::Failed))
    }
}

/// The newest event after this run that the task waits for. Its own event is never that.
async fn newest(store: &mut Store, wait: &EventWait, after: RunId) -> Result<Option<Text>> {
    let AwaitedEvent { map, params, .. } = &wait.awaited;
    let filter = EventFilter {
        nodemapid: Some(map.to_string()),
        params: params.clone(),
        after,
        ..Default::default()
    };
    let mut before = None;
    loop {
        let page =
            search::find_events(store, &filter, before, 1, Instant::now() + PAGE_TIME).await?;
        let found =
            page.items.into_iter().find(|it| counts(it.status) && it.run != wait.attempt.node.run);
        before = page.next;
        if found.is_some() || before.is_none() {
            return Ok(found.map(|it| it.eventid));
        }
    }
}
