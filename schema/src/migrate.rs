//! Checking and upgrading a database's schema.

use crate::Dialect;
use crate::scripts::{self, VERSION};

/// Begins a migration's transaction on PostgreSQL, once no other migration runs.
pub const POSTGRES_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('rowcall migrate'))";

/// Takes the migration's lock on MySQL, and answers `1` unless another migration keeps it.
pub const MYSQL_LOCK: &str =
    "SELECT CAST(GET_LOCK(LEFT(CONCAT('rowcall migrate ', DATABASE()), 64), 600) AS CHAR)";

/// Why a database's tables are not those that this build works with.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the database has no Rowcall tables; create them with `rowcall migrate`")]
    Missing,
    #[error(
        "the database's schema is version {0} and this Rowcall needs {VERSION}; upgrade it with \
         `rowcall migrate`"
    )]
    Older(usize),
    #[error(
        "the database's schema is version {0}, newer than this Rowcall's {VERSION}; install the \
         Rowcall that migrated it, or a later one"
    )]
    Newer(usize),
    #[error(
        "a row of {table} has format {found}, newer than this Rowcall's {known}; install the \
         Rowcall that wrote it, or a later one"
    )]
    NewerFormat { table: &'static str, found: i64, known: u32 },
    #[error(
        "the database has tables that are not Rowcall's under its names ({0}); give Rowcall a \
         database or schema of its own, or rename them"
    )]
    Foreign(String),
    #[error("another `rowcall migrate` has held the database for ten minutes")]
    Locked,
    #[error("{0}")]
    Unfit(String),
}

/// What a migration needs of a connection.
pub trait Session {
    type Error: From<Mismatch>;

    fn dialect(&self) -> Dialect;

    /// Runs any number of statements.
    fn run(&mut self, sql: &str) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// The first column of a query, which is text.
    fn column(
        &mut self,
        sql: &str,
    ) -> impl Future<Output = Result<Vec<String>, Self::Error>> + Send;
}

/// Fails unless the database has exactly this build's schema.
pub async fn verify<S: Session>(session: &mut S) -> Result<(), S::Error> {
    match version(session).await? {
        VERSION => Ok(()),
        0 => Err(Mismatch::Missing.into()),
        older => Err(Mismatch::Older(older).into()),
    }
}

/// Brings the database to this build's schema, and returns the version that it had.
///
/// The session must be closed afterwards, also after an error: that releases its lock.
pub async fn migrate<S: Session>(session: &mut S) -> Result<usize, S::Error> {
    lock(session).await?;
    let found = version(session).await?;
    if found < VERSION {
        check_server_settings(session).await?;
        session.run(&scripts::script(session.dialect(), found)).await?;
    }
    session.run("COMMIT").await?;
    Ok(found)
}

async fn lock<S: Session>(session: &mut S) -> Result<(), S::Error> {
    match session.dialect() {
        Dialect::Sqlite => session.run("BEGIN IMMEDIATE").await,
        Dialect::Postgres => session.run(POSTGRES_BEGIN).await,
        Dialect::MySql if session.column(MYSQL_LOCK).await? == ["1"] => Ok(()),
        Dialect::MySql => Err(Mismatch::Locked.into()),
    }
}

/// The schema's version, or 0 if there is no schema. Fails if other tables have Rowcall's names.
async fn version<S: Session>(session: &mut S) -> Result<usize, S::Error> {
    let tables = tables(session).await?;
    if !is_ours(session, &tables, "bt_migrations", "applytime").await? {
        is_ours(session, &tables, "bt_marks", "taskkey").await?;
        is_ours(session, &tables, "bt_skips", "taskkey").await?;
        let taken: Vec<_> =
            tables.into_iter().filter(|name| scripts::creates(&name.to_lowercase())).collect();
        return if taken.is_empty() {
            Ok(0)
        } else {
            Err(Mismatch::Foreign(taken.join(", ")).into())
        };
    }
    let versions = session.column("SELECT CAST(version AS CHAR(20)) FROM bt_migrations").await?;
    match versions.iter().filter_map(|version| version.trim().parse().ok()).max().unwrap_or(0) {
        newer if newer > VERSION => Err(Mismatch::Newer(newer).into()),
        version => Ok(version),
    }
}

async fn tables<S: Session>(session: &mut S) -> Result<Vec<String>, S::Error> {
    let sql = match session.dialect() {
        Dialect::Postgres => {
            "SELECT relname::text FROM pg_class WHERE relname LIKE 'bt%' \
             AND relkind IN ('r', 'v', 'p', 'm', 'f') AND pg_table_is_visible(oid) ORDER BY 1"
        }
        Dialect::MySql => {
            "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() \
             AND LOWER(table_name) LIKE 'bt%' ORDER BY 1"
        }
        Dialect::Sqlite => {
            "SELECT LOWER(name) FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY 1"
        }
    };
    session.column(sql).await
}

/// Whether the table exists. It is an error if it does, without the column that Rowcall gives it.
async fn is_ours<S: Session>(
    session: &mut S,
    tables: &[String],
    table: &str,
    column: &str,
) -> Result<bool, S::Error> {
    if !tables.iter().any(|name| name == table) {
        return Ok(false);
    }
    let sql = match session.dialect() {
        Dialect::Postgres => {
            format!("SELECT attname::text FROM pg_attribute WHERE attrelid = '{table}'::regclass")
        }
        Dialect::MySql => format!(
            "SELECT column_name FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND table_name = '{table}'"
        ),
        Dialect::Sqlite => format!("SELECT name FROM pragma_table_info('{table}')"),
    };
    if session.column(&sql).await?.iter().any(|name| name == column) {
        Ok(true)
    } else {
        Err(Mismatch::Foreign(table.to_owned()).into())
    }
}

/// Refuses a server on which some text or some row within the limits could not be stored.
async fn check_server_settings<S: Session>(session: &mut S) -> Result<(), S::Error> {
    let sql = match session.dialect() {
        Dialect::Sqlite => return Ok(()),
        Dialect::Postgres => {
            "SELECT 'the database''s encoding is ' || current_setting('server_encoding') || \
             '; create one for Rowcall with ENCODING ''UTF8'', and name this one as a source' \
             WHERE current_setting('server_encoding') <> 'UTF8'"
        }
        Dialect::MySql => {
            "SELECT 'the server''s max_allowed_packet is below 16M; raise it to 16M or more' \
             FROM DUAL WHERE @@max_allowed_packet < 16777216"
        }
    };
    match session.column(sql).await?.pop() {
        Some(cause) => Err(Mismatch::Unfit(cause).into()),
        None => Ok(()),
    }
}
