//! Every name that Rowcall accepts for a parameter arrives wherever parameters are used.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, failure, ids, ids_in};
use crate::command_failures::command;
use crate::kind_http::{Web, header};

on_every_database!(any_name_is_bound_in_sql);
on_databases!([sqlite]:
    any_name_reaches_arguments_and_variables,
    a_name_that_would_not_arrive_fails_the_task,
    any_name_reaches_paths_settings_and_requests,
);

fn any_name_reaches_arguments_and_variables(p: &Project) {
    let run = r#"run = ['sh', '-c', 'echo "$@" > seen', 'sh', '{as-of}', '{as_of}', '{a.b}',
                        '{"net (€)"}', '{{as-of}}']"#;
    command(p, "run", run);
    let script = r#"shell = 'echo $ROWCALL_PARAM_as_of $ROWCALL_PARAM_a_b $DEPT $FORMAT > seen'
                    env = { DEPT = '{"部门"}', FORMAT = '{a_b}' }"#;
    command(p, "shell", script);
    p.serve();

    let params = "as-of=1,a.b=2,a_b=3,net (€)=4,部门=5,名称=6";
    assert_eq!(p.run("run", "run", params), "COMPLETED");
    assert_eq!(p.read("seen"), "1 1 2 4 {as-of}\n");
    assert_eq!(p.run("shell", "shell", params), "COMPLETED");
    assert_eq!(p.read("seen"), "1 3 5 {a_b}\n");
}

fn a_name_that_would_not_arrive_fails_the_task(p: &Project) {
    let cases = [
        ("missing", "run = ['echo', '{as-at}']", "'as-at' is missing"),
        ("unquoted", "run = ['echo', '{net sum}']", r#"write {"net sum"}"#),
        ("hyphen", "shell = 'echo $ROWCALL_PARAM_as-of'", "write $ROWCALL_PARAM_as_of"),
        ("clash", "shell = 'echo $ROWCALL_PARAM_a_b'", "could be the parameter 'a-b' or 'a.b'"),
    ];
    cases.iter().for_each(|(name, keys, _)| command(p, name, keys));
    p.serve();

    for (name, _, message) in cases {
        assert_mentions(&failure(p, name, name, "as-of=1,net sum=2,a-b=3,a.b=4"), &[message]);
    }
    let two_in_one = p.rowcall(&["submit", "missing", "-p", "a=1,as-at=2"]).exits(2);
    assert_mentions(&two_in_one, &["a -p of its own"]);
}

fn any_name_reaches_paths_settings_and_requests(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, day TEXT)");
    p.write("in/31.csv", ids(2));
    p.tasks("[tasks.WAIT]\nkind = 'wait'\nfile = 'in/{as-of}.csv'\nstable_for = 0");
    let load = r#"commit_every = '{chunk-size}'
        reader = { kind = 'csv', path = 'in/{as-of}.csv' }
        processors = [
            { kind = 'set', fields = { day = '{as-of}' } },
            { kind = 'program', run = ['sh', '-c', 'echo $0 $ROWCALL_PARAM_as_of > seen; cat', '{as-of}'] },
        ]
        writer = { kind = 'table', table = 't' }"#;
    chunk(p, "LOAD", load);
    let web = Web::start();
    let keys = "headers = { X-Day = '{as-of}' }\njson = ['{\"as-of\"}']\nnumbers = ['as-of']";
    web.task(p, "POST", "/{as-of}", keys, "rerun = 0");
    let map = p.map("m");
    map.step("a", "LOAD");
    map.step("b", "WAIT").after("a");
    map.step("c", "POST").after("b");
    p.serve();

    p.submit("e", "m", "as-of=31,chunk-size=1");
    let request = web.answer("200 OK", "");
    assert!(request.starts_with("POST /31 ") && request.ends_with("[31]"), "{request}");
    assert_eq!(header(&request, "x-day"), Some("31"));
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), ["1|31", "2|31"]);
    assert_eq!(p.read("seen"), "31 31\n");
}

fn any_name_is_bound_in_sql(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER PRIMARY KEY); CREATE TABLE t (id INTEGER)");
    p.tasks(
        r#"[tasks.FILL]
           kind = 'sql'
           sql = 'insert into s values (:first_id), (:"2nd id")'
           [tasks.WAIT]
           kind = 'wait'
           sql = 'select id from s where id = :"first-id" and id = :first_id'
           [tasks.BARE]
           kind = 'sql'
           sql = 'select :first-id from s'"#,
    );
    let copy = r#"reader = { kind = 'sql', sql = 'select id from s where id > :first_id', key = 'id' }
                  writer = { kind = 'sql', sql = 'insert into t values (:id), (:first_id)' }"#;
    chunk(p, "COPY", copy);
    let map = p.map("m");
    map.step("a", "FILL");
    map.step("b", "WAIT").after("a");
    map.step("c", "COPY").after("a");
    p.map("bare").step("a", "BARE");
    p.serve();

    assert_eq!(p.run("e", "m", "first-id=1,2nd id=2"), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2");
    assert_mentions(&failure(p, "f", "bare", "first-id=1"), &[r#":"first-id""#]);
}
