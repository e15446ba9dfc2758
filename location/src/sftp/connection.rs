//! Connects to an SSH server, checks its key, logs in and starts SFTP.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rowcall_config::LocationSettings;
use russh::client::{self, Handle, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::{PrivateKeyWithHashAlg, PublicKeyOrCertificate, load_secret_key};
use russh::{Preferred, cipher};
use russh_sftp::client::error::Error;
use russh_sftp::client::{Config, RawSftpSession};
use russh_sftp::extensions::{FSYNC, LIMITS};
use russh_sftp::protocol::StatusCode;
use url::{Host, Url};

use super::known_hosts::HostKeys;
use crate::location::{decoded, parse_url};
use crate::waiting::away;

pub(super) const POSIX_RENAME: &str = "posix-rename@openssh.com";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

const CLOSING_TIME: Duration = Duration::from_millis(100);

/// A connection counts as dead when three of these probes in a row go unanswered.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// It is long, since a request may wait behind megabytes of others on a slow line.
const REQUEST_TIMEOUT_SECONDS: u64 = 600;

/// Every server takes reads and writes of the first size. The second fits the client's packets.
const SMALLEST_BLOCK: u64 = 32 << 10;
const LARGEST_BLOCK: u64 = 255 << 10;

const WINDOW_BYTES: u32 = 8 << 20;

/// Processors have instructions for AES-GCM, which makes it the fastest.
const CIPHERS: &[cipher::Name] = &[
    cipher::AES_128_GCM,
    cipher::AES_256_GCM,
    cipher::CHACHA20_POLY1305,
    cipher::AES_128_CTR,
    cipher::AES_192_CTR,
    cipher::AES_256_CTR,
];

pub(super) struct Connection {
    ssh: Handle<KeyCheck>,
    pub sftp: RawSftpSession,
    /// The most bytes that one request reads or writes.
    pub block_bytes: u64,
    pub has_fsync: bool,
    pub has_posix_rename: bool,
    is_broken: AtomicBool,
}

struct KeyCheck(HostKeys);

/// The error type that `russh` asks of a handler.
#[derive(Debug)]
struct SshError(io::Error);

impl From<russh::Error> for SshError {
    fn from(error: russh::Error) -> Self {
        use russh::Error::{Keys, NoCommonAlgo, Version, WrongServerSig};
        Self(match error {
            NoCommonAlgo { .. } | Keys(_) | Version | WrongServerSig => io::Error::other(error),
            _ => away(error),
        })
    }
}

fn refused(cause: impl ToString) -> SshError {
    SshError(io::Error::new(ErrorKind::PermissionDenied, cause.to_string()))
}

impl client::Handler for KeyCheck {
    type Error = SshError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, SshError> {
        self.0.check(&key.public_key()).map(|()| true).map_err(refused)
    }
}

fn unreadable(file: &Path, error: impl std::fmt::Display) -> SshError {
    refused(format!("{} cannot be read: {error}", file.display()))
}

/// Reads the settings' files and secrets anew, so that they can change without a restart.
async fn log_in(settings: &LocationSettings) -> Result<Handle<KeyCheck>, SshError> {
    let url: Url = settings.url.read().and_then(|it| parse_url(&it)).map_err(refused)?;
    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or_default().to_owned(),
    };
    let (port, user) = (url.port().unwrap_or(22), decoded(url.username()).map_err(refused)?);
    let file = settings.known_hosts.as_deref().unwrap_or(Path::new(""));
    let known = std::fs::read(file).map_err(|error| unreadable(file, error))?;
    let keys = HostKeys::new(&String::from_utf8_lossy(&known), &host, port);
    // A server has keys of several types, and the file may know only one.
    let mut types = Preferred::DEFAULT.key.to_vec();
    types.sort_by_key(|it| !keys.has_type(it));
    let mut config = client::Config::default();
    config.preferred =
        Preferred { key: types.into(), cipher: CIPHERS.into(), ..Preferred::DEFAULT };
    (config.window_size, config.keepalive_interval) = (WINDOW_BYTES, Some(KEEPALIVE));
    config.nodelay = true;
    let mut ssh = client::connect(config.into(), (host, port), KeyCheck(keys)).await?;
    if let Some(file) = &settings.key_file {
        let passphrase = settings.passphrase.as_ref().map(|it| it.read()).transpose();
        let key = load_secret_key(file, passphrase.map_err(refused)?.as_deref());
        let key = Arc::new(key.map_err(|error| unreadable(file, error))?);
        let is_rsa = key.algorithm().is_rsa();
        let hash = if is_rsa { ssh.best_supported_rsa_hash().await?.flatten() } else { None };
        if ssh.authenticate_publickey(&user, PrivateKeyWithHashAlg::new(key, hash)).await?.success()
        {
            return Ok(ssh);
        }
    }
    let password = settings.password.as_ref().map(|it| it.read()).or(url.password().map(decoded));
    if let Some(password) = password.transpose().map_err(refused)?
        && give_password(&mut ssh, &user, &password).await?
    {
        return Ok(ssh);
    }
    // The library reports a connection that was cut as a refusal too, and knows a moment later.
    tokio::time::sleep(CLOSING_TIME).await;
    match ssh.is_closed() {
        true => Err(russh::Error::Disconnect.into()),
        false => Err(refused(format!("the server refuses the key or password of {user}"))),
    }
}

/// Some servers ask for a password only in a dialogue.
async fn give_password(
    ssh: &mut Handle<KeyCheck>,
    user: &str,
    password: &str,
) -> Result<bool, SshError> {
    let client::AuthResult::Failure { remaining_methods: methods, .. } =
        ssh.authenticate_none(user).await?
    else {
        return Ok(true);
    };
    if !methods.contains(&russh::MethodKind::KeyboardInteractive)
        || methods.contains(&russh::MethodKind::Password)
    {
        return Ok(ssh.authenticate_password(user, password).await?.success());
    }
    let mut said = ssh.authenticate_keyboard_interactive_start(user, None).await?;
    // The question for the password may have an empty one before it and another behind it.
    for _ in 0..3 {
        let Dialogue::InfoRequest { prompts, .. } = &said else { break };
        let answers = vec![password.to_owned(); prompts.len()];
        said = ssh.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(said, Dialogue::Success))
}

impl Connection {
    pub async fn open(settings: &LocationSettings) -> io::Result<Self> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, Self::start(settings)).await;
        opened.map_err(|_| away("it does not answer"))?.map_err(|it| it.0)
    }

    async fn start(settings: &LocationSettings) -> Result<Self, SshError> {
        let ssh = log_in(settings).await?;
        let channel = ssh.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        let config = Config { request_timeout_secs: REQUEST_TIMEOUT_SECONDS, ..Config::default() };
        let sftp = RawSftpSession::new_with_config(channel.into_stream(), config);
        let not_started = |error| SshError(away(format!("SFTP does not start: {error}")));
        let extensions = sftp.init().await.map_err(not_started)?.extensions;
        let mut block_bytes = SMALLEST_BLOCK;
        if extensions.contains_key(LIMITS) {
            let limits = sftp.limits().await.map_err(not_started)?;
            let stated = [limits.max_read_len, limits.max_write_len].into_iter();
            block_bytes = stated.filter(|it| *it > 0).fold(LARGEST_BLOCK, u64::min);
        }
        let [has_fsync, has_posix_rename] =
            [FSYNC, POSIX_RENAME].map(|it| extensions.contains_key(it));
        Ok(Self { ssh, sftp, block_bytes, has_fsync, has_posix_rename, is_broken: false.into() })
    }

    pub fn is_alive(&self) -> bool {
        !self.ssh.is_closed() && !self.is_broken.load(Relaxed)
    }

    /// Tells a refusal by the server from the end of the connection, which is then not used again.
    pub fn check<T>(&self, answer: Result<T, Error>) -> io::Result<T> {
        answer.map_err(|error| {
            if let Error::Status(status) = &error {
                let kind = match status.status_code {
                    StatusCode::NoSuchFile => ErrorKind::NotFound,
                    StatusCode::PermissionDenied => ErrorKind::PermissionDenied,
                    StatusCode::Eof => ErrorKind::UnexpectedEof,
                    StatusCode::NoConnection | StatusCode::ConnectionLost => {
                        ErrorKind::NotConnected
                    }
                    _ => ErrorKind::Other,
                };
                return io::Error::new(kind, format!("the server says: {}", status.error_message));
            }
            self.is_broken.store(true, Relaxed);
            away(if matches!(error, Error::Timeout) {
                "it does not answer"
            } else {
                "the connection was lost"
            })
        })
    }
}
