//! Writes workbooks. One cannot be appended to, so the draft holds the rows as JSON, and the
//! workbook is made from it at the end, in constant memory.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Timelike};
use rowcall_record::convert::{DefaultZone, Notation, Number, convert};
use rowcall_record::{ColumnType, Kind, Result, Row, Value, fail, field_and_value, refuse};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::{LAST_YEAR_OF_MICROSECONDS, SHEET_COLUMNS, SHEET_ROWS};
use crate::config::{PartTable, PlanContext};
use crate::files::Encoder;
use crate::formats::FileWriterPlan;

/// Excel's limit.
const CELL_CHARS: usize = 32_767;

/// How many rows decide the columns' widths.
const MEASURED_ROWS: usize = 1000;

/// Excel's number for 1970-01-01.
const EPOCH_DAY: i64 = 25_569;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct XlsxEncoder {
    path: String,
    fields: Option<Vec<String>>,
    sheet: Option<String>,
}

pub(crate) fn writer(context: &PlanContext<'_>, table: PartTable) -> Result<FileWriterPlan> {
    let encoder: XlsxEncoder = context.parse(table)?;
    if let Some(Err(error)) =
        encoder.sheet.as_deref().map(rust_xlsxwriter::utility::check_sheet_name)
    {
        fail!("{error}");
    } else if encoder.path.ends_with(".gz") {
        fail!("a workbook is compressed already; take .gz off its name");
    }
    Ok((context.path(&encoder.path), Arc::new(encoder)))
}

impl Encoder for XlsxEncoder {
    fn columns(&self) -> Option<Vec<String>> {
        self.fields.clone()
    }

    fn header(&self, columns: &[String], _: &mut Vec<u8>) -> Result<()> {
        if columns.len() > SHEET_COLUMNS {
            fail!("there are {} fields, and a sheet holds {SHEET_COLUMNS}", columns.len());
        }
        Ok(())
    }

    fn record(&self, columns: &[String], row: &Row, out: &mut Vec<u8>) -> Result<()> {
        self.record_in(&Notation::default(), columns, row, out)
    }

    fn record_in(
        &self,
        notation: &Notation,
        columns: &[String],
        row: &Row,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for (name, value) in columns.iter().zip(row.iter()) {
            if value.text.len() > CELL_CHARS && value.text.encode_utf16().count() > CELL_CHARS {
                refuse!(
                    "{}: a cell holds {CELL_CHARS} characters",
                    field_and_value(name, value.text)
                );
            }
        }
        let cells: Vec<_> = row.iter().map(|value| cell(value, notation)).collect();
        serde_json::to_writer(&mut *out, &cells)?;
        out.push(b'\n');
        Ok(())
    }

    fn is_composed(&self) -> bool {
        true
    }

    fn compose(&self, columns: &[String], draft: &Path, file: &Path) -> Result<()> {
        let rows = || -> Result<_> {
            let parse = |line: std::io::Result<String>| -> Result<Vec<(Kind, String)>> {
                Ok(serde_json::from_str(&line?)?)
            };
            Ok(BufReader::new(File::open(draft)?).lines().map(parse))
        };
        let mut widths: Vec<_> = columns.iter().map(|name| width(name)).collect();
        for row in rows()?.take(MEASURED_ROWS) {
            widths
                .iter_mut()
                .zip(row?)
                .for_each(|(most, (kind, text))| *most = cell_width(kind, &text).max(*most));
        }

        let mut workbook = Workbook::new();
        workbook.set_tempdir(draft.parent().unwrap_or(draft))?;
        workbook.use_zip_large_file(draft.metadata()?.len() > 500 << 20);
        let (styles, name) = (Styles::new(), self.sheet.as_deref().unwrap_or("Sheet1"));
        let mut rows = rows()?.peekable();
        for number in 1.. {
            let sheet = workbook.add_worksheet_with_constant_memory()?;
            sheet.set_name(if number == 1 {
                name.into()
            } else {
                format!("{name:.25} {number}")
            })?;
            for (column, (name, width)) in (0..).zip(columns.iter().zip(&widths)) {
                sheet.set_column_width(column, (width + 2).min(60))?;
                sheet.write_string_with_format(0, column, name, &styles.header)?;
            }
            sheet.set_freeze_panes(1, 0)?;
            for (line, row) in (1..SHEET_ROWS).zip(rows.by_ref()) {
                for (column, (kind, text)) in (0..).zip(row?) {
                    styles.write(sheet, (line, column), kind, text)?;
                }
            }
            if rows.peek().is_none() {
                break;
            }
        }
        workbook.save(file)?;
        Ok(())
    }
}

/// A cell has no zone, so an instant goes into the step's, as it does in a column without one.
fn cell<'a>(value: Value<'a>, notation: &Notation) -> (Kind, Cow<'a, str>) {
    let mut local = String::new();
    let is_local = value.kind == Kind::Instant
        && (notation.zone.is_some() || matches!(notation.default_zone, DefaultZone::Known(_)))
        && convert(value, ColumnType::Timestamp(9), notation, &mut local).is_ok();
    if is_local { (Kind::Timestamp, local.into()) } else { (value.kind, value.text.into()) }
}

/// East Asian characters are twice as wide.
fn width(text: &str) -> u32 {
    text.chars().take(100).map(|it| if it >= '\u{2e80}' { 2 } else { 1 }).sum()
}

/// Excel shows `####` for a time that is wider than its column, so there is room for its style.
fn cell_width(kind: Kind, text: &str) -> u32 {
    let style = match kind {
        Kind::Timestamp if text.contains('.') => ".000",
        Kind::Instant => ".000 UTC",
        _ => return width(text),
    };
    width("yyyy-mm-dd hh:mm:ss") + width(style)
}

/// The days since Excel's first, if a cell holds the time exactly. Excel takes 1900 for a leap year.
fn serial_number(time: NaiveDateTime) -> Option<f64> {
    let finest = if time.year() <= LAST_YEAR_OF_MICROSECONDS { 1000 } else { 1_000_000 };
    let is_held = (time.year(), time.month()) >= (1900, 3)
        && time.year() <= 9999
        && time.nanosecond().is_multiple_of(finest);
    let days = time.and_utc().timestamp().div_euclid(86_400) + EPOCH_DAY;
    let seconds = f64::from(time.num_seconds_from_midnight()) + f64::from(time.nanosecond()) / 1e9;
    is_held.then_some(days as f64 + seconds / 86_400.0)
}

struct Styles {
    header: Format,
    /// Keeps text as text also when somebody edits the cell.
    text: Format,
    date: Format,
    /// Each without and with a fraction of a second.
    timestamps: [Format; 2],
    instants: [Format; 2],
    /// Indexed by the number of decimals.
    numbers: Vec<Format>,
}

impl Styles {
    fn new() -> Self {
        let style = |pattern: &str| Format::new().set_num_format(pattern);
        let number = |scale| style(format!("0.{}", "0".repeat(scale)).trim_end_matches('.'));
        let times = |end| ["", ".000"].map(|it| style(&format!("yyyy-mm-dd hh:mm:ss{it}{end}")));
        Self {
            header: style("@").set_bold(),
            text: style("@"),
            date: style("yyyy-mm-dd"),
            timestamps: times(""),
            // Nobody must take these for local times.
            instants: times(" \"UTC\""),
            numbers: (0..=30).map(number).collect(),
        }
    }

    /// The number and the style of a date, a timestamp or an instant.
    fn time(&self, kind: Kind, text: &str) -> Option<(f64, &Format)> {
        let (time, styles) = match kind {
            Kind::Date => {
                return Some((serial_number(text.parse::<NaiveDate>().ok()?.into())?, &self.date));
            }
            Kind::Timestamp => (
                NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok()?,
                &self.timestamps,
            ),
            _ => (DateTime::parse_from_rfc3339(text).ok()?.naive_utc(), &self.instants),
        };
        Some((serial_number(time)?, &styles[usize::from(time.nanosecond() > 0)]))
    }

    /// Whatever Excel would round, or has no type for, is written as text.
    fn write(
        &self,
        sheet: &mut Worksheet,
        at: (u32, u16),
        kind: Kind,
        text: String,
    ) -> Result<(), XlsxError> {
        let (line, column) = at;
        let number = || {
            let number = Number::plain(&text).filter(Number::survives_double)?;
            Some((text.parse::<f64>().ok()?, self.numbers.get(number.fraction.len())?))
        };
        let number = match kind {
            Kind::Null => return Ok(()),
            Kind::Bool => return sheet.write_boolean(line, column, text == "true").map(drop),
            Kind::Number => number(),
            Kind::Date | Kind::Timestamp | Kind::Instant => self.time(kind, &text),
            _ => None,
        };
        match number {
            Some((number, style)) => sheet.write_number_with_format(line, column, number, style),
            None => sheet.write_string_with_format(line, column, text, &self.text),
        }
        .map(drop)
    }
}
