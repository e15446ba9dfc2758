//! A task's first try, with one commit. If its statements take literals, it has two round trips.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, Row};

use super::{MySql, RELEASE, get_lock};
use crate::backend::Backend;
use crate::error::Result;
use crate::notices;
use crate::outputs::Outputs;
use crate::session::{FirstTry, FirstTryEnd};

/// The lock, the start of the transaction and the record's INSERT come before the script.
const OWN_STATEMENTS: usize = 3;

pub(super) async fn run(backend: &mut MySql, first: FirstTry<'_>) -> Result<FirstTryEnd> {
    let run = first.run;
    // DDL or a procedure could commit the record before the work is done.
    if !run.script.only_changes_rows() {
        return Ok(FirstTryEnd::Unsuited);
    }
    let (lock, insert) = (get_lock(run.fence), first.insert_record());
    let mut sql = format!("{lock}; SET autocommit = 0; {insert}");
    let statements = run.script.with_literals(run.params);
    sql.extend(statements.iter().flatten().flat_map(|it| ["; ", it.as_str(), "; SHOW WARNINGS"]));
    let call_after = |finished: usize| run.calls().nth(finished.checked_sub(OWN_STATEMENTS)? / 2);
    let (mut finished, mut may_be_misread) = (0, false);
    let results = backend.0.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
    let results = results.map_ok(|result| match result {
        Either::Left(_) => finished += 1,
        Either::Right(warning) => {
            let text = |at: usize| {
                String::from_utf8_lossy(warning.try_get_unchecked(at).unwrap_or_default())
            };
            match call_after(finished) {
                // The bound statement tells whether the warning is a fault.
                Some(call) if run.script.check_after(call.statement).is_some() => {
                    call.statement.refuse_literals();
                    may_be_misread = true;
                }
                _ => notices::print(&format!("{} {}", text(0), text(1)), text(2)),
            }
        }
    });
    if let Err(error) = results.try_collect::<()>().await {
        return match call_after(finished) {
            Some(call) => Err(call.numbered(error.into())),
            None if error.as_database_error().is_some() => Ok(FirstTryEnd::Abandoned),
            None => Err(error.into()),
        };
    }
    if may_be_misread || !(first.holds_claim)() {
        return Ok(FirstTryEnd::Abandoned);
    }
    let outputs = match statements {
        Some(_) => Outputs::default().finish(run)?,
        None => backend.run_statements(run).await?.finish(run)?,
    };
    first.store_outputs(backend, &outputs).await?;
    backend.execute(&format!("COMMIT; SET autocommit = 1; {RELEASE}")).await?;
    Ok(FirstTryEnd::Committed { outputs, is_clean: run.script.leaves_session_alone() })
}
