//! Writing inside the checkpoint's transaction, and finding the rows that the database refuses.

use rowcall_store::chunk::refusal;
use rowcall_store::source::Session;

use crate::chunk::link::Link;
use crate::chunk::parts::{Fate, Item};
use crate::chunk::{Batch, Position, Record, Result, Writer};

/// The statements that write some records.
pub(super) trait Statements: Send {
    async fn run(&self, session: &mut Session, records: &[&Record]) -> rowcall_store::Result<()>;
}

pub(super) struct DatabaseWriter<S> {
    pub link: Link,
    pub statements: S,
}

impl<S: Statements> DatabaseWriter<S> {
    /// Returns the database's reason if it refuses a record. Nothing is written then.
    fn try_to_write(&self, items: &[&mut Item]) -> Result<Option<String>> {
        let records: Vec<_> = items.iter().map(|item| &item.record).collect();
        let Err(error) = self.link.ask(async |it| self.statements.run(it, &records).await)? else {
            return Ok(None);
        };
        let Some(cause) = refusal(&error) else { return Err(error.into()) };
        match self.link.ask(async |session| session.undo_written().await)? {
            Ok(()) => Ok(Some(cause)),
            Err(cut) if cut.is_transient() => Err(cut.into()),
            // A SQLite trigger or constraint has rolled the whole transaction back.
            Err(_) => Err(error.into()),
        }
    }

    /// Halves the records that were refused together, until each bad one stands alone. It stops
    /// at the one that exceeds the allowance, with which the chunk will not commit.
    fn isolate(
        &self,
        items: &mut [&mut Item],
        cause: String,
        allowance: &mut Option<u64>,
    ) -> Result<()> {
        if let [item] = items {
            item.fate = Fate::Bad(cause);
            *allowance = allowance.and_then(|left| left.checked_sub(1));
            return Ok(());
        }
        let (first, second) = items.split_at_mut(items.len() / 2);
        for half in [first, second] {
            match allowance.map(|_| self.try_to_write(half)).transpose()? {
                None => break,
                Some(None) => self.link.call(async |session| session.keep_written().await)?,
                Some(Some(cause)) => self.isolate(half, cause, allowance)?,
            }
        }
        Ok(())
    }
}

impl<S: Statements> Writer for DatabaseWriter<S> {
    fn open(&mut self, _: Option<&Position>) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        let mut allowance = Some(batch.allowance);
        let mut items: Vec<_> = batch.kept().collect();
        match self.try_to_write(&items)? {
            Some(cause) => self.isolate(&mut items, cause, &mut allowance),
            None => Ok(()),
        }
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position::Null)
    }
}
