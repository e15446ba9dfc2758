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

impl Seconds {
    /// Reads text where people are apt to mean a time of day, as for a deadline. There, digits
    /// such as `2200` need a unit too.
    pub(crate) fn unlike_a_time_of_day(text: &str) -> Result<Self, String> {
        if hours_and_minutes(text.trim()) { Err(no_time_of_day(text)) } else { text.parse() }
    }
}

/// Whether it is `630`, `2200` or `18.30`, or `220000` with seconds.
fn hours_and_minutes(text: &str) -> bool {
    let digits = match text.split_once('.') {
        Some((hours, minutes)) if minutes.len() == 2 => format!("{hours}{minutes}"),
        _ => text.to_owned(),
    };
    match (digits.len(), digits.parse::<u32>()) {
        (3 | 4, Ok(number)) => number <= 2400 && number % 100 < 60,
        (6, Ok(number)) => number < 240_000 && number % 10_000 < 6000 && number % 100 < 60,
        _ => false,
    }
}

/// Whether it is `0600`, `06.00`, `6:00` or `6am`. Nobody pads a number of seconds with zeros.
fn is_written_as_time_of_day(text: &str) -> bool {
    let text = text.to_lowercase();
    let digits = text.strip_suffix("am").or(text.strip_suffix("pm")).unwrap_or(&text).trim_end();
    let is_padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    !digits.is_empty()
        && digits.chars().all(|c| c.is_ascii_digit() || c == '.' || c == ':')
        && (is_padded || digits.contains(':') || digits.len() < text.len())
}

fn no_time_of_day(text: &str) -> String {
    format!(
        "{} looks like a time of day, and this is a duration; write how long, with a unit, like \
         30s, 10m or 8h",
        quoted(text)
    )
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_written_as_time_of_day(text.trim()) {
            return Err(no_time_of_day(text));
        }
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
