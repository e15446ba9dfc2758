//! XML documents, which are read as a stream.

mod outline;
mod path;
mod read;
mod tree;
mod walk;

use rowcall_common::text::quoted;
use rowcall_record::names::{find, hint, is_alike};
use rowcall_record::{Fault, Result, fail};
use serde::Deserialize;

pub(crate) use self::outline::Outline;
use self::path::{FieldPath, Step, record_path};
use self::read::XmlDecoder;
use self::tree::{Field, Tree};
use super::{FileReaderPlan, by_rows, text};
use crate::config::{Names, PartTable, PlanContext, reader_config};
use crate::files::RowOptions;

reader_config!(XmlReaderConfig {
    path: String,
    record: String,
    fields: toml::Table,
    optional: Option<Names>,
    allow_empty: Option<bool>,
    encoding: Option<String>,
    trim: Option<bool>,
});

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum FieldConfig {
    Path(String),
    Table { path: String, join: Option<String> },
}

fn field(name: &str, config: &toml::Value, record: &[Step]) -> Result<Field> {
    let (written_path, join) = match config.clone().try_into() {
        Ok(FieldConfig::Path(path)) => (path, None),
        Ok(FieldConfig::Table { path, join }) => (path, join),
        Err(_) => fail!("expected a path, or a table with path and join"),
    };
    let path = FieldPath::new(&written_path, record)?;
    Ok(Field { name: name.to_owned(), written_path, path, join, is_optional: false })
}

pub(super) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let config: XmlReaderConfig = context.parse(table)?;
    let (record, notation) = (record_path(&config.record)?, config.notation()?);
    let (mut fields, mut names) = (Vec::new(), Vec::<String>::new());
    for (name, value) in &context.in_written_order("fields", config.fields) {
        if let Some(other) = names.iter().find(|it| is_alike(it, name)) {
            fail!("the fields {} and {} have the same name", quoted(other), quoted(name));
        }
        let located = |fault: Fault| fault.at(format!("field {}", quoted(name)));
        fields.push(field(name, value, &record).map_err(located)?);
        names.push(name.clone());
    }
    if fields.is_empty() {
        fail!("fields must give each field's path, as in {{ amount = \"Amt\" }}");
    }
    for name in config.optional.map_or(Vec::new(), Vec::from) {
        let Some(index) = find(&names, &name) else {
            fail!("optional has {}, which is no field{}", quoted(&name), hint(&name, &names));
        };
        fields[index].is_optional = true;
    }
    let decoder = XmlDecoder {
        tree: Tree::new(record, fields, config.trim.unwrap_or(true)).into(),
        encoding: config.encoding.map(|label| text::encoding(Some(&label))).transpose()?,
        allow_empty: config.allow_empty.unwrap_or(false),
    };
    Ok(by_rows(context.path(&config.path), decoder, RowOptions { notation, skip_last: Some(0) }))
}
