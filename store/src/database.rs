//! The database that holds the queue.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Clock;
use rowcall_connection::Endpoint;
use rowcall_connection::pool::Pool;

use crate::sql::Driver;
use crate::tally::Unwritten;
use crate::wake::Wakeups;
use crate::{Dialect, Result, Store};

/// A database's address and login. Clones share a clock, wake-ups and their stores' connections.
#[derive(Clone)]
pub struct Database {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) pool: Arc<Pool<Driver>>,
    pub(crate) wakeups: Wakeups,
    pub(crate) unwritten: Unwritten,
    lease: Duration,
    pub(crate) clock: Clock,
}

impl Database {
    /// Reads a `postgres://`, `mysql://` or `sqlite://` URL. Transactions that Rowcall leaves idle
    /// for half of `lease` are ended by the server.
    pub fn new(url: &str, lease: Duration) -> Result<Self> {
        let endpoint = Arc::new(Endpoint::parse(url)?);
        let (wakeups, unwritten, clock) = Default::default();
        let pool = Pool::new(endpoint.login(), 1);
        Ok(Self { endpoint, pool, wakeups, unwritten, lease, clock })
    }

    pub fn dialect(&self) -> Dialect {
        match *self.endpoint {
            Endpoint::Postgres(_) => Dialect::Postgres,
            Endpoint::MySql(_) => Dialect::MySql,
            Endpoint::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// The file of a SQLite database.
    pub fn file(&self) -> Option<&Path> {
        self.endpoint.file()
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// One connection's worth of operations. It connects at its first use.
    pub fn store(&self) -> Store {
        Store::new(self.clone())
    }

    /// A new connection, with none of Rowcall's session settings.
    pub(crate) async fn connect(&self) -> Result<Driver> {
        Box::pin(Driver::connect(&self.endpoint)).await
    }
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.endpoint.fmt(f)
    }
}
