//! A task's first try, with one commit. If its statements take literals, it has two round trips.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Executor};

use super::{Postgres, literals, lock_number};
use crate::error::Result;
use crate::outputs::Outputs;
use crate::session::{FirstTry, FirstTryEnd};

/// BEGIN and the record's INSERT come before the script's statements.
const OWN_STATEMENTS: usize = 2;

pub(super) async fn run(backend: &mut Postgres, first: FirstTry<'_>) -> Result<FirstTryEnd> {
    let run = first.run;
    let (insert, lock) = (first.insert_record(), lock_number(run.fence));
    let mut sql = format!("BEGIN; {insert} FROM pg_try_advisory_xact_lock({lock})");
    let statements = run.script.with_literals(run.params);
    sql.extend(statements.iter().flatten().flat_map(|it| ["; ", it.as_str()]));
    let mut finished = 0_usize;
    let results = backend.connection.execute_many(sqlx::raw_sql(AssertSqlSafe(sql)));
    if let Err(error) = results.map_ok(|_| finished += 1).try_collect::<()>().await {
        return match finished.checked_sub(OWN_STATEMENTS).and_then(|at| run.calls().nth(at)) {
            // A bound value may still do, as 1.5 does beside an integer.
            Some(call) if literals::arose_in_parsing(&error) => {
                call.statement.refuse_literals();
                Ok(FirstTryEnd::Abandoned)
            }
            Some(call) => Err(call.numbered(error.into())),
            None if error.as_database_error().is_some() => Ok(FirstTryEnd::Abandoned),
            None => Err(error.into()),
        };
    }
    if !(first.holds_claim)() {
        return Ok(FirstTryEnd::Abandoned);
    }
    let outputs = match statements {
        Some(_) => Outputs::default().finish(run)?,
        None => backend.run_statements(run, true).await?.finish(run)?,
    };
    if !outputs.is_empty() {
        backend.reset_settings().await?;
        first.store_outputs(backend, &outputs).await?;
    }
    backend.commit_script(run.script.only_changes_rows()).await?;
    Ok(FirstTryEnd::Committed { outputs, is_clean: true })
}
