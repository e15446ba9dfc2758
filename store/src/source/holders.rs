//! Finding the connection that holds a fence's lock, to see that it lives or to end it.
//!
//! A lock shows only on the server where it was taken, and one address may lead to several servers.
//! So a search asks on several connections. It keeps them open meanwhile, because a balancer that
//! counts connections would otherwise choose the same server each time.

use std::sync::Arc;

use super::failure::Failure;
use super::marks::Fence;
use super::pool::{Session, Source};
use crate::{Dialect, Error, Result};

/// How many connections one search asks on.
const SEARCH_WIDTH: usize = 8;

/// What a search for the holder of a lock has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Working,
    /// The server on which the lock was taken has no holder.
    Gone,
    /// This many connections were made, and all led to other servers.
    Unreached(usize),
}

impl Source {
    /// Looks for the connection that works under this fence.
    pub async fn look_for(self: &Arc<Self>, fence: &Fence) -> Presence {
        if self.database.dialect() == Dialect::Sqlite {
            return Presence::Working;
        }
        let (mut asked, mut has_reached) = (Vec::new(), false);
        // It goes on after the right server too, since a pooler may switch servers unseen.
        while asked.len() < SEARCH_WIDTH {
            let Some(mut session) = self.spare_session() else { break };
            match Session::briefly(self, session.sees_holder(fence)).await {
                Ok(true) => {
                    session.sound = true;
                    return Presence::Working;
                }
                Ok(false) => {}
                Err(_) => break,
            }
            // Connections to other servers are closed, or the next search would ask on them again.
            session.sound = fence.server().is_none() || session.is_on_server_of(fence);
            has_reached |= session.sound;
            asked.push(session);
        }
        if has_reached { Presence::Gone } else { Presence::Unreached(asked.len()) }
    }
}

impl Session {
    /// Ends the SQL of an attempt that keeps no mark.
    pub async fn end_holder(&mut self, fence: &Fence) -> Result<()> {
        let source = self.source.clone();
        let mut asked = Vec::new();
        Self::briefly(&source, async {
            for _ in 0..SEARCH_WIDTH {
                let mut other = if asked.is_empty() { None } else { source.spare_session() };
                let session = other.as_mut().unwrap_or(&mut *self);
                session.start().await?;
                if session.signal_holder(fence).await? || session.is_on_server_of(fence) {
                    break;
                }
                asked.push(other);
            }
            Ok(())
        })
        .await
    }

    fn is_on_server_of(&mut self, fence: &Fence) -> bool {
        let server = fence.server();
        self.dialect() == Dialect::Sqlite
            || self.connection().is_ok_and(|it| Some(&it.server) == server.as_ref())
    }

    async fn sees_holder(&mut self, fence: &Fence) -> Result<bool> {
        let sql = match self.dialect() {
            Dialect::Postgres => fence.postgres_holders(self.source.is_pooled()),
            _ => format!("SELECT 1 FROM DUAL WHERE IS_USED_LOCK('{}')", fence.lock_name()),
        };
        Ok(!self.start().await?.driver.fetch_unprepared(&sql).await?.is_empty())
    }

    /// Tells the connection that holds the fence's lock to end. Returns whether there was one
    /// that this login may end.
    pub(super) async fn signal_holder(&mut self, fence: &Fence) -> Result<bool> {
        let (dialect, pooled) = (self.dialect(), self.source.is_pooled());
        let driver = &mut self.connection()?.driver;
        let signalled = match dialect {
            Dialect::Sqlite => return Ok(false),
            Dialect::Postgres => {
                let holders = fence.postgres_holders(pooled);
                let sql = format!("SELECT pg_terminate_backend(pid) FROM ({holders}) holders");
                driver.fetch_unprepared(&sql).await.map(|rows| !rows.is_empty())
            }
            Dialect::MySql => {
                let sql = format!("KILL CONNECTION IS_USED_LOCK('{}')", fence.lock_name());
                driver.run(&sql).await.map(|()| true)
            }
        };
        match signalled.map_err(Error::from) {
            Err(error) if matches!(error.failure(), Failure::NoSuchSession | Failure::Denied) => {
                Ok(false)
            }
            signalled => signalled,
        }
    }
}
