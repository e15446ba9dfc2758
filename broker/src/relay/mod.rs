//! The controller's end. While it leads, it makes task servers' calls, takes events and publishes
//! outcomes.
//!
//! It sends itself *beacons* the way that calls come. They prove that a silent task server could
//! have been heard, and they show up a controller of another database that uses the same names.

mod lines;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_store::backoff::{Backoff, Outage};
use rowcall_store::{Database, Error, Relaying, Result, Threads, Topic};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep};
use tokio_util::sync::CancellationToken;

use crate::parcel::{ALL_LINES, WAITERS};
use crate::stomp::{Connection, Failure, Frame, Sender};
use crate::{Broker, events, fault, outcomes};
use lines::Lines;

const BEACONS_PER_LEASE: u32 = 20;

/// How long a newcomer listens for another relay before it serves.
const LISTENING: Duration = Duration::from_millis(50);

/// The `news` of a relay that listens, and of one that serves.
const NEW: &str = "new";
const SERVING: &str = "serving";

/// A relay that has not begun.
pub struct Relay {
    broker: Broker,
    database: Database,
    relaying: Relaying,
    has_served: bool,
    /// Attempts in a row that have ended at a stranger's beacon.
    clashes: u32,
    outage: Outage,
}

impl Relay {
    /// A broker that is away holds no controller up, since others may do without it.
    ///
    /// # Errors
    /// The broker refuses the login, or its certificate is not to be trusted.
    pub async fn new(broker: Broker, database: Database, relaying: Relaying) -> Result<Self> {
        let mut outage = Outage::of("the relay to the broker");
        match Connection::open(&broker).await {
            Ok(_) => {}
            Err(Failure { error, is_refusal: true }) => return Err(error),
            Err(Failure { error, .. }) => outage.failed(&error),
        }
        Ok(Self { broker, database, relaying, has_served: false, clashes: 0, outage })
    }

    /// Serves until `shutdown`, on a thread that no tick holds up.
    ///
    /// # Errors
    /// Another database's controller had the prefix first.
    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let thread = Threads::start("rowcall-relay", Some(1), 0);
        match shutdown.run_until_cancelled(thread.handle.spawn(self.keep_serving())).await {
            Some(ended) => {
                Err(ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
            }
            None => Ok(()),
        }
    }

    async fn keep_serving(mut self) -> Error {
        let (relaying, mut backoff) =
            (self.relaying.clone(), Backoff::up_to(self.broker.lease / 10));
        loop {
            let id = relaying.until_it_leads().await;
            let clashes = self.clashes;
            let failure = tokio::select! {
                Err(error) = self.serve(&id, &mut backoff) => Some(error),
                () = relaying.until_it_follows() => None,
            };
            relaying.set_proven(None);
            match failure {
                // One beacon may be the last of a controller that has just left.
                Some(error) if self.clashes > clashes.max(1) && !self.has_served => return error,
                Some(error) => self.outage.failed(&error),
                None => {}
            }
            sleep(backoff.pause()).await;
        }
    }

    async fn serve(&mut self, id: &str, backoff: &mut Backoff) -> Result<Infallible> {
        let (broker, began) = (self.broker.clone(), Instant::now());
        let site = self.database.store().site().await?.to_string();
        let mut connection = Connection::open(&broker).await?;
        let (calls, sender) = (broker.calls(), connection.sender.clone());
        let beacon = async |news| {
            let sent = began.elapsed().as_micros().to_string();
            let headers =
                [("destination", &*calls), ("relay", id), ("news", news), ("call", &sent)];
            sender.send("SEND", &headers, &[]).await;
        };
        connection.subscribe(&calls, &[]).await;
        beacon(NEW).await;
        let mut friends = HashSet::from([Text::from(id)]);
        let mut listening = std::pin::pin!(sleep(LISTENING));
        loop {
            tokio::select! {
                frame = connection.next() => self.refuse_stranger(&frame?, &mut friends).await?,
                () = &mut listening => break,
            }
        }

        let mut lines = Lines::new(self.database.clone(), sender.clone(), broker.answers(), site);
        let mut duties = JoinSet::new();
        let mut beacons = tokio::time::interval(broker.lease / BEACONS_PER_LEASE);
        beacons.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard = Instant::now();
        loop {
            let frame = tokio::select! {
                biased;
                _ = beacons.tick() => {
                    if heard.elapsed() > broker.lease {
                        return Err(fault("the broker delivers nothing"));
                    }
                    lines.close_idle();
                    beacon(SERVING).await;
                    continue;
                }
                frame = connection.next() => frame?,
            };
            self.refuse_stranger(&frame, &mut friends).await?;
            match (frame.header("relay"), frame.header("news")) {
                ("", _) if duties.is_empty() => {}
                ("", _) => lines.take(frame),
                (relay, SERVING) if relay == id => {
                    let sent = Duration::from_micros(frame.header("call").parse().unwrap_or(0));
                    heard = Instant::now();
                    self.relaying.set_proven(began.checked_add(sent));
                    if duties.is_empty() {
                        self.begin(&mut duties, &sender).await;
                    } else {
                        // Only now, since a broker tells late that it denies what was sent.
                        backoff.reset();
                        self.outage.succeeded();
                    }
                }
                (_, NEW) => beacon(SERVING).await,
                _ => {}
            }
        }
    }

    async fn begin(&mut self, duties: &mut JoinSet<()>, sender: &Sender) {
        let Self { broker, database, .. } = self;
        duties.spawn(pass_on_wakeups(database.clone(), sender.clone(), broker.answers()));
        duties.spawn(events::take(broker.clone(), database.store()));
        if let Some(destination) = broker.outcomes.clone() {
            duties.spawn(outcomes::publish(broker.clone(), database.store(), destination));
        }
        sender.send("SEND", &[("destination", &broker.answers()), ("line", ALL_LINES)], &[]).await;
        self.clashes = 0;
        if !std::mem::replace(&mut self.has_served, true) {
            tracing::info!(prefix = self.broker.prefix, "relaying through the broker");
        }
    }

    /// Two databases that both answered a task server would mix up its claims and reports.
    async fn refuse_stranger(&mut self, frame: &Frame, friends: &mut HashSet<Text>) -> Result<()> {
        let relay = frame.header("relay");
        if frame.header("news") != SERVING || friends.contains(relay) {
            return Ok(());
        }
        let servers = self.database.store().all_servers().await?;
        friends.extend(servers.into_iter().map(|row| row.server.id));
        if friends.contains(relay) {
            return Ok(());
        }
        self.clashes += 1;
        Err(fault(format!(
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
