use std::io::Write;

use encoding_rs::GBK;
use rowcall_record::convert::DecimalSeparator;
use tempfile::TempDir;

use super::*;
use crate::Fault;

/// Files named `0`, `1` and so on.
pub(super) fn folder(files: &[&[u8]]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        std::fs::write(folder.path().join(index.to_string()), bytes).unwrap();
    }
    folder
}

pub(super) const CSV: &str = "kind = 'csv'";
const COMMA: &str = "kind = 'csv', decimal = ','";
pub(super) const JSONL: &str = "kind = 'jsonl'";

pub(super) fn csv_with(fields: &str, header: bool) -> String {
    format!("{CSV}, fields = {:?}, header = {header}", names(fields))
}

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(Into::into).collect()
}

fn fixed(more: &str) -> String {
    let fields = "[{ name = 'id', width = 2 }, { width = 1 }, { name = 'name', width = 4 }]";
    format!("kind = 'fixed', fields = {fields}, short_lines = true, {more}")
}

/// Each record as its values, or its fault.
pub(super) fn drain(mut reader: impl Reader) -> Vec<String> {
    let mut all: Vec<_> = reader.open(None).err().iter().map(Fault::to_string).collect();
    let mut goes_on = all.is_empty();
    while goes_on {
        let mut record = Record::new();
        match reader.read(&mut record) {
            Ok(true) => all.push(values(&record)),
            Err(Fault::Bad(cause)) => all.push(format!("line {}: {cause}", record.line)),
            end => {
                all.extend(end.err().map(|fault| fault.to_string()));
                goes_on = false;
            }
        }
    }
    all
}

fn read_csv(text: impl AsRef<[u8]>) -> Vec<String> {
    drain(reader(folder(&[text.as_ref()]).path(), CSV))
}

pub(super) fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// U+0A0D and U+4E0A hold the bytes of line breaks in UTF-16.
const AWKWARD: &str =
    "\"id\",\"name\"\r\n1,\"a\r\nb\"\r\n\r\n2,\"\"\"上\u{a0d}\n3,x\"\r\n4,\r\n5,\"\"";
const AWKWARD_RECORDS: [&str; 4] =
    ["id=1 name=a\r\nb", "id=2 name=\"上\u{a0d}\n3,x", "id=4 name=NULL", "id=5 name="];

type Case = (String, Vec<u8>, &'static [&'static str]);

fn cases() -> Vec<Case> {
    let people = &["id=1 name=年报", "id=02 name=NULL", "id=3 name=c"];
    let gbk = |text| GBK.encode(text).0.into_owned();
    let json = "{\"id\":1,\"name\":\"\\u5e74报\"}\r\n\n{\"id\":\"02\",\"name\":null}\nbad\n{\"id\":3,\"name\":\"c\"}";
    vec![
        (CSV.into(), format!("\u{feff}{AWKWARD}").into(), &AWKWARD_RECORDS),
        (CSV.into(), utf16(AWKWARD, u16::to_le_bytes), &AWKWARD_RECORDS),
        (CSV.into(), utf16(AWKWARD, u16::to_be_bytes), &AWKWARD_RECORDS),
        // The second byte of this character is a `|`.
        (format!("{CSV}, encoding = 'gbk'"), gbk("id|name\r1|亅\r2|b|c\r"), &["id=1 name=亅"]),
        (JSONL.into(), json.into(), people),
        (fixed("widths_in = 'characters'"), " 1-年报  \n02\n\n3 -c\n".into(), people),
        (fixed("widths_in = 'bytes', encoding = 'gbk'"), gbk(" 1-年报\r\n02-    \r\n3 -c"), people),
        (fixed("record_bytes = 8, encoding = 'gbk'"), gbk(" 1-年报 02-     3 -c    \n"), people),
    ]
}

#[test]
fn every_file_reader_goes_on_at_every_boundary() {
    for (keys, bytes, right) in cases() {
        let folder = folder(&[&bytes, &gzip(&bytes)]);
        let records = check_reader(|| reader(&folder, &keys));
        assert_eq!(records.iter().map(values).collect::<Vec<_>>(), right.repeat(2));
    }
}

#[test]
fn each_record_lies_in_exactly_one_partition() {
    for (keys, bytes, right) in cases() {
        let folder = folder(&[&bytes, &gzip(&bytes), &bytes]);
        let reader = || reader(&folder, &keys);
        for count in [1, 2, 5, 40] {
            let parts = reader().0.partition(count).unwrap();
            let read = |part| check_reader(|| reader().within(part));
            let records: Vec<_> = parts.iter().map(read).collect();
            assert_eq!(records.concat().iter().map(values).collect::<Vec<_>>(), right.repeat(3));
            assert!(count == 1 || records.iter().filter(|it| !it.is_empty()).count() > 1);
        }
    }
}

#[test]
fn only_a_change_in_the_part_already_read_is_refused() {
    let position_after = |text: &[u8]| {
        let folder = folder(&[b"id\n1\n", text]);
        let mut reader = reader(&folder, CSV);
        reader.open(None).unwrap();
        (0..2).for_each(|_| assert!(reader.read(&mut Record::new()).unwrap()));
        reader.position().unwrap()
    };
    let reopen = |at: &Position, files: &[&[u8]]| reader(folder(files).path(), CSV).open(Some(at));
    let at = position_after(b"id\n2\n3\n");
    assert_eq!(reopen(&at, &[b"id\n1\n", b"id\n2\n4\n5\n", b"id\n6"]), Ok(()));
    let changed: [&[&[u8]]; 5] = [
        &[b"id\n7\n", b"id\n2\n3\n"],
        &[b"id\n1\n", b"id\n7\n3\n"],
        &[b"id\n1\n", b"id\n"],
        &[b"id\n1\n"],
        &[b"id\n0\n", b"id\n1\n", b"id\n2\n3\n"],
    ];
    for files in changed {
        assert!(reopen(&at, files).unwrap_err().to_string().contains("has changed"), "{files:?}");
    }
    let at = position_after(b"id\n2");
    assert_eq!(reopen(&at, &[b"id\n1\n", b"id\n2\n3"]), Ok(()));
    assert!(reopen(&at, &[b"id\n1\n", b"id\n23"]).is_err());

    let parts = reader(folder(&[b"id\n1\n2\n"]).path(), CSV).0.partition(2).unwrap();
    let replaced = folder(&[b"id\n1\n3\n"]);
    assert!(reader(&replaced, CSV).within(&parts[1]).open(None).is_err());
}

#[test]
fn a_file_as_people_save_it_gives_the_rows_of_a_clean_one() {
    let right = ["id=1 name=Ann sum=5", "id=2 name=NULL sum=7"];
    for text in [
        "id,name,sum\n1,Ann,5\n2,,7\n",
        "ID;Name;SUM\r\n1;Ann;5\r\n;;\r\n2;;7\r\n\x1a",
        "id\tname\tsum\n1\tAnn\t5\n2\t\t7",
        "sep=;\nid;name;sum\n1;Ann;5\n2;;7\n",
        "\n\nSales, January\n\nid,name,sum\n1,Ann,5\n2,,7\n\n\n",
        "Sales,,\nPrinted,2026-01-31,\n,,\nid,name,sum\n1,Ann,5\n2,,7\n",
        " id , name , sum   \n 1 , \"Ann\" , 5   \n 2 ,  , 7  \n",
        ",id,name,sum,,\n,1,Ann,5,,\n,2,,7\n",
        "id,name,sum\n1,Ann,5,\n2,,7,\n",
    ] {
        assert_eq!(read_csv(text), right, "{text:?}");
    }
    assert_eq!(read_csv("a;b\n1,5;2,5\n3,5;4,5"), ["a=1,5 b=2,5", "a=3,5 b=4,5"]);
    assert_eq!(read_csv("name,2025,2026\nAnn,x,y\n"), ["name=Ann 2025=x 2026=y"]);
    assert_eq!(read_csv("a\n\"\"\n5\"\n"), ["a=", "a=5\""]);
}

/// The records, or the fault, with `|` between them.
pub(super) fn read_for(columns: &str, keys: &str, text: &str) -> String {
    let folder = folder(&[text.as_bytes()]);
    let mut reader = reader(&folder, keys);
    reader.0.expect(names(columns));
    drain(reader).join("|")
}

#[test]
fn no_record_is_taken_for_a_title_or_a_header() {
    for text in [
        "name\nAlice\nBob\n\nSmith; John\nDoe; Jane\n",
        "iban,name\nDE01,Alice\nDE02,Smith, John\nDE03,Doe, Jane\n",
        "Report\niban,name\nDE01,Alice\n",
    ] {
        let read = read_for("", CSV, text);
        assert!(read.contains("give the reader skip_lines = 0 for the first"), "{text:?}: {read}");
    }
    for (columns, text, right) in [
        (
            "name",
            "name\nAlice\nSmith; John\nDoe; Jane\n",
            "name=Alice|name=Smith; John|name=Doe; Jane",
        ),
        ("", "name\nAlice\nBob\nSmith, John\n", "name=Alice|name=Bob|name=Smith, John"),
        ("iban name", "Report\nIBAN,Name\nDE01,Alice\n", "iban=DE01 name=Alice"),
        (
            "",
            "Account;DE01\nFrom;2026\n\ndate;text;sum\n1.1.2026;x;1,50\n",
            "date=1.1.2026 text=x sum=1,50",
        ),
    ] {
        assert_eq!(read_for(columns, CSV, text), right);
    }
    let declared = |text| read_for("", &csv_with("iban name note", true), text);
    assert_eq!(
        declared("iban,name,\nDE01,Ann,late\nDE02,Bob,\n"),
        "iban=DE01 name=Ann note=late|iban=DE02 name=Bob note=NULL"
    );
    assert_eq!(declared("Konto,Wer,Was\nDE01,Ann,x\n"), "iban=DE01 name=Ann note=x");
    for text in [
        "DE01,Ann,x\niban,name,note\nDE02,Bob,y\n",
        "1,Ann,x\n2,Bob,y\n",
        "Konto,Wer,\nDE01,Ann,late\nDE02,Bob,\n",
    ] {
        assert!(declared(text).contains("skip_lines"), "{text:?}: {}", declared(text));
    }
}

#[test]
fn a_tie_between_delimiters_is_settled_by_names_or_refused() {
    let headless = csv_with("iban sum", false);
    assert!(
        read_for("", &headless, "DE01;12,50\nDE02;7,25\n").contains("give the reader a delimiter")
    );
    let text = "iban;sum, net\nDE01;12,50\n";
    assert!(read_for("", CSV, text).contains("give the reader a delimiter"));
    assert_eq!(read_for("iban sum_net", CSV, text), "iban=DE01 sum, net=12,50");

    let folder = folder(&[b"DE01;12,50\n"]);
    assert_eq!(
        drain(reader(&folder, &format!("{headless}, decimal = ','"))),
        ["iban=DE01 sum=12,50"]
    );
}

#[test]
fn a_short_line_gives_no_cut_value() {
    for unit in ["characters", "bytes"] {
        let read = |short_lines, zeros, text| {
            let fields =
                format!("[{{ name = 'sum', width = 4, zeros = {zeros} }}, {{ width = 2 }}]");
            let more = format!("widths_in = '{unit}', short_lines = {short_lines}");
            read_for("", &format!("kind = 'fixed', fields = {fields}, {more}"), text)
        };
        assert_eq!(read(false, false, "0123\r\n12  \n"), "sum=0123|sum=12");
        assert!(
            read(false, false, "012\r\n")
                .starts_with("line 1: the line ends before the field 'sum'")
        );
        assert_eq!(read(true, false, "012"), "sum=012");
        assert!(
            read(true, true, "012").starts_with("line 1: the line ends inside the field 'sum'")
        );
    }
}

#[test]
fn a_json_key_may_be_missing_only_if_it_is_known() {
    let folder = folder(&[b"{\"id\":1}\n{\"id\":2,\"Amount\":5}\n"]);
    let mut reader = reader(&folder, "kind = 'jsonl', optional = 'rare'");
    let mut record = Record::new();
    reader.open(None).unwrap();
    assert_eq!(reader.read(&mut record), Ok(true));
    assert_eq!(["amount", "rare"].map(|it| record.shape.optional(it)), [Ok(None), Ok(None)]);
    assert!(matches!(record.shape.optional("amout"), Err(Fault::Fatal(_))));
    assert_eq!(read_for("", JSONL, ""), "");
}

#[test]
fn text_that_a_processor_changes_loses_the_inputs_notation() {
    let folder = folder(&[b"gone;kept;changed\nx;1.234;2,50\n"]);
    let (mut reader, mut record) = (reader(&folder, COMMA), Record::new());
    reader.open(None).unwrap();
    assert_eq!(reader.read(&mut record), Ok(true));
    record.set("kept", "1.234");
    record.set("changed", "1.25");
    record.remove("gone");
    assert_eq!(
        [0, 1].map(|it| record.shape.notation(it).decimal),
        [Some(DecimalSeparator::Comma), None]
    );
}

#[test]
fn names_match_across_spacing_but_not_across_symbols() {
    let find = |name| rowcall_record::names::find(&names("fee amount_eur"), name);
    assert_eq!(["FEE ", "Amount (EUR)", "fee %", "fee#"].map(find), [Some(0), Some(1), None, None]);
}

#[test]
fn what_cannot_be_read_says_where_and_why() {
    let endless = [b"a\n".as_slice(), &vec![b'x'; 17 << 20]].concat();
    let unclosed = format!("a\n\"{}", format!("{}\n", "x".repeat(1 << 20)).repeat(17));
    for (text, fault) in [
        (b"a,b\n1\n".as_slice(), "line 2: the number of its fields is 1, not 2"),
        (b"a,b\nx,y,z\n", "line 2: the number of its fields is 3, not 2"),
        (b"a,b\n\"1\"x,2\n", "line 2: text follows the closing quote of field 1"),
        (b"a,b\n1,2\na,b\n", "line 3: it repeats the header"),
        (b"a,b\n1,\"x\n2,y\n", "0, line 2: a quote that opens on this line is not closed"),
        (b"a,b\n1,\"x\n2,\"y\"\n", "0, line 2: a quote that opens on this line is not closed"),
        (b"a,b\n1,2\n3,\xd6\xd0\n", "0, line 3: it has bytes that are not UTF-8"),
        (b"a\0,\0b\0\n\0", "give the reader encoding"),
        (b"\r\n", "0 is empty"),
        (b"a,a\n1,2\n", "it names 'a' twice"),
        (&endless, "0, line 2: the line is over the limit of 16 MiB"),
        (unclosed.as_bytes(), "within the limit of 16 MiB"),
    ] {
        let read = read_csv(text);
        assert!(read.last().is_some_and(|it| it.contains(fault)), "{fault}: {read:.200?}");
    }
    let zipped = gzip(b"a\n1\n2\n");
    let cut_short = folder(&[&zipped[..zipped.len() - 4]]);
    assert!(try_reader(&cut_short, CSV).is_err());
    let short = drain(reader(folder(&[b" 1-abcd  2-a"]).path(), &fixed("record_bytes = 8")));
    assert!(short[1].contains("ends after 4 of the record's 8 bytes"), "{short:?}");
}
