//! What waits, for people and for metrics. Each query reads only the front of its queue.

use std::collections::BTreeMap;

use rowcall_common::{RunId, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::events::{MAP_LANE, SCHEDULE_LANE, TIME_LANE};
use crate::history::Conditions;
use crate::packing::unpack_tasks;
use crate::sql::{Phrases, Row, args};
use crate::{EventFilter, Found, Result, Store};

/// The waiting events that a list reaches.
const LISTED: u32 = 10_000;

/// The events at the front of a lane among which the oldest is looked for.
const FRONT: u32 = 1000;

const READY_ROWS: u32 = 500;

/// What an event that no controller has taken waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A controller, or room in its capacity.
    Controller,
    Runat,
    Maxparallel,
    /// An earlier firing of its schedule.
    Schedule,
}

impl Wait {
    pub const ALL: [Self; 4] = [Self::Controller, Self::Runat, Self::Maxparallel, Self::Schedule];

    fn lanes(self) -> String {
        match self {
            Self::Controller => "lane = ''".to_owned(),
            Self::Runat => format!("lane = '{TIME_LANE}'"),
            Self::Schedule => format!("lane = '{SCHEDULE_LANE}'"),
            Self::Maxparallel => format!("lane > '{MAP_LANE}'"),
        }
    }
}

/// What a list shows of an event that no controller has taken.
#[derive(Clone, Debug)]
pub struct Queued {
    pub eventid: Text,
    pub nodemapid: Text,
    pub wait: Wait,
    place: QueuePlace,
}

/// An event's `lane`, `due`, `sortkey` and `id`. A count would shift as the queue drains.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuePlace(Text, i64, i64, i64);

#[derive(Clone, Debug)]
pub struct Backlog {
    pub count: i64,
    /// The earliest time from which one of those at the front was free to start.
    pub since: Option<Timestamp>,
}

impl Store {
    fn front_of(&self, columns: &str, lanes: &str) -> String {
        // MariaDB would sort a whole lane if its name stood in the order.
        let lane = if lanes.starts_with("lane =") { "" } else { "lane," };
        format!(
            "(SELECT {columns} FROM bt_events {} WHERE {lanes} \
             ORDER BY {lane} due, sortkey, id LIMIT ?) front",
            self.dialect.by_index("bt_events_waiting")
        )
    }

    /// The events that no controller has taken, in the order of their lanes.
    pub async fn find_queued(
        &mut self,
        filter: &EventFilter,
        after: Option<QueuePlace>,
        limit: usize,
    ) -> Result<Found<Queued, QueuePlace>> {
        let conditions = Conditions::on_ids(filter);
        let reach =
            if conditions.sql.is_empty() && after.is_none() { limit as u32 } else { LISTED };
        let QueuePlace(lane, due, sortkey, id) =
            after.unwrap_or(QueuePlace("".into(), i64::MIN, 0, 0));
        let sql = format!(
            "SELECT eventid, nodemapid, lane, due, sortkey, id FROM {} \
             WHERE (lane, due, sortkey, id) > (?, ?, ?, ?) {} \
             ORDER BY lane, due, sortkey, id LIMIT ?",
            self.front_of("eventid, nodemapid, lane, due, sortkey, id", "lane IS NOT NULL"),
            conditions.sql
        );
        let read = |row: &Row| {
            let wait = match row.text(2)?.as_str() {
                "" => Wait::Controller,
                TIME_LANE => Wait::Runat,
                SCHEDULE_LANE => Wait::Schedule,
                _ => Wait::Maxparallel,
            };
            let place = QueuePlace(row.text(2)?, row.int(3)?, row.int(4)?, row.int(5)?);
            Ok(Queued { eventid: row.text(0)?, nodemapid: row.text(1)?, wait, place })
        };
        let values =
            conditions.between(&args![reach, &lane, due, sortkey, id], &args![limit as i64]);
        let items = self.read(&sql, &values, read).await?;
        let next = items.last().filter(|_| items.len() == limit).map(|it| it.place.clone());
        Ok(Found { items, next })
    }

    /// The events that wait for this, counted up to `most`.
    pub async fn backlog(&mut self, wait: Wait, most: u32) -> Result<Backlog> {
        let sql = format!(
            "SELECT COUNT(*) FROM (SELECT 1 AS one FROM bt_events {} WHERE {} LIMIT ?) counted",
            self.dialect.by_index("bt_events_waiting"),
            wait.lanes()
        );
        let count = self.number(&sql, &args![most]).await?.unwrap_or(0);
        let [created, runat] = ["createtime", "runat"].map(|it| self.dialect.micros_of(it));
        let sql = format!(
            "SELECT MIN(CASE WHEN runat > created THEN runat ELSE created END) FROM {}",
            self.front_of(&format!("{created} AS created, {runat} AS runat"), &wait.lanes())
        );
        Ok(Backlog { count, since: self.number(&sql, &args![FRONT]).await?.map(Timestamp) })
    }

    /// For the first rows of ready tasks: their name, and the first and the last of their runs.
    pub async fn ready_runs(&mut self) -> Result<Vec<(Text, [RunId; 2])>> {
        let sql = "SELECT name, firstrun, lastrun FROM bt_tasks ORDER BY place LIMIT ?";
        self.read(sql, &args![READY_ROWS], |row| Ok((row.text(0)?, [row.int(1)?, row.int(2)?])))
            .await
    }

    /// How many tasks of each name a server could claim now.
    pub async fn ready_by_name(&mut self) -> Result<BTreeMap<Text, usize>> {
        let sql = "SELECT name, payload FROM bt_tasks ORDER BY place LIMIT ?";
        let mut ready = BTreeMap::new();
        for row in self.fetch(sql, &args![READY_ROWS]).await? {
            *ready.entry(row.text(0)?).or_default() +=
                unpack_tasks("bt_tasks", row.bytes(1)?).map_or(0, |tasks| tasks.len());
        }
        Ok(ready)
    }
}
