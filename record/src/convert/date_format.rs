//! Parses a date or time by one of the reader's `date_format`s.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{Datelike, Utc};

use super::time::{ParsedTime, offset};
use super::{DateOrder, Notation};
use crate::{Result, fail};

/// Without `years_from`, two digits stand only for these years before and after the present one. Any
/// later year could be a birth as well as a maturity, and so could one that is 50 years away.
const YEARS_BACK: i32 = 49;
const YEARS_AHEAD: i32 = 1;

/// What the formats that fit the text make of it. They must agree.
pub(super) fn parse_by_formats(text: &str, notation: &Notation) -> Result<Option<ParsedTime>> {
    let mut found: Option<(&String, ParsedTime)> = None;
    for format in &notation.date_formats {
        let Some(mut parsed) = parse_strictly(text, format) else { continue };
        add_century(&mut parsed, notation)?;
        match (&found, complete(parsed)) {
            (None, Some(time)) => found = Some((format, time)),
            (Some((first, earlier)), Some(time)) if *earlier != time => fail!(
                "the formats {first:?} and {format:?} read it differently; \
                 take one out of the reader's date_format"
            ),
            _ => {}
        }
    }
    Ok(found.map(|(_, time)| time))
}

/// The same for a number, which has lost the zeros that its format puts before it.
pub(super) fn number_by_formats(digits: &str, notation: &Notation) -> Result<Option<ParsedTime>> {
    const MOST_ZEROS: usize = 4;
    // `260413` is not in the year 26, and `20111112` not in 1112.
    let has_likely_year = |it: &ParsedTime| it.date.is_some_and(|date| date.year() >= 1500);
    for zeros in (0..=MOST_ZEROS).filter(|_| !notation.date_formats.is_empty()) {
        let parsed = parse_by_formats(&("0".repeat(zeros) + digits), notation)?;
        if let Some(time) = parsed.filter(has_likely_year) {
            return Ok(Some(time));
        }
    }
    Ok(None)
}

/// A format that fits a date whose year has two digits, if one of the usual ones does.
pub(super) fn format_for_short_year(text: &str, order: Option<DateOrder>) -> Option<String> {
    let mut dates = [["%d", "%m", "%y"].as_slice(), &["%m", "%d", "%y"], &["%d", "%y"]];
    if order == Some(DateOrder::Mdy) {
        dates.swap(0, 1);
    }
    let hour = if text.to_ascii_uppercase().ends_with('M') { "%I" } else { "%H" };
    let sort = |it: &char| (it.is_ascii_digit(), it.is_ascii_alphabetic());
    let (letters, clock): (Vec<char>, _) = (text.chars().collect(), [hour, "%M", "%S"]);
    let mut formats = dates.into_iter().filter_map(|date| {
        let mut numbers = date.iter().chain(&clock);
        let parts = letters.chunk_by(|one, next| sort(one) == sort(next)).map(|run| {
            let word: String = run.iter().collect();
            Some(match word.to_ascii_uppercase().as_str() {
                _ if run[0].is_ascii_digit() => numbers.next()?.to_string(),
                "AM" | "PM" => "%p".to_owned(),
                name if name.parse::<chrono::Month>().is_ok() => {
                    if name.len() == 3 { "%b" } else { "%B" }.to_owned()
                }
                _ => word.clone(),
            })
        });
        parts.collect::<Option<String>>()
    });
    let notation = Notation { years_from: Some(2000), ..Notation::default() };
    formats.find(|format| {
        let notation = Notation { date_formats: vec![format.clone()], ..notation.clone() };
        matches!(parse_by_formats(text, &notation), Ok(Some(_)))
    })
}

fn add_century(parsed: &mut Parsed, notation: &Notation) -> Result<()> {
    let in_full = |year: i32| {
        let first = notation.years_from.map_or_else(|| Utc::now().year() - YEARS_BACK, i32::from);
        let full = first + (year - first).rem_euclid(100);
        if notation.years_from.is_none() && full - first > YEARS_BACK + YEARS_AHEAD {
            fail!(
                "its year may be {} or {full}; {}",
                full - 100,
                notation.advice("years_from, such as 1930 for the years 1930 to 2029")
            );
        }
        Ok(i64::from(full))
    };
    if parsed.year().or(parsed.year_div_100()).or(parsed.isoyear()).is_some() {
        return Ok(());
    }
    match (parsed.year_mod_100(), parsed.isoyear_mod_100()) {
        (Some(year), _) => parsed.set_year(in_full(year)?)?,
        (_, Some(year)) => parsed.set_isoyear(in_full(year)?)?,
        _ => {}
    }
    Ok(())
}

fn complete(mut parsed: Parsed) -> Option<ParsedTime> {
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = parsed.hour_mod_12().map(|_| parsed.to_naive_time()).transpose().ok()?;
    Some(ParsedTime { date: Some(parsed.to_naive_date().ok()?), time, offset: parsed.offset() })
}

/// How many digits a number must have. `chrono` would take `26` as a year, and `111` as two numbers.
fn required_digits(number: &Numeric, touches_another: bool) -> Option<usize> {
    use Numeric::*;
    match number {
        Year | IsoYear => Some(4),
        YearMod100 | IsoYearMod100 | YearDiv100 => Some(2),
        Ordinal => touches_another.then_some(3),
        Month | Day | Hour | Hour12 | Minute | Second | IsoWeek => touches_another.then_some(2),
        _ => None,
    }
}

fn parse_strictly(mut rest: &str, format: &str) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    let (mut items, mut follows_number) = (StrftimeItems::new(format).peekable(), false);
    while let Some(item) = items.next() {
        if item == Item::Fixed(Fixed::TimezoneName) {
            // Names such as CST stand for several zones, so only UTC's are read.
            let zone;
            (zone, rest) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
            parsed
                .set_offset(offset(&zone.to_ascii_uppercase())?.into())
                .ok()
                .filter(|()| !zone.is_empty())?;
            continue;
        }
        let after =
            chrono::format::parse_and_remainder(&mut parsed, rest, [&item].into_iter()).ok()?;
        if let Item::Numeric(number, _) = &item {
            let touches_another = follows_number || matches!(items.peek(), Some(Item::Numeric(..)));
            let taken = rest.len() - after.len();
            let is_whole =
                |digits| digits == rest[..taken].trim_start().len() || digits == 2 && taken == 2;
            required_digits(number, touches_another).is_none_or(is_whole).then_some(())?;
        }
        (rest, follows_number) = (after, matches!(item, Item::Numeric(..)));
    }
    rest.is_empty().then_some(parsed)
}
