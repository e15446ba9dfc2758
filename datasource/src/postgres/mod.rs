//! PostgreSQL, reached directly or through a pooler in transaction mode.

mod binary;
mod catalog;
mod chunk;
mod copy;
mod first_try;
mod for_each;
mod literals;
mod page;
mod parameters;
mod rejection;
mod rounding;
mod sequence;
mod settings;
mod statement;
mod syntax;
mod table;
mod write;

use futures_util::TryStreamExt;
use rowcall_common::Params;
use rowcall_connection::Pipeline;
use rowcall_record::{Kind, Row, Value};
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Column, Executor, Row as _, SqlSafeStr, Statement, TypeInfo};

use self::settings::Settings;
use crate::backend::{Backend, Call, ChunkStep, RowSink, ScriptRun, select, select_value};
use crate::error::{Rejection, Result};
use crate::fence::{Fence, StateChange};
use crate::for_each::{ForEach, ScriptTypes};
use crate::outputs::Outputs;
use crate::query::{Query, QueryColumn};
use crate::reach::{self, Catalog};
use crate::script::{Effects, Script};
use crate::session::{FirstTry, FirstTryEnd};
use crate::syntax::Syntax;
use crate::table::{Insert, Sequence, Table, TableName};
use crate::update::UpdateStep;
use crate::zone::{Timezone, is_utc};

/// Undoes a task's settings from inside its transaction, because a pooler hands the session on at
/// the commit. Deferred triggers run first, while the task's settings still hold.
const RESET_SETTINGS: &str = "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; \
     SET SESSION AUTHORIZATION DEFAULT; RESET ALL; SET client_encoding = 'UTF8'";

/// What `DISCARD ALL` stands for. That cannot share a message with the settings that must follow.
const DISCARD_ALL: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; \
     DEALLOCATE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); DISCARD PLANS; DISCARD TEMP; \
     DISCARD SEQUENCES";

/// Commits, and waits for the disk even if the server, the login or a task has asked not to. That
/// saves all earlier commits too. The setting ends with the transaction, so it suits a pooler.
const DURABLE_COMMIT: &str = "SELECT set_config('synchronous_commit', 'on', true) \
     WHERE current_setting('synchronous_commit') = 'off'; COMMIT";

/// The rest of `DISCARD ALL` and then [`DURABLE_COMMIT`], in one query, since queries cost most.
/// Plans are kept, or each task would plan its triggers and the checks of its foreign keys again.
const CLEAN_COMMIT: &str = "UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; \
     SELECT pg_advisory_unlock_all(), CASE current_setting('synchronous_commit') \
     WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END; COMMIT";

pub(crate) struct Postgres {
    connection: PgConnection,
    /// Behind a pooler, nothing outlasts a transaction: no lock, setting or prepared statement.
    is_pooled: bool,
    settings: Settings,
    pipeline: Option<Pipeline>,
    unconfirmed: chunk::Unconfirmed,
}

impl Backend for Postgres {
    type Endpoint = rowcall_connection::Postgres;
    const SYNTAX: &'static Syntax = &syntax::SYNTAX;
    const CATALOG: &'static Catalog = &catalog::CATALOG;

    async fn connect(endpoint: &Self::Endpoint) -> Result<Self> {
        let (connection, pipeline, own) =
            endpoint.clone().for_users_sql().connect_with_defaults().await?;
        let settings = Settings { time_zone: own.time_zone, date_style: own.date_style };
        Ok(Self {
            connection,
            is_pooled: endpoint.is_pooled,
            settings,
            pipeline,
            unconfirmed: Default::default(),
        })
    }

    async fn initialize(&mut self) -> Result<String> {
        // A replica differs from its primary in little else.
        let sql = "SELECT extract(epoch FROM pg_postmaster_start_time())::text";
        Ok(select_value(self, sql).await?.unwrap_or_default())
    }

    async fn settle(&mut self, timezone: Option<&Timezone>) -> Result<Option<String>> {
        if let Some(timezone) = timezone {
            self.settings.time_zone.clone_from(&timezone.name);
        }
        self.execute(&self.settings.apply()).await?;
        Ok(Some(self.settings.time_zone.clone()).filter(|name| !is_utc(name)))
    }

    async fn localize(&mut self, rows: &[&Row]) -> Result<Option<Vec<Row>>> {
        settings::with_local_offsets(self, rows).await
    }

    async fn reset(&mut self, _: bool) -> Result<bool> {
        if !self.is_pooled {
            self.execute(&format!("{DISCARD_ALL}; {}", self.settings.apply())).await?;
        }
        Ok(true)
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        // A rollback to a savepoint would hide that such rows were refused.
        self.confirm_rows().await?;
        Ok(self.connection.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)?)
    }

    async fn count_changes(&mut self, sql: &str) -> Result<Vec<u64>> {
        let results = self.connection.execute_many(sqlx::raw_sql(AssertSqlSafe(sql)));
        Ok(results.map_ok(|it| it.rows_affected()).try_collect().await?)
    }

    async fn fetch(&mut self, sql: &str, mut sink: RowSink<'_>) -> Result<()> {
        // The server answers an unprepared query in text, which is exact for every type.
        sink.drain(self.connection.fetch(sqlx::raw_sql(AssertSqlSafe(sql))), cell).await
    }

    async fn commit_at_once(&mut self, sql: &str) -> Result<()> {
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 1000";
        self.execute(&format!("{begin}; {sql}; {DURABLE_COMMIT}")).await
    }

    async fn begin_migration(&mut self) -> Result<()> {
        self.execute(rowcall_schema::POSTGRES_BEGIN).await
    }

    async fn find_commit_table(&mut self, _: bool) -> Result<Option<String>> {
        let sql = "SELECT relnamespace::regnamespace::text || '.bt_marks' FROM pg_class \
                   WHERE oid = to_regclass('bt_marks')";
        select_value(self, sql).await
    }

    async fn change_state(&mut self, change: StateChange<'_>) -> Result<u64> {
        let query = change.query::<sqlx::Postgres>(["$1", "$2", "$3", "$4", "$5", "$6"]);
        Ok(self.connection.execute(query.persistent(!self.is_pooled)).await?.rows_affected())
    }

    async fn has_lock_holder(&mut self, fence: &Fence) -> Result<bool> {
        let sql = self.select_lock_holders(fence);
        Ok(!select(self, &sql).await?.is_empty())
    }

    async fn end_lock_holder(&mut self, fence: &Fence) -> Result<bool> {
        let holders = self.select_lock_holders(fence);
        let sql = format!("SELECT pg_terminate_backend(pid) FROM ({holders}) holders");
        Ok(!select(self, &sql).await?.is_empty())
    }

    /// It cannot if the script reaches a foreign table, whose server commits on its own.
    async fn can_roll_back(&mut self, script: &Script) -> Result<bool> {
        if let Some(answer) = script.recent_rollback_check() {
            return Ok(answer);
        }
        let answer = select(self, "SELECT 1 FROM pg_foreign_table LIMIT 1").await?.is_empty()
            || reach::follow(self, Effects::of(script)).await?.not_transactional.is_none();
        Ok(script.note_rollback_check(answer))
    }

    async fn run(&mut self, run: ScriptRun<'_>, commit_table: &str) -> Result<Params> {
        let in_transaction = run.script.transaction;
        let is_atomic = in_transaction && self.can_roll_back(run.script).await?;
        let lock = match in_transaction || self.is_pooled {
            true => transaction_lock(run.fence),
            false => format!("SELECT pg_advisory_lock({})", lock_number(run.fence)),
        };
        self.execute(&format!("BEGIN; {lock}")).await?;
        run.record_begun(self, commit_table).await?;
        if !in_transaction {
            self.execute(DURABLE_COMMIT).await?;
        } else if !is_atomic {
            self.execute(&format!("{DURABLE_COMMIT}; BEGIN; {lock}")).await?;
        }
        let outputs = self.run_statements(run, in_transaction).await?.finish(run)?;
        if !in_transaction {
            self.execute("BEGIN").await?;
        }
        self.reset_settings().await?;
        run.record_done(self, commit_table, &outputs).await?;
        self.commit_script(run.script.only_changes_rows()).await.map(|()| outputs)
    }

    async fn run_first_try(&mut self, first: FirstTry<'_>) -> Result<FirstTryEnd> {
        first_try::run(self, first).await
    }

    async fn run_read_only(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        self.execute(&format!("BEGIN READ ONLY; {}", transaction_lock(run.fence))).await?;
        let outputs = self.run_statements(run, true).await?;
        self.end("ROLLBACK", run.script.only_changes_rows()).await.map(|()| outputs)
    }

    async fn describe_table(&mut self, name: TableName<'_>) -> Result<Option<Table>> {
        table::describe(self, name).await
    }

    async fn describe_query(&mut self, sql: &str, lock: &Fence) -> Result<Vec<QueryColumn>> {
        self.execute(&format!("BEGIN; {}", transaction_lock(lock))).await?;
        let statement = self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
        self.end("COMMIT", true).await?;
        let columns = statement.columns().iter().map(|it| {
            let column = QueryColumn::new(Self::SYNTAX, it.name(), it.type_info().name());
            if column.declared != "money" {
                return column;
            }
            // Its text follows `lc_monetary`, both ways.
            let key_literal: fn(Value<'_>) -> _ =
                |it| Some(Self::SYNTAX.string(it.text) + table::AS_MONEY);
            QueryColumn { selected: "{}::numeric", key_literal, ..column }
        });
        Ok(columns.collect())
    }

    async fn read_page(
        &mut self,
        _: &Query,
        sql: &str,
        lock: &Fence,
        sink: RowSink<'_>,
    ) -> Result<()> {
        self.execute(&format!("BEGIN; {}", transaction_lock(lock))).await?;
        if sink.columns.is_empty() {
            self.fetch(sql, sink).await?;
        } else {
            let sql = self.settings.printed_plainly(sql, sink.columns);
            page::copy_out(&mut self.connection, &sql, sink).await?;
        }
        self.end("COMMIT", true).await
    }

    async fn writer_blocks_readers(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn check_page(&mut self, _: &Query, _: &str, _: &Fence, _: &mut [Row]) -> Result<bool> {
        Ok(true)
    }

    async fn begin_chunk(&mut self, fence: &Fence, record: &str) -> Result<bool> {
        let sql = chunk::begin(fence, &format!("{record} FOR UPDATE"));
        // The first row is the lock's.
        Ok(select(self, &sql).await?.len() == 2)
    }

    async fn has_pipeline(&mut self) -> bool {
        self.pipeline.is_some()
    }

    async fn send_ahead(&mut self, step: ChunkStep<'_>) -> Result<bool> {
        self.send_step(step).await
    }

    async fn confirm(&mut self, with_open_chunk: bool) -> Result<bool> {
        self.confirm_steps(with_open_chunk).await
    }

    async fn insert(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64> {
        self.insert_rows(insert, rows).await
    }

    async fn unique_keys(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        table::unique_keys(self, table).await
    }

    async fn update(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>> {
        self.update_rows(update, rows, step).await
    }

    async fn advance_sequence(&mut self, sequence: &Sequence, id: i64) -> Result<bool> {
        sequence::advance(self, sequence, id).await
    }

    async fn parameter_types(
        &mut self,
        script: &Script,
        lock: Option<&Fence>,
    ) -> Result<ScriptTypes> {
        parameters::of_script(self, script, lock).await
    }

    async fn run_for_each(&mut self, each: ForEach<'_>) -> Result<u64> {
        for_each::run(self, each).await
    }

    async fn has_lasting_writes(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn recovery_stamp(&mut self) -> Result<String> {
        Ok(select_value(self, catalog::RECOVERY_STAMP).await?.unwrap_or_default())
    }

    async fn commit_chunk(&mut self, sql: String) -> Result<()> {
        self.execute(&(sql + "; " + DURABLE_COMMIT)).await
    }

    fn rejection(error: &dyn DatabaseError) -> Option<Rejection> {
        rejection::of(error)
    }
}

impl Postgres {
    async fn run_statements(
        &mut self,
        run: ScriptRun<'_>,
        in_transaction: bool,
    ) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for call in run.calls() {
            let result = match in_transaction || !self.is_pooled {
                true => statement::run(&mut self.connection, &call, "", in_transaction).await,
                false => self.run_alone_behind_pooler(&call, &label(run.fence)).await,
            };
            outputs = result.map_err(|error| call.numbered(error))?;
            if call.statement.resets_setting {
                self.execute(&self.settings.restore()).await?;
            }
        }
        Ok(outputs)
    }

    /// A prepared statement gets a transaction, or the pooler could switch servers midway.
    async fn run_alone_behind_pooler(&mut self, call: &Call<'_>, label: &str) -> Result<Outputs> {
        if call.statement.parameters.is_empty() && !call.statement.is_dml {
            self.execute(&format!("{label}{}", call.statement.text)).await?;
            return Ok(Outputs::default());
        }
        self.execute("BEGIN").await?;
        let outputs = statement::run(&mut self.connection, call, label, true).await?;
        self.execute(&format!("{RESET_SETTINGS}; {}; COMMIT", self.settings.apply()))
            .await
            .map(|()| outputs)
    }

    async fn reset_settings(&mut self) -> Result<()> {
        self.execute(&format!("{RESET_SETTINGS}; {}", self.settings.apply())).await
    }

    /// Undoes all that a script has done to the session, and commits.
    async fn commit_script(&mut self, was_dml: bool) -> Result<()> {
        // Newer poolers keep their own statements in a session, so deallocate only if needed.
        let deallocate = if self.is_pooled && was_dml { "" } else { "DEALLOCATE ALL; " };
        let settings = self.settings.apply();
        self.execute(&format!("{RESET_SETTINGS}; {settings}; {deallocate}{CLEAN_COMMIT}")).await
    }

    /// Ends the transaction with `end`. Behind a pooler, the session must be cleaned before that.
    async fn end(&mut self, end: &str, was_dml: bool) -> Result<()> {
        if self.is_pooled {
            // Newer poolers keep their own statements in a session, so deallocate only if needed.
            let deallocate = if was_dml { "" } else { "DEALLOCATE ALL; " };
            let clean = format!("{deallocate}DISCARD TEMP; SELECT pg_advisory_unlock_all()");
            self.execute(&clean).await?;
        }
        self.execute(end).await
    }

    fn select_lock_holders(&self, fence: &Fence) -> String {
        let (high, low) = (lock_number(fence) >> 32, lock_number(fence) as u32);
        let mut sql = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted \
             AND classid = {high} AND objid = {low} AND objsubid = 1"
        );
        if self.is_pooled {
            sql += " UNION SELECT pid FROM pg_stat_activity WHERE state <> 'idle'";
            sql += &format!(" AND starts_with(query, '{}')", label(fence));
        }
        sql
    }
}

fn lock_number(fence: &Fence) -> u64 {
    let hash = blake3::hash(fence.lock_name().as_bytes());
    hash.as_bytes()[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte)) >> 1
}

fn transaction_lock(fence: &Fence) -> String {
    format!("SELECT pg_try_advisory_xact_lock({})", lock_number(fence))
}

/// Behind a pooler, a statement outside a transaction holds no lock. It begins with this instead.
fn label(fence: &Fence) -> String {
    format!("/* {} */", fence.lock_name())
}

fn cell(
    row: &PgRow,
    at: usize,
    column: Option<&QueryColumn>,
    out: &mut String,
) -> sqlx::Result<Kind> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(at)? else { return Ok(Kind::Null) };
    Ok(page::push_value(text, column, out))
}
