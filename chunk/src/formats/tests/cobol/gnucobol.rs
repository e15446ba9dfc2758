//! Has GnuCOBOL write seeded random values under seeded random copybooks, and reads them back.

use std::fmt::Write;
use std::process::Command;

use fastrand::Rng;

use super::*;
use crate::formats::tests::seeds::seeds;

const FIELDS: usize = 60;
const RECORDS: usize = 6;

/// Edited pictures, with their digits before and behind the point, and whether they show a sign.
const EDITED: [(&str, usize, usize, bool); 10] = [
    ("ZZZ,ZZ9.99-", 6, 2, true),
    ("$$$,$$9.99CR", 5, 2, true),
    ("+9(4).9(3)", 4, 3, true),
    ("-(6)9", 6, 0, true),
    ("++,+++.++", 4, 2, true),
    ("$**,***.99DB", 5, 2, true),
    ("Z(4).ZZ", 4, 2, false),
    ("**,***", 5, 0, false),
    ("999.99 BLANK WHEN ZERO", 3, 2, false),
    ("ZZ9B999.9", 6, 1, false),
];

/// An elementary item. Text has no digits.
struct Item {
    clauses: String,
    digits: usize,
    scale: isize,
    is_signed: bool,
}

fn random_item(random: &mut Rng, usages: &[&str]) -> Item {
    let (usage, is_signed) = (usages[random.usize(..usages.len())], random.usize(..3) > 0);
    let most = if usage.contains("BINARY") || usage == "COMP-5" { 18 } else { 30 };
    // GnuCOBOL gives a shorter COMP-5 one byte even where it otherwise follows IBM.
    let least = if usage == "COMP-5" { 3 } else { 1 };
    let (digits, sign) = (random.usize(least..=most), if is_signed { "S" } else { "" });
    let (picture, scale) = match (random.usize(..8), random.usize(1..=digits)) {
        (0, _) => return Item { clauses: "X(9)".into(), digits: 0, scale: 0, is_signed },
        (1, _) => {
            let (picture, whole, scale, is_signed) = EDITED[random.usize(..EDITED.len())];
            return Item {
                clauses: picture.into(),
                digits: whole + scale,
                scale: scale as isize,
                is_signed,
            };
        }
        // With a `P` in a packed or binary number, GnuCOBOL 3.1 shows other digits or hangs.
        (2, _) if usage == "DISPLAY" => (format!("9({digits})PP"), -2),
        (3, _) if usage == "DISPLAY" => (format!("VPP9({digits})"), digits as isize + 2),
        (4, _) => (format!("9({digits})"), 0),
        (_, scale) if scale == digits => (format!("V9({scale})"), scale as isize),
        (_, scale) => (format!("9({})V9({scale})", digits - scale), scale as isize),
    };
    let places = ["", "SIGN LEADING", "SIGN LEADING SEPARATE", "SIGN TRAILING SEPARATE"];
    let place = places[if is_signed && usage == "DISPLAY" { random.usize(..4) } else { 0 }];
    Item { clauses: format!("{sign}{picture} {usage} {place}"), digits, scale, is_signed }
}

/// A literal, which is also how the reader must spell the value, apart from the quotes of a text.
fn random_value(random: &mut Rng, item: &Item) -> String {
    if item.digits == 0 {
        return format!(
            "'{}'",
            String::from_iter((0..random.usize(1..10)).map(|_| random.alphanumeric()))
        );
    }
    let limit = 10_u128.pow(random.u32(..=item.digits as u32));
    let number = random.u128(..limit);
    let sign = if item.is_signed && number > 0 && random.bool() { "-" } else { "" };
    let (places, unit) = (item.scale.unsigned_abs(), 10_u128.pow(item.scale.unsigned_abs() as u32));
    match item.scale {
        ..=0 => format!("{sign}{}", number * unit),
        _ => format!("{sign}{}.{:0places$}", number / unit, number % unit),
    }
}

/// A copybook, the statements that write its records, and the records as they must be read.
fn random_file(random: &mut Rng, usages: &[&str]) -> (String, String, Vec<String>) {
    let mut copybook = "01 REC.\n05 N PIC 9.\n".to_owned();
    // Each field's name in COBOL and in a record, its item, and the count from which it exists.
    let (items, mut fields) =
        (Vec::from_iter((0..FIELDS).map(|_| random_item(random, usages))), Vec::new());
    for (index, item) in items.iter().enumerate() {
        let table = match index {
            _ if index == FIELDS - 1 => "OCCURS 1 TO 3 DEPENDING ON N",
            _ if index % 10 == 5 => "OCCURS 3",
            _ => "",
        };
        writeln!(copybook, "05 G{index} {table}.\n10 F{index} PIC {}.", item.clauses).unwrap();
        if table.is_empty() {
            fields.push((format!("F{index}"), format!("f{index}"), item, 0));
            continue;
        }
        for at in 1..=3 {
            let least = if index == FIELDS - 1 { at } else { 0 };
            fields.push((format!("F{index}({at})"), format!("f{index}_{at}"), item, least));
        }
    }
    // Compilers differ in where a table's slack bytes go.
    let copybook =
        copybook.lines().collect::<Vec<_>>().chunks(2).fold(String::new(), |text, lines| {
            let entries = lines.join("\n") + "\n";
            text + &if entries.contains("OCCURS") { entries.replace(" SYNC", "") } else { entries }
        });
    let (mut statements, mut records) = (String::new(), Vec::new());
    for count in (1..=3).cycle().take(RECORDS) {
        writeln!(statements, "MOVE {count} TO N").unwrap();
        let mut record = format!("n={count}");
        for (reference, name, item, least) in &fields {
            let mut value = "NULL".to_owned();
            if count >= *least {
                value = random_value(random, item);
                writeln!(statements, "MOVE {value} TO {reference}").unwrap();
            }
            write!(record, " {name}={}", value.trim_matches('\'')).unwrap();
        }
        statements += "WRITE REC\n";
        records.push(record);
    }
    (copybook, statements, records)
}

fn written_by_gnucobol(
    copybook: &str,
    statements: &str,
    organization: &str,
    flags: &str,
) -> Vec<u8> {
    let program = format!(
        "IDENTIFICATION DIVISION. PROGRAM-ID. WRITER.
         ENVIRONMENT DIVISION. INPUT-OUTPUT SECTION. FILE-CONTROL.
         SELECT OUT-FILE ASSIGN TO 'out.dat' ORGANIZATION {organization}.
         DATA DIVISION. FILE SECTION. FD OUT-FILE.\n{copybook}
         PROCEDURE DIVISION. OPEN OUTPUT OUT-FILE\n{statements} CLOSE OUT-FILE. STOP RUN.\n"
    );
    let folder = folder(&[program.as_bytes()]);
    let script = format!("mv 0 writer.cob && cobc -x -free {flags} writer.cob && ./writer");
    let run = Command::new("sh").args(["-c", &script]).current_dir(&folder).output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    std::fs::read(folder.path().join("out.dat")).unwrap()
}

#[track_caller]
fn assert_same(copybook: &str, keys: &str, data: &[u8], expected: &[String]) {
    let found = read(copybook, keys, data);
    assert_eq!(found.len(), expected.len(), "{keys}: {found:?}\n{copybook}");
    for (found, expected) in found.iter().zip(expected) {
        let difference = found.split(' ').zip(expected.split(' ')).find(|it| it.0 != it.1);
        assert!(found == expected, "{keys}: {difference:?} in {found}\n{copybook}");
    }
}

#[test]
#[ignore = "needs GnuCOBOL: run scripts/test"]
fn what_gnucobol_writes_in_each_dialect_is_read_exactly() {
    let mut random = Rng::with_seed(seeds(1).next().unwrap());
    let usages = ["DISPLAY", "DISPLAY", "COMP-3", "BINARY", "BINARY SYNC", "COMP-5"];
    for (flags, sizes, usages) in [
        ("-fbinary-size=1-2-4-8", "1-2-4-8", &usages[..]),
        ("-std=ibm -fsign=EBCDIC", "2-4-8", &usages),
        ("-fbinary-size=1--8", "1--8", &usages[..4]),
    ] {
        let (copybook, statements, records) = random_file(&mut random, usages);
        let order = if cfg!(target_endian = "little") { "little" } else { "big" };
        let keys = format!(
            "{ASCII}, record_format = 'rdw', binary_sizes = '{sizes}', byte_order = '{order}'"
        );
        let data = written_by_gnucobol(&copybook, &statements, "SEQUENTIAL", flags);
        assert_same(&copybook, &keys, &data, &records);
    }
}

#[test]
#[ignore = "needs GnuCOBOL: run scripts/test"]
fn gnucobols_lines_are_read_in_ascii_and_in_ebcdic() {
    let mut random = Rng::with_seed(seeds(1).next().unwrap());
    let (copybook, statements, records) = random_file(&mut random, &["DISPLAY"]);
    let data = written_by_gnucobol(&copybook, &statements, "LINE SEQUENTIAL", "-fsign=EBCDIC");
    let keys = "record_format = 'lines', short_lines = true";
    assert_same(&copybook, &format!("{ASCII}, {keys}"), &data, &records);
    let data = ebcdic(str::from_utf8(&data).unwrap());
    assert_same(&copybook, &format!("{EBCDIC}, {keys}"), &data, &records);
}

#[test]
#[ignore = "needs GnuCOBOL: run scripts/test"]
fn gnucobols_fixed_records_and_floats_are_read() {
    let copybook = "01 REC. 05 A COMP-1. 05 B PIC X. 05 C COMP-2 SYNC. 05 D PIC S9(3) COMP-3.";
    let statements = "MOVE -1.5 TO A MOVE 'b' TO B MOVE 1024.125 TO C MOVE -7 TO D WRITE REC\n";
    let data = written_by_gnucobol(copybook, &statements.repeat(2), "SEQUENTIAL", "");
    let order = if cfg!(target_endian = "little") { "little" } else { "big" };
    let keys = format!("{ASCII}, floats = 'ieee', byte_order = '{order}'");
    assert_eq!(read(copybook, &keys, &data), ["a=-1.5 b=b c=1024.125 d=-7"; 2]);
}

#[test]
#[ignore = "needs GnuCOBOL: run scripts/test"]
fn the_items_behind_a_variable_table_are_read_where_the_compiler_puts_them() {
    let copybook = "01 REC. 05 N PIC 9. 05 T PIC XX OCCURS 1 TO 3 DEPENDING ON N. 05 CITY PIC XX.";
    let statements = "MOVE 3 TO N MOVE 'aa' TO T(1) MOVE 'bb' TO T(2) MOVE 'cc' TO T(3)
                      MOVE 'NY' TO CITY WRITE REC MOVE 1 TO N MOVE 'LA' TO CITY WRITE REC\n";
    let expected = ["n=3 t_1=aa t_2=bb t_3=cc city=NY", "n=1 t_1=aa t_2=NULL t_3=NULL city=LA"];
    let keys = format!("{ASCII}, record_format = 'rdw'");
    for (flags, slides) in [("-std=mf", false), ("-std=ibm -fodoslide", true)] {
        // GnuCOBOL would cut the record short, although the items stay where they are.
        let statements = statements.replace("REC", if slides { "REC" } else { "WHOLE" });
        let records = format!("{copybook} 01 WHOLE PIC X(9).");
        let data = written_by_gnucobol(&records, &statements, "SEQUENTIAL", flags);
        assert_refused(&read(copybook, &keys, &data), "odo_slide = true");
        assert_eq!(read(copybook, &format!("{keys}, odo_slide = {slides}"), &data), expected);
    }
}
