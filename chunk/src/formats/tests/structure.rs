//! Headers, titles, footers, quotes and widths: a file is read as it was meant, or refused.

use encoding_rs::GBK;

use super::reading::{CSV, JSONL, csv_with, drain, folder, gzip, read_for, utf16};
use super::*;

/// The records of the files, or the fault, with `|` between them.
pub(super) fn read(keys: &str, files: &[&[u8]]) -> String {
    let folder = folder(files);
    try_reader(&folder, keys).map_or_else(|fault| fault.to_string(), |it| drain(it).join("|"))
}

pub(super) fn csv(more: &str, text: &str) -> String {
    read(&format!("{CSV}{more}"), &[text.as_bytes()])
}

/// Asserts that the reading ends in a fault that fails the task, and has these words.
#[track_caller]
pub(super) fn assert_refused(read: String, words: &str) {
    let last = read.rsplit('|').next().unwrap();
    assert!(last.contains(words) && !last.starts_with("line "), "no {words:?} in: {read}");
}

const SHOPS: &str = "2026-04-13,Shop A,12.50\n2026-04-14,Shop B,7.00\n";
const SHOP_RECORDS: &str =
    "date=2026-04-13 text=Shop A amount=12.50|date=2026-04-14 text=Shop B amount=7.00";

#[test]
fn a_first_record_is_not_taken_for_the_header() {
    for text in [
        SHOPS,
        "2026-04-13,Shop A,12.50\n",
        "7\n8\n",
        "Ann;1.234,50;\nBob;7;x\nCy;8;y\n",
        "6/12/15,Ann\r6/13/15,Bob\r",
        "13 Apr 2026,Ann\n14 Apr 2026,Bob\n",
        "Ann,true\nBob,false\n",
        "2026-01-02,GUEST,10.50\n2026-01-03,1002,11.00\n2026-01-04,1003,12.00\n",
        "1001,GUEST,5\n1002,77,6\n1003,78,7\n",
        "GUEST,10.50\n1002,11.00\n1003,12.00\n",
        "1,1,n/a\n2,2,5\n3,3,n/a\n4,4,6\n5,x,7\n",
    ] {
        assert_refused(csv("", text), "header = false");
    }
    assert_refused(csv(", skip_lines = 1", &format!("Title\n{SHOPS}")), "header = false");
    assert_refused(csv(", null = 'NULL'", "1,NULL\n2,5\n"), "header = false");
    let fields = csv_with("day name", true);
    assert_refused(read_for("", &fields, "13 Apr 2026,Ann\n14 Apr 2026,Bob\n"), "header = false");
    assert_eq!(read_for("", &csv_with("date text amount", false), SHOPS), SHOP_RECORDS);

    let years = "name,2025,2026\nAnn,1,2\n";
    assert_refused(csv("", years), "header = true");
    assert_eq!(csv(", header = true", years), "name=Ann 2025=1 2026=2");
    assert_eq!(read_for("name 2025 2026", CSV, years), "name=Ann 2025=1 2026=2");
    assert_eq!(csv("", "a,2025,2026,all\nx,1,2,3\n"), "a=x 2025=1 2026=2 all=3");
    assert_eq!(csv("", "id,2025\n1,2\n"), "id=1 2025=2");
    assert_eq!(csv("", "name,2026-01-31,0-30\nAnn,1,2\n"), "name=Ann 2026-01-31=1 0-30=2");
}

#[test]
fn a_first_record_of_texts_is_not_taken_for_the_header_where_anything_tells() {
    for text in [
        "Anna,Berlin\nBob,Paris\nCy,Berlin\n",
        "DE01,Anna\nFR760,Bob\n",
        "Anna,a.b@example.org\nBob,bob@example.com\n",
    ] {
        assert_refused(csv("", text), "header = false");
        assert!(!csv(", header = true", text).contains("header"));
    }
    let (text, fields) = ("Anna,Berlin\nBob,Paris\n", csv_with("name city", true));
    assert_refused(read_for("", &fields, text), "header = false");
    assert_eq!(read_for("", &format!("{fields}, skip_lines = 0"), text), "name=Bob city=Paris");
    assert_eq!(csv("", text), "anna=Bob berlin=Paris");
    assert_eq!(csv("", "id,type\n1,type\n"), "id=1 type=type");
    assert_eq!(csv("", "line1,city\n2 Elm Rd,Rome\n"), "line1=2 Elm Rd city=Rome");
}

#[test]
fn an_empty_field_too_many_is_padding_only_where_most_rows_have_it() {
    let shifted = "line 3: the number of its fields is";
    assert!(csv("", "id,name,city\n1,Ann,Rome\n2,Smith, John,\n").contains(shifted));
    let padded = csv("", "id,sum,note\n1,5,x,\n2,1,234.50,,\n3,7,,\n4,8,\n");
    assert!(padded.starts_with(&format!("id=1 sum=5 note=x|{shifted}")), "{padded}");
    assert!(padded.ends_with("|id=3 sum=7 note=NULL|id=4 sum=8 note=NULL"), "{padded}");
}

#[test]
fn a_second_header_and_an_underline_are_no_records() {
    let joined = "\u{feff}a,b\nx,y\n".repeat(2);
    assert_eq!(csv("", &joined), "a=x b=y|line 3: it repeats the header|a=x b=y");
    assert_eq!(csv("", "a,b\n1,2\n\"A\",B\n"), "a=1 b=2|line 3: it repeats the header");
    let swapped = csv("", "id,debit,credit\n1,5,\nid,credit,debit\n3,7,\n");
    assert!(swapped.contains("in another order") && !swapped.contains("id=3"), "{swapped}");
    let underlined = csv("", "name,b\n----,-\n---,-\n");
    assert_eq!(underlined, "line 2: it only underlines the header|name=--- b=-");
}

#[test]
fn utf_8_is_not_read_as_single_bytes() {
    let keys = format!("{CSV}, encoding = 'windows-1252'");
    let (western, unicode) = (b"name\nM\xfcller\n".as_slice(), "name\nMüller\n".as_bytes());
    assert_eq!(read(&keys, &[western, b"name\ngro\xdf\x93\n"]), "name=Müller|name=groß“");
    assert!(read(&keys, &[western, unicode]).starts_with("1 is in UTF-8, not in windows-1252"));
    for (label, text) in [("gbk", "中国银行"), ("shift_jis", "Müller"), ("windows-1251", "Банк")]
    {
        let (keys, text) = (format!("{CSV}, encoding = '{label}'"), format!("name\n{text}\n"));
        assert!(read(&keys, &[text.as_bytes()]).starts_with("0 is in UTF-8"), "{label}");
    }
    // These bytes happen to be UTF-8 too.
    let chinese = b"name\n\xc5\xae\n\xc3\xb1\n\xc5\xae\n".as_slice();
    assert_eq!(read(&format!("{CSV}, encoding = 'gbk'"), &[chinese]), "name=女|name=帽|name=女");
}

#[test]
fn a_header_is_not_taken_for_the_first_record() {
    assert_refused(read_for("", &csv_with("id name", false), "ID,Name\n1,Ann\n"), "header = true");
}

#[test]
fn a_title_is_not_taken_for_the_header() {
    let statement = "Statement\n\nCard: 1234,\"Alias: \"\n\ndate,text,amount\n\
                     2026-04-13\t,Shop A\t,\"12.50\",\n2026-04-14\t,Shop B\t,\"7.00\",\n";
    assert_eq!(csv("", statement), SHOP_RECORDS);
    for (title, lines) in [
        ("Account,DE01,EUR\nFrom,2026-04-01,\n\n", 3),
        ("Report,2026-04-30,EUR\n", 1),
        ("Booking,,Values\n", 1),
        ("Bank,Branch,Town\n", 1),
        ("Bank,Branch,Town,Country\n\n", 2),
    ] {
        let text = format!("{title}date,text,amount\n{SHOPS}");
        assert_refused(csv("", &text), &format!("skip_lines = 0 for the first or {lines} for"));
        assert_eq!(csv(&format!(", skip_lines = {lines}"), &text), SHOP_RECORDS);
        let known = read_for("date text amount", CSV, &text);
        assert!(if lines == 1 { known.contains("skip_lines") } else { known == SHOP_RECORDS });
    }
    let pairs = "Account,12345\nPeriod,Jan\n\nshop,amount\nA,1\nB,2\n";
    assert_refused(csv("", pairs), "1 for 'Period,Jan', or 3 for 'shop,amount'");
    assert_eq!(csv(", skip_lines = 3", pairs), "shop=A amount=1|shop=B amount=2");
    assert_refused(csv("", &format!("{pairs}C,3\nD,4\n")), "skip_lines");
    assert_refused(csv("", &format!("Statement\n\n{SHOPS}")), "skip_lines");
    assert_refused(csv("", "Statement\n\namount\n5\n7\n"), "skip_lines");
    assert_refused(csv("", &format!("date,text,amount\n,,EUR\n{SHOPS}")), "a row of units");
    assert_eq!(csv("", "a,b,c\nx,n/a,n/a\ny,1,2\n"), "a=x b=n/a c=n/a|a=y b=1 c=2");
    assert_eq!(csv("", "amount\n12,50\n7,25\n"), "amount=12,50|amount=7,25");
    assert_eq!(csv("", "a,b\nx,1\n\ny,n/a\nz,2\n"), "a=x b=1|a=y b=n/a|a=z b=2");
}

#[test]
fn fields_are_matched_by_name_where_the_header_has_their_names() {
    let keys = csv_with("id debit credit", true);
    let one = |text: &str| read(&keys, &[text.as_bytes()]);
    for text in [
        "id,debit,credit\n1,5,7\n",
        "id,credit,debit\n1,7,5\n",
        "Credit;;ID;Debit;\n7;;1;5;\n",
        "Nr,Soll,Haben\n1,5,7\n",
        "id,out,credit\n1,5,7\n",
    ] {
        assert_eq!(one(text), "id=1 debit=5 credit=7", "{text:?}");
    }
    for text in ["id,credit,out\n1,7,5\n", "id,credit\n1,7\n", "id,note,debit,credit\n1,x,5,7\n"] {
        assert_refused(one(text), "header = false and skip_lines = 1");
    }
    let both = read(&keys, &[b"id,debit,credit\n1,5,7\n", b"credit,id,debit\n8,2,6\n"]);
    assert_eq!(both, "id=1 debit=5 credit=7|id=2 debit=6 credit=8");
    let both = read(&keys, &[b"Nr,Soll,Haben\n1,5,7\n", b"Nr,Haben,Soll\n2,8,6\n"]);
    assert_refused(both, "1 has 'Soll' in column 3, and 0 in column 2");
    assert_eq!(read_for("", &csv_with("net sum", true), "sum,sum\n1,2\n"), "net=1 sum=2");
}

#[test]
fn all_files_of_a_glob_have_the_same_columns() {
    let (whole, lacking) = (b"id,note\n1,x\n".as_slice(), b"ID\n2\n".as_slice());
    let advice = "if a file may lack it, give the reader optional = [\"note\"]";
    assert_eq!(
        read(CSV, &[whole, whole, lacking]),
        format!("2 lacks the column 'note', which 0 has; {advice}")
    );
    assert_refused(read(CSV, &[lacking, whole]), "0 lacks the column 'note', which 1 has");
    assert!(reader(&folder(&[whole, lacking]), CSV).0.partition(2).is_err());
    assert_eq!(read(CSV, &[whole, b"Note;ID;\ny;2;\n"]), "id=1 note=x|note=y id=2");

    let optional = format!("{CSV}, optional = 'note'");
    assert_eq!(read(&optional, &[whole, lacking]), "id=1 note=x|id=2");
    let folder = folder(&[lacking]);
    let records = check_reader(|| reader(&folder, &optional));
    assert_eq!(records[0].shape.optional("note"), Ok(None));
    assert!(records[0].shape.optional("nope").is_err());
}

#[test]
fn stray_quotes_do_not_join_records() {
    let albums = "id\ttitle\n1\t\"Heroes\n2\tLow\n3\t12\"\n";
    for delimiter in ["\t", ",", ";"] {
        let text = albums.replace('\t', delimiter);
        assert_refused(csv("", &text), "quote = \"\"");
        assert_eq!(
            csv(", quote = ''", &text),
            "id=1 title=\"Heroes|id=2 title=Low|id=3 title=12\""
        );
    }
    assert_eq!(csv(", quote = '\"'", albums), "id=1 title=Heroes\n2\tLow\n3\t12");
    // Joined, these rows would be one bad record, and `skip_limit` would let all of them go.
    assert_refused(csv("", "a\tb\tc\n1\t\"x\ty\n2\tx\ty\n3\tx\t12\"\n"), "quote = \"\"");
    assert_refused(csv("", "a\tb\n1\t\"x\n2\ty\n"), "quote = \"\"");
    for ragged in ["2,Plain", "2,Nuts, salted,1"] {
        let text = format!("id,name,qty\n1,\"Heroes,4\n{ragged}\n3,Vinyl 12\",5\n4,x,1\n");
        assert_refused(csv("", &text), "quote = \"\"");
    }
    assert_eq!(
        csv("", "to,id\n\"2, Elm Rd\nSoho\nLondon\",1\n"),
        "to=2, Elm Rd\nSoho\nLondon id=1"
    );
    for value in ["a\n1,000\nb", "1 Main St\nTown, ST", "a\nb\nc", "a,b\nc,d", "a\n\nb,c\nd\ne"] {
        assert_eq!(csv("", &format!("id,to\n1,\"{value}\"\n")), format!("id=1 to={value}"));
    }
}

pub(super) const FIXED: &str =
    "kind = 'fixed', fields = [{ name = 'name', width = 6 }, { name = 'sum', width = 3 }]";

#[test]
fn a_row_of_totals_is_refused() {
    let rows = "id,name,sum\n1,Ann,10\n2,Bob,20\n";
    for (footer, count) in [
        (",Total,30\n", 1),
        ("\n,GRAND TOTAL:,30.00", 1),
        ("合计金额,,30\r\n,,\r\n\x1a", 1),
        ("2,Summe,\nx,Total,30\nPrinted today\n", 2),
        (&format!(",Total,30\n{}", ",,\n".repeat(5000)), 1),
    ] {
        assert_refused(csv("", &format!("{rows}{footer}")), &format!("skip_last = {count} "));
    }
    let total = format!("{rows},Total,30\n");
    assert!(csv("", &total).starts_with("0, line 4: "));
    assert!(csv(", skip_last = 0", &total).ends_with("|id=NULL name=Total sum=30"));
    assert_refused(read(CSV, &[&gzip(total.as_bytes()), rows.as_bytes()]), "0, line 4");
    assert_refused(read(CSV, &[&utf16(&total, u16::to_be_bytes)]), "skip_last");
    assert_refused(csv("", "a;b\nx;1.000,50\ny;-1.000,50\nSumme;0,00\n"), "skip_last");
    assert_refused(csv("", "a,b\nTotal,0\n"), "skip_last");
    assert_refused(read(FIXED, &[b"Ann   010\nBob   020\nTOTAL 030\n"]), "skip_last");
    let json = b"{\"a\":\"x\",\"b\":1.5}\n{\"b\":2,\"a\":\"y\"}\n{\"a\":\"Total\",\"b\":3.5}\n";
    assert_refused(read(JSONL, &[json]), "skip_last");
    assert!(reader(&folder(&[total.as_bytes()]), CSV).0.partition(2).is_err());

    for (last, right) in
        [("3,Total,7", "id=3 name=Total sum=7"), (",Cy,30", "id=NULL name=Cy sum=30")]
    {
        assert!(csv("", &format!("{rows}{last}\n")).ends_with(right), "{last}");
    }
    assert_eq!(read(JSONL, &[b"{\"total\":1}\n{\"total\":1}\n"]), "total=1|total=1");
    assert!(csv("", &format!("{rows}Total,31\n")).ends_with("give the reader skip_last"));
}

#[test]
fn one_sum_makes_a_total_whatever_the_other_numbers_are() {
    for text in [
        "shop,qty,price\nA,2,1.50\nB,4,2.50\nTotal,6,2.17\n",
        "shop,qty,price\nA,2,1.50\nB,4,2.50\nGrand Total,6,2.17\n",
        "shop,amount,margin\nA,100,12.5\nB,250,10.1\nNorth Total,350,10.8\n",
        "text,amount,balance\nA,100,600\nB,250,850\nTotal,350,850\n",
        "id,shop,amount\n101,A,100\n102,B,250\n999,Total,350\n",
        "shop,qty,amount\nA,1,10.33\nB,2,10.33\nC,4,10.33\nTotal,7,31.00\n",
        "shop,qty,amount\nA,1,10.50\nB,4,20.25\n,,\n,5,30.75\n",
        "shop,qty\nA,1\nB,1\nDaily Total,2\n",
    ] {
        assert_refused(csv("", text), "skip_last = 1 ");
    }
    for word in ["Gesamtergebnis", "Eindtotaal", "I alt", "Jumlah", "Σύνολο", "Tổng cộng"]
    {
        assert_refused(csv("", &format!("a,b\nx,10\ny,20\n{word},30\n")), "skip_last = 1 ");
    }
    let currencies = "a,b,c\nx,EUR,10\ny,USD,5\nz,EUR,20\nTotal,EUR,30\nTotal,USD,5\n";
    assert_refused(csv("", currencies), "line 5: it looks like a row of totals");
    assert_refused(csv("", currencies), "skip_last = 2 ");
}

#[test]
fn a_small_quantity_that_adds_up_by_chance_makes_no_total() {
    for (text, last) in [
        ("a,b,c\nMilk,1,0.99\nTea,1,2.49\nColgate Total,2,3.29\n", "a=Colgate Total b=2 c=3.29"),
        ("a,b\nRice,1\nTea,2\nDim Sum,3\nSoup,1\n", "a=Soup b=1"),
        ("a,b\n1,10\n\n2,20\n\n3,30\n", "a=3 b=30"),
    ] {
        assert!(csv("", text).ends_with(last), "{text:?}");
    }
}

#[test]
fn subtotals_are_refused_with_advice_that_loses_no_record() {
    let north = format!("shop,amount\n{}Subtotal,60\n", "A,10\n".repeat(6));
    let both = format!("{north}{}Subtotal,120\n", "B,20\n".repeat(6));
    let grand = format!("{both}Total,180\n");
    let nested = format!("{both}East Total,180\nC,11\nSubtotal,11\nWest Total,11\nTotal,191\n");
    let advice = "with a filter, and give the reader skip_last = 0";
    for text in [&format!("{north}C,5\n"), &format!("{north}C,5,x\n"), &both, &grand, &nested] {
        assert_refused(csv("", text), advice);
        assert_refused(csv("", text), "line 8: it looks like a subtotal");
    }
    assert_refused(csv(", skip_last = 1", &grand), advice);
    assert!(csv(", skip_last = 0", &grand).ends_with("shop=Total amount=180"));
}

#[test]
fn a_total_that_skip_last_leaves_over_is_refused() {
    let text = "shop,amount\nA,10\nB,20\nTotal,30\nPrinted by Ann,\n";
    assert_refused(csv(", skip_last = 1", text), "skip_last = 2 ");
    assert_eq!(csv(", skip_last = 2", text), "shop=A amount=10|shop=B amount=20");
}

#[test]
fn a_reader_that_goes_on_still_refuses_the_total_and_then_takes_skip_last() {
    let folder = folder(&[b"name,sum\nAnn,10\nBob,20\nTotal,30\n"]);
    let after = |keys: &str, count| {
        let mut reader = reader(&folder, keys);
        reader.open(None).unwrap();
        (0..count).for_each(|_| assert!(reader.read(&mut Record::new()).unwrap()));
        reader.position().unwrap()
    };
    let next = |keys: &str, at: &Position| {
        let mut reader = reader(&folder, keys);
        reader.open(Some(at)).and_then(|()| reader.read(&mut Record::new()))
    };
    let (skipping, keeping) = (format!("{CSV}, skip_last = 1"), format!("{CSV}, skip_last = 0"));
    assert_refused(next(CSV, &after(&keeping, 2)).unwrap_err().to_string(), "skip_last = 1");
    assert_eq!(next(&skipping, &after(&keeping, 2)), Ok(false));
    assert_refused(next(&skipping, &after(&keeping, 3)).unwrap_err().to_string(), "already read");
}

#[test]
fn skip_last_leaves_out_each_files_footer_from_every_checkpoint_and_in_partitions() {
    let text = "name,sum\nAnn,1\nBob,2\n\nTotal,3\n,\n\"Printed\ntoday\"\n";
    let json = "{\"name\":\"Ann\",\"sum\":1}\n{\"name\":\"Bob\",\"sum\":2}\nend\n\n{}";
    for (keys, bytes) in [
        (CSV.to_owned(), text.into()),
        (CSV.to_owned(), utf16(text, u16::to_le_bytes)),
        (JSONL.to_owned(), json.into()),
        (FIXED.to_owned(), "Ann     1\nBob     2\n合计  3\nEND\n\n".into()),
        (format!("{FIXED}, record_bytes = 9"), "Ann     1Bob     2TOTAL   3END".into()),
    ] {
        let (folder, keys) = (folder(&[&bytes, &gzip(&bytes), &bytes]), keys + ", skip_last = 2");
        let reader = || reader(&folder, &keys);
        let right = ["name=Ann sum=1", "name=Bob sum=2"].repeat(3);
        assert_eq!(check_reader(reader).iter().map(values).collect::<Vec<_>>(), right, "{keys}");
        for count in [1, 2, 5, 40] {
            let parts = reader().0.partition(count).unwrap();
            let records = parts.iter().flat_map(|part| check_reader(|| reader().within(part)));
            assert_eq!(records.map(|it| values(&it)).collect::<Vec<_>>(), right, "{keys}");
        }
    }
    assert_eq!(csv(", skip_last = 2", "name,sum\n"), "");
    assert_refused(csv(", skip_last = 2", "name,sum\nAnn,1\n"), "ends after 1 of the 2 rows");
}

#[test]
fn a_line_that_may_be_laid_out_in_bytes_is_refused() {
    let fields = "[{ name = 'name', width = 6 }, { name = 'sum', width = 4 }, { width = 5 }]";
    let fixed = |more: &str, bytes: &[u8]| {
        read(&format!("kind = 'fixed', fields = {fields}{more}"), &[bytes])
    };
    let gbk =
        |more: &str, text: &str| fixed(&format!(", encoding = 'gbk'{more}"), &GBK.encode(text).0);
    let right = "name=张三 sum=1250";
    for text in ["张三  1250     \n", "张三  1250\n", "Ann   0001       \n张三  1250       \n"]
    {
        assert_refused(gbk("", text), "widths_in");
        assert_refused(
            gbk(", short_lines = true", &text.replace("Ann", "Bob   0001       \nAnn")),
            "widths_in",
        );
        assert!(gbk(", widths_in = 'bytes'", text).ends_with(right));
    }
    assert_refused(fixed("", "Müll 1250     \n".as_bytes()), "widths_in");
    assert_refused(fixed("", "A张三 1250     \n".as_bytes()), "a wide character counts twice");
    for text in ["张三    1250     \n", "张三    1250\n", "Ann   0001  \n张三    1250  \n"] {
        assert!(gbk("", text).ends_with(right), "{text:?}");
        assert!(fixed("", text.as_bytes()).ends_with(right), "{text:?}");
    }
    assert_eq!(fixed(", short_lines = true", "Müll  12\n".as_bytes()), "name=Müll sum=12");
    assert_eq!(fixed(", encoding = 'cp850'", b"M\x81ll  1250  \n"), "name=Müll sum=1250");
}

#[test]
fn record_bytes_refuses_a_file_whose_line_ends_would_shift_the_records() {
    let blocks = |more: &str, text: &str| read(&format!("{FIXED}, {more}"), &[text.as_bytes()]);
    let lines = "Ann   001\nBob   002\n";
    for (count, end) in [(9, "\n"), (9, "\r\n"), (10, "\r\n"), (11, "\n"), (20, "\n")] {
        let read = blocks(&format!("record_bytes = {count}"), &lines.replace('\n', end));
        assert_refused(read, "the file has line ends");
    }
    assert_eq!(blocks("record_bytes = 10", lines), "name=Ann sum=001|name=Bob sum=002");
    assert_eq!(blocks("record_bytes = 9", "Ann   001\r\n"), "name=Ann sum=001");
    let kept = blocks("record_bytes = 9, keep_line_breaks = true", "A\nB   001");
    assert_eq!(kept, "name=A\nB sum=001");
}

#[test]
fn code_pages_are_read_and_written_under_their_usual_names() {
    for (label, text, bytes) in [
        ("cp932", "①髙", b"\x87\x40\xfb\xfc".as_slice()),
        ("CP936", "张三", b"\xd5\xc5\xc8\xfd"),
        ("cp850", "üØ", b"\x81\x9d"),
        ("utf-8-sig", "ü", b"\xef\xbb\xbf\xc3\xbc"),
    ] {
        for kind in [
            "'csv', header = false, fields = ['a']",
            "'fixed', fields = [{ name = 'a', width = 2 }]",
        ] {
            let (folder, keys) = (folder(&[]), format!("kind = {kind}, encoding = '{label}'"));
            let (path, mut record) = (folder.path().join("a"), Record::new());
            record.set("a", text);
            let written = check_writer(
                &[record],
                || writer(&path, 1, &keys),
                || std::fs::read(&path).unwrap(),
            );
            assert_eq!(written.trim_ascii_end(), bytes, "{keys}");
            assert_eq!(read(&keys, &[&written]), format!("a={text}"), "{keys}");
        }
    }
    assert!(crate::formats::text::Charset::new(Some("cp850")).unwrap().encode("€").is_err());
}

#[test]
fn a_workbook_and_a_cut_gzip_file_are_named_as_such() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet();
    let workbook = workbook.save_to_buffer().unwrap();
    let zipped = gzip(b"name,sum\nAnn,1\nBob,2\n");
    for keys in [CSV, JSONL, FIXED] {
        assert_refused(read(keys, &[&workbook]), "0: this is a workbook");
        assert_refused(read(keys, &[b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0"]), "this is a workbook");
        assert_refused(read(keys, &[b"PK\x03\x04\x14\0\0\0a.csv"]), "this is a ZIP archive");
        for length in 2..zipped.len() {
            assert_refused(read(keys, &[&zipped[..length]]), "0: the gzip file is cut short");
        }
    }
}
