//! Calendars as people keep them in a spreadsheet: a column of dates, and perhaps more.

use std::path::Path;

use rowcall_common::definitions::DayRow;
use rowcall_common::text::{boolean, quoted};
use rowcall_config::FileError;
use rowcall_config::map_file::{CalendarFile, MapFiles};
use rowcall_taskserver::chunk::Sheet;

const WORKING_HEADERS: &str = "working workday workingday isworking isworkday isworkingday open 是否上班 是否工作日 上班 工作日";
const RESTING_HEADERS: &str =
    "holiday isholiday off isoff isoffday dayoff closed 是否放假 是否休息 是否节假日";
const DESCRIPTION_HEADERS: &str =
    "description name holiday holidayname title reason note 名称 节日 节日名称 说明 备注";
const END_HEADERS: &str = "to end enddate until lastday 结束 结束日期";

const WORKING_WORDS: &str = "work working workday workingday makeup makeupday makeupworkday open 班 上班 补班 调休上班 工作日";
const RESTING_WORDS: &str = "holiday publicholiday bankholiday off dayoff rest restday closed 休 假 休息 放假 节假日 法定节假日";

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
        "x" | "是" => Some(true),
        "否" => Some(false),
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

/// The index of each column that has a meaning.
struct Columns {
    day: usize,
    last_day: Option<usize>,
    /// The column that says whether a day is a working day, and whether "yes" there means that it is.
    flag: Option<(usize, bool)>,
    calendar: Option<usize>,
    description: Option<usize>,
}

impl Columns {
    fn of(sheet: &Sheet) -> Result<Self, String> {
        let all = || 0..sheet.names.len();
        let values = |column: usize| {
            sheet
                .rows
                .iter()
                .map(move |(_, cells)| cells[column].as_str())
                .filter(|it| !it.is_empty())
        };
        let mostly = |column: usize, fits: &dyn Fn(&str) -> bool| {
            values(column).filter(|it| fits(it)).count() * 2 > values(column).count()
        };
        let is_called = |column: usize, words| is_among(&sheet.names[column], words);
        let name = |column: usize| match sheet.names[column].as_str() {
            "" => format!("column {}", column + 1),
            name => format!("the column {}", quoted(name)),
        };
        let (day, last_day) = match all()
            .filter(|it| mostly(*it, &|text| sheet.is_date(text)))
            .collect::<Vec<_>>()[..]
        {
            [] => return Err("no column holds dates, such as 2030-01-31".to_owned()),
            [day] => (day, None),
            [day, last] if is_called(last, END_HEADERS) => (day, Some(last)),
            [first, second, ..] => {
                return Err(format!(
                    "both {} and {} hold dates; keep one, or call them from and to",
                    name(first),
                    name(second)
                ));
            }
        };
        let mut flag = None;
        let is_headed = all().any(|column| is_called(column, WORKING_HEADERS));
        for column in all().filter(|it| *it != day) {
            let is_yes_or_no = mostly(column, &|text| yes_or_no(text).is_some());
            let yes_means = match () {
                () if is_called(column, WORKING_HEADERS) => true,
                () if is_called(column, "days duration length 天数")
                    && values(column).any(|it| it != "1") =>
                {
                    return Err(format!(
                        "{} may count days; list each day, or give the columns from and to",
                        name(column)
                    ));
                }
                () if is_headed => continue,
                () if is_yes_or_no && is_called(column, RESTING_HEADERS) => false,
                () if is_called(column, RESTING_HEADERS)
                    && values(column).count() * 2 < sheet.rows.len() =>
                {
                    return Err(format!(
                        "{} is mostly empty; list only the holidays, or add a column working",
                        name(column)
                    ));
                }
                () if is_yes_or_no && !is_called(column, "no nr id number 序号") => {
                    return Err(format!(
                        "{} may say either of a day; head it working or holiday, or take it out",
                        name(column)
                    ));
                }
                () if values(column).any(|text| names_working_day(text) == Some(true)) => true,
                () => continue,
            };
            if let Some((other, _)) = flag.replace((column, yes_means)) {
                return Err(format!(
                    "both {} and {} say whether a day is a working day; keep one",
                    name(other),
                    name(column)
                ));
            }
        }
        let calendar = all().find(|it| is_called(*it, "calendar 日历"));
        let taken = [Some(day), last_day, flag.map(|it| it.0), calendar];
        let is_weekday =
            |text: &str| text.parse::<chrono::Weekday>().is_ok() || text.starts_with(['周', '星']);
        let others: Vec<_> =
            all().filter(|it| !taken.contains(&Some(*it)) && !mostly(*it, &is_weekday)).collect();
        let description = others
            .iter()
            .find(|it| is_called(**it, DESCRIPTION_HEADERS))
            .or(others.last())
            .copied();
        Ok(Self { day, last_day, flag, calendar, description })
    }

    fn working(&self, cells: &[String]) -> Result<bool, String> {
        let Some((column, yes_means)) = self.flag else {
            let says_work = |cell: &&String| {
                let mut words = cell.split([' ', '(', ')', ',']);
                words.any(|it| is_among(it, "working workday business makeup"))
                    || cell.contains('班')
                    || cell.contains("工作日")
            };
            return match cells.iter().find(says_work) {
                Some(cell) => Err(format!(
                    "{} looks like a working day; add a column working, with 1 or 0 in each row",
                    quoted(cell)
                )),
                None => Ok(false),
            };
        };
        match cells[column].as_str() {
            "" if yes_means => Ok(false),
            "" => Ok(true),
            text => yes_or_no(text)
                .map(|yes| yes == yes_means)
                .or(names_working_day(text))
                .ok_or_else(|| {
                    format!(
                        "{} does not say whether it is a working day; write working or holiday",
                        quoted(text)
                    )
                }),
        }
    }
}

/// Adds the file's days, and returns its faults.
pub fn read(file: &CalendarFile, files: &mut MapFiles) -> Vec<FileError> {
    // The CSV reader's advice names the keys of a task definition, which a calendar does not have.
    let fault = |line: Option<u64>, cause: String| {
        let cause = match cause.split_once("give the reader skip_lines") {
            Some((start, _)) => format!("{start}take any title out"),
            None => cause.replace("give the reader a delimiter", "put the texts in quotes"),
        };
        let cause =
            cause.replace("give the reader", "name the file in [calendars.NAME], and give that");
        let cause = match cause.split_once("date_order") {
            Some((start, _)) => format!("{start}a date_format, such as \"%d/%m/%Y\""),
            None => cause,
        };
        let cause = cause
            .strip_prefix(&*file.path.to_string_lossy())
            .map_or(&*cause, |it| it.trim_start_matches([',', ':', ' ']))
            .to_owned();
        FileError { file: file.path.clone(), line: line.map(|it| it as usize), cause }
    };
    let sheet = Sheet::read(&file.path, file.encoding.as_deref(), file.date_format.as_deref());
    let (columns, sheet) =
        match sheet.map_err(|it| it.to_string()).and_then(|it| Ok((Columns::of(&it)?, it))) {
            Ok(read) => read,
            Err(cause) => return vec![fault(None, cause)],
        };
    let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
    let mut last_days = columns.last_day.map(|column| sheet.dates(column).into_iter());
    let (mut faults, mut has_days) = (Vec::new(), false);
    for ((line, cells), first) in sheet.rows.iter().zip(sheet.dates(columns.day)) {
        let cell =
            |column: Option<usize>| column.map(|it| cells[it].as_str()).filter(|it| !it.is_empty());
        let last = last_days
            .as_mut()
            .and_then(Iterator::next)
            .filter(|_| cell(columns.last_day).is_some());
        let calendar = match (&file.calendar, cell(columns.calendar)) {
            (Some(wanted), Some(own)) if wanted.to_lowercase() != own.to_lowercase() => continue,
            (wanted, own) => wanted.as_deref().or(own).unwrap_or(&stem),
        };
        has_days = true;
        let days = || {
            let date = |date: rowcall_taskserver::chunk::Result<String>, column: usize| {
                let date = date.map_err(|it| it.to_string()).and_then(|it| {
                    it.parse::<chrono::NaiveDate>().map_err(|_| "it is no date".to_owned())
                });
                date.map_err(|cause| format!("{}: {cause}", quoted(&cells[column])))
            };
            let first = date(first, columns.day)?;
            let last = last
                .zip(columns.last_day)
                .map_or(Ok(first), |(last, column)| date(last, column))?;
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
                    description: rowcall_common::text::message(
                        cell(columns.description).unwrap_or_default(),
                    ),
                };
                files.add_day(row, &file.path, *line as usize).err()
            })),
        }
    }
    let wanted = quoted(file.calendar.as_deref().unwrap_or_default());
    faults.extend(
        (!has_days).then(|| fault(None, format!("its column calendar never says {wanted}"))),
    );
    faults
}
