//! A task server's `exchange`, and the claims that it keeps in `bt_claims`.

use rowcall_common::exchange::{
    Exchange, ExchangeReply, Revoked, Server, ServerState, UnreportedTasks,
};
use rowcall_common::task::{Report, Task};
use rowcall_common::{Text, Timestamp};

use crate::packing::{pack_tasks, unpack_tasks};
use crate::sql::args;
use crate::{Error, Result, Store, Topic};

const CLAIMS: &str = "bt_claims";
const OUT_OF_TURN: &str = "the exchange has been made before, or its server counts as lost";

/// Tasks that one exchange granted and that are not reported yet.
#[derive(Clone, Debug)]
pub struct ClaimRow {
    pub serverid: Text,
    pub server: Text,
    pub start: Timestamp,
    pub tasks: Vec<Task>,
}

/// What the view `bt_running` shows.
fn running_json(tasks: &[Task]) -> String {
    let entries: Vec<_> = tasks
        .iter()
        .map(|Task { work, spec }| (&work.eventid, &work.path, &spec.splitkey, spec.attempt))
        .collect();
    serde_json::to_string(&entries).expect("text and numbers are always JSON")
}

impl Store {
    /// Stores the reports and claims tasks, in one transaction. After an error, send the same
    /// exchange again.
    pub async fn exchange(
        &mut self,
        server: &Server,
        exchange: &Exchange,
    ) -> Result<Result<ExchangeReply, Revoked>> {
        match self.exchange_once(server, exchange).await {
            Err(Error::Conflict(OUT_OF_TURN)) => {
                self.repeat_reply(server, exchange.number as i64).await
            }
            granted => granted.map(Ok),
        }
    }

    async fn exchange_once(
        &mut self,
        server: &Server,
        exchange: &Exchange,
    ) -> Result<ExchangeReply> {
        let number = exchange.number as i64;
        let mut tx = self.begin().await?;
        let sql = "UPDATE bt_servers SET exchanges = ? WHERE serverid = ? AND exchanges = ? AND state <> ?";
        let values = args![number, &server.id, number - 1, ServerState::Lost.as_str()];
        tx.write_if(sql, &values, || Error::Conflict(OUT_OF_TURN)).await?;
        tx.add_reports(&server.name, &exchange.reports).await?;
        tx.write_logs(&exchange.logs).await?;
        tx.shrink_claims(server, &exchange.still_held).await?;
        let halts = exchange.reports.iter().any(Report::halts_event);
        let granted = match exchange.free {
            Some(free) => tx.claim_tasks(server, free, halts).await?,
            None => ExchangeReply::default(),
        };
        if !granted.tasks.is_empty() {
            let sql = "INSERT INTO bt_claims (serverid, exchange, server, starttime, running, payload) \
                       VALUES (?, ?, ?, ?, ?, ?)";
            let now = tx.database.clock().now().0;
            let (running, payload) = (running_json(&granted.tasks), pack_tasks(&granted.tasks));
            tx.write(sql, &args![&server.id, number, &server.name, now, &running, &payload])
                .await?;
        }
        // While the server finds more work, the controller is busy too, and polls by itself.
        let wakes =
            !exchange.reports.is_empty() && (halts || granted.tasks.len() < exchange.reports.len());
        tx.commit(if wakes { &[Topic::Inputs] } else { &[] }).await?;
        Ok(granted)
    }

    async fn repeat_reply(
        &mut self,
        server: &Server,
        number: i64,
    ) -> Result<Result<ExchangeReply, Revoked>> {
        let sql = "SELECT s.exchanges, c.payload FROM bt_servers s \
                   LEFT JOIN bt_claims c ON c.serverid = s.serverid AND c.exchange = s.exchanges \
                   WHERE s.serverid = ? AND s.state <> ?";
        let Some(row) =
            self.fetch(sql, &args![&server.id, ServerState::Lost.as_str()]).await?.pop()
        else {
            return Ok(Err(Revoked));
        };
        if row.int(0)? != number {
            return Err(Error::Conflict("the database has lost exchanges that it had committed"));
        }
        let tasks = row.optional_bytes(1)?.map(|payload| unpack_tasks(CLAIMS, payload));
        Ok(Ok(ExchangeReply { tasks: tasks.transpose()?.unwrap_or_default(), blocked: false }))
    }

    async fn shrink_claims(
        &mut self,
        server: &Server,
        still_held: &[UnreportedTasks],
    ) -> Result<()> {
        for UnreportedTasks { exchange, tasks } in still_held {
            let number = *exchange as i64;
            if tasks.is_empty() {
                let sql = "DELETE FROM bt_claims WHERE serverid = ? AND exchange = ?";
                self.write(sql, &args![&server.id, number]).await?;
            } else {
                let sql = "UPDATE bt_claims SET running = ?, payload = ? WHERE serverid = ? AND exchange = ?";
                let (running, payload) = (running_json(tasks), pack_tasks(tasks));
                self.write(sql, &args![&running, &payload, &server.id, number]).await?;
            }
        }
        Ok(())
    }

    /// Every running attempt on all servers, except those in a damaged row.
    pub async fn claims(&mut self) -> Result<Vec<ClaimRow>> {
        let sql = "SELECT serverid, server, starttime, payload FROM bt_claims ORDER BY serverid, exchange";
        self.read(sql, &[], |row| {
            Ok(ClaimRow {
                serverid: row.text(0)?,
                server: row.text(1)?,
                start: row.time(2)?,
                tasks: unpack_tasks(CLAIMS, row.bytes(3)?).unwrap_or_default(),
            })
        })
        .await
    }
}
