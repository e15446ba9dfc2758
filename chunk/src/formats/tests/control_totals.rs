//! The first pass of `expect`, and the header and trailer of a written file.

use std::io::Read;

use super::reading::folder;
use super::record_types::{CSV, FIXED};
use super::*;
use crate::{Expect, Writer};

const TOTALS: &[&str] =
    &["count(*) = trailer.count", "sum(amount) = trailer.total", "header.day = {day}"];

/// The fault of the first pass, or `ok`.
fn check(keys: &str, rules: &[&str], files: &[&str]) -> String {
    let folder = folder(&files.iter().map(|it| it.as_bytes()).collect::<Vec<_>>());
    let rules: Vec<_> = rules.iter().map(|it| it.to_string()).collect();
    let (params, end) = (Params::from_iter([("day", "20260413")]), CancellationToken::new());
    match Expect::new(&rules).and_then(|it| it.check(&mut *reader(&folder, keys).0, &params, &end))
    {
        Ok(()) => "ok".to_owned(),
        Err(fault) if fault.is_bad() => panic!("it could be skipped: {fault}"),
        Err(fault) => fault.to_string(),
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|it| text.contains(it)), "{text:?} lacks one of {parts:?}");
}

#[test]
fn each_file_must_agree_with_its_own_trailer() {
    let good = "H20260413\nDa 00150\nDb -0025\nT02000125\n";
    assert_eq!(check(FIXED, TOTALS, &[good, "H20260413\nT00000000\n", good]), "ok");
    assert_eq!(
        check(FIXED, TOTALS, &[good, &good.replace("Db -0025\n", "")]),
        "1 is not as expected: line 3: 'count(*) = trailer.count' does not hold: the left side is \
         1, and the right side is 2; line 3: 'sum(amount) = trailer.total' does not hold: the left \
         side is 1.50, and the right side is 1.25"
    );
    let late = good.replace("0413", "0412");
    assert_has(&check(FIXED, TOTALS, &[&late, good]), &["0 is not", "line 1", "2026-04-12"]);
    assert_has(&check(FIXED, &[], &[good, "H20260413\nDa 00150\n"]), &["1 lacks its trailer"]);
    assert_has(&check(FIXED, TOTALS, &[good, "", good]), &["1 lacks its trailer"]);
}

#[test]
fn a_file_without_records_is_checked_too() {
    let (some, none) = ("id\n1\n", "id\n");
    assert_eq!(check("kind = 'csv'", &["count(*) > 0", "sum(id) = 1"], &[some, some]), "ok");
    for (empty, files) in
        [[none, some, some], [some, none, some], [some, some, none]].iter().enumerate()
    {
        let fault = check("kind = 'csv'", &["count(*) > 0"], files);
        assert!(fault.starts_with(&format!("{empty} is not as expected")), "{fault}");
    }
    assert_has(&check("kind = 'jsonl'", &["count(*) > 0"], &[""]), &["0 is not as expected"]);
}

#[test]
fn a_bad_record_counts_as_far_as_it_can_be_read() {
    let file = "H,20260413\nD,a,150,stray\nX,unknown\nD,b,25\nT,2,175\n";
    assert_eq!(check(CSV, TOTALS, &[file]), "ok");
    let fault = check(CSV, TOTALS, &["H,20260413\nD,a,1x0\nD,b,25\nT,2,175\n"]);
    assert_has(&fault, &["0.25", "1.75", "the first bad record is 0, line 2: column 'amount'"]);
    let fault = check("kind = 'csv'", &["sum(n) < 9"], &["id,n\na,1\nb,many\n"]);
    assert_has(&fault, &["0, line 3: expect: ", "many"]);
}

#[test]
fn a_rule_is_checked_for_each_batch() {
    let keys = "kind = 'csv', emit = 'd', records.d = { starts = 'D', fields = ['', 'n'] }, \
                records.batch = { starts = 'B', fields = ['', 'size'] }, \
                records.batch_trailer = { starts = 'E', fields = ['', 'sum'] }, \
                records.trailer = { starts = 'T', fields = ['', 'lines', 'sum'] }";
    let rules = [
        "count(*) = batch.size",
        "sum(d.n) = batch_trailer.sum",
        "count(*) + count(batch.size) = trailer.lines",
        "sum(batch_trailer.sum) = trailer.sum",
    ];
    let good = "B,0\nE,0\nB,2\nD,1\nD,2\nE,3\nB,1\nD,4\nE,4\nT,6,7\n";
    let two_sections = format!("{good}B,1\nD,4\nE,4\nT,2,4\n");
    assert_eq!(check(keys, &rules, &[good, "T,0,0\n", &two_sections]), "ok");
    assert_has(
        &check(keys, &["batch.size < trailer.lines"], &[good]),
        &["needs a trailer record between the batch record in line 3 and the next"],
    );
    for (old, new, expected) in [
        ("B,0", "B,1", "line 1: 'count(*) = batch.size' does not hold"),
        ("B,2", "B,3", "line 3: 'count(*) = batch.size' does not hold"),
        ("B,1", "B,3", "line 7: 'count(*) = batch.size' does not hold"),
        ("E,3\nB,1\nD,4\nE,4", "E,4\nB,1\nD,4\nE,3", "line 6: 'sum(d.n) = batch_trailer.sum'"),
        ("E,4\nT,6,7", "T,6,3", "needs a batch_trailer record below the records from line 8"),
        ("T,6", "T,5", "the left side is 6, and the right side is 5"),
    ] {
        assert_has(&check(keys, &rules, &[&good.replace(old, new)]), &[expected]);
    }
    // Without a trailer, nothing shows that a file without batches is whole.
    let keys = keys.replace("records.trailer", "records.control");
    assert_eq!(check(&keys, &["sum(n) = control.sum"], &[good]), "ok");
    for text in ["", "B,1\nD,1\n"] {
        assert_has(&check(&keys, &["sum(n) = control.sum"], &[text]), &["needs a control record"]);
    }
}

#[test]
fn a_record_that_has_lost_its_batch_fails_the_file() {
    let unpaired = "kind = 'csv', emit = 'd', records.d = { starts = 'D', fields = ['', 'n'] }, \
                    records.batch = { starts = 'B', fields = ['', 'id'] }, \
                    records.note = { starts = 'N', fields = ['', 'text'] }";
    let paired = &format!("{unpaired}, records.batch_trailer = {{ starts = 'E', fields = [''] }}");
    for (keys, text, expected) in [
        (&**paired, "B,1\nD,1\nN,a\nX\nE\nB,2\nD,2\nE\n", "ok"),
        (paired, "B,1\nD,1\nE\nD,2\nE\n", "0, line 4: this d record lacks the batch record"),
        (paired, "b,1\nD,1\nE\nB,2\nD,2\nE\n", "0, line 2: this d record lacks the batch record"),
        (unpaired, "B,1\nD,1\nb,2\nD,2\n", "it may be the batch record of those below"),
        (unpaired, "D,1\nN,a\nX\nD,2\n", "ok"),
        (
            CSV,
            "H,20260413\nD,a,1\nT,1,1\nD,b,1\nT,1,1\n",
            "line 4: this detail record lacks the header",
        ),
    ] {
        assert_has(&check(keys, &[], &[text]), &[expected]);
    }
}

#[test]
fn a_file_that_is_appended_to_itself_is_refused() {
    let (file, empty) = ("H20260413\nDa 00150\nT01000150\nTTTT\n", "H20260413\nT00000000\n");
    assert_has(
        &check(FIXED, TOTALS, &[&file.repeat(2)]),
        &["from line 5", "repeat those from line 1"],
    );
    let other = format!("{file}{empty}{empty}{}", file.replace("Da", "Db"));
    assert_eq!(check(FIXED, TOTALS, &[&other]), "ok");
}

#[test]
fn a_misspelt_name_fails_even_where_no_record_has_it() {
    for (keys, rule, expected) in [
        (FIXED, "sum(amuont) = 0", "expect: there is no field 'amuont'; did you mean 'amount'?"),
        (FIXED, "trailer.cuont = 0", "expect: there is no field 'trailer.cuont'; did you mean"),
        (FIXED, "trialer.count = 0", "expect: there is no record type 'trialer'; did you mean"),
        (FIXED, "amount > 0", "names 'amount' outside count, sum, min and max"),
        (FIXED, "count(*) = {lines}", "lines"),
        ("kind = 'csv'", "trailer.count = 0", "the reader has no record types"),
    ] {
        assert_has(&check(keys, &[rule], &["H20260413\nT00000000\n"]), &[expected]);
    }
}

fn payments() -> Vec<Record> {
    let record = |(id, amount): (&str, &str)| {
        let mut record = Record::new();
        record.set("id", id);
        record.set_number("amount", amount);
        record
    };
    [("a", "1.50"), ("b", "-20.25"), ("c", "0.005"), ("d", "3")].map(record).into()
}

const FIXED_WRITER: &str = "kind = 'fixed', \
    records.header = { starts = 'H', fields = [{ width = 1 }, { width = 8, type = 'date', value = '{day}' }] }, \
    records.detail = { starts = 'D', fields = [{ width = 1 }, { name = 'id', width = 2 }, { name = 'amount', width = 5, scale = 2 }] }, \
    records.trailer = { starts = 'T', fields = [{ width = 1 }, { width = 2, scale = 0, value = 'count(*)' }, { width = 6, scale = 2, value = 'sum(amount)' }] }";

fn take_text(path: &Path) -> String {
    let (bytes, mut text) = (std::fs::read(path).unwrap(), String::new());
    std::fs::remove_file(path).unwrap();
    assert_eq!(std::fs::read_dir(path.parent().unwrap()).unwrap().count(), 0, "a draft is left");
    if path.extension().is_none() {
        return String::from_utf8(bytes).unwrap();
    }
    flate2::read::MultiGzDecoder::new(&*bytes).read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_header_and_a_trailer_cover_the_written_records_wherever_the_writer_is_cut_off() {
    let totals_first = "kind = 'csv', bom = true, header = true, null = 'nil', \
        fields = ['id', { name = 'amount', scale = 2, sign = 'trailing' }], \
        records.header = { starts = 'H;1', fields = ['', { value = 'count(*)' }, '', { value = 'max(id::text)' }] }";
    let below_names = "kind = 'csv', decimal = ',', delimiter = ';', \
        records.trailer = { fields = [{ value = \"'END'\" }, { value = 'sum(amount)' }] }";
    for (keys, expected, of_none) in [
        (
            FIXED_WRITER,
            "H20260413\nDa 00150\nDb -2025\nDd 00300\nT03-01575\n",
            "H20260413\nT00000000\n",
        ),
        (
            totals_first,
            "\u{feff}\"H;1\",3,,d\nid,amount\na,150+\nb,2025-\nd,300+\n",
            "\u{feff}\"H;1\",0,,nil\nid,amount\n",
        ),
        (below_names, "id;amount\na;1,50\nb;-20,25\nc;0,005\nd;3\nEND;-15,745\n", "END;0\n"),
    ] {
        for name in ["out", "out.gz"] {
            let folder = tempfile::tempdir().unwrap();
            let (path, mut attempt) = (folder.path().join(name), 0);
            for (records, expected) in [(payments(), expected), (Vec::new(), of_none)] {
                let next_attempt = || {
                    attempt += 1;
                    writer(&path, attempt, keys)
                };
                assert_eq!(check_writer(&records, next_attempt, || take_text(&path)), expected);
            }
        }
    }
}

#[test]
fn a_total_that_does_not_fit_publishes_nothing_until_its_field_is_wider() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut narrow = writer(&path, 1, &FIXED_WRITER.replace("width = 6", "width = 2"));
    narrow.open(None).unwrap();
    crate::tests::write_one(&mut narrow, payments().remove(0));
    let at = narrow.position().unwrap();
    let fault = narrow.finish().unwrap_err();
    assert_has(&fault.to_string(), &["the writer's trailer", "sum(amount)", "it is 3 wide"]);
    assert!(!fault.is_bad() && !path.exists());

    let other = writer(&path, 2, &FIXED_WRITER.replace("sum(", "max(")).open(Some(&at));
    assert_has(&other.unwrap_err().to_string(), &["no longer those with which the file was begun"]);
    let mut wide = writer(&path, 3, FIXED_WRITER);
    wide.open(Some(&at)).and_then(|()| wide.finish()).unwrap();
    assert_eq!(take_text(&path), "H20260413\nDa 00150\nT01000150\n");
}

#[test]
fn a_wrong_header_or_trailer_is_a_fault_of_the_definition() {
    for (old, new, expected) in [
        ("value = '{day}'", "name = 'day'", "records.header: the field 'day' needs a value"),
        ("'{day}'", "'ACME'", "records.header: 'ACME' names the field 'ACME' outside count"),
        (
            "starts = 'T'",
            "starts = 'TRL'",
            "records.trailer: fields must begin with a field without",
        ),
        ("name = 'id'", "value = '1'", "value is for a header or a trailer"),
        ("records.header", "records.haeder", "unknown key 'haeder'; did you mean 'header'?"),
        ("'fixed'", "'fixed', record_bytes = 8", "records.header: the fields are 9 wide"),
    ] {
        let keys = format!("{}, path = 'a'", FIXED_WRITER.replace(old, new));
        let cause = with_config(Path::new("."), &keys, WriterPlan::new).err().unwrap().cause;
        assert!(cause.starts_with(expected), "{keys}: {cause}");
    }
}
