//! A chunk's transaction: the mark, locked under the fence; the rows; the checkpoint.
//!
//! Beginning and committing are one message each, since round trips are much of a chunk's cost.

use super::{Insert, Owner, Row, Skipped, Table, Value, literal};
use crate::source::tokens::tokenize;
use crate::source::{Fence, Mark, Script, Session};
use crate::{Dialect, Result};

/// Keeps a message of several statements far below MySQL's packet limit.
const MESSAGE_BYTES: usize = 1 << 20;

/// Whatever the server's own mode, no value is cut to fit, and 0 is no request for a new id.
const MYSQL_STRICT: &str = "SET sql_mode = \
    CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')";

impl Session {
    /// Looks up `name` or `schema.name`.
    pub async fn find_table(&mut self, name: &str) -> Result<Option<Table>> {
        let pooled = self.source.is_pooled();
        let driver = &mut self.start().await?.driver;
        if pooled {
            driver.run("BEGIN").await?;
        }
        let table = Table::find(driver, name).await?;
        if pooled {
            driver.run("COMMIT").await?;
        }
        self.sound = true;
        Ok(table)
    }

    /// Whether a rollback would undo all that the script writes.
    pub async fn can_roll_back(&mut self, script: &Script) -> Result<bool> {
        self.start().await?;
        let cannot = self.names_untransacted_table(script).await?;
        self.sound = true;
        Ok(!cannot)
    }

    /// Begins a transaction, with a savepoint. Returns `false` if the fence has been raised.
    pub async fn begin_chunk(&mut self, fence: &Fence) -> Result<bool> {
        self.start().await?;
        let (table, mine, lock) =
            (self.marks_table().await?, fence.condition(), self.lock(fence, false));
        let mark = format!("SELECT 1 FROM {table} WHERE {mine} AND state = 'open'");
        let (sql, rows) = match self.dialect() {
            // A constraint that waited for the commit would not tell which row broke it.
            Dialect::Postgres => {
                (format!("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {lock}; {mark} FOR UPDATE"), 2)
            }
            Dialect::MySql => (format!("{MYSQL_STRICT}; {lock}; BEGIN; {mark} FOR UPDATE"), 1),
            Dialect::Sqlite => (format!("BEGIN IMMEDIATE; {mark}"), 1),
        };
        let sql = format!("{sql}; SAVEPOINT rowcall");
        Ok(self.connection()?.driver.fetch_unprepared(&sql).await?.len() == rows)
    }

    /// Moves the savepoint behind what has been written.
    pub async fn keep_written(&mut self) -> Result<()> {
        self.run("RELEASE SAVEPOINT rowcall; SAVEPOINT rowcall").await
    }

    /// Notes this point, behind which [`keep_written`](Self::keep_written) is only on trial.
    pub async fn begin_trial(&mut self) -> Result<()> {
        self.run("SAVEPOINT rowcall_trial; SAVEPOINT rowcall").await
    }

    /// Undoes all that was written since [`begin_trial`](Self::begin_trial), kept or not.
    pub async fn undo_trial(&mut self) -> Result<()> {
        self.run("ROLLBACK TO SAVEPOINT rowcall_trial; SAVEPOINT rowcall").await
    }

    /// Goes back to the savepoint.
    pub async fn undo_written(&mut self) -> Result<()> {
        self.run("ROLLBACK TO SAVEPOINT rowcall").await
    }

    pub async fn insert(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<()> {
        Ok(insert.run(&mut self.connection()?.driver, rows).await?)
    }

    /// Runs the script for each row, which has a value for each of [`Script::parameters`].
    pub async fn run_for_each(&mut self, script: &Script, rows: &[&Row]) -> Result<()> {
        let (mut sql, values_at) = (String::new(), script.plain_values_at());
        for (index, row) in rows.iter().enumerate() {
            let mut first = 0;
            for statement in &script.statements {
                let value = |index| -> Value<'_> { row.get(first + index) };
                let filled = literal::statement(script.dialect, statement, value);
                match values_at {
                    _ if sql.is_empty() => sql = filled,
                    Some(at) => sql.extend([",", &filled[at..]]),
                    None => sql.extend([";", &filled]),
                }
                first += statement.parameters.len();
            }
            if sql.len() > MESSAGE_BYTES || index + 1 == rows.len() {
                self.run(&std::mem::take(&mut sql)).await?;
            }
        }
        Ok(())
    }

    /// Commits what has been written with the mark and the records that were skipped.
    pub async fn commit_chunk(
        &mut self,
        fence: &Fence,
        mark: &Mark,
        owner: &Owner,
        skipped: &[Skipped],
    ) -> Result<()> {
        self.keep_skipped(owner, skipped).await?;
        let (table, state) = (self.marks_table().await?, mark.state.as_str());
        let mut sql =
            format!("RELEASE SAVEPOINT rowcall; UPDATE {table} SET state = '{state}', payload = ");
        literal::string(self.dialect(), mark.payload.as_deref().unwrap_or_default(), &mut sql);
        sql += &format!(" WHERE {}; COMMIT", fence.condition());
        if self.dialect() == Dialect::MySql {
            sql += "; SET sql_mode = DEFAULT; DO RELEASE_ALL_LOCKS(), LAST_INSERT_ID(0)";
        }
        self.run(&sql).await?;
        self.sound = true;
        Ok(())
    }
}

impl Script {
    /// Where the row begins, if the script is just an INSERT of one row that neither calls nor
    /// selects anything. Many rows can then share one statement, which is several times quicker.
    fn plain_values_at(&self) -> Option<usize> {
        let [statement] = self.statements.as_slice() else { return None };
        let sql = statement.render(|_, _| ":value".to_owned());
        let tokens = tokenize(&sql, self.dialect).ok()?;
        let (head, row) = tokens.split_at(tokens.iter().position(|it| it.is("VALUES"))? + 1);
        let [open, inside @ .., close] = row else { return None };
        let is_plain = head[0].is("INSERT")
            && !head.iter().any(|it| it.text == ":value" || it.is("SELECT ON"))
            && open.is("(")
            && close.is(")")
            && !inside.iter().any(|it| it.is("( )"));
        is_plain.then_some(open.at.start)
    }

    /// Whether all its statements only read or change rows, so that none commits by itself.
    pub fn only_changes_rows(&self) -> bool {
        self.is_plain()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rows_that_cannot_see_each_other_share_a_statement() {
        let values_at = |sql| {
            let mut script = Script::new(Dialect::Sqlite, true);
            script.add(sql, false).unwrap();
            script.plain_values_at()
        };
        assert_eq!(values_at("insert into t (a, b) values (:a, ')' || :b);"), Some(28));
        for sql in [
            "insert into t values (:a, (select count(*) from t))",
            "insert into t values (:a), (:b)",
            "insert into t values (:a) on conflict do nothing",
            "insert into t select :a union values (1)",
            "insert into t values (:a); delete from u",
        ] {
            assert_eq!(values_at(sql), None, "{sql}");
        }
    }
}
