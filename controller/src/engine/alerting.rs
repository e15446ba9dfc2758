//! How troubles in the engine become alerts, and alerts events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::{Text, Timestamp};
use rowcall_store::{Entry, OwnEvent};
use rustc_hash::FxHashSet;

use super::{Alerts, Engine, IncomingEvent};
use crate::plan::Plan;
use crate::run::AlertKind;
use crate::run::Request;

/// For each name of a task that is ready or running: one event that has such, and how many do.
pub(super) type Wants = BTreeMap<Text, (Text, u32)>;

/// The map that alerts run, and the causes that it is yet to be told.
pub(crate) struct Alerting {
    pub map: Text,
    pub alerts: Alerts,
}

impl Alerting {
    /// Logs what has no other line in the log, and raises it unless an alert itself is in trouble.
    pub fn tell(
        this: &mut Option<Self>,
        trouble: AlertKind,
        (map, eventid): (&str, &str),
        message: &str,
    ) {
        if matches!(trouble, AlertKind::Deadline | AlertKind::Held) {
            tracing::warn!(event = ?eventid, cause = ?message, "{}", trouble.as_str());
        }
        if let Some(alerting) = this.as_mut().filter(|it| it.map != map) {
            alerting.alerts.raise(trouble, eventid, message);
        }
    }
}

impl Engine {
    /// `served` is the names that any task server has, even one that is draining.
    pub fn note_unserved(&mut self, served: &FxHashSet<Text>, patience: Duration, now: Timestamp) {
        let Some(Alerting { map, alerts }) = &mut self.alerting else { return };
        if std::mem::take(&mut self.has_changed_wants) {
            self.wants.clear();
            let runs = self.runs.values().map(|entry| &entry.run);
            for run in runs.filter(|run| run.plan.root().id != *map) {
                for name in run.wanted_names() {
                    let first = || (run.identity.eventid.clone(), 0);
                    self.wants.entry(name.clone()).or_insert_with(first).1 += 1;
                }
            }
        }
        let mut names = self.wants.clone();
        names.retain(|name, _| !served.contains(name));
        alerts.note_unserved(&names, patience, now);
    }

    /// Starts an event for each alert that is due. `plan` is today's plan of the alerts' map.
    pub fn start_alerts(&mut self, plan: &Arc<Plan>, now: Timestamp) {
        while let Some(Alerting { map, alerts }) = &mut self.alerting
            && let Some((trouble, params)) = alerts.take_due(now)
        {
            let time = now.to_utc().format("%Y%m%d-%H%M%S");
            let eventid: Text =
                format!("alert-{}-{time}-{:08x}", trouble.as_str(), self.random.u32(..)).into();
            let nodemapid = map.clone();
            self.tick.duties.events.push(OwnEvent {
                eventid: eventid.clone(),
                nodemapid: nodemapid.clone(),
                params: params.to_string(),
                since: now,
                entry: Entry::Taken,
            });
            let mut request = Request::new(params, 0, i32::MAX, None);
            request.is_alert = true;
            let validated = Ok((plan.clone(), request));
            let arrival =
                IncomingEvent { id: 0, eventid, nodemapid, since: None, is_late: false, validated };
            let mut run = self.begin(arrival, now);
            if self.obstacle(&run.plan, &run.request, now).is_none() {
                run.admit(now);
            }
            self.insert(run);
        }
    }
}
