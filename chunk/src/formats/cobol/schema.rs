//! The types of record that a definition makes of a copybook, and how a record shows its type.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_record::{ColumnType, Fault, Result, fail, refuse};
use serde::Deserialize;

use super::CobolConfig;
use super::copybook::{self, cobol_name, field_name};
use super::layout::{Field, Layout};
use super::picture::{Dialect, Format};
use super::storage::{Placed, place_records};
use super::values::{Characters, hex};
use crate::config::Names;
use crate::files::{RecordType, RecordTypes};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordConfig {
    r#use: Option<Names>,
    /// Fields, each with the values that it has in records of this type.
    #[serde(default)]
    when: BTreeMap<String, toml::Value>,
}

struct Condition {
    field: Field,
    /// As the field's values are spelt. A blank field is empty.
    values: Vec<String>,
}

pub(super) struct Schema {
    /// The copybook's name.
    pub file: String,
    /// One for each type, or only one if there are no types.
    pub layouts: Vec<Layout>,
    pub types: Option<Arc<RecordTypes>>,
    /// Those of each type. A type without any takes the records that no other does.
    conditions: Vec<Vec<Condition>>,
    /// The length of the copybook's longest record.
    pub longest: usize,
    pub has_tables: bool,
    pub has_binary_numbers: bool,
}

fn all_names(item: &Placed, names: &mut Vec<String>) {
    names.extend(item.name.clone());
    item.areas.iter().flatten().for_each(|it| all_names(it, names));
}

fn no_such_name(name: &str, among: &str, known: &[String]) -> Fault {
    let suggestion = did_you_mean(&cobol_name(name), known.iter().map(|it| cobol_name(it)));
    Fault::fatal(format!("{} is no {among}{suggestion}", quoted(name)))
}

impl Condition {
    /// `layouts` begins with the type's own, in which the field may be filler.
    fn new<'a>(
        name: &str,
        values: &toml::Value,
        layouts: impl Iterator<Item = &'a Layout> + Clone,
    ) -> Result<Self> {
        let fields = layouts.flat_map(|it| &it.fields);
        let Some(field) = fields.clone().find(|it| it.name == field_name(name)) else {
            let known: Vec<_> = fields.map(|it| it.name.clone()).collect();
            return Err(no_such_name(name, "field of any record type", &known));
        };
        if field.is_movable {
            fail!("{name} must lie before any table with DEPENDING ON");
        }
        let spell = |value: &toml::Value| match (value, &field.format) {
            (toml::Value::String(text), Format::Text) => Ok(text.trim().to_owned()),
            (toml::Value::String(text), Format::Bytes) => Ok(text.to_lowercase()),
            (_, Format::Text | Format::Bytes) => fail!("{name} is text, so put {value} in quotes"),
            (_, format) if !format.is_integer() => {
                fail!("{name} is neither text nor a whole number")
            }
            _ => match value.as_integer().or_else(|| value.as_str()?.parse().ok()) {
                Some(number) => Ok(number.to_string()),
                None => fail!("{name} is a whole number, which {value} is not"),
            },
        };
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        Ok(Self { field: field.clone(), values: values.iter().map(spell).collect::<Result<_>>()? })
    }

    /// Puts the field's value in `text`, or else its bytes.
    fn read(&self, record: &[u8], characters: &Characters, text: &mut String) {
        let Field { offset, size, format, .. } = &self.field;
        text.clear();
        match record.get(*offset..offset + size) {
            Some(bytes) if characters.decode(format, bytes, text).is_err() => *text = hex(bytes),
            _ => {}
        }
    }
}

impl Schema {
    pub fn new(config: &CobolConfig, file: &str, text: &str, dialect: Dialect) -> Result<Self> {
        let (file, items) = (file.to_owned(), copybook::parse(text));
        let odo_slide = config.odo_slide.or(dialect.is_mainframe.then_some(true));
        let records =
            items.and_then(|it| place_records(&it, dialect)).map_err(|it| it.in_file(&file))?;
        let mut known = Vec::new();
        records.iter().for_each(|it| all_names(it, &mut known));
        let items_named = |key: &str, names: &Option<Names>| -> Result<Vec<String>> {
            let item = |name: String| match field_name(&name) {
                item if known.contains(&item) => Ok(item),
                _ => Err(no_such_name(&name, &format!("item of {file}"), &known).at(key)),
            };
            names.clone().map_or(Vec::new(), Vec::from).into_iter().map(item).collect()
        };
        let (common, raw) =
            (items_named("use", &config.r#use)?, items_named("bytes", &config.bytes)?);
        let layout = |own: &Option<Names>| {
            let chosen = [items_named("use", own)?, common.clone()].concat();
            Layout::new(&records, &chosen, &raw, odo_slide).map_err(|it| it.in_file(&file))
        };
        let of_type = |(name, it): (&String, &RecordConfig)| match &it.r#use {
            Some(Names::Many(none)) if none.is_empty() => Ok(Layout::default()),
            own => layout(own).map_err(|fault| fault.at(format!("records.{name}"))),
        };
        let layouts = match &config.records {
            Some(types) => types.iter().map(of_type).collect::<Result<_>>()?,
            None => vec![layout(&None)?],
        };
        let has = |test: fn(&Placed) -> bool| records.iter().any(|it| it.any(&test));
        let mut schema = Self {
            layouts,
            types: None,
            conditions: Vec::new(),
            longest: records.iter().map(Placed::end).max().unwrap_or(0),
            has_tables: has(|it| it.occurs.is_some()),
            has_binary_numbers: has(|it| it.format.as_ref().is_some_and(|it| !it.is_display())),
            file,
        };
        match &config.records {
            Some(types) => schema.add_types(types, config.emit.clone())?,
            None if schema.layouts[0].fields.is_empty() => fail!("{} has only filler", schema.file),
            None => {}
        }
        Ok(schema)
    }

    fn add_types(
        &mut self,
        configs: &BTreeMap<String, RecordConfig>,
        emit: Option<Names>,
    ) -> Result<()> {
        let mut types = Vec::new();
        for ((name, config), own) in configs.iter().zip(&self.layouts) {
            let layouts = std::iter::once(own).chain(&self.layouts);
            let conditions =
                config.when.iter().map(|it| Condition::new(it.0, it.1, layouts.clone()));
            let conditions = conditions.collect::<Result<_>>();
            self.conditions.push(conditions.map_err(|it| it.at(format!("records.{name}.when")))?);
            types.push(RecordType { name: name.clone(), starts: None, fields: own.names() });
        }
        if self.conditions.iter().filter(|it| it.is_empty()).count() > 1 {
            fail!("all record types but one need a when, as in when = {{ REC-TYPE = \"D\" }}");
        }
        self.types = Some(RecordTypes::new(types, emit)?);
        Ok(())
    }

    /// The fields of all types of record, in order. Each has its column type if they agree on it.
    pub fn declared_fields(&self) -> Vec<(String, Option<ColumnType>)> {
        let (mut declared, mut places) = (Vec::new(), HashMap::new());
        for field in self.layouts.iter().flat_map(|it| &it.fields) {
            let own = field.format.column_type(field.size);
            let at = *places.entry(&field.name).or_insert(declared.len());
            match declared.get_mut(at) {
                None => declared.push((field.name.clone(), Some(own))),
                Some((_, known)) => *known = known.filter(|it| *it == own),
            }
        }
        declared
    }

    /// The index of a record's layout. `text` is a buffer.
    #[inline]
    pub fn type_of(
        &self,
        record: &[u8],
        characters: &Characters,
        text: &mut String,
    ) -> Result<usize> {
        let Some(types) = &self.types else { return Ok(0) };
        let mut holds = |condition: &Condition| {
            condition.read(record, characters, text);
            condition.values.contains(text)
        };
        let mut fitting = (0..self.conditions.len()).filter(|at| {
            !self.conditions[*at].is_empty() && self.conditions[*at].iter().all(&mut holds)
        });
        let found = fitting.next().or_else(|| self.conditions.iter().position(Vec::is_empty));
        match (found, fitting.next()) {
            (Some(one), Some(other)) => {
                let [one, other] = [one, other].map(|at| quoted(&types.all[at].name));
                fail!("it has both the types {one} and {other}; make their when exclude each other")
            }
            (Some(index), None) => Ok(index),
            (None, _) => {
                let mut values = BTreeMap::new();
                for condition in self.conditions.iter().flatten() {
                    condition.read(record, characters, text);
                    values.insert(cobol_name(&condition.field.name), quoted(text));
                }
                let values: Vec<_> =
                    values.iter().map(|it| format!("{} is {}", it.0, it.1)).collect();
                refuse!("it has none of the types in records: {}", values.join(", and "))
            }
        }
    }
}
