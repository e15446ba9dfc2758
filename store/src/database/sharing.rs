//! Sharing a process's open connections when the database allows no more.
//!
//! Each user of a connection parks it between transactions, and normally gets the same one
//! back. A user that the server refuses takes one that another has parked, or queues for the
//! next. So a limit on connections slows work down, and does not stop it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::Result;
use crate::backoff::Outage;

/// Shorter than the time after which firewalls forget a connection.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// How often a server that has refused a connection is asked again, while others can be shared.
const RETRY: Duration = Duration::from_millis(500);

/// How long a server is given to notice that a connection was closed.
const CLOSING: Duration = Duration::from_millis(100);

/// Everything in this process that holds connections, by login. Connections of different kinds
/// cannot be shared, but one can be closed so that another can be opened.
static HOLDERS: Mutex<Vec<(String, Weak<dyn Holder>)>> = Mutex::new(Vec::new());

pub(crate) trait Holder: Send + Sync {
    /// Closes a connection that it can do without, and tells whether it had one.
    fn close_one(&self) -> bool;
}

pub(crate) fn register(login: &str, holder: Weak<dyn Holder>) {
    let mut holders = lock(&HOLDERS);
    holders.retain(|(_, holder)| holder.strong_count() > 0);
    holders.push((login.to_owned(), holder));
}

/// The latest holders are asked first, since those are listeners and sources.
fn make_room(login: &str) -> bool {
    let holders = lock(&HOLDERS);
    let same_login = holders.iter().rev().filter(|(other, _)| other == login);
    same_login.filter_map(|(_, holder)| holder.upgrade()).any(|holder| holder.close_one())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Identifies one user of connections.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct User(u64);

impl User {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// An open connection. Dropping it closes it.
pub(crate) struct Open<T> {
    connection: T,
    /// Whether it has passed from one user to another for lack of connections.
    pub is_shared: bool,
    pub last_use: Instant,
    opened: Instant,
    _counted: Arc<()>,
}

impl<T> Deref for Open<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.connection
    }
}

impl<T> DerefMut for Open<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.connection
    }
}

/// Connections that are alike, so that any user can work on any of them.
pub(crate) struct Connections<T> {
    login: String,
    /// How many of them are never closed to make room for others.
    reserved: usize,
    /// Every connection that is open or being opened holds a clone.
    counter: Arc<()>,
    state: Mutex<State<T>>,
}

struct State<T> {
    parked: BTreeMap<User, Open<T>>,
    /// Those that no user will come back for.
    free: Vec<Open<T>>,
    queue: VecDeque<oneshot::Sender<Open<T>>>,
    /// When the server was last asked, if it has refused and not accepted since.
    refused: Option<Instant>,
    shortage: Outage,
    /// Connections that were opened before this are not used again.
    renewed: Option<Instant>,
}

impl<T> State<T> {
    fn close_idle(&mut self) {
        self.free.retain(|open| open.last_use.elapsed() < LONGEST_IDLE);
    }

    fn take_idle(&mut self) -> Option<Open<T>> {
        self.free.pop().or_else(|| Some(self.parked.pop_last()?.1))
    }
}

impl<T: Send + 'static> Connections<T> {
    pub fn new(login: String, reserved: usize) -> Arc<Self> {
        let (parked, free, queue, counter) = Default::default();
        let shortage = Outage::of("opening one more connection");
        let state =
            Mutex::new(State { parked, free, queue, refused: None, shortage, renewed: None });
        let this = Arc::new(Self { login, reserved, counter, state });
        register(&this.login, Arc::<Self>::downgrade(&this));
        this
    }

    fn count(&self) -> usize {
        Arc::strong_count(&self.counter) - 1
    }

    /// The connection that the user has parked, unless another has taken it.
    pub fn take_back(&self, user: User) -> Option<Open<T>> {
        lock(&self.state).parked.remove(&user)
    }

    /// Keeps a connection for `user`, or for anybody, unless somebody is waiting for one now.
    pub fn put(&self, user: Option<User>, mut open: Open<T>) {
        open.last_use = Instant::now();
        let mut state = lock(&self.state);
        state.close_idle();
        if Some(open.opened) < state.renewed {
            return;
        }
        while let Some(waiter) = state.queue.pop_front() {
            match waiter.send(open) {
                Ok(()) => return,
                Err(unwanted) => open = unwanted,
            }
        }
        match user {
            Some(user) => drop(state.parked.insert(user, open)),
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
    pub fn renew(&self) {
        let mut state = lock(&self.state);
        state.renewed = Some(Instant::now());
        state.parked.clear();
        state.free.clear();
    }

    /// A free connection, a new one, or else another user's. It fails for lack of connections only
    /// if there is none to wait for. It is safe to cancel.
    pub async fn obtain<F>(&self, connect: impl Fn() -> F) -> Result<Open<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.close_idle();
        if let Some(open) = lock(&self.state).free.pop() {
            return Ok(open);
        }
        let mut place_in_queue = None;
        loop {
            if self.may_ask_server() {
                match self.open(connect()).await {
                    Err(error) if error.is_connection_limit() && self.count() > 0 => {}
                    Err(error) if error.is_connection_limit() && make_room(&self.login) => {
                        tokio::time::sleep(CLOSING).await;
                        continue;
                    }
                    opened => return opened,
                }
            }
            let place = place_in_queue.get_or_insert_with(|| self.queue_up());
            if let Ok(Ok(open)) = tokio::time::timeout(RETRY, place).await {
                return Ok(Open { is_shared: true, ..open });
            }
        }
    }

    fn may_ask_server(&self) -> bool {
        match &mut lock(&self.state).refused {
            Some(asked) if asked.elapsed() < RETRY => self.count() == 0,
            Some(asked) => {
                *asked = Instant::now();
                true
            }
            None => true,
        }
    }

    async fn open(&self, connect: impl Future<Output = Result<T>>) -> Result<Open<T>> {
        let (opened, _counted) = (Instant::now(), self.counter.clone());
        let connection = connect.await;
        let mut state = lock(&self.state);
        match &connection {
            Ok(_) => state.refused = None,
            Err(error) if error.is_connection_limit() => {
                state.refused = Some(Instant::now());
                state.shortage.failed(error);
            }
            Err(_) => {}
        }
        let last_use = Instant::now();
        Ok(Open { connection: connection?, is_shared: false, last_use, opened, _counted })
    }

    fn queue_up(&self) -> oneshot::Receiver<Open<T>> {
        let (sender, receiver) = oneshot::channel();
        let mut state = lock(&self.state);
        match state.take_idle() {
            Some(open) => drop(sender.send(open)),
            None => state.queue.push_back(sender),
        }
        receiver
    }
}

impl<T: Send + 'static> Holder for Connections<T> {
    fn close_one(&self) -> bool {
        let mut state = lock(&self.state);
        self.count() > self.reserved && state.take_idle().is_some()
    }
}
