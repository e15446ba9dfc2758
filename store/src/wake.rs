//! Waiting for work. Polling alone is correct; wake-ups only make it prompt.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rowcall_connection::pool::{self, Holder};
use rowcall_connection::{Endpoint, Postgres};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::Database;

const SHORTEST_POLL: Duration = Duration::from_millis(1);

/// An application's INSERT wakes nobody, so these bound how late an idle controller sees it: soon
/// after other work, and once it has rested for a while.
const LONGEST_POLL: Duration = Duration::from_millis(20);
const RESTING_POLL: Duration = Duration::from_millis(50);
const REST: Duration = Duration::from_secs(2);

/// For tasks on PostgreSQL or through a broker, where polling only makes up for lost notifications.
const LONGEST_NOTIFIED_POLL: Duration = Duration::from_millis(250);

/// How long a listener stays away after it has given up its connection for other work.
const ABSENCE: Duration = Duration::from_secs(60);

/// What a process can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Events, commands or reports for the controller.
    Inputs,
    /// Ready tasks.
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
pub(crate) struct Wakeups(Arc<[watch::Sender<()>; 3]>);

impl Wakeups {
    pub fn wake(&self, topic: Topic) {
        self.0[topic as usize].send_replace(());
    }
}

/// Paces a polling loop: quickly after recent work, ever more slowly while there is none.
pub struct Waiter {
    woken: watch::Receiver<()>,
    last_work: Instant,
    longest: Duration,
    listener: Option<JoinHandle<()>>,
}

impl Database {
    /// The wake-ups that this process gives itself.
    pub fn wakeups(&self, topic: Topic) -> watch::Receiver<()> {
        self.wakeups.0[topic as usize].subscribe()
    }

    /// On PostgreSQL, the waiter holds a connection that listens.
    pub fn waiter(&self, topic: Topic) -> Waiter {
        let listener = match &*self.endpoint {
            Endpoint::Postgres(servers) if !servers.is_pooled() => {
                let dismissal = Arc::new(Dismissal::default());
                pool::register(&self.endpoint.login(), Arc::<Dismissal>::downgrade(&dismissal));
                Some(tokio::spawn(listen(servers.clone(), topic, self.wakeups.clone(), dismissal)))
            }
            _ => None,
        };
        let notified = listener.is_some() && topic == Topic::Tasks;
        Waiter {
            woken: self.wakeups(topic),
            last_work: Instant::now(),
            longest: if notified { LONGEST_NOTIFIED_POLL } else { LONGEST_POLL },
            listener,
        }
    }
}

impl Waiter {
    /// One that a task of the caller's wakes, which ends with it.
    pub fn woken_by<F>(listener: impl FnOnce(watch::Sender<()>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (wake, woken) = watch::channel(());
        let listener = Some(tokio::spawn(listener(wake)));
        Self { woken, last_work: Instant::now(), longest: LONGEST_NOTIFIED_POLL, listener }
    }

    /// Call it when a poll has found work.
    pub fn found_work(&mut self) {
        self.last_work = Instant::now();
    }

    /// Returns when it is time to poll again, and tells whether it was woken. It is safe to cancel.
    pub async fn wait(&mut self) -> bool {
        let idle = self.last_work.elapsed();
        let longest = if idle > REST { self.longest.max(RESTING_POLL) } else { self.longest };
        let pause = (idle / 8).clamp(SHORTEST_POLL, longest);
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
struct Dismissal(Mutex<Option<oneshot::Sender<()>>>);

impl Holder for Dismissal {
    fn close_one(&self) -> bool {
        let sender = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        sender.is_some_and(|sender| sender.send(()).is_ok())
    }
}

async fn listen(servers: Postgres, topic: Topic, wakeups: Wakeups, dismissal: Arc<Dismissal>) {
    loop {
        let (sender, dismissed) = oneshot::channel();
        *dismissal.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(sender);
        let listening = async {
            let mut listener = servers.listener().await?;
            listener.listen(topic.channel()).await?;
            while listener.try_recv().await?.is_some() {
                wakeups.wake(topic);
            }
            Ok::<_, sqlx::Error>(())
        };
        let pause = tokio::select! {
            // The polling loop meets the same outage, and reports it.
            _ = listening => Duration::from_secs(1),
            _ = dismissed => ABSENCE,
        };
        tokio::time::sleep(pause).await;
    }
}
