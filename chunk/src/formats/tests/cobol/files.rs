use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

const ACCOUNT: &str = "01 R. 05 ID PIC 9(3). 05 NAME PIC X(6). 05 AMOUNT PIC S9(3)V99 COMP-3.";

pub(super) const ORDER: &str = "01 R. 05 N PIC 9. 05 LINE-ITEM OCCURS 0 TO 2 DEPENDING ON N.
                                10 SKU PIC XX. 10 QTY PIC S9 COMP-3. 05 CITY PIC X(3).";

fn accounts(ids: std::ops::Range<usize>) -> String {
    ids.map(|id| format!("{id:03}Ann   <{id:03}50d>")).collect()
}

pub(super) fn with_rdws(records: &[&str], counted: usize) -> Vec<u8> {
    let record = |text: &&str| {
        let bytes = ebcdic(text);
        [&((bytes.len() + counted) as u16).to_be_bytes()[..], &[0, 0], &bytes].concat()
    };
    records.iter().flat_map(record).collect()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

/// Reads from every checkpoint, whole and in partitions, plain and gzipped.
#[track_caller]
fn assert_reads(copybook: &str, keys: &str, data: &[u8], expected: &[&str]) {
    let keys = all_keys(keys);
    for data in [data, &gzipped(data)] {
        let folder = with_copybook(copybook, data);
        let all = |records: Vec<Record>| records.iter().map(values).collect::<Vec<_>>();
        assert_eq!(all(check_reader(|| reader(&folder, &keys))), expected, "{keys}");
        let partitions = reader(&folder, &keys).0.partition(3).unwrap();
        let read = |partition| check_reader(|| reader(&folder, &keys).within(partition));
        assert_eq!(all(partitions.iter().flat_map(read).collect()), expected, "{keys} in parts");
    }
}

#[test]
fn fixed_records_are_read_once_from_every_checkpoint() {
    let expected = [1, 2, 4].map(|id| format!("id={id} name=Ann amount=-{id}.50"));
    let expected = expected.each_ref().map(String::as_str);
    let body = accounts(1..5).replace("<00350d>", "<0035ad>");
    for (keys, text) in [
        ("", body.clone()),
        ("", format!("{body}<0d0a1a>")),
        (", header_bytes = 2, trailer_bytes = 5", format!("<fffe>{body}TOTAL")),
        (", skip_lines = 1, skip_last = 1", format!("HEADER 01/02{body}TRAILER    4")),
        (", record_bytes = 14", body.replace("d>", "d>  ")),
    ] {
        assert_reads(ACCOUNT, &format!("{EBCDIC}{keys}"), &ebcdic(&text), &expected);
    }
    assert_reads(ACCOUNT, EBCDIC, b"", &[]);
}

#[test]
fn variable_records_have_their_tables_and_what_follows_them() {
    let records = ["1aa<1c>Rio", "0Ulm", "2aa<1c>bb<2d>Ely", "1cc<3c>Ayr   "];
    let expected = [
        "n=1 sku_1=aa qty_1=1 sku_2=NULL qty_2=NULL city=Rio",
        "n=0 sku_1=NULL qty_1=NULL sku_2=NULL qty_2=NULL city=Ulm",
        "n=2 sku_1=aa qty_1=1 sku_2=bb qty_2=-2 city=Ely",
        "n=1 sku_1=cc qty_1=3 sku_2=NULL qty_2=NULL city=Ayr",
    ];
    let rdw = "encoding = 'cp037', record_format = 'rdw'";
    for counted in [4, 0] {
        assert_reads(ORDER, rdw, &with_rdws(&records, counted), &expected);
    }
    let padded = ebcdic(&format!("1aa<1c>Rio???0Ulm??????{}{}", records[2], records[3]));
    assert_reads(ORDER, EBCDIC, &padded, &expected);

    for (record, cause) in [
        ("3aa<1c>bb<2d>Ely", "line 2: N is 3, and its table holds 0 to 2"),
        (" Ulm", "line 2: N is blank, and its table holds 0 to 2"),
        ("0Ulms", "line 2: it has 5 bytes, and the copybook gives it 4"),
        ("1aa<1c>", "line 2: it has 4 bytes, and the copybook gives it 7"),
    ] {
        let found = read(ORDER, rdw, &with_rdws(&[records[0], record, records[1]], 4));
        assert_eq!(found, [expected[0], cause, expected[1]]);
    }
    let whole = with_rdws(&records, 4);
    assert_refused(
        &read(ORDER, rdw, &whole[..whole.len() - 2]),
        "0, line 4: the file ends after 12 of",
    );
    let block = [&[0, whole.len() as u8 + 4, 0, 0], &whole[..]].concat();
    assert_refused(&read(ORDER, rdw, &block), "block descriptor words (BDW)");
    assert_refused(&read(ORDER, rdw, &ebcdic("<00080100>0Ulm")), "spanned record");
}

#[test]
fn lines_may_lack_their_last_blanks_only_if_the_reader_says_so() {
    let copybook = "01 R. 05 ID PIC S99. 05 NAME PIC X(4). 05 FILLER PIC XX.";
    let (keys, text) =
        ("encoding = 'utf-8', record_format = 'lines'", "\u{feff}0AAnna  \r\n\r\n0rBo\r\n03Cleo");
    let expected = ["id=1 name=Anna", "id=-2 name=Bo", "id=3 name=Cleo"];
    assert_reads(copybook, &format!("{keys}, short_lines = true"), text.as_bytes(), &expected);
    assert!(read(copybook, keys, text.as_bytes())[1].contains("short_lines = true"));
    let cut = read(copybook, &format!("{keys}, short_lines = true"), b"01Anna\n02Cl");
    assert_eq!(cut, ["id=1 name=Anna", "line 2: it has 4 bytes, and the copybook gives it 8"]);
    assert_refused(&read(ACCOUNT, keys, b""), "has packed or binary numbers");
}

pub(super) const TYPED: &str = "01 R. 05 KIND PIC X. 05 BODY PIC X(5).
    05 HEAD REDEFINES BODY. 10 DAY PIC 9(4). 10 FILLER PIC X.
    05 PAYMENT REDEFINES BODY. 10 ID PIC XX. 10 AMOUNT PIC S9(3)V99 COMP-3.
    01 TAIL. 05 FILLER PIC X. 05 TOTAL PIC S9(3)V99 COMP-3.";

pub(super) const TYPES: &str = "encoding = 'cp037', emit = 'payment', \
    records.header = { use = 'HEAD', when = { KIND = 'H' } }, \
    records.payment = { use = 'PAYMENT', when = { KIND = ['D', 'C'] } }, \
    records.trailer = { use = 'TAIL', when = { KIND = 'T' } }";

#[test]
fn redefinitions_are_record_types() {
    let records = ["H1231 ", "D01<00150c>", "C02<00050d>", "X03<00000c>", "T<00100c>"];
    let expected = ["kind=D id=01 amount=1.50", "kind=C id=02 amount=-0.50"];
    let fixed = ebcdic(&(records.concat() + "  "));
    assert_reads(TYPED, TYPES, &fixed, &expected);
    let rdw = format!("{TYPES}, record_format = 'rdw'");
    assert_reads(TYPED, &rdw, &with_rdws(&records, 4), &expected);
    assert_eq!(
        read(TYPED, TYPES, &fixed)[2],
        "line 4: it has none of the types in records: KIND is 'X'"
    );

    let others_ignored = format!("{rdw}, records.other = {{ use = [] }}");
    assert_eq!(read(TYPED, &others_ignored, &with_rdws(&records, 4)), expected);

    for (from, to, cause) in [
        ("KIND = 'T'", "KIND = 'C'", "it has both the types 'payment' and 'trailer'"),
        (
            "KIND = 'T'",
            "KINDS = 'T'",
            "records.trailer.when: 'KINDS' is no field of any record type; did you mean 'KIND'?",
        ),
        ("KIND = 'T'", "KIND = 9", "KIND is text, so put 9 in quotes"),
        ("use = 'HEAD', ", "", "records.header: .cpy, line 4: R and TAIL describe the same bytes"),
    ] {
        assert_refused(&read(TYPED, &TYPES.replace(from, to), &fixed), cause);
    }
}

#[test]
fn a_wrong_definition_is_refused_before_any_record() {
    let data = ebcdic(&accounts(0..78));
    let with = |from, to| ACCOUNT.replace(from, to);
    let rdw = "encoding = 'cp037', record_format = 'rdw'";
    for (copybook, keys, cause) in [
        (
            with("X(6)", "X(8)"),
            EBCDIC,
            "no multiple of the 14 that .cpy gives each; its records seem to have 12 bytes",
        ),
        (with("X(6)", "X(7)"), EBCDIC, "seems to have records of 12 bytes, and .cpy gives each 13"),
        (with("X(6)", "X(7)"), "encoding = 'cp037', record_bytes = 13", "does not fit .cpy"),
        (with("COMP-3.", "COMP-3. 05 PIC X(12)."), EBCDIC, "seems to have records of 12 bytes"),
        (
            with("9(3). 05 NAME PIC X(6)", "9(4). 05 NAME PIC X(5)"),
            EBCDIC,
            "78 of its first 78 records are bad",
        ),
        (with("S9(3)V99 COMP-3", "X(3)"), EBCDIC, "control character"),
        (ACCOUNT.into(), ASCII, "it fits with encoding = \"cp037\""),
        (ACCOUNT.into(), rdw, "it fits with record_format = \"fixed\""),
    ] {
        for data in [&data, &gzipped(&data)] {
            assert_refused(&read(&copybook, keys, data), cause);
        }
    }
    assert_refused(&read(ACCOUNT, EBCDIC, &data[..data.len() - 5]), "is it whole");
    let variable = with_rdws(&["001Ann   <00150d>"; 12], 4);
    assert_refused(&read(ACCOUNT, EBCDIC, &variable), "it fits with record_format = \"rdw\"");
}

#[test]
fn text_alone_is_not_read_shifted_or_in_another_encoding() {
    let names = ["Ann Lee", "Bo", "Cleopatra", "Dag Ek", "Eve"];
    let record = |at: usize| format!("{:12}{:12}", names[at % 5], names[at * at % 4]);
    let text: String = (0..300).map(record).collect();
    let copybook = |width: usize| format!("01 R. 05 A PIC X(12). 05 B PIC X({width}).");
    assert_eq!(read(copybook(12), EBCDIC, &ebcdic(&text)).len(), 300);
    for width in [3, 8, 13, 18, 28] {
        assert_refused(&read(copybook(width), EBCDIC, &ebcdic(&text)), "seems to have records of");
    }
    assert_refused(
        &read(copybook(12), "encoding = 'latin1'", &ebcdic(&text)),
        "encoding = \"cp037\"",
    );
    assert_refused(&read(copybook(12), EBCDIC, text.as_bytes()), "is in ASCII or UTF-8");
    let lines: String = (0..48).map(|at| record(at) + "\n").collect();
    assert_refused(&read(copybook(12), ASCII, lines.as_bytes()), "record_format = \"lines\"");
}

#[test]
fn a_load_does_not_go_on_with_another_layout() {
    const BEFORE: &str = "01 A PIC 99.";
    for (copybook, more) in
        [("01 A PIC 9(3).", ""), ("01 A PIC 9V9.", ""), (BEFORE, ", byte_order = 'little'")]
    {
        let (folder, keys) = (with_copybook(BEFORE, b"112233"), all_keys(ASCII));
        let partitions = reader(&folder, &keys).0.partition(2).unwrap();
        let mut first = reader(&folder, &keys);
        first.open(None).unwrap();
        first.read(&mut Record::new()).unwrap();
        std::fs::write(folder.path().join(".cpy"), copybook).unwrap();
        let second = || reader(&folder, &format!("{keys}{more}"));
        for opened in [
            second().open(Some(&first.position().unwrap())),
            second().within(&partitions[1]).open(None),
        ] {
            let fault = opened.unwrap_err();
            assert!(fault.to_string().contains("the copybook or a key"), "{fault}");
        }
    }
}

#[test]
fn a_record_of_totals_is_refused_as_in_other_formats() {
    let copybook = "01 R. 05 NAME PIC X(6). 05 AMOUNT PIC S9(3)V99 COMP-3.";
    let records = ["Ann   <01250c>", "Bo    <01750c>", "TOTAL <03000c>"];
    let expected = ["name=Ann amount=12.50", "name=Bo amount=17.50"];
    for (format, data) in [("fixed", ebcdic(&records.concat())), ("rdw", with_rdws(&records, 4))] {
        let keys = format!("{EBCDIC}, record_format = '{format}'");
        assert_refused(&read(copybook, &keys, &data), "skip_last = 1");
        assert_eq!(read(copybook, &format!("{keys}, skip_last = 1"), &data), expected);
    }
}
