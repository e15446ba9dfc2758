//! Publishing how events ended. An outcome is forgotten only once the broker has it on its disk.

use std::time::Duration;

use rowcall_common::retry::{Backoff, Outage};
use rowcall_common::submission::Time;
use rowcall_common::{EventStatus, Text, limits};
use rowcall_store::{EventOutcome, Result, Store, Topic, default_timeout};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use crate::stomp::Connection;
use crate::{Broker, broker_error};

/// The leader's ticks wake the publisher, so polling only finds what an earlier leader left.
const POLL: Duration = Duration::from_secs(5);

/// The event's row in `bt_eventsrunlog`.
#[derive(Serialize)]
struct Body<'a> {
    eventid: &'a Text,
    nodemapid: &'a Text,
    status: EventStatus,
    execution: u32,
    starttime: Time,
    endtime: Option<Time>,
    message: &'a Option<Text>,
    /// `None` if they are over the limit.
    outputs: Option<&'a RawValue>,
}

fn json(EventOutcome { eventid, start, summary }: &EventOutcome) -> Vec<u8> {
    let body = Body {
        eventid,
        nodemapid: &summary.nodemapid,
        status: summary.status,
        execution: summary.execution,
        starttime: Time(*start),
        endtime: summary.end.map(Time),
        message: &summary.message,
        outputs: summary
            .outputs
            .as_deref()
            .filter(|json| json.len() <= limits::OUTCOME_BYTES)
            .and_then(|json| serde_json::from_str(json).ok()),
    };
    // Escape characters beyond U+FFFF, because ActiveMQ passes their UTF-8 to Java unreadably.
    let mut json = String::new();
    for c in serde_json::to_string(&body).expect("text and numbers are always JSON").chars() {
        match c.encode_utf16(&mut [0; 2]) {
            [high, low] => json += &format!("\\u{high:04x}\\u{low:04x}"),
            _ => json.push(c),
        }
    }
    json.into_bytes()
}

pub(crate) async fn publish(broker: Broker, mut store: Store, destination: String) {
    let (mut outage, mut backoff) =
        (Outage::of("publishing outcomes"), Backoff::up_to(broker.lease / 10));
    let (mut woken, mut connection) = (store.database().wakeups(Topic::Outcomes), None);
    loop {
        match publish_all(&broker, &mut store, &mut connection, &destination).await {
            Ok(()) => {
                outage.succeeded();
                backoff.reset();
                let _ = timeout(POLL, woken.changed()).await;
            }
            Err(error) => {
                outage.failed(&error);
                connection = None;
                sleep(backoff.pause()).await;
            }
        }
    }
}

async fn publish_all(
    broker: &Broker,
    store: &mut Store,
    connection: &mut Option<Connection>,
    destination: &str,
) -> Result<()> {
    loop {
        let (rows, outcomes) = store.outcomes().await?;
        if rows.is_empty() {
            return Ok(());
        }
        let connection = match &mut *connection {
            Some(connection) => connection,
            none => none.insert(Connection::open(broker).await?),
        };
        let sent =
            timeout(default_timeout(broker.lease), send(connection, destination, &outcomes)).await;
        sent.map_err(|_| {
            broker_error(format!("the broker takes nothing for {destination}, which may be full"))
        })??;
        store.forget_outcomes(&rows).await?;
    }
}

/// Sends the outcomes in one transaction, so that the broker syncs its disk once. Each frame asks
/// for a receipt, since a broker may report a refused message only after confirming the commit.
async fn send(
    connection: &mut Connection,
    destination: &str,
    outcomes: &[EventOutcome],
) -> Result<()> {
    let (sender, within) =
        (connection.sender.clone(), [("transaction", "outcomes"), ("receipt", "1")]);
    let write = async {
        sender.send("BEGIN", &within, &[]).await;
        for outcome in outcomes {
            let headers = [
                ("destination", destination),
                ("persistent", "true"),
                ("correlation-id", &outcome.eventid),
                ("nodemapid", &outcome.summary.nodemapid),
                ("status", outcome.summary.status.as_str()),
            ];
            sender.send("SEND", &[&within[..], &headers].concat(), &json(outcome)).await;
        }
        sender.send("COMMIT", &within, &[]).await;
        Ok(())
    };
    let receipts = async {
        for _ in 0..outcomes.len() + 2 {
            connection.next().await?;
        }
        Ok(())
    };
    tokio::try_join!(write, receipts).map(drop)
}
