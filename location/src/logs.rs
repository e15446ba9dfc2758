//! The files that keep long logs whole. Each is gzipped text, whose name begins with its run's key.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::future::BoxFuture;
use rowcall_common::exchange::WholeLog;
use rowcall_common::limits::LOG_TAIL_BYTES;
use rowcall_common::task::Task;
use rowcall_config::Settings;
use tokio_util::sync::CancellationToken;

use crate::waiting::if_found;
use crate::{LocatedFile, Location, Locations};

const SUFFIX: &str = ".log.gz";

/// The logs' folder inside a location, which may hold other things too.
const FOLDER_IN_LOCATION: &str = "rowcall-logs";

/// A log that is being written makes room for itself each time that it has grown by this share of
/// the folder's size.
const ROOM_CHECKS: u64 = 16;

type NextPurges<Q, P, E> =
    for<'a> fn(&'a mut Q, &'a str, &'a [P]) -> BoxFuture<'a, Result<Vec<P>, E>>;

pub struct LogFiles {
    folder: PathBuf,
    folder_bytes: u64,
    location: Option<String>,
    locations: Locations,
}

impl LogFiles {
    pub fn new(settings: &Settings) -> Self {
        Self {
            folder: settings.log.folder.clone(),
            folder_bytes: u64::from(settings.log.folder_mb.get()) << 20,
            location: settings.log.location.clone(),
            locations: Locations::new(settings),
        }
    }

    /// Begins the log of an attempt on this host.
    pub fn create(self: &Arc<Self>, task: &Task, host: &str) -> io::Result<LogWriter> {
        let (execution, attempt) = (task.work.node.execution, task.spec.attempt);
        let name = format!("{}.{}.{execution}.{attempt}{SUFFIX}", task.run_key(), task.key());
        let created =
            fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join(&name)));
        let folder = self.folder.display().to_string();
        let file = created.map_err(|it| io::Error::other(format!("the folder {folder}: {it}")))?;
        let log = WholeLog { name, host: host.to_owned(), folder, location: self.location.clone() };
        let bytes = GzEncoder::new(file, Compression::fast());
        Ok(LogWriter { files: self.clone(), log, bytes, unflushed: 0, checked_at: 0 })
    }

    fn remote(
        &self,
        location: &str,
        name: &str,
        end: &CancellationToken,
    ) -> io::Result<LocatedFile> {
        let location: Location = self.locations.get(location).map_err(io::Error::other)?;
        location.until(end).file(format!("{FOLDER_IN_LOCATION}/{name}")).map_err(io::Error::other)
    }

    /// The text of a log, from the local folder or else from its location. That of an attempt which
    /// has not ended, or whose server has died, ends in [`io::ErrorKind::UnexpectedEof`].
    pub fn open(&self, log: &WholeLog) -> io::Result<impl Read + Send + use<>> {
        // The name comes from a row, and so must not lead anywhere else.
        if log.name.contains('/') || !log.name.ends_with(SUFFIX) {
            return Err(io::Error::other("its name is not that of a log"));
        }
        let local = if_found(LocatedFile::local(&self.folder.join(&log.name)).open(0))?;
        let bytes = match (local, &log.location) {
            (Some(bytes), _) => Some(bytes),
            (None, Some(location)) => {
                let mut file = self.remote(location, &log.name, &CancellationToken::new())?;
                file.location = file.location.without_waiting();
                if_found(file.open(0))?
            }
            (None, None) => None,
        };
        bytes.map(GzDecoder::new).ok_or_else(|| {
            let WholeLog { host, folder, .. } = log;
            io::Error::new(
                io::ErrorKind::NotFound,
                match log.location {
                    Some(_) => format!("it is not there; until its attempt has ended it is only in {folder} on {host}"),
                    None => "it has been deleted to make room, or that folder is not this host's log.folder".to_owned(),
                },
            )
        })
    }

    /// Deletes the oldest logs until the folder has room for one that has grown to this length.
    fn make_room(&self, own_name: &str, own_length: u64) -> io::Result<()> {
        let margin = self.folder_bytes / ROOM_CHECKS;
        let mut others = LocatedFile::local(&self.folder).entries()?;
        others.retain(|it| it.name.ends_with(SUFFIX) && it.name != own_name);
        others.sort_by_key(|it| std::cmp::Reverse(it.version.modified));
        let mut total = own_length + margin;
        if total > self.folder_bytes {
            return Err(io::Error::other("it would outgrow log.folder_mb"));
        }
        for other in others {
            total += other.version.length;
            if total > self.folder_bytes {
                if_found(fs::remove_file(self.folder.join(other.name)))?;
            }
        }
        Ok(())
    }

    /// Deletes the logs of purged events from this host's folder and from the location. `next` tells
    /// the queue which purges are done in such a place, and returns those to do next.
    pub async fn delete_purged<Q, P, E: std::fmt::Display>(
        self: &Arc<Self>,
        queue: &mut Q,
        host: &str,
        next: NextPurges<Q, P, E>,
        run_key: fn(&P) -> &str,
    ) -> Result<(), String> {
        for location in [None].into_iter().chain(self.location.clone().map(Some)) {
            let (place, mut purges) = (WholeLog::place(location.as_deref(), host), Vec::new());
            loop {
                purges = next(queue, &place, &purges).await.map_err(|error| error.to_string())?;
                if purges.is_empty() {
                    break;
                }
                let keys = purges.iter().map(|it| run_key(it).to_owned()).collect();
                let (files, location) = (self.clone(), location.clone());
                let deleted =
                    tokio::task::spawn_blocking(move || files.delete(location, &keys)).await;
                deleted.map_err(io::Error::other).flatten().map_err(|error| error.to_string())?;
            }
        }
        Ok(())
    }

    fn delete(&self, location: Option<String>, run_keys: &HashSet<String>) -> io::Result<()> {
        let is_purged = |name: &str| name.split_once('.').is_some_and(|it| run_keys.contains(it.0));
        LocatedFile::local(&self.folder.join(SUFFIX)).remove_beside(is_purged)?;
        let Some(location) = location else { return Ok(()) };
        let mut any = self.remote(&location, SUFFIX, &CancellationToken::new())?;
        any.location = any.location.without_waiting();
        any.remove_beside(is_purged)
    }
}

/// A log that is being written.
pub struct LogWriter {
    files: Arc<LogFiles>,
    pub log: WholeLog,
    bytes: GzEncoder<File>,
    unflushed: usize,
    /// The file's length when it last made room.
    checked_at: u64,
}

impl LogWriter {
    pub fn write(&mut self, text: &str) -> io::Result<()> {
        self.bytes.write_all(text.as_bytes())?;
        self.unflushed += text.len();
        // What the file lacks of a running attempt's log is then in the tail that the database has.
        if self.unflushed < LOG_TAIL_BYTES / 2 {
            return Ok(());
        }
        self.unflushed = 0;
        self.bytes.flush()?;
        let length = self.bytes.get_ref().metadata()?.len();
        if self.checked_at == 0 || length > self.checked_at + self.files.folder_bytes / ROOM_CHECKS
        {
            self.checked_at = length;
            self.files.make_room(&self.log.name, length)?;
        }
        Ok(())
    }

    /// Ends the file, and moves it to the location if there is one.
    pub fn finish(self, end: &CancellationToken) -> io::Result<()> {
        let Self { files, log, bytes, .. } = self;
        drop(bytes.finish()?);
        let Some(location) = &log.location else { return Ok(()) };
        let local = LocatedFile::local(&files.folder.join(&log.name));
        local.move_to(&files.remote(location, &log.name, end)?).map_err(|error| {
            io::Error::other(format!("{error}; it stays in {} on {}", log.folder, log.host))
        })
    }
}
