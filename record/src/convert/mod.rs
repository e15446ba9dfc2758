//! Converts a value to a column's declared type, in the same way for every database.
//!
//! A value that the type cannot hold exactly is a bad record. One that could mean two things is a
//! fatal fault, because skipping it would hide a wrong setting.

#[cfg(test)]
mod ambiguity_tests;
mod binary;
mod conventions;
mod currency;
mod date_format;
mod doubts;
mod notation;
mod number;
mod prescan;
#[cfg(test)]
mod tests;
mod time;
mod unchanged;
mod zone;

use rowcall_common::text::{boolean, quoted};

pub use self::conventions::{Conventions, check_untyped};
pub use self::currency::is_currency;
pub use self::doubts::Doubts;
pub use self::notation::{Author, DateOrder, DecimalSeparator, Notation};
pub use self::number::{Number, has_decimal_point, prints_back};
pub use self::prescan::{Conflicts, Findings, Prescan, ValuesSeen, check_ahead};
pub use self::time::time_may_be_misread;
pub use self::unchanged::unchanged;
pub use self::zone::DefaultZone;
use crate::{Category, ColumnType, Fault, Kind, Result, Value, refuse};

/// Spells a value that [`convert`] refuses but one database's column of that type holds, such as
/// `NaN` or a zero date.
pub type Special = fn(&str, ColumnType) -> Option<String>;

/// Appends `value` as a column of type `to` holds it, and returns its kind.
pub fn convert(
    value: Value<'_>,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    use ColumnType as To;
    let text = match to {
        To::Text { .. } if value.kind == Kind::Bytes => {
            return binary::bytes_as_text(value.text, to, notation, out);
        }
        To::Integer { .. } | To::Decimal { .. } | To::Float { .. } | To::BoolOrInteger { .. }
            if value.kind == Kind::Bits =>
        {
            return binary::bits_as_number(value.text, to, notation, out);
        }
        To::Bits(None) => value.text,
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
        To::Bool | To::BoolOrInteger { .. } if let Some(flag) = boolean(text) => {
            out.push_str(Value::from(flag).text);
            Ok(Kind::Bool)
        }
        To::Bool => refuse!("it is neither true nor false (nor yes, no, 1 or 0)"),
        To::BoolOrInteger { min, max } => {
            number::convert(value, To::Integer { min, max }, notation, out)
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
        To::Bits(length) => binary::to_bit_string(value, length, out),
        To::BitField(bits) => binary::to_bit_field(value, bits, notation, out),
        To::Bytes { .. } if value.kind == Kind::Bits => {
            refuse!("it is a string of bits; convert it to a number or to text first")
        }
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
        To::NumberOrText
            if matches!(value.kind, Kind::Text | Kind::Bits) && number::changes_as_number(text) =>
        {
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
pub fn classified(fault: Fault, value: Value<'_>, to: ColumnType, notation: &Notation) -> Fault {
    use ColumnType as To;
    let is_number = || convert(value, To::NUMBER, notation, &mut String::new()).is_ok();
    let category = match to {
        _ if !fault.is_bad() => return fault,
        To::Integer { .. } | To::BoolOrInteger { .. } => Category::NumberFormat,
        To::Decimal { .. } | To::Float { .. } if !is_number() => Category::NumberFormat,
        To::Date | To::Time(_) | To::Timestamp(_) | To::Instant(_) => Category::DateFormat,
        _ => return fault,
    };
    fault.with_category(category)
}

/// Whether the text looks like a number or time that a database, if given it unconverted, may
/// parse differently from the notation.
pub fn may_be_misread(text: &str, notation: &Notation) -> bool {
    number::may_be_misread(text, notation) || time_may_be_misread(text, notation)
}
