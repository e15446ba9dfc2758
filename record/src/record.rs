//! A record: named values, and where they came from.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use rowcall_common::text::quoted;

use crate::convert::Author;
use crate::names::{find, is_alike};
use crate::{Fault, Kind, Provenance, Result, Row, Shape, Value, is_number, json, refuse};

/// Named values, in order. A name is found whatever its case and spacing.
#[derive(Clone, Debug, Default)]
pub struct Record {
    #[doc(hidden)]
    pub shape: Arc<Shape>,
    #[doc(hidden)]
    pub row: Row,
    #[doc(hidden)]
    pub line: u64,
    /// The text of a record from a file, which is kept if the record is skipped.
    #[doc(hidden)]
    pub raw: String,
    /// The latest record of each other type in its file, by the type's name.
    #[doc(hidden)]
    pub latest: Option<Arc<Vec<(String, Self)>>>,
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

    /// A field's text as a `T`. If it does not parse, the record is bad.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let text = self.text(name)?;
        text.parse().map_err(|cause| Fault::bad(cause).at(field_and_value(name, text)))
    }

    /// Replaces a field's value, or adds the field at the end.
    pub fn set<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) {
        let (value, found) = (value.into(), find(&self.shape.names, name));
        let index = found.unwrap_or(self.row.len());
        if value.kind == Kind::Text
            && self.shape.origin.notation.is_regional()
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
            if index < shape.types.len() {
                shape.types.remove(index);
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
        shape.types.clear();
    }

    /// The names and values, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.shape.names.iter().map(String::as_str).zip(self.row.iter())
    }

    /// The line where it begins in its file, or else its number among all records read, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The latest record of another type in its file, such as `header`, if the reader has that type.
    /// Its fields are NULL until the file has had one.
    pub fn latest(&self, record_type: &str) -> Option<&Self> {
        let named = self.latest_records().iter().find(|(name, _)| is_alike(name, record_type));
        named.map(|(_, record)| record)
    }

    #[doc(hidden)]
    #[inline]
    pub fn latest_records(&self) -> &[(String, Self)] {
        self.latest.as_deref().map_or(&[], Vec::as_slice)
    }

    /// One JSON object.
    pub fn to_json(&self) -> String {
        let mut text = Vec::new();
        json::write(&self.shape.names, &self.row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }

    #[doc(hidden)]
    #[inline]
    pub fn reshape(&mut self, shape: &Arc<Shape>) {
        if !Arc::ptr_eq(&self.shape, shape) {
            self.shape = shape.clone();
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> usize {
        // Each record of a chunk may follow a header of its own.
        let latest: usize = self.latest_records().iter().map(|(_, it)| it.row.bytes()).sum();
        size_of::<Self>() + self.row.bytes() + self.raw.len() + latest
    }

    /// Names the record in a message.
    #[doc(hidden)]
    pub fn label(&self) -> String {
        line_label(&self.shape.origin.file, self.line)
    }
}

/// Names a record in a message, by its file and line or else by its number.
pub fn line_label(file: &str, line: u64) -> String {
    if file.is_empty() { format!("record {line}") } else { format!("{file}, line {line}") }
}

/// Names a value in a message.
pub fn field_and_value(name: &str, text: &str) -> String {
    format!("column {}, value {}", quoted(name), quoted(text))
}
