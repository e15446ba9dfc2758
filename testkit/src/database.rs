//! Fresh databases, and SQL that answers in text.

use std::ops::Deref;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, PoisonError};

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use url::Url;

use crate::{PATIENCE, eventually};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
    MariaDb,
    MySql,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Sqlite, Self::Postgres, Self::MariaDb, Self::MySql];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::MariaDb => "mariadb",
            Self::MySql => "mysql",
        }
    }

    /// Picks what suits this database. MariaDB goes with MySQL.
    pub fn pick<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::MariaDb | Self::MySql => mysql,
        }
    }

    /// The administrator's URL of the server that all tests share.
    fn shared_server(self) -> String {
        let variable = format!("ROWCALL_TEST_{}", self.name().to_uppercase());
        std::env::var(&variable).unwrap_or_else(|_| {
            panic!("{variable} is not set: run scripts/test, or set it to an administrator's URL")
        })
    }
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or("expected sqlite, postgres, mariadb or mysql")
    }
}

/// An empty database, which is dropped with this value. It derefs to a connection.
pub struct Database {
    connection: Connection,
    home: Home,
}

enum Home {
    Folder { _folder: TempDir },
    Server { admin_url: String, name: String },
}

impl Database {
    /// A new SQLite file, or a new database on the shared server of that kind.
    pub fn new(kind: Kind) -> Self {
        if kind != Kind::Sqlite {
            return Self::on_server(kind, &kind.shared_server());
        }
        let folder = TempDir::with_prefix("rowcall-sqlite.").expect("a temporary folder");
        let url = format!("sqlite://{}/test.db", folder.path().display());
        Self { connection: Connection::new(kind, &url), home: Home::Folder { _folder: folder } }
    }

    pub fn on_server(kind: Kind, admin_url: &str) -> Self {
        let name = format!("rowcall_test_{:012x}", fastrand::u64(..1 << 48));
        let charset = kind.pick("", "", "CHARACTER SET utf8mb4");
        Connection::new(kind, admin_url).sql(&format!("CREATE DATABASE {name} {charset}"));
        let mut url = Url::parse(admin_url).expect("a server's URL");
        url.set_path(&name);
        let home = Home::Server { admin_url: admin_url.to_owned(), name };
        Self { connection: Connection::new(kind, url.as_str()), home }
    }

    /// Creates a user with no rights, and returns a connection as that user, whose name is
    /// [`Database::name`].
    pub fn create_user(&self) -> Connection {
        let name = self.name();
        self.sql(&match self.kind {
            Kind::Postgres => format!("CREATE USER {name} PASSWORD 'hunter2'"),
            // A fresh MariaDB has an anonymous user at localhost, who would win over '%'.
            _ => format!("CREATE USER {name}@localhost IDENTIFIED BY 'hunter2'"),
        });
        let mut url = Url::parse(&self.url).expect("a server's URL");
        url.set_username(name).and(url.set_password(Some("hunter2"))).expect("a URL with a host");
        Connection::new(self.kind, url.as_str())
    }

    /// The user of [`Database::create_user`], as GRANT spells it.
    pub fn grantee(&self) -> String {
        format!("{}{}", self.name(), self.kind.pick("", "", "@localhost"))
    }

    /// The database's name on its server.
    pub fn name(&self) -> &str {
        match &self.home {
            Home::Folder { .. } => "main",
            Home::Server { name, .. } => name,
        }
    }
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.disconnect();
        if let Home::Server { admin_url, name } = &self.home {
            // The server may be one that the test has crashed.
            let admin = Connection::new(self.kind, admin_url);
            let force = self.kind.pick("", "WITH (FORCE)", "");
            let _ = admin.try_rows(&format!("DROP DATABASE {name} {force}"));
            let _ = admin.try_rows(&format!("DROP USER IF EXISTS {}", self.grantee()));
        }
    }
}

/// One session, opened at its first use. A row is its columns joined by `|`, with NULL as `NULL`.
pub struct Connection {
    pub kind: Kind,
    pub url: String,
    driver: Mutex<Option<Driver>>,
}

impl Connection {
    pub fn new(kind: Kind, url: &str) -> Self {
        Self { kind, url: url.to_owned(), driver: Mutex::new(None) }
    }

    /// Another session with the same database, to hold a transaction open in.
    pub fn connect(&self) -> Self {
        Self::new(self.kind, &self.url)
    }

    /// Ends the session. The next statement opens a new one.
    pub fn disconnect(&self) {
        self.driver.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Runs one or more statements.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        let mut slot = self.driver.lock().unwrap_or_else(PoisonError::into_inner);
        let run = async {
            let mut driver = match slot.take() {
                Some(driver) => driver,
                None => Driver::open(self.kind, &self.url).await?,
            };
            let rows = driver.rows(sql).await;
            if matches!(rows, Ok(_) | Err(sqlx::Error::Database(_))) {
                *slot = Some(driver);
            }
            rows
        };
        match RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, run).await }) {
            Ok(rows) => rows.map_err(|error| error.to_string()),
            Err(_) => Err("the database gave no answer".to_owned()),
        }
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.2000}"),
        }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) {
        self.rows(sql);
    }

    /// The rows, one a line.
    #[track_caller]
    pub fn text(&self, sql: &str) -> String {
        self.rows(sql).join("\n")
    }

    /// Counts the rows of what follows FROM.
    #[track_caller]
    pub fn count(&self, from: &str) -> usize {
        self.text(&format!("SELECT COUNT(*) FROM {from}")).parse().expect("a count")
    }

    /// Counts the statements that are under way in this database and like the pattern.
    #[track_caller]
    pub fn statements(&self, pattern: &str) -> usize {
        let (table, text) = match self.kind {
            Kind::Postgres => (
                "pg_stat_activity WHERE datname = current_database() AND state = 'active'",
                "query",
            ),
            _ => ("information_schema.processlist WHERE db = DATABASE()", "info"),
        };
        let sql = format!(
            "SELECT COUNT(*) FROM {table} AND {text} LIKE '{pattern}' AND {text} NOT LIKE '%COUNT(*)%'"
        );
        // MySQL 9 cannot list its statements while any of them has a binary value.
        eventually(|| self.try_rows(&sql)).concat().parse().expect("a count")
    }

    #[track_caller]
    pub fn wait_for_statements(&self, pattern: &str, count: usize) {
        crate::wait_until(&format!("{count} statements like {pattern}"), || {
            self.statements(pattern) == count
        });
    }

    /// Waits until the query's [`Connection::text`] is as expected.
    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &str) {
        eventually(|| match self.try_rows(sql).map(|rows| rows.join("\n")) {
            Ok(text) if text == expected => Ok(()),
            other => Err(format!("{expected:?} from {sql}; it gives {other:?}")),
        });
    }

    /// The text as a SQL literal.
    pub fn quote(&self, text: &str) -> String {
        let backslash = self.kind.pick("\\", "\\", "\\\\");
        format!("'{}'", text.replace('\\', backslash).replace('\'', "''"))
    }
}

enum Driver {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

impl Driver {
    async fn open(kind: Kind, url: &str) -> sqlx::Result<Self> {
        Ok(match kind {
            Kind::Sqlite => {
                let options = SqliteConnectOptions::from_str(url)?
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .busy_timeout(PATIENCE);
                Self::Sqlite(options.connect().await?)
            }
            Kind::Postgres => Self::Postgres(PgConnection::connect(url).await?),
            Kind::MariaDb | Kind::MySql => Self::MySql(MySqlConnection::connect(url).await?),
        })
    }

    async fn rows(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        // Unprepared statements answer in text, whatever the columns' types.
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            Self::Sqlite(it) => statements.fetch_all(it).await?.iter().map(joined).collect(),
            Self::Postgres(it) => statements.fetch_all(it).await?.iter().map(joined).collect(),
            Self::MySql(it) => statements.fetch_all(it).await?.iter().map(joined).collect(),
        }
    }
}

fn joined<R: Row>(row: &R) -> sqlx::Result<String>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> String: sqlx::Decode<'r, R::Database>,
{
    let column = |index| {
        let value: Option<String> = row.try_get_unchecked(index)?;
        Ok(value.unwrap_or_else(|| "NULL".to_owned()))
    };
    Ok((0..row.len()).map(column).collect::<sqlx::Result<Vec<_>>>()?.join("|"))
}
