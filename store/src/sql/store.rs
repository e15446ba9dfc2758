//! A connection that mends itself, and its transactions.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use rowcall_connection::pool::{Borrower, Pooled};

use super::bundle::{Bundle, Check};
use super::{Arg, Driver, Row};
use crate::ready::Floor;
use crate::{Database, Dialect, Error, Result, Topic};

/// One connection to Rowcall's database, with every operation as a method.
///
/// A statement that fails or is cancelled closes the connection, which rolls its transaction back.
/// The next operation connects again. If the database allows no more connections, the stores of one
/// [`Database`] share those that are open, so nothing in a session outlasts a transaction.
pub struct Store {
    pub(crate) database: Database,
    pub(crate) dialect: Dialect,
    pub(crate) floor: Floor,
    borrower: Borrower,
    /// Between transactions it is parked in the database's connections.
    driver: Option<Pooled<Driver>>,
    in_transaction: bool,
    /// The transaction has called MySQL's `GET_LOCK`, whose lock a commit does not release.
    pub(crate) holds_named_lock: bool,
    bundle: Bundle,
    patience: Duration,
}

/// Runs one call of the driver under the store's deadline. The driver is out of the store
/// meanwhile, so an error or a dropped future closes it.
macro_rules! call {
    ($store:ident, |$driver:ident| $call:expr) => {{
        let patience = $store.patience;
        let work = async {
            let mut $driver = $store.take_driver().await?;
            let result = $call.map_err(|error| $store.notice(error))?;
            $driver.last_use = Instant::now();
            $store.driver = Some($driver);
            Ok(result)
        };
        tokio::time::timeout(patience, work).await.unwrap_or(Err(Error::Silent(patience)))
    }};
}

impl Store {
    pub(crate) fn new(database: Database) -> Self {
        let patience = crate::usual_patience(database.lease());
        Self {
            dialect: database.dialect(),
            database,
            floor: Floor::default(),
            borrower: Borrower::unique(),
            driver: None,
            in_transaction: false,
            holds_named_lock: false,
            bundle: Bundle::default(),
            patience,
        }
    }

    /// Sets how long a statement may go unanswered before the connection counts as cut.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    async fn take_driver(&mut self) -> Result<Pooled<Driver>> {
        if self.in_transaction {
            return self.driver.take().ok_or(Error::Conflict("the transaction has already failed"));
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

    /// After a failover, a store that only reads would never learn that it asks the old server.
    fn notice(&self, error: sqlx::Error) -> Error {
        let error = Error::from(error);
        if error.is_read_only() {
            self.database.pool.close_all();
        }
        error
    }

    fn park(&mut self) {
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

    /// A frozen or cut-off process must lose its locks before it loses its lease. And the hot
    /// tables change size too quickly for statistics, so plans are pinned to their indexes.
    fn settings(database: &Database) -> String {
        let millis = (database.lease() / 2).as_millis();
        match database.dialect() {
            Dialect::Postgres => {
                let local = database.endpoint.is_pooled();
                let set = if local { "SET LOCAL" } else { "SET" };
                let timeouts =
                    ["idle_in_transaction_session_timeout", "lock_timeout", "tcp_user_timeout"];
                let plans = [
                    "jit",
                    "enable_seqscan",
                    "enable_bitmapscan",
                    "enable_hashjoin",
                    "enable_mergejoin",
                    "enable_sort",
                ];
                let timeouts = timeouts.map(|name| format!("{set} {name} = {millis}; ")).concat();
                let plans = plans.map(|name| format!("{set} {name} = off; ")).concat();
                format!(
                    "{timeouts}{plans}{set} plan_cache_mode = force_generic_plan; \
                     {set} default_transaction_isolation = 'read committed'; \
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

    /// A write whose count is of no interest. In a transaction it may be put off until the next
    /// statement of another kind, so it must not touch a row that the writes beside it do.
    pub(crate) async fn write(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<()> {
        self.write_checked(sql, args, None).await
    }

    /// The same. If it fails its check, so does this or a later call.
    pub(super) async fn write_checked(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
        check: Option<Check>,
    ) -> Result<()> {
        if !self.bundles() {
            let matched = self.execute(sql, args).await? as usize;
            return check.filter(|it| matched < it.rows).map_or(Ok(()), |it| Err((it.otherwise)()));
        }
        if self.bundle.is_full() {
            self.send_writes().await?;
        }
        self.bundle.add(sql, args, check)
    }

    /// A write that must match a row. If it does not, this or a later call fails with `otherwise`.
    pub(crate) async fn write_if(
        &mut self,
        sql: &str,
        args: &[Arg<'_>],
        otherwise: fn() -> Error,
    ) -> Result<()> {
        self.send_writes().await?;
        self.write_checked(sql, args, Some(Check { rows: 1, otherwise })).await
    }

    fn bundles(&self) -> bool {
        self.in_transaction && self.dialect == Dialect::Postgres
    }

    async fn send_writes(&mut self) -> Result<()> {
        if !self.bundle.is_empty() {
            self.send_bundle("", &[], 0).await?;
        }
        Ok(())
    }

    async fn send_bundle(&mut self, columns: &str, args: &[Arg<'_>], count: usize) -> Result<Row> {
        let bundle = std::mem::take(&mut self.bundle);
        let checks = bundle.checks();
        let (sql, arguments) = bundle.finish(columns, args)?;
        let row: Row = call!(self, |driver| driver.fetch_bound(sql, arguments).await)?;
        for (column, check) in (count..).zip(checks) {
            if row.int(column)? < check.rows as i64 {
                return Err((check.otherwise)());
            }
        }
        Ok(row)
    }

    pub(super) async fn copy(&mut self, sql: &str, data: &[u8]) -> Result<()> {
        self.send_writes().await?;
        call!(self, |driver| driver.copy(sql, data).await)
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<()> {
        self.send_writes().await?;
        call!(self, |driver| driver.run(sql).await)
    }

    /// Runs one statement, and returns how many rows it matched.
    pub(crate) async fn execute(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<u64> {
        let wrapped = self.wrap_statement().await?;
        let matched = call!(self, |driver| driver.execute(sql, args).await);
        self.unwrap_statement(wrapped, matched).await
    }

    pub(crate) async fn fetch(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        let wrapped = self.wrap_statement().await?;
        let rows = call!(self, |driver| driver.fetch(sql, args).await);
        self.unwrap_statement(wrapped, rows).await
    }

    /// Runs a query and reads each of its rows.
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

    /// Selects one row of numbers, which may not see the transaction's latest [`Store::write`]s.
    pub(crate) async fn numbers<const N: usize>(
        &mut self,
        columns: &str,
        args: &[Arg<'_>],
    ) -> Result<[Option<i64>; N]> {
        let rows = if self.bundle.is_empty() {
            self.fetch(&format!("SELECT {columns}"), args).await?
        } else {
            vec![self.send_bundle(columns, args, N).await?]
        };
        let mut numbers = [None; N];
        for row in rows {
            for (index, number) in numbers.iter_mut().enumerate() {
                *number = row.optional_int(index)?;
            }
        }
        Ok(numbers)
    }

    /// A pooler may switch servers in the middle of a statement that stands outside a transaction.
    async fn wrap_statement(&mut self) -> Result<bool> {
        self.send_writes().await?;
        let wrap = self.database.endpoint.is_pooled() && !self.in_transaction;
        if wrap {
            self.run(&self.begin_statement()).await?;
        }
        Ok(wrap)
    }

    async fn unwrap_statement<T>(&mut self, wrapped: bool, result: Result<T>) -> Result<T> {
        if wrapped && result.is_ok() {
            self.run("COMMIT").await?;
        }
        self.park();
        result
    }

    /// MySQL's only idle timeout also ends connections that are outside a transaction.
    fn has_timed_out(&self, driver: &Pooled<Driver>) -> bool {
        let seconds = (self.database.lease() / 2).as_secs().max(1);
        self.dialect == Dialect::MySql
            && driver.last_use.elapsed() > Duration::from_secs(seconds).mul_f32(0.8)
    }

    fn begin_statement(&self) -> String {
        match self.dialect {
            Dialect::Sqlite => "BEGIN IMMEDIATE".to_owned(),
            _ if self.database.endpoint.is_pooled() => {
                format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}", Self::settings(&self.database))
            }
            _ => "BEGIN".to_owned(),
        }
    }

    pub(crate) async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.run(&self.begin_statement()).await?;
        self.in_transaction = true;
        Ok(Transaction(self))
    }

    async fn end_transaction(&mut self, sql: &str) -> Result<()> {
        self.run(sql).await?;
        if std::mem::take(&mut self.holds_named_lock) {
            // The transaction has ended well. A failure here closes the connection, and so the lock.
            let _ = self.run("DO RELEASE_ALL_LOCKS()").await;
        }
        self.in_transaction = false;
        self.park();
        Ok(())
    }
}

impl Drop for Store {
    /// A shared connection stays open, since another process might take its place.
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
        let mut sql = "COMMIT".to_owned();
        if self.dialect == Dialect::Postgres && !self.database.endpoint.is_pooled() {
            // After the commit, because a transaction that notifies holds a server-wide lock.
            sql.extend(topics.iter().map(|topic| format!("; NOTIFY {}", topic.channel())));
        }
        self.0.end_transaction(&sql).await?;
        topics.iter().for_each(|topic| self.database.wakeups.wake(*topic));
        Ok(())
    }

    pub async fn roll_back(self) -> Result<()> {
        self.0.end_transaction("ROLLBACK").await
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if std::mem::take(&mut self.0.in_transaction) {
            self.0.driver = None;
            self.0.bundle = Bundle::default();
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
