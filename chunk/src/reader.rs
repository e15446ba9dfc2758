//! Chooses a reader by the `kind` in its definition.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_config::FileError;
use rowcall_datasource::DataSource;
use rowcall_record::fail;
use serde::Deserialize;

use crate::config::{PartTable, PlanContext, RustConfig, RustPart};
use crate::database::SqlReaderPlan;
use crate::formats::{FORMATS, FileReaderPlan};
use crate::partition::PartitionedReader;
use crate::session::BlockingSession;
use crate::{Position, Reader, Result, TaskContext};

#[derive(Deserialize)]
#[serde(transparent)]
pub struct ReaderConfig(PartTable);

/// A reader that has been checked, and can be made for any attempt.
pub enum ReaderPlan {
    Files(FileReaderPlan),
    Sql(SqlReaderPlan),
    Rust(RustPart<dyn Reader>),
}

impl ReaderConfig {
    pub fn plan(self, context: &PlanContext<'_>) -> Result<ReaderPlan, FileError> {
        let formats = FORMATS.iter().filter_map(|(kind, reader, _)| Some((*kind, (*reader)?)));
        let plan = match &*self.0.kind {
            "sql" => SqlReaderPlan::new(context, self.0).map(ReaderPlan::Sql),
            "rust" => {
                let rust: RustConfig = context.parse(self.0).map_err(|it| context.error(it))?;
                let maker = rust.look_up(context, "reader", &context.definition.parts().readers)?;
                Ok(ReaderPlan::Rust(rust.with(maker)))
            }
            kind if let Some((_, plan)) = formats.clone().find(|it| it.0 == kind) => {
                plan(context, self.0).map(ReaderPlan::Files)
            }
            _ => {
                let known: Vec<_> = formats.map(|it| it.0).chain(["sql", "rust"]).collect();
                Err(context.unknown_kind(&self.0, &known))
            }
        };
        plan.map_err(|cause| context.error(cause))
    }
}

impl ReaderPlan {
    pub fn is_user_code(&self) -> bool {
        matches!(self, Self::Rust(_))
    }

    pub fn source(&self) -> Option<&Arc<DataSource>> {
        if let Self::Sql(sql) = self { Some(&sql.source) } else { None }
    }

    /// `session` leads to its [source](Self::source). `partition` is one that
    /// [`partition`](Self::partition) returned.
    pub fn make(
        &self,
        task: &Arc<dyn TaskContext>,
        params: &Params,
        session: Option<&BlockingSession>,
        partition: Option<&Position>,
    ) -> Result<Box<dyn Reader>> {
        if let Self::Rust(rust) = self {
            return rust.make(task, params);
        }
        let mut reader = self.built_in(&**task, params, session)?;
        partition.map_or(Ok(()), |partition| reader.restrict(partition))?;
        Ok(reader)
    }

    /// Divides the input into up to `count` partitions.
    pub fn partition(
        &self,
        task: &dyn TaskContext,
        params: &Params,
        session: Option<&BlockingSession>,
        count: u64,
    ) -> Result<Vec<Position>> {
        self.built_in(task, params, session)?.partition(count)
    }

    fn built_in(
        &self,
        task: &dyn TaskContext,
        params: &Params,
        session: Option<&BlockingSession>,
    ) -> Result<Box<dyn PartitionedReader>> {
        match (self, session) {
            (Self::Files(make), _) => make(params, task.end()),
            (Self::Sql(sql), Some(session)) => sql.make(session, params),
            _ => fail!("this reader runs no query"),
        }
    }
}
