//! Notices that a crash has emptied an UNLOGGED table, while the checkpoint has survived.

use rowcall_record::fail;
use serde::{Deserialize, Serialize};

use crate::session::BlockingSession;
use crate::{Result, START_OVER};

/// An unlogged table that a writer reaches. It is the writer's position.
#[derive(Serialize, Deserialize)]
pub(super) struct Unlogged {
    #[serde(rename = "unlogged")]
    table: String,
    /// The server's recovery stamp when the first rows were written.
    stamp: Option<String>,
}

impl Unlogged {
    /// The tasks of a split share one stamp, because a crash also takes the rows of those that have
    /// completed.
    pub fn new(session: &BlockingSession, table: String) -> Result<Self> {
        let Some(key) = session.key_in_split("unlogged") else {
            return Ok(Self { table, stamp: None });
        };
        let stamp = session.call(async |it| {
            let now = it.recovery_stamp().await?;
            it.claim(&key, &now).await
        })?;
        Ok(Self { table, stamp: Some(stamp) })
    }

    /// Each chunk asks, since a pooler can hide a crash from its clients.
    pub fn check(&mut self, session: &BlockingSession) -> Result<()> {
        let now = session.call(async |it| it.recovery_stamp().await)?;
        if *self.stamp.get_or_insert_with(|| now.clone()) != now {
            fail!(
                "the database has crashed or failed over since this load began, which empties the \
                 UNLOGGED table {}; {START_OVER}",
                self.table
            );
        }
        Ok(())
    }
}
