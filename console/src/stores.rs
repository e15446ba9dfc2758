//! The console's few connections, which its requests take turns at.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use rowcall_store::{Database, Line, Store, Transport};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::reply::{Answer, Problem};

const CONNECTIONS: usize = 3;

/// A person would rather hear of an outage than wait it out.
const PATIENCE: Duration = Duration::from_secs(8);
const HEALTH_PATIENCE: Duration = Duration::from_secs(2);

/// Anyone may ask for the health, so the database is asked no more often than this.
const HEALTH_PERIOD: Duration = Duration::from_millis(250);

pub struct Stores {
    pub database: Database,
    idle: RefCell<Vec<Store>>,
    turns: Semaphore,
    health: Mutex<(Line, Option<(Instant, bool)>)>,
}

pub struct Lent<'a> {
    store: Option<Store>,
    owner: &'a Stores,
    _turn: SemaphorePermit<'a>,
}

impl Stores {
    /// The health is that of `transport`.
    pub fn new(database: Database, transport: &dyn Transport) -> Self {
        let health = Mutex::new((transport.line(HEALTH_PATIENCE), None));
        Self { database, idle: RefCell::default(), turns: Semaphore::new(CONNECTIONS), health }
    }

    pub async fn lend(&self) -> Answer<Lent<'_>> {
        let Ok(Ok(turn)) = tokio::time::timeout(PATIENCE, self.turns.acquire()).await else {
            return Err(Problem::unavailable("the database is unavailable: it answers too slowly"));
        };
        let store = self.idle.borrow_mut().pop();
        let mut store = store.unwrap_or_else(|| self.database.store().with_patience(PATIENCE));
        // A console has no heartbeat that would keep its clock right.
        store.follow_clock().await?;
        Ok(Lent { store: Some(store), owner: self, _turn: turn })
    }

    /// What cut one connection has most likely cut them all.
    pub fn forget_idle(&self) {
        self.idle.borrow_mut().clear();
    }

    pub async fn is_healthy(&self) -> bool {
        let (line, last) = &mut *self.health.lock().await;
        if let Some((_, healthy)) = last.filter(|(when, _)| when.elapsed() < HEALTH_PERIOD) {
            return healthy;
        }
        // The first try may meet a connection that was cut while it was idle.
        let ask = async { line.ping().await.is_ok() || line.ping().await.is_ok() };
        let healthy = tokio::time::timeout(HEALTH_PATIENCE, ask).await.unwrap_or(false);
        last.insert((Instant::now(), healthy)).1
    }
}

impl Deref for Lent<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for Lent<'_> {
    fn deref_mut(&mut self) -> &mut Store {
        self.store.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.owner.idle.borrow_mut().extend(self.store.take());
    }
}
