//! Runs a script for each of many rows.

use std::sync::OnceLock;

use rowcall_record::Row;

use crate::backend::Backend;
use crate::error::Result;
use crate::reach::Reach;
use crate::script::{Inferred, Script};
use crate::table::MESSAGE_BYTES;

/// What a writer knows of its script, and keeps from one chunk to the next.
#[derive(Debug, Default)]
pub struct Preparation {
    /// Whether it changes a table that does not [count its changes](crate::Table::counts_changes).
    pub(crate) is_uncounted: bool,
    /// See [`Reach::counts_statements`].
    pub(crate) counts_statements: bool,
    pub(crate) types: OnceLock<ScriptTypes>,
}

impl Preparation {
    pub fn new(counts_changes: bool, reach: &Reach) -> Self {
        let counts_statements = reach.counts_statements;
        Self { is_uncounted: !counts_changes, counts_statements, types: OnceLock::new() }
    }
}

/// What the database has said of a script's parameters.
#[derive(Debug, Default)]
pub(crate) struct ScriptTypes {
    /// One for each of [`Script::parameters`], or none at all.
    pub inferred: Vec<Inferred>,
    /// Whether the server can run the statements in a loop of its own.
    pub may_loop: bool,
}

/// A script, and rows that have a value for each of its parameters.
#[derive(Clone, Copy)]
pub(crate) struct ForEach<'a> {
    pub script: &'a Script,
    pub types: &'a ScriptTypes,
    pub is_uncounted: bool,
    /// See [`Script::values_offset`]. It is `None` if each row needs its own statement.
    pub values_offset: Option<usize>,
    pub rows: &'a [&'a Row],
}

impl ForEach<'_> {
    /// The statements with the values of one row.
    pub fn filled(&self, row: &Row) -> String {
        self.script.with_values(&self.types.inferred, |at| row.get(at))
    }

    /// Sends the statements with their values in their text, and returns for how many rows they are
    /// known to have changed nothing.
    pub async fn send_as_text(self, backend: &mut impl Backend) -> Result<u64> {
        let Self { script, rows, values_offset, .. } = self;
        let (mut sql, mut changes) = (String::new(), Vec::new());
        for (index, row) in rows.iter().enumerate() {
            let filled = self.filled(row);
            match values_offset {
                _ if sql.is_empty() => sql = filled,
                Some(at) => sql.extend([",", &filled[at..]]),
                None => sql.extend([";", &filled]),
            }
            if sql.len() > MESSAGE_BYTES || index + 1 == rows.len() {
                changes.extend(backend.count_changes(&sql).await?);
                sql.clear();
            }
        }
        Ok(match values_offset {
            Some(_) => (rows.len() as u64).saturating_sub(changes.iter().sum()),
            None if script.reports_changes() => {
                let of_each_row = changes.chunks(script.sent_statements());
                of_each_row.filter(|counts| counts.iter().all(|it| *it == 0)).count() as u64
            }
            None => 0,
        })
    }
}
