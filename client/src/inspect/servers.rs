//! The controllers and task servers, with their load.

use std::collections::BTreeSet;

use rowcall_common::exchange::ServerState;
use rowcall_common::{Text, Timestamp, pool};
use rowcall_store::{Result, ServerRow, Store};

use crate::json::{Server, Time};

pub fn is_alive(row: &ServerRow, now: Timestamp) -> bool {
    row.state != ServerState::Lost && now - row.last_heartbeat <= row.server.lease
}

/// Lists all processes, oldest first. A task server's login may not read the lease, so
/// the leader is found only if `with_leader` is set.
pub async fn servers(store: &mut Store, with_leader: bool) -> Result<Vec<Server>> {
    let leader = if with_leader { store.lease().await?.holder } else { None };
    let now = store.read_clock().await?;
    let (rows, claims) = (store.all_servers().await?, store.claims().await?);
    let now = store.heartbeat_time(&rows, now).await?;
    let view = |row: ServerRow| {
        let own = claims.iter().filter(|claim| claim.serverid == row.server.id);
        let weights = own.flat_map(|claim| &claim.tasks).map(|task| u64::from(task.work.weight));
        let (is_alive, is_lost) = (is_alive(&row, now), row.state == ServerState::Lost);
        let pools = row.server.catalog.keys().filter_map(|it| pool::split(it).1);
        let pools: BTreeSet<_> = pools.map(Text::from).collect();
        Server {
            name: row.server.name,
            role: row.server.role.as_str(),
            // Only a controller declares a process lost, and there may be none.
            state: if is_alive || is_lost { row.state.as_str() } else { "SILENT" },
            leader: !is_lost && leader.as_ref() == Some(&row.server.id),
            host: row.host,
            pid: row.pid,
            capacity: row.server.capacity,
            load: weights.clone().sum(),
            running: weights.count(),
            only_event: row.server.only_event,
            relayed: row.server.is_relayed,
            tasks: row
                .server
                .catalog
                .into_keys()
                .filter(|it| pool::split(it).1.is_none())
                .collect(),
            pools: pools.into_iter().collect(),
            starttime: Time(row.start),
            heartbeat: Time(row.last_heartbeat),
        }
    };
    Ok(rows.into_iter().map(view).collect())
}
