//! The first rows of `bt_tasks` that a server could take, as its store last saw them.
//!
//! A claim must unpack rows, so locking them costs round trips. A server that knows the rows already
//! claims by compare and swap instead, in the round trip that commits. What it remembers reserves
//! nothing. If other servers keep changing the rows, it goes back to locking them.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{ExchangeReply, Server};
use rowcall_common::task::Task;

use crate::packing::{pack_tasks, unpack_tasks};
use crate::rescan::Rescan;
use crate::sql::{Arg, Phrases, Row, args};
use crate::tasks::{Claim, first_of_priority, names};
use crate::{Result, Store};

/// The most rows that are remembered, and the largest payload.
const ROWS: usize = 8;
const ROW_BYTES: usize = 4096;

/// However many swaps have failed, one is tried again after this many exchanges.
const LONGEST_PAUSE: u32 = 1024;

const HALTS: &str = "FROM bt_taskinfos WHERE halts IS NOT NULL";

#[derive(Default)]
pub(crate) struct QueueHead {
    /// The `place` at which a row was last found.
    offset: i64,
    rescan: Rescan,
    seen: Option<SeenRows>,
    /// For how many more exchanges claims lock their rows, and what that was last set to.
    pause_left: u32,
    pause: u32,
}

/// Rows of one priority, in order.
struct SeenRows {
    serverid: Text,
    rows: Vec<SeenRow>,
    /// The server had no other rows.
    is_all: bool,
}

struct SeenRow {
    place: i64,
    payload: Vec<u8>,
    tasks: Vec<Task>,
}

/// The query for the first rows.
pub(crate) struct HeadQuery<'a> {
    pub sql: String,
    names: Vec<&'a str>,
    offset: i64,
    /// When the query was made, if it reads the table from its start.
    scan_start: Option<Instant>,
}

impl HeadQuery<'_> {
    pub fn args(&self) -> [Arg<'_>; 4] {
        args![&self.names[..], first_of_priority(self.offset), &self.names[..], self.offset]
    }
}

/// What a [`HeadQuery`] has found.
pub(crate) struct FirstRows<'a> {
    /// Places in order. A payload is missing if it is large, or if further rows may follow unread.
    rows: Vec<(i64, Option<&'a [u8]>)>,
    /// Some event has a fatal report that the controller has not acted on.
    pub is_halting: bool,
}

impl FirstRows<'_> {
    pub fn first_place(&self) -> Option<i64> {
        self.rows.first().map(|(place, _)| *place)
    }
}

/// A claim that was worked out from remembered rows. It holds only if they have not changed.
pub(crate) struct Swap {
    pub granted: ExchangeReply,
    /// The server has no room for more.
    pub is_full: bool,
    /// Each row's place, its payload, and what is left of that.
    rows: Vec<(i64, Vec<u8>, Option<Vec<u8>>)>,
}

impl QueueHead {
    pub fn query<'a>(&self, phrases: &Phrases, server: &'a Server) -> HeadQuery<'a> {
        let member = phrases.union_member;
        let sql = format!(
            "{member}(SELECT place, CASE WHEN OCTET_LENGTH(payload) <= {ROW_BYTES} THEN payload END \
             FROM bt_tasks WHERE name IN (?) AND place < ? ORDER BY place LIMIT 1) UNION ALL \
             {member}(SELECT place, CASE WHEN OCTET_LENGTH(payload) <= {ROW_BYTES} THEN payload END \
             FROM bt_tasks WHERE name IN (?) AND place >= ? ORDER BY place LIMIT {ROWS}) UNION ALL \
             {member}(SELECT NULL, NULL {HALTS} LIMIT 1)"
        );
        // Within a priority, rows commit in the order of their places. So reading on from the last
        // row found misses only a new leader's rows, and skips the dead rows of a held snapshot.
        let scan_start = self.rescan.is_due(Duration::ZERO).then(Instant::now);
        let offset = if scan_start.is_some() { 0 } else { self.offset };
        HeadQuery { sql, names: names(server), offset, scan_start }
    }

    pub fn read<'a>(&mut self, query: &HeadQuery<'_>, rows: &'a [Row]) -> Result<FirstRows<'a>> {
        let mut first = FirstRows { rows: Vec::new(), is_halting: false };
        for row in rows {
            match row.optional_int(0)? {
                Some(place) => first.rows.push((place, row.optional_bytes(1)?)),
                None => first.is_halting = true,
            }
        }
        first.rows.sort_unstable_by_key(|(place, _)| *place);
        if first.first_place().is_some_and(|place| place < query.offset) {
            // The query has read only one row of the higher priorities.
            first.rows.insert(1, (query.offset, None));
        }
        if let Some(start) = query.scan_start {
            self.rescan.note(start);
        }
        self.offset = first.first_place().unwrap_or(self.offset);
        Ok(first)
    }

    pub fn remember(&mut self, server: &Server, first: &FirstRows<'_>) {
        self.seen = None;
        if first.is_halting || self.pause_left > 0 {
            return;
        }
        // A swap could not tell that a new row has come between those of two priorities.
        let priority = first.first_place().map(first_of_priority);
        let readable = first.rows.iter().map_while(|&(place, payload)| {
            let payload = payload.filter(|_| Some(first_of_priority(place)) == priority)?;
            let tasks = unpack_tasks("bt_tasks", payload).ok()?;
            Some(SeenRow { place, payload: payload.to_vec(), tasks })
        });
        let rows: Vec<_> = readable.collect();
        let is_all = rows.len() == first.rows.len() && rows.len() < ROWS;
        self.seen = Some(SeenRows { serverid: server.id.clone(), rows, is_all });
    }

    /// Whether the next claim would gain by a new look at the rows.
    pub fn runs_low(&self, server: &Server) -> bool {
        let rows = self.seen.iter().flat_map(|seen| &seen.rows);
        let tasks: usize = rows.map(|row| row.tasks.len()).sum();
        self.pause_left == 0 && tasks < server.capacity as usize
    }

    pub fn forget(&mut self) {
        self.seen = None;
    }

    /// Takes tasks from the remembered rows, unless a claim that locks rows might take others.
    pub fn plan_swap(&mut self, server: &Server, free: u32) -> Option<Swap> {
        self.pause_left = self.pause_left.saturating_sub(1);
        let mut seen = self.seen.take().filter(|seen| seen.serverid == server.id && free > 0)?;
        let mut claim = Claim::new(server, free, Default::default());
        let mut rows = Vec::new();
        for row in &mut seen.rows {
            if claim.full {
                break;
            }
            let before = row.tasks.len();
            row.tasks = claim.take_from(std::mem::take(&mut row.tasks));
            if row.tasks.len() < before {
                let left = (!row.tasks.is_empty()).then(|| pack_tasks(&row.tasks));
                let payload = std::mem::replace(&mut row.payload, left.clone().unwrap_or_default());
                rows.push((row.place, payload, left));
            }
        }
        if claim.granted.blocked || !(claim.full || seen.is_all) {
            return None;
        }
        seen.rows.retain(|row| !row.tasks.is_empty());
        self.seen = Some(seen);
        Some(Swap { granted: claim.granted, is_full: claim.full, rows })
    }

    pub fn note_swap(&mut self, has_held: bool) {
        if has_held {
            self.pause /= 2;
        } else {
            self.pause = (self.pause * 4).clamp(2, LONGEST_PAUSE);
            (self.pause_left, self.seen) = (self.pause, None);
        }
    }
}

impl Store {
    /// Inserts `claim`, the values of a row of `bt_claims`, and takes its tasks out of their rows.
    /// It does neither if a row has changed or is locked, if one of a higher priority has come, or
    /// if an event is being halted. The last write matches a row only if the swap has held.
    pub(crate) async fn write_swap(
        &mut self,
        server: &Server,
        swap: &Swap,
        (insert, claim): (&str, &[Arg<'_>; 6]),
    ) -> Result<()> {
        let Some((first, ..)) = swap.rows.first() else { return Ok(()) };
        let is_unchanged = format!(
            " AND (SELECT payload FROM bt_tasks WHERE place = ? {}) = ?",
            self.phrases.skip_locked(true)
        );
        let sql = format!(
            "{insert} SELECT ?, ?, ?, ?, ?, ? {} WHERE (SELECT 1 {HALTS} LIMIT 1) IS NULL \
             AND (SELECT place FROM bt_tasks WHERE name IN (?) AND place < ? ORDER BY place LIMIT 1) IS NULL{}",
            self.phrases.from_nothing,
            is_unchanged.repeat(swap.rows.len())
        );
        let names = names(server);
        let mut values = [&claim[..], &args![&names[..], first_of_priority(*first)]].concat();
        values.extend(swap.rows.iter().flat_map(|(place, payload, _)| args![*place, payload]));
        self.write(&sql, &values).await?;
        // With the condition beside the key, MariaDB would wait for the row's lock before testing it.
        let if_claimed =
            "WHERE place = (SELECT ? FROM bt_claims WHERE serverid = ? AND exchange = ?)";
        for (place, _, left) in &swap.rows {
            let key = [Arg::from(*place), claim[0], claim[1]];
            match left {
                None => self.write(&format!("DELETE FROM bt_tasks {if_claimed}"), &key).await?,
                Some(left) => {
                    let sql = format!("UPDATE bt_tasks SET payload = ? {if_claimed}");
                    self.write(&sql, &[&args![left][..], &key].concat()).await?;
                }
            }
        }
        Ok(())
    }
}
