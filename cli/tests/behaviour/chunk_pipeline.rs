//! A load on PostgreSQL sends a chunk before the commit of the last one is answered.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, counts, failure, ids, ids_in, trigger};

on_databases!([postgres]:
    no_chunk_commits_behind_a_commit_that_has_failed,
    a_chunk_that_begins_behind_a_raised_fence_writes_nothing,
    errors_and_notices_of_pipelined_rows_are_reported,
    only_a_table_without_triggers_takes_a_chunk_in_several_statements,
);

fn in_chunks_of(p: &Project, size: usize, records: usize) {
    p.write("in.csv", ids(records));
    chunk(p, "load", &format!("commit_every = {size}\nskip_limit = 1\n{LOAD}"));
}

fn no_chunk_commits_behind_a_commit_that_has_failed(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    in_chunks_of(p, 2, 11);
    trigger(p, "UPDATE ON bt_marks", "NEW.payload LIKE '%\"commits\":3%'");
    p.serve();
    assert_mentions(&failure(p, "e", "load", ""), &["not tonight"]);
    assert_eq!(ids_in(p, "t"), "1 2 3 4");

    // This fault comes with the COMMIT itself, so the server takes the next chunk's rows.
    p.sql(
        "DROP TRIGGER fault ON bt_marks; DELETE FROM t; \
         CREATE CONSTRAINT TRIGGER fault AFTER UPDATE ON bt_marks DEFERRABLE FOR EACH ROW \
         EXECUTE FUNCTION fault(); \
         CREATE FUNCTION defer() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN SET CONSTRAINTS ALL DEFERRED; RETURN NEW; END $$; \
         CREATE TRIGGER defer BEFORE UPDATE ON bt_marks FOR EACH ROW EXECUTE FUNCTION defer()",
    );
    assert_mentions(&failure(p, "f", "load", ""), &["not tonight"]);
    assert_eq!(ids_in(p, "t"), "1 2 3 4");

    p.sql("DELETE FROM faults");
    p.obey("f", "RESTART", "");
    assert_eq!(p.ended("f"), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6 7 8 9 10 11");
}

fn a_chunk_that_begins_behind_a_raised_fence_writes_nothing(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER, n SERIAL); \
         CREATE FUNCTION raise() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         IF NEW.payload LIKE '%\"commits\":3%' AND NEW.payload <> OLD.payload \
         THEN NEW.fence = NEW.fence + 1; END IF; RETURN NEW; END $$; \
         CREATE TRIGGER raise BEFORE UPDATE ON bt_marks FOR EACH ROW EXECUTE FUNCTION raise()",
    );
    in_chunks_of(p, 2, 11);
    p.serve();
    assert_eq!(p.run("e", "load", ""), "COMPLETED");
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["changed by somebody else"]);
    // A row that was written and rolled back would have left a gap.
    assert_eq!((p.count("t"), p.count("t WHERE id = n")), (11, 11));
}

fn errors_and_notices_of_pipelined_rows_are_reported(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER CONSTRAINT lucky CHECK (id <> 7)); \
         CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS \
         $$ BEGIN RAISE NOTICE 'seen %.', NEW.id; RETURN NEW; END $$; \
         CREATE TRIGGER tell BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()",
    );
    in_chunks_of(p, 2, 9);
    p.serve();
    assert_eq!(p.run("e", "load", ""), "COMPLETED");
    assert_eq!(counts(p, "e"), "9 8 0 1 5");
    assert_mentions(&p.rowcall(&["skipped", "e"]).ok(), &["line 8", "lucky"]);
    assert_mentions(&p.rowcall(&["logs", "e"]).ok(), &["NOTICE: seen 3.", "NOTICE: seen 9."]);
}

fn only_a_table_without_triggers_takes_a_chunk_in_several_statements(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, began TIMESTAMPTZ DEFAULT statement_timestamp())");
    in_chunks_of(p, 300, 700);
    p.serve();
    let statements = || p.text("SELECT COUNT(DISTINCT (xmin::text, cmin::text)), COUNT(*) FROM t");
    assert_eq!(p.run("e", "load", ""), "COMPLETED");
    assert_eq!(statements(), "7|700");
    // The statements of one message share their time.
    assert_eq!(p.text("SELECT COUNT(DISTINCT began) FROM t"), "3");

    p.sql("DELETE FROM t");
    trigger(p, "INSERT ON t", "false");
    assert_eq!(p.run("f", "load", ""), "COMPLETED");
    assert_eq!(statements(), "3|700");
}
