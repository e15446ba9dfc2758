//! The trait that each kind of database implements, and the parts that implementations share.

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use rowcall_common::Params;
use rowcall_record::{Kind, Row, Value};
use sqlx::error::DatabaseError;

use crate::error::{Error, Rejection, Result};
use crate::fence::{CommitState, Fence, StateChange};
use crate::for_each::{ForEach, ScriptTypes};
use crate::outputs::Outputs;
use crate::query::{Query, QueryColumn};
use crate::reach::Catalog;
use crate::script::{Script, Statement};
use crate::session::{FirstTry, FirstTryEnd};
use crate::syntax::Syntax;
use crate::table::{Insert, Sequence, Table, TableName};
use crate::update::UpdateStep;
use crate::zone::Timezone;

/// One connection to one kind of database. No method has a default.
///
/// Each method gets all the statements or rows of its operation at once, and decides by itself how
/// many round trips they take. A connection is closed after an operation that fails or is
/// cancelled, unless a savepoint undoes the failure.
pub(crate) trait Backend: Sized {
    type Endpoint;
    const SYNTAX: &'static Syntax;
    const CATALOG: &'static Catalog;

    async fn connect(endpoint: &Self::Endpoint) -> Result<Self>;

    /// Sets a new session up. Returns what tells its server from others behind the same address.
    async fn initialize(&mut self) -> Result<String>;

    /// Gives a new session the settings that the database's own client would have, but for the
    /// source's `timezone`. Returns the name of the session's zone, unless that is UTC.
    async fn settle(&mut self, timezone: Option<&Timezone>) -> Result<Option<String>>;

    /// Respells instants for a statement, which may take them as times in the session's zone.
    /// Returns `None` if the rows will do as they are.
    async fn localize(&mut self, rows: &[&Row]) -> Result<Option<Vec<Row>>>;

    /// Follows a script or a query that has succeeded. `was_dml` tells whether it only read or
    /// changed rows. Returns whether the connection is as good as new.
    async fn reset(&mut self, was_dml: bool) -> Result<bool>;

    /// Runs any number of statements in one round trip.
    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// The same, returning how many rows each statement has matched.
    async fn count_changes(&mut self, sql: &str) -> Result<Vec<u64>>;

    /// The same, handing each row of each statement to the sink.
    async fn fetch(&mut self, sql: &str, sink: RowSink<'_>) -> Result<()>;

    /// Runs and commits statements in one round trip, so that a process that freezes holds no
    /// lock. It waits a second at most for the locks of others.
    async fn commit_at_once(&mut self, sql: &str) -> Result<()>;

    /// Takes the lock that keeps migrations apart, until the connection is closed.
    async fn begin_migration(&mut self) -> Result<()>;

    /// The name of `bt_marks` with its schema, so that no `USE` or `search_path` can hide it. A
    /// database that needs no `rowcall migrate` creates its tables here, if it `may_create` them.
    async fn find_commit_table(&mut self, may_create: bool) -> Result<Option<String>>;

    /// Returns the number of rows that the change has matched.
    async fn change_state(&mut self, change: StateChange<'_>) -> Result<u64>;

    /// Whether a connection to this server holds the fence's lock.
    async fn has_lock_holder(&mut self, fence: &Fence) -> Result<bool>;

    /// Tells that connection to end, and returns whether there was one.
    async fn end_lock_holder(&mut self, fence: &Fence) -> Result<bool>;

    /// Whether a rollback would undo all that the script writes.
    async fn can_roll_back(&mut self, script: &Script) -> Result<bool>;

    /// Does a task's whole transaction under the fence's lock: [`ScriptRun::record_begun`], the
    /// statements, [`ScriptRun::record_done`] and the commit. If statements commit by themselves,
    /// the state `begun` must commit before them.
    async fn run(&mut self, run: ScriptRun<'_>, commit_table: &str) -> Result<Params>;

    /// Does a task's whole transaction under the fence's lock, beginning with
    /// [`FirstTry::insert_record`], and resets the session. The script [can be rolled
    /// back](Backend::can_roll_back).
    async fn run_first_try(&mut self, first: FirstTry<'_>) -> Result<FirstTryEnd>;

    /// Runs the statements under the fence's lock, in a transaction that refuses writes.
    async fn run_read_only(&mut self, run: ScriptRun<'_>) -> Result<Outputs>;

    async fn describe_table(&mut self, name: TableName<'_>) -> Result<Option<Table>>;

    /// Finds the columns of a query under the fence's lock, without running it.
    async fn describe_query(&mut self, sql: &str, lock: &Fence) -> Result<Vec<QueryColumn>>;

    /// Like [`Backend::fetch`] for one query, in a transaction of its own under the fence's lock.
    async fn read_page(
        &mut self,
        query: &Query,
        sql: &str,
        lock: &Fence,
        sink: RowSink<'_>,
    ) -> Result<()>;

    /// Checks and mends the rows that `sql` has given. Returns `false` if they must be read again.
    async fn check_page(
        &mut self,
        query: &Query,
        sql: &str,
        lock: &Fence,
        rows: &mut [Row],
    ) -> Result<bool>;

    /// Begins a transaction under the fence's lock, locks the row that `select` finds, and sets
    /// the savepoint `rowcall`. Returns whether there was such a row.
    async fn begin_chunk(&mut self, fence: &Fence, select: &str) -> Result<bool>;

    /// Whether [`Backend::send_ahead`] sends anything on this connection.
    async fn has_pipeline(&mut self) -> bool;

    /// Sends the step, and does not wait for its answer. Without a pipeline it returns `false`.
    async fn send_ahead(&mut self, step: ChunkStep<'_>) -> Result<bool>;

    /// Waits for the steps that were sent ahead: all of them, or those up to the last commit.
    /// Returns `false` if one has not found its row.
    async fn confirm(&mut self, with_open_chunk: bool) -> Result<bool>;

    /// Whether other connections may be unable to read until a transaction that writes has ended.
    async fn writer_blocks_readers(&mut self) -> Result<bool>;

    /// Returns how many rows the database says it has changed.
    async fn insert(&mut self, insert: Insert<'_>, rows: &[&Row]) -> Result<u64>;

    /// The types that the database infers for the script's parameters, if it infers any. With a
    /// lock, it asks in a transaction of its own, and otherwise in the chunk's.
    async fn parameter_types(
        &mut self,
        script: &Script,
        lock: Option<&Fence>,
    ) -> Result<ScriptTypes>;

    /// See [`Session::run_for_each`](crate::Session::run_for_each).
    async fn run_for_each(&mut self, each: ForEach<'_>) -> Result<u64>;

    /// The columns of each unique index that holds for all rows which an UPDATE can reach.
    async fn unique_keys(&mut self, table: &Table) -> Result<Vec<Vec<String>>>;

    /// Does the step for the table's rows that have the keys of these, and returns its counts.
    async fn update(
        &mut self,
        update: Insert<'_>,
        rows: &[&Row],
        step: UpdateStep,
    ) -> Result<Vec<u64>>;

    /// See [`Session::advance_sequence`](crate::Session::advance_sequence).
    async fn advance_sequence(&mut self, sequence: &Sequence, id: i64) -> Result<bool>;

    /// Whether the database says that a rollback would leave some of the transaction's rows.
    async fn has_lasting_writes(&mut self) -> Result<bool>;

    /// A text that changes whenever the server has emptied its unlogged tables.
    async fn recovery_stamp(&mut self) -> Result<String>;

    /// Runs the chunk's last statements, commits, and leaves the connection as good as new.
    async fn commit_chunk(&mut self, sql: String) -> Result<()>;

    /// `None` unless the error comes from this kind of database and concerns a row's values.
    fn rejection(error: &dyn DatabaseError) -> Option<Rejection>;
}

/// The arguments of [`Backend::begin_chunk`] or of [`Backend::commit_chunk`].
#[derive(Clone, Copy)]
pub(crate) enum ChunkStep<'a> {
    /// With `takes_rows`, the chunk's rows may be sent ahead too.
    Begin {
        fence: &'a Fence,
        select: &'a str,
        takes_rows: bool,
    },
    Commit(&'a str),
}

/// One try at a script.
#[derive(Clone, Copy)]
pub(crate) struct ScriptRun<'a> {
    pub script: &'a Script,
    pub params: &'a Params,
    pub fence: &'a Fence,
    pub first_row_only: bool,
}

impl<'a> ScriptRun<'a> {
    pub fn calls(self) -> impl Iterator<Item = Call<'a>> + Send {
        let statements = &self.script.statements;
        (1..=statements.len()).map(move |number| Call {
            statement: &statements[number - 1],
            is_last: number == statements.len(),
            number,
            run: self,
        })
    }

    pub async fn record_begun(self, backend: &mut impl Backend, table: &str) -> Result<()> {
        let (fence, from, to) = (self.fence, CommitState::Open, CommitState::Begun);
        let change = StateChange { table, fence, from, to, payload: None };
        if backend.change_state(change).await? == 1 { Ok(()) } else { Err(Error::RolledBack) }
    }

    /// Fails, and the work must not commit, if the fence was raised or `begun` was rolled back.
    pub async fn record_done(
        self,
        backend: &mut impl Backend,
        table: &str,
        outputs: &Params,
    ) -> Result<()> {
        let (fence, from, to) = (self.fence, CommitState::Begun, CommitState::Done);
        let payload = (!outputs.is_empty()).then(|| outputs.to_json());
        let change = StateChange { table, fence, from, to, payload: payload.as_deref() };
        if backend.change_state(change).await? == 1 { Ok(()) } else { Err(Error::RolledBack) }
    }
}

/// One statement of a [`ScriptRun`].
pub(crate) struct Call<'a> {
    pub statement: &'a Statement,
    /// Whether its rows are the task's outputs. Otherwise they are dropped as they come.
    pub is_last: bool,
    number: usize,
    run: ScriptRun<'a>,
}

impl Call<'_> {
    pub fn keeps_row(&self, has_one: bool) -> bool {
        self.is_last && !(has_one && self.run.first_row_only)
    }

    /// The value of the statement's parameter with this index: text, or NULL.
    pub fn value(&self, index: usize) -> Value<'_> {
        let parameter = &self.statement.parameters[index];
        parameter.given(parameter.value_in(self.run.params))
    }

    /// The same, as the driver binds it.
    pub fn text(&self, index: usize) -> Option<&str> {
        Some(self.value(index)).filter(|it| !it.is_null()).map(|it| it.text)
    }

    /// The SQL and the values to bind, for a database that takes a value's type from its spelling.
    /// Numbers go into the SQL, and `placeholder` stands for each other value.
    pub fn with_numbers(&self, syntax: &Syntax, placeholder: &str) -> (String, Vec<Option<&str>>) {
        let mut texts = Vec::new();
        let (statement, _) = self.statement.exact_for(&|index| self.value(index));
        let sql = statement.render(|_, parameter| {
            let value = parameter.given(parameter.value_in(self.run.params));
            parameter.number(syntax, value).unwrap_or_else(|| {
                texts.push((!value.is_null()).then_some(value.text));
                placeholder.to_owned()
            })
        });
        (sql, texts)
    }

    /// Adds the statement's number to the database's error, if the script has several.
    pub fn numbered(&self, error: Error) -> Error {
        match error {
            Error::Sql(source) if self.run.script.statements.len() > 1 => {
                Error::Statement { number: self.number, source }
            }
            error => error,
        }
    }
}

/// All rows of Rowcall's own statements, with their values as text.
pub(crate) async fn select(backend: &mut impl Backend, sql: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    backend.fetch(sql, RowSink { columns: &[], each: &mut |row| rows.push(row.clone()) }).await?;
    Ok(rows)
}

/// The first value of the last row of [`select`].
pub(crate) async fn select_value(backend: &mut impl Backend, sql: &str) -> Result<Option<String>> {
    let row = select(backend, sql).await?.pop();
    Ok(row.filter(|row| !row.get(0).is_null()).map(|row| row.get(0).text.to_owned()))
}

/// Takes the rows of a query. Values past `columns` are text.
pub(crate) struct RowSink<'a> {
    pub columns: &'a [QueryColumn],
    pub each: &'a mut (dyn FnMut(&Row) + Send),
}

impl RowSink<'_> {
    /// Takes a driver's rows. `cell` appends the text of one value, and returns its kind.
    pub async fn drain<R: sqlx::Row>(
        &mut self,
        mut rows: BoxStream<'_, sqlx::Result<R>>,
        cell: impl Fn(&R, usize, Option<&QueryColumn>, &mut String) -> sqlx::Result<Kind>,
    ) -> Result<()> {
        let mut scratch = Row::default();
        while let Some(row) = rows.try_next().await? {
            scratch.clear();
            for at in 0..row.len() {
                scratch.push_with(|out| cell(&row, at, self.columns.get(at), out))?;
            }
            (self.each)(&scratch);
        }
        Ok(())
    }
}

/// Inserts rows by statements of the form `INSERT INTO … {modifier} VALUES … {upsert}`, and
/// returns how many rows they have changed.
pub(crate) async fn insert_values(
    backend: &mut impl Backend,
    insert: Insert<'_>,
    mut rows: &[&Row],
    [modifier, upsert]: [&str; 2],
) -> Result<u64> {
    let mut changed = 0;
    while !rows.is_empty() {
        let mut sql = format!("INSERT INTO {} {modifier} VALUES ", insert.target());
        insert.push_rows(&mut rows, &mut sql);
        changed += backend.count_changes(&(sql + " " + upsert)).await?.iter().sum::<u64>();
    }
    Ok(changed)
}
