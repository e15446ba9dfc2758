//! Waiting for work. Polling alone is correct; wake-ups only make it prompt.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{Role, Server};
use rowcall_connection::pool::{self, Holder};
use rowcall_connection::{Address, Endpoint};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::{Database, ServerRow};

const SHORTEST_POLL: Duration = Duration::from_millis(1);

/// An application's INSERT wakes nobody, so these bound how late a controller sees it. The second
/// applies once the controller has been idle for `IDLE_AFTER`.
const LONGEST_POLL: Duration = Duration::from_millis(20);
const IDLE_POLL: Duration = Duration::from_millis(50);
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// For tasks on PostgreSQL or through a broker, where polling only makes up for lost notifications.
const LONGEST_NOTIFIED_POLL: Duration = Duration::from_millis(250);

/// How long a listener stays disconnected after giving up its connection for other work.
const RECONNECT_DELAY: Duration = Duration::from_secs(60);

/// What a process can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Events, commands or reports for the controller.
    Inputs,
    Tasks,
    /// Outcomes for the broker.
    Outcomes,
}

impl Topic {
    pub(crate) fn channel(self) -> &'static str {
        match self {
            Self::Inputs => "rowcall_inputs",
            Self::Tasks => "rowcall_tasks",
            Self::Outcomes => "rowcall_outcomes",
        }
    }
}

/// Wake-ups inside this process, one for each topic.
#[derive(Clone, Default)]
pub(crate) struct Wakeups {
    senders: Arc<[watch::Sender<()>; 3]>,
    local: Arc<Mutex<LocalWaiters>>,
}

/// What is known of who waits in this process. If it is wrong, somebody waits until the next poll.
#[derive(Default)]
struct LocalWaiters {
    /// The ids under which this process has joined.
    servers: HashSet<Text>,
    /// For each topic, the time until which no other process needs to be notified.
    alone_until: [Option<Instant>; 3],
}

impl Wakeups {
    pub fn wake(&self, topic: Topic) {
        self.senders[topic as usize].send_replace(());
    }

    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.senders[topic as usize].subscribe()
    }

    fn local(&self) -> MutexGuard<'_, LocalWaiters> {
        self.local.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_joined(&self, server: &Server) {
        if !server.is_relayed {
            self.local().servers.insert(server.id.clone());
        }
    }

    /// Whether another process may wait for the topic.
    pub fn needs_notify(&self, topic: Topic) -> bool {
        self.local().alone_until[topic as usize].is_none_or(|until| until <= Instant::now())
    }
}

impl Database {
    /// Notes that this process leads, and that these are the live processes. For the next `period`,
    /// its commits send no `NOTIFY` that only the process itself would act on.
    pub fn note_leading(&self, live: &[ServerRow], period: Duration) {
        let (mut local, until) = (self.wakeups.local(), Instant::now() + period);
        // The relay passes this process's wake-ups on to the servers behind the broker.
        let is_woken = |server: &Server| {
            server.role != Role::TaskServer
                || server.is_relayed
                || local.servers.contains(&server.id)
        };
        let wakes_all = live.iter().all(|row| is_woken(&row.server));
        local.alone_until[Topic::Inputs as usize] = Some(until);
        local.alone_until[Topic::Tasks as usize] = wakes_all.then_some(until);
    }
}

/// Paces a polling loop: quickly after recent work, ever more slowly while there is none.
pub struct Waiter {
    woken: watch::Receiver<()>,
    last_work: Instant,
    longest: Duration,
    listener: Option<JoinHandle<()>>,
}

impl Waiter {
    /// With a `notifier`, the waiter holds a connection that listens to it.
    pub(crate) fn new(topic: Topic, wakeups: &Wakeups, notifier: Option<&Arc<Address>>) -> Self {
        let listener = notifier.map(|server| {
            let close_signal = Arc::new(CloseSignal::default());
            pool::register(&server.login(), Arc::<CloseSignal>::downgrade(&close_signal));
            tokio::spawn(listen(server.clone(), topic, wakeups.clone(), close_signal))
        });
        let is_notified = listener.is_some() && topic == Topic::Tasks;
        let longest = if is_notified { LONGEST_NOTIFIED_POLL } else { LONGEST_POLL };
        Self { woken: wakeups.subscribe(topic), last_work: Instant::now(), longest, listener }
    }

    /// Spawns `listener`, which wakes the waiter and is aborted when the waiter is dropped.
    pub fn woken_by<F>(listener: impl FnOnce(watch::Sender<()>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (wake, woken) = watch::channel(());
        let listener = Some(tokio::spawn(listener(wake)));
        Self { woken, last_work: Instant::now(), longest: LONGEST_NOTIFIED_POLL, listener }
    }

    pub fn found_work(&mut self) {
        self.last_work = Instant::now();
    }

    /// Returns when it is time to poll again, and tells whether it was woken. It is safe to cancel.
    pub async fn wait(&mut self) -> bool {
        let idle = self.last_work.elapsed();
        let longest = if idle > IDLE_AFTER { self.longest.max(IDLE_POLL) } else { self.longest };
        self.wait_at_most((idle / 8).clamp(SHORTEST_POLL, longest)).await
    }

    /// Like [`Waiter::wait`], for a caller that knows when to poll again.
    pub async fn wait_at_most(&mut self, pause: Duration) -> bool {
        let is_woken = tokio::time::timeout(pause, self.woken.changed()).await.is_ok();
        if is_woken {
            self.found_work();
        }
        is_woken
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.listener.iter().for_each(JoinHandle::abort);
    }
}

/// Tells a listener to close its connection, when the database allows none for other work.
#[derive(Default)]
struct CloseSignal(Mutex<Option<oneshot::Sender<()>>>);

impl Holder for CloseSignal {
    fn close_one(&self) -> bool {
        let sender = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        sender.is_some_and(|sender| sender.send(()).is_ok())
    }
}

async fn listen(
    address: Arc<Address>,
    topic: Topic,
    wakeups: Wakeups,
    close_signal: Arc<CloseSignal>,
) {
    loop {
        let (sender, closed) = oneshot::channel();
        *close_signal.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(sender);
        let listening = async {
            let Endpoint::Postgres(server) = address.current() else { return Ok(()) };
            let mut listener = server.listener().await?;
            listener.listen(topic.channel()).await?;
            while listener.try_recv().await?.is_some() {
                wakeups.wake(topic);
            }
            Ok::<_, sqlx::Error>(())
        };
        let pause = tokio::select! {
            // The polling loop meets the same outage, and reports it.
            _ = listening => Duration::from_secs(1),
            _ = closed => RECONNECT_DELAY,
        };
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use rowcall_common::exchange::ServerState;

    use super::*;

    fn row(id: &str, role: Role, is_relayed: bool) -> ServerRow {
        let (name, capacity, lease, catalog, only_event, weightless, undos) = Default::default();
        let id = id.into();
        let server = Server {
            id,
            name,
            role,
            capacity,
            lease,
            catalog,
            only_event,
            weightless,
            is_relayed,
            undos,
        };
        let (host, pid, signs_of_life, start, last_heartbeat) = Default::default();
        ServerRow {
            server,
            host,
            pid,
            state: ServerState::Live,
            signs_of_life,
            start,
            last_heartbeat,
        }
    }

    #[test]
    fn a_leader_notifies_only_if_another_process_waits() {
        let long = Duration::from_secs(3600);
        let database = Database::new("postgres://localhost/unused", long).unwrap();
        let notifies = || [Topic::Inputs, Topic::Tasks].map(|it| database.wakeups.needs_notify(it));
        let live = [
            row("own", Role::TaskServer, false),
            row("standby", Role::Controller, false),
            row("relayed", Role::TaskServer, true),
            row("remote", Role::TaskServer, false),
        ];
        database.wakeups.note_joined(&live[0].server);
        assert_eq!(notifies(), [true, true]);
        database.note_leading(&live[..3], long);
        assert_eq!(notifies(), [false, false]);
        database.note_leading(&live, long);
        assert_eq!(notifies(), [false, true]);
        database.note_leading(&live[..3], Duration::ZERO);
        assert_eq!(notifies(), [true, true]);
    }
}
