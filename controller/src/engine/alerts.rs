//! Alerts: the first cause of each kind is sent at once, and a flood of causes is sent in digests.
//! An alert is an event of the map that the settings name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::text::shorten;
use rowcall_common::{Params, Text, Timestamp, limits, pool};
use rowcall_store::{GeneratedEvent, InitialState};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Engine, IncomingEvent};
use crate::plan::Plan;
use crate::run::{AlertKind, Request};

/// After an alert, causes of its kind are collected for this long. A flood doubles the pause.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A digest lists this many causes with their messages, and the rest only by name.
const LISTED_IN_FULL: u64 = 20;

/// For each name of a ready or running task: one event that has such a task, and how many do.
pub(super) type WantedNames = BTreeMap<Text, (Text, u32)>;

/// The causes of one kind that have not been sent yet.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Digest {
    count: u64,
    /// The event of the first cause.
    source_event: Text,
    list: String,
    listed: u64,
    #[serde(rename = "told")]
    last_sent: Timestamp,
    /// How long after `last_sent` the next alert of this kind is due.
    pause: Duration,
}

/// The state that `bt_alerts` stores.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Alerts {
    /// The map that alerts run. Without one, causes are not collected.
    #[serde(skip)]
    pub map: Option<Text>,
    digests: BTreeMap<AlertKind, Digest>,
    /// The task names that have had an `unserved` alert, and are still unserved.
    unserved: BTreeSet<Text>,
    /// Since when this leader has seen each name unserved.
    #[serde(skip)]
    unserved_since: BTreeMap<Text, Timestamp>,
    #[serde(skip)]
    pub has_changed: bool,
}

impl Alerts {
    /// Unreadable state counts as empty.
    pub fn new(map: Option<Text>, state: Option<&str>) -> Self {
        let stored = state.filter(|_| map.is_some()).and_then(|it| serde_json::from_str(it).ok());
        Self { map, ..stored.unwrap_or_default() }
    }

    /// Raises an alert unless the event is itself an alert. Logs the kinds that nothing else logs.
    pub fn raise_for_event(&mut self, kind: AlertKind, map: &str, eventid: &str, message: &str) {
        if matches!(kind, AlertKind::Deadline | AlertKind::AtRisk | AlertKind::Held) {
            tracing::warn!(event = ?eventid, cause = ?message, "{}", kind.as_str());
        }
        if self.map.as_deref() != Some(map) {
            self.raise(kind, eventid, message);
        }
    }

    pub fn raise(&mut self, kind: AlertKind, source_event: &str, message: &str) {
        if self.map.is_none() {
            return;
        }
        self.has_changed = true;
        let digest = self.digests.entry(kind).or_default();
        if digest.count == 0 {
            digest.source_event = source_event.into();
        }
        digest.count += 1;
        let message = match kind {
            _ if digest.count <= LISTED_IN_FULL => {
                shorten(message, if digest.count == 1 { limits::MESSAGE_BYTES } else { 400 })
            }
            // Keep only the part that names the task.
            AlertKind::Held => {
                message.split_once(" failed: ").map_or(message, |(task, _)| task).into()
            }
            AlertKind::Unserved | AlertKind::ServerLost | AlertKind::Damaged => message.into(),
            _ => "".into(),
        };
        let separator = if source_event.is_empty() || message.is_empty() { "" } else { ": " };
        let line = format!("{source_event}{separator}{}\n", message.replace('\n', " "));
        if digest.list.len() + line.len() <= limits::ALERT_BYTES {
            digest.list += &line;
            digest.listed += 1;
        }
    }

    /// Raises one alert for each of these names that has been unserved for `delay`. A name gets no
    /// second alert until it has been served again.
    fn note_unserved(&mut self, names: &WantedNames, delay: Duration, now: Timestamp) {
        self.has_changed |= self.unserved.extract_if(.., |it| !names.contains_key(it)).count() > 0;
        self.unserved_since.retain(|name, _| names.contains_key(name));
        for (name, (eventid, events)) in names {
            if now - *self.unserved_since.entry(name.clone()).or_insert(now) >= delay
                && self.unserved.insert(name.clone())
            {
                let mut message = pool::unserved(name);
                if *events > 1 {
                    message += &format!(", which {events} events wait for");
                }
                self.raise(AlertKind::Unserved, eventid, &message);
            }
        }
    }

    /// The kind of the next alert that is due.
    pub fn due(&self, now: Timestamp) -> Option<AlertKind> {
        let is_due =
            |it: &Digest| it.count > 0 && (now < it.last_sent || now - it.last_sent >= it.pause);
        self.digests.iter().find(|(_, digest)| is_due(digest)).map(|(kind, _)| *kind)
    }

    /// Removes the next alert that is due, and returns the parameters of its event.
    fn take_due(&mut self, now: Timestamp) -> Option<(AlertKind, Params)> {
        let kind = self.due(now)?;
        self.has_changed = true;
        let digest = self.digests.get_mut(&kind)?;
        let is_flood = now - digest.last_sent < digest.pause * 2;
        let pause = if is_flood { (digest.pause * 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
        let Digest { count, source_event, mut list, listed, .. } =
            std::mem::replace(digest, Digest { last_sent: now, pause, ..Digest::default() });
        if listed < count {
            list += &format!("and {} more", count - listed);
        }
        let count = count.to_string();
        let params = [
            ("alert", kind.as_str()),
            ("source_event", &source_event),
            ("message", list.trim_end()),
            ("count", &count),
        ];
        Some((kind, params.into_iter().collect()))
    }

    /// The state to store, if it has changed.
    pub(super) fn save(&mut self) -> Option<String> {
        std::mem::take(&mut self.has_changed)
            .then(|| serde_json::to_string(self).expect("state is always JSON"))
    }
}

impl Engine {
    /// `served` holds the names that any task server has, including a server that is draining.
    pub fn note_unserved(&mut self, served: &FxHashSet<Text>, delay: Duration, now: Timestamp) {
        let wanted = self.wanted_names.get_or_insert_with(|| {
            let mut wanted = WantedNames::new();
            let runs = self.runs.values().map(|entry| &entry.run);
            for run in runs.filter(|run| Some(&run.plan.root().id) != self.alerts.map.as_ref()) {
                for name in run.wanted_names() {
                    let first = || (run.identity.eventid.clone(), 0);
                    wanted.entry(name.clone()).or_insert_with(first).1 += 1;
                }
            }
            wanted
        });
        let mut names = wanted.clone();
        names.retain(|name, _| !served.contains(name));
        self.alerts.note_unserved(&names, delay, now);
    }

    /// Starts an event for each alert that is due. `plan` is the current plan of the alerts' map.
    pub fn start_alerts(&mut self, plan: &Arc<Plan>, now: Timestamp) {
        while let Some(nodemapid) = self.alerts.map.clone()
            && let Some((kind, params)) = self.alerts.take_due(now)
        {
            let time = now.to_utc().format("%Y%m%d-%H%M%S");
            let eventid: Text =
                format!("alert-{}-{time}-{:08x}", kind.as_str(), self.random.u32(..)).into();
            self.tick.periodic.events.push(GeneratedEvent {
                eventid: eventid.clone(),
                nodemapid: nodemapid.clone(),
                params: params.to_string(),
                since: now,
                state: InitialState::Taken,
            });
            let mut request = Request::new(params, 0, i32::MAX, None);
            request.is_alert = true;
            let event = IncomingEvent::without_row(eventid, nodemapid, Ok((plan.clone(), request)));
            let mut run = self.begin(event, now);
            if self.obstacle(&run.plan, &run.request, now).is_none() {
                run.admit(now);
            }
            self.insert(run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_flood_is_few_alerts_that_count_every_cause() {
        let (mut alerts, mut told) = (Alerts::new(Some("page".into()), None), Vec::new());
        for tenth in 0..37_000 {
            let now = Timestamp::from_second(1000) + Duration::from_millis(tenth * 100);
            if tenth < 36_000 {
                alerts.raise(AlertKind::Failed, &format!("e{tenth}"), "it broke");
            }
            if tenth % 1000 == 7
                && let Some(state) = alerts.save()
            {
                alerts = Alerts::new(alerts.map, Some(&state));
            }
            told.extend(alerts.take_due(now).map(|(_, params)| params));
        }
        assert_eq!(
            told[0].to_string(),
            "alert=failed,count=1,message=e0: it broke,source_event=e0"
                .parse::<Params>()
                .unwrap()
                .to_string()
        );
        assert!(told.len() < 70, "{} alerts", told.len());
        let lines = told.iter().flat_map(|it| it.get("message").unwrap().lines());
        let events: Vec<_> = lines.map(|line| line.split(':').next().unwrap()).collect();
        assert!(events.into_iter().eq((0..36_000).map(|number| format!("e{number}"))));
    }
}
