//! Files with footers, other columns and other encodings, loaded by real tasks.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, failure, ids_in};
use crate::docs::sh;

on_databases!([sqlite]:
    a_total_is_refused_and_skip_last_loads_the_rest,
    a_late_doubt_commits_nothing_unless_a_filter_may_drop_it,
    a_file_that_lacks_a_column_stops_the_load_before_it_begins,
    skipped_records_come_back_in_their_code_page,
    skipped_records_load_again_with_a_reader_that_skips_a_footer,
);

fn a_total_is_refused_and_skip_last_loads_the_rest(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, name TEXT, amount INTEGER)");
    p.write("in.csv", "id,name,amount\n1,Ann,10\n2,Bob,20\n,Total,30\n");
    chunk(p, "PLAIN", LOAD);
    chunk(p, "SKIPPING", &LOAD.replace("path", "skip_last = 1, path"));
    p.serve();
    assert_mentions(&failure(p, "plain", "PLAIN", ""), &["in.csv, line 4", "skip_last = 1"]);
    assert_eq!(p.run("skipping", "SKIPPING", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT COUNT(*), SUM(amount) FROM t"), ["2|30"]);
}

fn a_late_doubt_commits_nothing_unless_a_filter_may_drop_it(p: &Project) {
    p.sql("CREATE TABLE t (name TEXT, amount BIGINT)");
    let rows = format!("name,amount\n{}", "Ann,7\n".repeat(9000));
    p.write("total.csv", format!("{rows},63000\n"));
    p.write("in.csv", format!("{rows}Bob,4.11111E+15\n"));
    let statement = "'sql', sql = 'insert into t values (:name, :amount)'";
    chunk(p, "TOTAL", &LOAD.replace("in.csv", "total.csv"));
    chunk(p, "TABLE", LOAD);
    chunk(p, "SQL", &LOAD.replace("'table', table = 't'", statement));
    chunk(
        p,
        "FILTER",
        &format!("processors = [{{ kind = 'filter', keep = \"name = 'Ann'\" }}]\n{LOAD}"),
    );
    p.serve();
    for (name, setting) in [("TOTAL", "skip_last"), ("TABLE", "exact_exp"), ("SQL", "exact_exp")] {
        assert_mentions(&failure(p, name, name, ""), &["line 9002", setting]);
    }
    assert_eq!(p.count("t"), 0);
    assert_eq!((p.run("e", "FILTER", ""), p.count("t")), ("COMPLETED".into(), 9000));
}

fn a_file_that_lacks_a_column_stops_the_load_before_it_begins(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, note TEXT DEFAULT 'none')");
    p.write("in/a.csv", "id,note\n1,x\n2,y\n");
    p.write("in/b.csv", "id\n3\n");
    let load = format!("commit_every = 1\n{}", LOAD.replace("in.csv", "in/*"));
    chunk(p, "PLAIN", &load);
    chunk(p, "OPTIONAL", &load.replace("path", "optional = 'note', path"));
    p.serve();
    assert_mentions(&failure(p, "plain", "PLAIN", ""), &["in/b.csv lacks the column 'note'"]);
    assert_eq!(p.count("t"), 0);
    assert_eq!(p.run("optional", "OPTIONAL", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT id, note FROM t ORDER BY id"), ["1|x", "2|y", "3|none"]);
}

fn skipped_records_come_back_in_their_code_page(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, name TEXT)");
    p.write("in.csv", b"id,name\n1,M\x81ller\nx,S\x94ren\n");
    chunk(
        p,
        "LOAD",
        &format!("skip_limit = 1\n{}", LOAD.replace("path", "encoding = 'cp850', path")),
    );
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT id, name FROM t"), ["1|Müller"]);
    let output = p.command(&["skipped", "e", "--records"]).output().expect("rowcall");
    assert_eq!(output.stdout, b"id,name\nx,S\x94ren\n");
}

fn skipped_records_load_again_with_a_reader_that_skips_a_footer(p: &Project) {
    let fixed = "kind = 'fixed', fields = [{ name = 'id', width = 1 }, { name = 'v', width = 1 }]";
    let cobol = "kind = 'cobol', copybook = 'r.cpy', encoding = 'ascii'";
    let cases = [
        ("kind = 'csv'".to_owned(), "id,v\n1,a\n2,b\n3,c\nEnd\nof file\n"),
        (fixed.to_owned(), "1a\n2b\n3c\nEN\nD.\n"),
        (format!("{fixed}, record_bytes = 2"), "1a2b3cEND."),
        (format!("{cobol}, trailer_bytes = 3"), "1a2b3cEND.EOF"),
        (format!("{cobol}, record_format = 'lines'"), "1a\n2b\n3c\nEN\nD.\n"),
        (
            format!("{cobol}, record_format = 'rdw'"),
            &["1a", "2b", "3c", "EN", "D."].map(|it| format!("\0\x06\0\0{it}")).concat(),
        ),
    ];
    p.write("r.cpy", "01 R. 05 ID PIC 9. 05 V PIC X.");
    for (at, (keys, text)) in cases.iter().enumerate() {
        p.sql(&format!("CREATE TABLE t{at} (id INTEGER PRIMARY KEY, v TEXT)"));
        p.sql(&format!("INSERT INTO t{at} (id) VALUES (2), (3)"));
        p.write(&format!("in{at}"), text);
        let reader = format!("reader = {{ {keys}, path = 'in{at}', skip_last = 2 }}");
        let writer = format!("writer = {{ kind = 'table', table = 't{at}' }}");
        chunk(p, &format!("LOAD{at}"), &format!("skip_limit = 2\n{reader}\n{writer}"));
    }
    p.serve();
    for (at, (keys, _)) in cases.iter().enumerate() {
        assert_eq!(p.run(&format!("e{at}"), &format!("LOAD{at}"), ""), "COMPLETED", "{keys}");
        sh(p, &format!("rowcall skipped e{at} --records > in{at}"));
        p.sql(&format!("DELETE FROM t{at} WHERE id > 1"));
        assert_eq!(p.run(&format!("again{at}"), &format!("LOAD{at}"), ""), "COMPLETED", "{keys}");
        assert_eq!(ids_in(p, &format!("t{at}")), "1 2 3", "{keys}");
    }
}
