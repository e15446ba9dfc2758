//! Values that mean something else in another type or database, and keys that sort badly.

use rowcall_testkit::{Database, Kind, Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{LOAD, chunk, counts, failure};

on_every_database!(bytes_become_the_text_that_they_encode, long_keys_lose_no_rows);
on_databases!(
    [mariadb, mysql]:
    bits_keep_their_value_between_databases,
    small_flags_are_numbers,
    zero_dates_are_copied_where_the_server_allows_them,
    a_set_is_no_key,
);
on_databases!([sqlite]: a_boolean_column_with_other_numbers_is_refused);

fn copy(query: &str, key: &str, writer: &str) -> String {
    format!("reader = {{ kind = 'sql', sql = '{query}', key = '{key}' }}\nwriter = {{ {writer} }}")
}

const INTO_T: &str = "kind = 'table', table = 't'";
const INTO_FILE: &str = "kind = 'csv', path = 'out.csv'";

fn bytes_become_the_text_that_they_encode(p: &Project) {
    let (bytes, open) = p.kind.pick(("BLOB", "X'"), ("BYTEA", "'\\x"), ("BLOB", "X'"));
    p.sql(&format!(
        "CREATE TABLE s (id INTEGER, note {bytes}); CREATE TABLE t (id INTEGER, note TEXT);
         INSERT INTO s VALUES (1, {open}68c3a9'), (2, {open}ff')"
    ));
    chunk(p, "COPY", &format!("skip_limit = 1\n{}", copy("select * from s", "id", INTO_T)));
    let statement = "kind = 'sql', sql = 'insert into t values (:id, :note)'";
    chunk(p, "SQL", &copy("select * from s where id = 1", "id", statement));
    p.serve();
    assert_eq!(p.run("e", "COPY", ""), "COMPLETED");
    assert_eq!(p.rows("SELECT * FROM t"), ["1|hé"]);
    assert_mentions(&p.rowcall(&["skipped", "e"]).ok(), &["not UTF-8"]);
    if matches!(p.kind, Kind::MariaDb | Kind::MySql) {
        assert_eq!(p.run("f", "SQL", ""), "COMPLETED");
        assert_eq!(p.rows("SELECT * FROM t"), ["1|hé"; 2]);
    } else {
        assert_mentions(&failure(p, "f", "SQL", ""), &["another value", "convert"]);
    }
}

fn long_keys_lose_no_rows(p: &Project) {
    p.sql("CREATE TABLE s (short VARCHAR(400), wide TEXT)");
    let row = |number: usize| {
        let end = number * 7919 % 600;
        format!("('{}{end}', '{}{end}')", "é".repeat(300), "k".repeat(3000))
    };
    p.sql(&format!("INSERT INTO s VALUES {}", (0..600).map(row).collect::<Vec<_>>().join(",")));
    for key in ["short", "wide"] {
        let keys = copy(&format!("select {key} from s"), key, INTO_FILE);
        chunk(p, key, &keys.replace("key =", "page_size = 100, key ="));
    }
    p.serve();
    for key in ["short", "wide"] {
        assert_eq!(p.run(key, key, ""), "COMPLETED");
        assert_eq!(counts(p, key), "600 600 0 0 1");
    }
}

fn bits_keep_their_value_between_databases(p: &Project) {
    let postgres = Database::new(Kind::Postgres);
    let tables =
        "CREATE TABLE t (id INTEGER, bits BIT(8)); CREATE TABLE s (id INTEGER, bits BIT(8))";
    p.sql(tables);
    postgres.sql(&format!("{tables}; INSERT INTO s VALUES (1, B'00000011'), (2, B'00001010')"));
    p.settings(&format!("[sources]\npg = '{}'", postgres.url));
    p.rowcall(&["migrate", "--source", "pg"]).ok();
    let from_postgres =
        |writer| copy("select * from s", "id", writer).replace("key =", "source = 'pg', key =");
    chunk(p, "THERE", &from_postgres(INTO_T));
    chunk(p, "SQL", &from_postgres("kind = 'sql', sql = 'insert into s values (:id, :bits)'"));
    chunk(p, "BACK", &copy("select * from t", "id", &format!("source = 'pg', {INTO_T}")));
    chunk(p, "LOAD", LOAD);
    let statement = "'sql', sql = 'insert into t values (:id, :bits)'";
    chunk(p, "TEXT", &LOAD.replace("'table', table = 't'", statement));
    p.serve();
    for map in ["THERE", "SQL", "BACK"] {
        assert_eq!(p.run(map, map, ""), "COMPLETED");
    }
    for table in ["t", "s"] {
        assert_eq!(p.rows(&format!("SELECT bits + 0 FROM {table} ORDER BY id")), ["3", "10"]);
    }
    assert_eq!(postgres.rows("SELECT bits FROM t ORDER BY id"), ["00000011", "00001010"]);
    p.write("in.csv", "id,bits\n3,00000011\n");
    for map in ["LOAD", "TEXT"] {
        assert_mentions(&failure(p, map, map, ""), &["'00000011'", "varbit"]);
    }
}

fn small_flags_are_numbers(p: &Project) {
    p.sql("CREATE TABLE s (state TINYINT(1)); INSERT INTO s VALUES (0), (1), (2)");
    chunk(p, "EXPORT", &copy("select * from s", "state", INTO_FILE));
    p.serve();
    assert_eq!(p.run("e", "EXPORT", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "state\n0\n1\n2\n");
}

fn a_boolean_column_with_other_numbers_is_refused(p: &Project) {
    p.sql("CREATE TABLE s (state BOOLEAN); INSERT INTO s VALUES (0), (1), (2)");
    chunk(p, "EXPORT", &copy("select * from s", "state", INTO_FILE));
    p.serve();
    assert_mentions(&failure(p, "e", "EXPORT", ""), &["'state' holds 2", "+ 0"]);
}

fn zero_dates_are_copied_where_the_server_allows_them(p: &Project) {
    let columns = "(id INTEGER, day DATE, stamp DATETIME, moment TIMESTAMP NULL)";
    p.client(&format!(
        "SET sql_mode = ''; CREATE TABLE s {columns}; CREATE TABLE t {columns};
         INSERT INTO s VALUES (1, 0, 0, 0), (2, '2026-00-00', '2026-04-00 10:00:00', NULL)"
    ));
    chunk(p, "COPY", &copy("select * from s", "id", INTO_T));
    p.serve();
    if p.client("SELECT @@sql_mode").contains("NO_ZERO_DATE") {
        assert_mentions(&failure(p, "e", "COPY", ""), &["Incorrect date", "0000-00-00"]);
    } else {
        assert_eq!(p.run("e", "COPY", ""), "COMPLETED");
        let print = |table| p.client(&format!("SELECT * FROM {table} ORDER BY id"));
        assert_eq!(print("t"), print("s"));
    }
}

fn a_set_is_no_key(p: &Project) {
    p.sql("CREATE TABLE s (tags SET('b', 'a')); INSERT INTO s VALUES ('a'), ('b')");
    chunk(p, "EXPORT", &copy("select * from s", "tags", INTO_FILE));
    p.serve();
    assert_mentions(&failure(p, "e", "EXPORT", ""), &["ENUM or SET"]);
}

on_databases!([mariadb, mysql]: a_running_total_needs_a_window_function);

fn a_running_total_needs_a_window_function(p: &Project) {
    p.sql("CREATE TABLE s (id INT PRIMARY KEY); INSERT INTO s VALUES (1), (2), (3)");
    let total = |sum: &str| copy(&format!("select id, {sum} as total from s"), "id", INTO_FILE);
    p.write("a.toml", format!("[tasks.A]\nkind = 'chunk'\n{}", total("@t:=coalesce(@t, 0) + id")));
    assert_mentions(&p.rowcall(&["check", "a.toml"]).exits(1), &["cannot assign to a variable"]);

    chunk(p, "EXPORT", &total("sum(id) over (order by id)"));
    p.serve();
    assert_eq!(p.run("e", "EXPORT", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "id,total\n1,1\n2,3\n3,6\n");
}

on_databases!([mysql]: json_is_no_key);

fn json_is_no_key(p: &Project) {
    p.sql("CREATE TABLE s (d JSON); INSERT INTO s VALUES ('[1]'), ('[2]'), ('[10]')");
    chunk(p, "EXPORT", &copy("select d->\"$[0]\" as k from s", "k", INTO_FILE));
    p.serve();
    assert_mentions(&failure(p, "e", "EXPORT", ""), &["key 'k' is JSON"]);
}
