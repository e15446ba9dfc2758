//! Running a script for each row of a chunk, inside the chunk's transaction.

use rowcall_record::Row;

use super::Session;
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::for_each::{ForEach, Preparation, ScriptTypes};
use crate::script::Script;

impl Session {
    /// Runs the script for each row, which has a value for each of [`Script::parameters`].
    /// Returns for how many of them it is known to have changed nothing.
    pub async fn run_for_each(
        &mut self,
        script: &Script,
        preparation: &Preparation,
        rows: &[&Row],
    ) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        let types = self.types(script, preparation).await?;
        let local = match self.connection()? {
            connection if connection.zone.is_some() => {
                dispatch!(connection, |it| it.localize(rows))?
            }
            _ => None,
        };
        let local: Option<Vec<_>> = local.as_ref().map(|rows| rows.iter().collect());
        let rows = local.as_deref().unwrap_or(rows);
        rows.iter().try_for_each(|row| script.check_values(|at| row.get(at)))?;
        let values_offset = script.values_offset().filter(|_| !preparation.counts_statements);
        let is_uncounted = preparation.is_uncounted;
        let each = ForEach { script, types, is_uncounted, values_offset, rows };
        dispatch!(self.connection()?, |it| it.run_for_each(each))
    }

    /// Has the database plan the script with these values, and not run it. An error may spoil the
    /// chunk's transaction back to its savepoint.
    pub async fn explain(
        &mut self,
        script: &Script,
        preparation: &Preparation,
        row: &Row,
    ) -> Result<()> {
        let sql = script.explained(&self.types(script, preparation).await?.inferred, row);
        self.connection()?.execute(&sql).await
    }

    async fn types<'a>(
        &mut self,
        script: &Script,
        preparation: &'a Preparation,
    ) -> Result<&'a ScriptTypes> {
        if let Some(types) = preparation.types.get() {
            return Ok(types);
        }
        let types = dispatch!(self.connection()?, |it| it.parameter_types(script, None))?;
        Ok(preparation.types.get_or_init(|| types))
    }
}
