//! What cron lines mean, and how `migrate` keeps the days of stored ones.

use std::path::Path;

use rowcall_testkit::{Database, Project, assert_mentions, on_databases, on_every_database};

on_databases!([sqlite]:
    a_weekdays_number_beside_quartz_syntax_is_refused,
    a_day_field_that_begins_with_a_star_narrows_the_other,
    a_command_that_upgrades_sqlite_rewrites_lines_too,
    a_file_that_undoes_a_rewrite_gets_a_note,
);
on_every_database!(
    migrate_rewrites_stored_lines_once,
    the_printed_upgrade_rewrites_stored_lines_once
);

/// Each schedule's line in 0.1.0, and after the upgrade.
const STORED: [(&str, &str, &str); 4] = [
    ("old-either", "0 22 1-7 * */7", "0 22 1-7 * SUN-SAT/7"),
    ("old-nth", "0 22 * * 5#3", "0 22 * * FRI#3"),
    ("old-plain", "0 22 * * 1-5", "0 22 * * 1-5"),
    ("old-quartz", "0 0 22 ? * 2-6", "0 0 22 ? * TUE-SAT"),
];

fn apply(p: &Project, cron: &str) -> rowcall_testkit::Output {
    let map = "[maps.m.steps]\na = { task = 'NOOP' }";
    p.write("s.toml", format!("{map}\n[schedules.s]\nmap = 'm'\ncron = '{cron}'"));
    p.rowcall(&["apply", "s.toml"])
}

/// The days of March 2026 on which the line fires. The first is a Sunday.
fn days(p: &Project, cron: &str) -> String {
    apply(p, cron).ok();
    let backfill = ["backfill", "s", "--from", "2026-03-01", "--to", "2026-03-31", "--dry-run"];
    let listed = p.rowcall(&backfill).ok();
    let days = listed.lines().filter_map(|line| line.split_once("bizdate 2026-03-")?.1.get(..2));
    days.collect::<Vec<_>>().join(" ")
}

fn a_weekdays_number_beside_quartz_syntax_is_refused(p: &Project) {
    for cron in
        ["0 0 22 ? * 2-6", "0 22 ? * MON,6", "0 22 * * 6#3", "0 22 * * 6L", "0 22 * * 1,FRI#3"]
    {
        assert_mentions(&apply(p, cron).exits(1), &["s.toml:3", cron, "MON-FRI"]);
    }
    assert_eq!(days(p, "0 0 22 ? * MON#2,FRIL"), "09 27");
    assert_eq!(days(p, "0 0 22 15 * ?"), "15");
    assert_eq!(days(p, "0 22 L * 1"), "02 09 16 23 30 31");

    p.sql("UPDATE bt_schedules SET cron = '0 0 22 ? * 2-6'");
    assert_mentions(&p.rowcall(&["schedules"]).ok(), &["FAULTY", "MON-FRI"]);
}

fn a_day_field_that_begins_with_a_star_narrows_the_other(p: &Project) {
    assert_eq!(days(p, "0 22 1-7 * */7"), "01");
    assert_eq!(days(p, "0 22 */2 * MON"), "09 23");
    assert_eq!(days(p, "0 22 */10 * *"), "01 11 21 31");
    assert_eq!(days(p, "0 22 2-3 * SUN"), "01 02 03 08 15 22 29");
}

/// A database as 0.1.0 left it, with the schedules of `STORED`. The project now works on it.
fn use_first_release(p: &Project) -> Database {
    let database = Database::new(p.kind);
    let fixture = format!("tests/fixtures/0.1.0/{}.sql", p.kind.name());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(fixture);
    database.sql(&std::fs::read_to_string(fixture).expect("a fixture"));
    for (id, old, _) in STORED {
        database.sql(&format!(
            "INSERT INTO bt_schedules (scheduleid, nodemapid, cron) VALUES ('{id}', 'short', '{old}')"
        ));
    }
    p.settings_at(&database.url, "");
    database
}

fn lines(database: &Database) -> Vec<String> {
    database.rows("SELECT cron FROM bt_schedules WHERE scheduleid LIKE 'old-%' ORDER BY scheduleid")
}

fn assert_rewritten(database: &Database, report: &str) {
    assert_eq!(lines(database), STORED.map(|(.., new)| new));
    for (id, old, new) in STORED {
        let told = format!("schedule '{id}': '{old}' is now '{new}'");
        assert_eq!(report.contains(&told), old != new, "{id} in {report}");
    }
}

/// Gives a schedule a line that 0.1.0 read otherwise, now with its new meaning.
fn write_first_sunday(database: &Database) {
    database.sql("UPDATE bt_schedules SET cron = '0 22 1-7 * */7' WHERE scheduleid = 'old-either'");
}

fn migrate_rewrites_stored_lines_once(p: &Project) {
    let database = use_first_release(p);
    assert_rewritten(&database, &p.rowcall(&["migrate"]).ok());
    assert!(!p.rowcall(&["schedules"]).ok().contains("FAULTY"));

    write_first_sunday(&database);
    assert!(!p.rowcall(&["migrate"]).ok().contains("schedule"));
    assert_eq!(lines(&database)[0], STORED[0].1);
}

fn the_printed_upgrade_rewrites_stored_lines_once(p: &Project) {
    let database = use_first_release(p);
    let script = p.rowcall(&["migrate", "--print"]).ok();
    assert_eq!(lines(&database), STORED.map(|(_, old, _)| old));
    // The first try is interrupted before it has changed any table's columns.
    let (rewrites, _) = script.split_once("CREATE TABLE").expect("the tables' SQL");
    database.sql(rewrites);
    database.sql(&script);
    assert_rewritten(&database, &script);
    assert_mentions(&p.rowcall(&["migrate"]).ok(), &["up to date"]);

    write_first_sunday(&database);
    database.sql(rewrites);
    assert_eq!(lines(&database)[0], STORED[0].1);
}

fn a_command_that_upgrades_sqlite_rewrites_lines_too(p: &Project) {
    let database = use_first_release(p);
    assert_rewritten(&database, &apply(p, "@daily").exits(0));
}

fn a_file_that_undoes_a_rewrite_gets_a_note(p: &Project) {
    let (_, old, new) = STORED[0];
    let check = || p.rowcall(&["check", "s.toml"]).exits(0);
    assert!(!apply(p, old).exits(0).contains("note"), "a new schedule replaces nothing");
    assert!(!check().contains("note"));

    p.sql(&format!("UPDATE bt_schedules SET cron = '{new}'"));
    let note = ["note: schedule 's'", old, "replaces a stored line", new];
    assert_mentions(&check(), &note);
    assert_mentions(&apply(p, old).exits(0), &note);

    p.settings_at("sqlite://absent.db", "");
    assert_mentions(&check(), &["fewer days than it did in version 0.1.0", new]);
}
