//! `undo`, `undone_by` and `idempotent`: what a load does about the rows of its earlier runs.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;

use rowcall_chunk::step::Checkpoint;
use rowcall_chunk::{BlockingSession, WriterPlan};
use rowcall_common::load::{
    EarlierLoad, LoadOrigin, Undo, describe_rows, kept_params, ways_forward,
};
use rowcall_common::params::underscored;
use rowcall_common::progress::Counts;
use rowcall_common::task::{AttemptSpec, PATH_PARAM, TASK_KEY_PARAM, Task};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, path};
use rowcall_config::FileError;
use rowcall_datasource::{CommitKey, DataSource, Fencing, Script};
use rowcall_record::{Fault, Result, Row, fail};
use toml::Spanned;

use crate::definitions::Definition;

/// The keys, in a `chunk` task or in a writer of job XML.
pub(crate) struct UndoConfig {
    undo: Option<Spanned<String>>,
    undone_by: Option<Text>,
    idempotent: bool,
}

impl UndoConfig {
    /// Takes the keys out of the definition.
    pub fn take(definition: &mut Definition<'_>) -> Result<Self, FileError> {
        let (undo, undone_by) = (definition.take("undo")?, definition.take("undone_by")?);
        Ok(Self { undo, undone_by, idempotent: definition.take("idempotent")?.unwrap_or(false) })
    }

    /// Gives `None` if the writer can repeat its work, and has nothing to undo.
    pub fn plan(
        self,
        definition: &Definition<'_>,
        writer: &WriterPlan,
        source: &DataSource,
    ) -> Result<Option<LoadPlan>, FileError> {
        let undo = Undo::of(self.undo.is_some(), self.undone_by.clone(), self.idempotent);
        let removes_rows = self.undo.is_some() || self.undone_by.is_some();
        let refuse = |cause: &str| Err(definition.fault(definition.span(), cause));
        if (removes_rows && self.idempotent) || (self.undo.is_some() && self.undone_by.is_some()) {
            return refuse("give only one of undo, undone_by and idempotent");
        }
        if removes_rows && !writer.shares_transaction() {
            return refuse("undo and undone_by are for a writer of the kind table or sql");
        }
        let parse = |sql: Spanned<String>| match source.parse(sql.get_ref()) {
            Ok(script) if script.only_changes_rows() => Ok(Arc::new(script)),
            Ok(_) => Err(definition.fault(
                sql.span(),
                "undo takes only DELETE, UPDATE, INSERT, MERGE or SELECT, since other statements \
                 may commit by themselves",
            )),
            Err(error) => Err(definition.fault(sql.span(), error)),
        };
        let script = self.undo.map(parse).transpose()?;
        let is_load = writer.may_insert_twice() || script.is_some();
        let definition = Some(format!("{}s.{}", definition.noun, definition.name).into());
        Ok(is_load.then_some(LoadPlan { definition, undo, script, params: None }))
    }
}

/// What a chunk step that inserts rows does about its earlier runs. The default can do nothing.
#[derive(Clone, Default)]
pub(crate) struct LoadPlan {
    definition: Option<Text>,
    undo: Undo,
    script: Option<Arc<Script>>,
    /// The writer's parameters, if they are not the task's.
    params: Option<Params>,
}

impl LoadPlan {
    pub fn with_params(self, params: Params) -> Self {
        Self { params: Some(params), ..self }
    }

    pub(super) fn origin(&self, task: &Task) -> LoadOrigin {
        let params = kept_params(self.params.as_ref().unwrap_or(&task.work.params));
        LoadOrigin { definition: self.definition.clone(), undo: self.undo.clone(), params }
    }

    /// Undoes the earlier loads, unless another task has, or fails if their rows would stay.
    pub(super) fn undo_earlier(&self, target: &BlockingSession, json: &str) -> Result<()> {
        if self.undo == Undo::Needless {
            return Ok(());
        }
        let mut by_restart = BTreeMap::<u32, Vec<EarlierLoad>>::new();
        for load in serde_json::from_str::<Vec<EarlierLoad>>(json)? {
            let loads = if load.is_unsettled { settle(target, &load)? } else { vec![load] };
            for load in loads {
                by_restart.entry(load.replaced_in).or_default().push(load);
            }
        }
        for (execution, loads) in by_restart.into_iter().rev() {
            let rows = describe_rows(count_rows(&loads));
            if let Some(load) = loads.iter().find(|it| it.cleared_in.is_some())
                && let Undo::Step(step) = &load.origin.undo
            {
                fail!(
                    "an earlier run of this step has committed {rows}, and its `undone_by`, {}, has \
                     not run whole since. To go forward: {}",
                    quoted(step),
                    ways_forward(self.definition.as_deref())
                );
            }
            let Some(script) = &self.script else {
                fail!(
                    "an earlier run of this step has committed {rows}, which it would write again. \
                     To go forward: {}",
                    ways_forward(self.definition.as_deref())
                );
            };
            let has_run =
                run_once(target, script, execution, &loads).map_err(|fault| match fault {
                    Fault::Transient(_) => fault,
                    fault => Fault::fatal(format!("undo: {fault}")),
                });
            if has_run? {
                let tasks = loads.iter().flat_map(|it| it.tasks(target.context.task()));
                delete_skipped(target, &tasks.map(|it| CommitKey::of(&it)).collect::<Vec<_>>())?;
                target.context.print(&format!("undo has run, for {rows} written earlier\n"));
            }
        }
        Ok(())
    }
}

/// The rows that a load has stored, unless the counts do not tell: a record that a trigger sends to
/// another table counts as filtered.
pub(super) fn stored_rows(counts: Counts) -> Option<u64> {
    (counts.written > 0 || counts.filtered == 0).then_some(counts.written)
}

/// What a commit record shows includes all that its task had reported.
fn count_rows(loads: &[EarlierLoad]) -> u64 {
    let rows =
        |is_read| loads.iter().filter(move |it| it.is_unsettled == is_read).map(|it| it.rows);
    rows(true).sum::<u64>().max(rows(false).sum())
}

/// Shuts out what is left of the load's attempts, and returns those of its tasks that have rows.
fn settle(target: &BlockingSession, load: &EarlierLoad) -> Result<Vec<EarlierLoad>> {
    let (mut found, blank) = (Vec::new(), EarlierLoad { values: Vec::new(), ..load.clone() });
    for task in load.tasks(target.context.task()) {
        let key = CommitKey::of(&task);
        let fencing = target.call(async |it| it.raise_fence(&key, u32::MAX, true).await)?;
        let Fencing::Raised(_, record) = fencing else { continue };
        let checkpoint = record.payload.and_then(|it| serde_json::from_str::<Checkpoint>(&it).ok());
        if let Some(rows) = checkpoint.map(|it| stored_rows(it.counts)).filter(|it| *it != Some(0))
        {
            let values = task.spec.splitkey.into_iter().collect();
            found.push(EarlierLoad { values, rows: rows.unwrap_or(0), ..blank.clone() });
        }
    }
    Ok(found)
}

/// Runs the script for all these loads in one transaction. Returns false if it had run already.
fn run_once(
    target: &BlockingSession,
    script: &Script,
    execution: u32,
    loads: &[EarlierLoad],
) -> Result<bool> {
    let task = target.context.task();
    // Tasks that the statement cannot tell apart are undone by one run of it.
    let mut distinct = BTreeSet::new();
    for load in loads {
        check_reach(script, load)?;
        for earlier in load.tasks(task) {
            distinct.insert(values(script, &earlier)?);
        }
    }
    let row = |values: &Vec<Text>| {
        let mut row = Row::default();
        values.iter().for_each(|value| row.push(value.as_str().into()));
        row
    };
    let rows: Vec<_> = distinct.iter().map(row).collect();
    let rows: Vec<_> = rows.iter().collect();
    if !target.call(async |it| it.can_roll_back(script).await)? {
        fail!("it reaches a table without transactions, so it could not run exactly once");
    }
    let step: Vec<_> =
        path::parse(&task.work.path).into_iter().flatten().map(|it| it.key).collect();
    let key = CommitKey::of_claim(task, &format!("undo {execution} {}", step.join("/")));
    let _turn = target.wait(target.source.write_turn())?;
    let has_run = target.call(async |it| it.run_once(&target.fence, &key, script, &rows).await)?;
    has_run.ok_or_else(|| Fault::transient("the task's commit record was changed by somebody else"))
}

/// The earlier task's value for each of the script's parameters.
fn values(script: &Script, earlier: &Task) -> Result<Vec<Text>> {
    let params = earlier.template_params();
    let value = |name: &Text| match params.look_up(name) {
        Some(value) => Ok(value.clone()),
        None => Err(Fault::fatal(format!(
            "{} ran without the parameter {}, or with a value too long to keep",
            earlier.path(),
            quoted(name)
        ))),
    };
    script.parameters().map(value).collect()
}

/// Fails if one of the statements would also remove the rows of other tasks.
fn check_reach(script: &Script, load: &EarlierLoad) -> Result<()> {
    let tells_apart = |names: &[Text]| {
        script.all_statements_use(|used| {
            let is_named =
                |it: &Text| *it == *used || underscored(it, char::is_alphanumeric) == used;
            used == TASK_KEY_PARAM || used == PATH_PARAM || names.iter().any(is_named)
        })
    };
    if let Some(name) = load.partial_splits.iter().find(|it| !tells_apart(slice::from_ref(*it))) {
        fail!(
            "only part of the split by {name} runs again, and a statement would remove the other \
             parts' rows too; restart the whole split, or have each statement use \
             :{TASK_KEY_PARAM}, :{PATH_PARAM} or :{name}"
        );
    }
    if let Some((step, _)) = load.other_steps.iter().find(|(_, names)| !tells_apart(names)) {
        fail!(
            "the step {step} loads with the same definition, and a statement would remove its rows \
             too; have each statement use :{TASK_KEY_PARAM}, :{PATH_PARAM} or a parameter that \
             differs between the steps, or replace `undo` with an `undone_by` step before both"
        );
    }
    Ok(())
}

/// The keys under which the task ran before restarts made it new work.
pub(super) fn replaced_keys(task: &Task) -> Vec<CommitKey> {
    let key = |generation| {
        let spec = AttemptSpec { generation, ..task.spec.clone() };
        CommitKey::of(&Task { work: task.work.clone(), spec })
    };
    (1..task.spec.generation).map(key).collect()
}

/// Deletes the skipped records of replaced work, which would be booked twice if they were mended and
/// loaded.
pub(super) fn delete_skipped(target: &BlockingSession, keys: &[CommitKey]) -> Result<()> {
    let _turn = target.wait(target.source.write_turn())?;
    target.call(async |it| it.delete_skipped(keys).await)
}
