//! Waiting for files to be there, and to be complete.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_common::{Params, params};
use rowcall_config::Seconds;
use rowcall_location::{FileVersion, LocatedFile, PathTemplate, is_away};
use tokio::task::JoinSet;

use super::PollInterval;
use crate::attempt::Attempt;
use crate::kinds::ServerContext;

#[derive(Clone)]
pub(crate) struct FileWait {
    pub path: Arc<PathTemplate>,
    /// The marker file, which the sender writes after the others.
    pub done: Option<Arc<PathTemplate>>,
    pub stable_for: Duration,
    pub every: Option<Duration>,
}

pub(super) type FileState = (LocatedFile, FileVersion);

impl FileWait {
    pub fn describe(&self, params: &Params) -> Result<String, String> {
        let file = format!("the file {}", self.path.fill(params)?.name);
        let Some(done) = &self.done else { return Ok(file) };
        Ok(format!("{file} and the marker {}", done.fill(params)?.name))
    }

    pub(super) async fn wait(
        &self,
        params: &Params,
        attempt: &Arc<Attempt>,
        host: &ServerContext,
    ) -> Result<Params, String> {
        // Dropping the set ends the watch.
        let mut watch = JoinSet::new();
        watch.spawn_on(self.clone().watch(params.clone(), attempt.clone()), &host.file_runtime);
        let ended = watch.join_next().await.and_then(Result::ok);
        ended.unwrap_or_else(|| Err("the watch over the file has ended".to_owned()))
    }

    /// `stable_for` is timed on this host's clock, since a copied file may keep an old mtime.
    async fn watch(self, params: Params, attempt: Arc<Attempt>) -> Result<Params, String> {
        let pace = PollInterval::new(self.every);
        let mut files = Listing::new(&self.path, &params)?;
        let mut markers = self.done.as_ref().map(|it| Listing::new(it, &params)).transpose()?;
        let (mut seen, mut since, mut told) = (Vec::new(), Instant::now(), String::new());
        loop {
            // The markers are listed first, so that all files that came before them are found.
            let markers = match &mut markers {
                Some(markers) => Some(markers.poll(&attempt).await?),
                None => None,
            };
            let mut found = files.poll(&attempt).await?;
            found.retain(|(file, _)| markers.iter().flatten().all(|it| it.0.name != file.name));
            if !found.iter().map(identity).eq(seen.iter().map(identity)) {
                (seen, since) = (found, Instant::now());
            }
            let (mut pause, left) = (pace.pause(), self.stable_for.saturating_sub(since.elapsed()));
            if !seen.is_empty() {
                let Some(reason) = self.reason_to_wait(&seen, markers.as_deref(), left) else {
                    let names = params::list("found", seen.iter().map(|it| it.0.name.as_str()));
                    let names = names.map_err(|error| error.to_string())?;
                    return Ok(Params::from_iter([("found", names)]));
                };
                if reason != told {
                    attempt.print(&format!("{reason}\n"));
                    told = reason;
                }
                if !left.is_zero() {
                    pause = pause.min(left);
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Why files that are there may not be complete. `left` is what remains of `stable_for`.
    pub(super) fn reason_to_wait(
        &self,
        files: &[FileState],
        markers: Option<&[FileState]>,
        left: Duration,
    ) -> Option<String> {
        if let Some(markers) = markers {
            let Some((marker, marked)) = markers.iter().max_by_key(|it| it.1.modified) else {
                return Some("the file is there, but its marker is not".to_owned());
            };
            if let Some((file, _)) = files.iter().find(|it| came_after(&it.1, marked)) {
                return Some(format!(
                    "the marker {} is older than {}, so it does not show that this is complete",
                    marker.name, file.name
                ));
            }
        }
        if !left.is_zero() {
            let time = Seconds(self.stable_for);
            return Some(format!("the file is there, and must not change for {time} (stable_for)"));
        }
        files.iter().find_map(|(file, _)| {
            Some(format!("{} is still open for writing in {}", file.name, file.writer()?))
        })
    }
}

/// A copy can keep the time of its original, so the time of its arrival counts too. A marker may
/// arrive a little before its files, as when a whole folder is moved.
fn came_after(file: &FileVersion, marker: &FileVersion) -> bool {
    const SAME_DELIVERY_SECONDS: i64 = 600;
    file.modified > marker.modified || file.revision.0 > marker.revision.0 + SAME_DELIVERY_SECONDS
}

fn identity((file, version): &FileState) -> (&str, &FileVersion) {
    (&file.name, version)
}

/// Lists the files that match one path.
struct Listing<'a> {
    path: &'a PathTemplate,
    params: &'a Params,
    /// The path is resolved once, since that costs several times as much as checking it.
    only: Option<PathBuf>,
    has_named_folder: bool,
    is_away: bool,
}

impl<'a> Listing<'a> {
    fn new(path: &'a PathTemplate, params: &'a Params) -> Result<Self, String> {
        Ok(Self {
            path,
            params,
            only: path.only_match(params)?,
            has_named_folder: false,
            is_away: false,
        })
    }

    async fn poll(&mut self, attempt: &Attempt) -> Result<Vec<FileState>, String> {
        let is_local = self.path.location().is_local();
        let listed = match &self.only {
            _ if !is_local => {
                let (path, params) = (self.path.until(&attempt.end), self.params.clone());
                let listed = tokio::task::spawn_blocking(move || path.list(&params)).await;
                listed.map_err(|error| error.to_string())?
            }
            Some(path) if matches!(path.try_exists(), Ok(false)) => return Ok(Vec::new()),
            _ => self.path.list(self.params),
        };
        let was_away = std::mem::replace(&mut self.is_away, listed.as_ref().is_err_and(is_away));
        let mut states = match listed {
            Ok(states) => states,
            Err(error) if self.is_away => {
                if !was_away {
                    attempt.print(&format!("{error}\n"));
                }
                Vec::new()
            }
            // A network share that is unavailable may come back.
            Err(error)
                if is_local
                    && !matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::InvalidInput
                    ) =>
            {
                Vec::new()
            }
            Err(error) => return Err(error.to_string()),
        };
        let folders: Vec<_> = states.extract_if(.., |it| it.1.is_folder).collect();
        let folder = folders.first().map(|it| &it.0);
        if let Some(folder) = folder.filter(|_| states.is_empty() && !self.has_named_folder) {
            // That a folder exists does not show that its files have arrived.
            if self.only.is_some() {
                return Err(folder.not_a_file());
            }
            attempt.print(&format!("no file matches yet: {}\n", folder.not_a_file()));
            self.has_named_folder = true;
        }
        Ok(states)
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn an_old_marker_does_not_cover_a_new_file_that_has_kept_an_older_time() {
        let version = |modified, arrived| FileVersion {
            id: 1,
            length: 0,
            modified: UNIX_EPOCH + Duration::from_secs(modified),
            revision: (arrived, 0),
            is_folder: false,
        };
        let marker = version(1000, 1000);
        assert!(came_after(&version(900, 1000 + 86_400), &marker));
        assert!(!came_after(&version(900, 1001), &marker));
    }
}
