use super::*;

/// The value of one field with these clauses, or why it is bad.
fn value(clauses: &str, keys: &str, bytes: &[u8]) -> String {
    let lines = read(format!("01 A {clauses}."), keys, bytes).concat();
    lines.strip_prefix("a=").unwrap_or(&lines).to_owned()
}

#[test]
fn every_usage_gives_its_exact_value() {
    let largest = "9".repeat(38);
    for (clauses, bytes, expected) in [
        ("PIC X(8)", " a  b <0000>", "a  b"),
        ("PIC X(3)", "007", "007"),
        ("PIC X(2)", "<0000>", "NULL"),
        ("PIC 99/99/99", "01/02/03", "01/02/03"),
        ("PIC 9(4)", "0070", "70"),
        ("PIC 9(4)", "    ", "NULL"),
        ("PIC 9V9 BLANK WHEN ZERO", "  ", "0.0"),
        ("PIC S9V99", "12L", "-1.23"),
        ("PIC S9V99", "00}", "0.00"),
        ("PIC S9V99", "00E", "0.05"),
        ("PIC S99 SIGN LEADING", "J2", "-12"),
        ("PIC S99 SIGN IS LEADING SEPARATE CHARACTER", "-12", "-12"),
        ("PIC S99 TRAILING SEPARATE", "12+", "12"),
        ("PIC SPP99", "1K", "-0.0012"),
        ("PIC 99PPP", "12", "12000"),
        ("PIC 99PPP", "00", "0"),
        ("PIC S9(3)V99 COMP-3", "<12345d>", "-123.45"),
        ("PIC 9(4) PACKED-DECIMAL", "<01234f>", "1234"),
        ("PIC S9(3) COMP-3", "<4040>", "NULL"),
        ("PIC 9(38) COMP-3", &format!("<0{largest}f>"), &largest),
        ("PIC S9(4) COMP", "<fffe>", "-2"),
        ("PIC 9(7)V99 USAGE IS BINARY", "<00003039>", "123.45"),
        ("PIC 9(4) COMP-5", "<ffff>", "65535"),
        ("PIC S9(18) COMP-5", "<8000000000000000>", "-9223372036854775808"),
        ("PIC S9(20) COMP", "<fe0000000000000000>", "-36893488147419103232"),
        ("COMP-1", "<c276a000>", "-118.625"),
        ("COMP-2", "<401999999999999a>", "0.1"),
        ("PIC $$,$$9.99CR", "   $12.50CR", "-12.50"),
        ("PIC ZZ,ZZ9.99-", " 1,234.50 ", "1234.50"),
        ("PIC ---9", " -12", "-12"),
        ("PIC **,***.**", "******.**", "0.00"),
        ("PIC ZZZ", "   ", "0"),
    ] {
        let keys = format!("{EBCDIC}, floats = 'ibm'");
        assert_eq!(value(clauses, &keys, &ebcdic(bytes)), expected, "{clauses}");
    }
}

#[test]
fn invalid_bytes_make_a_bad_record() {
    for (clauses, bytes, cause) in [
        ("PIC 9(3)", "1 3", "A at byte 1, value '1 3': it is no zoned number"),
        ("PIC 9(3)", " 13", "no zoned number"),
        ("PIC 9(3)", "12L", "no zoned number"),
        ("PIC S9(3)", "1K3", "no zoned number"),
        ("PIC S9(3)", "12p", "no zoned number"),
        ("PIC S99 LEADING SEPARATE", "012", "no zoned number"),
        ("PIC S9(3) COMP-3", "<1a3c>", "value '\\x1a3c': it is no packed number"),
        ("PIC S9(3) COMP-3", "<1234>", "no packed number"),
        ("PIC S9(3) COMP-3", "<ffff>", "no packed number"),
        ("PIC 9(3) COMP-3", "<123d>", "its picture has no S"),
        ("PIC S99 COMP-3", "<123c>", "more digits than its picture"),
        ("PIC S9(4) COMP", "  ", "declare it COMP-5"),
        ("COMP-1", "<7fc00000>", "no finite number"),
        ("PIC ZZ9.99", "1 2.50", "edited picture"),
        ("PIC ZZ9.99", " 12,50", "edited picture"),
        ("PIC 99CR", "12C ", "edited picture"),
        ("PIC X(4)", "A<001c>B", "control character"),
    ] {
        let found = value(clauses, &format!("{EBCDIC}, floats = 'ieee'"), &ebcdic(bytes));
        assert!(found.contains(cause), "{clauses}: {found}");
    }
}

#[test]
fn keys_decide_what_the_bytes_cannot() {
    let of = |clauses, keys: &str, text| value(clauses, keys, &encoded("utf-8", text));
    assert!(of("PIC 9(4) COMP-5", ASCII, "<0100>").contains("byte_order = \"little\""));
    assert_eq!(of("PIC 9(4) COMP-5", "encoding = 'ascii', byte_order = 'little'", "<0100>"), "1");
    assert!(of("COMP-2", EBCDIC, "").contains("floats = \"ibm\""));
    assert_eq!(of("PIC 99 COMP", "encoding = 'ascii', binary_sizes = '1-2-4-8'", "<07>"), "7");
    assert_eq!(of("PIC 9(6) COMP", "encoding = 'ascii', binary_sizes = '1--8'", "<000100>"), "256");
    for picture in ["PIC Z.ZZ9,99", "PIC ZZZZ9,99", "PIC ZZZ9,99-"] {
        assert!(of(picture, ASCII, "").contains("decimal = \",\""), "{picture}");
    }
    assert_eq!(of("PIC Z.ZZ9,99", "encoding = 'ascii', decimal = ','", "1.234,50"), "1234.50");
    assert_eq!(of("PIC X(2)", "encoding = 'ascii', bytes = 'A'", "<00ff>"), "\\x00ff");
    assert_eq!(of("PIC X(5)", "encoding = 'utf-8'", "中é"), "中é");
    assert!(of("PIC X(5)", ASCII, "1 <e9>  ").contains("it is not ASCII"));
    assert!(of("PIC X(2)", "encoding = 'utf-16le'", "").contains("cannot be in UTF-16LE"));
}

#[test]
fn a_sign_has_the_same_byte_in_every_code_page() {
    for (label, text) in [
        ("cp037", "¢[¤"),
        ("cp273", "Ä¬¤"),
        ("IBM-500", "[¬¤"),
        ("cp1047", "¢Ý¤"),
        ("cp1140", "¢[€"),
    ] {
        let keys = format!("encoding = '{label}'");
        let found = read("01 R. 05 A PIC X(3). 05 B PIC S99.", &keys, &ebcdic("<4aba9f>1<d0>"));
        assert_eq!(found, [format!("a={text} b=-10")]);
    }
}

#[test]
fn text_formats_read_ebcdic_too() {
    let fixed =
        "kind = 'fixed', fields = [{ name = 'id', width = 2 }, { name = 'name', width = 3 }]";
    for (keys, text) in [
        ("kind = 'csv'", "id;name<15>1;Åsa<15>2;B€n<15>"),
        ("kind = 'csv'", "id,name<0d25>1,\"Åsa\"<0d25>2,B€n"),
        (fixed, "1 Åsa<25>2 B€n<25>"),
        (&format!("{fixed}, record_bytes = 5"), "1 Åsa2 B€n"),
    ] {
        let (folder, keys) =
            (folder(&[&encoded("cp1140", text)]), format!("{keys}, encoding = 'cp1140'"));
        let records: Vec<_> = check_reader(|| reader(&folder, &keys)).iter().map(values).collect();
        assert_eq!(records, ["id=1 name=Åsa", "id=2 name=B€n"], "{text}");
    }
    let ascii =
        drain(reader(&folder(&[b"id,name\n1,Ann\n2,Ben\n"]), "kind = 'csv', encoding = 'cp037'"));
    assert_refused(&ascii, "0 is in ASCII or UTF-8, not in cp037");
}

#[test]
fn pictures_declare_the_types_of_their_fields() {
    use rowcall_record::ColumnType;
    let types = |copybook, keys, text| {
        let folder = with_copybook(copybook, &ebcdic(text));
        check_reader(|| reader(&folder, &all_keys(keys)))[0].shape.types.clone()
    };
    let decimal = |size| Some(ColumnType::Decimal { size: Some(size), as_double: false });
    let text = |chars| Some(ColumnType::Text { chars: Some(chars) });
    let copybook = "01 R. 05 A PIC 9(4) COMP. 05 B PIC 9(9) COMP-5. 05 C PIC VPP9. 05 D PIC +Z9.9.";
    assert_eq!(
        types(copybook, EBCDIC, "<000100000001>1+ 1.0"),
        [
            Some(ColumnType::integer(32)),
            Some(ColumnType::integer(64)),
            decimal((3, 3)),
            decimal((3, 1))
        ]
    );
    assert_eq!(
        types(files::TYPED, files::TYPES, "H1231 D01<00150c>T<00100c>  "),
        [text(1), text(2), decimal((5, 2))]
    );
}
