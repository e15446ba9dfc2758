//! A source's pool of connections, and the operations on one of them. Nothing here depends on the
//! kind of database.

mod atomic;
mod chunks;
mod claims;
mod fencing;
mod first_try;
mod for_each;
mod holders;
mod overlap;
mod pipeline;
mod scripts;
mod skips;
mod undo;
mod updates;
mod writes;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowcall_common::{SecretText, Text, lock};
use rowcall_connection::pool::{Borrower, Pool, Pooled};
use rowcall_connection::{Address, Classify, ConnectError, Endpoint, Isolation};
use rowcall_record::ColumnType;
use rowcall_record::Row;
use rowcall_record::profile::ColumnProfile;
use rowcall_schema::Mismatch;
use tokio::sync::{Mutex, MutexGuard, OwnedSemaphorePermit, Semaphore};

pub use self::claims::Claim;
pub use self::fencing::Fencing;
pub(crate) use self::first_try::{FirstTry, FirstTryEnd};
pub use self::overlap::ChangedTables;
pub use self::skips::{Skipped, SkippedRow};
pub use self::updates::{RowGroup, Unchanged};
use crate::NewTable;
use crate::backend::{Backend, select};
use crate::dispatch::{self, AnyBackend, dispatch};
use crate::error::{Error, Result};
use crate::fence::Fence;
use crate::script::{Script, ScriptError};
use crate::syntax::Syntax;
use crate::table::TableName;
use crate::zone::Timezone;

/// How long one of Rowcall's own short statements may go unanswered.
const TIMEOUT: Duration = Duration::from_secs(10);

/// One of the user's databases, with a pool of connections to it.
pub struct DataSource {
    name: Text,
    endpoint: Address,
    syntax: &'static Syntax,
    timezone: Option<Timezone>,
    max_sessions: usize,
    permits: Arc<Semaphore>,
    pool: Arc<Pool<Connection>>,
    was_writable: AtomicBool,
    writer: Mutex<()>,
}

impl DataSource {
    /// Reads the URL, without connecting.
    pub fn new(name: &str, url: SecretText, max_connections: Option<NonZeroU32>) -> Result<Self> {
        let endpoint = Address::new(url)?;
        let max_sessions = max_connections.map_or(Semaphore::MAX_PERMITS, |it| it.get() as usize);
        let (permits, pool) =
            (Arc::new(Semaphore::new(max_sessions)), Pool::new(endpoint.login(), 0));
        let (syntax, (was_writable, writer)) = (dispatch::syntax(&endpoint), Default::default());
        Ok(Self {
            name: name.into(),
            timezone: None,
            endpoint,
            syntax,
            max_sessions,
            permits,
            pool,
            was_writable,
            writer,
        })
    }

    /// Gives its sessions this zone in place of the database's own.
    pub fn with_timezone(self, timezone: Option<Timezone>) -> Self {
        Self { timezone, ..self }
    }

    pub fn timezone(&self) -> Option<&Timezone> {
        self.timezone.as_ref()
    }

    pub fn name(&self) -> &Text {
        &self.name
    }

    /// The URL without its password and options.
    pub fn address(&self) -> String {
        self.endpoint.to_string()
    }

    /// Whether connections pass through a pooler in transaction mode.
    pub fn is_pooled(&self) -> bool {
        self.endpoint.is_pooled()
    }

    /// Whether this process has written a commit record here. If such a source is read-only, it is
    /// taken to be failing over, and not to be a replica.
    pub fn was_writable(&self) -> bool {
        self.was_writable.load(Relaxed)
    }

    pub fn set_writable(&self, is_writable: bool) {
        self.was_writable.store(is_writable, Relaxed);
    }

    /// An empty script for this source. `transaction` tells whether it runs as one transaction.
    pub fn script(&self, transaction: bool) -> Script {
        Script::new(self.syntax, transaction)
    }

    /// The script of one text, which runs as one transaction.
    pub fn parse(&self, sql: &str) -> Result<Script, ScriptError> {
        let mut script = self.script(true);
        script.add(sql, false).map(|()| script)
    }

    /// The SQL that [`DataSource::migrate`] runs.
    pub fn migration_script(&self) -> String {
        (self.syntax.create_tables)()
    }

    /// Spells a table for these columns, without connecting. Each has its name, the type that
    /// [`ColumnProfile::column_type`] gave, and that profile.
    pub fn new_table<'a>(
        &self,
        name: &str,
        columns: impl Iterator<Item = (&'a str, ColumnType, &'a ColumnProfile)>,
    ) -> NewTable {
        self.syntax.new_table(name, columns)
    }

    /// Creates `bt_marks` and `bt_skips`, and first the database itself if that is a missing file.
    pub async fn migrate(&self) -> Result<()> {
        self.endpoint.prepare_migration(Isolation::ServerDefault).await?;
        let mut connection = self.connect().await?;
        dispatch!(connection, |it| it.begin_migration())?;
        for name in ["bt_marks", "bt_skips"] {
            let table = dispatch!(connection, |it| it.describe_table(TableName::parse(name)))?;
            if table.is_some_and(|table| table.columns.iter().all(|it| it.name != "taskkey")) {
                return Err(Mismatch::Foreign(name.to_owned()).into());
            }
        }
        connection.execute(&self.migration_script()).await?;
        connection.execute("COMMIT").await
    }

    /// Waits until `max_connections` allows one more.
    pub async fn session(self: &Arc<Self>) -> Session {
        let permit = self.permits.clone().acquire_owned().await;
        self.session_with(permit.expect("the semaphore is never closed"))
    }

    /// A session, if `max_connections` allows one more now.
    pub fn spare_session(self: &Arc<Self>) -> Option<Session> {
        Some(self.session_with(self.permits.clone().try_acquire_owned().ok()?))
    }

    fn session_with(self: &Arc<Self>, _permit: OwnedSemaphorePermit) -> Session {
        let (source, borrower) = (self.clone(), Borrower::unique());
        Session {
            source,
            borrower,
            connection: None,
            is_clean: true,
            keeps_state: false,
            is_atomic: false,
            _permit,
        }
    }

    /// Where the database has one writer and no queue, this process's tasks queue here. Otherwise
    /// they would all ask at once, and crowd other processes out.
    pub async fn write_turn(&self) -> Option<MutexGuard<'_, ()>> {
        if self.syntax.has_one_writer { Some(self.writer.lock().await) } else { None }
    }

    /// Closes the connections that nobody has used lately.
    pub fn close_idle(&self) {
        self.pool.close_idle();
    }

    async fn connect(&self) -> Result<Connection> {
        self.connect_to(&self.endpoint.current()).await
    }

    async fn connect_to(&self, endpoint: &Endpoint) -> Result<Connection> {
        let mut connection = match Box::pin(dispatch::connect(endpoint)).await {
            Err(Error::Connect(ConnectError::NoFile(file))) => {
                return Err(Error::NoFile { file, name: self.name.to_string() });
            }
            backend => {
                Connection { backend: backend?, commit_table: None, server: "".into(), zone: None }
            }
        };
        let initialize = async { dispatch!(connection, |it| it.initialize()) };
        connection.server = self.with_timeout(initialize).await?.into();
        let settle = async { dispatch!(connection, |it| it.settle(self.timezone())) };
        connection.zone = self.with_timeout(settle).await?;
        Ok(connection)
    }

    /// Runs a short operation of Rowcall's own.
    async fn with_timeout<T>(&self, operation: impl Future<Output = Result<T>>) -> Result<T> {
        if !self.syntax.is_server {
            return operation.await;
        }
        let result = tokio::time::timeout(TIMEOUT, operation).await;
        let result = result.unwrap_or(Err(Error::Timeout(TIMEOUT)));
        if result.as_ref().is_err_and(Error::is_transient_for_writes) {
            // The other connections are most likely cut too, or lead to the same former primary.
            self.pool.close_free();
        }
        result
    }
}

struct Connection {
    backend: AnyBackend,
    commit_table: Option<String>,
    /// Tells this server from others behind the same address.
    server: Text,
    /// The name of the session's time zone, unless that is UTC.
    zone: Option<String>,
}

impl Connection {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        dispatch!(self, |it| it.execute(sql))
    }

    async fn select(&mut self, sql: &str) -> Result<Vec<Row>> {
        dispatch!(self, |it| select(it, sql))
    }

    async fn commit_at_once(&mut self, sql: &str) -> Result<()> {
        dispatch!(self, |it| it.commit_at_once(sql))
    }

    async fn find_commit_table(&mut self, may_create: bool) -> Result<Option<String>> {
        if self.commit_table.is_none() {
            self.commit_table = dispatch!(self, |it| it.find_commit_table(may_create))?;
        }
        Ok(self.commit_table.clone())
    }

    async fn commit_table(&mut self) -> Result<String> {
        self.find_commit_table(false).await?.ok_or(Error::TableDropped)
    }
}

/// The right to one connection, which is made when it is needed.
///
/// An operation that fails or is cancelled leaves the connection unclean. The next operation then
/// closes it, so that it never returns to the pool.
pub struct Session {
    source: Arc<DataSource>,
    borrower: Borrower,
    connection: Option<Pooled<Connection>>,
    /// Whether the connection is outside any transaction, and as it was when new.
    is_clean: bool,
    /// Whether its writes leave state in the connection, so that no other task may have that.
    keeps_state: bool,
    /// Whether its chunks share one transaction.
    is_atomic: bool,
    _permit: OwnedSemaphorePermit,
}

impl Session {
    /// The name of the time zone that SQL runs in, unless that is UTC.
    pub async fn zone(&mut self) -> Result<Option<String>> {
        let zone = self.start().await?.zone.clone();
        self.finish(zone)
    }

    /// Closes the connection if it is unclean. A server may run its statement on, until the fence
    /// is raised or [`Session::cancel`] ends it.
    pub fn abandon_work(&mut self) {
        if !std::mem::replace(&mut self.is_clean, true) {
            self.connection = None;
        }
    }

    /// Lets other tasks have the connection until the next operation, should the server allow no
    /// more. A task that needs two connections could otherwise wait for its own.
    pub fn park(&mut self) {
        let connection = self.connection.take_if(|_| self.is_clean);
        if let Some(connection) = connection.filter(|_| !self.keeps_state) {
            self.source.pool.release(Some(self.borrower), connection);
        }
    }

    /// Starts an operation on a clean connection, which counts as unclean from here on. At the
    /// server's limit this waits for another task's connection, however long that takes.
    async fn start(&mut self) -> Result<&mut Connection> {
        self.abandon_work();
        if self.connection.is_none() {
            let source = &self.source;
            self.connection = Some(match source.pool.take_back(self.borrower) {
                Some(connection) => connection,
                None => Box::pin(source.pool.acquire(|| source.connect())).await?,
            });
        }
        self.is_clean = false;
        self.connection()
    }

    /// Starts an operation that takes the fence's lock, and notes on which server that will be.
    async fn start_under(&mut self, fence: &Fence) -> Result<&mut Connection> {
        let connection = self.start().await?;
        *lock(&fence.server) = Some(connection.server.clone());
        Ok(connection)
    }

    /// The connection of the operation under way.
    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_deref_mut().ok_or(Error::Aborted)
    }

    /// Ends an operation that has succeeded, and has left nothing behind in the connection.
    fn finish<T>(&mut self, value: T) -> Result<T> {
        self.is_clean = true;
        Ok(value)
    }

    /// Ends an operation that has run the user's SQL. That has succeeded even if the reset fails.
    async fn reset<T>(&mut self, was_dml: bool, value: T) -> Result<T> {
        let (source, connection) = (self.source.clone(), self.connection()?);
        let reset = async { dispatch!(connection, |it| it.reset(was_dml)) };
        self.is_clean = source.with_timeout(reset).await.unwrap_or(false);
        Ok(value)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let connection = self.connection.take().filter(|_| self.is_clean && !self.keeps_state);
        if let Some(connection) = connection.or_else(|| self.source.pool.take_back(self.borrower)) {
            self.source.pool.release(None, connection);
        }
    }
}
