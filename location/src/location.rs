//! The locations of the settings, and the folder of a task's own paths.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rowcall_common::limits::outage_limit;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::{LocationSettings, Settings};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::LocatedFile;
use crate::s3::S3;
use crate::sftp::Sftp;
use crate::spool::Copies;
use crate::waiting::Waiting;

/// The locations by name. Clones share their connections.
#[derive(Clone, Default)]
pub struct Locations(BTreeMap<String, Result<Location, String>>);

impl Locations {
    /// Connects to nothing. A location whose settings are wrong fails only those who ask for it.
    pub fn new(settings: &Settings) -> Self {
        let limit = outage_limit(settings.lease.0);
        let named = settings.locations.iter();
        Self(
            named
                .map(|(name, it)| (name.clone(), Location::of_settings(name, it, limit)))
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Result<Location, String> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let suggestion = did_you_mean(name, self.0.keys());
            Err(format!("the settings have no {} under [locations]{suggestion}", quoted(name)))
        })
    }
}

pub(crate) enum Store {
    Local,
    Sftp(Arc<Sftp>),
    S3(Arc<S3>),
}

pub(crate) struct Shared {
    name: Option<String>,
    /// The same for all locations on one server or in one bucket, and empty for local ones.
    pub server: String,
    pub folder: PathBuf,
    pub store: Store,
    pub spool: PathBuf,
    pub copies: Copies,
}

/// A folder, here or on a server.
#[derive(Clone)]
pub struct Location {
    pub(crate) shared: Arc<Shared>,
    pub(crate) waiting: Waiting,
}

pub(crate) fn decoded(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(Into::into).map_err(|_| "its url is not UTF-8".to_owned())
}

/// The message leaves the URL out, since that may hold a password.
pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("its url is not valid: {error}"))?;
    match url.query().or(url.fragment()) {
        None => Ok(url),
        Some(_) => Err("its url has a ? or a #; write those as %3F and %23".to_owned()),
    }
}

fn open(settings: &LocationSettings) -> Result<(String, PathBuf, Store), String> {
    let text = settings.url.read()?;
    let scheme = text.split_once(':').map_or("", |it| it.0);
    if !["sftp", "s3", "file"].contains(&scheme) {
        return Err("its url must begin with sftp://, s3:// or file://".to_owned());
    } else if let Some((key, owner)) = settings.keys().find(|it| it.1 != scheme) {
        return Err(format!("{key} goes only with {owner}://"));
    } else if let Some(path) = text.strip_prefix("file:") {
        let path = decoded(path.strip_prefix("//").unwrap_or(path))?;
        return Ok((String::new(), settings.folder.join(path), Store::Local));
    }
    let url = parse_url(&text)?;
    let path = decoded(url.path())?;
    let endpoint = settings.endpoint.as_ref().map(|it| it.read()).transpose()?;
    let server =
        format!("{:?}", (url.scheme(), url.username(), url.host_str(), url.port(), endpoint));
    if scheme == "s3" {
        return Ok((
            server,
            path.trim_matches('/').into(),
            Store::S3(S3::new(&url, settings)?.into()),
        ));
    }
    // A server takes a relative path to start at the user's home.
    let folder = if path == "/~" { "" } else { path.strip_prefix("/~/").unwrap_or(&path) };
    Ok((server, folder.into(), Store::Sftp(Sftp::new(&url, settings)?.into())))
}

/// The path as text. A byte that is not UTF-8 is written like `\xd6`, so that names stay distinct.
fn escaped(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii())).collect()
}

/// Resolves `.` and `..` without asking the file system.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// The same for a relative path, unless it leaves the folder that it starts at.
fn normalize_inside(path: &Path) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::CurDir => {}
            Component::ParentDir if normal.pop() => {}
            _ => return None,
        }
    }
    Some(normal)
}

impl Location {
    /// The folder at which a task's own paths start. Unlike a named location, it can be left.
    pub fn local(folder: &Path) -> Self {
        let (folder, spool, copies) = (folder.to_owned(), PathBuf::new(), Copies::default());
        let shared = Shared {
            name: None,
            server: String::new(),
            folder,
            store: Store::Local,
            spool,
            copies,
        };
        Self { shared: shared.into(), waiting: Waiting::new("", Duration::ZERO) }
    }

    fn of_settings(
        name: &str,
        settings: &LocationSettings,
        limit: Duration,
    ) -> Result<Self, String> {
        let label = format!("the location {}", quoted(name));
        let (server, folder, store) =
            open(settings).map_err(|cause| format!("{label}: {cause}"))?;
        let spool = settings.spool.clone().unwrap_or_else(std::env::temp_dir);
        let shared = Shared {
            name: Some(name.to_owned()),
            server,
            folder,
            store,
            spool,
            copies: Copies::default(),
        };
        Ok(Self { shared: shared.into(), waiting: Waiting::new(&label, limit) })
    }

    pub fn name(&self) -> Option<&str> {
        self.shared.name.as_deref()
    }

    pub fn is_local(&self) -> bool {
        matches!(self.shared.store, Store::Local)
    }

    /// The same location, whose calls end with an error once `end` is cancelled.
    pub fn until(&self, end: &CancellationToken) -> Self {
        let mut location = self.clone();
        location.waiting.end = end.clone();
        location
    }

    /// The same location, whose calls fail at once if its server is away.
    pub fn without_waiting(&self) -> Self {
        let mut location = self.clone();
        location.waiting.limit = Duration::ZERO;
        location
    }

    /// The file at this path, which starts at the folder. Nothing in the path is special.
    pub fn file(&self, path: impl AsRef<Path>) -> Result<LocatedFile, String> {
        let (path, folder) = (path.as_ref(), &self.shared.folder);
        let Some(name) = self.name() else { return Ok(self.found(folder.join(path))) };
        let inside = normalize_inside(path).ok_or_else(|| {
            format!(
                "{} is outside the location {}; a path there starts at the folder of its url",
                quoted(&escaped(path)),
                quoted(name)
            )
        })?;
        Ok(self.found(folder.join(inside)))
    }

    /// The file at a path that already begins with the folder.
    pub(crate) fn found(&self, path: PathBuf) -> LocatedFile {
        let resolved = normalize(&path);
        let name = resolved.strip_prefix(normalize(&self.shared.folder)).unwrap_or(&resolved);
        LocatedFile { location: self.clone(), name: escaped(name), path, spool: None }
    }
}

#[cfg(test)]
mod tests {
    use rowcall_config::Variables;

    use super::*;

    fn location(keys: &str) -> Result<Location, String> {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("rowcall.toml");
        std::fs::write(&file, format!("[locations]\nx = {{ {keys} }}")).unwrap();
        Locations::new(&Settings::load(Some(&file), Variables::default(), None).unwrap()).get("x")
    }

    #[test]
    fn no_path_leaves_a_named_location() {
        for (keys, expected) in [
            ("url = 'file:///data/in'", "/data/in/b"),
            ("url = 'sftp://u:p@h.invalid/out', known_hosts = 'k'", "/out/b"),
            ("url = 'sftp://u:p@h.invalid/~/a%20b/', known_hosts = 'k'", "a b/b"),
            ("url = 'sftp://u:p@h.invalid', known_hosts = 'k'", "b"),
            ("url = 's3://bucket/x', access_key_id = 'i', secret_access_key = 's'", "x/b"),
        ] {
            let location = location(keys).unwrap();
            let file = location.file("./a/../b").unwrap();
            assert_eq!((file.path.to_str(), &*file.name), (Some(expected), "b"));
            for path in ["..", "../b", "a/../../b", "/etc/passwd", "../in/b"] {
                assert!(location.file(path).err().unwrap().contains("is outside"), "{path}");
            }
        }
    }

    #[test]
    fn unsafe_and_wrong_settings_are_refused() {
        for (keys, expected) in [
            ("url = 'ftp://u:hunter2@h'", "must begin with sftp://"),
            ("url = 'sftp://u:hunter2@h.invalid'", "needs known_hosts"),
            ("url = 'sftp://u:hunter2@h:x', known_hosts = 'k'", "not valid"),
            ("url = 'sftp://u@h.invalid', known_hosts = 'k'", "needs key_file or password"),
            ("url = 's3://b'", "needs access_key_id and secret_access_key"),
            ("url = 's3://b', access_key_id = 'i'", "needs access_key_id and secret_access_key"),
            ("url = 's3://b', password = 'hunter2'", "password goes only with sftp://"),
            ("url = '${NOPE}'", "NOPE is not set"),
        ] {
            let error = location(keys).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
