//! Calendars: what reading and writing them share, and how one replaces the stored days.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use rowcall_common::Text;
use rowcall_common::definitions::DayRow;

const WEEKDAYS: [&str; 7] =
    ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];
pub(super) const WEEKEND: [&str; 2] = ["SAT", "SUN"];

/// The keys that list days, each with the value of the column `working` for its days.
pub(super) const DAY_LISTS: [(&str, &str); 2] = [("holidays", "0"), ("working_days", "1")];

/// A CSV file of days.
#[derive(Clone, Debug)]
pub struct CalendarFile {
    pub path: PathBuf,
    /// The default is the file's `calendar` column, or else the file's name.
    pub calendar: Option<Text>,
    pub encoding: Option<Text>,
    pub date_format: Option<Text>,
}

/// The three letters of the weekday that the text names.
pub(super) fn weekday(text: &str) -> Option<&'static str> {
    let text = text.trim().to_ascii_uppercase();
    WEEKDAYS.iter().find(|name| text.len() >= 3 && name.starts_with(&text)).map(|name| &name[..3])
}

/// The rows of `bt_calendars` once `given` has been applied. A calendar from TOML, which always has
/// rows for weekdays, replaces the stored one. A list of dates replaces only its own period.
pub(super) fn replace_days(stored: &[DayRow], given: &[DayRow]) -> Vec<DayRow> {
    // Year, month and day. The list is empty for a weekday.
    let numbers = |row: &DayRow| {
        let mut day = row.day.trim().to_owned();
        if day.len() == 8 && day.bytes().all(|it| it.is_ascii_digit()) {
            day = format!("{}-{}-{}", &day[..4], &day[4..6], &day[6..]);
        }
        day.split(|it: char| !it.is_ascii_digit())
            .flat_map(str::parse)
            .take(3)
            .collect::<Vec<u32>>()
    };
    let mut spans = HashMap::<&str, BTreeSet<_>>::new();
    given.iter().for_each(|row| _ = spans.entry(&row.calendar).or_default().insert(numbers(row)));
    let stays = |row: &&DayRow| {
        let span = spans.get(row.calendar.trim()).and_then(|days| days.first().zip(days.last()));
        span.is_none_or(|(first, last)| {
            !first.is_empty() && !(first..=last).contains(&&numbers(row))
        })
    };
    stored.iter().filter(stays).chain(given).cloned().collect()
}
