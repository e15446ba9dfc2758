//! Connecting to the first of a PostgreSQL URL's hosts that answers and is of the kind asked for.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tls::{Tls, fault};
use super::tunnel::{self, Entrance};
use super::within;
use crate::error::describe;
use crate::source::failure::{is_connection_limit, is_transient};

/// The message that asks for TLS: its length, and a magic number.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// A host counts as silent if an attempt is given up after at least this long. Callers have
/// deadlines of their own, and would otherwise never get as far as the next host.
const SILENCE: Duration = Duration::from_millis(250);

/// How long a silent host is tried after the others.
const DEMOTION: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Postgres {
    /// There is at least one.
    pub(super) hosts: Vec<Host>,
    /// All hosts are tried for each of these in turn.
    pub(super) targets: &'static [Target],
    /// For each host.
    pub(super) timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Host {
    pub options: PgConnectOptions,
    /// A host's name, or the folder of a Unix socket.
    pub name: String,
    /// The IP address, if the name is not to be looked up.
    pub address: Option<String>,
    /// Set if a CA is given.
    pub tls: Option<Tls>,
    /// When it last left an attempt unanswered.
    pub silent: Arc<Mutex<Option<Instant>>>,
}

/// The kinds of server that `target_session_attrs` can ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Postgres {
    /// Named statements survive neither a pooler nor DISCARD ALL.
    pub(crate) fn without_statement_cache(mut self) -> Self {
        for host in &mut self.hosts {
            host.options = host.options.clone().statement_cache_capacity(0);
        }
        self
    }

    pub(crate) async fn connect(&self) -> sqlx::Result<PgConnection> {
        Ok(self.choose_host().await?.1)
    }

    /// A connection for notifications, to the host that other connections go to.
    pub(crate) async fn listener(&self) -> sqlx::Result<PgListener> {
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
        let mut listener = within(self.timeout, host.open(listen)).await?;
        // The next connection may have to go to another host, or through another tunnel.
        listener.eager_reconnect(false);
        Ok(listener)
    }

    async fn choose_host(&self) -> sqlx::Result<(&Host, PgConnection)> {
        let mut failures = Vec::new();
        for target in self.targets {
            failures.clear();
            let mut hosts: Vec<_> = self.hosts.iter().collect();
            hosts
                .sort_by_cached_key(|host| host.silent().is_some_and(|at| at.elapsed() < DEMOTION));
            for host in hosts {
                match within(self.timeout, host.connect(*target)).await {
                    Ok(connection) => return Ok((host, connection)),
                    // As in libpq, a login that one host refuses is not offered to the next.
                    Err(cause @ sqlx::Error::Database(_)) if !is_transient(&cause) => {
                        return Err(cause);
                    }
                    Err(cause) => failures.push((host, cause)),
                }
            }
        }
        Err(combined(failures))
    }
}

/// One error for the failures of all hosts, which is transient if any of theirs is.
fn combined(mut failures: Vec<(&Host, sqlx::Error)>) -> sqlx::Error {
    let is_only = failures.len() == 1;
    if let Some(at) = failures.iter().position(|(_, it)| is_only || is_connection_limit(it)) {
        return failures.swap_remove(at).1;
    }
    let causes = failures.iter().map(|(host, cause)| format!("{host}: {}", describe(cause)));
    let causes = causes.collect::<Vec<_>>().join("; ");
    if failures.iter().any(|(_, cause)| is_transient(cause)) {
        io::Error::other(causes).into()
    } else {
        fault(causes)
    }
}

impl Host {
    fn silent(&self) -> MutexGuard<'_, Option<Instant>> {
        self.silent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self, target: Target) -> sqlx::Result<PgConnection> {
        let mut unanswered = Unanswered { host: self, since: Some(Instant::now()) };
        let connection = self.open(|options| async move { options.connect().await }).await;
        unanswered.since = None;
        let mut connection = connection?;
        *self.silent() = None;
        if let Some(objection) = target.objection(&mut connection).await? {
            connection.close().await?;
            let cause = format!("the server is {objection}, which target_session_attrs rules out");
            return Err(io::Error::other(cause).into());
        }
        Ok(connection)
    }

    /// Has `connect` make one connection, through a tunnel if a CA is given.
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
        let entrance = Entrance::new(&format!(".s.PGSQL.{port}"))?;
        let options = options.socket(&entrance.folder).ssl_mode(PgSslMode::Disable);
        let relay = async {
            tunnel::relay(entrance.accept().await?, server);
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

/// Notes that the host is silent, if the attempt is dropped before the host has answered.
struct Unanswered<'a> {
    host: &'a Host,
    since: Option<Instant>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() > SILENCE) {
            *self.host.silent() = Some(Instant::now());
        }
    }
}

impl Target {
    /// What the server is, if that is not what is asked for.
    async fn objection(self, connection: &mut PgConnection) -> sqlx::Result<Option<&'static str>> {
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
