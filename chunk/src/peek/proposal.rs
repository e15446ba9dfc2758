//! Spells a reader and its columns as a task and a table.

use std::path::Path;

use rowcall_datasource::DataSource;
use rowcall_record::names::find;
use toml_writer::ToTomlKey;

use super::Proposal;
use super::columns::TypedColumn;
use super::keys::ReaderKeys;
use crate::Result;

/// PostgreSQL keeps 63 bytes of a name. This leaves room for a number behind it.
const NAME_BYTES: usize = 56;

/// The text in lower case, with `_` between its words.
fn plain_name(text: &str, otherwise: &str) -> String {
    // MySQL takes no character of four bytes in a name.
    let words = text.split(|it: char| !it.is_alphanumeric() || it.len_utf8() > 3);
    let name = words.filter(|it| !it.is_empty()).collect::<Vec<_>>().join("_").to_lowercase();
    if name.is_empty() {
        otherwise.into()
    } else {
        name[..name.floor_char_boundary(NAME_BYTES)].into()
    }
}

/// A plain name for each text, none of which a database would take for another.
pub(super) fn distinct_names<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for text in texts {
        let plain = plain_name(text, "field");
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        let mut candidates = std::iter::once(plain.clone()).chain(numbered);
        names.extend(candidates.find(|it| find(&names, it).is_none()));
    }
    names
}

pub(super) fn propose(
    file: &Path,
    mut keys: ReaderKeys,
    columns: &[TypedColumn],
    source: &DataSource,
) -> Result<Proposal> {
    let stem = file.file_name().unwrap_or_default().to_string_lossy();
    let table = plain_name(stem.split('.').next().unwrap_or_default(), "input");
    let names = distinct_names(columns.iter().map(|it| &*it.name));
    let definitions = names.iter().zip(columns).map(|(name, it)| (&**name, it.holds, &it.profile));
    let created = source.new_table(&table, definitions);
    if created.drops_zones {
        keys.propose("timezone", "UTC");
    }

    let task = format!("tasks.{}", format!("LOAD_{}", table.to_uppercase()).to_toml_key());
    let mut writer = format!("kind = \"table\", table = \"{table}\"");
    if source.name() != "default" {
        writer += &format!(", source = {}", toml::Value::from(source.name().as_str()));
    }
    let renamed = columns.iter().enumerate().filter(|(at, it)| find(&names, &it.name) != Some(*at));
    let renamed: toml::Table =
        renamed.map(|(at, it)| (it.name.clone(), names[at].as_str().into())).collect();
    if !renamed.is_empty() {
        writer += &format!(", columns = {}", toml::Value::Table(renamed));
    }
    let reader = keys.to_toml(&format!("{task}.reader"))?;
    let task = format!("[{task}]\nkind = \"chunk\"\nwriter = {{ {writer} }}\n\n{reader}");
    Ok(Proposal { task, create_table: created.sql })
}
