//! `bt_servers`: processes join, send heartbeats, and leave or are declared lost.

use rowcall_common::exchange::{Heartbeat, HeartbeatReply, Revoked, Server, ServerState};
use rowcall_common::progress::TaskProgress;
use rowcall_common::task::{Effect, Outcome, Report, Signal, Task};
use rowcall_common::{RunId, Text, Timestamp};

use crate::packing::unpack;
use crate::sql::{Existing, Row, Table, args, table};
use crate::{Result, Store, Topic};

const TABLE: Table<10> = table! {
    bt_servers (serverid) name, host, pid, state, beats, exchanges, starttime, beattime, profile
};

const LOST: &str = "LOST";

/// A process as `bt_servers` knows it.
#[derive(Clone, Debug)]
pub struct ServerRow {
    pub server: Server,
    pub host: Text,
    pub pid: i64,
    pub state: ServerState,
    /// Grows with every heartbeat and exchange.
    pub signs_of_life: i64,
    pub start: Timestamp,
    pub last_heartbeat: Timestamp,
}

const COLUMNS: &str = "profile, host, pid, state, beats + exchanges, starttime, beattime";

/// `None` for a damaged row. The leader sets that aside, and its process then joins again.
fn read_server(row: &Row) -> Result<Option<ServerRow>> {
    let Ok(server) = serde_json::from_slice(row.bytes(0)?) else { return Ok(None) };
    Ok(Some(ServerRow {
        server,
        host: row.text(1)?,
        pid: row.int(2)?,
        state: ServerState::parse(&row.text(3)?).unwrap_or(ServerState::Lost),
        signs_of_life: row.int(4)?,
        start: row.time(5)?,
        last_heartbeat: row.time(6)?,
    }))
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// `HOST-PID`, for a process that was given no name.
pub fn default_name() -> Text {
    format!("{}-{}", hostname(), std::process::id()).into()
}

/// An id for a process that starts, or that goes on after it was declared dead.
pub fn new_server_id() -> Text {
    uuid::Uuid::new_v4().simple().to_string()[..20].into()
}

impl Store {
    /// Announces this process. It is safe to repeat.
    pub async fn join(&mut self, server: &Server) -> Result<()> {
        self.join_from(server, &hostname(), std::process::id()).await
    }

    pub(crate) async fn join_from(&mut self, server: &Server, host: &str, pid: u32) -> Result<()> {
        self.database.wakeups.note_joined(server);
        let now = self.read_clock().await?.0;
        let profile = serde_json::to_string(server).expect("a profile is always JSON");
        let live = ServerState::Live.as_str();
        let row =
            args![&server.id, &server.name, host, pid, live, 0_i64, 0_i64, now, now, &profile];
        self.write_rows(&TABLE, Existing::Keep, &[row]).await
    }

    /// Announces a process again under the same id, which is safe only if it never claims tasks.
    pub async fn rejoin(&mut self, server: &Server) -> Result<()> {
        self.execute("DELETE FROM bt_servers WHERE serverid = ?", &args![&server.id]).await?;
        self.join(server).await
    }

    pub async fn heartbeat(
        &mut self,
        serverid: &str,
        heartbeat: &Heartbeat,
    ) -> Result<Result<HeartbeatReply, Revoked>> {
        let now = self.read_clock().await?.0;
        let state = if heartbeat.draining { ServerState::Draining } else { ServerState::Live };
        let sql = "UPDATE bt_servers SET beats = beats + 1, beattime = ?, state = ?, progress = ? \
                   WHERE serverid = ? AND state <> ?";
        let progress = serde_json::to_string(&heartbeat.progress).expect("progress is always JSON");
        if self.execute(sql, &args![now, state.as_str(), &progress, serverid, LOST]).await? == 0 {
            return Ok(Err(Revoked));
        }
        // Write them singly: a statement that locks several rows could deadlock with an exchange.
        for log in heartbeat.logs.chunks(1) {
            self.write_logs(log).await?;
        }
        // The leader rewrites a damaged row.
        let read =
            |row: &Row| Ok(unpack::<Vec<Signal>>("bt_signals", row.bytes(0)?).unwrap_or_default());
        let signals = self.read("SELECT payload FROM bt_signals", &[], read).await?;
        Ok(Ok(HeartbeatReply { signals: signals.concat() }))
    }

    /// How far the running chunk tasks of an event had come at their servers' last heartbeats.
    pub async fn progress(&mut self, run: RunId) -> Result<Vec<TaskProgress>> {
        let sql = "SELECT progress FROM bt_servers WHERE state <> ? AND progress <> '[]'";
        let read = |row: &Row| {
            Ok(serde_json::from_slice::<Vec<TaskProgress>>(row.bytes(0)?).unwrap_or_default())
        };
        let all = self.read(sql, &args![LOST], read).await?;
        Ok(all.into_iter().flatten().filter(|task| task.id.node.run == run).collect())
    }

    /// Removes a process that ends in good order, with all its tasks reported.
    pub async fn leave(&mut self, serverid: &str) -> Result<()> {
        let sql = "DELETE FROM bt_servers WHERE serverid = ? AND state <> ?";
        self.execute(sql, &args![serverid, LOST]).await.map(drop)
    }

    /// The processes that are not known to be dead.
    pub async fn live_servers(&mut self) -> Result<Vec<ServerRow>> {
        let sql = format!("SELECT {COLUMNS} FROM bt_servers WHERE state <> ?");
        Ok(self.read(&sql, &args![LOST], read_server).await?.into_iter().flatten().collect())
    }

    /// All processes, also those that were lost and not yet purged, oldest first.
    pub async fn all_servers(&mut self) -> Result<Vec<ServerRow>> {
        let sql = format!("SELECT {COLUMNS} FROM bt_servers ORDER BY starttime");
        Ok(self.read(&sql, &[], read_server).await?.into_iter().flatten().collect())
    }

    /// Declares a process lost, unless it has sent a heartbeat or an exchange since `row` was read,
    /// and reports its tasks as lost. Returns how many tasks it had.
    pub async fn declare_lost(&mut self, row: &ServerRow) -> Result<Option<usize>> {
        let mut tx = self.begin().await?;
        let sql = "UPDATE bt_servers SET state = ? WHERE serverid = ? AND beats + exchanges = ? AND state <> ?";
        if tx.execute(sql, &args![LOST, &row.server.id, row.signs_of_life, LOST]).await? == 0 {
            tx.roll_back().await?;
            return Ok(None);
        }
        let lost = tx.revoke_claims(&row.server.id, Some(&row.server)).await?;
        tx.commit(&[Topic::Inputs]).await?;
        Ok(Some(lost))
    }

    /// Reports as lost the tasks of servers whose rows somebody has deleted.
    pub async fn revoke_orphaned_claims(&mut self) -> Result<()> {
        let sql = "SELECT DISTINCT serverid FROM bt_claims c \
                   WHERE NOT EXISTS (SELECT 1 FROM bt_servers s WHERE s.serverid = c.serverid)";
        for serverid in self.read(sql, &[], |row| row.text(0)).await? {
            let mut tx = self.begin().await?;
            tx.revoke_claims(&serverid, None).await?;
            tx.commit(&[Topic::Inputs]).await?;
        }
        Ok(())
    }

    async fn revoke_claims(&mut self, serverid: &str, server: Option<&Server>) -> Result<usize> {
        let now = self.database.clock().now();
        let mut lost = 0;
        for claim in self.claims().await?.iter().filter(|claim| claim.serverid == serverid) {
            let message = format!("its server, {}, stopped answering", claim.server);
            let report = |task: &Task| {
                let effect = server.and_then(|server| server.catalog.get(&task.work.name));
                let effect = effect.copied().unwrap_or(Effect::Unsettled);
                Report::new(task, Outcome::Lost, effect, claim.start..now).with_message(&message)
            };
            let reports: Vec<_> = claim.tasks.iter().map(report).collect();
            self.add_reports(&claim.server, &reports).await?;
            lost += reports.len();
        }
        self.execute("DELETE FROM bt_claims WHERE serverid = ?", &args![serverid]).await?;
        Ok(lost)
    }
}
