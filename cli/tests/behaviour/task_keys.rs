//! `rowcall_event`, `rowcall_path` and `rowcall_task_key` in SQL and templates.

use rowcall_testkit::{Project, on_databases, on_every_database};

use crate::chunk_support::{define, ids};
use crate::kind_http::{Web, header};

on_every_database!(sql_has_the_tasks_keys);
on_databases!([sqlite]: templates_have_the_tasks_keys, a_request_has_the_tasks_keys);

const KEYS: &str = ":rowcall_event, :rowcall_path, :rowcall_task_key";

fn sql_has_the_tasks_keys(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, ev VARCHAR(40), path VARCHAR(40), k VARCHAR(40))");
    p.tasks(&format!("[tasks.SQL]\nkind = 'sql'\nsql = 'insert into t values (1, {KEYS})'"));
    let query = "select id + 1 as id from t where ev = :rowcall_event";
    let keys = format!(
        "reader = {{ kind = 'sql', sql = '{query} and id = 1', key = 'id' }}\n\
         writer = {{ kind = 'sql', sql = 'insert into t values (:id, {KEYS})' }}"
    );
    define(p, "COPY", &keys);
    let map = p.map("m");
    map.step("a", "SQL").splitby("n");
    map.step("b", "COPY").after("a");
    p.serve();
    assert_eq!(p.run("e", "m", "n=x,rowcall_event=forged"), "COMPLETED");
    assert_eq!(p.rows("SELECT id, ev, path FROM t ORDER BY id"), ["1|e|a[x]", "2|e|b"]);
    assert_eq!(
        p.rows("SELECT k FROM t ORDER BY k"),
        p.rows("SELECT taskkey FROM bt_marks ORDER BY taskkey")
    );
}

fn templates_have_the_tasks_keys(p: &Project) {
    p.write("e.csv", ids(1));
    let keys = "reader = { kind = 'csv', path = '{rowcall_event}.csv' }\n\
                processors = [{ kind = 'set', fields = { at = '{rowcall_path}' } }]\n\
                writer = { kind = 'csv', path = 'out/{rowcall_event}.csv', line_end = 'lf' }";
    define(p, "COPY", keys);
    p.write(
        "same.sh",
        r#"[ "$1 $2" = "e/b $ROWCALL_TASK_KEY" ] && [ "$(cat "$ROWCALL_PARAMS")" = {} ]"#,
    );
    p.tasks(
        "[tasks.SAME]\nkind = 'command'\n\
         run = ['sh', 'same.sh', '{rowcall_event}/{rowcall_path}', '{rowcall_task_key}']\n\
         [tasks.WAIT]\nkind = 'wait'\nfile = 'out/{rowcall_event}.csv'\nstable_for = 0",
    );
    let map = p.map("m");
    map.step("a", "COPY");
    map.step("b", "SAME");
    map.step("c", "WAIT").after("a");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.read("out/e.csv"), "id,at\n1,a\n");
}

fn a_request_has_the_tasks_keys(p: &Project) {
    let web = Web::start();
    let keys = "headers = { x-key = '{rowcall_task_key}' }";
    web.task(p, "CALL", "/{rowcall_event}/{rowcall_path}", keys, "maxattempts = 1");
    p.controller();
    p.spawn(p.command(&["taskserver"]).env("NO_PROXY", "127.0.0.1"));
    p.submit("e", "CALL", "");
    let request = web.answer("200 OK", "");
    assert!(request.contains(" /e/a "), "{request}");
    assert_eq!(header(&request, "x-key"), header(&request, "idempotency-key"));
    assert_eq!(p.ended("e"), "COMPLETED");
}
