//! What a task does with its input files besides reading them: `once_per` and `archive`.

use std::sync::Arc;

use rowcall_chunk::config::PathConfig;
use rowcall_chunk::files::LocatedFile;
use rowcall_chunk::step::CommitRecordStore;
use rowcall_chunk::{BlockingSession, ReaderPlan};
use rowcall_config::FileError;
use rowcall_datasource::CommitRecord;
use rowcall_record::{Fault, Result};
use toml::Spanned;

use super::archive::{Archive, Input};
use super::once::{self, Claims, OncePer};
use super::partition;
use crate::definitions::Definition;

pub(super) struct InputRules {
    reader: Arc<ReaderPlan>,
    once_per: Option<OncePer>,
    archive: Option<Archive>,
    is_partitioned: bool,
}

/// The files of one try.
pub(super) struct Inputs<'a> {
    rules: &'a InputRules,
    files: Vec<Input>,
}

impl InputRules {
    /// Gives `None` if the definition has neither key.
    pub fn new(
        definition: &Definition<'_>,
        (once_per, archive): (Option<OncePer>, Option<Spanned<PathConfig>>),
        reader: &Arc<ReaderPlan>,
        root: Option<&str>,
        is_partitioned: bool,
    ) -> Result<Option<Arc<Self>>, FileError> {
        if once_per.is_none() && archive.is_none() {
            return Ok(None);
        }
        let ReaderPlan::Files(files) = &**reader else {
            return Err(
                definition.fault(definition.span(), "once_per and archive need a reader of files")
            );
        };
        let plan = |config: Spanned<PathConfig>| {
            if is_partitioned {
                let cause = "archive does not go with partitions, since they share their files; \
                             add a step of the kind copy, with move = true";
                return Err(definition.fault(config.span(), cause));
            }
            let to = match config.get_ref() {
                PathConfig::Text(path) => {
                    definition.path(path, root, files.path.location().name())?
                }
                table => definition.located(table, root)?,
            };
            Ok(Archive { from: files.path.clone(), to })
        };
        let archive = archive.map(plan).transpose()?;
        Ok(Some(Arc::new(Self { reader: reader.clone(), once_per, archive, is_partitioned })))
    }

    /// Finds the files, unless the task that cut them into partitions has told all that is needed.
    pub fn find(&self, target: &BlockingSession) -> Result<Inputs<'_>> {
        let context = &target.context;
        let files = match self
            .archive
            .as_ref()
            .map(|it| it.earlier_inputs(target))
            .transpose()?
            .flatten()
        {
            Some(earlier) => earlier,
            None if self.is_partitioned => Vec::new(),
            None => {
                let found = self.reader.find(&context.task().template_params(), context.end())?;
                found.into_iter().map(Input::new).collect()
            }
        };
        Ok(Inputs { rules: self, files })
    }

    /// Follows the last commit.
    pub fn finish(&self, record: &CommitRecord, target: &BlockingSession) -> Result<()> {
        if self.once_per.is_some() {
            once::note_finished(target)?;
        }
        self.archive.as_ref().map_or(Ok(()), |it| it.finish(record, target))
    }
}

impl Inputs<'_> {
    /// The files for the reader, if it is not to find them itself.
    pub fn files(&self) -> Option<Vec<LocatedFile>> {
        (!self.rules.is_partitioned).then(|| self.files.iter().map(|it| it.file.clone()).collect())
    }

    /// Refuses a duplicate, and gives the store what is to commit with the data. The reader must have
    /// been made, so that it notices if a file changes after this has looked at it.
    pub fn guard<'a>(
        &self,
        store: &mut CommitRecordStore<'a>,
        target: &'a BlockingSession,
        can_roll_back: bool,
    ) -> Result<()> {
        let InputRules { reader, once_per, archive, is_partitioned } = self.rules;
        if let Some(archive) = archive {
            store.note_inputs(archive.plan(&self.files, target)?);
        }
        let identities = match once_per {
            None => return Ok(()),
            Some(_) if *is_partitioned => partition::identities(target.context.task())?,
            Some(once_per) => {
                let files = self.files.iter().map(|it| (&*it.name, &it.file));
                once_per.identify(files, reader, &*target.context)?
            }
        };
        let Some(claims) = Claims::check(identities, *is_partitioned, target)? else {
            return Ok(());
        };
        if can_roll_back {
            store.with_first_commit(move || claims.make(target));
            return Ok(());
        }
        let _turn = target.wait(target.source.write_turn())?;
        if !target.call(async |it| it.begin_chunk(&target.fence).await)? {
            return Err(Fault::transient("the task's commit record was changed by somebody else"));
        }
        claims.make(target)?;
        target.call(async |it| it.pass_chunk().await)
    }
}
