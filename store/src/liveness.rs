//! The time by which a viewer judges heartbeats.

use rowcall_common::Timestamp;
use rowcall_common::exchange::ServerState;
use rowcall_connection::sqlite::is_busy;
use sqlx::Executor;

use crate::sql::Driver;
use crate::{Dialect, Result, ServerRow, Store};

impl Store {
    /// The latest time at which these processes could have stored a heartbeat. That is `now`, unless
    /// a long transaction, such as an atomic load's, has the write lock of a SQLite file.
    pub async fn heartbeat_time(
        &mut self,
        rows: &[ServerRow],
        now: Timestamp,
    ) -> Result<Timestamp> {
        let is_overdue = |row: &ServerRow| {
            row.state != ServerState::Lost && now - row.last_heartbeat >= row.server.lease
        };
        if self.database().dialect() == Dialect::Sqlite
            && rows.iter().any(is_overdue)
            && let Driver::Sqlite(mut connection) = self.database().connect().await?
            && connection.execute("BEGIN IMMEDIATE; ROLLBACK").await.is_err_and(|it| is_busy(&it))
        {
            return Ok(rows.iter().map(|row| row.last_heartbeat).max().unwrap_or(now));
        }
        Ok(now)
    }
}
