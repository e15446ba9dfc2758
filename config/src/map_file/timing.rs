//! Schedules and calendars, from TOML to rows and back.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::path::{Path, PathBuf};

use rowcall_common::Text;
use rowcall_common::definitions::{DayRow, RowKey, ScheduleRow};
use rowcall_common::text::quoted;
use toml::de::{DeTable, DeValue};
use toml_writer::ToTomlKey;

use super::columns::{self, Form, SCHEDULE, Value, pairs, string};
use super::read::{Reader, keys};
use super::write::Groups;
use super::{MapFiles, Place};
use crate::FileError;

/// The top-level tables of a map file.
pub const MAP_FILE_KEYS: &[&str] = &["maps", "schedules", "calendars"];

const WEEKDAYS: [&str; 7] =
    ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];
const WEEKEND: [&str; 2] = ["SAT", "SUN"];

/// The keys that list days, and what `working` is for them.
const LISTS: [(&str, &str); 2] = [("holidays", "0"), ("working_days", "1")];

/// A CSV file of days.
#[derive(Clone, Debug)]
pub struct CalendarFile {
    pub path: PathBuf,
    /// Without one, the file's own column says which, or else its name.
    pub calendar: Option<Text>,
    pub encoding: Option<Text>,
    pub date_format: Option<Text>,
}

/// The three letters of the weekday that the text names.
fn weekday(text: &str) -> Option<&'static str> {
    let text = text.trim().to_ascii_uppercase();
    WEEKDAYS.iter().find(|name| text.len() >= 3 && name.starts_with(&text)).map(|name| &name[..3])
}

impl MapFiles {
    /// Adds a day from this line of a file. The same day may come twice, if it says the same.
    pub fn add_day(&mut self, row: DayRow, file: &Path, line: usize) -> Result<(), FileError> {
        let subject = format!("calendar {}", quoted(&row.calendar));
        let place = Place { file: file.to_owned(), line, subject };
        let key = RowKey::Day { calendar: row.calendar.clone(), day: row.day.clone() };
        let Some(Place { file, line, .. }) = self.places.get(&key) else {
            self.places.insert(key, place);
            self.definitions.days.push(row);
            return Ok(());
        };
        let mut earlier = self
            .definitions
            .days
            .iter()
            .rev()
            .filter(|it| (&it.calendar, &it.day) == (&row.calendar, &row.day));
        if earlier.next().is_some_and(|it| it.working == row.working) {
            return Ok(());
        }
        Err(place.fault(&format!("{}:{line} says the opposite of {}", file.display(), row.day)))
    }
}

impl Reader<'_> {
    /// Returns whether the file has any schedule or calendar.
    pub fn timing(&mut self, whole: &Place, root: &DeTable) -> bool {
        let mut has_any = false;
        for noun in ["schedule", "calendar"] {
            let form = format!("[{noun}s.NAME]");
            let all =
                root.get(format!("{noun}s").as_str()).and_then(|it| self.table(whole, it, &form));
            for (id, value) in all.into_iter().flatten() {
                has_any = true;
                let place = self.place(id.span(), format!("{noun} {}", quoted(id.get_ref())));
                match (columns::check_id(id.get_ref()), self.table(&place, value, &form)) {
                    (Ok(id), Some(table)) if noun == "schedule" => self.schedule(id, table, &place),
                    (Ok(id), Some(table)) => self.calendar(id, table, &place),
                    (Err(cause), _) => self.faults.push(place.fault(&cause)),
                    (_, None) => {}
                }
            }
        }
        has_any
    }

    fn schedule(&mut self, scheduleid: Text, table: &DeTable, place: &Place) {
        self.refuse_other_keys(place, table, &keys(SCHEDULE).collect::<Vec<_>>());
        if let Some(missing) = ["map", "cron"].iter().find(|key| !table.contains_key(**key)) {
            self.faults.push(place.fault(&format!("it needs a '{missing}'")));
        } else if self.claim(RowKey::Schedule { scheduleid: scheduleid.clone() }, place) {
            let row = ScheduleRow { scheduleid, ..self.row(place, table, SCHEDULE) };
            self.files.definitions.schedules.push(row);
        }
    }

    fn calendar(&mut self, calendar: Text, table: &DeTable, place: &Place) {
        if !self.claim(RowKey::Calendar { calendar: calendar.clone() }, place) {
            return;
        }
        let known = ["rest_days", "holidays", "working_days", "file", "encoding", "date_format"];
        self.refuse_other_keys(place, table, &known);
        let rest_days =
            self.cell(place, table, "rest_days", Form::Ids).unwrap_or(WEEKEND.join(",").into());
        let mut resting = BTreeSet::new();
        for name in columns::ids(&rest_days) {
            match weekday(name) {
                Some(day) => drop(resting.insert(day)),
                None => self.faults.push(
                    place.fault(&format!("rest_days: {} is no weekday, such as sat", quoted(name))),
                ),
            }
        }
        let working = WEEKEND.iter().filter(|day| !resting.contains(**day)).map(|day| (*day, "1"));
        for (day, working) in resting.iter().map(|day| (*day, "0")).chain(working) {
            let row = DayRow {
                calendar: calendar.clone(),
                day: day.into(),
                working: working.into(),
                description: Text::default(),
            };
            self.faults.extend(self.files.add_day(row, &place.file, place.line).err());
        }
        for (key, working) in LISTS {
            let blank =
                DayRow { calendar: calendar.clone(), working: working.into(), ..DayRow::default() };
            table.get(key).into_iter().for_each(|days| self.days(days, &blank, place));
        }
        let [file, encoding, date_format] =
            ["file", "encoding", "date_format"].map(|key| self.cell(place, table, key, Form::Text));
        if let Some(file) = file {
            let path = self.document.file.with_file_name("").join(&*file);
            self.files.calendar_files.push(CalendarFile {
                path,
                calendar: Some(calendar),
                encoding,
                date_format,
            });
        }
    }

    /// A list of dates, or a table of dates and what they are.
    fn days(&mut self, days: &Value, blank: &DayRow, owner: &Place) {
        let document = self.document;
        let text = |value| columns::scalar(value, &document.text);
        let entries: Vec<_> = match days.get_ref() {
            DeValue::Table(table) => table
                .iter()
                .map(|(day, it)| (day.span(), Ok(day.get_ref().as_ref()), text(it)))
                .collect(),
            DeValue::Array(list) => {
                list.iter().map(|day| (day.span(), text(day), Ok(""))).collect()
            }
            _ => vec![(days.span(), text(days), Ok(""))],
        };
        for (at, day, description) in entries {
            match day.and_then(|day| {
                Ok(DayRow {
                    day: day.trim().into(),
                    description: description?.into(),
                    ..blank.clone()
                })
            }) {
                Ok(row) => {
                    let line = self.place(at, String::new()).line;
                    self.faults.extend(self.files.add_day(row, &document.file, line).err());
                }
                Err(cause) => self.fault(owner, at, &cause),
            }
        }
    }
}

/// The rows of `bt_calendars` once `given` has been applied. A calendar from TOML, which always has
/// its weekend, replaces the stored one. A bare list replaces only the time from its first to its last.
pub(super) fn replace_days(stored: &[DayRow], given: &[DayRow]) -> Vec<DayRow> {
    // Year, month and day, which are none for a weekday.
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

/// The schedules of a map, and their calendars.
pub(super) fn export(schedules: &[&ScheduleRow], days: &Groups<'_, DayRow>, text: &mut String) {
    let mut calendars = BTreeSet::new();
    for &row in schedules {
        let enabled = if row.enabled.trim() == "1" { Text::default() } else { row.enabled.clone() };
        let settings = pairs(SCHEDULE, &ScheduleRow { enabled, ..row.clone() }).join("\n");
        let _ =
            writeln!(text, "\n[schedules.{}]\n{settings}", row.scheduleid.as_str().to_toml_key());
        calendars.insert(row.calendar.trim());
    }
    for calendar in calendars {
        let rows = days.get(calendar).iter().copied();
        let (weekdays, dates): (Vec<_>, Vec<_>) = rows.partition(|row| weekday(&row.day).is_some());
        if weekdays.is_empty() && dates.is_empty() {
            continue;
        }
        let works = |row: &DayRow| row.working.trim() == "1";
        let named = |working| {
            weekdays
                .iter()
                .filter(move |row| works(row) == working)
                .filter_map(|row| weekday(&row.day))
        };
        let mut resting: Vec<_> = named(false).collect();
        if resting.is_empty() {
            resting.extend(WEEKEND.iter().filter(|day| !named(true).any(|it| it == **day)));
        }
        let resting: Vec<_> = resting.iter().map(|day| string(&day.to_lowercase())).collect();
        let table = format!("calendars.{}", calendar.to_toml_key());
        let _ = writeln!(text, "\n[{table}]\nrest_days = [{}]", resting.join(", "));
        for (key, working) in LISTS {
            let mut listed = dates.iter().filter(|row| works(row) == (working == "1")).peekable();
            if listed.peek().is_some() {
                let _ = writeln!(text, "\n[{table}.{key}]");
            }
            for row in listed {
                let _ = writeln!(
                    text,
                    "{} = {}",
                    row.day.as_str().to_toml_key(),
                    string(&row.description)
                );
            }
        }
    }
}
