//! Inserting, upserting and updating rows.

use rowcall_record::Row;

use super::zone::LocalRows;
use super::{MySql, table};
use crate::backend::insert_values;
use crate::error::Result;
use crate::table::Insert;
use crate::update::{self, UpdateStep};

impl MySql {
    /// Does an update's step, or without one inserts the rows. Returns the statements' counts.
    pub(super) async fn write_rows(
        &mut self,
        insert: Insert<'_>,
        rows: &[&Row],
        step: Option<UpdateStep>,
    ) -> Result<Vec<u64>> {
        let runs = self.local_rows(rows).await?;
        if runs.is_empty() {
            return self.write_as_given(insert, rows, step).await;
        }
        let mut counts = Vec::new();
        for LocalRows { offset, rows } in &runs {
            if offset.is_some() {
                self.set_offset(*offset).await?;
            }
            let rows: Vec<_> = rows.iter().collect();
            let written = self.write_as_given(insert, &rows, step).await;
            // A rollback to the savepoint would not bring the zone back.
            if offset.is_some() {
                self.set_offset(None).await?;
            }
            counts.extend(written?);
        }
        Ok(counts)
    }

    async fn write_as_given(
        &mut self,
        insert: Insert<'_>,
        rows: &[&Row],
        step: Option<UpdateStep>,
    ) -> Result<Vec<u64>> {
        if let Some(step) = step {
            // A join with a list of rows would convert each column's literals to one common type.
            return update::row_by_row(self, insert, rows, step, "FOR UPDATE").await;
        }
        let upsert = table::on_duplicate_key(insert).unwrap_or_default();
        Ok(vec![insert_values(self, insert, rows, ["", &upsert]).await?])
    }
}
