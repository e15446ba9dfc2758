//! The first try of a quick `sql` task, which commits no fence. Each test first runs its definition
//! once, since a server begins with a fence.

use rowcall_testkit::{Connection, Database, Kind, Project, Proxy, Server, Signal};
use rowcall_testkit::{assert_mentions, on_databases, on_every_database};

use crate::job_support::jsl;

on_every_database!(
    a_first_try_commits_once_with_its_outputs,
    a_failed_first_try_leaves_nothing,
    a_first_try_needs_its_parameters
);
on_databases!([postgres, mariadb, mysql]:
    a_quick_task_takes_few_round_trips,
    a_first_try_in_doubt_is_not_repeated,
    a_first_try_that_is_cut_off_starts_over,
    a_timeout_cancels_a_first_try,
    a_frozen_first_try_gives_way,
    a_first_try_follows_a_changed_column,
    a_first_try_computes_exactly,
    values_stay_values_in_a_first_try,
    the_steps_of_a_job_make_first_tries,
    a_first_try_notices_that_its_table_of_records_is_gone,
);
on_databases!([postgres]:
    a_first_try_types_values_as_later_tries_do,
    a_deferred_constraint_fails_a_first_try,
    a_first_try_leaves_nothing_in_its_session,
);
on_databases!([mariadb, mysql]:
    what_commits_by_itself_always_has_a_fence,
    a_first_try_heeds_warnings,
);

const POST: &str = "INSERT INTO ledger VALUES (:n)";
const PASS_GATE: &str = "UPDATE gate SET n = n + 1";

/// The records that first tries have made.
const FIRST_TRIES: &str = "bt_marks WHERE fence = 1 AND state = 'done'";

/// With this lease, a task counts as quick however busy the host is.
const LONG: &str = "10m";

fn prepare(p: &Project, erp: Database) -> Database {
    erp.sql("CREATE TABLE ledger (n INTEGER); CREATE TABLE gate (n INTEGER)");
    erp.sql("INSERT INTO gate VALUES (0)");
    use_source(p, &erp.url, LONG);
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    erp
}

fn erp(p: &Project) -> Database {
    prepare(p, Database::new(p.kind))
}

fn use_source(p: &Project, url: &str, lease: &str) {
    p.settings(&format!("lease = '{lease}'\nsources.erp = '{url}'"));
}

/// Defines a task, and a map of that name whose one step runs it.
fn define(p: &Project, name: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsource = 'erp'\nsql = '''{sql}\n'''"));
    p.map(name).step("a", name);
}

#[track_caller]
fn complete(p: &Project, eventid: &str, map: &str, params: &str) {
    assert_eq!(p.run(eventid, map, params), "COMPLETED", "{:?}", p.attempts(eventid, "message"));
}

/// Runs `post` with 0 until its tasks count as quick.
fn warm_up(p: &Project, erp: &Database) {
    for round in 0.. {
        complete(p, &format!("warm{round}"), "post", "n=0");
        if erp.count(FIRST_TRIES) > 0 {
            return;
        }
        assert!(round < 30, "no task makes a first try");
    }
}

/// Starts `post` as the event `e`, whose first try waits for the connection that is returned.
fn stall(p: &Project, erp: &Database, map: &str) -> Connection {
    let gate = erp.connect();
    gate.sql(&format!("BEGIN; {PASS_GATE}"));
    p.submit("e", map, "n=1");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 1);
    gate
}

fn posted(erp: &Database) -> String {
    erp.rows("SELECT n FROM ledger WHERE n > 0 ORDER BY n").join(" ")
}

fn a_first_try_commits_once_with_its_outputs(p: &Project) {
    let erp = erp(p);
    define(p, "post", &format!("{POST}; SELECT MAX(n) AS posted FROM ledger"));
    p.serve();
    warm_up(p, &erp);

    complete(p, "e", "post", "n=7");
    assert_mentions(&p.event("e", "outputs"), &["posted", "7"]);
    assert_eq!(erp.count(&format!("{FIRST_TRIES} AND payload LIKE '%posted%7%'")), 1);
    assert_eq!(posted(&erp), "7");
}

fn a_failed_first_try_leaves_nothing(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE small (n INTEGER CHECK (n < 5))");
    define(p, "post", &format!("{POST}; INSERT INTO small VALUES (:n)"));
    p.serve();
    warm_up(p, &erp);

    assert_eq!(p.run("e", "post", "n=7"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["statement 2: "]);
    assert_eq!(posted(&erp), "");
    erp.sql("DROP TABLE small; CREATE TABLE small (n INTEGER)");
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), posted(&erp)), ("COMPLETED".into(), "7".into()));
}

fn a_first_try_needs_its_parameters(p: &Project) {
    let erp = erp(p);
    define(p, "post", POST);
    p.serve();
    warm_up(p, &erp);

    assert_eq!(p.run("e", "post", ""), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["'n' is missing"]);
}

fn a_quick_task_takes_few_round_trips(p: &Project) {
    const TASKS: usize = 100;
    let erp = erp(p);
    let proxy = Proxy::before(&erp);
    let source = format!("{{ url = '{}', max_connections = 1 }}", proxy.url);
    p.settings(&format!("lease = '{LONG}'\nsources.erp = {source}"));
    define(p, "post", POST);
    p.map("m").step("a", "post").splitby("n");
    p.serve();
    warm_up(p, &erp);

    let before = proxy.round_trips();
    complete(p, "e", "m", &format!("n=1..{TASKS}"));
    // The remainder is for the catalog, which is asked once a second.
    assert_eq!((proxy.round_trips() - before) / TASKS, 2);
    assert_eq!(erp.text("SELECT SUM(n) FROM ledger"), "5050");
}

fn a_first_try_in_doubt_is_not_repeated(p: &Project) {
    let erp = erp(p);
    let proxy = Proxy::before(&erp);
    use_source(p, &proxy.url, LONG);
    define(p, "post", &format!("{POST}; SELECT MAX(n) AS posted FROM ledger"));
    p.serve();
    warm_up(p, &erp);

    proxy.lose_commit_replies(1000);
    complete(p, "e", "post", "n=7");
    assert_eq!((proxy.lost_replies(), erp.count(FIRST_TRIES)), (1, 2));
    assert_mentions(&p.event("e", "outputs"), &["posted", "7"]);
    assert_eq!(posted(&erp), "7");
}

fn a_first_try_that_is_cut_off_starts_over(p: &Project) {
    let erp = erp(p);
    let proxy = Proxy::before(&erp);
    use_source(p, &proxy.url, LONG);
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    p.serve();
    warm_up(p, &erp);
    let records = erp.count("bt_marks");
    let gate = stall(p, &erp, "post");
    assert_eq!(erp.count("bt_marks"), records);

    proxy.cut();
    erp.wait_for("SELECT COUNT(*) FROM bt_marks WHERE state = 'open'", "1");
    gate.sql("ROLLBACK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt"), ["1"]);
    assert_eq!(posted(&erp), "1");
}

fn a_timeout_cancels_a_first_try(p: &Project) {
    check_timeout(p, &erp(p));
}

fn check_timeout(p: &Project, erp: &Database) {
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    p.map("brief").step("a", "post").set("timeout = 2");
    p.serve();
    warm_up(p, erp);
    let gate = erp.connect();
    gate.sql(&format!("BEGIN; {PASS_GATE}"));

    assert_eq!(p.run("e", "brief", "n=1"), "FAILED");
    assert_eq!(p.attempts("e", "status"), ["TIMEDOUT"]);
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 0);
    gate.sql("ROLLBACK");
    assert_eq!(posted(erp), "");
}

fn a_frozen_first_try_gives_way(p: &Project) {
    let erp = erp(p);
    use_source(p, &erp.url, "4s");
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    let [_, frozen] = p.serve();
    warm_up(p, &erp);
    let gate = stall(p, &erp, "post");

    frozen.signal(Signal::SIGSTOP);
    gate.sql("ROLLBACK");
    let other = p.taskserver("other");
    other.wait_for_log("is ready");
    assert_eq!(p.ended("e"), "COMPLETED");
    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    erp.wait_for("SELECT COUNT(*) FROM bt_marks", "0");
    frozen.signal(Signal::SIGCONT);
    other.terminate().ok();
    complete(p, "after", "post", "n=2");
    assert_eq!(posted(&erp), "1 2");
}

fn a_first_try_follows_a_changed_column(p: &Project) {
    let erp = erp(p);
    define(p, "post", POST);
    p.serve();
    warm_up(p, &erp);

    erp.sql(p.kind.pick(
        "",
        "ALTER TABLE ledger ALTER n TYPE TEXT",
        "ALTER TABLE ledger MODIFY n TEXT",
    ));
    complete(p, "e", "post", "n=007");
    assert_eq!((erp.count("ledger WHERE n = '007'"), erp.count(FIRST_TRIES)), (1, 2));
}

fn a_first_try_notices_that_its_table_of_records_is_gone(p: &Project) {
    let erp = erp(p);
    define(p, "post", POST);
    p.serve();
    warm_up(p, &erp);

    erp.sql("DROP TABLE bt_marks");
    assert_eq!(p.run("e", "post", "n=1"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["`rowcall migrate --source erp`"]);
    assert_eq!(posted(&erp), "");
}

fn values_stay_values_in_a_first_try(p: &Project) {
    let option =
        p.kind.pick("", "--standard-conforming-strings=off", "--sql-mode=NO_BACKSLASH_ESCAPES");
    let server = Server::start(p.kind, &[option]);
    let erp = prepare(p, server.database());
    erp.sql("CREATE TABLE notes (id INTEGER, note TEXT)");
    define(p, "note", "INSERT INTO notes VALUES (:id, :note)");
    p.serve();

    let notes = ["first", "'); DROP TABLE notes; --年", "\\'); DROP TABLE notes; --", "a\\nb", ""];
    for (at, note) in notes.iter().enumerate() {
        let (event, id, note) = (format!("e{at}"), format!("id={at}"), format!("note={note}"));
        p.rowcall(&["submit", "note", "--event-id", &event, "-p", &id, "-p", &note]).ok();
        assert_eq!(p.ended(&event), "COMPLETED");
    }
    assert_eq!(erp.rows("SELECT note FROM notes ORDER BY id"), notes);
    assert_eq!(erp.count(FIRST_TRIES), 4);
}

fn a_first_try_computes_exactly(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE accounts (id BIGINT, balance DECIMAL(30, 2))");
    erp.sql("INSERT INTO accounts VALUES (9007199254740992, 0), (9007199254740993, 0)");
    define(p, "pay", "UPDATE accounts SET balance = balance + :amount WHERE id = :id");
    p.serve();

    for event in ["e", "f"] {
        complete(p, event, "pay", "id=9007199254740993,amount=12345678901234567890.01");
    }
    let balances = erp.rows("SELECT CONCAT(balance + 1, '') FROM accounts ORDER BY id");
    assert_eq!(balances, ["1.00", "24691357802469135781.02"]);
    assert_eq!(erp.count(FIRST_TRIES), 1);
}

fn a_first_try_types_values_as_later_tries_do(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE spans (span INTERVAL MINUTE)");
    erp.sql("CREATE TABLE prices (a SMALLINT, b INTEGER, small BIGINT, whole NUMERIC)");
    erp.sql("INSERT INTO prices VALUES (30000, 3)");
    let tasks = [
        ("span", "INSERT INTO spans VALUES (:n)", "120"),
        ("cast", "INSERT INTO spans SELECT CAST(:n AS interval hour)", "2"),
        (
            "guard",
            "INSERT INTO ledger SELECT CASE WHEN :n::text = 'x' THEN 0 ELSE :n::int END",
            "x",
        ),
        ("small", "UPDATE prices SET small = a * :n", "2"),
        ("whole", "UPDATE prices SET whole = b * :n", "1.5"),
    ];
    tasks.iter().for_each(|(name, sql, _)| define(p, name, sql));
    p.serve();

    for round in 1..=3 {
        for (name, _, value) in tasks {
            complete(p, &format!("{name}{round}"), name, &format!("n={value}"));
        }
    }
    assert_eq!(erp.rows("SELECT DISTINCT span::text FROM spans"), ["02:00:00"]);
    assert_eq!(erp.count("ledger WHERE n = 0"), 3);
    assert_eq!(erp.text("SELECT small, whole::text FROM prices"), "60000|4.5");
}

fn a_first_try_heeds_warnings(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE cents (amount DECIMAL(5, 2))");
    define(p, "post", "INSERT INTO cents VALUES (:n); DELETE FROM ledger WHERE n = :gone");
    p.serve();
    complete(p, "first", "post", "n=1,gone=1");
    erp.sql("INSERT INTO ledger VALUES (0)");

    complete(p, "rounded", "post", "n=1.234,gone=1");
    assert_mentions(&p.rowcall(&["logs", "rounded"]).ok(), &["1265", "amount"]);
    assert_eq!(p.run("misread", "post", "n=1,gone=abc"), "FAILED");
    assert_eq!([erp.count("ledger"), erp.count("cents"), erp.count(FIRST_TRIES)], [1, 2, 1]);
}

fn the_steps_of_a_job_make_first_tries(p: &Project) {
    let erp = erp(p);
    define(p, "post", "INSERT INTO ledger VALUES (1)");
    let steps = "<step id='a' next='b'><batchlet ref='post'/></step>\
                 <step id='b'><batchlet ref='post'/></step>";
    p.write("j.xml", jsl("j", steps));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();

    complete(p, "e", "j", "");
    assert_eq!((posted(&erp), erp.count(FIRST_TRIES)), ("1 1".into(), 1));
}

fn a_deferred_constraint_fails_a_first_try(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE known (n INTEGER PRIMARY KEY); INSERT INTO known VALUES (0), (1)");
    erp.sql("ALTER TABLE ledger ADD FOREIGN KEY (n) REFERENCES known INITIALLY DEFERRED");
    define(p, "post", POST);
    p.serve();
    warm_up(p, &erp);

    assert_eq!(p.run("e", "post", "n=2"), "FAILED");
    assert_mentions(&p.attempts("e", "message").concat(), &["foreign key"]);
    assert_eq!((posted(&erp), erp.count(FIRST_TRIES)), (String::new(), 1));
}

fn a_first_try_leaves_nothing_in_its_session(p: &Project) {
    check_session(p, &erp(p));
}

/// The trigger fails if it finds anything that it has left before.
fn check_session(p: &Project, erp: &Database) {
    erp.sql(
        "CREATE FUNCTION litter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         ASSERT current_setting('work_mem') <> '77MB' AND current_user = session_user; \
         ASSERT NOT EXISTS (SELECT FROM pg_listening_channels()); \
         ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND objsubid = 2); \
         CREATE TEMP TABLE scratch (n INTEGER); LISTEN news; PERFORM pg_advisory_lock(1, new.n); \
         SET work_mem = '77MB'; SET ROLE pg_monitor; RETURN NULL; END $$; \
         CREATE TRIGGER litter AFTER INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION litter()",
    );
    define(p, "post", POST);
    p.serve();
    warm_up(p, erp);

    for n in 1..=3 {
        complete(p, &format!("e{n}"), "post", &format!("n={n}"));
    }
    assert_eq!((posted(erp), erp.count(FIRST_TRIES)), ("1 2 3".into(), 4));
}

#[test]
#[ignore = "needs PgBouncer: run scripts/test"]
fn first_tries_are_durable_and_clean_behind_pgbouncer() {
    let options = ["--synchronous-commit=off", "--wal-writer-delay=10s"];
    let postgres = Server::start(Kind::Postgres, &options);
    let pooler = postgres.pgbouncer();
    let mut last = None;
    for check in [check_timeout, check_session] {
        let p = &Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
        let erp = prepare(p, postgres.database());
        let (server, _) = pooler.url.rsplit_once('/').expect("a URL with a database");
        use_source(p, &format!("{server}/{}?pgbouncer=true", erp.name()), LONG);
        check(p, &erp);
        last = Some(erp);
    }
    let erp = last.expect("a database");
    erp.disconnect();
    postgres.crash();
    postgres.restart();
    assert_eq!(posted(&erp), "1 2 3");
}

fn what_commits_by_itself_always_has_a_fence(p: &Project) {
    let erp = erp(p);
    erp.sql("ALTER TABLE ledger ENGINE = MyISAM");
    define(p, "post", POST);
    define(p, "create", &format!("{PASS_GATE}; CREATE TABLE IF NOT EXISTS t (n INTEGER)"));
    p.serve();

    for round in 1..=2 {
        complete(p, &format!("post{round}"), "post", "n=1");
        complete(p, &format!("create{round}"), "create", "");
    }
    assert_eq!((erp.count("bt_marks"), erp.count(FIRST_TRIES)), (4, 0));
}
