use std::io::Read;

use encoding_rs::GBK;
use rowcall_record::Row;

use super::*;
use crate::tests::write_one;
use crate::{Batch, Fault, Item, Writer};

fn records() -> Vec<Record> {
    let names = [
        "é".into(),
        "中".into(),
        Value::NULL,
        "".into(),
        "a,\"".into(),
        "too long".into(),
        "=1+1".into(),
    ];
    let record = |(name, number): (Value<'_>, i32)| {
        let mut record = Record::new();
        record.set_number("n", number);
        record.set("name", name);
        record
    };
    names.into_iter().zip(-1..).map(record).collect()
}

const CSV: &str = "kind = 'csv', bom = true, formulas = 'keep'";
const XLSX: &str = "kind = 'xlsx', sheet = 'a'";

/// What `read` makes of the file, which is the same wherever the writer is cut off, whether the
/// next try is the same attempt's or a new one's.
fn written(name: &str, format: &str, read: fn(Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    let take = || {
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1, "a draft is left");
        let bytes = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).unwrap();
        read(bytes)
    };
    let mut attempts = 1..;
    let anew = check_writer(&records(), || writer(&path, attempts.next().unwrap(), format), take);
    assert_eq!(check_writer(&records(), || writer(&path, 1, format), take), anew);
    anew
}

#[test]
fn every_text_writer_gives_the_same_bytes_wherever_it_is_cut_off() {
    let right = "\u{feff}n,name\n-1,é\n0,中\n1,\n2,\"\"\n3,\"a,\"\"\"\n4,too long\n5,=1+1\n";
    assert_eq!(written("a.csv", CSV, |it| it), right.as_bytes());
    let unzip = |bytes: Vec<u8>| {
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(&*bytes).read_to_end(&mut plain).unwrap();
        plain
    };
    assert_eq!(written("a.csv.gz", CSV, unzip), right.as_bytes());

    let json = String::from_utf8(written("a.jsonl", "kind = 'jsonl'", |it| it)).unwrap();
    assert!(json.starts_with(
        "{\"n\":-1,\"name\":\"é\"}\n{\"n\":0,\"name\":\"中\"}\n{\"n\":1,\"name\":null}\n"
    ));

    let format = "kind = 'fixed', record_bytes = 8, encoding = 'gbk', \
                  fields = [{ name = 'n', width = 3, zeros = true }, { name = 'name', width = 4 }]";
    let right = "-01é   000中   001     002     003a,\"  005=1+1 ";
    assert_eq!(written("a.dat", format, |it| it), &*GBK.encode(right).0);
}

#[test]
fn a_workbook_is_the_same_wherever_it_is_cut_off_and_holds_no_formula() {
    let sheet = |bytes| {
        let mut workbook = zip::ZipArchive::new(std::io::Cursor::new(bytes)).unwrap();
        let mut sheet = Vec::new();
        workbook.by_name("xl/worksheets/sheet1.xml").unwrap().read_to_end(&mut sheet).unwrap();
        sheet
    };
    let sheet = written("a.xlsx", XLSX, sheet);
    let sheet = String::from_utf8(sheet).unwrap();
    for cell in ["<v>-1</v>", "<is><t>中</t></is>", "<is><t>=1+1</t></is>"] {
        assert!(sheet.contains(cell), "{cell} in {sheet}");
    }
    assert!(!sheet.contains("<f>"));
}

#[test]
fn a_draft_that_is_gone_or_changed_is_never_written_on() {
    let folder = tempfile::tempdir().unwrap();
    let (path, draft) = (folder.path().join("a.csv"), folder.path().join(".rowcall-k-1.part"));
    let last_night = std::time::SystemTime::now() - std::time::Duration::from_secs(86_400);
    std::fs::File::create(&path).unwrap().set_modified(last_night).unwrap();
    let mut first = writer(&path, 1, CSV);
    first.open(None).unwrap();
    write_one(&mut first, records().remove(0));
    let at: Position = first.position().unwrap();
    for contents in [Some("\u{feff}n,name\n-2,é\n"), Some("n"), None] {
        contents
            .map_or_else(|| std::fs::remove_file(&draft), |it| std::fs::write(&draft, it))
            .unwrap();
        let mut next = writer(&path, 2, CSV);
        next.open(Some(&at)).unwrap();
        for fault in [next.position().unwrap_err(), next.finish().unwrap_err()] {
            assert!(fault.to_string().contains("is gone or has changed"), "{fault}");
        }
    }
}

#[test]
fn what_would_not_read_back_is_a_bad_record() {
    let write = |label: &str, value| {
        let keys = format!("kind = 'csv', path = 'a', encoding = '{label}'");
        let plan =
            with_config(Path::new("."), &keys, |table, it| crate::formats::csv::writer(it, table));
        let (_, format) = plan.unwrap();
        let (mut row, mut out) = (Row::default(), Vec::new());
        row.push(value);
        format.record(&["a".to_owned()], &row, &mut out).map(|()| out)
    };
    for (label, value) in [
        ("ascii", "é".into()),
        ("latin1", "€".into()),
        ("shift_jis", "¥".into()),
        ("gbk", "😀".into()),
        ("utf-8", Value::NULL),
    ] {
        assert!(matches!(write(label, value), Err(Fault::Bad(_))), "{label}");
    }
    assert_eq!(write("windows-1252", "€é".into()).unwrap(), b"\x80\xe9\n");
}

#[test]
fn a_step_of_the_clock_neither_hides_a_published_file_nor_passes_off_an_old_one() {
    fn check(name: &str, format: &str) {
        let (now, day) = (std::time::SystemTime::now(), std::time::Duration::from_secs(86_400));
        for is_published in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(name);
            std::fs::write(&path, "last night's file").unwrap();
            let set_time = |time| std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
            set_time(now + day);

            let mut first = writer(&path, 1, format);
            first.open(None).unwrap();
            write_one(&mut first, records().remove(0));
            let at: Position = first.position().unwrap();
            if is_published {
                first.finish().unwrap();
                set_time(now - day);
            } else {
                std::fs::remove_file(folder.path().join(".rowcall-k-1.part")).unwrap();
            }

            // Version 0.1.0 noted when the draft was begun, and nothing about the file before.
            let mut old = at.clone();
            old.as_object_mut().unwrap().remove("replaces");
            let begun = if is_published { now - 2 * day } else { now + 2 * day };
            old["begun"] = serde_json::to_value(begun).unwrap();
            for at in [at, old] {
                let mut next = writer(&path, 2, format);
                next.open(Some(&at)).unwrap();
                assert_eq!(next.finish().is_ok(), is_published, "{name} from {at}");
            }
        }
    }
    check("a.csv", CSV);
    check("a.csv.gz", CSV);
    check("a.xlsx", XLSX);
}

#[test]
fn a_field_that_the_writers_fields_leave_out_is_no_bad_record() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer(&folder.path().join("out"), 1, "kind = 'csv', fields = ['n']");
    writer.open(None).unwrap();
    let fault = writer.write(&mut Batch::new(&mut [Item::kept(records().remove(0))])).unwrap_err();
    assert!(
        !fault.is_bad() && fault.to_string().contains("no column for the field 'name'"),
        "{fault}"
    );
}
