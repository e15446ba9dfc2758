//! Fitting a value to a column's declared type, in the same way for every database.
//!
//! A value that the type cannot hold exactly is a bad record. One that could mean two things is a
//! fatal fault, because skipping it would hide a wrong setting.

mod marks;
mod number;
#[cfg(test)]
mod tests;
mod time;

use rowcall_common::text::quoted;
use rowcall_store::chunk::{ColumnType, Kind, Value};
use serde::{Deserialize, Serialize};

pub(crate) use self::marks::{Foresight, MIXED_MARKS, Marks};
pub(crate) use self::number::{Number, mark_shown, prints_back};
pub(crate) use self::time::order_shown;
use super::fault::refuse;
use super::{Fault, Result, classes};

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Decimal {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
}

/// Who wrote a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Author {
    #[default]
    Input,
    /// A constant or a parameter.
    Definition,
    /// The user's own code.
    Processor,
}

/// How an input spells numbers and times, where its values alone cannot tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notation {
    pub decimal: Option<Decimal>,
    /// The file looks as if it came from where `1.234` is a thousand and more.
    pub point_in_doubt: bool,
    /// Tells whether the rest of the input raises that doubt.
    pub foresight: Foresight,
    pub date_order: Option<DateOrder>,
    pub date_format: Option<String>,
    /// The zone of times that name none. Without one, UTC.
    pub zone: Option<rowcall_common::Zone>,
    /// Text is a JSON string, and not a document that has yet to be parsed.
    pub is_json: bool,
    pub author: Author,
}

impl Notation {
    /// Whether it reads any text otherwise than a definition's is read.
    pub fn is_peculiar(&self) -> bool {
        self.decimal.is_some()
            || self.point_in_doubt
            || self.date_order.is_some()
            || self.date_format.is_some()
    }

    /// How to read what somebody else wrote beside this input.
    pub fn of(&self, author: Author) -> Self {
        // A processor may as well have copied the input's `1.234` as worked it out.
        let may_copy = author == Author::Processor;
        let has_comma = self.decimal.map_or(self.point_in_doubt, |it| it == Decimal::Comma);
        let (point_in_doubt, is_json) = (may_copy && has_comma, may_copy && self.is_json);
        Self { point_in_doubt, is_json, zone: self.zone.clone(), author, ..Self::default() }
    }

    /// How to settle a doubt: by this setting, if the text is the input's.
    fn mend(&self, setting: impl std::fmt::Display) -> String {
        match self.author {
            Author::Input => format!("give the reader {setting}"),
            Author::Definition => {
                "write a number as in 1234.5, and a date as in 2026-04-13".to_owned()
            }
            Author::Processor => {
                "the processor must give a number as such, not as text, and a date as in 2026-04-13"
                    .to_owned()
            }
        }
    }
}

/// Appends `value` as a column of type `to` holds it, and returns its kind.
pub(crate) fn convert(
    value: Value<'_>,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    use ColumnType as To;
    let text = match to {
        To::Text { .. } | To::Bytes { .. } | To::Other | To::NumberOrText => value.text,
        To::Json { .. } if notation.is_json && value.kind == Kind::Text => {
            out.push_str(&serde_json::to_string(value.text)?);
            return Ok(Kind::Json);
        }
        _ if value.text.trim_ascii().is_empty() => return Ok(Kind::Null),
        _ => value.text.trim_ascii(),
    };
    let value = Value::new(value.kind, text);
    match to {
        _ if value.is_null() => Ok(Kind::Null),
        To::Integer { .. } | To::Decimal { .. } | To::Float { .. } => {
            number::convert(value, to, notation, out)
        }
        To::Date | To::Time(_) | To::Timestamp(_) | To::Instant(_) => {
            time::convert(value, to, notation, out)
        }
        To::BoolOrInteger { min, max } if boolean(text).is_err() => {
            number::convert(value, To::Integer { min, max }, notation, out)
        }
        To::Bool | To::BoolOrInteger { .. } => {
            out.push_str(Value::from(boolean(text)?).text);
            Ok(Kind::Bool)
        }
        To::Json { as_doubles } => match serde_json::from_str::<serde::de::IgnoredAny>(text) {
            Ok(_) if as_doubles && let Some(number) = number::rounded_in_json(text) => {
                refuse!(
                    "MySQL would round its number {}; make that a string, or the column text",
                    quoted(number)
                )
            }
            Ok(_) => {
                out.push_str(text);
                Ok(Kind::Json)
            }
            Err(error) => refuse!("it is not JSON: {error}"),
        },
        To::Bytes { most } => {
            let digits = text.strip_prefix("\\x").filter(|digits| {
                digits.len() % 2 == 0 && digits.bytes().all(|it| it.is_ascii_hexdigit())
            });
            let digits = digits.map_or_else(|| hex::encode(text), str::to_owned);
            if let Some(most) = most.filter(|most| digits.len() / 2 > *most) {
                refuse!("it has {} bytes, and the column holds {most}", digits.len() / 2);
            }
            out.extend(["\\x", &digits]);
            Ok(Kind::Bytes)
        }
        _ if text.contains('\0') => refuse!("it holds a NUL character, which is no text"),
        To::Text { chars: Some(most) } if text.len() > most && text.chars().count() > most => {
            refuse!("it has {} characters, and the column holds {most}", text.chars().count())
        }
        To::NumberOrText if value.kind == Kind::Text && number::changes_as_number(text) => {
            refuse!("SQLite would store it as a number; declare the column TEXT")
        }
        To::Text { .. } => {
            out.push_str(text);
            Ok(Kind::Text)
        }
        To::Other | To::NumberOrText => {
            out.push_str(text);
            Ok(value.kind)
        }
    }
}

/// Gives a bad record from [`convert`] the class of a number or time that Java could not parse.
pub(crate) fn classified(
    fault: Fault,
    value: Value<'_>,
    to: ColumnType,
    notation: &Notation,
) -> Fault {
    use ColumnType as To;
    let any_number = To::Decimal { size: None, as_double: false };
    let is_number = || convert(value, any_number, notation, &mut String::new()).is_ok();
    let classes = match to {
        _ if !fault.is_bad() => return fault,
        To::Integer { .. } | To::BoolOrInteger { .. } => classes::NUMBER_FORMAT,
        To::Decimal { .. } | To::Float { .. } if !is_number() => classes::NUMBER_FORMAT,
        To::Date | To::Time(_) | To::Timestamp(_) | To::Instant(_) => classes::DATE_FORMAT,
        _ => return fault,
    };
    fault.with_classes(classes)
}

/// Whether the text looks like a number or time that a database, given it as it is, may read
/// otherwise than the notation does.
pub(crate) fn may_be_misread(text: &str, notation: &Notation) -> bool {
    number::may_be_misread(text, notation) || time::may_be_misread(text, notation)
}

fn boolean(text: &str) -> Result<bool> {
    let among = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match among(["true", "1", "t", "yes", "y", "on"]) {
        false if !among(["false", "0", "f", "no", "n", "off"]) => {
            refuse!("it is neither true nor false (nor yes, no, 1 or 0)")
        }
        flag => Ok(flag),
    }
}
