//! A load on PostgreSQL sends a chunk before the commit of the last one is answered.

use rowcall_testkit::{Connection, Project, Proxy, Server, assert_mentions, on_databases};

use crate::chunk_support::{LOAD, chunk, counts, failure, ids, ids_in, trigger};

on_databases!([postgres]:
    no_chunk_commits_behind_a_commit_that_has_failed,
    a_chunk_that_begins_behind_a_raised_fence_writes_nothing,
    errors_and_notices_of_pipelined_rows_are_reported,
    only_a_table_without_triggers_takes_a_chunk_in_several_statements,
    a_pipeline_passes_through_tls_and_avoids_an_undeclared_pooler,
    lost_answers_to_pipelined_commits_repeat_no_row,
    rows_that_are_refused_after_their_commit_was_sent_are_found_and_skipped,
    a_chunk_that_is_too_large_for_one_request_is_written_whole,
);

/// How many statements have written the rows of `t`, and how many rows there are.
fn statements(database: &Connection) -> String {
    database.text("SELECT COUNT(DISTINCT (xmin::text, cmin::text)), COUNT(*) FROM t")
}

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
    assert_eq!(p.run("e", "load", ""), "COMPLETED");
    assert_eq!(statements(p), "7|700");
    // The statements of one message share their time.
    assert_eq!(p.text("SELECT COUNT(DISTINCT began) FROM t"), "3");

    p.sql("DELETE FROM t");
    trigger(p, "INSERT ON t", "false");
    assert_eq!(p.run("f", "load", ""), "COMPLETED");
    assert_eq!(statements(p), "3|700");
}

fn a_pipeline_passes_through_tls_and_avoids_an_undeclared_pooler(p: &Project) {
    let server = Server::with_tls(p.kind);
    let (pooler, direct) = (server.pgbouncer(), Connection::new(p.kind, &server.url));
    p.settings(&format!(
        "[sources]\ntls = '{}?sslmode=require'\npooled = '{}'",
        server.url, pooler.url
    ));
    p.rowcall(&["migrate", "--source", "tls"]).ok();
    direct.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(700));
    for source in ["tls", "pooled"] {
        let load = LOAD.replace("'t'", &format!("'t', source = '{source}'"));
        chunk(p, source, &format!("commit_every = 300\n{load}"));
    }
    p.serve();
    for (source, expected) in [("tls", "7|700"), ("pooled", "3|700")] {
        direct.sql("DELETE FROM t");
        assert_eq!(p.run(source, source, ""), "COMPLETED");
        assert_eq!(statements(&direct), expected);
    }
}

fn lost_answers_to_pipelined_commits_repeat_no_row(p: &Project) {
    let proxy = Proxy::before(p);
    p.settings(&format!("[sources]\nfar = '{}'", proxy.url));
    p.sql("CREATE TABLE t (id INTEGER)");
    p.write("in.csv", ids(31));
    chunk(p, "load", &format!("commit_every = 2\n{}", LOAD.replace("'t'", "'t', source = 'far'")));
    proxy.lose_commit_replies(5);
    p.serve();
    assert_eq!(p.run("e", "load", ""), "COMPLETED");
    assert!(proxy.lost_replies() > 3);
    assert_eq!(counts(p, "e"), "31 31 0 0 16");
    assert_eq!(p.text("SELECT COUNT(*), COUNT(DISTINCT id) FROM t"), "31|31");
}

fn rows_that_are_refused_after_their_commit_was_sent_are_found_and_skipped(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER CHECK (n <> 0))");
    let modes = [("insert", 1), ("upsert", 2), ("update", 3)];
    for (mode, _) in modes {
        let load = LOAD.replace("'t'", &format!("'t', mode = '{mode}'"));
        chunk(p, mode, &format!("commit_every = 3\nskip_limit = 1\nretry_limit = 0\n{load}"));
    }
    p.serve();
    // In the first chunk, in a later one, and in the last.
    for bad in [2, 14, 31] {
        p.sql("DELETE FROM t");
        for (mode, n) in modes {
            // The update finds no row, which the database takes for no error.
            let value = |id| if id == bad && mode != "update" { 0 } else { n };
            let lines: String = (1..=31).map(|id| format!("{id},{}\n", value(id))).collect();
            p.write("in.csv", format!("id,n\n{lines}"));
            let event = format!("{mode}-{bad}");
            assert_eq!(p.run(&event, mode, ""), "COMPLETED");
            assert_eq!(counts(p, &event), "31 30 0 1 11");
            assert_eq!(p.count(&format!("t WHERE n = {n} AND id <> {bad}")), 30);
        }
    }
}

fn a_chunk_that_is_too_large_for_one_request_is_written_whole(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, note TEXT)");
    let modes = ["insert", "upsert", "update"];
    for mode in modes {
        let load = LOAD.replace("'t'", &format!("'t', mode = '{mode}'"));
        chunk(p, mode, &format!("commit_every = 30\n{load}"));
    }
    p.serve();
    for mode in modes {
        let lines: String = (1..=40).map(|id| format!("{id},{}\n", mode.repeat(15_000))).collect();
        p.write("in.csv", format!("id,note\n{lines}"));
        assert_eq!(p.run(mode, mode, ""), "COMPLETED");
        assert_eq!(p.count(&format!("t WHERE note = repeat('{mode}', 15000)")), 40);
    }
}
