//! The values of an input that could mean two things, such as `03/04/2026` and `4.11111E+15`.
//!
//! Whether one does depends on the type that it is read as, which a scan does not know. So the scan
//! keeps each column's first value of each sort, and whoever converts the column tries those first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::date_format::parse_by_formats;
use super::time::{day_and_month, order_shown};
use super::{DateOrder, Notation, convert};
use crate::names::key;
use crate::{ColumnType, Fault, Kind, Result, Value, fail};

/// No number or time that is in doubt is longer.
const LONGEST_VALUE: usize = 64;

/// One type of each kind that differs in the numbers which it doubts.
const NUMBER_TYPES: [ColumnType; 3] = [
    ColumnType::Integer { min: i128::MIN, max: i128::MAX },
    ColumnType::NUMBER,
    ColumnType::Float { single: false, size: None },
];

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Example {
    /// Names the record, the column and the value.
    place: String,
    kind: Kind,
    text: String,
}

/// What one column has shown so far.
#[derive(Default)]
pub(super) struct DoubtsSeen {
    numbers: [Option<Example>; NUMBER_TYPES.len()],
    time: Option<Example>,
    /// A date with the day first, and one with the month first.
    orders: [Option<Example>; 2],
}

impl DoubtsSeen {
    pub fn note(&mut self, value: Value<'_>, notation: &Notation, describe: impl Fn() -> String) {
        let Value { kind, text } = value;
        if text.len() > LONGEST_VALUE {
            return;
        }
        let example = || Some(Example { place: describe(), kind, text: text.to_owned() });
        let is_doubted =
            |to| matches!(convert(value, to, notation, &mut String::new()), Err(Fault::Fatal(_)));
        if has_group_or_exponent(text.as_bytes()) {
            for (first, to) in self.numbers.iter_mut().zip(NUMBER_TYPES) {
                if first.is_none() && is_doubted(to) {
                    *first = example();
                }
            }
        }
        if self.time.is_some() || kind != Kind::Text {
            return;
        }
        if notation.has_doubtful_formats() && parse_by_formats(text, notation).is_err() {
            self.time = example();
        } else if notation.lacks_date_order() && day_and_month(text).is_some() {
            if is_doubted(ColumnType::Timestamp(9)) {
                self.time = example();
            } else if let Some(order) = order_shown(text, notation)
                && let first @ None = &mut self.orders[usize::from(order == DateOrder::Mdy)]
            {
                *first = example();
            }
        }
    }

    fn into_examples(self) -> Vec<Example> {
        let has_both_orders = self.orders.iter().all(Option::is_some);
        let orders = self.orders.into_iter().filter(|_| has_both_orders);
        self.numbers.into_iter().chain([self.time]).chain(orders).flatten().collect()
    }
}

/// Whether a digit is followed by an exponent, or the last separator by three digits.
fn has_group_or_exponent(text: &[u8]) -> bool {
    let digits_after = |at: usize| text[at + 1..].iter().take_while(|it| it.is_ascii_digit());
    let last_separator = text.iter().rposition(|it| matches!(it, b'.' | b','));
    last_separator.is_some_and(|at| digits_after(at).count() == 3)
        || text.windows(2).any(|it| matches!(it, [b'0'..=b'9', b'e' | b'E']))
}

/// The examples of each column that has any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Doubts(BTreeMap<String, Vec<Example>>);

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, column_key: &str, seen: DoubtsSeen) {
        let examples = seen.into_examples();
        if !examples.is_empty() {
            self.0.insert(column_key.to_owned(), examples);
        }
    }

    /// Fails if `read` would fail the task at one of the column's values.
    pub(super) fn check(
        &self,
        column: &str,
        notation: &Notation,
        read: impl Fn(Value<'_>) -> Result<Kind>,
    ) -> Result<()> {
        let mut first_order = None;
        for Example { place, kind, text } in self.0.get(&key(column)).into_iter().flatten() {
            match read(Value::new(*kind, text)) {
                Err(fault @ Fault::Fatal(_)) => {
                    fail!("its column is in doubt, because of {place}: {fault}")
                }
                Ok(Kind::Date | Kind::Timestamp | Kind::Instant)
                    if let Some(order) = order_shown(text, notation) =>
                {
                    let (first, first_place) = *first_order.get_or_insert((order, place));
                    if first != order {
                        fail!(
                            "its column is in doubt, because of {first_place}, beside {place}, which \
                             has day and month the other way round; give the reader a date_order"
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
