//! Connecting to the first of a PostgreSQL URL's hosts that answers and is of the kind asked for.

pub mod copy;
mod defaults;
pub mod pipeline;
mod url;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowcall_common::lock;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

pub use self::defaults::ServerDefaults;
use self::pipeline::Pipeline;
use crate::class::{Classify, ErrorClass};
use crate::error::{Result, describe, failed};
use crate::options::with_timeout;
use crate::tls::{Stream, Tls, Trust, tls_error};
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
    has_pipeline: bool,
}

#[derive(Clone)]
struct Host {
    options: PgConnectOptions,
    /// A host's name, or the folder of a Unix socket.
    name: String,
    /// The IP address, if the name is not to be looked up.
    address: Option<String>,
    /// Set unless TLS is ruled out.
    tls: Option<Tls>,
    /// When an attempt to connect to the host last got no answer.
    unresponsive_at: Arc<Mutex<Option<Instant>>>,
    /// The server's defaults, and when they were read.
    defaults: Arc<Mutex<Option<(Instant, ServerDefaults)>>>,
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
    /// Sets connections up for users' SQL. They cache no statements, which would survive neither a
    /// pooler nor a reset, and print floats as the server has it.
    pub fn for_users_sql(mut self) -> Self {
        for host in &mut self.hosts {
            host.options =
                host.options.clone().statement_cache_capacity(0).extra_float_digits(None);
        }
        self
    }

    pub(crate) fn with_pipeline(self) -> Self {
        Self { has_pipeline: true, ..self }
    }

    pub fn login(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(ToString::to_string).collect();
        format!("postgres://{}@{}", self.hosts[0].options.get_username(), hosts.join(","))
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        let chosen = self.choose_host(|host, role| host.connect(role)).await;
        chosen.map_err(|cause| failed(self, cause))
    }

    /// Connects, and tells which settings the driver has replaced in the session.
    pub async fn connect_with_defaults(
        &self,
    ) -> Result<(PgConnection, Option<Pipeline>, ServerDefaults)> {
        let chosen = self.choose_host(|host, role| async move {
            let defaults = host.watched(host.defaults()).await?;
            if !self.has_pipeline {
                return Ok((host.connect(role).await?, None, defaults));
            }
            let (connection, pipeline) = host.watched(host.open_with_pipeline()).await?;
            Ok((host.accept(connection, role).await?, Some(pipeline), defaults))
        });
        chosen.await.map_err(|cause| failed(self, cause))
    }

    /// A connection for notifications, to the host that other connections go to.
    pub async fn listener(&self) -> sqlx::Result<PgListener> {
        let host = match &self.hosts[..] {
            [host] => host,
            _ => {
                let chosen = self
                    .choose_host(|host, role| async move { Ok((host, host.connect(role).await?)) });
                let (host, connection) = chosen.await?;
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

    async fn choose_host<'a, T, F>(
        &'a self,
        connect: impl Fn(&'a Host, ServerRole) -> F,
    ) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let mut failures = Vec::new();
        for role in self.roles {
            failures.clear();
            let mut hosts: Vec<_> = self.hosts.iter().collect();
            hosts.sort_by_cached_key(|host| {
                lock(&host.unresponsive_at).is_some_and(|at| at.elapsed() < DEMOTION)
            });
            for host in hosts {
                match with_timeout(self.timeout, connect(host, *role)).await {
                    Ok(connected) => return Ok(connected),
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
    /// Notes whether the host answers.
    async fn watched<T>(&self, attempt: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        let mut pending = PendingAttempt { host: self, since: Some(Instant::now()) };
        let result = attempt.await;
        pending.since = None;
        result
    }

    async fn connect(&self, role: ServerRole) -> sqlx::Result<PgConnection> {
        let connect = self.open(|options| async move { options.connect().await });
        self.accept(self.watched(connect).await?, role).await
    }

    /// Takes a new connection, if the server has the role.
    async fn accept(
        &self,
        mut connection: PgConnection,
        role: ServerRole,
    ) -> sqlx::Result<PgConnection> {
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
        if !matches!(self.tls, Some(Tls { trust: Trust::File(_), .. })) {
            return connect(self.options.clone()).await;
        }
        let (server, socket, options) = self.open_tunnel().await?;
        let relay = async {
            tunnel::relay(socket.accept().await?, server);
            Ok(())
        };
        Ok(tokio::try_join!(relay, connect(options))?.1)
    }

    /// Reaches the server. The driver is to connect to the socket, with these options.
    async fn open_tunnel(&self) -> sqlx::Result<(Box<dyn Stream>, LocalSocket, PgConnectOptions)> {
        let (name, port) = (self.name.trim_matches(['[', ']']), self.options.get_port());
        let socket_name = format!(".s.PGSQL.{port}");
        let mut server: Box<dyn Stream> = match self.address.as_deref().unwrap_or(name) {
            folder if folder.starts_with('/') => {
                Box::new(UnixStream::connect(format!("{folder}/{socket_name}")).await?)
            }
            address => tunnel::connect_tcp(address, port).await?,
        };
        if let Some(tls) = &self.tls {
            server.write_all(&SSL_REQUEST).await?;
            match server.read_u8().await? {
                b'S' => server = tls.handshake(name, server).await?,
                b'N' => tls.allow_plain_text()?,
                _ => return Err(io::Error::other("the server failed before TLS began").into()),
            }
        }
        let socket = LocalSocket::new(&socket_name)?;
        let options = self.options.clone().socket(&socket.folder).ssl_mode(PgSslMode::Disable);
        Ok((server, socket, options))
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
