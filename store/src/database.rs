//! Where a database is and how to reach it.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use rowcall_common::Clock;
use rowcall_common::text::{did_you_mean, quoted};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use url::Url;

use crate::sql::Driver;
use crate::tally::Unwritten;
use crate::wake::Wakeups;
use crate::{Dialect, Error, Result, Store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Each size of a multi-row statement is prepared by itself.
const STATEMENT_CACHE: usize = 200;

const POSTGRES_KEYS: &[&str] = &[
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "pgbouncer",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];
const MYSQL_KEYS: &[&str] = &["socket", "ssl-ca", "ssl-cert", "ssl-key", "ssl-mode"];

#[derive(Clone)]
pub(crate) enum Options {
    Postgres(PgConnectOptions),
    MySql(MySqlConnectOptions),
    Sqlite(SqliteConnectOptions),
}

/// A database's address and login. It holds no connection; clones share a clock and wake-ups.
#[derive(Clone)]
pub struct Database {
    pub(crate) options: Arc<Options>,
    /// Connections pass through a pooler in transaction mode, so they keep no state.
    pub(crate) pooled: bool,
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
            Some(("postgres" | "postgresql", _)) => postgres(&server_url(url, POSTGRES_KEYS)?)?,
            Some(("mysql" | "mariadb", _)) => (mysql(&server_url(url, MYSQL_KEYS)?)?, false),
            _ => {
                let forms = "it must begin with postgres://, mysql:// or sqlite://";
                return Err(Error::Url(forms.to_owned()));
            }
        };
        let (wakeups, unwritten, clock) = Default::default();
        Ok(Self { options: Arc::new(options), pooled, wakeups, unwritten, lease, clock })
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
        let connect = Driver::connect(&self.options, self.pooled);
        let timed_out = |_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into()));
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(timed_out);
        connected.map_err(|cause| Error::Connect { address: self.to_string(), cause })
    }
}

impl std::fmt::Display for Database {
    /// The address, without the password.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (scheme, user, host, port, name) = match &*self.options {
            Options::Sqlite(it) => return write!(f, "sqlite://{}", it.get_filename().display()),
            Options::Postgres(it) => {
                ("postgres", it.get_username(), it.get_host(), it.get_port(), it.get_database())
            }
            Options::MySql(it) => {
                ("mysql", it.get_username(), it.get_host(), it.get_port(), it.get_database())
            }
        };
        write!(f, "{scheme}://{user}@{host}:{port}/{}", name.unwrap_or_default())
    }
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

fn postgres(url: &Url) -> Result<(Options, bool)> {
    let pooled = match url.query_pairs().find(|(key, _)| key == "pgbouncer") {
        Some((_, value)) => {
            value.parse().map_err(|_| Error::Url("pgbouncer is true or false".to_owned()))?
        }
        None => false,
    };
    let mut options =
        PgConnectOptions::from_url(url).map_err(|error| Error::Url(error.to_string()))?;
    if options.get_application_name().is_none() {
        options = options.application_name("rowcall");
    }
    if pooled {
        options = options.extra_float_digits(None);
    }
    let options = options.statement_cache_capacity(STATEMENT_CACHE).disable_statement_logging();
    Ok((Options::Postgres(options), pooled))
}

fn mysql(url: &Url) -> Result<Options> {
    let options = MySqlConnectOptions::from_str(url.as_str())
        .map_err(|error| Error::Url(error.to_string()))?;
    if options.get_database().is_none() {
        return Err(Error::Url("it names no database, as mysql://user@host/batch does".to_owned()));
    }
    Ok(Options::MySql(
        options.statement_cache_capacity(STATEMENT_CACHE).disable_statement_logging(),
    ))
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
    Ok(Options::Sqlite(options))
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
        for password in
            ["hunter2", "12/hunter2", "12#hunter2", "12?hunter2", "a@hunter2", "hunter2/x"]
        {
            for scheme in ["postgres", "mysql", "oracle"] {
                let text = shown(&format!("{scheme}://batch:{password}@db/batch"));
                assert!(!text.contains("hunter2"), "{text}");
            }
        }
        assert_eq!(shown("postgres://a@db:1/b?password=hunter2"), "postgres://a@db:1/b");
    }

    #[test]
    fn a_misspelt_option_is_refused() {
        assert!(shown("postgres://db/b?sslmod=verify-full").ends_with("did you mean 'sslmode'?"));
    }
}
