//! `bt_events`, as the controller reads it: in lanes, so that what must wait is not read again.

use std::collections::BTreeMap;

use rowcall_common::{Text, Timestamp, limits};

use crate::sql::{Arg, Phrases, Row, args};
use crate::{Dialect, Error, Place, Result, Store};

/// Longer parameters are fetched one event at a time, which bounds the size of a batch.
const SHORT_PARAMS_BYTES: usize = 2048;

pub(crate) const SCHEDULE_LANE: &str = "$";
pub(crate) const TIME_LANE: &str = "@";
pub(crate) const MAP_LANE: &str = "m";

/// Where an event waits to be taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Where every event begins. Only the controller's capacity holds it here.
    Open,
    /// For its `runat`.
    Until(Timestamp),
    /// For room under this map's `maxparallel`.
    Map(Text),
    /// For an earlier firing of its schedule.
    Schedule,
    /// Nowhere: it was inserted with a `rectime`, as rows copied from an old system are.
    Dismissed,
}

impl Lane {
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
    /// With the id, its place in its lane.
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
    /// It stands in a lane: no controller has taken it.
    pub waiting: bool,
    /// A controller has taken it, which is not so for a row that was inserted with a `rectime`.
    pub was_taken: bool,
    /// It stands in its map's lane.
    pub waits_for_map: bool,
    /// That lane is the one for firings that wait for an earlier one.
    pub is_behind: bool,
    /// From when its deadline counts, if that has been noted.
    pub since: Option<Timestamp>,
    /// Its deadline has been told as missed.
    pub is_late: bool,
    /// Why the message that it stands for could not become an event.
    pub refusal: Option<Text>,
}

fn select(dialect: Dialect) -> String {
    let (runat, rectime) = match dialect {
        Dialect::Postgres => ("extract(epoch FROM runat)", "rectime"),
        Dialect::MySql => ("UNIX_TIMESTAMP(runat)", "rectime"),
        Dialect::Sqlite => ("runat", "NULLIF(rectime, '')"),
    };
    let [weight, priority, runat] = ["weight", "priority", runat].map(|it| dialect.text_of(it));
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
        params: if params_bytes <= SHORT_PARAMS_BYTES {
            Some(row.bytes(3)?.to_vec())
        } else {
            None
        },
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
    /// The first events of a lane, by priority and then by arrival; or those of one priority
    /// `from` a place on. With `unlocked_only` it passes over rows that an application has locked,
    /// at the cost of a write for each row.
    pub async fn waiting_events(
        &mut self,
        lane: &Lane,
        from: Option<Place>,
        limit: u32,
        unlocked_only: bool,
    ) -> Result<Vec<EventRow>> {
        let sql = format!(
            "{} {} WHERE lane = ? AND due = 0 {} ORDER BY sortkey, id LIMIT ? {}",
            select(self.dialect),
            self.dialect.by_index("bt_events_waiting"),
            if from.is_some() { "AND sortkey = ? AND id >= ?" } else { "" },
            if unlocked_only { self.dialect.skip_locked() } else { "" }
        );
        let lane = lane.columns().0;
        let place = from.into_iter().flat_map(|place| args![place.sortkey, place.id]);
        let values: Vec<_> =
            args![lane.as_deref()].into_iter().chain(place).chain(args![limit]).collect();
        self.read(&sql, &values, read_event).await
    }

    /// The ids of events whose `runat` has come.
    pub async fn due_events(
        &mut self,
        now: Timestamp,
        limit: u32,
        unlocked_only: bool,
    ) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT id FROM bt_events {} WHERE lane = ? AND due <= ? ORDER BY due, sortkey, id LIMIT ? {}",
            self.dialect.by_index("bt_events_waiting"),
            if unlocked_only { self.dialect.skip_locked() } else { "" }
        );
        self.read(&sql, &args![TIME_LANE, now.0, limit], |row| row.int(0)).await
    }

    /// The first events that wait for their `runat`, each with the time that it was filed for.
    pub async fn timed_events(&mut self, limit: u32) -> Result<Vec<(EventRow, Timestamp)>> {
        let by_lane = self.dialect.by_index("bt_events_waiting");
        let sql = format!(
            "{} {by_lane} WHERE lane = ? ORDER BY due, sortkey, id LIMIT ?",
            select(self.dialect)
        );
        self.read(&sql, &args![TIME_LANE, limit], |row| Ok((read_event(row)?, row.time(11)?))).await
    }

    /// Events of these maps that could start but for others, and whose deadline either has not
    /// been noted yet, or counts from `before` or earlier and has not been told as missed.
    pub async fn lingering_events(
        &mut self,
        maps: &[&str],
        before: Timestamp,
        limit: u32,
        unlocked_only: bool,
    ) -> Result<Vec<EventRow>> {
        let of_maps: Vec<_> = maps.iter().map(|map| format!("{MAP_LANE}{map}")).collect();
        let lanes: Vec<_> =
            ["", SCHEDULE_LANE].into_iter().chain(of_maps.iter().map(String::as_str)).collect();
        let sql = format!(
            "{} {} WHERE lane IN (?) AND TRIM(nodemapid) IN (?) AND COALESCE(since, 0) BETWEEN 0 AND ? LIMIT ? {}",
            select(self.dialect),
            self.dialect.by_index("bt_events_waiting"),
            if unlocked_only { self.dialect.skip_locked() } else { "" }
        );
        self.read(&sql, &args![&lanes[..], maps, before.0, limit], read_event).await
    }

    /// Whether a tick that changed this row would have to wait.
    pub async fn is_event_locked(&mut self, id: i64) -> Result<bool> {
        let sql = format!("SELECT id FROM bt_events WHERE id = ? {}", self.dialect.skip_locked());
        Ok(self.number(&sql, &args![id]).await?.is_none())
    }

    /// When the first event that waits for its `runat` is due.
    pub async fn next_due_time(&mut self) -> Result<Option<Timestamp>> {
        let sql = "SELECT due FROM bt_events WHERE lane = ? ORDER BY due LIMIT 1";
        Ok(self.number(sql, &args![TIME_LANE]).await?.map(Timestamp))
    }

    /// The maps that have events waiting for their `maxparallel`.
    pub async fn crowded_maps(&mut self) -> Result<Vec<Text>> {
        let sql = "SELECT lane FROM bt_events WHERE lane > ? ORDER BY lane LIMIT 1";
        let mut maps = Vec::new();
        let mut lane = Text::from(MAP_LANE);
        while let Some(next) = self.read(sql, &args![&lane], |row| row.text(0)).await?.pop() {
            maps.extend(next.strip_prefix(MAP_LANE).map(Text::from));
            lane = next;
        }
        Ok(maps)
    }

    /// A condition: the row of `bt_events` was inserted anew after a run of its id that ended at
    /// `end`. A run can end before the tick that took its row has committed, but not by a lease.
    pub(crate) fn is_successor(&self, end: &str) -> String {
        let (taken, lease) = (self.dialect.micros_of("rectime"), self.database.lease().as_micros());
        format!(
            "{end} IS NOT NULL AND (lane IS NOT NULL OR COALESCE({taken}, 0) > {end} + {lease})"
        )
    }

    /// The event of this id, taken or not.
    pub async fn event(&mut self, eventid: &str) -> Result<Option<EventRow>> {
        let sql = format!("{} WHERE eventid = ?", select(self.dialect));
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
        // Without its `due`, the row does not grow, for which MySQL would rearrange its page each time.
        let set = format!("rectime = {}, lane = NULL, due = NULL", self.dialect.now());
        if self.update_events(&set, &[], ids).await? < ids.len() as u64 {
            return Err(Error::Conflict("an event was deleted while the controller was taking it"));
        }
        Ok(())
    }

    pub(crate) async fn file_events(&mut self, events: &[(i64, Lane)]) -> Result<()> {
        let mut lanes = BTreeMap::<&Lane, Vec<i64>>::new();
        for (id, lane) in events {
            lanes.entry(lane).or_default().push(*id);
        }
        for (lane, ids) in lanes {
            let (name, due) = lane.columns();
            self.update_events("lane = ?, due = ?", &args![name.as_deref(), due], &ids).await?;
        }
        Ok(())
    }

    pub(crate) async fn update_events(
        &mut self,
        set: &str,
        values: &[Arg<'_>],
        ids: &[i64],
    ) -> Result<u64> {
        if ids.is_empty() {
            return Ok(0);
        }
        // One walk along the key is cheaper than a search for each.
        let (filter, which) =
            match ids.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])) {
                true => ("BETWEEN ? AND ?", &args![ids[0], ids[ids.len() - 1]][..]),
                false => ("IN (?)", &args![ids][..]),
            };
        let sql = format!(
            "UPDATE bt_events {} SET {set} WHERE id {filter}",
            self.dialect.by_index("PRIMARY")
        );
        self.execute(&sql, &[values, which].concat()).await
    }
}
