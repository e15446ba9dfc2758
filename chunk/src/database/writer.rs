//! Writing inside the checkpoint's transaction, and finding the rows that the database refuses.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use rowcall_common::text::quoted;
use rowcall_datasource::{Classify, Error, Reach, Rejection, Session, Unchanged};
use rowcall_record::convert::Author;
use rowcall_record::{Category, Shape, fail};
use serde::Deserialize;

use super::sequences::IdColumn;
use super::unlogged::Unlogged;
use crate::parts::ItemStatus;
use crate::session::{BlockingSession, database_fault};
use crate::{Batch, Fault, Position, Record, Result, Writer};

const DEFERRED: &str = "; this deferred constraint is checked at the end of each chunk, and with \
                        atomic = true only at the end of the task";

/// The statements that write some records.
pub(super) trait Statements: Send {
    /// See [`Writer::names`].
    fn names(&self) -> Vec<String>;

    /// Writes the records, just behind the chunk's savepoint.
    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<Unchanged, Error>;

    /// Why a record is bad that [`Statements::run`] has returned as unmatched.
    fn unmatched(&self, _: &Record) -> String {
        "it matches no row".to_owned()
    }

    /// Whether the column gets its value from something other than the records of this shape.
    fn is_constant(&self, column: &str, shape: &Shape) -> bool;

    /// Has the database check the statements without the values that the record has from its input.
    async fn explain(&self, session: &mut Session, record: &Record) -> Result<(), Error>;
}

/// Whether a field is a constant or a parameter. In a sparse record, it may stand for a missing key.
pub(super) fn is_constant_field(shape: &Shape, name: &str) -> bool {
    let field = shape.names.iter().position(|it| it == name).filter(|_| !shape.is_sparse());
    field.is_some_and(|field| shape.provenance(field).author == Author::Definition)
}

/// Whether the database names a key or a column as its reason. A value in its message proves nothing,
/// since the statement may have given that value the wrong type.
fn points_at_record(rejection: &Rejection) -> bool {
    rejection.breaks_foreign_key || rejection.repeats_key || rejection.column.is_some()
}

pub(super) struct DatabaseWriter<S> {
    session: BlockingSession,
    statements: S,
    id_columns: Vec<IdColumn>,
    has_triggers: bool,
    /// See [`Reach::deferred`].
    deferred: Vec<String>,
    unlogged: Option<Unlogged>,
    /// The chunk's records that have changed nothing so far.
    unchanged: RefCell<Unchanged>,
    /// Whether [`Statements::explain`] has been asked.
    is_explained: Cell<bool>,
    /// Whether the database has taken a record in this try.
    has_taken_any: bool,
    /// The first refusal that may be the fault of the statements.
    doubt: Option<String>,
}

/// A record, and its index among those of its chunk.
type Indexed<'a> = (usize, &'a Record);

/// The rejections of single records, by their indexes.
type Rejections = BTreeMap<usize, Rejection>;

impl<S: Statements> DatabaseWriter<S> {
    /// Fails if the statements can change rows that the checkpoint's transaction does not hold.
    pub fn new(
        session: BlockingSession,
        statements: S,
        Reach { not_transactional, unlogged, has_triggers, deferred, .. }: Reach,
        id_columns: Vec<IdColumn>,
    ) -> Result<Self> {
        if let Some(table) = not_transactional {
            fail!(
                "the writer reaches {table}, so its rows could not commit together with a checkpoint"
            );
        }
        let unlogged = unlogged.map(|table| Unlogged::new(&session, table)).transpose()?;
        let (unchanged, is_explained) = Default::default();
        Ok(Self {
            session,
            statements,
            id_columns,
            has_triggers,
            deferred,
            unlogged,
            unchanged,
            is_explained,
            has_taken_any: false,
            doubt: None,
        })
    }

    /// Returns the database's reason if it refuses a record. Nothing is written then.
    fn try_to_write(&self, some: &[Indexed<'_>]) -> Result<Option<Rejection>> {
        let records: Vec<_> = some.iter().map(|(_, record)| *record).collect();
        let mut is_deferred = false;
        let run = async |session: &mut Session| {
            if self.deferred.is_empty() {
                return self.statements.run(session, &records).await;
            }
            session.defer(&self.deferred).await?;
            let unchanged = self.statements.run(session, &records).await?;
            is_deferred = true;
            session.check_deferred().await.map(|()| unchanged)
        };
        let error = match self.session.ask(run)? {
            Ok(Unchanged { discarded, unmatched }) => {
                let mut so_far = self.unchanged.borrow_mut();
                so_far.discarded += discarded;
                so_far.unmatched.extend(unmatched.into_iter().map(|at| some[at].0));
                return Ok(None);
            }
            Err(error) => error,
        };
        let Some(mut rejection) = error.rejection() else { return Err(database_fault(error)) };
        if is_deferred {
            rejection.cause += DEFERRED;
            // A trigger may judge several records together, so that halving would blame good ones.
            if !rejection.breaks_foreign_key && !rejection.repeats_key {
                fail!("{}. Its trigger does not tell which record is bad", rejection.cause);
            }
        }
        match self.session.ask(async |it| it.undo_written().await)? {
            Ok(()) => {}
            Err(cut) if cut.is_transient() => return Err(database_fault(cut)),
            // A SQLite trigger or constraint has rolled the whole transaction back.
            Err(_) => return Err(database_fault(error)),
        }
        match self.fault_of_statements(&rejection, &records)? {
            Some(fault) => Err(database_fault(error).map_message(|it| format!("{it}; {fault}"))),
            None => Ok(Some(rejection)),
        }
    }

    /// Says so if the database refuses a value that no record has brought. Every record would be
    /// skipped for that.
    fn fault_of_statements(
        &self,
        rejection: &Rejection,
        records: &[&Record],
    ) -> Result<Option<String>> {
        if let Some(column) = &rejection.column {
            let is_constant = !self.has_triggers
                && records.iter().all(|it| self.statements.is_constant(column, &it.shape));
            return Ok(is_constant.then(|| {
                format!(
                    "no record is to blame, since the input gives no value to {}",
                    quoted(column)
                )
            }));
        }
        let Some(record) = records.first() else { return Ok(None) };
        if rejection.category != Category::ColumnValue || self.is_explained.replace(true) {
            return Ok(None);
        }
        let cause = match self.session.ask(async |it| self.statements.explain(it, record).await)? {
            Ok(()) => return Ok(None),
            Err(error) if error.is_transient_for_chunks() => return Err(database_fault(error)),
            Err(error) => error.rejection().filter(|it| it.category == Category::ColumnValue),
        };
        self.session.call(async |it| it.undo_written().await)?;
        Ok(cause.map(|Rejection { cause, .. }| match cause == rejection.cause {
            true => "no record is to blame, since the SQL fails without one".to_owned(),
            false => format!("the SQL also fails without any record: {cause}"),
        }))
    }

    /// Writes the batch's good records, and marks the bad ones.
    fn write_or_mark(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let all: Vec<_> = batch.records().enumerate().collect();
        let mut refused = match self.try_to_write(&all)? {
            Some(rejection) => self.isolate(&all, rejection, batch.skips_left)?,
            None => Rejections::new(),
        };
        let unmatched = BTreeSet::from_iter(self.unchanged.get_mut().unmatched.drain(..));
        if refused.is_empty() && unmatched.is_empty() {
            return Ok(());
        }
        for (index, item) in batch.kept().enumerate() {
            if unmatched.contains(&index) {
                let fault = Fault::bad(self.statements.unmatched(&item.record));
                item.status = ItemStatus::Bad(fault.with_category(Category::RejectedRow));
            } else if let Some(rejection) = refused.remove(&index) {
                if self.doubt.is_none() && !points_at_record(&rejection) {
                    self.doubt = Some(format!("{}: {}", item.record.label(), rejection.cause));
                }
                let Rejection { cause, category, .. } = rejection;
                item.status = ItemStatus::Bad(Fault::bad(cause).with_category(category));
            }
        }
        Ok(())
    }

    fn check_unlogged(&mut self) -> Result<()> {
        self.unlogged.as_mut().map_or(Ok(()), |it| it.check(&self.session))
    }

    fn try_to_keep(&self, some: &[Indexed<'_>]) -> Result<Option<Rejection>> {
        let rejection = self.try_to_write(some)?;
        if rejection.is_none() {
            self.session.call(async |it| it.keep_written().await)?;
        }
        Ok(rejection)
    }

    /// Halves the records that were refused together, until each bad one stands alone. It stops
    /// once those that are certainly bad exceed the allowance, as the chunk will not commit then.
    fn bisect(
        &self,
        some: &[Indexed<'_>],
        rejection: Rejection,
        allowance: &mut Option<u64>,
        refused: &mut Rejections,
    ) -> Result<()> {
        if let [(index, _)] = some {
            let cost = u64::from(!rejection.breaks_foreign_key);
            *allowance = allowance.and_then(|left| left.checked_sub(cost));
            refused.insert(*index, rejection);
            return Ok(());
        }
        let (first, second) = some.split_at(some.len() / 2);
        for half in [first, second] {
            if allowance.is_some()
                && let Some(rejection) = self.try_to_keep(half)?
            {
                self.bisect(half, rejection, allowance, refused)?;
            }
        }
        Ok(())
    }

    /// Tries the records that broke a foreign key again, now that the later ones are there, and
    /// returns those that are refused still.
    fn try_orphans_again(
        &self,
        all: &[Indexed<'_>],
        mut refused: Rejections,
    ) -> Result<Rejections> {
        loop {
            let orphans = refused.iter().filter(|(_, it)| it.breaks_foreign_key);
            let orphans: Vec<_> = orphans.map(|(index, _)| all[*index]).collect();
            let before = refused.len();
            // The orphans may refer to each other.
            if orphans.len() > 1 && self.try_to_keep(&orphans)?.is_none() {
                refused.retain(|_, it| !it.breaks_foreign_key);
                return Ok(refused);
            }
            for orphan in orphans.iter().rev() {
                if self.try_to_keep(&[*orphan])?.is_none() {
                    refused.remove(&orphan.0);
                }
            }
            if refused.len() == before {
                return Ok(refused);
            }
        }
    }

    /// Writes the good records of a chunk that was refused, and returns the bad ones.
    fn isolate(
        &self,
        all: &[Indexed<'_>],
        rejection: Rejection,
        allowed: u64,
    ) -> Result<Rejections> {
        let undo_trial = || self.session.call(async |it| it.undo_trial().await);
        self.session.call(async |it| it.begin_trial().await)?;
        let (mut refused, mut allowance) = (Rejections::new(), Some(allowed));
        self.bisect(all, rejection.clone(), &mut allowance, &mut refused)?;
        if allowance.is_none() {
            refused.retain(|_, it| !it.breaks_foreign_key);
            return Ok(refused);
        }
        let still = self.try_orphans_again(all, refused.clone())?;
        if still.len() == refused.len() {
            return Ok(refused);
        }
        // The orphans were written out of order, which could put an older value over a newer one.
        undo_trial()?;
        self.unchanged.take();
        let good: Vec<_> = all.iter().filter(|it| !still.contains_key(&it.0)).copied().collect();
        if self.try_to_write(&good)?.is_none() {
            return Ok(still);
        }
        // The database checks each row as it comes, so it would refuse the orphans in any chunk.
        refused.clear();
        self.bisect(all, rejection, &mut Some(allowed), &mut refused).map(|()| refused)
    }
}

impl<S: Statements> Writer for DatabaseWriter<S> {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        // The table may have been made a logged one since the crash, which brings no rows back.
        if let Some(stored) = at.and_then(|at| Unlogged::deserialize(at).ok()) {
            self.unlogged = Some(stored);
        }
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        self.check_unlogged()?;
        self.unchanged.take();
        self.id_columns.iter_mut().try_for_each(|it| it.note_old_ids(&self.session, batch))?;
        self.write_or_mark(batch)?;
        self.has_taken_any |= batch.records().next().is_some();
        if self.session.call(async |it| it.has_lasting_writes().await)? {
            fail!(
                "a view, trigger or routine has written to a table without transactions, such as a \
                 MyISAM one, whose rows cannot commit together with a checkpoint; the rows of \
                 this chunk stay there"
            );
        }
        if !self.id_columns.is_empty() {
            let written: Vec<_> = batch.records().collect();
            self.id_columns
                .iter()
                .try_for_each(|it| it.advance(&self.session, &written, self.has_triggers))?;
        }
        Ok(())
    }

    fn take_discarded(&mut self) -> u64 {
        self.unchanged.take().discarded
    }

    fn doubt(&self) -> Option<&str> {
        self.doubt.as_deref().filter(|_| !self.has_taken_any)
    }

    fn finish(&mut self) -> Result<()> {
        self.check_unlogged()
    }

    fn names(&self) -> Vec<String> {
        self.statements.names()
    }

    fn position(&mut self) -> Result<Position> {
        Ok(serde_json::to_value(&self.unlogged)?)
    }
}
