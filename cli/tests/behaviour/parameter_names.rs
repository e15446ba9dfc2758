//! Every name that Rowcall accepts for a parameter arrives wherever parameters are used.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, failure, ids, ids_in};
use crate::command_failures::command;
use crate::kind_http::{Web, header};

on_every_database!(any_name_is_bound_in_sql);
on_databases!([sqlite]:
    any_name_reaches_arguments_and_variables,
    a_name_that_would_not_arrive_fails_the_task,
    any_name_reaches_paths_settings_and_requests,
    a_programs_own_braces_stay_as_they_are,
    a_name_in_braces_that_is_not_filled_in_fails_the_task,
    a_parameter_never_becomes_a_jq_filter,
    a_parameter_too_large_for_a_variable_is_never_silently_empty,
);

fn any_name_reaches_arguments_and_variables(p: &Project) {
    let run = r#"run = ['sh', '-c', 'echo "$@" > seen', 'sh', '{as-of}', '{as_of}', '{a.b}',
                        '{param="net (€)"}', '{literal=as-of}']"#;
    command(p, "run", run);
    let script = r#"shell = 'echo $ROWCALL_PARAM_as_of $ROWCALL_PARAM_a_b $DEPT $FORMAT > seen'
                    env = { DEPT = '{param="部门"}', FORMAT = '{literal=a_b}' }"#;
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
        ("unquoted", "run = ['echo', '{net sum}']", r#"write {param="net sum"}"#),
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

fn a_programs_own_braces_stay_as_they_are(p: &Project) {
    let keys = r#"run = ['sh', '-c', 'echo "$@" "$A" "$B" > seen', 'sh', '{"shop"}', '{"as-of"}',
                         '{"net sum"}', '{{as-of}}', '{{user.name}}', '{{shop}}']
                  env = { A = '{"shop"}', B = '{{shop}} {other}' }"#;
    command(p, "run", keys);
    command(p, "shell", "shell = 'shop=1; echo ${shop} {other} {shop} > seen # {shop}'");
    p.tasks("[tasks.sql]\nkind = 'sql'\nsql = \"select '{shop}' as text -- {shop}\"");
    p.map("sql").step("a", "sql");
    p.serve();

    assert_eq!(p.run("run", "run", "shop=7,as-of=8,net sum=9"), "COMPLETED");
    let arguments = r#"{"shop"} {"as-of"} {"net sum"} {{as-of}} {{user.name}} {shop}"#;
    assert_eq!(p.read("seen"), [arguments, r#"{"shop"}"#, "{{shop}} {other}\n"].join(" "));
    assert_eq!(p.run("shell", "shell", "shop=7"), "COMPLETED");
    assert_eq!(p.read("seen"), "1 {other} {shop}\n");
    assert_eq!(p.run("sql", "sql", "shop=7"), "COMPLETED");
    assert_eq!(p.event("sql", "outputs"), r#"{"text":"{shop}"}"#);
}

fn a_name_in_braces_that_is_not_filled_in_fails_the_task(p: &Project) {
    let web = Web::start();
    let http = format!("kind = 'http'\nurl = '{}'", web.url);
    let rename = "processors = [{ kind = 'rename', fields = { id = '{as-of}' } }]";
    let cases = [
        ("env", "kind = 'command'\nrun = ['true']\nenv = { D = '{as-of}' }", r#"{param="as-of"}"#),
        ("json", &format!("{http}\njson = [{{ '{{as-of}}' = 1 }}]"), "the keys of json"),
        ("form", &format!("{http}\nform = {{ '{{as-of}}' = 'a' }}"), "the keys of form"),
        ("chunk", &format!("kind = 'chunk'\n{rename}\n{LOAD}"), "processors.fields.id"),
    ];
    for (name, keys, _) in cases {
        p.tasks(&format!("[tasks.{name}]\n{keys}"));
        p.map(name).step("a", name);
    }
    web.task(p, "asked", "/", "json = { '{literal=as-of}' = '{as-of}' }", "rerun = 0");
    p.serve();

    for (name, _, mend) in cases {
        assert_mentions(&failure(p, name, name, "as-of=7"), &[mend, "{literal=as-of}"]);
    }
    p.submit("asked", "asked", "as-of=7");
    assert_mentions(&web.answer("200 OK", ""), &[r#"{"{as-of}":"7"}"#]);
    assert_eq!(p.ended("asked"), "COMPLETED");
}

fn a_parameter_never_becomes_a_jq_filter(p: &Project) {
    command(p, "code", "run = ['jq', '-nc', '{shop}']");
    command(p, "data", "run = ['jq', '--arg', 'shop', '{shop}', '.[$shop]', 'in/{shop}.json']");

    let output = p.command(&["check"]).output().expect("an output");
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_mentions(&said, &["task 'code'", "the code that jq runs"]);
    assert!(!output.status.success() && !said.contains("task 'data'"), "{said}");
}

fn a_parameter_too_large_for_a_variable_is_never_silently_empty(p: &Project) {
    command(p, "shell", "shell = 'echo ${#ROWCALL_PARAM_all_ids}'");
    command(p, "argument", "run = ['sh', '-c', 'printenv ROWCALL_PARAM_all-ids || true']");
    command(p, "other", "shell = 'test $ROWCALL_PARAM_all_ids2 = 2'");
    p.serve();

    let params = format!("all-ids={},all_ids2=1", "1".repeat(100_001));
    for name in ["shell", "argument"] {
        assert_mentions(&failure(p, name, name, &params), &["100001 bytes", "$ROWCALL_PARAMS"]);
    }
    assert_eq!(failure(p, "other", "other", &params), "exit status 1");
    assert_mentions(&p.rowcall(&["logs", "other"]).ok(), &["too large", "ROWCALL_PARAM_all_ids"]);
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
    let keys = "headers = { X-Day = '{as-of}' }\njson = ['{param=\"as-of\"}']\nnumbers = ['as-of']";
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
