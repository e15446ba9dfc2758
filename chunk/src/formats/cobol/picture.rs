//! Works out an elementary item's size and format from its picture and its usage.

use rowcall_common::limits;
use rowcall_common::text::quoted;
use rowcall_record::ColumnType;
use serde::Deserialize;

use super::copybook::{Sign, Usage};

/// The most digits of a number, as in standard COBOL. They fit 128 bits.
pub(super) const MOST_DIGITS: usize = 38;

/// The most characters of an edited number.
const MOST_SYMBOLS: usize = 127;

/// The sizes that a compiler gives binary numbers, under GnuCOBOL's names.
#[derive(Clone, Copy, Default, Deserialize)]
pub(super) enum BinarySizes {
    #[default]
    #[serde(rename = "2-4-8")]
    FromTwo,
    #[serde(rename = "1-2-4-8")]
    FromOne,
    #[serde(rename = "1--8")]
    Least,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ByteOrder {
    Big,
    Little,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Floats {
    /// The mainframe's hexadecimal floating point.
    Ibm,
    Ieee,
}

/// What a copybook leaves to its compiler and its program.
#[derive(Clone, Copy, Default)]
pub(super) struct Dialect {
    pub is_mainframe: bool,
    pub binary_sizes: BinarySizes,
    pub byte_order: Option<ByteOrder>,
    pub floats: Option<Floats>,
    /// `DECIMAL-POINT IS COMMA`.
    pub has_decimal_comma: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Digits {
    pub count: usize,
    /// How many places the point lies left of the last digit. `P` can make it exceed `count`, or negative.
    pub scale: isize,
    pub is_signed: bool,
}

/// One character of an edited number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symbol {
    Digit,
    /// `Z`, `*`, or a place that a sign or a currency floats through.
    Suppressed,
    /// A fixed sign or currency, or the first place of a floating one.
    Mark,
    /// A point, a comma, a blank, a slash or a zero.
    Inserted(u8),
    /// A letter of `CR` or `DB`.
    Credit(u8),
}

impl Symbol {
    fn holds_digit(self) -> bool {
        matches!(self, Self::Digit | Self::Suppressed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Format {
    Text,
    Bytes,
    /// `point` is the index among the digits of a point that is written out.
    Zoned {
        digits: Digits,
        sign: Sign,
        point: Option<usize>,
        is_blank_when_zero: bool,
    },
    Packed(Digits),
    Binary {
        digits: Digits,
        is_native: bool,
        is_reversed: bool,
    },
    Float {
        floats: Floats,
        is_reversed: bool,
    },
    Edited {
        symbols: Vec<Symbol>,
        scale: isize,
        is_blank_when_zero: bool,
    },
}

impl Format {
    /// Whether its bytes are characters.
    pub fn is_display(&self) -> bool {
        matches!(self, Self::Text | Self::Zoned { .. } | Self::Edited { .. })
    }

    /// A type that holds every value of an item of this size.
    pub fn column_type(&self, size: usize) -> ColumnType {
        let (count, scale) = match self {
            Self::Text => return ColumnType::Text { chars: Some(size) },
            Self::Bytes => return ColumnType::Bytes { most: Some(size) },
            Self::Float { floats, .. } => {
                return ColumnType::Float {
                    single: size == 4 && *floats == Floats::Ieee,
                    size: None,
                };
            }
            Self::Binary { digits, is_native: true, .. } => {
                let largest = u128::MAX >> (128 - 8 * size + usize::from(digits.is_signed));
                (largest.ilog10() as usize + 1, digits.scale)
            }
            Self::Zoned { digits, .. } | Self::Packed(digits) | Self::Binary { digits, .. } => {
                (digits.count, digits.scale)
            }
            Self::Edited { symbols, scale, .. } => {
                (symbols.iter().filter(|it| it.holds_digit()).count(), *scale)
            }
        };
        let places = scale.max(0).unsigned_abs();
        match (count.max(places) + scale.min(0).unsigned_abs(), places) {
            (..=9, 0) => ColumnType::integer(32),
            (..=18, 0) => ColumnType::integer(64),
            size => ColumnType::Decimal { size: Some(size), as_double: false },
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::Zoned { digits, .. } | Self::Packed(digits) | Self::Binary { digits, .. }
            if digits.scale <= 0)
    }
}

/// The clauses of an elementary item, with those that it inherits.
pub(super) struct Clauses<'a> {
    pub picture: Option<&'a str>,
    pub usage: Usage,
    pub sign: Option<Sign>,
    pub group_sign: Option<Sign>,
    pub is_blank_when_zero: bool,
}

/// Each symbol with the number of its repetitions.
fn runs(picture: &str) -> Result<Vec<(u8, usize)>, String> {
    let (mut runs, mut rest) = (Vec::new(), picture);
    while let Some(symbol) = rest.chars().next() {
        rest = &rest[symbol.len_utf8()..];
        let mut count = 1;
        if let Some(inside) = rest.strip_prefix('(') {
            let (number, behind) = inside.split_once(')').unwrap_or_default();
            count = number.parse().unwrap_or(0);
            rest = behind;
        }
        runs.push(match symbol {
            _ if !(1..=limits::RECORD_BYTES).contains(&count) => {
                return Err("needs a number above 0 in its parentheses, which fits a record".into());
            }
            'N' | 'G' | 'U' => {
                return Err("is for national characters, which are not supported".into());
            }
            'E' => return Err("is for an external float, which is not supported".into()),
            '£' | '€' | '¥' => (b'$', count),
            _ if "XA9SVPZ*+-$,./B0CRD".contains(symbol) => (symbol as u8, count),
            _ => return Err(format!("has the unknown symbol '{symbol}'")),
        });
    }
    Ok(runs)
}

/// The scale of a number with these symbols, of which `digits` tells those that hold a digit.
fn scale_of(symbols: &[u8], point: u8, digits: &[bool]) -> Result<isize, String> {
    // Only what bears on the scale is left: `9` for a digit, `V` for the point, and `P`.
    let plain = symbols.iter().zip(digits).filter_map(|(symbol, is_digit)| match *symbol {
        _ if *is_digit => Some('9'),
        b'P' => Some('P'),
        symbol => (symbol == b'V' || symbol == point).then_some('V'),
    });
    let plain: String = plain.collect();
    let mut order: Vec<_> = plain.chars().collect();
    order.dedup_by(|one, other| one == other && *one != 'V');
    let count = |symbol| plain.matches(symbol).count() as isize;
    match &*String::from_iter(order) {
        _ if count('9') + count('P') > MOST_DIGITS as isize => {
            Err(format!("is over the limit of {MOST_DIGITS} digits"))
        }
        "9" | "9V" | "9P" | "9PV" => Ok(-count('P')),
        "P9" | "VP9" => Ok(count('P') + count('9')),
        "V9" | "9V9" => Ok(plain.split_once('V').map_or(0, |it| it.1.len() as isize)),
        _ => Err("is no valid picture of a number".into()),
    }
}

/// Refuses a picture that shows that its program has the other decimal separator.
fn check_separators(symbols: &[u8], point: u8) -> Result<(), String> {
    let (comma, other) = if point == b'.' { (b',', ",") } else { (b'.', ".") };
    let Some(last) = symbols.iter().rposition(|it| *it == comma) else { return Ok(()) };
    let group = symbols[last + 1..].iter().take_while(|it| b"9Z*+-$".contains(it));
    let has_point = |symbols: &[u8]| symbols.iter().any(|it| *it == point || *it == b'V');
    let digits = group.clone().count() - usize::from(ends_in_sign(symbols) && !has_point(symbols));
    if has_point(&symbols[..last]) || digits != 3 && !has_point(symbols) {
        return Err(format!(
            "seems to have '{other}' for its decimal point; give the reader decimal = \"{other}\", \
             or make the item PIC X"
        ));
    }
    Ok(())
}

/// Whether the last symbol is a fixed sign or currency.
fn ends_in_sign(symbols: &[u8]) -> bool {
    matches!(symbols.split_last(), Some((last @ (b'+' | b'-' | b'$'), rest)) if !rest.contains(last))
}

fn edited(symbols: &[u8], point: u8, is_blank_when_zero: bool) -> Result<(Format, usize), String> {
    check_separators(symbols, point)?;
    let credit_from =
        symbols.len() - 2 * usize::from(matches!(symbols, [.., b'C', b'R'] | [.., b'D', b'B']));
    let mut places = Vec::new();
    for (index, &symbol) in symbols.iter().enumerate() {
        places.push(match symbol {
            _ if index >= credit_from => Some(Symbol::Credit(symbol)),
            b'9' => Some(Symbol::Digit),
            b'Z' | b'*' => Some(Symbol::Suppressed),
            b'+' | b'-' | b'$' if symbols[..index].contains(&symbol) => Some(Symbol::Suppressed),
            b'+' | b'-' | b'$' => Some(Symbol::Mark),
            b'B' => Some(Symbol::Inserted(b' ')),
            b'.' | b',' | b'/' | b'0' => Some(Symbol::Inserted(symbol)),
            b'V' | b'P' => None,
            _ => return Err("is no valid picture of an edited number".into()),
        });
    }
    let is_digit = |it: &Option<Symbol>| it.is_some_and(Symbol::holds_digit);
    let scale = scale_of(symbols, point, &places.iter().map(is_digit).collect::<Vec<_>>())?;
    let symbols: Vec<_> = places.into_iter().flatten().collect();
    let size = symbols.len();
    Ok((Format::Edited { symbols, scale, is_blank_when_zero }, size))
}

impl Dialect {
    fn binary_size(self, digits: Digits) -> usize {
        let bits = 128 - (10_u128.pow(digits.count as u32) - 1).leading_zeros();
        let least = (bits + u32::from(digits.is_signed)).div_ceil(8) as usize;
        match (self.binary_sizes, digits.count) {
            (BinarySizes::Least, _) | (_, 19..) => least.max(if digits.count > 18 { 9 } else { 1 }),
            (BinarySizes::FromOne, ..=2) => 1,
            (_, ..=4) => 2,
            (_, ..=9) => 4,
            _ => 8,
        }
    }

    /// Whether a number in the machine's own order has its lowest byte first.
    fn is_reversed(self, usage: &str) -> Result<bool, String> {
        match self.byte_order {
            None if !self.is_mainframe => Err(format!(
                "{usage} has the byte order of the machine that wrote it; give the reader \
                 byte_order = \"little\" for x86 or ARM, or else \"big\""
            )),
            order => Ok(order == Some(ByteOrder::Little)),
        }
    }

    /// An item's format and its size in bytes.
    pub fn format(self, item: &Clauses<'_>) -> Result<(Format, usize), String> {
        match (item.picture, item.usage, self.floats) {
            (None, Usage::Float(size), Some(floats)) => {
                let is_reversed = floats == Floats::Ieee && self.is_reversed("a float")?;
                Ok((Format::Float { floats, is_reversed }, size))
            }
            (None, Usage::Float(_), None) => Err(
                "COMP-1 and COMP-2 have two formats that look alike; give the reader floats = \"ibm\" \
                 for a mainframe's hexadecimal ones, or floats = \"ieee\""
                    .into(),
            ),
            (None, ..) => Err("the item has neither a picture nor items below it".into()),
            (Some(picture), ..) => {
                let is_reversed = item.usage == Usage::Native && self.is_reversed("COMP-5")?;
                self.of_picture(picture, item, is_reversed)
                    .map_err(|cause| format!("the picture {} {cause}", quoted(picture)))
            }
        }
    }

    fn of_picture(
        self,
        picture: &str,
        item: &Clauses<'_>,
        is_reversed: bool,
    ) -> Result<(Format, usize), String> {
        let runs = runs(picture)?;
        let has_only = |symbols: &[u8]| runs.iter().all(|it| symbols.contains(&it.0));
        let length: usize = runs.iter().map(|it| it.1).sum();
        let (point, is_display) =
            (if self.has_decimal_comma { b',' } else { b'.' }, item.usage == Usage::Display);
        // Digits with only slashes or blanks between them are a date or a code.
        if is_display && has_only(b"XA9B0/") && !has_only(b"90") {
            return Ok((Format::Text, length));
        } else if length > MOST_SYMBOLS {
            return Err(format!("is over the limit of {MOST_DIGITS} digits"));
        }
        let symbols: Vec<_> = runs.iter().flat_map(|it| std::iter::repeat_n(it.0, it.1)).collect();
        let unsigned = symbols.strip_prefix(b"S").unwrap_or(&symbols);
        let is_signed = unsigned.len() < symbols.len() || item.sign.is_some();
        let shows_point = |it: &u8| *it == point && is_signed && is_display;
        if !unsigned.iter().all(|it| b"9VP".contains(it) || shows_point(it)) {
            return match is_display && !is_signed {
                true => edited(&symbols, point, item.is_blank_when_zero),
                false => Err("does not go with a sign or a usage other than DISPLAY".into()),
            };
        }
        let is_digit: Vec<_> = unsigned.iter().map(|it| *it == b'9').collect();
        let count = is_digit.iter().filter(|it| **it).count();
        let digits = Digits { count, scale: scale_of(unsigned, point, &is_digit)?, is_signed };
        Ok(match item.usage {
            Usage::Display => {
                let sign = item.sign.or(item.group_sign).filter(|_| is_signed).unwrap_or_default();
                let point = unsigned.iter().filter(|it| **it != b'P').position(shows_point);
                let size = count + usize::from(sign.is_separate) + usize::from(point.is_some());
                let is_blank_when_zero = item.is_blank_when_zero;
                (Format::Zoned { digits, sign, point, is_blank_when_zero }, size)
            }
            Usage::Packed => (Format::Packed(digits), count / 2 + 1),
            Usage::Binary | Usage::Native => {
                let is_native = item.usage == Usage::Native;
                (Format::Binary { digits, is_native, is_reversed }, self.binary_size(digits))
            }
            Usage::Float(_) => return Err("does not go with COMP-1 or COMP-2".into()),
        })
    }
}
