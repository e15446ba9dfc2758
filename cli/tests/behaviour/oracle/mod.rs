//! Copies values of every type between all databases and through every format, and compares what
//! the databases' own clients print. `ROWCALL_SEED` chooses other random values.

mod native;
mod portable;

use rowcall_testkit::{Database, Kind, Project, Server};

use self::portable::COLUMNS;
use crate::chunk_support::define;

const FORMATS: [&str; 6] = ["csv", "tsv", "jsonl", "fixed", "parquet", "xlsx"];

#[test]
#[ignore = "needs the database servers and their clients: run scripts/test"]
fn copies_are_exact_under_ordinary_settings() {
    check_copies(&Kind::ALL.map(Database::new));
}

#[test]
#[ignore = "needs the database servers and their clients: run scripts/test"]
fn copies_are_exact_under_unusual_settings() {
    let postgres = Database::new(Kind::Postgres);
    for setting in [
        "TimeZone = 'America/St_Johns'",
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "array_nulls = off",
        "client_encoding = LATIN1",
    ] {
        postgres.sql(&format!("ALTER DATABASE {} SET {setting}", postgres.name()));
    }
    let servers =
        [(Kind::MariaDb, ",EMPTY_STRING_IS_NULL"), (Kind::MySql, "")].map(|(kind, mode)| {
            let options = ["--character-set-server=latin1", "--collation-server=latin1_bin"];
            let server = Server::with_variables(kind, &options, &[("TZ", "Europe/Berlin")]);
            server.database().sql(&format!(
                "SET GLOBAL max_sort_length = 64, \
             GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH{mode}'"
            ));
            server
        });
    let [mariadb, mysql] = servers.each_ref().map(Server::database);
    check_copies(&[Database::new(Kind::Sqlite), postgres, mariadb, mysql]);
}

/// What the client prints, under settings that show each value exactly.
fn client(database: &Database, sql: &str) -> String {
    let settings = database.kind.pick(
        "",
        "SET TimeZone = UTC; SET DateStyle = ISO; SET IntervalStyle = postgres; \
         SET extra_float_digits = 3; SET bytea_output = hex; SET array_nulls = on; \
         SET standard_conforming_strings = on;",
        "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES';",
    );
    database.client(&format!("{settings} {sql};"))
}

/// A table that a task has filled from another.
struct Copied<'a> {
    from: &'a Database,
    to: &'a Database,
    /// `portable` or `native`.
    original: &'static str,
    /// The table writer's `direct`, the `sql` writer, or a format.
    way: &'static str,
}

impl Copied<'_> {
    fn table(&self) -> String {
        format!("{}_{}_{}_{}", self.original, self.from.kind.name(), self.way, self.to.kind.name())
    }

    fn columns(&self) -> Vec<&'static portable::Column> {
        let fits = |column: &&portable::Column| match self.way {
            // Such a file pads text, and cannot hold a line break.
            "fixed" => column.width > 0,
            // A statement on MySQL cannot name an instant in a repeated hour.
            "sql" => self.to.kind.pick(true, true, column.name != "moment"),
            _ => true,
        };
        COLUMNS.iter().filter(fits).collect()
    }

    /// The keys of the tasks that make the copy, in their order.
    fn tasks(&self) -> Vec<String> {
        let (from, to, table) = (self.from.kind.name(), self.to.kind.name(), self.table());
        let names: Vec<_> = self.columns().iter().map(|it| it.name).collect();
        let list = if self.original == "native" {
            "*".into()
        } else {
            format!("id, {}", names.join(", "))
        };
        let reader = format!(
            "reader = {{ kind = 'sql', source = '{from}', key = 'id', page_size = 17, \
             sql = 'SELECT {list} FROM {}' }}",
            self.original
        );
        let writer = format!("writer = {{ kind = 'table', source = '{to}', table = '{table}' }}");
        match self.way {
            "direct" => vec![format!("{reader}\n{writer}")],
            "sql" => vec![format!(
                "{reader}\nprocessors = [{{ kind = 'convert', fields = {{ name = 'text', \
                 note = 'text', code = 'text' }} }}]\nwriter = {{ kind = 'sql', source = '{to}', \
                 sql = 'INSERT INTO {table} ({list}) VALUES (:id, :{})' }}",
                names.join(", :")
            )],
            format => {
                let field = |it: &&portable::Column| {
                    format!(", {{ name = '{}', width = {} }}", it.name, it.width)
                };
                let fields: String = self.columns().iter().map(field).collect();
                let mut file = format!("kind = '{format}', path = '{table}.{format}'");
                if format == "fixed" {
                    file += &format!(", fields = [{{ name = 'id', width = 4 }}{fields}]");
                }
                let exact =
                    if format == "xlsx" { ", trim = false, exact_exponents = true" } else { "" };
                vec![
                    format!("{reader}\nwriter = {{ {file} }}"),
                    format!("reader = {{ {file}{exact} }}\n{writer}"),
                ]
            }
        }
    }

    fn print(&self, database: &Database, table: &str) -> Vec<String> {
        match self.original {
            "native" => native::print(database, table),
            _ => portable::print(database, &self.columns(), table),
        }
    }
}

fn copies(databases: &[Database]) -> Vec<Copied<'_>> {
    let mut copies = Vec::new();
    for from in databases {
        for to in databases {
            let mut add = |original, way| copies.push(Copied { from, to, original, way });
            add("portable", "direct");
            if from.kind.pick(0, 1, 2) == to.kind.pick(0, 1, 2) {
                add("native", "direct");
            }
            if from.kind == to.kind {
                add("portable", "sql");
                FORMATS.into_iter().for_each(|format| add("portable", format));
                ["csv", "jsonl", "parquet"].into_iter().for_each(|format| add("native", format));
            }
        }
    }
    copies
}

fn check_copies(databases: &[Database]) {
    let seed = std::env::var("ROWCALL_SEED").map_or(0, |it| it.parse().expect("a number"));
    let p = &Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
    let source = |it: &Database| format!("{} = '{}'\n", it.kind.name(), it.url);
    p.settings(&format!("[sources]\n{}", databases.iter().map(source).collect::<String>()));
    let (copies, map) = (copies(databases), p.map("m"));
    for database in databases {
        let kind = database.kind;
        let create = |original: &str, table: &str| match original {
            "native" => native::create(kind, table),
            _ => portable::create(kind, table),
        };
        let mut sql = vec![create("native", "native"), create("portable", "portable")];
        sql.extend([native::fill(kind), portable::fill(kind, seed)]);
        let targets = copies.iter().filter(|it| it.to.kind == kind);
        sql.extend(targets.map(|it| create(it.original, &it.table())));
        client(database, &sql.join(";\n"));
        p.rowcall(&["migrate", "--source", kind.name()]).ok();
    }
    for copy in &copies {
        for (number, keys) in copy.tasks().iter().enumerate() {
            let name = format!("{}_{number}", copy.table());
            define(p, &name, &format!("commit_every = 25\n{keys}"));
            let step = map.step(&name, &name);
            if number > 0 {
                step.after(&format!("{}_0", copy.table()));
            }
        }
    }
    p.serve();
    let status = p.run("e", "m", "");
    let failures = p.rows("SELECT path, message FROM bt_tasksrunlog WHERE status <> 'COMPLETED'");
    assert_eq!(status, "COMPLETED", "seed {seed}:\n{}", failures.join("\n"));

    let mut differences = Vec::new();
    for copy in &copies {
        let table = copy.table();
        let (right, copied) = (copy.print(copy.from, copy.original), copy.print(copy.to, &table));
        assert!(!right.is_empty() && right.len() == copied.len(), "the rows of {table}");
        // A workbook has no empty text, only the empty cell.
        let is_emptied = |right: &str, copied: &str| {
            let place = copied.strip_suffix(" NULL");
            copy.way == "xlsx" && place.is_some() && right.strip_suffix(" ''") == place
        };
        let pairs = right.iter().zip(&copied);
        let wrong = pairs.filter(|(right, copied)| right != copied && !is_emptied(right, copied));
        differences
            .extend(wrong.map(|(right, copied)| format!("{table}: {right} became {copied}")));
    }
    assert!(differences.is_empty(), "seed {seed}:\n{}", differences.join("\n"));
}
