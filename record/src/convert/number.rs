//! Converts numbers digit by digit, never through a float.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::Write;
use std::net::Ipv4Addr;

use super::currency::{currency_shown, without_currency};
use super::{Author, DecimalSeparator, Notation};
use crate::{ColumnType, Fault, Kind, Result, Value, fail, refuse};

/// It exceeds the exponent of any `double`, and is low enough to write all digits out.
const LARGEST_EXPONENT: u32 = 1000;

/// The digits that always survive a `double`.
const DOUBLE_DIGITS: usize = 15;

/// Spreadsheets write a whole number of this many digits with an exponent, and round it.
const SPREADSHEET_DIGITS: usize = 12;

/// A number written plainly, such as `-12.50`.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    negative: bool,
    /// Without leading zeros.
    whole: &'a str,
    /// As written.
    pub fraction: &'a str,
}

impl<'a> Number<'a> {
    pub fn plain(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, rest) = unsigned.split_at(leading_digits(unsigned));
        let fraction = if rest.is_empty() { rest } else { rest.strip_prefix('.')? };
        if whole.is_empty() || leading_digits(fraction) < fraction.len() {
            return None;
        }
        let whole = &whole[whole.bytes().take_while(|it| *it == b'0').count()..];
        let zero = whole.is_empty() && fraction.bytes().all(|it| it == b'0');
        Some(Self { negative: unsigned.len() < text.len() && !zero, whole, fraction })
    }

    /// The fraction without trailing zeros.
    fn needed_fraction(&self) -> &'a str {
        let zeros = self.fraction.bytes().rev().take_while(|it| *it == b'0').count();
        &self.fraction[..self.fraction.len() - zeros]
    }

    fn significant_digits(&self) -> usize {
        match (self.whole, self.needed_fraction()) {
            (whole, "") => whole.trim_end_matches('0').len(),
            ("", fraction) => fraction.trim_start_matches('0').len(),
            (whole, fraction) => whole.len() + fraction.len(),
        }
    }

    pub fn survives_double(&self) -> bool {
        self.significant_digits() <= DOUBLE_DIGITS && self.whole.len() + self.fraction.len() < 300
    }

    /// Compares two numbers that are written plainly.
    pub fn compare(one: &'a str, other: &'a str) -> Option<Ordering> {
        let (one, other) = (Self::plain(one)?, Self::plain(other)?);
        let size = |it: &Self| (it.whole.len(), it.whole, it.needed_fraction());
        let by_size = size(&one).cmp(&size(&other));
        let within_sign = if one.negative { by_size.reverse() } else { by_size };
        Some(other.negative.cmp(&one.negative).then(within_sign))
    }

    fn as_integer(&self) -> Option<i128> {
        let digit = |sum: i128, digit: u8| sum * 10 + i128::from(digit - b'0');
        let size = (self.whole.len() < 38).then(|| self.whole.bytes().fold(0, digit))?;
        self.needed_fraction().is_empty().then_some(if self.negative { -size } else { size })
    }

    /// Appends the number with `scale` decimals, which must cover its significant ones.
    fn write(&self, scale: usize, out: &mut String) {
        if self.negative {
            out.push('-');
        }
        out.push_str(if self.whole.is_empty() { "0" } else { self.whole });
        if scale > 0 {
            out.push('.');
            out.push_str(&self.fraction[..scale.min(self.fraction.len())]);
            out.extend((self.fraction.len()..scale).map(|_| '0'));
        }
    }
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

pub(super) fn convert(
    value: Value<'_>,
    to: ColumnType,
    notation: &Notation,
    out: &mut String,
) -> Result<Kind> {
    let (separator, point_in_doubt) = match value.kind {
        Kind::Text => {
            let whole = matches!(to, ColumnType::Integer { .. });
            (notation.decimal, notation.point_in_doubt || whole)
        }
        _ => (Some(DecimalSeparator::Point), false),
    };
    let text = match value.kind {
        Kind::Bool if value.text == "true" => "1",
        Kind::Bool => "0",
        _ => value.text,
    };
    let as_written = Number::plain(text).filter(|number| match separator {
        Some(DecimalSeparator::Point) => true,
        Some(DecimalSeparator::Comma) => number.fraction.is_empty(),
        None => !point_in_doubt || number.fraction.len() != 3,
    });
    if let Some(number) = as_written {
        // Only a float has a negative zero.
        if matches!(to, ColumnType::Float { size: None, .. })
            && !number.negative
            && text.starts_with('-')
        {
            out.push('-');
        }
        number.write(checked_scale(&number, to)?, out);
        return Ok(Kind::Number);
    }
    // A constant has no column to share its currency with.
    let amount = without_currency(text).filter(|_| notation.author != Author::Definition);
    let text = amount.as_deref().unwrap_or(text);
    // Few currencies have three decimals, so `12.500 €` is in doubt by itself.
    let normalized = normalize(text, separator, point_in_doubt || amount.is_some(), notation)?;
    let number = Number::plain(&normalized).ok_or_else(no_number)?;
    let scale = checked_scale(&number, to)?;
    let is_printed = value.kind == Kind::Text || notation.is_json;
    if is_printed && !notation.exact_exponents && may_be_rounded(text, &number, to) {
        fail!(
            "its exponent may hide digits that were rounded away; export the number in full or, \
             if it is {normalized} exactly, give the reader exact_exponents = true"
        );
    }
    number.write(scale, out);
    Ok(Kind::Number)
}

/// Whether an exponent adds zeros as it does where a spreadsheet or `%g` has rounded. Round numbers
/// such as `1.2e3` and `1e+06` are taken at their word. A column with decimals may hold
/// measurements such as `6.02e23`, so only a spreadsheet's own spelling is in doubt there.
fn may_be_rounded(text: &str, number: &Number<'_>, to: ColumnType) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    let (written, length) = (digits.skip_while(|it| *it == b'0').count(), number.whole.len());
    let is_long = length >= SPREADSHEET_DIGITS;
    written < length
        && match to {
            ColumnType::Integer { .. } | ColumnType::Decimal { size: Some((_, 0)), .. } => {
                is_long || exponent.starts_with('+') && written > 2
            }
            ColumnType::Decimal { .. } => is_long && text.contains("E+"),
            _ => false,
        }
}

/// Checks that the type holds the number, and returns how many decimals to write.
fn checked_scale(number: &Number<'_>, to: ColumnType) -> Result<usize> {
    let needed = number.needed_fraction().len();
    match to {
        ColumnType::Integer { .. } if needed > 0 => refuse!("it is not a whole number"),
        ColumnType::Integer { min, max } => match number.as_integer() {
            Some(integer) if (min..=max).contains(&integer) => Ok(0),
            _ => refuse!("the column holds numbers from {min} to {max}"),
        },
        ColumnType::Decimal { size: Some((_, scale)), .. } if needed > scale => {
            refuse!("it has {needed} decimals, and the column holds {scale}")
        }
        ColumnType::Decimal { size: Some((digits, scale)), .. }
            if number.whole.len() > digits.saturating_sub(scale) =>
        {
            refuse!("the column holds {} digits before the point", digits.saturating_sub(scale))
        }
        ColumnType::Decimal { as_double: true, .. }
            if !number.survives_double()
                && number.as_integer().is_none_or(|it| i64::try_from(it).is_err()) =>
        {
            refuse!(
                "SQLite keeps only {DOUBLE_DIGITS} digits of a number; \
                 declare the column DECIMAL TEXT to keep them all"
            )
        }
        ColumnType::Decimal { size: Some((_, scale)), .. } => Ok(scale),
        ColumnType::Float { single, size: Some((digits, scale)) } => {
            checked_scale(
                number,
                ColumnType::Decimal { size: Some((digits, scale)), as_double: false },
            )?;
            let mut text = String::new();
            number.write(scale, &mut text);
            if format!("{:.scale$}", nearest_float(&text, single)) != text {
                refuse!("a floating-point column would round it; make the column a decimal");
            }
            Ok(scale)
        }
        ColumnType::Float { single, .. } if !survives_float(number, single) => {
            refuse!("a floating-point column would round it; make the column a decimal")
        }
        _ => Ok(number.fraction.len()),
    }
}

/// Whether the nearest float, printed with as many digits, is the number again.
fn survives_float(number: &Number<'_>, single: bool) -> bool {
    if !single && number.survives_double() {
        return true;
    }
    let mut text = String::new();
    number.write(number.fraction.len(), &mut text);
    let float = nearest_float(&text, single);
    let digits = number.significant_digits().saturating_sub(1);
    let shortest = if single { format!("{:e}", float as f32) } else { format!("{float:e}") };
    [format!("{float:.digits$e}"), shortest].iter().any(|printed| is_same_number(printed, &text))
}

fn nearest_float(text: &str, single: bool) -> f64 {
    if single { text.parse::<f32>().map(f64::from) } else { text.parse() }.unwrap_or(f64::NAN)
}

/// Whether two printed floats, which may have exponents, are the same number.
fn is_same_number(one: &str, other: &str) -> bool {
    let plain = |text| normalize(text, Some(DecimalSeparator::Point), false, &Notation::default());
    let [one, other] = [one, other].map(|text| plain(text).unwrap_or_default());
    Number::compare(&one, &other) == Some(Ordering::Equal)
}

/// Whether the nearest double, printed as briefly as it can be, is the number again.
pub fn prints_back(text: &str) -> bool {
    is_same_number(text, &format!("{:e}", nearest_float(text, false)))
}

/// The first number in a valid document that neither an integer nor a double holds.
pub(super) fn rounded_in_json(document: &str) -> Option<&str> {
    let (mut in_string, mut is_escaped) = (false, false);
    let is_outside_number = move |letter: char| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = letter == '\\' && !was_escaped;
        in_string ^= letter == '"' && !was_escaped;
        in_string || !(letter.is_ascii_digit() || "+-.eE".contains(letter))
    };
    let numbers = document.split(is_outside_number);
    numbers
        .filter(|it| it.ends_with(|it: char| it.is_ascii_digit()))
        .find(|it| it.parse::<i64>().is_err() && it.parse::<u64>().is_err() && !prints_back(it))
}

/// The number's decimal separator, if it matters to other values of the column: a comma, which
/// `1.234.567` shows as well as `12,50` does, or a point that could also separate thousands.
pub(super) fn separator_shown(value: Value<'_>, notation: &Notation) -> Option<DecimalSeparator> {
    if notation.decimal.is_some() || value.kind != Kind::Text {
        return None;
    }
    let is_separator = |it: &u8| matches!(it, b'.' | b',');
    let text = value.text.trim_ascii().as_bytes();
    let (before, last) = text.split_at(text.iter().rposition(is_separator)?);
    let may_group = || {
        let digits = |part: &[u8]| part.iter().filter(|it| it.is_ascii_digit()).count();
        let is_round = before.iter().all(|it| !matches!(it, b'1'..=b'9'));
        digits(&last[..4]) == 3 && digits(last) == 3 && digits(before) <= 3 && !is_round
    };
    match last[0] {
        b',' => (!before.contains(&b',')).then_some(DecimalSeparator::Comma),
        _ if last.len() < 4 => None,
        _ if before.contains(&b'.') => Some(DecimalSeparator::Comma),
        _ => may_group().then_some(DecimalSeparator::Point),
    }
}

/// Whether the text is a number whose point marks decimals.
pub fn has_decimal_point(text: &str, notation: &Notation) -> bool {
    let may_group = notation.decimal == Some(DecimalSeparator::Comma);
    let point = Some(DecimalSeparator::Point);
    text.contains('.')
        && !text.contains(|it: char| it.is_alphabetic())
        && normalize(text, point, false, notation).is_ok()
        && !(may_group && normalize(text, notation.decimal, false, notation).is_ok())
}

pub(super) fn may_be_misread(text: &str, notation: &Notation) -> bool {
    let convert = |to, meant: &mut String| convert(text.into(), to, notation, meant);
    let is_fatal = |fault: Fault| matches!(fault, Fault::Fatal(_));
    let whole = ColumnType::Decimal { size: Some((usize::MAX, 0)), as_double: false };
    if text.contains("E+") && convert(whole, &mut String::new()).is_err_and(is_fatal) {
        return true;
    }
    let has_groups = || {
        !text.starts_with(char::is_alphabetic)
            && text.find('.') != text.rfind('.')
            && text.parse::<Ipv4Addr>().is_err()
    };
    let is_dressed = || {
        let is_mark = |it: char| "(−'’".contains(it) || it.is_whitespace();
        let text = text.trim_ascii();
        text.chars().all(|it| it.is_ascii_digit() || ")+-.eE".contains(it) || is_mark(it))
            && (text.contains(is_mark) || text.ends_with(['-', '+']))
    };
    let is_unusual = text.contains(',')
        || text.ends_with('-')
        || is_dressed()
        || text.contains('.') && (notation.has_decimal_comma() || has_groups())
        || currency_shown(text).is_some();
    let mut meant = String::new();
    is_unusual
        && convert(ColumnType::NUMBER, &mut meant).map_or_else(
            |fault| is_fatal(fault) || has_dash_for_cents(text),
            |_| Number::compare(text, &meant) != Some(Ordering::Equal),
        )
}

/// Whether the text is an amount such as `12,-` or `CHF 1'200.-`.
fn has_dash_for_cents(text: &str) -> bool {
    let amount = without_currency(text);
    let amount = amount.as_deref().unwrap_or(text).trim();
    let whole = amount.strip_suffix(",-").or_else(|| amount.strip_suffix(".-"));
    let digits = whole.and_then(|it| ungroup(it.trim_start_matches(['-', '−'])));
    digits.is_some_and(|it| Number::plain(&it).is_some())
}

/// Whether SQLite, which stores the text as a number if it can, would give other text back.
pub(super) fn changes_as_number(text: &str) -> bool {
    let numeric =
        text.trim().parse::<f64>().is_ok() && text.contains(|it: char| it.is_ascii_digit());
    numeric && !text.parse::<i64>().is_ok_and(|integer| integer.to_string() == text)
}

fn no_number() -> Fault {
    Fault::bad("it is not a number")
}

/// Rewrites a number in plain form. It may have thousands separators, a decimal comma, an
/// exponent, and a trailing sign or brackets for a negative.
fn normalize(
    text: &str,
    separator: Option<DecimalSeparator>,
    point_in_doubt: bool,
    notation: &Notation,
) -> Result<String> {
    let text = text.trim();
    if text.ends_with(",-") || text.ends_with(".-") {
        refuse!("its dash may be a minus, or stand for no cents");
    }
    let negated = (text.strip_prefix(['-', '−']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    // A plus behind `18` or `4.5` may mean "or more", which it does not behind `0018` or `4.50`.
    let is_amount =
        |it: &&str| matches!(it.as_bytes(), [b'0', b'0'..=b'9', ..] | [.., b'.' | b',', _, _]);
    let positive = || text.strip_prefix('+').or_else(|| text.strip_suffix('+').filter(is_amount));
    let unsigned = negated.or_else(positive).unwrap_or(text);
    let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| no_number())?;
    if exponent.unsigned_abs() > LARGEST_EXPONENT {
        refuse!("its exponent is beyond {LARGEST_EXPONENT}");
    }
    let point = match separator {
        Some(DecimalSeparator::Point) => '.',
        Some(DecimalSeparator::Comma) => ',',
        None => infer_separator(digits, point_in_doubt, digits.len() < unsigned.len(), notation)?,
    };
    let (whole, fraction) = digits.split_once(point).unwrap_or((digits, ""));
    let whole = ungroup(whole).ok_or_else(|| match separator {
        Some(_) => Fault::bad(format!("it is not a number with decimal = \"{point}\"")),
        None => no_number(),
    })?;
    let all = format!("{whole}{fraction}");
    if all.is_empty() || leading_digits(&all) < all.len() {
        return Err(no_number());
    }
    let mut plain = String::from(if negated.is_some() { "-" } else { "" });
    let _ = match whole.len().checked_add_signed(exponent as isize) {
        Some(at) if at >= all.len() => write!(plain, "{all}{}", "0".repeat(at - all.len())),
        Some(at) => write!(plain, "0{}.{}", &all[..at], &all[at..]),
        None => {
            write!(plain, "0.{}{all}", "0".repeat(exponent.unsigned_abs() as usize - whole.len()))
        }
    };
    Ok(plain)
}

/// Tells from the number alone whether its decimal separator is `.` or `,`.
fn infer_separator(
    digits: &str,
    point_in_doubt: bool,
    has_exponent: bool,
    notation: &Notation,
) -> Result<char> {
    let Some(at) = digits.rfind(['.', ',']) else { return Ok('.') };
    let (before, after) = (&digits[..at], &digits[at + 1..]);
    let (last, other) = if digits[at..].starts_with('.') { ('.', ',') } else { (',', '.') };
    if before.contains(last) {
        return Ok(other);
    }
    let is_group = |part: &str| leading_digits(part) == part.len();
    let could_be_thousands = (1..=3).contains(&before.len())
        && after.len() == 3
        && is_group(before)
        && is_group(after)
        && !before.starts_with('0');
    if could_be_thousands && !has_exponent && (last == ',' || point_in_doubt) {
        let setting =
            format!("decimal = \"{last}\" for the first or decimal = \"{other}\" for the second");
        fail!("its '{last}' may mark decimals or thousands; {}", notation.advice(setting));
    }
    Ok(last)
}

/// The digits of a whole part, if its thousands separators stand between proper groups.
fn ungroup(whole: &str) -> Option<Cow<'_, str>> {
    let Some(separator) = whole.chars().find(|it| !it.is_ascii_digit()) else {
        return Some(whole.into());
    };
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    // India groups by two above the thousands.
    let even = |size| middle.iter().all(|group| group.len() == size) && first.len() <= size;
    let proper = ",.'’ \u{a0}\u{202f}\u{2009}".contains(separator)
        && first.starts_with(|it| it != '0')
        && last.len() == 3
        && (even(3) || separator == ',' && even(2));
    proper.then(|| groups.concat().into())
}
