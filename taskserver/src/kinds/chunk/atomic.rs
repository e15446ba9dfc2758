//! What a task needs in order to write all its records in one transaction.

use rowcall_chunk::BlockingSession;
use rowcall_chunk::step::{Checkpoint, CheckpointStore, StepPlan};
use rowcall_common::text::quoted;
use rowcall_datasource::Skipped;
use rowcall_record::{Result, fail};

use super::undo::DueUndo;

/// Checks the definition of an atomic task.
pub(super) fn check_plan(plan: &StepPlan, is_partitioned: bool) -> Result<()> {
    if is_partitioned {
        fail!(
            "atomic does not go with partitions, since each partition is a task that commits by itself"
        );
    }
    if plan.writers.iter().any(|it| it.is_user_code()) {
        fail!("atomic needs a built-in writer, since a rust writer is outside the transaction");
    }
    let name = plan.source.name();
    if plan.queried_sources().any(|it| it.name() == name && !it.allows_two_sessions()) {
        fail!(
            "an atomic task reads on one connection while its transaction is open on another; \
             give the source {} a max_connections of 2 or more",
            quoted(name)
        );
    }
    Ok(())
}

/// Fails if the reader's query would wait for the transaction, which waits for the reader.
pub(super) fn check_sessions(
    target: &BlockingSession,
    reading: Option<&BlockingSession>,
) -> Result<()> {
    if reading.is_some_and(|it| it.source.address() == target.source.address())
        && target.call(async |it| it.writer_blocks_readers().await)?
    {
        fail!(
            "an atomic task cannot read the source {} while its own transaction locks it; \
             run `PRAGMA journal_mode = WAL` on that database once",
            quoted(target.source.name())
        );
    }
    Ok(())
}

/// Makes `undo` the first work of an atomic task's transaction, so that the old rows stay if the
/// task fails.
pub(super) struct UndoFirst<'a> {
    pub store: &'a mut dyn CheckpointStore,
    pub target: &'a BlockingSession,
    pub due: Option<&'a DueUndo>,
    pub has_run: bool,
}

impl CheckpointStore for UndoFirst<'_> {
    fn is_atomic(&self) -> bool {
        self.store.is_atomic()
    }

    fn send_ahead(&mut self) -> Result<()> {
        self.store.send_ahead()
    }

    fn is_confirmed(&self) -> bool {
        self.store.is_confirmed()
    }

    fn confirm(&mut self) -> Result<()> {
        self.store.confirm()
    }

    fn confirm_all(&mut self) -> Result<()> {
        self.store.confirm_all()
    }

    fn begin(&mut self) -> Result<()> {
        self.store.begin()?;
        if let Some(undo) = self.due.take() {
            self.has_run = undo.run(self.target)?;
            // The search for a bad row must not go back to before the undo.
            let task = self.target.context.task();
            self.target.call(async |it| it.keep_chunk(task, &[]).await)?;
        }
        Ok(())
    }

    fn commit(&mut self, checkpoint: &Checkpoint, skipped: &[Skipped]) -> Result<()> {
        // An input without records replaces the old rows too.
        if self.due.is_some() {
            self.begin()?;
        }
        self.store.commit(checkpoint, skipped)
    }

    fn pass(&mut self) -> Result<()> {
        self.store.pass()
    }
}
