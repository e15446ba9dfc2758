//! `bt_damage`: rows of the internal tables that could not be read, and were set aside.

use std::fmt;

use rowcall_common::{Text, text};

use crate::sql::{Arg, args};
use crate::{Error, Result, Store};

/// How much of a row's content is kept. More would not fit a statement on MySQL.
const KEPT_BYTES: usize = 8 << 20;

/// A value of a row's primary key.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyValue {
    Number(i64),
    Text(Text),
}

/// A row that cannot be read, or that should be there and is not.
#[derive(Clone, Debug, PartialEq)]
pub struct Damage {
    pub table: &'static str,
    key: Vec<(&'static str, KeyValue)>,
    cause: String,
    content: Vec<u8>,
    /// Whether to delete the row. If not, it is gone already or will be overwritten.
    deletes: bool,
}

impl Damage {
    /// A row that is copied to `bt_damage` and deleted.
    pub fn new(
        table: &'static str,
        key: impl Into<Vec<(&'static str, KeyValue)>>,
        cause: impl ToString,
        content: &[u8],
    ) -> Self {
        let content = content[..content.len().min(KEPT_BYTES)].to_vec();
        Self { table, key: key.into(), cause: cause.to_string(), content, deletes: true }
    }

    /// Like [`Damage::new`], for a table whose key is one number.
    pub fn numbered(
        table: &'static str,
        (column, number): (&'static str, i64),
        cause: impl ToString,
        content: &[u8],
    ) -> Self {
        Self::new(table, [(column, KeyValue::Number(number))], cause, content)
    }

    /// Keeps the row in its table, for the tick to overwrite.
    pub fn in_place(self) -> Self {
        Self { deletes: false, ..self }
    }

    /// Whether the row may have held tasks or their reports.
    pub fn is_in_queue(&self) -> bool {
        ["bt_tasks", "bt_claims", "bt_taskinfos"].contains(&self.table)
    }

    fn key_text(&self) -> String {
        let pair = |(column, value): &(&str, KeyValue)| match value {
            KeyValue::Number(number) => format!("{column} = {number}"),
            KeyValue::Text(value) => format!("{column} = {}", text::quoted(value)),
        };
        self.key.iter().map(pair).collect::<Vec<_>>().join(" and ")
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, key, cause) = (self.table, self.key_text(), &self.cause);
        write!(f, "the row of {table} with {key} cannot be read ({cause})")
    }
}

impl Error {
    /// What is wrong with a damaged row, without the name of its table.
    pub fn cause(&self) -> String {
        match self {
            Self::Damaged { cause, .. } => cause.clone(),
            other => other.to_string(),
        }
    }
}

impl Store {
    pub(crate) async fn set_damage_aside(&mut self, rows: &[Damage]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        // What a later release has written is not damaged, though this one cannot read it.
        self.refuse_newer_schema().await?;
        let insert = format!(
            "INSERT INTO bt_damage (findtime, tablename, rowkey, cause, content) \
             VALUES ({}, ?, ?, ?, ?)",
            self.phrases.now
        );
        for row in rows {
            let (key, cause) = (row.key_text(), text::message(&row.cause));
            self.execute(&insert, &args![row.table, &key, &cause, &row.content]).await?;
            if row.deletes {
                let filter: Vec<_> = row.key.iter().map(|(it, _)| format!("{it} = ?")).collect();
                let values = row.key.iter().map(|(_, value)| match value {
                    KeyValue::Number(number) => Arg::from(*number),
                    KeyValue::Text(text) => Arg::from(text),
                });
                let delete = format!("DELETE FROM {} WHERE {}", row.table, filter.join(" AND "));
                self.execute(&delete, &values.collect::<Vec<_>>()).await?;
            }
        }
        Ok(())
    }
}
