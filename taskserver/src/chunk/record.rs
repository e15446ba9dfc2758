//! A record: named values, and where they came from.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_store::chunk::{Kind, Row, Value, is_number, place};

use super::convert::Notation;
use super::fault::{fail, refuse};
use super::{Fault, Result, json};

/// What records from one file or query have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    /// Empty for records from anywhere else.
    pub file: String,
    pub notation: Notation,
    /// Whether records may leave out the fields that they have no value for, as JSON objects do.
    pub sparse: bool,
}

/// The names of a record's fields. Records share it, so that work on names is done once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub names: Vec<String>,
    pub origin: Arc<Origin>,
}

impl Shape {
    pub fn new(names: Vec<String>, origin: Origin) -> Arc<Self> {
        Arc::new(Self { names, origin: Arc::new(origin) })
    }

    pub fn with_names(&self, names: Vec<String>) -> Arc<Self> {
        Arc::new(Self { names, origin: self.origin.clone() })
    }

    /// The place of a field that a definition names. Only a sparse record may lack it.
    pub fn optional(&self, name: &str) -> Result<Option<usize>> {
        match find(&self.names, name) {
            None if !self.origin.sparse => {
                fail!("there is no field {}{}", quoted(name), hint(name, &self.names))
            }
            index => Ok(index),
        }
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase)
}

/// The place of `name` as it is spelt or else, if only one fits, whatever the case and spacing.
pub(crate) fn find<S: AsRef<str>>(names: &[S], name: &str) -> Option<usize> {
    names.iter().position(|it| it.as_ref() == name).or_else(|| {
        let alike = |index: &usize| letters(names[*index].as_ref()).eq(letters(name));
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
                || known.names == shape.names && Arc::ptr_eq(&known.origin, &shape.origin)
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
    pub fn new() -> Self {
        Self::default()
    }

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
        match find(&self.shape.names, name) {
            Some(index) => self.row.set(index, value.into()),
            None => {
                Arc::make_mut(&mut self.shape).names.push(name.to_owned());
                self.row.push(value.into());
            }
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
            Arc::make_mut(&mut self.shape).names.remove(index);
            self.row.remove(index);
        }
    }

    /// Takes all fields out.
    pub fn clear(&mut self) {
        self.row.clear();
        Arc::make_mut(&mut self.shape).names.clear();
    }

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
