//! Recognises the values that are spelt just as their column holds them, as most are.

use super::time::iso_date;
use super::{DecimalSeparator, Notation};
use crate::{ColumnType, Kind, Value};

/// Up to so many digits fit an `i64`, and survive a `double`.
const SAFE_DIGITS: usize = 15;

/// The kind that [`convert`](super::convert) gives a value whose text it would leave as it is, and
/// which says nothing of its column's [conventions](super::Conventions). `None` decides nothing.
#[inline]
pub fn unchanged(value: Value<'_>, to: &ColumnType, notation: &Notation) -> Option<Kind> {
    let Value { kind, text } = value;
    match (kind, to) {
        (Kind::Text | Kind::Number, ColumnType::Integer { min, max }) => {
            (*min..=*max).contains(&scaled(text, 0)?.into()).then_some(Kind::Number)
        }
        (Kind::Text | Kind::Number, &ColumnType::Decimal { size: Some((digits, scale)), .. })
            if scale != 3 && notation.decimal != Some(DecimalSeparator::Comma) =>
        {
            let signs = usize::from(scaled(text, scale)? < 0) + usize::from(scale > 0);
            (text.len() - signs <= digits).then_some(Kind::Number)
        }
        (Kind::Text | Kind::Date, ColumnType::Date) if notation.date_formats.is_empty() => {
            iso_date(text).map(|_| Kind::Date)
        }
        (Kind::Text, ColumnType::Text { chars }) => {
            (chars.is_none_or(|most| text.len() <= most) && !text.contains('\0')).then_some(kind)
        }
        _ => None,
    }
}

/// The digits of a number that has just `scale` decimals, and neither a needless zero nor sign.
#[inline]
fn scaled(text: &str, scale: usize) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let (whole, fraction) = match scale {
        0 => (digits, &[][..]),
        _ => match digits.split_at(digits.len().checked_sub(scale + 1)?) {
            (whole, [b'.', fraction @ ..]) => (whole, fraction),
            _ => return None,
        },
    };
    if matches!(whole, [] | [b'0', _, ..]) || whole.len() + scale > SAFE_DIGITS {
        return None;
    }
    let append =
        |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'));
    let size = fraction.iter().try_fold(whole.iter().try_fold(0, append)?, append)?;
    if digits.len() < text.len() { (size > 0).then_some(-size) } else { Some(size) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeclaredType;
    use crate::convert::convert;
    use crate::convert::number::separator_shown;

    #[test]
    fn it_agrees_with_the_conversion() {
        let mut texts = vec![String::new()];
        for length in 0..5 {
            let shorter = texts.iter().filter(|it| it.len() == length);
            let longer = shorter.flat_map(|it| "019-., ".chars().map(move |c| format!("{it}{c}")));
            texts.extend(longer.collect::<Vec<_>>());
        }
        texts.extend(["2026-04-13", "2026-02-30", "32768", "a\0", "ééé"].map(String::from));
        let types = "smallint numeric(3,2) numeric(2,2) numeric(3) numeric(5,3) date varchar(3)";
        let mut found = 0;
        for to in types.split(' ').map(|it| DeclaredType::parse(it).standard()) {
            for decimal in [None, Some(DecimalSeparator::Comma)] {
                let notation = Notation { decimal, point_in_doubt: true, ..Notation::default() };
                for text in &texts {
                    let Some(kind) = unchanged(text.into(), &to, &notation) else { continue };
                    let mut out = String::new();
                    assert_eq!(convert(text.into(), to, &notation, &mut out), Ok(kind), "{text}");
                    assert_eq!(&out, text);
                    assert!(
                        kind != Kind::Number || separator_shown(text.into(), &notation).is_none()
                    );
                    found += usize::from(kind != Kind::Text);
                }
            }
        }
        assert!(found > 100);
    }
}
