//! Making and opening the fixtures of stored data. docs/stored-data.md describes them.

#![allow(clippy::unwrap_used, reason = "only tests call this")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rowcall_testkit::{Database, Kind, Project, wait_until};

use crate::chunk_support::trigger;

const ROWCALL: &str = env!("CARGO_BIN_EXE_rowcall");

/// Enough events in one tick for them to go to `bt_journal`.
pub const CROWD: usize = 70;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

pub fn of_release(version: &str) -> PathBuf {
    root().join(version)
}

/// The folder of each release.
pub fn releases() -> impl Iterator<Item = PathBuf> {
    let folders = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path());
    folders.filter(|folder| !folder.ends_with("project"))
}

pub fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

fn copy_project(p: &Project) {
    copy_files(&root().join("project"), &p.path(""));
    p.settings("lease = '4s'");
    p.tasks(&p.read("tasks.toml"));
}

/// Does the work on each kind of database, and writes what it leaves to the release's folder
/// `set`. The work is also given that folder.
///
/// `ROWCALL_TEST_RELEASE` names the binary of an earlier release, to add the files that its
/// fixtures lack. Those that it has are never replaced.
pub fn make(set: &str, work: impl Fn(&Project, &Path)) {
    let earlier = std::env::var("ROWCALL_TEST_RELEASE").ok();
    let program = earlier.as_deref().unwrap_or(ROWCALL);
    let version = Command::new(program).arg("--version").output().unwrap().stdout;
    let version = String::from_utf8(version).unwrap();
    let folder = of_release(version.split_whitespace().nth(1).unwrap()).join(set);
    fs::create_dir_all(&folder).unwrap();
    for kind in Kind::ALL {
        let file = folder.join(format!("{}.sql", kind.name()));
        if earlier.is_some() && file.exists() {
            continue;
        }
        let p = Project::new(program, kind);
        p.choose_own_transport();
        copy_project(&p);
        p.sql(&p.read("tables.sql"));
        let tables = p.tables();
        work(&p, &folder);
        p.sql("UPDATE bt_servers SET host = 'host'");

        let mut sql = p.rowcall(&["migrate", "--print"]).ok() + "\n" + &p.read("tables.sql");
        sql.extend(tables.iter().filter(|it| *it != "bt_migrations").map(|it| p.dump(it)));
        fs::write(file, sql).unwrap();
    }
}

/// Submits [`CROWD`] events in one transaction with the statements `more`, each of which ends in a
/// semicolon. The controller journals that tick, and can then never empty the journal.
pub fn journal_a_crowd(p: &Project, more: &str) {
    trigger(p, "DELETE ON bt_journal", "1 = 1");
    let crowd: Vec<_> = (1..=CROWD).map(|n| format!("('crowd{n}', 'crowd', 'what={n}')")).collect();
    p.sql(&format!(
        "BEGIN; {more} INSERT INTO bt_events (eventid, nodemapid, params) VALUES {}; COMMIT",
        crowd.join(", ")
    ));
    wait_until("the crowd to be in bt_journal", || p.count("bt_journal") > 0);
}

/// The database of this kind in a folder of fixtures, as its release left it.
pub fn load(folder: &Path, kind: Kind) -> Database {
    let database = Database::new(kind);
    database.sql(&fs::read_to_string(folder.join(format!("{}.sql", kind.name()))).unwrap());
    database
}

/// The same database, migrated, in a folder with the project's files.
pub fn open(folder: &Path, kind: Kind) -> Project {
    let p = Project::on(ROWCALL, load(folder, kind));
    copy_project(&p);
    p.tasks(&p.read("later.toml"));
    p
}
