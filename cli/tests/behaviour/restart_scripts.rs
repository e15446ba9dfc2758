//! A restart does not let a `sql` task insert its rows again unasked.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::job_support::jsl;
use crate::restart_loads::restart;

on_every_database!(a_script_restarts_freely_only_if_it_cannot_insert_twice);
on_databases!([postgres, mariadb, mysql]: a_script_is_guarded_by_what_its_routines_insert);
on_databases!([mariadb, mysql]: a_procedure_that_the_login_cannot_read_is_guarded);
on_databases!([postgres]: every_statement_that_adds_rows_is_guarded);
on_databases!([sqlite]:
    every_completed_task_of_a_split_is_guarded,
    a_script_that_is_mended_counts_with_no_server_running,
    a_script_can_be_undone_by_a_step,
    a_jobs_script_is_guarded,
);

const POST: &str = "insert into ledger values (:n)";

fn define(p: &Project, name: &str, sql: &str, keys: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = '{sql}'\n{keys}"));
}

fn ledger(p: &Project, keys: &str) {
    p.sql("CREATE TABLE ledger (n INTEGER)");
    define(p, "POST", POST, keys);
}

fn a_script_restarts_freely_only_if_it_cannot_insert_twice(p: &Project) {
    ledger(p, "");
    p.sql("CREATE TABLE keyed (n INTEGER PRIMARY KEY)");
    let upsert = "insert into keyed values (:n) on conflict do nothing";
    let upsert = p.kind.pick(upsert, upsert, "insert ignore into keyed values (:n)");
    define(p, "UPSERT", upsert, "");
    define(p, "REPLACE", &format!("delete from ledger where n = :n; {POST}"), "");
    define(p, "DECLARED", POST, "idempotent = true");
    for name in ["POST", "UPSERT", "REPLACE", "DECLARED"] {
        let map = p.map(name);
        map.step("first", "NOOP");
        map.step("post", name).after("first");
    }
    let [_, server] = p.serve();
    for (n, name) in ["UPSERT", "REPLACE", "DECLARED"].into_iter().enumerate() {
        assert_eq!(p.run(name, name, &format!("n={n}")), "COMPLETED");
        p.obey(name, "RESTART", "first");
        assert_eq!(p.ended(name), "COMPLETED");
    }
    assert_eq!(p.run("e", "POST", "n=9"), "COMPLETED");
    let refused = ["post has committed", "[tasks.POST]", "DELETE", "idempotent", "--write-again"];
    assert_mentions(&p.rowcall(&["restart", "e", "first", "--dry-run"]).exits(1), &refused);
    assert_eq!(restart(p, &["first", "--write-again"]), "COMPLETED");
    server.terminate();
    assert_mentions(&p.order("e", "RESTART", "post", ""), &refused);
    assert_eq!(p.rows("SELECT n FROM ledger ORDER BY n"), ["1", "2", "2", "9", "9"]);
}

/// Runs a task of this SQL as an event of its own, and tells whether a restart of it is refused.
fn refusals<const N: usize>(p: &Project, tasks: [(&str, &str); N]) -> [bool; N] {
    for (at, (sql, keys)) in tasks.iter().enumerate() {
        let name = format!("T{at}");
        p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = \"{sql}\"\n{keys}"));
        p.map(&name).step("a", &name);
    }
    p.serve();
    std::array::from_fn(|at| {
        let name = format!("T{at}");
        assert_eq!(p.run(&name, &name, &format!("n={at}")), "COMPLETED");
        let is_refused = p.order(&name, "RESTART", "a", "").contains("a has committed");
        assert_eq!(p.ended(&name), "COMPLETED");
        assert_eq!(p.event(&name, "execution"), if is_refused { "1" } else { "2" });
        is_refused
    })
}

fn a_script_is_guarded_by_what_its_routines_insert(p: &Project) {
    p.sql("CREATE TABLE ledger (n INTEGER)");
    let procedure = |name: &str, body: &str| {
        let (open, close) = p.kind.pick(("", ""), ("LANGUAGE plpgsql AS $$", "$$"), ("", ""));
        p.sql(&format!("CREATE PROCEDURE {name}(x INTEGER) {open} BEGIN {body}; END {close}"));
    };
    procedure("post", "INSERT INTO ledger VALUES (x)");
    procedure("night", "CALL post(x)");
    procedure("repost", "DELETE FROM ledger WHERE n = x; CALL post(x)");
    let (open, close) =
        p.kind.pick(("", ""), ("LANGUAGE plpgsql AS $$", "$$"), ("DETERMINISTIC", ""));
    p.sql(&format!(
        "CREATE FUNCTION book(x INTEGER) RETURNS INTEGER {open} \
         BEGIN INSERT INTO ledger VALUES (x); RETURN 1; END {close}"
    ));
    let tasks = [
        ("call night(:n)", ""),
        ("select book(:n) as booked", ""),
        ("call repost(:n)", ""),
        ("delete from ledger where n = :n; call night(:n)", ""),
        ("call night(:n)", "idempotent = true"),
        ("select count(*) as entries from ledger", ""),
    ];
    assert_eq!(refusals(p, tasks), [true, true, false, false, false, false]);
    assert_eq!(p.rows("SELECT n FROM ledger ORDER BY n"), ["0", "1", "2", "3", "4", "4"]);
    let ways = ["the routine that inserts", "idempotent", "--write-again"];
    assert_mentions(&p.rowcall(&["restart", "T0", "a", "--dry-run"]).exits(1), &ways);
}

fn a_procedure_that_the_login_cannot_read_is_guarded(p: &Project) {
    p.sql("CREATE TABLE ledger (n INTEGER)");
    p.sql("CREATE PROCEDURE post(x INTEGER) INSERT INTO ledger VALUES (x)");
    p.sql("CREATE FUNCTION twice(x INTEGER) RETURNS INTEGER DETERMINISTIC RETURN 2 * x");
    p.settings(&format!("sources.limited = '{}'", p.create_user().url));
    for right in ["ALL ON bt_marks", "EXECUTE ON PROCEDURE post", "EXECUTE ON FUNCTION twice"] {
        p.sql(&format!("GRANT {right} TO {}", p.grantee()));
    }
    let tasks = ["call post(:n)", "select twice(2) as four"].map(|sql| (sql, "source = 'limited'"));
    assert_eq!((refusals(p, tasks), p.count("ledger")), ([true, false], 1));
}

fn every_statement_that_adds_rows_is_guarded(p: &Project) {
    p.sql("CREATE TABLE ledger (id SERIAL, n INTEGER)");
    let merge = |on: &str| {
        format!(
            "merge into ledger l using (select :n::int + 100 as n) s on {on} \
             when not matched then insert (n) values (s.n)"
        )
    };
    let mut statements = vec![
        "copy ledger (n) from program 'echo 0'".to_owned(),
        "with i as (insert into ledger (n) values (:n) returning n) select n from i".to_owned(),
    ];
    // MERGE came with PostgreSQL 15.
    let has_merge =
        p.text("SELECT current_setting('server_version_num')::int / 10000 >= 15") == "t";
    let plain =
        "insert into ledger (n) select 103 where not exists (select from ledger where n = 103)";
    statements.extend(match has_merge {
        true => [merge("l.id = s.n"), merge("l.n = s.n")],
        false => ["insert into ledger (n) values (102)".to_owned(), plain.to_owned()],
    });
    let tasks: [_; 4] = std::array::from_fn(|at| (statements[at].as_str(), ""));
    assert_eq!(refusals(p, tasks), [true, true, true, false]);
    assert_eq!(p.rows("SELECT n FROM ledger ORDER BY n"), ["0", "1", "102", "103"]);
}

fn every_completed_task_of_a_split_is_guarded(p: &Project) {
    p.sql("CREATE TABLE ledger (n INTEGER CHECK (n > 20))");
    define(p, "POST", POST, "");
    p.map("inner").step("a", "POST").splitby("n").set("rerun = 1");
    p.map("m").submap("sub", "inner");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..22"), "COMPLETED");
    for target in ["sub", "sub/a", "sub/a[22]"] {
        assert_mentions(&p.order("e", "RESTART", target, ""), &["sub/a has committed"]);
    }
    assert_eq!([restart(p, &["sub/a[1]"]), restart(p, &["sub/a[20]"])], ["COMPLETED"; 2]);
    assert_eq!(restart(p, &["sub/a[22]", "--write-again"]), "COMPLETED");
    assert_eq!(restart(p, &["sub/a[2]"]), "COMPLETED");
    assert_eq!(p.rows("SELECT n FROM ledger ORDER BY n"), ["21", "22", "22"]);
}

fn a_script_that_is_mended_counts_with_no_server_running(p: &Project) {
    ledger(p, "");
    p.map("m").step("a", "POST");
    let run = || p.rowcall(&["run", "m", "--event-id", "e", "-p", "n=1"]).ok();
    run();
    assert_mentions(&p.rowcall(&["restart", "e", "a"]).exits(1), &["a has committed"]);
    let mended = p.read("taskdefine.toml").replace(POST, &format!("delete from ledger; {POST}"));
    p.write("taskdefine.toml", mended);
    p.rowcall(&["restart", "e", "a"]).ok();
    run();
    assert_eq!((p.event("e", "execution"), p.count("ledger")), ("2".into(), 1));
}

fn a_script_can_be_undone_by_a_step(p: &Project) {
    ledger(p, "undone_by = 'clear'");
    define(p, "CLEAR", "delete from ledger where n = :n", "");
    let map = p.map("m");
    map.step("first", "NOOP");
    map.step("clear", "CLEAR").after("first").splitby("n");
    map.step("post", "POST").after("clear").splitby("n");
    p.serve();
    assert_eq!(p.run("e", "m", "n=1..20"), "COMPLETED");
    assert_mentions(&p.order("e", "RESTART", "post", ""), &["'clear', must be"]);
    assert_mentions(&p.order("e", "RESTART", "first", "n=1..19"), &["value of 'n'"]);
    assert_eq!(restart(p, &["first", "-p", "n=1..21"]), "COMPLETED");

    // The amendment has ended with the event, which shows only once `first` has run.
    assert_eq!(restart(p, &["first"]), "FAILED");
    assert_mentions(&p.event("e", "message"), &["'clear', has not run whole"]);
    assert_eq!(restart(p, &["clear", "-p", "n=1..21"]), "COMPLETED");
    assert_eq!(p.text("SELECT COUNT(*), COUNT(DISTINCT n) FROM ledger"), "21|21");
}

fn a_jobs_script_is_guarded(p: &Project) {
    p.sql("CREATE TABLE ledger (n INTEGER)");
    define(p, "POST", "insert into ledger values (1)", "");
    let steps = "<step id='post' next='last' allow-start-if-complete='true'>\
                 <batchlet ref='POST'/></step><step id='last'><batchlet ref='WORK'/></step>";
    p.write("j.xml", jsl("j", steps));
    p.rowcall(&["apply", "j.xml"]).ok();
    p.serve();
    p.fail("e/last");
    assert_eq!(p.run("e", "j", ""), "FAILED");
    p.mend("e/last");
    assert_mentions(&p.order("e", "RESTART", "", ""), &["post has committed"]);
    assert_eq!((restart(p, &["--write-again"]), p.count("ledger")), ("COMPLETED".into(), 2));
}
