//! The rows of a query, page by page in the order of a key.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use rowcall_datasource::{ChangedTables, DataSource, Key, KeyRange, Page, Query, Script};
use rowcall_record::convert::{Notation, Prescan};
use rowcall_record::names::{find, hint};
use rowcall_record::{Kind, Origin, Row, Shape, fail};
use serde::{Deserialize, Serialize};

use super::pages::Pages;
use super::snapshot::Snapshot;
use super::unlogged::Unlogged;
use crate::config::{Names, PartTable, PlanContext, reader_config};
use crate::parts::PartitionedReader;
use crate::scan::scan;
use crate::session::BlockingSession;
use crate::{Fault, Position, Reader, Record, Result, START_OVER, WriterPlan};

reader_config!(QueryConfig { source: Option<String>, sql: String, key: Names, page_size: Option<u32>, snapshot: Option<bool>, });

#[derive(Clone)]
pub struct SqlReaderPlan {
    pub(crate) source: Arc<DataSource>,
    script: Arc<Script>,
    key: Vec<String>,
    page_size: Option<usize>,
    notation: Notation,
    /// Whether the query runs once, and not for each page. `None` leaves that to the writers.
    snapshot: Option<bool>,
    /// Whether the order of the rows makes no difference to the writers.
    ignores_order: bool,
}

impl SqlReaderPlan {
    pub(crate) fn new(context: &PlanContext<'_>, table: PartTable) -> Result<Self> {
        let config: QueryConfig = context.parse(table)?;
        let (source, notation) = (context.source(config.source.as_deref())?, config.notation()?);
        let (script, key) =
            (source.parse(&config.sql).map_err(Fault::fatal)?, Vec::from(config.key));
        if !script.is_one_query() || key.is_empty() {
            fail!("a reader takes one query, and at least one column as its key");
        }
        if script.assigns_variable() {
            fail!(
                "a reader's query runs many times, so it cannot assign to a variable; for a \
                 running total, use a window function such as sum(amount) over (order by id)"
            );
        }
        let page_size = config.page_size.map(|it| it.max(1) as usize);
        let (script, snapshot) = (Arc::new(script), config.snapshot);
        Ok(Self { source, script, key, page_size, notation, snapshot, ignores_order: true })
    }

    pub(crate) fn key(&self) -> &[String] {
        &self.key
    }

    /// The plan for a step with these writers, which write through `target`.
    pub(crate) fn for_writers(
        &self,
        session: &BlockingSession,
        (writers, target): (&[Arc<WriterPlan>], &BlockingSession),
        is_partition: bool,
    ) -> Result<Self> {
        let need = match self.snapshot {
            None => self.need_for_snapshot(session, writers, target)?,
            Some(wanted) => wanted.then(|| "has snapshot = true".to_owned()),
        };
        if let Some(need) = need.as_ref().filter(|_| is_partition) {
            fail!(
                "the reader's query {need}, so it must be read in one statement, which partitions \
                 cannot share. Take partitions out, or give the reader snapshot = false if every \
                 run of the query has the same rows under the keys that are yet to be read"
            );
        }
        let ignores_order = writers.iter().all(|it| it.ignores_order());
        Ok(Self { snapshot: Some(need.is_some()), ignores_order, ..self.clone() })
    }

    /// Why one page's run of the query may not fit another's.
    fn need_for_snapshot(
        &self,
        session: &BlockingSession,
        writers: &[Arc<WriterPlan>],
        target: &BlockingSession,
    ) -> Result<Option<String>> {
        let Self { script, key, .. } = self;
        if let Some(part) = script.unrepeatable_part() {
            return Ok(Some(format!("has {part}")));
        } else if !writers.iter().any(|it| it.shares_transaction()) {
            return Ok(None);
        }
        let mut changed = ChangedTables::default();
        writers.iter().try_for_each(|it| it.add_changes(target, key, &mut changed))?;
        let table = session.call(async |it| it.overlap(script, key, &changed).await)?;
        Ok(table.map(|it| format!("may depend on {}, which the writer changes", quoted(&it))))
    }

    /// The plan for a reader that runs the whole query once more if its text is read as numbers.
    /// For each of many partitions that would cost too much, so they wait for a doubtful number.
    pub(crate) fn with_prescan(
        &self,
        session: &BlockingSession,
        params: &Params,
        is_partition: bool,
    ) -> Self {
        let (plan, session, params) = (self.clone(), session.clone(), params.clone());
        let scan_all = move || {
            let mut reader = SqlReader::new(&plan, &session, &params)?;
            reader.open(None)?;
            scan(&mut reader, session.context.end(), |_, _, _| Ok(()))
        };
        let is_due = !is_partition && self.notation.decimal.is_none();
        let prescan = Prescan::new(move || is_due, scan_all);
        Self { notation: Notation { prescan, ..self.notation.clone() }, ..self.clone() }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct ReaderPosition {
    /// The names of the key's columns.
    key: Vec<String>,
    /// The key of the last row read.
    last: Option<Key>,
    read: u64,
    /// The highest key at the start. Without it, reading what the task writes would never end.
    end: Option<Key>,
    /// The key of the first row, if that is one number, by which the progress is estimated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first: Option<f64>,
    /// The checksum of the query, with its values.
    query: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unlogged: Option<Unlogged>,
    /// The checksum of a snapshot's rows that have yet to be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rest: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Partition {
    range: KeyRange,
    query: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unlogged: Option<Unlogged>,
}

pub(crate) struct SqlReader {
    session: BlockingSession,
    query: Query,
    shape: Arc<Shape>,
    pages: Pages,
    wants_snapshot: bool,
    /// Once it is taken, the pages come from it.
    snapshot: Option<Snapshot>,
    /// What has yet to be fetched.
    range: KeyRange,
    more: bool,
    page: Vec<Row>,
    /// How many rows of the page have been read.
    taken: usize,
    /// The last row of the page before.
    last: Row,
    at: ReaderPosition,
    /// The number of rows, if they were counted.
    total: Option<u64>,
    page_ends: PageEnds,
}

/// Notices pages that go round in a circle of any length, by Brent's method.
#[derive(Default)]
struct PageEnds {
    count: u64,
    landmark: Option<Key>,
}

impl PageEnds {
    /// Whether a page has ended at this key before. It may take a few rounds to tell.
    fn is_repeated(&mut self, end: &Key) -> bool {
        let is_repeated = self.landmark.as_ref() == Some(end);
        self.count += 1;
        if self.count.is_power_of_two() {
            self.landmark = Some(end.clone());
        }
        is_repeated
    }
}

/// The query of a reader or a lookup, with its values and the columns of its key.
pub(crate) fn describe(
    role: &str,
    script: &Script,
    key: &[String],
    session: &BlockingSession,
    params: &Params,
) -> Result<Query> {
    if let Some(name) = script.parameters().find(|name| params.look_up(name).is_none()) {
        fail!("{}", missing_parameter(name, params));
    }
    let described = session.call(async |it| it.describe(script, params, &session.fence).await);
    let mut query = described.map_err(|fault| fault.at(format_args!("the {role}'s query")))?;
    let names = query.names();
    if let Some(twice) = (0..names.len()).find(|it| names[..*it].contains(&names[*it])) {
        let name = quoted(&names[twice]);
        fail!("the {role}'s query has two columns called {name}; name one with AS");
    }
    for name in key {
        let Some(index) = find(&names, name) else {
            fail!(
                "the key {} is not among the query's columns{}",
                quoted(name),
                hint(name, &names)
            );
        };
        query.key.push(index);
    }
    Ok(query)
}

impl SqlReader {
    pub fn new(plan: &SqlReaderPlan, session: &BlockingSession, params: &Params) -> Result<Self> {
        let SqlReaderPlan { script, key, notation, .. } = plan;
        let query = describe("reader", script, key, session, params)?;
        let names = query.names();
        if !plan.ignores_order && !script.is_in_order_of(&names, &query.key) {
            fail!(
                "the reader gives rows in the order of its key, and the query's ORDER BY asks for \
                 another; take that out, or select the order as the key, as in \
                 row_number() over (order by amount desc, id) as place with key = \"place\""
            );
        }
        let checksum = crc32fast::hash(query.sql.as_bytes());
        let at = ReaderPosition { key: key.to_vec(), query: checksum, ..Default::default() };
        let origin = Arc::new(Origin { notation: notation.clone(), ..Default::default() });
        let shape = Arc::new(Shape { names, origin, types: query.types(), ..Default::default() });
        let (range, page, last, page_ends) = Default::default();
        let (session, pages) = (session.clone(), Pages::new(plan.page_size));
        let reader = Self {
            session,
            query,
            shape,
            pages,
            wants_snapshot: plan.snapshot == Some(true),
            snapshot: None,
            range,
            more: true,
            page,
            taken: 0,
            last,
            at,
            total: None,
            page_ends,
        };
        if reader.query.has_misordered_key() {
            return Err(reader
                .bad_key("is JSON, or an ENUM or SET, which sorts otherwise than it compares"));
        }
        Ok(reader)
    }

    /// Makes the reader fail once a crash has emptied a table of its query. `target` is the
    /// session that keeps the checkpoint, if there is one.
    pub fn watching_for_crashes(mut self, target: Option<&BlockingSession>) -> Result<Self> {
        let Self { session, query, .. } = &self;
        let table = session.call(async |it| it.unlogged_input(query, &session.fence).await);
        let table = table.map_err(|fault| fault.at("the reader's query"))?;
        self.at.unlogged = table.map(|it| Unlogged::of_input(session, target, it)).transpose()?;
        Ok(self)
    }

    /// Lets the reader fetch a page while the last is read, unless `target` has its connection.
    pub fn beside(mut self, target: &BlockingSession) -> Self {
        self.pages.may_fetch_ahead = !Arc::ptr_eq(&self.session.session, &target.session);
        self
    }

    fn check_unlogged(&mut self) -> Result<()> {
        self.at.unlogged.as_mut().map_or(Ok(()), |it| it.check(&self.session))
    }

    fn bad_key(&self, fault: &str) -> Fault {
        let key = quoted(&self.at.key.join(", "));
        Fault::fatal(format!(
            "the reader's key {key} {fault}; give a key that is unique and never NULL, \
             of several columns if need be, as in key = [\"day\", \"id\"]"
        ))
    }

    fn repeated(&self, key: &Key) -> Fault {
        let values: Vec<_> = key.iter().map(|(_, text)| text.as_str()).collect();
        self.bad_key(&format!("is {} in several rows", quoted(&values.join(", "))))
    }

    fn last_key(&self) -> Result<Option<Key>> {
        let Self { session, query, .. } = self;
        let last = session.call(async |it| it.last_key(query, &session.fence).await)?;
        let Some(key) = &last else { return Ok(None) };
        if key.iter().any(|(kind, _)| *kind == Kind::Null) {
            return Err(self.bad_key("is NULL in some rows"));
        }
        // A key that does not find its own row would lose rows between pages.
        let range = KeyRange { after: last.clone(), last: last.clone() };
        let page =
            session.call(async |it| it.read_page(query, &range, (0, 1), &session.fence).await)?;
        if page.rows_at_start == 0 {
            let cause =
                self.bad_key("does not find its last row again, unless that was just deleted");
            return Err(Fault::transient(cause));
        }
        Ok(last)
    }

    fn count(&self) -> Result<u64> {
        let Self { session, query, range, .. } = self;
        let count = session.call(async |it| it.count_rows(query, range, &session.fence).await)?;
        count.ok_or_else(|| self.bad_key("is NULL in some rows"))
    }

    /// The row that follows `skip` others, and the next one if there is any.
    fn row_after(&mut self, skip: u64) -> Result<Vec<Row>> {
        let Self { session, query, range, .. } = &*self;
        let page =
            session.call(async |it| it.read_page(query, range, (skip, 1), &session.fence).await)?;
        self.check(&page).map(|()| page.rows)
    }

    fn check(&mut self, page: &Page) -> Result<()> {
        if let Some(key) = self.range.after.as_ref().filter(|_| page.rows_at_start > 1) {
            return Err(self.repeated(key));
        }
        self.check_unlogged()
    }

    /// After a checkpoint, the query must still give the rest of the first snapshot.
    fn take_snapshot(&mut self) -> Result<()> {
        self.range.last.clone_from(&self.at.end);
        let snapshot = Snapshot::take(&self.session, &self.query, &self.range)?;
        self.check_unlogged()?;
        let contents = snapshot.contents();
        match &contents.bad_key {
            Some(key) if key.iter().any(|it| it.0 == Kind::Null) => {
                return Err(self.bad_key("is NULL in some rows"));
            }
            Some(key) => return Err(self.repeated(key)),
            None => {}
        }
        if self.at.read > 0 && self.at.rest != Some(contents.checksum) {
            fail!(
                "the rows that the reader's query has yet to give have changed since its snapshot, \
                 perhaps by the task's own commits; atomic = true avoids that. To go on with the \
                 rows as they are now, give the reader snapshot = false. Otherwise {START_OVER}"
            );
        }
        self.at.end = self.at.end.take().or_else(|| contents.last_key.clone());
        (self.at.rest, self.total) = (Some(contents.checksum), Some(self.at.read + contents.rows));
        self.snapshot = Some(snapshot);
        Ok(())
    }

    fn turn_page(&mut self) -> Result<()> {
        let page = match &mut self.snapshot {
            Some(snapshot) => snapshot.page(&self.session, &self.query, &self.range)?,
            None => self.pages.take(&self.session, &self.query, &self.range)?,
        };
        self.check(&page)?;
        let end = page.rows.last().map(|last| self.query.key_of(last));
        let is_stuck =
            |end| self.range.after.as_ref() == Some(end) || self.page_ends.is_repeated(end);
        if end.as_ref().map_or(page.more, is_stuck) {
            return Err(self.bad_key("does not advance from one page to the next"));
        }
        if self.at.read == 0 {
            self.at.first = page.rows.first().and_then(|row| as_number(&self.query.key_of(row)));
        }
        self.range.after = end.or(self.range.after.take());
        self.last = self.last_row().clone();
        self.query.recycle(std::mem::replace(&mut self.page, page.rows));
        (self.taken, self.more) = (0, page.more);
        if self.more && self.snapshot.is_none() {
            self.pages.fetch_ahead(&self.session, &self.query, &self.range);
        }
        Ok(())
    }

    /// The last row read. It is empty if there is none.
    fn last_row(&self) -> &Row {
        self.taken.checked_sub(1).map_or(&self.last, |index| &self.page[index])
    }
}

fn as_number(key: &Key) -> Option<f64> {
    let [(Kind::Number, text)] = key.as_slice() else { return None };
    text.parse().ok().filter(|it: &f64| it.is_finite())
}

const QUERY: &str = "query, or a parameter in it,";

fn changed(what: &str, since: &str) -> Fault {
    Fault::fatal(format!(
        "the reader's {what} has changed since {since}. Put it back, or {START_OVER}"
    ))
}

impl PartitionedReader for SqlReader {
    /// Divides the keys into up to `count` ranges with about as many rows. The ranges adjoin, so
    /// a row that is inserted later lies in at most one.
    fn partition(&mut self, count: u64) -> Result<Vec<Position>> {
        let size = self.count()?.div_ceil(count).max(1);
        let (mut parts, end) = (Vec::new(), self.last_key()?);
        loop {
            // A page begins with the row that its range begins after.
            let skip = size - u64::from(self.range.after.is_none());
            let page =
                if parts.len() as u64 + 1 < count { self.row_after(skip)? } else { Vec::new() };
            let last = page.first().filter(|_| page.len() > 1).map(|row| self.query.key_of(row));
            let after = std::mem::replace(&mut self.range.after, last.clone());
            let range = KeyRange { after, last: last.or_else(|| end.clone()) };
            let (query, unlogged) = (self.at.query, self.at.unlogged.clone());
            parts.push(serde_json::to_value(Partition { range, query, unlogged })?);
            if self.range.after.is_none() {
                return Ok(parts);
            }
        }
    }

    fn restrict(&mut self, partition: &Position) -> Result<()> {
        let Partition { range, query, unlogged } = Partition::deserialize(partition)?;
        self.at.unlogged = unlogged.or(self.at.unlogged.take());
        self.range = range;
        if query == self.at.query {
            Ok(())
        } else {
            Err(changed(QUERY, "it was cut into partitions"))
        }
    }
}

impl Reader for SqlReader {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        if let Some(at) = at {
            let at = ReaderPosition::deserialize(at).ok().filter(|at| at.key == self.at.key);
            let at = at.ok_or_else(|| changed("key", "the checkpoint"))?;
            if at.query != self.at.query {
                return Err(changed(QUERY, "the checkpoint"));
            }
            self.range.after = at.last.clone().or(self.range.after.take());
            // The table may have been made a logged one since the crash, which brings no rows back.
            let unlogged = at.unlogged.or(self.at.unlogged.take());
            self.at = ReaderPosition { unlogged, ..at };
        }
        // A task that has begun without a snapshot goes on without one.
        if self.wants_snapshot && (self.at.read == 0 || self.at.rest.is_some()) {
            return self.take_snapshot();
        }
        self.at.rest = None;
        if self.range.last.is_none() {
            self.at.end =
                self.at.end.take().map_or_else(|| self.last_key(), |end| Ok(Some(end)))?;
            self.range.last.clone_from(&self.at.end);
        }
        // Counting takes a fifth of the time of reading, and a number tells the progress without it.
        let is_estimable = self.range.last.as_ref().and_then(as_number).is_some()
            && (self.at.read == 0 || self.at.first.is_some());
        let Self { session, query, .. } = &*self;
        if !is_estimable {
            self.total = Some(self.at.read + self.count()?);
        } else if session.call(async |it| it.has_null_key(query, &session.fence).await)? {
            return Err(self.bad_key("is NULL in some rows"));
        }
        Ok(())
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.taken == self.page.len() && self.more {
            self.turn_page()?;
        }
        let Some(row) = self.page.get(self.taken) else { return Ok(false) };
        let (key, last) = (&self.query.key, self.last_row());
        if key.iter().any(|it| row.get(*it).is_null()) {
            return Err(self.bad_key("is NULL in some rows"));
        } else if key.iter().all(|it| row.get(*it) == last.get(*it)) {
            return Err(self.repeated(&self.query.key_of(row)));
        }
        record.reshape(&self.shape);
        record.row.copy_from(row);
        if let (Some(snapshot), Some(rest)) = (&self.snapshot, &mut self.at.rest) {
            *rest = rest.wrapping_sub(snapshot.checksums[self.taken]);
        }
        self.taken += 1;
        self.at.read += 1;
        Ok(true)
    }

    fn position(&mut self) -> Result<Position> {
        if !self.last_row().is_empty() {
            self.at.last = Some(self.query.key_of(self.last_row()));
        }
        Ok(serde_json::to_value(&self.at)?)
    }

    fn share_done(&self) -> Option<f64> {
        let total = match self.total {
            None if !self.more => Some(self.at.read + (self.page.len() - self.taken) as u64),
            total => total,
        };
        if let Some(total) = total {
            return (total > 0).then(|| (self.at.read as f64 / total as f64).min(1.0));
        }
        let (Some(first), Some(last)) = (self.at.first, &self.at.last) else { return Some(0.0) };
        let (last, end) = (as_number(last)?, as_number(self.range.last.as_ref()?)?);
        Some(((last - first + 1.0) / (end - first + 1.0)).clamp(0.0, 1.0)).filter(|it| !it.is_nan())
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_go_round_are_noticed() {
        let goes_round = |circle: u32| {
            let mut ends = PageEnds::default();
            (0..100).any(|it| ends.is_repeated(&vec![(Kind::Number, (it % circle).to_string())]))
        };
        assert_eq!([1, 2, 7, 100].map(goes_round), [true, true, true, false]);
    }
}
