//! The same payments from each format into CSV, timed as a whole `rowcall run`, beside the programs
//! that a user would pick for that format.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::peers::{self, Peer};
use crate::prices::ROWS;
use crate::report::{Figure, Results};
use crate::rig::{Bench, Rig};

const OUTPUT: &str = "out.csv";

const COPYBOOK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/gnucobol/payment.cpy");

const XML_KEYS: &str = "record = 'Document/BkToCstmrStmt/Stmt/Ntry'
    fields.id = 'NtryRef'
    fields.amount = 'Amt'
    fields.account = 'NtryDtls/TxDtls/RltdPties/CdtrAcct/Id/IBAN'
    fields.payee = 'NtryDtls/TxDtls/RltdPties/Cdtr/Nm'
    fields.booked = 'BookgDt/Dt'
    fields.ccy = 'Amt/@Ccy'
    fields.remittance = 'NtryDtls/TxDtls/RmtInf/Ustrd'";

/// The peers are each a program and its name in the tables.
fn time(
    rig: &Rig,
    results: &mut Results,
    kind: &str,
    keys: &str,
    (usual, times): (usize, usize),
    peers: &[(&'static str, &str)],
) {
    // A figure's name lasts as long as the program.
    let name = |name: &str| &*format!("{name}{}", if times > 1 { ", tenfold" } else { "" }).leak();
    let (bench, count) = (rig.bench(None), rig.scaled(usual * times));
    let (input, size) = (rig.inputs().join(format!("{count}.{kind}")), count.to_string());
    let input_name = input.to_string_lossy();
    if !input.exists() {
        let mut make = bench.program(peers::SCRIPT, &["payments", "-", kind, &size, &input_name]);
        assert!(make.status().expect("the peers' script").success(), "{make:?}");
    }
    bench.map("convert").step("A", "CONVERT");
    bench.tasks(&format!(
        "[tasks.CONVERT]\nkind = 'chunk'\nwriter = {{ kind = 'csv', path = '{OUTPUT}' }}\n\
         [tasks.CONVERT.reader]\nkind = '{kind}'\npath = '{input_name}'\n{keys}"
    ));
    let run = bench.time_whole(&bench.command(&["run", "convert"]));
    verify(&bench, count);
    let work = Figure::new(name(&format!("{kind} to CSV")), ROWS);
    let memory = Figure::new(name(&format!("{kind} to CSV, peak memory")), "MB").at_most(100.0);
    results.add_with_cost(work, rig.kind, count as f64 / run.seconds, run.cost);
    results.add_highest(memory, rig.kind, run.cost.megabytes);
    for (program, label) in peers {
        let peer = Peer::new(program, name(label), work).goal(2.0);
        if peer.is_wanted(rig) {
            peer.time_in(&bench, results, &[kind, &size, &input_name]);
            verify(&bench, count);
        }
    }
}

/// Checks every row by the formulas of `peers/python/payments.py`, and removes the file.
fn verify(bench: &Bench, count: usize) {
    let file = File::open(bench.path(OUTPUT)).expect("the output");
    let mut lines = BufReader::new(file).lines().map(|it| it.expect("a line"));
    let header = lines.next().unwrap_or_default();
    let [id, amount, remittance] = ["id", "amount", "remittance"]
        .map(|name| header.split(',').position(|it| it.ends_with(name)).expect("a column"));
    let mut found = 0;
    for line in lines {
        found += 1;
        let values: Vec<_> = line.split(',').collect();
        let cents = values[amount].parse().map(|it: f64| (it * 100.0).round() as usize);
        let is_right = values.len() == 7
            && (values[id].parse(), cents) == (Ok(found), Ok(found * 7919 % 1_000_003))
            && values[remittance].trim_end() == format!("Invoice {found} with thanks");
        assert!(is_right, "row {found} is {line}");
    }
    assert_eq!(found, count);
    std::fs::remove_file(bench.path(OUTPUT)).expect("the output can be removed");
}

pub fn cobol<const TIMES: usize>(rig: &Rig, results: &mut Results) {
    let keys = format!("copybook = '{COPYBOOK}'\nencoding = 'cp037'");
    let peers = [("gnucobol", "A program in GnuCOBOL"), ("coboljsonifier", "coboljsonifier")];
    time(rig, results, "cobol", &keys, (200_000, TIMES), &peers);
}

pub fn xlsx<const TIMES: usize>(rig: &Rig, results: &mut Results) {
    time(rig, results, "xlsx", "", (50_000, TIMES), &[("openpyxl", "openpyxl")]);
}

pub fn xml<const TIMES: usize>(rig: &Rig, results: &mut Results) {
    time(rig, results, "xml", XML_KEYS, (50_000, TIMES), &[("lxml", "lxml's iterparse")]);
}

pub fn parquet<const TIMES: usize>(rig: &Rig, results: &mut Results) {
    time(rig, results, "parquet", "", (1_000_000, TIMES), &[("duckdb", "DuckDB on one thread")]);
}
