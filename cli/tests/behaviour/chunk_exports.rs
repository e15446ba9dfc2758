//! Chunk steps: a query that is read in many pages.

use rowcall_testkit::{Project, assert_mentions, on_every_database};

use crate::chunk_support::{chunk, counts, failure};

on_every_database!(an_export_has_each_row_once_and_goes_on_inside_a_page, a_null_key_is_refused);

const ROWS: usize = 16_000;
const READER: &str = "reader = { kind = 'sql', sql = 'select * from s', key = 'id' }";

fn an_export_has_each_row_once_and_goes_on_inside_a_page(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER PRIMARY KEY, note VARCHAR(20))");
    let rows: Vec<_> = (1..=ROWS).map(|id| format!("({id}, 'a\t\"b\"')")).collect();
    p.sql(&format!("INSERT INTO s VALUES {}", rows.join(",")));
    // This row fails the task in its second page, while the third is being fetched.
    p.sql("UPDATE s SET note = '=1' WHERE id = 6500");
    let writer = "writer = { kind = 'csv', path = 'out.csv' }";
    chunk(p, "EXPORT", &format!("commit_every = 1000\n{READER}\n{writer}"));
    p.serve();
    assert_mentions(&failure(p, "e", "EXPORT", ""), &["record 6500", "formula"]);

    p.sql("UPDATE s SET note = NULL WHERE id IN (6000, 6500)");
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), counts(p, "e")), ("COMPLETED".into(), "16000 16000 0 0 17".into()));
    let line = |id| format!("{id},{}\n", if id == 6500 { "" } else { "\"a\t\"\"b\"\"\"" });
    let right: String = (1..=ROWS).map(line).collect();
    assert!(p.read("out.csv") == format!("id,note\n{right}"));
}

fn a_null_key_is_refused(p: &Project) {
    p.sql("CREATE TABLE s (id INTEGER); INSERT INTO s VALUES (1), (NULL), (2)");
    chunk(p, "EXPORT", &format!("{READER}\nwriter = {{ kind = 'csv', path = 'out.csv' }}"));
    p.serve();
    assert_mentions(&failure(p, "e", "EXPORT", ""), &["is NULL in some rows"]);
}
