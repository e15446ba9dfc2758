//! Reads CSV whose first field tells the type of each record.

use std::cmp::Reverse;
use std::sync::Arc;

use rowcall_record::{Origin, Record, Result, Row, Shape, fail, refuse};

use super::fields::CsvField;
use super::read::{CsvDecoder, SAMPLE_BYTES};
use super::split::Syntax;
use crate::files::{Decoder, Input, RecordTypes};
use crate::formats::header::{Columns, SAMPLE_LINES, is_empty};
use crate::formats::layouts::{FieldConfig, ReadLayout};

#[derive(Clone)]
pub(super) struct CsvTypesDecoder {
    /// Splits the rows.
    rows: CsvDecoder,
    types: Arc<RecordTypes>,
    layouts: Vec<ReadLayout<CsvField>>,
    current: Option<usize>,
    spare: Row,
}

impl CsvTypesDecoder {
    pub fn new(
        mut rows: CsvDecoder,
        types: Arc<RecordTypes>,
        layouts: Vec<ReadLayout<CsvField>>,
    ) -> Self {
        // By this width, lines that a stray quote has joined are recognised as records.
        let width = layouts[types.emitted[0]].fields.len();
        rows.columns = Columns::by_place(&vec![String::new(); width]);
        Self { rows, types, layouts, current: None, spare: Row::default() }
    }

    /// How many lines have a type's `starts` before this delimiter, and how many split into that
    /// type's fields.
    fn evidence(&self, lines: &[String], delimiter: u8) -> (usize, usize) {
        let syntax = Syntax { delimiter, ..self.rows.options.syntax.clone() };
        let (mut marked, mut fitting) = (0, 0);
        for line in lines {
            let mut row = Row::default();
            if syntax.split(&mut line.clone(), &mut row, |_| Ok(false)).is_ok()
                && row.len() > 1
                && let Ok(index) = self.types.by_value(row.get(0).text)
            {
                marked += usize::from(self.types.all[index].starts.is_some());
                fitting += usize::from(row.len() == self.layouts[index].fields.len());
            }
        }
        (marked, fitting)
    }

    fn find_delimiter(&self, head: &mut Input) -> Result<u8> {
        let (mut lines, mut line, start) = (Vec::new(), String::new(), head.offset);
        // Any fault is reported when the reader gets there.
        while lines.len() < SAMPLE_LINES
            && head.offset - start < SAMPLE_BYTES as u64
            && head.next_line(&mut line) == Ok(true)
        {
            lines.push(std::mem::take(&mut line));
        }
        let delimiters = self.rows.options.delimiters.iter();
        let mut found: Vec<_> = delimiters.map(|it| (self.evidence(&lines, *it), *it)).collect();
        found.sort_by_key(|(evidence, _)| Reverse(*evidence));
        if let [(best, one), (next, other), ..] = found[..]
            && best == next
            && best != (0, 0)
        {
            fail!(
                "{}: its fields may end at {:?} or at {:?}; give the reader a delimiter",
                head.file.name,
                char::from(one),
                char::from(other)
            );
        }
        Ok(found[0].1)
    }
}

fn check_width(row: &Row, layout: &ReadLayout<CsvField>, name: &str) -> Result<()> {
    let (found, wanted) = (row.len(), layout.fields.len());
    if found < wanted {
        refuse!("it has {found} fields, and a {name} record has {wanted}");
    } else if !layout.ignore_rest && !row.iter().skip(wanted).all(is_empty) {
        refuse!(
            "it has {found} fields, and a {name} record has {wanted}, counting the first; list \
             each in fields, as \"\" to drop it, or give the type ignore_rest = true"
        );
    }
    Ok(())
}

impl Decoder for CsvTypesDecoder {
    fn begin(&mut self, head: &mut Input, mut origin: Origin) -> Result<(u64, u64)> {
        let start = (head.offset, head.line);
        self.rows.options.syntax.delimiter = self.find_delimiter(head)?;
        origin.notation.point_in_doubt = self.rows.options.syntax.delimiter == b';';
        self.layouts.iter_mut().for_each(|it| it.typed.begin(&origin.notation));
        self.rows.shape = Shape::new(Vec::new(), origin);
        Ok(start)
    }

    fn read(&mut self, input: &mut Input, record: &mut Record) -> Result<bool> {
        self.current = None;
        let split = match self.rows.next_row(input, record) {
            Ok(false) => return Ok(false),
            Err(fault) if !fault.is_bad() => return Err(fault),
            split => split.map(drop),
        };
        let index = *self.current.insert(self.types.by_value(record.row.get(0).text)?);
        let (layout, row) = (&mut self.layouts[index], &mut record.row);
        let verdict = split.and_then(|()| check_width(row, layout, &self.types.all[index].name));
        self.spare.clear_with_text_of(row);
        for (place, _) in layout.fields.iter().enumerate().filter(|it| it.1.name().is_some()) {
            self.spare.push_from(row, place, row.get(place).kind);
        }
        std::mem::swap(row, &mut self.spare);
        layout.typed.apply(record, verdict).map(|()| true)
    }

    fn splits_at_commas(&self) -> bool {
        self.rows.splits_at_commas()
    }

    fn record_types(&self) -> Option<&Arc<RecordTypes>> {
        Some(&self.types)
    }

    fn record_type(&self) -> Option<usize> {
        self.current
    }
}
