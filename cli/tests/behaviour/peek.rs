//! `rowcall peek`: what it proposes must load the file, and it must write nothing.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};
use serde_json::Value;

use crate::chunk_support::{LOAD, define};
use crate::docs::{blocks, sh};
use crate::parquet::duckdb;

on_every_database!(what_it_proposes_loads_each_text_file, a_task_is_checked_and_nothing_is_written);
on_every_database!(
    ignore = "needs DuckDB: run scripts/test",
    what_it_proposes_loads_typed_files_with_their_extremes
);
on_databases!([sqlite]:
    the_peek_page_is_what_it_prints,
    a_doubt_stays_text_until_a_key_decides_it,
    what_it_cannot_read_is_explained,
    every_fault_of_a_whole_input_is_found,
);

fn peek(p: &Project, args: &[&str]) -> Value {
    let printed = p.rowcall(&[&["peek", "--json"], args].concat()).ok();
    serde_json::from_str(&printed).expect("JSON")
}

fn types(peek: &Value) -> String {
    let fields = peek["records"]["fields"].as_array().expect("fields");
    fields.iter().filter_map(|it| it["type"].as_str()).collect::<Vec<_>>().join(" ")
}

/// A file's name, the types that peek must find, and the JSON Lines that its table must then give.
type Case<'a> = (&'a str, &'a str, &'a str);

/// Creates each proposed table, runs each proposed task, and exports the table in the order of its
/// first column.
fn check_loads(p: &Project, cases: &[Case<'_>]) {
    let map = p.map("m");
    for (file, right_types, _) in cases {
        let (peek, table) = (peek(p, &[file]), file.split('.').next().expect("a name"));
        assert_eq!(types(&peek), *right_types, "{peek:#}");
        let proposed = |key: &str| peek["proposal"][key].as_str().expect("a proposal");
        let key = proposed("create_table").split(['"', '`']).nth(3).expect("a column");
        p.sql(proposed("create_table"));
        p.tasks(proposed("task"));
        let reader =
            format!("reader = {{ kind = 'sql', sql = 'select * from {table}', key = '{key}' }}");
        define(p, table, &format!("{reader}\nwriter = {{ kind = 'jsonl', path = 'out/{table}' }}"));
        map.step(&format!("load_{table}"), &format!("LOAD_{}", table.to_uppercase()));
        map.step(table, table).after(&format!("load_{table}"));
    }
    p.serve();
    assert_eq!(p.run("e", "m", ""), "COMPLETED", "{:#?}", p.attempts("e", "path, message"));
    for (file, _, right) in cases {
        let exported = p.read(&format!("out/{}", file.split('.').next().expect("a name")));
        let lines: Vec<_> = exported.lines().collect();
        // Of a long file, only the end is compared.
        let end = &lines[lines.len().saturating_sub(right.lines().count().max(3))..];
        assert_eq!(end.join("\n"), *right, "{file}");
    }
}

fn what_it_proposes_loads_each_text_file(p: &Project) {
    p.write(
        "german.csv",
        b"Ums\xe4tze April\r\n\r\nNr;Empf\xe4nger;Betrag (EUR);Tag;PLZ\r\n\
          1;M\xfcller & S\xf6hne;1.234,50;03.04.2026;01067\r\n2;Stra\xdfenb\xe4ckerei;1.000;13.04.2026;80331\r\n\
          Summe;;2.234,50;;\r\n",
    );
    p.write(
        "quoted.csv",
        "id,price,price %,order\n1,\"12,5\",NULL,4/3/2026\n2,\"1,250\",7,4/30/2026\n",
    );
    p.write(
        "bare.txt",
        "1\t2026-04-13 14:05\t10.200.100.100\n2\t2026-04-14 09:00:30.5\t10.200.100.101\n",
    );
    p.write(
        "codes.csv",
        "id,phone,card,cost\n1,+4930123,12345678901234567890,$5.10\n2,+4930124,1,€5.10\n",
    );
    p.write("none.csv", "id,name\n");
    p.write(
        "wide.csv",
        "\u{feff}id|name\n1|年报\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    p.write("widths.dat", "1  Ann   12.50\n2  Bob    3.00\n");
    let late: String = (1..=1200).map(|id| format!("{{\"id\": {id}, \"n\": {id}}}\n")).collect();
    p.write("late.jsonl", late + r#"{"id": 1201, "n": 0.25, "due": "2026-04-13"}"#);
    sh(p, "gzip late.jsonl");
    p.write(
        "orders.xml",
        r#"<?xml version="1.0"?><o:Orders xmlns:o="urn:o"><o:Day>2026-04-13</o:Day>
           <o:Order id="1"><o:Amt Ccy="EUR">12.50</o:Amt><o:Tag>a</o:Tag><o:Tag>b</o:Tag></o:Order>
           <o:Order id="2"><o:Amt Ccy="GBP">3.00</o:Amt><o:To><o:Nm>A &amp; B</o:Nm></o:To></o:Order>
           </o:Orders>"#,
    );
    p.write("host.cpy", "       01 REC.\n           05 NR PIC 9(2).\n           05 NAME PIC X(4).\n           05 DUE PIC S9(3)V99 COMP-3.\n");
    p.write(
        "host.dat",
        b"\xf0\xf1\xc1\x95\x95\x40\x01\x25\x0d\xf0\xf2\xc2\x96\x82\x40\x00\x00\x1c",
    );
    check_loads(
        p,
        &[
            (
                "german.csv",
                "bigint text decimal(18,2) date text",
                r#"{"nr":1,"empfänger":"Müller & Söhne","betrag_eur":1234.50,"tag":"2026-04-03","plz":"01067"}
{"nr":2,"empfänger":"Straßenbäckerei","betrag_eur":1000.00,"tag":"2026-04-13","plz":"80331"}"#,
            ),
            (
                "quoted.csv",
                "bigint decimal(18,3) bigint date",
                r#"{"id":1,"price":12.500,"price_2":null,"order":"2026-04-03"}
{"id":2,"price":1.250,"price_2":7,"order":"2026-04-30"}"#,
            ),
            (
                "bare.txt",
                "bigint timestamp text",
                r#"{"field_1":1,"field_2":"2026-04-13 14:05:00","field_3":"10.200.100.100"}
{"field_1":2,"field_2":"2026-04-14 09:00:30.5","field_3":"10.200.100.101"}"#,
            ),
            (
                "codes.csv",
                "bigint text text text",
                r#"{"id":1,"phone":"+4930123","card":"12345678901234567890","cost":"$5.10"}
{"id":2,"phone":"+4930124","card":"1","cost":"€5.10"}"#,
            ),
            ("none.csv", "text text", ""),
            ("wide.csv", "bigint text", r#"{"id":1,"name":"年报"}"#),
            (
                "widths.dat",
                "bigint text decimal(18,2)",
                r#"{"field_1":1,"field_2":"Ann","field_3":12.50}
{"field_1":2,"field_2":"Bob","field_3":3.00}"#,
            ),
            (
                "late.jsonl.gz",
                "bigint decimal(18,2) date",
                r#"{"id":1199,"n":1199.00,"due":null}
{"id":1200,"n":1200.00,"due":null}
{"id":1201,"n":0.25,"due":"2026-04-13"}"#,
            ),
            (
                "orders.xml",
                "bigint decimal(18,2) text text",
                r#"{"id":1,"amt":12.50,"amt_ccy":"EUR","to_nm":null}
{"id":2,"amt":3.00,"amt_ccy":"GBP","to_nm":"A & B"}"#,
            ),
            (
                "host.dat",
                "integer text decimal(5,2)",
                r#"{"nr":1,"name":"Ann","due":-12.50}
{"nr":2,"name":"Bob","due":0.01}"#,
            ),
        ],
    );
    p.write(
        "mixed.xml",
        "<a><day>1</day><b><n>1</n><t>x<i>y</i></t></b><b><n>2</n></b><c id='3'/></a>",
    );
    assert_mentions(
        &p.rowcall(&["peek", "mixed.xml"]).ok(),
        &["join takes, and are left out: t.", "outside the records, and are left out: a/day, a/c."],
    );
}

fn what_it_proposes_loads_typed_files_with_their_extremes(p: &Project) {
    duckdb(
        p,
        "COPY (SELECT 1 id, 18446744073709551615::UBIGINT big, 12345678901234567890.12::DECIMAL(25,2) amount, \
         'nan'::DOUBLE rate, '007' code, '\\xFF'::BLOB scan, [1] tags, TIMESTAMP_NS '2026-04-13 14:05:00.123456789' nanos, \
         TIMESTAMPTZ '2099-04-13 14:05:00+02' moment) TO 'typed.parquet'",
    );
    p.write("in.csv", "id,amount,day\n1,12.50,2026-04-13\n2,0.25,2026-04-14\n");
    define(
        p,
        "BOOK",
        "reader = { kind = 'csv', path = 'in.csv' }\nwriter = { kind = 'xlsx', path = 'book.xlsx' }\n\
         processors = [{ kind = 'convert', fields = { id = 'int', amount = 'decimal', day = 'date' } }]",
    );
    p.write("book.toml", "[maps.book.steps]\na = { task = 'BOOK' }");
    p.rowcall(&["run", "book.toml"]).ok();
    let moment = p.kind.pick("2099-04-13T12:05:00Z", "2099-04-13T12:05:00Z", "2099-04-13 12:05:00");
    let typed = format!(
        r#"{{"id":1,"big":18446744073709551615,"amount":12345678901234567890.12,"rate":"NaN","code":"007","scan":"\\xff","nanos":"2026-04-13 14:05:00.123456789","moment":"{moment}"}}"#
    );
    let types =
        "integer decimal(20,0) decimal(25,2) double precision text bytea timestamp(9) timestamptz";
    let book = "{\"id\":1,\"amount\":12.50,\"day\":\"2026-04-13\"}\n\
                {\"id\":2,\"amount\":0.25,\"day\":\"2026-04-14\"}";
    check_loads(
        p,
        &[("typed.parquet", types, &typed), ("book.xlsx", "bigint decimal(18,2) date", book)],
    );
    assert_mentions(&p.rowcall(&["peek", "typed.parquet"]).ok(), &["left out: 'tags'"]);
}

fn the_peek_page_is_what_it_prints(p: &Project) {
    let (scripts, outputs) = (blocks("docs/peek.md", "sh"), blocks("docs/peek.md", "text"));
    assert_eq!(sh(p, &scripts[0]), outputs[0]);
    let (_, proposal) = outputs[0].split_once("\n[tasks.").expect("a task");
    let (task, table) = proposal.split_once("CREATE").expect("a table");
    p.tasks(&format!("[tasks.{task}"));
    p.sql(&format!("CREATE{table}"));
    assert_mentions(&sh(p, &scripts[1]), &["As the writer would get them", "3 records, 0 bad"]);
}

fn a_doubt_stays_text_until_a_key_decides_it(p: &Project) {
    p.write("in.csv", "id;amount;day;born\n1;1.234;03/04/2026;13/04/70\n2;5;04/05/2026;01/01/80\n");
    let undecided = peek(p, &["in.csv"]);
    assert_eq!(types(&undecided), "bigint text text text");
    let notes =
        ["'amount' stays text", "decimal = ", "'day' stays text", "date_order", "two digits"];
    assert_mentions(&undecided["notes"].to_string(), &notes);
    let decided = peek(p, &["in.csv", "--set", "decimal=,", "--set", "date_order=mdy"]);
    assert_eq!(types(&decided), "bigint bigint date text");
    let first = decided["records"]["rows"][0]["values"].to_string();
    assert_eq!(first, r#"["1","1234","2026-03-04","13/04/70"]"#);
}

fn what_it_cannot_read_is_explained(p: &Project) {
    p.tasks("[tasks.ECHO]\nkind = 'noop'");
    p.write("empty", "");
    p.write("array.json", "[{\"id\": 1}]");
    p.write("host.dat", b"\xf0\xf1\xc1\x95\x95\x40\x40\x40");
    p.write("cut.parquet", "PAR1 and no more");
    p.write("ragged.csv", "id,name\n1,a\n2,b,\x1b[2J\n3,c\n");
    for (args, code, message) in [
        (&["ECHOO"][..], 1, "neither a file nor a task's name; did you mean 'ECHO'?"),
        (&["ECHO"], 1, "no chunk task"),
        (&["ECHO", "--set", "a=1"], 2, "are for a file"),
        (&["empty"], 1, "empty is empty"),
        (&["array.json"], 1, "one object a line"),
        (&["host.dat"], 1, "--set copybook=FILE"),
        (&["cut.parquet"], 1, "cut short"),
        (&["ragged.csv", "--set", "delimter=;"], 1, "did you mean 'delimiter'?"),
        (&["ragged.csv"], 0, "3 records, 1 bad.\n  ragged.csv, line 3: "),
    ] {
        let printed = p.rowcall(&[&["peek"], args].concat()).exits(code);
        assert!(printed.contains(message) && !printed.contains('\x1b'), "{printed}");
    }
}

fn a_task_is_checked_and_nothing_is_written(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER); CREATE TABLE s (id INTEGER, day DATE)");
    p.sql("INSERT INTO s VALUES (1, '2026-04-13'), (2, '2026-04-14'), (3, '2026-04-14')");
    p.write("in.csv", "id\n1\nx\n3\n");
    define(p, "LOAD", &format!("skip_limit = 1\nrejects = 'out/rejects.csv'\n{LOAD}"));
    define(
        p,
        "EXPORT",
        "reader = { kind = 'sql', sql = 'select * from s where day = :day', key = 'id' }\n\
         processors = [{ kind = 'compute', fields = { twice = 'id * 2' } }, \
         { kind = 'program', run = ['mkdir', 'out'] }]\nwriter = { kind = 'csv', path = 'out/s.csv' }",
    );
    let load = peek(p, &["LOAD", "--all"]);
    assert_eq!((&load["read"], &load["bad"]), (&3.into(), &1.into()));
    assert_mentions(&load["bad_records"].to_string(), &["in.csv, line 3", "not a number"]);
    let export = peek(p, &["EXPORT", "-p", "day=2026-04-14", "-n", "1"]);
    assert_eq!(types(&export), p.kind.pick("bigint date", "integer date", "integer date"));
    let rows = export["processed"]["rows"].to_string();
    assert_eq!(rows, r#"[{"line":1,"values":["2","2026-04-14","4"]}]"#);
    assert_mentions(&export["notes"].to_string(), &["program"]);
    assert!(!p.path("out").exists());
    for table in ["t", "bt_marks", "bt_skips", "bt_events", "bt_servers"] {
        assert_eq!(p.count(table), 0, "{table}");
    }
}

fn every_fault_of_a_whole_input_is_found(p: &Project) {
    let records: String = (1..=30).map(|id| format!("D{id:03}\n")).collect();
    define(
        p,
        "PAY",
        "expect = ['count(*) = trailer.count']\nwriter = { kind = 'table', table = 't' }\n\
         processors = [{ kind = 'validate', rule = 'id < {limit}' }]\n\
         [tasks.PAY.reader]\nkind = 'fixed'\npath = 'pay.dat'\nemit = 'detail'\n\
         records.detail = { starts = 'D', fields = [{ width = 1 }, { name = 'id', width = 3, scale = 0 }] }\n\
         records.trailer = { starts = 'T', fields = [{ width = 1 }, { name = 'count', width = 3, scale = 0 }] }",
    );
    for (trailer, limit, code, parts) in [
        ("T030\n", "limit=99", 0, &["30 records, 0 bad", "expect holds", "no table 't'"][..]),
        ("T031\n", "limit=99", 1, &["pay.dat", "is 30", "is 31"]),
        ("", "limit=99", 1, &["pay.dat", "trailer"]),
        ("T030\n", "limit=29", 1, &["30 records, 2 bad", "pay.dat, line 29", "skip_limit"]),
    ] {
        p.write("pay.dat", records.clone() + trailer);
        assert_mentions(&p.rowcall(&["peek", "PAY", "-p", limit, "--all"]).exits(code), parts);
        assert_mentions(&p.rowcall(&["peek", "PAY", "-p", limit]).ok(), &["10 records, 0 bad"]);
    }
}
