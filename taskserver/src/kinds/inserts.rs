//! Tells the controller of a `sql` task that inserts rows, so that no restart inserts them again.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rowcall_common::Text;
use rowcall_common::load::{EarlierLoad, LoadKind, LoadOrigin, LoadReport, Undo};
use rowcall_common::task::{EARLIER_LOADS, Effect, Mode, Outcome};
use rowcall_config::FileError;

use super::sql::{self, Sql};
use super::{ServerContext, TaskKind};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;
use crate::lock;

/// Only the first tasks of a split report. The controller knows which of the others have completed,
/// so a large split pays nothing.
const REPORTING_TASKS: u32 = 16;

/// How long it is remembered whether a task's routines insert. Asking costs more than a small task.
const ROUTINE_CHECK: Duration = Duration::from_secs(1);

struct Inserts {
    sql: Sql,
    origin: LoadOrigin,
    /// When the catalog was last asked whether the task's routines insert, and its answer.
    routine_check: Mutex<Option<(Instant, bool)>>,
}

/// Builds a `sql` task, with its keys `undone_by` and `idempotent`.
pub(super) fn build(whole: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let mut rest = whole.clone();
    if let (Some(_), Some(true)) = (rest.take::<Text>("undone_by")?, rest.take("idempotent")?) {
        return Err(whole.fault(whole.span(), "give only one of undone_by and idempotent"));
    }
    let sql = sql::build(&rest)?;
    let declared = whole.sources.declaration_of_script(&whole.parse()?);
    let is_by_routine = declared.is_inferred && sql.script.may_call_routine();
    if declared.undo == Undo::Needless && !is_by_routine {
        return Ok(Arc::new(sql));
    }
    let definition = Some(format!("tasks.{}", whole.name).into());
    let mut origin =
        LoadOrigin { definition, kind: LoadKind::Script, is_by_routine, ..LoadOrigin::default() };
    origin.undo = declared.undo_for(&origin);
    Ok(Arc::new(Inserts { sql, origin, routine_check: Mutex::default() }))
}

impl Inserts {
    /// Whether the task's routines insert rows, or `None` if the catalog has never answered.
    async fn routines_insert(&self, attempt: &Attempt) -> Option<bool> {
        let known = *lock(&self.routine_check);
        if known.is_none_or(|(at, _)| at.elapsed() >= ROUTINE_CHECK) {
            let Sql { source, script, .. } = &self.sql;
            let ask = async { source.session().await.routine_may_insert_twice(script).await };
            if let Some(Ok(answer)) = attempt.end.run_until_cancelled(Box::pin(ask)).await {
                *lock(&self.routine_check) = Some((Instant::now(), answer));
                return Some(answer);
            }
        }
        known.map(|(_, answer)| answer)
    }
}

/// Why the task must not run, if rows of its step are still there that a restart was to remove.
fn obstacle(attempt: &Attempt, stands_in_way: impl Fn(&EarlierLoad) -> bool) -> Option<String> {
    let json = attempt.task.work.params.get(EARLIER_LOADS)?;
    match serde_json::from_str::<Vec<EarlierLoad>>(json) {
        Ok(loads) => loads
            .iter()
            .find(|it| !it.is_unsettled && stands_in_way(it))
            .map(|it| it.obstacle(it.rows)),
        Err(error) => Some(format!("its earlier loads are damaged: {error}")),
    }
}

impl TaskKind for Inserts {
    fn effect(&self) -> Effect {
        self.sql.effect()
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        let (work, spec) = (&attempt.task.work, &attempt.task.spec);
        // A task that has been mended to delete first may follow one that only inserted.
        let stands_in_way =
            |it: &EarlierLoad| !self.origin.is_by_routine || it.origin.is_by_routine;
        if spec.mode != Mode::Settle
            && let Some(cause) = obstacle(attempt, stands_in_way)
        {
            return Box::pin(std::future::ready(AttemptResult::failed(Effect::None, cause)));
        }
        if spec.item >= REPORTING_TASKS && work.job.is_none() {
            return self.sql.run(attempt, host);
        }
        Box::pin(async move {
            let ending = self.sql.run(attempt, host).await;
            let has_undone = ending.outcome == Outcome::Completed;
            let rows = (!has_undone && ending.effect != Effect::Possible).then_some(0);
            if self.origin.is_by_routine {
                let may_have_rows = has_undone || rows.is_none();
                if !self.routines_insert(attempt).await.unwrap_or(may_have_rows) {
                    return ending;
                }
            }
            let origin = self.origin.clone();
            attempt.load.get_or_init(|| Box::new(LoadReport { origin, rows, has_undone }));
            ending
        })
    }
}
