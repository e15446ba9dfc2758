//! Durations as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rowcall_common::limits;
use rowcall_common::text::quoted;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A duration, written with units (`"1h 30m"`, `"500ms"`) or as a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In humantime `M` is a month, where a person who types `5M` means minutes.
        let duration = match text.trim().parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        };
        duration.filter(|it| it.as_secs_f64() <= limits::SECONDS).map(Self).ok_or_else(|| {
            format!(
                "{} is no duration of up to ten years; write it like 30s, 5m, 2h or 7d",
                quoted(text)
            )
        })
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a duration, such as \"30s\"")]
        enum Written {
            Number(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(seconds) => seconds.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
        .map_err(de::Error::custom)
    }
}
