//! The database that holds the queue.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rowcall_common::counters::Counters;
use rowcall_common::{Clock, SecretText};
use rowcall_connection::pool::Pool;
use rowcall_connection::{Address, Endpoint};
use tokio::sync::watch;

use super::Driver;
use crate::wake::{Topic, Waiter, Wakeups};
use crate::{Dialect, Result};

/// A database's address and login. Clones share a clock, wake-ups and their stores' connections.
#[derive(Clone)]
pub struct Database {
    pub(crate) endpoint: Arc<Address>,
    pub(crate) pool: Arc<Pool<Driver>>,
    pub(crate) wakeups: Wakeups,
    unwritten: Arc<Mutex<Counters>>,
    lease: Duration,
    pub(crate) clock: Clock,
}

impl Database {
    /// Reads a `postgres://`, `mysql://` or `sqlite://` URL. Transactions that Rowcall leaves idle
    /// for half of `lease` are ended by the server.
    pub fn new(url: &str, lease: Duration) -> Result<Self> {
        Self::following(SecretText::fixed(url), lease)
    }

    /// Like [`Self::new`], but each new connection uses the URL as it is then.
    pub fn following(url: SecretText, lease: Duration) -> Result<Self> {
        let endpoint = Arc::new(Address::new(url)?);
        let (wakeups, unwritten, clock) = Default::default();
        let pool = Pool::new(endpoint.login(), 1);
        Ok(Self { endpoint, pool, wakeups, unwritten, lease, clock })
    }

    pub fn dialect(&self) -> Dialect {
        match **self.endpoint {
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

    /// The database's time, as of the latest reading and the monotonic time since.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The same database, with a clock that only its own readings move.
    pub fn with_own_clock(mut self) -> Self {
        self.clock = Clock::starting_at(self.clock.now());
        self
    }

    /// The wake-ups from within this process.
    pub fn wakeups(&self, topic: Topic) -> watch::Receiver<()> {
        self.wakeups.subscribe(topic)
    }

    pub fn waiter(&self, topic: Topic) -> Waiter {
        Waiter::new(topic, &self.wakeups, self.notifier())
    }

    /// The server, if it can pass wake-ups to other processes.
    pub(crate) fn notifier(&self) -> Option<&Arc<Address>> {
        match &**self.endpoint {
            Endpoint::Postgres(it) => (!it.is_pooled).then_some(&self.endpoint),
            Endpoint::MySql(_) | Endpoint::Sqlite(_) => None,
        }
    }

    /// What this process's ticks have counted since the counters were last written.
    pub(crate) fn unwritten_counts(&self) -> MutexGuard<'_, Counters> {
        self.unwritten.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new connection, with none of Rowcall's session settings.
    pub(crate) async fn connect(&self) -> Result<Driver> {
        Box::pin(Driver::connect(&self.endpoint.current())).await
    }
}

impl std::fmt::Display for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.endpoint.fmt(f)
    }
}
