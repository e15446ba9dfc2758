//! Chunk steps: what could end COMPLETED with wrong data gives the right data, or fails.

use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, define, failure, ids, ids_in};

on_every_database!(
    an_upsert_may_leave_required_columns_out,
    a_row_may_refer_to_a_later_one_beside_a_bad_one,
    a_reader_ends_though_it_sees_what_is_written,
    the_tasks_of_a_split_share_no_file,
    a_number_finds_only_its_own_text,
    a_missing_key_is_the_default_and_a_null_is_not,
    a_parameter_is_a_number_beside_one,
);
on_databases!([sqlite]:
    a_readers_notation_is_for_its_input_alone,
    a_statement_is_given_nothing_that_it_may_misread,
    a_misspelt_name_is_no_null,
    a_program_must_end_well,
    a_stray_line_shifts_no_answer,
    decimal_commas_are_seen_before_a_doubtful_point_commits,
    skipped_records_load_again_as_their_file_did,
    gzipped_files_are_written_and_read,
);
on_databases!([postgres]: no_type_of_postgres_rounds, a_composite_type_that_may_round_is_refused);
on_databases!([mariadb, mysql]: no_type_of_mysql_rounds);

const TABLE: &str = "writer = { kind = 'table', table = 't' }";

fn export(key: &str) -> String {
    format!(
        "reader = {{ kind = 'sql', sql = 'select * from t', key = '{key}', page_size = 1 }}\n\
         writer = {{ kind = 'csv', path = 'out.csv', header = false }}"
    )
}

fn skipped_lines(p: &Project) -> String {
    p.rows("SELECT line FROM bt_skips ORDER BY line").join(" ")
}

fn an_upsert_may_leave_required_columns_out(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(9), note VARCHAR(9) NOT NULL)");
    p.sql("INSERT INTO t VALUES (1, 'old', 'one'), (3, 'old', 'three')");
    p.write("in.csv", "id,name\n1,new\n2,lacking\n3,newer\n");
    chunk(p, "LOAD", &format!("skip_limit = 1\n{}", LOAD.replace("'t'", "'t', mode = 'upsert'")));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t ORDER BY id"), ["1|new|one", "3|newer|three"]);
    assert_eq!(skipped_lines(p), "3");
}

fn a_row_may_refer_to_a_later_one_beside_a_bad_one(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, parent INTEGER, amount INTEGER, \
         CHECK (amount > 0), FOREIGN KEY (parent) REFERENCES t (id))",
    );
    p.write("in.csv", "id,parent,amount\n1,4,1\n2,9,1\n3,,-1\n4,6,1\n5,3,1\n6,,1\n");
    chunk(p, "LOAD", &format!("skip_limit = {}\n{LOAD}", p.kind.pick(3, 3, 5)));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    // MySQL checks each row as it comes.
    assert_eq!(ids_in(p, "t"), p.kind.pick("1 4 6", "1 4 6", "6"));
    assert_eq!(skipped_lines(p), p.kind.pick("3 4 6", "3 4 6", "2 3 4 5 6"));
}

fn a_reader_ends_though_it_sees_what_is_written(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3), (4), (5), (6)");
    chunk(
        p,
        "COPY",
        "commit_every = 1\nwriter = { kind = 'sql', sql = 'insert into t values (:id + 6)' }\n\
         reader = { kind = 'sql', sql = 'select id from t', key = 'id', page_size = 1 }",
    );
    p.serve();
    assert_eq!((p.run("e", "COPY", ""), p.count("t")), ("COMPLETED".into(), 12));
}

fn the_tasks_of_a_split_share_no_file(p: &Project) {
    p.write("in.csv", ids(2));
    define(p, "COPY", &LOAD.replace("'table', table = 't'", "'csv', path = 'out/{file}'"));
    p.map("flat").step("a", "COPY").splitby("n");
    p.map("own").step("a", "COPY").splitby("file");
    p.map("inner").step("a", "COPY");
    p.map("nested").submap("b", "inner").splitby("n");
    p.serve();
    for map in ["flat", "nested"] {
        assert_mentions(&failure(p, map, map, "n=1;2,file=same"), &["writes out/same too"]);
    }
    assert_eq!(p.run("own", "own", "file=same;other"), "COMPLETED");
    p.obey("own", "RESTART", "a");
    assert_eq!(p.ended("own"), "COMPLETED");
}

fn a_missing_key_is_the_default_and_a_null_is_not(p: &Project) {
    let id =
        p.kind.pick("INTEGER", "INTEGER GENERATED ALWAYS AS IDENTITY", "INTEGER AUTO_INCREMENT");
    p.sql(&format!(
        "CREATE TABLE t (id {id} PRIMARY KEY, n INTEGER, note VARCHAR(9) DEFAULT 'usual')"
    ));
    let lines = [
        r#"{"id":-1,"n":1,"note":"DEFAULT"}"#,
        r#"{"id":-2,"n":2}"#,
        r#"{"id":-3,"n":3,"note":null}"#,
    ];
    p.write("in.csv", lines.join("\n") + "\n{\"n\":4}");
    chunk(p, "LOAD", &LOAD.replace("'csv'", "'jsonl'"));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT note FROM t ORDER BY n"), ["DEFAULT", "usual", "NULL", "usual"]);
    assert_eq!(p.count(&format!("t WHERE id = {}", p.kind.pick(0, 1, 1))), 1);
}

fn a_parameter_is_a_number_beside_one(p: &Project) {
    p.sql("CREATE TABLE t (a INTEGER, b INTEGER); INSERT INTO t VALUES (5, 1), (1, 1)");
    let sql = "select sum(a) as total from t where a - t.b >= :one and a * 2 = :ten \
               having count(*) = :one and :one < sum(a)";
    p.tasks(&format!("[tasks.Q]\nkind = 'sql'\nsql = '{sql}'"));
    p.map("m").step("a", "Q");
    p.serve();
    assert_eq!(p.run("e", "m", "one=1,ten=10"), "COMPLETED");
    assert_eq!(p.event("e", "outputs").replace(' ', ""), r#"{"total":"5"}"#);
}

fn a_number_finds_only_its_own_text(p: &Project) {
    p.sql("CREATE TABLE t (code VARCHAR(9), id BIGINT, n INTEGER)");
    p.sql("INSERT INTO t VALUES ('007', 1, 0), ('7', 9007199254740992, 0), ('7', 9007199254740993, 0)");
    p.write("in", r#"{"code":7,"id":9007199254740993}"#);
    let sql = "update t set n = n + 1 where code = :code; update t set n = n + 10 where :code = t.code; \
               update t set n = n + 100 where code in (:code, :code) and id = :id";
    chunk(
        p,
        "SET",
        &format!(
            "reader = {{ kind = 'jsonl', path = 'in' }}\nwriter = {{ kind = 'sql', sql = '{sql}' }}"
        ),
    );
    p.serve();
    assert_eq!(p.run("e", "SET", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT n FROM t ORDER BY id"), ["0", "11", "111"]);
}

fn decimal_commas_are_seen_before_a_doubtful_point_commits(p: &Project) {
    p.sql("CREATE TABLE t (note TEXT, amount DECIMAL(9,3))");
    let head = format!("note\tamount\nx\t1.234\n{}", "y\t7\n".repeat(300));
    chunk(p, "WHOLE", &format!("commit_every = 5\n{LOAD}"));
    define(p, "PARTS", &format!("partitions = 2\n{LOAD}"));
    let map = p.map("PARTS");
    map.step("cut", "PARTS.cut");
    map.step("a", "PARTS").after("cut").splitby("partition");
    p.serve();
    p.write("in.csv", format!("{head}z\t12,50\n"));
    for map in ["WHOLE", "PARTS"] {
        assert_mentions(&failure(p, map, map, ""), &["line 303", "'12,50'", "thousands"]);
        assert_eq!(p.count("t WHERE note = 'x'"), 0);
    }
    p.write("in.csv", format!("{head}12,50\t1\n"));
    assert_eq!(p.run("e", "WHOLE", ""), "COMPLETED");
}

fn a_stray_line_shifts_no_answer(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(3));
    // It is one answer behind from the second record on, and never has a line too many waiting.
    p.write(
        "late.sh",
        r#"read -r a; echo "$a"; while read -r b; do echo "$a"; a=$b; done; echo "$a""#,
    );
    p.write("fresh.sh", r#"while read -r a; do echo '{"id":9}'; done"#);
    for name in ["late", "fresh"] {
        let program = format!("{{ kind = 'program', run = ['sh', '{name}.sh'] }}");
        chunk(p, name, &format!("commit_every = 1\nprocessors = [{program}]\n{LOAD}"));
    }
    p.serve();
    assert_mentions(&failure(p, "a", "late", ""), &["line 3", "too many lines"]);
    assert_mentions(&failure(p, "b", "fresh", ""), &["'_rowcall'", "must copy"]);
    assert_eq!(ids_in(p, "t"), "1");
}

fn a_composite_type_that_may_round_is_refused(p: &Project) {
    p.sql("CREATE TYPE price AS (amount NUMERIC(9,2)); CREATE TYPE item AS (prices price[])");
    p.sql("CREATE TYPE pair AS (a TEXT, b NUMERIC); CREATE TABLE t (pair pair, item item)");
    chunk(p, "LOAD", LOAD);
    p.serve();
    p.write("in.csv", "item\n()\n");
    assert_mentions(&failure(p, "e", "LOAD", ""), &["'item'", "numeric(9,2)"]);
    p.write("in.csv", "pair\n\"(x,1.239)\"\n");
    assert_eq!(p.run("f", "LOAD", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT (pair).b FROM t"), ["1.239"]);
}

fn a_readers_notation_is_for_its_input_alone(p: &Project) {
    p.sql("CREATE TABLE t (amount DECIMAL(9,3), rate DECIMAL(9,3), fee DECIMAL(9,3), day DATE)");
    p.write("in.csv", "amount;fee\n1.234;0\n");
    p.write("fee.sh", r#"while read -r a; do echo "$a" | sed "s/\"fee\":\"0\"/\"fee\":$1/"; done"#);
    let reader = "kind = 'csv', path = 'in.csv', decimal = ',', date_format = '%Y-%d-%m'";
    let set = "{ kind = 'set', fields = { rate = '{rate}', day = '2026-04-03' } }";
    let program = "{ kind = 'program', run = ['sh', 'fee.sh', '\"{fee}\"'] }";
    chunk(p, "LOAD", &format!("reader = {{ {reader} }}\nprocessors = [{set}, {program}]\n{TABLE}"));
    chunk(p, "PLAIN", LOAD);
    p.serve();
    assert_eq!(p.run("e", "LOAD", "rate=1.085,fee=1.25"), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t"), ["1234|1.085|1.25|2026-04-03"]);
    assert_mentions(&failure(p, "f", "LOAD", "rate=1,fee=1.250"), &["'1.250'", "not as text"]);

    p.write("in.csv", "day\n13/04/2026\n04/14/2026\n");
    assert_mentions(&failure(p, "g", "PLAIN", ""), &["line 3", "other way round", "date_order"]);

    p.write("in.csv", format!("fee\tamount\n{}3\t12,50\n1\t1.234\n", "2\t7\n".repeat(300)));
    assert_mentions(&failure(p, "h", "PLAIN", ""), &["line 302", "'12,50'", "thousands"]);
}

fn a_statement_is_given_nothing_that_it_may_misread(p: &Project) {
    p.sql("CREATE TABLE t (day TEXT, amount TEXT, code TEXT)");
    p.write("in.csv", "day;amount;code;extra\n03/04/2026;1.234;1,2;x\n");
    let parts = "reader = { kind = 'csv', path = 'in.csv', decimal = ',', date_order = 'dmy' }\n\
                 writer = { kind = 'sql', sql = 'insert into t values (:day, :amount, :code)' }";
    let drop = "{ kind = 'drop', fields = 'extra' }";
    let convert =
        "{ kind = 'convert', fields = { day = 'date', amount = 'decimal', code = 'text' } }";
    chunk(p, "UNUSED", parts);
    chunk(p, "UNTYPED", &format!("processors = [{drop}]\n{parts}"));
    chunk(p, "TYPED", &format!("processors = [{convert}, {drop}]\n{parts}"));
    p.serve();
    assert_mentions(&failure(p, "a", "UNUSED", ""), &["does not use the field 'extra'"]);
    assert_mentions(&failure(p, "b", "UNTYPED", ""), &["line 2", "'03/04/2026'", "convert"]);
    assert_eq!(p.run("c", "TYPED", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t"), ["2026-04-03|1234|1,2"]);
}

fn a_misspelt_name_is_no_null(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, amount INTEGER)");
    p.write("in", "{\"id\":1}\n{\"id\":2,\"sum\":5}\n");
    let rename = "{ kind = 'rename', fields = { sum = 'amount' } }";
    let cases = [
        (", { kind = 'filter', keep = 'NAME != 0' }", "kind = 'jsonl', path = 'out'"),
        (", { kind = 'select', fields = ['id', 'NAME'] }", "kind = 'csv', path = 'out'"),
        ("", "kind = 'sql', sql = 'insert into t values (:id, :NAME)'"),
        (
            "",
            "kind = 'fixed', path = 'out', fields = [{ name = 'id', width = 1 }, { name = 'NAME', width = 1 }]",
        ),
    ];
    for (number, (processor, writer)) in cases.iter().enumerate() {
        let keys = format!(
            "reader = {{ kind = 'jsonl', path = 'in' }}\nprocessors = [{rename}{processor}]\nwriter = {{ {writer} }}"
        );
        for name in ["amount", "amout"] {
            chunk(p, &format!("{name}{number}"), &keys.replace("NAME", name));
        }
    }
    p.serve();
    for number in 0..cases.len() {
        let [right, wrong] = ["amount", "amout"].map(|name| format!("{name}{number}"));
        assert_mentions(&failure(p, &wrong, &wrong, ""), &["line 1", "no field 'amout'"]);
        assert_eq!(p.run(&right, &right, ""), "COMPLETED");
    }
    assert_eq!(
        (p.text("SELECT * FROM t"), p.read("out")),
        ("1|NULL\n2|5".into(), "1 \n25\n".into())
    );
}

fn a_program_must_end_well(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(3));
    let cases = [("cat; echo null", "too many lines"), ("cat; exit 3", "exit status 3")];
    for (number, (script, _)) in cases.iter().enumerate() {
        let program = format!("{{ kind = 'program', run = ['sh', '-c', '{script}'] }}");
        chunk(p, &number.to_string(), &format!("processors = [{program}]\n{LOAD}"));
    }
    p.serve();
    for (number, (_, fault)) in cases.iter().enumerate() {
        assert_mentions(&failure(p, &number.to_string(), &number.to_string(), ""), &[fault]);
    }
    assert_eq!(p.count("t"), 0);
}

fn skipped_records_load_again_as_their_file_did(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, city TEXT CHECK (id < 2))");
    let (head, bad) = (b"title\nid,city\n".as_slice(), b"2,\xd6\xd0\n".as_slice());
    p.write("in.csv", [head, b"1,x\n", bad].concat());
    let keys = LOAD.replace("path", "encoding = 'gbk', skip_lines = 1, path");
    chunk(p, "LOAD", &format!("skip_limit = 1\n{keys}"));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    let printed = p.command(&["skipped", "e", "--records"]).output().expect("its output").stdout;
    assert_eq!(printed, [head, bad].concat());
}

fn gzipped_files_are_written_and_read(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(5));
    let keys = LOAD.replace("'table', table = 't'", "'csv', path = 'out.gz'");
    chunk(p, "PACK", &format!("commit_every = 2\n{keys}"));
    chunk(p, "LOAD", &LOAD.replace("in.csv", "out.gz"));
    p.serve();
    assert_eq!([p.run("a", "PACK", ""), p.run("b", "LOAD", "")], ["COMPLETED"; 2]);
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5");
    let unpacked = p.program("gzip", &["-dc", "out.gz"]).output().expect("gzip").stdout;
    assert_eq!(unpacked, ids(5).as_bytes());
}

/// Loads each column's good value, and then its bad one, as a record of its own. Returns the rows.
fn load_good_and_bad(p: &Project, columns: &[(&str, &str, &str)]) -> Vec<String> {
    let (mut declared, mut lines, mut names) = (String::new(), String::new(), Vec::new());
    for (index, (to, good, bad)) in columns.iter().enumerate() {
        declared += &format!(", c{index} {to}");
        names.push(format!("c{index}"));
        for value in [good, bad] {
            lines += &format!("{{\"id\":{index},\"c{index}\":{value}}}\n");
        }
    }
    p.sql(&format!("CREATE TABLE t (id INTEGER{declared})"));
    p.write("in.csv", lines);
    chunk(p, "LOAD", &format!("skip_limit = 99\n{}", LOAD.replace("'csv'", "'jsonl'")));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    let bad: Vec<_> = (1..=columns.len()).map(|it| (it * 2).to_string()).collect();
    assert_eq!(skipped_lines(p), bad.join(" "));
    p.rows(&format!("SELECT CONCAT_WS('', {}) FROM t ORDER BY id", names.join(", ")))
}

fn no_type_of_postgres_rounds(p: &Project) {
    p.sql("CREATE DOMAIN cents AS NUMERIC(9,2); CREATE DOMAIN fee AS cents CHECK (VALUE > 0)");
    let long_name = format!("\"{}\"", "é".repeat(40));
    chunk(
        p,
        "EXPORT",
        &export("id")
            .replace("select *", "select id, c10")
            .replace("from t", "from t where id = 10"),
    );
    // A negative scale came with PostgreSQL 15.
    let has_hundreds = p.try_rows("SELECT 1::numeric(5,-2)").is_ok();
    let hundreds = if has_hundreds { "numeric(5,-2)" } else { "integer CHECK (c1 % 100 = 0)" };
    let rows = load_good_and_bad(
        p,
        &[
            ("fee", "1.23", "1.239"),
            (hundreds, "1234500", "12345"),
            ("numeric(9,2)[]", r#""{1.5,NULL}""#, r#""{1.239}""#),
            ("fee[]", r#""{1}""#, r#""{1.239}""#),
            ("real[]", r#""{0.1}""#, r#""{16777217}""#),
            ("\"char\"", r#""'""#, r#""hello""#),
            ("name", r#""a\\b""#, &long_name),
            ("interval(0)", r#""1.5 days""#, r#""1600 ms""#),
            ("interval year", r#""2 years""#, r#""14 months""#),
            ("timetz(0)", r#""10:00+01""#, r#""10:00:00.7+01""#),
            ("money", "1234.5", "1.005"),
        ],
    );
    let right = [
        "1.23",
        "1234500",
        "{1.50,NULL}",
        "{1.00}",
        "{0.1}",
        "'",
        "a\\b",
        "1 day 12:00:00",
        "2 years",
        "10:00:00+01",
    ];
    assert_eq!(rows[..10], right);
    assert_mentions(
        &p.rowcall(&["skipped", "e"]).ok(),
        &["column 'c2', value '{1.239}': the type numeric(9,2)[] would round"],
    );
    assert_eq!(
        (p.run("f", "EXPORT", ""), p.read("out.csv")),
        ("COMPLETED".into(), "10,1234.50\n".into())
    );
}

fn no_type_of_mysql_rounds(p: &Project) {
    p.sql("CREATE TABLE s (f FLOAT PRIMARY KEY); INSERT INTO s VALUES (0.1), (1234566), (1234568), (16777215)");
    chunk(p, "EXPORT", &export("f").replace("from t", "from s"));
    let mut columns = vec![
        ("float(12,2)", "1234.1", "1234567.89"),
        ("double(22,2)", "1.5", "123456789012345678.91"),
        ("enum('debit','it''s')", r#""it's""#, "2"),
        ("set('a','b')", r#""a,b""#, r#""3""#),
        ("tinyint(1)", "5", "128"),
    ];
    columns.extend((p.kind == Kind::MySql).then_some((
        "json",
        r#""5""#,
        "[12345678901234567890.12]",
    )));
    let rows = load_good_and_bad(p, &columns);
    assert_eq!(rows, ["1234.10", "1.50", "it's", "a,b", "5", "\"5\""][..columns.len()]);
    assert_eq!(p.run("f", "EXPORT", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "0.1\n1234566\n1234568\n16777215\n");
}
