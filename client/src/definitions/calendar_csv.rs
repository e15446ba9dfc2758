//! Calendars as people keep them in a spreadsheet: a column of dates, and perhaps more.

use std::collections::BTreeSet;
use std::path::Path;

use chrono::{NaiveDate, Weekday};
use rowcall_chunk::DateTable;
use rowcall_common::definitions::DayRow;
use rowcall_common::text::{self, boolean, quoted};
use rowcall_config::FileError;
use rowcall_config::map_file::{CalendarFile, MapFiles};

const WORKING_HEADERS: &str = "working workday workingday isworking isworkday isworkingday open businessday \
    isbusinessday tradingday istradingday arbeitstag bankarbeitstag geschäftstag handelstag werktag \
    werkdag ouvré jourouvré laborable díalaborable díahábil diaútil lavorativo giornolavorativo \
    是否上班 是否工作日 上班 工作日 交易日 是否交易日 営業日";
const RESTING_HEADERS: &str = "holiday isholiday off isoff isoffday dayoff closed nonworking nonworkingday \
    feiertag arbeitsfrei férié jourférié festivo feriado 是否放假 是否休息 是否节假日";
const DESCRIPTION_HEADERS: &str = "description name holiday holidayname title reason note feiertag \
    bezeichnung beschreibung 名称 节日 节日名称 说明 备注";
const ID_HEADERS: &str = "no nr id number 序号";
const LENGTH_HEADERS: &str = "days duration length 天数";
const CALENDAR_HEADERS: &str = "calendar 日历";
const END_HEADERS: &str = "to end enddate until lastday 结束 结束日期";

/// A header with one of these in it is about work, though perhaps negated.
const WORK_STEMS: &str = "work business trading banking settle open arbeit arbet arbejd werk geschäft \
    handel ouvr travail labor lavor hábil útil trabaj trabalh robocz pracov munka työ рабоч робоч \
    班 工作 交易 营业 営業 勤 稼働 근무 영업";

const WORKING_WORDS: &str = "work working workday workingday businessday makeup makeupday makeupworkday open \
    arbeitstag werktag werkdag ouvré jourouvré laborable lavorativo 班 上班 补班 调休上班 工作日 営業日";
const RESTING_WORDS: &str = "holiday publicholiday bankholiday off dayoff rest restday closed nonworking \
    nonworkingday feiertag frei arbeitsfrei férié jourférié festivo feriado 休 假 休息 放假 节假日 法定节假日";
const YES_WORDS: &str = "x ja j wahr oui vrai si sí sì sim да 是 はい";
const NO_WORDS: &str = "nein nee nej falsch non faux não nao нет 否 いいえ";

/// The most days in one range. A longer range most likely has a mistyped year.
const LONGEST_RANGE: usize = 92;

/// Returns a CSV file as a calendar that no map file names, and `None` for any other file.
pub fn standalone(path: &Path) -> Option<CalendarFile> {
    let is_csv = ["csv", "tsv"].contains(&&*path.extension()?.to_str()?.to_lowercase());
    let path = path.to_owned();
    is_csv.then_some(CalendarFile { path, calendar: None, encoding: None, date_format: None })
}

/// Drops case, spacing and punctuation.
fn normalize(text: &str) -> String {
    text.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_among(text: &str, words: &str) -> bool {
    let text = normalize(text);
    words.split(' ').any(|word| word == text)
}

fn yes_or_no(text: &str) -> Option<bool> {
    match &*normalize(text) {
        word if is_among(word, YES_WORDS) => Some(true),
        word if is_among(word, NO_WORDS) => Some(false),
        // "Off" means a day off, even in a column that is headed "holiday".
        "on" | "off" => None,
        word => boolean(word),
    }
}

/// Whether the text names a working day or a day off, if it names either.
fn names_working_day(text: &str) -> Option<bool> {
    let is_working = is_among(text, WORKING_WORDS);
    (is_working || is_among(text, RESTING_WORDS)).then_some(is_working)
}

fn is_weekday(text: &str) -> bool {
    text.parse::<Weekday>().is_ok()
        || text.starts_with(['周', '星'])
        || is_among(text, "mo di mi do fr sa so 一 二 三 四 五 六 日 月 火 水 木 金 土")
}

/// Whether a column that is not understood may still tell working days from others, in any language:
/// its header speaks of work, or it has only one or two signs or short words that are not names.
fn may_be_flag<'a>(header: &str, values: impl Iterator<Item = &'a str>) -> bool {
    let values: BTreeSet<_> = values.collect();
    let is_sign = |text: &&str| match text.chars().count() {
        1 => !is_weekday(text),
        2..=5 => text.chars().all(char::is_lowercase) && !is_weekday(text),
        _ => false,
    };
    let speaks_of_work = WORK_STEMS.split(' ').any(|stem| normalize(header).contains(stem));
    let is_understood = is_among(header, DESCRIPTION_HEADERS)
        || is_among(header, ID_HEADERS)
        || is_among(header, LENGTH_HEADERS)
        || is_among(header, CALENDAR_HEADERS)
        || values.iter().all(|text| names_working_day(text) == Some(false));
    !is_understood && (speaks_of_work || values.len() <= 2 && values.iter().all(is_sign))
}

/// The index of each column that has a meaning.
struct Columns {
    day: usize,
    last_day: Option<usize>,
    /// The column that says whether a day is a working day, and what "yes" there means.
    flag: Option<(usize, bool)>,
    calendar: Option<usize>,
    description: Option<usize>,
}

impl Columns {
    fn of(table: &DateTable) -> Result<Self, String> {
        let all = || 0..table.names.len();
        let cells = |column: usize| table.rows.iter().map(move |(_, row)| row[column].as_str());
        let values = |column: usize| cells(column).filter(|it| !it.is_empty());
        let mostly = |column: usize, fits: &dyn Fn(&str) -> bool| {
            values(column).filter(|it| fits(it)).count() * 2 > values(column).count()
        };
        let is_called = |column: usize, words| is_among(&table.names[column], words);
        let name = |column: usize| match table.names[column].as_str() {
            "" => format!("column {}", column + 1),
            name => format!("the column {}", quoted(name)),
        };
        let ambiguous =
            |a, b, cause: &str| Err(format!("both {} and {} {cause}", name(a), name(b)));
        let dates: Vec<_> = all().filter(|it| mostly(*it, &|text| table.is_date(text))).collect();
        let (day, last_day) = match dates[..] {
            [] => return Err("no column holds dates, such as 2030-01-31".to_owned()),
            [day] => (day, None),
            [day, last] if is_called(last, END_HEADERS) => (day, Some(last)),
            [a, b, ..] => return ambiguous(a, b, "hold dates; keep one, or call them from and to"),
        };
        const EITHER: &str =
            "may say either of a day; head it working, holiday or description, or take it out";
        let mut flag = None;
        let has_working_column = all().any(|column| is_called(column, WORKING_HEADERS));
        for column in all().filter(|it| *it != day) {
            let refuse = |cause: &str| Err(format!("{} {cause}", name(column)));
            let is_yes_or_no = mostly(column, &|text| yes_or_no(text).is_some());
            let is_resting = is_called(column, RESTING_HEADERS);
            let yes_means = if is_called(column, WORKING_HEADERS) {
                true
            } else if is_called(column, LENGTH_HEADERS) && values(column).any(|it| it != "1") {
                return refuse("may count days; list each day, or give the columns from and to");
            } else if has_working_column {
                continue;
            } else if is_resting && is_yes_or_no {
                false
            } else if is_resting && values(column).count() * 2 < table.rows.len() {
                return refuse("is mostly empty; list only the holidays, or add a column working");
            } else if is_yes_or_no && !is_called(column, ID_HEADERS) {
                return refuse(EITHER);
            } else if values(column).any(|text| names_working_day(text) == Some(true)) {
                true
            } else if may_be_flag(&table.names[column], values(column)) {
                return refuse(EITHER);
            } else {
                continue;
            };
            if let Some((other, _)) = flag.replace((column, yes_means)) {
                return ambiguous(other, column, "say whether a day is a working day; keep one");
            }
        }
        let calendar = all().find(|it| is_called(*it, CALENDAR_HEADERS));
        let taken = [Some(day), last_day, flag.map(|it| it.0), calendar];
        let others: Vec<_> =
            all().filter(|it| !taken.contains(&Some(*it)) && !mostly(*it, &is_weekday)).collect();
        let named = others.iter().find(|it| is_called(**it, DESCRIPTION_HEADERS));
        let description = named.or(others.last()).copied();
        Ok(Self { day, last_day, flag, calendar, description })
    }

    fn working(&self, cells: &[String]) -> Result<bool, String> {
        let Some((column, yes_means)) = self.flag else {
            let says_work = |cell: &&String| {
                let mut words = cell.split([' ', '(', ')', ',']);
                words.any(|it| {
                    is_among(it, "working workday business makeup arbeitstag werktag ouvré")
                }) || cell.contains('班')
                    || cell.contains("工作日")
            };
            let advice = "looks like a working day; add a column working, with 1 or 0 in each row";
            let cell = cells.iter().find(says_work);
            return cell.map_or(Ok(false), |cell| Err(format!("{} {advice}", quoted(cell))));
        };
        let text = cells[column].as_str();
        let yes = if text.is_empty() { Some(false) } else { yes_or_no(text) };
        let advice = "does not say whether it is a working day; write working or holiday";
        let working = yes.map(|yes| yes == yes_means).or(names_working_day(text));
        working.ok_or_else(|| format!("{} {advice}", quoted(text)))
    }
}

/// Rewords the CSV reader's advice, which names keys of a task definition that a calendar lacks.
fn reword(cause: &str) -> String {
    let cause = cause.split_once(", or give the reader quote").map_or(cause, |it| it.0);
    let cause = match cause.split_once("give the reader skip_lines") {
        Some((start, _)) => format!("{start}take any title out"),
        None => cause.replace("give the reader a delimiter", "put the texts in quotes"),
    };
    match cause.split_once("date_order") {
        Some((start, _)) => format!("{start}a date_format, such as \"%d/%m/%Y\""),
        None => cause,
    }
    .replace("give the reader", "name the file in [calendars.NAME], and give that")
}

/// Adds the file's days, and returns its faults.
pub fn read(file: &CalendarFile, files: &mut MapFiles) -> Vec<FileError> {
    let fault = |line: Option<u64>, cause: String| {
        let rest = cause.strip_prefix(&*file.path.to_string_lossy());
        let cause = reword(rest.map_or(&*cause, |it| it.trim_start_matches([',', ':', ' '])));
        FileError { file: file.path.clone(), line: line.map(|it| it as usize), cause }
    };
    let table = DateTable::read(&file.path, file.encoding.as_deref(), file.date_format.as_deref());
    let table = table.map_err(|it| it.to_string()).and_then(|it| Ok((Columns::of(&it)?, it)));
    let (columns, table) = match table {
        Ok(read) => read,
        Err(cause) => return vec![fault(None, cause)],
    };
    let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
    let firsts = table.dates(columns.day);
    let lasts = columns.last_day.map(|column| (column, table.dates(column)));
    let (mut faults, mut has_days) = (Vec::new(), false);
    for (index, (line, cells)) in table.rows.iter().enumerate() {
        let cell =
            |column: Option<usize>| column.map(|it| cells[it].as_str()).filter(|it| !it.is_empty());
        let calendar = match (&file.calendar, cell(columns.calendar)) {
            (Some(wanted), Some(own)) if wanted.to_lowercase() != own.to_lowercase() => continue,
            (wanted, own) => wanted.as_deref().or(own).unwrap_or(&stem),
        };
        has_days = true;
        let days = || {
            let date = |column: usize, dates: &[Result<String, _>]| {
                let text = dates[index].as_ref().map_err(ToString::to_string);
                let date = text.and_then(|it| it.parse().map_err(|_| "it is no date".to_owned()));
                date.map_err(|cause| format!("{}: {cause}", quoted(&cells[column])))
            };
            let first: NaiveDate = date(columns.day, &firsts)?;
            let last = lasts.as_ref().filter(|_| cell(columns.last_day).is_some());
            let last = last.map_or(Ok(first), |(column, lasts)| date(*column, lasts))?;
            let days: Vec<_> =
                first.iter_days().take_while(|day| *day <= last).take(LONGEST_RANGE + 1).collect();
            if !(1..=LONGEST_RANGE).contains(&days.len()) {
                return Err(format!("from {first} to {last} is not 1 to {LONGEST_RANGE} days"));
            }
            Ok((days, columns.working(cells)?))
        };
        match days() {
            Err(cause) => faults.push(fault(Some(*line), cause)),
            Ok((days, working)) => faults.extend(days.iter().filter_map(|day| {
                let row = DayRow {
                    calendar: calendar.into(),
                    day: day.to_string().into(),
                    working: if working { "1" } else { "0" }.into(),
                    description: text::message(cell(columns.description).unwrap_or_default()),
                };
                files.add_day(row, &file.path, *line as usize).err()
            })),
        }
    }
    if !has_days {
        let wanted = quoted(file.calendar.as_deref().unwrap_or_default());
        faults.push(fault(None, format!("its column calendar never says {wanted}")));
    }
    faults
}
