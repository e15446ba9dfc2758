//! The controllers and task servers, with their load.

use rowcall_common::exchange::ServerState;
use rowcall_common::{Text, Timestamp};
use rowcall_store::{Result, ServerRow, Store};

pub struct ServerView {
    pub row: ServerRow,
    /// The row's state, or `SILENT`: only a controller declares a process lost, and there may be none.
    pub state: &'static str,
    pub is_alive: bool,
    pub leads: bool,
    /// The tasks that it runs, and the sum of their weights.
    pub running: usize,
    pub load: u64,
}

pub fn is_alive(row: &ServerRow, now: Timestamp) -> bool {
    row.state != ServerState::Lost && now - row.last_heartbeat <= row.server.lease
}

/// All processes, oldest first. `leader` is the lease's holder.
pub async fn servers(store: &mut Store, leader: Option<Text>) -> Result<Vec<ServerView>> {
    let now = store.read_clock().await?;
    let (rows, claims) = (store.all_servers().await?, store.claims().await?);
    let view = |row: ServerRow| {
        let own = claims.iter().filter(|claim| claim.serverid == row.server.id);
        let weights = own.flat_map(|claim| &claim.tasks).map(|task| u64::from(task.work.weight));
        let (is_alive, is_lost) = (is_alive(&row, now), row.state == ServerState::Lost);
        ServerView {
            state: if is_alive || is_lost { row.state.as_str() } else { "SILENT" },
            is_alive,
            leads: !is_lost && leader.as_ref() == Some(&row.server.id),
            running: weights.clone().count(),
            load: weights.sum(),
            row,
        }
    };
    Ok(rows.into_iter().map(view).collect())
}
