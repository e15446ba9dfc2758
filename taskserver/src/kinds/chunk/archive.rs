//! `archive`: moves a task's input files after its last commit.
//!
//! The last checkpoint lists the files that were read, so that one which has arrived since is left
//! alone. Before any is moved, a claim notes where each goes. A later attempt finishes the moves from
//! that, and a restart of the step finds the files by it.

use std::io;
use std::path::Path;

use rowcall_chunk::files::{LocatedFile, PathTemplate};
use rowcall_chunk::{BlockingSession, Position};
use rowcall_common::task::Task;
use rowcall_datasource::{CommitKey, CommitRecord};
use rowcall_record::{Fault, Result, fail};
use serde::{Deserialize, Serialize};

pub(super) struct Archive {
    /// The reader's path.
    pub from: PathTemplate,
    /// A folder.
    pub to: PathTemplate,
}

/// A file to read.
pub(super) struct Input {
    /// The name that it arrived under.
    pub name: String,
    pub file: LocatedFile,
    is_archived: bool,
}

impl Input {
    pub fn new(file: LocatedFile) -> Self {
        Self { name: file.name.clone(), file, is_archived: false }
    }
}

#[derive(Serialize, Deserialize)]
struct Move {
    from: String,
    to: String,
    /// The version that was read, or `None` if it was read in the archive.
    stamp: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Moves {
    /// The reader's path, with its parameters filled in.
    path: String,
    files: Vec<Move>,
}

fn key(task: &Task, generation: u32) -> CommitKey {
    CommitKey::of_claim(task, &format!("archive {generation} {}", task.path()))
}

fn at(file: &LocatedFile) -> impl FnOnce(io::Error) -> Fault {
    move |error| Fault::fatal(format!("archive: {}: {error}", file.name))
}

impl Archive {
    /// The file of a recorded name, in the location of one of the two paths.
    fn file(path: &PathTemplate, name: &str, target: &BlockingSession) -> Result<LocatedFile> {
        path.location().until(target.context.end()).file(name).map_err(Fault::fatal)
    }

    fn reader_path(&self, task: &Task) -> Result<String> {
        Ok(self.from.fill(&task.template_params()).map_err(Fault::fatal)?.name)
    }

    /// The files that an earlier run of this step has read from the same path, wherever they are
    /// now. It is `None` if none of them is in the archive.
    pub fn earlier_inputs(&self, target: &BlockingSession) -> Result<Option<Vec<Input>>> {
        let task = target.context.task();
        let keys: Vec<_> = (1..task.spec.generation).rev().map(|it| key(task, it)).collect();
        let records = target.call(async |it| it.owners(&Vec::from_iter(&keys)).await)?;
        let records = records.iter().flatten().map(|it| serde_json::from_str::<Moves>(it));
        let (records, path) = (records.collect::<Result<Vec<_>, _>>()?, self.reader_path(task)?);
        let Some(moves) = records.into_iter().find(|it| it.path == path) else { return Ok(None) };
        let (mut found, mut missing) = (Vec::new(), None);
        for Move { from, to, stamp } in &moves.files {
            let (from, to) =
                (Self::file(&self.from, from, target)?, Self::file(&self.to, to, target)?);
            match (from.existing().map_err(at(&from))?, to.existing().map_err(at(&to))?) {
                (Some(version), Some(_)) if Some(from.stamp(&version)) != *stamp => fail!(
                    "this step has read {0} and archived it as {1}, and there is another {0} now. \
                     Move away the one that it is not to read, and restart",
                    from.name,
                    to.name
                ),
                (Some(version), _) => found.push((from.name.clone(), false, (from, version))),
                (None, Some(version)) => found.push((from.name, true, (to, version))),
                (None, None) => missing = Some(to),
            }
        }
        if !found.iter().any(|it| it.1) {
            return Ok(None);
        } else if let Some(file) = missing {
            fail!("{}, which this step has read and archived, is gone; put it back", file.name);
        }
        let files = rowcall_location::spooled(found.iter().map(|it| it.2.clone()).collect());
        target.context.print("reading the files that this step has archived\n");
        let input = |((name, is_archived, _), file)| Input { name, file, is_archived };
        Ok(Some(found.into_iter().zip(files).map(input).collect()))
    }

    /// What the last checkpoint is to note. It fails now, before anything is loaded, for an archive
    /// that cannot work.
    pub fn plan(&self, inputs: &[Input], target: &BlockingSession) -> Result<Position> {
        let task = target.context.task();
        let (params, mut files) = (task.template_params(), Vec::new());
        let folder = self.to.fill(&params).map_err(Fault::fatal)?;
        for Input { name, file, is_archived } in inputs {
            if *is_archived {
                files.push(Move { from: name.clone(), to: file.name.clone(), stamp: None });
                continue;
            }
            file.check_name().map_err(Fault::fatal)?;
            let to = folder.below(&self.from.tail_of(&params, file).map_err(Fault::fatal)?);
            if to.is_same_as(file) || self.from.would_match(&params, &to) {
                fail!(
                    "archive: the reader's path also matches {}, so it would be read again",
                    to.name
                );
            }
            let stamp = Some(file.stamp(&file.version_read().map_err(at(file))?));
            files.push(Move { from: name.clone(), to: to.name, stamp });
        }
        Ok(serde_json::to_value(Moves { path: self.reader_path(task)?, files })?)
    }

    /// Moves the files that the last checkpoint lists. It is safe to repeat.
    pub fn finish(&self, record: &CommitRecord, target: &BlockingSession) -> Result<()> {
        #[derive(Deserialize)]
        struct Payload {
            inputs: Option<Moves>,
        }
        let Payload { inputs } = serde_json::from_str(record.payload.as_deref().unwrap_or("{}"))?;
        let Some(mut moves) = inputs else {
            fail!(
                "archive: the task had no archive when it read its files; move them yourself, and skip it"
            );
        };
        let task = target.context.task();
        let key = key(task, task.spec.generation);
        let stored = match target.call(async |it| it.owners(&[&key]).await)?.pop().flatten() {
            Some(stored) => stored,
            None => {
                for file in moves.files.iter_mut().filter(|it| it.stamp.is_some()) {
                    file.to = self.free_name(&file.to, target)?;
                }
                let chosen = serde_json::to_string(&moves)?;
                target.call(async |it| it.claim(&key, &chosen).await)?
            }
        };
        for Move { from, to, stamp } in serde_json::from_str::<Moves>(&stored)?.files {
            let Some(stamp) = stamp else { continue };
            let (from, to) =
                (Self::file(&self.from, &from, target)?, Self::file(&self.to, &to, target)?);
            let is_there =
                from.existing().map_err(at(&from))?.is_some_and(|it| from.stamp(&it) == stamp);
            // It is missing too if the server's answer to the rename was lost.
            let moved =
                if is_there { rowcall_location::if_found(from.move_to(&to)) } else { Ok(None) };
            if moved.map_err(at(&to))?.is_none() && to.existing().map_err(at(&to))?.is_none() {
                fail!(
                    "archive: all records have committed, but {} was changed or removed before it could \
                     be moved. Put what was read at {} and restart, or skip the step",
                    from.name,
                    to.name
                );
            }
            target.context.print(&format!("archived {} as {}\n", from.name, to.name));
        }
        Ok(())
    }

    /// An archive replaces nothing. If the name is taken, a part of the task's key is put into it.
    fn free_name(&self, name: &str, target: &BlockingSession) -> Result<String> {
        let file = Self::file(&self.to, name, target)?;
        // Another task may find the same name free, and a rename on a server would replace its file.
        let (key, own) =
            (CommitKey::of_address("archived", &file.address()), target.context.task().key());
        if file.existing().map_err(at(&file))?.is_none()
            && target.call(async |it| it.claim(&key, &own).await)? == own
        {
            return Ok(name.to_owned());
        }
        let own = Path::new(name).file_name().map_or(name.len(), std::ffi::OsStr::len);
        let start = name.len() - own;
        let dot = name[start..].match_indices('.').map(|it| it.0).find(|it| *it > 0);
        let (stem, extension) = name.split_at(dot.map_or(name.len(), |it| start + it));
        Ok(format!("{stem}-{:.8}{extension}", target.context.task().key()))
    }
}
