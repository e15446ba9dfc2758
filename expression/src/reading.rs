//! Reads a value as the type that an operation needs.
//!
//! All parsing is that of `rowcall_record::convert`, so a field means here what it would mean in a
//! column, and the same values are in doubt.

use std::borrow::Cow;

use chrono::{NaiveDateTime, NaiveTime};
use rowcall_common::text::quoted;
use rowcall_record::convert::{
    Author, DecimalSeparator, Notation, check_ahead, classified, convert,
};
use rowcall_record::{ColumnType, Fault, Kind, Result, Value, fail, field_and_value};

use crate::context::Context;
use crate::datum::{Datum, NoValue, Outcome, Source, Text, has_date, is_typed, iso_date};
use crate::decimal::Decimal;
use crate::tree::kind_of;

/// The type that holds every value of a kind.
fn widest(kind: Kind) -> ColumnType {
    match kind {
        Kind::Number => ColumnType::NUMBER,
        Kind::Bool => ColumnType::Bool,
        Kind::Date => ColumnType::Date,
        Kind::Time => ColumnType::Time(9),
        Kind::Timestamp => ColumnType::Timestamp(9),
        Kind::Instant => ColumnType::Instant(9),
        _ => ColumnType::Other,
    }
}

/// Where the offset or zone begins, in a time that has one.
fn offset_in(text: &str) -> Option<usize> {
    let colon = text.find(':')?;
    text[colon..].find(['+', '-', 'Z', 'z', 'U', 'G']).map(|at| colon + at)
}

/// The kind of time that a text is, if it is one with a date.
pub(crate) fn moment_spelt(text: &str) -> Kind {
    match offset_in(text) {
        Some(_) => Kind::Instant,
        None if text.contains(':') => Kind::Timestamp,
        None => Kind::Date,
    }
}

pub(crate) fn has_leading_zero(text: &str) -> bool {
    matches!(text.trim_ascii().trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn convert_constant(text: &str, kind: Kind, out: &mut String) -> Result<Kind> {
    convert(text.into(), widest(kind), &Notation::default().of(Author::Definition), out)
}

/// The first of the kinds that a constant is written as. One that is in doubt counts, so that
/// reading it tells the cause.
pub(crate) fn first_fitting(text: &str, kinds: &[Kind]) -> Option<Kind> {
    kinds.iter().copied().find(|kind| match kind {
        Kind::Number if Decimal::parse_small(text).is_some() => true,
        Kind::Date if iso_date(text).is_some() => true,
        _ => !matches!(
            convert_constant(text, *kind, &mut String::new()),
            Ok(Kind::Null) | Err(Fault::Bad(_))
        ),
    })
}

/// The kind that a parameter's spelling shows. A code such as `007` is text.
pub(crate) fn kind_spelt(text: &str) -> Kind {
    match text {
        "true" | "false" => Kind::Bool,
        _ if has_leading_zero(text) && text[1..].bytes().all(|it| it.is_ascii_digit()) => {
            Kind::Text
        }
        _ => first_fitting(text, &[Kind::Number, moment_spelt(text), Kind::Time])
            .unwrap_or(Kind::Text),
    }
}

pub(crate) fn read_constant(text: &str, kind: Kind) -> Result<Datum<'static>> {
    let mut converted = String::new();
    let read = convert_constant(text, kind, &mut converted);
    let datum = read.and_then(|_| Datum::parse(Value::new(kind, &converted)));
    datum.map_err(|fault| fault.at(quoted(text)))
}

/// Reads a constant that is written like a date or a time.
pub(crate) fn read_time(text: &str) -> Result<Datum<'static>> {
    match first_fitting(text, &[moment_spelt(text), Kind::Time]) {
        Some(kind) => read_constant(text, kind),
        None => fail!("{text} is no date or time; in a calculation, put blanks around the signs"),
    }
}

/// What a value is read for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Computing,
    /// A comparison stores nothing, so it takes `5.97E+24` at its word.
    Comparing,
}

impl<'a> Context<'a> {
    /// The notation of the record's input, which also has the step's zone.
    pub fn input_notation(&self) -> &'a Notation {
        &self.scope.record.shape.origin.notation
    }

    fn notation(&self, source: Source) -> Cow<'a, Notation> {
        let input = self.input_notation();
        match source {
            Source::Field(field) => {
                let (record, index) = self.place(field);
                record.shape.notation(index)
            }
            Source::Parameter(_) | Source::Quoted => Cow::Owned(input.of(Author::Definition)),
            // It has no column whose other values could show what the point of `12.500` means.
            Source::Computed => Cow::Owned(Notation {
                point_in_doubt: input.decimal != Some(DecimalSeparator::Point),
                ..input.of(Author::Processor)
            }),
        }
    }

    /// Reads the numbers that mean the same in any notation which the text may have.
    #[inline]
    fn plain_number(&self, text: &Text<'_>) -> Option<Decimal> {
        let (units, scale) = Decimal::parse_small(&text.text)?;
        let may_group = scale == 3 && units.abs() >= 1000;
        let is_plain = match (text.kind, text.source) {
            (Kind::Number, _) | (Kind::Text, Source::Parameter(_) | Source::Quoted) => true,
            (Kind::Text, Source::Computed) => !may_group,
            (Kind::Text, Source::Field(field)) => {
                let (record, index) = self.place(field);
                self.memory.bindings[field as usize].is_checked[1]
                    && match record.shape.origin.notation.decimal {
                        Some(DecimalSeparator::Comma) => scale == 0,
                        None => !may_group,
                        _ => !may_group || record.shape.provenance(index).author == Author::Input,
                    }
            }
            _ => false,
        };
        is_plain.then(|| Decimal::scaled(units, scale))
    }

    /// The same for dates.
    #[inline]
    fn plain_date(&self, text: &Text<'_>) -> Option<Datum<'static>> {
        let is_plain = match (text.kind, text.source) {
            (Kind::Text, Source::Field(field)) => {
                self.memory.bindings[field as usize].is_checked[0]
                    && self.place(field).0.shape.origin.notation.date_formats.is_empty()
            }
            (kind, _) => matches!(kind, Kind::Text | Kind::Date),
        };
        iso_date(&text.text).filter(|_| is_plain).map(Datum::Date)
    }

    /// Converts a text as a column of that type would. A blank one is NULL.
    fn convert(
        &mut self,
        text: &Text<'_>,
        to: ColumnType,
        purpose: Purpose,
    ) -> Outcome<Datum<'static>> {
        let (value, mut notation) = (text.value(), self.notation(text.source));
        if purpose == Purpose::Comparing && to.is_number() && value.text.contains("E+") {
            notation.to_mut().exact_exponents = true;
        }
        let mut converted = std::mem::take(&mut self.memory.converted);
        converted.clear();
        let datum = convert(value, to, &notation, &mut converted).and_then(|kind| match kind {
            Kind::Null if matches!(text.source, Source::Parameter(_)) => fail!("it is empty"),
            Kind::Null => Ok(None),
            _ => {
                self.check_column(text, (to, kind), &notation, purpose)?;
                Datum::parse(Value::new(kind, &converted)).map(Some)
            }
        });
        self.memory.converted = converted;
        let datum =
            datum.map_err(|fault| self.blame(classified(fault, value, to, &notation), text));
        datum?.ok_or(NoValue::Null)
    }

    /// Holds a field to one convention and, at its first value, looks for doubts in all the others.
    fn check_column(
        &mut self,
        text: &Text<'_>,
        (to, read_as): (ColumnType, Kind),
        notation: &Notation,
        purpose: Purpose,
    ) -> Result<()> {
        let Source::Field(field) = text.source else { return Ok(()) };
        let ((record, index), value) = (self.place(field), text.value());
        let column = (&*record.shape, index);
        self.memory.conventions.check(column, value, read_as, notation)?;
        let is_checked =
            &mut self.memory.bindings[field as usize].is_checked[usize::from(to.is_number())];
        if !*is_checked && (to.is_number() || to.has_date()) {
            let exact_exponents = notation.exact_exponents || purpose == Purpose::Comparing;
            let notation = Notation { exact_exponents, ..notation.clone() };
            let read = |other: Value<'_>| convert(other, to, &notation, &mut String::new());
            *is_checked = check_ahead(column, value, to.is_number(), read)?;
        }
        Ok(())
    }

    /// Names the value in a fault. No record is to blame for a constant.
    pub fn blame(&self, fault: Fault, text: &Text<'_>) -> Fault {
        let fault = match (text.source, fault) {
            (Source::Field(field), fault) => {
                let (record, index) = self.place(field);
                fault.at(field_and_value(&record.shape.names[index], &text.text))
            }
            (_, fault) => fault.at(quoted(&text.text)),
        };
        let is_constant = self.notation(text.source).author == Author::Definition;
        if is_constant { fault.unskippable() } else { fault }
    }

    fn convert_datum(
        &mut self,
        datum: &Datum<'_>,
        to: ColumnType,
        purpose: Purpose,
    ) -> Outcome<Datum<'static>> {
        if let Datum::Text(text) = datum {
            return self.convert(text, to, purpose);
        }
        let text = datum.borrowed().into_text()?;
        self.convert(&Text { text, kind: datum.kind(), source: Source::Computed }, to, purpose)
    }

    /// The value as one of a typed kind. A date also serves as a timestamp.
    #[inline]
    pub fn read_for(
        &mut self,
        datum: &Datum<'_>,
        kind: Kind,
        purpose: Purpose,
    ) -> Outcome<Datum<'static>> {
        Ok(match (datum, kind) {
            (Datum::Number(number), Kind::Number) => Datum::Number(number.clone()),
            (Datum::Text(text), Kind::Number) if let Some(it) = self.plain_number(text) => {
                Datum::Number(it)
            }
            (Datum::Text(text), Kind::Date | Kind::Timestamp)
                if let Some(day) = self.plain_date(text) =>
            {
                day
            }
            (Datum::Bool(flag), Kind::Bool) => Datum::Bool(*flag),
            (Datum::Date(day), Kind::Date | Kind::Timestamp) => Datum::Date(*day),
            (Datum::Time(time), Kind::Time) => Datum::Time(*time),
            (Datum::Timestamp(at), Kind::Timestamp) => Datum::Timestamp(*at),
            (Datum::Instant(at), Kind::Instant) => Datum::Instant(*at),
            _ => return self.convert_datum(datum, widest(kind), purpose),
        })
    }

    #[inline]
    pub fn read(&mut self, datum: &Datum<'_>, kind: Kind) -> Outcome<Datum<'static>> {
        self.read_for(datum, kind, Purpose::Computing)
    }

    #[inline]
    pub fn text_as_number(&mut self, text: &Text<'_>) -> Outcome<Decimal> {
        match self.plain_number(text) {
            Some(number) => Ok(number),
            None => self.convert(text, ColumnType::NUMBER, Purpose::Computing).and_then(number_in),
        }
    }

    #[inline]
    pub fn as_number(&mut self, datum: Datum<'_>) -> Outcome<Decimal> {
        match datum {
            Datum::Number(number) => Ok(number),
            Datum::Text(text) => self.text_as_number(&text),
            other => self.read(&other, Kind::Number).and_then(number_in),
        }
    }

    /// The value as a date, a timestamp or an instant, whichever it is written as.
    pub fn read_moment(&mut self, datum: &Datum<'_>) -> Outcome<Datum<'static>> {
        let spelt = match datum {
            _ if has_date(datum.kind()) => return self.read(datum, datum.kind()),
            Datum::Text(text) => moment_spelt(&text.text),
            _ => Kind::Date,
        };
        // A `date_format` may give a time of day without a colon.
        Ok(match self.read(datum, if spelt == Kind::Date { Kind::Timestamp } else { spelt })? {
            Datum::Timestamp(at) if spelt == Kind::Date && at.time() == NaiveTime::MIN => {
                Datum::Date(at.date())
            }
            moment => moment,
        })
    }

    /// The date and time that clocks in the step's zone show.
    pub fn local_time(&mut self, datum: &Datum<'_>) -> Outcome<NaiveDateTime> {
        match self.read(datum, Kind::Timestamp)? {
            Datum::Date(day) => Ok(day.into()),
            Datum::Timestamp(at) => Ok(at),
            _ => unreachable!("it was read as a timestamp"),
        }
    }

    /// Reads a field or parameter that has no type, and that no other operand gives one, as a number
    /// or a time. Other values stay what they are.
    pub fn infer<'b>(&mut self, datum: &'b Datum<'_>) -> Outcome<Datum<'b>> {
        let (text, source) = match (datum, datum.untyped()) {
            (Datum::Text(text), Some(source @ (Source::Field(_) | Source::Parameter(_)))) => {
                (text, source)
            }
            (_, None) => return self.read(datum, datum.kind()),
            _ => return Ok(datum.borrowed()),
        };
        if let Source::Parameter(kind) = source {
            return if is_typed(kind) { self.read(datum, kind) } else { Ok(datum.borrowed()) };
        }
        if let Some(day) = self.plain_date(text) {
            return Ok(day);
        }
        let number = self.read_for(datum, Kind::Number, Purpose::Comparing);
        let has_formats = !self.notation(source).date_formats.is_empty();
        let fault = match number {
            Ok(_) if has_formats && self.read_moment(datum).is_ok() => {
                Fault::fatal("it may be a number or a date; cast it to one of them")
            }
            Err(number) if number.is_bad() => {
                let moment = self.read_moment(datum);
                match moment
                    .or_else(|it| if it.is_bad() { self.read(datum, Kind::Time) } else { Err(it) })
                {
                    Err(time) if time.is_bad() => Fault::bad(
                        "it is neither a number nor a time; to order text, cast it to text",
                    ),
                    time => return time,
                }
            }
            number => return number,
        };
        Err(self.blame(fault, text).into())
    }

    /// Converts a value in a notation that the expression gives, whatever its input has.
    pub fn parse(
        &self,
        datum: Datum<'_>,
        to: ColumnType,
        notation: &Notation,
    ) -> Outcome<Datum<'a>> {
        let text = match datum {
            Datum::Text(text) => text,
            other => {
                // The point of a number that is computed is a decimal point in any notation.
                let kind = if other.kind() == Kind::Number { Kind::Number } else { Kind::Text };
                Text { text: other.into_text()?, kind, source: Source::Computed }
            }
        };
        // The digits of a number may spell a date.
        let is_spelt = text.kind == Kind::Number && to.has_date();
        let value = if is_spelt { Value::from(&*text.text) } else { text.value() };
        let mut converted = String::new();
        match convert(value, to, notation, &mut converted) {
            Ok(Kind::Null) => Err(NoValue::Null),
            Ok(kind) => Ok(Datum::parse(Value::new(kind, &converted))?),
            Err(fault) => {
                let fault = match fault {
                    Fault::Bad(_) if to.has_date() => Fault::bad("it is no date in that format"),
                    fault => fault,
                };
                Err(self.blame(classified(fault, value, to, notation), &text).into())
            }
        }
    }

    /// Like a column, it refuses a value that it would round or cut. Only a time loses a part.
    pub fn cast(&mut self, datum: Datum<'a>, to: ColumnType) -> Outcome<Datum<'a>> {
        match (to, datum) {
            (ColumnType::NUMBER, datum) => self.as_number(datum).map(Datum::Number),
            (ColumnType::Date, Datum::Text(mut text)) if text.kind == Kind::Text => {
                // A day is the one that is written, whatever the offset behind its time.
                if let Some(offset) = offset_in(&text.text)
                    && self.notation(text.source).date_formats.is_empty()
                {
                    text.text.to_mut().truncate(offset);
                }
                Ok(Datum::Date(self.local_time(&Datum::Text(text))?.date()))
            }
            (ColumnType::Date, datum) => Ok(Datum::Date(self.local_time(&datum)?.date())),
            (ColumnType::Time(_), datum) if has_date(datum.kind()) => {
                let time = Datum::Time(self.local_time(&datum)?.time());
                self.convert_datum(&time, to, Purpose::Computing)
            }
            (_, datum @ Datum::Number(_)) if kind_of(to) == Kind::Number => {
                let fitted = self.convert_datum(&datum, to, Purpose::Computing);
                fitted.map_err(|it| it.advising("cast does not round"))
            }
            (_, datum) => self.convert_datum(&datum, to, Purpose::Computing),
        }
    }
}

fn number_in(datum: Datum<'_>) -> Outcome<Decimal> {
    let Datum::Number(number) = datum else { unreachable!("it was read as a number") };
    Ok(number)
}
