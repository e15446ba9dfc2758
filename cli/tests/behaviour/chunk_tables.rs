//! What lies behind a table: views, triggers, policies, sequences, and columns that round.

use rowcall_testkit::{Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, counts, failure, ids, ids_in};

on_every_database!(
    an_error_of_the_statement_is_no_bad_record,
    a_statement_rounds_nothing_unasked,
    a_value_that_may_not_reach_a_column_is_never_skipped_for_it,
    refusals_are_skipped_only_once_a_record_is_taken,
    a_record_that_changes_no_row_is_not_written,
    the_next_id_follows_those_that_were_loaded,
);
on_databases!([sqlite, postgres]: rows_that_a_trigger_discards_are_not_written);
on_databases!([postgres, mariadb, mysql]: a_statement_that_fails_for_every_record_loses_none);
on_databases!([postgres]:
    a_write_that_reaches_a_foreign_table_is_refused,
    a_row_that_a_policy_refuses_is_a_bad_record,
    a_sequence_is_found_and_never_moved_back,
    no_record_is_blamed_for_a_sequence,
    only_ids_that_arrive_concern_the_sequence,
    ids_are_refused_if_the_login_may_not_advance_their_sequence,
);
on_databases!([mariadb, mysql]:
    a_write_that_reaches_a_myisam_table_is_refused,
    a_myisam_table_that_the_catalog_hides_fails_the_load,
);

/// Defines a task and a map that load `in.csv` with this writer, and may skip any record.
fn load(p: &Project, name: &str, writer: &str) {
    let reader = "reader = { kind = 'csv', path = 'in.csv' }";
    chunk(p, name, &format!("skip_limit = 99\n{reader}\nwriter = {{ {writer} }}"));
}

fn table(name: &str) -> String {
    format!("kind = 'table', table = '{name}'")
}

fn sql(statements: &str) -> String {
    format!("kind = 'sql', sql = \"{statements}\"")
}

/// Runs the map under its own name, and returns its [`counts`].
#[track_caller]
fn completed(p: &Project, map: &str) -> String {
    assert_eq!(p.run(map, map, ""), "COMPLETED");
    counts(p, map)
}

/// Makes the source `limited`, whose login has only the rights that it needs for a checkpoint.
fn limited_source(p: &Project) -> String {
    p.settings(&format!("sources.limited = '{}'", p.create_user().url));
    for table in ["bt_marks", "bt_skips"] {
        p.sql(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {}", p.grantee()));
    }
    p.grantee()
}

fn limited(writer: &str) -> String {
    format!("source = 'limited', {writer}")
}

fn an_error_of_the_statement_is_no_bad_record(p: &Project) {
    let strict = p.kind.pick("STRICT", "", "");
    p.sql(&format!("CREATE TABLE t (id INTEGER NOT NULL, n INTEGER NOT NULL) {strict}"));
    p.sql("CREATE TABLE u (id INTEGER, n INTEGER); INSERT INTO u VALUES (1, 1)");
    p.write("in.csv", ids(2));
    let faulty = [
        sql("insert into t select id, :id from u, u as v"),
        sql("insert into t values (:id, (select 1, 2))"),
        sql("insert into t select :id, 1 union select 1"),
        sql("insert into t (id) values (:id)"),
        sql("insert into t values (:id, null)"),
        sql("insert into t values (:id, 'many')"),
        sql("insert into t values (:id, :amount)"),
        table("t"),
    ];
    for (number, writer) in faulty.iter().enumerate() {
        load(p, &number.to_string(), writer);
    }
    load(p, "lookup", &sql("insert into t values (:id, (select n from u where id = :id))"));
    p.serve();
    for number in (0..faulty.len()).map(|it| it.to_string()) {
        let message = failure(p, &number, &number, "amount=many");
        assert!(!message.contains("skip_limit"), "{message}");
    }
    assert_eq!(p.count("t") + p.count("bt_skips"), 0);
    p.write("in.csv", "id\n1\n2\nthree\n");
    assert_eq!(completed(p, "lookup"), "3 1 0 2 1");
}

fn a_statement_rounds_nothing_unasked(p: &Project) {
    let stamp = p.kind.pick("TIMESTAMP(0)", "TIMESTAMP(0)", "DATETIME");
    p.sql(&format!("CREATE TABLE t (id INTEGER, amount DECIMAL(9,2), day DATE, stamp {stamp})"));
    p.write(
        "in.csv",
        "id,amount,day,stamp\n1,1.2500,2026-04-13 00:00:00,2026-04-13 10:00:00.0\n2,1.005,,\n3.5,1,,\n\
         4,1,2026-04-13 10:00:00,\n5,1,,2026-04-13 10:00:00.5\n",
    );
    load(p, "insert", &sql("insert into t values (:id, :amount, :day, :stamp)"));
    load(p, "add", &sql("update t set amount = amount + :amount"));
    load(p, "asked", &sql("update t set amount = round(:amount, 1)"));
    load(p, "fee", &sql("update t set amount = :amount - :fee"));
    p.serve();
    assert_eq!(completed(p, "insert"), "5 1 0 4 1");
    assert_mentions(&p.rowcall(&["skipped", "insert"]).ok(), &["'1.005'", "3 decimals"]);
    p.write("in.csv", "amount\n-0.5\n1.005\n");
    assert_eq!(
        (completed(p, "add"), p.text("SELECT amount FROM t")),
        ("2 1 0 1 1".into(), "0.75".into())
    );
    assert_eq!((completed(p, "asked"), p.count("t WHERE amount = 1")), ("2 2 0 0 1".into(), 1));
    assert_mentions(&failure(p, "fee", "fee", "fee=0.125"), &["parameter 'fee'", "3 decimals"]);
}

fn a_record_that_changes_no_row_is_not_written(p: &Project) {
    p.sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO t VALUES (1, 0), (2, 0)",
    );
    p.write("in.csv", ids(4));
    load(p, "update", &sql("update t set n = 0 where id = :id; delete from t where id = :id - 1"));
    let ignore = p.kind.pick(
        "insert or ignore into t values (:id, 1)",
        "insert into t values (:id, 1) on conflict do nothing",
        "insert ignore into t values (:id, 1)",
    );
    load(p, "ignore", &sql(ignore));
    load(p, "keys", &format!("mode = 'upsert', {}", table("t")));
    p.serve();
    assert_eq!(completed(p, "ignore"), "4 2 2 0 1");
    assert_eq!(completed(p, "keys"), "4 4 0 0 1");
    p.sql("DELETE FROM t WHERE id > 2");
    assert_eq!(completed(p, "update"), "4 3 1 0 1");
}

fn rows_that_a_trigger_discards_are_not_written(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER CHECK (id <> 5)); CREATE VIEW v AS SELECT * FROM t");
    p.sql(match p.kind {
        Kind::Sqlite => {
            "CREATE TRIGGER odd BEFORE INSERT ON t WHEN new.id % 2 = 0 BEGIN SELECT RAISE(IGNORE); END; \
             CREATE TRIGGER pass INSTEAD OF INSERT ON v BEGIN INSERT INTO t VALUES (new.id); END"
        }
        _ => {
            "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; \
             CREATE TRIGGER odd BEFORE INSERT ON t FOR EACH ROW WHEN (new.id % 2 = 0) \
             EXECUTE FUNCTION nothing()"
        }
    });
    p.write("in.csv", ids(7));
    load(p, "table", &table("t"));
    load(p, "rows", &sql("insert into t values (:id)"));
    load(p, "each", &sql("insert into t values (abs(:id + 0))"));
    load(p, "view", &table("v"));
    load(p, "through", &sql("insert into v values (:id)"));
    p.serve();
    for map in ["table", "rows", "each"] {
        assert_eq!((completed(p, map), ids_in(p, "t")), ("7 3 3 1 1".into(), "1 3 7".into()));
        p.sql("DELETE FROM t");
    }
    assert_eq!([completed(p, "view"), completed(p, "through")], ["7 3 3 1 1"; 2]);
}

fn a_row_that_a_policy_refuses_is_a_bad_record(p: &Project) {
    let user = limited_source(p);
    p.sql(&format!(
        "CREATE TABLE t (id INTEGER); CREATE TABLE closed (id INTEGER); GRANT INSERT ON t TO {user}; \
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t WITH CHECK (id <> 2)"
    ));
    p.write("in.csv", ids(3));
    load(p, "table", &limited(&table("t")));
    load(p, "sql", &limited(&sql("insert into t values (:id)")));
    load(p, "closed", &limited(&table("closed")));
    p.serve();
    assert_eq!([completed(p, "table"), completed(p, "sql")], ["3 2 0 1 1"; 2]);
    assert_eq!(ids_in(p, "t"), "1 1 3 3");
    assert_mentions(&failure(p, "closed", "closed", ""), &["permission denied"]);
}

/// Defines a table writer and a `sql` writer for each table, and returns the maps' names.
fn both_writers(p: &Project, tables: &[&str]) -> Vec<String> {
    let mut maps = Vec::new();
    for name in tables {
        let insert = format!("insert into {name} values (:id)");
        for (map, writer) in
            [(format!("{name}_table"), table(name)), (format!("{name}_sql"), sql(&insert))]
        {
            load(p, &map, &writer);
            maps.push(map);
        }
    }
    maps
}

/// Defines a `sql` task whose statement is followed by one that fails.
fn failing_task(p: &Project, name: &str, statement: &str) {
    p.tasks(&format!("[tasks.{name}]\nkind = 'sql'\nsql = '{statement}; select no_such_column'"));
    p.map(name).step("a", name);
}

const MAY_HAVE_COMMITTED: &str = "may have taken effect";

fn a_write_that_reaches_a_foreign_table_is_refused(p: &Project) {
    p.sql(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
         CREATE TABLE parted (id INTEGER) PARTITION BY RANGE (id);
         CREATE TABLE near PARTITION OF parted FOR VALUES FROM (0) TO (9);
         CREATE FOREIGN TABLE far PARTITION OF parted DEFAULT SERVER nowhere;
         CREATE VIEW inner_view AS SELECT * FROM parted; CREATE VIEW v AS SELECT * FROM inner_view;
         CREATE FUNCTION send(n INTEGER) RETURNS void LANGUAGE plpgsql AS
             'BEGIN IF n > 9 THEN INSERT INTO far VALUES (n); END IF; END';
         CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM send(new.id); RETURN new; END';
         CREATE TABLE triggered (id INTEGER);
         CREATE TRIGGER pass AFTER INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION pass();
         CREATE TABLE ruled (id INTEGER);
         CREATE RULE copy AS ON INSERT TO ruled DO ALSO INSERT INTO far VALUES (new.id);
         CREATE TABLE safe (id INTEGER);
         CREATE TRIGGER pass AFTER UPDATE ON safe FOR EACH ROW EXECUTE FUNCTION pass();
         CREATE VIEW reads AS SELECT * FROM safe WHERE id IN (SELECT id FROM far)",
    );
    p.write("in.csv", ids(1));
    let refused = both_writers(p, &["parted", "v", "triggered", "ruled"]);
    let taken = both_writers(p, &["near", "safe", "reads"]);
    failing_task(p, "reaches", "insert into v values (1)");
    failing_task(p, "stays", "insert into safe values (1)");
    p.serve();
    for map in &refused {
        assert_mentions(&failure(p, map, map, ""), &["far, which is a foreign table"]);
    }
    assert_eq!(p.count("near") + p.count("triggered"), 0);
    for map in &taken {
        assert_eq!(completed(p, map), "1 1 0 0 1");
    }
    assert_mentions(&failure(p, "reaches", "reaches", ""), &[MAY_HAVE_COMMITTED]);
    assert!(!failure(p, "stays", "stays", "").contains(MAY_HAVE_COMMITTED));
}

const MYISAM: &str = "
    CREATE TABLE old (id INTEGER) ENGINE = MyISAM;
    CREATE VIEW inner_view AS SELECT * FROM old; CREATE VIEW v AS SELECT * FROM inner_view;
    CREATE PROCEDURE send(n INTEGER) INSERT INTO old VALUES (n);
    CREATE TABLE triggered (id INTEGER);
    CREATE TRIGGER pass AFTER INSERT ON triggered FOR EACH ROW CALL send(new.id)";

fn a_write_that_reaches_a_myisam_table_is_refused(p: &Project) {
    p.sql(MYISAM);
    p.sql(
        "CREATE TABLE safe (id INTEGER);
         CREATE TRIGGER reading BEFORE INSERT ON safe FOR EACH ROW SET new.id = (SELECT COUNT(*) FROM old);
         CREATE TRIGGER deleting AFTER DELETE ON safe FOR EACH ROW CALL send(1)",
    );
    p.write("in.csv", ids(1));
    let (refused, taken) = (both_writers(p, &["v", "triggered"]), both_writers(p, &["safe"]));
    failing_task(p, "reaches", "insert into triggered values (1)");
    failing_task(p, "stays", "insert into safe values (1)");
    p.serve();
    for map in &refused {
        assert_mentions(&failure(p, map, map, ""), &["old, which is stored by MyISAM"]);
    }
    assert_eq!(p.count("old"), 0);
    for map in &taken {
        assert_eq!(completed(p, map), "1 1 0 0 1");
    }
    assert_mentions(&failure(p, "reaches", "reaches", ""), &[MAY_HAVE_COMMITTED]);
    assert!(!failure(p, "stays", "stays", "").contains(MAY_HAVE_COMMITTED));
}

fn a_myisam_table_that_the_catalog_hides_fails_the_load(p: &Project) {
    let user = limited_source(p);
    p.sql(MYISAM);
    p.write("in.csv", ids(1));
    for name in ["v", "triggered"] {
        p.sql(&format!("GRANT INSERT ON {name} TO {user}"));
        load(p, name, &limited(&table(name)));
    }
    p.serve();
    for name in ["v", "triggered"] {
        assert_mentions(&failure(p, name, name, ""), &["MyISAM", "checkpoint"]);
    }
    assert_eq!(p.count("triggered"), 0);
}

/// The id that the application's next INSERT gets.
fn next_id(p: &Project, table: &str) -> String {
    p.sql(&format!("INSERT INTO {table} (n) VALUES (-1)"));
    let id = p.text(&format!("SELECT id FROM {table} WHERE n = -1"));
    p.sql(&format!("DELETE FROM {table} WHERE n = -1"));
    id
}

fn the_next_id_follows_those_that_were_loaded(p: &Project) {
    let id = match p.kind {
        Kind::Sqlite => "INTEGER",
        Kind::Postgres => "SERIAL",
        Kind::MySql => "INTEGER AUTO_INCREMENT",
        Kind::MariaDb => {
            p.sql("CREATE SEQUENCE s");
            "INTEGER DEFAULT NEXT VALUE FOR s"
        }
    };
    p.sql(&format!("CREATE TABLE t (id {id} PRIMARY KEY, n INTEGER, CHECK (n < 9))"));
    p.write("in.csv", "id,n\n5,1\n3,1\n1000,9\n");
    load(p, "table", &table("t"));
    load(p, "given", &sql("insert into t (n, id) values (:n, :id)"));
    load(p, "computed", &sql("insert into t values (:id + 100, :n)"));
    p.serve();
    assert_eq!((completed(p, "table"), next_id(p, "t")), ("3 2 0 1 1".into(), "6".into()));
    p.write("in.csv", "id,n\n20,1\n");
    for (map, next) in [("given", "21"), ("computed", "121")] {
        completed(p, map);
        assert_eq!(next_id(p, "t"), next);
    }
}

fn a_sequence_is_found_and_never_moved_back(p: &Project) {
    let identity = "INTEGER GENERATED ALWAYS AS IDENTITY";
    p.sql(&format!(
        "CREATE TABLE always (id {identity}, n INTEGER);
         CREATE TABLE ahead (id {identity}, n INTEGER); ALTER TABLE ahead ALTER id RESTART 500;
         CREATE TABLE odd (id {identity} (INCREMENT 2), n INTEGER);
         CREATE TABLE down (id {identity} (INCREMENT -1 MAXVALUE 9), n INTEGER);
         CREATE TABLE parted (id {identity}, n INTEGER) PARTITION BY RANGE (n);
         CREATE TABLE part PARTITION OF parted DEFAULT;
         CREATE TABLE behind (n INTEGER, id SERIAL); CREATE TABLE left_alone (id SERIAL, n INTEGER);
         CREATE VIEW inner_view AS SELECT id AS \"the key\", n FROM behind;
         CREATE VIEW v AS SELECT n, \"the key\" AS id FROM inner_view"
    ));
    p.write("in.csv", "id,n\n10,1\n4,1\n");
    let cases = [
        ("always", "always", "11"),
        ("ahead", "ahead", "500"),
        ("odd", "odd", "11"),
        ("down", "down", "3"),
        ("part", "parted", "11"),
        ("v", "behind", "11"),
        ("left_alone", "left_alone", "1"),
    ];
    for (name, ..) in cases {
        let keys = if name == "left_alone" { ", sequences = 'leave'" } else { "" };
        load(p, name, &(table(name) + keys));
    }
    p.serve();
    for (name, owner, next) in cases {
        assert_eq!((completed(p, name), next_id(p, owner)), ("2 2 0 0 1".into(), next.into()));
    }
}

fn no_record_is_blamed_for_a_sequence(p: &Project) {
    p.sql(
        "CREATE TABLE behind (id SERIAL PRIMARY KEY, n INTEGER); INSERT INTO behind VALUES (2, 0);
         CREATE TABLE spent (id INTEGER GENERATED ALWAYS AS IDENTITY (MAXVALUE 2), n INTEGER)",
    );
    p.write("in.csv", "n\n1\n2\n3\n");
    load(p, "behind", &table("behind"));
    load(p, "spent", &table("spent"));
    p.serve();
    assert_mentions(&failure(p, "behind", "behind", ""), &["no record is to blame", "'id'"]);
    assert_mentions(&failure(p, "spent", "spent", ""), &["reached maximum value"]);
}

fn ids_are_refused_if_the_login_may_not_advance_their_sequence(p: &Project) {
    let user = limited_source(p);
    p.sql(&format!(
        "CREATE TABLE t (id SERIAL PRIMARY KEY, n INTEGER); INSERT INTO t (n) VALUES (0); \
         GRANT SELECT, INSERT, UPDATE ON t TO {user}; GRANT USAGE ON t_id_seq TO {user}"
    ));
    let upsert = limited(&format!("mode = 'upsert', {}", table("t")));
    load(p, "upsert", &upsert);
    load(p, "sql", &limited(&sql("insert into t values (:id, :n)")));
    load(p, "leave", &format!("sequences = 'leave', {upsert}"));
    p.serve();
    p.write("in.csv", "id,n\n1,1\n");
    assert_eq!(completed(p, "upsert"), "1 1 0 0 1");
    p.write("in.csv", "id,n\n7,1\n");
    for (eventid, map) in [("new", "upsert"), ("sql", "sql")] {
        assert_mentions(&failure(p, eventid, map, ""), &["t_id_seq", "sequences = \"leave\""]);
    }
    assert_eq!(ids_in(p, "t"), "1");
    assert_eq!((completed(p, "leave"), next_id(p, "t")), ("1 1 0 0 1".into(), "2".into()));
    p.sql(&format!("GRANT UPDATE ON t_id_seq TO {user}"));
    p.obey("new", "RESTART", "");
    assert_eq!((p.ended("new"), next_id(p, "t")), ("COMPLETED".into(), "8".into()));
}

fn only_ids_that_arrive_concern_the_sequence(p: &Project) {
    let user = limited_source(p);
    p.sql(&format!(
        "CREATE TABLE t (id SERIAL PRIMARY KEY, n INTEGER UNIQUE); \
         GRANT SELECT, INSERT, UPDATE ON t TO {user}"
    ));
    load(p, "drop", &sql("insert into t values (:id, :n) on conflict do nothing"));
    load(p, "upsert", &limited(&format!("mode = 'upsert', {}", table("t"))));
    p.serve();
    p.write("in.csv", "id,n\n5,1\n2147483647,1\n");
    assert_eq!((completed(p, "drop"), next_id(p, "t")), ("2 1 1 0 1".into(), "6".into()));
    p.write("in.csv", "id,n\n5,2\n");
    assert_eq!(completed(p, "upsert"), "1 1 0 0 1");
    p.write("in.csv", "id,n\n5,2\n7,3\n");
    assert_mentions(&failure(p, "new", "upsert", ""), &["such as 7", "t_id_seq"]);
}

/// Like [`load`], in chunks of two records.
fn load_in_pairs(p: &Project, name: &str, writer: &str) {
    let reader = "commit_every = 2\nreader = { kind = 'csv', path = 'in.csv' }";
    chunk(p, name, &format!("skip_limit = 99\n{reader}\nwriter = {{ {writer} }}"));
}

fn a_statement_that_fails_for_every_record_loses_none(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, n INTEGER, day DATE)");
    p.sql("CREATE TABLE rates (n INTEGER); INSERT INTO rates VALUES (1), (2)");
    p.write("in.csv", ids(5));
    load_in_pairs(p, "rate", &sql("insert into t (id, n) values (:id, :id * 1.0 / :rate)"));
    load_in_pairs(p, "day", &sql("insert into t (id, day) values (:id, cast(:day as date))"));
    let typed = "insert into t (day) values (cast(concat('x', :id) as date))";
    load_in_pairs(p, "typed", &sql(typed));
    load_in_pairs(p, "many", &sql("insert into t (id, n) values (:id, (select n from rates))"));
    p.serve();
    for map in ["rate", "day", "many"] {
        let message = failure(p, map, map, if map == "day" { "day=2026-02-30" } else { "rate=0" });
        // PostgreSQL reads a constant before it runs anything.
        let is_plain = map == "day" && p.kind == Kind::Postgres;
        assert_mentions(
            &message,
            &[if is_plain { "no record is to blame" } else { "refused every record" }],
        );
    }
    assert_eq!(p.count("t") + p.count("bt_skips"), 0);
    assert_mentions(&failure(p, "typed", "typed", ""), &["refused every record"]);
    p.sql("DELETE FROM rates WHERE n = 2");
    p.obey("many", "RESTART", "");
    assert_eq!((p.ended("many"), ids_in(p, "t")), ("COMPLETED".into(), "1 2 3 4 5".into()));
}

fn refusals_are_skipped_only_once_a_record_is_taken(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, CHECK (id > 4))");
    load_in_pairs(p, "load", &table("t"));
    p.serve();
    p.write("in.csv", ids(4));
    assert_mentions(&failure(p, "none", "load", ""), &["line 2", "refused every record"]);
    p.write("in.csv", ids(5));
    assert_eq!((completed(p, "load"), p.count("bt_skips")), ("5 1 0 4 1".into(), 4));
    p.write("in.csv", "id\n5\n");
    assert_eq!(p.run("duplicates", "load", ""), "COMPLETED");
}

fn a_value_that_may_not_reach_a_column_is_never_skipped_for_it(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, cash DECIMAL(9,2), units DECIMAL(9,4))");
    p.write("in.csv", "id,k,v\n1,C,10.50\n2,U,3.1415\n");
    let (cash, units) =
        ("case when :k = 'C' then :v else 0.0 end", "case when :k = 'U' then :v else 0.0 end");
    load(p, "case", &sql(&format!("insert into t values (:id, {cash}, {units})")));
    let routed = "insert into t (id, cash) select :id, :v where :k = 'C'; \
                  insert into t (id, units) select :id, :v where :k = 'U'";
    load(p, "where", &sql(routed));
    load(p, "whole", &sql("insert into t (id) select :v where :k = 'X' and :id > 0"));
    load(p, "keyed", &sql("update t set cash = :v where id = :id"));
    p.serve();
    assert_eq!([completed(p, "case"), completed(p, "where")], ["2 2 0 0 1"; 2]);
    assert_eq!(p.count("t WHERE cash = 10.5 OR units = 3.1415"), 4);
    // PostgreSQL casts a parameter before it looks at a condition.
    if p.kind != Kind::Postgres {
        assert_eq!(completed(p, "whole"), "2 0 2 0 1");
    }
    p.write("in.csv", "id,v\n1,1.005\n");
    assert_mentions(&failure(p, "keyed", "keyed", ""), &["3 decimals"]);
}
