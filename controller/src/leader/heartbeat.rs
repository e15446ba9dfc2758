//! Writes the controller's heartbeat, and declares processes lost whose heartbeats have stopped.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{Heartbeat, Server};
use rowcall_common::retry::Outage;
use rowcall_store::{Database, RelayState, Result, Store};
use rustc_hash::FxHashMap;

const LONGEST_PERIOD: Duration = Duration::from_millis(500);

struct Monitor {
    store: Store,
    own: Server,
    /// Each other process's count of heartbeats, and since when it has been unchanged.
    seen: FxHashMap<Text, (i64, Instant)>,
    last_round: Instant,
}

pub(super) async fn monitor(database: Database, own: Server, relay: RelayState, has_broker: bool) {
    let lease = database.lease();
    let store = database.store().with_timeout(lease);
    let mut monitor = Monitor { store, own, seen: Default::default(), last_round: Instant::now() };
    let mut outage = Outage::of("the controller's heartbeat");
    // A server behind the broker is declared lost only while the leader's own probes show that the
    // broker works. If the leader has no broker, nothing serves that server, so it is lost too.
    let may_lose_relayed =
        || if has_broker { relay.probe_returned_within(lease / 3) } else { relay.leads() };
    loop {
        tokio::time::sleep((lease / 20).min(LONGEST_PERIOD)).await;
        match monitor.round(may_lose_relayed).await {
            Ok(()) => outage.succeeded(),
            Err(error) => {
                outage.failed(&error);
                monitor.seen.clear();
            }
        }
    }
}

impl Monitor {
    async fn round(&mut self, may_lose_relayed: impl Fn() -> bool) -> Result<()> {
        if self.store.heartbeat(&self.own.id, &Heartbeat::default()).await?.is_err() {
            // A controller that was declared lost holds no claims, so it can simply join again.
            self.store.rejoin(&self.own).await?;
        }
        let servers = self.store.live_servers().await?;
        // Whatever stalled this process may have stalled the others, so start counting again.
        if self.last_round.elapsed() > self.own.lease / 3 {
            self.seen.clear();
        }
        self.last_round = Instant::now();
        self.seen.retain(|id, _| servers.iter().any(|row| row.server.id == *id));
        // Stalls below a third of this lease go unnoticed, so a shorter lease counts as this one.
        for row in servers.iter().filter(|row| row.server.id != self.own.id) {
            let fresh = (row.signs_of_life, self.last_round);
            let seen = self.seen.entry(row.server.id.clone()).or_insert(fresh);
            let is_excused = row.server.is_relayed && !may_lose_relayed();
            if seen.0 != row.signs_of_life || is_excused {
                *seen = fresh;
            } else if self.last_round - seen.1 >= row.server.lease.max(self.own.lease)
                && let Some(tasks) = self.store.declare_lost(row).await?
            {
                let Server { name, role, .. } = &row.server;
                tracing::warn!(?name, %role, tasks, "a process has stopped answering, and counts as lost");
            }
        }
        self.store.write_counters().await;
        self.store.revoke_orphaned_claims().await
    }
}
