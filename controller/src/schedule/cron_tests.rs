//! The rewriting of cron lines, against the meaning that they had in Rowcall 0.1.0.

use chrono::{Datelike, NaiveDate};
use croner::CronPattern;
use croner::Weekday::{Friday, Monday, Saturday, Sunday, Thursday, Tuesday, Wednesday};
use croner::parser::{CronParser, Year};
use fastrand::Rng;
use rowcall_common::cron::rewritten_from_first_release;

use super::timetable::parse_cron;

/// How 0.1.0 read a line.
fn old_meaning(line: &str) -> Option<CronPattern> {
    let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build();
    let has_long_step = |field: &str, size: u32| {
        let mut steps = field.split(',').filter_map(|it| it.split_once('/')?.1.parse::<u32>().ok());
        steps.any(|step| step > size)
    };
    let fields: Vec<_> = line.split_whitespace().rev().collect();
    let pattern = parser.parse(line).ok()?.pattern;
    (!has_long_step(fields[0], 7) && !has_long_step(fields[2], 31)).then_some(pattern)
}

/// A line's days in a leap year and the next, whose months begin on every weekday.
fn days(cron: &CronPattern) -> Vec<NaiveDate> {
    let first = NaiveDate::from_ymd_opt(2028, 1, 1).unwrap();
    let is_named = |day: &NaiveDate| {
        let weekday = [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
            [day.weekday() as usize];
        cron.month_match(day.month()).unwrap()
            && cron.day_match(day.year(), day.month(), day.day(), weekday).unwrap()
    };
    first.iter_days().take(731).filter(is_named).collect()
}

fn pick(random: &mut Rng, choices: &str) -> String {
    random.choice(choices.split(' ').collect::<Vec<_>>()).unwrap().replace('_', "")
}

/// A list of entries, some of them faulty.
fn field(random: &mut Rng, values: &str, modifiers: &str) -> String {
    let entry = |random: &mut Rng| {
        let range = match random.u32(..8) {
            0..3 => pick(random, "* * * ? _"),
            3..6 => pick(random, values),
            _ => format!("{}-{}", pick(random, values), pick(random, values)),
        };
        range + &pick(random, "_ _ _ _ _ _ /1 /2 /2 /3 /7 /0 /9") + &pick(random, modifiers)
    };
    let count = random.choice([1, 1, 1, 2, 3]).unwrap();
    (0..count).map(|_| entry(random)).collect::<Vec<_>>().join(",")
}

fn random_line(random: &mut Rng) -> String {
    let time = pick(random, "0~22 0~0~22 */5~* 0~~22").replace('~', " ");
    let day = field(random, "1 2 7 15 28 31", "_");
    let day = if random.u32(..4) == 0 { pick(random, "? ? L LW 15W */2,L") } else { day };
    let weekdays = "0 1 2 3 4 5 6 7 7 8 05 SUN SUN mon FRI SAT";
    let weekday = field(random, weekdays, "_ _ _ _ _ _ #1 #3 #5 #L L l");
    format!("{time} {day}\t{} {}{weekday}", pick(random, "* * 2 */3"), pick(random, "_ _ _ _ _ +"))
}

#[test]
fn a_stored_line_keeps_its_days_and_is_rewritten_once() {
    let (mut random, mut rewritten) = (Rng::with_seed(14), 0);
    for _ in 0..20_000 {
        let old = random_line(&mut random);
        let new = rewritten_from_first_release(&old);
        let (before, after) = (old_meaning(&old), parse_cron(new.as_ref().unwrap_or(&old)).ok());
        assert_eq!(before.as_ref().map(days), after.as_ref().map(days), "{old} became {new:?}");
        let (Some(new), Some(before)) = (new, before) else { continue };
        rewritten += 1;
        assert_eq!(rewritten_from_first_release(&new), None, "{old} became {new}");
        // An interrupted upgrade leaves the new line to the old version.
        assert_eq!(old_meaning(&new).as_ref().map(days), Some(days(&before)), "{old} became {new}");
        let again = old_meaning(&new).unwrap();
        assert!(before.hours == again.hours && before.minutes == again.minutes);
    }
    assert!(rewritten > 1000, "only {rewritten} lines were rewritten");
}

#[test]
fn only_lines_whose_meaning_changes_are_rewritten() {
    for line in ["0 22 * * 1-5", "0 22 */2 * *", "0 0 22 ? * */2", "0 22 1 * 0", "@weekly", "x"] {
        assert_eq!(rewritten_from_first_release(line), None, "{line}");
    }
    for (old, new) in [
        ("0 0 22 ? * 2-6", "0 0 22 ? * TUE-SAT"),
        ("0 22 * * 5#3", "0 22 * * FRI#3"),
        ("0 22 * * 5L", "0 22 * * FRIL"),
        ("0 22 1-7 * */7", "0 22 1-7 * SUN-SAT/7"),
        ("0 22 */2 * 1", "0 22 1-31/2 * 1"),
    ] {
        assert_eq!(rewritten_from_first_release(old).as_deref(), Some(new));
    }
}
