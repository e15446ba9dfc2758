//! A task server's `exchange`, and the claims that it keeps in `bt_claims`.

use rowcall_common::exchange::{
    Exchange, ExchangeReply, Revoked, Server, ServerState, UnreportedTasks,
};
use rowcall_common::task::{Report, Task};
use rowcall_common::{Text, Timestamp};

use crate::packing::{pack_tasks, unpack_tasks};
use crate::queue_head::Swap;
use crate::sql::args;
use crate::tasks::ROW_TASKS;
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
        let has_reports = !exchange.reports.is_empty();
        let halts = exchange.reports.iter().any(Report::halts_event);
        let free = exchange.free.filter(|_| !server.catalog.is_empty());
        // An exchange without reports is made because there are tasks, whatever is remembered.
        let swap = free
            .filter(|_| !halts)
            .and_then(|free| tx.queue_head.plan_swap(server, free))
            .filter(|swap| has_reports || !swap.granted.tasks.is_empty());
        let locked = match (&swap, free) {
            (None, Some(free)) => tx.claim_tasks(server, free).await?,
            _ => ExchangeReply::default(),
        };
        let tasks = &swap.as_ref().map_or(&locked, |swap| &swap.granted).tasks;
        tx.add_claim(server, number, tasks, swap.as_ref()).await?;
        // While the server finds more work, the controller is busy too, and polls by itself.
        let wakes = has_reports && (halts || tasks.len() < exchange.reports.len());
        let topics: &[_] = if wakes { &[Topic::Inputs] } else { &[] };
        let has_room = swap.as_ref().is_some_and(|swap| !swap.is_full);
        // A large claim needs more rows than are remembered, and its round trips matter little.
        let is_small = free.is_some() && tasks.len() <= ROW_TASKS;
        let mut has_more = false;
        // An exchange without reports follows a look at the rows, so another would show nothing new.
        let is_known = has_room && !has_reports;
        if !is_known && (has_room || (is_small && tx.queue_head.runs_low(server))) {
            let query = tx.queue_head.query(tx.phrases, server);
            let rows = tx.fetch_and_commit(&query.sql, &query.args(), topics).await?;
            let first = self.queue_head.read(&query, &rows)?;
            self.queue_head.remember(server, &first);
            has_more = has_room && first.first_place().is_some();
        } else {
            tx.commit(topics).await?;
        }
        let Some(Swap { mut granted, .. }) = swap else { return Ok(locked) };
        if !granted.tasks.is_empty() {
            let has_held = self.last_matched > 0;
            self.queue_head.note_swap(has_held);
            if !has_held {
                granted.tasks.clear();
                has_more = true;
            }
        }
        Ok(ExchangeReply { has_more, ..granted })
    }

    async fn add_claim(
        &mut self,
        server: &Server,
        number: i64,
        tasks: &[Task],
        swap: Option<&Swap>,
    ) -> Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        let insert =
            "INSERT INTO bt_claims (serverid, exchange, server, starttime, running, payload)";
        let now = self.database.clock().now().0;
        let (running, payload) = (running_json(tasks), pack_tasks(tasks));
        let values = args![&server.id, number, &server.name, now, &running, &payload];
        match swap {
            Some(swap) => self.write_swap(server, swap, (insert, &values)).await,
            None => self.write(&format!("{insert} VALUES (?, ?, ?, ?, ?, ?)"), &values).await,
        }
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
        Ok(Ok(ExchangeReply {
            tasks: tasks.transpose()?.unwrap_or_default(),
            ..Default::default()
        }))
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
