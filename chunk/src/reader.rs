//! Chooses a reader by the `kind` in its definition.

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_config::FileError;
use rowcall_datasource::DataSource;
use rowcall_record::convert::Notation;
use rowcall_record::fail;

use tokio_util::sync::CancellationToken;

use crate::Record;
use crate::config::{PartTable, PlanContext, RustPart};
use crate::database::reader::{SqlReader, SqlReaderPlan};
use crate::files::LocatedFile;
use crate::formats::{FORMATS, FileReaderPlan};
use crate::own_reader::{self, OwnReader};
use crate::parts::PartitionedReader;
use crate::session::BlockingSession;
use crate::{Expect, Position, Reader, Result, TaskContext, WriterPlan};

/// A reader that has been checked, and can be made for any attempt.
pub enum ReaderPlan {
    Files(FileReaderPlan),
    Sql(SqlReaderPlan),
    Rust(RustPart<dyn Reader>, Notation),
}

impl ReaderPlan {
    pub fn new(table: PartTable, context: &PlanContext<'_>) -> Result<Self, FileError> {
        let formats = FORMATS.iter().filter_map(|(kind, reader, _)| Some((*kind, (*reader)?)));
        let plan = match &*table.kind {
            "sql" => SqlReaderPlan::new(context, table).map(Self::Sql),
            "rust" => own_reader::plan(context, table),
            kind if let Some((_, plan)) = formats.clone().find(|it| it.0 == kind) => {
                context.with_files(table, plan).map(Self::Files)
            }
            _ => {
                let known: Vec<_> = formats.map(|it| it.0).chain(["sql", "rust"]).collect();
                Err(context.unknown_kind(&table, &known))
            }
        };
        plan.map_err(|cause| context.error(cause))
    }

    pub fn is_user_code(&self) -> bool {
        matches!(self, Self::Rust(..))
    }

    pub fn source(&self) -> Option<&Arc<DataSource>> {
        if let Self::Sql(sql) = self { Some(&sql.source) } else { None }
    }

    /// `target` keeps the checkpoint, and `session` leads to the reader's [source](Self::source).
    /// `partition` is one that [`partition`](Self::partition) returned.
    pub fn make(
        &self,
        expect: &Expect,
        target: &BlockingSession,
        writers: &[Arc<WriterPlan>],
        params: &Params,
        session: Option<&BlockingSession>,
        partition: Option<&Position>,
    ) -> Result<Box<dyn Reader>> {
        let reader = self.unchecked(target, writers, params, session, partition)?;
        match partition {
            Some(_) => Ok(reader),
            None => self.expecting(expect, reader, params, target.context.end()),
        }
    }

    /// The files that match its path now.
    pub fn find(&self, params: &Params, end: &CancellationToken) -> Result<Vec<LocatedFile>> {
        self.files()?.find(params, end)
    }

    fn files(&self) -> Result<&FileReaderPlan> {
        if let Self::Files(plan) = self { Ok(plan) } else { fail!("this reader reads no files") }
    }

    /// Whether the file has at most a header and a trailer. A large one is not looked at.
    pub fn has_no_records(
        &self,
        file: &LocatedFile,
        params: &Params,
        end: &CancellationToken,
    ) -> bool {
        const LARGEST_EMPTY_BYTES: u64 = 256 << 10;
        let has_record = || {
            let mut reader = self.files()?.open(vec![file.clone()], params, end)?;
            reader.open(None)?;
            reader.read(&mut Record::default())
        };
        file.version_read().is_ok_and(|it| it.length <= LARGEST_EMPTY_BYTES)
            && matches!(has_record(), Ok(false))
    }

    /// A reader of exactly these files.
    pub fn of_files(
        &self,
        files: &[LocatedFile],
        expect: &Expect,
        params: &Params,
        end: &CancellationToken,
    ) -> Result<Box<dyn Reader>> {
        if files.is_empty() {
            return Ok(Box::new(NoRecords));
        }
        let open = || self.files()?.open(files.to_vec(), params, end);
        let reader: Box<dyn Reader> = open()?;
        Ok(if expect.applies_to(&*reader) {
            expect.before(reader, open()?, params, end)
        } else {
            reader
        })
    }

    /// Makes one of its readers fail unless the input meets these rules.
    pub(crate) fn expecting(
        &self,
        expect: &Expect,
        reader: Box<dyn Reader>,
        params: &Params,
        end: &CancellationToken,
    ) -> Result<Box<dyn Reader>> {
        match self {
            _ if !expect.applies_to(&*reader) => Ok(reader),
            // The reader has noted its files' versions, and so notices a change after the check.
            Self::Files(plan) => {
                let twin = plan.make(params, end)?;
                Ok(expect.before(reader, twin, params, end))
            }
            _ => expect.during(reader, params),
        }
    }

    /// Checks the whole input, and describes up to `count` partitions of it.
    pub fn partition(
        &self,
        expect: &Expect,
        task: &dyn TaskContext,
        params: &Params,
        session: Option<&BlockingSession>,
        count: u64,
    ) -> Result<Vec<Position>> {
        let mut reader = self.built_in(task, params, session)?;
        if expect.applies_to(&*reader) {
            expect.check(&mut *self.built_in(task, params, session)?, params, task.end())?;
        }
        reader.partition(count)
    }

    fn unchecked(
        &self,
        target: &BlockingSession,
        writers: &[Arc<WriterPlan>],
        params: &Params,
        session: Option<&BlockingSession>,
        partition: Option<&Position>,
    ) -> Result<Box<dyn Reader>> {
        let task = &target.context;
        if partition.is_some() {
            let key = if let Self::Sql(sql) = self { Some(sql.key()) } else { None };
            writers.iter().try_for_each(|it| it.check_partitions(target, key))?;
        }
        let mut reader: Box<dyn PartitionedReader> = match (self, session) {
            (Self::Rust(rust, notation), _) => {
                return Ok(Box::new(OwnReader::new(rust.make(task, params)?, notation)));
            }
            (Self::Sql(sql), Some(session)) => {
                let sql = sql.for_writers(session, (writers, target), partition.is_some())?;
                let sql = sql.with_prescan(session, params, partition.is_some());
                Box::new(
                    SqlReader::new(&sql, session, params)?
                        .beside(target)
                        .watching_for_crashes(Some(target))?,
                )
            }
            _ => self.built_in(&**task, params, session)?,
        };
        partition.map_or(Ok(()), |partition| reader.restrict(partition))?;
        Ok(reader)
    }

    /// A built-in reader, which can divide its input. It makes no first pass for an [`Expect`].
    pub fn built_in(
        &self,
        task: &dyn TaskContext,
        params: &Params,
        session: Option<&BlockingSession>,
    ) -> Result<Box<dyn PartitionedReader>> {
        match (self, session) {
            (Self::Files(plan), _) => plan.make(params, task.end()),
            (Self::Sql(sql), Some(session)) => {
                Ok(Box::new(SqlReader::new(sql, session, params)?.watching_for_crashes(None)?))
            }
            _ => fail!("this reader runs no query"),
        }
    }
}

struct NoRecords;

impl Reader for NoRecords {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &mut Record) -> Result<bool> {
        Ok(false)
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }
}
