//! Updating rows by a unique key, and telling which of the given rows have found none.

use rowcall_record::Row;

use super::Session;
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::table::{Insert, Table};
use crate::update::UpdateStep;

/// The rows that a write has not stored, although the database has refused none.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Unchanged {
    /// How many the database has discarded, as a trigger may.
    pub discarded: u64,
    /// The indexes of those that have found no row to update.
    pub unmatched: Vec<usize>,
}

impl From<u64> for Unchanged {
    fn from(discarded: u64) -> Self {
        Self { discarded, unmatched: Vec::new() }
    }
}

/// Rows that have values for the same columns.
pub type RowGroup<'a> = (Insert<'a>, Vec<&'a Row>);

impl Session {
    /// Whether no two of the table's rows can agree in these columns, unless one is NULL.
    pub async fn is_unique(&mut self, table: &Table, key: &[usize]) -> Result<bool> {
        let keys = dispatch!(self.start().await?, |it| it.unique_keys(table))?;
        let is_in_key = |name: &String| key.iter().any(|it| table.columns[*it].name == *name);
        self.finish(keys.iter().any(|names| names.iter().all(is_in_key)))
    }

    /// Gives the same result as one UPDATE for each row, in order. The key must be unique, and
    /// nothing may have been written since the chunk's savepoint.
    pub async fn update(&mut self, groups: &[RowGroup<'_>]) -> Result<Unchanged> {
        if self.update_together(groups).await? {
            return Ok(Unchanged::default());
        }
        let (found, unmatched) = self.undo_and_lock(groups).await?;
        if !unmatched.is_empty() && self.update_together(&found).await? {
            return Ok(Unchanged { discarded: 0, unmatched });
        }
        // A trigger discards rows, or two keys that are spelt differently are equal to the database.
        let (found, unmatched) = if unmatched.is_empty() {
            (found, unmatched)
        } else {
            self.undo_and_lock(groups).await?
        };
        let counts = self.update_step(&found, UpdateStep::OneByOne).await?;
        Ok(Unchanged { discarded: counts.iter().filter(|it| **it == 0).count() as u64, unmatched })
    }

    /// Returns whether each row has changed one.
    async fn update_together(&mut self, groups: &[RowGroup<'_>]) -> Result<bool> {
        let counts = self.update_step(groups, UpdateStep::Together).await?;
        let rows: usize = groups.iter().map(|(_, rows)| rows.len()).sum();
        Ok(counts.iter().sum::<u64>() == rows as u64)
    }

    /// Returns the rows whose key the table has, and the indexes of the others. The locks make sure
    /// that a row which is not changed afterwards has been discarded, and not deleted meanwhile.
    async fn undo_and_lock<'a>(
        &mut self,
        groups: &[RowGroup<'a>],
    ) -> Result<(Vec<RowGroup<'a>>, Vec<usize>)> {
        self.undo_written().await?;
        let counts = self.update_step(groups, UpdateStep::Lock).await?;
        let (mut found, mut is_found) = (groups.to_vec(), counts.iter().map(|count| *count > 0));
        found.iter_mut().for_each(|(_, rows)| rows.retain(|_| is_found.next() == Some(true)));
        Ok((found, (0..counts.len()).filter(|index| counts[*index] == 0).collect()))
    }

    async fn update_step(&mut self, groups: &[RowGroup<'_>], step: UpdateStep) -> Result<Vec<u64>> {
        let mut counts = Vec::new();
        for (update, rows) in groups.iter().filter(|(_, rows)| !rows.is_empty()) {
            counts.extend(dispatch!(self.connection()?, |it| it.update(*update, rows, step))?);
        }
        Ok(counts)
    }
}
