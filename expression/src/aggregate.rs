//! `count`, `sum`, `min` and `max`, which take one record at a time.

use std::cmp::Ordering;

use rowcall_record::{Kind, Result, Value};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::datum::{Datum, NoValue, Outcome};
use crate::decimal::Decimal;
use crate::tree::Aggregate;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Aggregation {
    Count,
    Sum,
    Min,
    Max,
}

const NAMES: [(&str, Aggregation); 4] = [
    ("count", Aggregation::Count),
    ("sum", Aggregation::Sum),
    ("min", Aggregation::Min),
    ("max", Aggregation::Max),
];

impl Aggregation {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, it)| *it)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].0
    }

    /// The sum of no records is 0, as the trailer of an empty file has it, and not SQL's NULL.
    pub fn start(self) -> Total {
        Total(matches!(self, Self::Count | Self::Sum).then(|| Datum::Number(0.into())))
    }
}

/// An aggregate's value for the records so far.
#[derive(Clone, Debug)]
pub(crate) struct Total(Option<Datum<'static>>);

/// A total in a checkpoint.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum StoredTotal {
    Quotient { dividend: String, divisor: String },
    Other { kind: Kind, text: String },
    Null,
}

impl Total {
    pub fn value(&self) -> Outcome<Datum<'_>> {
        self.0.as_ref().map(Datum::borrowed).ok_or(NoValue::Null)
    }

    pub fn store(&self) -> Result<StoredTotal> {
        Ok(match &self.0 {
            None => StoredTotal::Null,
            Some(Datum::Number(number)) => {
                let [dividend, divisor] = number.to_quotient();
                StoredTotal::Quotient { dividend, divisor }
            }
            Some(other) => StoredTotal::Other {
                kind: other.kind(),
                text: other.borrowed().into_text()?.into(),
            },
        })
    }

    pub fn restore(stored: StoredTotal) -> Result<Self> {
        Ok(Self(match stored {
            StoredTotal::Null => None,
            StoredTotal::Quotient { dividend, divisor } => {
                Some(Datum::Number(Decimal::parse(&dividend)?.over(&Decimal::parse(&divisor)?)?))
            }
            StoredTotal::Other { kind, text } => Some(Datum::parse(Value::new(kind, &text))?),
        }))
    }
}

impl<'a> Context<'a> {
    /// The total with this record, or NULL if the record leaves it as it is.
    pub fn accumulate(&mut self, aggregate: &'a Aggregate, total: &Total) -> Outcome<Total> {
        let Aggregate { aggregation, argument, .. } = aggregate;
        let value = match (aggregation, &total.0) {
            (Aggregation::Count, Some(Datum::Number(count))) => {
                self.evaluate(argument)?;
                Datum::Number(count.plus(&1.into())?)
            }
            (Aggregation::Sum, Some(Datum::Number(sum))) => {
                Datum::Number(sum.plus(&self.number(argument)?)?)
            }
            (_, best) => {
                let value = self.evaluate(argument)?;
                let value = self.infer(&value)?;
                let wanted = if *aggregation == Aggregation::Min {
                    Ordering::Less
                } else {
                    Ordering::Greater
                };
                if let Some(best) = best
                    && self.order(&value, best, false)? != wanted
                {
                    return Err(NoValue::Null);
                }
                value.into_owned()
            }
        };
        Ok(Total(Some(value)))
    }
}
