//! Tells the controller of a `sql` task that inserts rows, so that no restart inserts them again.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rowcall_common::Text;
use rowcall_common::load::{EarlierLoad, LoadKind, LoadOrigin, LoadReport, Undo};
use rowcall_common::task::{EARLIER_LOADS, Effect, Mode, Outcome};
use rowcall_config::FileError;

use super::{ServerContext, TaskKind, sql};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;

/// Only the first tasks of a split report. The controller knows which of the others have completed,
/// so a large split pays nothing.
const REPORTING_TASKS: u32 = 16;

struct Inserts {
    sql: Arc<dyn TaskKind>,
    origin: LoadOrigin,
}

/// Builds a `sql` task, with its keys `undone_by` and `idempotent`.
pub(super) fn build(whole: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    let mut rest = whole.clone();
    if let (Some(_), Some(true)) = (rest.take::<Text>("undone_by")?, rest.take("idempotent")?) {
        return Err(whole.fault(whole.span(), "give only one of undone_by and idempotent"));
    }
    let sql = sql::build(&rest)?;
    let undo = whole.sources.declaration_of_script(&whole.parse()?).undo;
    if undo == Undo::Needless {
        return Ok(sql);
    }
    let definition = Some(format!("tasks.{}", whole.name).into());
    let origin = LoadOrigin { definition, kind: LoadKind::Script, undo, ..LoadOrigin::default() };
    Ok(Arc::new(Inserts { sql, origin }))
}

/// Why the task must not run, if rows of its step are still there that a restart was to remove.
fn obstacle(attempt: &Attempt) -> Option<String> {
    let json = attempt.task.work.params.get(EARLIER_LOADS)?;
    match serde_json::from_str::<Vec<EarlierLoad>>(json) {
        Ok(loads) => loads.iter().find(|it| !it.is_unsettled).map(|it| it.obstacle(it.rows)),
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
        if spec.mode != Mode::Settle
            && let Some(cause) = obstacle(attempt)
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
            let origin = self.origin.clone();
            attempt.load.get_or_init(|| Box::new(LoadReport { origin, rows, has_undone }));
            ending
        })
    }
}
