//! Sharing a process's open connections when the database allows no more.
//!
//! A borrower releases its connection between transactions, and normally gets the same one back. If
//! the server refuses a new connection, the borrower takes one that another has released, or waits
//! for the next. So a limit on connections slows work down, but does not stop it.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rowcall_common::lock;
use rowcall_common::retry::Outage;
use tokio::sync::oneshot;

use crate::class::{Classify, ErrorClass};

/// Shorter than the time after which firewalls forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// How often a server that has refused a connection is asked again, while others can be shared.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// How long a server is given to notice that a connection was closed.
const CLOSE_DELAY: Duration = Duration::from_millis(100);

/// Everything in this process that holds connections, by login. Pools cannot share connections with
/// each other, but one can close a connection so that another can open one.
static HOLDERS: Mutex<Vec<(String, Weak<dyn Holder>)>> = Mutex::new(Vec::new());

pub trait Holder: Send + Sync {
    /// Closes a connection that the holder can spare, and returns whether there was one.
    fn close_one(&self) -> bool;
}

pub fn register(login: &str, holder: Weak<dyn Holder>) {
    let mut holders = lock(&HOLDERS);
    holders.retain(|(_, holder)| holder.strong_count() > 0);
    holders.push((login.to_owned(), holder));
}

/// Has a holder close one connection. The newest, which are listeners and sources, are asked first.
fn make_room(login: &str) -> bool {
    let holders = lock(&HOLDERS);
    let same_login = holders.iter().rev().filter(|(other, _)| other == login);
    same_login.filter_map(|(_, holder)| holder.upgrade()).any(|holder| holder.close_one())
}

fn is_limit(error: &impl Classify) -> bool {
    error.class() == ErrorClass::ConnectionLimit
}

/// Identifies a store or a task, so that it gets its own connection back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Borrower(u64);

impl Borrower {
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// An open connection. Dropping it closes it.
pub struct Pooled<T> {
    connection: T,
    /// Whether it has passed from one borrower to another for lack of connections.
    pub is_shared: bool,
    pub last_use: Instant,
    opened: Instant,
    _counted: Arc<()>,
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.connection
    }
}

impl<T> DerefMut for Pooled<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.connection
    }
}

/// Interchangeable connections to one database.
pub struct Pool<T> {
    login: String,
    /// How many of them are never closed to make room for others.
    reserved: usize,
    /// Every connection that is open or being opened holds a clone.
    counter: Arc<()>,
    state: Mutex<State<T>>,
}

struct State<T> {
    kept: BTreeMap<Borrower, Pooled<T>>,
    /// Connections that are kept for no particular borrower.
    free: Vec<Pooled<T>>,
    queue: VecDeque<oneshot::Sender<Pooled<T>>>,
    /// When the server was last asked, if it has refused and not accepted since.
    refused: Option<Instant>,
    shortage: Outage,
    /// Connections that were opened before this time are not used again.
    closed_all: Option<Instant>,
}

impl<T> State<T> {
    fn close_idle(&mut self) {
        self.free.retain(|open| open.last_use.elapsed() < IDLE_TIMEOUT);
    }

    fn take_idle(&mut self) -> Option<Pooled<T>> {
        self.free.pop().or_else(|| Some(self.kept.pop_last()?.1))
    }
}

impl<T: Send + 'static> Pool<T> {
    pub fn new(login: String, reserved: usize) -> Arc<Self> {
        let (kept, free, queue, counter) = Default::default();
        let shortage = Outage::of("opening one more connection");
        let state =
            Mutex::new(State { kept, free, queue, refused: None, shortage, closed_all: None });
        let this = Arc::new(Self { login, reserved, counter, state });
        register(&this.login, Arc::<Self>::downgrade(&this));
        this
    }

    fn count(&self) -> usize {
        Arc::strong_count(&self.counter) - 1
    }

    /// Returns the connection that was kept for the borrower, unless another has taken it.
    pub fn take_back(&self, borrower: Borrower) -> Option<Pooled<T>> {
        lock(&self.state).kept.remove(&borrower)
    }

    /// Hands the connection to whoever is waiting, or else keeps it for `borrower` or for anybody.
    pub fn release(&self, borrower: Option<Borrower>, mut open: Pooled<T>) {
        open.last_use = Instant::now();
        let mut state = lock(&self.state);
        state.close_idle();
        if Some(open.opened) < state.closed_all {
            return;
        }
        while let Some(waiter) = state.queue.pop_front() {
            match waiter.send(open) {
                Ok(()) => return,
                Err(unwanted) => open = unwanted,
            }
        }
        match borrower {
            Some(borrower) => drop(state.kept.insert(borrower, open)),
            None => state.free.push(open),
        }
    }

    /// Closes the free connections that nobody has used lately.
    pub fn close_idle(&self) {
        lock(&self.state).close_idle();
    }

    pub fn close_free(&self) {
        lock(&self.state).free.clear();
    }

    /// Closes every connection, those that are in use as soon as they come back.
    pub fn close_all(&self) {
        let mut state = lock(&self.state);
        state.closed_all = Some(Instant::now());
        state.kept.clear();
        state.free.clear();
    }

    /// Returns a free connection, a new one, or else another borrower's. At the server's limit it
    /// fails only if there is no connection to wait for. It is safe to cancel.
    pub async fn acquire<F, E>(&self, connect: impl Fn() -> F) -> Result<Pooled<T>, E>
    where
        F: Future<Output = Result<T, E>>,
        E: Classify + Display,
    {
        self.close_idle();
        if let Some(open) = lock(&self.state).free.pop() {
            return Ok(open);
        }
        let mut ticket = None;
        loop {
            if self.may_ask_server() {
                match self.open(connect()).await {
                    Err(error) if is_limit(&error) && self.count() > 0 => {}
                    Err(error) if is_limit(&error) && make_room(&self.login) => {
                        tokio::time::sleep(CLOSE_DELAY).await;
                        continue;
                    }
                    opened => return opened,
                }
            }
            let receiver = ticket.get_or_insert_with(|| self.enqueue());
            if let Ok(Ok(open)) = tokio::time::timeout(RETRY_INTERVAL, receiver).await {
                return Ok(Pooled { is_shared: true, ..open });
            }
        }
    }

    fn may_ask_server(&self) -> bool {
        match &mut lock(&self.state).refused {
            Some(asked) if asked.elapsed() < RETRY_INTERVAL => self.count() == 0,
            Some(asked) => {
                *asked = Instant::now();
                true
            }
            None => true,
        }
    }

    async fn open<E: Classify + Display>(
        &self,
        connect: impl Future<Output = Result<T, E>>,
    ) -> Result<Pooled<T>, E> {
        let (opened, _counted) = (Instant::now(), self.counter.clone());
        let connection = connect.await;
        let mut state = lock(&self.state);
        match &connection {
            Ok(_) => state.refused = None,
            Err(error) if is_limit(error) => {
                state.refused = Some(Instant::now());
                state.shortage.failed(error);
            }
            Err(_) => {}
        }
        let last_use = Instant::now();
        Ok(Pooled { connection: connection?, is_shared: false, last_use, opened, _counted })
    }

    fn enqueue(&self) -> oneshot::Receiver<Pooled<T>> {
        let (sender, receiver) = oneshot::channel();
        let mut state = lock(&self.state);
        match state.take_idle() {
            Some(open) => drop(sender.send(open)),
            None => state.queue.push_back(sender),
        }
        receiver
    }
}

impl<T: Send + 'static> Holder for Pool<T> {
    fn close_one(&self) -> bool {
        let mut state = lock(&self.state);
        self.count() > self.reserved && state.take_idle().is_some()
    }
}
