//! Opens sqlx connections, both to the queue's database and to users' databases.
//!
//! Each kind of database has one module, which reads its URLs and connects. [`pool`] shares the
//! open connections when a server allows no more.

mod address;
mod class;
mod error;
mod mysql;
mod options;
pub mod pool;
mod postgres;
pub mod sqlite;
mod tls;
mod tunnel;

use std::path::Path;

pub use address::Address;
pub use class::{Classify, ErrorClass};
pub use error::{ConnectError, describe, describe_with_details};
pub use mysql::{Isolation, MySql};
pub use postgres::copy::{BINARY_COPY_HEADER, copy_statement};
pub use postgres::pipeline::{Pending, Pipeline, Request};
pub use postgres::{Postgres, ServerDefaults};
pub use sqlite::Sqlite;

use self::error::Result;

/// A database's address and login. It is displayed without the password.
#[derive(Clone)]
pub enum Endpoint {
    Postgres(Postgres),
    MySql(MySql),
    Sqlite(Sqlite),
}

impl Endpoint {
    /// Reads a `postgres://`, `mysql://` or `sqlite://` URL, without connecting.
    pub fn parse(url: &str) -> Result<Self> {
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Postgres::parse(url).map(Self::Postgres),
            Some(("mysql" | "mariadb", _)) => MySql::parse(url).map(Self::MySql),
            Some(("sqlite", path)) => Sqlite::parse(path).map(Self::Sqlite),
            _ => Err(error::bad_url("it must begin with postgres://, mysql:// or sqlite://")),
        }
    }

    /// The user and the server, which is what a limit on connections applies to.
    pub fn login(&self) -> String {
        match self {
            Self::Postgres(it) => it.login(),
            Self::MySql(it) => it.login(),
            Self::Sqlite(it) => it.to_string(),
        }
    }

    /// Whether connections pass through a pooler in transaction mode, and so keep no state.
    pub fn is_pooled(&self) -> bool {
        matches!(self, Self::Postgres(it) if it.is_pooled)
    }

    /// The same database, for connections with a [`Pipeline`], if it can have them. A pooler in
    /// transaction mode may give the server away while a request is on its way.
    pub fn with_pipeline(&self) -> Option<Self> {
        let Self::Postgres(it) = self else { return None };
        (!it.is_pooled).then(|| Self::Postgres(it.clone().with_pipeline()))
    }

    /// The file of a SQLite database.
    pub fn file(&self) -> Option<&Path> {
        if let Self::Sqlite(it) = self { Some(it.file()) } else { None }
    }

    /// Creates the database if it is a missing file, and returns whether it did. Fails if the
    /// server would refuse the writes of sessions with this isolation level.
    pub async fn prepare_migration(&self, isolation: Isolation) -> Result<bool> {
        match self {
            Self::Postgres(_) => Ok(false),
            Self::MySql(it) => it.check_binlog(isolation).await.map(|()| false),
            Self::Sqlite(it) => it.create_if_missing(),
        }
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Postgres(it) => it.fmt(f),
            Self::MySql(it) => it.fmt(f),
            Self::Sqlite(it) => it.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(url: &str) -> String {
        match Endpoint::parse(url) {
            Ok(endpoint) => endpoint.to_string(),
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
