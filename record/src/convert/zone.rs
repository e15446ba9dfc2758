//! Converts between instants and times without a zone.

use std::sync::Arc;

use chrono::{NaiveDateTime, TimeDelta};
use rowcall_common::Zone;

use super::Notation;
use crate::{Result, fail, refuse};

/// The zone of times that have none, where the reader sets no `timezone`.
#[derive(Clone, Debug, Default)]
pub enum DefaultZone {
    #[default]
    Utc,
    /// A source's `timezone`.
    Known(Zone),
    /// No zone may be assumed. The text says why, and what to set.
    InDoubt(Arc<str>),
}

/// `None` is UTC.
fn zone_of(notation: &Notation) -> Result<Option<&Zone>> {
    match (&notation.zone, &notation.default_zone) {
        (Some(zone), _) | (None, DefaultZone::Known(zone)) => Ok(Some(zone)),
        (None, DefaultZone::Utc) => Ok(None),
        (None, DefaultZone::InDoubt(cause)) => {
            fail!("it would be converted between times with and without a zone, and {cause}")
        }
    }
}

pub(super) fn to_local(utc: NaiveDateTime, notation: &Notation) -> Result<NaiveDateTime> {
    let offset = zone_of(notation)?.map_or(0, |zone| zone.offset(utc.and_utc().timestamp()));
    Ok(utc + TimeDelta::seconds(offset))
}

pub(super) fn to_utc(local: NaiveDateTime, notation: &Notation) -> Result<NaiveDateTime> {
    let Some(zone) = zone_of(notation)? else { return Ok(local) };
    let reading = local.and_utc().timestamp();
    if !zone.is_unambiguous(reading) {
        refuse!("clocks in the step's timezone skip or repeat this time; write its offset");
    }
    Ok(local + TimeDelta::seconds(zone.first_instant(reading) - reading))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::convert;
    use crate::{DeclaredType, Fault, Kind, Value};

    fn converted(value: Value<'_>, declared: &str, notation: &Notation) -> Result<String> {
        let mut out = String::new();
        convert(value, DeclaredType::parse(declared).standard(), notation, &mut out).map(|_| out)
    }

    #[test]
    fn only_a_change_between_zoned_and_zoneless_needs_the_zone() {
        let shanghai = Zone::named("Asia/Shanghai").unwrap();
        let in_doubt =
            Notation { default_zone: DefaultZone::InDoubt("set it".into()), ..Default::default() };
        let by_reader = Notation { zone: Some(shanghai.clone()), ..in_doubt.clone() };
        let by_source =
            Notation { default_zone: DefaultZone::Known(shanghai), ..Default::default() };
        let instant = Value::new(Kind::Instant, "2026-04-12T16:00:00Z");
        for (value, declared, right) in [
            (instant, "timestamp", "2026-04-13 00:00:00"),
            (instant, "date", "2026-04-13"),
            ("2026-04-13 00:00".into(), "timestamptz", instant.text),
            ("2026-04-13".into(), "timestamptz", instant.text),
        ] {
            assert!(matches!(converted(value, declared, &in_doubt), Err(Fault::Fatal(_))));
            for notation in [&by_reader, &by_source] {
                assert_eq!(converted(value, declared, notation).as_deref(), Ok(right));
            }
        }
        for (text, declared) in
            [(instant.text, "timestamptz"), ("2026-04-13 01:00:00", "timestamp")]
        {
            assert_eq!(converted(text.into(), declared, &in_doubt).as_deref(), Ok(text));
        }
    }
}
