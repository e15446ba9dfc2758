//! A source's connections.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowcall_common::Text;
use rowcall_connection::pool::{Borrower, Pool, Pooled};
use rowcall_connection::{ConnectError, Endpoint};
use rowcall_schema::Mismatch;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::sql::Driver;
use crate::{Database, Dialect, Error, Result};

/// How long one of Rowcall's own short statements may go unanswered.
const PATIENCE: Duration = Duration::from_secs(10);

/// SQLite looks for an interruption after this many steps of a statement.
const SQLITE_STEPS: i32 = 10_000;

/// One of the user's databases, with a pool of connections to it.
pub struct Source {
    name: Text,
    pub(super) database: Database,
    permits: Arc<Semaphore>,
    connections: Arc<Pool<Connection>>,
    /// See [`Source::was_writable`].
    is_writable: AtomicBool,
    sqlite_writer: tokio::sync::Mutex<()>,
}

pub(super) struct Connection {
    pub driver: Driver,
    /// `bt_marks` with its schema, so that no `USE` or `search_path` of a task can hide it.
    pub marks_table: Option<String>,
    /// Tells this server from others behind the same address.
    pub server: Text,
    abandoned: Arc<AtomicBool>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.abandoned.store(true, Relaxed);
    }
}

/// The right to one connection, which is made when it is needed.
///
/// An operation that fails or is cancelled leaves the connection unsound. It is then closed by the
/// next operation that starts afresh, and never returns to the pool.
pub struct Session {
    pub(super) source: Arc<Source>,
    user: Borrower,
    connection: Option<Pooled<Connection>>,
    /// The connection is outside any transaction, and as it was when new.
    pub(super) sound: bool,
    _permit: OwnedSemaphorePermit,
}

impl Source {
    /// Connects to nothing.
    pub fn new(name: &str, mut database: Database, max_connections: Option<NonZeroU32>) -> Self {
        if let Endpoint::Postgres(servers) = &*database.endpoint {
            let servers = servers.clone().without_statement_cache();
            database.endpoint = Arc::new(Endpoint::Postgres(servers));
        }
        let permits = max_connections.map_or(Semaphore::MAX_PERMITS, |it| it.get() as usize);
        let (is_writable, sqlite_writer) = Default::default();
        let connections = Pool::new(database.endpoint.login(), 0);
        let permits = Arc::new(Semaphore::new(permits));
        Self { name: name.into(), database, permits, connections, is_writable, sqlite_writer }
    }

    pub fn name(&self) -> &Text {
        &self.name
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Whether connections pass through a pooler in transaction mode.
    pub fn is_pooled(&self) -> bool {
        self.database.endpoint.is_pooled()
    }

    /// Whether this process has written a mark here. If such a source is read-only, it is taken
    /// to be failing over, and not to be a replica.
    pub fn was_writable(&self) -> bool {
        self.is_writable.load(Relaxed)
    }

    pub fn set_writable(&self, is_writable: bool) {
        self.is_writable.store(is_writable, Relaxed);
    }

    /// Creates the table of marks, and a SQLite file with it.
    pub async fn migrate(&self) -> Result<()> {
        self.database.migrate_source().await
    }

    /// Waits until `max_connections` allows one more.
    pub async fn session(self: &Arc<Self>) -> Session {
        let permit = self.permits.clone().acquire_owned().await;
        self.session_with(permit.expect("the semaphore is never closed"))
    }

    /// A session, if one is free now.
    pub fn spare_session(self: &Arc<Self>) -> Option<Session> {
        Some(self.session_with(self.permits.clone().try_acquire_owned().ok()?))
    }

    fn session_with(self: &Arc<Self>, permit: OwnedSemaphorePermit) -> Session {
        Session {
            source: self.clone(),
            user: Borrower::unique(),
            connection: None,
            sound: true,
            _permit: permit,
        }
    }

    /// SQLite has one writer and no queue. This process's tasks queue here, so that they do not
    /// crowd out other processes by all asking at once.
    pub async fn turn_to_write(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        match self.database.dialect() {
            Dialect::Sqlite => Some(self.sqlite_writer.lock().await),
            _ => None,
        }
    }

    /// Closes the connections that nobody has used lately.
    pub fn close_idle(&self) {
        self.connections.close_idle();
    }

    async fn connect(&self) -> Result<Connection> {
        let mut driver = self.database.connect().await.map_err(|error| match error {
            Error::Connect(ConnectError::NoFile(file)) => Error::Schema(Mismatch::Unfit(format!(
                "there is no file {file}; mend the source's URL, or create an empty database with \
                 `rowcall migrate --source {}`",
                self.name
            ))),
            error => error,
        })?;
        let abandoned = Arc::new(AtomicBool::new(false));
        let identify = match &mut driver {
            Driver::Sqlite(connection) => {
                let abandoned = abandoned.clone();
                let go_on = move || !abandoned.load(Relaxed);
                connection.lock_handle().await?.set_progress_handler(SQLITE_STEPS, go_on);
                "SELECT ''"
            }
            // The driver's own mode gives `||` another meaning than the user's client does.
            Driver::MySql(_) => {
                "SET autocommit = 1, sql_mode = DEFAULT; \
                 SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir)"
            }
            // A replica is a copy of its primary in nearly everything else.
            Driver::Postgres { .. } => {
                "SELECT extract(epoch FROM pg_postmaster_start_time())::text"
            }
        };
        let rows = async { Ok(driver.fetch_unprepared(identify).await?) };
        let row = Session::briefly(self, rows).await?.pop();
        let server = row.map_or(Ok(None), |row| row.unprepared_text(0))?.unwrap_or_default();
        Ok(Connection { driver, marks_table: None, server: server.into(), abandoned })
    }
}

impl Session {
    pub(super) fn dialect(&self) -> Dialect {
        self.source.database.dialect()
    }

    /// Closes the connection if it is unsound. That ends a SQLite statement; a server runs on
    /// until the fence is raised.
    pub fn abandon_work(&mut self) {
        if !std::mem::replace(&mut self.sound, true) {
            self.connection = None;
        }
    }

    /// Lets other tasks have the connection until the next operation, should the source allow no
    /// more. A task that needs two connections could otherwise wait for its own.
    pub fn park(&mut self) {
        if let Some(connection) = self.connection.take_if(|_| self.sound) {
            self.source.connections.release(Some(self.user), connection);
        }
    }

    /// Makes sure of a sound connection. At the source's limit this waits for another task's, for
    /// however long that takes.
    pub(super) async fn connect(&mut self) -> Result<()> {
        self.abandon_work();
        if self.connection.is_none() {
            let (source, connections) = (&self.source, &self.source.connections);
            self.connection = Some(match connections.take_back(self.user) {
                Some(connection) => connection,
                None => Box::pin(connections.acquire(|| source.connect())).await?,
            });
        }
        Ok(())
    }

    /// Starts an operation on a sound connection, which counts as unsound from here on.
    pub(super) async fn start(&mut self) -> Result<&mut Connection> {
        self.connect().await?;
        self.sound = false;
        self.connection()
    }

    /// The server of the operation under way.
    pub(super) fn server(&self) -> Option<Text> {
        self.connection.as_ref().map(|connection| connection.server.clone())
    }

    /// The connection of the operation under way.
    pub(super) fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_deref_mut().ok_or(Error::Conflict("the transaction has already failed"))
    }

    /// Runs a short operation of Rowcall's own. SQLite is never cut off, only busy.
    pub(super) async fn briefly<T>(
        source: &Source,
        operation: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if source.database.dialect() == Dialect::Sqlite {
            return operation.await;
        }
        let result = tokio::time::timeout(PATIENCE, operation).await;
        let result = result.unwrap_or(Err(Error::Silent(PATIENCE)));
        if result.as_ref().is_err_and(Error::is_transient_for_writes) {
            // The others are most likely cut too, or lead to the same former primary.
            source.connections.close_free();
        }
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let connections = &self.source.connections;
        let connection = self.connection.take().filter(|_| self.sound);
        if let Some(connection) = connection.or_else(|| connections.take_back(self.user)) {
            connections.release(None, connection);
        }
    }
}
