//! A database that crashes, stalls, refuses or is out of reach.

use std::thread::sleep;

use rowcall_testkit::{
    Kind, Process, Project, Proxy, Server, on_databases, on_every_database, wait_until,
};

use crate::ledger::LEASE;

on_every_database!(work_goes_on_beside_an_old_snapshot);
on_databases!(
    [postgres, mariadb, mysql]:
    tasks_ride_out_a_database_that_is_out_of_reach,
    lost_replies_to_commits_repeat_nothing,
    a_slow_network_loses_nothing,
    revoked_rights_are_told_and_lose_nothing,
);
on_databases!([sqlite]: a_frozen_writer_stalls_everyone_and_loses_nothing);
on_databases!(ignore = "needs sqlite3: run scripts/test", [sqlite]: a_full_disk_is_told_and_loses_nothing);

/// Lets two tasks end and one go on running while the database is away for three leases.
pub fn ride_out(
    p: &Project,
    (url, settings): (&str, &str),
    begin: impl FnOnce(&[Process]),
    end: impl FnOnce(),
) {
    p.settings_at(url, &format!("lease = '{LEASE:?}'\n{settings}"));
    let map = p.map("m");
    map.step("a", "WORK").splitby("item");
    map.step("b", "WORK").after("a").splitby("item");
    let (short, long) = (["e/a:1", "e/a:2"].map(|label| p.hold(label)), p.hold("e/a:3"));
    let processes = [p.controller(), p.controller(), p.taskserver("x"), p.taskserver("y")];
    // A process that meets the outage at its start would rightly exit.
    p.wait_for("SELECT COUNT(*) FROM bt_servers", "4");
    p.submit("e", "m", "item=1..3");
    p.wait_for_starts(3);

    begin(&processes);
    drop(short);
    sleep(LEASE * 3);
    end();

    p.wait_for("SELECT done FROM bt_nodesrunlog", "2");
    // A server that was wrongly given up would be so within a lease of the database's return.
    sleep(LEASE * 3 / 2);
    long.release();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.started(), ["e/a:1", "e/a:2", "e/a:3", "e/b:1", "e/b:2", "e/b:3"]);
    assert_eq!(p.attempts("e", "status"), ["COMPLETED"; 6]);
    assert!(processes.iter().all(Process::is_running));
}

fn tasks_ride_out_a_database_that_is_out_of_reach(p: &Project) {
    let proxy = Proxy::before(p);
    ride_out(p, (&proxy.url, ""), |_| proxy.refuse(), || proxy.heal());
}

mod tasks_ride_out_a_database_crash {
    use super::*;

    fn on(kind: Kind) {
        let server = Server::start(kind, &[]);
        let p = Project::on(env!("CARGO_BIN_EXE_rowcall"), server.database());
        ride_out(&p, (&p.url, ""), |_| server.crash(), || server.restart());
    }

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn postgres() {
        on(Kind::Postgres);
    }

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn mariadb() {
        on(Kind::MariaDb);
    }

    #[test]
    #[ignore = "needs a database server: run scripts/test"]
    fn mysql() {
        on(Kind::MySql);
    }
}

fn a_frozen_writer_stalls_everyone_and_loses_nothing(p: &Project) {
    let writer = p.connect();
    ride_out(p, (&p.url, ""), |_| writer.sql("BEGIN IMMEDIATE"), || writer.sql("COMMIT"));
}

fn revoked_rights_are_told_and_lose_nothing(p: &Project) {
    let user = p.create_user();
    let schema = p.kind.pick("", "public", p.name());
    let tables = p.rows(&format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}'"
    ));
    let for_each_table = |verb: &str, preposition: &str| {
        let user = p.grantee();
        let change = |table| {
            format!("{verb} SELECT, INSERT, UPDATE, DELETE ON {table} {preposition} {user};")
        };
        p.sql(&tables.iter().map(change).collect::<String>());
    };
    for_each_table("GRANT", "TO");
    let revoke = |processes: &[Process]| {
        for_each_table("REVOKE", "FROM");
        processes.iter().for_each(|process| process.wait_for_log("denied"));
        assert!(processes.iter().all(|process| !process.stderr().contains("hunter2")));
    };
    ride_out(p, (&user.url, ""), revoke, || for_each_table("GRANT", "TO"));
}

/// Commands, then statements, of which neither may be repeated.
fn post_and_count(p: &Project, events: usize, spoil_network: impl FnOnce()) {
    p.sql("CREATE TABLE ledger (entry VARCHAR(50))");
    p.tasks("[tasks.POST]\nkind = 'sql'\nsql = 'insert into ledger values (:item)'");
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "POST").after("a");
    p.serve();
    p.let_others_pass();
    spoil_network();
    for event in 0..events {
        assert_eq!(p.run(&format!("e{event}"), "m", &format!("item={event}")), "COMPLETED");
    }
    assert_eq!(p.starts().len(), events);
    assert_eq!(
        p.text("SELECT COUNT(*), COUNT(DISTINCT entry) FROM ledger"),
        format!("{events}|{events}")
    );
    p.wait_until_idle();
}

fn lost_replies_to_commits_repeat_nothing(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings_at(&proxy.url, "");
    // Over ten events, this hits ticks, claims, reports and the tasks' own commits.
    post_and_count(p, 10, || proxy.lose_commit_replies(5));
    assert!(proxy.lost_replies() >= 10, "only {} replies were lost", proxy.lost_replies());
}

fn a_slow_network_loses_nothing(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings_at(&proxy.url, "");
    post_and_count(p, 2, || proxy.delay(std::time::Duration::from_millis(10)));
}

fn work_goes_on_beside_an_old_snapshot(p: &Project) {
    p.map("m").step("a", "NOOP").splitby("n");
    let reader = p.connect();
    reader.sql(p.kind.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"));
    let unchanged =
        || ["bt_events", "bt_tasks", "bt_eventsrunlog"].map(|table| reader.count(table));
    assert_eq!(unchanged(), [0; 3]);
    p.serve();
    for event in 0..100 {
        p.submit(&event.to_string(), "m", "n=1..3");
    }
    p.wait_for_completed(100);
    assert_eq!(unchanged(), [0; 3]);
}

fn a_full_disk_is_told_and_loses_nothing(p: &Project) {
    p.choose_own_transport();
    let map = p.map("m");
    map.step("a", "WORK");
    map.step("b", "WORK").after("a");
    p.submit("e", "m", "");
    p.sql(&format!("VACUUM INTO '{}'", p.path("copy.db").display()));
    let hold = p.hold("e/a");

    // The small disk exists only in a mount namespace of the test's own.
    let mount = "mkdir disk && mount -t tmpfs -o size=8m tmpfs disk && cp copy.db disk/test.db \
                 && echo mounted >&2 && exec sleep 600";
    let owner =
        p.spawn(&mut p.program("unshare", &["--map-root-user", "--mount", "sh", "-c", mount]));
    owner.wait_for_log("mounted");
    let target = format!("--target={}", owner.pid());
    let inside = |command: &[&str]| {
        let enter = [&target, "--user", "--mount", "--preserve-credentials", "--wd"];
        p.spawn(&mut p.program("nsenter", &[&enter, command].concat()))
    };
    let rowcall = |command| inside(&[env!("CARGO_BIN_EXE_rowcall"), command]);
    p.settings_at("sqlite://disk/test.db", "");
    rowcall("migrate").wait().ok();
    let processes = [rowcall("controller"), rowcall("taskserver")];
    p.wait_for_start("e/a");

    inside(&["sh", "-c", "cat /dev/zero > disk/ballast"]).wait().exits(1);
    processes.iter().for_each(|process| process.wait_for_log("disk is full"));
    hold.release();
    wait_until("the task to end", || p.trace().len() == 2);
    inside(&["rm", "disk/ballast"]).wait().ok();

    let query = ["sqlite3", "disk/test.db", "SELECT status FROM bt_eventsrunlog"];
    wait_until("the event to complete", || inside(&query).wait().stdout == "COMPLETED\n");
    assert_eq!(p.starts(), ["e/a", "e/b"]);
}
