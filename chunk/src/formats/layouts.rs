//! The key `records`, as far as it is the same for all text formats.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::names::is_alike;
use rowcall_record::{ColumnType, Row, Value, fail, field_and_value};
use serde::Deserialize;

use super::field_type::{FieldType, TypedFields};
use crate::Result;
use crate::config::Names;
use crate::files::{RecordType, RecordTypes};

/// What a field's config has in every format.
pub(super) trait FieldConfig {
    fn name(&self) -> Option<&str>;

    fn value(&self) -> Option<&str>;

    fn field_type(&self) -> Result<Option<FieldType>>;

    /// How many characters it has, if that is fixed.
    fn width(&self) -> Option<usize> {
        None
    }

    /// Its name in messages, unless it is filler.
    fn label(&self) -> Option<&str> {
        self.name().or(self.value())
    }

    /// Like [`field_type`](Self::field_type), with a fault that names the field.
    fn checked_type(&self) -> Result<Option<FieldType>> {
        let place = || format!("the field {}", quoted(self.label().unwrap_or_default()));
        self.field_type().map_err(|fault| fault.at(place()))
    }
}

/// One entry of a reader's `records`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadTypeConfig<F> {
    starts: Option<String>,
    fields: Option<Vec<F>>,
    #[serde(default)]
    ignore_rest: bool,
}

/// The fields of one type of record, as a reader splits them.
#[derive(Clone)]
pub(super) struct ReadLayout<F> {
    pub fields: Vec<F>,
    /// Whether a record may go on behind its last field.
    pub ignore_rest: bool,
    pub typed: TypedFields,
}

impl<F: FieldConfig> ReadLayout<F> {
    pub fn new(fields: Vec<F>, ignore_rest: bool) -> Result<Self> {
        let mut values = Vec::new();
        for field in &fields {
            if field.value().is_some() {
                fail!("value is for the fields of a writer's header or trailer");
            }
            let field_type = field.checked_type()?;
            values.extend(field.name().map(|name| (name.to_owned(), field_type)));
        }
        Ok(Self { fields, ignore_rest, typed: TypedFields::new(values) })
    }
}

/// Checks a reader's `records` and `emit`, and `check` each list of fields. Gives a layout for each type.
pub(super) fn read_types<F: FieldConfig>(
    records: BTreeMap<String, ReadTypeConfig<F>>,
    emit: Option<Names>,
    check: impl Fn(&[F]) -> Result<()>,
) -> Result<(Arc<RecordTypes>, Vec<ReadLayout<F>>)> {
    let (mut types, mut layouts) = (Vec::<RecordType>::new(), Vec::new());
    for (name, ReadTypeConfig { starts, fields, ignore_rest }) in records {
        let plan = || {
            let unmarked = types.iter().find(|it| it.starts.is_none());
            if starts.as_deref() == Some("") {
                fail!("starts is empty; leave it out for the type of all other records");
            } else if let Some(other) = unmarked.filter(|_| starts.is_none()) {
                fail!("it needs starts, since {} has none either", quoted(&other.name));
            }
            fields.as_deref().map_or(Ok(()), &check)?;
            let ignore_rest = ignore_rest || fields.is_none();
            let layout = ReadLayout::new(fields.unwrap_or_default(), ignore_rest)?;
            check_distinct(layout.typed.names()).map(|()| layout)
        };
        let layout = plan().map_err(|fault| fault.at(format!("records.{name}")))?;
        types.push(RecordType { name, starts, fields: layout.typed.names().to_vec() });
        layouts.push(layout);
    }
    Ok((RecordTypes::new(types, emit)?, layouts))
}

fn check_distinct(names: &[String]) -> Result<()> {
    for (index, name) in names.iter().enumerate() {
        if names[..index].iter().any(|it| is_alike(it, name)) {
            fail!("two fields have the name {}", quoted(name));
        }
    }
    Ok(())
}

/// The fields of one type of record, as a writer spells them.
#[derive(Clone)]
pub(super) struct WriteLayout<F> {
    /// What takes the place of the filler at the start of each record.
    pub starts: String,
    fields: Vec<(F, Option<FieldType>)>,
}

impl<F: FieldConfig> WriteLayout<F> {
    pub fn new(starts: String, fields: Vec<F>) -> Result<Self> {
        let typed = |field: F| field.checked_type().map(|it| (field, it));
        Ok(Self { starts, fields: fields.into_iter().map(typed).collect::<Result<_>>()? })
    }

    pub fn fields(&self) -> impl ExactSizeIterator<Item = &F> {
        self.fields.iter().map(|(field, _)| field)
    }

    /// The fields that a row has values for.
    pub fn columns(&self) -> Vec<String> {
        self.fields().filter_map(F::label).map(str::to_owned).collect()
    }

    pub fn column_types(&self) -> Vec<(String, ColumnType)> {
        let typed = self.fields.iter();
        typed.filter_map(|(field, it)| Some((field.name()?.to_owned(), it.as_ref()?.to))).collect()
    }

    /// Calls `write` for each field with its value as the field spells it, or `None` for filler.
    #[inline]
    pub fn for_each(
        &self,
        row: &Row,
        mut write: impl FnMut(&F, Option<Value<'_>>) -> Result<()>,
    ) -> Result<()> {
        let (mut values, mut text) = (row.iter(), String::new());
        for (field, field_type) in &self.fields {
            let Some(label) = field.label() else {
                write(field, None)?;
                continue;
            };
            let value = values.next().unwrap_or(Value::NULL);
            let spelt = field_type.as_ref().map(|it| it.write(value, field.width(), &mut text));
            let written = spelt.unwrap_or(Ok(value)).and_then(|it| write(field, Some(it)));
            written.map_err(|fault| fault.at(field_and_value(label, value.text)))?;
        }
        Ok(())
    }
}
