//! Finds a type that holds all values of a column exactly, for a file or a table that has yet to be
//! made.

use std::borrow::Cow;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use crate::convert::{Notation, Number, convert};
use crate::{ColumnType, Kind, Value};

/// The digits of the decimals that fit 64 and 128 bits. Few programs read longer ones exactly.
const SHORT_DECIMAL: usize = 18;
pub const LONG_DECIMAL: usize = 38;

/// The digits that always survive a `real`.
const REAL_DIGITS: usize = 6;

/// The years whose nanoseconds since 1970 fit 64 bits.
const YEARS_OF_NANOSECONDS: std::ops::RangeInclusive<i32> = 1678..=2261;

/// What the values of one column need of its type.
#[derive(Clone, Debug, Default)]
pub struct ColumnProfile {
    /// The kind of all values but NULL and the special ones. It is `Text` if they differ.
    kind: Option<Kind>,
    has_special_number: bool,
    has_infinite_time: bool,
    whole_digits: usize,
    /// The most decimals as written, and without trailing zeros.
    written_scale: usize,
    needed_scale: usize,
    /// The lowest and the highest whole part, or 0.
    range: (i128, i128),
    has_exponent: bool,
    exceeds_real: bool,
    exceeds_double: bool,
    has_nanoseconds: bool,
    has_distant_year: bool,
}

/// The float that a database spells as a word.
pub fn special_number(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::NAN),
        "Infinity" | "Inf" => Some(f64::INFINITY),
        "-Infinity" | "-Inf" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

impl<'a> Value<'a> {
    /// A number's digits, without any exponent.
    pub(crate) fn plain_number(self) -> Option<Cow<'a, str>> {
        if Number::plain(self.text).is_some() {
            return Some(self.text.into());
        }
        let mut plain = String::new();
        let kind = convert(self, ColumnType::NUMBER, &Notation::default(), &mut plain);
        (kind == Ok(Kind::Number)).then_some(plain.into())
    }

    /// The number times ten to the power of `scale`, if that is whole.
    #[doc(hidden)]
    pub fn scaled(self, scale: usize) -> Option<i128> {
        let plain = self.plain_number()?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let fraction = fraction.trim_end_matches('0');
        let zeros = std::iter::repeat_n(b'0', scale.checked_sub(fraction.len())?);
        let mut digits = whole.trim_start_matches('-').bytes().chain(fraction.bytes()).chain(zeros);
        let append = |sum: i128, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let size = digits.try_fold(0, append)?;
        Some(if whole.starts_with('-') { -size } else { size })
    }

    /// A date, a time of day on 1970-01-01, a timestamp, or an instant in UTC.
    #[doc(hidden)]
    pub fn date_and_time(self) -> Option<NaiveDateTime> {
        let (date, time) = match self.kind {
            Kind::Date => (self.text, "00:00:00"),
            Kind::Time => ("1970-01-01", self.text),
            Kind::Timestamp => self.text.split_once(' ')?,
            Kind::Instant => self.text.strip_suffix('Z')?.split_once('T')?,
            _ => return None,
        };
        let time = time.parse::<NaiveTime>().ok().filter(|it| it.nanosecond() < 1_000_000_000);
        Some(date.parse::<NaiveDate>().ok()?.and_time(time?))
    }
}

impl ColumnProfile {
    pub fn note(&mut self, value: Value<'_>) {
        let kind = match value.kind {
            _ if self.kind == Some(Kind::Text) => return,
            Kind::Null => return,
            Kind::Text if special_number(value.text).is_some() => {
                self.has_special_number = true;
                return;
            }
            Kind::Text if matches!(value.text, "infinity" | "-infinity") => {
                self.has_infinite_time = true;
                return;
            }
            Kind::Number => self.note_number(value),
            Kind::Date | Kind::Time | Kind::Timestamp | Kind::Instant => self.note_time(value),
            kind => Some(kind),
        };
        let agreed = kind.filter(|kind| self.kind.is_none_or(|known| known == *kind));
        self.kind = agreed.or(Some(Kind::Text));
    }

    fn note_number(&mut self, value: Value<'_>) -> Option<Kind> {
        let plain = value.plain_number()?;
        self.has_exponent |= matches!(plain, Cow::Owned(_));
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let digits = whole.trim_start_matches(['-', '0']).len();
        self.whole_digits = self.whole_digits.max(digits);
        self.written_scale = self.written_scale.max(fraction.len());
        self.needed_scale = self.needed_scale.max(fraction.trim_end_matches('0').len());
        let whole = whole.parse().unwrap_or(i128::MAX);
        self.range = (self.range.0.min(whole), self.range.1.max(whole));

        let converts = |single| {
            let to = ColumnType::Float { single, size: None };
            convert(value, to, &Notation::default(), &mut String::new()).is_ok()
        };
        // Printing a float is several times as fast as the conversion, and mostly tells as much.
        if digits + fraction.len() > REAL_DIGITS {
            self.exceeds_real = self.exceeds_real
                || !(plain.parse::<f32>().is_ok_and(|it| it.to_string() == plain)
                    || converts(true));
            self.exceeds_double = self.exceeds_double
                || !(Number::plain(&plain)?.survives_double()
                    || plain.parse::<f64>().is_ok_and(|it| it.to_string() == plain)
                    || converts(false));
        }
        Some(Kind::Number)
    }

    fn note_time(&mut self, value: Value<'_>) -> Option<Kind> {
        let time = value.date_and_time()?;
        self.has_nanoseconds |= !time.nanosecond().is_multiple_of(1000);
        self.has_distant_year |= !YEARS_OF_NANOSECONDS.contains(&time.year());
        Some(value.kind)
    }

    /// Whether there was any value but NULL.
    pub fn has_values(&self) -> bool {
        self.kind.is_some() || self.has_special_values()
    }

    /// Whether there was a `NaN` or an infinity, which not every database holds.
    pub fn has_special_values(&self) -> bool {
        self.has_special_number || self.has_infinite_time
    }

    pub fn has_nanoseconds(&self) -> bool {
        self.has_nanoseconds
    }

    /// The digits that the longest whole part and the longest fraction have together.
    pub fn digits(&self) -> usize {
        self.whole_digits + self.needed_scale
    }

    /// The `declared` type if that holds all values, or else a usual type that does. The last resort
    /// is text. A decimal has a size, an integer has 16, 32 or 64 bits, and a time 6 or 9 decimals.
    pub fn column_type(&self, declared: Option<ColumnType>) -> ColumnType {
        use ColumnType::*;
        let wants_nanoseconds = matches!(declared, Some(Time(7..) | Timestamp(7..) | Instant(7..)));
        let has_nine = self.has_nanoseconds || wants_nanoseconds && !self.has_distant_year;
        let decimals = if has_nine { 9 } else { 6 };
        let found = match self.kind.or(declared.map(ColumnType::kind)) {
            Some(Kind::Number) if !self.has_infinite_time => self.number_type(declared),
            _ if self.has_special_number || has_nine && self.has_distant_year => None,
            Some(Kind::Date) => Some(Date),
            Some(Kind::Timestamp) => Some(Timestamp(decimals)),
            Some(Kind::Instant) => Some(Instant(decimals)),
            _ if self.has_infinite_time => None,
            Some(Kind::Time) => Some(Time(decimals)),
            Some(Kind::Bool) => Some(Bool),
            Some(Kind::Bytes) => Some(Bytes { most: None }),
            Some(Kind::Json) => Some(Json { as_doubles: false }),
            _ => None,
        };
        found.unwrap_or(Text { chars: None })
    }

    fn number_type(&self, declared: Option<ColumnType>) -> Option<ColumnType> {
        use ColumnType::*;
        let float = |single| {
            let exceeds = if single { self.exceeds_real } else { self.exceeds_double };
            (!exceeds).then_some(Float { single, size: None })
        };
        let decimal = |digits: usize, scale: usize| {
            let holds = self.needed_scale <= scale && self.whole_digits + scale <= digits;
            (holds && (1..=LONG_DECIMAL).contains(&digits))
                .then_some(Decimal { size: Some((digits, scale)), as_double: false })
        };
        let integer = |bits: u32, (low, high): (i128, i128)| {
            let (low, high, limit) =
                (low.min(self.range.0), high.max(self.range.1), 1_i128 << (bits - 1));
            (self.needed_scale == 0 && -limit <= low && high < limit)
                .then(|| ColumnType::integer(bits))
        };
        let any_decimal = || {
            (decimal(SHORT_DECIMAL, self.written_scale))
                .or_else(|| decimal(LONG_DECIMAL, self.written_scale))
                .or_else(|| decimal(LONG_DECIMAL, self.needed_scale))
        };
        let kept = match declared {
            Some(Float { single, .. }) => float(single).or_else(|| float(false)),
            // A double would lose a decimal's trailing zeros.
            Some(Decimal { .. }) if self.has_special_number => return None,
            _ if self.has_special_number => None,
            Some(Integer { min, max }) => {
                let fitting = [16, 32, 64].into_iter().find_map(|bits| integer(bits, (min, max)));
                fitting.or_else(|| decimal(u64::MAX.to_string().len(), 0))
            }
            Some(Decimal { size, .. }) => match size.and_then(|it| decimal(it.0, it.1)) {
                // Programs read many files as the first one's types, which must then round nothing.
                None if !self.has_values() => decimal(LONG_DECIMAL, SHORT_DECIMAL),
                sized => sized.or_else(any_decimal),
            },
            _ => None,
        };
        kept.or_else(|| match self {
            Self { has_special_number: true, .. } => float(false),
            Self { has_exponent: true, .. } => float(false).or_else(any_decimal),
            _ => (integer(64, (0, 0)).filter(|_| self.written_scale == 0))
                .or_else(any_decimal)
                .or_else(|| float(false)),
        })
    }
}

impl ColumnType {
    /// The kind of its ordinary values.
    fn kind(self) -> Kind {
        match self {
            _ if self.is_number() => Kind::Number,
            Self::BoolOrInteger { .. } | Self::BitField(_) => Kind::Number,
            Self::Bool => Kind::Bool,
            Self::Date => Kind::Date,
            Self::Time(_) => Kind::Time,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::Instant(_) => Kind::Instant,
            Self::Bytes { .. } => Kind::Bytes,
            Self::Json { .. } => Kind::Json,
            _ => Kind::Text,
        }
    }

    /// Its name in PostgreSQL and in a `convert` processor, or that of a type that holds more.
    pub fn declaration(self) -> String {
        let time = |name: &str, decimals| match decimals {
            6 => name.to_owned(),
            _ => format!("{name}({decimals})"),
        };
        let fits = |min, max, bits: u32| -(1 << (bits - 1)) <= min && max < 1_i128 << (bits - 1);
        match self {
            Self::Integer { min, max } if fits(min, max, 16) => "smallint".into(),
            Self::Integer { min, max } if fits(min, max, 32) => "integer".into(),
            Self::Integer { min, max } if fits(min, max, 64) => "bigint".into(),
            Self::Integer { .. } => "decimal(20,0)".into(),
            Self::Decimal { size: Some((digits, scale)), .. } => {
                format!("decimal({digits},{scale})")
            }
            Self::Decimal { .. } => "decimal".into(),
            Self::Float { single: true, .. } => "real".into(),
            Self::Float { .. } => "double precision".into(),
            Self::BoolOrInteger { .. } => "smallint".into(),
            Self::Bool => "boolean".into(),
            Self::Date => "date".into(),
            Self::Time(decimals) => time("time", decimals),
            Self::Timestamp(decimals) => time("timestamp", decimals),
            Self::Instant(decimals) => time("timestamptz", decimals),
            Self::Bytes { .. } => "bytea".into(),
            Self::Json { .. } => "json".into(),
            _ => "text".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeclaredType;

    #[test]
    fn the_type_holds_every_value() {
        let long = "1234567890123456789012345678901234567891";
        for (kind, values, declared, right) in [
            (Kind::Number, "1|-9223372036854775808", "", "bigint"),
            (Kind::Number, "1|9223372036854775808", "", "decimal(38,0)"),
            (Kind::Number, "1|2.50|0.125", "", "decimal(18,3)"),
            (Kind::Number, "12.00", "", "decimal(18,2)"),
            (Kind::Number, "1e-7|0.30000000000000004", "", "double precision"),
            (Kind::Number, "1e2|12345678901234567891", "", "decimal(38,0)"),
            (Kind::Number, long, "", "text"),
            (Kind::Number, "1.5|NaN", "", "double precision"),
            (Kind::Number, "1.50|NaN", "decimal", "text"),
            (Kind::Number, "1.5|-Infinity", "real", "real"),
            (Kind::Number, "16777217", "real", "double precision"),
            (Kind::Number, "7", "smallint", "smallint"),
            (Kind::Number, "70000", "smallint", "integer"),
            (Kind::Number, "7.5", "integer", "decimal(18,1)"),
            (Kind::Number, "7.5", "decimal(5,2)", "decimal(5,2)"),
            (Kind::Number, "7.125", "decimal(5,2)", "decimal(18,3)"),
            (Kind::Number, "7", "date", "bigint"),
            (Kind::Null, "", "decimal", "decimal(38,18)"),
            (Kind::Null, "", "timestamptz", "timestamptz"),
            (Kind::Null, "", "", "text"),
            (Kind::Date, "2026-04-13|infinity", "", "date"),
            (Kind::Date, "2026-04-13|NaN", "", "text"),
            (Kind::Date, "2026-02-30", "date", "text"),
            (Kind::Time, "14:05:00.123456789", "", "time(9)"),
            (Kind::Instant, "9999-12-31T00:00:00.25Z", "timestamptz(9)", "timestamptz"),
            (Kind::Timestamp, "9999-12-31 00:00:00.123456789", "", "text"),
        ] {
            let mut profile = ColumnProfile::default();
            for text in values.split('|') {
                let is_word = text.ends_with(['N', 'y']);
                profile.note(Value::new(if is_word { Kind::Text } else { kind }, text));
            }
            let standard = |name| DeclaredType::parse(name).standard();
            let found = profile.column_type((!declared.is_empty()).then(|| standard(declared)));
            assert_eq!((&*found.declaration(), found), (right, standard(right)), "{values}");
        }
    }
}
