//! Merged cells. A sheet stores their value in the first cell only, and lists them behind its rows.

use std::sync::Arc;

use rowcall_record::{Fault, Kind, Result, Row, Value, fail};
use serde::Deserialize;

use super::SHEET_COLUMNS;
use super::archive::Part;
use super::cells::{Cells, cell_name, cell_place, is_empty_row};
use super::workbook::each_tag;
use crate::formats::limits;

/// Which records get the value of a cell that is merged over several of them.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Merged {
    Repeat,
    First,
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    top: u32,
    bottom: u32,
    left: u16,
    right: u16,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once(':').unwrap_or((text, text));
        let ((left, top), (right, bottom)) = (cell_place(first)?, cell_place(last)?);
        Some(Self { top, bottom, left: left as u16, right: right as u16 })
    }

    fn name(self) -> String {
        let (left, right) = (self.left.into(), self.right.into());
        format!("{}:{}", cell_name(left, self.top), cell_name(right, self.bottom))
    }
}

/// A sheet's merged ranges, from the top.
pub(super) fn ranges(sheet: &Part) -> Result<Arc<[Range]>> {
    let mut ranges = Vec::new();
    if sheet.may_have(&["mergeCell"])? {
        each_tag(sheet, |section, tag| {
            if section == "mergeCells" {
                ranges.extend(tag.attribute("ref")?.and_then(|it| Range::parse(&it)));
            }
            if ranges.len() > limits::MERGED_RANGES {
                fail!("it has more merged ranges than the limit of {}", limits::MERGED_RANGES);
            }
            Ok(())
        })?;
    }
    ranges.sort_by_key(|it| it.top);
    Ok(ranges.into())
}

/// A range that reaches the current row, with what its first cell has.
struct Open {
    range: Range,
    value: Option<(Kind, String)>,
    fault: Option<Fault>,
}

/// Follows the ranges down a sheet.
pub(super) struct Merges {
    ranges: Arc<[Range]>,
    next: usize,
    open: Vec<Open>,
}

impl Merges {
    pub fn new(ranges: &Arc<[Range]>) -> Self {
        Self { ranges: ranges.clone(), next: 0, open: Vec::new() }
    }

    /// Empties the covered cells of the row that `cells` has just read, which nobody can see. If it
    /// still has a value, it gets those from above as `merged` says. Records begin below `header`.
    #[inline]
    pub fn apply(
        &mut self,
        cells: &mut Cells,
        values: &mut Row,
        merged: Option<Merged>,
        header: u32,
    ) -> Result<()> {
        if self.next == self.ranges.len() && self.open.is_empty() {
            return Ok(());
        }
        let row = cells.row;
        self.advance(cells, values)?;
        for Open { range, .. } in &self.open {
            let left = usize::from(range.left) + usize::from(range.top == row);
            let covered = left..values.len().min(usize::from(range.right) + 1);
            cells.faults.retain(|(column, _)| !covered.contains(column));
            covered.for_each(|column| values.set(column, Value::NULL));
        }
        if merged == Some(Merged::First) || is_empty_row(values) {
            return Ok(());
        }
        for Open { range, value, fault } in self.open.iter().filter(|it| it.range.top < row) {
            let Some((kind, text)) = value else { continue };
            if range.top <= header {
                fail!(
                    "{} is merged from above the records into them; give the reader skip_lines = {} \
                     if the header ends in row {}, or merged = \"first\"",
                    range.name(),
                    range.bottom - 1,
                    range.bottom
                );
            } else if merged.is_none() {
                fail!(
                    "{} is merged over several records; give the reader merged = \"repeat\" if each \
                     has its value, or merged = \"first\" if only the first has",
                    range.name()
                );
            }
            let column = usize::from(range.left);
            (values.len()..=column).for_each(|_| values.push(Value::NULL));
            values.set(column, Value::new(*kind, text));
            cells.faults.extend(fault.clone().map(|it| (column, it)));
        }
        Ok(())
    }

    fn advance(&mut self, cells: &Cells, values: &Row) -> Result<()> {
        self.open.retain(|it| it.range.bottom >= cells.row);
        let mut bytes: usize = self.open.iter().flat_map(|it| &it.value).map(|it| it.1.len()).sum();
        while let Some(&range) = self.ranges.get(self.next).filter(|it| it.top <= cells.row) {
            self.next += 1;
            let column = usize::from(range.left);
            let value =
                Some(values.get(column)).filter(|it| range.top == cells.row && !it.is_null());
            let fault = cells.faults.iter().find(|it| it.0 == column).map(|it| it.1.clone());
            if range.bottom >= cells.row {
                bytes += value.map_or(0, |it| it.text.len());
                let value = value.map(|it| (it.kind, it.text.to_owned()));
                self.open.push(Open { range, value, fault });
            }
            if self.open.len() > SHEET_COLUMNS || bytes > limits::RECORD_BYTES {
                fail!("its merged ranges overlap, or hold more than a record may");
            }
        }
        Ok(())
    }
}
