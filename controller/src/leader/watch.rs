//! A controller's heartbeat, and its watch over everyone else's.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use rowcall_common::exchange::{Heartbeat, Server};
use rowcall_store::{Database, Relaying, Result, Store};
use rustc_hash::FxHashMap;

use super::Trouble;

const LONGEST_PERIOD: Duration = Duration::from_millis(500);

/// How the controller stands to task servers whose calls come through a broker.
pub(super) enum Relayed {
    Heard(Relaying),
    /// It has no broker, so while it leads, nobody serves them.
    Unheard(Relaying),
}

impl Relayed {
    /// An outage of the broker is not the death of every server behind it.
    fn silence_counts(&self, lease: Duration) -> bool {
        match self {
            Self::Heard(relaying) => relaying.hears_within(lease / 3),
            Self::Unheard(relaying) => relaying.leads(),
        }
    }
}

struct Watch {
    store: Store,
    relayed: Relayed,
    own: Server,
    /// Each other process's count of heartbeats, and since when it has been so.
    seen: FxHashMap<Text, (i64, Instant)>,
    last_round: Instant,
}

pub(super) async fn watch(database: Database, own: Server, relayed: Relayed) {
    let lease = database.lease();
    let store = database.store().with_patience(lease);
    let mut watch =
        Watch { store, relayed, own, seen: FxHashMap::default(), last_round: Instant::now() };
    let mut trouble = Trouble::default();
    loop {
        tokio::time::sleep((lease / 20).min(LONGEST_PERIOD)).await;
        match watch.round().await {
            Ok(()) => trouble.clear("the controller's heartbeat is back"),
            Err(error) => {
                trouble.note("the controller cannot write its heartbeat", &error);
                watch.seen.clear();
            }
        }
    }
}

impl Watch {
    async fn round(&mut self) -> Result<()> {
        if self.store.heartbeat(&self.own.id, &Heartbeat::default()).await?.is_err() {
            // A controller holds no claims, so it may simply come back.
            self.store.rejoin(&self.own).await?;
        }
        let servers = self.store.live_servers().await?;
        // What held this process up may have held up the others: their silence proves nothing.
        if self.last_round.elapsed() > self.own.lease / 3 {
            self.seen.clear();
        }
        self.last_round = Instant::now();
        self.seen.retain(|id, _| servers.iter().any(|row| row.server.id == *id));
        // Stalls below a third of the own lease go unnoticed, so no shorter lease can count.
        for row in servers.iter().filter(|row| row.server.id != self.own.id) {
            let fresh = (row.signs_of_life, self.last_round);
            let seen = self.seen.entry(row.server.id.clone()).or_insert(fresh);
            let is_excused = row.server.is_relayed && !self.relayed.silence_counts(self.own.lease);
            if seen.0 != row.signs_of_life || is_excused {
                *seen = fresh;
            } else if self.last_round - seen.1 >= row.server.lease.max(self.own.lease)
                && let Some(tasks) = self.store.declare_lost(row).await?
            {
                let Server { name, role, .. } = &row.server;
                tracing::warn!(?name, %role, tasks, "a process has stopped answering, and counts as lost");
            }
        }
        self.store.write_tally().await;
        self.store.revoke_orphaned_claims().await
    }
}
