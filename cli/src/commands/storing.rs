//! Storing the definitions of files, for `apply`, `run`, the console and the `JobOperator`.

use anyhow::{Result, bail};
use rowcall_common::definitions::{Catalog, Definitions};
use rowcall_config::map_file;
use rowcall_store::Store;
use rowcall_store::backoff::Doubt;

use super::maps::Given;
use crate::project::{Faults, MayBeStored};

/// How the files' definitions take the place of stored ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// They replace whatever has their ids when it is their turn, as a deployment expects.
    Apply,
    /// They replace what was read, and are refused if someone else changes that first.
    #[cfg_attr(not(feature = "console"), expect(dead_code, reason = "only the console edits"))]
    Edit,
    /// They are stored as drafts and without schedules. Unless `replace` is set, they may replace
    /// only other drafts.
    Draft { replace: bool },
}

/// Someone else has changed what the files define, since this process read it.
#[derive(Debug, thiserror::Error)]
#[error(
    "someone else has just changed the {0}, so nothing was stored; look at that change, and try again"
)]
pub struct Overtaken(map_file::Item);

/// A change to the tables that has been checked and not yet made.
pub struct Change<'a> {
    given: &'a Given,
    mode: Mode,
    seen: Catalog,
    wanted: Catalog,
}

impl<'a> Change<'a> {
    /// Works out what storing the files would make of `seen`, or why they cannot be stored.
    pub fn new(given: &'a Given, mode: Mode, seen: Catalog) -> Result<Self, Faults> {
        let (stored, files) = (&seen.definitions, &given.files.definitions);
        let wanted = match mode {
            Mode::Apply | Mode::Edit => {
                map_file::as_applied(&seen, files, given.applied_to(stored)?)
            }
            Mode::Draft { replace } => {
                let unscheduled = Definitions { schedules: Vec::new(), ..files.clone() };
                let after = given.part_applied_to(&unscheduled, stored)?;
                let (wanted, protected) = map_file::as_drafts(&seen, after);
                let refusal = |item| {
                    format!(
                        "this file would change the stored {item}, which is no draft of `rowcall \
                         run` or is in use; store the file with `rowcall apply`, or run it with \
                         `rowcall run --replace`, or use another id in the file"
                    )
                };
                Faults::of(protected.iter().filter(|_| !replace).map(refusal)).check()?;
                wanted
            }
        };
        Ok(Self { given, mode, seen, wanted })
    }

    /// What the tables will hold.
    pub fn definitions(&self) -> &Definitions {
        &self.wanted.definitions
    }

    /// Whether any map, schedule or calendar changes.
    pub fn is_edit(&self) -> bool {
        self.seen.definitions != self.wanted.definitions
    }

    /// Makes the change, and returns [`Change::is_edit`]. If others have changed the tables
    /// meanwhile, it is checked again.
    pub async fn commit(mut self, store: &mut Store) -> Result<bool> {
        let mut doubt = Doubt::default();
        while self.seen != self.wanted {
            let latest = match store.swap_catalog(&self.seen, &self.wanted).await {
                Ok(true) => break,
                Ok(false) => store.catalog().await,
                Err(error) => Err(error),
            };
            match latest {
                Ok(latest) => self = self.rebased(latest, doubt.is_open())?,
                Err(error) => doubt.repeat_after(error).await.map_err(|error| {
                    MayBeStored::or_failed(error, "the file", "storing it again is harmless")
                })?,
            }
        }
        Ok(self.is_edit() || doubt.is_open())
    }

    /// The same change, to tables that have changed since it was worked out.
    fn rebased(self, latest: Catalog, may_be_stored: bool) -> Result<Self> {
        let files = &self.given.files.definitions;
        let overtaken =
            map_file::changed_between(&self.seen.definitions, &latest.definitions, files)
                .filter(|_| self.mode != Mode::Apply || may_be_stored);
        match (Self::new(self.given, self.mode, latest), overtaken) {
            // Nobody is overtaken by a change that is the same as their own.
            (Ok(change), overtaken) if overtaken.is_none() || !change.is_edit() => Ok(change),
            (_, Some(item)) if may_be_stored => bail!(MayBeStored(format!(
                "the file may be stored, but someone else has changed the {item} since; look at \
                 that change"
            ))),
            (_, Some(item)) => bail!(Overtaken(item)),
            (change, None) => Ok(change?),
        }
    }
}
