//! A record as one JSON object. Numbers pass as text, so that every digit stays.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use rowcall_common::text::quoted;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Kind, Result, Row, Shape, Value, refuse};

/// Appends the object, on one line and without a line break.
pub fn write(names: &[String], row: &Row, out: &mut Vec<u8>) {
    let string = |out: &mut Vec<u8>, text: &str| {
        serde_json::to_writer(out, text).expect("memory takes any string");
    };
    out.push(b'{');
    for (index, (name, value)) in names.iter().zip(row.iter()).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        string(out, name);
        out.push(b':');
        match value.kind {
            Kind::Null => out.extend(b"null"),
            Kind::Number | Kind::Bool => out.extend(value.text.as_bytes()),
            // In a document, a line break can only be spacing.
            Kind::Json => out.extend(value.text.bytes().filter(|it| !matches!(it, b'\r' | b'\n'))),
            _ => string(out, value.text),
        }
    }
    out.push(b'}');
}

/// Reads one object into `row`. `shape` is replaced if the object has different keys.
pub fn read(text: &str, shape: &mut Arc<Shape>, row: &mut Row) -> Result<()> {
    row.clear();
    let mut parser = serde_json::Deserializer::from_str(text);
    let object = parser.deserialize_map(Object { known: &shape.names, row });
    match object.and_then(|names| parser.end().map(|()| names)) {
        Ok(None) => {}
        Ok(Some(names)) => {
            let mut seen = std::collections::HashSet::new();
            if let Some(twice) = names.iter().find(|name| !seen.insert(*name)) {
                refuse!("it has the key {} twice", quoted(twice));
            }
            *shape = Arc::new(shape.with_names(names));
        }
        Err(error) => {
            let cause = error.to_string().replace("line 1 column", "character");
            refuse!("each line must be one whole JSON object: {cause}");
        }
    }
    Ok(())
}

struct Object<'a> {
    known: &'a [String],
    row: &'a mut Row,
}

#[derive(serde::Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Object<'_> {
    /// The keys, unless they are the known ones.
    type Value = Option<Vec<String>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Self { known, row } = self;
        let mut other: Option<Vec<String>> = None;
        while let Some((Borrowed(key), value)) = map.next_entry::<_, &RawValue>()? {
            if other.is_some() || known.get(row.len()).is_none_or(|name| *name != key) {
                other.get_or_insert_with(|| known[..row.len()].to_vec()).push(key.into_owned());
            }
            let text = value.get();
            match text.as_bytes().first() {
                Some(b'"') => {
                    let Borrowed(text) = serde_json::from_str(text).map_err(A::Error::custom)?;
                    row.push(Value::from(&*text));
                }
                Some(b'n') => row.push(Value::NULL),
                Some(b't' | b'f') => row.push(Value::new(Kind::Bool, text)),
                Some(b'{' | b'[') => row.push(Value::new(Kind::Json, text)),
                _ => row.push(Value::new(Kind::Number, text)),
            }
        }
        Ok(other.or_else(|| (row.len() < known.len()).then(|| known[..row.len()].to_vec())))
    }
}
