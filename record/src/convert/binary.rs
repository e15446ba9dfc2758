//! Converts bit strings and bytes, whose spellings would pass for other numbers and other text.

use super::{Notation, convert as convert_value};
use crate::{ColumnType, Fault, Kind, Result, Value, fail, refuse};

fn is_bits(text: &str) -> bool {
    text.bytes().all(|it| matches!(it, b'0' | b'1'))
}

/// Converts a bit string to a type of number, as the number that its bits spell.
pub(super) fn bits_as_number(
    bits: &str,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    let number = u128::from_str_radix(bits, 2);
    let number = number.map_err(|_| Fault::bad("its bits are too many for a number"))?;
    convert_value(Value::new(Kind::Number, &number.to_string()), to, notation, out)
}

/// Converts bytes to a type of text, as the text that they encode.
pub(super) fn bytes_as_text(
    spelt: &str,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    let bytes = spelt.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
    let Some(text) = bytes.and_then(|bytes| String::from_utf8(bytes).ok()) else {
        refuse!("its bytes are not UTF-8 text; make the column binary, or select them as hex");
    };
    convert_value((&text).into(), to, notation, out)
}

pub(super) fn to_bit_string(
    value: Value<'_>,
    length: Option<usize>,
    out: &mut String,
) -> Result<Kind> {
    let bits = match (value.kind, value.text.parse::<u128>()) {
        (Kind::Bool, _) => u8::from(value.text == "true").to_string(),
        (Kind::Number, Ok(number)) if length.is_some() || number < 2 => {
            format!("{number:0width$b}", width = length.unwrap_or(1))
        }
        (Kind::Number, _) => refuse!("it is a number, and the column holds a string of bits"),
        _ if is_bits(value.text) => value.text.to_owned(),
        _ => refuse!("it is not a string of the bits 0 and 1"),
    };
    if let Some(length) = length.filter(|length| *length != bits.len()) {
        refuse!("it has {} bits, and the column holds exactly {length}", bits.len());
    }
    out.push_str(&bits);
    Ok(Kind::Bits)
}

pub(super) fn to_bit_field(
    value: Value<'_>,
    bits: usize,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    let text = value.text;
    let looks_like_bits = is_bits(text) && (text.starts_with('0') || text.len() == bits);
    // Nought and one are the same in both readings.
    if value.kind == Kind::Text && looks_like_bits && text.trim_start_matches('0').len() > 1 {
        fail!(
            "it may be a string of bits or a decimal number; give the field the type \"varbit\" \
             or \"decimal\" with a convert processor"
        );
    }
    convert_value(value, ColumnType::Integer { min: 0, max: (1 << bits) - 1 }, notation, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(kind: Kind, text: &str, to: ColumnType) -> Result<String> {
        let mut out = String::new();
        convert_value(Value::new(kind, text), to, &Notation::default(), &mut out).map(|_| out)
    }

    #[test]
    fn bits_and_bytes_keep_their_value_or_are_refused() {
        let field = ColumnType::BitField(8);
        let standard = |declared| crate::DeclaredType::parse(declared).standard();
        for (kind, text, to, right) in [
            (Kind::Bits, "00000011", field, "3"),
            (Kind::Bits, "00000011", standard("integer"), "3"),
            (Kind::Bits, "00000011", standard("text"), "00000011"),
            (Kind::Bits, "", standard("bit varying(8)"), ""),
            (Kind::Text, "11", field, "11"),
            (Kind::Text, "011", standard("varbit"), "011"),
            (Kind::Number, "10", standard("bit(8)"), "00001010"),
            (Kind::Bool, "true", standard("bit"), "1"),
            (Kind::Bytes, "\\x68c3a9", standard("varchar(2)"), "hé"),
        ] {
            assert_eq!(converted(kind, text, to).as_deref(), Ok(right), "{text} as {to:?}");
        }
        for (kind, text, to) in [
            (Kind::Bits, "100000000", field),
            (Kind::Number, "10", standard("bit(2)")),
            (Kind::Number, "10", standard("varbit")),
            (Kind::Text, "12", standard("varbit")),
            (Kind::Bits, "11", standard("bytea")),
            (Kind::Bytes, "\\xff", standard("text")),
            (Kind::Bytes, "\\x00", standard("text")),
        ] {
            assert!(matches!(converted(kind, text, to), Err(Fault::Bad(_))), "{text} as {to:?}");
        }
        for text in ["00000011", "10000001"] {
            assert!(matches!(converted(Kind::Text, text, field), Err(Fault::Fatal(_))), "{text}");
        }
    }
}
