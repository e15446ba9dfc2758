//! A task's first try, which inserts its commit record inside its own transaction and so commits
//! only once.
//!
//! The record's key stands in for a committed fence. If a later try has raised a fence, the INSERT
//! fails. If it comes to raise one afterwards, it ends this transaction or finds the record `done`.

use rowcall_common::Params;

use super::Session;
use crate::backend::{Backend, ScriptRun};
use crate::dispatch::dispatch;
use crate::error::{Error, Result};
use crate::fence::{CommitKey, CommitState, FORMAT, Fence, StateChange};
use crate::script::Script;

/// What a backend needs for [`Backend::run_first_try`].
#[derive(Clone, Copy)]
pub(crate) struct FirstTry<'a> {
    pub run: ScriptRun<'a>,
    pub table: &'a str,
    /// Must hold at some time after the record is inserted, or the try may not commit. Otherwise a
    /// process that was frozen could repeat a task whose record has been purged since.
    pub holds_claim: &'a (dyn Fn() -> bool + Sync),
}

pub(crate) enum FirstTryEnd {
    Committed {
        outputs: Params,
        /// Whether the connection is as good as new.
        is_clean: bool,
    },
    /// Nothing was sent, because a statement might commit by itself.
    Unsuited,
    /// Nothing will commit, and the connection must be closed.
    Abandoned,
}

impl FirstTry<'_> {
    /// An INSERT of the record as `done`. It ends in a list of values, which a FROM may follow.
    pub fn insert_record(&self) -> String {
        let Fence { key: CommitKey { run, task }, value, .. } = self.run.fence;
        format!(
            "INSERT INTO {} (runkey, taskkey, format, fence, state) \
             SELECT '{run}', '{task}', {FORMAT}, {value}, 'done'",
            self.table
        )
    }

    pub async fn store_outputs(self, backend: &mut impl Backend, outputs: &Params) -> Result<()> {
        if outputs.is_empty() {
            return Ok(());
        }
        let (table, fence, done) = (self.table, self.run.fence, CommitState::Done);
        let payload = outputs.to_json();
        let change = StateChange { table, fence, from: done, to: done, payload: Some(&payload) };
        if backend.change_state(change).await? == 1 { Ok(()) } else { Err(Error::RolledBack) }
    }
}

impl Session {
    /// Runs a script under [`Fence::of_first_try`], and returns its outputs.
    ///
    /// `None` means that nothing has been done, and that the task must raise a fence and start
    /// over. That also meets and tells whatever has kept the record from being inserted.
    pub async fn run_first_try(
        &mut self,
        script: &Script,
        params: &Params,
        fence: &Fence,
        holds_claim: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Params>> {
        if !script.transaction || script.check_params(params).is_err() {
            return Ok(None);
        }
        let source = self.source.clone();
        let Ok(connection) = self.start_under(fence).await else { return Ok(None) };
        let Ok(table) = source.with_timeout(connection.commit_table()).await else {
            return Ok(None);
        };
        if !dispatch!(connection, |it| it.can_roll_back(script))? {
            return self.finish(None);
        }
        let run = ScriptRun { script, params, fence, first_row_only: false };
        let first = FirstTry { run, table: &table, holds_claim };
        match dispatch!(connection, |it| it.run_first_try(first))? {
            FirstTryEnd::Committed { outputs, is_clean } => {
                self.is_clean = is_clean;
                Ok(Some(outputs))
            }
            FirstTryEnd::Unsuited => self.finish(None),
            FirstTryEnd::Abandoned => Ok(None),
        }
    }
}
