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
    /// Parses a deadline. People tend to mean a time of day there, so digits such as `2200` are
    /// refused unless they have a unit.
    pub(crate) fn parse_deadline(text: &str) -> Result<Self, String> {
        if could_be_time_of_day(text.trim()) { Err(time_of_day_error(text)) } else { text.parse() }
    }
}

/// Whether the text is like `630`, `2200` or `18.30`, or `220000` with seconds.
fn could_be_time_of_day(text: &str) -> bool {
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

/// Whether the text is like `0600`, `06.00`, `6:00` or `6am`. Nobody pads seconds with zeros.
fn is_written_as_time_of_day(text: &str) -> bool {
    let text = text.to_lowercase();
    let digits = text.strip_suffix("am").or(text.strip_suffix("pm")).unwrap_or(&text).trim_end();
    let is_padded = matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]);
    !digits.is_empty()
        && digits.chars().all(|c| c.is_ascii_digit() || c == '.' || c == ':')
        && (is_padded || digits.contains(':') || digits.len() < text.len())
}

fn time_of_day_error(text: &str) -> String {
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
            return Err(time_of_day_error(text));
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
        enum NumberOrText {
            Number(f64),
            Text(String),
        }
        match NumberOrText::deserialize(deserializer)? {
            NumberOrText::Number(seconds) => seconds.to_string().parse(),
            NumberOrText::Text(text) => text.parse(),
        }
        .map_err(de::Error::custom)
    }
}
