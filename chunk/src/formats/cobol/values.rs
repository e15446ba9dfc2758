//! Decodes the bytes of one field.

use std::fmt::Write;

use rowcall_common::text::quoted;
use rowcall_record::{Category, Fault, Kind};

use super::copybook::{Sign, cobol_name};
use super::layout::Field;
use super::picture::{Digits, Floats, Format, MOST_DIGITS, Symbol};
use crate::files::{CodePage, Encoding};

/// Why a field's bytes are no value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Invalid {
    Control,
    Undecodable,
    Zoned,
    Packed,
    Negative,
    TooLarge,
    NotFinite,
    Edited,
}

type Decoded = Result<Kind, Invalid>;

/// What the bytes of an encoding stand for.
pub(super) struct Characters {
    pub encoding: Encoding,
    pub blank: u8,
    /// Each byte's character, or NUL where it is none by itself or a control character.
    text: [char; 256],
    /// The same for numbers, as ASCII. An overpunched sign has the same byte in every code page.
    symbols: [u8; 256],
    /// Whether bytes above 127 are refused.
    is_ascii: bool,
}

pub(super) fn push_hex(bytes: &[u8], buffer: &mut Vec<u8>, out: &mut String) {
    let digit = |it: u8| it + if it < 10 { b'0' } else { b'a' - 10 };
    buffer.resize(2 * bytes.len(), 0);
    for (pair, byte) in buffer.as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = [digit(byte >> 4), digit(byte & 15)];
    }
    out.push_str(str::from_utf8(buffer).unwrap_or_default());
}

pub(super) fn hex(bytes: &[u8]) -> String {
    let mut text = "\\x".to_owned();
    push_hex(bytes, &mut Vec::new(), &mut text);
    text
}

/// The digits of a number, without its leading zeros.
struct Number {
    digits: [u8; MOST_DIGITS + 2],
    count: usize,
    is_negative: bool,
}

impl Number {
    fn new() -> Self {
        Self { digits: [0; MOST_DIGITS + 2], count: 0, is_negative: false }
    }

    /// Returns `false` if it is no digit.
    #[inline]
    fn push(&mut self, digit: u8) -> bool {
        self.digits[self.count] = digit;
        self.count += usize::from(self.count > 0 || digit > 0);
        digit < 10
    }

    #[inline]
    fn write(&self, scale: isize, out: &mut String) -> Decoded {
        let (digits, places) = (&self.digits[..self.count], scale.max(0) as usize);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        let character = |digit: &u8| char::from(b'0' | (digit & 15));
        if self.is_negative && self.count > 0 {
            out.push('-');
        }
        match whole {
            [] => out.push('0'),
            _ => {
                whole.iter().for_each(|it| out.push(character(it)));
                (scale..0).for_each(|_| out.push('0'));
            }
        }
        if places > 0 {
            out.push('.');
            (fraction.len()..places).for_each(|_| out.push('0'));
            fraction.iter().for_each(|it| out.push(character(it)));
        }
        Ok(Kind::Number)
    }
}

fn packed(digits: Digits, bytes: &[u8], out: &mut String) -> Decoded {
    let (Some((last, rest)), mut number) = (bytes.split_last(), Number::new()) else {
        return Err(Invalid::Packed);
    };
    let are_digits = rest.iter().all(|it| number.push(it >> 4) && number.push(it & 15));
    if !are_digits || !number.push(last >> 4) || last & 15 < 10 {
        return Err(Invalid::Packed);
    }
    number.is_negative = matches!(last & 15, 0xb | 0xd);
    if number.is_negative && !digits.is_signed {
        return Err(Invalid::Negative);
    } else if number.count > digits.count {
        return Err(Invalid::TooLarge);
    }
    number.write(digits.scale, out)
}

fn unsigned(bytes: &[u8], is_reversed: bool) -> u128 {
    let append = |value: u128, byte: &u8| value << 8 | u128::from(*byte);
    if is_reversed { bytes.iter().rev().fold(0, append) } else { bytes.iter().fold(0, append) }
}

fn binary(digits: Digits, size: usize, bits: u128, is_native: bool, out: &mut String) -> Decoded {
    let (mut number, spare) = (Number::new(), 128 - 8 * size);
    let signed = (bits << spare).cast_signed() >> spare;
    number.is_negative = digits.is_signed && signed < 0;
    let mut rest = if number.is_negative { signed.unsigned_abs() } else { bits };
    while rest > 0 {
        // Dividing 64 bits is many times as quick.
        (number.digits[number.count], rest) = match u64::try_from(rest) {
            Ok(small) => ((small % 10) as u8, (small / 10).into()),
            Err(_) => ((rest % 10) as u8, rest / 10),
        };
        number.count += 1;
    }
    number.digits[..number.count].reverse();
    if number.count > digits.count && !is_native {
        return Err(Invalid::TooLarge);
    }
    number.write(digits.scale, out)
}

fn float(floats: Floats, size: usize, bits: u64, out: &mut String) -> Decoded {
    let value = match (floats, size) {
        (Floats::Ieee, 4) => f32::from_bits(bits as u32).into(),
        (Floats::Ieee, _) => f64::from_bits(bits),
        // A sign, a power of 16 in seven bits with a bias of 64, and a fraction.
        (Floats::Ibm, _) => {
            let bits = bits << (64 - 8 * size);
            let (fraction, exponent) = (bits & (u64::MAX >> 8), (bits >> 56 & 0x7f) as i32 - 64);
            let sign = if bits >> 63 == 1 { -1.0 } else { 1.0 };
            sign * fraction as f64 * 2_f64.powi(4 * exponent - 56)
        }
    };
    if !value.is_finite() {
        return Err(Invalid::NotFinite);
    }
    let _ = match value as f32 {
        short if size == 4 && f64::from(short) == value => write!(out, "{short:?}"),
        _ => write!(out, "{value:?}"),
    };
    Ok(Kind::Number)
}

impl Characters {
    pub fn new(encoding: Encoding, is_ascii: bool) -> Self {
        let text = std::array::from_fn(|byte| {
            let bytes = [byte as u8];
            let character = encoding.decode(&bytes).and_then(|it| it.chars().next());
            let is_text =
                |it: &char| (*it == '\t' || !it.is_control()) && (it.is_ascii() || !is_ascii);
            character.filter(is_text).unwrap_or('\0')
        });
        let symbols = std::array::from_fn(|byte| match encoding.is_ebcdic() {
            true => CodePage::CP037.character(byte as u8) as u8,
            false => byte as u8,
        });
        let blank = if encoding.is_ebcdic() { 0x40 } else { b' ' };
        Self { encoding, blank, text, symbols, is_ascii }
    }

    /// Whether the bytes are all blanks or all low-values.
    #[inline]
    pub fn is_unset(&self, bytes: &[u8]) -> bool {
        bytes.iter().all(|it| *it == self.blank) || bytes.iter().all(|it| *it == 0)
    }

    #[inline]
    fn symbol(&self, byte: u8) -> u8 {
        self.symbols[usize::from(byte)]
    }

    /// Appends the value. After an error, `out` may have part of it.
    #[inline]
    pub fn decode(&self, format: &Format, bytes: &[u8], out: &mut String) -> Decoded {
        let decoded = match format {
            Format::Text => return self.text(bytes, out),
            Format::Bytes => {
                out.push_str(&hex(bytes));
                return Ok(Kind::Bytes);
            }
            Format::Binary { digits, is_native, is_reversed } => {
                return binary(
                    *digits,
                    bytes.len(),
                    unsigned(bytes, *is_reversed),
                    *is_native,
                    out,
                );
            }
            Format::Float { floats, is_reversed } => {
                return float(*floats, bytes.len(), unsigned(bytes, *is_reversed) as u64, out);
            }
            Format::Packed(digits) => packed(*digits, bytes, out),
            Format::Zoned { digits, sign, point, .. } => {
                self.zoned(*digits, *sign, *point, bytes, out)
            }
            Format::Edited { symbols, scale, .. } => self.edited(symbols, *scale, bytes, out),
        };
        decoded.or_else(|invalid| match format {
            _ if !self.is_unset(bytes) => Err(invalid),
            Format::Zoned { digits: Digits { scale, .. }, is_blank_when_zero: true, .. }
            | Format::Edited { scale, is_blank_when_zero: true, .. } => {
                Number::new().write(*scale, out)
            }
            _ => Ok(Kind::Null),
        })
    }

    #[inline]
    fn text(&self, mut bytes: &[u8], out: &mut String) -> Decoded {
        while let Some(rest) = bytes.strip_suffix(&[self.blank; 8]) {
            bytes = rest;
        }
        let is_kept = |it: &u8| *it != self.blank && *it != 0;
        let Some(last) = bytes.iter().rposition(is_kept) else { return Ok(Kind::Null) };
        let first = bytes.iter().position(|it| *it != self.blank).unwrap_or(0);
        let (bytes, start) = (&bytes[first..=last], out.len());
        for byte in bytes {
            match self.text[usize::from(*byte)] {
                '\0' => {
                    out.truncate(start);
                    return self.text_of_several_bytes(bytes, out);
                }
                character => out.push(character),
            }
        }
        Ok(Kind::Text)
    }

    fn text_of_several_bytes(&self, bytes: &[u8], out: &mut String) -> Decoded {
        match self.encoding.decode(bytes).filter(|it| !self.is_ascii || it.is_ascii()) {
            None => Err(Invalid::Undecodable),
            Some(text) if text.contains(|it: char| it.is_control() && it != '\t') => {
                Err(Invalid::Control)
            }
            Some(text) => {
                out.push_str(&text);
                Ok(Kind::Text)
            }
        }
    }

    #[inline]
    fn zoned(
        &self,
        digits: Digits,
        sign: Sign,
        point: Option<usize>,
        mut bytes: &[u8],
        out: &mut String,
    ) -> Decoded {
        let (mut number, mut overpunched) = (Number::new(), None);
        if sign.is_separate {
            let split = if sign.is_leading { bytes.split_first() } else { bytes.split_last() };
            let Some((mark @ (b'+' | b'-'), rest)) = split.map(|it| (self.symbol(*it.0), it.1))
            else {
                return Err(Invalid::Zoned);
            };
            (number.is_negative, bytes) = (mark == b'-', rest);
        } else if digits.is_signed {
            overpunched = Some(if sign.is_leading { 0 } else { bytes.len() - 1 });
        }
        for (index, byte) in bytes.iter().enumerate() {
            let (digit, is_negative) = match self.symbol(*byte) {
                b'.' | b',' if point == Some(index) => continue,
                _ if point == Some(index) => return Err(Invalid::Zoned),
                digit @ b'0'..=b'9' => (digit - b'0', false),
                _ if overpunched != Some(index) => return Err(Invalid::Zoned),
                b'{' => (0, false),
                b'}' => (0, true),
                letter @ b'A'..=b'I' => (letter - b'A' + 1, false),
                letter @ b'J'..=b'R' => (letter - b'J' + 1, true),
                // GnuCOBOL's and Micro Focus's own signs.
                letter @ b'p'..=b'y' if !self.encoding.is_ebcdic() => (letter - b'p', true),
                _ => return Err(Invalid::Zoned),
            };
            number.push(digit);
            number.is_negative |= is_negative;
        }
        number.write(digits.scale, out)
    }

    fn edited(&self, symbols: &[Symbol], scale: isize, bytes: &[u8], out: &mut String) -> Decoded {
        // Blanks, asterisks and floating signs stand only before the first digit.
        let (mut number, mut has_begun) = (Number::new(), false);
        for (symbol, byte) in symbols.iter().zip(bytes) {
            let found = self.symbol(*byte);
            let is_mark = b" *+-$\xa3\xa5".contains(&found) || self.text[usize::from(*byte)] == '€';
            match (*symbol, found) {
                (Symbol::Digit | Symbol::Suppressed, b'0'..=b'9') => {
                    has_begun = number.push(found - b'0')
                }
                (Symbol::Inserted(wanted), _) if wanted == found => {}
                (Symbol::Credit(wanted), _) if wanted == found => number.is_negative = true,
                (Symbol::Credit(_), b' ' | b'*') if !number.is_negative => {}
                (Symbol::Mark, _) if is_mark => number.is_negative |= found == b'-',
                (Symbol::Suppressed | Symbol::Inserted(_), _) if is_mark && !has_begun => {
                    number.is_negative |= found == b'-';
                }
                _ => return Err(Invalid::Edited),
            }
        }
        number.write(scale, out)
    }

    /// The bad record of a field that begins at this offset.
    #[cold]
    pub fn fault(&self, field: &Field, offset: usize, bytes: &[u8], invalid: Invalid) -> Fault {
        let name = cobol_name(&field.name);
        let mend = "if it is meant to be no text, list it in the reader's bytes";
        let cause = match (invalid, &field.format) {
            (Invalid::Control, _) => format!("it has a control character; {mend}"),
            (Invalid::Undecodable, _) => {
                let encoding = if self.is_ascii { "ASCII" } else { self.encoding.name() };
                format!("it is not {encoding}; name the file's encoding, or, {mend}")
            }
            (Invalid::Zoned, _) => "it is no zoned number".into(),
            (Invalid::Packed, _) => "it is no packed number".into(),
            (Invalid::Negative, _) => "it is negative, and its picture has no S".into(),
            (Invalid::TooLarge, Format::Binary { .. }) => {
                "it has more digits than its picture; if it may use all its bits, declare it COMP-5"
                    .into()
            }
            (Invalid::TooLarge, _) => "it has more digits than its picture".into(),
            (Invalid::NotFinite, _) => "it is no finite number".into(),
            (Invalid::Edited, _) => "it does not fit its edited picture".into(),
        };
        let text = self.encoding.decode(bytes).filter(|it| !it.contains(char::is_control));
        let shown =
            text.filter(|_| field.format.is_display()).map_or_else(|| hex(bytes), Into::into);
        let is_number = !matches!(invalid, Invalid::Control | Invalid::Undecodable);
        Fault::bad(format!("{name} at byte {}, value {}: {cause}", offset + 1, quoted(&shown)))
            .with_category(is_number.then_some(Category::NumberFormat))
    }
}
