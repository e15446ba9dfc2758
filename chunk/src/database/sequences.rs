//! Keeps sequences ahead of the ids that a load brings, so that the application's next INSERT does
//! not meet one of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_datasource::{Sequence, Table};
use rowcall_record::{ColumnType, fail};
use serde::Deserialize;

use crate::session::BlockingSession;
use crate::{Batch, Record, Result};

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
    /// The chunk's ids that the column had before, if [`IdColumn::note_old_ids`] has looked.
    old: BTreeSet<i64>,
    /// Whether a record that is written may still leave no row with its id.
    may_be_dropped: bool,
}

impl IdColumn {
    /// `None` if the column has no sequence.
    pub fn new(table: &Arc<Table>, column: usize, field: Option<&str>) -> Option<Self> {
        let sequence = table.columns[column].sequence.clone()?;
        Some(Self {
            table: table.clone(),
            column,
            sequence,
            field: field.map(str::to_owned),
            old: BTreeSet::new(),
            may_be_dropped: true,
        })
    }

    /// For statements that drop no record, which spares each chunk a query.
    pub fn always_stored(self) -> Self {
        Self { may_be_dropped: false, ..self }
    }

    /// Called before the records are written. Ids that are there already need no rights on the
    /// sequence.
    pub fn note_old_ids(&mut self, session: &BlockingSession, batch: &Batch<'_>) -> Result<()> {
        if let Some(field) = &self.field
            && self.sequence.has_visible_ids
            && !self.sequence.may_update
        {
            let records: Vec<_> = batch.records().collect();
            self.old = self.stored(session, ids(&records, field))?;
        }
        Ok(())
    }

    fn stored(
        &self,
        session: &BlockingSession,
        ids: impl IntoIterator<Item = i64>,
    ) -> Result<BTreeSet<i64>> {
        let column = &self.table.columns[self.column];
        // An id beyond the column's type would fail the query.
        let fits = |id: &i64| match column.holds {
            ColumnType::Integer { min, max } => (min..=max).contains(&i128::from(*id)),
            _ => true,
        };
        let ids: Vec<_> = ids.into_iter().filter(fits).collect();
        session.call(async |it| it.stored_ids(&self.table, column, &ids).await)
    }

    /// The furthest new id of the records. One that the statement has dropped does not count, unless
    /// the table cannot show that.
    fn furthest_new(
        &self,
        session: &BlockingSession,
        records: &[&Record],
        field: &str,
        has_triggers: bool,
    ) -> Result<Option<i64>> {
        let new = || ids(records, field).filter(|id| !self.old.contains(id));
        let furthest = self.sequence.furthest(new());
        // A trigger may have sent the row to another table with the same sequence.
        if has_triggers
            || !self.may_be_dropped
            || !self.sequence.has_visible_ids
            || !self.stored(session, furthest)?.is_empty()
        {
            return Ok(furthest);
        }
        Ok(self.sequence.furthest(self.stored(session, new())?.into_iter()))
    }

    /// Advances the sequence past the records that have been written. That happens before they
    /// commit, so that no crash can leave it behind them.
    pub fn advance(
        &self,
        session: &BlockingSession,
        records: &[&Record],
        has_triggers: bool,
    ) -> Result<()> {
        let Self { table, sequence, .. } = self;
        let column = &table.columns[self.column];
        let furthest = match &self.field {
            Some(field) => self.furthest_new(session, records, field, has_triggers)?,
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
