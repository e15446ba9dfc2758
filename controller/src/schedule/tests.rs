//! Instants and business dates, on a clock that the tests set.

use rowcall_common::definitions::DayRow;

use super::*;

fn time(text: &str) -> Timestamp {
    firing::instant(text).unwrap()
}

/// `days` are holidays, or working days behind a `+`.
fn schedule(
    cron: &str,
    timezone: &str,
    dayrule: &str,
    days: &[&str],
) -> Result<Schedule, Vec<String>> {
    let day = |text: &&str| DayRow {
        calendar: "c".into(),
        day: text.trim_start_matches('+').into(),
        working: if text.starts_with('+') { "1" } else { "" }.into(),
        ..DayRow::default()
    };
    let row = ScheduleRow {
        scheduleid: "s".into(),
        nodemapid: "m".into(),
        cron: cron.into(),
        timezone: timezone.into(),
        dayrule: dayrule.into(),
        calendar: if days.is_empty() { "" } else { "c" }.into(),
        ..ScheduleRow::default()
    };
    let calendars = Calendars::new(&days.iter().map(day).collect::<Vec<_>>(), &mut Vec::new());
    Schedule::validate(&row, &calendars, time("2027-01-01T00:00:00Z"))
}

/// The instants from one time until before another, as `DD HH:MM` in UTC.
fn instants(cron: &str, zone: &str, from: &str, to: &str) -> Vec<String> {
    let schedule = schedule(cron, zone, "", &[]).unwrap();
    let firings = schedule.timetable.starting_at(time(from)).take_while(|it| it.instant < time(to));
    firings.map(|it| it.instant.to_utc().format("%d %H:%M").to_string()).collect()
}

/// The first firings' `bizdate`, `prev_bizdate` and `month_end`.
fn dates(schedule: &Schedule, from: &str, count: usize) -> Vec<String> {
    let firings = schedule.timetable.starting_at(time(&format!("{from}T00:00:00Z"))).take(count);
    let names = ["bizdate", "prev_bizdate", "month_end"];
    firings
        .map(|it| schedule.dates(it))
        .map(|it| names.map(|name| it.get(name).unwrap().as_str()).join(" "))
        .collect()
}

#[test]
fn fixed_times_fire_once_when_the_clocks_change() {
    let spring =
        |cron| instants(cron, "America/New_York", "2027-03-13T00:00:00Z", "2027-03-16T00:00:00Z");
    let autumn =
        |cron| instants(cron, "America/New_York", "2027-11-06T00:00:00Z", "2027-11-09T00:00:00Z");
    assert_eq!(spring("30 2 * * *"), ["13 07:30", "14 07:00", "15 06:30"]);
    assert_eq!(spring("30 1 * * *"), ["13 06:30", "14 06:30", "15 05:30"]);
    assert_eq!(autumn("30 2 * * *"), ["06 06:30", "07 07:30", "08 07:30"]);
    assert_eq!(autumn("30 1 * * *"), ["06 05:30", "07 05:30", "08 06:30"]);
    assert_eq!(autumn("30 1,13 7 * *"), ["07 05:30", "07 18:30"]);
    assert_eq!(spring("0 2,3 14 * *"), ["14 07:00"]);
    // A controller that starts inside the repeated hour, or just before the gap.
    assert_eq!(
        instants("30 1 * * *", "America/New_York", "2027-11-07T06:10:00Z", "2027-11-09T00:00:00Z"),
        ["08 06:30"]
    );
    assert_eq!(
        instants("30 2 * * *", "America/New_York", "2027-03-14T07:00:00Z", "2027-03-15T00:00:00Z"),
        ["14 07:00"]
    );
}

#[test]
fn intervals_fire_throughout_when_the_clocks_change() {
    for (from, to) in [
        ("2027-03-14T00:00:00Z", "2027-03-15T00:00:00Z"),
        ("2027-11-07T00:00:00Z", "2027-11-08T00:00:00Z"),
    ] {
        for cron in ["*/15 * * * *", "0 0-23 * * *", "@hourly"] {
            assert_eq!(
                instants(cron, "America/New_York", from, to),
                instants(cron, "UTC", from, to),
                "{cron}"
            );
        }
        assert_eq!(instants("*/15 * * * *", "America/New_York", from, to).len(), 96);
    }
}

#[test]
fn a_skipped_midnight_fires_at_one_on_its_own_date() {
    assert_eq!(
        instants("0 0 * * *", "America/Havana", "2027-03-13T00:00:00Z", "2027-03-16T00:00:00Z"),
        ["13 05:00", "14 05:00", "15 04:00"]
    );
    let havana = schedule("0 0 * * *", "America/Havana", "", &[]).unwrap();
    assert_eq!(dates(&havana, "2027-03-14", 1), ["2027-03-14 2027-03-13 no"]);
}

#[test]
fn business_dates_cross_leap_days_and_year_ends_in_the_schedules_zone() {
    let daily = schedule("0 0 * * *", "Asia/Shanghai", "", &[]).unwrap();
    assert_eq!(
        dates(&daily, "2028-02-27", 3),
        ["2028-02-28 2028-02-27 no", "2028-02-29 2028-02-28 yes", "2028-03-01 2028-02-29 no"]
    );
    assert_eq!(
        dates(&daily, "2027-12-30", 2),
        ["2027-12-31 2027-12-30 yes", "2028-01-01 2027-12-31 no"]
    );
    let leap = schedule("0 6 29 2 *", "", "", &[]).unwrap();
    assert_eq!(dates(&leap, "2096-03-01", 1), ["2104-02-29 2104-02-28 yes"]);
}

#[test]
fn each_dayrule_meets_a_month_that_ends_on_a_holiday() {
    // Monday 31 May and Tuesday 1 June are holidays, and Saturday 5 June makes up for one.
    let days = ["2027-05-31", "2027/6/1", "+20270605"];
    let firings =
        |cron, rule, count| dates(&schedule(cron, "", rule, &days).unwrap(), "2027-05-27", count);
    let (friday, wednesday) = ("2027-05-28 2027-05-27 yes", "2027-06-02 2027-05-28 no");
    assert_eq!(firings("0 22 * * *", "", 3)[1..], [friday, wednesday]);
    assert_eq!(firings("0 22 * * *", "next", 3)[1..], [friday, wednesday], "moved firings are one");
    assert_eq!(firings("0 22 * * SAT", "working", 1), ["2027-06-05 2027-06-04 no"]);
    assert_eq!(firings("0 22 L * *", "working", 1), ["2027-06-30 2027-06-29 yes"]);
    assert_eq!(firings("0 22 L * *", "next", 1), [wednesday]);
    assert_eq!(firings("0 22 1 * *", "previous", 1), [friday]);
    assert_eq!(firings("0 22 * * *", "Last-Working", 2), [friday, "2027-06-30 2027-06-29 yes"]);
    assert_eq!(firings("0 22 1 */3 *", "first_working", 1), ["2027-07-01 2027-06-30 no"]);
    assert_eq!(firings("0 22 15 * *", "first_working", 1), [wednesday]);
}

#[test]
fn a_calendar_may_rest_on_other_days() {
    let week = |days| {
        let all = dates(&schedule("0 9 * * *", "", "", days).unwrap(), "2027-01-07", 3);
        all.iter().map(|it| it[8..10].to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(week(&["2020-01-01"]), ["07", "08", "11"]);
    assert_eq!(week(&["FRI", "saturday"]), ["07", "10", "11"]);
    assert_eq!(week(&["+SAT"]), ["07", "08", "09"]);
}

#[test]
fn a_fault_names_its_cause() {
    for (cron, zone, rule, days, cause) in [
        ("0 22 * *", "", "", &[][..], "cron is '0 22 * *'; write minute, hour"),
        ("0 25 * * *", "", "", &[], "its hour cannot be '25'"),
        ("*/90 * * * *", "", "", &[], "its minute cannot be '*/90'"),
        ("0 22 * * *", "UTC+8", "", &[], "write it like Asia/Shanghai"),
        ("0 22 * * *", "Asia/Shangai", "", &[], "did you mean 'Asia/Shanghai'?"),
        ("0 22 * * *", "", "nxt", &[], "did you mean 'next'?"),
        (
            "0 22 * * *",
            "",
            "",
            &["31/12/2027"],
            "bt_calendars '31/12/2027' of calendar 'c': day is",
        ),
        ("0 22 * * *", "", "", &["2027-02-01", "+2027/02/01"], "says the opposite"),
        ("0 22 30 2 *", "", "", &[], "it can never fire"),
        ("0 22 * * SUN", "", "", &["SUN"], "it can never fire"),
    ] {
        let faults = schedule(cron, zone, rule, days).err().unwrap();
        assert!(faults.len() == 1 && faults[0].contains(cause), "{faults:?}");
    }
}

/// The dates that fire, and the instants that are dropped, when rows are edited at `at`.
fn edited(
    before: &Schedule,
    at: &str,
    after: &Schedule,
    until: &str,
) -> (Vec<String>, Vec<String>) {
    let (mut cursor, mut writes) = (Cursor::default(), rowcall_store::PeriodicWrites::default());
    for (schedule, from, to) in [(before, "2027-05-01T00:00:00Z", at), (after, at, until)] {
        assert!(cursor.adopt(schedule, &mut writes, time(from)));
        while let Some(now) = cursor.next.filter(|next| *next <= time(to)) {
            let mut tick = cursor::FiringTick {
                writes: &mut writes,
                now,
                grace: Default::default(),
                drops: &mut 0,
            };
            cursor.fire(
                schedule,
                &mut cursor::Blockers { is_open: true, has_queue: false },
                &mut tick,
            );
        }
    }
    let fired = writes.events.iter().map(|event| event.eventid[7..12].to_owned()).collect();
    (fired, writes.firings.iter().map(|it| it.first.to_string()[5..16].to_owned()).collect())
}

#[test]
fn an_edit_neither_repeats_a_moved_firing_nor_hides_a_lost_day() {
    for (cron, rule) in [("0 22 31 * *", "previous"), ("0 22 * * *", "last_working")] {
        let [before, after] = ["2027-05-31", "2020-01-01"]
            .map(|holiday| schedule(cron, "", rule, &[holiday]).unwrap());
        let (fired, dropped) =
            edited(&before, "2027-05-29T00:00:00Z", &after, "2027-06-02T00:00:00Z");
        assert_eq!((fired, dropped), (vec!["05-28".into()], vec!["05-31T22:00".into()]), "{rule}");
    }
    let [before, after] =
        ["0 22 * * *", "0 9 * * *"].map(|cron| schedule(cron, "", "", &[]).unwrap());
    let (fired, dropped) = edited(&before, "2027-05-02T10:00:00Z", &after, "2027-05-03T12:00:00Z");
    assert_eq!(
        (fired, dropped),
        (vec!["05-01".into(), "05-03".into()], vec!["05-02T09:00".into()])
    );
}

#[test]
fn a_later_time_does_not_run_a_day_twice() {
    let before = schedule("0 22 * * *", "", "", &[]).unwrap();
    let moves =
        [("0 23 * * *", "", "05-01T23:00"), ("0 22 * * *", "Atlantic/Cape_Verde", "05-01T23:00")];
    for (cron, zone, repeat) in moves {
        let after = schedule(cron, zone, "", &[]).unwrap();
        let (fired, dropped) =
            edited(&before, "2027-05-01T22:30:00Z", &after, "2027-05-03T00:00:00Z");
        assert_eq!((fired, dropped), (vec!["05-01".into(), "05-02".into()], vec![repeat.into()]));
    }
    let twice = schedule("0 22,23 * * *", "", "", &[]).unwrap();
    let (fired, dropped) = edited(&before, "2027-05-01T22:30:00Z", &twice, "2027-05-02T00:00:00Z");
    assert_eq!((fired.len(), dropped.len()), (2, 0), "a time that is added runs");
    let (fired, dropped) = edited(
        &twice,
        "2027-05-01T22:30:00Z",
        &schedule("0 23 * * *", "", "", &[]).unwrap(),
        "2027-05-02T00:00:00Z",
    );
    assert_eq!((fired.len(), dropped.len()), (2, 0), "a time that was due runs");
}

/// Nuuk's clocks go from 23:00 on 27 March 2027 straight to midnight.
#[test]
fn two_dates_that_meet_at_the_end_of_a_gap_both_fire() {
    let mut nuuk = schedule("0 0,23 * * *", "America/Nuuk", "", &[]).unwrap();
    (nuuk.overlap, nuuk.misfire) = (Overlap::Skip, Misfire::Latest);
    for ticks in [&["01:00:00", "01:00:01"][..], &["01:00:02"]] {
        let (mut cursor, mut writes) =
            (Cursor::default(), rowcall_store::PeriodicWrites::default());
        assert!(cursor.adopt(&nuuk, &mut writes, time("2027-03-27T12:00:00Z")));
        let mut blockers = cursor::Blockers { is_open: true, has_queue: false };
        for tick in ticks {
            let (now, grace) =
                (time(&format!("2027-03-28T{tick}Z")), std::time::Duration::from_secs(9));
            let mut tick = cursor::FiringTick { writes: &mut writes, now, grace, drops: &mut 0 };
            cursor.fire(&nuuk, &mut blockers, &mut tick);
        }
        let ids: Vec<_> = writes.events.iter().map(|it| it.eventid.as_str()).collect();
        assert_eq!(ids, ["s@2027-03-28T01:00:00Z", "s@2027-03-28T01:00:01Z"]);
        assert!(writes.events[1].params.contains("bizdate=2027-03-28"));
    }

    let busy = schedule("0-2 0 0,23 * * *", "America/Nuuk", "", &[]).unwrap();
    let day = "2027-03-28".parse().unwrap();
    assert_eq!(busy.timetable.starting_on(day).take_while(|it| it.day == day).count(), 6);
}

/// Compares the timetable with a plain reading, which tries every hour of some months.
#[test]
fn a_firing_before_day_starts_has_the_date_before() {
    use chrono::{Datelike, NaiveDate, TimeDelta, Timelike};
    let holiday = NaiveDate::from_ymd_opt(2027, 3, 31).unwrap();
    let day =
        DayRow { calendar: "bank".into(), day: holiday.to_string().into(), ..DayRow::default() };
    let calendars = Calendars::new(&[day], &mut Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (hours, starts) = ([random.u32(..24), random.u32(..24)], random.u32(..24));
        let (weekday, from) = (random.u32(..10), holiday - TimeDelta::days(random.i64(0..30)));
        let until = from + TimeDelta::days(40);
        let weekdays = if weekday < 7 { weekday.to_string() } else { "*".to_owned() };
        let row = ScheduleRow {
            scheduleid: "s".into(),
            nodemapid: "m".into(),
            cron: format!("30 {},{} * * {weekdays}", hours[0], hours[1]).into(),
            timezone: "Asia/Shanghai".into(),
            calendar: "bank".into(),
            day_starts: format!("{starts}:00").into(),
            from_date: from.to_string().into(),
            until_date: until.to_string().into(),
            ..ScheduleRow::default()
        };
        let timetable = Schedule::new(&row, &calendars).unwrap().timetable;
        let first = NaiveDate::from_ymd_opt(2027, 2, 1).unwrap().and_hms_opt(0, 30, 0).unwrap();
        let expected =
            (0..24 * 120).map(|hour| first + TimeDelta::hours(hour)).filter_map(|time| {
                let day = time.date() - TimeDelta::days((time.hour() < starts).into());
                let is_named = hours.contains(&time.hour())
                    && (weekday >= 7 || time.weekday().num_days_from_sunday() == weekday);
                let works = day.weekday().number_from_monday() < 6 && day != holiday;
                (is_named && works && (from..=until).contains(&day)).then_some((time, day))
            });
        let firings = timetable.starting_at(timetable.zone.instant(first));
        let firings: Vec<_> =
            firings.map(|it| (timetable.zone.local(it.instant), it.day)).collect();
        assert_eq!(firings, expected.collect::<Vec<_>>(), "{row:?}");
    }
}
