//! A task server's end: its calls go to whichever controller leads.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rowcall_common::Clock;
use rowcall_common::retry::Backoff;
use rowcall_store::{
    CallHandler, Channel, Result, StoreAnswer, StoreCall, Transport, Waiter, new_server_id, pack,
    unpack,
};
use tokio::sync::watch;

use crate::multipart::{ALL_CHANNELS, FORMAT, Multipart, Reassembler, Reply, WAITERS};
use crate::stomp::Connection;
use crate::{Broker, broker_error};

/// The transport of a task server that has no connection to the database.
#[derive(Clone)]
pub struct Client {
    broker: Broker,
    clock: Clock,
    /// The id of the database that answered first.
    site: Arc<OnceLock<String>>,
}

impl Client {
    pub fn new(broker: Broker) -> Self {
        Self { broker, clock: Clock::default(), site: Arc::default() }
    }
}

impl Transport for Client {
    fn verify(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            Connection::open(&self.broker).await?;
            let calls = self.broker.calls();
            tracing::info!("the broker answers; looking for a controller on {calls}");
            Ok(())
        })
    }

    fn channel(&self, timeout: Duration) -> Channel {
        let (client, id) = (self.clone(), new_server_id().into());
        Channel::new(Caller { client, timeout, id, calls: 0, connection: None })
    }

    fn task_waiter(&self) -> Waiter {
        Waiter::woken_by(|wake| listen(self.broker.clone(), wake))
    }

    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn is_relayed(&self) -> bool {
        true
    }
}

struct Caller {
    client: Client,
    timeout: Duration,
    id: String,
    calls: u64,
    connection: Option<Connection>,
}

impl CallHandler for Caller {
    fn answer<'a>(&'a mut self, call: StoreCall<'a>) -> BoxFuture<'a, Result<StoreAnswer>> {
        Box::pin(async move {
            let (asked, timeout) = (Instant::now(), self.timeout);
            let reply = tokio::time::timeout(timeout, self.ask(&call)).await.unwrap_or_else(|_| {
                Err(broker_error(format!(
                    "no controller has answered on {} within {timeout:?}; see that one runs \
                     with this broker.url and broker.prefix, and reaches its database",
                    self.client.broker.calls()
                )))
            });
            let Reply { now, answer } = reply.inspect_err(|_| self.connection = None)?;
            self.client.clock.correct(asked, now);
            answer.map_err(|cause| broker_error(format!("at the controller: {cause}")))
        })
    }
}

impl Caller {
    async fn ask(&mut self, call: &StoreCall<'_>) -> Result<Reply> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(
                subscribed(&self.client.broker, &format!("'{}', '{ALL_CHANNELS}'", self.id))
                    .await?,
            ),
        };
        self.calls += 1;
        let request = Multipart {
            channel: self.id.clone(),
            call: self.calls.to_string(),
            site: self.client.site.get().cloned().unwrap_or_default(),
            bytes: pack(call),
        };
        let (calls, mut reassembler) = (self.client.broker.calls(), Reassembler::default());
        request.send(&connection.sender, &calls).await;
        loop {
            let frame = connection.next().await?;
            if frame.header("line") == ALL_CHANNELS {
                request.send(&connection.sender, &calls).await;
            } else if frame.header("format") != FORMAT {
                return Err(broker_error(
                    "the controller is of another release; install the same on all hosts",
                ));
            } else if let Some(reply) = reassembler.add(frame).filter(|it| it.call == request.call)
            {
                self.client.site.get_or_init(|| reply.site);
                let unreadable = |_| broker_error("the controller's answer cannot be read");
                return unpack("an answer", &reply.bytes).map_err(unreadable);
            }
        }
    }
}

async fn subscribed(broker: &Broker, lines: &str) -> Result<Connection> {
    let connection = Connection::open(broker).await?;
    connection.subscribe(&broker.answers(), &[("selector", &format!("line IN ({lines})"))]).await;
    Ok(connection)
}

/// Passes on wake-ups. Errors are ignored, since the calls meet the same outages and log them.
async fn listen(broker: Broker, wake: watch::Sender<()>) {
    let mut backoff = Backoff::up_to(broker.lease / 4);
    loop {
        if let Ok(mut connection) = subscribed(&broker, &format!("'{WAITERS}'")).await {
            while connection.next().await.is_ok() {
                backoff.reset();
                wake.send_replace(());
            }
        }
        tokio::time::sleep(backoff.pause()).await;
    }
}
