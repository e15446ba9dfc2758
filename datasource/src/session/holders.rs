//! Finding the connection that holds a fence's lock, to see that it lives or to end it.
//!
//! A lock shows only on the server where it was taken, and one address may lead to several servers.
//! So a search asks on several connections. It keeps them open meanwhile, because a balancer that
//! counts connections would otherwise choose the same server each time.

use std::sync::Arc;
use std::time::Duration;

use rowcall_common::lock;
use rowcall_connection::{Classify, ErrorClass};

use super::{Connection, DataSource, Session};
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::{Error, Result};
use crate::fence::Fence;

/// How many connections one search asks on.
const SEARCH_WIDTH: usize = 8;

/// A statement that has been silent for this many leases is looked for on the server.
const SILENT_LEASES: u32 = 3;

/// A server counts as gone once this many connections in a row have led to other servers. That
/// happens after a failover, and next to never behind a balancer that still uses it.
const MISSES: usize = 64;

enum Holder {
    Working,
    /// The server on which the lock was taken has no holder.
    Gone,
    /// This many connections were made, and all led to other servers.
    Unreached(usize),
}

impl DataSource {
    /// Returns once the work's server has twice shown nobody at work under the fence, or is gone.
    /// The driver would wait for ever on a connection whose other end has silently vanished.
    pub async fn until_connection_lost(self: &Arc<Self>, fence: &Fence, lease: Duration) -> Error {
        let (period, mut absences, mut misses) = (lease * SILENT_LEASES, 0, 0);
        while absences < 2 && misses < MISSES {
            tokio::time::sleep(period).await;
            match Box::pin(self.find_holder(fence)).await {
                Holder::Working => (absences, misses) = (0, 0),
                Holder::Gone => absences += 1,
                // A balancer that counts connections sends a single one away from the busy server.
                Holder::Unreached(0 | 1) => {}
                Holder::Unreached(connections) => misses += connections,
            }
        }
        Error::Timeout(period)
    }

    async fn find_holder(self: &Arc<Self>, fence: &Fence) -> Holder {
        let (mut asked, mut has_reached) = (Vec::new(), false);
        // The search goes on after the right server too, since a pooler may switch servers unseen.
        while self.syntax.is_server && asked.len() < SEARCH_WIDTH {
            let Some(mut session) = self.spare_session() else { break };
            let ask = async {
                let connection = session.start().await?;
                let has_holder = dispatch!(connection, |it| it.has_lock_holder(fence))?;
                let server = lock(&fence.server);
                Ok((has_holder, server.as_ref().is_none_or(|it| *it == connection.server)))
            };
            let Ok((has_holder, is_its_server)) = self.with_timeout(ask).await else { break };
            // Connections to other servers are closed, or the next search would ask on them again.
            session.is_clean = has_holder || is_its_server;
            if has_holder {
                return Holder::Working;
            }
            has_reached |= is_its_server;
            asked.push(session);
        }
        if has_reached { Holder::Gone } else { Holder::Unreached(asked.len()) }
    }
}

impl Session {
    /// Abandons this session's work, and ends the SQL that runs under the fence's lock. If that
    /// fails or takes longer than `limit`, the SQL only runs on with nobody listening.
    pub async fn cancel(&mut self, fence: &Fence, limit: Duration) {
        self.abandon_work();
        let (source, mut asked) = (self.source.clone(), Vec::new());
        let search = async {
            while source.syntax.is_server && asked.len() < SEARCH_WIDTH {
                let mut other = if asked.is_empty() { None } else { source.spare_session() };
                let connection = other.as_mut().unwrap_or(&mut *self).start().await?;
                if connection.end_lock_holder(fence).await?
                    || lock(&fence.server).as_ref() == Some(&connection.server)
                {
                    break;
                }
                asked.push(other);
            }
            Ok(())
        };
        let _ = tokio::time::timeout(limit, source.with_timeout(search)).await;
    }
}

impl Connection {
    /// Returns whether the lock had a holder that this login may end.
    pub(super) async fn end_lock_holder(&mut self, fence: &Fence) -> Result<bool> {
        match dispatch!(self, |it| it.end_lock_holder(fence)) {
            Err(it) if matches!(it.class(), ErrorClass::NoSuchSession | ErrorClass::Denied) => {
                Ok(false)
            }
            ended => ended,
        }
    }
}
