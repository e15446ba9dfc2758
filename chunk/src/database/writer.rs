//! Writing inside the checkpoint's transaction, and finding the rows that the database refuses.

use std::collections::BTreeMap;

use rowcall_store::chunk::{breaks_foreign_key, refusal};
use rowcall_store::source::Session;

use crate::link::{Link, database_fault, rejection_category};
use crate::parts::ItemStatus;
use crate::{Batch, Fault, Position, Record, Result, Writer};

/// The statements that write some records.
pub(super) trait Statements: Send {
    /// See [`Writer::names`].
    fn names(&self) -> Vec<String>;

    async fn run(&self, session: &mut Session, records: &[&Record]) -> rowcall_store::Result<()>;
}

pub(super) struct DatabaseWriter<S> {
    pub link: Link,
    pub statements: S,
}

/// A record, and its place among those of its chunk.
type Placed<'a> = (usize, &'a Record);

#[derive(Clone)]
struct Refusal {
    fault: Fault,
    /// The row that it refers to may come later in the chunk.
    breaks_foreign_key: bool,
}

/// The refusals of single records, by their places.
type Refused = BTreeMap<usize, Refusal>;

impl<S: Statements> DatabaseWriter<S> {
    /// Returns the database's reason if it refuses a record. Nothing is written then.
    fn try_to_write(&self, placed: &[Placed<'_>]) -> Result<Option<Refusal>> {
        let records: Vec<_> = placed.iter().map(|(_, record)| *record).collect();
        let Err(error) = self.link.ask(async |it| self.statements.run(it, &records).await)? else {
            return Ok(None);
        };
        let Some(cause) = refusal(&error) else { return Err(database_fault(error)) };
        let fault = Fault::bad(cause).with_category(rejection_category(&error));
        match self.link.ask(async |session| session.undo_written().await)? {
            Ok(()) => Ok(Some(Refusal { fault, breaks_foreign_key: breaks_foreign_key(&error) })),
            Err(cut) if cut.is_transient() => Err(database_fault(cut)),
            // A SQLite trigger or constraint has rolled the whole transaction back.
            Err(_) => Err(database_fault(error)),
        }
    }

    fn try_to_keep(&self, placed: &[Placed<'_>]) -> Result<Option<Refusal>> {
        let refusal = self.try_to_write(placed)?;
        if refusal.is_none() {
            self.link.call(async |session| session.keep_written().await)?;
        }
        Ok(refusal)
    }

    /// Halves the records that were refused together, until each bad one stands alone. It stops
    /// once those that are certainly bad exceed the allowance, as the chunk will not commit then.
    fn halve(
        &self,
        placed: &[Placed<'_>],
        refusal: Refusal,
        allowance: &mut Option<u64>,
        refused: &mut Refused,
    ) -> Result<()> {
        if let [(place, _)] = placed {
            let cost = u64::from(!refusal.breaks_foreign_key);
            *allowance = allowance.and_then(|left| left.checked_sub(cost));
            refused.insert(*place, refusal);
            return Ok(());
        }
        let (first, second) = placed.split_at(placed.len() / 2);
        for half in [first, second] {
            if allowance.is_some()
                && let Some(refusal) = self.try_to_keep(half)?
            {
                self.halve(half, refusal, allowance, refused)?;
            }
        }
        Ok(())
    }

    /// Tries the records that broke a foreign key again, now that the later ones are there, and
    /// returns those that are refused still.
    fn try_orphans_again(&self, all: &[Placed<'_>], mut refused: Refused) -> Result<Refused> {
        loop {
            let orphans = refused.iter().filter(|(_, it)| it.breaks_foreign_key);
            let orphans: Vec<_> = orphans.map(|(place, _)| all[*place]).collect();
            let before = refused.len();
            // They may refer to each other.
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

    /// Writes all but the bad records of a chunk that was refused, and returns those.
    fn isolate(&self, all: &[Placed<'_>], refusal: Refusal, allowed: u64) -> Result<Refused> {
        let undo_trial = || self.link.call(async |session| session.undo_trial().await);
        self.link.call(async |session| session.begin_trial().await)?;
        let (mut refused, mut allowance) = (Refused::new(), Some(allowed));
        self.halve(all, refusal.clone(), &mut allowance, &mut refused)?;
        if allowance.is_none() {
            refused.retain(|_, it| !it.breaks_foreign_key);
            return Ok(refused);
        }
        let still = self.try_orphans_again(all, refused.clone())?;
        if still.len() == refused.len() {
            return Ok(refused);
        }
        // Those went in out of turn, which could put an older value over a newer one.
        undo_trial()?;
        let good: Vec<_> = all.iter().filter(|it| !still.contains_key(&it.0)).copied().collect();
        if self.try_to_write(&good)?.is_none() {
            return Ok(still);
        }
        // The database checks each row as it comes, and so refuses them in any chunk.
        refused.clear();
        self.halve(all, refusal, &mut Some(allowed), &mut refused).map(|()| refused)
    }
}

impl<S: Statements> Writer for DatabaseWriter<S> {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let all: Vec<_> = batch.records().enumerate().collect();
        let Some(refusal) = self.try_to_write(&all)? else { return Ok(()) };
        let mut refused = self.isolate(&all, refusal, batch.skips_left)?;
        for (place, item) in batch.kept().enumerate() {
            if let Some(refusal) = refused.remove(&place) {
                item.status = ItemStatus::Bad(refusal.fault);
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
