//! Reads a sheet's rows from its XML.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::{Fault, Kind, Result, Row, Value, fail, refuse};

use super::archive::Part;
use super::number::NumberReader;
use super::workbook::{Workbook, rich_text, unescape};
use super::{SHEET_COLUMNS, SHEET_ROWS};
use crate::files::is_blank;
use crate::formats::limits;
use crate::formats::markup::{Markup, Tag, Token};

/// The reader's settings for single cells.
#[derive(Clone)]
pub(super) struct CellOptions {
    pub trim: bool,
    /// The texts and error values that mean NULL.
    pub nulls: Vec<String>,
    pub exact_exponents: bool,
}

/// The column from 0 and the row from 1 of a name such as `B7`.
#[inline]
pub(super) fn cell_place(name: &str) -> Option<(usize, u32)> {
    let (letters, digits) = name.split_at(name.bytes().position(|it| !it.is_ascii_alphabetic())?);
    let letter = |sum: usize, it: u8| sum * 26 + usize::from(it.to_ascii_uppercase() - b'A') + 1;
    let column = (1..=3).contains(&letters.len()).then(|| letters.bytes().fold(0, letter) - 1)?;
    Some((column, digits.parse().ok()?)).filter(|_| column < SHEET_COLUMNS)
}

pub(super) fn cell_name(column: usize, row: u32) -> String {
    format!("{}{row}", rust_xlsxwriter::utility::column_number_to_name(column as u16))
}

#[derive(Clone, Copy, Default, PartialEq)]
enum CellType {
    #[default]
    Number,
    SharedText,
    /// A formula's text, a text in the cell itself, or a date in ISO form.
    Text,
    Bool,
    Error,
}

#[derive(Default)]
struct Cell {
    kind: CellType,
    style: usize,
    /// What `<v>` or `<is>` holds, and whether there is one.
    stored: String,
    has_value: bool,
    formula: String,
    has_formula: bool,
}

pub(super) struct Cells {
    markup: Markup,
    buffer: Vec<u8>,
    workbook: Arc<Workbook>,
    options: CellOptions,
    cell: Cell,
    /// The number of the last row read, from 1.
    pub row: u32,
    /// The cells of that row that have no good value, each with its column.
    pub faults: Vec<(usize, Fault)>,
    /// Whether a formula has had a result other than 0.
    pub has_result: bool,
    /// Whether a formula's 0 only stands in for a result.
    pub distrusts_zero: bool,
}

impl Cells {
    pub fn new(part: &Part, workbook: &Arc<Workbook>, options: &CellOptions) -> Result<Self> {
        Ok(Self {
            markup: part.markup()?,
            buffer: Vec::new(),
            workbook: workbook.clone(),
            options: options.clone(),
            cell: Cell::default(),
            row: 0,
            faults: Vec::new(),
            has_result: false,
            distrusts_zero: false,
        })
    }

    /// Reads the next row that has a value, from column A to its last value.
    pub fn next_row(&mut self, values: &mut Row) -> Result<bool> {
        values.clear();
        self.faults.clear();
        while values.is_empty() {
            match self.markup.next(&mut self.buffer)? {
                Token::Start(tag) => match (self.markup.depth(), tag.name()) {
                    (1, "worksheet") | (2, "sheetData") => {}
                    (1, _) => return Err(self.markup.locate(Fault::fatal("it is no sheet"))),
                    (3, "row") => {
                        let row = row_number(&tag, self.row);
                        self.row = row.map_err(|fault| self.markup.locate(fault))?;
                        self.read_cells(values)?;
                    }
                    _ => self.markup.skip_element(&mut self.buffer)?,
                },
                Token::Done => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    fn read_cells(&mut self, values: &mut Row) -> Result<()> {
        let mut next_column = 0;
        loop {
            match self.markup.next(&mut self.buffer)? {
                Token::Start(tag) if tag.name() == "c" => {
                    let column = self.cell.begin(&tag, next_column);
                    let column = column.map_err(|fault| self.markup.locate(fault))?;
                    self.read_content()?;
                    self.push_cell(column, values).map_err(|fault| self.markup.locate(fault))?;
                    next_column = column + 1;
                }
                Token::Start(_) => self.markup.skip_element(&mut self.buffer)?,
                Token::End | Token::Done => return Ok(()),
                _ => {}
            }
        }
    }

    #[inline]
    fn read_content(&mut self) -> Result<()> {
        let Self { markup, buffer, cell, .. } = self;
        loop {
            match markup.next(buffer)? {
                Token::Start(tag) => match tag.name() {
                    "v" if !cell.has_value => {
                        cell.has_value = true;
                        markup.text(buffer, &mut cell.stored)?;
                        if cell.kind == CellType::Text {
                            unescape(&mut cell.stored);
                        }
                    }
                    "is" => {
                        cell.stored.clear();
                        (cell.kind, cell.has_value) = (CellType::Text, true);
                        rich_text(markup, buffer, &mut cell.stored)?;
                    }
                    "f" => {
                        cell.has_formula = true;
                        markup.text(buffer, &mut cell.formula)?;
                    }
                    _ => markup.skip_element(buffer)?,
                },
                Token::End | Token::Done => return Ok(()),
                _ => {}
            }
        }
    }

    /// A cell without a good value gets what it stores, as text. The fault is that of the sheet.
    #[inline]
    fn push_cell(&mut self, column: usize, values: &mut Row) -> Result<()> {
        let Self { cell, options, workbook, .. } = self;
        let (stored, mut fault) = (cell.stored.trim_ascii(), None);
        let mut text = match cell.kind {
            CellType::Text => cell.stored.as_str(),
            CellType::SharedText if !stored.is_empty() => {
                let text = stored.parse().ok().and_then(|index| workbook.text(index));
                text.ok_or_else(|| Fault::fatal("a cell refers to a text that is not there"))?
            }
            _ => stored,
        };
        let formula;
        if cell.has_formula {
            let is_missing = !cell.has_value || cell.kind != CellType::Text && stored.is_empty();
            self.has_result |= !is_missing && stored != "0";
            if is_missing || self.distrusts_zero && stored == "0" {
                formula = format!("={}", cell.formula);
                (text, fault) = (&formula, Some(Fault::bad(NOT_CALCULATED)));
            }
        }
        let is_text = matches!(cell.kind, CellType::Text | CellType::SharedText);
        text = if is_text && options.trim { text.trim() } else { text };
        if text.is_empty() || options.nulls.iter().any(|null| null == text) {
            return Ok(());
        }
        (values.len()..column).for_each(|_| values.push(Value::NULL));
        let numbers = NumberReader {
            counts_from_1904: workbook.counts_from_1904,
            exact_exponents: options.exact_exponents,
        };
        let pushed = values.push_with(|out| match (cell.kind, fault) {
            (_, Some(fault)) => Err(fault),
            (CellType::Number, _) => numbers.write(text, workbook.style(cell.style), out),
            (CellType::Error, _) => refuse!(
                "it is an error value; mend its formula, or give the reader null = {text:?}"
            ),
            (CellType::Bool, _) => {
                let Some(flag) = rowcall_common::text::boolean(text) else {
                    refuse!("the cell is stored as true or false, and is neither");
                };
                out.push_str(Value::from(flag).text);
                Ok(Kind::Bool)
            }
            (CellType::Text | CellType::SharedText, _) => {
                out.push_str(text);
                Ok(Kind::Text)
            }
        });
        if let Err(fault) = pushed {
            values.push(text.into());
            let place = format!("cell {}, value {}", cell_name(column, self.row), quoted(text));
            self.faults.push((column, fault.at(place)));
        }
        if values.bytes() > limits::RECORD_BYTES {
            fail!("row {} is over the limit of {} MiB", self.row, limits::RECORD_BYTES >> 20);
        }
        Ok(())
    }
}

const NOT_CALCULATED: &str =
    "its formula was never calculated; open the workbook in a spreadsheet, and save it";

pub(super) fn is_empty_row(values: &Row) -> bool {
    values.iter().all(|it| is_blank(it.text))
}

fn row_number(tag: &Tag<'_>, above: u32) -> Result<u32> {
    let mut number = Some(above + 1);
    tag.attributes(|name, value| {
        number = if name == "r" { value.parse().ok() } else { number };
        Ok(())
    })?;
    match number {
        Some(number) if number > above && number <= SHEET_ROWS => Ok(number),
        _ => fail!("the row after row {above} is out of order, or beyond a sheet's {SHEET_ROWS}"),
    }
}

impl Cell {
    /// Returns the cell's column, which must not lie before `next`.
    #[inline]
    fn begin(&mut self, tag: &Tag<'_>, next: usize) -> Result<usize> {
        (self.kind, self.style) = Default::default();
        (self.has_value, self.has_formula) = (false, false);
        self.stored.clear();
        self.formula.clear();
        let mut column = Some(next);
        tag.attributes(|name, value| {
            match (name, value) {
                ("r", _) => column = cell_place(value).map(|it| it.0),
                ("s", _) => self.style = value.parse().unwrap_or(0),
                ("t", "n" | "") => {}
                ("t", "s") => self.kind = CellType::SharedText,
                ("t", "str" | "inlineStr" | "d") => self.kind = CellType::Text,
                ("t", "b") => self.kind = CellType::Bool,
                ("t", "e") => self.kind = CellType::Error,
                ("t", _) => fail!("a cell has the unknown type {}", quoted(value)),
                _ => {}
            }
            Ok(())
        })?;
        let column = column.filter(|it| (next..SHEET_COLUMNS).contains(it));
        column.ok_or_else(|| Fault::fatal("a cell is out of order, or beyond the last column"))
    }
}
