//! Writing many rows with few statements: arrays on PostgreSQL, multi-row VALUES elsewhere.

use super::bundle::Check;
use super::{Arg, Phrases, Store, args};
use crate::{Dialect, Error, Result};

/// Keeps a statement of several rows far below MySQL's packet limit.
const STATEMENT_BYTES: usize = 1 << 20;

/// Multi-row statements come in powers of two up to this, so that few need preparing.
const STATEMENT_ROWS: usize = 256;

const WORTH_COPYING: usize = 64;

pub(crate) const BINARY_COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// COPY sets up a buffer of up to 1,000 rows, at a cost that grows with the square of its size and
/// that only a long COPY earns back. A volatile condition turns the buffer off: measured on
/// PostgreSQL 15, 1,000 rows then take the server 1.5 ms in place of 2.5.
const UNBUFFERED_ROWS: std::ops::Range<usize> = 300..2500;

pub(crate) fn copy_statement(target: &str, format: &str, rows: usize) -> String {
    let unbuffered = if UNBUFFERED_ROWS.contains(&rows) { "WHERE random() < 2" } else { "" };
    format!("COPY {target} FROM STDIN (FORMAT {format}) {unbuffered}")
}

/// The columns that rows are given in. The first `keys` are the primary key.
pub(crate) struct Table<const N: usize> {
    pub name: &'static str,
    pub columns: [&'static str; N],
    pub keys: usize,
}

/// What becomes of a row whose key is already there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Existing {
    /// There is none.
    Never,
    /// There always is one, and it takes the values of all columns from this one on.
    Always {
        from: usize,
    },
    Keep,
    Replace,
    /// It is replaced if the new row's last column is larger.
    ReplaceSmaller,
}

impl Store {
    pub(crate) async fn write_rows<const N: usize>(
        &mut self,
        table: &Table<N>,
        existing: Existing,
        mut rows: &[[Arg<'_>; N]],
    ) -> Result<()> {
        while !rows.is_empty() {
            let batch;
            (batch, rows) = rows.split_at(self.batch_size(rows));
            let cells = batch.as_flattened();
            // The other databases insert a row again that somebody has deleted.
            let updates =
                matches!((self.dialect, existing), (Dialect::Postgres, Existing::Always { .. }));
            let otherwise = || Error::Conflict("rows of an unfinished event have been deleted");
            let check = updates.then_some(Check { rows: batch.len(), otherwise });
            if self.dialect == Dialect::Postgres && batch.len() > 1 {
                let columns: [Arg; N] =
                    std::array::from_fn(|index| Arg::Column { cells: &cells[index..], stride: N });
                let source = format!("SELECT * FROM unnest({})", ["?"; N].join(","));
                let sql = table.statement(self.dialect, existing, &source);
                self.write_checked(&sql, &columns, check).await?;
            } else {
                let row = format!("({})", ["?"; N].join(","));
                let source = format!("VALUES {}", vec![row; batch.len()].join(","));
                let sql = table.statement(self.dialect, existing, &source);
                self.write_checked(&sql, cells, check).await?;
            }
        }
        Ok(())
    }

    /// Inserts rows into a table whose numbers are all `bigint`, as COPY needs to know.
    pub(crate) async fn insert_many<const N: usize>(
        &mut self,
        table: &Table<N>,
        rows: &[[Arg<'_>; N]],
    ) -> Result<()> {
        if self.dialect != Dialect::Postgres || rows.len() < WORTH_COPYING {
            return self.write_rows(table, Existing::Never, rows).await;
        }
        let mut data = BINARY_COPY_HEADER.to_vec();
        for row in rows {
            data.extend((N as i16).to_be_bytes());
            for cell in row {
                let value = match cell {
                    Arg::Int(Some(number)) => Some(&number.to_be_bytes()[..]),
                    Arg::Text(text) => text.map(str::as_bytes),
                    Arg::Bytes(bytes) => *bytes,
                    _ => None,
                };
                data.extend(value.map_or(-1, |value| value.len() as i32).to_be_bytes());
                data.extend_from_slice(value.unwrap_or_default());
            }
        }
        let target = format!("{} ({})", table.name, table.columns.join(", "));
        self.copy(&copy_statement(&target, "binary", rows.len()), &data).await
    }

    fn batch_size<const N: usize>(&self, rows: &[[Arg<'_>; N]]) -> usize {
        let most = if self.dialect == Dialect::Postgres { usize::MAX } else { STATEMENT_ROWS };
        let mut bytes = 0;
        let fits = |row: &&[Arg; N]| {
            bytes += row.iter().map(Arg::bytes).sum::<usize>();
            bytes <= STATEMENT_BYTES
        };
        let count = rows.iter().take(most).take_while(fits).count().max(1);
        if self.dialect == Dialect::Postgres { count } else { 1 << count.ilog2() }
    }

    /// Deletes by a primary key of one number.
    pub(crate) async fn delete_rows(&mut self, table: &str, key: &str, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let target = if self.dialect == Dialect::MySql { table } else { "" };
        let by_key = self.dialect.by_index("PRIMARY");
        let sql = format!("DELETE {target} FROM {table} {by_key} WHERE {key} IN (?)");
        self.write(&sql, &args![ids]).await
    }
}

impl<const N: usize> Table<N> {
    fn statement(&self, dialect: Dialect, existing: Existing, source: &str) -> String {
        let Self { name, columns, keys } = self;
        let all = columns.join(", ");
        let keys = &columns[..*keys];
        let last = columns[N - 1];
        let changing = match existing {
            Existing::Always { from } => &columns[from..],
            _ => &columns[keys.len()..],
        };
        let each = |columns: &[&str], between, phrase: &dyn Fn(&str) -> String| {
            columns.iter().map(|column| phrase(column)).collect::<Vec<_>>().join(between)
        };
        let conflict = match (dialect, existing) {
            (_, Existing::Never) => String::new(),
            // An upsert costs PostgreSQL a row lock and an index probe more than an update.
            (Dialect::Postgres, Existing::Always { .. }) => {
                let set = each(changing, ", ", &|it| format!("{it} = given.{it}"));
                let on = each(keys, " AND ", &|it| format!("{name}.{it} = given.{it}"));
                // By address: planned while the table is small, a plain join would read all of it.
                return format!(
                    "UPDATE {name} SET {set} FROM (SELECT *, (SELECT ctid FROM {name} WHERE {on}) AS address \
                     FROM ({source}) AS given ({all}) OFFSET 0) AS given WHERE {name}.ctid = given.address"
                );
            }
            (Dialect::MySql, _) => {
                let set = each(changing, ", ", &|it| match existing {
                    Existing::Keep => format!("{it} = {it}"),
                    Existing::ReplaceSmaller => {
                        format!("{it} = IF(VALUES({last}) > {last}, VALUES({it}), {it})")
                    }
                    _ => format!("{it} = VALUES({it})"),
                });
                format!("ON DUPLICATE KEY UPDATE {set}")
            }
            (_, Existing::Keep) => "ON CONFLICT DO NOTHING".to_owned(),
            _ => {
                let set = each(changing, ", ", &|it| format!("{it} = excluded.{it}"));
                let guard = match existing {
                    Existing::ReplaceSmaller => format!("WHERE excluded.{last} > {name}.{last}"),
                    _ => String::new(),
                };
                format!("ON CONFLICT ({}) DO UPDATE SET {set} {guard}", keys.join(", "))
            }
        };
        format!("INSERT INTO {name} ({all}) {source} {conflict}")
    }
}
