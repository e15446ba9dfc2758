//! Writing many rows with few statements: arrays on PostgreSQL, multi-row VALUES elsewhere.

use rowcall_connection::{BINARY_COPY_HEADER, copy_statement};

use super::{Arg, Check, Store, args};
use crate::{Dialect, Error, Result};

/// Keeps a statement of several rows far below MySQL's packet limit.
const STATEMENT_BYTES: usize = 1 << 20;

/// The row count of a statement is a power of two up to this, so that few need preparing.
const STATEMENT_ROWS: usize = 256;

const MIN_COPY_ROWS: usize = 64;

/// PostgreSQL updates this many rows one by one in less time than it takes to unpack their arrays.
const MAX_SINGLE_UPDATES: usize = 3;

const DELETED: fn() -> Error = || Error::Conflict("rows of an unfinished event have been deleted");

/// A table, with the columns that rows are written to. The first `keys` are its primary key.
pub(crate) struct Table<const N: usize> {
    pub name: &'static str,
    pub columns: [&'static str; N],
    pub keys: usize,
}

/// Describes a [`Table`] as `name (key columns) other columns`.
macro_rules! table {
    ($name:ident ($($key:ident),*) $($column:ident),+) => {
        Table {
            name: stringify!($name),
            columns: [$(stringify!($key),)* $(stringify!($column)),+],
            keys: <[&str]>::len(&[$(stringify!($key)),*]),
        }
    };
}
pub(crate) use table;

/// What to do if a row with the same key exists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Existing {
    /// The caller expects no such row, so one is an error.
    Never,
    /// The caller expects such a row. Its columns are updated from the index `from` on.
    Always {
        from: usize,
    },
    Keep,
    Replace,
    /// Replace it if the new row's last column is larger.
    ReplaceSmaller,
}

impl Store {
    pub(crate) async fn write_rows<const N: usize>(
        &mut self,
        table: &Table<N>,
        existing: Existing,
        mut rows: &[[Arg<'_>; N]],
    ) -> Result<()> {
        let binds_arrays = self.phrases.binds_arrays;
        if let Existing::Always { from } = existing
            && binds_arrays
            && rows.len() <= MAX_SINGLE_UPDATES
        {
            for row in rows {
                let values = [&row[from..], &row[..table.keys]].concat();
                self.write_if(&table.update_of_one(from), &values, DELETED).await?;
            }
            return Ok(());
        }
        while !rows.is_empty() {
            let batch;
            (batch, rows) = rows.split_at(self.batch_size(rows));
            let cells = batch.as_flattened();
            // An UPDATE misses a row that somebody has deleted, while an upsert inserts it again.
            let updates = binds_arrays && matches!(existing, Existing::Always { .. });
            let check = updates.then_some(Check { rows: batch.len(), otherwise: DELETED });
            if binds_arrays && batch.len() > 1 {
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

    /// Inserts rows, by COPY where that is faster. Every numeric column must be a `bigint`.
    pub(crate) async fn insert_many<const N: usize>(
        &mut self,
        table: &Table<N>,
        rows: &[[Arg<'_>; N]],
    ) -> Result<()> {
        if !self.phrases.binds_arrays || rows.len() < MIN_COPY_ROWS {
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
        let max_rows = if self.phrases.binds_arrays { usize::MAX } else { STATEMENT_ROWS };
        let mut bytes = 0;
        let fits = |row: &&[Arg; N]| {
            bytes += row.iter().map(Arg::bytes).sum::<usize>();
            bytes <= STATEMENT_BYTES
        };
        let count = rows.iter().take(max_rows).take_while(fits).count().max(1);
        if self.phrases.binds_arrays { count } else { 1 << count.ilog2() }
    }

    /// Deletes rows by a primary key that is one number.
    pub(crate) async fn delete_rows(&mut self, table: &str, key: &str, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        // Only the multi-table form of DELETE takes an index hint.
        let target = if self.phrases.needs_index_hints { table } else { "" };
        let by_key = self.phrases.by_index("PRIMARY");
        let sql = format!("DELETE {target} FROM {table} {by_key} WHERE {key} IN (?)");
        self.write(&sql, &args![ids]).await
    }
}

impl<const N: usize> Table<N> {
    /// Its arguments are the columns from the index `from` on, and then the key.
    fn update_of_one(&self, from: usize) -> String {
        let (set, key) = (&self.columns[from..], &self.columns[..self.keys]);
        let (set, key) = (set.join(" = ?, "), key.join(" = ? AND "));
        format!("UPDATE {} SET {set} = ? WHERE {key} = ?", self.name)
    }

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
                // Join by ctid, because a plain join that was planned on a small table scans it.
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
            (Dialect::Postgres | Dialect::Sqlite, Existing::Keep) => {
                "ON CONFLICT DO NOTHING".to_owned()
            }
            (Dialect::Postgres | Dialect::Sqlite, _) => {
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
