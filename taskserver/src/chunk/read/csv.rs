//! CSV and its relatives: finding the delimiter and the header, and reading records under it.

use std::sync::Arc;

use rowcall_common::text::{clean, quoted};
use rowcall_store::chunk::{Row, Value};

use super::delimited::Syntax;
use super::files::Format;
use super::input::{Input, is_blank};
use super::survey::{Line, Reading, Sampled, is_empty};
use crate::chunk::{Fault, Record, Result};
use rowcall_record::{Origin, Shape};
use rowcall_record::{fail, refuse};

/// How much of a file's head shows what its delimiter and header are.
const SAMPLE_LINES: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct CsvOptions {
    pub syntax: Syntax,
    /// The delimiters to choose from, the likeliest first.
    pub delimiters: Vec<u8>,
    /// The fields' names, in place of a header's.
    pub names: Option<Vec<String>>,
    pub header: bool,
    /// Whether there may be a title above the header.
    pub seek_header: bool,
    pub keep_empty_rows: bool,
}

pub(super) struct Csv {
    options: CsvOptions,
    shape: Arc<Shape>,
    header: String,
    /// Columns with no name and nothing in them, as spreadsheets leave behind. The last is first.
    unused: Vec<usize>,
    /// The names that the writer has.
    expected: Vec<String>,
}

/// Whether a field can only be a number with a decimal comma.
fn has_decimal_comma(value: Value<'_>) -> bool {
    let digits =
        |part: &str, marks: &str| part.chars().all(|it| it.is_ascii_digit() || marks.contains(it));
    value.text.split_once(',').is_some_and(|(whole, fraction)| {
        digits(whole, "-.") && digits(fraction, "") && !matches!(fraction.len(), 0 | 3)
    })
}

impl Csv {
    pub fn new(options: CsvOptions) -> Self {
        let (shape, header, unused, expected) = Default::default();
        Self { options, shape, header, unused, expected }
    }

    fn names_in(&mut self, header: &Sampled, below: &[Sampled]) -> Result<Vec<String>> {
        if header.raw.contains('\0') {
            fail!(
                "it holds NUL characters; if it is UTF-16, give the reader encoding = \"utf-16le\""
            );
        } else if header.row.is_empty() {
            fail!("its quotes are not in pairs around whole fields");
        }
        let mut names: Vec<String> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (index, value) in header.row.iter().enumerate() {
            match value.text.trim() {
                "" if below.iter().all(|it| is_empty(it.row.get(index))) => {
                    self.unused.insert(0, index)
                }
                "" => names.push(format!("column_{}", index + 1)),
                name if !seen.insert(name) => {
                    fail!("it names {} twice; give the reader other names as fields", quoted(name))
                }
                name => names.push(name.to_owned()),
            }
        }
        Ok(names)
    }

    /// Takes out the columns without a name, which must be empty.
    fn fit_to_header(&self, row: &mut Row) -> Result<()> {
        let (found, named) = (row.len(), self.shape.names.len());
        for index in self.unused.iter().filter(|index| **index < found) {
            match row.get(*index) {
                value if is_empty(value) => row.remove(*index),
                value => {
                    refuse!("column {} has no name, and holds {}", index + 1, quoted(value.text))
                }
            }
        }
        while row.len() > named && is_empty(row.get(row.len() - 1)) {
            row.remove(row.len() - 1);
        }
        if row.len() != named {
            let delimiter = char::from(self.options.syntax.delimiter);
            let expected = found + named - row.len();
            refuse!(
                "the number of its fields is {found}, not {expected}, with delimiter = {delimiter:?}"
            );
        }
        Ok(())
    }
}

impl Format for Csv {
    fn survey(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        let mut start = (head.offset, head.line);
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while lines.len() < SAMPLE_LINES && bytes < SAMPLE_BYTES {
            let mut text = String::new();
            match head.next_line(&mut text) {
                Ok(true) if lines.is_empty() && is_blank(&text) => continue,
                Ok(true) => bytes += text.len(),
                Err(fault) if lines.len() < 2 => return Err(fault),
                // The reader meets a later fault when it gets there.
                Ok(false) | Err(_) => break,
            }
            lines.push(Line { text, end: (head.offset, head.line) });
        }
        let reading = Reading::best(&lines, &self.options, &self.expected, origin.notation.decimal);
        let Reading { delimiter, records, .. } = reading.map_err(|fault| fault.at(&head.name))?;
        self.options.syntax.delimiter = delimiter;
        origin.notation.point_in_doubt = self.options.syntax.delimiter == b';'
            || records.iter().any(|record| record.row.iter().any(has_decimal_comma));

        let mut names = self.options.names.clone();
        (self.header, self.unused) = Default::default();
        if let Some((header, below)) = records.split_first().filter(|_| self.options.header) {
            (start, self.header) = (header.end, header.raw.trim_end().to_owned());
            let above = lines.iter().take_while(|it| it.end <= start);
            origin.form.head.extend(above.map(|it| clean(&it.text)));
            if names.is_none() {
                let place = format!("{}, line {} (the header)", head.name, start.1);
                names = Some(self.names_in(header, below).map_err(|fault| fault.at(place))?);
            }
        }
        // An export that found no rows leaves a header. One that failed leaves nothing.
        let Some(names) = names else { fail!("{} is empty: it has not even a header", head.name) };
        self.shape = Shape::new(names, origin);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        record.reshape(&self.shape);
        loop {
            record.raw.clear();
            record.row.clear();
            record.line = input.line + 1;
            if !input.next_line(&mut record.raw)? {
                return Ok(false);
            }
            let mut unreadable = false;
            let more = |raw: &mut String| input.next_line(raw).inspect_err(|_| unreadable = true);
            match self.options.syntax.split(&mut record.raw, &mut record.row, more) {
                Err(fault @ Fault::Fatal(_)) if !unreadable => return Err(fault.at(record.label())),
                result => result?,
            }
            // One quoted field is how a row of one column says that it is empty on purpose.
            let on_purpose =
                self.shape.names.len() == 1 && !is_blank(&record.raw) && record.row.len() == 1;
            if self.options.keep_empty_rows || on_purpose || !record.row.iter().all(is_empty) {
                break;
            }
        }
        if record.raw.starts_with(&self.header)
            && record.row.len() > 1
            && record.raw.trim_end() == self.header
        {
            refuse!("it repeats the header");
        }
        if record.row.len() != self.shape.names.len() || !self.unused.is_empty() {
            self.fit_to_header(&mut record.row)?;
        }
        Ok(true)
    }

    fn expect(&mut self, names: Vec<String>) {
        self.expected = names;
    }

    fn fields(&self) -> Vec<String> {
        self.shape.names.clone()
    }
}
