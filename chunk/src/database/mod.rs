//! The readers and writers that work in a source, and their definitions.

mod reader;
pub(crate) mod statement;
mod table;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_datasource::{DataSource, Script};
use rowcall_record::convert::Notation;
use rowcall_record::fail;
use serde::Deserialize;

use self::reader::SqlReader;
use crate::config::{Names, PartTable, PlanContext, reader_config};
use crate::partition::PartitionedReader;
use crate::session::BlockingSession;
use crate::{Fault, Processor, Result, Writer};

const PAGE_ROWS: usize = 5000;

reader_config!(QueryConfig { source: Option<String>, sql: String, key: Names, page_size: Option<u32>, });

pub struct SqlReaderPlan {
    pub(crate) source: Arc<DataSource>,
    script: Script,
    key: Vec<String>,
    page_size: usize,
    notation: Notation,
}

impl SqlReaderPlan {
    pub(crate) fn new(context: &PlanContext<'_>, table: PartTable) -> Result<Self> {
        let config: QueryConfig = context.parse(table)?;
        let (source, notation) = (context.source(config.source.as_deref())?, config.notation()?);
        let (script, key) =
            (source.parse(&config.sql).map_err(Fault::fatal)?, Vec::from(config.key));
        if !script.is_one_query() || key.is_empty() {
            fail!("a reader takes one query, and at least one column as its key");
        }
        let page_size = config.page_size.map_or(PAGE_ROWS, |it| it.max(1) as usize);
        Ok(Self { source, script, key, page_size, notation })
    }

    pub(crate) fn make(
        &self,
        session: &BlockingSession,
        params: &Params,
    ) -> Result<Box<dyn PartitionedReader>> {
        let Self { script, key, page_size, notation, .. } = self;
        Ok(Box::new(SqlReader::new(
            session.clone(),
            script,
            params,
            key,
            *page_size,
            notation.clone(),
        )?))
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Insert,
    Upsert,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TableConfig {
    source: Option<String>,
    table: String,
    mode: Option<Mode>,
    key: Option<Names>,
    #[serde(default)]
    columns: BTreeMap<String, String>,
}

pub struct TablePlan {
    name: String,
    upsert: Option<Vec<String>>,
    columns: BTreeMap<String, String>,
}

impl TablePlan {
    pub(crate) fn new(
        context: &PlanContext<'_>,
        table: PartTable,
    ) -> Result<(Self, Arc<DataSource>)> {
        let TableConfig { source, table: name, mode, key, columns } = context.parse(table)?;
        let (source, upserts) = (context.source(source.as_deref())?, mode == Some(Mode::Upsert));
        if key.is_some() && !upserts {
            fail!("a key is for mode = \"upsert\"");
        }
        let upsert = upserts.then(|| key.map(Into::into).unwrap_or_default());
        Ok((Self { name, upsert, columns }, source))
    }

    pub(crate) fn make(
        &self,
        session: &BlockingSession,
    ) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
        table::parts(session.clone(), &self.name, self.upsert.as_deref(), &self.columns)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StatementsConfig {
    source: Option<String>,
    sql: String,
}

/// Checks the definition of a `sql` writer.
pub(crate) fn plan_statements(
    context: &PlanContext<'_>,
    table: PartTable,
) -> Result<(Arc<Script>, Arc<DataSource>)> {
    let config: StatementsConfig = context.parse(table)?;
    let source = context.source(config.source.as_deref())?;
    let script = source.parse(&config.sql).map_err(Fault::fatal)?;
    if !script.only_changes_rows() {
        fail!(
            "a writer's statements must be INSERT, UPDATE, DELETE, MERGE or SELECT, \
             since others may commit ahead of the checkpoint"
        );
    }
    Ok((Arc::new(script), source))
}
