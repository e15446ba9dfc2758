//! The console's pool of database connections, and its health check.

use std::ops::{Deref, DerefMut};
use std::sync::{self, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rowcall_store::{Database, Line, Store, Transport};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::response::{ApiResult, Problem};

const CONNECTIONS: usize = 3;

/// This is short, since a person would rather be told of an outage than wait for its end.
const TIMEOUT: Duration = Duration::from_secs(8);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// Anyone may ask for the health, so the database is asked no more often than this.
const HEALTH_PERIOD: Duration = Duration::from_millis(250);

pub struct StorePool {
    pub database: Database,
    idle: sync::Mutex<Vec<Store>>,
    permits: Semaphore,
    /// The health check's connection, and the time and result of the last check.
    health: Mutex<(Line, Option<(Instant, bool)>)>,
}

pub struct PooledStore<'a> {
    store: Option<Store>,
    pool: &'a StorePool,
    _permit: SemaphorePermit<'a>,
}

impl StorePool {
    /// The health check pings `transport`.
    pub fn new(database: Database, transport: &dyn Transport) -> Self {
        let health = Mutex::new((transport.line(HEALTH_TIMEOUT), None));
        Self { database, idle: Default::default(), permits: Semaphore::new(CONNECTIONS), health }
    }

    pub async fn acquire(&self) -> ApiResult<PooledStore<'_>> {
        let Ok(Ok(permit)) = tokio::time::timeout(TIMEOUT, self.permits.acquire()).await else {
            return Err(Problem::unavailable("the database is unavailable: it answers too slowly"));
        };
        let store = self.idle().pop();
        let mut store = store.unwrap_or_else(|| self.database.store().with_patience(TIMEOUT));
        // A console has no heartbeat that would keep its clock right.
        store.follow_clock().await?;
        Ok(PooledStore { store: Some(store), pool: self, _permit: permit })
    }

    /// Call this after a failure: whatever cut one connection has probably cut them all.
    pub fn close_idle(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Store>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn is_healthy(&self) -> bool {
        let (line, last) = &mut *self.health.lock().await;
        if let Some((_, healthy)) = last.filter(|(when, _)| when.elapsed() < HEALTH_PERIOD) {
            return healthy;
        }
        // The first try may meet a connection that was cut while it was idle.
        let ask = async { line.ping().await.is_ok() || line.ping().await.is_ok() };
        let healthy = tokio::time::timeout(HEALTH_TIMEOUT, ask).await.unwrap_or(false);
        last.insert((Instant::now(), healthy)).1
    }
}

impl Deref for PooledStore<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for PooledStore<'_> {
    fn deref_mut(&mut self) -> &mut Store {
        self.store.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for PooledStore<'_> {
    fn drop(&mut self) {
        self.pool.idle().extend(self.store.take());
    }
}
