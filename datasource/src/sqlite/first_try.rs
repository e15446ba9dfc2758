//! A task's first try, with one commit.

use super::Sqlite;
use crate::backend::Backend;
use crate::error::Result;
use crate::session::{FirstTry, FirstTryEnd};

pub(super) async fn run(backend: &mut Sqlite, first: FirstTry<'_>) -> Result<FirstTryEnd> {
    let begin = format!("BEGIN IMMEDIATE; {}", first.insert_record());
    if backend.execute(&begin).await.is_err() || !(first.holds_claim)() {
        return Ok(FirstTryEnd::Abandoned);
    }
    let outputs = backend.run_statements(first.run).await?.finish(first.run)?;
    first.store_outputs(backend, &outputs).await?;
    backend.execute("COMMIT").await?;
    Ok(FirstTryEnd::Committed { outputs, is_clean: first.run.script.only_changes_rows() })
}
