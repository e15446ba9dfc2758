//! The console's pool of database connections, and its health check.

use std::time::{Duration, Instant};

use rowcall_store::{Channel, Database, Store, Transport};
use tokio::sync::{Mutex, MutexGuard};

use crate::response::{ApiResult, Problem};

/// This is short, since a person would rather be told of an outage than wait for its end.
const TIMEOUT: Duration = Duration::from_secs(8);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// Anyone may ask for the health, so the database is asked no more often than this.
const HEALTH_PERIOD: Duration = Duration::from_millis(250);

pub struct StorePool {
    pub database: Database,
    /// Each connects when it is first used.
    stores: [Mutex<Store>; 3],
    /// The health check's connection, and the time and result of the last check.
    health: Mutex<(Channel, Option<(Instant, bool)>)>,
}

pub type PooledStore<'a> = MutexGuard<'a, Store>;

impl StorePool {
    /// The health check pings `transport`.
    pub fn new(database: Database, transport: &dyn Transport) -> Self {
        let health = Mutex::new((transport.channel(HEALTH_TIMEOUT), None));
        let stores = std::array::from_fn(|_| Mutex::new(database.store().with_timeout(TIMEOUT)));
        Self { database, stores, health }
    }

    pub async fn acquire(&self) -> ApiResult<PooledStore<'_>> {
        let [first, second, third] = &self.stores;
        // Preferring the first keeps a quiet console at one connection.
        let mut store = tokio::select! {
            biased;
            store = first.lock() => store,
            store = second.lock() => store,
            store = third.lock() => store,
            () = tokio::time::sleep(TIMEOUT) => {
                return Err(Problem::unavailable("the database is unavailable: it answers too slowly"));
            }
        };
        // A console has no heartbeat that would keep its clock right.
        store.follow_clock().await?;
        Ok(store)
    }

    /// Call this after a failure: whatever cut one connection has probably cut them all.
    pub fn close_idle(&self) {
        for mut idle in self.stores.iter().filter_map(|store| store.try_lock().ok()) {
            *idle = self.database.store().with_timeout(TIMEOUT);
        }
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
