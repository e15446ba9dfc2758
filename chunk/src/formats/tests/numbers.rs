//! A column of a file has one convention, wherever it is read as a number.

use super::*;
use crate::{ProcessorConfig, ProcessorPlan};

const CONVERT: &str = "kind = 'convert', fields = { amount = 'decimal' }";
const FILTER: &str = "kind = 'filter', keep = 'amount > 0'";
const CSV: &str = "kind = 'csv'";

/// The amounts that pass the processors, and then any fault.
fn amounts(mut reader: Boxed, processors: &[&str]) -> Vec<String> {
    let make = |keys: &&str| match with_config(Path::new("."), keys, ProcessorConfig::plan) {
        Ok(ProcessorPlan::Declared(make)) => make(&Params::new()).unwrap(),
        _ => panic!("{keys}"),
    };
    let (mut processors, mut all): (Vec<_>, _) = (processors.iter().map(make).collect(), vec![]);
    reader.open(None).unwrap();
    loop {
        let mut record = Record::new();
        if !reader.read(&mut record).unwrap() {
            return all;
        }
        match processors.iter_mut().try_for_each(|it| it.process(&mut record).map(drop)) {
            Ok(()) => all.push(record.text("amount").unwrap().to_owned()),
            Err(fault) => {
                assert!(!fault.is_bad(), "{fault}");
                all.push(fault.to_string());
                return all;
            }
        }
    }
}

fn folder(files: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (index, text) in files.iter().enumerate() {
        std::fs::write(folder.path().join(index.to_string()), text).unwrap();
    }
    folder
}

fn load(keys: &str, files: &[&str], processors: &[&str]) -> Vec<String> {
    amounts(reader(&folder(files), keys), processors)
}

#[track_caller]
fn assert_fails_at_once(loaded: &[String], parts: &[&str]) {
    assert!(parts.iter().all(|it| loaded[0].contains(it)), "{loaded:.300?}");
}

#[test]
fn a_doubt_fails_the_first_record_in_every_format() {
    let fixed = "kind = 'fixed', fields = [{ name = 'amount', width = 9 }]";
    for values in [["950", "12.500", "1.234.567"], ["950", "1.234.567", "12.500"]] {
        for (keys, text) in [
            (CSV, format!("amount\n{}", values.join("\n"))),
            (fixed, values.map(|it| format!("{it:>9}\n")).concat()),
            ("kind = 'jsonl'", values.map(|it| format!("{{\"amount\":\"{it}\"}}\n")).concat()),
        ] {
            for processor in [CONVERT, FILTER] {
                let loaded = load(keys, &[&text], &[processor]);
                assert_fails_at_once(&loaded, &["'12.500'", "'1.234.567'", "decimal = \",\""]);
            }
            let decided = load(&format!("{keys}, decimal = ','"), &[&text], &[CONVERT]);
            assert_eq!(decided, values.map(|it| it.replace('.', "")));
        }
    }
}

#[test]
fn a_doubt_is_found_in_any_file_and_at_any_offset() {
    let files = ["amount\n950\n1.234.567\n", "Amount\n12.500\n"];
    assert_fails_at_once(&load(CSV, &files, &[CONVERT]), &["0, line 3", "1, line 2"]);
    assert_fails_at_once(&load(CSV, &["id;amount\n1;950\n2;12.500\n"], &[CONVERT]), &["line 3"]);
    // The search reads blocks of 128 KiB.
    for length in 131_030..131_060 {
        let text = format!("note,amount\n{},1.234.567\nx,12.500\n", "x".repeat(length));
        assert_fails_at_once(&load(CSV, &[&text], &[CONVERT]), &["'12.500'"]);
    }
}

#[test]
fn a_late_value_in_doubt_fails_the_first_record() {
    for (to, keys, first, late, setting) in [
        ("bigint", "", "7", "4.11111E+15", "exact_exponents"),
        ("bigint", "", "7", "1.000", "decimal ="),
        ("double", "", "7", "\"1,234\"", "decimal ="),
        ("decimal", "", "7", "$5\n1,5 EUR", "two currencies"),
        ("date", "", "13/04/2026", "03/04/2026", "date_order"),
        ("date", "", "13/04/2026", "04/14/2026", "date_order"),
        ("date", ", date_format = '%d%m%y'", "2026-04-13", &doubtful_date(), "years_from"),
    ] {
        let (keys, convert) = (format!("{CSV}{keys}"), CONVERT.replace("decimal", to));
        for first in [first, ""] {
            let text = format!("id,amount\n1,{first}\n1,{late}\n1,13/04/2026\n");
            let folder = folder(&[&text]);
            assert_fails_at_once(&amounts(reader(&folder, &keys), &[&convert]), &[setting]);
            let partitions = reader(&folder, &keys).0.partition(2).unwrap();
            let partition = reader(&folder, &keys).within(&partitions[0]);
            assert_fails_at_once(&amounts(partition, &[&convert]), &["line 3", setting]);
        }
    }
    let text = "code,amount\n4.11111E+15,4.11111E+15\n03/04/2026,7\n";
    let (float, whole) =
        (CONVERT.replace("decimal", "double"), CONVERT.replace("decimal", "bigint"));
    assert_eq!(load(CSV, &[text], &[&float, &whole]), ["4111110000000000", "7"]);
}

fn doubtful_date() -> String {
    format!("0102{:02}", (chrono::Datelike::year(&chrono::Utc::now()) + 8) % 100)
}

#[test]
fn a_doubt_follows_its_own_column() {
    let text = "code,amount\n1.234.567,1.085\n12.345,950\n";
    assert_eq!(load(CSV, &[text], &[CONVERT]), ["1.085", "950"]);
    let swap = "kind = 'rename', fields = { code = 'amount', amount = 'code' }";
    assert_fails_at_once(&load(CSV, &[text], &[swap, CONVERT]), &["'12.345'"]);
    assert_eq!(load(CSV, &["amount\n1.234.567\n950\n"], &[CONVERT]), ["1234567", "950"]);
}

#[test]
fn each_partition_knows_of_a_doubt_in_another() {
    let folder = folder(&["amount\n12.500\n950\n950\n950\n1.234.567\n"]);
    let mut partitions = reader(&folder, CSV).0.partition(2).unwrap();
    let load = |partition: &Position| amounts(reader(&folder, CSV).within(partition), &[CONVERT]);
    partitions.iter().for_each(|it| assert_fails_at_once(&load(it), &["'12.500'", "line 6"]));

    // Version 0.1.0 stored only a description.
    partitions[0].as_object_mut().unwrap().remove("conflicts");
    partitions[0]["conflict"] = "an old doubt".into();
    assert_fails_at_once(&load(&partitions[0]), &["an old doubt"]);
}

#[test]
fn a_column_has_one_currency() {
    let text = "amount\tfee\n$1,234.56\t12,50 €\n0\t0\n-$5\t1 €\n";
    let fee = "kind = 'convert', fields = { fee = 'decimal' }";
    assert_eq!(load("kind = 'tsv'", &[text], &[CONVERT, fee]), ["1234.56", "0", "-5"]);
    for keys in [CSV, "kind = 'csv', decimal = '.'"] {
        for processor in [CONVERT, FILTER] {
            let loaded = load(keys, &["amount\n$5\n£7\n"], &[processor]);
            assert_fails_at_once(&loaded, &["line 3", "'£7'", "two currencies"]);
        }
    }
}

#[test]
fn no_record_is_bad_for_a_constant() {
    let set = "kind = 'set', fields = { amount = 'ten' }";
    assert_fails_at_once(&load(CSV, &["id\n1\n"], &[set, CONVERT]), &["not a number"]);
}
