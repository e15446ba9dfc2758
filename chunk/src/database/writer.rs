//! Writing inside the checkpoint's transaction, and finding the rows that the database refuses.

use std::collections::BTreeMap;

use rowcall_datasource::{Classify, Error, Rejection, Session};

use crate::parts::ItemStatus;
use crate::session::{BlockingSession, database_fault};
use crate::{Batch, Fault, Position, Record, Result, Writer};

/// The statements that write some records.
pub(super) trait Statements: Send {
    /// See [`Writer::names`].
    fn names(&self) -> Vec<String>;

    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<(), Error>;
}

pub(super) struct DatabaseWriter<S> {
    pub session: BlockingSession,
    pub statements: S,
}

/// A record, and its index among those of its chunk.
type Indexed<'a> = (usize, &'a Record);

/// The rejections of single records, by their indexes.
type Rejections = BTreeMap<usize, Rejection>;

impl<S: Statements> DatabaseWriter<S> {
    /// Returns the database's reason if it refuses a record. Nothing is written then.
    fn try_to_write(&self, some: &[Indexed<'_>]) -> Result<Option<Rejection>> {
        let records: Vec<_> = some.iter().map(|(_, record)| *record).collect();
        let Err(error) = self.session.ask(async |it| self.statements.run(it, &records).await)?
        else {
            return Ok(None);
        };
        let Some(rejection) = error.rejection() else { return Err(database_fault(error)) };
        match self.session.ask(async |it| it.undo_written().await)? {
            Ok(()) => Ok(Some(rejection)),
            Err(cut) if cut.is_transient() => Err(database_fault(cut)),
            // A SQLite trigger or constraint has rolled the whole transaction back.
            Err(_) => Err(database_fault(error)),
        }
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
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let all: Vec<_> = batch.records().enumerate().collect();
        let Some(rejection) = self.try_to_write(&all)? else { return Ok(()) };
        let mut refused = self.isolate(&all, rejection, batch.skips_left)?;
        for (index, item) in batch.kept().enumerate() {
            if let Some(Rejection { cause, category, .. }) = refused.remove(&index) {
                item.status = ItemStatus::Bad(Fault::bad(cause).with_category(category));
            }
        }
        Ok(())
    }

    fn names(&self) -> Vec<String> {
        self.statements.names()
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }
}
