//! Reading schedules, triggers and calendars.

use std::collections::BTreeSet;

use rowcall_common::Text;
use rowcall_common::definitions::{DayRow, RowKey, ScheduleRow, TriggerRow};
use rowcall_common::text::quoted;
use toml::de::{DeTable, DeValue};

use super::{MapFileReader, keys};
use crate::map_file::Origin;
use crate::map_file::calendars::{CalendarFile, DAY_LISTS, WEEKEND, weekday};
use crate::map_file::columns::{self, SCHEDULE, TRIGGER, Value, ValueType};

impl MapFileReader<'_> {
    pub fn schedule(&mut self, scheduleid: Text, table: &DeTable, origin: &Origin) {
        self.refuse_other_keys(origin, table, &keys(SCHEDULE).collect::<Vec<_>>());
        if let Some(missing) = ["map", "cron"].iter().find(|key| !table.contains_key(**key)) {
            self.faults.push(origin.fault(&format!("it needs a '{missing}'")));
        } else if self.define(RowKey::Schedule { scheduleid: scheduleid.clone() }, origin) {
            let row = ScheduleRow { scheduleid, ..self.row(origin, table, SCHEDULE) };
            self.files.definitions.schedules.push(row);
        }
    }

    pub fn trigger(&mut self, triggerid: Text, table: &DeTable, origin: &Origin) {
        self.refuse_other_keys(origin, table, &keys(TRIGGER).collect::<Vec<_>>());
        if let Some(missing) = ["map", "watch"].iter().find(|key| !table.contains_key(**key)) {
            self.faults.push(origin.fault(&format!("it needs a '{missing}'")));
        } else if self.define(RowKey::Trigger { triggerid: triggerid.clone() }, origin) {
            let row = TriggerRow { triggerid, ..self.row(origin, table, TRIGGER) };
            self.files.definitions.triggers.push(row);
        }
    }

    pub fn calendar(&mut self, calendar: Text, table: &DeTable, origin: &Origin) {
        if !self.define(RowKey::Calendar { calendar: calendar.clone() }, origin) {
            return;
        }
        let known = ["rest_days", "holidays", "working_days", "file", "encoding", "date_format"];
        self.refuse_other_keys(origin, table, &known);
        let rest_days = self
            .cell(origin, table, "rest_days", ValueType::Ids)
            .unwrap_or(WEEKEND.join(",").into());
        let mut resting = BTreeSet::new();
        for name in columns::ids(&rest_days) {
            match weekday(name) {
                Some(day) => drop(resting.insert(day)),
                None => self.faults.push(
                    origin
                        .fault(&format!("rest_days: {} is no weekday, such as sat", quoted(name))),
                ),
            }
        }
        let blank = |working: &str| DayRow {
            calendar: calendar.clone(),
            working: working.into(),
            ..DayRow::default()
        };
        let working = WEEKEND.iter().filter(|day| !resting.contains(**day)).map(|day| (*day, "1"));
        for (day, working) in resting.iter().map(|day| (*day, "0")).chain(working) {
            let row = DayRow { day: day.into(), ..blank(working) };
            self.faults.extend(self.files.add_day(row, &origin.file, origin.line).err());
        }
        for (key, working) in DAY_LISTS {
            table.get(key).into_iter().for_each(|days| self.days(days, &blank(working), origin));
        }
        let [file, encoding, date_format] = ["file", "encoding", "date_format"]
            .map(|key| self.cell(origin, table, key, ValueType::Text));
        if let Some(file) = file {
            let path = self.document.file.with_file_name("").join(&*file);
            let calendar = Some(calendar);
            self.files.calendar_files.push(CalendarFile { path, calendar, encoding, date_format });
        }
    }

    /// Reads a list of dates, or a table from dates to their descriptions.
    fn days(&mut self, days: &Value, blank: &DayRow, owner: &Origin) {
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
            match day.and_then(|day| Ok((day.trim().into(), description?.into()))) {
                Ok((day, description)) => {
                    let row = DayRow { day, description, ..blank.clone() };
                    let line = self.origin(at, String::new()).line;
                    self.faults.extend(self.files.add_day(row, &document.file, line).err());
                }
                Err(cause) => self.fault(owner, at, &cause),
            }
        }
    }
}
