//! What a writer needs to know of the tables that it changes, and the upkeep of their sequences.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Session;
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::reach::{self, Reach};
use crate::script::{Assignment, Effects, Operation, Script};
use crate::table::{Column, Sequence, Table, TableName, WriteMode};

impl Session {
    /// Where the rows go that are written to the table.
    pub async fn reach_of_table(&mut self, table: &Table, mode: WriteMode) -> Result<Reach> {
        let mut effects = Effects::default();
        if mode != WriteMode::Update {
            effects.add_write(self.source.syntax, &table.sql_name, Operation::Insert);
        }
        if mode != WriteMode::Insert {
            effects.add_write(self.source.syntax, &table.sql_name, Operation::Update);
        }
        self.follow(effects).await
    }

    /// Where the script can change rows.
    pub async fn reach_of_script(&mut self, script: &Script) -> Result<Reach> {
        self.follow(Effects::of(script)).await
    }

    /// Whether a second run of the script would have a routine insert the rows of the first again.
    pub async fn routine_may_insert_twice(&mut self, script: &Script) -> Result<bool> {
        let source = self.source.clone();
        let routines = async { dispatch!(self.start().await?, |it| reach::routines(it, script)) };
        let routines = source.with_timeout(routines).await?;
        self.finish(script.may_insert_twice_with(&routines))
    }

    async fn follow(&mut self, effects: Effects) -> Result<Reach> {
        let reach = dispatch!(self.start().await?, |it| reach::follow(it, effects))?;
        self.keeps_state |= reach.changes_session;
        self.finish(reach)
    }

    /// What the script gives to each column that it inserts or sets.
    pub async fn find_assignments(&mut self, script: &Script) -> Result<Vec<Assignment>> {
        let (connection, mut found) = (self.start().await?, Vec::new());
        for statement in script.assignments() {
            for target in &statement.targets {
                let (schema, table) = (target.table.qualifier.as_deref(), &target.table.name);
                let name = TableName { schema, table };
                if let Some(table) = dispatch!(connection, |it| it.describe_table(name))? {
                    found.extend(statement.to(target, &Arc::new(table)));
                }
            }
        }
        self.finish(found)
    }

    /// A text that changes whenever the server has emptied its unlogged tables. It can be asked for
    /// in a chunk's transaction, or between two.
    pub async fn recovery_stamp(&mut self) -> Result<String> {
        if !self.is_clean {
            return dispatch!(self.connection()?, |it| it.recovery_stamp());
        }
        let stamp = dispatch!(self.start().await?, |it| it.recovery_stamp())?;
        self.finish(stamp)
    }

    /// Whether the chunk has changed rows that a rollback would not undo. This notices what the
    /// catalog hides, but only once it has happened.
    pub async fn has_lasting_writes(&mut self) -> Result<bool> {
        dispatch!(self.connection()?, |it| it.has_lasting_writes())
    }

    /// Sees to it, in a chunk's transaction, that the sequence gives no id up to this one. Returns
    /// `false` if it may have to move for that, and the login may not move it.
    pub async fn advance_sequence(&mut self, sequence: &Sequence, id: i64) -> Result<bool> {
        dispatch!(self.connection()?, |it| it.advance_sequence(sequence, id))
    }

    /// Ends the transaction of a chunk that has written nothing, and leaves the commit record alone.
    pub async fn pass_chunk(&mut self) -> Result<()> {
        dispatch!(self.connection()?, |it| it
            .commit_chunk("RELEASE SAVEPOINT rowcall".to_owned()))?;
        self.finish(())
    }

    /// Those of the ids that the column has, as a chunk's transaction sees it.
    pub async fn stored_ids(
        &mut self,
        table: &Table,
        column: &Column,
        ids: &[i64],
    ) -> Result<BTreeSet<i64>> {
        if ids.is_empty() {
            return Ok(BTreeSet::new());
        }
        let (name, table) = (self.source.syntax.name(&column.name), &table.sql_name);
        // Without quotes, they could not be compared with a column of text.
        let list: Vec<_> = ids.iter().map(|id| format!("'{id}'")).collect();
        let sql =
            format!("SELECT DISTINCT {name} FROM {table} WHERE {name} IN ({})", list.join(", "));
        let rows = self.connection()?.select(&sql).await?;
        Ok(rows.iter().filter_map(|row| Sequence::parse_id(row.get(0).text)).collect())
    }

    /// The stored id that the column's sequence would reach last, as a chunk's transaction sees it.
    pub async fn furthest_id(&mut self, table: &Table, column: &Column) -> Result<Option<i64>> {
        let Some(Sequence { range, increment, .. }) = &column.sequence else { return Ok(None) };
        let (name, furthest) =
            (self.source.syntax.name(&column.name), if *increment < 0 { "MIN" } else { "MAX" });
        let (table, start, end) = (&table.sql_name, range.start(), range.end());
        let sql = format!(
            "SELECT {furthest}({name}) FROM {table} WHERE {name} BETWEEN {start} AND {end}"
        );
        let row = self.connection()?.select(&sql).await?.pop();
        Ok(row.and_then(|row| Sequence::parse_id(row.get(0).text)))
    }
}
