//! Currencies, exponents, short years and lists of formats.

use super::*;
use crate::DeclaredType;

fn fitted(declared: &str, text: &str, notation: &Notation) -> Result<String> {
    let mut out = String::new();
    convert(text.into(), DeclaredType::parse(declared).standard(), notation, &mut out).map(|_| out)
}

fn plain(declared: &str, text: &str) -> Result<String> {
    fitted(declared, text, &Notation::default())
}

#[track_caller]
fn assert_asks_for(setting: &str, result: Result<String>) {
    let asks = matches!(&result, Err(Fault::Fatal(it)) if it.to_string().contains(setting));
    assert!(asks, "{result:?}");
}

fn with_formats(formats: &[&str], years_from: Option<u16>) -> Notation {
    let date_formats = formats.iter().map(|it| it.to_string()).collect();
    Notation { date_formats, years_from, ..Default::default() }
}

#[test]
fn an_amount_may_have_a_currency() {
    for text in ["$1,234.56", "1.234,56 €", "1234,56\u{a0}€", "CHF 1'234.56", "R$ 1.234,56"] {
        assert_eq!(plain("numeric(9,2)", text).as_deref(), Ok("1234.56"), "{text}");
    }
    for text in ["-$0.50", "$-0.50", "($.50)", "$ (0.50)", "-0,50 €", "0,50- EUR"] {
        assert_eq!(plain("numeric(9,2)", text).as_deref(), Ok("-0.50"), "{text}");
    }
    for text in ["$", "$5 €", "5 MIO", "50¢", "$5k", "1$2", "EUR.50", "12,- €", "12.-", "-$-5"]
    {
        assert!(matches!(plain("numeric(9,2)", text), Err(Fault::Bad(_))), "{text}");
    }
    for text in ["12.500 €", "$12,500"] {
        assert_asks_for("decimal", plain("numeric", text));
    }
    assert!(fitted("numeric", "$5", &Notation::default().of(Author::Definition)).is_err());
}

#[test]
fn a_plus_may_follow_an_amount_but_not_an_age() {
    assert_eq!(plain("numeric", "100.00+").as_deref(), Ok("100.00"));
    assert_eq!(plain("numeric", "00012345+").as_deref(), Ok("12345"));
    for text in ["18+", "4.5+", "-1.00+"] {
        assert!(matches!(plain("numeric", text), Err(Fault::Bad(_))), "{text}");
    }
}

#[test]
fn an_exponent_hides_no_digits_of_a_whole_number() {
    let exact = Notation { exact_exponents: true, ..Default::default() };
    for (text, right) in [
        ("4.11111E+15", "4111110000000000"),
        ("4,11111E+15", "4111110000000000"),
        ("4E+15", "4000000000000000"),
        ("-1.23457e+06", "-1234570"),
    ] {
        for declared in ["bigint", "numeric(19)"] {
            assert_asks_for("exact_exponents", plain(declared, text));
            assert_eq!(fitted(declared, text, &exact).as_deref(), Ok(right));
        }
        assert_eq!(plain("double", text).as_deref(), Ok(right));
    }
    for (text, right) in [
        ("1.2e3", "1200"),
        ("1e+06", "1000000"),
        ("1.234567E7", "12345670"),
        ("4.111111111111111E+15", "4111111111111111"),
    ] {
        assert_eq!(plain("bigint", text).as_deref(), Ok(right));
    }
}

#[test]
fn a_short_year_is_given_no_doubtful_century() {
    let date = |text, from| fitted("date", text, &with_formats(&["%d.%m.%y"], from));
    let this_year = chrono::Datelike::year(&chrono::Utc::now());
    let short = |offset: i32, format: &str| {
        let text = format.replace(['y', 'g'], &format!("{:02}", (this_year + offset) % 100));
        let text = text.replace("%d", "01").replace("%m", "02").replace("%V-%u", "10-1");
        fitted("date", &text.replace('%', ""), &with_formats(&[format], None))
    };
    for offset in [3, 8, 38, 49] {
        assert_asks_for("years_from", short(offset, "%d.%m.%y"));
        assert_asks_for("years_from", short(offset, "%g-%V-%u"));
    }
    for offset in [-48, -12, 0, 1] {
        assert_eq!(short(offset, "%d.%m.%y"), Ok(format!("{}-02-01", this_year + offset)));
    }
    for (text, from, right) in [
        ("01.02.65", Some(1930), "1965-02-01"),
        ("01.02.30", Some(1930), "1930-02-01"),
        ("01.02.29", Some(1930), "2029-02-01"),
        ("01.02.85", Some(2000), "2085-02-01"),
    ] {
        assert_eq!(date(text, from).as_deref(), Ok(right));
    }
    assert!(date("29.02.00", Some(1900)).is_err_and(|it| it.is_bad()));
    assert_asks_for("years_from", fitted("date", "02/01/65", &with_formats(&["%D"], None)));
}

#[test]
fn several_formats_must_agree() {
    let notation = with_formats(&["%d/%m/%Y", "%d%b%y", "%m/%d/%Y"], None);
    for (text, right) in
        [("13/04/2026", "2026-04-13"), ("3Apr26", "2026-04-03"), ("04/04/2026", "2026-04-04")]
    {
        assert_eq!(fitted("date", text, &notation).as_deref(), Ok(right));
    }
    assert_asks_for("date_format", fitted("date", "03/04/2026", &notation));
    assert!(fitted("date", "03.04.2026", &notation).is_err_and(|it| it.is_bad()));
}

#[test]
fn a_database_is_left_no_grouped_number_currency_or_rounded_exponent() {
    for text in [
        "1.234.567",
        "$20.00",
        "4.11111E+15",
        "(12.50)",
        "1'234.50",
        "−5.00",
        "1 234.50",
        "1\u{a0}234",
        "12,-",
        "12,- €",
        "1'200.-",
    ] {
        assert!(may_be_misread(text, &Notation::default()), "{text}");
    }
    for text in [
        "192.168.100.200",
        "1.5E+3",
        "2.5e-90",
        "$HOME",
        "paid $20",
        " 12 ",
        "+49 30 123",
        "(030) 1234",
        "so,-",
    ] {
        assert!(!may_be_misread(text, &Notation::default()), "{text}");
    }
    assert!(may_be_misread("010265", &with_formats(&["%d%m%y"], None)));
}

#[test]
fn a_spreadsheets_exponent_is_in_doubt_in_any_decimal() {
    for declared in ["numeric", "numeric(30,2)"] {
        assert_asks_for("exact_exponents", plain(declared, "4.00638E+12"));
        for text in ["6.02e23", "1.5E+06", "4.006381333931E+12"] {
            assert!(plain(declared, text).is_ok(), "{text}");
        }
    }
}

#[test]
fn a_sign_and_its_code_are_one_currency() {
    let are_one = |one, other| currency::currency_shown(one) == currency::currency_shown(other);
    assert!(are_one("€1.00", "2.00 EUR") && are_one("US$1", "USD 2") && are_one("¥1", "￥2"));
    assert!(!are_one("€1.00", "2.00 GBP") && !are_one("$1", "USD 2"));
}

#[test]
fn the_advised_format_fits_the_date() {
    for (text, format) in [
        ("13.04.26", "%d.%m.%y"),
        ("4/13/26", "%m/%d/%y"),
        ("13-Apr-26", "%d-%b-%y"),
        ("April 13, 26", "%B %d, %y"),
        ("13.04.26 14:05", "%d.%m.%y %H:%M"),
        ("4/13/26 2:05:30 PM", "%m/%d/%y %I:%M:%S %p"),
    ] {
        assert_asks_for(&format!("{format:?}"), plain("timestamp", text));
        assert!(fitted("timestamp", text, &with_formats(&[format], None)).is_ok(), "{text}");
    }
}
