//! A record: named values, and where they came from.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_store::chunk::{FileForm, Kind, Row, Value, is_number, place};

use super::convert::{Author, Notation};
use super::fault::{fail, refuse};
use super::{Fault, Result, json};

/// What records from one file or query have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    /// Empty for records from anywhere else.
    pub file: String,
    pub notation: Notation,
    pub form: FileForm,
}

/// Where a field's value comes from, which says how its text is to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Provenance {
    pub author: Author,
    /// Whether a `convert` has said what type it has.
    pub is_converted: bool,
}

/// The names of a record's fields. Records share it, so that work on names is done once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub names: Vec<String>,
    pub origin: Arc<Origin>,
    /// Of each field. Those past its end are as the reader gave them.
    pub provenances: Vec<Provenance>,
    /// If records may leave fields out, as JSON objects do, those that they are known to have at times.
    pub possible: Option<Arc<Vec<String>>>,
}

impl Shape {
    pub fn new(names: Vec<String>, origin: Origin) -> Arc<Self> {
        Arc::new(Self { names, origin: Arc::new(origin), ..Self::default() })
    }

    /// Has no fields yet, and may have any.
    pub fn sparse(possible: Vec<String>, origin: Arc<Origin>) -> Arc<Self> {
        Arc::new(Self { origin, possible: Some(Arc::new(possible)), ..Self::default() })
    }

    pub fn is_sparse(&self) -> bool {
        self.possible.is_some()
    }

    pub fn with_names(&self, names: Vec<String>) -> Self {
        let (origin, possible) = (self.origin.clone(), self.possible.clone());
        Self { names, origin, possible, provenances: Vec::new() }
    }

    /// The place of a field that a definition names. Only a sparse record may lack it, and only if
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

    /// The reader's settings describe its input, and no text that anybody else wrote.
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

/// A name without its case, spacing and punctuation. Symbols stay: `fee %` is not `fee`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let is_spacing = |it: &char| it.is_whitespace() || "_-.,:/'\"()[]?*（）\u{feff}".contains(*it);
    name.chars().filter(move |it| !is_spacing(it)).flat_map(char::to_lowercase)
}

pub(crate) fn is_alike(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// The place of `name` as it is spelt or else, if only one fits, whatever the case and spacing.
pub(crate) fn find<S: AsRef<str>>(names: &[S], name: &str) -> Option<usize> {
    names.iter().position(|it| it.as_ref() == name).or_else(|| {
        let alike = |index: &usize| is_alike(names[*index].as_ref(), name);
        let mut alike = (0..names.len()).filter(alike);
        alike.next().filter(|_| alike.next().is_none() && letters(name).next().is_some())
    })
}

/// Follows the words that `name` is not among `names`.
pub(crate) fn hint(name: &str, names: &[String]) -> String {
    match did_you_mean(name, names) {
        none if none.is_empty() => format!(" (there are: {})", names.join(", ")),
        suggestion => suggestion,
    }
}

/// What was worked out from the last shape, kept until a record has another.
pub(crate) struct PerShape<T>(Option<(Arc<Shape>, T)>);

impl<T> Default for PerShape<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> PerShape<T> {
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

/// Named values, in order. A name is found whatever its case and spacing.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub(crate) shape: Arc<Shape>,
    pub(crate) row: Row,
    /// Where it begins in its file, or else its number among all records read, from 1.
    pub(crate) line: u64,
    /// The text of a record from a file, which is kept if the record is skipped.
    pub(crate) raw: String,
}

impl Record {
    /// A record without fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// A field's value, if the record has the field.
    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        find(&self.shape.names, name).map(|index| self.row.get(index))
    }

    /// A field's text. If the field is missing or NULL, the record is bad.
    pub fn text(&self, name: &str) -> Result<&str> {
        match self.get(name) {
            Some(value) if !value.is_null() => Ok(value.text),
            _ => refuse!("field {} has no value", quoted(name)),
        }
    }

    /// A field's text as a `T`. If it is none, the record is bad.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let text = self.text(name)?;
        text.parse().map_err(|cause| Fault::bad(cause).at(field_and_value(name, text)))
    }

    /// Replaces a field's value, or adds the field at the end.
    pub fn set<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        let (value, found) = (value.into(), find(&self.shape.names, name));
        let index = found.unwrap_or(self.row.len());
        if value.kind == Kind::Text
            && self.shape.origin.notation.is_peculiar()
            && value != self.row.get(index)
        {
            let provenance = Provenance { author: Author::Processor, is_converted: false };
            Arc::make_mut(&mut self.shape).set_provenance(index, provenance);
        }
        if found.is_some() {
            self.row.set(index, value);
        } else {
            Arc::make_mut(&mut self.shape).names.push(name.to_owned());
            self.row.push(value);
        }
    }

    /// Like [`set`](Self::set), for a number of any type that prints as one.
    pub fn set_number(&mut self, name: &str, number: impl Display) {
        let text = number.to_string();
        self.set(name, Value::new(if is_number(&text) { Kind::Number } else { Kind::Text }, &text));
    }

    /// Takes a field out, if it is there.
    pub fn remove(&mut self, name: &str) {
        if let Some(index) = find(&self.shape.names, name) {
            let shape = Arc::make_mut(&mut self.shape);
            shape.names.remove(index);
            if index < shape.provenances.len() {
                shape.provenances.remove(index);
            }
            self.row.remove(index);
        }
    }

    /// Takes all fields out.
    pub fn clear(&mut self) {
        self.row.clear();
        let shape = Arc::make_mut(&mut self.shape);
        shape.names.clear();
        shape.provenances.clear();
    }

    /// The names and values, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.shape.names.iter().map(String::as_str).zip(self.row.iter())
    }

    /// Where it begins in its file, or else its number among all records read, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// One JSON object.
    pub fn to_json(&self) -> String {
        let mut text = Vec::new();
        json::write(&self.shape.names, &self.row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    pub(crate) fn reshape(&mut self, shape: &Arc<Shape>) {
        if !Arc::ptr_eq(&self.shape, shape) {
            self.shape = shape.clone();
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.row.bytes() + self.raw.len()
    }

    /// Where it came from, for a message.
    pub(crate) fn place(&self) -> String {
        place(&self.shape.origin.file, self.line)
    }
}

/// Names a value in a message.
pub(crate) fn field_and_value(name: &str, text: &str) -> String {
    format!("column {}, value {}", quoted(name), quoted(text))
}
