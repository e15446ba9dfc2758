//! Workbooks: a sheet is read as a person sees it, or refused.

use std::io::{Cursor, Write};

use fastrand::Rng;
use rust_xlsxwriter::{Format, Formula, Table, TableColumn, Workbook, Worksheet};
use zip::write::SimpleFileOptions;

use super::reading::{drain, folder, gzip};
use super::seeds::{mutate, seeds};
use super::structure::{assert_refused, read};
use super::xml::assert_refused_at_once;
use super::*;

const XLSX: &str = "kind = 'xlsx'";
const NO_HEADER: &str = ", header = false, fields = ['v'], skip_last = 0";

fn xlsx(more: &str, workbook: &[u8]) -> String {
    read(&format!("{XLSX}{more}"), &[workbook])
}

/// Fills a sheet from lines of cells with commas between them.
fn fill<'a>(sheet: &'a mut Worksheet, text: &str) -> &'a mut Worksheet {
    for (row, line) in (0..).zip(text.lines()) {
        for (column, cell) in (0..).zip(line.split(',')) {
            match cell.parse::<f64>() {
                Ok(number) => sheet.write_number(row, column, number),
                Err(_) if cell.starts_with('=') => sheet.write_formula(row, column, cell),
                Err(_) => sheet.write_string(row, column, cell),
            }
            .unwrap();
        }
    }
    sheet
}

fn made(make: impl FnOnce(&mut Workbook)) -> Vec<u8> {
    let mut workbook = Workbook::new();
    make(&mut workbook);
    workbook.save_to_buffer().unwrap()
}

fn table(text: &str) -> Vec<u8> {
    made(|workbook| _ = fill(workbook.add_worksheet(), text))
}

/// With ranges merged, each given by its first and last row and column.
fn merged(text: &str, ranges: &[(u32, u16, u32, u16)]) -> Vec<u8> {
    made(|workbook| {
        let sheet = workbook.add_worksheet();
        for &(top, left, bottom, right) in ranges {
            sheet.merge_range(top, left, bottom, right, "", &Format::new()).unwrap();
        }
        fill(sheet, text);
    })
}

fn zipped(parts: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in parts {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The parts of a workbook with this sheet data. Its style 1 has this format, by code or number.
fn parts(properties: &str, format: &str, rows: &str) -> Vec<(&'static str, Vec<u8>)> {
    let link = |id, kind, to| format!("<Relationship Id='{id}' Type='a/{kind}' Target='{to}'/>");
    let links = link("s", "worksheet", "/b/Sheet.xml")
        + &link("t", "sharedStrings", "../t.xml")
        + &link("f", "styles", "f.xml");
    let (id, code) = format.strip_prefix("id ").map_or(("164", format), |id| (id, ""));
    let code = code.replace('<', "&lt;");
    [
        ("_rels/.rels", format!("<R>{}</R>", link("w", "officeDocument", "b/w.xml"))),
        ("b/_rels/w.xml.rels", format!("<R>{links}</R>")),
        ("b/w.xml", format!("<w><workbookPr {properties}/><sheets><sheet name='a' r:id='s'/></sheets></w>")),
        (
            "b/f.xml",
            format!(
                "<s><numFmts><numFmt numFmtId='164' formatCode='{code}'/></numFmts>\
                 <cellStyleXfs><xf numFmtId='14'/></cellStyleXfs><cellXfs><xf/><xf numFmtId='{id}'/></cellXfs>\
                 <dxfs><numFmt numFmtId='164' formatCode='yy'/></dxfs></s>"
            ),
        ),
        (
            "t.xml",
            "<sst><si><t/></si><si><r><rPr><b/></rPr><t>東</t></r><r><t>京 &amp;_x000D__x005F_x0041_</t></r>\
             <rPh><t>トウキョウ</t></rPh></si></sst>"
                .to_owned(),
        ),
        ("b/sheet.xml", format!("<x:worksheet><x:sheetData>{rows}</x:sheetData></x:worksheet>")),
    ]
    .map(|(name, text)| (name, text.into_bytes()))
    .into()
}

fn cells(more: &str, cells: &[&str]) -> String {
    let rows: String = cells.iter().map(|cell| format!("<row>{cell}</row>")).collect();
    xlsx(&format!("{NO_HEADER}{more}"), &zipped(&parts("", "", &rows)))
}

/// The kind and the text of a stored number, or its fault.
fn number(properties: &str, format: &str, stored: &str) -> String {
    let rows = format!("<row><c s='1'><v>{stored}</v></c></row>");
    let folder = folder(&[&zipped(&parts(properties, format, &rows))]);
    let (mut reader, mut record) = (reader(&folder, &format!("{XLSX}{NO_HEADER}")), Record::new());
    match reader.open(None).and_then(|()| reader.read(&mut record)) {
        Ok(_) => format!("{:?} {}", record.row.get(0).kind, record.row.get(0).text),
        Err(fault) => format!("{} {fault}", if fault.is_bad() { "bad" } else { "fatal" }),
    }
}

#[test]
fn a_number_loses_its_noise_and_nothing_else() {
    for (format, stored, right) in [
        ("General", "0.30000000000000004", "0.3"),
        ("General", "19.899999999999999", "19.9"),
        ("General", "-1.1000000000000001E-7", "-0.00000011"),
        ("General", "0.33333333333333331", "0.333333333333333"),
        ("General", "999999999999999", "999999999999999"),
        ("General", "1.0", "1"),
        ("General", "-0", "0"),
        ("General", "10000000000000.01", "10000000000000.01"),
        ("General", "9.9999999999909051E-3", "0.00999999999999091"),
        ("id 4", "9.9999999999909051E-3", "0.01"),
        ("0.00", "-5.5511151231257827E-17", "0.00"),
        ("0.00", "1.0049999999999999", "1.005"),
        ("0.00", "1.00000001", "1.00000001"),
        ("0.00", "0.33333333333333331", "0.333333333333333"),
        ("0", "2.5", "2.5"),
        ("#,##0.00\\ \"days\";[Red](0)", "12.5", "12.50"),
        ("_-[$€-407]* #,##0.00_-", "-3", "-3.00"),
        ("0.00 DM", "3", "3.00"),
        ("0.0%", "0.075", "0.075"),
        ("0.00E+00", "1200", "1200"),
        ("0.0,,", "1200000", "1200000"),
        ("# ??/16", "0.5", "0.5"),
        ("00000", "-4.5", "-4.5"),
    ] {
        assert_eq!(number("", format, stored), format!("Number {right}"), "{stored} as {format}");
    }
    for stored in ["NaN", "1,5", "1e999"] {
        assert!(number("", "0", stored).starts_with("bad cell A1"));
    }
}

#[test]
fn a_code_keeps_its_leading_zeros_and_may_not_lose_its_last_digits() {
    for (format, stored, right) in [
        ("00000", "417", "00417"),
        ("00000", "1234567", "1234567"),
        ("000\\-00\\-0000", "12345678", "012-34-5678"),
        ("\"INV \"#000_)", "42", "INV 042"),
        ("[<=99999]00000;0", "0", "00000"),
    ] {
        assert_eq!(number("", format, stored), format!("Text {right}"));
    }
    let long = [
        "<c><v>1</v></c>",
        "<c><v>4.11111111111111E+15</v></c>",
        "<c><v>12345678901234567</v></c>",
    ];
    assert_refused_at_once(cells("", &long), "line 2: cell A2, value '4.11111111111111E+15'");
    assert_eq!(
        cells(", exact_exponents = true", &long),
        "v=1|v=4111111111111110|v=12345678901234567"
    );
}

#[test]
fn dates_and_times_are_read_in_both_systems() {
    for (format, stored, right) in [
        ("id 14", "46125", "Date 2026-04-13"),
        ("id 31", "59", "Date 1900-02-28"),
        ("[$-F800]dddd\\,\\ mmmm\\ dd", "61", "Date 1900-03-01"),
        ("mmm", "2958465", "Date 9999-12-31"),
        ("dd.mm.yyyy", "46125.5", "Timestamp 2026-04-13 12:00:00"),
        ("dd.mm.yyyy", "46124.999999999993", "Date 2026-04-13"),
        ("id 22", "46125", "Timestamp 2026-04-13 00:00:00"),
        ("id 22", "44197.4237268519", "Timestamp 2021-01-01 10:10:10"),
        ("d/m/y h:mm:ss.000", "44197.4237268519", "Timestamp 2021-01-01 10:10:10"),
        ("d/m/y h:mm:ss.000", "46125.50000000001", "Timestamp 2026-04-13 12:00:00.000001"),
        ("yyyy-mm-dd hh:mm \"UTC\"", "46125.25", "Instant 2026-04-13T06:00:00Z"),
        ("h:mm AM/PM", "0.58680555555555558", "Time 14:05:00"),
        ("id 20", "46125.75", "Timestamp 2026-04-13 18:00:00"),
        ("id 20", "1.5", "Text 36:00:00"),
        ("[h]:mm", "-0.25", "Text -06:00:00"),
        ("id 46", "100", "Text 2400:00:00"),
    ] {
        assert_eq!(number("", format, stored), right, "{stored} as {format}");
    }
    assert_eq!(number("date1904='1'", "id 14", "0"), "Date 1904-01-01");
    assert_eq!(number("date1904='true'", "id 14", "44663"), "Date 2026-04-13");
    for stored in ["0", "60", "-1", "20260413", "1e300"] {
        assert!(number("", "id 14", stored).ends_with("there is no such day"), "{stored}");
    }
}

#[test]
fn texts_flags_errors_and_formulas_are_told_apart() {
    let all = [
        "<c t='s'><v>1</v></c>",
        "<c t='s'><v>0</v></c><c/>",
        "<c t='inlineStr'><is><t> 007 </t></is></c>",
        "<c t='b'><v>0</v></c>",
        "<c t='str'><f>A3</f><v>x</v></c>",
        "<c t='str'><f>\"\"</f><v/></c>",
        "<c><f>1-1</f><v>0</v></c>",
        "<c t='d'><v>2026-04-13T10:00:00</v></c>",
    ];
    assert_eq!(cells("", &all), "v=東京 &\r_x0041_|v=007|v=false|v=x|v=0|v=2026-04-13T10:00:00");
    assert_eq!(cells(", trim = false", &all[2..3]), "v= 007 ");

    let error = ["<c t='e'><f>A2</f><v>#N/A</v></c>"];
    assert!(cells("", &error).starts_with("line 1: cell A1, value '#N/A': it is an error value"));
    assert_eq!(cells(", null = '#N/A'", &error), "");
    for cell in ["<c><f>A2*2</f></c>", "<c><f>A2*2</f><v/></c>", "<c t='str'><f>A2*2</f></c>"] {
        assert!(cells("", &[cell]).starts_with("line 1: cell A1, value '=A2*2': its formula was"));
    }
}

#[test]
fn a_zero_that_stands_in_for_a_result_is_no_value() {
    let text = "id,fee\n1,=A2*2\n2,5";
    assert!(xlsx("", &table(text)).ends_with("save it|id=2 fee=5"));
    assert_eq!(xlsx(", skip_last = 1", &table("id,fee\n1,5\n,=SUM(B2:B2)")), "id=1 fee=5");
    let calculated = made(|workbook| {
        let sheet = fill(workbook.add_worksheet(), text);
        sheet.write_formula(2, 1, Formula::new("=A3*2").set_result("4")).unwrap();
    });
    assert_eq!(xlsx("", &calculated), "id=1 fee=0|id=2 fee=4");
}

#[test]
fn titles_headers_and_totals_are_found_as_in_csv() {
    for (more, text) in [
        ("", "Report,,\n,,\nid,name,sum\n1,Ann,5\n,,\n2,,7.5"),
        ("", ",,,\n,id,,sum\n,1,,5\n,2,,7\n,3,x,9"),
        ("", "Report,,\nid,name,sum\n1,Ann,5"),
        (", skip_lines = 1", "Report,,\nid,name,sum\n1,Ann,5"),
        ("", "1,Ann,5\n2,Bob,7"),
        (", header = false, fields = ['a', 'b', 'c']", "1,Ann,5\n2,Bob,"),
        (", header = true, fields = ['sum', 'id']", "id,sum\n1,5"),
        ("", "id,id\n1,2"),
        ("", "name,sum\n,EUR\nAnn,5\nBob,7"),
        ("", "name,sum\nAnn,15\nBob,7\nname,sum\nCy,1"),
        ("", "name,sum\nAnn,15\nBob,7\nTotal,22"),
        (", skip_last = 1", "name,sum\nAnn,15\nBob,7\nTotal,22"),
        (", skip_last = 0", "name,sum\nAnn,15\nBob,7\nTotal,22"),
        ("", "name,sum\nTotal,22\nAnn,15\nBob,7"),
        ("", "name,sum"),
        ("", ""),
    ] {
        let as_csv = super::structure::csv(more, text);
        assert_eq!(xlsx(more, &table(text)), as_csv, "{text}");
    }
    let (one, other) = (table("id,sum\n1,5"), table("id\n2"));
    assert_refused(read(XLSX, &[&one, &other]), "1 lacks the column 'sum'");
    assert_eq!(read(&format!("{XLSX}, optional = 'sum'"), &[&one, &other]), "id=1 sum=5|id=2");
    assert_refused_at_once(xlsx(", skip_last = 2", &one), "ends after 1 of the 2 rows");
    let beyond = xlsx(", header = false, fields = ['id']", &table("1\n2,x"));
    assert_eq!(beyond, "id=1|line 2: cell B2 lies beyond the last field, and holds 'x'");
}

#[test]
fn a_cell_that_is_merged_over_records_needs_a_decision() {
    let workbook =
        merged("Report\n\nshop,sum\nNorth,5\nhidden,7\nSouth,2\n", &[(0, 0, 0, 1), (3, 0, 4, 0)]);
    assert_refused_at_once(xlsx("", &workbook), "line 5: A4:A5 is merged over several records");
    let rest = |second| format!("shop=North sum=5|shop={second} sum=7|shop=South sum=2");
    assert_eq!(xlsx(", merged = 'repeat'", &workbook), rest("North"));
    assert_eq!(xlsx(", merged = 'first'", &workbook), rest("NULL"));

    let tall = merged("shop,sum\nNorth,5\n\nSouth,2", &[(1, 0, 2, 0), (1, 1, 2, 1)]);
    assert_eq!(xlsx("", &tall), "shop=North sum=5|shop=South sum=2");
    let header = merged("shop,sum\n,debit,credit\nNorth,5,6", &[(0, 0, 1, 0), (0, 1, 0, 2)]);
    assert_refused_at_once(xlsx(", header = true, skip_lines = 0", &header), "skip_lines = 1");
    assert_eq!(xlsx(", skip_lines = 1", &header), "shop=North debit=5 credit=6");
}

#[test]
fn the_sheet_is_named_or_the_only_visible_one_with_values() {
    let of = |sheets: &[(&str, bool, &str)]| {
        made(|workbook| {
            for (name, is_hidden, text) in sheets {
                let sheet = workbook.add_worksheet().set_name(*name).unwrap();
                fill(sheet.set_hidden(*is_hidden), text);
            }
        })
    };
    let [empty, lists, april, may] = [
        ("Empty", false, ""),
        ("Lists", true, "id\n9"),
        ("April", false, "id\n4"),
        ("May", false, "id\n5"),
    ];
    assert_eq!(xlsx("", &of(&[empty, lists, april])), "id=4");
    assert_refused_at_once(xlsx("", &of(&[empty, lists])), "only in hidden sheets: 'Lists'");
    let all = of(&[empty, lists, april, may]);
    assert_refused_at_once(xlsx("", &all), "several sheets: 'April', 'May'; give the reader");
    assert_eq!(xlsx(", sheet = 'may'", &all), "id=5");
    assert_eq!(xlsx(", sheet = 'Lists'", &all), "id=9");
    assert_refused_at_once(xlsx(", sheet = 'Apirl'", &all), "did you mean 'April'?");
}

#[test]
fn bad_records_and_footers_keep_their_places_at_checkpoints_and_in_partitions() {
    let files = [table("id,v\n1,a\n2,=A1\n3,c\nEnd"), table("id,v"), table("id,v\n4,d\nEnd")];
    let (folder, keys) =
        (folder(&files.each_ref().map(|it| &it[..])), format!("{XLSX}, skip_last = 1"));
    let good: Vec<_> = check_reader(|| reader(&folder, &keys)).iter().map(values).collect();
    assert_eq!(good, ["id=1 v=a", "id=3 v=c", "id=4 v=d"]);
    let partitions = reader(&folder, &keys).0.partition(4).unwrap();
    let parts = partitions.iter().flat_map(|it| drain(reader(&folder, &keys).within(it)));
    assert_eq!(parts.collect::<Vec<_>>(), drain(reader(&folder, &keys)));
}

/// Changes four bytes in the last entry of the archive's directory.
fn restated(mut zip: Vec<u8>, offset: usize, value: u32) -> Vec<u8> {
    let at = memchr::memmem::rfind(&zip, b"PK\x01\x02").unwrap() + offset;
    zip[at..at + 4].copy_from_slice(&value.to_le_bytes());
    zip
}

#[test]
fn what_is_no_sound_workbook_is_named_for_what_it_is() {
    assert_refused(read("kind = 'csv'", &[&table("id")]), "read it with kind = \"xlsx\"");
    let of_rows = |rows: &str| zipped(&parts("", "", rows));
    let good = of_rows("<row><c><v>1</v></c></row>");
    let (checksum, size) = (16, 24);
    for (bytes, words) in [
        (Vec::new(), "is empty"),
        (b"id\n1\n".to_vec(), "is not a workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1".to_vec(), "old .xls workbook, or has a password"),
        (gzip(&good), "is gzipped"),
        (zipped(&[("a.csv", Vec::new())]), "is a ZIP archive"),
        (zipped(&[("content.xml", Vec::new())]), "is an OpenDocument file"),
        (good[..good.len() - 30].to_vec(), "has all of it arrived?"),
        (restated(good.clone(), checksum, 7), "does not unpack"),
        (restated(good.clone(), size, 7), "does not unpack"),
        (restated(good.clone(), size, 3 << 30), "unpacks to 3072 MiB, over the limit of 2048 MiB"),
        (of_rows("<row r='2'/><row r='2'/>"), "out of order"),
        (of_rows("<row r='1048577'/>"), "beyond a sheet's 1048576"),
        (of_rows("<row><c r='B1'/><c r='A1'/></row>"), "out of order"),
        (of_rows("<row><c t='s'><v>2</v></c></row>"), "a text that is not there"),
    ] {
        assert_refused_at_once(xlsx(NO_HEADER, &bytes), words);
    }
}

#[test]
fn fuzzed_workbooks_give_records_or_a_fault_that_names_the_file() {
    let formats = ["0.00", "000\\-00", "[h]:mm", "d/m/y h:mm:ss.0", "\"a\"#0_)%", "id 14"];
    let pieces = ["<", "'", "9", "E+99", "-", ".", "_x", "é", "[", "\"", "\\", ":", "4294967296"];
    let rows = "<row r='1'><c r='A1' t='s'><v>1</v></c><c r='B1' t='str'><v>b_x0041_</v></c></row>\
                <row r='2'><c r='A2' s='1'><v>46125.12345678901</v></c><c><f>A1</f><v>7</v></c></row>\
                <row r='4'><c r='B4' s='1'><v>417</v></c></row></x:sheetData><mergeCells>\
                <mergeCell ref='A2:A4'/></mergeCells><x:sheetData>";
    let keys = format!("{XLSX}, merged = 'repeat', header = true");
    for seed in seeds(300) {
        let mut random = Rng::with_seed(seed);
        let mut parts = parts("", formats[random.usize(..formats.len())], rows);
        let whole = zipped(&parts);
        let right = read(&keys, &[&whole]);
        assert_eq!(right.split('|').count(), 2, "seed {seed}: {right}");

        // The checksums leave a damaged archive no other records.
        let mut bytes = whole;
        mutate(&mut bytes, &mut random, &pieces);
        let damaged = read(&keys, &[&bytes]);
        assert!(damaged == right || damaged.starts_with('0'), "seed {seed}: {damaged}");

        let part = random.usize(..2 * parts.len()).min(parts.len() - 1);
        mutate(&mut parts[part].1, &mut random, &pieces);
        let folder = folder(&[&zipped(&parts)]);
        let (mut reader, mut record) = (reader(&folder, &keys), Record::new());
        match reader.open(None) {
            Err(fault) => assert!(fault.to_string().starts_with('0'), "seed {seed}: {fault}"),
            Ok(()) => {
                while reader.read(&mut record).inspect_err(|it| assert!(it.is_bad())) != Ok(false) {
                }
            }
        }
    }
}

#[test]
fn a_tables_total_row_is_refused_whatever_it_shows() {
    let workbook = made(|workbook| {
        let sheet = fill(workbook.add_worksheet(), "name,price\nAnn,10\nBo,30");
        let columns = ["name", "price"].map(|it| TableColumn::new().set_header(it));
        sheet
            .add_table(0, 0, 3, 1, &Table::new().set_columns(&columns).set_total_row(true))
            .unwrap();
        sheet.write_number(3, 1, 20).unwrap();
    });
    assert_refused(xlsx("", &workbook), "line 4: it is the total row of a table");
    assert_eq!(xlsx(", skip_last = 1", &workbook), "name=Ann price=10|name=Bo price=30");
    assert!(xlsx(", skip_last = 0", &workbook).ends_with("|name=NULL price=20"));
}
