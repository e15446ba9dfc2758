//! `bt_events`, as the controller reads it. An event that must wait is moved to a wait queue, which
//! is the column `lane`, so that it is not read again on every tick.

use std::collections::BTreeMap;

use rowcall_common::{Text, Timestamp, limits};

use crate::sql::{Arg, Check, Phrases, Row, args};
use crate::{Error, Result, Store};

/// Longer parameters are fetched one event at a time, which bounds the size of a batch.
const SHORT_PARAMS_BYTES: usize = 2048;

pub(crate) const SCHEDULE_LANE: &str = "$";
pub(crate) const TIME_LANE: &str = "@";
pub(crate) const MAP_LANE: &str = "m";

/// An event's offset in its wait queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventOffset {
    /// Its priority, negated.
    pub sortkey: i64,
    pub id: i64,
}

/// Where an event waits to be taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitQueue {
    /// Every event begins here, and waits only for the controller's capacity.
    Open,
    /// The event waits for its `runat`.
    Until(Timestamp),
    /// The event waits for room under this map's `maxparallel`.
    Map(Text),
    /// The event waits for an earlier firing of its schedule.
    Schedule,
    /// The event is ignored: it was inserted with a `rectime`, like a row copied from an old
    /// system.
    Dismissed,
}

impl WaitQueue {
    fn columns(&self) -> (Option<String>, i64) {
        match self {
            Self::Open => (Some(String::new()), 0),
            Self::Until(due) => (Some(TIME_LANE.to_owned()), due.0),
            Self::Map(map) => (Some(format!("{MAP_LANE}{map}")), 0),
            Self::Schedule => (Some(SCHEDULE_LANE.to_owned()), 0),
            Self::Dismissed => (None, 0),
        }
    }
}

/// An event as its application wrote it. SQLite lets any column hold anything, so values are
/// text, and NULL is the empty text.
#[derive(Clone, Debug, Default)]
pub struct EventRow {
    pub id: i64,
    /// The negated priority.
    pub sortkey: i64,
    pub eventid: Text,
    pub nodemapid: Text,
    /// `None` while long parameters are yet to be fetched with [`Store::event_params`].
    pub params: Option<Vec<u8>>,
    pub params_bytes: usize,
    pub weight: Text,
    pub priority: Text,
    /// Seconds since 1970; on SQLite, whatever the column holds.
    pub runat: Text,
    pub has_rectime: bool,
    /// The event is in a wait queue, so no controller has taken it.
    pub waiting: bool,
    /// A controller has taken the event. It is false for a row inserted with a `rectime`.
    pub was_taken: bool,
    /// The event is in its map's wait queue.
    pub waits_for_map: bool,
    /// The event is a firing that waits for an earlier one.
    pub is_behind: bool,
    /// When its deadline began to count, if that has been stored.
    pub since: Option<Timestamp>,
    /// An alert has been raised for its missed deadline.
    pub is_late: bool,
    /// Why the broker message that this row records could not become an event.
    pub refusal: Option<Text>,
}

fn select(phrases: &Phrases) -> String {
    let Phrases { rectime, runat, .. } = phrases;
    let [weight, priority, runat] = ["weight", "priority", runat].map(|it| phrases.text_of(it));
    format!(
        "SELECT id, eventid, nodemapid, \
         CASE WHEN OCTET_LENGTH(params) <= {SHORT_PARAMS_BYTES} THEN params END, OCTET_LENGTH(params), \
         {weight}, {priority}, {runat}, CASE WHEN {rectime} IS NULL THEN 0 ELSE 1 END, \
         lane, sortkey, due, since, refusal FROM bt_events"
    )
}

fn read_event(row: &Row) -> Result<EventRow> {
    let params_bytes = row.int(4)? as usize;
    let lane = row.optional_bytes(9)?;
    let since = row.optional_int(12)?;
    Ok(EventRow {
        id: row.int(0)?,
        sortkey: row.int(10)?,
        eventid: row.text(1)?,
        nodemapid: row.text(2)?,
        params: (params_bytes <= SHORT_PARAMS_BYTES).then_some(row.bytes(3)?.to_vec()),
        params_bytes,
        weight: row.text(5)?,
        priority: row.text(6)?,
        runat: row.text(7)?,
        has_rectime: row.int(8)? == 1,
        waiting: lane.is_some(),
        was_taken: lane.is_none() && row.optional_int(11)?.is_none(),
        is_behind: lane == Some(SCHEDULE_LANE.as_bytes()),
        since: since.map(|since| Timestamp(since.saturating_abs())),
        is_late: since.is_some_and(i64::is_negative),
        refusal: row.optional_text(13)?,
        waits_for_map: lane.is_some_and(|lane| lane.starts_with(MAP_LANE.as_bytes())),
    })
}

impl Store {
    /// The first events of a wait queue, by priority and then by arrival. With `from`, only those
    /// of its priority from that offset on. `skip_locked` skips rows that an application has
    /// locked, at the cost of a write for each row.
    pub async fn waiting_events(
        &mut self,
        lane: &WaitQueue,
        from: Option<EventOffset>,
        limit: u32,
        skip_locked: bool,
    ) -> Result<Vec<EventRow>> {
        let sql = format!(
            "{} {} WHERE lane = ? AND due = 0 {} ORDER BY sortkey, id LIMIT ? {}",
            select(self.phrases),
            self.phrases.by_index("bt_events_waiting"),
            if from.is_some() { "AND sortkey = ? AND id >= ?" } else { "" },
            self.phrases.skip_locked(skip_locked)
        );
        let lane = lane.columns().0;
        let offset = from.into_iter().flat_map(|offset| args![offset.sortkey, offset.id]);
        let values: Vec<_> =
            args![lane.as_deref()].into_iter().chain(offset).chain(args![limit]).collect();
        self.read(&sql, &values, read_event).await
    }

    /// The ids of events whose `runat` has come.
    pub async fn due_events(
        &mut self,
        now: Timestamp,
        limit: u32,
        skip_locked: bool,
    ) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT id FROM bt_events {} WHERE lane = ? AND due <= ? ORDER BY due, sortkey, id LIMIT ? {}",
            self.phrases.by_index("bt_events_waiting"),
            self.phrases.skip_locked(skip_locked)
        );
        self.read(&sql, &args![TIME_LANE, now.0, limit], |row| row.int(0)).await
    }

    /// The first events that wait for their `runat`, each with the time that it was filed for.
    pub async fn timed_events(&mut self, limit: u32) -> Result<Vec<(EventRow, Timestamp)>> {
        let by_index = self.phrases.by_index("bt_events_waiting");
        let sql = format!(
            "{} {by_index} WHERE lane = ? ORDER BY due, sortkey, id LIMIT ?",
            select(self.phrases)
        );
        self.read(&sql, &args![TIME_LANE, limit], |row| Ok((read_event(row)?, row.time(11)?))).await
    }

    /// The events of these maps that wait only for other events, and whose deadline needs
    /// attention: its start is not stored yet, or it began by `before` and no alert has been
    /// raised.
    pub async fn deadline_candidates(
        &mut self,
        maps: &[&str],
        before: Timestamp,
        limit: u32,
        skip_locked: bool,
    ) -> Result<Vec<EventRow>> {
        let of_maps: Vec<_> = maps.iter().map(|map| format!("{MAP_LANE}{map}")).collect();
        let lanes: Vec<_> =
            ["", SCHEDULE_LANE].into_iter().chain(of_maps.iter().map(String::as_str)).collect();
        let sql = format!(
            "{} {} WHERE lane IN (?) AND TRIM(nodemapid) IN (?) AND COALESCE(since, 0) BETWEEN 0 AND ? LIMIT ? {}",
            select(self.phrases),
            self.phrases.by_index("bt_events_waiting"),
            self.phrases.skip_locked(skip_locked)
        );
        self.read(&sql, &args![&lanes[..], maps, before.0, limit], read_event).await
    }

    /// Whether a tick that changed this row would have to wait.
    pub async fn is_event_locked(&mut self, id: i64) -> Result<bool> {
        let sql =
            format!("SELECT id FROM bt_events WHERE id = ? {}", self.phrases.skip_locked(true));
        Ok(self.number(&sql, &args![id]).await?.is_none())
    }

    /// When the first event that waits for its `runat` is due.
    pub async fn next_due_time(&mut self) -> Result<Option<Timestamp>> {
        let sql = "SELECT due FROM bt_events WHERE lane = ? ORDER BY due LIMIT 1";
        Ok(self.number(sql, &args![TIME_LANE]).await?.map(Timestamp))
    }

    /// The maps that have events waiting for their `maxparallel`.
    pub async fn maps_at_maxparallel(&mut self) -> Result<Vec<Text>> {
        let sql = "SELECT lane FROM bt_events WHERE lane > ? ORDER BY lane LIMIT 1";
        let mut maps = Vec::new();
        let mut lane = Text::from(MAP_LANE);
        while let Some(next) = self.read(sql, &args![&lane], |row| row.text(0)).await?.pop() {
            maps.extend(next.strip_prefix(MAP_LANE).map(Text::from));
            lane = next;
        }
        Ok(maps)
    }

    /// A SQL condition that the row of `bt_events` was inserted again after a run with its id ended
    /// at `end`. A run can end before the tick that took its row commits, but not a whole lease
    /// before.
    pub(crate) fn is_successor(&self, end: &str) -> String {
        let (taken, lease) = (self.phrases.micros_of("rectime"), self.database.lease().as_micros());
        format!(
            "{end} IS NOT NULL AND (lane IS NOT NULL OR COALESCE({taken}, 0) > {end} + {lease})"
        )
    }

    /// The event of this id, taken or not.
    pub async fn event(&mut self, eventid: &str) -> Result<Option<EventRow>> {
        let sql = format!("{} WHERE eventid = ?", select(self.phrases));
        Ok(self.read(&sql, &args![eventid], read_event).await?.pop())
    }

    /// Fetches long parameters, unless they are over the limit.
    pub async fn event_params(&mut self, event: &mut EventRow) -> Result<()> {
        if event.params.is_none() && event.params_bytes <= limits::PARAMS_BYTES {
            let sql = "SELECT params FROM bt_events WHERE id = ?";
            let rows = self.read(sql, &args![event.id], |row| Ok(row.bytes(0)?.to_vec())).await?;
            event.params = Some(rows.concat());
        }
        Ok(())
    }

    pub(crate) async fn take_events(&mut self, ids: &[i64]) -> Result<()> {
        // Clearing `due` keeps the row from growing, which would make MySQL rearrange its page.
        let set = format!("rectime = {}, lane = NULL, due = NULL", self.phrases.now);
        let otherwise =
            || Error::Conflict("an event was deleted while the controller was taking it");
        self.update_events(&set, &[], ids, Some(Check { rows: ids.len(), otherwise })).await
    }

    pub(crate) async fn move_events(&mut self, events: &[(i64, WaitQueue)]) -> Result<()> {
        let mut lanes = BTreeMap::<&WaitQueue, Vec<i64>>::new();
        for (id, lane) in events {
            lanes.entry(lane).or_default().push(*id);
        }
        for (lane, ids) in lanes {
            let (name, due) = lane.columns();
            self.update_events("lane = ?, due = ?", &args![name.as_deref(), due], &ids, None)
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn update_events(
        &mut self,
        set: &str,
        values: &[Arg<'_>],
        ids: &[i64],
        check: Option<Check>,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        // A range scan is cheaper than a lookup for each id.
        let (filter, which) =
            match ids.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])) {
                true => ("BETWEEN ? AND ?", &args![ids[0], ids[ids.len() - 1]][..]),
                false => ("IN (?)", &args![ids][..]),
            };
        let sql = format!(
            "UPDATE bt_events {} SET {set} WHERE id {filter}",
            self.phrases.by_index("PRIMARY")
        );
        self.write_checked(&sql, &[values, which].concat(), check).await
    }
}
