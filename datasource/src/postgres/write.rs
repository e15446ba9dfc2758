//! Inserting, upserting and updating rows. Their values go in binary where that takes one round
//! trip, and as literals otherwise.

use rowcall_connection::Request;
use rowcall_record::Row;

use super::{Postgres, binary, chunk, copy, rounding};
use crate::backend::{Backend, insert_values};
use crate::error::Result;
use crate::syntax::DEFAULT;
use crate::table::{Insert, REQUEST_BYTES};
use crate::update::{self, UpdateStep};

/// COPY sets an identity column too.
const OVERRIDING: &str = "OVERRIDING SYSTEM VALUE";

impl Postgres {
    pub(super) async fn insert_rows(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
        self.check_rounding(insert, rows).await?;
        if can_copy(insert, rows) {
            return self.copy(insert, rows).await;
        }
        let (mut changed, on_conflict) = (0, insert.on_conflict());
        for rows in insert.runs_of_distinct_keys(rows) {
            let statement = |given: &str| {
                format!("INSERT INTO {} {OVERRIDING} {given} {on_conflict}", insert.target())
            };
            let takes_arrays = !insert.key.is_empty() && insert.required_but_absent().is_empty();
            changed += if takes_arrays
                && let Some(count) = self.with_arrays(insert, rows, statement).await?
            {
                count
            } else {
                insert_values(self, insert, rows, [OVERRIDING, &on_conflict]).await?
            };
        }
        Ok(changed)
    }

    pub(super) async fn update_rows(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>> {
        if step != UpdateStep::Lock {
            self.check_rounding(update, rows).await?;
        }
        if step != UpdateStep::Together {
            return update::row_by_row(self, update, rows, step, "FOR NO KEY UPDATE").await;
        }
        // The literals take their types from a first row, which matches nothing.
        let types: Vec<_> = update.given().map(|it| format!("NULL::{}", it.declared)).collect();
        let (types, mut counts) = (types.join(", "), Vec::new());
        for mut rows in update.runs_of_distinct_keys(rows) {
            let statement = |given: &str| update::joined(update, given);
            let is_sent_ahead = self.sends_ahead(update);
            let checked = |given: &str| match is_sent_ahead {
                true => chunk::changing_exactly(rows.len(), &statement(given)),
                false => statement(given),
            };
            if let Some(count) = self.with_arrays(update, rows, checked).await? {
                counts.push(count);
                continue;
            }
            while !rows.is_empty() {
                // The planner takes a limit that it cannot see for a tenth of the rows.
                let given = format!(
                    "VALUES ({types}), {} LIMIT (SELECT NULL::bigint)",
                    update::take_values(update, &mut rows)
                );
                counts.extend(self.count_changes(&statement(&given)).await?);
            }
        }
        Ok(counts)
    }

    async fn check_rounding(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<()> {
        let checks =
            insert.given().enumerate().filter_map(|(at, it)| rounding::check(it, at, rows));
        for check in checks.collect::<Vec<_>>() {
            self.execute(&check).await?;
        }
        Ok(())
    }

    /// Returns how many rows the server has kept.
    async fn copy(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
        let fits = rows.iter().map(|row| row.bytes()).sum::<usize>() <= REQUEST_BYTES;
        if self.pipeline.is_none() || !fits {
            return Ok(copy::stream(&mut self.connection, insert, rows).await?);
        }
        let certain = self.sends_ahead(insert).then_some(rows.len());
        self.send_rows(copy::request(insert, rows), certain).await
    }

    /// Without a trigger, nothing discards a row unnoticed.
    fn sends_ahead(&self, insert: Insert<'_>) -> bool {
        self.unconfirmed.takes_rows && insert.table.is_without_triggers
    }

    /// Runs the statement that is made of a query for the rows, which gets an array for each
    /// column. Gives `None`, and does nothing, without a pipeline or if a value has no binary form.
    async fn with_arrays(
        &mut self,
        insert: Insert<'_>,
        rows: &[&Row],
        statement: impl Fn(&str) -> String,
    ) -> Result<Option<u64>> {
        let arrays = self.pipeline.as_ref().and_then(|_| binary::arrays(insert, rows));
        let Some(arrays) = arrays else { return Ok(None) };
        // The planner takes an array that it cannot see for ten rows. Otherwise it may read a whole
        // table for each chunk, in place of its index.
        let columns = (1..=arrays.len()).map(|n| format!("unnest((SELECT ${n})) AS column{n}"));
        let given = format!("SELECT {}", columns.collect::<Vec<_>>().join(", "));
        let request = Request::statement(&statement(&given), &arrays);
        self.send_rows(request, self.sends_ahead(insert).then_some(rows.len())).await.map(Some)
    }
}

/// COPY can neither upsert nor leave a value to its default.
fn can_copy(insert: Insert<'_>, rows: &[&Row]) -> bool {
    let mut with_defaults = insert.given().enumerate().filter(|(_, column)| column.has_default);
    insert.table.takes_bulk_load
        && insert.key.is_empty()
        && !with_defaults.any(|(at, _)| rows.iter().any(|row| row.get(at) == DEFAULT))
}
