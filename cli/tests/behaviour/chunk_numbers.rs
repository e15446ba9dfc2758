//! Chunk steps: numbers in doubt, and programs' answers in doubt, commit nothing.

use rowcall::Registry;
use rowcall::chunk::{Position, Reader, Record, Result};
use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, counts, failure, ids, ids_in};
use crate::job_support::Jobs;
use crate::program::serve;

on_every_database!(a_querys_text_has_one_convention, a_statement_stores_numbers_as_a_table_does);
on_databases!([sqlite]:
    no_writer_commits_beside_a_doubt,
    a_statement_tells_text_from_numbers,
    a_rounded_exponent_goes_only_to_a_float,
    an_own_reader_gives_no_doubtful_number,
    settings_decide_exponents_and_short_years,
    a_stray_null_at_a_chunks_end_loses_no_record,
    a_stray_null_loses_no_record_of_a_job,
    a_chunk_goes_on_until_an_answer_has_its_number,
    a_stop_commits_no_answer_that_is_in_doubt,
);

const TABLE: &str = "writer = { kind = 'table', table = 't' }";
const AMOUNTS: [&str; 3] = ["950", "12.500", "1.234.567"];

fn amounts_in(p: &Project) -> String {
    p.rows("SELECT amount FROM t ORDER BY amount").join(" ")
}

fn a_querys_text_has_one_convention(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER PRIMARY KEY, amount VARCHAR(12))");
    p.sql("INSERT INTO s VALUES (1, '950'), (2, '12.500'), (3, '1.234.567')");
    p.sql("CREATE TABLE t (id INTEGER, amount DECIMAL(12,3))");
    let reader = "kind = 'sql', sql = 'select * from s', key = 'id', page_size = 1";
    chunk(p, "PLAIN", &format!("commit_every = 1\nreader = {{ {reader} }}\n{TABLE}"));
    chunk(p, "COMMA", &format!("reader = {{ {reader}, decimal = ',' }}\n{TABLE}"));
    p.serve();
    assert_mentions(&failure(p, "a", "PLAIN", ""), &["record 2", "'12.500'", "decimal ="]);
    assert_eq!(p.count("t"), 0);
    assert_eq!(p.run("b", "COMMA", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE amount IN (950, 12500, 1234567)"), 3);
    p.sql("DELETE FROM t; DELETE FROM s WHERE id = 3");
    assert_eq!(p.run("c", "PLAIN", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE amount IN (950, 12.5)"), 2);
}

fn no_writer_commits_beside_a_doubt(p: &Project) {
    p.sql("CREATE TABLE t (amount DECIMAL(12,3))");
    p.write("in.csv", format!("amount\n{}\n", AMOUNTS.join("\n")));
    let convert = "processors = [{ kind = 'convert', fields = { amount = 'decimal' } }]";
    let writers = [
        ("", "'table', table = 't'"),
        ("", "'sql', sql = 'insert into t values (:amount)'"),
        (convert, "'xlsx', path = 'out.xlsx'"),
    ];
    for (number, (processors, writer)) in writers.iter().enumerate() {
        let parts = LOAD.replace("'table', table = 't'", writer);
        let keys = format!("commit_every = 1\nskip_limit = 9\n{processors}\n{parts}");
        chunk(p, &number.to_string(), &keys);
    }
    p.serve();
    for name in ["0", "1", "2"] {
        assert_mentions(&failure(p, name, name, ""), &["line 3", "'12.500'", "decimal ="]);
    }
    assert!(p.count("t") == 0 && !p.path("out.xlsx").exists());
}

fn statement(p: &Project, name: &str, sql: &str) {
    let load = LOAD.replace("'table', table = 't'", &format!("'sql', sql = \"{sql}\""));
    chunk(p, name, &format!("skip_limit = 9\n{load}"));
}

fn a_statement_stores_numbers_as_a_table_does(p: &Project) {
    p.sql("CREATE TABLE t (amount DECIMAL(12,2), id INTEGER)");
    p.write(
        "in.csv",
        "id,amount\n1,(12.50)\n2,1'234.50\n3,−5.00\n4,2 234.50\n5,\"12,-\"\n6,12.50 CR\n7,n/a\n\
         8,€1.00\n9,2.00 EUR\n",
    );
    let cases = [
        ("PLAIN", ":amount", "-12.5, 1234.5, -5, 2234.5, 1, 2"),
        ("SUM", "100.0 + :amount", "87.5, 1334.5, 95, 2334.5, 101, 102"),
        ("TWICE", ":amount * 2.0", "-25, 2469, -10, 4469, 2, 4"),
    ];
    for (name, value, _) in cases {
        statement(p, name, &format!("insert into t values ({value}, :id)"));
    }
    p.serve();
    for (name, _, amounts) in cases {
        assert_eq!(p.run(name, name, ""), "COMPLETED");
        assert_eq!(counts(p, name), "9 6 0 3 1");
        assert_eq!(p.count(&format!("t WHERE amount IN ({amounts})")), 6, "{name}");
        p.sql("DELETE FROM t");
    }
}

fn a_statement_tells_text_from_numbers(p: &Project) {
    p.sql("CREATE TABLE t (note TEXT, amount DECIMAL(12,2))");
    p.write("in.csv", "a,b\n612 345 678,n/a\n(12),3\n$20,4\n");
    statement(p, "TEXT", "insert into t values (trim(:a), nullif(:b, 'n/a'))");
    statement(p, "FIND", "update t set note = :b where amount = :a");
    statement(p, "BOTH", "insert into t values (:a, :a); select :b");
    statement(p, "FEE", "insert into t values (:a || :b, :fee)");
    p.serve();
    assert_eq!(p.run("a", "TEXT", ""), "COMPLETED");
    let stored = p.rows("SELECT note, coalesce(amount, 0) FROM t");
    assert_eq!(stored, ["612 345 678|0", "(12)|3", "$20|4"]);
    for name in ["FIND", "BOTH"] {
        assert_mentions(&failure(p, name, name, ""), &["line 2", "may misread", "convert"]);
    }
    assert_mentions(&failure(p, "b", "FEE", "fee=5x"), &["parameter 'fee'", "not a number"]);
}

fn a_rounded_exponent_goes_only_to_a_float(p: &Project) {
    p.sql("CREATE TABLE t (amount NUMERIC); CREATE TABLE f (amount DOUBLE)");
    p.write("in.csv", "amount\n4.00638E+12\n");
    chunk(p, "TABLE", LOAD);
    statement(p, "SQL", "insert into t values (:amount)");
    let filter = "processors = [{ kind = 'filter', keep = 'amount > 1' }]";
    chunk(p, "FLOAT", &format!("{filter}\n{}", LOAD.replace("'t'", "'f'")));
    p.serve();
    for name in ["TABLE", "SQL"] {
        assert_mentions(&failure(p, name, name, ""), &["line 2", "exact_exponents"]);
    }
    assert_eq!(p.run("a", "FLOAT", ""), "COMPLETED");
    assert_eq!(p.count("f WHERE amount = 4006380000000"), 1);
}

struct Amounts(usize);

impl Reader for Amounts {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.0 = at.and_then(Position::as_u64).unwrap_or(0) as usize;
        Ok(())
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        self.0 += 1;
        Ok(AMOUNTS.get(self.0).map(|amount| record.set("amount", *amount)).is_some())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(self.0.into())
    }
}

#[derive(serde::Deserialize)]
struct NoSettings {}

fn an_own_reader_gives_no_doubtful_number(p: &Project) {
    p.sql("CREATE TABLE t (amount DECIMAL(12,3))");
    let reader = "kind = 'rust', name = 'amounts'";
    chunk(p, "PLAIN", &format!("commit_every = 1\nreader = {{ {reader} }}\n{TABLE}"));
    chunk(p, "COMMA", &format!("reader = {{ {reader}, decimal = ',' }}\n{TABLE}"));
    let mut registry = Registry::default();
    registry.reader("amounts", |_: NoSettings, _| Ok(Amounts(0)));
    let _program = serve(p, registry);
    assert_mentions(&failure(p, "a", "PLAIN", ""), &["record 1", "'12.500'", "decimal ="]);
    assert_eq!(p.run("b", "COMMA", ""), "COMPLETED");
    assert_eq!(amounts_in(p), "12500 1234567");
}

fn settings_decide_exponents_and_short_years(p: &Project) {
    p.sql("CREATE TABLE t (card BIGINT, born DATE)");
    p.write("in.csv", "card,born\n4.11111E+15,01.02.65\n7,3Apr26\n");
    let mut keys = "date_format = ['%d.%m.%y', '%d%b%y'],".to_owned();
    for (name, more) in [("0", ""), ("1", "exact_exponents = true,"), ("2", "years_from = 1930,")] {
        keys += more;
        chunk(
            p,
            name,
            &format!("skip_limit = 9\n{}", LOAD.replace("path", &format!("{keys} path"))),
        );
    }
    p.serve();
    assert_mentions(&failure(p, "a", "0", ""), &["line 2", "'4.11111E+15'", "exact_exponents"]);
    assert_mentions(&failure(p, "b", "1", ""), &["line 2", "1965 or 2065", "years_from"]);
    assert_eq!(p.run("c", "2", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t"), ["4111110000000000|1965-02-01", "7|2026-04-03"]);
}

const PROGRAM: &str = "kind = 'program'\nrun = ['sh', 'answer.sh']\ntimeout = '5m'";

fn load_through_program(p: &Project, keys: &str) {
    p.sql("CREATE TABLE t (id INTEGER)");
    let program = PROGRAM.replace('\n', ", ");
    chunk(p, "LOAD", &format!("{keys}\ncommit_every = 2\nprocessors = [{{ {program} }}]\n{LOAD}"));
}

/// A program that runs these arms of a `case` on the record's number. `$a` is its line.
fn answer(p: &Project, arms: &str) {
    let script = format!(
        r#"while read -r a; do n=${{a##*:}}; case ${{n%?}} in {arms} *) echo "$a";; esac; done"#
    );
    p.write("answer.sh", script);
}

/// The true answer to record 2 comes only once record 3 has been sent.
const STRAY_NULL: &str = r#"2) echo null; read -r b; echo "$a";;"#;

fn a_stray_null_at_a_chunks_end_loses_no_record(p: &Project) {
    load_through_program(p, "");
    p.write("in.csv", ids(5));
    answer(p, STRAY_NULL);
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["too many lines"]);
    assert_eq!(p.count("t"), 0);
    answer(p, "");
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), "1 2 3 4 5".into()));
}

fn a_stray_null_loses_no_record_of_a_job(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(5));
    answer(p, STRAY_NULL);
    p.tasks(&format!(
        "[readers.in]\nkind = 'csv'\npath = 'in.csv'\n[writers.out]\nkind = 'table'\ntable = 't'\n\
         [[processors.answer]]\n{PROGRAM}"
    ));
    let body = r#"<step id="a"><chunk item-count="2"><reader ref="in"/><processor ref="answer"/>
        <writer ref="out"/></chunk></step>"#;
    let jobs = Jobs::new(p);
    let first = jobs.run(body, "").is("FAILED");
    assert_eq!(p.count("t"), 0);
    answer(p, "");
    first.restart("").is("COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5");
}

fn a_chunk_goes_on_until_an_answer_has_its_number(p: &Project) {
    load_through_program(p, "skip_limit = 1");
    p.write("in.csv", ids(2000));
    answer(p, r#"1|7|8|9|1500) echo "$a";; 5) echo '"five"';; *) echo null;;"#);
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 7 8 9 1500");
    assert!(counts(p, "e").starts_with("2000 5 1994 1 "), "{}", counts(p, "e"));
    assert_eq!(p.rows("SELECT number, line FROM bt_skips"), ["5|6"]);
}

fn a_stop_commits_no_answer_that_is_in_doubt(p: &Project) {
    load_through_program(p, "");
    p.write("in.csv", ids(100_000));
    answer(p, r#"[1-3]) echo "$a";; *) : >nulls; sleep 0.02; echo null;;"#);
    p.serve();
    p.submit("e", "LOAD", "");
    rowcall_testkit::wait_until("the first null", || p.path("nulls").exists());
    p.obey("e", "SUSPEND", "");
    rowcall_testkit::wait_until("the pause", || p.count("bt_running") == 0);
    assert_eq!(ids_in(p, "t"), "1 2");
    answer(p, "");
    p.write("in.csv", ids(5));
    p.obey("e", "RESUME", "");
    assert_eq!((p.ended("e"), ids_in(p, "t")), ("COMPLETED".into(), "1 2 3 4 5".into()));
}
