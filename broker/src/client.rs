//! A task server's end: its calls go to whichever controller leads.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rowcall_common::Clock;
use rowcall_store::backoff::Backoff;
use rowcall_store::{
    Answer, Answers, Call, Line, Result, Transport, Waiter, new_server_id, pack, unpack,
};
use tokio::sync::watch;

use crate::parcel::{ALL_LINES, Assembly, FORMAT, Parcel, Reply, WAITERS};
use crate::stomp::Connection;
use crate::{Broker, fault};

/// The transport of a task server that has no way to the database.
pub struct Client {
    broker: Broker,
    clock: Clock,
    /// The database that has answered first.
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
            tracing::info!(
                "the broker answers; looking for a controller on {}",
                self.broker.calls()
            );
            Ok(())
        })
    }

    fn line(&self, patience: Duration) -> Line {
        let (broker, clock) = (self.broker.clone(), self.clock.clone());
        Line::new(Caller {
            broker,
            clock,
            site: self.site.clone(),
            patience,
            id: new_server_id().into(),
            calls: 0,
            connection: None,
        })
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
    broker: Broker,
    clock: Clock,
    site: Arc<OnceLock<String>>,
    patience: Duration,
    id: String,
    calls: u64,
    connection: Option<Connection>,
}

impl Answers for Caller {
    fn answer<'a>(&'a mut self, call: Call<'a>) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async move {
            let (asked, patience) = (Instant::now(), self.patience);
            let reply =
                tokio::time::timeout(patience, self.ask(&call)).await.unwrap_or_else(|_| {
                    Err(fault(format!(
                        "no controller has answered on {} within {patience:?}; see that one runs \
                     with this broker.url and broker.prefix, and reaches its database",
                        self.broker.calls()
                    )))
                });
            let Reply { now, answer } = reply.inspect_err(|_| self.connection = None)?;
            self.clock.correct(asked, now);
            answer.map_err(|cause| fault(format!("at the controller: {cause}")))
        })
    }
}

impl Caller {
    async fn ask(&mut self, call: &Call<'_>) -> Result<Reply> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none
                .insert(subscribed(&self.broker, &format!("'{}', '{ALL_LINES}'", self.id)).await?),
        };
        self.calls += 1;
        let request = Parcel {
            line: self.id.clone(),
            call: self.calls.to_string(),
            site: self.site.get().cloned().unwrap_or_default(),
            bytes: pack(call),
        };
        let (calls, mut assembly) = (self.broker.calls(), Assembly::default());
        request.send(&connection.sender, &calls).await;
        loop {
            let frame = connection.next().await?;
            if frame.header("line") == ALL_LINES {
                request.send(&connection.sender, &calls).await;
            } else if frame.header("format") != FORMAT {
                return Err(fault(
                    "the controller is of another release; install the same on all hosts",
                ));
            } else if let Some(reply) = assembly.add(frame).filter(|it| it.call == request.call) {
                self.site.get_or_init(|| reply.site);
                let unreadable = |_| fault("the controller's answer cannot be read");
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

/// The task server's calls meet the same outages, and report them.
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
