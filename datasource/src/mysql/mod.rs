//! MySQL and MariaDB.

mod catalog;
mod first_try;
mod misreading;
mod rejection;
mod sequence;
mod sorting;
mod statement;
mod syntax;
mod table;
mod write;
mod zone;

use std::fmt::Write;

use rowcall_common::Params;
use rowcall_record::{ColumnType, Kind, Row, is_number};
use rowcall_schema::{MYSQL_LOCK, Mismatch};
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlColumn, MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, Column, Connection, Executor, Row as _};
use sqlx::{SqlSafeStr, Statement, Type, TypeInfo};

use crate::backend::{Backend, ChunkStep, RowSink, ScriptRun, select, select_value};
use crate::error::{Rejection, Result};
use crate::fence::{Fence, StateChange};
use crate::for_each::{ForEach, ScriptTypes};
use crate::notices;
use crate::outputs::Outputs;
use crate::query::{Query, QueryColumn, push_bytes, push_text};
use crate::reach::{self, Catalog};
use crate::script::{Effects, Script};
use crate::session::{FirstTry, FirstTryEnd};
use crate::syntax::Syntax;
use crate::table::{Insert, Sequence, Table, TableName};
use crate::update::UpdateStep;
use crate::zone::Timezone;

/// Whatever the server's own mode, no value is cut to fit, and 0 is no request for a new id.
/// Without `unique_checks`, a repeated key may pass, or fail only the commit.
const STRICT_MODE: &str = "SET unique_checks = 1, sql_mode = \
    CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')";

const RELEASE: &str = "DO RELEASE_ALL_LOCKS(), LAST_INSERT_ID(0)";

pub(crate) struct MySql(MySqlConnection, Settings);

/// What the session had at its start.
#[derive(Default)]
struct Settings {
    is_utc: bool,
    /// The statements that set its `time_zone` and its `sql_mode` again.
    restore_zone: String,
    restore_mode: String,
}

impl Backend for MySql {
    type Endpoint = rowcall_connection::MySql;
    const SYNTAX: &'static Syntax = &syntax::SYNTAX;
    const CATALOG: &'static Catalog = &catalog::CATALOG;

    async fn connect(endpoint: &Self::Endpoint) -> Result<Self> {
        Ok(Self(endpoint.clone().with_server_defaults().connect().await?, Settings::default()))
    }

    async fn initialize(&mut self) -> Result<String> {
        let sql = "SET autocommit = 1; \
                   SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir)";
        Ok(select_value(self, sql).await?.unwrap_or_default())
    }

    async fn settle(&mut self, timezone: Option<&Timezone>) -> Result<Option<String>> {
        self.settle_zone(timezone).await
    }

    async fn localize(&mut self, rows: &[&Row]) -> Result<Option<Vec<Row>>> {
        self.local_parameters(rows).await
    }

    async fn reset(&mut self, was_dml: bool) -> Result<bool> {
        // The driver cannot reset a session, so one that may hold state is closed.
        Ok(was_dml
            && self.execute(&format!("SET autocommit = 1; {RELEASE}")).await.map(|()| true)?)
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop)?)
    }

    async fn count_changes(&mut self, sql: &str) -> Result<Vec<u64>> {
        self.count_unless_misread(sql).await
    }

    async fn fetch(&mut self, sql: &str, mut sink: RowSink<'_>) -> Result<()> {
        // The server answers an unprepared query in text, which is exact for every type.
        sink.drain(self.0.fetch(sqlx::raw_sql(AssertSqlSafe(sql))), cell).await
    }

    async fn commit_at_once(&mut self, sql: &str) -> Result<()> {
        let set = "SET innodb_lock_wait_timeout";
        self.execute(&format!("{set} = 1; {sql}; {set} = DEFAULT")).await
    }

    async fn begin_migration(&mut self) -> Result<()> {
        let is_locked = select_value(self, MYSQL_LOCK).await?.is_some_and(|it| it == "1");
        if is_locked { Ok(()) } else { Err(Mismatch::Locked.into()) }
    }

    async fn find_commit_table(&mut self, _: bool) -> Result<Option<String>> {
        select_value(self, "SELECT CONCAT('`', REPLACE(DATABASE(), '`', '``'), '`.bt_marks')").await
    }

    async fn change_state(&mut self, change: StateChange<'_>) -> Result<u64> {
        Ok(self.0.execute(change.query::<sqlx::MySql>(["?"; 6])).await?.rows_affected())
    }

    async fn has_lock_holder(&mut self, fence: &Fence) -> Result<bool> {
        let sql = format!("SELECT IS_USED_LOCK('{}')", fence.lock_name());
        Ok(select_value(self, &sql).await?.is_some())
    }

    async fn end_lock_holder(&mut self, fence: &Fence) -> Result<bool> {
        let sql = format!("KILL CONNECTION IS_USED_LOCK('{}')", fence.lock_name());
        self.execute(&sql).await.map(|()| true)
    }

    /// It cannot if the script names or reaches a table without transactions, such as a MyISAM one.
    async fn can_roll_back(&mut self, script: &Script) -> Result<bool> {
        if let Some(answer) = script.recent_rollback_check() {
            return Ok(answer);
        }
        let reach = reach::follow(self, Effects::of(script)).await?;
        script.note_session_changes(reach.changes_session);
        if reach.not_transactional.is_some() || script.only_queries() {
            return Ok(script.note_rollback_check(reach.not_transactional.is_none()));
        }
        // Other statements write too, such as LOAD DATA.
        let names = script.names.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let sql = "SELECT 1 FROM information_schema.tables \
             WHERE (table_schema = DATABASE() OR FIND_IN_SET(LOWER(table_schema), ?)) \
             AND table_schema NOT IN ('information_schema', 'performance_schema') \
             AND FIND_IN_SET(LOWER(table_name), ?) AND engine IN \
             (SELECT engine FROM information_schema.engines WHERE transactions = 'NO') LIMIT 1";
        let answer = self.0.fetch_all(sqlx::query(sql).bind(&names).bind(&names)).await?.is_empty();
        Ok(script.note_rollback_check(answer))
    }

    async fn run(&mut self, run: ScriptRun<'_>, commit_table: &str) -> Result<Params> {
        let script = run.script;
        let is_atomic = self.can_roll_back(script).await? && script.transaction;
        self.begin(run.fence).await?;
        run.record_begun(self, commit_table).await?;
        if !is_atomic {
            self.execute("COMMIT").await?;
        }
        if !script.transaction {
            self.execute("SET autocommit = 1").await?;
        }
        let outputs = self.run_statements(run).await?.finish(run)?;
        if !script.transaction {
            self.execute("START TRANSACTION").await?;
        }
        if !script.only_changes_rows() {
            self.execute("SET NAMES utf8mb4").await?;
        }
        run.record_done(self, commit_table, &outputs).await?;
        self.execute("COMMIT").await.map(|()| outputs)
    }

    async fn run_first_try(&mut self, first: FirstTry<'_>) -> Result<FirstTryEnd> {
        first_try::run(self, first).await
    }

    async fn run_read_only(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        // This also learns whether a routine changes the session.
        self.can_roll_back(run.script).await?;
        // The whole session is read-only, since DDL would end a mere transaction and then run.
        let lock = get_lock(run.fence);
        self.execute(&format!("SET SESSION TRANSACTION READ ONLY; {lock}; START TRANSACTION"))
            .await?;
        let outputs = self.run_statements(run).await?;
        self.execute("ROLLBACK; SET SESSION TRANSACTION READ WRITE").await.map(|()| outputs)
    }

    async fn describe_table(&mut self, name: TableName<'_>) -> Result<Option<Table>> {
        table::describe(self, name).await
    }

    async fn describe_query(&mut self, sql: &str, lock: &Fence) -> Result<Vec<QueryColumn>> {
        self.begin(lock).await?;
        let statement = self.0.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
        self.0.clear_cached_statements().await?;
        self.execute("COMMIT").await?;
        Ok(statement.columns().iter().map(query_column).collect())
    }

    async fn read_page(
        &mut self,
        query: &Query,
        sql: &str,
        lock: &Fence,
        sink: RowSink<'_>,
    ) -> Result<()> {
        let (sorting, lock) = (sorting::prepare(query), get_lock(lock));
        self.execute(&format!("{sorting}; {lock}; SET autocommit = 0")).await?;
        self.fetch(sql, sink).await?;
        let warnings =
            select(self, &format!("SHOW WARNINGS; COMMIT; {}", sorting::RESTORE)).await?;
        misreading::check_query(&warnings)
    }

    async fn check_page(
        &mut self,
        query: &Query,
        sql: &str,
        lock: &Fence,
        rows: &mut [Row],
    ) -> Result<bool> {
        if !sorting::was_whole(query, rows)? {
            return Ok(false);
        }
        self.mend_repeated_hours(query, sql, lock, rows).await.map(|()| true)
    }

    async fn writer_blocks_readers(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn begin_chunk(&mut self, fence: &Fence, record: &str) -> Result<bool> {
        let begin = format!("{STRICT_MODE}; {}; START TRANSACTION", get_lock(fence));
        let sql = format!("{begin}; {record} FOR UPDATE; SAVEPOINT rowcall");
        Ok(select(self, &sql).await?.len() == 1)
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
        Ok(self.write_rows(insert, rows, None).await?.iter().sum())
    }

    async fn unique_keys(&mut self, table: &Table) -> Result<Vec<Vec<String>>> {
        Ok(table.unique_keys.clone().unwrap_or_default())
    }

    async fn update(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>> {
        self.write_rows(update, rows, Some(step)).await
    }

    async fn advance_sequence(&mut self, sequence: &Sequence, id: i64) -> Result<bool> {
        sequence::advance(self, sequence, id).await
    }

    async fn parameter_types(&mut self, _: &Script, _: Option<&Fence>) -> Result<ScriptTypes> {
        Ok(ScriptTypes::default())
    }

    async fn run_for_each(&mut self, each: ForEach<'_>) -> Result<u64> {
        each.send_as_text(self).await
    }

    async fn has_lasting_writes(&mut self) -> Result<bool> {
        let warnings = select(self, catalog::EMPTY_ROLLBACK).await?;
        Ok(warnings.iter().any(|it| it.get(1).text == catalog::INCOMPLETE_ROLLBACK))
    }

    async fn recovery_stamp(&mut self) -> Result<String> {
        Ok(String::new())
    }

    async fn commit_chunk(&mut self, sql: String) -> Result<()> {
        self.execute(&format!("{sql}; COMMIT; {}; {RELEASE}", self.1.restore_mode)).await
    }

    fn rejection(error: &dyn DatabaseError) -> Option<Rejection> {
        rejection::of(error)
    }
}

impl MySql {
    /// Unlike BEGIN, this also makes a transaction of what follows a statement that commits.
    async fn begin(&mut self, fence: &Fence) -> Result<()> {
        self.execute(&format!("{}; SET autocommit = 0", get_lock(fence))).await
    }

    async fn run_statements(&mut self, run: ScriptRun<'_>) -> Result<Outputs> {
        let (mut outputs, mut printed) = (Outputs::default(), Vec::new());
        // SHOW WARNINGS must not come between a statement and one that asks about it.
        let looks_back = run.script.statements.iter().any(|it| it.looks_back);
        for call in run.calls() {
            outputs = statement::run(&mut self.0, &call).await.map_err(|it| call.numbered(it))?;
            if let Some(check) = run.script.check_after(call.statement) {
                self.count_unless_misread(check).await.map_err(|it| call.numbered(it))?;
            }
            if notices::are_wanted() && (call.is_last || !looks_back) {
                let warnings = select(self, "SHOW WARNINGS").await?;
                let lines =
                    warnings.iter().map(|row| [0, 1, 2].map(|at| row.get(at).text.to_owned()));
                let lines: Vec<_> = lines.collect();
                // MariaDB keeps its warnings until a statement uses a table.
                for [level, code, text] in lines.iter().filter(|_| lines != printed) {
                    notices::print(&format!("{level} {code}"), text);
                }
                printed = lines;
            }
        }
        Ok(outputs)
    }
}

fn get_lock(fence: &Fence) -> String {
    format!("DO GET_LOCK('{}', 0)", fence.lock_name())
}

fn query_column(column: &MySqlColumn) -> QueryColumn {
    let (info, of) = (column.type_info(), |it| QueryColumn::new(MySql::SYNTAX, column.name(), it));
    match info.name() {
        // The server prints only six digits of a FLOAT, and widens it to a DOUBLE to compare it.
        // A `FLOAT(10,2)` has its decimals, though, so both texts are selected.
        "FLOAT" => QueryColumn {
            selected: "CONCAT({} + 0e0, ' ', {})",
            key_literal: |it| Some(format!("{:e}", f64::from(it.text.parse::<f32>().ok()?))),
            ..of("FLOAT")
        },
        "TIMESTAMP" => QueryColumn {
            selected: zone::AS_SECONDS,
            key_literal: zone::instant_literal,
            ..of("TIMESTAMP(6)")
        },
        // The driver does not tell how many decimals the seconds have.
        "DATETIME" => of("DATETIME(6)"),
        "TIME" => of("TIME(6)"),
        "BIT" => QueryColumn { selected: "{} + 0", ..of("BIGINT UNSIGNED") },
        // This is the driver's name for `tinyint(1)`, which holds any small number.
        "BOOLEAN" => of("TINYINT"),
        // A literal is compared with it as a JSON string, whatever it spells.
        "JSON" => QueryColumn { is_misordered: true, ..of("JSON") },
        // The driver shows its flags for these two in no other way.
        name if ["ENUM", "SET"].iter().any(|flag| format!("{info:?}").contains(flag)) => {
            QueryColumn { is_misordered: true, ..of(if name == "ENUM" { name } else { "TEXT" }) }
        }
        // The driver calls text binary if its collation is.
        "BINARY" if <str as Type<sqlx::MySql>>::compatible(info) => of("CHAR"),
        "VARBINARY" | "TINYBLOB" | "BLOB" | "MEDIUMBLOB" | "LONGBLOB"
            if <str as Type<sqlx::MySql>>::compatible(info) =>
        {
            of("TEXT")
        }
        name => of(name),
    }
}

fn cell(
    row: &MySqlRow,
    at: usize,
    column: Option<&QueryColumn>,
    out: &mut String,
) -> sqlx::Result<Kind> {
    let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(at)? else { return Ok(Kind::Null) };
    let Some(column) = column else {
        return Ok(push_text(ColumnType::Other, &String::from_utf8_lossy(bytes), out));
    };
    Ok(match (column.holds, str::from_utf8(bytes)) {
        (ColumnType::Bytes { .. }, _) | (_, Err(_)) => push_bytes(bytes, out),
        (ColumnType::Instant(_), Ok(seconds)) => zone::push_instant(seconds, out),
        (ColumnType::Float { single: true, .. }, Ok(text))
            if let Some((exact, printed)) = text.split_once(' ')
                && let Ok(double) = exact.parse::<f64>() =>
        {
            let is_decimal = printed.contains('.') && !printed.contains('e') && is_number(printed);
            let _ = match double as f32 {
                float if is_decimal && printed.parse() == Ok(float) => out.write_str(printed),
                float => write!(out, "{float}"),
            };
            Kind::Number
        }
        // One `sql_mode` pads it.
        (holds, Ok(text)) if column.declared == "char" => {
            push_text(holds, text.trim_end_matches(' '), out)
        }
        (holds, Ok(text)) => push_text(holds, text, out),
    })
}
