//! What PostgreSQL cannot confirm: the places where the language differs, its faults and its limits.

use super::*;
use crate::limits;
use crate::{Scope, TextOrigin};

#[test]
fn no_digit_is_lost_without_a_call_that_rounds() {
    check(
        &Record::new(),
        "0.1 + 0.2 => 0.3
        1.50 * 2.0 => 3.000
        10.00 / 4 => 2.50
        7 / 2 => 3.5
        1 / 3 * 3 => 1
        1 / 3 => bad: the decimals of 0.33333333… never end
        1 / 3 > 0.3333333333333333333333333333333333333333 => true
        1 / 0 => bad: division by zero
        5 % 0.0 => bad: division by zero
        round(2.5) || round(-2.5) || round(0.125, 2) => '3-30.13'
        round_even(2.5) || round_even(-3.5) || round_even(0.125, 2) => '2-40.12'
        round_even(1 / 8 + 1 / 3000000000000000000000, 2) => 0.13
        round(-0.001, 2) => 0.00
        round(1250, -2) => 1300
        floor(-0.011, 2) || ceil(0.011, 2) => '-0.020.02'
        9223372036854775807 + 1 => 9223372036854775808
        -(-9223372036854775807 - 1) => 9223372036854775808
        abs(-4611686018427387904 * 2) => 9223372036854775808
        1 / 1180591620717411303424 * 1180591620717411303424 => 1
        round(1000 * power(1 + 0.05 / 12, 360), 2) => 4467.74
        power(2, -2) => 0.25
        power(2, 0.5) => bad: 0.5 is no whole number
        power(10, 999999999) => bad: more than 10000 digits
        round(1, 999999999) => bad: more than 10000 digits
        1e999999999 => fatal: exponent
        1.5e3 + .5 => 1500.5
        cast(1.005 as decimal(9, 2)) => bad: cast does not round
        cast(1.5 as integer) => bad: not a whole number
        cast(1.5 as decimal(9, 2)) => 1.50
        cast(upper('abc') as varchar(2)) => bad: 3 characters
        lpad('12345', 4, '0') => bad: more than 4 characters
        lpad('1', 999999999) => bad: a text would have more",
    );
}

#[test]
fn null_differs_from_every_value() {
    check(
        &record(&[("a", Value::NULL), ("b", "".into())]),
        "a != 1 => true
        a != a => false
        a not in (1, 2) => true
        a not like 'x*' => true
        a like '*' => true
        a = 1 => NULL
        a < 1 or a >= 1 => NULL
        a is empty and b is empty and b is not null => true
        b + 1 => NULL
        b != 1 => true
        coalesce(b, 5) => 5
        a = null => fatal: is null",
    );
}

#[test]
fn a_parameter_is_a_value_and_never_syntax() {
    check(
        &record(&[("a", "10".into()), ("d", "13.04.2026".into()), ("c", "7".into())]),
        "a > {least} => true
        a > '{least}' => false
        a = {name} => false
        {name} => 'x' or 1 = 1 --'
        '<{name}>' => '<x' or 1 = 1 -->'
        '{{least}}' => '{least}'
        d = {day} => true
        d >= {year}-04-13 and d < {day} 10:00 => true
        {day} + 1 => 2026-04-14
        {day} - interval '{least} days' => 2026-04-04
        {year}-{least} => 2017
        c = {code} => false
        c > {code} => fatal: put it in quotes
        c * {code} => 49
        {as-of} + {as_of} + {param=\"as-of\"} => 3
        a > {grouped} => fatal: may mark decimals or thousands
        a * {name} => fatal: not a number
        a * {blank} => fatal: it is empty
        {blank} is empty => true
        a like {pattern} => fatal: has a %
        a > {leest} => fatal: did you mean 'least'
        a > :least => fatal: write a parameter as {name}",
    );
}

#[test]
fn a_bare_word_is_a_field() {
    let names = ["Adj Close", "fee %", "user", "order", "date", "end", "position", "größe"];
    check(
        &record(&names.map(|name| (name, "5".into()))),
        "Adj Close > 4 => true
        adj_close + `fee %` + \"Adj Close\" => 15
        user + order + date + position + größe => 25
        end = 5 => true
        case when user = 5 then `end` end => '5'
        user = open => fatal: text goes in single quotes
        user = \"open\" => false
        user = \"order\" => fatal: may be a text or a field
        \"user\" = \"order\" => true
        true or usr = 1 => fatal: did you mean 'user'
        user = 007 => fatal: write text as '007'
        user like '5%' => fatal: has a %
        user like '_' or not user like '?' => false
        user like 5* => fatal: expected
        user == 5 and user!=-5 -- it's a comment => true",
    );
}

#[test]
fn a_definitions_faults_are_found_without_a_record() {
    for (text, cause) in [
        ("", "expected an expression, but the text ends"),
        ("a +", "expected an expression"),
        ("a > 1 adn b", "'adn' is unexpected"),
        ("(a", "expected )"),
        ("'a", "unterminated string"),
        ("a > 10,000", "',' is unexpected"),
        ("roudn(a)", "did you mean 'round'"),
        ("round()", "round takes 1 or 2 arguments"),
        ("sum(a)", "many records"),
        ("a in (select 1)", "expected"),
        ("a ^ 2", "the operator ^"),
        ("a like 'x' escape '!'", "unexpected"),
        ("now()", "use a parameter"),
        ("current_date", "use a parameter"),
        ("cast(a as money2)", "none of the types"),
        ("a > 03/04/2026", "may be 2026-04-03 or 2026-03-04"),
        ("a > 2026-02-30", "no date or time"),
        ("date '2026-02-30'", "no such day"),
        ("extract(fortnight from a)", "none of year"),
        ("date_trunc('decade', a)", "none of year"),
        ("to_char(a, 'HH24:mm')", "'mm' is none of"),
        ("a + interval '1 day 2 hours'", "one unit"),
        ("parse_number(a, ';')", "decimal separator"),
        ("a + 1 || 'x'", "no condition"),
    ] {
        let fault = Expression::parse(text).and_then(Expression::condition).unwrap_err();
        assert!(!fault.is_bad() && fault.to_string().contains(cause), "{text}: {fault}");
    }
    for text in ["sum(sum(a))", "count(distinct a)", "sum(*)", "min(a, b)", "sum(a) over ()"] {
        assert!(Expression::parse_with_aggregates(text).is_err(), "{text}");
    }
}

#[test]
fn length_and_nesting_are_limited() {
    let nested = |open: &str, close: &str, count| open.repeat(count) + "1" + &close.repeat(count);
    let (most, record) = (limits::EXPRESSION_OPERATORS, Record::new());
    assert_eq!(outcome(&nested("1 + ", "", most), &record), (most + 1).to_string());
    assert_eq!(outcome(&nested("abs(", ")", limits::EXPRESSION_NESTING - 2), &record), "1");
    assert_eq!(outcome(&format!("5 in ({}5)", "1234, ".repeat(10_000)), &record), "true");
    assert!(outcome(&nested("1 + ", "", most + 1), &record).contains("2000 operators"));
    assert!(outcome(&nested("1 + ", "", 100_000), &record).contains("65536 bytes"));
    // Past its limit the parser takes these keywords for names, and so gives another message.
    for (open, close) in [("not ", ""), ("case when ", " then 1 end")] {
        assert!(outcome(&nested(open, close, 400), &record).starts_with("fatal"));
        assert!(outcome(&(nested(open, "", 45) + " +"), &record).starts_with("fatal"));
    }
    for (open, close) in [
        ("(", ")"),
        ("abs(", ")"),
        ("- ", ""),
        ("1 = ", ""),
        ("", "::text"),
        ("", " is null"),
        ("cast(", " as text)"),
        ("trim(", ")"),
        ("position('a' in ", ")"),
    ] {
        let found = outcome(&nested(open, close, 400), &record);
        assert!(found.ends_with("50 levels deep"), "{open}{close}: {found}");
        // A parser that backtracks at each level would not get through these.
        assert!(outcome(&(nested(open, "", 45) + " +"), &record).starts_with("fatal"));
    }
}

#[test]
fn a_rule_that_does_not_hold_tells_its_values() {
    let record = record(&[("iban", "DE1".into()), ("n", "2".into()), ("none", Value::NULL)]);
    for (rule, values) in [
        ("length(iban) between 15 and 34", "iban is 'DE1'"),
        ("n = 3", "the left side is 2, and the right side is 3"),
        ("n / 3 > 1", "the left side is 0.66666666…, and the right side is 1; n is '2'"),
        ("n > 1 and none > 0", "none is NULL"),
        ("count(*) in (1, 2)", "the count is 0"),
    ] {
        let fault = evaluator(rule).unwrap().require(&record).unwrap_err();
        assert_eq!(fault, Fault::bad(format!("'{rule}' does not hold: {values}")));
    }
    assert_eq!(evaluator("n = 2").unwrap().require(&record), Ok(()));
}

#[test]
fn aggregates_go_on_from_any_checkpoint() {
    let text = "concat(count(*), ' ', count(a), ' ', sum(a), ' ', sum(a / 3) * 3, ' ', min(a), ' ', \
                max(a), ' ', max(d), ' ', min(upper(d)))";
    let first = record(&[("a", "9.50".into()), ("d", "13.04.2026".into())]);
    let none = record(&[("a", Value::NULL), ("d", Value::NULL)]);
    let records = [next(&first, &["10.50", "2026-05-01"]), none, first];
    for split in 0..=records.len() {
        let (mut before, mut after) = (evaluator(text).unwrap(), evaluator(text).unwrap());
        records[..split].iter().for_each(|it| before.feed(it).unwrap());
        assert!(before.feed(&next(&records[0], &["1", "x"])).is_err());
        after.open(Some(&before.position().unwrap())).unwrap();
        records[split..].iter().for_each(|it| after.feed(it).unwrap());
        let right = "3 2 20.00 20.00 9.50 10.50 2026-05-01 13.04.2026";
        assert_eq!(after.value(&Record::new()).unwrap().text, right);
        after.open(None).unwrap();
        assert_eq!(after.value(&Record::new()).unwrap().text, "0 0 0 0    ");
        assert!(evaluator("count(*)").unwrap().open(Some(&after.position().unwrap())).is_err());
    }
}

#[test]
fn a_qualified_name_is_a_field_of_another_record() {
    let named = [("Trailer".to_owned(), record(&[("count", "000000002".into())]))];
    let (detail, mut rule) =
        (record(&[("a.b", "1".into())]), evaluator("count(*) = trailer.count").unwrap());
    let scope = Scope { record: &detail, named: &named };
    rule.feed(&detail).unwrap();
    rule.feed_where(&detail, |fields| !fields.is_empty()).unwrap();
    let fault = rule.require(scope).unwrap_err().to_string();
    assert!(fault.ends_with("the left side is 1, and the right side is 2"), "{fault}");
    rule.feed(&detail).unwrap();
    assert_eq!(rule.require(scope), Ok(()));
    assert_eq!(evaluator("a.b + trailer.count").unwrap().value(scope).unwrap().text, "3");
    let fault = evaluator("trailer.cuont").unwrap().holds(scope).unwrap_err().to_string();
    assert_eq!(fault, "trailer: there is no field 'cuont'; did you mean 'count'?");
}

#[test]
fn the_origin_of_text_is_known_from_the_expression() {
    let origin = |text| Expression::parse(text).unwrap().text_origin();
    assert!(matches!(origin("nullif(a, 'n/a')"), TextOrigin::Field(it) if it.name == "a"));
    assert_eq!(origin("case when a then 'x' end"), TextOrigin::Constants);
    assert_eq!(origin("coalesce(a, 0)"), TextOrigin::Typed);
    assert_eq!(
        [origin("coalesce(a, '0')"), origin("upper(a)")],
        [TextOrigin::Mixed, TextOrigin::Mixed]
    );
}
