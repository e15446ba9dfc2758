//! Files on an SFTP server. All tasks of a process share one connection to it.

mod connection;
mod known_hosts;
mod transfer;

use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rowcall_common::limits;
use rowcall_config::LocationSettings;
use russh_sftp::client::error::Error;
use russh_sftp::protocol::{FileAttributes, Packet, StatusCode};
use tokio::sync::Mutex;
use url::Url;

use self::connection::{Connection, POSIX_RENAME};
use crate::FileVersion;
use crate::file::Entry;
use crate::waiting::{Waiting, if_found, is_away};

/// A connection that has not been used for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

pub(crate) struct Sftp {
    settings: LocationSettings,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// With the time of its last use.
    connection: Option<(Arc<Connection>, Instant)>,
    /// The last failure to connect, which also answers all who were waiting for that try.
    failure: Option<(io::Error, Instant)>,
}

async fn close_when_idle(state: Weak<Mutex<State>>, own: Weak<Connection>) {
    while own.strong_count() > 0 {
        tokio::time::sleep(IDLE / 2).await;
        let Some(state) = state.upgrade() else { return };
        let connection = &mut state.lock().await.connection;
        connection.take_if(|(it, used)| Arc::strong_count(it) == 1 && used.elapsed() > IDLE);
    }
}

fn version_of(file: &FileAttributes) -> io::Result<FileVersion> {
    let is_folder = file.file_type().is_dir();
    let length = file.size.or(is_folder.then_some(0));
    let length = length.ok_or_else(|| io::Error::other("the server does not tell its size"))?;
    Ok(FileVersion::remote(0, length, file.mtime.unwrap_or(0).into(), is_folder))
}

/// The server's name for the user's home is not the empty one.
fn or_home(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}

impl Connection {
    async fn version(&self, path: &str) -> io::Result<FileVersion> {
        version_of(&self.check(self.sftp.stat(or_home(path)).await)?.attrs)
    }

    async fn entries(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let handle = self.check(self.sftp.opendir(or_home(folder)).await)?.handle;
        let mut files = Vec::new();
        let listed = loop {
            match self.check(self.sftp.readdir(&handle).await) {
                Ok(_) if files.len() > limits::FOLDER_ENTRIES => break Err(crate::file::too_many()),
                Ok(page) => files.extend(page.files.into_iter().map(|it| (it.filename, it.attrs))),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        let closed = self.check(self.sftp.close(handle).await);
        listed.and(closed)?;
        let mut entries = Vec::new();
        for (name, file) in files.into_iter().filter(|it| !it.0.contains('/')) {
            let is_link = file.file_type().is_symlink();
            let version = match version_of(&file) {
                Ok(version) if !is_link => Some(version),
                _ => match self.version(&format!("{}/{name}", or_home(folder))).await {
                    Err(error) if is_away(&error) => return Err(error),
                    version => version.ok(),
                },
            };
            entries.extend(version.map(|version| Entry { name, version, is_link }));
        }
        Ok(entries)
    }

    /// Makes the folders above a file. Whoever needs one learns if that has failed.
    async fn make_folders(&self, path: &str) -> io::Result<()> {
        let mut missing = Vec::new();
        for (slash, _) in path.rmatch_indices('/').filter(|it| it.0 > 0) {
            match if_found(self.version(&path[..slash]).await)? {
                Some(_) => break,
                None => missing.push(&path[..slash]),
            }
        }
        for folder in missing.into_iter().rev() {
            if let Err(error) = self.check(self.sftp.mkdir(folder, FileAttributes::empty()).await) {
                // Another task may have made it meanwhile.
                self.version(folder).await.map_err(|it| if is_away(&it) { it } else { error })?;
            }
        }
        Ok(())
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.version(from).await?;
        self.make_folders(to).await?;
        if self.has_posix_rename {
            let field = |it: &str| [&(it.len() as u32).to_be_bytes(), it.as_bytes()].concat();
            let answer = self.sftp.extended(POSIX_RENAME, [field(from), field(to)].concat()).await;
            return self.check(answer.and_then(|packet| match packet {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(status.into()),
                _ => Err(Error::UnexpectedPacket),
            }));
        }
        // The protocol's own rename replaces nothing.
        if if_found(self.version(to).await)?.is_some() {
            self.check(self.sftp.remove(to).await)?;
        }
        self.check(self.sftp.rename(from, to).await).map(drop)
    }
}

impl Sftp {
    pub fn new(url: &Url, settings: &LocationSettings) -> Result<Self, String> {
        let has_password = settings.password.is_some() || url.password().is_some();
        let lack = match () {
            () if url.username().is_empty() || !url.has_host() => {
                "a url like sftp://USER@HOST/FOLDER"
            }
            () if settings.known_hosts.is_none() => {
                "known_hosts, a file with the server's key as ssh-keyscan prints it"
            }
            () if settings.key_file.is_none() && !has_password => "key_file or password",
            () => return Ok(Self { settings: settings.clone(), state: Arc::default() }),
        };
        Err(format!("it needs {lack}"))
    }

    async fn connection(&self) -> io::Result<Arc<Connection>> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        if let Some((connection, used)) = state.connection.as_mut().filter(|it| it.0.is_alive()) {
            *used = Instant::now();
            return Ok(connection.clone());
        } else if let Some((error, _)) = state.failure.as_ref().filter(|it| it.1 > asked) {
            return Err(copy(error));
        }
        state.connection = None;
        let opened = Box::pin(Connection::open(&self.settings)).await;
        state.failure = opened.as_ref().err().map(|error| (copy(error), Instant::now()));
        let connection = Arc::new(opened?);
        tokio::spawn(close_when_idle(Arc::downgrade(&self.state), Arc::downgrade(&connection)));
        Ok(state.connection.insert((connection, Instant::now())).0.clone())
    }

    /// Repeats the request while the server is away. A connection that was open already may have
    /// died unnoticed, which does not show that the server is away.
    async fn call<T, F>(
        &self,
        waiting: &Waiting,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let once = || async {
            match request(self.connection().await?).await {
                Err(error) if is_away(&error) => request(self.connection().await?).await,
                result => result,
            }
        };
        waiting.retry(once).await
    }

    pub async fn version(&self, path: &str, waiting: &Waiting) -> io::Result<FileVersion> {
        self.call(waiting, |it| async move { it.version(path).await }).await
    }

    pub async fn entries(&self, folder: &str, waiting: &Waiting) -> io::Result<Vec<Entry>> {
        self.call(waiting, |it| async move { it.entries(folder).await }).await
    }

    pub async fn remove(&self, path: &str, waiting: &Waiting) -> io::Result<()> {
        self.call(waiting, |it| async move { it.check(it.sftp.remove(path).await).map(drop) }).await
    }

    /// If the answer to a rename is lost, the error is that `from` is missing.
    pub async fn rename(&self, from: &str, to: &str, waiting: &Waiting) -> io::Result<()> {
        self.call(waiting, |it| async move { it.rename(from, to).await }).await
    }
}
