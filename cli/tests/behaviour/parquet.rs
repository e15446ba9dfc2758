//! Parquet files, against DuckDB in both directions.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_support::{chunk, counts, define, failure};

on_databases!(ignore = "needs DuckDB: run scripts/test", [sqlite]:
    what_duckdb_writes_is_read_exactly,
    what_is_written_reads_back_in_duckdb,
    nested_columns_are_refused_by_name,
    partitions_divide_row_groups_and_files,
);
on_databases!(ignore = "needs DuckDB and PostgreSQL: run scripts/test", [postgres]:
    a_query_gives_its_types_and_special_values,
);
on_every_database!(a_value_that_misfits_its_stated_type_is_a_bad_record,);

const RUN_SQL: &str = "
import sys, duckdb
database = duckdb.connect('oracle.duckdb', config={'autoinstall_known_extensions': False})
database.execute('SET TimeZone = UTC')
for statement in database.extract_statements(sys.argv[1]):
    rows = database.execute(statement).fetchall()
    if statement.type == duckdb.StatementType.SELECT:
        for row in rows:
            print(*row, sep='|')
";

/// Runs statements in DuckDB, and returns the rows of its queries.
#[track_caller]
pub fn duckdb(p: &Project, sql: &str) -> Vec<String> {
    let printed = p.spawn(&mut p.python_tool("python", &["-c", RUN_SQL, sql])).wait().ok();
    printed.lines().map(str::to_owned).collect()
}

/// A column's name, its type in DuckDB and in a writer, its edge values, and a value that follows from
/// the random 63 bits `h`.
const COLUMNS: &[(&str, &str, &str, &str, &str)] = &[
    ("flag", "BOOLEAN", "boolean", "true|false", "h % 2 = 0"),
    ("small", "SMALLINT", "smallint", "-32768|32767", "h % 60000 - 30000"),
    ("medium", "INTEGER", "integer", "-2147483648|2147483647", "h % 2000000 - 1000000"),
    ("large", "BIGINT", "bigint", "-9223372036854775808|9223372036854775807", "-h"),
    ("price", "DECIMAL(9,4)", "decimal(9,4)", "-0.0001|99999.9999", "h % 999999999 * 0.0001"),
    ("amount", "DECIMAL(18,2)", "decimal(18,2)", "-9999999999999999.99|0", "h // 99 * -0.01"),
    (
        "total",
        "DECIMAL(38,10)",
        "decimal(38,10)",
        "-9999999999999999999999999999.9999999999|0.0000000001",
        "h || '.' || h % 9999999999",
    ),
    ("single", "FLOAT", "real", "3.4028235e38|-1e-45|0.1", "h / 7"),
    ("ratio", "DOUBLE", "double", "1.7976931348623157e308|-5e-324|0.1", "1000 / h"),
    (
        "day",
        "DATE",
        "date",
        "0001-01-01|9999-12-31|1969-12-31",
        "DATE '1900-01-01' + (h % 99999)::INT",
    ),
    ("clock", "TIME", "time", "00:00:00|23:59:59.999999", "make_timestamp(h // 99999)"),
    (
        "stamp",
        "TIMESTAMP",
        "timestamp",
        "0001-01-01 00:00:00|9999-12-31 23:59:59.999999|1969-12-31 23:59:59.5",
        "make_timestamp(-h // 999)",
    ),
    (
        "nanos",
        "TIMESTAMP_NS",
        "timestamp(9)",
        "1969-12-31 23:59:59.999999999",
        "make_timestamp_ns(h // 2)",
    ),
    (
        "moment",
        "TIMESTAMP WITH TIME ZONE",
        "timestamptz",
        "2026-10-25 02:30:00+02",
        "make_timestamp(h // 999)",
    ),
    ("note", "VARCHAR", "text", "|007| a,\"b\"\n年报🙂", "'x' || h % 50"),
    ("document", "JSON", "json", "{\"a\":[1.10,null]}", "'[' || h || ']'"),
];

/// Makes the table `t` of `COLUMNS`, in which every eleventh random value is NULL.
fn create_table() -> String {
    let column = |(name, duckdb, _, edges, random): &(&str, &str, &str, &str, &str)| {
        format!(
            "CASE WHEN id < 4 THEN string_split('{edges}', '|')[id + 1]::{duckdb} \
             WHEN hash(id, '{name}') % 11 > 0 THEN ({random})::{duckdb} END AS {name}"
        )
    };
    let columns: Vec<_> = COLUMNS.iter().map(column).collect();
    format!(
        "CREATE TABLE t AS SELECT id, {} FROM (SELECT range AS id, (hash(range) >> 1)::BIGINT AS h \
         FROM range(5000));",
        columns.join(", ")
    )
}

/// A query for the number of rows in which two tables differ.
fn differences(one: &str, other: &str) -> String {
    format!(
        "SELECT count(*) FROM ((FROM {one} EXCEPT ALL FROM {other}) \
         UNION ALL (FROM {other} EXCEPT ALL FROM {one}));"
    )
}

fn types_of(table: &str) -> String {
    format!(
        "SELECT string_agg(column_name || ' ' || column_type, ', ') FROM (DESCRIBE FROM {table});"
    )
}

/// Runs a chunk task for each pair of a reader's and a writer's keys.
fn run_all(p: &Project, pairs: &[(String, String)]) {
    let map = p.map("m");
    for (number, (reader, writer)) in pairs.iter().enumerate() {
        let name = format!("T{number}");
        define(p, &name, &format!("reader = {{ {reader} }}\nwriter = {{ {writer} }}"));
        map.step(&name, &name);
    }
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED", "{:?}", p.attempts("e", "message"));
}

fn file(kind: &str, path: &str) -> String {
    format!("kind = '{kind}', path = '{path}'")
}

fn what_duckdb_writes_is_read_exactly(p: &Project) {
    let options = [
        "COMPRESSION snappy, ROW_GROUP_SIZE 2048",
        "COMPRESSION zstd, PARQUET_VERSION v2",
        "COMPRESSION gzip",
        "COMPRESSION lz4",
        "COMPRESSION uncompressed, PARQUET_VERSION v2, DICTIONARY_SIZE_LIMIT 1",
    ];
    let copy = |(at, options)| format!("COPY t TO '{at}.parquet' ({options});");
    let others = "COPY (SELECT 255::UTINYINT a, 4294967295::UINTEGER b, \
        18446744073709551615::UBIGINT c, 'nan'::DOUBLE d, '-inf'::FLOAT e, 'infinity'::DATE f, \
        '-infinity'::TIMESTAMP g, '2026-04-13 14:05:00.25'::TIMESTAMP_MS h, '\\x00\\xFF'::BLOB i, \
        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::UUID j, INTERVAL '14 months 3 days 1.5 seconds' k, \
        'b'::ENUM('a', 'b') l, NULL m) TO 'others.parquet'";
    let copies: String = options.iter().enumerate().map(copy).collect();
    duckdb(p, &format!("{} {copies} {others}", create_table()));

    let names = (0..options.len()).map(|it| it.to_string()).chain(["others".to_owned()]);
    let pair = |it| (file("parquet", &format!("{it}.parquet")), file("csv", &format!("{it}.csv")));
    run_all(p, &names.map(pair).collect::<Vec<_>>());
    let types: String = COLUMNS.iter().map(|it| format!(", {}: '{}'", it.0, it.1)).collect();
    let csv =
        format!("read_csv('0.csv', columns = {{id: 'BIGINT'{types}}}, allow_quoted_nulls = false)");
    assert_eq!(duckdb(p, &differences("t", &csv)), ["0"]);
    for (at, options) in options.iter().enumerate() {
        assert!(p.read(&format!("{at}.csv")) == p.read("0.csv"), "{options}");
    }
    assert_eq!(
        p.read("others.csv"),
        "a,b,c,d,e,f,g,h,i,j,k,l,m\n255,4294967295,18446744073709551615,NaN,-Infinity,infinity,\
         -infinity,2026-04-13 14:05:00.25,\\x00ff,a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11,\
         P14M3DT1.500S,b,\n"
    );
}

fn what_is_written_reads_back_in_duckdb(p: &Project) {
    let copies = "COPY t TO 'in.csv'; COPY t TO 'in.parquet'; COPY (FROM t LIMIT 0) TO 'none.csv'";
    duckdb(p, &(create_table() + copies));
    let types: String = COLUMNS.iter().map(|it| format!(", {} = '{}'", it.0, it.2)).collect();
    let typed = |path| format!("{}, types = {{ id = 'bigint'{types} }}", file("parquet", path));
    let csv = |path| file("csv", path) + ", trim = false, decimal = '.', exact_exponents = true";
    let mut pairs =
        vec![(csv("in.csv"), typed("csv.parquet")), (csv("none.csv"), typed("0.parquet"))];
    let codecs = ["zstd", "gzip", "none"];
    pairs.extend(codecs.map(|codec| {
        let writer = file("parquet", &format!("{codec}.parquet"));
        (file("parquet", "in.parquet"), format!("{writer}, compression = '{codec}'"))
    }));
    run_all(p, &pairs);

    let files = codecs.iter().chain(&["csv"]).map(|it| format!("'{it}.parquet'"));
    let queries: String = files.map(|it| differences("t", &it) + &types_of(&it)).collect();
    let empty = types_of("'0.parquet'") + "SELECT count(*) FROM '0.parquet';";
    let used = "SELECT any_value(compression) FROM parquet_metadata('[cgnz]*.parquet') \
                GROUP BY file_name ORDER BY file_name";
    let rows = duckdb(p, &format!("{} {queries} {empty} {used}", types_of("t")));
    let types = &*rows[0];
    assert_eq!(rows[1..11], [["0", types].repeat(4), vec![types, "0"]].concat());
    assert_eq!(rows[11..], ["SNAPPY", "GZIP", "UNCOMPRESSED", "ZSTD"]);
}

fn a_query_gives_its_types_and_special_values(p: &Project) {
    p.sql(
        "CREATE TABLE s (id integer, amount numeric(12,2), rate float8, due date, paid timestamptz, \
         scan bytea, huge numeric, old date); \
         INSERT INTO s VALUES (1, 12.5, 'NaN', 'infinity', NULL, '\\x00ff', 1e40 + 1, '0044-03-15 BC'), \
         (2, -3, 2, '2026-04-13', NULL, NULL, 1, '2026-04-13')",
    );
    let reader = "kind = 'sql', sql = 'select * from s', key = 'id'".to_owned();
    run_all(p, &[(reader, file("parquet", "s.parquet"))]);
    assert_eq!(
        duckdb(p, &(types_of("'s.parquet'") + "SELECT COLUMNS(*)::VARCHAR FROM 's.parquet'")),
        [
            "id INTEGER, amount DECIMAL(18,2), rate DOUBLE, due DATE, \
             paid TIMESTAMP WITH TIME ZONE, scan BLOB, huge VARCHAR, old VARCHAR",
            "1|12.50|nan|infinity|None|\\x00\\xFF|10000000000000000000000000000000000000001|0044-03-15 BC",
            "2|-3.00|2.0|2026-04-13|None|None|1|2026-04-13",
        ]
    );
}

fn nested_columns_are_refused_by_name(p: &Project) {
    duckdb(p, "COPY (SELECT [1, 2] tags, 7 id, {a: 1, b: 2} address, 'x' note) TO 'in.parquet'");
    let writer = "writer = { kind = 'csv', path = 'out.csv' }";
    let reader = file("parquet", "in.parquet");
    chunk(p, "ALL", &format!("reader = {{ {reader} }}\n{writer}"));
    chunk(p, "FLAT", &format!("reader = {{ {reader}, fields = ['note', 'id'] }}\n{writer}"));
    p.serve();
    let parts = ["in.parquet", "structs: 'tags', 'address'", r#"fields = ["id", "note"]"#];
    assert_mentions(&failure(p, "all", "ALL", ""), &parts);
    assert_eq!(p.run("flat", "FLAT", ""), "COMPLETED");
    assert_eq!(p.read("out.csv"), "note,id\nx,7\n");
}

fn partitions_divide_row_groups_and_files(p: &Project) {
    duckdb(
        p,
        "CREATE TABLE t AS SELECT range id, nullif('n' || range % 7, 'n0') note FROM range(150000);
         COPY (FROM t WHERE id < 9000) TO 'in1.parquet' (ROW_GROUP_SIZE 2048);
         COPY (FROM t LIMIT 0) TO 'in2.parquet';
         COPY (FROM t WHERE id >= 9000) TO 'in3.parquet' (ROW_GROUP_SIZE 20480)",
    );
    let keys = |path| {
        let (reader, writer) = (file("parquet", "in*.parquet"), file("parquet", path));
        format!("commit_every = 20000\nreader = {{ {reader} }}\nwriter = {{ {writer} }}")
    };
    define(p, "PARTS", &format!("partitions = 3\n{}", keys("out/{partition}.parquet")));
    define(p, "WHOLE", &keys("whole.parquet"));
    let map = p.map("m");
    map.step("cut", "PARTS.cut");
    map.step("copy", "PARTS").after("cut").splitby("partition");
    map.step("whole", "WHOLE");
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED");
    let sizes = "SELECT count(*) FROM glob('out/*'); \
                 SELECT num_row_groups FROM parquet_file_metadata('whole.parquet')";
    let queries =
        differences("t", "'out/*.parquet'") + &differences("t", "'whole.parquet'") + sizes;
    assert_eq!(duckdb(p, &queries), ["0", "0", "3", "2"]);
}

fn a_value_that_misfits_its_stated_type_is_a_bad_record(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, amount DECIMAL(9,2))");
    p.write("in.csv", "id,amount\n1,12.5\n2,0.125\n7,\n");
    let parquet = file("parquet", "a.parquet");
    let writer = format!("writer = {{ {parquet}, types = {{ amount = 'decimal(9,2)' }} }}");
    chunk(p, "OUT", &format!("skip_limit = 1\nreader = {{ {} }}\n{writer}", file("csv", "in.csv")));
    chunk(
        p,
        "IN",
        &format!("reader = {{ {parquet} }}\nwriter = {{ kind = 'table', table = 't' }}"),
    );
    p.serve();
    assert_eq!([p.run("out", "OUT", ""), p.run("in", "IN", "")], ["COMPLETED"; 2]);
    assert_eq!(counts(p, "out"), "3 2 0 1 1");
    assert_mentions(&p.rowcall(&["skipped", "out"]).ok(), &["in.csv, line 3", "3 decimals"]);
    assert_eq!(
        p.rows("SELECT id FROM t WHERE amount = 12.5 OR amount IS NULL ORDER BY id"),
        ["1", "7"]
    );
}
