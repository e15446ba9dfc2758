//! The examples in the README and the docs, run as they are written.

#![allow(clippy::unwrap_used, reason = "these are tests, though a macro makes them so")]

use std::fs;
use std::path::{Path, PathBuf};

use rowcall_testkit::{Connection, Database, Kind, Project, assert_mentions};
use rowcall_testkit::{on_databases, on_every_database};

on_every_database!(the_sql_of_the_tables_page_works, openhandx_rows_come_across);
on_databases!([postgres, mariadb, mysql]: the_least_grants_suffice);
on_databases!([sqlite]:
    the_readme_works,
    every_toml_block_passes_check,
    the_commands_page_works,
    the_runbook_works,
    the_api_page_works,
);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|file| file.extension().is_some_and(|it| it == "md"));
    docs.chain([repository().join("README.md")]).collect()
}

/// A page's fenced blocks in this language.
pub fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("{language}\n"));
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(&fence)).map(str::to_owned).collect()
}

/// Runs a script in which `rowcall` is the binary under test, and returns what it printed.
#[track_caller]
pub fn sh(p: &Project, script: &str) -> String {
    let folder = Path::new(env!("CARGO_BIN_EXE_rowcall")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    p.spawn(p.program("sh", &["-ec", script]).env("PATH", path)).wait().exits(0)
}

/// Puts the annual-report example in the project, on the project's own database.
pub fn install_example(p: &Project) {
    fs::remove_file(p.path("taskdefine.toml")).unwrap();
    p.settings(&read("examples/annual-report/rowcall.toml"));
    sh(p, "rowcall init && rowcall apply annual-report.toml");
}

fn define_as_work(p: &Project, names: &[&str]) {
    for name in names {
        p.tasks(&format!("[tasks.{name}]\nkind = 'command'\nshell = 'echo {name} >> ran'"));
    }
}

fn the_readme_works(p: &Project) {
    let [first, test, own] = &blocks("README.md", "sh")[..] else { panic!("three sh blocks") };
    assert!(repository().join(test.trim()).exists());
    sh(p, "rowcall init examples/annual-report");
    sh(p, &first.replace("cargo run --release --bin rowcall --", "rowcall"));
    assert_mentions(
        &p.read("examples/annual-report/reports/2026/department-001.csv"),
        &["revenue,"],
    );
    sh(p, &own.replace("cargo install --locked --path cli", ""));
    assert_mentions(&p.read("demo/reports/2025/department-001.csv"), &["revenue,"]);

    define_as_work(p, &["EXTRACT", "POST", "CLEAN_UP"]);
    p.write("nightly.toml", &blocks("README.md", "toml")[0]);
    p.rowcall(&["apply", "nightly.toml"]).ok();
    p.start(&["serve"]);
    p.sql(&blocks("README.md", "sql")[0]);
    assert_eq!(p.ended("night-0131"), "COMPLETED");
    assert_eq!(p.read("ran"), "EXTRACT\n".repeat(12) + "POST\nCLEAN_UP\n");
}

#[test]
fn init_writes_every_file_of_the_example() {
    let p = Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
    let example = repository().join("examples/annual-report");
    let ignored = "-x .gitignore -x reports -x '*.db*' -x rowcall.toml";
    sh(&p, &format!("rowcall init demo && diff -r {ignored} demo '{}'", example.display()));
}

fn every_toml_block_passes_check(p: &Project) {
    p.settings(
        "sources = { erp = 'sqlite://erp.db', crm = 'sqlite://crm.db' }\n\
         locations = { partner.url = 'file:partner', lake.url = 'file:lake' }\n\
         mail = { host = 'localhost', from = 'batch@example.com' }",
    );
    for page in pages() {
        for (index, block) in blocks(&page, "toml").iter().enumerate() {
            let file = format!("{}-{index}.toml", page.file_stem().unwrap().display());
            p.write(&format!("blocks/{file}"), block);
            p.rowcall(&["check", &format!("blocks/{file}")]).ok();
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let heading = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            assert!(target.exists() && (wanted.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}

fn the_commands_page_works(p: &Project) {
    install_example(p);
    let printed = sh(p, &blocks("docs/commands.md", "sh").concat());
    assert_mentions(&printed, &["A restart would run", "execution 2", "Purged 1 event"]);
    assert_eq!(p.rows("SELECT eventid FROM bt_events"), ["RPT2026"]);
}

fn the_api_page_works(p: &Project) {
    install_example(p);
    let console = p.listen(&["serve"]);
    let variables = format!("CONSOLE=http://{} ROWCALL_TOKEN={}\n", console.address, console.token);
    let printed = sh(p, &(variables + &blocks("docs/api.md", "sh").concat()));
    assert_mentions(
        &printed,
        &["ERP is down", r#""status":"SUSPENDED","starttime""#, "rowcall_events_running 1"],
    );
}

fn the_runbook_works(p: &Project) {
    p.tasks("[tasks.READ]\nkind = 'command'\nshell = '[ $ROWCALL_PARAM_n != 217 ] || cat arrived'");
    p.map("m").step("extract", "READ").splitby("n");
    p.serve();
    assert_eq!(p.run("night-0131", "m", "n=216..218"), "FAILED");
    p.write("arrived", "");
    assert_mentions(&sh(p, &blocks("docs/runbook.md", "sh").concat()), &["==> extract[217]"]);
    assert_eq!(p.ended("night-0131"), "COMPLETED");
}

fn the_sql_of_the_tables_page_works(p: &Project) {
    install_example(p);
    blocks("docs/tables.md", "sql").iter().for_each(|block| p.sql(block));
    p.sql(&read("examples/submit-by-sql/submit.sql"));
    assert_mentions(&p.rowcall(&["check"]).ok(), &["4 stored maps"]);
    p.serve();
    assert_eq!([p.ended("RPT2026"), p.ended("annual-2025")], ["STOPPED", "COMPLETED"]);
    let outcome = p.text(&read("examples/submit-by-sql/outcome.sql"));
    assert_mentions(&outcome, &["COMPLETED", "reports/2025"]);
}

const OLD_SYSTEM: &str = "
CREATE TABLE ohx.BT_NODEMAP (NODEMAPID VARCHAR(20), NAME VARCHAR(50), PARAMS VARCHAR(200), TYPE INT);
CREATE TABLE ohx.BT_NODES (NODEID VARCHAR(20), PARAMS VARCHAR(200), WEIGHT INT, RERUN INT,
  NAME VARCHAR(50), ALIAS VARCHAR(50));
CREATE TABLE ohx.BT_TREENODEMAPRELA (RELAID VARCHAR(20), NODEMAPID VARCHAR(20),
  PARENTIDS VARCHAR(200), TYPE INT, SOURCEID VARCHAR(20));
CREATE TABLE ohx.BT_FINYNODERELA (NODEMAPID VARCHAR(20), ORDERCODE INT, NODEID VARCHAR(20));
CREATE TABLE ohx.BT_EVENTS (EVENTID VARCHAR(20), PARAMS VARCHAR(200), CREATETIME TIMESTAMP NULL,
  RECTIME TIMESTAMP NULL, NODEMAPID VARCHAR(20), WEIGHT INT, DESCRIPTION VARCHAR(50));
INSERT INTO ohx.BT_NODEMAP VALUES ('00001', '月结', NULL, NULL);
INSERT INTO ohx.BT_NODES VALUES ('00001', '', 1, 0, 'DPT1', '抽取'), ('00002', '', 1, 0, 'CLS', NULL);
INSERT INTO ohx.BT_TREENODEMAPRELA VALUES ('00001', '00001', '', 0, '00001');
INSERT INTO ohx.BT_FINYNODERELA VALUES ('00001', 1, 'CLS');
INSERT INTO ohx.BT_EVENTS VALUES
  ('old', 'dtpnum=1;2;3', CURRENT_TIMESTAMP, CURRENT_TIMESTAMP, '00001', 1, NULL),
  ('due', 'dtpnum=1;2', CURRENT_TIMESTAMP, NULL, '00001', 1, NULL)";

fn openhandx_rows_come_across(p: &Project) {
    let other = Database::new(p.kind);
    let old = p.kind.pick("ohx", "ohx", other.name());
    p.sql(&p.kind.pick(
        format!("ATTACH '{}' AS ohx", p.path("old.db").display()),
        "CREATE SCHEMA ohx".to_owned(),
        format!("ALTER DATABASE {old} CHARACTER SET gbk"),
    ));
    for sql in [OLD_SYSTEM.to_owned()].into_iter().chain(blocks("docs/openhandx.md", "sql")) {
        p.sql(&sql.replace("ohx.", &format!("{old}.")));
    }
    define_as_work(p, &["DPT1", "CLS"]);
    p.rowcall(&["check"]).ok();
    p.serve();
    assert_eq!(p.ended("due"), "COMPLETED");
    p.let_others_pass();
    assert_eq!((p.read("ran"), p.event("old", "status")), ("DPT1\nDPT1\nCLS\n".into(), "".into()));
    assert_mentions(&p.rowcall(&["export", "00001"]).ok(), &["月结", "抽取"]);
}

/// The five users of the deployment page, under names that no other test has.
struct Users<'a>(&'a Project);

impl Users<'_> {
    const ROLES: [&'static str; 5] =
        ["application", "controller", "taskserver", "operator", "author"];

    fn name(&self, role: &str) -> String {
        format!("{}_{}", self.0.name(), &role[..2])
    }

    fn grantee(&self, role: &str) -> String {
        self.name(role) + self.0.kind.pick("", "", "@localhost")
    }

    fn url(&self, role: &str) -> String {
        let (scheme, rest) = self.0.url.split_once("://").unwrap();
        format!("{scheme}://{}:hunter2@{}", self.name(role), rest.rsplit_once('@').unwrap().1)
    }
}

impl Drop for Users<'_> {
    fn drop(&mut self) {
        for user in Self::ROLES.map(|role| self.grantee(role)) {
            let rights = format!("DROP OWNED BY {user};");
            let _ =
                self.0.try_rows(&format!("{} DROP USER {user}", self.0.kind.pick("", &rights, "")));
        }
    }
}

fn the_least_grants_suffice(p: &Project) {
    p.choose_own_transport();
    let users = Users(p);
    let dialect = p.kind.pick("", "postgres", "mysql");
    let mut grants = read(format!("examples/deployment/grants-{dialect}.sql"));
    for role in Users::ROLES {
        let password = p.kind.pick("", "PASSWORD", "IDENTIFIED BY");
        p.sql(&format!("CREATE USER {} {password} 'hunter2'", users.grantee(role)));
        grants = grants.replace(&format!("rowcall_{role}"), &users.grantee(role));
    }
    p.sql(&grants);
    let start = |role, args: &[&str]| p.start(&[args, &["--database", &users.url(role)]].concat());
    let run = |role, args: &[&str]| start(role, args).wait().ok();

    p.settings("lease = 2");
    p.tasks("[tasks.QUERY]\nkind = 'sql'\nsql = 'select 1 as one'");
    for version in ["a = { task = 'NOOP' }", "a = { task = 'WORK' }\nb = { task = 'QUERY' }"] {
        p.write("m.toml", format!("[maps.m]\nfinally = ['NOOP']\n[maps.m.steps]\n{version}"));
        run("author", &["apply", "m.toml"]);
    }
    p.write("s.toml", "[schedules.s]\nmap = 'm'\ncron = '0 0 1 1 *'\ncalendar = 'c'\n[calendars.c]\nrest_days = []");
    run("author", &["apply", "s.toml"]);
    for args in [&["export", "m"][..], &["graph", "m"], &["check"]] {
        run("author", args);
    }
    let hold = p.hold("e/a");
    let (controller, doomed) =
        (start("controller", &["controller"]), start("taskserver", &["taskserver"]));
    run("application", &["submit", "m", "--event-id", "e"]);
    p.wait_for_start("e/a");
    for args in
        [&["status"][..], &["status", "e"], &["servers"], &["suspend", "e"], &["resume", "e"]]
    {
        run("operator", args);
    }
    doomed.kill();
    let server = start("taskserver", &["taskserver"]);
    assert_eq!(p.ended("e"), "FAILED");
    assert_mentions(&run("operator", &["status", "e"]), &["was LOST", "may have taken effect"]);
    run("operator", &["restart", "e", "--refresh"]);
    p.wait_for_starts(2);
    run("operator", &["stop", "e"]);
    assert_eq!(p.ended("e"), "STOPPED");
    hold.release();
    run("operator", &["logs", "e"]);
    let listen = |role, command| p.listen(&[command, "--database", &users.url(role)]);
    let console = listen("operator", "console");
    for path in ["/api/overview", "/api/events/e", "/api/events/e/skipped", "/api/calendar"] {
        console.read(path);
    }
    for process in [console, listen("controller", "controller"), listen("taskserver", "taskserver")]
    {
        assert_eq!(process.get("/metrics").status, 200);
        process.process.terminate().ok();
    }
    run("operator", &["schedules", "s", "--disable"]);
    run("operator", &["backfill", "s", "--from", "2020-01-01", "--to", "2020-01-01"]);
    assert_eq!(p.ended("s@2020-01-01T00:00:00Z"), "COMPLETED");
    run("operator", &["submit", "m", "--wait"]);

    let application = Connection::new(p.kind, &users.url("application"));
    assert_eq!(
        application.text("SELECT status FROM bt_eventsrunlog WHERE eventid = 'e'"),
        "STOPPED"
    );
    for role in ["application", "taskserver", "operator"] {
        assert!(
            Connection::new(p.kind, &users.url(role)).try_rows("DELETE FROM bt_nodes").is_err()
        );
    }
    assert_mentions(
        &run("controller", &["purge", "--older-than", "0s", "--failed"]),
        &["3 events"],
    );
    p.wait_for("SELECT COUNT(*) FROM bt_marks", "0");
    for process in [server, controller] {
        let log = process.terminate().exits(0);
        assert!(!log.contains("denied"), "{log}");
    }
}
