//! Converts between text parameters and a task's own types.

use std::fmt::Display;

use anyhow::{Context, ensure};
use rowcall_common::Params;
use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::template::missing_parameter;
use rowcall_common::text::quoted;
use serde::de::value::SeqDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserializer, Serialize, forward_to_deserialize_any};

/// Fills a task's type from its parameters, or says which of them is wrong.
pub(super) fn read<T: DeserializeOwned>(params: &Params) -> Result<T, String> {
    T::deserialize(All(params)).map_err(|error| match error {
        ParamError::Missing(name) => missing_parameter(name, params),
        ParamError::Unfit(message) => message,
    })
}

pub(super) fn write<T: Serialize>(outputs: &T) -> anyhow::Result<Params> {
    const UNFIT: &str = "the outputs cannot be kept";
    let json = serde_json::to_string(outputs).context(UNFIT)?;
    if json == "null" {
        return Ok(Params::new());
    }
    ensure!(json.starts_with('{'), "{UNFIT}: they need names; return a struct, a map or ()");
    json.parse().context(UNFIT)
}

#[derive(Debug, thiserror::Error)]
enum ParamError {
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error("{0}")]
    Unfit(String),
}

impl de::Error for ParamError {
    fn custom<T: Display>(message: T) -> Self {
        Self::Unfit(message.to_string())
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Missing(name)
    }
}

/// All parameters, as a map.
struct All<'a>(&'a Params);

impl<'de> Deserializer<'de> for All<'de> {
    type Error = ParamError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let values = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        visitor.visit_map(ParamEntries { values, current: ("", "") })
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

/// Adds the parameter's name to any error in its value.
struct ParamEntries<'a, I> {
    values: I,
    current: (&'a str, &'a str),
}

impl<'de, I: Iterator<Item = (&'de str, &'de str)>> MapAccess<'de> for ParamEntries<'de, I> {
    type Error = ParamError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, ParamError> {
        let Some(entry) = self.values.next() else { return Ok(None) };
        self.current = entry;
        seed.deserialize(Value(entry.0)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, ParamError> {
        let (name, value) = self.current;
        seed.deserialize(Value(value)).map_err(|error| {
            ParamError::Unfit(format!(
                "the parameter {} cannot be {}: {error}",
                quoted(name),
                quoted(value)
            ))
        })
    }
}

/// One parameter's text.
struct Value<'a>(&'a str);

impl<'de> IntoDeserializer<'de, ParamError> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($($deserialize:ident $visit:ident $type:ty),*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
            let expected = concat!("expected a number that fits ", stringify!($type));
            visitor.$visit(self.0.trim().parse().map_err(|_| ParamError::Unfit(expected.to_owned()))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = ParamError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        match rowcall_common::text::boolean(self.0.trim()) {
            Some(flag) => visitor.visit_bool(flag),
            None => Err(ParamError::Unfit("expected true, yes, 1, false, no or 0".to_owned())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let entries = self.0.split(LIST_SEPARATOR).filter(|_| !self.0.is_empty());
        SeqDeserializer::new(entries.map(|entry| Value(entry.trim()))).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    numbers! {
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
        deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple_struct map struct identifier
        ignored_any
    }
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Side {
        Debit,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Posting {
        branch: String,
        day: NaiveDate,
        amounts: Vec<i64>,
        month_end: bool,
        side: Side,
        rate: Option<f64>,
    }

    const WRITTEN: &str = "branch=007,day=2024-02-29,amounts=1; -2,month_end=yes,side=Debit,x=1";

    fn posting(text: &str) -> Result<Posting, String> {
        read(&text.parse().unwrap())
    }

    #[test]
    fn text_becomes_types_and_types_text() {
        let outputs = write(&posting(WRITTEN).unwrap()).unwrap();
        let text = "amounts=1;-2,branch=007,day=2024-02-29,month_end=true,rate=,side=Debit";
        assert_eq!(outputs.to_string(), text);
        assert_eq!(posting(text), posting(WRITTEN));
        assert_eq!(read::<Params>(&outputs).unwrap(), outputs);
        assert_eq!(read::<()>(&outputs), Ok(()));
        assert!(posting(&format!("{WRITTEN},amounts=")).unwrap().amounts.is_empty());
    }

    #[test]
    fn a_fault_names_the_parameter() {
        for (text, message) in [
            (WRITTEN.replace("branch", "Branch"), "'branch' is missing; did you mean 'Branch'?"),
            (format!("{WRITTEN},amounts=1;x"), "'amounts' cannot be '1;x': expected a number"),
            (format!("{WRITTEN},day=2023-02-29"), "'day' cannot be '2023-02-29'"),
        ] {
            let error = posting(&text).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn outputs_need_names() {
        assert!(write(&()).unwrap().is_empty());
        assert!(write(&5).unwrap_err().to_string().contains("need names"));
    }
}
