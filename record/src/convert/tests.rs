use super::*;

fn converted(to: ColumnType, text: &str, notation: &Notation) -> Result<String> {
    let mut out = String::new();
    let kind = convert(text.into(), to, notation, &mut out)?;
    Ok(if kind == Kind::Null { "NULL".to_owned() } else { out })
}

fn fitted(declared: &str, text: &str, notation: &Notation) -> Result<String> {
    converted(crate::DeclaredType::parse(declared).standard(), text, notation)
}

fn plain(declared: &str, text: &str) -> Result<String> {
    fitted(declared, text, &Notation::default())
}

#[test]
fn every_clear_spelling_gives_the_same_value() {
    let cases: [(&str, &str, &[&str]); 12] = [
        ("numeric(9,2)", "1234.50", &["1234.5", "+01234.500", "1234,5", "1,234.5", "1.234,50"]),
        ("numeric(9,2)", "-1234.50", &["(1 234,5)", "1'234.50-", "−1.2345e3", "-123450E-2"]),
        ("numeric(9,3)", "0.125", &[".125", "0,125", "1,25e-1", "125e-3"]),
        ("numeric(9,2)", "0.00", &["-0", "0e5", "-0.000"]),
        ("bigint", "1234567", &["1,234,567", "1.234.567", "12,34,567", "1234567.0", " 1234567 "]),
        ("double precision", "0.10000000000000001", &["0.10000000000000001"]),
        ("boolean", "true", &["TRUE", "Yes", "1", "t"]),
        (
            "date",
            "2026-04-13",
            &["2026/4/13", "13.04.2026", "4/13/2026", "20260413", "2026年4月13日"],
        ),
        ("date", "2026-04-03", &["3 Apr 2026", "Friday, April 3rd, 2026", "2026-04-03 00:00:00"]),
        ("timestamp", "2026-04-13 14:05:00", &["2026-04-13T14:05", "4/13/2026 2:05 PM"]),
        ("timestamptz", "2026-04-12T23:05:00.25Z", &["2026-04-13 01:05:00.250 +0200"]),
        ("integer", "NULL", &["", "  "]),
    ];
    for (declared, right, spellings) in cases {
        for text in spellings {
            assert_eq!(plain(declared, text).as_deref(), Ok(right), "{text} as {declared}");
        }
    }
    assert_eq!(plain("varchar(3)", "007").unwrap(), "007");
    assert_eq!(plain("varchar(3)", "").unwrap(), "");
    assert_eq!(plain("varchar(3)", "年报表").unwrap(), "年报表");
}

#[test]
fn nothing_is_rounded_cut_or_zeroed() {
    let cases: [(&str, &[&str]); 10] = [
        (
            "numeric(5,2)",
            &["1.005", "1000", "abc", "1.2.3", "1,23,4", "-", "1e", "1e9999", "5%", "--1"],
        ),
        ("smallint", &["32768", "1.5", "NaN", "99999999999999999999999999999999999999999"]),
        ("real", &["16777217", "1e39", "1e-50"]),
        ("double precision", &["0.123456789012345678901", "9007199254740993", "1e400"]),
        ("varchar(3)", &["abcd", "abc ", "a\0"]),
        ("boolean", &["2", "maybe"]),
        (
            "date",
            &["2026-02-30", "0000-00-00", "2026-04-03 10:00", "45000", "13/13/2026", "年年年-"],
        ),
        ("timestamp(0)", &["2026-04-03 10:00:00.5", "2026-04-03 24:00", "2026-04-03 10:00 EST"]),
        ("time", &["10:00+02", "2026-04-03 10:00", "13:00 PM", "10:00.5"]),
        ("json", &["{", "word"]),
    ];
    for (declared, texts) in cases {
        for text in texts {
            let result = plain(declared, text);
            assert!(matches!(result, Err(Fault::Bad(_))), "{text} as {declared}: {result:?}");
        }
    }
    let sqlite = |to, text| converted(to, text, &Notation::default());
    let decimal = |as_double| ColumnType::Decimal { size: Some((20, 2)), as_double };
    assert!(sqlite(decimal(true), "12345678901234567.89").is_err());
    assert!(sqlite(decimal(false), "12345678901234567.89").is_ok());
    assert!(sqlite(ColumnType::NumberOrText, "007").is_err());
}

#[test]
fn what_is_ambiguous_is_fatal_until_a_setting_decides() {
    let comma = Notation { decimal: Some(DecimalSeparator::Comma), ..Default::default() };
    let point = Notation { decimal: Some(DecimalSeparator::Point), ..Default::default() };
    let dmy = Notation { date_order: Some(DateOrder::Dmy), ..Default::default() };
    let short = Notation { date_formats: vec!["%m/%d/%y".to_owned()], ..Default::default() };
    for (declared, text, setting, notation, right) in [
        ("numeric", "1,234", "decimal", &comma, "1.234"),
        ("numeric", "1,234", "decimal", &point, "1234"),
        ("integer", "1.000", "decimal", &comma, "1000"),
        ("date", "03/04/2026", "date_order", &dmy, "2026-04-03"),
        ("date", "03/04/26", "date_format", &short, "2026-03-04"),
    ] {
        let result = plain(declared, text);
        assert!(
            matches!(&result, Err(Fault::Fatal(it)) if it.to_string().contains(setting)),
            "{result:?}"
        );
        assert_eq!(fitted(declared, text, notation).unwrap(), right);
    }
    assert_eq!(plain("numeric", "1.234").unwrap(), "1.234");
    assert!(fitted("numeric", "1.5", &comma).is_err());
    assert!(fitted("date", "04/13/2026", &dmy).is_err());
}

#[test]
fn a_zone_gives_times_without_one_their_instant() {
    let zone = rowcall_common::Zone::named("Europe/Berlin").ok();
    let berlin = Notation { zone, ..Default::default() };
    let fit = |declared, text| fitted(declared, text, &berlin);
    assert_eq!(fit("timestamptz", "2026-07-01 12:00").unwrap(), "2026-07-01T10:00:00Z");
    assert_eq!(fit("timestamp", "2026-01-01T12:00Z").unwrap(), "2026-01-01 13:00:00");
    assert!(fit("timestamptz", "2026-10-25 02:30").is_err());
}

#[test]
fn mysqls_floats_and_documents_round_nothing() {
    let mysql = |declared, text| {
        let to = match declared {
            "float(12,2)" => ColumnType::Float { single: true, size: Some((12, 2)) },
            "double(22,2)" => ColumnType::Float { single: false, size: Some((22, 2)) },
            "json" => ColumnType::Json { as_doubles: true },
            _ => ColumnType::BoolOrInteger { min: -128, max: 127 },
        };
        converted(to, text, &Notation::default())
    };
    for (declared, text) in [
        ("float(12,2)", "1234567.89"),
        ("float(12,2)", "1.005"),
        ("double(22,2)", "123456789012345678.91"),
        ("json", r#"{"a": [true, 12345678901234567890.12]}"#),
        ("tinyint(1)", "128"),
    ] {
        assert!(matches!(mysql(declared, text), Err(Fault::Bad(_))), "{text} as {declared}");
    }
    let document = r#"["\"12345678901234567890.12", "\\", 18446744073709551615, 0.1, false]"#;
    for (declared, text, right) in [
        ("float(12,2)", "1234.1", "1234.10"),
        ("json", document, document),
        ("tinyint(1)", "5", "5"),
        ("tinyint(1)", "yes", "true"),
    ] {
        assert_eq!(mysql(declared, text).as_deref(), Ok(right));
    }
}

#[test]
fn a_json_string_stays_a_string() {
    let json = Notation { is_json: true, ..Default::default() };
    for text in ["123", "hello", ""] {
        assert_eq!(fitted("json", text, &json), Ok(format!("\"{text}\"")));
    }
    assert_eq!(plain("json", "123").unwrap(), "123");
}

#[test]
fn a_date_format_is_kept_to_the_digit() {
    let fit = |format: &str, text| {
        let notation = Notation { date_formats: vec![format.to_owned()], ..Default::default() };
        fitted("timestamptz", text, &notation)
    };
    for (format, text) in [
        ("%d/%m/%Y", "13/04/26"),
        ("%Y%m%d", "2026111"),
        ("%Y%m%d", "260413"),
        ("%d/%m/%Y %H:%M %Z", "13/04/2026 10:00 EST"),
    ] {
        assert!(matches!(fit(format, text), Err(Fault::Bad(_))), "{text} as {format}");
    }
    for (format, text) in
        [("%d/%m/%Y", "3/4/2026"), ("%d%m%Y", "03042026"), ("%d%b%y %R %Z", "3Apr26 0:00 UTC")]
    {
        assert_eq!(fit(format, text).as_deref(), Ok("2026-04-03T00:00:00Z"), "{text} as {format}");
    }
}

#[test]
fn a_date_format_reads_numbers_too() {
    let date = |format: &str, number| {
        let (date_formats, mut out) = (vec![format.to_owned()], String::new());
        let notation = Notation { date_formats, years_from: Some(1990), ..Default::default() };
        convert(Value::new(Kind::Number, number), ColumnType::Date, &notation, &mut out)
            .map(|_| out)
    };
    for (format, number) in [
        ("%d%m%Y", "3022000"),
        ("%Y%d%m", "20000302"),
        ("%Y%j", "2000034"),
        ("%y%j", "34"),
        ("%y%m%d", "203"),
        ("%d.%m.%Y", "20000203"),
    ] {
        assert_eq!(date(format, number).as_deref(), Ok("2000-02-03"), "{number} as {format}");
    }
    assert_eq!(date("%d%m%Y", "20111112").as_deref(), Ok("2011-11-12"));
    for (format, number) in [("%Y%d%m", "20000113"), ("%d%m%Y", "0"), ("%Y%m%d", "260413")] {
        assert!(matches!(date(format, number), Err(Fault::Bad(_))), "{number} as {format}");
    }
}

#[test]
fn text_that_a_database_may_misread_is_told_from_the_rest() {
    let comma = Notation { decimal: Some(DecimalSeparator::Comma), ..Default::default() };
    for text in ["12,50", "1.234", "12-", "03/04/2026", "3/4/26", "13.04.2026 10:00"] {
        assert!(may_be_misread(text, &comma), "{text}");
    }
    for text in ["1234", "-12.50", "1.234", "2026-04-03", "12-34-56", "1.2.10", "Smith, John", ""] {
        assert!(!may_be_misread(text, &Notation::default()), "{text}");
    }
}
