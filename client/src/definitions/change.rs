//! Changing the stored definitions. A writer reads them all, works out the new rows, and swaps
//! those in only if the tables are still as it read them.

use rowcall_common::Params;
use rowcall_common::definitions::{Catalog, Definitions};
use rowcall_config::{Settings, map_file};
use rowcall_store::CommitRetry;
use rowcall_store::Store;

use super::files::DefinitionFiles;
use crate::error::ensure_no_faults;
use crate::{Error, Result};

/// How the files' definitions take the place of stored ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// They replace whatever has their ids at the moment of the write, as a deployment expects.
    Apply,
    /// They replace what was read, and are refused if someone else changes that first.
    Edit,
    /// They are stored as drafts and without schedules or triggers. Unless `replace` is set, they may replace
    /// only other drafts.
    Draft { replace: bool },
}

/// A change to the tables that has been checked and not yet made.
pub struct Change<'a> {
    given: &'a DefinitionFiles,
    mode: Mode,
    seen: Catalog,
    wanted: Catalog,
}

impl<'a> Change<'a> {
    /// Works out what storing the files would make of `seen`, or why they cannot be stored.
    pub fn new(given: &'a DefinitionFiles, mode: Mode, seen: Catalog) -> Result<Self> {
        let (stored, files) = (&seen.definitions, given.definitions());
        let wanted = match mode {
            Mode::Apply | Mode::Edit => {
                map_file::as_applied(&seen, files, given.applied_to(stored)?)
            }
            Mode::Draft { replace } => {
                let unscheduled =
                    Definitions { schedules: Vec::new(), triggers: Vec::new(), ..files.clone() };
                let after = given.part_applied_to(&unscheduled, stored)?;
                let (wanted, protected) = map_file::as_drafts(&seen, after);
                let refusal = |item| {
                    format!(
                        "this file would change the stored {item}, which is no draft of `rowcall \
                         run` or is in use; store the file with `rowcall apply`, or run it with \
                         `rowcall run --replace`, or use another id in the file"
                    )
                };
                ensure_no_faults(protected.iter().filter(|_| !replace).map(refusal))?;
                wanted
            }
        };
        Ok(Self { given, mode, seen, wanted })
    }

    /// Returns what the tables will hold.
    pub fn definitions(&self) -> &Definitions {
        &self.wanted.definitions
    }

    /// Refuses parameters for which an event of one of the files' jobs would be rejected.
    pub fn check_job_params(&self, params: &Params, settings: &Settings) -> Result<()> {
        let mut jobs = self.given.jobs.iter();
        Ok(jobs.try_for_each(|it| it.check_params(self.definitions(), params, settings))?)
    }

    /// Whether any map, schedule or calendar changes.
    pub fn is_edit(&self) -> bool {
        self.seen.definitions != self.wanted.definitions
    }

    /// Makes the change, and returns [`Change::is_edit`]. If others have changed the tables
    /// meanwhile, it is checked again.
    pub async fn commit(mut self, store: &mut Store) -> Result<bool> {
        let mut doubt = CommitRetry::default();
        while self.seen != self.wanted {
            let latest = match store.swap_catalog(&self.seen, &self.wanted).await {
                Ok(true) => break,
                Ok(false) => store.catalog().await,
                Err(error) => Err(error),
            };
            match latest {
                Ok(latest) => self = self.rebased(latest, doubt.is_open())?,
                Err(error) => doubt.repeat_after(error).await.map_err(|error| {
                    Error::of_write(error, "the file").with_advice("storing it again is harmless")
                })?,
            }
        }
        Ok(self.is_edit() || doubt.is_open())
    }

    /// Works the change out again, for tables that someone else has changed.
    fn rebased(self, latest: Catalog, may_be_stored: bool) -> Result<Self> {
        let files = self.given.definitions();
        let conflict =
            map_file::changed_between(&self.seen.definitions, &latest.definitions, files)
                .filter(|_| self.mode != Mode::Apply || may_be_stored);
        match (Self::new(self.given, self.mode, latest), conflict) {
            // It is no conflict if the other change is the same as this one.
            (Ok(change), conflict) if conflict.is_none() || !change.is_edit() => Ok(change),
            (_, Some(item)) if may_be_stored => {
                let message = format!(
                    "the file may be stored, but someone else has changed the {item} since; look at that change"
                );
                Err(Error::MayBeStored { message, source: None })
            }
            (_, Some(item)) => Err(Error::EditConflict(item)),
            (change, None) => change,
        }
    }
}
