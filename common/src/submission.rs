//! The JSON that starts an event, by the REST API or through a broker.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Params, Timestamp, limits};

#[derive(Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// With one of your own, a repeated submit is harmless. Without one, an id is made.
    pub eventid: Option<String>,
    pub nodemapid: String,
    pub params: Option<Parameters>,
    /// Higher goes first.
    pub priority: Option<i32>,
    /// What the event takes of the controller's capacity.
    pub weight: Option<u32>,
    /// It starts no earlier.
    pub runat: Option<Time>,
    pub description: Option<String>,
}

/// Either `a=1,b=2` as in `bt_events`, or an object in which an array stands for a `;` list.
#[derive(Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Parameters(
    #[cfg_attr(feature = "schemars", schemars(with = "ParameterForms"))] Box<RawValue>,
);

#[cfg(feature = "schemars")]
#[derive(schemars::JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[allow(dead_code, reason = "it only describes; the raw JSON keeps every digit of a number")]
enum ParameterForms {
    Text(String),
    Object(serde_json::Map<String, serde_json::Value>),
}

pub fn params(given: Option<Parameters>) -> Result<Params, String> {
    let Some(Parameters(raw)) = given else { return Ok(Params::new()) };
    match serde_json::from_str::<String>(raw.get()) {
        Ok(text) => text.parse(),
        Err(_) if raw.get().starts_with('{') => raw.get().parse(),
        Err(_) => return Err("params must be text such as \"a=1,b=2\", or an object".to_owned()),
    }
    .map_err(|error| format!("params: {error}"))
}

/// A description, target, issuer or reason, unless it is too long.
pub fn note(what: &str, text: Option<String>) -> Result<String, String> {
    let text = text.unwrap_or_default();
    if text.len() > limits::NOTE_BYTES {
        return Err(format!("the {what} is over the limit of {} bytes", limits::NOTE_BYTES));
    }
    Ok(text)
}

/// An instant, in RFC 3339.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.precisely())
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = chrono::DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?).ok();
        let time = time.filter(|it| chrono::Datelike::year(&it.to_utc()) <= 9999);
        let fault =
            || serde::de::Error::custom("write a time with its zone, like 2030-01-31T22:00:00Z");
        time.map(|it| Self(Timestamp(it.timestamp_micros()))).ok_or_else(fault)
    }
}

#[cfg(feature = "schemars")]
impl schemars::JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}
