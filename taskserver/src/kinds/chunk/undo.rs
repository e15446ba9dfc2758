//! `undo`, `undone_by` and `idempotent`: what a load does about the rows of its earlier runs.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;

use rowcall_chunk::step::Checkpoint;
use rowcall_chunk::{BlockingSession, WriterPlan};
use rowcall_common::load::{EarlierLoad, LoadKind, LoadOrigin, Undo, describe_rows};
use rowcall_common::params::underscored;
use rowcall_common::progress::Counts;
use rowcall_common::task::{AttemptSpec, PATH_PARAM, TASK_KEY_PARAM, Task};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text, path};
use rowcall_config::FileError;
use rowcall_datasource::{CommitKey, DataSource, Fencing, Operation, Script};
use rowcall_record::{Fault, Result, Row, fail};
use toml::Spanned;

use super::part_keys::PartKeys;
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
        let kind = if writer.is_user_code() { LoadKind::OwnWriter } else { LoadKind::Chunks };
        if self.undo.is_some() && !writer.shares_transaction() {
            return refuse("undo is for a writer of the kind table or sql");
        }
        if removes_rows && !writer.shares_transaction() && !writer.is_user_code() {
            return refuse("undone_by is for a writer of the kind table, sql or rust");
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
        let (keys, mut limits) = (definition.parse::<PartKeys>()?, Vec::new());
        if let Some(script) = &script {
            if keys.reads_uncommitted(source) {
                return refuse(
                    "the reader queries the writer's table, and would still see the rows that undo \
                     removes, since an atomic task commits that at its end; use undone_by",
                );
            }
            let limit = |table: Option<String>| keys.rows_per_record(&table?, source);
            limits.extend(script.unkeyed_deletes().into_iter().map(limit));
        }
        let mut deleted = script.iter().flat_map(|it| it.tables_with(Operation::Delete));
        let deletes_own_rows = deleted.any(|it| keys.rows_per_record(&it, source).is_some());
        let is_load = writer.may_insert_twice() || writer.is_user_code() || script.is_some();
        let definition = Some(format!("{}s.{}", definition.noun, definition.name).into());
        let (row_params, table, params) = (keys.row_params(source), keys.table(), None);
        Ok(is_load.then_some(LoadPlan {
            definition,
            kind,
            undo,
            script,
            limits,
            deletes_own_rows,
            row_params,
            table,
            params,
        }))
    }
}

/// What a chunk step that inserts rows does about its earlier runs. The default can do nothing.
#[derive(Clone, Default)]
pub(crate) struct LoadPlan {
    definition: Option<Text>,
    kind: LoadKind,
    undo: Undo,
    script: Option<Arc<Script>>,
    /// For each statement of the script, how many rows it may delete for each record that it undoes.
    limits: Vec<Option<u64>>,
    /// Whether the script deletes from the writer's table.
    deletes_own_rows: bool,
    row_params: Vec<Text>,
    table: Option<Text>,
    /// The writer's parameters, if they are not the task's.
    params: Option<Params>,
}

impl LoadPlan {
    pub fn with_params(self, params: Params) -> Self {
        Self { params: Some(params), ..self }
    }

    pub(super) fn origin(&self, task: &Task) -> LoadOrigin {
        let (definition, undo, table) =
            (self.definition.clone(), self.undo.clone(), self.table.clone());
        let params = self.params.as_ref().unwrap_or(&task.work.params);
        let is_used = |name: &&Text| {
            let alias = underscored(name, char::is_alphanumeric);
            self.row_params.iter().any(|it| it == *name || *it == alias)
        };
        let row_params = params.iter().map(|(name, _)| name).filter(is_used).cloned().collect();
        LoadOrigin { definition, kind: self.kind, undo, row_params, table, ..LoadOrigin::default() }
            .with_params(params)
    }

    /// Finds what there is to undo of the earlier loads, or fails if their rows would stay.
    pub(super) fn prepare(&self, target: &BlockingSession, json: &str) -> Result<Option<DueUndo>> {
        if self.undo == Undo::Needless {
            return Ok(None);
        }
        let mut loads = Vec::new();
        for load in serde_json::from_str::<Vec<EarlierLoad>>(json)? {
            loads.extend(if load.is_unsettled { settle(target, &load)? } else { vec![load] });
        }
        let (Some(first), task) = (loads.first(), target.context.task()) else { return Ok(None) };
        let awaiting = loads.iter().find(|it| it.cleared_in.is_some());
        let (Some(script), None) = (&self.script, awaiting) else {
            let mut load = awaiting.unwrap_or(first).clone();
            (load.origin.definition, load.origin.kind) = (self.definition.clone(), self.kind);
            fail!("{}", load.obstacle(count_rows(&loads)));
        };
        // Tasks that the statement cannot tell apart are undone by one run of it.
        let mut values = BTreeMap::<u32, BTreeSet<Vec<Text>>>::new();
        for load in &loads {
            check_reach(script, load).map_err(in_undo)?;
            for earlier in load.tasks(task) {
                let of_task = values_of(script, &earlier).map_err(in_undo)?;
                values.entry(load.replaced_in).or_default().insert(of_task);
            }
        }
        if !target.call(async |it| it.can_roll_back(script).await)? {
            fail!(
                "undo: it reaches a table without transactions, so it could not run exactly once"
            );
        }
        let must_find_rows =
            self.deletes_own_rows && loads.iter().all(|it| it.rows > 0 && !it.may_be_gone);
        let (script, limits) = (script.clone(), self.limits.clone());
        Ok(Some(DueUndo { script, limits, must_find_rows, loads, values }))
    }
}

/// Earlier loads that a task undoes before it writes, unless another task of its step has.
pub(super) struct DueUndo {
    script: Arc<Script>,
    limits: Vec<Option<u64>>,
    /// Whether it has missed the loads' rows if it changes none.
    must_find_rows: bool,
    loads: Vec<EarlierLoad>,
    /// The values for each run of the script, by the execution that replaced the work.
    values: BTreeMap<u32, BTreeSet<Vec<Text>>>,
}

impl DueUndo {
    /// Runs it in a transaction of its own.
    pub fn commit(&self, target: &BlockingSession) -> Result<()> {
        let turn = target.wait(target.source.write_turn())?;
        if !target.call(async |it| it.begin_chunk(&target.fence).await)? {
            return Err(Fault::transient("the task's commit record was changed by somebody else"));
        }
        let has_run = self.run(target)?;
        target.call(async |it| it.commit_undo().await).map_err(in_undo)?;
        drop(turn);
        if has_run { self.conclude(target) } else { Ok(()) }
    }

    /// Runs it in the transaction that is open. Returns false if it had run already.
    pub fn run(&self, target: &BlockingSession) -> Result<bool> {
        let task = target.context.task();
        let step: Vec<_> =
            path::parse(&task.work.path).into_iter().flatten().map(|it| it.key).collect();
        let row = |values: &Vec<Text>| {
            let mut row = Row::default();
            values.iter().for_each(|value| row.push(value.as_str().into()));
            row
        };
        let (mut deleted, mut has_run) = (vec![0; self.limits.len()], false);
        for (execution, values) in self.values.iter().rev() {
            let key = CommitKey::of_claim(task, &format!("undo {execution} {}", step.join("/")));
            let rows: Vec<_> = values.iter().map(row).collect();
            let changes = target
                .call(async |it| it.undo_once(&target.fence, &key, &self.script, &rows).await);
            if let Some(changes) = changes.map_err(in_undo)? {
                deleted.iter_mut().zip(changes).for_each(|(total, more)| *total += more);
                has_run = true;
            }
        }
        if has_run && self.must_find_rows && deleted.iter().all(|it| *it == 0) {
            fail!(
                "undo: it finds none of the {} that this step has written, so the load would add \
                 them again. Mend the statement; or, if the rows are gone, restart with --write-again",
                describe_rows(count_rows(&self.loads))
            );
        }
        self.check_deleted(&deleted).map(|()| has_run)
    }

    /// Fails if a statement has deleted more rows from the writer's table than the loads put there.
    /// No statement's text could tell which other steps, events or programs write that table.
    fn check_deleted(&self, deleted: &[u64]) -> Result<()> {
        let counts = self.loads.iter().map(|it| (it.rows > 0).then_some(it.rows));
        let Some(records) = counts.sum::<Option<u64>>() else { return Ok(()) };
        for (deleted, limit) in deleted.iter().zip(&self.limits) {
            if let Some(written) = limit.map(|it| it * records).filter(|it| it < deleted) {
                fail!(
                    "undo: a statement would delete {deleted} rows, but this step has written only \
                     {written}, so the others are another step's or event's; nothing is undone. \
                     Narrow the statement, as by :{TASK_KEY_PARAM}; or, if all those rows are to \
                     go, replace `undo` with an `undone_by` step, or delete them yourself"
                );
            }
        }
        Ok(())
    }

    /// Follows the commit of the transaction in which it has run.
    pub fn conclude(&self, target: &BlockingSession) -> Result<()> {
        let tasks = self.loads.iter().flat_map(|it| it.tasks(target.context.task()));
        delete_skipped(target, &tasks.map(|it| CommitKey::of(&it)).collect::<Vec<_>>())?;
        let rows = describe_rows(count_rows(&self.loads));
        target.context.print(&format!("undo has run, for {rows} written earlier\n"));
        Ok(())
    }
}

fn in_undo(fault: Fault) -> Fault {
    match fault {
        Fault::Transient(_) => fault,
        fault => Fault::fatal(format!("undo: {fault}")),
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

/// The earlier task's value for each of the script's parameters.
fn values_of(script: &Script, earlier: &Task) -> Result<Vec<Text>> {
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
    if keys.is_empty() {
        return Ok(());
    }
    let _turn = target.wait(target.source.write_turn())?;
    target.call(async |it| it.delete_skipped(keys).await)
}
