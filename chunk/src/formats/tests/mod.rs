//! One suite for all formats. A new format adds a line to `ROUND_TRIPS`.

#![allow(
    clippy::needless_borrows_for_generic_args,
    reason = "a temporary folder that is passed by value is deleted before it is read"
)]

mod cobol;
mod control_totals;
mod numbers;
mod reading;
mod record_types;
mod seeds;
mod spreadsheets;
mod structure;
mod totals;
mod workbooks;
mod writing;
mod xml;

use std::path::Path;

use rowcall_common::Params;
use tokio_util::sync::CancellationToken;

use super::FORMATS;
use crate::config::PartTable;
use crate::files::{Destination, FileWriter};
use crate::parts::PartitionedReader;
use crate::testing::{check_reader, check_writer};
use crate::tests::with_config;
use crate::{Position, Reader, ReaderPlan, Record, Result, Value, WriterPlan};

/// Lets the checks, which take a reader by value, take a boxed one.
struct Boxed(Box<dyn PartitionedReader>);

impl Boxed {
    fn within(mut self, partition: &Position) -> Self {
        self.0.restrict(partition).unwrap();
        self
    }
}

impl Reader for Boxed {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.0.open(at)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        self.0.read(record)
    }

    fn position(&mut self) -> Result<Position> {
        self.0.position()
    }
}

/// A reader of all files in a folder.
fn try_reader(folder: impl AsRef<Path>, keys: &str) -> Result<Boxed> {
    let plan = with_config(folder.as_ref(), &format!("{keys}, path = '*'"), ReaderPlan::new);
    let Ok(ReaderPlan::Files(plan)) = plan else { panic!("{keys}: {:?}", plan.err()) };
    plan.make(&Params::new(), &CancellationToken::new()).map(Boxed)
}

fn reader(folder: impl AsRef<Path>, keys: &str) -> Boxed {
    try_reader(folder, keys).unwrap()
}

fn writer(path: &Path, attempt: u32, keys: &str) -> FileWriter {
    let keys = format!("{keys}, path = {:?}", path.file_name().unwrap());
    let (path, encoder) =
        with_config(path.parent().unwrap(), &keys, |table: PartTable, context| {
            let (.., plan) = FORMATS.iter().find(|it| it.0 == table.kind).unwrap();
            plan.unwrap()(context, table).unwrap()
        });
    let file = path.fill(&Params::new()).unwrap();
    let to = Destination { file, key: "k".to_owned(), attempt, appends: false };
    FileWriter::new(to, encoder).with_controls(&Params::from_iter([("day", "2026-04-13")])).unwrap()
}

fn values(record: &Record) -> String {
    let field = |(name, value): (&str, Value<'_>)| {
        format!("{}={}", name.to_lowercase(), if value.is_null() { "NULL" } else { value.text })
    };
    record.fields().map(field).collect::<Vec<_>>().join(" ")
}

/// A kind, and the keys that its writer and its reader both get.
const ROUND_TRIPS: &[(&str, &str)] = &[
    ("xlsx", ""),
    ("csv", ""),
    ("csv", ", delimiter = ';', encoding = 'gb18030', null = 'nil'"),
    ("tsv", ""),
    ("jsonl", ""),
    ("parquet", ""),
    ("fixed", ", fields = [{ name = 'id', width = 3 }, { name = 'name', width = 9 }]"),
    (
        "fixed",
        ", record_bytes = 16, fields = [{ name = 'id', width = 3 }, { name = 'name', width = 9 }]",
    ),
];

#[test]
fn each_format_reads_back_what_it_wrote_from_every_checkpoint_and_in_partitions() {
    for (kind, reader, writer) in FORMATS {
        let is_listed = ROUND_TRIPS.iter().any(|it| it.0 == *kind);
        assert_eq!(is_listed, reader.is_some() && writer.is_some(), "{kind}");
    }
    let names = ["Ann".into(), "年报".into(), Value::NULL, "a,\";\tb".into(), "007".into()];
    let record = |(name, id): (Value<'_>, i32)| {
        let mut record = Record::new();
        record.set_number("id", id);
        record.set("name", name);
        record
    };
    let records: Vec<_> = names.into_iter().zip(-1..).map(record).collect();
    let all = |records: &[Record]| records.iter().map(values).collect::<Vec<_>>();
    for (kind, more) in ROUND_TRIPS {
        let is_compressed = ["parquet", "xlsx"].contains(kind);
        for name in ["out"].into_iter().chain((!is_compressed).then_some("out.gz")) {
            let (folder, keys) = (tempfile::tempdir().unwrap(), format!("kind = '{kind}'{more}"));
            let path = folder.path().join(name);
            let read = || all(&check_reader(|| reader(&folder, &keys)));
            let read = check_writer(&records, || writer(&path, 1, &keys), read);
            assert_eq!(read, all(&records), "{keys} in {name}");

            let partitions = reader(&folder, &keys).0.partition(3).unwrap();
            let read = |partition| check_reader(|| reader(&folder, &keys).within(partition));
            let read: Vec<_> = partitions.iter().flat_map(read).collect();
            assert_eq!(all(&read), all(&records), "{keys} in partitions of {name}");
        }
    }
}

#[test]
fn positions_keep_their_stored_form() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = writer(&folder.path().join("a"), 2, "kind = 'csv'");
    let mut record = Record::new();
    record.set("id", "1");
    crate::Writer::open(&mut writer, None).unwrap();
    crate::tests::write_one(&mut writer, record);
    let checksum = crc32fast::hash(b"id\n1\n");
    assert_eq!(
        crate::Writer::position(&mut writer).unwrap(),
        serde_json::json!({
            "attempt": 2, "length": 5, "checksum": checksum, "columns": ["id"], "expected": [],
        })
    );
    crate::Writer::finish(&mut writer).unwrap();

    let mut reader = reader(&folder, "kind = 'csv'");
    let start = serde_json::json!({ "file": 0, "offset": 0, "line": 0 });
    let end = serde_json::json!({ "file": 0, "offset": 5, "line": 2 });
    assert_eq!(
        reader.0.partition(1).unwrap(),
        [serde_json::json!({ "from": start, "to": end, "checksum": checksum, "disk": [0, 5, 5] })]
    );
    assert_eq!(
        reader.position().unwrap(),
        serde_json::json!({ "place": end, "checksum": checksum })
    );
}

#[test]
fn a_misspelt_kind_or_key_gets_a_suggestion() {
    let root = Path::new(".");
    let of_reader = |keys| with_config(root, keys, ReaderPlan::new).err().unwrap().cause;
    let of_writer = |keys| with_config(root, keys, WriterPlan::new).err().unwrap().cause;
    assert_eq!(of_reader("kind = 'cvs'"), "unknown value 'cvs'; did you mean 'csv'?");
    assert!(
        of_reader("kind = 'zzzzzz'")
            .ends_with("here: csv, tsv, fixed, cobol, jsonl, parquet, xlsx, xml, sql, rust")
    );
    assert_eq!(of_reader("kind = 'csv'"), "missing key 'path'");
    assert_eq!(of_writer("kind = 'xlsx', shet = ''"), "unknown key 'shet'; did you mean 'sheet'?");
    assert_eq!(of_writer("kind = 'csv', bom = 'y'"), "expected a boolean, not a string");
}
