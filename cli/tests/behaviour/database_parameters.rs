//! A statement gives what the database's client would give for the same values, or fails.

use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, counts, failure};

on_every_database!(
    amounts_are_ordered_as_numbers_or_refused,
    a_number_behaves_as_its_literal,
    an_amount_with_letters_is_never_read_as_its_digits,
    a_value_that_a_case_picks_is_not_rounded,
    each_record_sees_those_before_it,
);
on_databases!([postgres, mysql]: a_float_keeps_the_sign_of_zero);
on_databases!([mariadb, mysql]: insert_ignore_cuts_no_value);
on_databases!([postgres, mariadb, mysql]: functions_get_exact_numbers, junk_deletes_no_row);
on_databases!([postgres]:
    typed_numbers_stay_numbers,
    a_readers_timezone_is_never_ignored,
    ranges_and_arrays_do_not_ignore_a_readers_timezone,
    every_form_of_statement_takes_awkward_values,
    a_column_of_minutes_reads_minutes,
);

const FILE: &str = "reader = { kind = 'csv', path = 'in.csv' }";
const QUERY: &str = "reader = { kind = 'sql', sql = 'select * from s', key = 'id' }";

fn writer(p: &Project, name: &str, keys: &str, sql: &str) {
    chunk(p, name, &format!("{keys}\nwriter = {{ kind = 'sql', sql = {sql:?} }}"));
}

fn task(p: &Project, name: &str, sql: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = {sql:?}"));
    p.map(name).step("a", name);
}

fn functions_get_exact_numbers(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, a DECIMAL(22,2), b DECIMAL(22,2), c DECIMAL(22,2))");
    p.write("in.csv", "id,a,b,c\n1,1.0050,1.15,-1234567890123456.78\n2,002.6650,1.15,2.50\n");
    let cut = p.kind.pick("", "trunc(:b, 2)", "truncate(coalesce(:b, 0), 2)");
    let insert = format!("insert into t values (:id, round(:a, 2), {cut}, abs(:c))");
    writer(p, "WRITE", FILE, &insert);
    task(p, "TASK", &insert);
    task(p, "EMPTY", "insert into t (a) values (round(nullif(:a, ''), 2))");
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(p.run("f", "TASK", "id=3,a=0.125,b=1.15,c=-1234567890123456.78"), "COMPLETED");
    let large = "b = 1.15 AND c = 1234567890123456.78";
    assert_eq!(p.count(&format!("t WHERE id = 1 AND a = 1.01 AND {large}")), 1);
    assert_eq!(p.count("t WHERE id = 2 AND a = 2.67"), 1);
    assert_eq!(p.count(&format!("t WHERE id = 3 AND a = 0.13 AND {large}")), 1);
    assert_eq!(p.run("g", "EMPTY", "a=1.005"), "COMPLETED");
    assert_eq!(p.count("t WHERE id IS NULL AND a = 1.01"), 1);
}

fn amounts_are_ordered_as_numbers_or_refused(p: &Project) {
    p.sql("CREATE TABLE t (a DECIMAL(9,2), code VARCHAR(9))");
    p.write("in.csv", "a,b\n1000,007\n60,007\n");
    let least = p.kind.pick("min", "least", "least");
    let capped = format!("insert into t values ({least}(:a, 500), coalesce(:b, 'none'))");
    writer(p, "CAP", FILE, &capped);
    let compare = "insert into t (a) values (case when :a > :b then 1 else 0 end)";
    writer(p, "TEXT", FILE, compare);
    let convert = "processors = [{ kind = 'convert', fields = { a = 'decimal', b = 'decimal' } }]";
    writer(p, "TYPED", &format!("{FILE}\n{convert}"), compare);
    task(p, "TASK", compare);
    task(p, "COLUMN", &format!("update t set a = {least}(a, :cap)"));
    p.serve();
    assert_eq!(p.run("e", "CAP", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE a IN (500, 60) AND code = '007'"), 2);
    assert_mentions(&failure(p, "f", "TEXT", ""), &[":a is '1000'", "cast", "convert"]);
    assert_mentions(&failure(p, "g", "TASK", "a=9.00,b=10.00"), &["as text or as a number"]);
    assert_eq!(p.run("h", "TYPED", ""), "COMPLETED");
    assert_eq!(p.run("i", "TASK", "a=20260413,b=20260412"), "COMPLETED");
    assert_eq!(p.count("t WHERE a = 1"), 3);
    if p.kind != Kind::Sqlite {
        assert_eq!(p.run("j", "COLUMN", "cap=9.00"), "COMPLETED");
        assert_eq!(p.count("t WHERE a = 9"), 2);
    } else {
        assert_mentions(&failure(p, "j", "COLUMN", "cap=9.00"), &[":cap", "cast"]);
    }
}

fn typed_numbers_stay_numbers(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER, a NUMERIC(9,2), b NUMERIC(9,2), cents NUMERIC(12));
         INSERT INTO s VALUES (1, 9, 10, 1250); CREATE TABLE t (id INTEGER, a NUMERIC, b NUMERIC)",
    );
    let insert = "insert into t select :id, :a / 100, CENTS / 100 where :a < :b";
    writer(p, "WHOLE", QUERY, &insert.replace("CENTS", "coalesce(:cents, 0)"));
    writer(p, "CAST", QUERY, &insert.replace("CENTS", ":cents::numeric"));
    p.serve();
    assert_mentions(&failure(p, "e", "WHOLE", ""), &[":cents is '1250'", "::numeric"]);
    assert_eq!(p.run("f", "CAST", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE a = 0.09 AND b = 12.5"), 1);
}

fn a_readers_timezone_is_never_ignored(p: &Project) {
    p.sql(
        "CREATE TABLE s (id INTEGER, at TIMESTAMP); INSERT INTO s VALUES (1, '2026-06-01 12:00');
         CREATE TABLE t (id INTEGER, at TIMESTAMPTZ)",
    );
    let reader = QUERY.replace("key", "timezone = 'Asia/Tokyo', key");
    let convert = "processors = [{ kind = 'convert', fields = { at = 'timestamptz' } }]";
    writer(p, "PLAIN", &reader, "insert into t values (:id, :at)");
    writer(p, "TYPED", &format!("{reader}\n{convert}"), "insert into t values (:id, :at)");
    p.serve();
    assert_mentions(&failure(p, "e", "PLAIN", ""), &["without a zone", "convert"]);
    assert_eq!(p.run("f", "TYPED", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE at = '2026-06-01 03:00+00'"), 1);
}

/// Expressions of the parameter `:a` and the integer column `n`, which is 3.
const EXPRESSIONS: [&str; 15] = [
    ":a * n",
    ":a / 100",
    "n / (:a + 10000)",
    ":a * :a",
    "coalesce(:a, 0) + n",
    "nullif(:a, 0)",
    "coalesce(nullif(:a, ''), 1) * n",
    "case when :a < 0 then 1 when :a = 0 then 2 else 3 end",
    "case :a when 7 then 1 else 0 end",
    "case when :a between 1 and 8 then 1 else 0 end",
    "case when :a in (0, 7) then 1 else 0 end",
    "case when coalesce(:a, 0) > 5 then 1 else 0 end",
    "case when n > :a then 1 else 0 end",
    "case when n = 3 then :a end * 2",
    "case when :a <> 123456789012345678 then 1 else 0 end",
];

fn a_number_behaves_as_its_literal(p: &Project) {
    let names: Vec<_> = (0..EXPRESSIONS.len()).map(|it| format!("c{it}")).collect();
    let columns = names.join(" DECIMAL(60,8), ") + " DECIMAL(60,8)";
    p.sql(&format!("CREATE TABLE t (id INTEGER, {columns}); CREATE TABLE s (n INTEGER)"));
    p.sql("INSERT INTO s VALUES (3)");
    let mut values = vec!["1.50", "-5.00", "7", "1250.00", "0.00", "2.0"];
    // SQLite has no exact decimals.
    values.extend((p.kind != Kind::Sqlite).then_some("123456789012345679.0"));
    let insert = format!("insert into t select :id, {} from s", EXPRESSIONS.join(", "));
    for (id, value) in values.iter().enumerate() {
        let plain = insert.replace("nullif(:a, '')", ":a").replace(":id", &id.to_string());
        p.sql(&plain.replace(":a", value));
    }
    let stored = || p.rows("SELECT * FROM t ORDER BY id");
    let expected = stored();
    let lines = values.iter().enumerate().map(|(id, value)| format!("{id},{value}\n"));
    p.write("in.csv", lines.fold("id,a\n".to_owned(), |text, line| text + &line));
    writer(p, "WRITE", &format!("skip_limit = 9\n{FILE}"), &insert);
    task(p, "TASK", &insert);
    let list: Vec<_> =
        EXPRESSIONS.iter().zip(&names).map(|(it, name)| format!("{it} as {name}")).collect();
    let query = format!("select 0 as id, {} from s", list.join(", "));
    let reader = format!("reader = {{ kind = 'sql', sql = {query:?}, key = 'id' }}");
    let fields = names.join(", 8), round(:");
    writer(p, "READ", &reader, &format!("insert into t values (:id, round(:{fields}, 8))"));
    p.serve();

    p.sql("DELETE FROM t");
    assert_eq!((p.run("write", "WRITE", ""), stored()), ("COMPLETED".into(), expected.clone()));
    p.sql("DELETE FROM t");
    for (id, value) in values.iter().enumerate() {
        assert_eq!(p.run(&format!("e{id}"), "TASK", &format!("id={id},a={value}")), "COMPLETED");
    }
    assert_eq!(stored(), expected);
    p.sql("DELETE FROM t");
    assert_eq!(p.run("read", "READ", "a=1.50"), "COMPLETED");
    assert_eq!(p.count("t WHERE c0 = 4.5 AND c1 = 0.015 AND c6 = 4.5 AND c7 = 3 AND c11 = 0"), 1);
}

fn an_amount_with_letters_is_never_read_as_its_digits(p: &Project) {
    p.sql("CREATE TABLE t (a DECIMAL(9,2)); INSERT INTO t VALUES (12.5)");
    p.write("in.csv", "a\n12.50 CR\n");
    writer(p, "WRITE", &format!("skip_limit = 9\n{FILE}"), "delete from t where a = :a");
    task(p, "TASK", "select a * :a as product from t");
    task(p, "FLAG", "delete from t where :a");
    p.serve();
    assert_mentions(&failure(p, "e", "WRITE", ""), &["12.50 CR", "may misread"]);
    assert_mentions(&failure(p, "f", "TASK", "a=12.50 CR"), &["12.50 CR"]);
    assert_mentions(&failure(p, "g", "FLAG", "a=perhaps"), &["perhaps"]);
}

fn a_value_that_a_case_picks_is_not_rounded(p: &Project) {
    p.sql("CREATE TABLE t (cash DECIMAL(9,2), units DECIMAL(9,4))");
    let cash = "case when :k in ('C', 'D') then :v else 0 end";
    let units = "case :k when 'C' then 0 when 'D' then 0 else :v end";
    writer(p, "WRITE", FILE, &format!("insert into t values ({cash}, {units})"));
    p.serve();
    p.write("in.csv", "k,v\nC,1.25\nU,1.005\n");
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE cash = 1.25 OR units = 1.005"), 2);
    p.write("in.csv", "k,v\nU,1.005\nD,1.005\n");
    assert_mentions(&failure(p, "f", "WRITE", ""), &["line 3", "3 decimals", "'cash'"]);
}

fn each_record_sees_those_before_it(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, found DECIMAL(9,2) CHECK (found < 99))");
    p.sql("INSERT INTO t VALUES (1, 10)");
    p.write("in.csv", "id,a\n1,4\n1,4.50\n1,4\n2,1\n1,-200\n1,1.5\n");
    let update = "update t set found = found - :a where id = :id and :a <> 0 and found >= :a";
    writer(p, "WRITE", &format!("skip_limit = 1\n{FILE}"), update);
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!((counts(p, "e"), p.count("t WHERE found = 0")), ("6 3 2 1 1".into(), 1));
}

fn every_form_of_statement_takes_awkward_values(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, note TEXT, day DATE DEFAULT '2026-04-13')");
    let notes = ["NULL", "", r#"a"b\c'd $$ {1,2} E'\'"#, " 年\n"];
    let lines = notes.map(Some).into_iter().chain([None]).enumerate();
    let lines = lines.map(|(id, note)| serde_json::json!({ "id": id, "note": note }).to_string());
    p.write("in", lines.collect::<Vec<_>>().join("\n"));
    let forms = [
        "insert into t (id, note) values (:id, :note)",
        "insert into t values (:id, :note, default)",
        "insert into t values (:id, (:note))",
        "insert into t values (:id, (:note)) returning id",
        "insert into t values (:id, null); update t set note = :note where id = :id",
        "insert into t values (:id, :note, date :day)",
    ];
    for (number, sql) in forms.iter().enumerate() {
        writer(p, &format!("m{number}"), "reader = { kind = 'jsonl', path = 'in' }", sql);
    }
    p.sql(&format!(
        "ALTER DATABASE {} SET standard_conforming_strings = off",
        p.text("SELECT current_database()")
    ));
    p.serve();
    let expected =
        notes.iter().map(|it| it.bytes().map(|it| format!("{it:02x}")).collect::<String>());
    let expected: Vec<_> = expected.chain(["NULL".to_owned()]).collect();
    for (number, sql) in forms.iter().enumerate() {
        let name = format!("m{number}");
        assert_eq!(p.run(&name, &name, "day=2026-04-13"), "COMPLETED", "{sql}");
        let stored = p.rows("SELECT encode(convert_to(note, 'UTF8'), 'hex') FROM t ORDER BY id");
        assert_eq!((&stored, counts(p, &name)), (&expected, "5 5 0 0 1".into()), "{sql}");
        p.sql("DELETE FROM t");
    }
}

fn a_column_of_minutes_reads_minutes(p: &Project) {
    p.sql("CREATE TABLE t (length INTERVAL MINUTE)");
    p.write("in.csv", "length\n30\n45\n");
    writer(p, "WRITE", FILE, "insert into t values (:length)");
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE length IN ('30 minutes', '45 minutes')"), 2);
}

fn insert_ignore_cuts_no_value(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, a DECIMAL(5,2), code VARCHAR(3) NOT NULL)");
    p.write("in.csv", "id,a,code\n1,1,a\n1,2,b\n2,123456,c\n3,1,abcdef\n");
    let insert = "insert ignore into t values (:id, :a, :code)";
    writer(p, "WRITE", &format!("skip_limit = 2\n{FILE}"), insert);
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!((counts(p, "e"), p.count("t")), ("4 1 1 2 1".into(), 1));
}

fn a_float_keeps_the_sign_of_zero(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER, a DOUBLE PRECISION); INSERT INTO s VALUES (1, '-0.0')");
    p.sql("CREATE TABLE t (id INTEGER, a DOUBLE PRECISION)");
    chunk(p, "TABLE", &format!("{QUERY}\nwriter = {{ kind = 'table', table = 't' }}"));
    writer(p, "SQL", QUERY, "insert into t values (:id, :a)");
    p.serve();
    assert_eq!([p.run("e", "TABLE", ""), p.run("f", "SQL", "")], ["COMPLETED"; 2]);
    assert_eq!(p.count("t WHERE atan2(a, -1) < 0"), 2);
}

fn ranges_and_arrays_do_not_ignore_a_readers_timezone(p: &Project) {
    p.sql("CREATE TABLE t (during TSTZRANGE, times TIMESTAMPTZ[])");
    let reader = FILE.replace("path", "timezone = 'Asia/Tokyo', path");
    chunk(p, "TABLE", &format!("{reader}\nwriter = {{ kind = 'table', table = 't' }}"));
    writer(p, "SQL", &reader, "insert into t values (:during, :times)");
    p.serve();
    for name in ["TABLE", "SQL"] {
        for (event, line) in
            [("a", "\"[2026-06-01 12:00+02,2026-06-02)\","), ("b", ",{2026-06-01 12:00}")]
        {
            p.write("in.csv", format!("during,times\n{line}\n"));
            assert_mentions(&failure(p, &format!("{name}{event}"), name, ""), &["without a zone"]);
        }
        p.write("in.csv", "during,times\n\"[2026-06-01 12:00+02,)\",{2026-06-01T10:00Z}\n");
        assert_eq!(p.run(name, name, ""), "COMPLETED");
    }
    assert_eq!(p.count("t WHERE lower(during) = times[1]"), 2);
}

fn junk_deletes_no_row(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (0), (5), (12)");
    p.write("in.csv", "id\nabc\n5\n12x\n6\n");
    writer(p, "WRITE", &format!("skip_limit = 2\n{FILE}"), "delete from t where id = :id");
    task(p, "TASK", "delete from t where id = :id");
    p.serve();
    assert_eq!(p.run("e", "WRITE", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "4 1 1 2 1");
    assert_mentions(&failure(p, "f", "TASK", "id=12x"), &["12x"]);
    assert_eq!(p.rows("SELECT id FROM t ORDER BY id"), ["0", "12"]);
}
