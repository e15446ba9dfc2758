//! How text is read as numbers and times.

use rowcall_record::ColumnType;
use rowcall_record::convert::{
    DateOrder, DecimalSeparator, DefaultZone, Prescan, ValuesSeen, convert,
};

use super::*;

fn check_with(notation: &Notation, a: &str, b: &str, cases: &str) {
    check(&record_in(notation, &[("a", a.into()), ("b", b.into())]), cases);
}

#[test]
fn the_other_operand_decides_how_text_compares() {
    for (value, case) in [
        ("10", "a > 9 => true"),
        ("10", "a > '9' => false"),
        ("-1,50", "a <= -1.5 => true"),
        ("1", "a = '001' => false"),
        ("one", "a = '1' => false"),
        ("9", "a >= +100 => false"),
        ("2026-04-13", "a = 13.04.2026 => true"),
        ("2026-11-13", "a = 2026-11-13 => true"),
        ("9:30", "a < 10:00 => true"),
        ("13.04.2026", "a >= 2026-04-13 => true"),
        ("2026-04-13T09:59:59.5", "a < 2026-04-13 10:00 => true"),
        ("2026-04-13 09:00", "a > 2026-04-13 => true"),
        ("Y", "a = true and a => true"),
        ("abc=d", "a LIKE 'a*=?' and a ilike 'A*' => true"),
        ("", "a is not empty => false"),
        ("one", "a < 1 => bad: column 'a', value 'one': it is not a number; to compare as text"),
        ("12O", "a = 120 => bad: not a number"),
        ("5.97E+24", "a > 1 => true"),
        ("5.97E+24", "a * 1 => fatal: exact_exponents"),
    ] {
        check_with(&Notation::default(), value, "", case);
    }
}

#[test]
fn a_typed_value_decides_what_a_constant_is() {
    let [day, n] = [Value::new(Kind::Date, "2026-04-13"), Value::new(Kind::Number, "9")];
    let [tiny, flag] = [Value::new(Kind::Number, "1e-7"), Value::from(true)];
    check(
        &record(&[("day", day), ("n", n), ("tiny", tiny), ("flag", flag)]),
        "day = 20260413 => true
        day = '13 Apr 2026' => true
        day = '03/04/2026' => fatal: may be
        day - 13 => 2026-03-31
        n < '10' => true
        n = 'x' => false
        n > 'x' => fatal: is no number
        n = {name} => fatal: is no number
        n >= {grouped} => fatal: decimals or thousands
        flag = 1 and flag = 'yes' => true
        tiny * 10 => 0.0000010",
    );
}

#[test]
fn two_fields_of_text_compare_by_what_they_hold() {
    for (a, b, cases) in [
        ("9", "10", "a < b => true \n greatest(a, b) => 10 \n a::text < b::text => false"),
        ("12.5", "12.50", "a = b => true"),
        ("13.04.2026", "2026-04-13", "a = b and a >= b => true"),
        (
            "30.04.2026",
            "13.05.2026",
            "a < b => true \n b::date - a => 13 \n b - a => bad: cast it to date",
        ),
        ("9:30", "10:00", "a < b => true"),
        ("007", "7", "a = b => fatal: as a number, but not as text"),
        ("$5", "€5", "a = b => fatal: as a number, but not as text"),
        ("12E3", "120E2", "a = b => fatal: as a number, but not as text"),
        ("007", "8", "a != b => true"),
        ("A1", "1,234", "a = b => false \n a < b => bad: to order text, cast it"),
        ("1234", "1,234", "a = b => fatal: decimals or thousands"),
        ("5", "2026-04-13", "a = b => false \n a < b => bad: not a date"),
    ] {
        check_with(&Notation::default(), a, b, cases);
    }
    let formats = Notation { date_formats: vec!["%d%m%Y".into()], ..Notation::default() };
    check_with(
        &formats,
        "30042026",
        "13052026",
        "a < b => fatal: a number or a date \n a::date < b => true
        a < 20260501 => fatal: a number or a date \n a > 13052026 => fatal: a number or a date
        a::date < 20260501 => true \n a > 100 => true",
    );
}

#[test]
fn text_is_read_in_the_notation_of_its_input() {
    let comma = Notation { decimal: Some(DecimalSeparator::Comma), ..Notation::default() };
    check_with(
        &comma,
        "12.500",
        "1.234,56 kr",
        "a * 1.500 => 18750.000
        trim(a) + 0 => 12500
        coalesce(a, 0) => 12500
        a * '1.500' => 18750.000
        replace(b, ' kr', '') + 0 => 1234.56
        left(b, 5) + 0 => fatal: use parse_number
        parse_number(a / 10000 * 1.1, ',') = 1.375 => true
        parse_number(left(b, 5), ',') => 1234",
    );
    check_with(
        &Notation::default(),
        "12.500",
        "1,234",
        "a + 0 => 12.500
        left(a, 9) + 0 => fatal: decimals or thousands
        b + 0 => fatal: column 'b', value '1,234': its ',' may mark decimals or thousands",
    );
    let dates = "a::date => fatal: date_order \n to_date(a, 'DD/MM/YYYY') => 2026-04-03
                 to_date(a, 'YYYY.MM.DD') => bad: no date in that format \n b::date => 2026-04-13";
    check_with(&Notation::default(), "03/04/2026", "2026-04-13T00:30+02:00", dates);
    let american = Notation { date_order: Some(DateOrder::Mdy), ..Notation::default() };
    check_with(
        &american,
        "03/04/2026",
        "",
        "a::date + 1 => 2026-03-05 \n extract(month from a) => 3",
    );
}

#[test]
fn every_short_text_is_the_number_that_a_column_would_take() {
    let mut random = fastrand::Rng::with_seed(1);
    for decimal in [None, Some(DecimalSeparator::Point), Some(DecimalSeparator::Comma)] {
        for point_in_doubt in [false, true] {
            let notation = Notation { decimal, point_in_doubt, ..Notation::default() };
            let first = record_in(&notation, &[("a", "1".into())]);
            for _ in 0..3000 {
                let letters = (0..random.usize(..8)).map(|_| random.choice(b"000115..,- "));
                let (text, mut right): (String, _) =
                    (letters.flatten().map(|it| char::from(*it)).collect(), String::new());
                let converted = convert((&text).into(), ColumnType::NUMBER, &notation, &mut right);
                // The first value of a column never takes the short way.
                let mut evaluator = evaluator("a * 1").unwrap();
                evaluator.value(&first).unwrap();
                let found = evaluator.value(&next(&first, &[&text])).map(|it| it.text.to_owned());
                let sort = |fault: Fault| fault.is_bad();
                assert_eq!(found.map_err(sort), converted.map(|_| right).map_err(sort), "{text}");
            }
        }
    }
}

#[test]
fn a_doubt_anywhere_in_a_column_fails_its_first_record() {
    for (text, values, cause) in [
        ("a * 2", ["1", "12.500", "12,50"], "beside"),
        ("a * 2", ["1", "2", "1,234"], "decimals or thousands"),
        ("a * 2", ["1", "$2", "€3"], "two currencies"),
        ("a::date", ["2026-04-13", "2026-04-14", "03/04/2026"], "date_order"),
    ] {
        let (mut seen, sample) = (ValuesSeen::default(), record(&[("a", Value::NULL)]));
        values.iter().for_each(|it| seen.note(&next(&sample, &[it])).unwrap());
        let notation = Notation { prescan: Prescan::done(seen.findings()), ..Notation::default() };
        let mut first = record_in(&notation, &[("a", values[0].into())]);
        Arc::make_mut(&mut Arc::make_mut(&mut first.shape).origin).file = "in.csv".into();
        check(&first, &format!("{text} => fatal: {cause}"));
    }
}

#[test]
fn a_columns_convention_is_remembered_across_a_restart() {
    let first = record(&[("a", "13/04/2026".into())]);
    let (mut before, mut after) =
        (evaluator("a > {day}").unwrap(), evaluator("a > {day}").unwrap());
    assert_eq!(before.holds(&first), Ok(false));
    let position = before.position().unwrap();
    assert_eq!(position.to_string(), r#"{"a":"dmy"}"#);
    after.open(Some(&position)).unwrap();
    let fault = after.holds(&next(&first, &["04/13/2026"])).unwrap_err();
    assert!(!fault.is_bad() && fault.to_string().contains("the other way round"), "{fault}");
}

#[test]
fn times_are_in_the_steps_zone() {
    let zone = rowcall_common::Zone::named("Europe/Berlin").ok();
    check_with(
        &Notation { zone, ..Notation::default() },
        "2026-03-28T23:30:00Z",
        "2026-03-29 00:30:00.5",
        "a >= 2026-03-29 and b > 2026-03-29T00:30:00+01:00 => true
        extract(day from a) => 29
        a + interval '1 day' => 2026-03-29T22:30:00Z
        a + interval '24' hour => 2026-03-29T23:30:00Z
        date_trunc('day', a) => 2026-03-28T23:00:00Z
        cast(a::timestamptz as date) => 2026-03-29
        cast(b as timestamp with time zone) => 2026-03-28T23:30:00.5Z
        extract(epoch from b::timestamptz) - extract(epoch from a) => 0.5
        b::timestamp + 1 => fatal: add an interval
        9999-12-31 + 1 => bad: no such day",
    );
    let default_zone = DefaultZone::InDoubt("set it".into());
    let in_doubt = Notation { default_zone, ..Notation::default() };
    check_with(&in_doubt, "2026-03-28T23:30:00Z", "", "a >= 2026-03-29 => fatal: set it");
}
