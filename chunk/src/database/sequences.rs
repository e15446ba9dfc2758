//! Keeps sequences ahead of the ids that a load brings, so that the application's next INSERT does
//! not meet one of them.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_datasource::{Sequence, Table};
use rowcall_record::fail;
use serde::Deserialize;

use crate::session::BlockingSession;
use crate::{Record, Result};

/// A writer's key `sequences`.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Sequences {
    #[default]
    Advance,
    Leave,
}

/// A column that has a sequence, and that the writer may give ids of its own.
pub(super) struct IdColumn {
    table: Arc<Table>,
    column: usize,
    sequence: Sequence,
    /// The field that has the ids. Without one, the statement computes them.
    field: Option<String>,
}

impl IdColumn {
    /// `None` if the column has no sequence.
    pub fn new(table: &Arc<Table>, column: usize, field: Option<&str>) -> Option<Self> {
        let sequence = table.columns[column].sequence.clone()?;
        Some(Self { table: table.clone(), column, sequence, field: field.map(str::to_owned) })
    }

    /// Advances the sequence past the records that have been written. That happens before they
    /// commit, so that no crash can leave it behind them.
    pub fn advance(&self, session: &BlockingSession, records: &[&Record]) -> Result<()> {
        let Self { table, sequence, .. } = self;
        let column = &table.columns[self.column];
        let furthest = match &self.field {
            Some(field) => sequence.furthest(ids(records, field)),
            None => session.call(async |it| it.furthest_id(table, column).await)?,
        };
        if let Some(id) = furthest
            && !session.call(async |it| it.advance_sequence(sequence, id).await)?
        {
            fail!(
                "the column {} is given ids, such as {id}, that its sequence {} may give again, and \
                 the source's login may not advance it. Grant the login all rights on the \
                 sequence, leave the ids out, or give the writer sequences = \"leave\"",
                quoted(&column.name),
                sequence.name
            );
        }
        Ok(())
    }
}

fn ids(records: &[&Record], field: &str) -> impl Iterator<Item = i64> {
    records.chunk_by(|a, b| Arc::ptr_eq(&a.shape, &b.shape)).flat_map(move |run| {
        let at = run[0].shape.names.iter().position(|it| it == field);
        run.iter().filter_map(move |record| Sequence::parse_id(record.row.get(at?).text))
    })
}
