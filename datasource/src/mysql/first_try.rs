//! A task's first try, with one commit.

use super::{MySql, RELEASE, get_lock};
use crate::backend::Backend;
use crate::error::Result;
use crate::session::{FirstTry, FirstTryEnd};

pub(super) async fn run(backend: &mut MySql, first: FirstTry<'_>) -> Result<FirstTryEnd> {
    // DDL or a procedure could commit the record before the work is done.
    if !first.run.script.only_changes_rows() {
        return Ok(FirstTryEnd::Unsuited);
    }
    let (lock, insert) = (get_lock(first.run.fence), first.insert_record());
    let begin = format!("{lock}; SET autocommit = 0; {insert}");
    if backend.execute(&begin).await.is_err() || !(first.holds_claim)() {
        return Ok(FirstTryEnd::Abandoned);
    }
    let outputs = backend.run_statements(first.run).await?.finish()?;
    first.store_outputs(backend, &outputs).await?;
    backend.execute(&format!("COMMIT; SET autocommit = 1; {RELEASE}")).await?;
    Ok(FirstTryEnd::Committed { outputs, is_clean: true })
}
