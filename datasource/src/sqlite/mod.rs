//! SQLite. It runs inside this process, so closing a connection ends its statement, and a fence
//! needs no lock.

mod catalog;
mod first_try;
mod syntax;
mod update;
mod values;
mod views;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::TryStreamExt;
use rowcall_common::Params;
use rowcall_connection::sqlite::is_busy;
use rowcall_record::{Category, Row};
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteConnection, SqliteError};
use sqlx::{AssertSqlSafe, Executor};

use crate::backend::{Backend, ChunkStep, RowSink, ScriptRun, insert_values, select, select_value};
use crate::error::{Error, Rejection, Result};
use crate::fence::{Fence, StateChange};
use crate::for_each::{ForEach, ScriptTypes};
use crate::outputs::Outputs;
use crate::query::{Query, QueryColumn};
use crate::reach::Catalog;
use crate::script::Script;
use crate::session::{FirstTry, FirstTryEnd};
use crate::syntax::Syntax;
use crate::table::{Insert, Sequence, Table, TableName};
use crate::update::UpdateStep;
use crate::zone::Timezone;

/// A statement checks after this many steps whether its connection has been closed.
const STEPS: i32 = 10_000;

/// Repeats a statement while another connection has the write lock. Of several statements, only
/// the first may be one that needs that lock.
macro_rules! while_busy {
    ($statement:expr) => {
        loop {
            match $statement.await.map_err(Error::from) {
                Err(Error::Sql(error)) if is_busy(&error) => {}
                result => break result,
            }
        }
    };
}

pub(crate) struct Sqlite {
    connection: SqliteConnection,
    is_closed: Arc<AtomicBool>,
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.is_closed.store(true, Relaxed);
    }
}

impl Backend for Sqlite {
    type Endpoint = rowcall_connection::Sqlite;
    const SYNTAX: &'static Syntax = &syntax::SYNTAX;
    const CATALOG: &'static Catalog = &catalog::CATALOG;

    async fn connect(endpoint: &Self::Endpoint) -> Result<Self> {
        Ok(Self { connection: endpoint.connect().await?, is_closed: Arc::default() })
    }

    async fn initialize(&mut self) -> Result<String> {
        let is_closed = self.is_closed.clone();
        let goes_on = move || !is_closed.load(Relaxed);
        self.connection.lock_handle().await?.set_progress_handler(STEPS, goes_on);
        Ok(String::new())
    }

    /// A session has no zone.
    async fn settle(&mut self, _: Option<&Timezone>) -> Result<Option<String>> {
        Ok(None)
    }

    async fn localize(&mut self, _: &[&Row]) -> Result<Option<Vec<Row>>> {
        Ok(None)
    }

    async fn reset(&mut self, was_dml: bool) -> Result<bool> {
        Ok(was_dml)
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        while_busy!(self.connection.execute(sqlx::raw_sql(AssertSqlSafe(sql)))).map(drop)
    }

    async fn count_changes(&mut self, sql: &str) -> Result<Vec<u64>> {
        let results = self.connection.execute_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        Ok(results.map_ok(|it| it.rows_affected()).try_collect().await?)
    }

    async fn fetch(&mut self, sql: &str, mut sink: RowSink<'_>) -> Result<()> {
        // A query can be busy only before its first row.
        let query = || sqlx::raw_sql(AssertSqlSafe(sql));
        while_busy!(sink.drain(self.connection.fetch(query()), values::cell))
    }

    async fn commit_at_once(&mut self, sql: &str) -> Result<()> {
        self.execute(sql).await
    }

    async fn begin_migration(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE").await
    }

    async fn find_commit_table(&mut self, may_create: bool) -> Result<Option<String>> {
        if may_create {
            let created = self.execute(&(Self::SYNTAX.create_tables)()).await;
            created.or_else(|error| if error.is_read_only() { Ok(()) } else { Err(error) })?;
        }
        let sql = "SELECT 'main.bt_marks' FROM main.sqlite_master WHERE name = 'bt_marks'";
        select_value(self, sql).await
    }

    async fn change_state(&mut self, change: StateChange<'_>) -> Result<u64> {
        let query = || change.query::<sqlx::Sqlite>(["?"; 6]);
        Ok(while_busy!(self.connection.execute(query()))?.rows_affected())
    }

    async fn has_lock_holder(&mut self, _: &Fence) -> Result<bool> {
        Ok(false)
    }

    async fn end_lock_holder(&mut self, _: &Fence) -> Result<bool> {
        Ok(false)
    }

    async fn can_roll_back(&mut self, _: &Script) -> Result<bool> {
        Ok(true)
    }

    async fn run(&mut self, run: ScriptRun<'_>, commit_table: &str) -> Result<Params> {
        self.execute("BEGIN IMMEDIATE").await?;
        run.record_begun(self, commit_table).await?;
        if !run.script.transaction {
            self.execute("COMMIT").await?;
        }
        let outputs = self.run_statements(run).await?.finish(run)?;
        if !run.script.transaction {
            // Only outside a transaction can the statements have changed this.
            self.execute("PRAGMA synchronous = EXTRA").await?;
            self.execute("BEGIN IMMEDIATE").await?;
        }
        run.record_done(self, commit_table, &outputs).await?;
        self.execute("COMMIT").await.map(|()| outputs)
    }

    async fn run_first_try(&mut self, first: FirstTry<'_>) -> Result<FirstTryEnd> {
        first_try::run(self, first).await
    }

    async fn run_read_only(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        self.execute("PRAGMA query_only = 1; BEGIN").await?;
        let outputs = self.run_statements(run).await?;
        self.execute("ROLLBACK; PRAGMA query_only = 0").await.map(|()| outputs)
    }

    async fn describe_table(&mut self, name: TableName<'_>) -> Result<Option<Table>> {
        let syntax = Self::SYNTAX;
        let [table, schema] =
            [name.table, name.schema.unwrap_or("main")].map(|it| syntax.string(it));
        let sql = format!(
            "SELECT name, type, NOT (\"notnull\" OR pk), \
             dflt_value IS NOT NULL OR (pk AND upper(type) = 'INTEGER'), 0, hidden > 0, pk > 0, \
             EXISTS (SELECT 1 FROM pragma_table_list({table}) WHERE type = 'view') \
             FROM pragma_table_xinfo({table}, {schema}) ORDER BY cid"
        );
        let rows = select(self, &sql).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let mut table = Table::new(syntax, name.quoted(syntax), &rows);
        // What the triggers of a view do is not counted.
        table.counts_changes = first.get(7).text == "0";
        table.columns.iter_mut().for_each(|column| column.is_hidden = column.computed);
        Ok(Some(table))
    }

    async fn describe_query(&mut self, sql: &str, _: &Fence) -> Result<Vec<QueryColumn>> {
        // Only a view tells the types as they were declared.
        self.execute(&format!("CREATE TEMP VIEW rowcall_query AS {sql}")).await?;
        let describe = "SELECT name, type FROM pragma_table_info('rowcall_query', 'temp')";
        let rows = select(self, describe).await?;
        self.execute("DROP VIEW temp.rowcall_query").await?;
        let column = |row: &Row| QueryColumn::new(Self::SYNTAX, row.get(0).text, row.get(1).text);
        Ok(rows.iter().map(column).collect())
    }

    async fn read_page(
        &mut self,
        _: &Query,
        sql: &str,
        _: &Fence,
        sink: RowSink<'_>,
    ) -> Result<()> {
        self.fetch(sql, sink).await
    }

    async fn writer_blocks_readers(&mut self) -> Result<bool> {
        // A connection learns of a change of mode only when it reads the file.
        let sql = "SELECT 1 FROM main.sqlite_master LIMIT 1; PRAGMA main.journal_mode";
        Ok(select_value(self, sql).await?.is_none_or(|mode| mode != "wal"))
    }

    async fn check_page(&mut self, _: &Query, _: &str, _: &Fence, _: &mut [Row]) -> Result<bool> {
        Ok(true)
    }

    async fn begin_chunk(&mut self, _: &Fence, record: &str) -> Result<bool> {
        Ok(select(self, &format!("BEGIN IMMEDIATE; {record}; SAVEPOINT rowcall")).await?.len() == 1)
    }

    async fn has_pipeline(&mut self) -> bool {
        false
    }

    async fn send_ahead(&mut self, _: ChunkStep<'_>) -> Result<bool> {
        Ok(false)
    }

    async fn confirm(&mut self, _: bool) -> Result<bool> {
        Ok(true)
    }

    async fn insert(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
        if !insert.table.counts_changes {
            return views::insert(self, insert, rows).await;
        }
        insert_values(self, insert, rows, ["", &insert.on_conflict()]).await
    }

    async fn unique_keys(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        self.find_unique_keys(table).await
    }

    async fn update(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>> {
        self.update_rows(update, rows, step).await
    }

    /// The ids that SQLite gives follow those of the rows.
    async fn advance_sequence(&mut self, _: &Sequence, _: i64) -> Result<bool> {
        Ok(true)
    }

    async fn parameter_types(&mut self, _: &Script, _: Option<&Fence>) -> Result<ScriptTypes> {
        Ok(ScriptTypes::default())
    }

    async fn run_for_each(&mut self, each: ForEach<'_>) -> Result<u64> {
        if !each.is_uncounted {
            return each.send_as_text(self).await;
        }
        let changing = views::count_changing(self, each.rows, |row| each.filled(row)).await?;
        Ok((each.rows.len() as u64).saturating_sub(changing))
    }

    async fn has_lasting_writes(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn recovery_stamp(&mut self) -> Result<String> {
        Ok(String::new())
    }

    async fn commit_chunk(&mut self, sql: String) -> Result<()> {
        // Without a write-ahead log, COMMIT waits for readers, and only it may be repeated.
        self.execute(&sql).await?;
        self.execute("COMMIT").await
    }

    fn rejection(error: &dyn DatabaseError) -> Option<Rejection> {
        let code = error.try_downcast_ref::<SqliteError>()?.code()?.parse::<u32>().ok()?;
        let category = match code {
            // These are TOOBIG, MISMATCH, and CONSTRAINT_DATATYPE from a strict table.
            18 | 20 | 3091 => Category::ColumnValue,
            // The low byte of an extended code is its primary code, here CONSTRAINT.
            _ if code & 0xff == 19 => Category::RejectedRow,
            _ => return None,
        };
        // The messages of NOT NULL, the two kinds of key and a strict type end in `table.column`.
        let has_column = matches!(code, 1299 | 1555 | 2067 | 3091);
        let column = error.message().split_once('.').filter(|_| has_column);
        Some(Rejection {
            column: column.map(|it| it.1.to_owned()),
            ..Rejection::new(error, category)
        })
    }
}

impl Sqlite {
    async fn run_statements(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for call in run.calls() {
            let result = while_busy!(values::run(&mut self.connection, &call));
            outputs = result.map_err(|error| call.numbered(error))?;
        }
        Ok(outputs)
    }
}
