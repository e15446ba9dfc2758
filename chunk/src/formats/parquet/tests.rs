//! What DuckDB does not write: legacy types, unusual encodings, bad values and damage.
//! The behaviour tests compare the rest with DuckDB.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, Int96};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rowcall_common::Params;
use tokio_util::sync::CancellationToken;

use crate::tests::with_config;
use crate::{ReaderPlan, Record, Result, WriterPlan};

/// A file whose columns are all optional. A value is a number, or else bytes in hex, or `null`.
fn file(schema: &str, groups: &[&[&str]], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message m {{ {schema} }}")).unwrap());
    let mut file = SerializedFileWriter::new(vec![], schema, properties.build().into()).unwrap();
    for columns in groups {
        let mut group = file.next_row_group().unwrap();
        for values in *columns {
            let levels: Vec<_> = values.split(' ').map(|it| i16::from(it != "null")).collect();
            let (levels, texts) = (Some(&*levels), values.split(' ').filter(|it| *it != "null"));
            let number = |text: &str| text.parse::<i128>().unwrap();
            let bytes = |text: &str| ByteArray::from(hex::decode(text).unwrap());
            let legacy =
                |it: i128| Int96::from(vec![it as u32, (it >> 32) as u32, (it >> 64) as u32]);
            let mut column = group.next_column().unwrap().unwrap();
            macro_rules! write_as {
                ($writer:ident, $value:expr) => {
                    $writer.write_batch(&texts.map($value).collect::<Vec<_>>(), levels, None)
                };
            }
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(it) => write_as!(it, |it| it == "1"),
                ColumnWriter::Int32ColumnWriter(it) => write_as!(it, |it| number(it) as i32),
                ColumnWriter::Int64ColumnWriter(it) => write_as!(it, |it| number(it) as i64),
                ColumnWriter::Int96ColumnWriter(it) => write_as!(it, |it| legacy(number(it))),
                ColumnWriter::FloatColumnWriter(it) => write_as!(it, |it| number(it) as f32),
                ColumnWriter::DoubleColumnWriter(it) => write_as!(it, |it| number(it) as f64),
                ColumnWriter::ByteArrayColumnWriter(it) => write_as!(it, bytes),
                ColumnWriter::FixedLenByteArrayColumnWriter(it) => {
                    write_as!(it, |it| bytes(it).into())
                }
            }
            .unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

fn plain(schema: &str, columns: &[&str]) -> Vec<u8> {
    file(schema, &[columns], WriterProperties::builder())
}

/// Each record of these files as JSON, or why it is bad.
fn read_in(folder: &Path, files: &[Vec<u8>], keys: &str) -> Result<Vec<String>> {
    for (number, bytes) in files.iter().enumerate() {
        std::fs::write(folder.join(format!("f{number}")), bytes).unwrap();
    }
    let plan = with_config(folder, &format!("kind = 'parquet', path = '*'{keys}"), ReaderPlan::new);
    let Ok(ReaderPlan::Files(plan)) = plan else { panic!("{:?}", plan.err()) };
    let mut reader = plan.make(&Params::new(), &CancellationToken::new())?;
    reader.open(None)?;
    let mut records = Vec::new();
    loop {
        let mut record = Record::new();
        match reader.read(&mut record) {
            Ok(false) => return Ok(records),
            Ok(true) => records.push(record.to_json()),
            Err(fault) if fault.is_bad() => records.push(format!("row {}: {fault}", record.line)),
            Err(fault) => return Err(fault),
        }
    }
}

fn read(files: &[Vec<u8>], keys: &str) -> Result<Vec<String>> {
    read_in(tempfile::tempdir().unwrap().path(), files, keys)
}

#[track_caller]
fn assert_fails(files: &[Vec<u8>], keys: &str, parts: &[&str]) {
    let message = read(files, keys).unwrap_err().to_string();
    assert!(parts.iter().all(|it| message.contains(it)), "{message}");
}

/// 2009-03-01 00:00:01.000000001 in the type `INT96`.
fn legacy_time() -> String {
    (2_454_892_i128 << 64 | 1_000_000_001).to_string()
}

#[test]
fn legacy_and_rare_types_are_exact() {
    let (lowest, minus_one) = (format!("80{}", "00".repeat(16)), "ff".repeat(20));
    for (column, stored, right) in [
        ("int32 a (UINT_32)", "-1", "4294967295"),
        ("int32 a (DECIMAL(9,4))", "-5", "-0.0005"),
        ("binary a (DECIMAL(4,2))", "ff38", "-2.00"),
        ("binary a (DECIMAL(41,2))", &lowest, "-435561429658801233233119497512663310663.68"),
        ("binary a (DECIMAL(45,2))", &minus_one, "-0.01"),
        ("int32 a (DATE)", "-719163", "\"0001-12-31 BC\""),
        ("int32 a (DATE)", "2932897", "\"10000-01-01\""),
        ("int32 a (TIME_MILLIS)", "50700250", "\"14:05:00.25\""),
        ("int64 a (TIME(NANOS,false))", "86400000000000", "\"24:00:00\""),
        ("int64 a (TIMESTAMP_MILLIS)", "-1", "\"1969-12-31T23:59:59.999Z\""),
        ("int96 a", &legacy_time(), "\"2009-03-01 00:00:01.000000001\""),
        ("binary a", "00ff", "\"\\\\x00ff\""),
        ("binary a (ENUM)", "4551", "\"EQ\""),
    ] {
        let file = plain(&format!("optional {column};"), &[&format!("null {stored}")]);
        assert_eq!(read(&[file], "").unwrap(), ["{\"a\":null}", &format!("{{\"a\":{right}}}")]);
    }
}

#[test]
fn a_legacy_timestamp_of_spark_is_an_instant() {
    let version = KeyValue::new("org.apache.spark.version".into(), "3.5.1".to_owned());
    let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![version]));
    let file = file("optional int96 a;", &[&[&legacy_time()]], properties);
    assert_eq!(read(&[file], "").unwrap(), [r#"{"a":"2009-03-01T00:00:01.000000001Z"}"#]);
}

#[test]
fn a_bad_value_spoils_only_its_own_record() {
    for (column, stored, cause) in [
        ("binary a (STRING)", "ff", "not UTF-8"),
        ("binary a (JSON)", "7b", "not JSON"),
        ("int32 a (TIME_MILLIS)", "-1", "no time of day"),
        ("int32 a (DATE)", "2000000000", "no date"),
    ] {
        let schema = format!("optional {column}; optional int32 b;");
        let records = read(&[plain(&schema, &[&format!("{stored} null"), "1 2"])], "").unwrap();
        let [bad, good] = &records[..] else { panic!("{records:?}") };
        assert!(bad.starts_with("row 1: column 'a'") && bad.contains(cause), "{bad}");
        assert_eq!(good, r#"{"a":null,"b":2}"#);
    }
}

#[test]
fn the_files_of_a_glob_must_have_the_same_columns_in_any_order() {
    let of = |names: &[&str], values| {
        plain(&names.iter().map(|it| format!("optional int32 {it};")).collect::<String>(), values)
    };
    let files = [of(&["a", "b"], &["1", "2"]), of(&["b", "a"], &["4", "3"]), of(&["a"], &["5"])];
    assert_eq!(read(&files[..2], "").unwrap(), [r#"{"a":1,"b":2}"#, r#"{"b":4,"a":3}"#]);
    assert_fails(&files, "", &["f2 has no column 'b', which f0 has"]);
    assert_eq!(read(&files, ", fields = ['A']").unwrap().concat(), r#"{"a":1}{"a":3}{"a":5}"#);
    assert_fails(&files, ", fields = ['b']", &["f2: there is no column 'b'"]);
}

#[test]
fn what_is_no_whole_parquet_file_is_named_as_such() {
    let whole = plain("optional int32 a;", &["1"]);
    let with_footer =
        |footer: &[u8]| [b"PAR1", footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    // A list of 100,000 groups, each of which has the next as its only child.
    let deep = [&[0x29, 0xfc, 0xa0, 0x8d, 0x06][..], &[0x55, 2, 0].repeat(100_000), &[0]].concat();
    for (bytes, cause) in [
        (vec![], "the file is empty"),
        (b"id,name\n".to_vec(), "no Parquet file"),
        (b"PARE and so on".to_vec(), "encrypted"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (with_footer(&vec![0; 33 << 20]), "the limit is 32 MiB"),
        (with_footer(&deep), "more than 50 levels"),
        (with_footer(&[0x1c; 1000]), "nested too deeply"),
    ] {
        assert_fails(&[bytes], "", &["f0: ", cause]);
    }
}

#[test]
fn sizes_that_would_exhaust_memory_are_refused() {
    let text = |encoding| {
        let properties = WriterProperties::builder().set_dictionary_enabled(false);
        let values = vec!["00".repeat(10); 7].join(" ");
        file("optional binary a;", &[&[&values]], properties.set_encoding(encoding))
    };
    // Each puts the largest number in place of a count, and of the bytes behind it.
    let inflate = |mut file: Vec<u8>, before: &[u8], nth: usize| {
        let mut starts = (0..file.len()).filter(|at| file[*at..].starts_with(before));
        let at = starts.nth(nth).unwrap() + before.len();
        file[at..at + 5].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, 0x0f]);
        file
    };
    let delta_header = [0x80, 0x01, 0x04];
    for (encoding, nth) in [(Encoding::DELTA_LENGTH_BYTE_ARRAY, 0), (Encoding::DELTA_BYTE_ARRAY, 1)]
    {
        assert_eq!(read(&[text(encoding)], "").unwrap().len(), 7);
        let file = inflate(text(encoding), &delta_header, nth);
        assert_fails(&[file], "", &["f0, row group 1, column 'a'", "more lengths than values"]);
    }
    let with_header = |header: &[u8]| {
        let mut file = text(Encoding::PLAIN);
        file[4..4 + header.len()].copy_from_slice(header);
        file
    };
    let huge_page = [0x15, 0, 0x15, 0xfe, 0xff, 0xff, 0xff, 0x0f, 0x15, 2, 0];
    let huge_dictionary =
        [0x15, 4, 0x15, 2, 0x15, 2, 0x4c, 0x15, 0xfe, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    for header in [&huge_page[..], &huge_dictionary] {
        assert_fails(&[with_header(header)], "", &["more than 512 MiB"]);
    }
}

#[test]
fn the_writer_refuses_what_it_cannot_keep() {
    for (keys, cause) in [
        ("path = 'a.gz'", "take .gz off"),
        ("path = 'a', types = { a = 'decimal' }", "as in decimal(18,2)"),
        ("path = 'a', types = { a = 'decimal(39,2)' }", "up to 38 digits"),
        ("path = 'a', types = { a = 'moneys' }", "none of the types"),
        ("path = 'a', types = { a = 'date' }, fields = ['b']", "not in fields"),
    ] {
        let plan =
            with_config(Path::new("."), &format!("kind = 'parquet', {keys}"), WriterPlan::new);
        let message = plan.err().unwrap().cause;
        assert!(message.contains(cause), "{message}");
    }
}

/// The same two row groups, in each codec, version of pages and family of encodings.
fn corpus() -> Vec<Vec<u8>> {
    let schema = "optional int32 a (DATE); optional int64 b (DECIMAL(18,2)); optional double c; \
                  optional binary d (STRING); optional fixed_len_byte_array(3) e (DECIMAL(6,1)); \
                  optional boolean f; optional int96 g; optional binary h (JSON);";
    let numbers = "1 null 300 300 -7 20000 null 5 6";
    let texts = "616263 616264 null c3a921 616263 313233 202020 null 616263";
    let legacy = vec![legacy_time(); 9].join(" ");
    let json = ["7b7d"; 9].join(" ");
    let group = [numbers, numbers, numbers, texts, texts, numbers, &legacy, &json];
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::UNCOMPRESSED,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ];
    let mut files = Vec::new();
    for codec in codecs {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            for has_dictionary in [true, false] {
                let properties = WriterProperties::builder()
                    .set_compression(codec)
                    .set_writer_version(version)
                    .set_dictionary_enabled(has_dictionary)
                    .set_column_encoding("c".into(), Encoding::BYTE_STREAM_SPLIT)
                    .set_column_encoding("h".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY)
                    .set_write_batch_size(4)
                    .set_data_page_row_count_limit(4)
                    .set_statistics_enabled(parquet::file::properties::EnabledStatistics::None)
                    .set_offset_index_disabled(true);
                files.push(file(schema, &[&group, &group], properties));
            }
        }
    }
    files
}

#[test]
fn fuzzed_parquet_files_give_records_or_a_fault_that_names_them() {
    let (folder, corpus) = (tempfile::tempdir().unwrap(), corpus());
    let whole = read(&corpus[..1], "").unwrap();
    assert_eq!(read(&corpus, "").unwrap(), vec![whole; corpus.len()].concat());

    let setting = |name| std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    let end = Instant::now() + Duration::from_secs(setting("ROWCALL_FUZZ_SECONDS"));
    let (first, mut faults) = (setting("ROWCALL_SEED"), 0);
    for seed in (first..).take_while(|seed| *seed < first + 2000 || Instant::now() < end) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = corpus[random.usize(..corpus.len())].clone();
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..bytes.len() - 8), random.usize(..bytes.len() - 8));
            match random.u8(..5) {
                0 => bytes[at] = random.u8(..),
                1 => bytes[at] ^= 1 << random.u8(..8),
                2 => bytes[at..at + 5].copy_from_slice(&[0xfe, 0xff, 0xff, 0xff, random.u8(..16)]),
                3 => bytes.copy_within(other..other + random.usize(1..8), at),
                _ => bytes[at..at + random.usize(1..8)].fill(0),
            }
        }
        match read_in(folder.path(), &[bytes], "") {
            Ok(records) => assert_eq!(records.len(), 18, "seed {seed}"),
            Err(fault) => {
                faults += 1;
                assert!(fault.to_string().starts_with("f0"), "seed {seed}: {fault}");
            }
        }
    }
    assert!(faults > 500, "{faults}");
}
