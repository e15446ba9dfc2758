//! Files with several types of record, and fields with a type or a scale.

use super::reading::{drain, folder};
use super::*;

pub(super) const FIXED: &str = "kind = 'fixed', emit = 'detail', \
    records.header = { starts = 'H', fields = [{ width = 1 }, { name = 'day', width = 8, type = 'date' }] }, \
    records.detail = { starts = 'D', fields = [{ width = 1 }, { name = 'id', width = 2 }, { name = 'amount', width = 5, scale = 2 }] }, \
    records.trailer = { starts = 'T', fields = [{ width = 1 }, { name = 'count', width = 2, scale = 0 }, { name = 'total', width = 6, scale = 2 }] }, \
    records.padding = { starts = 'TT' }";

pub(super) const CSV: &str = "kind = 'csv', emit = 'detail', \
    records.header = { starts = 'H', fields = ['', { name = 'day', type = 'date' }] }, \
    records.detail = { starts = 'D', fields = ['', 'id', { name = 'amount', scale = 2 }] }, \
    records.trailer = { starts = 'T', fields = ['', 'count', { name = 'total', scale = 2 }] }, \
    records.padding = { starts = 'TT' }";

fn read(keys: &str, text: &str) -> Vec<String> {
    drain(reader(folder(&[text.as_bytes()]).path(), keys))
}

/// Puts the day of the latest header into each record, where the checks can see it.
struct WithDay(Boxed);

impl Reader for WithDay {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.0.open(at)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let has_read = self.0.read(record)?;
        if has_read {
            let day = record.latest("header").unwrap().text("day")?.to_owned();
            record.set("day", &day);
        }
        Ok(has_read)
    }

    fn position(&mut self) -> Result<Position> {
        self.0.position()
    }
}

#[test]
fn each_record_has_its_own_header_from_every_checkpoint_and_in_partitions() {
    let fixed = [
        "H20260413\nDa 00150\nDb -0025\nT02000125\nH20260414\nT00000000\nH20260415\nDc 00000\n\
         X\nDd 99999\nT02099999\nTTTT\n",
        "H20260416\nT00000000\n",
        "H20260417\r\nDe 00001\r\nT01000001",
    ];
    let csv = [
        "H,20260413\nD,a,150\n\"D\",b,-25\nT,2,125\nH,20260414\nT,0,0\nH,20260415\nD,c,0,,\n\
         DX\nD,d,99999\nT,2,99999\nTT,x\n",
        "H|20260416\nT|0|0\n",
        "\u{feff}H;2026-04-17\r\nD;e;1\r\nT;1;1",
    ];
    let blocks = fixed.map(|it| it.lines().fold(String::new(), |all, it| format!("{all}{it:9}")));
    let expected = [
        "id=a amount=1.50 day=2026-04-13",
        "id=b amount=-0.25 day=2026-04-13",
        "id=c amount=0.00 day=2026-04-15",
        "id=d amount=999.99 day=2026-04-15",
        "id=e amount=0.01 day=2026-04-17",
    ];
    for (keys, files) in [
        (FIXED, fixed),
        (CSV, csv),
        (&format!("{FIXED}, record_bytes = 9"), blocks.each_ref().map(String::as_str)),
    ] {
        let folder = folder(&files.map(str::as_bytes));
        let all = |records: Vec<Record>| records.iter().map(values).collect::<Vec<_>>();
        assert_eq!(all(check_reader(|| WithDay(reader(&folder, keys)))), expected, "{keys}");
        for count in 1..=12 {
            let partitions = reader(&folder, keys).0.partition(count).unwrap();
            let read = |part| check_reader(|| WithDay(reader(&folder, keys).within(part)));
            assert_eq!(all(partitions.iter().flat_map(read).collect()), expected, "{keys}");
        }
    }
}

#[test]
fn only_an_emitted_or_unknown_record_can_be_skipped() {
    assert_eq!(
        read(FIXED, "H20260413\nX1\nDa 1.500\nDb 001\nDc 00100\nH2026041x\nDd 00100\n"),
        [
            "line 2: 'X1' begins no known type of record (detail starts with 'D', header starts \
             with 'H', padding starts with 'TT', trailer starts with 'T')",
            "line 3: column 'amount', value '1.500': a field with a scale has digits alone; if the \
             file's numbers have a decimal separator, give the field type = \"decimal\" in its place",
            "line 4: the line ends inside the field 'amount', after '001'",
            "id=c amount=1.00",
            "0, line 6: column 'day', value '2026041x': it is not a date or time; for an unusual \
             spelling, give the reader a date_format; a header record cannot be skipped, so mend \
             it and restart",
        ]
    );
    let read = read(CSV, "H,20260413\nD,a\nD,a,1,x\nT,2,1\n");
    assert_eq!(read[0], "line 2: it has 2 fields, and a detail record has 3");
    assert!(read[1].starts_with("line 3: it has 4 fields") && read.len() == 2, "{read:?}");
}

#[test]
fn a_file_begins_with_its_header_and_ends_with_its_trailer() {
    for (text, expected) in [
        ("", "0 lacks its trailer; has all"),
        ("H20260413\nDa 00150\n", "0 lacks its trailer; has all"),
        (
            "H20260413\nT00000000\nH20260413\n",
            "0 lacks its trailer: records follow the one in line 2",
        ),
        (
            "H20260413\nT00000000\nDa 00150\n",
            "0 lacks its trailer: records follow the one in line 2",
        ),
        ("Da 00150\nT01000150\n", "0, line 1: the file begins with a detail record, and lacks"),
        ("H20260413\nT0000", "0, line 2: the line ends inside the field 'total'"),
    ] {
        let last = read(FIXED, text).pop().unwrap();
        assert!(last.starts_with(expected), "{text:?}: {last}");
    }
}

#[test]
fn several_emitted_types_share_their_fields() {
    let keys = "kind = 'csv', emit = ['b', 'other'], records.b = { starts = 'B', fields = ['', 'id', 'x'] }, \
                records.other = { fields = ['y', 'ID'], ignore_rest = true }";
    assert_eq!(read(keys, "B,1,p\nBob,2,more\n"), ["id=1 x=p y=NULL", "id=2 x=NULL y=Bob"]);
}

#[test]
fn a_checkpoint_without_a_field_of_the_header_is_refused() {
    let folder = folder(&[b"H,20260413\nD,a,1\nD,b,2\nT,2,3\n"]);
    let mut first = reader(&folder, &CSV.replace("name = 'day'", "name = 'date'"));
    first.open(None).unwrap();
    first.read(&mut Record::new()).unwrap();
    let fault = reader(&folder, CSV).open(Some(&first.position().unwrap())).unwrap_err();
    assert!(fault.to_string().contains("have gained a type or a field"), "{fault}");
}

#[test]
fn a_scaled_number_has_its_sign_where_the_field_says() {
    let numbers = ["12.30", "-12.34", "0.00", "-0.01", "0.10"];
    let record = |text: &&str| {
        let mut record = Record::new();
        record.set_number("n", text);
        record
    };
    let records: Vec<_> = numbers.iter().map(record).collect();
    for (sign, expected) in [
        ("", "001230 -01234 000000 -00001 000010 "),
        (", sign = 'leading'", "+01230 -01234 +00000 -00001 +00010 "),
        (", sign = 'trailing'", "01230+ 01234- 00000+ 00001- 00010+ "),
        (", sign = 'overpunch'", "00123{ 00123M 00000{ 00000J 00001{ "),
        (", zeros = false", "  1230  -1234      0     -1     10 "),
        (", sign = 'none'", "001230 000000 000010 "),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let keys =
            format!("kind = 'fixed', fields = [{{ name = 'n', width = 6, scale = 2{sign} }}]");
        let path = folder.path().join("out");
        let text = || std::fs::read_to_string(&path).unwrap().replace('\n', " ");
        assert_eq!(check_writer(&records, || writer(&path, 1, &keys), text), expected);
        let kept = numbers.iter().filter(|it| !(sign.contains("none") && it.starts_with('-')));
        let kept: Vec<_> = kept.map(|it| format!("n={it}")).collect();
        assert_eq!(drain(reader(&folder, &keys)), kept);
    }
}

#[test]
fn a_typed_field_takes_no_value_in_doubt() {
    let keys =
        |field: &str| format!("kind = 'fixed', fields = [{{ name = 'n', width = 6, {field} }}]");
    for (field, text, expected) in [
        ("scale = 2", "00012J", "line 1: column 'n', value '00012J': it is not a number"),
        ("scale = 2", "     -", "line 1: column 'n', value '-': it is not a number"),
        (
            "scale = 2, sign = 'none'",
            "-00001",
            "line 1: column 'n', value '-00001': it is negative",
        ),
        (
            "scale = 2, type = 'integer'",
            "000150",
            "line 1: column 'n', value '000150': it is not a whole",
        ),
        ("type = 'decimal'", " 1.234", "0, line 1: column 'n', value '1.234': "),
        ("type = 'decimal'", "  12,5", "n=12.5"),
        (
            "type = 'decimal'",
            "    $5\n    €5",
            "0, line 2: column 'n', value '€5': earlier amounts",
        ),
        ("type = 'date', date_format = '%d%m%y'", "130420", "n=2020-04-13"),
    ] {
        let last = read(&keys(field), text).pop().unwrap();
        assert!(last.starts_with(expected), "{field}, {text}: {last}");
    }
}

#[test]
fn a_wrong_layout_is_a_fault_of_the_definition() {
    for (old, new, expected) in [
        (
            "emit = 'detail',",
            "",
            "emit must name the type whose records are written: detail, header",
        ),
        (
            "emit = 'detail'",
            "emit = 'detial'",
            "emit: there is no record type 'detial'; did you mean",
        ),
        ("emit = 'detail'", "emit = 'padding'", "emit: the record type 'padding' has no field"),
        ("emit", "skip_last = 1, emit", "skip_last does not go with record types"),
        ("'TT'", "'T'", "the record types 'padding' and 'trailer' have the same starts"),
        ("'TT'", "''", "records.padding: starts is empty"),
        ("starts = 'TT'", "start = 'TT'", "unknown key 'start'; did you mean 'starts'?"),
        ("'count'", "'Total'", "records.trailer: two fields have the name 'total'"),
        ("type = 'date'", "typ = 'date'", "unknown key 'typ'; did you mean 'type'?"),
        (
            "type = 'date'",
            "sign = 'leading'",
            "records.header: the field 'day': sign needs a scale",
        ),
        ("type = 'date'", "value = '1'", "records.header: value is for the fields of a writer's"),
    ] {
        for keys in [FIXED, CSV] {
            let keys = format!("{}, path = 'a'", keys.replace(old, new));
            let cause = with_config(Path::new("."), &keys, ReaderPlan::new).err().unwrap().cause;
            assert!(cause.starts_with(expected), "{keys}: {cause}");
        }
    }
}
