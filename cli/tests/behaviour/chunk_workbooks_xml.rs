//! Workbooks and XML documents, from the file to the table.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_examples::install;
use crate::chunk_support::{GATE, Gate, chunk, counts, define, failure, ids, ids_in};

on_every_database!(the_camt053_example_loads_and_balances, both_survive_a_kill_at_every_boundary);
on_databases!([sqlite]: a_workbook_is_mended_below_its_checkpoint, numbers_in_text_are_checked_first);

const TABLE: &str = "writer = { kind = 'table', table = 't' }";

/// Makes `in.xlsx`, whose sheet `April` has the CSV text's values as text.
fn workbook(p: &Project, csv: &str) {
    p.write("cells.csv", csv);
    p.write(
        "make/taskdefine.toml",
        "[tasks.MAKE]\nkind = 'chunk'\nreader = { kind = 'csv', path = '../cells.csv' }\n\
         writer = { kind = 'xlsx', path = '../in.xlsx', sheet = 'April' }",
    );
    p.write("make/make.toml", "[maps.make.steps]\na = { task = 'MAKE' }");
    p.write("make/rowcall.toml", "database = 'sqlite://make.db'");
    p.rowcall(&["run", "make/make.toml", "--config", "make/rowcall.toml"]).ok();
}

fn the_camt053_example_loads_and_balances(p: &Project) {
    install(p, "camt053");
    p.rowcall(&["run", "statement.toml", "--event-id", "e"]).ok();
    assert_mentions(&p.event("e", "outputs"), &[r#""statements":"2""#, r#""unbalanced":"0""#]);
    let sql = "SELECT reference, statement_id, currency, coalesce(payer, payee, '-'), \
               coalesce(purpose, '-'), coalesce(note, '-') FROM camt_entries ORDER BY reference";
    let note = "New fees apply from May.";
    let entries = [
        format!(
            "0000901|EUR-0071|EUR|Example Bäckerei & Café|Invoice 2026-114 less 2% discount|{note}"
        ),
        format!("0000902|EUR-0071|EUR|Example Power; Example Water|April Q2|{note}"),
        format!("0000903|EUR-0071|EUR|-|-|{note}"),
        "0000904|CHF-0019|CHF|Example Freight|Order 88|-".to_owned(),
    ];
    assert_eq!(p.rows(sql), entries);
}

fn both_survive_a_kill_at_every_boundary(p: &Project) {
    p.settings("lease = '2s'");
    p.sql("CREATE TABLE t (id INTEGER)");
    workbook(p, &ids(6));
    for (file, ids) in [("a.xml", 11..14), ("b.xml", 14..17)] {
        p.write(
            file,
            format!("<d>{}</d>", ids.map(|id| format!("<r id='{id}'/>")).collect::<String>()),
        );
    }
    let map = p.map("m");
    for (name, reader) in [
        ("XLSX", "kind = 'xlsx', path = 'in.xlsx', sheet = 'April'"),
        ("XML", "kind = 'xml', path = '*.xml', record = 'd/r', fields = { id = '@id' }"),
    ] {
        define(
            p,
            name,
            &format!("commit_every = 2\nprocessors = [{GATE}]\nreader = {{ {reader} }}\n{TABLE}"),
        );
        map.step(name, name);
    }
    let gates = [1, 3, 5].map(|id| [Gate::at(p, id), Gate::at(p, 10 + id)]);
    p.controller();
    p.submit("e", "m", "");
    for (round, gates) in gates.iter().enumerate() {
        let server = p.taskserver("doomed");
        gates.iter().for_each(|gate| _ = gate.reached());
        server.kill();
        assert_eq!(p.count("t"), round * 4);
        gates.iter().for_each(Gate::open);
    }
    p.taskserver("last");
    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "1 2 3 4 5 6 11 12 13 14 15 16");
}

fn a_workbook_is_mended_below_its_checkpoint(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER)");
    workbook(p, &ids(7).replace('5', "five"));
    chunk(
        p,
        "LOAD",
        &format!("commit_every = 3\nreader = {{ kind = 'xlsx', path = 'in.xlsx' }}\n{TABLE}"),
    );
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["in.xlsx, line 6", "'five'"]);
    for (csv, status) in [(ids(7).replace('2', "9"), "FAILED"), (ids(7), "COMPLETED")] {
        assert_eq!(ids_in(p, "t"), "1 2 3");
        workbook(p, &csv);
        p.obey("e", "RESTART", "");
        assert_eq!(p.ended("e"), status);
    }
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 2 3 4 5 6 7".into(), "7 7 0 0 3".into()));
}

fn numbers_in_text_are_checked_first(p: &Project) {
    p.sql("CREATE TABLE t (id INTEGER, amount DECIMAL(9,3))");
    let rows: String = (1..=300).map(|id| format!("{id},12.500\n")).collect();
    workbook(p, &format!("id,amount\n{rows}301,\"7,25\"\n"));
    let reader = |more| {
        format!("commit_every = 2\nreader = {{ kind = 'xlsx', path = 'in.xlsx'{more} }}\n{TABLE}")
    };
    chunk(p, "LOAD", &reader(""));
    chunk(p, "GERMAN", &reader(", decimal = ','"));
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["line 302", "'7,25'", "decimal = \",\""]);
    assert_eq!(p.count("t"), 0);
    assert_eq!(p.run("f", "GERMAN", ""), "COMPLETED");
    assert_eq!(p.count("t WHERE amount = 12500"), 300);
}
