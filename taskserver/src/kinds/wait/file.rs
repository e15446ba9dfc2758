//! Waiting for a file to be there, and to have stopped growing.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowcall_chunk::files::{FileVersion, LocatedFile, PathTemplate};
use rowcall_common::{Params, params};
use tokio::task::JoinSet;

use super::PollInterval;
use crate::attempt::Attempt;
use crate::kinds::ServerContext;

#[derive(Clone)]
pub(super) struct FileWait {
    pub path: Arc<PathTemplate>,
    pub stable_for: Duration,
    pub every: Option<Duration>,
}

/// A file's name and version.
type FileState = (String, FileVersion);

impl FileWait {
    pub async fn wait(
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
        let (mut seen, mut since) = (Vec::new(), Instant::now());
        // The path is resolved once, since that costs several times as much as checking it.
        let only = self.path.only_match(&params)?;
        let mut has_named_folder = false;
        loop {
            let is_absent =
                only.as_ref().is_some_and(|path| matches!(path.try_exists(), Ok(false)));
            let (found, folder) = if is_absent { (Vec::new(), None) } else { self.poll(&params)? };
            if let Some(folder) = folder.filter(|_| found.is_empty() && !has_named_folder) {
                // That a folder exists does not show that its files have arrived.
                if only.is_some() {
                    return Err(folder.not_a_file());
                }
                attempt.print(&format!("no file matches yet: {}\n", folder.not_a_file()));
                has_named_folder = true;
            }
            if found != seen {
                (seen, since) = (found, Instant::now());
            }
            let left = self.stable_for.saturating_sub(since.elapsed());
            if !seen.is_empty() && left.is_zero() {
                let names = params::list("found", seen.iter().map(|(name, _)| name.as_str()));
                let names = names.map_err(|error| error.to_string())?;
                return Ok(Params::from_iter([("found", names)]));
            }
            tokio::time::sleep(if seen.is_empty() { pace.pause() } else { pace.pause().min(left) })
                .await;
        }
    }

    /// Returns the files that match, and the first folder that matches.
    fn poll(&self, params: &Params) -> Result<(Vec<FileState>, Option<LocatedFile>), String> {
        let (mut states, mut folder) = (Vec::new(), None);
        for file in self.path.find_any(params)? {
            match file.version() {
                Ok(it) if it.is_folder => folder = folder.or(Some(file)),
                Ok(version) => states.push((file.name, version)),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(format!("{}: {error}", file.name));
                }
                // A network share that is unavailable may come back.
                Err(_) => {}
            }
        }
        Ok((states, folder))
    }
}
