//! Chunk steps: the processors `compute`, `filter`, `validate` and `lookup`.

use rowcall_testkit::{Database, Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, counts, define, failure, ids, ids_in};
use crate::job_support::Jobs;

on_every_database!(
    a_fee_is_looked_up_computed_and_checked,
    a_lookup_finds_the_same_rows_in_a_table_of_any_size,
    a_repeated_lookup_key_fails_the_task,
    a_lookup_tells_fractions_of_a_second_apart,
);
on_databases!([sqlite]:
    check_finds_the_faults_of_expressions,
    a_doubt_in_a_computed_column_commits_nothing,
    computed_text_is_not_read_in_the_inputs_notation,
    a_lookup_queries_another_source,
    a_job_looks_up_and_computes,
    a_large_lookup_in_sqlite_finds_its_rows_or_fails,
);
on_databases!([postgres]: a_lookup_takes_any_spelling_of_a_key, a_lookup_has_the_zone_of_its_source);

fn a_fee_is_looked_up_computed_and_checked(p: &Project) {
    p.sql("CREATE TABLE tariffs (account INTEGER, rate DECIMAL(6,4), bank VARCHAR(9))");
    p.sql("INSERT INTO tariffs VALUES (1, 0.0125, 'a'), (2, 0.5, 'a'), (2, 0.9, 'b')");
    p.sql("CREATE TABLE t (id INTEGER, fee DECIMAL(12,2), side CHAR(1), due DATE)");
    let lines = [
        "id;account;amount;parts;iban;day",
        "1;001;1.234,00;1;DE89370400440532;30.04.2026",
        "2;2;-0,05;1;DE89370400440532;01.05.2026",
        "3;2;0,00;1;DE89370400440532;01.05.2026",
        "4;9;5,00;1;DE89370400440532;01.05.2026",
        "5;2;5,00;0;DE89370400440532;01.05.2026",
        "6;2;5,00;1;DE89;01.05.2026",
        "7;2;12.500;3;DE89370400440532;31.12.2026",
    ];
    p.write("in.csv", lines.join("\n"));
    let keys = r#"skip_limit = 3
        commit_every = 2
        reader = { kind = "csv", path = "in.csv", decimal = ",", date_order = "dmy" }
        processors = [
          { kind = "lookup", sql = "select account, rate from tariffs where bank = :bank", on = ["account"] },
          { kind = "compute", fields = { fee = "round(abs(amount) * rate / parts, 2)", side = "case when amount < 0 then 'D' else 'C' end", due = "day::date + {days}" } },
          { kind = "filter", keep = "fee > 0 and side in ('C', 'D')" },
          { kind = "validate", rule = "length(iban) between 15 and {longest}" },
          { kind = "select", fields = ["id", "fee", "side", "due"] },
        ]
        writer = { kind = "table", table = "t" }"#;
    chunk(p, "FEES", keys);
    p.serve();
    assert_eq!(p.run("e", "FEES", "bank=a,days=1,longest=34"), "COMPLETED");
    assert_eq!(counts(p, "e"), "7 3 1 3 4");
    for row in [
        "id = 1 AND fee = 15.43 AND side = 'C' AND due = '2026-05-01'",
        "id = 2 AND fee = 0.03 AND side = 'D' AND due = '2026-05-02'",
        "id = 7 AND fee = 2083.33 AND due = '2027-01-01'",
    ] {
        assert_eq!(p.count(&format!("t WHERE {row}")), 1, "{row}");
    }
    let causes =
        ["no row with account = '9'", "computing 'fee': division by zero", "iban is 'DE89'"];
    assert_mentions(&p.rowcall(&["skipped", "e"]).ok(), &causes);
}

/// Adds more rows to `rates` than a lookup holds in memory. No record has their keys.
fn enlarge(p: &Project) {
    let numbers: Vec<_> = (0..320).map(|it| format!("({it})")).collect();
    p.sql(&format!(
        "CREATE TABLE n (n INTEGER); INSERT INTO n VALUES {};
         INSERT INTO rates SELECT 1000 + a.n * 320 + b.n, 'other', 0 FROM n a, n b",
        numbers.join(",")
    ));
}

fn looking_up(sql: &str, keys: &str) -> String {
    format!("processors = [{{ kind = 'lookup', sql = '{sql}', {keys} }}]")
}

fn a_lookup_finds_the_same_rows_in_a_table_of_any_size(p: &Project) {
    p.sql("CREATE TABLE rates (account INTEGER, code VARCHAR(9), rate INTEGER)");
    p.sql("INSERT INTO rates VALUES (1, 'ab', 10), (2, 'AB', 20), (3, 'it''s', 30), (NULL, NULL, 40), (NULL, NULL, 50)");
    p.sql("CREATE TABLE t (id INTEGER, account VARCHAR(20), code VARCHAR(20), rate INTEGER)");
    let records = "1,1,ab\n2,02,ab\n3,3.0,it's\n4,,\n5,n/a,much too long\n6,99999999999,x\n7,1,ab";
    p.write("in.csv", format!("id,account,code\n{records}\n"));
    let cases = [
        ("ONE", "select account, rate from rates", "'account'", "", "10 20 30 0 0 0 10"),
        (
            "TWO",
            "select * from rates",
            "['account', 'code']",
            "commit_every = 2",
            "10 0 30 0 0 0 10",
        ),
        (
            "ATOMIC",
            "select * from rates",
            "['code', 'account']",
            "atomic = true\ncommit_every = 2",
            "10 0 30 0 0 0 10",
        ),
        ("UNTYPED", "select account + 0 as account, rate from rates", "'account'", "", ""),
    ];
    for (name, sql, on, more, _) in cases {
        let lookup = looking_up(sql, &format!("on = {on}, missing = 'null'"));
        chunk(p, name, &format!("{more}\n{lookup}\n{LOAD}"));
    }
    p.serve();
    let rates = |size: &str| {
        cases.map(|(name, .., right)| {
            p.sql("DELETE FROM t");
            assert_eq!(p.run(&format!("{size}{name}"), name, ""), "COMPLETED");
            let found = p.rows("SELECT coalesce(rate, 0) FROM t ORDER BY id").join(" ");
            assert!(found.starts_with("10 ") && found.starts_with(right), "{size} {name}: {found}");
            found
        })
    };
    let small = rates("small");
    enlarge(p);
    assert_eq!(rates("large"), small);
}

fn a_repeated_lookup_key_fails_the_task(p: &Project) {
    p.sql("CREATE TABLE rates (id INTEGER, code VARCHAR(9), rate INTEGER)");
    p.sql("INSERT INTO rates VALUES (1, 'a', 1), (2, 'b', 2), (2, 'c', 3)");
    p.sql("CREATE TABLE t (id INTEGER, rate INTEGER)");
    p.write("in.csv", ids(2));
    let lookup = looking_up("select id, rate from rates", "on = 'id'");
    chunk(p, "LOOK", &format!("skip_limit = 9\n{lookup}\n{LOAD}"));
    p.serve();
    assert_mentions(&failure(p, "small", "LOOK", ""), &["several rows with id = '2'"]);
    enlarge(p);
    assert_mentions(&failure(p, "large", "LOOK", ""), &["several rows with id = '2'"]);
    assert_eq!(p.count("t"), 0);
}

fn a_lookup_takes_any_spelling_of_a_key(p: &Project) {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    p.sql(&format!(
        "CREATE TYPE mood AS ENUM ('ok');
         CREATE TABLE k (u UUID, c CHAR(5), d DATE, n NUMERIC, m mood, rate INTEGER);
         INSERT INTO k VALUES ('{uuid}', 'ab', '2026-04-13', 1.50, 'ok', 7)"
    ));
    let rest = "ab,13.04.2026,1.5";
    p.write(
        "in.csv",
        format!(
            "u,c,d,n,m\n{},{rest},ok\nnone,{rest},ok\n{uuid},{rest},sad\n",
            uuid.to_uppercase()
        ),
    );
    let lookup = looking_up("select * from k", "on = ['u', 'c', 'd', 'n', 'm'], missing = 'null'");
    let lookup = lookup.replace("}]", "}, { kind = 'select', fields = ['m', 'rate'] }]");
    let parts =
        "reader = { kind = 'csv', path = 'in.csv' }\nwriter = { kind = 'csv', path = 'out' }";
    chunk(p, "LOOK", &format!("{lookup}\n{parts}"));
    p.serve();
    for size in ["small", "large"] {
        assert_eq!(p.run(size, "LOOK", ""), "COMPLETED");
        assert_eq!(p.read("out").lines().collect::<Vec<_>>(), ["m,rate", "ok,7", "ok,", "sad,"]);
        p.sql("INSERT INTO k (n) SELECT generate_series(1, 100001)");
    }
}

fn a_lookup_tells_fractions_of_a_second_apart(p: &Project) {
    let moment = p.kind.pick("DATETIME", "TIMESTAMP", "DATETIME(3)");
    p.sql(&format!(
        "CREATE TABLE rates (at {moment}, rate INTEGER); CREATE TABLE t (at {moment}, rate INTEGER);
         INSERT INTO rates VALUES ('2026-04-13 10:00:00', 1), ('2026-04-13 10:00:00.25', 2)"
    ));
    p.write("in.csv", "at\n2026-04-13 10:00:00.250\n");
    chunk(p, "LOOK", &format!("{}\n{LOAD}", looking_up("select * from rates", "on = 'at'")));
    p.serve();
    assert_eq!(p.run("e", "LOOK", ""), "COMPLETED");
    assert_eq!(p.text("SELECT rate FROM t"), "2");
}

fn a_lookup_has_the_zone_of_its_source(p: &Project) {
    p.settings(&format!("sources.crm = {{ url = '{}', timezone = 'Asia/Shanghai' }}", p.url));
    p.sql(
        "CREATE TABLE rates (at TIMESTAMPTZ, rate INTEGER); CREATE TABLE t (at TEXT, rate INTEGER);
         INSERT INTO rates VALUES ('2026-04-13 10:00+00', 1), ('2026-04-13 10:00+08', 2)",
    );
    p.write("in.csv", "at\n2026-04-13 10:00\n");
    let lookup = looking_up("select * from rates", "source = 'crm', on = 'at'");
    chunk(p, "LOOK", &format!("{lookup}\n{LOAD}"));
    p.serve();
    assert_eq!(p.run("e", "LOOK", ""), "COMPLETED");
    assert_eq!(p.text("SELECT rate FROM t"), "2");
}

fn a_large_lookup_in_sqlite_finds_its_rows_or_fails(p: &Project) {
    p.sql("CREATE TABLE rates (id, code CHAR(6), rate); CREATE TABLE t (id, code, rate)");
    p.sql("INSERT INTO rates VALUES (1, 'ab    ', 10), ('2', 'cd    ', 20)");
    enlarge(p);
    p.sql("UPDATE rates SET code = id WHERE rate = 0");
    p.write("in.csv", "id,code\n1,ab\n2,cd\n");
    for (name, columns, on) in [
        ("UNTYPED", "id", "id"),
        ("PADDED", "code", "code"),
        ("TRIMMED", "rtrim(code) as code", "code"),
    ] {
        let sql = format!("select {columns}, rate from rates");
        let lookup = looking_up(&sql, &format!("on = '{on}', missing = 'null'"));
        chunk(p, name, &format!("{lookup}\n{LOAD}"));
    }
    p.serve();
    assert_mentions(&failure(p, "padded", "PADDED", ""), &["SQLite does not find", "rtrim"]);
    for name in ["UNTYPED", "TRIMMED"] {
        assert_eq!(p.run(name, name, ""), "COMPLETED");
    }
    assert_eq!(p.rows("SELECT rate FROM t"), ["10", "20", "10", "20"]);
}

fn a_lookup_queries_another_source(p: &Project) {
    let crm = Database::new(Kind::Sqlite);
    crm.sql("CREATE TABLE names (id INTEGER, name TEXT); INSERT INTO names VALUES (1, 'Ann')");
    p.settings(&format!("[sources]\ncrm = '{}'", crm.url));
    p.sql("CREATE TABLE t (id INTEGER, name TEXT)");
    p.write("in.csv", ids(1));
    for (name, sql) in
        [("LOOK", "select * from names"), ("CLASH", "select id as name, 1 as id from names")]
    {
        let on = if name == "LOOK" { "id" } else { "name" };
        let lookup = looking_up(sql, &format!("source = 'crm', on = '{on}'"));
        chunk(p, name, &format!("atomic = true\n{lookup}\n{LOAD}"));
    }
    p.serve();
    assert_mentions(&failure(p, "clash", "CLASH", ""), &["'id' is a field already"]);
    assert_eq!(p.run("e", "LOOK", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t"), ["1|Ann"]);
}

fn a_job_looks_up_and_computes(p: &Project) {
    p.sql("CREATE TABLE t (id INT); CREATE TABLE rates (id INT, rate INT)");
    p.sql("INSERT INTO rates VALUES (1, 10), (3, 30), (4, 0)");
    p.write("in.csv", ids(4));
    p.tasks(
        "[readers.in]\nkind = 'csv'\npath = 'in.csv'\n[writers.out]\nkind = 'table'\ntable = 't'\n\
         [[processors.fees]]\nkind = 'lookup'\nsql = 'select * from rates'\non = 'id'\n\
         [[processors.fees]]\nkind = 'validate'\nrule = 'rate > 0'\n\
         [[processors.fees]]\nkind = 'compute'\nfields = { id = 'id * rate + {base}' }\n\
         [[processors.fees]]\nkind = 'drop'\nfields = 'rate'",
    );
    let body = r#"<step id="a"><chunk item-count="2"><reader ref="in"/>
        <processor ref="fees">{{base=100}}</processor><writer ref="out"/>
        <skippable-exception-classes><include class="rowcall.BadRecord"/></skippable-exception-classes></chunk></step>"#;
    Jobs::new(p).run(body, "").is("COMPLETED");
    assert_eq!(ids_in(p, "t"), "110 190");
}

fn check_finds_the_faults_of_expressions(p: &Project) {
    let cases = [
        ("'compute', fields = { fee = 'roudn(a)' }", "did you mean 'round'"),
        ("'compute', fields = { fee = 'a *' }", "computing 'fee': 'a *': expected an expression"),
        ("'filter', keep = 'code = 007'", "write text as '007'"),
        ("'filter', keep = \"name like 'A%'\"", "write * for any text"),
        ("'validate', rule = 'length(a)'", "is no condition"),
        ("'validate', rule = 'sum(a) > 0'", "many records"),
        ("'lookup', sql = 'delete from t', on = 'a'", "one query"),
        ("'lookup', sql = 'select 1', on = 'a', source = 'none'", "'none'"),
    ];
    for (number, (keys, _)) in cases.iter().enumerate() {
        define(p, &number.to_string(), &format!("processors = [{{ kind = {keys} }}]\n{LOAD}"));
    }
    let faults = p.rowcall(&["check"]).exits(1);
    for (number, (_, cause)) in cases.iter().enumerate() {
        let fault = faults.lines().find(|line| line.contains(&format!("task '{number}'")));
        assert_mentions(fault.unwrap_or_default(), &["taskdefine.toml:", cause]);
    }
}

fn a_doubt_in_a_computed_column_commits_nothing(p: &Project) {
    p.sql("CREATE TABLE t (a DECIMAL(12,3), b TEXT)");
    let cases = [
        ("b = 'a * 2', a = '0'", "950\n12.500\n1.234.567", "decimal ="),
        ("a = 'coalesce(a, 0)'", "950\n12.500\n1.234.567", "decimal ="),
        // Text from either of two fields is in doubt only from its own row on.
        ("a = 'coalesce(a, b)'", "12.500\n950\n1.234.567", "decimal ="),
        ("b = 'a::date', a = '0'", "13/04/2026\n14/04/2026\n03/05/2026", "date_order"),
        ("b = 'upper(b)'", "950\n951\n\"1,234\"", "decimal ="),
    ];
    for (number, (fields, ..)) in cases.iter().enumerate() {
        let compute = format!("processors = [{{ kind = 'compute', fields = {{ {fields} }} }}]");
        chunk(
            p,
            &number.to_string(),
            &format!("commit_every = 1\nskip_limit = 9\n{compute}\n{LOAD}"),
        );
    }
    p.serve();
    for (number, (fields, values, cause)) in cases.iter().enumerate() {
        p.write("in.csv", format!("b,a\nx,{}\n", values.replace('\n', "\nx,")));
        assert_mentions(&failure(p, &number.to_string(), &number.to_string(), ""), &[*cause]);
        assert_eq!(p.count("t"), 0, "{fields}");
    }
}

fn computed_text_is_not_read_in_the_inputs_notation(p: &Project) {
    p.sql("CREATE TABLE t (a DECIMAL(12,3), b DECIMAL(12,3))");
    p.write("in.csv", "a;b\n1.500;1,500\n");
    let parts = LOAD.replace("path", "decimal = ',', path");
    for (name, fields) in [
        ("RIGHT", "a = \"nullif(a, 'n/a')\", b = \"'2.500'\""),
        ("DOUBT", "b = \"replace(b, ',', '.')\""),
    ] {
        chunk(
            p,
            name,
            &format!("processors = [{{ kind = 'compute', fields = {{ {fields} }} }}]\n{parts}"),
        );
    }
    p.serve();
    assert_mentions(&failure(p, "doubt", "DOUBT", ""), &["decimals or thousands", "parse_number"]);
    assert_eq!(p.run("right", "RIGHT", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE a = 1500 AND b = 2.5"), 1);
}
