//! Turns the double in a cell into the decimal, the date or the time that a person means by it.

use std::fmt::Write;

use chrono::{Datelike, Days, NaiveDate};
use rowcall_record::{Kind, Result, fail, is_number, refuse};

use super::LAST_YEAR_OF_MICROSECONDS;
use super::style::{Style, TimeStyle, write_code};

/// A spreadsheet keeps this many digits of what is typed, and shows no more.
const DIGITS: usize = 15;

/// A number with this many digits was calculated, and not typed.
const CALCULATED_DIGITS: usize = 12;

/// A calculated number that agrees with what its format shows up to this decimal is taken as
/// shown, if that has no more decimals than money has.
const RESIDUE_DECIMALS: usize = 7;
const MONEY_DECIMALS: usize = 4;

const DAY_MICROS: u64 = 86_400_000_000;

/// The day that the system of 1900 has for 29 February 1900, which never was.
const FALSE_LEAP_DAY: u64 = 60;

#[derive(Clone, Copy)]
pub(super) struct NumberReader {
    pub counts_from_1904: bool,
    /// Whether a number of more than 15 digits is taken at its word.
    pub exact_exponents: bool,
}

impl NumberReader {
    /// Appends the value of a cell that stores this number. After a fault, nothing is appended.
    #[inline]
    pub fn write(self, stored: &str, style: &Style, out: &mut String) -> Result<Kind> {
        match style {
            Style::Number(decimals) => self.decimal(stored, *decimals, out).map(|()| Kind::Number),
            Style::Time(style) => self.time(stored, *style, out),
            Style::Code(signs) => {
                let mut digits = String::new();
                self.decimal(stored, None, &mut digits)?;
                if digits.contains(['-', '.']) {
                    out.push_str(&digits);
                    return Ok(Kind::Number);
                }
                write_code(signs, &digits, out);
                Ok(Kind::Text)
            }
        }
    }

    #[inline]
    fn decimal(self, stored: &str, shown: Option<usize>, out: &mut String) -> Result<()> {
        let start = out.len();
        let is_plain = is_number(stored) && !stored.contains(['e', 'E']);
        if is_plain && stored.len() < CALCULATED_DIGITS {
            out.push_str(without_zeros(stored));
        } else {
            let number = double(stored)?;
            match number.abs() < 10_f64.powi(DIGITS as i32) {
                true => out.push_str(&without_noise(number, shown)),
                false if !self.exact_exponents => fail!(
                    "a spreadsheet keeps only {DIGITS} digits of a number, so this one may have \
                     lost its last; have it entered as text or, if such numbers are exact, give \
                     the reader exact_exponents = true"
                ),
                false if is_plain => out.push_str(without_zeros(stored)),
                false => out.push_str(&number.to_string()),
            }
        }
        let (has, wanted) = (decimals(&out[start..]), shown.unwrap_or(0));
        out.extend((has == 0 && wanted > 0).then_some('.'));
        out.extend((has..wanted).map(|_| '0'));
        Ok(())
    }

    /// What the format hides, such as the time of day behind a date, is kept.
    fn time(self, stored: &str, style: TimeStyle, out: &mut String) -> Result<Kind> {
        let number = double(stored)?;
        let (day, micros) = self.split(number.abs(), stored, style.has_fraction);
        let is_clock_alone = !style.has_date && day <= FALSE_LEAP_DAY;
        if style.is_duration || is_clock_alone && (day > 0 || number < 0.0) {
            out.extend((number < 0.0).then_some('-'));
            write_clock(day.saturating_mul(DAY_MICROS).saturating_add(micros), out);
            return Ok(Kind::Text);
        }
        let is_dayless = day == 0 && !self.counts_from_1904 && (style.has_clock || micros > 0);
        if number >= 0.0 && (is_clock_alone || is_dayless) {
            write_clock(micros, out);
            return Ok(Kind::Time);
        }
        let Some(date) = self.date(day).filter(|_| number >= 0.0) else {
            refuse!("it has the format of a date, and there is no such day");
        };
        let _ = write!(out, "{date}");
        if !style.has_clock && micros == 0 {
            return Ok(Kind::Date);
        }
        out.push(if style.is_utc { 'T' } else { ' ' });
        write_clock(micros, out);
        out.extend(style.is_utc.then_some('Z'));
        Ok(if style.is_utc { Kind::Instant } else { Kind::Timestamp })
    }

    /// The day and the microsecond in it. A spreadsheet counts milliseconds, so anything finer is
    /// noise, unless the format shows decimals and no rounding of the stored digits explains it.
    fn split(self, number: f64, stored: &str, has_fraction: bool) -> (u64, u64) {
        let day = number as u64;
        let rounded =
            |unit: u64| (number.fract() * (DAY_MICROS / unit) as f64).round() as u64 * unit;
        let mut micros = rounded(1000);
        if has_fraction && self.date(day).is_none_or(|it| it.year() <= LAST_YEAR_OF_MICROSECONDS) {
            let mantissa = stored.split(['e', 'E']).next().unwrap_or_default();
            let digits = significant_digits(mantissa).clamp(DIGITS, 17) - 1;
            let whole_millis = day as f64 + micros as f64 / DAY_MICROS as f64;
            if format!("{whole_millis:.digits$e}").parse() != Ok(number) {
                micros = rounded(1);
            }
        }
        (day.saturating_add(micros / DAY_MICROS), micros % DAY_MICROS)
    }

    fn date(self, day: u64) -> Option<NaiveDate> {
        let day_zero = match day {
            _ if self.counts_from_1904 => NaiveDate::from_ymd_opt(1904, 1, 1),
            0 | FALSE_LEAP_DAY => None,
            1..FALSE_LEAP_DAY => NaiveDate::from_ymd_opt(1899, 12, 31),
            _ => NaiveDate::from_ymd_opt(1899, 12, 30),
        };
        day_zero?.checked_add_days(Days::new(day)).filter(|it| it.year() <= 9999)
    }
}

fn double(stored: &str) -> Result<f64> {
    match stored.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => refuse!("the cell is stored as a number, and is none"),
    }
}

/// Takes off the zeros at the end of a plain number's decimals, and the sign of a zero.
#[inline]
fn without_zeros(plain: &str) -> &str {
    let short = match plain.ends_with('0') && plain.contains('.') {
        true => plain.trim_end_matches('0').trim_end_matches('.'),
        false => plain,
    };
    if short == "-0" { "0" } else { short }
}

#[inline]
fn decimals(plain: &str) -> usize {
    plain.bytes().rev().position(|it| it == b'.').unwrap_or(0)
}

fn significant_digits(plain: &str) -> usize {
    plain.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// Rounds away what binary fractions have added, as in 0.30000000000000004, but never a cent.
fn without_noise(number: f64, shown: Option<usize>) -> String {
    let rounded = |decimals: usize| without_zeros(&format!("{number:.decimals$}")).to_owned();
    let mut plain = without_zeros(&number.to_string()).to_owned();
    let (excess, has) = (significant_digits(&plain).saturating_sub(DIGITS), decimals(&plain));
    let kept = has.saturating_sub(excess).max(shown.unwrap_or(0)).max(2);
    if kept < has {
        plain = rounded(kept);
    }
    // A difference has the noise of its larger terms: 1234.56 - 1234.55 is 0.00999999999999091.
    match shown.filter(|it| *it <= MONEY_DECIMALS && *it < decimals(&plain)) {
        Some(shown) if significant_digits(&plain) >= CALCULATED_DIGITS => {
            Some(rounded(RESIDUE_DECIMALS)).filter(|it| decimals(it) <= shown).unwrap_or(plain)
        }
        _ => plain,
    }
}

fn write_clock(micros: u64, out: &mut String) {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let _ = write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction > 0 {
        out.push_str(format!(".{fraction:06}").trim_end_matches('0'));
    }
}
