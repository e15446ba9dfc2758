//! The time zone of a source's sessions.

use rowcall_common::Zone;
use rowcall_record::{Kind, Row, Value};

/// A source's `timezone`.
#[derive(Clone, Debug)]
pub struct Timezone {
    pub name: String,
    pub rules: Zone,
}

impl Timezone {
    pub fn named(name: &str) -> Result<Self, String> {
        let name = if is_utc(name.trim()) { "UTC" } else { name.trim() };
        let rules = Zone::named(if name == "UTC" { "" } else { name })?;
        Ok(Self { name: name.to_owned(), rules })
    }
}

/// Whether a zone of this name has always been UTC.
pub(crate) fn is_utc(name: &str) -> bool {
    let names = "UTC UCT UTC0 GMT GMT0 GMT+0 GMT-0 Greenwich Universal Zulu +00:00 <+00>-00";
    let name = name.strip_prefix("Etc/").unwrap_or(name);
    name.is_empty() || names.split(' ').any(|it| it.eq_ignore_ascii_case(name))
}

/// The text of each instant in a row.
pub(crate) fn instants(row: &Row) -> impl Iterator<Item = &str> {
    row.iter().filter(|it| it.kind == Kind::Instant).map(|it| it.text)
}

/// A copy of the row, in which each instant is the text that `spell` gives for it.
pub(crate) fn respelt(row: &Row, spell: impl Fn(&str) -> Option<String>) -> Row {
    let mut copy = Row::default();
    for value in row.iter() {
        let text = (value.kind == Kind::Instant).then(|| spell(value.text)).flatten();
        copy.push(text.as_ref().map_or(value, Value::from));
    }
    copy
}
