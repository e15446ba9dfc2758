//! Files that people open in a spreadsheet.

use std::io::Cursor;

use rowcall_common::Zone;
use rowcall_record::convert::Notation;
use rowcall_record::{Origin, Shape};

use super::*;
use crate::parts::Item;
use crate::{Batch, Kind, Writer};

/// The file that a writer makes of one record.
fn written(keys: &str, zone: Option<&str>, fields: &[(&str, Value<'_>)]) -> Result<Vec<u8>> {
    let (folder, mut record) = (tempfile::tempdir().unwrap(), Record::new());
    let notation = Notation { zone: zone.map(|it| Zone::named(it).unwrap()), ..Default::default() };
    record.shape = Shape::new(Vec::new(), Origin { notation, ..Default::default() });
    fields.iter().for_each(|(name, value)| record.set(name, *value));
    let path = folder.path().join("out");
    let mut writer = writer(&path, 1, keys);
    writer.open(None)?;
    writer.write(&mut Batch::new(&mut [Item::kept(record)]))?;
    writer.position()?;
    writer.finish()?;
    Ok(std::fs::read(path).unwrap())
}

fn text(keys: &str, fields: &[(&str, Value<'_>)]) -> Result<String> {
    written(keys, None, fields).map(|it| String::from_utf8(it).unwrap())
}

#[test]
fn a_formula_fails_the_task_until_the_writer_decides() {
    for kind in ["kind = 'csv'", "kind = 'tsv'"] {
        let [escape, keep] = ["escape", "keep"].map(|it| format!("{kind}, formulas = '{it}'"));
        for formula in ["=HYPERLINK(A1)", "=1", "@SUM(A1)", "+1+LOG10(A1)", "-2+cmd|x!A0", "\t=1"] {
            let fields = [("a", formula.into())];
            let fault = text(kind, &fields).unwrap_err();
            assert!(!fault.is_bad() && fault.to_string().contains("formulas ="), "{fault}");
            let cell = |keys| text(keys, &fields).unwrap().replace('"', "");
            assert_eq!(cell(&escape), format!("a\n'{formula}\n"));
            assert_eq!(cell(&keep), format!("a\n{formula}\n"));
        }
        for plain in ["-REFUND", "+49 30 123", "+49(0)30", "-FEE (May)", "@ann", "-12.5", "a=f(x)"]
        {
            for keys in [kind, &escape] {
                assert_eq!(text(keys, &[("a", plain.into())]), Ok(format!("a\n{plain}\n")));
            }
        }
        assert!(text(kind, &[("=A1", "x".into())]).is_err());
        assert_eq!(text(&escape, &[("=A1", "x".into())]).unwrap(), "'=A1\nx\n");
    }
}

#[test]
fn numbers_are_written_with_a_decimal_comma() {
    let fields = [("n", Value::new(Kind::Number, "-1234.50")), ("day", "13.04.2026".into())];
    let layout = "[{ name = 'n', width = 9, zeros = true }, { name = 'day', width = 10 }]";
    for (keys, right) in [
        ("kind = 'csv', delimiter = ';'", "n;day\n-1234,50;13.04.2026\n"),
        ("kind = 'csv'", "n,day\n\"-1234,50\",13.04.2026\n"),
        ("kind = 'tsv'", "n\tday\n-1234,50\t13.04.2026\n"),
        (&format!("kind = 'fixed', fields = {layout}"), "-01234,5013.04.2026\n"),
    ] {
        let keys = format!("{keys}, decimal = ','");
        assert_eq!(text(&keys, &fields).unwrap(), right);
        let fault = text(&keys, &[("n", "1.250".into()), fields[1]]).unwrap_err();
        assert!(!fault.is_bad() && fault.to_string().contains("convert"), "{fault}");
    }
}

#[test]
fn an_instant_is_a_date_in_a_workbook() {
    let part = |zone, kind, text, name| {
        let bytes = written("kind = 'xlsx'", zone, &[("at", Value::new(kind, text))]).unwrap();
        let mut workbook = zip::ZipArchive::new(Cursor::new(bytes)).unwrap();
        std::io::read_to_string(workbook.by_name(name).unwrap()).unwrap()
    };
    let (utc, shanghai) = (None, Some("Asia/Shanghai"));
    for (zone, kind, text, cell) in [
        (utc, Kind::Instant, "2026-04-13T18:00:00Z", "<v>46125.75</v>"),
        (shanghai, Kind::Instant, "2026-04-13T22:00:00Z", "<v>46126.25</v>"),
        (utc, Kind::Instant, "2026-04-13T18:00:00.864001Z", "<v>46125.75001000001"),
        (shanghai, Kind::Timestamp, "2026-04-13 18:00:00", "<v>46125.75</v>"),
        (utc, Kind::Date, "1900-03-01", "<v>61</v>"),
        (utc, Kind::Date, "1900-02-28", "<t>1900-02-28</t>"),
        (utc, Kind::Instant, "2026-04-13T18:00:00.000000001Z", "<t>2026-04-13T18:00:00.000000001Z"),
        (utc, Kind::Instant, "infinity", "<t>infinity</t>"),
    ] {
        let sheet = part(zone, kind, text, "xl/worksheets/sheet1.xml");
        assert!(sheet.contains(cell), "{cell} in {sheet}");
    }
    let styles = |zone| part(zone, Kind::Instant, "2026-04-13T18:00:00Z", "xl/styles.xml");
    assert!(styles(utc).contains("UTC") && !styles(shanghai).contains("UTC"));
}
