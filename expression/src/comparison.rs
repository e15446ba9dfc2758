//! Compares two values, of which either may be text that has no type yet.

use std::cmp::Ordering;

use rowcall_common::text::quoted;
use rowcall_record::convert::convert;
use rowcall_record::{ColumnType, Fault, Kind};

use crate::context::Context;
use crate::datum::{Datum, NoValue, Outcome, Source, Text, has_date, is_typed, nullable};
use crate::reading::{Purpose, first_fitting, has_leading_zero, moment_spelt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    /// Unlike SQL's, it holds between NULL and any value.
    Different,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Orders two values that have been read as the same kind.
fn order_alike(left: &Datum<'_>, right: &Datum<'_>) -> Ordering {
    use Datum::*;
    match (left, right) {
        (Number(left), Number(right)) => left.compare(right),
        (Bool(left), Bool(right)) => left.cmp(right),
        (Date(left), Date(right)) => left.cmp(right),
        (Time(left), Time(right)) => left.cmp(right),
        (Timestamp(left), Timestamp(right)) | (Instant(left), Instant(right)) => left.cmp(right),
        (Date(left), Timestamp(right)) => chrono::NaiveDateTime::from(*left).cmp(right),
        (Timestamp(left), Date(right)) => left.cmp(&(*right).into()),
        _ => unreachable!("both were read as one kind"),
    }
}

/// The kind as which two typed values compare. A number beside a date is one, as `20260413` is.
fn common_kind(left: Kind, right: Kind) -> Kind {
    match (left, right) {
        _ if left == right => left,
        (Kind::Instant, Kind::Text) | (Kind::Text, Kind::Instant) => Kind::Instant,
        _ if has_date(left) || has_date(right) => Kind::Timestamp,
        _ if is_typed(right) => right,
        _ => left,
    }
}

impl Context<'_> {
    /// `None` is NULL.
    #[inline]
    pub fn compare(
        &mut self,
        comparison: Comparison,
        left: Option<&Datum<'_>>,
        right: Option<&Datum<'_>>,
    ) -> Outcome<bool> {
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::Different);
        let order = match (left, right) {
            (Some(left), Some(right)) => nullable(self.order(left, right, is_equality))?,
            (None, None) if comparison == Comparison::Different => return Ok(false),
            _ => None,
        };
        Ok(match (comparison, order) {
            (Comparison::Different, order) => order != Some(Ordering::Equal),
            (_, None) => return Err(NoValue::Null),
            (Comparison::Equal, Some(order)) => order.is_eq(),
            (Comparison::Less, Some(order)) => order.is_lt(),
            (Comparison::AtMost, Some(order)) => order.is_le(),
            (Comparison::Greater, Some(order)) => order.is_gt(),
            (Comparison::AtLeast, Some(order)) => order.is_ge(),
        })
    }

    /// With `is_equality`, the result tells only whether the values are equal.
    #[inline]
    pub fn order(
        &mut self,
        left: &Datum<'_>,
        right: &Datum<'_>,
        is_equality: bool,
    ) -> Outcome<Ordering> {
        use Source::{Computed, Field, Parameter, Quoted};
        let kind = match (left.untyped(), right.untyped()) {
            (None, None) => common_kind(left.kind(), right.kind()),
            (None, Some(Field(_) | Computed)) => common_kind(left.kind(), Kind::Text),
            (Some(Field(_) | Computed), None) => common_kind(Kind::Text, right.kind()),
            (None, Some(_)) => kind_for_constant(right, left.kind(), is_equality)?,
            (Some(Parameter(_) | Quoted), None) => {
                kind_for_constant(left, right.kind(), is_equality)?
            }
            (Some(Field(_)), Some(Field(_))) | (Some(Parameter(_)), Some(Parameter(_))) => {
                return self.order_by_content(left, right, is_equality);
            }
            (Some(Field(_) | Computed), Some(Parameter(_))) => {
                kind_for_constant(right, Kind::Text, is_equality)?
            }
            (Some(Parameter(_)), Some(Field(_) | Computed)) => {
                kind_for_constant(left, Kind::Text, is_equality)?
            }
            _ => Kind::Text,
        };
        if kind == Kind::Text {
            return Ok(left.borrowed().into_text()?.cmp(&right.borrowed().into_text()?));
        }
        if kind == Kind::Number && !self.input_notation().date_formats.is_empty() {
            self.check_no_dates(left, right).and_then(|()| self.check_no_dates(right, left))?;
        }
        let mut read = |datum: &Datum<'_>| {
            self.read_for(datum, kind, Purpose::Comparing).map_err(|it| match datum.untyped() {
                Some(_) => it.advising("to compare as text, put the other value in quotes"),
                None => it,
            })
        };
        Ok(order_alike(&read(left)?, &read(right)?))
    }

    /// Fails if a field of text and the number beside it could both be dates, as `30042026` can.
    fn check_no_dates(&mut self, field: &Datum<'_>, number: &Datum<'_>) -> Outcome<()> {
        if !matches!(field.untyped(), Some(Source::Field(_))) {
            return Ok(());
        }
        let (digits, notation) = (number.borrowed().into_text()?, self.input_notation());
        let is_date = first_fitting(&digits, &[Kind::Date]).is_some()
            || convert((*digits).into(), ColumnType::Date, notation, &mut String::new()).is_ok();
        if is_date { self.infer(field).map(drop) } else { Ok(()) }
    }

    /// Compares two fields of text, such as those of a CSV file, in which `9` is less than `10`.
    fn order_by_content(
        &mut self,
        left: &Datum<'_>,
        right: &Datum<'_>,
        is_equality: bool,
    ) -> Outcome<Ordering> {
        let [one, other] = [left, right].map(text_in);
        let as_text = one.text.cmp(&other.text);
        let lacks_digits = |it: &Text<'_>| !it.text.contains(|it: char| it.is_ascii_digit());
        if is_equality && (as_text.is_eq() || lacks_digits(one) || lacks_digits(other)) {
            return Ok(as_text);
        }
        let (left, right) = (self.infer(left), self.infer(right));
        let is_text = |it: &Outcome<Datum<'_>>| {
            it.as_ref().map_or_else(NoValue::is_bad, |it| it.untyped().is_some())
        };
        if is_equality && (is_text(&left) || is_text(&right)) {
            return Ok(as_text);
        }
        let (left, right) = (left?, right?);
        if left.untyped().is_some() && right.untyped().is_some() {
            return Ok(as_text);
        }
        match self.order(&left, &right, is_equality) {
            Err(unlike) if is_equality && unlike.is_bad() => Ok(as_text),
            Ok(Ordering::Equal)
                if is_equality
                    && left.kind() == Kind::Number
                    && (may_be_code(&one.text) || may_be_code(&other.text)) =>
            {
                let cause = format!(
                    "it equals {} as a number, but not as text; cast it to decimal or to text",
                    quoted(&other.text)
                );
                Err(self.blame(Fault::fatal(cause), one).into())
            }
            order => order,
        }
    }
}

/// Whether a text says more than its number does, as `007`, `12E3` and `$5` do.
fn may_be_code(text: &str) -> bool {
    let is_of_number =
        |it: char| it.is_ascii_digit() || it.is_whitespace() || "+-.,'()".contains(it);
    has_leading_zero(text) || !text.chars().all(is_of_number)
}

fn text_in<'a>(datum: &'a Datum<'a>) -> &'a Text<'a> {
    let Datum::Text(text) = datum else { unreachable!("it has no type") };
    text
}

/// The kind as which a parameter or a constant in quotes compares with a value of the `other` kind.
fn kind_for_constant(constant: &Datum<'_>, other: Kind, is_equality: bool) -> Outcome<Kind> {
    let Text { text, source, .. } = text_in(constant);
    let (kind, sort) = match (other, *source) {
        (Kind::Text, Source::Parameter(spelt)) => {
            let sort = "number or time; to compare as text, put it in quotes";
            (Some(spelt).filter(|it| is_typed(*it) || is_equality), sort)
        }
        (Kind::Number | Kind::Bool, _) => {
            (first_fitting(text, &[Kind::Number, Kind::Bool, moment_spelt(text)]), "number")
        }
        (Kind::Time, _) => (first_fitting(text, &[Kind::Time]), "time of day"),
        _ => (first_fitting(text, &[moment_spelt(text)]), "date"),
    };
    match kind {
        Some(Kind::Date) => Ok(Kind::Timestamp),
        Some(kind) => Ok(kind),
        None if is_equality && *source == Source::Quoted => Ok(Kind::Text),
        None => Err(Fault::fatal(format!("the value {} is no {sort}", quoted(text))).into()),
    }
}
