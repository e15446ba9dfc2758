//! Which days are working days.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate, Weekday, WeekdaySet};
use rowcall_common::Text;
use rowcall_common::definitions::{DayRow, Fault, RowKey};
use rowcall_common::text::{did_you_mean, quoted};
use rustc_hash::FxHashMap;

use crate::columns;

/// A search for a working day gives up after this many days.
const MAX_DAYS_OFF: usize = 3660;

/// In the default calendar, every day is a working day.
#[derive(Debug, Default)]
pub struct Calendar {
    rest_days: WeekdaySet,
    /// Whether each date that it lists is a working day.
    dates: FxHashMap<NaiveDate, bool>,
}

impl Calendar {
    fn new(rows: &[&DayRow], faults: &mut Vec<Fault>) -> Self {
        let mut dates = FxHashMap::default();
        let (mut resting, mut working) = (WeekdaySet::EMPTY, WeekdaySet::EMPTY);
        for row in rows {
            let mut add = || {
                let works = columns::integer("working", &row.working, 0..=1)? == Some(1);
                let contradicts = match row.day.trim().parse::<Weekday>() {
                    Ok(weekday) => {
                        if works { &mut working } else { &mut resting }.insert(weekday);
                        working.contains(weekday) && resting.contains(weekday)
                    }
                    Err(_) => dates.insert(parse_date(&row.day)?, works) == Some(!works),
                };
                if contradicts {
                    Err("another row says the opposite of this day".to_owned())
                } else {
                    Ok(())
                }
            };
            if let Err(cause) = add() {
                faults.push(Fault {
                    row: RowKey::Day { calendar: row.calendar.clone(), day: row.day.clone() },
                    cause,
                });
            }
        }
        let weekend = WeekdaySet::from_array([Weekday::Sat, Weekday::Sun]);
        Self {
            rest_days: if resting.is_empty() { weekend.difference(working) } else { resting },
            dates,
        }
    }

    pub fn is_working(&self, day: NaiveDate) -> bool {
        self.dates.get(&day).copied().unwrap_or(!self.rest_days.contains(day.weekday()))
    }

    /// The days after this one, or before it.
    fn beyond(day: NaiveDate, forwards: bool) -> impl Iterator<Item = NaiveDate> {
        let step = move |day: &NaiveDate| if forwards { day.succ_opt() } else { day.pred_opt() };
        std::iter::successors(step(&day), step).take(MAX_DAYS_OFF)
    }

    /// The days off that follow this day, or that precede it.
    pub fn rest_beside(&self, day: NaiveDate, forwards: bool) -> impl Iterator<Item = NaiveDate> {
        Self::beyond(day, forwards).take_while(|day| !self.is_working(*day))
    }

    /// The next working day, or the one before.
    pub fn working_beside(&self, day: NaiveDate, forwards: bool) -> Option<NaiveDate> {
        Self::beyond(day, forwards).find(|day| self.is_working(*day))
    }

    /// Whether the day is the last working day of its month, or the first.
    pub fn is_at_edge(&self, day: NaiveDate, last: bool) -> bool {
        let mut rest_of_month = Self::beyond(day, last).take_while(|it| it.month() == day.month());
        self.is_working(day) && !rest_of_month.any(|it| self.is_working(it))
    }

    /// The latest year of which it lists any date.
    pub fn last_year(&self) -> Option<i32> {
        self.dates.keys().map(Datelike::year).max()
    }
}

/// Parses a date with the year first, in any of the forms that databases print.
pub fn parse_date(value: &str) -> Result<NaiveDate, String> {
    columns::date("day", value).ok().flatten().ok_or_else(|| {
        format!(
            "day is {}; write a date such as 2030-01-31, or a weekday such as FRI",
            quoted(value)
        )
    })
}

/// All calendars by name. A calendar with an invalid row is that row's error.
#[derive(Default)]
pub struct Calendars(BTreeMap<Text, Result<Arc<Calendar>, String>>);

impl Calendars {
    pub fn new(days: &[DayRow], faults: &mut Vec<Fault>) -> Self {
        let mut by_name = BTreeMap::<Text, Vec<_>>::new();
        days.iter()
            .for_each(|row| by_name.entry(row.calendar.trim().into()).or_default().push(row));
        let validate = |(name, rows): (Text, Vec<_>)| {
            let before = faults.len();
            let calendar = Arc::new(Calendar::new(&rows, faults));
            (name, faults.get(before).map_or(Ok(calendar), |fault| Err(fault.to_string())))
        };
        Self(by_name.into_iter().map(validate).collect())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Calendar>, String> {
        match name.trim() {
            "" => Ok(Arc::default()),
            name => self.0.get(name).cloned().unwrap_or_else(|| {
                let help = match did_you_mean(name, self.0.keys()) {
                    none if none.is_empty() => {
                        "; define it as [calendars.NAME], or in bt_calendars".to_owned()
                    }
                    suggestion => suggestion,
                };
                Err(format!("there is no calendar {}{help}", quoted(name)))
            }),
        }
    }
}
