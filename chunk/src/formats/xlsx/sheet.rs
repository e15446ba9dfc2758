//! The sheet that a reader takes from a workbook.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::names::hint;
use rowcall_record::{Result, Row, fail, line_label};

use super::archive::{Archive, Part};
use super::cells::{CellOptions, Cells, is_empty_row};
use super::merges::{self, Merged, Merges, Range};
use super::workbook::{SheetEntry, Workbook, total_rows};
use crate::files::SeekableFile;
use crate::formats::limits;

pub(super) struct Sheet {
    pub file: String,
    pub total_rows: Vec<u32>,
    workbook: Arc<Workbook>,
    part: Part,
    options: CellOptions,
    merged_ranges: Arc<[Range]>,
    /// Some programs calculate nothing, and store a 0 with every formula.
    distrusts_zero: bool,
}

impl Sheet {
    pub fn open(file: &SeekableFile, name: Option<&str>, options: &CellOptions) -> Result<Self> {
        let mut archive = Archive::open(file)?;
        let workbook = Arc::new(Workbook::read(&mut archive)?);
        let entry = match name {
            Some(name) => named(&workbook, name, file.name())?,
            None => only_sheet(&mut archive, &workbook, options)?,
        };
        let part = archive.part(&entry.path, limits::SHEET_BYTES)?;
        let mut distrusts_zero = false;
        if workbook.awaits_calculation && part.may_have(&["</f>", ":f>"])? {
            let (mut cells, mut values) = (Cells::new(&part, &workbook, options)?, Row::default());
            while !cells.has_result && cells.next_row(&mut values)? {}
            distrusts_zero = !cells.has_result;
        }
        let (file, merged_ranges) = (file.name().to_owned(), merges::ranges(&part)?);
        let total_rows = total_rows(&mut archive, &entry.path)?;
        Ok(Self {
            file,
            total_rows,
            workbook,
            part,
            options: options.clone(),
            merged_ranges,
            distrusts_zero,
        })
    }

    pub fn rows(&self) -> Result<SheetRows> {
        let mut cells = Cells::new(&self.part, &self.workbook, &self.options)?;
        cells.distrusts_zero = self.distrusts_zero;
        Ok(SheetRows { file: self.file.clone(), cells, merges: Merges::new(&self.merged_ranges) })
    }
}

fn named<'a>(workbook: &'a Workbook, name: &str, file: &str) -> Result<&'a SheetEntry> {
    let (sheets, plain) = (&workbook.sheets, |name: &str| name.trim().to_lowercase());
    let alike = || sheets.iter().find(|it| plain(&it.name) == plain(name));
    let Some(sheet) = sheets.iter().find(|it| it.name == name).or_else(alike) else {
        let names: Vec<_> = sheets.iter().map(|it| it.name.clone()).collect();
        fail!("{file} has no sheet {}{}", quoted(name), hint(name, &names));
    };
    Ok(sheet)
}

/// The one visible sheet that has values.
fn only_sheet<'a>(
    archive: &mut Archive,
    workbook: &'a Arc<Workbook>,
    options: &CellOptions,
) -> Result<&'a SheetEntry> {
    for are_hidden in [false, true] {
        let mut filled = Vec::new();
        for sheet in workbook.sheets.iter().filter(|it| it.is_hidden == are_hidden) {
            let part = archive.part(&sheet.path, limits::SHEET_BYTES)?;
            if Cells::new(&part, workbook, options)?.next_row(&mut Row::default())? {
                filled.push(sheet);
            }
        }
        let names: Vec<_> = filled.iter().map(|it| quoted(&it.name)).collect();
        let (file, names) = (archive.name(), names.join(", "));
        match filled[..] {
            [] => {}
            [sheet] if !are_hidden => return Ok(sheet),
            [first, ..] => fail!(
                "{file} has values {}: {names}; give the reader the one to read, as in sheet = {:?}",
                if are_hidden { "only in hidden sheets" } else { "in several sheets" },
                first.name
            ),
        }
    }
    Ok(&workbook.sheets[0])
}

/// A sheet's rows as a person sees them.
pub(super) struct SheetRows {
    file: String,
    pub cells: Cells,
    merges: Merges,
}

impl SheetRows {
    /// Reads the next row that is not empty. Records begin below row `header`.
    #[inline]
    pub fn next(&mut self, values: &mut Row, merged: Option<Merged>, header: u32) -> Result<bool> {
        while self.cells.next_row(values)? {
            let applied = match self.cells.row <= header {
                true => self.merges.apply(&mut self.cells, values, Some(Merged::Repeat), 0),
                false => self.merges.apply(&mut self.cells, values, merged, header),
            };
            applied.map_err(|fault| fault.at(line_label(&self.file, self.cells.row.into())))?;
            if !is_empty_row(values) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
