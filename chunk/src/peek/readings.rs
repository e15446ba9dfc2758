//! The ways in which a column of text may be read as numbers or as times.

use std::net::Ipv4Addr;

use rowcall_common::text::quoted;
use rowcall_record::convert::{DateOrder, DecimalSeparator, DefaultZone, Notation, convert};
use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, Fault, Kind, Result, Value, refuse};

/// Longer strings of digits are ids, such as the numbers of accounts.
const INTEGER_DIGITS: usize = 18;

/// Which value a reader's key `decimal` or `date_order` has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// The key is left as it is.
    Neither,
    /// `"."` or `"dmy"`.
    First,
    /// `","` or `"mdy"`.
    Second,
}

/// The reader's notation under each [`Choice`].
pub(super) struct Notations([Notation; 3]);

impl Notations {
    pub fn new(given: &Notation) -> Self {
        let with = |decimal: Option<_>, date_order: Option<_>| Notation {
            decimal: given.decimal.or(decimal),
            date_order: given.date_order.or(date_order),
            // A time with an offset then converts only to an instant, and one without to a timestamp.
            zone: None,
            default_zone: DefaultZone::InDoubt("".into()),
            ..given.clone()
        };
        Self([
            with(None, None),
            with(Some(DecimalSeparator::Point), Some(DateOrder::Dmy)),
            with(Some(DecimalSeparator::Comma), Some(DateOrder::Mdy)),
        ])
    }
}

#[derive(Clone, Default)]
struct Reading {
    profile: ColumnProfile,
    /// The first value that could mean two things, and what decides it.
    doubt: Option<String>,
}

/// One for each [`Choice`]. It is `None` once a value has not fitted.
#[derive(Clone)]
pub(super) struct Readings([Option<Reading>; 3]);

pub(super) type Parse = fn(&str, &Notation, &mut String) -> Result<Kind>;

impl Default for Readings {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Some(Reading::default())))
    }
}

impl Readings {
    pub fn note(&mut self, value: Value<'_>, parse: Parse, notations: &Notations) {
        let mut text = String::new();
        for (slot, notation) in self.0.iter_mut().zip(&notations.0) {
            let Some(reading) = slot else { continue };
            if value.kind != Kind::Text {
                reading.profile.note(value);
                continue;
            }
            text.clear();
            match parse(value.text.trim_ascii(), notation, &mut text) {
                Ok(kind) => reading.profile.note(Value::new(kind, &text)),
                Err(Fault::Bad(_)) => *slot = None,
                Err(doubt) => {
                    reading.doubt.get_or_insert_with(|| format!("{}: {doubt}", quoted(value.text)));
                }
            }
        }
    }

    pub fn rule_out(&mut self) {
        self.0 = Default::default();
    }

    pub fn is_ruled_out(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// The values under this choice, if all fit and none is in doubt.
    pub fn under(&self, choice: Choice) -> Option<&ColumnProfile> {
        let reading = self.0[choice as usize].as_ref().filter(|it| it.doubt.is_none())?;
        Some(&reading.profile).filter(|it| !matches!(it.column_type(None), ColumnType::Text { .. }))
    }

    /// The only value of the key under which all values fit, if there is just one.
    pub fn vote(&self) -> Choice {
        match [Choice::First, Choice::Second].map(|it| self.under(it).is_some()) {
            [true, false] => Choice::First,
            [false, true] => Choice::Second,
            _ => Choice::Neither,
        }
    }

    pub fn doubt(&self, choice: Choice) -> Option<&str> {
        self.0[choice as usize].as_ref()?.doubt.as_deref()
    }
}

/// Takes what is surely meant as a number. A code, a phone number or an address stays text.
pub(super) fn number(text: &str, notation: &Notation, out: &mut String) -> Result<Kind> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_code = match unsigned.as_bytes() {
        [b'0', b'0'..=b'9', ..] => true,
        _ if text.contains(['.', ',']) => text.parse::<Ipv4Addr>().is_ok(),
        digits => digits.len() > INTEGER_DIGITS || !digits.iter().all(u8::is_ascii_digit),
    };
    if is_code {
        refuse!("it is a code");
    }
    convert(text.into(), ColumnType::NUMBER, notation, out)
}

pub(super) fn time_or_boolean(text: &str, notation: &Notation, out: &mut String) -> Result<Kind> {
    let mut to = |column| convert(text.into(), column, notation, out);
    if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        return to(ColumnType::Bool);
    }
    let has_clock = |format: &String| ["%H", "%I", "%T", "%R"].iter().any(|it| format.contains(it));
    if !text.contains(':') && !notation.date_formats.iter().any(has_clock) {
        return to(ColumnType::Date);
    }
    to(ColumnType::Timestamp(9)).or_else(|fault| {
        to(if fault.is_bad() { ColumnType::Time(9) } else { ColumnType::Instant(9) })
    })
}
