//! Searching the events and the attempts, newest first.
//!
//! An index for each filter would slow every tick. So a search scans the primary key in small
//! batches until its page is full or its time is up, and returns the offset to continue from.

use std::time::{Duration, Instant};

use rowcall_common::path::{self, Step};
use rowcall_common::{AttemptStatus, EventStatus, Params, RunId, Text, Timestamp};
use serde::Deserialize;

use crate::runs::ATTEMPT_PAGE_COUNT;
use crate::sql::{Arg, Row, args};
use crate::{LiveStatus, Result, Store};

/// The rows of `bt_runs` in the first batch of a search for events, and in the largest.
const BATCH_ROWS: (u32, u32) = (128, 4096);

/// The largest batch of a search that has a second or more to go.
const LONG_BATCH_ROWS: u32 = 65_536;

/// A longer value of a parameter is not in its event's head.
const SEARCHED_VALUE_BYTES: usize = 1024;

/// One query reads pages of attempts up to about this many bytes, and up to this many pages.
const ATTEMPT_BYTES: usize = 1 << 20;
const ATTEMPT_PAGES: i64 = 64;

/// One page of a search. It may be empty and still have a `next`.
pub struct SearchPage<T, Offset> {
    pub items: Vec<T>,
    /// Where to continue, or `None` if the search is complete.
    pub next: Option<Offset>,
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub status: Option<EventStatus>,
    pub nodemapid: Option<String>,
    /// Part of the event's id or of its map's. ASCII matches in either letter case.
    pub text: Option<String>,
    /// Started at or after this time.
    pub from: Option<Timestamp>,
    /// Started before this time.
    pub until: Option<Timestamp>,
    /// The search leaves out events that are known not to have these parameters. Only the
    /// controller can tell which of the others have them.
    pub params: Params,
    /// Only runs after this one.
    pub after: RunId,
}

/// The pattern for `LIKE ? ESCAPE '!'` that finds this text anywhere.
fn containing(text: &str) -> String {
    format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

/// What a list shows of an event that has been taken.
#[derive(Clone, Debug)]
pub struct EventListing {
    pub run: RunId,
    pub eventid: Text,
    pub nodemapid: Text,
    pub status: Option<EventStatus>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub message: Option<Text>,
    pub execution: u32,
}

fn read_listed(row: &Row) -> Result<EventListing> {
    Ok(EventListing {
        run: row.int(0)?,
        eventid: row.text(1)?,
        nodemapid: row.text(2)?,
        status: EventStatus::parse(&row.text(3)?),
        start: row.time(4)?,
        end: row.optional_time(5)?,
        message: row.optional_text(6)?,
        execution: row.int(7)? as u32,
    })
}

/// Further conditions of a query, each behind an `AND`.
#[derive(Default)]
pub(crate) struct Conditions {
    pub sql: String,
    texts: Vec<String>,
}

impl Conditions {
    /// The conditions on the ids, which `bt_events` and `bt_runs` both have.
    pub fn on_ids(filter: &EventFilter) -> Self {
        let mut all = Self::default();
        if let Some(map) = &filter.nodemapid {
            all.sql += " AND nodemapid = ?";
            all.texts.push(map.clone());
        }
        if let Some(text) = &filter.text {
            // The databases agree on lower case only for ASCII.
            let (fold, text) =
                if text.is_ascii() { ("LOWER", text.to_lowercase()) } else { ("", text.clone()) };
            let like = |column| format!("{fold}({column}) LIKE ? ESCAPE '!'");
            all.sql += &format!(" AND ({} OR {})", like("eventid"), like("nodemapid"));
            all.texts.extend([containing(&text), containing(&text)]);
        }
        all
    }

    /// A head shows its parameters, unless they are large, a restart has amended them, or its event
    /// was rejected for a fault.
    fn add_params(&mut self, params: &Params) {
        for (name, value) in params.iter().filter(|it| it.1.len() <= SEARCHED_VALUE_BYTES) {
            self.sql += " AND (state LIKE ? ESCAPE '!' OR execution > 1 OR status = 'REJECTED' \
                         OR (state NOT LIKE '%\"params\":{%' AND state LIKE '%\"parts\":%'))";
            let object = Params::from_iter([(name.clone(), value.clone())]).to_json();
            self.texts.push(containing(&object[1..object.len() - 1]));
        }
    }

    /// The conditions' arguments, between those of the rest of the query.
    pub fn between<'a>(&'a self, before: &[Arg<'a>], after: &[Arg<'a>]) -> Vec<Arg<'a>> {
        [before, &self.texts.iter().map(Arg::from).collect::<Vec<_>>(), after].concat()
    }
}

/// A finished attempt, with the fields in the order that `bt_tasksrunlog` reads.
#[derive(Clone, Debug, Deserialize)]
pub struct FinishedAttempt {
    pub execution: u32,
    pub path: Text,
    pub name: Text,
    pub splitkey: Option<Text>,
    pub attempt: u32,
    pub status: AttemptStatus,
    pub server: Text,
    /// `start` and `end` are in microseconds after the event's start.
    pub start: i64,
    pub end: i64,
    #[serde(default)]
    pub message: Option<Text>,
}

impl FinishedAttempt {
    /// The path that names its task in a command.
    pub fn target(&self) -> String {
        path::of_task(&self.path, self.splitkey.as_deref())
    }
}

#[derive(Clone, Debug, Default)]
pub struct AttemptFilter {
    /// Only those at or below this path.
    pub at: Vec<Step>,
    /// Only those that did not complete.
    pub bad_only: bool,
}

impl AttemptFilter {
    /// A quick test on the page's text. Parsing costs far more, and nearly all pages of a large
    /// split have no match.
    fn may_match(&self, page: &str) -> bool {
        let mut bad = AttemptStatus::ALL.iter().filter(|it| **it != AttemptStatus::Completed);
        let is_plain = |text: &&String| text.chars().all(char::is_alphanumeric);
        let has_step = |step: &Step| {
            let has_value = |value: &String| {
                page.contains(&format!("\"{value}\"")) || page.contains(&format!("[{value}]"))
            };
            (!is_plain(&&step.key) || page.contains(&step.key))
                && step.splitkey.as_ref().filter(is_plain).is_none_or(has_value)
        };
        (!self.bad_only || bad.any(|status| page.contains(status.as_str())))
            && self.at.iter().all(has_step)
    }

    fn matches(&self, attempt: &FinishedAttempt) -> bool {
        !(self.bad_only && attempt.status == AttemptStatus::Completed)
            && (self.at.is_empty() || path::covers(&self.at, &attempt.target()))
    }
}

/// A page's number, from 1, and how many of its attempts are still unread. The attempts in an
/// event's head count as the page that they will become, so an offset stays valid during the run.
#[derive(Clone, Copy, Debug)]
pub struct AttemptOffset(pub i64, pub u32);

impl Store {
    /// Events that were taken before the run `before`, or the newest.
    pub async fn find_events(
        &mut self,
        filter: &EventFilter,
        before: Option<RunId>,
        limit: usize,
        deadline: Instant,
    ) -> Result<SearchPage<EventListing, RunId>> {
        let mut before = match (before, filter.until) {
            (Some(run), _) => run,
            (None, Some(time)) => self.first_run_at(time).await?,
            (None, None) => RunId::MAX,
        };
        let first = if let Some(time) = filter.from { self.first_run_at(time).await? } else { 0 };
        let first = first.max(filter.after.saturating_add(1));
        let (index, live) = match filter.status.and_then(LiveStatus::of_head) {
            Some(live) => ("bt_runs_live", format!("live = {} AND", live as i64)),
            None => ("PRIMARY", String::new()),
        };
        let rows = format!("bt_runs {} WHERE {live}", self.phrases.by_index(index));
        let mut conditions = Conditions::on_ids(filter);
        conditions.sql.extend(filter.status.map(|status| format!(" AND status = '{status}'")));
        conditions.add_params(&filter.params);
        let heads = |runs: &str| {
            format!(
                "SELECT runid, eventid, nodemapid, status, starttime, endtime, message, execution \
                 FROM {rows} {runs} AND part = 0 {} ORDER BY runid DESC LIMIT ?",
                conditions.sql
            )
        };
        let to_edge = format!(
            "SELECT runid FROM {rows} runid >= ? AND runid < ? ORDER BY runid DESC LIMIT 1 OFFSET ?"
        );
        let (mut items, mut batch) = (Vec::<EventListing>::new(), BATCH_ROWS.0);
        loop {
            // The run at the edge is read by its key, since it may have a million parts.
            let edge = self.number(&to_edge, &args![first, before, batch]).await?;
            let left = args![(limit - items.len()) as i64];
            let values = conditions.between(&args![edge.unwrap_or(first - 1), before], &left);
            items.extend(self.read(&heads("runid > ? AND runid < ?"), &values, read_listed).await?);
            if let Some(edge) = edge.filter(|_| items.len() < limit) {
                let values = conditions.between(&args![edge], &left);
                items.extend(self.read(&heads("runid = ?"), &values, read_listed).await?);
            }
            let next = if items.len() < limit { edge } else { items.last().map(|it| it.run) };
            match next {
                Some(run) if items.len() < limit && Instant::now() < deadline => before = run,
                _ => return Ok(SearchPage { items, next }),
            }
            let has_time = deadline > Instant::now() + Duration::from_secs(1);
            batch = (batch * 4).min(if has_time { LONG_BATCH_ROWS } else { BATCH_ROWS.1 });
        }
    }

    /// The last run that started at least `margin` before the newest one, or 0.
    pub async fn last_run_before_newest(&mut self, margin: Duration) -> Result<RunId> {
        let sql = "SELECT starttime FROM bt_runs ORDER BY runid DESC LIMIT 1";
        let Some(newest) = self.number(sql, &[]).await? else { return Ok(0) };
        Ok((self.first_run_at(Timestamp(newest) - margin).await? - 1).max(0))
    }

    /// Finds the first run that started at or after a time. Run ids rise with time, so it bisects.
    async fn first_run_at(&mut self, time: Timestamp) -> Result<RunId> {
        let ends = "(SELECT MIN(runid) FROM bt_runs), (SELECT MAX(runid) FROM bt_runs)";
        let [first, last] = self.numbers(ends, &[]).await?;
        let (mut low, mut high) = (first.unwrap_or(0), last.unwrap_or(0) + 1);
        while low < high {
            let middle = low.midpoint(high);
            let sql = "SELECT starttime FROM bt_runs WHERE runid >= ? ORDER BY runid LIMIT 1";
            match self.number(sql, &args![middle]).await? {
                Some(start) if start < time.0 => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// A run's finished attempts, from a offset on or from the latest. Without a deadline, it
    /// searches until the page is full.
    pub async fn find_attempts(
        &mut self,
        run: RunId,
        filter: &AttemptFilter,
        from: Option<AttemptOffset>,
        limit: usize,
        deadline: Option<Instant>,
    ) -> Result<SearchPage<FinishedAttempt, AttemptOffset>> {
        let sql = format!(
            "SELECT {ATTEMPT_PAGE_COUNT}, attempts FROM bt_runs WHERE runid = ? AND part = 0"
        );
        let read_head = |row: &Row| Ok((row.int(0)? + 1, row.string(1)?));
        let mut pages = self.read(&sql, &args![run, run], read_head).await?;
        let newest = AttemptOffset(pages.first().map_or(0, |(number, _)| *number), u32::MAX);
        let from = from.filter(|offset| offset.0 <= newest.0).unwrap_or(newest);
        pages.retain(|(number, _)| *number == from.0);
        let (mut items, mut unread, mut batch) = (Vec::new(), from.0.min(newest.0 - 1), 2);
        loop {
            for (number, page) in
                pages.iter().filter(|it| !it.1.is_empty() && filter.may_match(&it.1))
            {
                let attempts = serde_json::from_str::<Vec<FinishedAttempt>>(page).unwrap_or_else(|cause| {
                    let part = if *number == newest.0 { 0 } else { -number };
                    tracing::warn!(
                        "the attempts in the row of bt_runs with runid = {run} and part = {part} \
                         cannot be read ({cause}), and are left out"
                    );
                    Vec::new()
                });
                let unseen = if *number == from.0 { from.1 as usize } else { usize::MAX };
                for (index, attempt) in attempts.into_iter().enumerate().take(unseen).rev() {
                    if !filter.matches(&attempt) {
                        continue;
                    } else if items.len() == limit {
                        let next = Some(AttemptOffset(*number, index as u32 + 1));
                        return Ok(SearchPage { items, next });
                    }
                    items.push(attempt);
                }
            }
            if unread < 1 || (batch > 2 && deadline.is_some_and(|it| Instant::now() > it)) {
                let next = (unread > 0).then_some(AttemptOffset(unread, u32::MAX));
                return Ok(SearchPage { items, next });
            }
            let last = (unread - batch + 1).max(1);
            let sql = "SELECT part, attempts FROM bt_runs \
                       WHERE runid = ? AND part >= ? AND part <= ? ORDER BY part";
            let read_page = |row: &Row| Ok((-row.int(0)?, row.string(1)?));
            pages = self.read(sql, &args![run, -unread, -last], read_page).await?;
            unread = last - 1;
            let bytes: usize = pages.iter().map(|(_, page)| page.len()).sum();
            let fitting = ATTEMPT_BYTES as i64 * batch / (bytes as i64 + 1);
            batch = fitting.clamp(3, ATTEMPT_PAGES.min(batch * 4));
        }
    }
}
