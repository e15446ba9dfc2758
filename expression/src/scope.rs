//! What the names in an expression refer to.

use std::fmt;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::names::{find, is_alike};
use rowcall_record::{Record, Result, Shape, fail};

/// A field as an expression names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldName {
    /// The `header` of `header.day`.
    pub qualifier: Option<String>,
    pub name: String,
    /// Whether it stands inside an aggregate, such as `sum(amount)`.
    pub is_aggregated: bool,
}

impl fmt::Display for FieldName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.qualifier {
            Some(qualifier) => write!(f, "{qualifier}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// The records whose fields an expression can name.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub record: &'a Record,
    /// The records that qualified names refer to. If `header` is not among them, `header.day` is a
    /// field of `record`.
    pub named: &'a [(String, Record)],
}

impl<'a> From<&'a Record> for Scope<'a> {
    #[inline]
    fn from(record: &'a Record) -> Self {
        Self { record, named: record.latest_records() }
    }
}

impl<'a> Scope<'a> {
    #[inline]
    pub(crate) fn record_of(&self, binding: &Binding) -> &'a Record {
        binding.named.and_then(|it| self.named.get(it)).map_or(self.record, |(_, record)| record)
    }
}

/// Where a field was last found.
#[derive(Clone, Default)]
pub(crate) struct Binding {
    /// The index among the scope's named records.
    named: Option<usize>,
    shape: Option<Arc<Shape>>,
    /// It lies past the last field if a sparse record lacks this one.
    pub index: usize,
    /// Whether its column has been checked for doubts, as one of times and as one of numbers.
    pub is_checked: [bool; 2],
}

impl Binding {
    #[inline]
    pub fn update(&mut self, field: &FieldName, scope: Scope<'_>) -> Result<()> {
        if let Some(qualifier) = &field.qualifier {
            let mut names = scope.named.iter().map(|(name, _)| name);
            let exact = names.clone().position(|name| name == qualifier);
            self.named = exact.or_else(|| names.position(|name| is_alike(name, qualifier)));
            if self.named.is_none() && !scope.named.is_empty() && qualifier.ends_with("trailer") {
                fail!("{field} is not known yet, since a trailer follows its records; use expect");
            }
        }
        let shape = &scope.record_of(self).shape;
        if self.shape.as_ref().is_some_and(|known| Arc::ptr_eq(known, shape)) {
            return Ok(());
        }
        self.find_in(shape, field)
    }

    #[cold]
    fn find_in(&mut self, shape: &Arc<Shape>, field: &FieldName) -> Result<()> {
        let index = match (self.named, &field.qualifier) {
            (Some(_), Some(record)) => shape.optional(&field.name).map_err(|it| it.at(record)),
            _ => shape.optional(&field.to_string()),
        };
        self.index = index?.unwrap_or(shape.names.len());
        if self.shape.as_ref().is_none_or(|known| !Arc::ptr_eq(&known.origin, &shape.origin)) {
            self.is_checked = Default::default();
        }
        self.shape = Some(shape.clone());
        Ok(())
    }
}

/// Fails if a text in double quotes could be meant as a field of this shape.
pub(crate) fn check_no_field(text: &str, shape: &Shape) -> Result<()> {
    let possible = shape.possible.as_deref().map_or(&[][..], Vec::as_slice);
    if find(&shape.names, text).or(find(possible, text)).is_some() {
        fail!("\"{text}\" may be a text or a field; write {} or `{text}`", quoted(text));
    }
    Ok(())
}
