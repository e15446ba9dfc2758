//! How a task server reaches the database: on its own connections, or through a broker.

use std::borrow::Cow;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rowcall_common::event_wait::{EventWait, WaitAnswer};
use rowcall_common::exchange::{
    Exchange, ExchangeReply, Heartbeat, HeartbeatReply, Revoked, Server,
};
use rowcall_common::trigger::{Look, Watch};
use rowcall_common::{Clock, RunId};
use serde::{Deserialize, Serialize};

use crate::source_purges::Purge;
use crate::{Database, Error, Result, Store, Topic, Waiter, hostname};

/// Everything that a task server asks of the database. Each call is safe to repeat. The order of
/// the variants is part of the messages on the broker.
#[derive(Serialize, Deserialize)]
pub enum StoreCall<'a> {
    Ping,
    Join { server: Cow<'a, Server>, host: String, pid: u32 },
    HasTasks { server: Cow<'a, Server>, free: u32 },
    Exchange { server: Cow<'a, Server>, exchange: Cow<'a, Exchange> },
    Heartbeat { serverid: Cow<'a, str>, heartbeat: Cow<'a, Heartbeat> },
    Leave { serverid: Cow<'a, str> },
    Purges { source: Cow<'a, str>, done: Cow<'a, [Purge]> },
    Value { run: RunId, hash: Cow<'a, str> },
    Watches,
    Look(Cow<'a, Look>),
    EventWait(Cow<'a, EventWait>),
}

#[derive(Serialize, Deserialize)]
pub enum StoreAnswer {
    Done,
    HasTasks(bool),
    #[serde(rename = "Granted")]
    ExchangeReply(ExchangeReply),
    #[serde(rename = "Pulse")]
    HeartbeatReply(HeartbeatReply),
    Revoked,
    /// The database's count of exchanges is not the server's, for this reason.
    OutOfStep(String),
    Purges(Vec<Purge>),
    Value(Vec<u8>),
    Watches(Vec<Watch>),
    EventWait(Option<WaitAnswer>),
}

pub trait Transport: Send + Sync {
    /// Fails if the transport cannot be used as it is configured.
    fn verify(&self) -> BoxFuture<'_, Result<()>>;

    /// Returns a channel, which no other channel can hold up. It connects at its first use.
    fn channel(&self, timeout: Duration) -> Channel;

    /// Returns a waiter that is woken when tasks become ready.
    fn task_waiter(&self) -> Waiter;

    fn clock(&self) -> &Clock;

    fn is_relayed(&self) -> bool;
}

/// Answers the calls of one channel, one at a time. A call is safe to cancel.
pub trait CallHandler: Send {
    fn answer<'a>(&'a mut self, call: StoreCall<'a>) -> BoxFuture<'a, Result<StoreAnswer>>;
}

/// A connection for calls, with a typed method for each.
pub struct Channel(Box<dyn CallHandler>);

const MISMATCH: Error = Error::Conflict("the answer is to another kind of call");

impl Channel {
    pub fn new(handler: impl CallHandler + 'static) -> Self {
        Self(Box::new(handler))
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.0.answer(StoreCall::Ping).await.map(drop)
    }

    pub async fn join(&mut self, server: &Server) -> Result<()> {
        let (server, host, pid) = (Cow::Borrowed(server), hostname(), std::process::id());
        self.0.answer(StoreCall::Join { server, host, pid }).await.map(drop)
    }

    pub async fn has_tasks_for(&mut self, server: &Server, free: u32) -> Result<bool> {
        match self.0.answer(StoreCall::HasTasks { server: Cow::Borrowed(server), free }).await? {
            StoreAnswer::HasTasks(has_tasks) => Ok(has_tasks),
            _ => Err(MISMATCH),
        }
    }

    /// After an error, send the same exchange again.
    pub async fn exchange(
        &mut self,
        server: &Server,
        exchange: &Exchange,
    ) -> Result<Result<ExchangeReply, Revoked>> {
        let (server, exchange) = (Cow::Borrowed(server), Cow::Borrowed(exchange));
        match self.0.answer(StoreCall::Exchange { server, exchange }).await? {
            StoreAnswer::ExchangeReply(granted) => Ok(Ok(granted)),
            StoreAnswer::Revoked => Ok(Err(Revoked)),
            StoreAnswer::OutOfStep(cause) => {
                tracing::error!("{cause}");
                Ok(Err(Revoked))
            }
            _ => Err(MISMATCH),
        }
    }

    pub async fn heartbeat(
        &mut self,
        serverid: &str,
        heartbeat: &Heartbeat,
    ) -> Result<Result<HeartbeatReply, Revoked>> {
        let (serverid, heartbeat) = (serverid.into(), Cow::Borrowed(heartbeat));
        match self.0.answer(StoreCall::Heartbeat { serverid, heartbeat }).await? {
            StoreAnswer::HeartbeatReply(reply) => Ok(Ok(reply)),
            StoreAnswer::Revoked => Ok(Err(Revoked)),
            _ => Err(MISMATCH),
        }
    }

    /// Fetches a large parameter that a claimed task refers to.
    pub async fn value(&mut self, run: RunId, hash: &str) -> Result<Vec<u8>> {
        match self.0.answer(StoreCall::Value { run, hash: hash.into() }).await? {
            StoreAnswer::Value(payload) => Ok(payload),
            _ => Err(MISMATCH),
        }
    }

    /// The enabled triggers.
    pub async fn watches(&mut self) -> Result<Vec<Watch>> {
        match self.0.answer(StoreCall::Watches).await? {
            StoreAnswer::Watches(watches) => Ok(watches),
            _ => Err(MISMATCH),
        }
    }

    pub async fn store_look(&mut self, look: &Look) -> Result<()> {
        self.0.answer(StoreCall::Look(Cow::Borrowed(look))).await.map(drop)
    }

    /// The leader's latest answer to a task that waits for an event, if it has given one.
    pub async fn ask_about_event(&mut self, wait: &EventWait) -> Result<Option<WaitAnswer>> {
        match self.0.answer(StoreCall::EventWait(Cow::Borrowed(wait))).await? {
            StoreAnswer::EventWait(answer) => Ok(answer),
            _ => Err(MISMATCH),
        }
    }

    pub async fn leave(&mut self, serverid: &str) -> Result<()> {
        self.0.answer(StoreCall::Leave { serverid: serverid.into() }).await.map(drop)
    }

    /// Forgets the purges that are `done`, and returns the source's next ones.
    pub async fn next_purges(&mut self, source: &str, done: &[Purge]) -> Result<Vec<Purge>> {
        match self.0.answer(StoreCall::Purges { source: source.into(), done: done.into() }).await? {
            StoreAnswer::Purges(purges) => Ok(purges),
            _ => Err(MISMATCH),
        }
    }
}

impl CallHandler for Store {
    fn answer<'a>(&'a mut self, call: StoreCall<'a>) -> BoxFuture<'a, Result<StoreAnswer>> {
        match call {
            StoreCall::Ping => {
                Box::pin(async { self.read_clock().await.map(|_| StoreAnswer::Done) })
            }
            StoreCall::Join { server, host, pid } => Box::pin(async move {
                self.join_from(&server, &host, pid).await.map(|()| StoreAnswer::Done)
            }),
            StoreCall::HasTasks { server, free } => Box::pin(async move {
                self.has_tasks_for(&server, free).await.map(StoreAnswer::HasTasks)
            }),
            StoreCall::Exchange { server, exchange } => Box::pin(async move {
                match self.exchange(&server, &exchange).await {
                    Err(Error::Conflict(cause)) => Ok(StoreAnswer::OutOfStep(cause.to_owned())),
                    reply => Ok(reply?.map_or(StoreAnswer::Revoked, StoreAnswer::ExchangeReply)),
                }
            }),
            StoreCall::Heartbeat { serverid, heartbeat } => Box::pin(async move {
                let reply = self.heartbeat(&serverid, &heartbeat).await?;
                Ok(reply.map_or(StoreAnswer::Revoked, StoreAnswer::HeartbeatReply))
            }),
            StoreCall::Value { run, hash } => {
                Box::pin(async move { self.value(run, &hash).await.map(StoreAnswer::Value) })
            }
            StoreCall::Watches => {
                Box::pin(async { self.watches().await.map(StoreAnswer::Watches) })
            }
            StoreCall::Look(look) => {
                Box::pin(async move { self.store_look(&look).await.map(|()| StoreAnswer::Done) })
            }
            StoreCall::EventWait(wait) => {
                Box::pin(
                    async move { self.ask_about_event(&wait).await.map(StoreAnswer::EventWait) },
                )
            }
            StoreCall::Leave { serverid } => {
                Box::pin(async move { self.leave(&serverid).await.map(|()| StoreAnswer::Done) })
            }
            StoreCall::Purges { source, done } => Box::pin(async move {
                if !done.is_empty() {
                    self.finish_purges(&source, &done).await?;
                }
                self.purges(&source).await.map(StoreAnswer::Purges)
            }),
        }
    }
}

impl Transport for Database {
    fn verify(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.verify_schema())
    }

    fn channel(&self, timeout: Duration) -> Channel {
        Channel::new(self.store().with_timeout(timeout))
    }

    fn task_waiter(&self) -> Waiter {
        self.waiter(Topic::Tasks)
    }

    fn clock(&self) -> &Clock {
        self.clock()
    }

    fn is_relayed(&self) -> bool {
        false
    }
}
