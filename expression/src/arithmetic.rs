//! The operators `+`, `-`, `*`, `/` and `%`, on numbers and on dates.

use chrono::{Months, NaiveDateTime, TimeDelta};
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Kind, Result, fail};

use crate::context::Context;
use crate::datum::{Datum, NoValue, Outcome, Source, has_date, in_range};
use crate::decimal::Decimal;
use crate::reading::{first_fitting, moment_spelt};
use crate::tree::Node;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// Adds an interval of so many units as the operand says.
    Shift(Unit),
}

impl Operator {
    pub fn takes_dates(self) -> bool {
        matches!(self, Self::Add | Self::Subtract | Self::Shift(_))
    }
}

/// A length of time. Months and days differ in their number of seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unit {
    Months(i32),
    Days(i32),
    Seconds(i32),
}

impl Unit {
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        Ok(match lower.strip_suffix('s').unwrap_or(&lower) {
            "year" => Self::Months(12),
            "month" => Self::Months(1),
            "week" => Self::Days(7),
            "day" => Self::Days(1),
            "hour" => Self::Seconds(3600),
            "minute" => Self::Seconds(60),
            "second" => Self::Seconds(1),
            _ => {
                fail!("{} is none of year, month, week, day, hour, minute and second", quoted(name))
            }
        })
    }

    pub fn times(self, factor: i32) -> Self {
        match self {
            Self::Months(count) => Self::Months(count * factor),
            Self::Days(count) => Self::Days(count * factor),
            Self::Seconds(count) => Self::Seconds(count * factor),
        }
    }

    fn add(self, count: i32, to: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Months(size) => match size.checked_mul(count)? {
                ahead @ 0.. => to.checked_add_months(Months::new(ahead.unsigned_abs())),
                back => to.checked_sub_months(Months::new(back.unsigned_abs())),
            },
            Self::Days(size) => {
                to.checked_add_signed(TimeDelta::try_days(i64::from(size) * i64::from(count))?)
            }
            Self::Seconds(size) => {
                to.checked_add_signed(TimeDelta::try_seconds(i64::from(size) * i64::from(count))?)
            }
        }
    }
}

/// Whether an operand of `+` or `-` is a time. Text is a number, unless it is a constant.
#[inline]
fn is_moment(datum: &Datum<'_>) -> bool {
    match (datum, datum.untyped()) {
        (_, Some(Source::Parameter(kind))) => has_date(kind),
        (Datum::Text(it), Some(Source::Quoted)) => {
            first_fitting(&it.text, &[Kind::Number, moment_spelt(&it.text)]).is_some_and(has_date)
        }
        _ => has_date(datum.kind()),
    }
}

impl<'a> Context<'a> {
    pub fn arithmetic(
        &mut self,
        first: &'a Node,
        steps: &'a [(Operator, Node)],
    ) -> Outcome<Datum<'a>> {
        let mut result = self.evaluate(first)?;
        for (operator, operand) in steps {
            result = Datum::Number(match *operator {
                Operator::Multiply => self.as_number(result)?.times(&self.number(operand)?)?,
                Operator::Divide => self.as_number(result)?.over(&self.number(operand)?)?,
                Operator::Remainder => self.as_number(result)?.remainder(&self.number(operand)?)?,
                Operator::Shift(unit) => {
                    let count = self.number(operand)?.to_i32()?;
                    result = self.shift(&result, unit, count)?;
                    continue;
                }
                Operator::Add | Operator::Subtract => {
                    let (operand, adds) =
                        (self.evaluate(operand)?, matches!(operator, Operator::Add));
                    if is_moment(&result) || is_moment(&operand) {
                        result = self.count_days(result, operand, adds)?;
                        continue;
                    }
                    let (left, right) = (self.term(result)?, self.term(operand)?);
                    left.plus(&if adds { right } else { right.negated() })?
                }
            });
        }
        Ok(result)
    }

    #[inline]
    fn term(&mut self, datum: Datum<'a>) -> Outcome<Decimal> {
        let Datum::Text(text) = &datum else { return self.as_number(datum) };
        self.text_as_number(text).map_err(|fault| {
            match first_fitting(&text.text, &[moment_spelt(&text.text)]) {
                Some(_) => fault.advising("to count days, cast it to date"),
                None => fault,
            }
        })
    }

    /// Adds days to a date, takes them from it, or gives the days between two dates.
    fn count_days(&mut self, left: Datum<'a>, right: Datum<'a>, adds: bool) -> Outcome<Datum<'a>> {
        let (moment, days) = if adds && !is_moment(&left) { (right, left) } else { (left, right) };
        let moment = self.read_moment(&moment)?;
        let earlier = match days.untyped() {
            _ if adds => None,
            _ if is_moment(&days) => Some(self.read_moment(&days)?),
            Some(Source::Field(_) | Source::Computed) => match self.read_moment(&days) {
                Err(no_date) if no_date.is_bad() => None,
                earlier => Some(earlier?),
            },
            _ => None,
        };
        match (moment, earlier) {
            (Datum::Date(day), Some(Datum::Date(earlier))) => {
                Ok(Datum::Number(Decimal::scaled((day - earlier).num_days(), 0)))
            }
            (moment @ Datum::Date(_), None) => {
                let count = self.as_number(days)?.to_i32()?;
                self.shift(&moment, Unit::Days(if adds { 1 } else { -1 }), count)
            }
            _ => Err(NoValue::from(Fault::fatal(
                "+ and - count days between dates; for a time of day, cast it to date, add an \
                 interval, or use extract(epoch from …)",
            ))),
        }
    }

    /// A date stays one, unless seconds are added. An instant's days are those of the step's zone.
    pub fn shift(&mut self, moment: &Datum<'_>, unit: Unit, count: i32) -> Outcome<Datum<'a>> {
        let (moment, is_exact) = (self.read_moment(moment)?, matches!(unit, Unit::Seconds(_)));
        if let (Datum::Instant(at), true) = (&moment, is_exact) {
            return Ok(Datum::Instant(in_range(unit.add(count, *at))?));
        }
        let shifted = in_range(unit.add(count, self.local_time(&moment)?))?;
        match moment {
            Datum::Date(_) if !is_exact => Ok(Datum::Date(shifted.date())),
            Datum::Instant(_) => self.read(&Datum::Timestamp(shifted), Kind::Instant),
            _ => Ok(Datum::Timestamp(shifted)),
        }
    }
}
