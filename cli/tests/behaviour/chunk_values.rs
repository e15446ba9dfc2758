//! Chunk steps: what becomes of values, alike on every database.

use rowcall_testkit::{Database, Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, counts, define, failure, ids, ids_in};

on_every_database!(
    values_convert_by_declared_type_and_come_back_exactly,
    a_value_that_its_column_cannot_hold_is_a_bad_record,
    an_upsert_updates_by_its_key_alone,
    a_statement_runs_for_each_record,
    json_lines_may_leave_fields_out,
    a_key_that_is_not_unique_is_refused,
    a_query_is_paged_by_a_key_of_several_columns,
);
on_databases!([sqlite]: faults_name_their_place_and_mend, processors_shape_and_filter_records, a_faulty_program_fails_its_task, faulty_definitions_are_listed);
on_databases!([postgres]: other_types_views_and_deferred_constraints_work, rows_cross_between_all_databases);
on_databases!([mariadb, mysql]: a_table_without_transactions_is_refused);

fn typed_table(kind: Kind) -> String {
    let stamp = kind.pick("TIMESTAMP", "TIMESTAMP", "DATETIME(6)");
    let instant = kind.pick("TIMESTAMPTZ", "TIMESTAMPTZ", "TIMESTAMP(6) NULL");
    let bytes = kind.pick("BLOB", "BYTEA", "BLOB");
    format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, code VARCHAR(12), adj_close DECIMAL(14,5), ok BOOLEAN, \
         day DATE, stamp {stamp}, moment {instant}, ratio DOUBLE PRECISION, raw {bytes})"
    )
}

const TYPED: &str = "ID;Code;Adj Close;OK;Day;Stamp;Moment;Ratio;Raw\r\n\
    1;007;1.234,5;yes;13.04.2026;2026-04-13T10:00;2026-04-13 01:30:00+02:00;0,1;\\x00ff\r\n\
    2;\"\";-0,00001;0;1999-12-31;1969-12-31 23:59:59;2000-01-01 00:00;-25e2;\r\n\
    3;;;;;;;;\r\n\
    9223372036854775807;\" a'\\\"\"中\t\n?\";100000000;T;3 Apr 2026;;;;abc\r\n";

const EXACT: &str = "id,code,adj_close,ok,day,stamp,moment,ratio,raw\n\
    1,007,1234.50000,true,2026-04-13,2026-04-13 10:00:00,2026-04-12T23:30:00Z,0.1,\\x00ff\n\
    2,\"\",-0.00001,false,1999-12-31,1969-12-31 23:59:59,2000-01-01T00:00:00Z,-2500,\n\
    3,,,,,,,,\n\
    9223372036854775807,\" a'\\\"\"中\t\n?\",100000000.00000,true,2026-04-03,,,,\\x616263\n";

/// [`EXACT`] as a database gives it. MySQL's BOOLEAN is a small number.
fn exported(kind: Kind) -> String {
    kind.pick(EXACT.into(), EXACT.into(), EXACT.replace("true", "1").replace("false", "0"))
}

fn export(source: &str) -> String {
    format!(
        "reader = {{ kind = 'sql', source = '{source}', sql = 'select * from t', key = 'id' }}\n\
         writer = {{ kind = 'csv', path = 'out/{source}.csv' }}"
    )
}

fn values_convert_by_declared_type_and_come_back_exactly(p: &Project) {
    p.sql(&typed_table(p.kind));
    chunk(p, "LOAD", LOAD);
    chunk(p, "EXPORT", &export("default"));
    p.serve();
    assert_eq!(p.run("empty", "EXPORT", ""), "COMPLETED");
    assert_eq!(p.read("out/default.csv"), EXACT[..=EXACT.find('\n').unwrap_or(0)]);
    for (round, input) in [TYPED, EXACT].into_iter().enumerate() {
        p.sql("DELETE FROM t");
        p.write("in.csv", input);
        assert_eq!(p.run(&format!("in{round}"), "LOAD", ""), "COMPLETED");
        assert_eq!(p.run(&format!("out{round}"), "EXPORT", ""), "COMPLETED");
        assert_eq!(p.read("out/default.csv"), exported(p.kind));
    }
    assert_eq!(counts(p, "in0"), "4 4 0 0 1");
    assert_eq!(p.count("t WHERE code IS NULL"), 1);
    assert_eq!(p.count("t WHERE day = '2026-04-13' AND adj_close = 1234.5 AND ok"), 1);
}

fn rows_cross_between_all_databases(p: &Project) {
    let sources = [Kind::MySql, Kind::Sqlite, Kind::MariaDb].map(Database::new);
    let named = |it: &Database| format!("{} = '{}'\n", it.kind.name(), it.url);
    p.settings(&format!("[sources]\n{}", sources.iter().map(named).collect::<String>()));
    p.sql(&typed_table(p.kind));
    p.write("in.csv", TYPED);
    define(p, "default", LOAD);
    let (map, mut from) = (p.map("m"), "default");
    map.step(from, from);
    for source in &sources {
        let to = source.kind.name();
        source.sql(&typed_table(source.kind));
        p.rowcall(&["migrate", "--source", to]).ok();
        let reader = format!(
            "reader = {{ kind = 'sql', source = '{from}', sql = 'select * from t', key = 'id' }}"
        );
        define(
            p,
            to,
            &format!("{reader}\nwriter = {{ kind = 'table', source = '{to}', table = 't' }}"),
        );
        map.step(to, to).after(from);
        from = to;
    }
    define(p, "EXPORT", &export(from));
    map.step("export", "EXPORT").after(from);
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    assert_eq!(p.read("out/mariadb.csv"), exported(Kind::MariaDb));
}

fn a_value_that_its_column_cannot_hold_is_a_bad_record(p: &Project) {
    p.sql("CREATE TABLE t (id SMALLINT PRIMARY KEY, code VARCHAR(3) NOT NULL, amount DECIMAL(5,2), day DATE, CHECK (code <> 'no'))");
    let bad = [
        ("2,abcd,,", "column 'code', value 'abcd': it has 4 characters"),
        ("3,a,1.005,", "column 'amount', value '1.005': it has 3 decimals"),
        ("4,a,1000,", "3 digits before the point"),
        ("5,a,n/a,", "not a number"),
        ("6,a,,2026-02-30", "no such day"),
        ("7,,,", "must have a value"),
        ("40000,a,,", "from -32768 to 32767"),
        ("9,a", "fields is 2, not 4"),
        ("1,dup,,", p.kind.pick("UNIQUE", "already exists", "Duplicate")),
        ("11,no,,", "onstraint"),
    ];
    let lines = bad.map(|(line, _)| line).join("\n");
    p.write("in.csv", format!("id,code,amount,day\n1,a,1.5,\n{lines}\n12,b,,\n"));
    chunk(p, "LOAD", &format!("skip_limit = '{{skips}}'\ncommit_every = 7\n{LOAD}"));
    p.serve();

    let message = failure(p, "e", "LOAD", "skips=9");
    assert_mentions(&message, &["in.csv, line 12", "skip_limit is 9"]);
    p.sql("INSERT INTO t (id, code) VALUES (13, 'c')");
    assert_eq!(p.order("e", "RESTART", "", "skips=10"), "OK");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 12 13".into(), "12 2 0 10 2".into()));

    assert_eq!(
        p.rowcall(&["skipped", "e", "--records"]).ok(),
        format!("id,code,amount,day\n{lines}\n")
    );
    let listed = p.rowcall(&["skipped", "e", "a", "--json"]).ok();
    for ((line, json), (_, cause)) in (3..).zip(listed.lines()).zip(bad) {
        assert_mentions(
            &json.replace("ONSTRAINT", "onstraint"),
            &[&format!("\"line\":{line},"), cause],
        );
    }
    assert_eq!(p.rowcall(&["skipped", "e", "b"]).ok(), "");
    p.rowcall(&["purge", "e"]).ok();
    assert_eq!(p.count("bt_skips") + p.count("bt_marks"), 0);
}

fn an_upsert_updates_by_its_key_alone(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(9) UNIQUE, note VARCHAR(9))");
    p.sql("INSERT INTO t VALUES (1, 'old', 'kept'), (2, 'taken', 'kept')");
    p.write("in.csv", "id,Full Name\n1,new\n3,first\n3,last\n4,taken\n");
    let writer = "kind = 'table', table = 't', mode = 'upsert', columns = { 'full name' = 'name' }";
    let reader = "reader = { kind = 'csv', path = 'in.csv' }";
    chunk(p, "UPSERT", &format!("skip_limit = 1\n{reader}\nwriter = {{ {writer} }}"));
    chunk(p, "NO_KEY", &format!("{reader}\nwriter = {{ {writer}, key = ['id', 'name'] }}"));
    p.serve();
    assert_eq!(p.run("e", "UPSERT", ""), "COMPLETED");
    assert_eq!(
        p.rows("SELECT * FROM t ORDER BY id"),
        ["1|new|kept", "2|taken|kept", "3|last|NULL"]
    );
    assert_eq!(p.rowcall(&["skipped", "e", "--records"]).ok(), "id,Full Name\n4,taken\n");
    assert_mentions(&failure(p, "f", "NO_KEY", "").to_lowercase(), &["unique"]);
}

fn a_statement_runs_for_each_record(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, balance DECIMAL(9,2), CHECK (balance >= 0))");
    p.sql("CREATE TABLE postings (id INTEGER, note VARCHAR(40), day DATE)");
    p.sql("INSERT INTO t VALUES (1, 10), (2, 10)");
    p.write("in.csv", "id,amount,note\n1,-2.25,'); DROP TABLE t; --\n2,11,overdrawn\n2,1.75,\\\n");
    chunk(
        p,
        "POST",
        "skip_limit = 1\nreader = { kind = 'csv', path = 'in.csv' }\n\
         writer = { kind = 'sql', sql = '''insert into postings values (:id, :note, :day);\n\
         update t set balance = balance-:amount where id = :id''' }",
    );
    p.serve();
    assert_eq!(p.run("e", "POST", "day=2026-04-13"), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), ["1|12.25", "2|8.25"]);
    let postings = ["1|'); DROP TABLE t; --|2026-04-13", "2|\\|2026-04-13"];
    assert_eq!(p.rows("SELECT * FROM postings ORDER BY id"), postings);
}

fn json_lines_may_leave_fields_out(p: &Project) {
    let id = p.kind.pick("INTEGER", "INTEGER", "INTEGER AUTO_INCREMENT");
    p.sql(&format!(
        "CREATE TABLE t (id {id} PRIMARY KEY, name VARCHAR(30), state VARCHAR(9) DEFAULT 'new')"
    ));
    let lines = [
        r#"{"id": 0, "name": 0.10000000000000000001, "state": null}"#,
        r#"{"state": "old", "id": "2"}"#,
        r#"{"ID": 3, "name": [1, {"a": true}]}"#,
        r#"{"id": 4, "other": 1}"#,
        r#"{"id": 5, "id": 6}"#,
    ];
    p.write("in.csv", lines.join("\n"));
    chunk(p, "LOAD", &format!("skip_limit = 2\n{}", LOAD.replace("'csv'", "'jsonl'")));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    let rows = ["0|0.10000000000000000001|NULL", "2|NULL|old", r#"3|[1, {"a": true}]|new"#];
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), rows);
}

fn a_key_that_is_not_unique_is_refused(p: &Project) {
    let ignoring_case = p.kind.pick("COLLATE NOCASE", "", "");
    p.sql(&format!(
        "CREATE TABLE t (id INTEGER, maybe INTEGER, alike {})",
        p.kind.pick("TEXT", "NUMERIC", "CHAR(1)").to_owned() + " " + ignoring_case
    ));
    // Keys that differ as text, and are equal to the database.
    let [a, b, other_b, c] =
        p.kind.pick(["a", "b", "B", "c"], ["1", "2", "2.0", "3"], ["a", "b", "B", "c"]);
    p.sql(&format!(
        "INSERT INTO t VALUES (1, 1, '{a}'), (2, 2, '{b}'), (2, 3, '{other_b}'), (3, NULL, '{c}')"
    ));
    let keys =
        [("id", "is '2' in several rows"), ("maybe", "is NULL"), ("alike", "in several rows")];
    for (key, _) in keys {
        let reader = format!("kind = 'sql', sql = 'select * from t', key = '{key}', page_size = 1");
        chunk(
            p,
            key,
            &format!("reader = {{ {reader} }}\nwriter = {{ kind = 'csv', path = 'out.csv' }}"),
        );
    }
    p.serve();
    for (key, fault) in keys {
        assert_mentions(&failure(p, key, key, ""), &[&format!("key '{key}'"), fault]);
    }
    assert!(!p.path("out.csv").exists());
}

fn a_query_is_paged_by_a_key_of_several_columns(p: &Project) {
    p.settings(&format!("[sources]\none = {{ url = '{}', max_connections = 1 }}", p.url));
    p.sql("CREATE TABLE s (day DATE, id INTEGER); CREATE TABLE t (day DATE, id INTEGER)");
    let rows: Vec<_> =
        (0..20).map(|it| format!("('2026-01-0{}', {})", 1 + it % 4, 12 - it / 4)).collect();
    p.sql(&format!("INSERT INTO s VALUES {}", rows.join(", ")));
    chunk(
        p,
        "COPY",
        "commit_every = 3\nwriter = { kind = 'table', source = 'one', table = 't' }\n\
         [tasks.COPY.reader]\nkind = 'sql'\nsource = 'one'\nkey = ['day', 'id']\npage_size = 2\n\
         sql = 'select day, id from s where day > :since; -- not the first day'",
    );
    p.serve();
    assert_eq!(p.run("e", "COPY", "since=2026-01-01"), "COMPLETED");
    let expected = p.rows("SELECT * FROM s WHERE day > '2026-01-01' ORDER BY 1, 2");
    assert_eq!((p.rows("SELECT * FROM t ORDER BY 1, 2"), expected.len()), (expected, 15));
}

fn other_types_views_and_deferred_constraints_work(p: &Project) {
    p.sql(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN cents AS NUMERIC(4,2);
         CREATE TABLE parents (id INTEGER PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3);
         CREATE TABLE t (id INTEGER REFERENCES parents INITIALLY DEFERRED, m mood, tags VARCHAR(2)[], c cents, note TEXT);
         CREATE VIEW \"V\" AS SELECT * FROM t",
    );
    p.write("in.csv", "id,m,tags,c,note\n1,ok,\"{a,b}\",1.5,\"\\N\t\r\n\"\n2,sad,,,\n3,,{abc},,\n3,,,1.005,\n4,,,,\n");
    chunk(p, "TABLE", &format!("skip_limit = 4\n{LOAD}"));
    chunk(p, "VIEW", &format!("skip_limit = 4\n{}", LOAD.replace("'t'", "'public.V'")));
    p.serve();
    for map in ["TABLE", "VIEW"] {
        assert_eq!(p.run(map, map, ""), "COMPLETED");
        assert_eq!(p.rows("DELETE FROM t RETURNING *"), ["1|ok|{a,b}|1.50|\\N\t\r\n"]);
    }
}

fn a_table_without_transactions_is_refused(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER) ENGINE = MyISAM");
    p.write("in.csv", ids(1));
    chunk(p, "LOAD", LOAD);
    chunk(
        p,
        "SQL",
        &LOAD.replace("'table', table = 't'", "'sql', sql = 'insert into t values (:id)'"),
    );
    p.serve();
    for map in ["LOAD", "SQL"] {
        assert_mentions(&failure(p, map, map, ""), &["MyISAM", "checkpoint"]);
    }
    assert_eq!(p.count("t"), 0);
}

fn faults_name_their_place_and_mend(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, day DATE, amount DECIMAL(9,3))");
    chunk(p, "LOAD", &format!("skip_limit = 99\n{}", LOAD.replace("in.csv", "{file}")));
    p.serve();
    let cases: [(&[u8], &[&str]); 5] = [
        (
            b"id,day\n1,03/04/2026\n",
            &["in.csv, line 2: column 'day', value '03/04/2026'", "date_order"],
        ),
        (
            b"id,amount\n1,\"1,234\"\n",
            &["in.csv, line 2: column 'amount', value '1,234'", "decimal ="],
        ),
        (b"id;amount\n1;1.234\n", &["value '1.234'", "decimal ="]),
        (
            b"id,amuont\n",
            &["in.csv", "'amuont' matches no column", "did you mean 'amount'", "\"drop\""],
        ),
        (b"id\n1\n\xd6\xd0\n", &["in.csv, line 3", "encoding ="]),
    ];
    for (number, (text, parts)) in cases.into_iter().enumerate() {
        p.write("in.csv", text);
        assert_mentions(&failure(p, &number.to_string(), "LOAD", "file=in.csv"), parts);
    }
    assert_mentions(&failure(p, "missing", "LOAD", "file=no.csv"), &["no.csv cannot be read"]);
    assert_mentions(&failure(p, "outside", "LOAD", "file=../in.csv"), &["outside", "root"]);
    assert_eq!(p.count("t"), 0);
}

fn processors_shape_and_filter_records(p: &Project) {
    p.write("in/b.csv", b"Id,Sum,Name,Junk\n3,\"1,234\",\xd6\xd0,x\n4,9,d,x\n");
    p.write("in/a.csv", "Id,Sum,Name,Junk\n1,\"10,5\",a,x\n2,20,skip me,x\n");
    chunk(
        p,
        "SHAPE",
        r#"reader = { kind = "csv", path = "in/*.csv", encoding = "GBK", decimal = "," }
        processors = [
          { kind = "drop", fields = "junk" },
          { kind = "rename", fields = { sum = "amount" } },
          { kind = "filter", keep = "amount < {most}" },
          { kind = "filter", keep = "id != 4" },
          { kind = "convert", fields = { id = "integer", amount = "decimal(6,3)" } },
          { kind = "set", fields = { day = "{day}", final = true } },
          { kind = "select", fields = ["id", "name", "amount", "day", "final"] },
        ]
        writer = { kind = "jsonl", path = "out.jsonl" }"#,
    );
    p.serve();
    assert_eq!(p.run("e", "SHAPE", "most=11,day=today"), "COMPLETED");
    let lines = [
        r#"{"id":1,"name":"a","amount":10.500,"day":"today","final":true}"#,
        r#"{"id":3,"name":"中","amount":1.234,"day":"today","final":true}"#,
    ];
    assert_eq!(p.read("out.jsonl").lines().collect::<Vec<_>>(), lines);
    assert_eq!(counts(p, "e"), "4 2 2 0 1");
}

fn a_faulty_program_fails_its_task(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(3));
    let cases = [
        ("echo last words >&2", "ended before it had answered"),
        ("echo debugging; cat", "answered 'debugging'"),
        ("read -r a; printf '%s\\n%s\\n' \"$a\" \"$a\"; cat", "too many lines"),
        ("cat >/dev/null", "must flush"),
        ("while read -r a; do echo '\"I object\"'; done", "line 2: I object"),
    ];
    for (number, (script, fault)) in cases.into_iter().enumerate() {
        p.write(&format!("{number}.sh"), script);
        let timeout = if fault == "must flush" { "100ms" } else { "5m" };
        let program =
            format!("kind = 'program', run = ['sh', '{number}.sh'], timeout = '{timeout}'");
        chunk(p, &number.to_string(), &format!("processors = [{{ {program} }}]\n{LOAD}"));
    }
    p.serve();
    for (number, (_, fault)) in cases.into_iter().enumerate() {
        assert_mentions(&failure(p, &number.to_string(), &number.to_string(), ""), &[fault]);
    }
    assert_mentions(&p.rowcall(&["logs", "0"]).ok(), &["last words"]);
    assert_eq!(p.count("t"), 0);
}

fn faulty_definitions_are_listed(p: &Project) {
    let cases = [
        (LOAD.replace("'csv'", "'cvs'"), "did you mean 'csv'"),
        (LOAD.replace("path", "paht"), "did you mean 'path'"),
        (LOAD.replace("path", "encoding = 'gkb', path"), "'gkb' is no known encoding"),
        (LOAD.replace("path", "fields = ['a'], path"), "header = true or false"),
        (
            LOAD.replace("'table', table = 't'", "'sql', sql = 'truncate t'"),
            "ahead of the checkpoint",
        ),
        (LOAD.replace("'table', table", "'rust', name"), "registers no writer 't'"),
        (format!("commit_every = 0\n{LOAD}"), "commit_every must be a whole number from 1"),
        (format!("processors = [{{ kind = 'filter', keep = 'a =' }}]\n{LOAD}"), "expected"),
        (
            format!("partitions = 2\n{}", LOAD.replace("'table', table", "'csv', path")),
            "{partition}",
        ),
    ];
    for (number, (keys, _)) in cases.iter().enumerate() {
        define(p, &number.to_string(), keys);
    }
    let faults = p.rowcall(&["check"]).exits(1);
    for (number, (_, cause)) in cases.iter().enumerate() {
        let fault = faults.lines().find(|line| line.contains(&format!("task '{number}'")));
        assert_mentions(fault.unwrap_or(&faults), &["taskdefine.toml:", cause]);
    }
}
