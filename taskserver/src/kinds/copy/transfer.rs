//! The steps of a copy: staging the files, publishing them, and removing the originals.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use rowcall_chunk::files::digest;
use rowcall_common::Params;
use rowcall_common::progress::{Counts, Progress};
use rowcall_location::{DRAFT_PREFIX, FileVersion, LocatedFile, PathTemplate, Staged};
use rowcall_record::{Fault, Result, fail};
use serde::{Deserialize, Serialize};

use super::CopyTask;
use crate::attempt::Attempt;

/// Small files spend their time on round trips, so this many are under way at once. Larger ones go
/// one by one, since each has megabytes of buffers.
const FILES_AT_ONCE: usize = 8;
const SMALL_BYTES: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The keys `from` and `to`, with their parameters filled in.
    paths: [String; 2],
    pub files: Vec<StagedFile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StagedFile {
    from: String,
    /// The version of the original that was copied.
    stamp: String,
    pub to: String,
    pub length: u64,
    staged: Staged,
}

struct Pair {
    from: LocatedFile,
    version: FileVersion,
    to: LocatedFile,
}

pub(super) struct Transfer<'a> {
    task: &'a CopyTask,
    attempt: &'a Attempt,
    params: Params,
    from: PathTemplate,
    to: PathTemplate,
    paths: [String; 2],
    began: Instant,
    total_bytes: AtomicU64,
    done_bytes: AtomicU64,
    done_files: AtomicU64,
}

fn at(file: &LocatedFile) -> impl FnOnce(io::Error) -> Fault {
    move |error| Fault::fatal(format!("{}: {error}", file.name))
}

/// Works on several items at once, and starts no more after a fault. Returns the results that there
/// are, and the first fault.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> (Vec<R>, Result<()>) {
    let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let take = || {
        Some(next.fetch_add(1, Relaxed)).filter(|it| *it < items.len() && !has_failed.load(Relaxed))
    };
    let run = |index: usize| {
        (index, work(&items[index]).inspect_err(|_| has_failed.store(true, Relaxed)))
    };
    let results: BTreeMap<_, _> = std::thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| std::iter::from_fn(take).map(run).collect::<Vec<_>>());
        let workers: Vec<_> = (0..threads.min(items.len())).map(spawn).collect();
        workers
            .into_iter()
            .flat_map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
            .collect()
    });
    let (mut done, mut first) = (Vec::new(), Ok(()));
    for result in results.into_values() {
        first = first.and(result.map(|it| done.push(it)));
    }
    (done, first)
}

impl<'a> Transfer<'a> {
    pub fn new(task: &'a CopyTask, attempt: &'a Attempt) -> Result<Self> {
        let [from, to] = [&task.from, &task.to].map(|it| it.until(&attempt.end));
        let params = attempt.task.template_params();
        let [old, new] =
            [&from, &to].map(|it| it.fill(&params).map(|it| it.name).map_err(Fault::fatal));
        let [total_bytes, done_bytes, done_files] = Default::default();
        let (paths, began) = ([old?, new?], Instant::now());
        Ok(Self {
            task,
            attempt,
            params,
            from,
            to,
            paths,
            began,
            total_bytes,
            done_bytes,
            done_files,
        })
    }

    fn ends(&self, file: &StagedFile) -> Result<[LocatedFile; 2]> {
        let [from, to] = [(&self.from, &file.from), (&self.to, &file.to)]
            .map(|(path, name)| path.location().file(name).map_err(Fault::fatal));
        Ok([from?, to?])
    }

    fn draft_prefix(&self) -> String {
        format!("{DRAFT_PREFIX}{}-", self.attempt.task.key())
    }

    /// The inner error is the list of an `earlier` run of this step, which has moved all there was.
    pub fn stage(&self, earlier: Option<Manifest>) -> Result<Result<Manifest, Manifest>> {
        let mut found = self.from.list(&self.params).map_err(Fault::fatal)?;
        found.retain(|(_, version)| !version.is_folder);
        if found.is_empty() {
            if let Some(moved) = earlier.filter(|it| self.task.moves && it.paths == self.paths) {
                self.attempt.print("an earlier run of this step has moved the files\n");
                return Ok(Err(moved));
            }
            // This says best why there is none.
            self.from.find(&self.params).map_err(Fault::fatal)?;
            fail!("{}: no file matches it", self.paths[0]);
        }
        let pairs = self.pair(found)?;
        self.total_bytes.store(pairs.iter().map(|it| it.version.length).sum(), Relaxed);
        let (small, large): (Vec<_>, Vec<_>) =
            pairs.iter().enumerate().partition(|it| it.1.version.length < SMALL_BYTES);
        let stage = |(index, pair): &(usize, &Pair)| self.stage_one(*index, pair);
        let (mut files, mut result) = in_parallel(&small, FILES_AT_ONCE, stage);
        if result.is_ok() {
            let more;
            (more, result) = in_parallel(&large, 1, stage);
            files.extend(more);
        }
        // A file that has grown while the others were copied was not complete.
        let result =
            result.and_then(|()| in_parallel(&pairs, FILES_AT_ONCE, Pair::check_unchanged).1);
        result.inspect_err(|_| self.discard(&files))?;
        files.sort_by(|one, other| one.from.cmp(&other.from));
        Ok(Ok(Manifest { paths: self.paths.clone(), files }))
    }

    /// Gives each file its target.
    fn pair(&self, found: Vec<(LocatedFile, FileVersion)>) -> Result<Vec<Pair>> {
        let target = self.to.fill(&self.params).map_err(Fault::fatal)?;
        let is_folder = self.to.ends_in_slash(&self.params)
            || target.existing().map_err(at(&target))?.is_some_and(|it| it.is_folder);
        if !is_folder && found.len() > 1 {
            let (from, to) = (&self.paths[0], &target.name);
            fail!(
                "{} files match {from}, but to names one file; write a folder as {to}/",
                found.len()
            );
        }
        let pair = |(from, version): (LocatedFile, FileVersion)| {
            from.check_name().map_err(Fault::fatal)?;
            from.check_is_what_arrived(&version, &self.params).map_err(Fault::fatal)?;
            let to = match is_folder {
                true => {
                    target.below(&self.from.tail_of(&self.params, &from).map_err(Fault::fatal)?)
                }
                false => target.clone(),
            };
            if to.is_same_as(&from) || self.from.would_match(&self.params, &to) {
                fail!(
                    "{} would become {}, which from matches too; name another folder",
                    from.name,
                    to.name
                );
            }
            Ok(Pair { from, version, to })
        };
        found.into_iter().map(pair).collect()
    }

    fn stage_one(&self, index: usize, Pair { from, version, to }: &Pair) -> Result<StagedFile> {
        if let Some(writer) = from.writer() {
            fail!(
                "{} is still open for writing in {writer}; a `wait` task can wait for its end",
                from.name
            );
        }
        let is_taken = self.check_target(from, to, version.length)?;
        let mut bytes = Counted { from: from.read(*version, 0).map_err(at(from))?, transfer: self };
        let draft =
            format!("{}{}.{index}.part", self.draft_prefix(), self.attempt.task.spec.attempt);
        let staged = to.stage(&mut bytes, version.length, &draft);
        let staged = staged.map_err(|error| {
            Fault::fatal(format!("copying {} to {}: {error}", from.name, to.name))
        })?;
        let check = || {
            if is_taken && from.would_be_replaced_by(to, &staged).map_err(at(from))? {
                fail!("{} would become itself: from and to are two names of one folder", from.name);
            }
            to.restrict_as(&staged, from).map_err(at(to))
        };
        check().inspect_err(|_| to.discard(&staged))?;
        self.done_files.fetch_add(1, Relaxed);
        self.report(0);
        let (stamp, length) = (from.stamp(version), version.length);
        Ok(StagedFile { from: from.name.clone(), stamp, to: to.name.clone(), length, staged })
    }

    /// Refuses a target that may not be replaced. Returns whether a file is there.
    fn check_target(&self, from: &LocatedFile, to: &LocatedFile, length: u64) -> Result<bool> {
        let (end, Some(old)) = (&self.attempt.end, to.existing().map_err(at(to))?) else {
            return Ok(false);
        };
        if old.is_folder {
            fail!("{} cannot be written: it is a folder", to.name);
        } else if !self.task.replaces
            && (old.length != length || digest(to, end)? != digest(from, end)?)
        {
            fail!(
                "{} is there already, with other content; move it away, or set replace = true",
                to.name
            );
        }
        Ok(true)
    }

    pub fn targets(&self, Manifest { files, .. }: &Manifest) -> Result<Vec<LocatedFile>> {
        files.iter().map(|file| self.ends(file).map(|[_, to]| to)).collect()
    }

    fn report(&self, more_bytes: u64) {
        let (bytes, files) = (
            self.done_bytes.fetch_add(more_bytes, Relaxed) + more_bytes,
            self.done_files.load(Relaxed),
        );
        let progress = Progress {
            counts: Counts { read: files, written: files, ..Counts::default() },
            share_done: Some(
                (bytes as f64 / self.total_bytes.load(Relaxed).max(1) as f64).min(1.0),
            ),
            began_at: Some((0, 0.0)),
            elapsed: self.began.elapsed(),
            ..Progress::default()
        };
        *crate::lock(&self.attempt.progress) = Some(Box::new(progress));
    }

    pub fn discard(&self, files: &[StagedFile]) {
        let _ = in_parallel(files, FILES_AT_ONCE, |it| {
            self.ends(it).map(|[_, to]| to.discard(&it.staged))
        });
    }

    /// The files appear in the order of their names, so a marker that sorts last comes last.
    pub fn publish(&self, Manifest { files, .. }: &Manifest) -> Result<()> {
        let (mut folders, prefix) = (HashSet::new(), self.draft_prefix());
        let mut one_in_each_folder = Vec::new();
        for file in files {
            let [from, to] = self.ends(file)?;
            if !self.task.replaces {
                // A file may have come there since this one was staged.
                self.check_target(&from, &to, file.length)?;
            }
            let is_new = to.publish(&file.staged).map_err(at(&to))?;
            if !is_new && to.existing().map_err(at(&to))?.is_none_or(|it| it.length != file.length)
            {
                fail!(
                    "{} may have been delivered and fetched since, or its hidden copy was deleted. Ask \
                     its receiver, and put it there yourself if it is missing. To send all files \
                     again, restart with this step as the target",
                    to.name
                );
            }
            self.attempt
                .print(&format!("copied {} to {} ({} bytes)\n", file.from, file.to, file.length));
            if self.attempt.task.spec.attempt > 1
                && folders.insert(to.path.parent().map(ToOwned::to_owned))
            {
                one_in_each_folder.push(to);
            }
        }
        // These are the drafts of attempts that were cut off. A leftover does no harm.
        for file in one_in_each_folder {
            let _ = file.remove_beside(|name| name.starts_with(&prefix));
        }
        Ok(())
    }

    pub fn remove_originals(&self, Manifest { files, .. }: &Manifest) -> Result<()> {
        let remove = |file: &StagedFile| {
            let [from, _] = self.ends(file)?;
            match from.existing().map_err(at(&from))? {
                Some(now) if from.stamp(&now) == file.stamp => from.remove().map_err(at(&from))?,
                Some(_) => self.attempt.print(&format!(
                    "{} has changed since it was copied, and so stays\n",
                    from.name
                )),
                None => {}
            }
            Ok(())
        };
        let removed = in_parallel(files, FILES_AT_ONCE, remove).1;
        removed.map_err(|it| {
            it.map_message(|cause| {
                format!("all files are copied, but one cannot be removed: {cause}")
            })
        })
    }
}

impl Pair {
    fn check_unchanged(&self) -> Result<()> {
        let Self { from, version, .. } = self;
        if from
            .existing()
            .map_err(at(from))?
            .is_none_or(|now| from.stamp(&now) != from.stamp(version))
        {
            fail!(
                "{} was changed while it was being copied; a `wait` task can wait until it is complete",
                from.name
            );
        }
        Ok(())
    }
}

/// Reports how much has been read, and fails once the attempt is ended.
struct Counted<'a> {
    from: Box<dyn Read + Send>,
    transfer: &'a Transfer<'a>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.transfer.attempt.end.is_cancelled() {
            return Err(io::Error::other("the task was ended"));
        }
        self.from.read(buffer).inspect(|count| self.transfer.report(*count as u64))
    }
}
