//! `bt_cursors` and `bt_firings`: how far schedules have come, and the events that they insert.

use std::collections::{BTreeMap, HashMap, HashSet};

use rowcall_common::firing::{self, FiringState};
use rowcall_common::{EventStatus, Text, Timestamp};

use crate::events::SCHEDULE_LANE;
use crate::sql::{Arg, Existing, Row, Table, args, table};
use crate::{Error, Result, Store, Topic};

const CURSORS: Table<2> = table! { bt_cursors (scheduleid) state };
const FIRINGS: Table<6> = table! {
    bt_firings (outcome, scheduleid, firsttime) lasttime, firings, reason
};
const EVENTS: Table<5> = table! { bt_events (eventid) nodemapid, params, lane, since };

const IDS_PER_STATEMENT: usize = 512;

/// An event that Rowcall inserts by itself.
#[derive(Clone, Debug)]
pub struct GeneratedEvent {
    pub eventid: Text,
    pub nodemapid: Text,
    pub params: String,
    /// When its deadline begins to count.
    pub since: Timestamp,
    pub state: InitialState,
}

/// The state in which an [`GeneratedEvent`] is inserted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InitialState {
    /// It waits for a controller, like any other event.
    Open,
    /// It waits until its schedule releases it.
    Queued,
    /// The same tick takes it.
    Taken,
}

/// A row of `bt_firings`.
#[derive(Clone, Debug, PartialEq)]
pub struct FiringRow {
    pub fate: FiringState,
    pub scheduleid: Text,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: i64,
    pub reason: Text,
}

impl FiringRow {
    pub fn one(fate: FiringState, scheduleid: &str, instant: Timestamp) -> Self {
        let (scheduleid, reason) = (scheduleid.into(), Text::default());
        Self { fate, scheduleid, first: instant, last: instant, count: 1, reason }
    }
}

/// Splits ids into lists that are padded to a power of two, so that few statements are prepared.
pub(crate) fn padded_lists<S: AsRef<str>>(ids: &[S]) -> impl Iterator<Item = Vec<&str>> {
    ids.chunks(IDS_PER_STATEMENT).map(|ids| {
        let mut list: Vec<_> = ids.iter().map(AsRef::as_ref).collect();
        list.resize(ids.len().next_power_of_two(), list[0]);
        list
    })
}

fn instant(row: &Row, index: usize) -> Result<Timestamp> {
    firing::instant(&row.text(index)?)
        .ok_or_else(|| Error::damaged(FIRINGS.name, "a time is malformed"))
}

impl Store {
    /// The cursors of all schedules, or of one.
    pub async fn cursors(&mut self, only: Option<&str>) -> Result<Vec<(Text, String)>> {
        let filter = if only.is_some() { "WHERE scheduleid = ?" } else { "" };
        let values: Vec<_> = only.map(Arg::from).into_iter().collect();
        let sql = format!("SELECT scheduleid, state FROM bt_cursors {filter}");
        self.read(&sql, &values, |row| Ok((row.text(0)?, row.string(1)?))).await
    }

    /// The schedules that have firings queued, each with how many.
    pub async fn queue_lengths(&mut self) -> Result<Vec<(Text, i64)>> {
        let sql =
            "SELECT scheduleid, COUNT(*) FROM bt_firings WHERE outcome = ? GROUP BY scheduleid";
        self.read(sql, &args![FiringState::Queued.as_str()], |row| Ok((row.text(0)?, row.int(1)?)))
            .await
    }

    /// The earliest queued firing of each of these schedules that has any.
    pub async fn first_queued(&mut self, ids: &[Text]) -> Result<HashMap<Text, Timestamp>> {
        const PER_STATEMENT: usize = 64;
        let one = "(SELECT firsttime FROM bt_firings WHERE outcome = 'QUEUED' AND scheduleid = ? \
                   ORDER BY firsttime LIMIT 1)";
        let mut first = HashMap::new();
        for ids in ids.chunks(PER_STATEMENT) {
            let mut values: Vec<_> = ids.iter().map(Arg::from).collect();
            values.resize(ids.len().next_power_of_two(), "".into());
            let sql = format!("SELECT {}", vec![one; values.len()].join(", "));
            for row in self.fetch(&sql, &values).await? {
                for (index, id) in ids.iter().enumerate() {
                    if row.optional_bytes(index)?.is_some() {
                        first.insert(id.clone(), instant(&row, index)?);
                    }
                }
            }
        }
        Ok(first)
    }

    /// Whether the event is a firing that its schedule has yet to release.
    pub async fn is_queued(&mut self, eventid: &str) -> Result<bool> {
        let Some((scheduleid, instant)) = firing::of_event(eventid) else { return Ok(false) };
        let time = instant.to_string();
        let sql =
            "SELECT firings FROM bt_firings WHERE outcome = ? AND scheduleid = ? AND firsttime = ?";
        let values = args![FiringState::Queued.as_str(), scheduleid, &time];
        Ok(self.number(sql, &values).await?.is_some())
    }

    /// The events that schedules' next firings wait for.
    pub(crate) async fn last_firings(&mut self) -> Result<HashSet<Text>> {
        #[derive(serde::Deserialize)]
        struct Cursor {
            last: Option<Timestamp>,
            #[serde(default)]
            restarted: Vec<Timestamp>,
        }
        let mut events = HashSet::new();
        for (id, state) in self.cursors(None).await? {
            if let Ok(Cursor { last, restarted }) = serde_json::from_str(&state) {
                events.extend(restarted.into_iter().chain(last).map(|at| firing::eventid(&id, at)));
            }
        }
        Ok(events)
    }

    /// A schedule's rows of this fate, the latest first.
    pub async fn firings(
        &mut self,
        scheduleid: &str,
        fate: FiringState,
        limit: u32,
    ) -> Result<Vec<FiringRow>> {
        let sql = "SELECT firsttime, lasttime, firings, reason FROM bt_firings \
                   WHERE outcome = ? AND scheduleid = ? ORDER BY firsttime DESC LIMIT ?";
        self.read(sql, &args![fate.as_str(), scheduleid, limit], |row| {
            let (last, count, reason) = (instant(row, 1)?, row.int(2)?, row.text(3)?);
            Ok(FiringRow {
                last,
                count,
                reason,
                ..FiringRow::one(fate, scheduleid, instant(row, 0)?)
            })
        })
        .await
    }

    /// The statuses of these events. An event that waits, or has only just been taken, has `None`.
    /// An event that has been purged is left out.
    pub async fn event_statuses(
        &mut self,
        eventids: &[Text],
    ) -> Result<HashMap<Text, Option<EventStatus>>> {
        let mut statuses = HashMap::new();
        let sql =
            "SELECT eventid, status, runid FROM bt_runs WHERE eventid IN (?) AND part + 0 = 0";
        for list in padded_lists(eventids) {
            let read =
                |row: &Row| Ok((row.text(0)?, EventStatus::parse(&row.text(1)?), row.int(2)?));
            let mut heads = self.read(sql, &args![&list[..]], read).await?;
            heads.sort_by_key(|(.., run)| *run);
            statuses.extend(heads.into_iter().map(|(eventid, status, _)| (eventid, status)));
        }
        let headless: Vec<_> = eventids.iter().filter(|id| !statuses.contains_key(*id)).collect();
        for list in padded_lists(&headless) {
            // One that was taken long ago and has no state has had its history deleted.
            let sql = format!(
                "SELECT eventid FROM bt_events WHERE eventid IN (?) AND (lane IS NOT NULL OR {} > ?)",
                self.phrases.micros_of("rectime")
            );
            let recently =
                self.database.clock().now().0 - 3 * self.database.lease().as_micros() as i64;
            let read = |row: &Row| Ok((row.text(0)?, None));
            statuses.extend(self.read(&sql, &args![&list[..], recently], read).await?);
        }
        Ok(statuses)
    }

    /// The same without the events that were rejected as duplicates, which hold no firing up.
    pub async fn blocking_statuses(
        &mut self,
        eventids: &[Text],
    ) -> Result<HashMap<Text, Option<EventStatus>>> {
        let mut statuses = self.event_statuses(eventids).await?;
        let is_rejected = |id: &&Text| statuses.get(*id) == Some(&Some(EventStatus::Rejected));
        let rejected: Vec<_> = eventids.iter().filter(is_rejected).collect();
        let sql = "SELECT eventid FROM bt_runs WHERE eventid IN (?) AND part + 0 = 0 \
                   AND state LIKE '%\"is_duplicate\":true%'";
        for list in padded_lists(&rejected) {
            for eventid in self.read(sql, &args![&list[..]], |row| row.text(0)).await? {
                statuses.remove(&eventid);
            }
        }
        Ok(statuses)
    }

    /// The instants between these two for which the schedule has an event.
    pub async fn fired_between(
        &mut self,
        scheduleid: &str,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Timestamp>> {
        let sql = "SELECT eventid FROM bt_events WHERE eventid BETWEEN ? AND ? \
                   UNION ALL SELECT eventid FROM bt_runs WHERE eventid BETWEEN ? AND ? AND part + 0 = 0";
        let [from, to] = [from, to].map(|it| firing::eventid(scheduleid, it));
        let ids = self.read(sql, &args![&from, &to, &from, &to], |row| row.text(0)).await?;
        let firings = ids.iter().filter_map(|id| firing::of_event(id));
        Ok(firings.filter(|(id, _)| *id == scheduleid).map(|(_, instant)| instant).collect())
    }

    /// Queues past firings, all or none. Returns false if one of their events exists by now.
    pub async fn backfill(
        &mut self,
        scheduleid: &str,
        events: &[(Timestamp, GeneratedEvent)],
    ) -> Result<bool> {
        let queued: Vec<_> = events
            .iter()
            .map(|(at, _)| FiringRow::one(FiringState::Queued, scheduleid, *at))
            .collect();
        let mut tx = self.begin().await?;
        let written = async {
            tx.add_events(events.iter().map(|(_, event)| event), Existing::Never).await?;
            tx.write_firings(&queued, Existing::Never).await?;
            tx.commit(&[Topic::Inputs]).await.map_err(Error::of_commit)
        };
        match written.await {
            Err(error) if error.is_duplicate() => Ok(false),
            written => written.map(|()| true),
        }
    }

    pub(crate) async fn add_events(
        &mut self,
        events: impl Iterator<Item = &GeneratedEvent> + Clone,
        existing: Existing,
    ) -> Result<()> {
        let lane = |state| match state {
            InitialState::Open => Some(""),
            InitialState::Queued => Some(SCHEDULE_LANE),
            InitialState::Taken => None,
        };
        let rows: Vec<_> = events
            .clone()
            .map(|it| args![&it.eventid, &it.nodemapid, &it.params, lane(it.state), it.since.0])
            .collect();
        let taken: Vec<_> = events.filter(|event| event.state == InitialState::Taken).collect();
        self.write_rows(&EVENTS, existing, &rows).await?;
        for event in taken {
            let sql =
                format!("UPDATE bt_events SET rectime = {} WHERE eventid = ?", self.phrases.now);
            self.execute(&sql, &args![&event.eventid]).await?;
        }
        Ok(())
    }

    pub(crate) async fn write_firings(
        &mut self,
        firings: &[FiringRow],
        existing: Existing,
    ) -> Result<()> {
        let times: Vec<_> =
            firings.iter().map(|it| [it.first, it.last].map(|at| at.to_string())).collect();
        let rows: Vec<_> = (firings.iter().zip(&times))
            .map(|(it, [first, last])| {
                args![it.fate.as_str(), &it.scheduleid, first, last, it.count, &it.reason]
            })
            .collect();
        self.write_rows(&FIRINGS, existing, &rows).await
    }

    /// Takes firings out of their queues, and lets their events compete with all others.
    pub(crate) async fn release_firings(&mut self, firings: &[(Text, Timestamp)]) -> Result<()> {
        for (scheduleid, instant) in firings {
            let sql =
                "DELETE FROM bt_firings WHERE outcome = ? AND scheduleid = ? AND firsttime = ?";
            self.write(sql, &args![FiringState::Queued.as_str(), scheduleid, &instant.to_string()])
                .await?;
            // SUBSTR keeps a planner from reading the whole wait queue.
            let sql = format!(
                "UPDATE bt_events SET lane = '' WHERE eventid = ? AND SUBSTR(lane, 1, 1) = '{SCHEDULE_LANE}'"
            );
            self.write(&sql, &args![&firing::eventid(scheduleid, *instant)]).await?;
        }
        Ok(())
    }

    /// Stores cursors, and deletes those without a state.
    pub(crate) async fn write_cursors(
        &mut self,
        cursors: &BTreeMap<Text, Option<String>>,
    ) -> Result<()> {
        let kept = cursors.iter().filter_map(|(id, state)| Some(args![id, state.as_ref()?]));
        self.write_rows(&CURSORS, Existing::Replace, &kept.collect::<Vec<_>>()).await?;
        let gone: Vec<_> = cursors.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        for list in padded_lists(&gone) {
            self.write("DELETE FROM bt_cursors WHERE scheduleid IN (?)", &args![&list[..]]).await?;
        }
        Ok(())
    }

    /// Records which of these events, which are being purged, were firings. A backfill must not
    /// mistake them for firings that never ran.
    pub(crate) async fn note_purged_firings(&mut self, eventids: &[&str]) -> Result<()> {
        let mut firings: Vec<_> = eventids.iter().filter_map(|id| firing::of_event(id)).collect();
        firings.sort_unstable();
        for own in firings.chunk_by(|a, b| a.0 == b.0) {
            let ((scheduleid, first), (_, last)) = (own[0], own[own.len() - 1]);
            let sql = "SELECT 1 FROM bt_schedules WHERE scheduleid = ?";
            if self.number(sql, &args![scheduleid]).await?.is_none() {
                continue;
            }
            let earlier = self.firings(scheduleid, FiringState::Purged, u32::MAX).await?;
            let mut all = FiringRow {
                last,
                count: own.len() as i64,
                ..FiringRow::one(FiringState::Purged, scheduleid, first)
            };
            for row in earlier {
                (all.first, all.last) = (all.first.min(row.first), all.last.max(row.last));
                all.count += row.count;
                let sql = "DELETE FROM bt_firings WHERE outcome = ? AND scheduleid = ? AND firsttime = ? AND lasttime = ?";
                let [first, last] = [row.first, row.last].map(|it| it.to_string());
                let key = args![FiringState::Purged.as_str(), scheduleid, &first, &last];
                if self.execute(sql, &key).await? == 0 {
                    return Err(Error::Conflict(
                        "another purge is at the same schedule's events; try again",
                    ));
                }
            }
            self.write_firings(&[all], Existing::Never).await?;
        }
        Ok(())
    }

    pub(crate) async fn purge_dropped_firings(&mut self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM bt_firings WHERE outcome = ? AND lasttime < ?";
        self.execute(sql, &args![FiringState::Dropped.as_str(), &before.to_string()])
            .await
            .map(drop)
    }
}
