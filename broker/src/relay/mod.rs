//! The controller's end. While it leads, it makes task servers' calls, takes events and publishes
//! outcomes.
//!
//! The relay sends itself *loopback probes* on the topic of calls. They prove that the calls of a
//! silent task server would have arrived, and they reveal a controller of another database that
//! uses the same prefix.

mod channels;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::retry::{Backoff, Outage};
use rowcall_store::{BackgroundRuntime, Database, Error, RelayState, Result, Topic};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep};
use tokio_util::sync::CancellationToken;

use crate::multipart::{ALL_CHANNELS, WAITERS};
use crate::stomp::{Connection, Frame, OpenError, Sender};
use crate::{Broker, broker_error, events, outcomes};
use channels::{Channels, ReplyTo};

const PROBES_PER_LEASE: u32 = 20;

/// How long a new relay listens for another before it serves.
const LISTEN_FIRST: Duration = Duration::from_millis(50);

/// The header `news` in the probes of a relay that still listens, and of one that serves.
const NEW: &str = "new";
const SERVING: &str = "serving";

pub struct Relay {
    broker: Broker,
    database: Database,
    state: RelayState,
    has_served: bool,
    /// How many attempts in a row have ended at a probe from another database's relay.
    conflicts: u32,
    outage: Outage,
}

impl Relay {
    /// An unreachable broker is no error here, since other task servers may not need it.
    ///
    /// # Errors
    /// The broker refuses the login, or its certificate is not to be trusted.
    pub async fn new(broker: Broker, database: Database, state: RelayState) -> Result<Self> {
        let mut outage = Outage::of("the relay to the broker");
        match Connection::open(&broker).await {
            Ok(_) => {}
            Err(OpenError { error, is_refusal: true }) => return Err(error),
            Err(OpenError { error, .. }) => outage.failed(&error),
        }
        Ok(Self { broker, database, state, has_served: false, conflicts: 0, outage })
    }

    /// Serves until `shutdown`, on a thread that no tick holds up.
    ///
    /// # Errors
    /// Another database's controller had the prefix first.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let thread = BackgroundRuntime::start("rowcall-relay", Some(1), 0);
        match shutdown.run_until_cancelled(thread.handle.spawn(self.keep_serving())).await {
            Some(ended) => {
                Err(ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
            }
            None => Ok(()),
        }
    }

    async fn keep_serving(mut self) -> Error {
        let state = self.state.clone();
        let mut backoff = Backoff::up_to(self.broker.lease / 10);
        loop {
            let id = state.until_leader().await;
            let conflicts = self.conflicts;
            let failure = tokio::select! {
                Err(error) = self.serve(&id, &mut backoff) => Some(error),
                () = state.until_standby() => None,
            };
            state.set_last_probe(None);
            match failure {
                // One probe may be the last of a controller that has just left.
                Some(error) if self.conflicts > conflicts.max(1) && !self.has_served => {
                    return error;
                }
                Some(error) => self.outage.failed(&error),
                None => {}
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn serve(&mut self, id: &str, backoff: &mut Backoff) -> Result<Infallible> {
        let (broker, began) = (self.broker.clone(), Instant::now());
        let site = self.database.store().database_id().await?.to_string();
        let mut connection = Connection::open(&broker).await?;
        let (calls, sender) = (broker.calls(), connection.sender.clone());
        let probe = async |news| {
            let sent = began.elapsed().as_micros().to_string();
            let headers =
                [("destination", &*calls), ("relay", id), ("news", news), ("call", &sent)];
            sender.send("SEND", &headers, &[]).await;
        };
        connection.subscribe(&calls, &[]).await;
        probe(NEW).await;
        let mut known_ids = HashSet::from([Text::from(id)]);
        let mut listening = std::pin::pin!(sleep(LISTEN_FIRST));
        loop {
            tokio::select! {
                frame = connection.next() => self.check_same_database(&frame?, &mut known_ids).await?,
                () = &mut listening => break,
            }
        }

        let reply_to = ReplyTo { sender: sender.clone(), topic: broker.answers(), site };
        let mut channels = Channels::new(self.database.clone(), reply_to);
        let mut workers = JoinSet::new();
        let mut probes = tokio::time::interval(broker.lease / PROBES_PER_LEASE);
        probes.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_probe = Instant::now();
        loop {
            let frame = tokio::select! {
                biased;
                _ = probes.tick() => {
                    if last_probe.elapsed() > broker.lease {
                        return Err(broker_error("the broker delivers nothing"));
                    }
                    channels.close_idle();
                    probe(SERVING).await;
                    continue;
                }
                frame = connection.next() => frame?,
            };
            self.check_same_database(&frame, &mut known_ids).await?;
            match (frame.header("relay"), frame.header("news")) {
                ("", _) if workers.is_empty() => {}
                ("", _) => channels.take(frame),
                (relay, SERVING) if relay == id => {
                    let sent = Duration::from_micros(frame.header("call").parse().unwrap_or(0));
                    last_probe = Instant::now();
                    self.state.set_last_probe(began.checked_add(sent));
                    if workers.is_empty() {
                        self.begin(&mut workers, &sender).await;
                    } else {
                        // Only now, since a broker tells late that it denies what was sent.
                        backoff.reset();
                        self.outage.succeeded();
                    }
                }
                (_, NEW) => probe(SERVING).await,
                _ => {}
            }
        }
    }

    async fn begin(&mut self, workers: &mut JoinSet<()>, sender: &Sender) {
        let Self { broker, database, .. } = self;
        workers.spawn(pass_on_wakeups(database.clone(), sender.clone(), broker.answers()));
        workers.spawn(events::take(broker.clone(), database.store()));
        if let Some(destination) = broker.outcomes.clone() {
            workers.spawn(outcomes::publish(broker.clone(), database.store(), destination));
        }
        sender
            .send("SEND", &[("destination", &broker.answers()), ("line", ALL_CHANNELS)], &[])
            .await;
        self.conflicts = 0;
        if !std::mem::replace(&mut self.has_served, true) {
            tracing::info!(prefix = self.broker.prefix, "relaying through the broker");
        }
    }

    /// Two databases that both answered a task server would mix up its claims and reports.
    async fn check_same_database(
        &mut self,
        frame: &Frame,
        known_ids: &mut HashSet<Text>,
    ) -> Result<()> {
        let relay = frame.header("relay");
        if frame.header("news") != SERVING || known_ids.contains(relay) {
            return Ok(());
        }
        let servers = self.database.store().all_servers().await?;
        known_ids.extend(servers.into_iter().map(|row| row.server.id));
        if known_ids.contains(relay) {
            return Ok(());
        }
        self.conflicts += 1;
        Err(broker_error(format!(
            "a controller of another database uses the prefix '{}' on this broker; \
             give each database its own broker.prefix",
            self.broker.prefix
        )))
    }
}

async fn pass_on_wakeups(database: Database, sender: Sender, answers: String) {
    let mut wakeups = database.wakeups(Topic::Tasks);
    while wakeups.changed().await.is_ok() {
        sender.send("SEND", &[("destination", &answers), ("line", WAITERS)], &[]).await;
    }
}
