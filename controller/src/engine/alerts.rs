//! Gathering causes into alerts: the first at once, and those of a flood together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rowcall_common::text::shorten;
use rowcall_common::{Params, Text, Timestamp, limits};
use serde::{Deserialize, Serialize};

use crate::run::AlertKind;

/// After an alert, causes of its kind are gathered for this long. It doubles while they keep coming.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Of a flood's causes, so many are listed with their message, and the others by name.
const TOLD_IN_FULL: u64 = 20;

/// The causes of one kind that are yet to be told.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Digest {
    count: u64,
    /// The first one's.
    source_event: Text,
    list: String,
    listed: u64,
    /// When the last alert of the kind went, and how long the next waits after it.
    told: Timestamp,
    pause: Duration,
}

/// What `bt_alerts` holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Alerts {
    digests: BTreeMap<AlertKind, Digest>,
    /// The names that have been told as unserved, and still are.
    unserved: BTreeSet<Text>,
    /// Those that are yet to be told, and since when they have been seen so.
    #[serde(skip)]
    suspects: BTreeMap<Text, Timestamp>,
    #[serde(skip)]
    changed: bool,
}

impl Alerts {
    pub fn raise(&mut self, trouble: AlertKind, source_event: &str, message: &str) {
        self.changed = true;
        let digest = self.digests.entry(trouble).or_default();
        if digest.count == 0 {
            digest.source_event = source_event.into();
        }
        digest.count += 1;
        let message = match trouble {
            _ if digest.count <= TOLD_IN_FULL => {
                shorten(message, if digest.count == 1 { limits::MESSAGE_BYTES } else { 400 })
            }
            // Which task it is.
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

    /// Takes the task names that nobody serves now, each with an event that needs it and their
    /// number. One is told when it has been so for `patience`, and not again until it was served.
    pub fn note_unserved(
        &mut self,
        names: &BTreeMap<Text, (Text, u32)>,
        patience: Duration,
        now: Timestamp,
    ) {
        let told = self.unserved.len();
        self.unserved.retain(|name| names.contains_key(name));
        self.changed |= self.unserved.len() < told;
        self.suspects.retain(|name, _| names.contains_key(name));
        for (name, (eventid, events)) in names {
            if now - *self.suspects.entry(name.clone()).or_insert(now) >= patience
                && self.unserved.insert(name.clone())
            {
                let others = if *events > 1 {
                    format!(", which {events} events wait for")
                } else {
                    String::new()
                };
                self.raise(
                    AlertKind::Unserved,
                    eventid,
                    &format!("no task server serves the name '{name}'{others}"),
                );
            }
        }
    }

    fn due(&self, now: Timestamp) -> Option<AlertKind> {
        let is_due = |digest: &Digest| {
            digest.count > 0 && (now < digest.told || now - digest.told >= digest.pause)
        };
        self.digests.iter().find(|(_, digest)| is_due(digest)).map(|(trouble, _)| *trouble)
    }

    pub fn is_due(&self, now: Timestamp) -> bool {
        self.due(now).is_some()
    }

    /// The next alert that is due, with its parameters.
    pub fn take_due(&mut self, now: Timestamp) -> Option<(AlertKind, Params)> {
        let trouble = self.due(now)?;
        self.changed = true;
        let digest = self.digests.get_mut(&trouble)?;
        let is_flood = now - digest.told < digest.pause * 2;
        let pause = if is_flood { (digest.pause * 2).min(LONGEST_PAUSE) } else { FIRST_PAUSE };
        let Digest { count, source_event, mut list, listed, .. } =
            std::mem::replace(digest, Digest { told: now, pause, ..Digest::default() });
        if listed < count {
            list += &format!("and {} more", count - listed);
        }
        let count = count.to_string();
        let params = [
            ("alert", trouble.as_str()),
            ("source_event", &source_event),
            ("message", list.trim_end()),
            ("count", &count),
        ];
        Some((trouble, params.into_iter().collect()))
    }

    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// The state to store, if it has changed.
    pub fn save(&mut self) -> Option<String> {
        std::mem::take(&mut self.changed)
            .then(|| serde_json::to_string(self).expect("state is always JSON"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_flood_is_few_alerts_that_count_every_cause() {
        let (mut alerts, mut told) = (Alerts::default(), Vec::new());
        for tenth in 0..37_000 {
            let now = Timestamp::from_second(1000) + Duration::from_millis(tenth * 100);
            if tenth < 36_000 {
                alerts.raise(AlertKind::Failed, &format!("e{tenth}"), "it broke");
            }
            if tenth % 1000 == 7
                && let Some(state) = alerts.save()
            {
                alerts = serde_json::from_str(&state).unwrap();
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
