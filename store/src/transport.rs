//! A task server's way to the database: its own connections, or a broker that relays the same calls.

use std::borrow::Cow;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rowcall_common::exchange::{Exchange, Granted, Heartbeat, Pulse, Revoked, Server};
use rowcall_common::{Clock, RunId};
use serde::{Deserialize, Serialize};

use crate::source::Purge;
use crate::{Database, Error, Result, Store, Topic, Waiter, hostname};

/// All that a task server asks of the database. Each is safe to repeat.
#[derive(Serialize, Deserialize)]
pub enum Call<'a> {
    Ping,
    Join {
        server: Cow<'a, Server>,
        host: String,
        pid: u32,
    },
    Look {
        server: Cow<'a, Server>,
        free: u32,
    },
    Exchange {
        server: Cow<'a, Server>,
        exchange: Cow<'a, Exchange>,
    },
    Heartbeat {
        serverid: Cow<'a, str>,
        heartbeat: Cow<'a, Heartbeat>,
    },
    Leave {
        serverid: Cow<'a, str>,
    },
    /// Forgets the purges that are `done`, and asks for the source's next.
    Purges {
        source: Cow<'a, str>,
        done: Cow<'a, [Purge]>,
    },
    /// Asks for a large parameter that a claimed task refers to.
    Value {
        run: RunId,
        hash: Cow<'a, str>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    HasTasks(bool),
    Granted(Granted),
    Pulse(Pulse),
    Revoked,
    /// The database's count of exchanges is not the server's, for this reason.
    OutOfStep(String),
    Purges(Vec<Purge>),
    Value(Vec<u8>),
}

pub trait Transport: Send + Sync {
    /// Fails if it cannot be used as it is set up.
    fn verify(&self) -> BoxFuture<'_, Result<()>>;

    /// A way for calls that no other line holds up. It connects at its first use.
    fn line(&self, patience: Duration) -> Line;

    /// It is woken when tasks become ready.
    fn task_waiter(&self) -> Waiter;

    fn clock(&self) -> &Clock;

    fn is_relayed(&self) -> bool;
}

/// Whoever takes a line's calls, one at a time. A call is safe to cancel.
pub trait Answers: Send {
    fn answer<'a>(&'a mut self, call: Call<'a>) -> BoxFuture<'a, Result<Answer>>;
}

/// The calls, each with the type of its answer.
pub struct Line(Box<dyn Answers>);

const MISMATCH: Error = Error::Conflict("the answer is to another kind of call");

impl Line {
    pub fn new(answers: impl Answers + 'static) -> Self {
        Self(Box::new(answers))
    }

    pub async fn ping(&mut self) -> Result<()> {
        self.0.answer(Call::Ping).await.map(drop)
    }

    pub async fn join(&mut self, server: &Server) -> Result<()> {
        let (server, host, pid) = (Cow::Borrowed(server), hostname(), std::process::id());
        self.0.answer(Call::Join { server, host, pid }).await.map(drop)
    }

    pub async fn has_tasks_for(&mut self, server: &Server, free: u32) -> Result<bool> {
        match self.0.answer(Call::Look { server: Cow::Borrowed(server), free }).await? {
            Answer::HasTasks(has_tasks) => Ok(has_tasks),
            _ => Err(MISMATCH),
        }
    }

    /// After an error, send the same exchange again.
    pub async fn exchange(
        &mut self,
        server: &Server,
        exchange: &Exchange,
    ) -> Result<Result<Granted, Revoked>> {
        let (server, exchange) = (Cow::Borrowed(server), Cow::Borrowed(exchange));
        match self.0.answer(Call::Exchange { server, exchange }).await? {
            Answer::Granted(granted) => Ok(Ok(granted)),
            Answer::Revoked => Ok(Err(Revoked)),
            Answer::OutOfStep(cause) => {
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
    ) -> Result<Result<Pulse, Revoked>> {
        let (serverid, heartbeat) = (serverid.into(), Cow::Borrowed(heartbeat));
        match self.0.answer(Call::Heartbeat { serverid, heartbeat }).await? {
            Answer::Pulse(pulse) => Ok(Ok(pulse)),
            Answer::Revoked => Ok(Err(Revoked)),
            _ => Err(MISMATCH),
        }
    }

    pub async fn value(&mut self, run: RunId, hash: &str) -> Result<Vec<u8>> {
        match self.0.answer(Call::Value { run, hash: hash.into() }).await? {
            Answer::Value(payload) => Ok(payload),
            _ => Err(MISMATCH),
        }
    }

    pub async fn leave(&mut self, serverid: &str) -> Result<()> {
        self.0.answer(Call::Leave { serverid: serverid.into() }).await.map(drop)
    }

    pub async fn next_purges(&mut self, source: &str, done: &[Purge]) -> Result<Vec<Purge>> {
        match self.0.answer(Call::Purges { source: source.into(), done: done.into() }).await? {
            Answer::Purges(purges) => Ok(purges),
            _ => Err(MISMATCH),
        }
    }
}

impl Answers for Store {
    fn answer<'a>(&'a mut self, call: Call<'a>) -> BoxFuture<'a, Result<Answer>> {
        match call {
            Call::Ping => Box::pin(async { self.read_clock().await.map(|_| Answer::Done) }),
            Call::Join { server, host, pid } => {
                Box::pin(
                    async move { self.join_from(&server, &host, pid).await.map(|()| Answer::Done) },
                )
            }
            Call::Look { server, free } => {
                Box::pin(
                    async move { self.has_tasks_for(&server, free).await.map(Answer::HasTasks) },
                )
            }
            Call::Exchange { server, exchange } => Box::pin(async move {
                match self.exchange(&server, &exchange).await {
                    Err(Error::Conflict(cause)) => Ok(Answer::OutOfStep(cause.to_owned())),
                    reply => Ok(reply?.map_or(Answer::Revoked, Answer::Granted)),
                }
            }),
            Call::Heartbeat { serverid, heartbeat } => Box::pin(async move {
                Ok(self
                    .heartbeat(&serverid, &heartbeat)
                    .await?
                    .map_or(Answer::Revoked, Answer::Pulse))
            }),
            Call::Value { run, hash } => {
                Box::pin(async move { self.value(run, &hash).await.map(Answer::Value) })
            }
            Call::Leave { serverid } => {
                Box::pin(async move { self.leave(&serverid).await.map(|()| Answer::Done) })
            }
            Call::Purges { source, done } => Box::pin(async move {
                if !done.is_empty() {
                    self.finish_purges(&source, &done).await?;
                }
                self.purges(&source).await.map(Answer::Purges)
            }),
        }
    }
}

impl Transport for Database {
    fn verify(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.verify_schema())
    }

    fn line(&self, patience: Duration) -> Line {
        Line::new(self.store().with_patience(patience))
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

/// How long a statement or a call may go unanswered before its connection counts as cut.
pub fn usual_patience(lease: Duration) -> Duration {
    (lease * 3).max(Duration::from_secs(10))
}
