//! What a server says besides its results, and the settings of MySQL that matter.

use rowcall_testkit::{Connection, Project, Server, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, failure, ids};

on_databases!([postgres]: notices_details_and_hints_are_kept);
on_databases!([mariadb, mysql]:
    warnings_are_logged,
    a_clusters_passing_errors_are_tried_again,
    a_log_of_statements_is_refused_where_it_cannot_work,
);

fn define(p: &Project, name: &str, keys: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = '''{sql}\n'''\n{keys}"));
    p.map(name).step("a", name);
}

fn notices_details_and_hints_are_kept(p: &Project) {
    let talk = "DO $$ BEGIN RAISE NOTICE 'posted % rows', 7; RAISE WARNING 'late'; \
                RAISE INFO 'by the way'; END $$";
    define(p, "talk", "", talk);
    let fail = "DO $$ BEGIN RAISE NOTICE 'checking'; \
                RAISE 'unbalanced' USING DETAIL = 'off by 3', HINT = 'post the fees'; END $$";
    define(p, "fail", "", fail);
    define(p, "second", "", &format!("SELECT 1; {fail}"));
    p.serve();

    assert_eq!(p.run("talk", "talk", ""), "COMPLETED");
    let log = p.rowcall(&["logs", "talk"]).ok();
    assert_mentions(&log, &["NOTICE: posted 7 rows\n", "WARNING: late\n", "INFO: by the way\n"]);
    for name in ["fail", "second"] {
        let message = failure(p, name, name, "");
        assert_mentions(&message, &["unbalanced; DETAIL: off by 3; HINT: post the fees"]);
        let log = p.rowcall(&["logs", name]).ok();
        assert!(log.contains("NOTICE: checking") && !log.contains("late"), "{log}");
    }
}

fn warnings_are_logged(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    define(p, "twice", "", "INSERT IGNORE INTO t VALUES (1), (1); SET @a = 1; DELETE FROM t");
    define(p, "count", "", "INSERT INTO t VALUES (2), (3); SELECT ROW_COUNT() AS n");
    p.serve();

    assert_eq!(p.run("twice", "twice", ""), "COMPLETED");
    let log = p.rowcall(&["logs", "twice"]).ok();
    assert_eq!(log.matches("Warning 1062: Duplicate entry").count(), 1, "{log}");
    assert_eq!(p.run("count", "count", ""), "COMPLETED");
    assert_mentions(&p.event("count", "outputs"), &["\"2\""]);
}

/// Makes the first insert into the table fail with 3101, and the second with 1047. The counter
/// of `AUTO_INCREMENT` tells them apart, since no rollback sets it back.
fn fail_twice(p: &Project, table: &str) {
    let (faults, signal) = (format!("{table}_faults"), "SIGNAL SQLSTATE");
    p.sql(&format!("CREATE TABLE {faults} (n INTEGER AUTO_INCREMENT PRIMARY KEY)"));
    p.sql(&format!(
        "CREATE TRIGGER {faults} BEFORE INSERT ON {table} FOR EACH ROW BEGIN \
         INSERT INTO {faults} VALUES (NULL); \
         CASE LAST_INSERT_ID() \
         WHEN 1 THEN {signal} '40000' SET MYSQL_ERRNO = 3101; \
         WHEN 2 THEN {signal} '08S01' SET MYSQL_ERRNO = 1047; \
         ELSE BEGIN END; END CASE; END"
    ));
}

fn a_clusters_passing_errors_are_tried_again(p: &Project) {
    p.sql("CREATE TABLE ledger (id INTEGER); CREATE TABLE t (id INTEGER)");
    for table in ["ledger", "t", "bt_marks", "bt_tasks", "bt_taskinfos"] {
        fail_twice(p, table);
    }
    define(p, "post", "", "INSERT INTO ledger VALUES (1)");
    p.write("in.csv", ids(3));
    chunk(p, "load", LOAD);
    p.serve();

    for name in ["post", "load"] {
        assert_eq!(p.run(name, name, ""), "COMPLETED");
    }
    assert_eq!((p.count("ledger"), p.count("t")), (1, 3));
}

fn a_log_of_statements_is_refused_where_it_cannot_work(p: &Project) {
    let options = ["--log-bin=binlog", "--binlog-format=ROW", "--binlog-ignore-db=unlogged"];
    let server = Server::start(p.kind, &options);
    let logged = Project::on(env!("CARGO_BIN_EXE_rowcall"), server.database());
    logged.map("m").step("a", "NOOP");
    logged.sql("SET GLOBAL binlog_format = STATEMENT; CREATE DATABASE unlogged");
    let advice = ["binlog_format is STATEMENT", "ROW or MIXED"];

    logged.choose_own_transport();
    for words in [&["migrate"][..], &["controller"], &["run", "m"]] {
        assert_mentions(&logged.rowcall(words).exits(1), &advice);
    }
    logged.taskserver("server").wait_for_log(advice[0]);
    let empty = server.database();
    assert_mentions(&p.rowcall(&["migrate", "--database", &empty.url]).exits(1), &advice);
    assert!(empty.rows("SHOW TABLES").is_empty());
    p.rowcall(&["migrate", "--database", &empty.url.replace(empty.name(), "unlogged")]).ok();

    // A source's sessions keep the server's isolation level, and the usual one can be logged.
    p.settings(&format!("sources.erp = '{}'", empty.url));
    p.rowcall(&["migrate", "--source", "erp"]).ok();
    empty.sql("CREATE TABLE ledger (id INTEGER)");
    define(p, "post", "source = 'erp'", "INSERT INTO ledger VALUES (1)");
    p.serve();
    assert_eq!(p.run("e", "post", ""), "COMPLETED");
    Connection::new(p.kind, &server.url)
        .sql("SET GLOBAL TRANSACTION ISOLATION LEVEL READ COMMITTED");
    assert_mentions(&p.rowcall(&["migrate", "--source", "erp"]).exits(1), &advice);
}
