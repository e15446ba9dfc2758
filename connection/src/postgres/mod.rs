//! Connecting to the first of a PostgreSQL URL's hosts that answers and is of the kind asked for.

pub mod copy;
mod url;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowcall_common::lock;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::class::{Classify, ErrorClass};
use crate::error::{Result, describe, failed};
use crate::options::with_timeout;
use crate::tls::{Tls, tls_error};
use crate::tunnel::{self, LocalSocket};

/// The message that asks for TLS: its length, and a magic number.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A host counts as unresponsive if an attempt to connect is cancelled after this long. Callers
/// have timeouts of their own, and would otherwise never get as far as the next host.
const UNRESPONSIVE_AFTER: Duration = Duration::from_millis(250);

/// How long an unresponsive host is tried after the others.
const DEMOTION: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Postgres {
    /// There is at least one.
    hosts: Vec<Host>,
    /// The acceptable roles, best first. All hosts are tried for one role before the next.
    roles: &'static [ServerRole],
    /// The timeout applies to each host separately.
    timeout: Duration,
    /// Whether connections pass through a pooler in transaction mode, and so keep no state.
    pub is_pooled: bool,
}

#[derive(Clone)]
struct Host {
    options: PgConnectOptions,
    /// A host's name, or the folder of a Unix socket.
    name: String,
    /// The IP address, if the name is not to be looked up.
    address: Option<String>,
    /// Set if a CA is given.
    tls: Option<Tls>,
    /// When an attempt to connect to the host last got no answer.
    unresponsive_at: Arc<Mutex<Option<Instant>>>,
}

/// The kinds of server that `target_session_attrs` can ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ServerRole {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Postgres {
    /// Named statements survive neither a pooler nor DISCARD ALL.
    pub fn without_statement_cache(mut self) -> Self {
        for host in &mut self.hosts {
            host.options = host.options.clone().statement_cache_capacity(0);
        }
        self
    }

    pub fn login(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        format!("postgres://{}@{}", self.hosts[0].options.get_username(), hosts.join(","))
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(self.choose_host().await.map_err(|cause| failed(self, cause))?.1)
    }

    /// A connection for notifications, to the host that other connections go to.
    pub async fn listener(&self) -> sqlx::Result<PgListener> {
        let host = match &self.hosts[..] {
            [host] => host,
            _ => {
                let (host, connection) = self.choose_host().await?;
                connection.close().await?;
                host
            }
        };
        let listen = |options| async move {
            let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None);
            PgListener::connect_with(&pool.idle_timeout(None).connect_lazy_with(options)).await
        };
        let mut listener = with_timeout(self.timeout, host.open(listen)).await?;
        // The next connection may have to go to another host, or through another tunnel.
        listener.eager_reconnect(false);
        Ok(listener)
    }

    async fn choose_host(&self) -> sqlx::Result<(&Host, PgConnection)> {
        let mut failures = Vec::new();
        for role in self.roles {
            failures.clear();
            let mut hosts: Vec<_> = self.hosts.iter().collect();
            hosts.sort_by_cached_key(|host| {
                lock(&host.unresponsive_at).is_some_and(|at| at.elapsed() < DEMOTION)
            });
            for host in hosts {
                match with_timeout(self.timeout, host.connect(*role)).await {
                    Ok(connection) => return Ok((host, connection)),
                    // As in libpq, a login that one host refuses is not offered to the next.
                    Err(cause @ sqlx::Error::Database(_)) if !cause.is_transient() => {
                        return Err(cause);
                    }
                    Err(cause) => failures.push((host, cause)),
                }
            }
        }
        Err(combined(failures))
    }
}

impl std::fmt::Display for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.login(), self.hosts[0].options.get_database().unwrap_or_default())
    }
}

/// One error for the failures of all hosts, which is transient if any of theirs is.
fn combined(mut failures: Vec<(&Host, sqlx::Error)>) -> sqlx::Error {
    let is_only = failures.len() == 1;
    let is_limit = |cause: &sqlx::Error| cause.class() == ErrorClass::ConnectionLimit;
    if let Some(at) = failures.iter().position(|(_, cause)| is_only || is_limit(cause)) {
        return failures.swap_remove(at).1;
    }
    let causes = failures.iter().map(|(host, cause)| format!("{host}: {}", describe(cause)));
    let causes = causes.collect::<Vec<_>>().join("; ");
    if failures.iter().any(|(_, cause)| cause.is_transient()) {
        io::Error::other(causes).into()
    } else {
        tls_error(causes)
    }
}

impl Host {
    async fn connect(&self, role: ServerRole) -> sqlx::Result<PgConnection> {
        let mut pending = PendingAttempt { host: self, since: Some(Instant::now()) };
        let connection = self.open(|options| async move { options.connect().await }).await;
        pending.since = None;
        let mut connection = connection?;
        *lock(&self.unresponsive_at) = None;
        if let Some(mismatch) = role.mismatch(&mut connection).await? {
            connection.close().await?;
            let cause = format!("the server is {mismatch}, which target_session_attrs rules out");
            return Err(io::Error::other(cause).into());
        }
        Ok(connection)
    }

    /// Calls `connect` with the options for one connection, which is tunnelled if a CA is given.
    async fn open<T, F>(&self, connect: impl FnOnce(PgConnectOptions) -> F) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let options = self.options.clone();
        let Some(tls) = &self.tls else { return connect(options).await };
        let (name, port) = (self.name.trim_matches(['[', ']']), options.get_port());
        let mut server = tunnel::connect_tcp(self.address.as_deref().unwrap_or(name), port).await?;
        server.write_all(&SSL_REQUEST).await?;
        match server.read_u8().await? {
            b'S' => server = tls.handshake(name, server).await?,
            b'N' => tls.allow_plain_text()?,
            _ => return Err(io::Error::other("the server failed before TLS began").into()),
        }
        let socket = LocalSocket::new(&format!(".s.PGSQL.{port}"))?;
        let options = options.socket(&socket.folder).ssl_mode(PgSslMode::Disable);
        let relay = async {
            tunnel::relay(socket.accept().await?, server);
            Ok(())
        };
        Ok(tokio::try_join!(relay, connect(options))?.1)
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.options.get_port())
    }
}

/// Notes that the host is unresponsive, if the attempt is dropped before the host has answered.
struct PendingAttempt<'a> {
    host: &'a Host,
    since: Option<Instant>,
}

impl Drop for PendingAttempt<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() > UNRESPONSIVE_AFTER) {
            *lock(&self.host.unresponsive_at) = Some(Instant::now());
        }
    }
}

impl ServerRole {
    /// Describes the server if it does not have this role.
    async fn mismatch(self, connection: &mut PgConnection) -> sqlx::Result<Option<&'static str>> {
        if self == Self::Any {
            return Ok(None);
        }
        let sql = "SELECT current_setting('transaction_read_only') = 'on', pg_is_in_recovery()";
        let row = connection.fetch_one(sqlx::raw_sql(sql)).await?;
        let (is_read_only, is_standby): (bool, bool) = (row.try_get(0)?, row.try_get(1)?);
        Ok(match self {
            Self::ReadWrite if is_read_only => Some("read-only"),
            Self::ReadOnly if !is_read_only => Some("not read-only"),
            Self::Primary if is_standby => Some("a standby"),
            Self::Standby if !is_standby => Some("a primary"),
            _ => None,
        })
    }
}
