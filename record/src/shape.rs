//! What many records share: the names of their fields, and where they came from.

use std::borrow::Cow;
use std::sync::Arc;

use rowcall_common::text::quoted;

use crate::convert::{Author, Notation};
use crate::names::{find, hint, is_alike};
use crate::{ColumnType, Fault, Result, fail};

/// What is needed to write skipped records to a file that reads like the original.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileForm {
    /// The text before the first record, such as a title and a header.
    pub head: String,
    /// Text in place of a footer, so that the reader's `skip_last` leaves out no record.
    pub foot: String,
    pub encoding: String,
    /// Whether records are blocks of one length, with no line break between them.
    pub has_blocks: bool,
}

impl FileForm {
    /// The `encoding` of a file that is not text. Its head and its records are kept in hexadecimal.
    pub const HEX: &str = "hex";

    /// What each row of the [`foot`](Self::foot) says.
    pub const FOOTER_ROW: &str = "(footer)";

    /// How many such rows to keep for a reader's `skip_last`.
    pub fn footer_rows(skip_last: u64) -> usize {
        skip_last.min(1000) as usize
    }
}

/// What records from one file or query have in common.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The name is empty if the records come from no file.
    pub file: String,
    pub notation: Notation,
    pub form: FileForm,
    /// What the reader has found out, such as the delimiter, for `rowcall peek`.
    pub detected: Vec<(&'static str, String)>,
}

/// Who wrote a field's value, which decides how its text is parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Provenance {
    pub author: Author,
    /// Whether a `convert` processor has given the field a type.
    pub is_converted: bool,
}

/// The names of a record's fields. Records share it, so that work on names is done once.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    pub names: Vec<String>,
    pub origin: Arc<Origin>,
    /// One for each field. Fields past the end of this list are as the reader gave them.
    pub provenances: Vec<Provenance>,
    /// The type that the input or a conversion declares for each field, as far as the list goes. It is
    /// only a hint, since a processor may have put any value there.
    pub types: Vec<Option<ColumnType>>,
    /// For sparse records, such as JSON objects: the fields that any of them is known to have.
    pub possible: Option<Arc<Vec<String>>>,
    /// The fields that processors have renamed, each with its name in the input.
    pub input_names: Vec<(String, String)>,
}

impl Shape {
    pub fn new(names: Vec<String>, origin: Origin) -> Arc<Self> {
        Arc::new(Self { names, origin: Arc::new(origin), ..Self::default() })
    }

    /// A shape for records that may leave fields out. It has no fields yet.
    pub fn sparse(possible: Vec<String>, origin: Arc<Origin>) -> Arc<Self> {
        Arc::new(Self { origin, possible: Some(Arc::new(possible)), ..Self::default() })
    }

    pub fn is_sparse(&self) -> bool {
        self.possible.is_some()
    }

    /// The fault of a record whose fields do not fit. If every record has the same fields, the
    /// definition is at fault, and no record may be skipped for it.
    pub fn blame(&self, fault: Fault) -> Fault {
        if self.is_sparse() { fault } else { fault.unskippable() }
    }

    pub fn with_names(&self, names: Vec<String>) -> Self {
        let (origin, possible) = (self.origin.clone(), self.possible.clone());
        let input_names = self.input_names.clone();
        Self { names, origin, possible, input_names, ..Self::default() }
    }

    /// The name under which the reader gave a field.
    pub fn input_name(&self, field: usize) -> &str {
        let name = &self.names[field];
        self.input_names.iter().find(|(now, _)| now == name).map_or(name, |(_, then)| then)
    }

    /// The index of a field that a definition names. Only a sparse record may lack it, and only if
    /// others have it: a misspelt name must not pass for NULL.
    pub fn optional(&self, name: &str) -> Result<Option<usize>> {
        match (find(&self.names, name), &self.possible) {
            (None, None) => fail!("there is no field {}{}", quoted(name), hint(name, &self.names)),
            (None, Some(possible)) if !possible.iter().any(|it| is_alike(it, name)) => fail!(
                "there is no field {}{}. If records may lack it, list it in the jsonl reader's \
                 optional, or have the program answer with a null for it",
                quoted(name),
                hint(name, &self.names)
            ),
            (index, _) => Ok(index),
        }
    }

    #[inline]
    pub fn provenance(&self, field: usize) -> Provenance {
        self.provenances.get(field).copied().unwrap_or_default()
    }

    pub fn declared(&self, field: usize) -> Option<ColumnType> {
        *self.types.get(field)?
    }

    /// How to parse a field. The reader's settings apply only to text from its own input.
    #[inline]
    pub fn notation(&self, field: usize) -> Cow<'_, Notation> {
        match self.provenance(field).author {
            Author::Input => Cow::Borrowed(&self.origin.notation),
            author => Cow::Owned(self.origin.notation.of(author)),
        }
    }

    pub fn set_provenance(&mut self, field: usize, provenance: Provenance) {
        self.provenances.resize(self.provenances.len().max(field + 1), Provenance::default());
        self.provenances[field] = provenance;
    }
}

/// Caches a value computed from a shape, until a record has a different shape.
#[derive(Default)]
pub struct ShapeCache<T>(Option<(Arc<Shape>, T)>);

impl<T> ShapeCache<T> {
    pub fn get(
        &mut self,
        shape: &Arc<Shape>,
        make: impl FnOnce(&Shape) -> Result<T>,
    ) -> Result<&T> {
        let fits = |known: &Arc<Shape>| {
            Arc::ptr_eq(known, shape)
                || known.names == shape.names
                    && known.provenances == shape.provenances
                    && Arc::ptr_eq(&known.origin, &shape.origin)
        };
        self.0.take_if(|(known, _)| !fits(known));
        Ok(match &mut self.0 {
            Some((_, made)) => made,
            none => &none.insert((shape.clone(), make(shape)?)).1,
        })
    }
}
