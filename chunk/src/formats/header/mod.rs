//! Titles and headers, for the formats whose files are tables: CSV and workbooks.

mod cell_type;
mod columns;
mod sample;
mod table;

use std::sync::Arc;

use rowcall_record::names::find;
use rowcall_record::{Origin, Result, Shape, fail, line_label};

pub(super) use self::cell_type::{CellType, Typing};
pub(super) use self::columns::Columns;
use self::columns::FileHeader;
pub(super) use self::sample::{SAMPLE_LINES, SampleRecord, has_decimal_comma, is_empty};
pub(super) use self::table::Table;
use crate::config::Names;

/// What a reader knows of its files' headers.
#[derive(Clone)]
pub(crate) struct Headers {
    /// The fields' names, in place of a header's.
    pub names: Option<Vec<String>>,
    pub has_header: bool,
    /// Whether the definition vouches for a header that looks like a record.
    is_stated: bool,
    may_have_title: bool,
    /// The columns that a file may lack.
    optional: Vec<String>,
    /// The names that the writer takes.
    pub expected: Vec<String>,
    /// The header of the first file that was begun.
    first: Option<FileHeader>,
}

impl Headers {
    /// Takes the reader's keys of these names.
    pub fn new(
        header: Option<bool>,
        fields: Option<Vec<String>>,
        optional: Option<Names>,
        has_skip_lines: bool,
    ) -> Result<Self> {
        // A list of fields alone leaves open whether the first line is a record.
        let has_header = match (header, &fields) {
            (Some(false), None) => fail!("with no header, fields must list the names"),
            (None, Some(_)) => fail!("with fields, say header = true or false"),
            (header, _) => header.unwrap_or(true),
        };
        if optional.is_some() && fields.is_some() {
            fail!("optional is for the names of a header, so it cannot stand beside fields");
        }
        Ok(Self {
            // Fields require the key, so beside them only skip_lines vouches for a header.
            is_stated: if fields.is_some() { has_skip_lines } else { header.is_some() },
            names: fields,
            has_header,
            may_have_title: !has_skip_lines,
            optional: optional.map_or(Vec::new(), Into::into),
            expected: Vec::new(),
            first: None,
        })
    }

    /// The columns of a file with the rows of this [`Table`]. They must fit those of the first file.
    pub fn columns(&mut self, file: &str, records: &[SampleRecord]) -> Result<Columns> {
        let (header, below) = match (records.split_first(), &self.names) {
            (Some(split), _) if self.has_header => split,
            (_, Some(fields)) => return Ok(Columns::by_place(fields).padded_like(records)),
            // An export that found no rows still has a header, so an empty file means that it failed.
            (_, None) => fail!("{file} is empty: it has not even a header"),
        };
        let columns = match &self.names {
            Some(fields) => Columns::of_fields(fields, header),
            None => Columns::of_header(header, below),
        };
        let label = format!("{} (the header)", line_label(file, header.end.1));
        let columns = columns.map_err(|fault| fault.at(label))?.below(header);
        let header = FileHeader::new(file, header);
        let first = self.first.get_or_insert_with(|| header.clone());
        match &self.names {
            Some(fields) => header.has_order_of(first, fields)?,
            None => header.has_columns_of(first, &self.optional)?,
        }
        Ok(columns.padded_like(below))
    }

    /// The records of a file that lacks an optional column are sparse, like JSON objects.
    pub fn shape(&self, columns: &Columns, origin: Origin) -> Arc<Shape> {
        let (names, optional) = (&columns.names, &self.optional);
        if optional.iter().all(|name| find(names, name).is_some()) {
            return Shape::new(names.clone(), origin);
        }
        let possible = names.iter().chain(optional).cloned().collect();
        Arc::new(Shape::sparse(possible, Arc::new(origin)).with_names(names.clone()))
    }
}
