//! Holds each field to one way of writing its numbers and dates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::currency::currency_shown;
use super::number::separator_shown;
use super::prescan::{GIVE_DECIMAL, ONE_CURRENCY, check_column};
use super::time::order_shown;
use super::{DateOrder, DecimalSeparator, Notation, Number};
use crate::{Kind, Result, Shape, Value, fail};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Convention {
    Order(DateOrder),
    Separator(DecimalSeparator),
    Currency(String),
}

/// How each field's values have been parsed, where the reader's settings leave that open. It is
/// part of the checkpoint, and all later values of the field must agree with it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conventions(BTreeMap<String, Convention>);

impl Conventions {
    /// Continues from a position that [`position`](Self::position) gave.
    pub fn at(position: Option<&serde_json::Value>) -> Self {
        position.and_then(|at| Self::deserialize(at).ok()).unwrap_or_default()
    }

    pub fn position(&self) -> Result<serde_json::Value> {
        Ok(serde_json::to_value(Some(self).filter(|it| !it.0.is_empty()))?)
    }

    /// Fails unless a field's value, which has been converted to `read_as`, agrees with the rest of
    /// its column.
    #[inline]
    pub fn check(
        &mut self,
        (shape, field): (&Shape, usize),
        value: Value<'_>,
        read_as: Kind,
        notation: &Notation,
    ) -> Result<()> {
        match read_as {
            Kind::Date | Kind::Timestamp | Kind::Instant => order_shown(value.text, notation)
                .map_or(Ok(()), |it| self.agree(&shape.names[field], Convention::Order(it))),
            Kind::Number if value.kind == Kind::Text => {
                let (separator, currency) =
                    (separator_shown(value, notation), currency_shown(value.text));
                let is_doubtful = separator == Some(DecimalSeparator::Point);
                check_column((shape, field), notation, is_doubtful, currency.is_some())?;
                let name = &shape.names[field];
                separator.map_or(Ok(()), |it| self.agree(name, Convention::Separator(it)))?;
                currency.map_or(Ok(()), |it| {
                    self.agree(&format!("currency of {name}"), Convention::Currency(it.into()))
                })
            }
            _ => Ok(()),
        }
    }

    fn agree(&mut self, name: &str, convention: Convention) -> Result<()> {
        match (self.0.get(name), convention) {
            (None, convention) => drop(self.0.insert(name.to_owned(), convention)),
            (Some(earlier), convention) if *earlier == convention => {}
            (_, Convention::Order(_)) => fail!(
                "earlier dates have day and month the other way round; give the reader a date_order"
            ),
            (_, Convention::Separator(_)) => fail!(
                "earlier numbers have another decimal separator; {GIVE_DECIMAL}, \
                 and check the rows that are written"
            ),
            (_, Convention::Currency(_)) => {
                fail!("earlier amounts have another currency, and {ONE_CURRENCY}")
            }
        }
        Ok(())
    }
}

/// Checks a value that goes to a database as it is. The database may read it as a number.
pub fn check_untyped(field: (&Shape, usize), value: Value<'_>, notation: &Notation) -> Result<()> {
    let unsigned = value.text.trim_ascii().trim_start_matches('+');
    if value.kind != Kind::Text || Number::plain(unsigned).is_none() {
        return Ok(());
    }
    let is_doubtful = separator_shown(value, notation) == Some(DecimalSeparator::Point);
    check_column(field, notation, is_doubtful, false)
}
