//! TIMESTAMP values in a session that is not in UTC.
//!
//! SQL can spell a TIMESTAMP only as a time in the session's zone, whose rules only the server
//! knows. Where clocks go back, one such time stands for two instants. Those are written and read
//! under a fixed offset.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use chrono::{DateTime, NaiveDateTime, Utc};
use rowcall_common::text::quoted;
use rowcall_record::{Kind, Row, Value};
use sqlx::mysql::MySqlDatabaseError;

use super::MySql;
use super::syntax::SYNTAX;
use crate::backend::{Backend, RowSink, select};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::query::Query;
use crate::zone::{Timezone, instants, is_utc, respelt};

const DAY: i64 = 86_400;
const UNKNOWN_TIME_ZONE: u16 = 1298;

/// Selects a TIMESTAMP as seconds since 1970. MariaDB would give NULL for a zero date.
pub(super) const AS_SECONDS: &str = "IF({} IS NULL, NULL, COALESCE(UNIX_TIMESTAMP({}), 0))";

/// Appends the value that [`AS_SECONDS`] has given.
pub(super) fn push_instant(seconds: &str, out: &mut String) -> Kind {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    let fraction = fraction.trim_end_matches('0');
    let second = whole.parse().ok().filter(|it| *it > 0 || !fraction.is_empty());
    let Some(time) = second.and_then(|it| DateTime::from_timestamp(it, 0)) else {
        out.push_str("0000-00-00 00:00:00");
        return Kind::Text;
    };
    let point = if fraction.is_empty() { "" } else { "." };
    let _ = write!(out, "{:?}{point}{fraction}Z", time.naive_utc());
    Kind::Instant
}

/// An instant as SQL that means the same in every zone.
pub(super) fn instant_literal(value: Value<'_>) -> Option<String> {
    let (second, fraction) = split(value.text).filter(|_| value.kind == Kind::Instant)?;
    let is_digits = fraction.bytes().all(|it| it == b'.' || it.is_ascii_digit());
    is_digits.then(|| format!("FROM_UNIXTIME({second}{fraction})"))
}

/// An instant's seconds since 1970, and its fraction with the point.
fn split(instant: &str) -> Option<(i64, &str)> {
    let (whole, fraction) = instant.strip_suffix('Z')?.split_at_checked(19)?;
    Some((whole.parse::<NaiveDateTime>().ok()?.and_utc().timestamp(), fraction))
}

fn seconds(row: &Row) -> impl Iterator<Item = i64> {
    instants(row).filter_map(split).map(|(second, _)| second)
}

fn offset_name(offset: i64) -> String {
    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
    format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

/// The session's offsets from UTC at some instants. One that is out of range has none.
#[derive(Default)]
struct Offsets(HashMap<i64, i64>);

impl Offsets {
    /// Asks about whole days, and about single instants only where the clocks change.
    async fn near(backend: &mut MySql, seconds: &[i64]) -> Result<Self> {
        let mut offsets = Self::default();
        offsets
            .ask(backend, seconds.iter().flat_map(|it| Self::days_around(*it)).collect())
            .await?;
        let mut single = BTreeSet::new();
        for second in seconds.iter().filter(|it| offsets.steady(**it).is_none()) {
            let step = offsets.around(*second).map_or(0, |[before, after]| before - after);
            single.extend([second - step, *second, second + step]);
        }
        offsets.ask(backend, single).await.map(|()| offsets)
    }

    async fn ask(&mut self, backend: &mut MySql, seconds: BTreeSet<i64>) -> Result<()> {
        if seconds.is_empty() {
            return Ok(());
        }
        let (count, list) = (seconds.len(), Vec::from_iter(seconds));
        let sql = format!(
            "SELECT n, TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME(n)) - n \
             FROM JSON_TABLE('{list:?}', '$[*]' COLUMNS (n BIGINT PATH '$')) AS t LIMIT {count}"
        );
        for row in select(backend, &sql).await? {
            self.0.extend(row.get(0).text.parse::<i64>().ok().zip(row.get(1).text.parse().ok()));
        }
        Ok(())
    }

    fn days_around(second: i64) -> [i64; 2] {
        [-1, 2].map(|days| (second.div_euclid(DAY) + days) * DAY)
    }

    fn around(&self, second: i64) -> Option<[i64; 2]> {
        let [before, after] = Self::days_around(second).map(|it| self.0.get(&it).copied());
        Some([before?, after?])
    }

    fn steady(&self, second: i64) -> Option<i64> {
        self.around(second).filter(|[before, after]| before == after).map(|[offset, _]| offset)
    }

    fn at(&self, second: i64) -> Option<i64> {
        self.steady(second).or_else(|| self.0.get(&second).copied())
    }

    /// The offsets before and after the change, if clocks show this instant's time twice.
    fn repeated(&self, second: i64) -> Option<[i64; 2]> {
        self.around(second).filter(|[before, after]| {
            let at = |sign: i64| self.0.get(&(second + sign * (before - after)));
            before > after && at(-1) != at(1)
        })
    }
}

/// Rows whose instants have been respelt as local times.
pub(super) struct LocalRows {
    /// The offset that the session must have for them, unless that is its own zone.
    pub offset: Option<i64>,
    pub rows: Vec<Row>,
}

impl MySql {
    /// Sets the source's zone, notes the session's settings, and names its zone unless that is UTC.
    pub(super) async fn settle_zone(&mut self, given: Option<&Timezone>) -> Result<Option<String>> {
        if let Some(timezone) = given {
            self.set_timezone(timezone).await?;
        }
        let sql = "SELECT @@time_zone, @@system_time_zone, @@sql_mode, @@global.sql_mode LIMIT 1";
        let row = select(self, sql).await?.pop().unwrap_or_default();
        let [zone, system, mode, global] = [0, 1, 2, 3].map(|at| row.get(at).text);
        // The driver asks for this mode when it logs in, which the database's client does not.
        let is_own = |it: &&str| *it != "IGNORE_SPACE" || global.contains(*it);
        let mode = mode.split(',').filter(is_own).collect::<Vec<_>>().join(",");
        // The system's zone has only its abbreviation, and GMT may be London in winter.
        let (name, is_utc) =
            if zone == "SYSTEM" { (system, system == "UTC") } else { (zone, is_utc(zone)) };
        self.1.is_utc = is_utc;
        self.1.restore_zone = format!("SET time_zone = {}", SYNTAX.string(zone));
        self.1.restore_mode = format!("SET unique_checks = DEFAULT, sql_mode = '{mode}'");
        self.execute(&self.1.restore_mode.clone()).await?;
        Ok((!is_utc).then(|| name.to_owned()))
    }

    /// Many servers have no tables of zones. An offset will do for one whose clocks no longer change.
    async fn set_timezone(&mut self, Timezone { name, rules }: &Timezone) -> Result<()> {
        let Err(error) = self.execute(&format!("SET time_zone = {}", SYNTAX.string(name))).await
        else {
            return Ok(());
        };
        let code = error.database_error().and_then(|it| it.try_downcast_ref());
        if code.map(MySqlDatabaseError::number) != Some(UNKNOWN_TIME_ZONE) {
            return Err(error);
        }
        let now = Utc::now().timestamp();
        if rules.next_change(now - 366 * DAY).is_some_and(|at| at < now + 3660 * DAY) {
            return Err(Error::Unfit(format!(
                "the server does not know the timezone {}; load its zone tables with \
                 mysql_tzinfo_to_sql, or give the timezone to a chunk step's reader and not to \
                 the source",
                quoted(name)
            )));
        }
        self.set_offset(Some(rules.offset(now))).await
    }

    /// `None` goes back to the session's own zone.
    pub(super) async fn set_offset(&mut self, offset: Option<i64>) -> Result<()> {
        let fixed = offset.map(|it| format!("SET time_zone = '{}'", offset_name(it)));
        self.execute(&fixed.unwrap_or_else(|| self.1.restore_zone.clone())).await
    }

    /// The rows in their order, or nothing if they can be written as they are. A row that the zone
    /// cannot spell takes today's offset, under which `NOW()` stays right.
    pub(super) async fn local_rows(&mut self, rows: &[&Row]) -> Result<Vec<LocalRows>> {
        let mut runs = Vec::<LocalRows>::new();
        if self.1.is_utc || rows.iter().all(|row| instants(row).next().is_none()) {
            return Ok(runs);
        }
        let now = Utc::now().timestamp();
        let all: Vec<_> = rows.iter().flat_map(|row| seconds(row)).chain([now]).collect();
        let offsets = Offsets::near(self, &all).await?;
        for row in rows {
            let is_plain = |it| offsets.at(it).is_some() && offsets.repeated(it).is_none();
            let offset = (!seconds(row).all(is_plain)).then(|| offsets.at(now).unwrap_or(0));
            let row = respelt(row, |instant| {
                let (second, fraction) = split(instant)?;
                let local = second + offset.or_else(|| offsets.at(second))?;
                Some(format!("{}{fraction}", DateTime::from_timestamp(local, 0)?.naive_utc()))
            });
            match runs.last_mut().filter(|run| run.offset == offset) {
                Some(run) => run.rows.push(row),
                None => runs.push(LocalRows { offset, rows: vec![row] }),
            }
        }
        Ok(runs)
    }

    /// The same for the user's statements, whose meaning another offset would change.
    pub(super) async fn local_parameters(&mut self, rows: &[&Row]) -> Result<Option<Vec<Row>>> {
        let mut runs = self.local_rows(rows).await?;
        if runs.iter().any(|run| run.offset.is_some()) {
            // The server's error makes this a refusal of the row, like any other.
            let refuse = "SIGNAL SQLSTATE '22008' SET MESSAGE_TEXT = 'a statement cannot name this \
                          instant in the zone of its source; use a table writer, or convert it to \
                          timestamp'";
            self.execute(refuse).await?;
        }
        Ok(runs.pop().map(|run| run.rows))
    }

    /// Mends the instants of a page that lie in a repeated hour, which MySQL may have taken for
    /// their twins. `sql` is read again under each offset, and a row counts if all else is the same.
    pub(super) async fn mend_repeated_hours(
        &mut self,
        query: &Query,
        sql: &str,
        lock: &Fence,
        rows: &mut [Row],
    ) -> Result<()> {
        if self.1.is_utc {
            return Ok(());
        }
        let all: Vec<_> = rows.iter().flat_map(seconds).collect();
        let offsets = Offsets::near(self, &all).await?;
        let repeated = |value: Value<'_>| {
            offsets.repeated(split(value.text).filter(|_| value.kind == Kind::Instant)?.0)
        };
        let key_of = |row: &Row| -> Vec<String> {
            query.key.iter().map(|at| row.get(*at).text.to_owned()).collect()
        };
        let (mut in_doubt, mut candidates) = (HashMap::new(), BTreeSet::new());
        for row in rows.iter_mut().filter(|row| row.iter().any(|it| repeated(it).is_some())) {
            if query.key.iter().any(|at| repeated(row.get(*at)).is_some()) {
                return Err(unreadable(&key_of(row), "give the reader a key without it"));
            }
            candidates.extend(row.iter().filter_map(repeated).flatten());
            in_doubt.insert(key_of(row), row);
        }
        for offset in candidates {
            let each = &mut |again: &Row| {
                let key = key_of(again);
                let is_alike = |row: &Row| {
                    row.iter().zip(again.iter()).all(|(a, b)| a == b || repeated(a).is_some())
                };
                if in_doubt.get(&key).is_some_and(|row| is_alike(row))
                    && let Some(row) = in_doubt.remove(&key)
                {
                    row.clear();
                    again.iter().take(query.columns.len()).for_each(|value| row.push(value));
                }
            };
            self.set_offset(Some(offset)).await?;
            self.read_page(query, sql, lock, RowSink { columns: &query.columns, each }).await?;
            self.set_offset(None).await?;
        }
        let advice = "select it as UNIX_TIMESTAMP of its column";
        in_doubt.keys().min().map_or(Ok(()), |key| Err(unreadable(key, advice)))
    }
}

fn unreadable(key: &[String], advice: &str) -> Error {
    Error::Unfit(format!(
        "the row with the key {} has a TIMESTAMP in an hour that the server's clocks repeat, \
         which the server cannot tell apart; {advice}, or read from a source with timezone = \"UTC\"",
        quoted(&key.join(", "))
    ))
}
