//! A connection that reconnects by itself, and its transactions.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use rowcall_connection::pool::{Borrower, Pooled};
use rowcall_connection::{Classify, ErrorClass};

use super::flight::Flight;
use super::{Arg, Check, Database, Driver, Phrases, Row};
use crate::queue_head::QueueHead;
use crate::{Dialect, Error, Result, Topic};

/// One connection to Rowcall's database, with every operation as a method.
///
/// A statement that fails or is cancelled closes the connection, which rolls its transaction back.
/// The next operation connects again. If the database allows no more connections, the stores of one
/// [`Database`] share those that are open, so nothing in a session outlasts a transaction.
pub struct Store {
    pub(crate) database: Database,
    pub(crate) dialect: Dialect,
    pub(crate) phrases: &'static Phrases,
    pub(crate) queue_head: QueueHead,
    borrower: Borrower,
    /// Between transactions the connection is in the pool.
    driver: Option<Pooled<Driver>>,
    in_transaction: bool,
    /// The transaction has called MySQL's `GET_LOCK`, whose lock a commit does not release.
    pub(crate) holds_named_lock: bool,
    /// The statements of the transaction that have not been sent.
    flight: Flight,
    /// How many rows the last unchecked write has matched, once it has been sent.
    pub(crate) last_matched: u64,
    timeout: Duration,
}

const FAILED: Error = Error::Conflict("the transaction has already failed");

/// Runs one call of the driver under the store's timeout. The driver is taken out of the store
/// meanwhile, so an error or a dropped future closes it.
macro_rules! call {
    ($store:ident, |$driver:ident| $call:expr) => {{
        let timeout = $store.timeout;
        let work = async {
            let mut $driver = $store.take_driver().await?;
            let result = $call.map_err(|error| $store.on_error(error))?;
            $driver.last_use = Instant::now();
            $store.driver = Some($driver);
            Ok(result)
        };
        tokio::time::timeout(timeout, work).await.unwrap_or(Err(Error::Timeout(timeout)))
    }};
}

impl Database {
    /// Returns a store, which connects at its first use.
    pub fn store(&self) -> Store {
        Store {
            database: self.clone(),
            dialect: self.dialect(),
            phrases: Phrases::of(self.dialect()),
            queue_head: QueueHead::default(),
            borrower: Borrower::unique(),
            driver: None,
            in_transaction: false,
            holds_named_lock: false,
            flight: Flight::default(),
            last_matched: 0,
            timeout: default_timeout(self.lease()),
        }
    }
}

/// How long a statement or a call may go unanswered before its connection counts as lost.
pub fn default_timeout(lease: Duration) -> Duration {
    (lease * 3).max(Duration::from_secs(10))
}

impl Store {
    /// Replaces [`default_timeout`] for this store.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    async fn take_driver(&mut self) -> Result<Pooled<Driver>> {
        if self.in_transaction {
            return self.driver.take().ok_or(FAILED);
        }
        loop {
            let (database, pool) = (&self.database, &self.database.pool);
            let driver = match self.driver.take().or_else(|| pool.take_back(self.borrower)) {
                Some(driver) => driver,
                None => Box::pin(pool.acquire(|| Self::connect(database))).await?,
            };
            if !self.has_timed_out(&driver) {
                return Ok(driver);
            }
        }
    }

    /// Closes all connections after a read-only error. A store that only reads would otherwise
    /// never learn that a failover has left it on the old server.
    fn on_error(&self, error: sqlx::Error) -> Error {
        if error.class() == ErrorClass::ReadOnly {
            self.database.pool.close_all();
        }
        error.into()
    }

    fn release(&mut self) {
        if let Some(driver) = self.driver.take_if(|_| !self.in_transaction) {
            self.database.pool.release(Some(self.borrower), driver);
        }
    }

    async fn connect(database: &Database) -> Result<Driver> {
        let mut driver = database.connect().await?;
        if !database.endpoint.is_pooled() {
            driver.run(&Self::settings(database)).await?;
        }
        Ok(driver)
    }

    /// The session's settings. The timeouts make a frozen or cut-off process lose its locks before
    /// its lease. The hot tables change size too quickly for statistics, so plans must use indexes.
    fn settings(database: &Database) -> String {
        let millis = (database.lease() / 2).as_millis();
        match database.dialect() {
            Dialect::Postgres => {
                let local = database.endpoint.is_pooled();
                let set = if local { "SET LOCAL" } else { "SET" };
                format!(
                    "{set} idle_in_transaction_session_timeout = {millis}; \
                     {set} lock_timeout = {millis}; {set} tcp_user_timeout = {millis}; \
                     {set} jit = off; {set} enable_seqscan = off; {set} enable_bitmapscan = off; \
                     {set} enable_hashjoin = off; {set} enable_mergejoin = off; \
                     {set} enable_sort = off; {set} plan_cache_mode = force_generic_plan; \
                     {set} bytea_output = hex; {set} default_transaction_isolation = 'read committed'; \
                     SELECT set_config('synchronous_commit', 'on', {local}) \
                     WHERE current_setting('synchronous_commit') = 'off'"
                )
            }
            Dialect::MySql => {
                let seconds = (millis / 1000).max(1);
                format!(
                    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                     SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', wait_timeout = {seconds}, \
                     net_read_timeout = {seconds}, net_write_timeout = {seconds}, \
                     innodb_lock_wait_timeout = {seconds}"
                )
            }
            Dialect::Sqlite => {
                "PRAGMA cache_size = -8000; PRAGMA journal_size_limit = 67108864".to_owned()
            }
        }
    }

    /// Runs a write without returning its row count. In a transaction, a small write is deferred
    /// until a statement of another kind or the commit, which then returns its error.
    pub(crate) async fn write(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<()> {
        self.write_checked(sql, args, None).await
    }

    /// Like [`Store::write`]. If the check fails, this call or a later one returns its error.
    pub(crate) async fn write_checked(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
        check: Option<Check>,
    ) -> Result<()> {
        if !(self.in_transaction && self.phrases.has_round_trips && Flight::takes(args)) {
            self.last_matched = self.execute(sql, args).await?;
            let failed = check.filter(|check| self.last_matched < check.rows as u64);
            return failed.map_or(Ok(()), |check| Err((check.otherwise)()));
        }
        if self.flight.is_full() {
            self.send_flight().await?;
        }
        self.flight.add_write(self.driver.as_mut().ok_or(FAILED)?.session(), sql, args, check);
        Ok(())
    }

    /// A write that must match a row. If it does not, this or a later call fails with `otherwise`.
    pub(crate) async fn write_if(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
        otherwise: fn() -> Error,
    ) -> Result<()> {
        self.write_checked(sql, args, Some(Check { rows: 1, otherwise })).await
    }

    /// Sends the deferred statements, and returns the rows of the query among them.
    async fn send_flight(&mut self) -> Result<Vec<Row>> {
        if self.flight.is_empty() {
            return Ok(Vec::new());
        }
        let (flight, mut matched) = (std::mem::take(&mut self.flight), Vec::new());
        let rows = call!(self, |driver| driver.send(&flight, &mut matched).await);
        if let Some(count) = flight.last_write.and_then(|index| matched.get(index)) {
            self.last_matched = *count;
        }
        rows.map_err(|error| flight.explain(matched.len(), error))
    }

    /// Adds the query to the deferred statements if it can. Otherwise it runs it.
    async fn defer_query(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Option<Vec<Row>>> {
        if self.flight.is_empty() || !Flight::takes(args) {
            return self.fetch(sql, args).await.map(Some);
        }
        self.flight.add_query(self.driver.as_mut().ok_or(FAILED)?.session(), sql, args);
        Ok(None)
    }

    /// Like [`Store::fetch`], in one round trip with the deferred writes. The rows may come as
    /// text, so they should be small, and their numbers must be integers.
    pub(crate) async fn fetch_after_writes(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
    ) -> Result<Vec<Row>> {
        match self.defer_query(sql, args).await? {
            Some(rows) => Ok(rows),
            None => self.send_flight().await,
        }
    }

    pub(super) async fn copy(&mut self, sql: &str, data: &[u8]) -> Result<()> {
        self.send_flight().await?;
        call!(self, |driver| driver.copy(sql, data).await)
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<()> {
        self.send_flight().await?;
        call!(self, |driver| driver.run(sql).await)
    }

    /// Runs one statement, and returns how many rows it matched.
    pub(crate) async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        let has_begun = self.begin_if_pooled().await?;
        let matched = call!(self, |driver| driver.execute(sql, args).await);
        self.finish_statement(has_begun, matched).await
    }

    pub(crate) async fn fetch(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let has_begun = self.begin_if_pooled().await?;
        let rows = call!(self, |driver| driver.fetch(sql, args).await);
        self.finish_statement(has_begun, rows).await
    }

    pub(crate) async fn read<T>(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
        read: impl Fn(&Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        self.fetch(sql, args).await?.iter().map(read).collect()
    }

    /// The number in the first row of a query.
    pub(crate) async fn number(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Option<i64>> {
        Ok(self.read(sql, args, |row| row.optional_int(0)).await?.into_iter().next().flatten())
    }

    /// Selects one row of numbers.
    pub(crate) async fn numbers<const N: usize>(
        &mut self,
        columns: &str,
        args: &[Arg<'_>],
    ) -> Result<[Option<i64>; N]> {
        let rows = self.fetch(&format!("SELECT {columns}"), args).await?;
        let mut numbers = [None; N];
        for row in rows {
            for (index, number) in numbers.iter_mut().enumerate() {
                *number = row.optional_int(index)?;
            }
        }
        Ok(numbers)
    }

    /// A pooler may switch servers in the middle of a statement that stands outside a transaction.
    async fn begin_if_pooled(&mut self) -> Result<bool> {
        self.send_flight().await?;
        let wrap = self.database.endpoint.is_pooled() && !self.in_transaction;
        if wrap {
            self.run(&self.begin_statement()).await?;
        }
        Ok(wrap)
    }

    async fn finish_statement<T>(&mut self, has_begun: bool, result: Result<T>) -> Result<T> {
        if has_begun && result.is_ok() {
            self.run("COMMIT").await?;
        }
        self.release();
        result
    }

    /// MySQL's only idle timeout also ends connections that are outside a transaction.
    fn has_timed_out(&self, driver: &Pooled<Driver>) -> bool {
        let seconds = (self.database.lease() / 2).as_secs().max(1);
        match self.dialect {
            Dialect::MySql => driver.last_use.elapsed() > Duration::from_secs(seconds).mul_f32(0.8),
            Dialect::Postgres | Dialect::Sqlite => false,
        }
    }

    fn begin_statement(&self) -> String {
        match self.dialect {
            Dialect::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            Dialect::Postgres if self.database.endpoint.is_pooled() => {
                format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", Self::settings(&self.database))
            }
            Dialect::Postgres | Dialect::MySql => "BEGIN".to_owned(),
        }
    }

    pub(crate) async fn begin(&mut self) -> Result<Transaction<'_>> {
        if self.phrases.has_round_trips {
            // The flight is written for one connection, so this only takes that.
            call!(self, |driver| Ok::<_, sqlx::Error>(()))?;
            self.flight.add_plain(&self.begin_statement());
        } else {
            self.run(&self.begin_statement()).await?;
        }
        self.in_transaction = true;
        Ok(Transaction(self))
    }

    /// Returns the rows of a deferred query.
    async fn end_transaction(&mut self, sql: &str) -> Result<Vec<Row>> {
        let rows = if self.flight.is_empty() {
            self.run(sql).await.map(|()| Vec::new())?
        } else {
            self.flight.add_plain(sql);
            self.send_flight().await?
        };
        if std::mem::take(&mut self.holds_named_lock) {
            // The transaction is over. A failure here closes the connection, which also unlocks.
            let _ = self.run("DO RELEASE_ALL_LOCKS()").await;
        }
        self.in_transaction = false;
        self.release();
        Ok(rows)
    }
}

impl Drop for Store {
    /// Keeps a shared connection open, since another process might take its slot on the server.
    fn drop(&mut self) {
        let pool = &self.database.pool;
        if let Some(driver) = pool.take_back(self.borrower).filter(|it| it.is_shared) {
            pool.release(None, driver);
        }
    }
}

/// Dropping it without a commit closes the connection.
pub(crate) struct Transaction<'a>(&'a mut Store);

impl Transaction<'_> {
    /// Commits, then wakes whoever waits on the topics. After an error, nobody knows whether the
    /// commit happened.
    pub async fn commit(self, topics: &[Topic]) -> Result<()> {
        self.send_commit(topics).await.map(drop)
    }

    /// Runs a last query as [`Store::fetch_after_writes`] does, and commits in the same round trip.
    pub async fn fetch_and_commit(
        self,
        sql: &str,
        args: &[Arg<'_>],
        topics: &[Topic],
    ) -> Result<Vec<Row>> {
        let fetched = self.0.defer_query(sql, args).await?;
        let deferred = self.send_commit(topics).await?;
        Ok(fetched.unwrap_or(deferred))
    }

    async fn send_commit(self, topics: &[Topic]) -> Result<Vec<Row>> {
        let mut sql = "COMMIT".to_owned();
        if self.database.notifier().is_some() {
            // After the commit, because a transaction that notifies holds a server-wide lock.
            let remote = topics.iter().filter(|topic| self.database.wakeups.needs_notify(**topic));
            sql.extend(remote.map(|topic| format!("; NOTIFY {}", topic.channel())));
        }
        let rows = self.0.end_transaction(&sql).await?;
        topics.iter().for_each(|topic| self.database.wakeups.wake(*topic));
        Ok(rows)
    }

    pub async fn roll_back(self) -> Result<()> {
        self.0.end_transaction("ROLLBACK").await.map(drop)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if std::mem::take(&mut self.0.in_transaction) {
            self.0.driver = None;
            self.0.flight = Flight::default();
        }
    }
}

impl Deref for Transaction<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.0
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Store {
        self.0
    }
}
