//! The SQL that creates the tables.

use crate::Dialect;

/// The version of the schema that this build works with.
pub const VERSION: usize = MIGRATIONS.len();

/// One script, as each kind of database spells it.
pub struct PerDialect {
    postgres: &'static str,
    mysql: &'static str,
    sqlite: &'static str,
}

macro_rules! per_dialect {
    ($file:literal) => {
        PerDialect {
            postgres: include_str!(concat!("../migrations/postgres/", $file)),
            mysql: include_str!(concat!("../migrations/mysql/", $file)),
            sqlite: include_str!(concat!("../migrations/sqlite/", $file)),
        }
    };
}

const MIGRATIONS: [PerDialect; 2] =
    [per_dialect!("0001_tables.sql"), per_dialect!("0002_upgrade.sql")];

/// Creates `bt_marks` and `bt_skips`, which tasks need in order to write to a database.
pub const SOURCE_TABLES: PerDialect = per_dialect!("marks.sql");

/// MySQL and MariaDB share no collation that is both exact and free of padding.
const EXACT_COLLATION: &str =
    "CHARACTER SET utf8mb4 /*M! COLLATE utf8mb4_nopad_bin */ /*!80017 COLLATE utf8mb4_0900_bin */";

const VERSIONS_TABLE: &str = "CREATE TABLE IF NOT EXISTS bt_migrations (
  version   INTEGER NOT NULL PRIMARY KEY,
  applytime TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP
);
";

/// The tables and views that users name, in either letter case.
const PUBLIC_TABLES: [&str; 17] = [
    "bt_events",
    "bt_nodemap",
    "bt_nodes",
    "bt_treenodemaprela",
    "bt_layernodemaprela",
    "bt_finynoderela",
    "bt_commands",
    "bt_schedules",
    "bt_triggers",
    "bt_calendars",
    "bt_firings",
    "bt_tasks",
    "bt_taskinfos",
    "bt_eventsrunlog",
    "bt_nodesrunlog",
    "bt_tasksrunlog",
    "bt_running",
];

impl PerDialect {
    pub fn postgres(&self) -> String {
        self.postgres.to_owned()
    }

    pub fn mysql(&self) -> String {
        let lines = self.mysql.lines().filter(|line| !line.starts_with("-- {exact}"));
        lines.map(|line| line.replace("{exact}", EXACT_COLLATION) + "\n").collect()
    }

    pub fn sqlite(&self) -> String {
        self.sqlite.to_owned()
    }

    fn sql(&self, dialect: Dialect) -> String {
        match dialect {
            Dialect::Postgres => self.postgres(),
            Dialect::MySql => self.mysql(),
            Dialect::Sqlite => self.sqlite(),
        }
    }
}

/// Whether the migrations create a table or view of this lower-case name.
pub(crate) fn creates(name: &str) -> bool {
    let statements = [format!("CREATE TABLE {name} "), format!("CREATE VIEW {name} ")];
    MIGRATIONS.iter().any(|migration| statements.iter().any(|it| migration.postgres.contains(it)))
}

/// The SQL that takes a database from version `from` (0 for none) to [`VERSION`].
pub fn script(dialect: Dialect, from: usize) -> String {
    let mut sql = format!("{VERSIONS_TABLE}\n{}", SOURCE_TABLES.sql(dialect));
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(from) {
        sql += &format!("\n{}\n", migration.sql(dialect));
        match dialect {
            Dialect::MySql if done + 1 == VERSION => sql += &upper_case_views(),
            Dialect::Postgres | Dialect::MySql | Dialect::Sqlite => {}
        }
        sql += &format!("INSERT INTO bt_migrations (version) VALUES ({});\n", done + 1);
    }
    sql
}

fn upper_case_views() -> String {
    let mut sql = "-- Where table names are case-sensitive, views give the upper-case spellings.\n"
        .to_owned();
    let migrations: String =
        MIGRATIONS.iter().map(|migration| migration.sql(Dialect::MySql)).collect();
    for name in PUBLIC_TABLES {
        // MariaDB takes a view of a view whose name differs only in case for a recursion.
        let query = match migrations.rsplit_once(&format!("VIEW {name} AS\n")) {
            Some((_, rest)) => rest.split(";\n").next().unwrap_or(rest).replace('\'', "''"),
            None => format!("SELECT * FROM {name}"),
        };
        let create = format!("CREATE OR REPLACE VIEW {} AS {query}", name.to_uppercase());
        sql += &format!(
            "SET @ddl = IF(@@lower_case_table_names = 0, '{create}', 'DO 0');\n\
             PREPARE ddl FROM @ddl; EXECUTE ddl;\n"
        );
    }
    sql + "DEALLOCATE PREPARE ddl;\n\n"
}
