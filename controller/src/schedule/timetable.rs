//! When a schedule fires: at the times of its cron line, in its zone, on the days that its calendar
//! and dayrule allow.

use std::sync::Arc;

use chrono::{Datelike, Days, NaiveDate, NaiveTime, Timelike};
use croner::CronPattern;
use croner::parser::{CronParser, Year};
use rowcall_common::firing::DayRule;
use rowcall_common::text::quoted;
use rowcall_common::{Timestamp, Zone, cron};

use super::calendar::Calendar;

const DAY: i64 = 86_400;

/// 29 February falls on a given weekday within this time.
const HORIZON: i64 = 41 * 366 * DAY;

/// People count a firing before this second of the day to the night before.
const MORNING: i64 = 6 * 3600;

const CRON_CHARS: usize = 1000;

pub struct Timetable {
    cron: CronPattern,
    /// An interval such as `*/15 * * * *` runs on through a change of the clocks. Any other line
    /// names times of day, each of which fires once.
    is_interval: bool,
    pub zone: Zone,
    pub calendar: Arc<Calendar>,
    dayrule: DayRule,
    days: BusinessDays,
}

/// The business dates that a schedule has, and when each begins.
#[derive(Clone, Copy, Default)]
pub(super) struct BusinessDays {
    /// A firing before this time of day has the business date before.
    pub starts: NaiveTime,
    pub from: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

/// An instant at which a schedule fires, and its business date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Firing {
    pub instant: Timestamp,
    pub day: NaiveDate,
    /// Whether it fires a little late, because a firing of an earlier date has its instant.
    pub is_displaced: bool,
}

pub(super) fn parse_cron(line: &str) -> Result<CronPattern, String> {
    let example = "write minute, hour, day, month and weekday, as in \"0 22 * * MON-FRI\", perhaps after seconds";
    let fields = line.split_whitespace().count();
    if line.len() > CRON_CHARS || !(matches!(fields, 5 | 6) || (fields == 1 && line.contains('@')))
    {
        return Err(format!("cron is {}; {example}", quoted(line)));
    }
    if cron::has_ambiguous_weekday(line) {
        return Err(format!(
            "cron is {}: beside ?, # or L a weekday's number is ambiguous, since Sunday is 1 in \
             Quartz and 0 in cron; write names, such as MON-FRI, FRI#3 or FRIL",
            quoted(line)
        ));
    }
    let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
    let parser = parser.dom_and_dow(cron::has_stepped_star(line)).build();
    let names =
        [("second", 60), ("minute", 60), ("hour", 24), ("day", 31), ("month", 12), ("weekday", 7)];
    let named = line.split_whitespace().rev().zip(names.iter().rev());
    for (index, (field, (name, size))) in named.enumerate().filter(|_| fields > 1) {
        let mut alone = ["*"; 6];
        alone[5 - index] = field;
        let mut steps = field.split(',').filter_map(|it| it.split_once('/')?.1.parse::<u32>().ok());
        if parser.parse(&alone.join(" ")).is_err() || steps.any(|step| step > *size) {
            let rule = "a range runs upwards, and a step cannot be longer than the field";
            let (line, field) = (quoted(line), quoted(field));
            return Err(format!("cron is {line}: its {name} cannot be {field}; {rule}"));
        }
    }
    let cron = parser.parse(line).map_err(|_| format!("cron is {}; {example}", quoted(line)))?;
    Ok(cron.pattern)
}

fn date_of(local: i64) -> Option<NaiveDate> {
    Some(chrono::DateTime::from_timestamp(local, 0)?.date_naive())
}

impl Timetable {
    pub(super) fn new(
        line: &str,
        cron: CronPattern,
        zone: Zone,
        calendar: Arc<Calendar>,
        dayrule: DayRule,
        days: BusinessDays,
    ) -> Self {
        let has_star =
            line.split_whitespace().rev().skip(3).take(2).any(|field| field.starts_with('*'));
        let is_interval = has_star || (0..24).all(|hour| matches!(cron.hour_match(hour), Ok(true)));
        Self { cron, is_interval, zone, calendar, dayrule, days }
    }

    /// The second of the day at which a business date begins.
    fn day_start(&self) -> i64 {
        self.days.starts.num_seconds_from_midnight().into()
    }

    /// The business date of a local time, given in seconds since 1970.
    fn day_of(&self, local: i64) -> Option<NaiveDate> {
        date_of(local - self.day_start())
    }

    /// The business date that this instant lies in.
    pub fn day_at(&self, time: Timestamp) -> NaiveDate {
        (self.zone.local(time) - (self.days.starts - NaiveTime::MIN)).date()
    }

    pub fn has_last_day(&self) -> bool {
        self.days.until.is_some()
    }

    pub(super) fn fires_at_night(&self) -> bool {
        self.time_from(0).is_some_and(|second| second < MORNING)
    }

    /// The two parts of a day on the clock, each with how many days its business date lies back.
    fn parts_of_day(&self) -> [(std::ops::Range<i64>, u64); 2] {
        [(0..self.day_start(), 1), (self.day_start()..DAY, 0)]
    }

    /// For each part of the day in which the cron line has a time: how many days it lies back.
    fn lags(&self) -> impl Iterator<Item = u64> {
        let has_time = |part: &std::ops::Range<i64>| {
            self.time_from(part.start).is_some_and(|it| it < part.end)
        };
        self.parts_of_day().into_iter().filter(move |it| has_time(&it.0)).map(|it| it.1)
    }

    /// Whether the cron line has a time on this business date.
    fn is_named(&self, day: NaiveDate) -> bool {
        self.lags().any(|lag| self.is_in_cron(day + Days::new(lag)))
    }

    fn is_in_cron(&self, day: NaiveDate) -> bool {
        use croner::Weekday::{Friday, Monday, Saturday, Sunday, Thursday, Tuesday, Wednesday};
        let weekday = [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
            [day.weekday() as usize];
        matches!(self.cron.month_match(day.month()), Ok(true))
            && matches!(self.cron.day_match(day.year(), day.month(), day.day(), weekday), Ok(true))
    }

    /// Whether it fires for a business date, at those times that are `lag` days later on the clock.
    fn fires_on(&self, day: NaiveDate, lag: u64) -> bool {
        let (calendar, BusinessDays { from, until, .. }) = (&self.calendar, self.days);
        let is_named = |day| self.is_in_cron(day + Days::new(lag));
        (from.unwrap_or(day)..=until.unwrap_or(day)).contains(&day)
            && calendar.is_working(day)
            && match self.dayrule {
                DayRule::Working => is_named(day),
                DayRule::Next => is_named(day) || calendar.rest_beside(day, false).any(is_named),
                DayRule::Previous => is_named(day) || calendar.rest_beside(day, true).any(is_named),
                DayRule::FirstWorking | DayRule::LastWorking => {
                    calendar.is_at_edge(day, self.dayrule == DayRule::LastWorking)
                        && (1..=31).filter_map(|number| day.with_day(number)).any(is_named)
                }
            }
    }

    /// The last day that this day's firings cover. The dayrule may have moved them from there.
    pub fn stands_for(&self, day: NaiveDate) -> NaiveDate {
        match self.dayrule {
            DayRule::Previous if !self.is_named(day) => {
                self.calendar.rest_beside(day, true).find(|it| self.is_named(*it))
            }
            DayRule::FirstWorking | DayRule::LastWorking => {
                (28..=31).rev().find_map(|number| day.with_day(number))
            }
            _ => None,
        }
        .unwrap_or(day)
    }

    /// Whether an event of the business date `ran`, fired before an edit, did the work of `day`.
    pub fn is_same_work(&self, ran: NaiveDate, day: NaiveDate) -> bool {
        let mut between = ran.min(day).iter_days().take_while(|it| *it <= ran.max(day));
        match self.dayrule {
            DayRule::Working => ran == day,
            DayRule::Next | DayRule::Previous => {
                (ran - day).num_days().abs() <= 14
                    && between.all(|it| it == day || !self.lags().any(|lag| self.fires_on(it, lag)))
            }
            DayRule::FirstWorking | DayRule::LastWorking => ran.with_day(1) == day.with_day(1),
        }
    }

    /// The first firing of each day, from after this time.
    pub fn firsts_of_days(&self, after: Timestamp) -> impl Iterator<Item = Firing> {
        std::iter::successors(self.first_after(after), |last| {
            self.starting_on(last.day.succ_opt()?).next()
        })
    }

    pub fn is_first_of_its_day(&self, firing: Firing) -> bool {
        self.starting_on(firing.day).next() == Some(firing)
    }

    /// The firings from this business date on. Where the clocks skip the hour before midnight, a
    /// firing of the day before has its instant in this day.
    pub fn starting_on(&self, day: NaiveDate) -> impl Iterator<Item = Firing> {
        self.starting_at(self.start_of(day)).skip_while(move |it| it.day < day)
    }

    /// The first moment of the business date.
    pub fn start_of(&self, day: NaiveDate) -> Timestamp {
        self.zone.instant(day.and_time(self.days.starts))
    }

    /// The firing at exactly this instant.
    pub fn firing_at(&self, instant: Timestamp) -> Option<Firing> {
        self.starting_at(instant).next().filter(|it| it.instant == instant)
    }

    /// The first of the cron line's times of day that is not before this second of the day.
    fn time_from(&self, second: i64) -> Option<i64> {
        let (cron, second) = (&self.cron, second as u32);
        let hours = (second / 3600..24).filter(|hour| matches!(cron.hour_match(*hour), Ok(true)));
        let minutes = hours.flat_map(|hour| (hour * 60).max(second / 60)..(hour + 1) * 60);
        let minutes = minutes.filter(|minute| matches!(cron.minute_match(minute % 60), Ok(true)));
        let mut seconds = minutes.flat_map(|minute| (minute * 60).max(second)..(minute + 1) * 60);
        seconds.find(|second| matches!(cron.second_match(second % 60), Ok(true))).map(i64::from)
    }

    /// The first time at which it fires in this range of local times, given in seconds since 1970.
    fn first_among(&self, range: std::ops::Range<i64>) -> Option<i64> {
        let days =
            (range.start.div_euclid(DAY)..).map(|day| day * DAY).take_while(|it| *it < range.end);
        let parts = days.flat_map(|midnight| self.parts_of_day().map(|it| (midnight, it)));
        let first_in = |(midnight, (part, lag)): (i64, (std::ops::Range<i64>, u64))| {
            let from = part.start.max(range.start - midnight);
            let fires = from < part.end && self.fires_on(self.day_of(midnight + from)?, lag);
            Some(midnight + fires.then(|| self.time_from(from))?.filter(|it| *it < part.end)?)
        };
        parts.filter_map(first_in).next().filter(|local| *local < range.end)
    }

    pub fn first_after(&self, time: Timestamp) -> Option<Firing> {
        let firings = [self.first_regular_after(time), self.first_displaced_after(time)];
        firings.into_iter().flatten().min_by_key(|it| it.instant)
    }

    /// Where the clocks skip over the start of a business date, firings of two dates can fall on the end of the gap. An
    /// instant names one event, so the later date gets the next second that is free.
    fn first_displaced_after(&self, time: Timestamp) -> Option<Firing> {
        if self.is_interval {
            return None;
        }
        let change =
            self.zone.next_change(time.second() - DAY).filter(|it| *it <= time.second())?;
        let offset = self.zone.offset(change);
        let (start, end) = (change + self.zone.offset(change - 1), change + offset + 1);
        let firsts_of_dates = std::iter::successors(self.first_among(start..end), |local| {
            let start = self.day_start();
            self.first_among(((local - start).div_euclid(DAY) + 1) * DAY + start..end)
        });
        let free = (change + 1..change + DAY)
            .filter(|second| self.first_among(second + offset..second + offset + 1).is_none());
        let (local, second) =
            firsts_of_dates.skip(1).zip(free).find(|(_, second)| *second > time.second())?;
        let (instant, day) = (Timestamp::from_second(second), self.day_of(local)?);
        Some(Firing { instant, day, is_displaced: true })
    }

    /// Searches the periods between changes of the zone's offset, one after another.
    fn first_regular_after(&self, time: Timestamp) -> Option<Firing> {
        let firing = |instant, local| {
            let (instant, day) = (Timestamp::from_second(instant), self.day_of(local)?);
            Some(Firing { instant, day, is_displaced: false })
        };
        let (mut within, mut from) = (time.second(), time.second() + 1);
        let end = self.days.until.map(|last| self.start_of(last).second() + 3 * DAY);
        let horizon = (from + HORIZON).min(end.unwrap_or(i64::MAX));
        while from < horizon {
            let offset = self.zone.offset(within);
            let change = self.zone.next_change(within).unwrap_or(horizon).min(horizon);
            match self.first_among(from + offset..change + offset) {
                Some(local)
                    if self.is_interval || self.zone.first_instant(local) == local - offset =>
                {
                    return firing(local - offset, local);
                }
                // The clocks have been set back, and show this time for the second time.
                Some(local) => from = local - offset + 1,
                None => {
                    let skipped = change + offset..change + self.zone.offset(change);
                    if !self.is_interval
                        && let Some(local) = self.first_among(skipped)
                    {
                        return firing(change, local);
                    }
                    (within, from) = (change, change);
                }
            }
        }
        None
    }

    /// The firings at or after this instant.
    pub fn starting_at(&self, time: Timestamp) -> impl Iterator<Item = Firing> {
        std::iter::successors(self.first_after(Timestamp(time.0 - 1)), |last| {
            self.first_after(last.instant)
        })
    }
}
