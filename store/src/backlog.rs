//! Listings and metrics of what is waiting. Each query reads only the front of its queue.

use std::collections::BTreeMap;

use rowcall_common::{RunId, Text, Timestamp, pool};
use serde::{Deserialize, Serialize};

use crate::events::{MAP_LANE, SCHEDULE_LANE, TIME_LANE};
use crate::packing::unpack_tasks;
use crate::search::Conditions;
use crate::sql::{Row, args};
use crate::{EventFilter, Result, SearchPage, Store};

/// A listing reaches only this many waiting events.
const MAX_LISTED: u32 = 10_000;

/// The oldest event is looked for among this many at the front of a wait queue.
const FRONT: u32 = 1000;

const READY_ROWS: u32 = 500;

/// What an event that no controller has taken waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// A controller, or room in its capacity.
    Controller,
    Runat,
    Maxparallel,
    /// An earlier firing of its schedule.
    Schedule,
}

impl WaitReason {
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
pub struct QueuedEvent {
    pub eventid: Text,
    pub nodemapid: Text,
    pub wait: WaitReason,
    offset: QueueOffset,
}

/// An event's `lane`, `due`, `sortkey` and `id`. A row number would shift as the queue drains.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueOffset(Text, i64, i64, i64);

#[derive(Clone, Debug)]
pub struct Backlog {
    pub count: i64,
    /// The earliest time from which an event at the front of the queue was free to start.
    pub since: Option<Timestamp>,
}

impl Store {
    fn front_of(&self, columns: &str, lanes: &str) -> String {
        // MariaDB would sort the whole wait queue if a constant `lane` were in the ORDER BY.
        let lane = if lanes.starts_with("lane =") { "" } else { "lane," };
        format!(
            "(SELECT {columns} FROM bt_events {} WHERE {lanes} \
             ORDER BY {lane} due, sortkey, id LIMIT ?) front",
            self.phrases.by_index("bt_events_waiting")
        )
    }

    /// The events that no controller has taken, in the order of their wait queues.
    pub async fn find_queued(
        &mut self,
        filter: &EventFilter,
        after: Option<QueueOffset>,
        limit: usize,
    ) -> Result<SearchPage<QueuedEvent, QueueOffset>> {
        let conditions = Conditions::on_ids(filter);
        let reach =
            if conditions.sql.is_empty() && after.is_none() { limit as u32 } else { MAX_LISTED };
        let QueueOffset(lane, due, sortkey, id) =
            after.unwrap_or(QueueOffset("".into(), i64::MIN, 0, 0));
        let sql = format!(
            "SELECT eventid, nodemapid, lane, due, sortkey, id FROM {} \
             WHERE (lane, due, sortkey, id) > (?, ?, ?, ?) {} \
             ORDER BY lane, due, sortkey, id LIMIT ?",
            self.front_of("eventid, nodemapid, lane, due, sortkey, id", "lane IS NOT NULL"),
            conditions.sql
        );
        let read = |row: &Row| {
            let wait = match row.text(2)?.as_str() {
                "" => WaitReason::Controller,
                TIME_LANE => WaitReason::Runat,
                SCHEDULE_LANE => WaitReason::Schedule,
                _ => WaitReason::Maxparallel,
            };
            let offset = QueueOffset(row.text(2)?, row.int(3)?, row.int(4)?, row.int(5)?);
            Ok(QueuedEvent { eventid: row.text(0)?, nodemapid: row.text(1)?, wait, offset })
        };
        let values =
            conditions.between(&args![reach, &lane, due, sortkey, id], &args![limit as i64]);
        let items = self.read(&sql, &values, read).await?;
        let next = items.last().filter(|_| items.len() == limit).map(|it| it.offset.clone());
        Ok(SearchPage { items, next })
    }

    /// The events that wait for this, counted up to `max`.
    pub async fn backlog(&mut self, wait: WaitReason, max: u32) -> Result<Backlog> {
        let sql = format!(
            "SELECT COUNT(*) FROM (SELECT 1 AS one FROM bt_events {} WHERE {} LIMIT ?) counted",
            self.phrases.by_index("bt_events_waiting"),
            wait.lanes()
        );
        let count = self.number(&sql, &args![max]).await?.unwrap_or(0);
        let [created, runat] = ["createtime", "runat"].map(|it| self.phrases.micros_of(it));
        let sql = format!(
            "SELECT MIN(CASE WHEN runat > created THEN runat ELSE created END) FROM {}",
            self.front_of(&format!("{created} AS created, {runat} AS runat"), &wait.lanes())
        );
        Ok(Backlog { count, since: self.number(&sql, &args![FRONT]).await?.map(Timestamp) })
    }

    /// For the first rows of ready tasks: their queue name, and the first and the last of their runs.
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
            *ready.entry(pool::split(&row.text(0)?).0.into()).or_default() +=
                unpack_tasks("bt_tasks", row.bytes(1)?).map_or(0, |tasks| tasks.len());
        }
        Ok(ready)
    }
}
