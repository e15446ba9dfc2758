//! The main job, with rows spelt as OpenHandX-Batch's users spell them.

use rowcall_testkit::{Connection, Project, on_databases, on_every_database};

on_every_database!(one_insert_runs_the_whole_report);
on_databases!([postgres, mariadb, mysql]: an_application_needs_only_the_right_to_insert);
on_databases!(ignore = "needs sqlite3: run scripts/test", [sqlite]: the_systems_own_sqlite_client_submits_and_reads);

const ROWS: &str = "
INSERT INTO BT_NODEMAP (NODEMAPID, NAME) VALUES ('00042', '年终报表');
INSERT INTO BT_NODES (NODEID, PARAMS, WEIGHT, RERUN, NAME, ALIAS) VALUES
  ('00010', '', 1, 0, 'EXTRACT', '抽取'),
  ('00020', '', 2, 2, 'SUBTOTAL', '小计'),
  ('00030', '', 1, 0, 'REPORT', '部门报告'),
  ('00040', '', 1, 0, 'TOTAL', '总计'),
  ('00050', 'title=总部', 1, 0, 'SUMMARY', '总部报告'),
  ('00060', '', 1, 1, 'TIDY', NULL);
INSERT INTO BT_TREENODEMAPRELA (RELAID, NODEMAPID, PARENTIDS, TYPE, SOURCEID, SPLITBY) VALUES
  ('01', '00042', '', 0, '00010', 'dept'),
  ('02', '00042', '01', 0, '00020', 'dept'),
  ('03', '00042', '02', 0, '00030', 'dept'),
  ('04', '00042', '02', 0, '00040', NULL),
  ('05', '00042', '03，04', 0, '00050', NULL);
INSERT INTO BT_FINYNODERELA (NODEMAPID, ORDERCODE, NODEID) VALUES ('00042', 1, 'TIDY');

CREATE TABLE sales (dept VARCHAR(3), amount INTEGER);
CREATE TABLE staged (dept VARCHAR(3), amount INTEGER);
CREATE TABLE subtotals (dept VARCHAR(3), amount INTEGER);
INSERT INTO sales VALUES ('007', 1), ('007', 2), ('008', 30), ('009', 400), ('010', 5000)";

const SQL_TASKS: &str = r#"
[tasks.EXTRACT]
kind = "sql"
sql = "insert into staged select dept, amount from sales where dept = :dept"

[tasks.SUBTOTAL]
kind = "sql"
sql = "insert into subtotals select dept, sum(amount) from staged where dept = :dept group by dept"

[tasks.TOTAL]
kind = "sql"
sql = "select sum(amount) as total from subtotals"
"#;

const COMMANDS: &str = r#"
[tasks.REPORT]
kind = "command"
shell = 'echo "$ROWCALL_PARAM_dept" >> departments'

[tasks.SUMMARY]
kind = "command"
shell = 'echo "$ROWCALL_PARAM_title $ROWCALL_PARAM_total" >> summary'

[tasks.TIDY]
kind = "command"
shell = 'echo "$ROWCALL_EVENT_STATUS" >> summary'
"#;

const EVENT: &str = "
INSERT INTO BT_EVENTS (EVENTID, PARAMS, CREATETIME, NODEMAPID, WEIGHT, DESCRIPTION)
VALUES ('Y2026', 'dept=007;008;009', CURRENT_TIMESTAMP, '00042', 5, '年终报表')";

fn start_cluster(p: &Project) {
    p.sql(ROWS);
    p.controller();
    p.taskserver_with("queries", SQL_TASKS);
    p.taskserver_with("commands", COMMANDS);
}

fn assert_reported(p: &Project) {
    assert_eq!(p.ended("Y2026"), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM subtotals ORDER BY dept"), ["007|3", "008|30", "009|400"]);
    assert_eq!(p.sorted_lines("departments"), ["007", "008", "009"]);
    assert_eq!(p.read("summary"), "总部 433\nCOMPLETED\n");
}

fn one_insert_runs_the_whole_report(p: &Project) {
    start_cluster(p);
    p.sql(EVENT);
    assert_reported(p);

    assert_eq!(p.text("SELECT NODEMAPID, STATUS FROM BT_EVENTSRUNLOG"), "00042|COMPLETED");
    assert_eq!(p.count("BT_NODESRUNLOG WHERE STATUS = 'COMPLETED'"), 6);
    assert_eq!(
        p.rows("SELECT SERVER, COUNT(*) FROM BT_TASKSRUNLOG GROUP BY SERVER ORDER BY SERVER"),
        ["commands|5", "queries|7"]
    );
    assert_eq!(p.count("BT_EVENTS WHERE RECTIME IS NOT NULL AND DESCRIPTION = '年终报表'"), 1);
    for table in ["BT_TASKS", "BT_TASKINFOS", "BT_RUNNING"] {
        assert_eq!(p.count(table), 0, "{table}");
    }
}

fn an_application_needs_only_the_right_to_insert(p: &Project) {
    start_cluster(p);
    let application: Connection = p.create_user();
    p.sql(&format!("GRANT INSERT ON BT_EVENTS TO {}", p.grantee()));
    assert!(application.try_rows("SELECT * FROM BT_EVENTS").is_err());

    application.sql(&format!("BEGIN; {}; ROLLBACK", EVENT.replace("Y2026", "undone")));
    application.sql(&format!("BEGIN; {EVENT}; COMMIT"));
    assert_reported(p);
    assert_eq!(p.text("SELECT eventid FROM bt_eventsrunlog"), "Y2026");
}

fn the_systems_own_sqlite_client_submits_and_reads(p: &Project) {
    start_cluster(p);
    let file = p.url.trim_start_matches("sqlite://");
    let sqlite3 = |sql| {
        p.spawn(&mut p.program("sqlite3", &["-cmd", ".timeout 60000", file, sql])).wait().ok()
    };
    sqlite3(EVENT);
    assert_reported(p);
    let logs = "SELECT status FROM bt_eventsrunlog; SELECT COUNT(path) FROM bt_nodesrunlog;
                SELECT COUNT(endtime) FROM bt_tasksrunlog; SELECT COUNT(*) FROM bt_running";
    assert_eq!(sqlite3(logs), "COMPLETED\n6\n12\n0\n");
}
