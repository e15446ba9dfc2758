//! A file wait as a trigger uses it: each file that matches becomes complete by itself.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rowcall_common::trigger::{Arrival, FILE_PARAM};
use rowcall_common::{Params, Text};
use rowcall_location::PathTemplate;
use tokio_util::sync::CancellationToken;

use super::PollInterval;
use super::file::{FileState, FileWait};

/// The most files that one look tells of. The next look follows at once.
const ARRIVALS_PER_LOOK: usize = 500;

pub(crate) struct Arrivals {
    wait: FileWait,
    params: Params,
    end: CancellationToken,
    pace: PollInterval,
    /// The files of the last listing, by their keys.
    known: HashMap<Text, Known>,
    /// The time until the next look, if that should not wait for its turn.
    sooner: Option<Duration>,
}

enum Known {
    /// It has had this version since then.
    Since(FileState, Instant),
    Told,
}

/// The complete files that have not been told of, and why another is not among them.
pub(crate) type Found = (Vec<Arrival>, Option<String>);

fn key_of((file, version): &FileState) -> Text {
    let identity = format!("{}\0{}", file.name, file.stamp(version));
    blake3::hash(identity.as_bytes()).to_hex()[..40].into()
}

impl Arrivals {
    pub fn new(wait: FileWait, params: Params, end: CancellationToken) -> Self {
        let pace = PollInterval::new(wait.every);
        Self { wait, params, end, pace, known: HashMap::new(), sooner: None }
    }

    pub fn pause(&self) -> Duration {
        self.pace.pause().min(self.sooner.unwrap_or(Duration::MAX))
    }

    /// Notes that the queue has these files.
    pub fn note_told(&mut self, arrivals: &[Arrival]) {
        self.known.extend(arrivals.iter().map(|it| (it.key.clone(), Known::Told)));
    }

    fn list(&self, path: &PathTemplate, params: &Params) -> Result<Vec<FileState>, String> {
        let mut files = path.until(&self.end).list(params).map_err(|error| error.to_string())?;
        files.retain(|(_, version)| !version.is_folder);
        Ok(files)
    }

    /// Lists the files. It blocks.
    pub fn look(&mut self) -> Result<Found, String> {
        self.sooner = None;
        let (own, shared) = match self.wait.done.clone() {
            Some(done) if done.mentions(FILE_PARAM) => (Some(done), None),
            done => (None, done),
        };
        // Markers are listed before their files, so that the files are seen as the markers left them.
        let shared = shared.map(|it| self.list(&it, &self.params)).transpose()?;
        let mut own_markers = HashMap::new();
        if let Some(done) = &own {
            for (key, known) in &self.known {
                let Known::Since((file, _), _) = known else { continue };
                own_markers.insert(key.clone(), self.list(done, &self.with_file(&file.name))?);
            }
        }
        let mut files = self.list(&self.wait.path, &self.params)?;
        let mut markers: HashSet<_> = shared.iter().flatten().map(|it| it.0.name.clone()).collect();
        for (done, (file, _)) in own.iter().flat_map(|done| files.iter().map(move |it| (done, it)))
        {
            markers.insert(done.fill(&self.with_file(&file.name))?.name);
        }
        files.retain(|(file, _)| !markers.contains(&file.name));
        files.sort_by_key(|(_, version)| version.modified);

        let (mut earlier, mut found) = (std::mem::take(&mut self.known), Found::default());
        for state in files {
            let key = key_of(&state);
            let since = match earlier.remove(&key) {
                Some(Known::Told) => {
                    self.known.insert(key, Known::Told);
                    continue;
                }
                Some(Known::Since((_, version), since)) if version == state.1 => since,
                _ => Instant::now(),
            };
            let none = own.as_ref().map(|_| &[][..]);
            let markers = own_markers.get(&key).or(shared.as_ref()).map(Vec::as_slice).or(none);
            self.judge(&key, &state, markers, since, &mut found);
            self.known.insert(key, Known::Since(state, since));
        }
        Ok(found)
    }

    fn with_file(&self, name: &str) -> Params {
        let mut params = self.params.clone();
        params.set(FILE_PARAM, name);
        params
    }

    /// Adds the file to what is found, or else the reason to wait.
    fn judge(
        &mut self,
        key: &Text,
        state: &FileState,
        markers: Option<&[FileState]>,
        since: Instant,
        (arrivals, waiting): &mut Found,
    ) {
        if arrivals.len() == ARRIVALS_PER_LOOK {
            self.sooner = Some(Duration::ZERO);
            return;
        }
        let left = self.wait.stable_for.saturating_sub(since.elapsed());
        if !left.is_zero() {
            self.sooner = Some(left.min(self.sooner.unwrap_or(left)));
        }
        let file = &state.0.name;
        match self.wait.reason_to_wait(std::slice::from_ref(state), markers, left) {
            Some(reason) => drop(waiting.get_or_insert_with(|| format!("{file}: {reason}"))),
            None => {
                let version = state.0.version_label(&state.1).into();
                arrivals.push(Arrival { key: key.clone(), file: file.into(), version });
            }
        }
    }
}
