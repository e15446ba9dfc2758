//! Beginning and committing chunks without waiting for the answers, on a connection that allows it.
//!
//! The server still does one thing after another, and each commit waits for the disk. If a
//! beginning or a row fails, the server refuses the rest of that chunk. It knows nothing of a commit that has
//! failed, so no commit may be sent before the one before it is confirmed.

use rowcall_common::task::Task;

use super::Session;
use super::skips::Skipped;
use crate::backend::{Backend, ChunkStep};
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::fence::{CommitRecord, Fence};

impl Session {
    /// Changes the session's connection for one with a pipeline, if the database has such and
    /// allows one more for a moment. That pays only for more than one chunk.
    pub async fn prefer_pipeline(&mut self) -> Result<()> {
        let source = self.source.clone();
        let Some(endpoint) = source.endpoint.current().with_pipeline() else { return Ok(()) };
        let connection = self.start().await?;
        if !dispatch!(connection, |it| it.has_pipeline())
            && let Some(_permit) = source.spare_session()
            && let Ok(mut new) = Box::pin(source.connect_to(&endpoint)).await
            && new.server == connection.server
        {
            new.commit_table = connection.commit_table.take();
            *connection = new;
        }
        self.finish(())
    }

    /// Like [`Session::begin_chunk`], but with a pipeline only [`Session::confirm`] tells of a
    /// failure. `follows_commit` says that the last commit has not been confirmed. With
    /// `takes_rows`, a write may count its rows as taken, and a later call then fails with
    /// [`Error::RefusedAhead`](crate::Error::RefusedAhead) if they were not.
    pub async fn send_begin(
        &mut self,
        fence: &Fence,
        follows_commit: bool,
        takes_rows: bool,
    ) -> Result<bool> {
        let connection =
            if follows_commit { self.connection()? } else { self.start_under(fence).await? };
        let select = &connection.select_open_record(fence).await?;
        Ok(dispatch!(connection, |it| it.send_ahead(ChunkStep::Begin {
            fence,
            select,
            takes_rows
        }))? || dispatch!(connection, |it| it.begin_chunk(fence, select))?)
    }

    /// Like [`Session::commit_chunk`]. Returns whether the commit has yet to be confirmed.
    pub async fn send_commit(
        &mut self,
        fence: &Fence,
        record: &CommitRecord,
        task: &Task,
        skipped: &[Skipped],
    ) -> Result<bool> {
        let sql = self.prepare_commit(fence, record, task, skipped).await?;
        let connection = self.connection()?;
        if dispatch!(connection, |it| it.send_ahead(ChunkStep::Commit(&sql)))? {
            return Ok(true);
        }
        dispatch!(connection, |it| it.commit_chunk(sql))?;
        self.finish(false)
    }

    /// Waits for the answers up to the last commit. Returns `false` if the fence was raised before
    /// a chunk began. `is_in_chunk` says that a chunk has begun since the last commit.
    pub async fn confirm(&mut self, is_in_chunk: bool) -> Result<bool> {
        let has_fence = dispatch!(self.connection()?, |it| it.confirm(false))?;
        if has_fence && !is_in_chunk { self.finish(true) } else { Ok(has_fence) }
    }

    /// The same for all that has been sent of the open chunk.
    pub async fn confirm_open_chunk(&mut self) -> Result<bool> {
        dispatch!(self.connection()?, |it| it.confirm(true))
    }
}
