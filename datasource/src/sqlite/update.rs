//! Updating rows by a unique key.

use rowcall_record::Row;

use super::Sqlite;
use crate::backend::{Backend, select};
use crate::error::Result;
use crate::table::{Insert, Table, TableName, group_keys};
use crate::update::{self, UpdateStep};

impl Sqlite {
    pub(super) async fn find_unique_keys(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        let name = TableName::parse(&table.sql_name);
        let [table, schema] =
            [name.table, name.schema.unwrap_or("main")].map(|it| Self::SYNTAX.string(it));
        // An INTEGER PRIMARY KEY has no index.
        let sql = format!(
            "SELECT '', name FROM pragma_table_info({table}, {schema}) WHERE pk > 0 UNION ALL \
             SELECT list.name, part.name FROM pragma_index_list({table}, {schema}) AS list, \
             pragma_index_info(list.name, {schema}) AS part WHERE \"unique\" AND NOT partial"
        );
        Ok(group_keys(&select(self, &sql).await?))
    }

    pub(super) async fn update_rows(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>> {
        if step != UpdateStep::Together {
            // The transaction has locked the whole database.
            return update::row_by_row(self, update, rows, step, "").await;
        }
        let mut counts = Vec::new();
        for mut rows in update.runs_of_distinct_keys(rows) {
            while !rows.is_empty() {
                let given = format!("VALUES {}", update::take_values(update, &mut rows));
                counts.extend(self.count_changes(&update::joined(update, &given)).await?);
            }
        }
        Ok(counts)
    }
}
