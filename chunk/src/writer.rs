//! Chooses a writer by the `kind` in its definition.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_config::FileError;
use rowcall_datasource::{ChangedTables, DataSource};
use rowcall_record::fail;

use crate::config::{PartTable, PlanContext, RustConfig, RustPart};
use crate::database::statement::StatementsPlan;
use crate::database::table::TableConfig;
use crate::files::{Destination, Encoder, FileWriter, LocatedFile, PathTemplate};
use crate::formats::FORMATS;
use crate::processors::converting;
use crate::session::BlockingSession;
use crate::{Fault, Processor, Result, Writer};

/// A writer that has been checked, and can be made for any attempt.
pub enum WriterPlan {
    Table(TableConfig),
    Sql(StatementsPlan),
    File(PathTemplate, Arc<dyn Encoder>),
    Rust { rust: RustPart<dyn Writer>, rewinds: bool },
}

/// A writer, and a last processor that prepares records for it while it writes the previous chunk.
type WriterParts = (Option<Box<dyn Processor>>, Box<dyn Writer>);

impl WriterPlan {
    /// Returns the plan, and the source that keeps the checkpoint.
    pub fn new(
        table: PartTable,
        context: &PlanContext<'_>,
    ) -> Result<(Self, Arc<DataSource>), FileError> {
        let formats = FORMATS.iter().filter_map(|(kind, _, writer)| Some((*kind, (*writer)?)));
        let with_default_source = |plan| Ok((plan, context.source(None)?));
        let plan = match &*table.kind {
            "table" => TableConfig::plan(context, table).map(|it| (Self::Table(it.0), it.1)),
            "sql" => StatementsPlan::new(context, table).map(|it| (Self::Sql(it.0), it.1)),
            "rust" => context.parse(table).and_then(|rust: RustConfig| {
                let (maker, rewinds) =
                    rust.look_up("writer", &context.definition.parts().writers)?;
                with_default_source(Self::Rust { rust: rust.with(maker), rewinds: *rewinds })
            }),
            kind if let Some((_, plan)) = formats.clone().find(|it| it.0 == kind) => context
                .with_files(table, plan)
                .and_then(|it| with_default_source(Self::File(it.0, it.1))),
            _ => {
                let known = ["table", "sql"].into_iter().chain(formats.map(|it| it.0));
                Err(context.unknown_kind(&table, &known.chain(["rust"]).collect::<Vec<_>>()))
            }
        };
        plan.map_err(|cause| context.error(cause))
    }

    pub fn is_user_code(&self) -> bool {
        matches!(self, Self::Rust { .. })
    }

    /// Whether it writes inside the checkpoint's transaction.
    pub fn shares_transaction(&self) -> bool {
        matches!(self, Self::Table(_) | Self::Sql(_))
    }

    /// Whether writing the same records as new work may add their rows to a database again. Nothing
    /// tells what a user's SQL does: even an upsert may add to a sum.
    pub fn may_insert_twice(&self) -> bool {
        match self {
            Self::Table(table) => table.inserts(),
            _ => self.shares_transaction(),
        }
    }

    /// Whether the order of its records makes no difference.
    pub(crate) fn ignores_order(&self) -> bool {
        matches!(self, Self::Table(table) if table.inserts())
    }

    /// Adds the tables that it changes, for a `sql` reader with this key.
    pub(crate) fn add_changes(
        &self,
        session: &BlockingSession,
        key: &[String],
        changed: &mut ChangedTables,
    ) -> Result<()> {
        match self {
            Self::Table(table) => table.add_changes(session, key, changed),
            Self::Sql(StatementsPlan { script, .. }) => {
                session.call(async |it| it.add_changes_of_script(script, key, changed).await)
            }
            _ => Ok(()),
        }
    }

    /// Fails if its result may depend on the order of partitions. `key` is a `sql` reader's.
    pub(crate) fn check_partitions(
        &self,
        session: &BlockingSession,
        key: Option<&[String]>,
    ) -> Result<()> {
        if let Self::Table(table) = self { table.check_partitions(session, key) } else { Ok(()) }
    }

    /// Whether a restart undoes what was written after the checkpoint.
    pub fn rewinds(&self) -> bool {
        !matches!(self, Self::Rust { rewinds: false, .. })
    }

    /// `session` leads to the source that keeps the checkpoint. With `appends`, an existing file
    /// keeps its contents.
    pub fn make(
        &self,
        params: &Params,
        session: &BlockingSession,
        appends: bool,
    ) -> Result<WriterParts> {
        let (processor, writer) = match self {
            Self::Table(table) => table.parts(session.clone())?,
            Self::Sql(statements) => statements.parts(session.clone(), params.clone())?,
            Self::File(path, encoder) => {
                let (file, task) = (
                    path.until(session.context.end()).fill(params).map_err(Fault::fatal)?,
                    session.context.task(),
                );
                claim(&file, session)?;
                let to = Destination { file, key: task.key(), attempt: task.spec.attempt, appends };
                let writer = FileWriter::new(to, encoder.clone()).with_controls(params)?;
                return Ok((converting(encoder.column_types()), Box::new(writer)));
            }
            Self::Rust { rust, .. } => return Ok((None, rust.make(&session.context, params)?)),
        };
        Ok((Some(processor), writer))
    }
}

/// Fails if another task of the same split writes this file, since one would replace the other's.
pub(crate) fn claim(file: &LocatedFile, session: &BlockingSession) -> Result<()> {
    let key = match file.location.name().filter(|_| !file.location.is_local()) {
        Some(location) => session.key_in_split((location, &file.path)),
        None => session.key_in_split(&file.path),
    };
    let Some(key) = key else { return Ok(()) };
    let own = session.context.task().path();
    let owner = session.call(async |it| it.claim(&key, &own).await)?;
    if owner != own {
        fail!(
            "{owner} writes {} too, and the file would keep the records of only one; \
             give each a file of its own, by a parameter in its path",
            file.name
        );
    }
    Ok(())
}
