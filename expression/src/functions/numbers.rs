//! The functions on numbers.

use rowcall_common::text::quoted;
use rowcall_record::convert::{DecimalSeparator, Notation};
use rowcall_record::{ColumnType, Result, fail};

use super::{Arguments, Function, NUMBER, function};
use crate::datum::{Datum, Outcome};
use crate::decimal::Rounding;

pub(crate) static NEGATE: Function =
    function("-", 1..=1, NUMBER, |it| Ok(Datum::Number(it.number(0)?.negated())));

pub(super) static FUNCTIONS: &[Function] = &[
    function("round", 1..=2, NUMBER, |it| round(it, Rounding::HalfAwayFromZero)),
    function("round_even", 1..=2, NUMBER, |it| round(it, Rounding::HalfToEven)),
    function("trunc", 1..=2, NUMBER, |it| round(it, Rounding::TowardsZero)),
    function("floor", 1..=2, NUMBER, |it| round(it, Rounding::Down)),
    function("ceil", 1..=2, NUMBER, |it| round(it, Rounding::Up)),
    function("ceiling", 1..=2, NUMBER, |it| round(it, Rounding::Up)),
    function("abs", 1..=1, NUMBER, |it| {
        let number = it.number(0)?;
        Ok(Datum::Number(if number.sign().is_lt() { number.negated() } else { number }))
    }),
    function("sign", 1..=1, NUMBER, |it| Ok(Datum::Number((it.number(0)?.sign() as i32).into()))),
    function("mod", 2..=2, NUMBER, |it| {
        Ok(Datum::Number(it.number(0)?.remainder(&it.number(1)?)?))
    }),
    function("div", 2..=2, NUMBER, |it| {
        Ok(Datum::Number(it.number(0)?.over(&it.number(1)?)?.rounded(0, Rounding::TowardsZero)?))
    }),
    function("power", 2..=2, NUMBER, |it| Ok(Datum::Number(it.number(0)?.power(it.integer(1)?)?))),
    function("parse_number", 2..=2, NUMBER, |it| {
        let (text, decimal) = (it.value(0)?, Some(separator(&it.text(1)?)?));
        it.context.parse(text, ColumnType::NUMBER, &Notation { decimal, ..Notation::default() })
    })
    .checking(1, |text| separator(text).map(drop)),
];

#[inline]
fn round<'a>(it: &mut Arguments<'a, '_>, rounding: Rounding) -> Outcome<Datum<'a>> {
    let (number, places) = (it.number(0)?, if it.len() > 1 { it.integer(1)? } else { 0 });
    Ok(Datum::Number(number.rounded(places, rounding)?))
}

fn separator(text: &str) -> Result<DecimalSeparator> {
    match text {
        "." => Ok(DecimalSeparator::Point),
        "," => Ok(DecimalSeparator::Comma),
        _ => fail!("the decimal separator must be '.' or ',', and not {}", quoted(text)),
    }
}
