//! The kind `sql`: values in and out, sources, and taking effect exactly once.

use rowcall_testkit::{Connection, Database, Kind, Project, Proxy, Server, Signal};
use rowcall_testkit::{assert_mentions, on_databases, on_every_database};

on_every_database!(
    parameters_are_values_on_any_column,
    rows_become_lists,
    a_failure_rolls_everything_back,
    routines_keep_their_semicolons,
    no_session_state_reaches_the_next_task,
    statements_without_a_transaction_commit_one_by_one,
    a_timeout_cancels_the_statement,
    purging_deletes_the_marks,
);
on_databases!([postgres, mariadb, mysql]:
    outputs_are_exact,
    a_source_without_marks_can_only_be_read,
    a_login_that_may_only_read_can_query,
    a_wrong_password_fails_and_is_not_shown,
    a_lost_reply_to_the_commit_repeats_nothing,
    a_cut_connection_is_made_again_within_the_attempt,
    a_crash_of_the_source_is_ridden_out,
    a_deadlock_is_tried_again_within_the_attempt,
    a_frozen_servers_transaction_gives_way,
    max_connections_makes_tasks_wait,
);
on_databases!([mariadb, mysql]: a_table_without_transactions_is_never_written_twice);
on_databases!([sqlite]: a_missing_file_is_not_made_up);
on_databases!(ignore = "needs a database server: run scripts/test", [sqlite]:
    an_unreachable_source_fails_in_the_end
);

const POST: &str = "INSERT INTO ledger VALUES (:n)";

/// Waits for as long as the test holds the gate's row.
const PASS_GATE: &str = "UPDATE gate SET n = n + 1";

/// Defines a task on the source `erp`, and a map of that name whose one step, `a`, runs it.
fn define(p: &Project, name: &str, sql: &str) {
    define_with(p, name, sql, "");
    p.map(name).step("a", name);
}

fn define_with(p: &Project, name: &str, sql: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsource = 'erp'\nsql = '''{sql}\n'''\n{keys}"));
}

fn use_source(p: &Project, url: &str, keys: &str) {
    p.settings(&format!("lease = '3s'\n[sources]\nerp = {{ url = '{url}'{keys} }}"));
}

fn unmigrated(p: &Project, erp: Database) -> Database {
    erp.sql("CREATE TABLE ledger (n INTEGER); CREATE TABLE gate (n INTEGER)");
    erp.sql("INSERT INTO gate VALUES (0)");
    use_source(p, &erp.url, "");
    erp
}

/// The source `erp`, with the tables `ledger` and `gate`.
fn erp(p: &Project) -> Database {
    let erp = unmigrated(p, Database::new(p.kind));
    if p.kind != Kind::Sqlite {
        p.rowcall(&["migrate", "--source", "erp"]).ok();
    }
    erp
}

fn close_gate(erp: &Database) -> Connection {
    let gate = erp.connect();
    gate.sql(&format!("BEGIN; {PASS_GATE}"));
    gate
}

/// The event's outputs, as JSON without blanks between its parts.
#[track_caller]
fn outputs(p: &Project, eventid: &str, map: &str, params: &str) -> String {
    assert_eq!(p.run(eventid, map, params), "COMPLETED");
    p.event(eventid, "outputs").replace("\": ", "\":").replace(", \"", ",\"")
}

#[track_caller]
fn failure(p: &Project, eventid: &str, map: &str, params: &str) -> String {
    assert_eq!(p.run(eventid, map, params), "FAILED");
    p.attempts(eventid, "status, message").concat()
}

fn parameters_are_values_on_any_column(p: &Project) {
    let erp = erp(p);
    erp.sql(
        "CREATE TABLE sales (id BIGINT, day DATE, code CHAR(3), amount DECIMAL(20, 2), note TEXT)",
    );
    define(
        p,
        "sell",
        "INSERT INTO sales VALUES (:id, :day, :code, :amount, :note); -- not :this; nor that
         SELECT code AS a, note AS b, ':id' AS c FROM sales
         WHERE id = :id AND day = :day AND code = :code AND (:note IS NULL OR note = :note)
         GROUP BY code, note HAVING SUM(amount) > :least AND COUNT(*) = :one LIMIT :one",
    );
    p.serve();

    let params = "id=9007199254740993,day=2024-02-29,code=007,amount=10.50,least=9,one=1,\
                  note='); DROP TABLE sales; --年";
    let expected = r#"{"a":"007","b":"'); DROP TABLE sales; --年","c":":id"}"#;
    assert_eq!(outputs(p, "e", "sell", params), expected);
    assert_eq!(erp.text("SELECT id, day FROM sales"), "9007199254740993|2024-02-29");
    assert_mentions(&failure(p, "f", "sell", "ID=1"), &["'id' is missing; did you mean 'ID'?"]);
}

fn rows_become_lists(p: &Project) {
    let erp = erp(p);
    erp.sql("INSERT INTO ledger VALUES (1), (2), (3)");
    define(p, "list", "SELECT n AS a, NULLIF(n, 2) AS b FROM ledger WHERE n >= :n ORDER BY n");
    define(p, "ambiguous", &format!("{POST}; SELECT 'x;y' AS a FROM ledger"));
    define(p, "twice", "SELECT 1 AS a, 2 AS a");
    p.serve();

    assert_eq!(outputs(p, "all", "list", "n=1"), r#"{"a":"1;2;3","b":"1;;3"}"#);
    assert_eq!(outputs(p, "none", "list", "n=4"), r#"{"a":"","b":""}"#);
    assert_mentions(&failure(p, "e", "ambiguous", "n=4"), &["would count as two"]);
    assert_eq!(erp.count("ledger"), 3, "outputs are checked before the commit");
    assert_mentions(&failure(p, "f", "twice", ""), &["two columns are called 'a'"]);
}

fn outputs_are_exact(p: &Project) {
    let erp = erp(p);
    let moment = p.kind.pick("", "TIMESTAMP(6)", "DATETIME(6)");
    erp.sql(&format!(
        "CREATE TABLE t (a DECIMAL(40, 2), b DATE, c {moment}, d TIME, e DOUBLE PRECISION, f SMALLINT, g JSON);
         INSERT INTO t VALUES (12345678901234567890123456789012.10, '2024-02-29',
                               '2024-02-29 01:02:03.000456', '01:02:03', 0.1, -5, '[1]')"
    ));
    define(p, "all", "SELECT a + :cents AS a, b, c, d, e, f, g FROM t");
    p.serve();

    let expected = r#"{"a":"12345678901234567890123456789012.30","b":"2024-02-29","c":"2024-02-29 01:02:03.000456","d":"01:02:03","e":"0.1","f":"-5","g":"[1]"}"#;
    assert_eq!(outputs(p, "e", "all", "cents=0.20"), expected);
}

fn a_failure_rolls_everything_back(p: &Project) {
    let erp = erp(p);
    define(p, "post", &format!("{POST}; DELETE FROM absent"));
    p.serve();

    assert_mentions(&failure(p, "e", "post", "n=1"), &["FAILED|statement 2: ", "absent"]);
    assert_eq!(erp.count("ledger"), 0);
    erp.sql("CREATE TABLE absent (n INTEGER)");
    p.obey("e", "RESTART", "");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(erp.count("ledger"), 1);
}

fn routines_keep_their_semicolons(p: &Project) {
    let erp = erp(p);
    let body = format!("BEGIN {PASS_GATE}; {PASS_GATE};");
    let trigger = "CREATE TRIGGER t AFTER INSERT ON ledger FOR EACH ROW";
    let create = match p.kind {
        Kind::Postgres => format!(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ {body} RETURN NULL; END $$;
             {trigger} EXECUTE FUNCTION f()"
        ),
        _ => format!("{trigger} {body} END"),
    };
    define(p, "create", &format!("{create}; {POST}; SELECT n FROM gate;"));
    p.serve();

    assert_eq!(outputs(p, "e", "create", "n=1"), r#"{"n":"2"}"#);
    assert_eq!(erp.count("ledger"), 1);
}

fn no_session_state_reaches_the_next_task(p: &Project) {
    let erp = erp(p);
    use_source(p, &erp.url, ", max_connections = 1");
    check_session_state(p, &erp);
}

fn check_session_state(p: &Project, erp: &Database) {
    let wander = erp.kind.pick(
        "CREATE TEMP TABLE bt_marks (n INTEGER)",
        "SET search_path = pg_catalog; SET ROLE pg_monitor",
        "USE information_schema",
    );
    define(p, "wander", &format!("CREATE TEMPORARY TABLE ledger (n INTEGER); {wander}"));
    define(p, "post", POST);
    p.serve();

    for round in ["1", "2"] {
        assert_eq!(p.run(&format!("wander{round}"), "wander", ""), "COMPLETED");
        assert_eq!(p.run(&format!("post{round}"), "post", "n=1"), "COMPLETED");
    }
    assert_eq!(erp.count("ledger"), 2);
    assert_eq!(erp.count("bt_marks WHERE state = 'done'"), 4);
}

fn statements_without_a_transaction_commit_one_by_one(p: &Project) {
    check_no_transaction(p, &erp(p));
}

fn check_no_transaction(p: &Project, erp: &Database) {
    let tidy = erp.kind.pick("VACUUM", "VACUUM ledger", "ANALYZE TABLE ledger");
    let sql = format!("{POST}; {tidy}; SELECT COUNT(*) AS n FROM later");
    define_with(p, "tidy", &sql, "transaction = false");
    p.map("m").step("a", "tidy");
    p.serve();

    assert_mentions(&failure(p, "e", "m", "n=1"), &["statement 3: ", "may have taken effect"]);
    assert_eq!(erp.count("ledger"), 1);
    erp.sql("CREATE TABLE later (n INTEGER)");
    assert_mentions(&p.order("e", "RESTART", "", ""), &["commit by themselves", "--write-again"]);
    p.rowcall(&["restart", "e", "--write-again"]).ok();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(erp.count("ledger"), 2, "an operator asked for it");
}

fn a_timeout_cancels_the_statement(p: &Project) {
    check_timeout(p, &erp(p));
}

fn check_timeout(p: &Project, erp: &Database) {
    let endless = erp.kind.pick(
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT MAX(n) FROM r",
        "SELECT pg_sleep(300)",
        "SELECT SLEEP(300)",
    );
    define_with(p, "posting", &format!("{POST}; {endless}"), "");
    define_with(p, "loose", &format!("{PASS_GATE}; {endless}"), "transaction = false");
    define_with(p, "reading", endless, "");
    for name in ["posting", "loose", "reading"] {
        p.map(name).step("a", name).set("timeout = 1");
    }
    p.serve();

    for name in ["posting", "loose", "reading"] {
        assert_mentions(&failure(p, name, name, "n=1"), &["TIMEDOUT"]);
    }
    if erp.kind != Kind::Sqlite {
        erp.wait_for_statements("%(300)%", 0);
    }
    erp.sql("INSERT INTO ledger VALUES (2)");
    assert_eq!(erp.text("SELECT n FROM ledger"), "2");
}

#[test]
#[ignore = "needs PgBouncer: run scripts/test"]
fn sources_work_behind_pgbouncer() {
    let postgres = Server::start(Kind::Postgres, &[]);
    let pooler = postgres.pgbouncer();
    for check in [check_session_state, check_no_transaction, check_timeout] {
        let p = &Project::new(env!("CARGO_BIN_EXE_rowcall"), Kind::Sqlite);
        let erp = unmigrated(p, postgres.database());
        let (server, _) = pooler.url.rsplit_once('/').expect("a URL with a database");
        use_source(p, &format!("{server}/{}?pgbouncer=true", erp.name()), "");
        p.rowcall(&["migrate", "--source", "erp"]).ok();
        check(p, &erp);
    }
}

fn purging_deletes_the_marks(p: &Project) {
    let erp = erp(p);
    define(p, "post", POST);
    p.serve();
    assert_eq!(p.run("old", "post", "n=1"), "COMPLETED");
    assert_eq!(erp.count("bt_marks"), 1);

    p.rowcall(&["purge", "--older-than", "0s"]).ok();
    erp.wait_for("SELECT COUNT(*) FROM bt_marks", "0");
    p.wait_for("SELECT COUNT(*) FROM bt_purges", "0");
}

fn a_source_without_marks_can_only_be_read(p: &Project) {
    let erp = unmigrated(p, Database::new(p.kind));
    define(p, "read", "SELECT n FROM gate");
    define(p, "post", POST);
    define(p, "drop", "DROP TABLE gate");
    p.serve();

    assert_eq!(outputs(p, "read", "read", ""), r#"{"n":"0"}"#);
    for name in ["post", "drop"] {
        assert_mentions(&failure(p, name, name, "n=1"), &["`rowcall migrate --source erp`"]);
    }
    assert_eq!((erp.count("ledger"), erp.count("gate")), (0, 1));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    assert_eq!(p.run("again", "post", "n=1"), "COMPLETED");
}

fn a_login_that_may_only_read_can_query(p: &Project) {
    let erp = erp(p);
    let reader = erp.create_user();
    erp.sql(&format!("GRANT SELECT ON gate TO {}", erp.grantee()));
    use_source(p, &reader.url, "");
    define(p, "read", "SELECT n FROM gate");
    p.serve();

    assert_eq!(outputs(p, "blind", "read", ""), r#"{"n":"0"}"#);
    erp.sql(&format!("GRANT SELECT ON bt_marks TO {}", erp.grantee()));
    assert_eq!(outputs(p, "seeing", "read", ""), r#"{"n":"0"}"#);
}

fn a_wrong_password_fails_and_is_not_shown(p: &Project) {
    let erp = erp(p);
    // A server that trusts local logins still knows no such user.
    let url = erp.create_user().url.replace(":hunter2", "x:hunter3");
    p.settings(&format!("lease = '10m'\n[sources]\nerp = '{url}'"));
    define(p, "post", POST);
    p.serve();

    let message = failure(p, "e", "post", "n=1");
    assert_mentions(&message, &["the source 'erp': cannot connect"]);
    assert!(!message.contains("hunter"));
}

fn a_missing_file_is_not_made_up(p: &Project) {
    use_source(p, "sqlite://erp.db", "");
    define(p, "create", "CREATE TABLE t (n INTEGER)");
    p.serve();

    assert_mentions(&failure(p, "e", "create", ""), &["no file", "migrate --source erp"]);
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    assert_eq!(p.run("f", "create", ""), "COMPLETED");
}

fn an_unreachable_source_fails_in_the_end(p: &Project) {
    let erp = Database::new(Kind::Postgres);
    let proxy = Proxy::before(&erp);
    proxy.refuse();
    use_source(p, &proxy.url, "");
    define(p, "post", POST);
    p.serve();

    assert_mentions(&failure(p, "e", "post", "n=1"), &["the source 'erp': cannot connect"]);
}

fn a_lost_reply_to_the_commit_repeats_nothing(p: &Project) {
    let erp = erp(p);
    let proxy = Proxy::before(&erp);
    use_source(p, &proxy.url, "");
    define_with(
        p,
        "post",
        &format!("{POST}; SELECT MAX(n) AS posted FROM ledger WHERE n = :n"),
        "",
    );
    p.map("m").step("a", "post").splitby("n");
    proxy.lose_commit_replies(3);
    p.serve();

    assert_eq!(outputs(p, "e", "m", "n=1..9"), r#"{"posted":"1;2;3;4;5;6;7;8;9"}"#);
    assert!(proxy.lost_replies() > 0);
    assert_eq!(erp.text("SELECT COUNT(*), SUM(n) FROM ledger"), "9|45");
    assert_eq!(p.attempts("e", "attempt"), ["1"; 9]);
}

fn a_cut_connection_is_made_again_within_the_attempt(p: &Project) {
    let erp = erp(p);
    let proxy = Proxy::before(&erp);
    use_source(p, &proxy.url, "");
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    let gate = close_gate(&erp);
    p.serve();
    p.submit("e", "post", "n=1");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 1);
    let fence = erp.text("SELECT fence FROM bt_marks");

    proxy.cut();
    erp.wait_for(&format!("SELECT COUNT(*) FROM bt_marks WHERE fence > {fence}"), "1");
    gate.sql("ROLLBACK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt, status"), ["1|COMPLETED"]);
    assert_eq!(erp.count("ledger"), 1);
}

fn a_crash_of_the_source_is_ridden_out(p: &Project) {
    let server = Server::start(p.kind, &[]);
    let erp = unmigrated(p, server.database());
    p.settings(&format!("[sources]\nerp = '{}'", erp.url));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    let _gate = close_gate(&erp);
    p.serve();
    p.submit("e", "post", "n=1");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 1);

    server.crash();
    server.restart();
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.attempts("e", "attempt"), ["1"]);
    assert_eq!(erp.connect().count("ledger"), 1);
}

fn a_deadlock_is_tried_again_within_the_attempt(p: &Project) {
    let erp = erp(p);
    erp.sql("CREATE TABLE a (n INTEGER); CREATE TABLE b (n INTEGER)");
    erp.sql("INSERT INTO a VALUES (0); INSERT INTO b VALUES (0)");
    define(p, "ab", &format!("UPDATE a SET n = n + 1; {PASS_GATE}; UPDATE b SET n = n + 1"));
    define(p, "ba", &format!("UPDATE b SET n = n + 1; {PASS_GATE}; UPDATE a SET n = n + 1"));
    let gate = close_gate(&erp);
    p.serve();
    p.submit("ab", "ab", "");
    p.submit("ba", "ba", "");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 2);

    gate.sql("ROLLBACK");
    p.wait_for_completed(2);
    assert_eq!(erp.text("SELECT a.n, b.n FROM a, b"), "2|2");
    assert_eq!(p.count("bt_tasksrunlog"), 2);
}

fn a_frozen_servers_transaction_gives_way(p: &Project) {
    let erp = erp(p);
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    let gate = close_gate(&erp);
    let [_, frozen] = p.serve();
    p.submit("e", "post", "n=1");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 1);

    frozen.signal(Signal::SIGSTOP);
    gate.sql("ROLLBACK");
    let other = p.taskserver("other");
    // Before that, SIGTERM would kill it.
    other.wait_for_log("is ready");
    assert_eq!(p.ended("e"), "COMPLETED");
    frozen.signal(Signal::SIGCONT);
    other.terminate().ok();
    assert_eq!(p.run("after", "post", "n=2"), "COMPLETED", "the thawed server joins again");
    assert_eq!(erp.text("SELECT n FROM ledger ORDER BY n"), "1\n2");
}

fn max_connections_makes_tasks_wait(p: &Project) {
    let erp = erp(p);
    use_source(p, &erp.url, ", max_connections = 2");
    define_with(p, "pass", PASS_GATE, "");
    p.map("m").step("a", "pass").splitby("n");
    let gate = close_gate(&erp);
    p.serve();
    p.submit("e", "m", "n=1..5");

    p.wait_for("SELECT COUNT(*) FROM bt_running", "5");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 2);
    p.let_others_pass();
    assert_eq!(erp.count("bt_marks"), 2);
    gate.sql("ROLLBACK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(erp.text("SELECT n FROM gate"), "5");
}

fn a_table_without_transactions_is_never_written_twice(p: &Project) {
    let erp = erp(p);
    erp.sql("ALTER TABLE ledger ENGINE = MyISAM");
    define(p, "post", &format!("{POST}; {PASS_GATE}"));
    let _gate = close_gate(&erp);
    let [_, server] = p.serve();
    p.submit("e", "post", "n=1");
    erp.wait_for_statements(&format!("%{PASS_GATE}%"), 1);

    server.kill();
    p.taskserver("other");
    assert_eq!(p.ended("e"), "FAILED");
    assert!(p.attempts("e", "status").iter().all(|status| status == "LOST"));
    assert_eq!(erp.count("ledger"), 1);
    assert_eq!(erp.statements(&format!("%{PASS_GATE}%")), 0);
}
