//! Notices that a crash has emptied an UNLOGGED table, while the checkpoint has survived.

use rowcall_datasource::CommitKey;
use rowcall_record::fail;
use serde::{Deserialize, Serialize};

use crate::session::BlockingSession;
use crate::{Result, START_OVER};

/// An unlogged table that a reader or a writer reaches. It is kept in their positions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unlogged {
    #[serde(rename = "unlogged")]
    table: String,
    /// The server's recovery stamp when the first rows were read or written.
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

    /// For a table that `reading` reads. The stamp is kept in `target`, since the table may be
    /// emptied before the first checkpoint. The tasks of a split share it.
    pub fn of_input(
        reading: &BlockingSession,
        target: Option<&BlockingSession>,
        table: String,
    ) -> Result<Self> {
        let mut stamp = reading.call(async |it| it.recovery_stamp().await)?;
        if let Some(target) = target {
            let what = ("unlogged input", &table);
            let key = target.key_in_split(what).unwrap_or_else(|| {
                let task = target.context.task();
                CommitKey::of_claim(
                    task,
                    &format!("{} {} {what:?}", task.path(), task.spec.generation),
                )
            });
            stamp = target.call(async |it| it.claim(&key, &stamp).await)?;
        }
        Ok(Self { table, stamp: Some(stamp) })
    }

    /// Each chunk and each page asks, since a pooler can hide a crash from its clients.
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
