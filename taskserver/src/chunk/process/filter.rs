//! The processor that keeps the records for which a comparison holds.

use std::cmp::Ordering;

use rowcall_common::text::quoted;
use rowcall_store::chunk::{ColumnType, Kind, Value};
use wildmatch::WildMatch;

use crate::chunk::convert::{Notation, Number, convert};
use crate::chunk::record::{PerShape, field_and_value};
use crate::chunk::{Fault, Processor, Record, Result};

const NUMBER: ColumnType = ColumnType::Decimal { size: None, as_double: false };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Compare(&'static [Ordering]),
    Like(bool),
    Empty(bool),
}

/// The longer of two that begin alike stands first.
const OPERATORS: &[(&str, Operator)] = {
    use Operator::{Compare, Empty, Like};
    use Ordering::{Equal, Greater, Less};
    &[
        ("!=", Compare(&[Less, Greater])),
        ("<>", Compare(&[Less, Greater])),
        ("<=", Compare(&[Less, Equal])),
        (">=", Compare(&[Greater, Equal])),
        ("==", Compare(&[Equal])),
        ("=", Compare(&[Equal])),
        ("<", Compare(&[Less])),
        (">", Compare(&[Greater])),
        (" not like ", Like(false)),
        (" like ", Like(true)),
        (" is not empty", Empty(false)),
        (" is empty", Empty(true)),
    ]
};

/// A comparison as it is written, such as `amount >= {minimum}`.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    field: String,
    operator: Operator,
    /// Whether the operand stands in quotes, and so is text whatever it looks like.
    is_text: bool,
}

impl Comparison {
    /// Returns the comparison and its operand.
    pub fn parse(text: &str) -> Result<(Self, &str), String> {
        let lower = text.to_ascii_lowercase();
        let found =
            OPERATORS.iter().filter_map(|(mark, it)| Some((lower.find(mark)?, mark.len(), *it)));
        let usage = || {
            let marks: Vec<_> = OPERATORS.iter().map(|(mark, _)| mark.trim()).collect();
            format!(
                "{} must be one field, one of {}, and one value; \
                 for two conditions write two filters, and quote a value that has blanks",
                quoted(text),
                marks.join(", ")
            )
        };
        let (at, length, operator) = found.min_by_key(|(at, ..)| *at).ok_or_else(usage)?;
        let (field, operand) = (text[..at].trim(), text[at + length..].trim());
        let inside =
            |mark| operand.strip_prefix(mark)?.strip_suffix(mark).filter(|it| !it.contains(mark));
        let in_quotes = inside('\'').or(inside('"'));
        // Only a time has a blank in it. Words such as `and` must not pass for part of a value.
        let wordy = operand.contains(' ') && operand.contains(|it: char| it.is_alphabetic());
        if field.is_empty()
            || operand.is_empty() != matches!(operator, Operator::Empty(_))
            || in_quotes.is_none() && wordy
        {
            return Err(usage());
        }
        let comparison = Self { field: field.to_owned(), operator, is_text: in_quotes.is_some() };
        Ok((comparison, in_quotes.unwrap_or(operand)))
    }
}

pub(crate) struct Filter {
    comparison: Comparison,
    /// What both sides are converted to, and the operand in that form.
    as_type: ColumnType,
    operand: String,
    pattern: WildMatch,
    index: PerShape<Option<usize>>,
    converted: String,
}

impl Filter {
    pub fn new(comparison: Comparison, operand: &str) -> Self {
        let digits = operand.trim_start_matches('-');
        let is_code = digits.len() > 1 && digits.starts_with('0') && !digits.starts_with("0.");
        let as_type = match operand.as_bytes() {
            _ if comparison.is_text => ColumnType::Other,
            _ if Number::plain(operand).is_some() && !is_code => NUMBER,
            [_, _, _, _, b'-', _, _, b'-', ..] => ColumnType::Timestamp(9),
            b"true" | b"false" => ColumnType::Bool,
            _ => ColumnType::Other,
        };
        let mut converted = String::new();
        let (as_type, typed) =
            match convert(operand.into(), as_type, &Notation::default(), &mut converted) {
                Ok(_) => (as_type, converted),
                Err(_) => (ColumnType::Other, operand.to_owned()),
            };
        let (pattern, index) = (WildMatch::new(operand), PerShape::default());
        Self { comparison, as_type, operand: typed, pattern, index, converted: String::new() }
    }

    fn holds(&mut self, value: Value<'_>, notation: &Notation) -> Result<bool> {
        let orders = match self.comparison.operator {
            Operator::Empty(wanted) => return Ok(value.text.is_empty() == wanted),
            Operator::Like(wanted) => return Ok(self.pattern.matches(value.text) == wanted),
            Operator::Compare(orders) => orders,
        };
        let differs = orders == [Ordering::Less, Ordering::Greater];
        self.converted.clear();
        let order = match convert(value, self.as_type, notation, &mut self.converted) {
            Ok(Kind::Null) => return Ok(differs),
            Ok(_) if self.as_type == NUMBER => {
                let pair = Number::plain(&self.converted).zip(Number::plain(&self.operand));
                pair.map_or(Ordering::Equal, |(value, operand)| value.compare(&operand))
            }
            Ok(_) => self.converted.cmp(&self.operand),
            Err(Fault::Bad(_)) if differs || orders == [Ordering::Equal] => return Ok(differs),
            Err(fault) => return Err(fault.at(field_and_value(&self.comparison.field, value.text))),
        };
        Ok(orders.contains(&order))
    }
}

impl Processor for Filter {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let index =
            *self.index.get(&record.shape, |shape| shape.optional(&self.comparison.field))?;
        let value = index.map_or(Value::NULL, |index| record.row.get(index));
        self.holds(value, &record.shape.origin.notation)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(comparison: &str, value: Value<'_>) -> Result<bool> {
        let (comparison, operand) = Comparison::parse(comparison).map_err(Fault::Fatal)?;
        Filter::new(comparison, operand).holds(value, &Notation::default())
    }

    #[test]
    fn the_operand_decides_how_values_compare() {
        for (comparison, value, right) in [
            ("a > 9", "10", true),
            ("a > '9'", "10", false),
            ("a <= -1.5", "-1,50", true),
            ("a = 001", "1", false),
            ("a = 1", "one", false),
            ("a >= 2026-04-13", "13.04.2026", true),
            ("a < 2026-04-13 10:00", "2026-04-13T09:59:59.5", true),
            ("a = true", "Y", true),
            ("Adj Close LIKE 'a*=?'", "abc=d", true),
            ("a is not empty", "", false),
        ] {
            assert_eq!(holds(comparison, value.into()), Ok(right), "{comparison} for {value}");
        }
        assert_eq!(holds("a != 1", Value::NULL), Ok(true));
        assert_eq!(holds("a < 1", Value::NULL), Ok(false));
        assert!(matches!(holds("a < 1", "one".into()), Err(Fault::Bad(_))));
    }

    #[test]
    fn two_conditions_are_not_taken_for_one() {
        for comparison in ["a > 1 and b < 2", "a = 'x' or a = 'y'", "a", "a =", "= 1"] {
            assert!(Comparison::parse(comparison).is_err(), "{comparison}");
        }
    }
}
