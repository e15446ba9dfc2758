//! COBOL files, from the definition to the table. `chunk/src/formats/tests/cobol/` has the details.

use rowcall_testkit::{Project, assert_mentions, on_databases, on_every_database};

use crate::chunk_examples::install;
use crate::chunk_support::{GATE, Gate, chunk, counts, define, failure, ids_in};
use crate::docs::sh;

on_every_database!(cobol_records_survive_a_kill_at_every_boundary);
on_databases!([sqlite]:
    the_mainframe_example_checks_its_trailer,
    a_wrong_copybook_loads_nothing_whatever_may_be_skipped,
    skipped_cobol_records_come_back_as_their_bytes,
);

const COPYBOOK: &str = "01 R. 05 ID PIC 9(3). 05 AMOUNT PIC S9(3)V99 COMP-3.";
const READER: &str = "kind = 'cobol', copybook = 'r.cpy', encoding = 'cp037'";

/// A record in EBCDIC whose amount is -12.34.
fn record(id: usize) -> Vec<u8> {
    format!("{id:03}").bytes().map(|digit| digit | 0xf0).chain([0x01, 0x23, 0x4d]).collect()
}

fn load(keys: &str) -> String {
    format!("reader = {{ {READER}, {keys} }}\nwriter = {{ kind = 'table', table = 't' }}")
}

fn prepare(p: &Project) {
    p.write("r.cpy", COPYBOOK);
    p.sql("CREATE TABLE t (id INTEGER, amount DECIMAL(5, 2))");
}

fn cobol_records_survive_a_kill_at_every_boundary(p: &Project) {
    prepare(p);
    p.settings("lease = '2s'");
    p.write("fixed", (101..=106).flat_map(record).collect::<Vec<_>>());
    p.write(
        "rdw",
        (201..=206).flat_map(|id| [vec![0, 10, 0, 0], record(id)].concat()).collect::<Vec<_>>(),
    );
    let map = p.map("m");
    for format in ["fixed", "rdw"] {
        let load = load(&format!("path = '{format}', record_format = '{format}'"));
        define(p, format, &format!("commit_every = 2\nprocessors = [{GATE}]\n{load}"));
        map.step(format, format);
    }
    let gates = [1, 3, 5].map(|record| [100, 200].map(|task| Gate::at(p, task + record)));
    p.controller();
    p.submit("e", "m", "");
    for gates in &gates {
        let server = p.taskserver("doomed");
        gates.iter().for_each(|gate| _ = gate.reached());
        server.kill();
        gates.iter().for_each(Gate::open);
    }
    p.taskserver("last");

    assert_eq!(p.ended("e"), "COMPLETED");
    assert_eq!(ids_in(p, "t"), "101 102 103 104 105 106 201 202 203 204 205 206");
    assert_eq!(p.text("SELECT DISTINCT amount FROM t"), "-12.34");
}

fn the_mainframe_example_checks_its_trailer(p: &Project) {
    install(p, "mainframe-extract");
    let whole = std::fs::read(p.path("postings.dat")).expect("the example's file");
    p.write("postings.dat", [&whole[..60], &whole[120..]].concat());
    assert_mentions(&p.rowcall(&["run", "postings.toml"]).exits(1), &["trailer.posting_count"]);
    assert!(!p.path("postings.csv").exists());

    p.write("postings.dat", whole);
    p.rowcall(&["run", "postings.toml"]).ok();
    assert_eq!(
        p.read("postings.csv"),
        "account,holder,amount,fee_1,fee_2,branch\n\
         0000417001,Bäckerei am Markt,1250.00,1.50,0.00,12\n\
         0000555002,Kiosk Südstraße,-19.90,0.30,-0.10,12\n\
         0001230003,Hafenlogistik Köln,987654.32,25.00,1.25,407\n"
    );
}

fn a_wrong_copybook_loads_nothing_whatever_may_be_skipped(p: &Project) {
    prepare(p);
    p.write("r.cpy", COPYBOOK.replace("S9(3)V99", "S9(5)V99"));
    p.write("in", (1..=70).flat_map(record).collect::<Vec<_>>());
    chunk(p, "LOAD", &format!("skip_limit = 1000\ncommit_every = 1\n{}", load("path = 'in'")));
    p.serve();
    assert_mentions(&failure(p, "e", "LOAD", ""), &["in does not fit r.cpy", "AMOUNT at byte 4"]);
    assert_eq!(p.count("t"), 0);

    p.write("r.cpy", COPYBOOK);
    p.obey("e", "RESTART", "");
    assert_eq!((p.ended("e"), p.count("t")), ("COMPLETED".into(), 70));

    p.write("r.cpy", "01 R.\n05 P USAGE POINTER.");
    assert_mentions(&p.rowcall(&["check"]).exits(1), &["r.cpy, line 2: POINTER is not supported"]);
}

fn skipped_cobol_records_come_back_as_their_bytes(p: &Project) {
    prepare(p);
    p.sql("CREATE UNIQUE INDEX once ON t (id)");
    let invalid = vec![0xf0, 0x00, 0xf2, 0x0a, 0x0d, 0x0a];
    p.write("in", [record(1), invalid.clone(), record(3), record(1)].concat());
    chunk(p, "LOAD", &format!("skip_limit = 2\n{}", load("path = 'in'")));
    p.serve();
    assert_eq!(p.run("e", "LOAD", ""), "COMPLETED");
    assert_eq!((ids_in(p, "t"), counts(p, "e")), ("1 3".into(), "4 2 0 2 1".into()));
    let skipped = p.rowcall(&["skipped", "e"]).ok();
    assert_mentions(&skipped, &["in, line 2: ID at byte 1", "no zoned number", "| f000f20a0d0a"]);
    sh(p, "rowcall skipped e --records > again");
    assert_eq!(std::fs::read(p.path("again")).ok(), Some([invalid, record(1)].concat()));
}
