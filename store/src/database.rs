//! Where a database is and how to reach it.

pub(crate) mod binlog;
mod mysql;
mod postgres;
mod postgres_url;
pub(crate) mod sharing;
mod tls;
mod tunnel;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Clock;
use rowcall_common::text::{did_you_mean, quoted};
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use url::Url;

use self::mysql::MySql;
pub(crate) use self::postgres::Postgres;
use self::sharing::Connections;
use crate::sql::Driver;
use crate::tally::Unwritten;
use crate::wake::Wakeups;
use crate::{Dialect, Error, Result, Store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each size of a multi-row statement is prepared by itself.
const STATEMENT_CACHE: usize = 200;

pub(crate) enum Options {
    Postgres(Postgres),
    MySql(Box<MySql>),
    Sqlite(Box<SqliteConnectOptions>),
}

/// A database's address and login. Clones share a clock, wake-ups and their stores' connections.
#[derive(Clone)]
pub struct Database {
    pub(crate) options: Arc<Options>,
    /// Connections pass through a pooler in transaction mode, so they keep no state.
    pub(crate) pooled: bool,
    pub(crate) connections: Arc<Connections<Driver>>,
    pub(crate) wakeups: Wakeups,
    pub(crate) unwritten: Unwritten,
    lease: Duration,
    pub(crate) clock: Clock,
}

impl Database {
    /// Reads a `postgres://`, `mysql://` or `sqlite://` URL. Transactions that Rowcall leaves idle
    /// for half of `lease` are ended by the server.
    pub fn new(url: &str, lease: Duration) -> Result<Self> {
        let (options, pooled) = match url.split_once(':') {
            Some(("sqlite", path)) => (sqlite(path)?, false),
            Some(("postgres" | "postgresql", _)) => {
                Postgres::new(url).map(|(it, pooled)| (Options::Postgres(it), pooled))?
            }
            Some(("mysql" | "mariadb", _)) => (Options::MySql(Box::new(MySql::new(url)?)), false),
            _ => {
                let forms = "it must begin with postgres://, mysql:// or sqlite://";
                return Err(Error::Url(forms.to_owned()));
            }
        };
        let (wakeups, unwritten, clock) = Default::default();
        let connections = Connections::new(options.login(), 1);
        Ok(Self {
            options: Arc::new(options),
            pooled,
            connections,
            wakeups,
            unwritten,
            lease,
            clock,
        })
    }

    pub fn dialect(&self) -> Dialect {
        match *self.options {
            Options::Postgres(_) => Dialect::Postgres,
            Options::MySql(_) => Dialect::MySql,
            Options::Sqlite(_) => Dialect::Sqlite,
        }
    }

    /// The file of a SQLite database.
    pub fn file(&self) -> Option<&Path> {
        match &*self.options {
            Options::Sqlite(options) => Some(options.get_filename()),
            _ => None,
        }
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// One connection's worth of operations. It connects at its first use.
    pub fn store(&self) -> Store {
        Store::new(self.clone())
    }

    /// A new connection, with none of Rowcall's session settings.
    pub(crate) async fn connect(&self) -> Result<Driver> {
        if let Some(file) = self.file().filter(|file| !file.exists()) {
            return Err(Error::NoFile(file.display().to_string()));
        }
        let connected = Box::pin(Driver::connect(&self.options, self.pooled)).await;
        connected.map_err(|cause| Error::Connect { address: self.to_string(), cause })
    }
}

impl std::fmt::Display for Database {
    /// The address, without the password.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = match &*self.options {
            Options::Sqlite(_) => return f.write_str(&self.options.login()),
            Options::Postgres(it) => it.hosts[0].options.get_database(),
            Options::MySql(it) => it.options.get_database(),
        };
        write!(f, "{}/{}", self.options.login(), name.unwrap_or_default())
    }
}

impl Options {
    /// The user and the server, which is what a limit on connections applies to.
    pub(crate) fn login(&self) -> String {
        match self {
            Self::Sqlite(it) => format!("sqlite://{}", it.get_filename().display()),
            Self::Postgres(it) => {
                let hosts: Vec<_> = it.hosts.iter().map(ToString::to_string).collect();
                format!("postgres://{}@{}", it.hosts[0].options.get_username(), hosts.join(","))
            }
            Self::MySql(it) => {
                let it = &it.options;
                format!("mysql://{}@{}:{}", it.get_username(), it.get_host(), it.get_port())
            }
        }
    }
}

/// Gives up on connecting after `limit`.
async fn within<T>(
    limit: Duration,
    connect: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
    tokio::time::timeout(limit, connect).await.unwrap_or_else(timed_out)
}

/// The last value that the URL gives an option.
fn option(url: &Url, key: &str) -> Option<String> {
    url.query_pairs().filter(|(name, _)| name == key).last().map(|(_, value)| value.into_owned())
}

fn server_url(text: &str, known_keys: &[&str]) -> Result<Url> {
    let escapes = "in a password, write / as %2F, ? as %3F and # as %23";
    let url = Url::parse(text).map_err(|error| Error::Url(format!("{error}; {escapes}")))?;
    // Part of such a password would pass for the host or the database, and show in messages.
    let query_has_at = url.query().is_some_and(|query| query.contains('@'));
    if url.path().contains('@') || url.fragment().is_some() || query_has_at {
        return Err(Error::Url(format!("it has a stray @ or #; {escapes}, and a later @ as %40")));
    }
    // The driver would ignore a misspelt `sslmode`, and connect without the protection asked for.
    match url.query_pairs().find(|(key, _)| !known_keys.contains(&key.as_ref())) {
        Some((key, _)) => Err(Error::Url(format!(
            "{} is not among its options ({}){}",
            quoted(&key),
            known_keys.join(", "),
            did_you_mean(&key, known_keys)
        ))),
        None => Ok(url),
    }
}

fn sqlite(path: &str) -> Result<Options> {
    let path = path.strip_prefix("//").unwrap_or(path);
    if path.is_empty() || path == ":memory:" || path.contains('?') {
        return Err(Error::Url("SQLite takes just a file, as in sqlite://rowcall.db".to_owned()));
    }
    let options = SqliteConnectOptions::new()
        .filename(path)
        .synchronous(SqliteSynchronous::Full)
        // SQLite's own waits grow to 100 ms, which starves a process beside a busy one.
        .busy_timeout(Duration::from_millis(1))
        .statement_cache_capacity(STATEMENT_CACHE)
        .row_buffer_size(2048)
        .disable_statement_logging();
    Ok(Options::Sqlite(Box::new(options)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(url: &str) -> String {
        match Database::new(url, Duration::from_secs(10)) {
            Ok(database) => database.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn no_spelling_of_a_password_is_ever_shown() {
        for password in [
            "hunter2",
            "12/hunter2",
            "1,hunter2/x",
            "12#hunter2",
            "12?hunter2",
            "a@hunter2",
            "hunter2/x",
        ] {
            for scheme in ["postgres", "mysql", "oracle"] {
                let text = shown(&format!("{scheme}://batch:{password}@db/batch"));
                assert!(!text.contains("hunter2"), "{text}");
            }
        }
        assert_eq!(shown("postgres://a@db:1/b?password=hunter2"), "postgres://a@db:1/b");
    }

    #[test]
    fn hosts_and_ports_are_paired_as_in_libpq() {
        assert_eq!(shown("postgres://u@a:1,[::1],c:3/d"), "postgres://u@a:1,[::1]:5432,c:3/d");
        assert_eq!(shown("postgres://u@/d?host=a,b&port=7"), "postgres://u@a:7,b:7/d");
        assert_eq!(shown("postgres://u@%2Frun%2Fpg:1/d"), "postgres://u@/run/pg:1/d");
        assert!(shown("postgres://u@a,b,c/d?port=1,2").ends_with("or one for each"));
        assert!(shown("postgres://u@a,b/d?hostaddr=::1").ends_with("for each host"));
    }

    #[test]
    fn a_misspelt_option_is_refused() {
        assert!(shown("postgres://db/b?sslmod=verify-full").ends_with("did you mean 'sslmode'?"));
    }
}
