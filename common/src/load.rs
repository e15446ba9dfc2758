//! What keeps a restart from writing a load's rows twice.
//!
//! A *load* is a task that inserts rows. It tells the controller what it has committed.
//! When a restart makes such a task new work, the controller refuses, or hands the earlier load to
//! the step's new tasks, which undo it before they write.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::task::{AttemptSpec, Task, Work};
use crate::text::quoted;
use crate::{Params, Text, is_default};

/// Longer values are lists or documents, which identify no rows and would swell the run's state.
const KEPT_VALUE_BYTES: usize = 256;
const KEPT_PARAMS_BYTES: usize = 8192;

/// What a definition says about the rows of its earlier loads.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Undo {
    #[default]
    Undeclared,
    /// The key `undo`.
    Statement,
    /// The key `undone_by`.
    Step(Text),
    /// The key `idempotent`, or SQL that inserts no row twice.
    Needless,
}

impl Undo {
    /// What the keys `undo`, `undone_by` and `idempotent` declare.
    pub fn of(has_statement: bool, undone_by: Option<Text>, is_idempotent: bool) -> Self {
        match undone_by {
            _ if has_statement => Self::Statement,
            Some(step) => Self::Step(step),
            None if is_idempotent => Self::Needless,
            None => Self::Undeclared,
        }
    }
}

/// What today's definition of a task or a writer tells a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Declaration {
    pub undo: Undo,
    /// The parameters that it uses, or `None` if it may use any.
    pub params: Option<Vec<Text>>,
    /// The `table` of a task's writer.
    pub table: Option<Text>,
    /// Whether `undo` is [`Undo::Needless`] only because the text of its SQL inserts no row twice.
    #[serde(default)]
    pub is_inferred: bool,
}

impl Declaration {
    /// What it says about the rows of this load. No text speaks for what a routine inserts.
    pub fn undo_for(&self, origin: &LoadOrigin) -> Undo {
        if self.is_inferred && origin.is_by_routine { Undo::Undeclared } else { self.undo.clone() }
    }
}

/// Declarations by the names of their definitions, such as `tasks.LOAD` or `writers.ledger`.
pub type Undos = BTreeMap<Text, Declaration>;

/// What writes a load's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadKind {
    /// A writer of the kind `table` or `sql`.
    #[default]
    Chunks,
    /// A writer of the kind `rust`.
    OwnWriter,
    /// A `sql` task.
    Script,
}

/// What a load ran with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadOrigin {
    /// This is `None` if no one definition speaks for the load.
    pub definition: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: LoadKind,
    /// Whether it is a `sql` task whose rows are inserted by a routine that it calls.
    #[serde(skip_serializing_if = "is_default")]
    pub is_by_routine: bool,
    /// What the definition declared then. It counts only if today's definition is not known.
    #[serde(skip_serializing_if = "is_default")]
    pub undo: Undo,
    /// The parameters for an `undo` statement, which a restart's amendments must not change.
    #[serde(skip_serializing_if = "is_default")]
    pub params: Params,
    /// The [`digest`] of each parameter that is too long to keep.
    #[serde(skip_serializing_if = "is_default")]
    pub digests: Params,
    /// The parameters that its processors and its writer use, and that so decide its rows.
    #[serde(skip_serializing_if = "is_default")]
    pub row_params: Vec<Text>,
    /// The `table` of its writer.
    #[serde(skip_serializing_if = "is_default")]
    pub table: Option<Text>,
}

impl LoadOrigin {
    pub fn with_params(mut self, params: &Params) -> Self {
        let mut all: Vec<_> = params.iter().filter(|(name, _)| !name.starts_with('=')).collect();
        all.sort_by_key(|(name, value)| name.len() + value.len());
        let mut bytes = 0;
        for (name, value) in all {
            if value.len() <= KEPT_VALUE_BYTES {
                bytes += name.len() + value.len();
            }
            if value.len() <= KEPT_VALUE_BYTES && bytes <= KEPT_PARAMS_BYTES {
                self.params.set(name.clone(), value.clone());
            } else {
                self.digests.set(name.clone(), digest(value));
            }
        }
        self
    }

    /// What the load's own definition can be given, so that it may run anew.
    pub fn own_way(&self) -> &'static str {
        match self.kind {
            LoadKind::Chunks => "an `undo` statement that removes the rows",
            LoadKind::OwnWriter => "`idempotent = true` if its writer can safely repeat",
            LoadKind::Script if self.is_by_routine => {
                "`idempotent = true` if the routine that inserts its rows can safely repeat"
            }
            LoadKind::Script => {
                "a DELETE of the rows before its INSERT, `idempotent = true` if it can safely repeat"
            }
        }
    }

    /// How to run the load anew although it has committed rows.
    pub fn ways_forward(&self) -> String {
        let own_way = self.own_way();
        let declare = self.definition.as_ref().map(|name| {
            format!(
                "give [{name}] {own_way}, or an `undone_by` step before it that removes them and \
                 that the restart also runs (a task server reads these when it starts); or, "
            )
        });
        format!(
            "{}if the rows are gone or wanted twice, restart with --write-again (`write_again` in \
             the API, `writeagain = 1` in bt_commands)",
            declare.unwrap_or_default()
        )
    }
}

/// Tells a long value from others.
pub fn digest(value: &str) -> Text {
    blake3::hash(value.as_bytes()).to_hex()[..16].into()
}

/// What an attempt at a load has found in its commit record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadReport {
    pub origin: LoadOrigin,
    /// The rows of all the task's attempts, or `None` if there may be some and nothing tells how many.
    pub rows: Option<u64>,
    /// Nothing is left to do about the earlier loads that the task was given.
    pub has_undone: bool,
}

/// Tasks of one node that have committed rows, and that have been made new work since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierLoad {
    /// The node's path.
    pub path: Text,
    pub splitby: Option<Text>,
    /// The tasks' split values. A node that is not split has none, and neither has a `sql` task's.
    pub values: Vec<Text>,
    pub generation: u32,
    pub origin: LoadOrigin,
    /// This is 0 if the number is not known.
    pub rows: u64,
    /// No report says what the tasks have committed, so their commit records must be read.
    pub is_unsettled: bool,
    /// The execution that made the tasks new work. All of a step's that share it are undone at once.
    pub replaced_in: u32,
    /// The parameters of the splits whose other values keep their rows.
    pub partial_splits: Vec<Text>,
    /// The other steps that run the same definition, each with the parameters that differ there.
    #[serde(skip_serializing_if = "is_default")]
    pub other_steps: BTreeMap<Text, Vec<Text>>,
    /// The path of the scope whose `undone_by` step has yet to remove the rows.
    #[serde(skip_serializing_if = "is_default")]
    pub cleared_in: Option<Text>,
    /// The parameters that this step uses, or `None` if it may use any.
    #[serde(skip_serializing_if = "is_default")]
    pub clearing_params: Option<Vec<Text>>,
    #[serde(skip_serializing_if = "is_default")]
    pub waiver: Option<Waiver>,
    /// The restart had `--write-again`, so an `undo` need not find the rows.
    #[serde(skip_serializing_if = "is_default")]
    pub may_be_gone: bool,
}

/// What has come of an operator's leave to write a load's rows again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Waiver {
    /// It was given for this execution, and lapses if the step commits nothing in it.
    Given(u32),
    /// The rows no longer stand in a restart's way, but an `undo` still removes them.
    Used,
}

impl EarlierLoad {
    /// Why a task that cannot undo this load, of so many rows, fails before it writes.
    pub fn obstacle(&self, rows: u64) -> String {
        let cause = match &self.origin.undo {
            Undo::Step(step) if self.cleared_in.is_some() => format!(
                "and its `undone_by`, {}, has not run whole since, with the parameters that they \
                 were written with",
                quoted(step)
            ),
            _ => "which it would write again".to_owned(),
        };
        format!(
            "an earlier run of this step has committed {}, {cause}. To go forward: {}",
            describe_rows(rows),
            self.origin.ways_forward()
        )
    }

    /// The tasks as they were, so that they give their keys and parameters. `successor` is any task
    /// of the same event.
    pub fn tasks<'a>(&'a self, successor: &'a Task) -> impl Iterator<Item = Task> + 'a {
        let work = Arc::new(Work {
            path: self.path.clone(),
            params: self.origin.params.clone(),
            splitby: self.splitby.clone(),
            ..Work::clone(&successor.work)
        });
        let unsplit = self.values.is_empty().then_some(None);
        self.values.iter().cloned().map(Some).chain(unsplit).map(move |splitkey| {
            let generation = self.generation;
            let spec = AttemptSpec { generation, splitkey, ..successor.spec.clone() };
            Task { work: work.clone(), spec }
        })
    }
}

/// A number of rows in words. 0 stands for a number that is not known.
pub fn describe_rows(rows: u64) -> String {
    match rows {
        0 => "an unknown number of rows".to_owned(),
        1 => "1 row".to_owned(),
        _ => format!("{rows} rows"),
    }
}
