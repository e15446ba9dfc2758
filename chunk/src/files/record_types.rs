//! The types of record that a file may have, in any format.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::fail;
use rowcall_record::names::{find, hint, is_alike};

use crate::config::Names;
use crate::{Fault, Result};

/// The names of the types that must begin and end each file.
pub(crate) const HEADER: &str = "header";
pub(crate) const TRAILER: &str = "trailer";

/// How much of a record or of `starts` a message shows.
const SHOWN_CHARS: usize = 10;

#[derive(Debug)]
pub struct RecordType {
    pub name: String,
    /// What its records begin with.
    pub starts: Option<String>,
    /// The names of its values, in order.
    pub fields: Vec<String>,
}

/// A reader's `records` and `emit`. A type is known by its index.
#[derive(Debug)]
pub struct RecordTypes {
    pub(crate) all: Vec<RecordType>,
    /// The types whose records go to the processors and the writer.
    pub(crate) emitted: Vec<usize>,
    /// The fields of all those types.
    pub(crate) emitted_fields: Vec<String>,
    pub(crate) header: Option<usize>,
    pub(crate) trailer: Option<usize>,
}

impl RecordTypes {
    pub(crate) fn new(all: Vec<RecordType>, emit: Option<Names>) -> Result<Arc<Self>> {
        let names: Vec<_> = all.iter().map(|it| it.name.clone()).collect();
        for (index, one) in all.iter().enumerate() {
            for other in &all[..index] {
                let (first, second) = (quoted(&other.name), quoted(&one.name));
                if is_alike(&one.name, &other.name) {
                    fail!("the record types {first} and {second} have the same name");
                } else if one.starts.is_some() && one.starts == other.starts {
                    fail!("the record types {first} and {second} have the same starts");
                }
            }
        }
        let emit = match emit.map(Vec::from) {
            None if names.len() == 1 => names.clone(),
            Some(emit) if !emit.is_empty() => emit,
            _ if names.is_empty() => fail!("records must have at least one type"),
            _ => fail!("emit must name the type whose records are written: {}", names.join(", ")),
        };
        let (mut emitted, mut emitted_fields) = (Vec::new(), Vec::new());
        for name in &emit {
            let Some(index) = find(&names, name) else {
                fail!("emit: there is no record type {}{}", quoted(name), hint(name, &names));
            };
            if all[index].fields.is_empty() {
                fail!("emit: the record type {} has no field with a name", quoted(name));
            }
            let is_new = |field: &&String| find(&emitted_fields, field).is_none();
            let new: Vec<_> = all[index].fields.iter().filter(is_new).cloned().collect();
            emitted_fields.extend(new);
            emitted.push(index);
        }
        let (header, trailer) = (find(&names, HEADER), find(&names, TRAILER));
        Ok(Arc::new(Self { all, emitted, emitted_fields, header, trailer }))
    }

    /// The type with the longest `starts` that the text begins with, or else the type without one.
    pub(crate) fn by_start(&self, text: &str) -> Result<usize> {
        self.choose(text, |starts| text.starts_with(starts))
    }

    /// The type whose `starts` is the whole text, or else the type without one.
    pub(crate) fn by_value(&self, text: &str) -> Result<usize> {
        self.choose(text, |starts| text == starts)
    }

    #[inline]
    fn choose(&self, text: &str, fits: impl Fn(&str) -> bool) -> Result<usize> {
        let fitting = self.all.iter().enumerate();
        let fitting = fitting.filter(|(_, it)| it.starts.as_deref().is_none_or(&fits));
        let best = fitting.max_by_key(|(_, it)| it.starts.as_ref().map(String::len));
        best.map(|(index, _)| index).ok_or_else(|| self.unknown(text))
    }

    /// The fault of a record that has none of the types. `found` is what should have told its type.
    pub(crate) fn unknown(&self, found: &str) -> Fault {
        let shown = |text: &str| {
            let text = text.trim_end_matches(['\r', '\n']);
            quoted(&text.chars().take(SHOWN_CHARS).collect::<String>()).to_string()
        };
        let describe = |it: &RecordType| match &it.starts {
            Some(starts) => format!("{} starts with {}", it.name, shown(starts)),
            None => it.name.clone(),
        };
        let known: Vec<_> = self.all.iter().map(describe).collect();
        Fault::bad(format!(
            "{} begins no known type of record ({})",
            shown(found),
            known.join(", ")
        ))
    }

    /// Whether it has types that describe other records, or mark the ends of a file.
    pub(crate) fn has_structure(&self) -> bool {
        let describes = |index| !self.is_emitted(index) && !self.all[index].fields.is_empty();
        self.header.or(self.trailer).is_some() || (0..self.all.len()).any(describes)
    }

    /// Whether the type stands below the records that it describes, as `batch_trailer` does.
    pub(crate) fn is_trailer(&self, index: usize) -> bool {
        self.all[index].name.to_lowercase().ends_with(TRAILER)
    }

    pub(crate) fn is_emitted(&self, index: usize) -> bool {
        self.emitted.contains(&index)
    }
}
