//! A controller process. It monitors the other processes' heartbeats, and leads whenever it can
//! take the lease.

mod commands;
mod committer;
mod election;
mod event_poller;
mod heartbeat;
mod periodic;
mod recovery;
mod retention;
mod searches;
mod tick_loop;
mod wake_throttle;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{Role, Server};
use rowcall_common::retry::{Backoff, Outage};
use rowcall_store::{BackgroundRuntime, Database, Error, RelayState, Result, Topic, new_server_id};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use election::Election;
use tick_loop::Leader;

/// A leader that takes over this soon after an error suspects that a locked row caused it.
const RECENT_ERROR: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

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
    /// Whether this is a temporary leader, which leads only while no controller does. It takes only
    /// the events that live task servers name as their `only_event`, and runs no schedules or
    /// alerts.
    pub is_temporary: bool,
    /// What job XML knows as `systemProperties`.
    pub system_properties: rowcall_common::Params,
    /// The state that it shares with its relay to the broker, if it has one.
    pub relaying: Option<RelayState>,
    /// Whether the ends of events are kept for the broker.
    pub publishes: bool,
    /// What this host's task files declare about undoing loads, in case no task server runs.
    pub local_undos: rowcall_common::load::Undos,
}

/// Runs a controller until `shutdown`. Once it has started, it outlasts every database error.
///
/// Any tokio runtime can poll it. Its tasks and threads end when it returns or is dropped.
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
        undos: Default::default(),
        is_relayed: false,
    };
    database.store().join(&server).await?;
    let mut background = JoinSet::new();
    let relaying = options.relaying.clone().unwrap_or_default();
    let has_broker = options.relaying.is_some();
    background.spawn(heartbeat::monitor(
        database.clone(),
        server.clone(),
        relaying.clone(),
        has_broker,
    ));
    if let Some(retention) = options.retention.filter(|_| !options.is_temporary) {
        background.spawn(retention::enforce(
            database.clone(),
            retention,
            options.alerts_map.is_some(),
        ));
    }
    // A dedicated thread keeps the runs in one allocator heap and one core's cache.
    let thread = BackgroundRuntime::start("rowcall-leader", Some(1), 0);
    let leading = lead_when_elected(
        database.clone(),
        server.id.clone(),
        options,
        relaying.clone(),
        shutdown,
        Handle::current(),
    );
    if let Err(error) = thread.handle.spawn(leading).await {
        std::panic::resume_unwind(error.into_panic());
    }
    relaying.set_leader(None);
    thread.stop().await;
    background.shutdown().await;
    let mut store = database.store().with_timeout(database.lease().min(Duration::from_secs(2)));
    // If the database is down, the lease and the row expire by themselves.
    if store.release_lease(&server.id).await.is_ok() {
        store.write_counters().await;
        let _ = store.leave(&server.id).await;
    }
    Ok(())
}

async fn lead_when_elected(
    database: Database,
    id: Text,
    options: Options,
    relaying: RelayState,
    shutdown: CancellationToken,
    runtime: Handle,
) {
    // The leader has its own clock, so that no heartbeat adjusts it in the middle of a tick.
    let mut store = database.clone().with_own_clock().store();
    let mut election = Election::new(id.clone(), options.is_temporary);
    let mut waiter = database.waiter(Topic::Inputs);
    let mut outage = Outage::of("leading as the controller");
    let mut backoff = Backoff::up_to(LONGEST_BACKOFF.min(database.lease() / 10));
    let mut last_error = None::<Instant>;
    while !shutdown.is_cancelled() {
        let attempt = async {
            let elected = shutdown.run_until_cancelled(election.poll(&mut store)).await;
            let leads = matches!(elected, Some(Ok(Some(_)))) && !options.is_temporary;
            relaying.set_leader(leads.then_some(&id));
            let Some(term) = elected.transpose()?.flatten() else { return Ok(()) };
            store.read_clock().await?;
            let follows_error = last_error.is_some_and(|at| at.elapsed() < RECENT_ERROR);
            let mut leader =
                Leader::take_over(&mut store, term, &options, follows_error, &runtime).await?;
            let on_success = || {
                outage.succeeded();
                backoff.reset();
            };
            leader.lead(&mut waiter, &shutdown, on_success).await
        };
        match attempt.await {
            Ok(()) => {}
            Err(Error::Deposed) if options.is_temporary => {}
            Err(error @ Error::Deposed) => tracing::warn!("{error}; standing by"),
            Err(error) => {
                outage.failed(&error);
                last_error = Some(Instant::now());
                election.reset();
                shutdown.run_until_cancelled(tokio::time::sleep(backoff.pause())).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    /// Only Linux lists a process's threads as files. Elsewhere this finds none.
    fn has_leader_thread() -> bool {
        let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let mut names = threads.flat_map(|it| std::fs::read_to_string(it.path().join("comm")));
        names.any(|name| name.trim() == "rowcall-leader")
    }

    async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let start = Instant::now();
        while !holds().await {
            assert!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    #[test]
    fn a_single_threaded_runtime_can_start_and_end_a_controller() {
        let folder = std::env::temp_dir().join(format!("rowcall-{}", uuid::Uuid::new_v4()));
        std::fs::create_dir(&folder).unwrap();
        let url = format!("sqlite:{}", folder.join("queue.db").display());
        let options = Options {
            name: "embedded".into(),
            capacity: 1,
            log_tasks: false,
            retention: Some(Duration::from_secs(60)),
            alerts_map: None,
            is_temporary: false,
            system_properties: Default::default(),
            relaying: None,
            publishes: false,
            local_undos: Default::default(),
        };
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let database = Database::new(&url, Duration::from_secs(10)).unwrap();
            database.migrate().await.unwrap();
            let mut store = database.store();
            for is_aborted in [false, true] {
                let shutdown = CancellationToken::new();
                let task = tokio::spawn(serve(database.clone(), options.clone(), shutdown.clone()));
                until("it leads", async || store.lease().await.unwrap().holder.is_some()).await;
                if is_aborted {
                    task.abort();
                } else {
                    shutdown.cancel();
                    task.await.unwrap().unwrap();
                    assert_eq!(store.lease().await.unwrap().holder, None);
                }
                let has_ended = || runtime.metrics().num_alive_tasks() == 0 && !has_leader_thread();
                until("its tasks and threads have ended", async || has_ended()).await;
            }
        });
        std::fs::remove_dir_all(folder).unwrap();
    }
}
