//! A controller process: it watches the others, stands by, and leads when the lease is free.

mod crowd;
mod duties;
mod election;
mod intake;
mod recovery;
mod retention;
mod term;
mod watch;
mod writer;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{Role, Server};
use rowcall_store::{Database, Error, Relaying, Result, Threads, Topic, new_server_id};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use election::Election;
use term::Leader;
use watch::Relayed;

/// How a controller behaves.
#[derive(Clone, Debug)]
pub struct Options {
    pub name: Text,
    /// The sum of the weights of the events that run at once.
    pub capacity: u32,
    /// Whether successful attempts are logged.
    pub log_tasks: bool,
    /// Completed and abandoned events are purged this long after their end.
    pub retention: Option<Duration>,
    /// The map that alerts run.
    pub alerts_map: Option<Text>,
    /// A guest leads only while no controller does. It takes only the events that live task
    /// servers name as their `only_event`, and leaves schedules and alerts to a controller.
    pub guest: bool,
    /// What job XML knows as `systemProperties`.
    pub system_properties: rowcall_common::Params,
    /// Shared with its relay to the broker, if it has one.
    pub relaying: Option<Relaying>,
    /// Whether the ends of events are kept for the broker.
    pub publishes: bool,
}

/// Runs a controller until `shutdown`. Once it has started, it outlasts every database error.
pub async fn serve(
    database: Database,
    options: Options,
    shutdown: CancellationToken,
) -> Result<()> {
    let server = Server {
        id: new_server_id(),
        name: options.name.clone(),
        role: Role::Controller,
        capacity: options.capacity,
        lease: database.lease(),
        catalog: BTreeMap::new(),
        only_event: None,
        weightless: Default::default(),
        is_relayed: false,
    };
    database.store().join(&server).await?;
    let mut duties = JoinSet::new();
    let relaying = options.relaying.clone().unwrap_or_default();
    let relayed = match &options.relaying {
        Some(relaying) => Relayed::Heard(relaying.clone()),
        None => Relayed::Unheard(relaying.clone()),
    };
    duties.spawn(watch::watch(database.clone(), server.clone(), relayed));
    if let Some(retention) = options.retention.filter(|_| !options.guest) {
        duties.spawn(retention::enforce(database.clone(), retention, options.alerts_map.is_some()));
    }
    // A thread of its own keeps the runs in one heap and one core's cache.
    let thread = Threads::start("rowcall-leader", Some(1), 0);
    let leading =
        keep_standing(database.clone(), server.id.clone(), options, relaying.clone(), shutdown);
    if let Err(error) = thread.handle.spawn(leading).await {
        std::panic::resume_unwind(error.into_panic());
    }
    relaying.set_leader(None);
    duties.shutdown().await;
    let mut store = database.store().with_patience(database.lease().min(Duration::from_secs(2)));
    // Should the database be away, the lease and the row expire by themselves.
    if store.release_lease(&server.id).await.is_ok() {
        store.write_tally().await;
        let _ = store.leave(&server.id).await;
    }
    Ok(())
}

/// Leads whenever the lease can be had.
async fn keep_standing(
    database: Database,
    id: Text,
    options: Options,
    relaying: Relaying,
    shutdown: CancellationToken,
) {
    // No heartbeat may step the leader's clock in the middle of a tick.
    let mut store = database.clone().with_own_clock().store();
    let mut election = Election::new(id.clone(), options.guest);
    let mut waiter = database.waiter(Topic::Inputs);
    let mut trouble = Trouble::default();
    while !shutdown.is_cancelled() {
        let attempt = async {
            let stood = shutdown.run_until_cancelled(election.stand(&mut store)).await;
            let leads = matches!(stood, Some(Ok(Some(_)))) && !options.guest;
            relaying.set_leader(leads.then_some(&id));
            let Some(term) = stood.transpose()?.flatten() else { return Ok(()) };
            store.read_clock().await?;
            let mut leader =
                Leader::rebuild(&mut store, term, &options, trouble.is_recent()).await?;
            leader.lead(&mut waiter, &mut trouble, &shutdown).await
        };
        match attempt.await {
            Ok(()) => {}
            Err(Error::Deposed) if options.guest => {}
            Err(error @ Error::Deposed) => tracing::warn!("{error}; standing by"),
            Err(error) => {
                let pause =
                    trouble.note("the controller cannot work", &error).min(database.lease() / 10);
                election.forget();
                shutdown.run_until_cancelled(tokio::time::sleep(pause)).await;
            }
        }
    }
}

/// A spell of errors, told at its start, now and then, and at its end.
#[derive(Default)]
struct Trouble {
    errors: u32,
    told: Option<(Instant, String)>,
    last: Option<Instant>,
}

impl Trouble {
    const RETELL: Duration = Duration::from_secs(30);

    /// Returns how long to pause before the next try.
    fn note(&mut self, what: &str, error: &Error) -> Duration {
        let cause = error.to_string();
        if self
            .told
            .as_ref()
            .is_none_or(|(when, told)| when.elapsed() > Self::RETELL || *told != cause)
        {
            tracing::error!("{what}, and keeps trying: {cause}");
            self.told = Some((Instant::now(), cause));
        }
        self.errors += 1;
        self.last = Some(Instant::now());
        Duration::from_millis(5 << self.errors.min(10))
    }

    fn clear(&mut self, what: &str) {
        if self.told.take().is_some() {
            tracing::info!("{what}");
        }
        self.errors = 0;
    }

    fn is_recent(&self) -> bool {
        self.last.is_some_and(|last| last.elapsed() < Self::RETELL)
    }
}
