//! A field of a record type in CSV, which a definition gives as a table or by its name alone.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::formats::field_type::{FieldType, field_config};
use crate::formats::layouts::FieldConfig;

field_config!(FieldTable {});

#[derive(Clone)]
pub(super) struct CsvField(FieldTable);

impl<'de> Deserialize<'de> for CsvField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // An untagged enum would not say what is wrong with a table.
        let table = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(name) => FieldTable { name: Some(name), ..FieldTable::default() },
            table => FieldTable::deserialize(table).map_err(|it| D::Error::custom(it.message()))?,
        };
        Ok(Self(table))
    }
}

impl FieldConfig for CsvField {
    fn name(&self) -> Option<&str> {
        self.0.name()
    }

    fn value(&self) -> Option<&str> {
        self.0.value()
    }

    fn field_type(&self) -> crate::Result<Option<FieldType>> {
        self.0.field_type()
    }
}
