//! Refuses the values that would take another meaning as a `sql` writer's statement stores them.

use std::sync::LazyLock;

use rowcall_common::text::quoted;
use rowcall_datasource::{Assignment, Column};
use rowcall_record::convert::{DefaultZone, Notation, convert, time_may_be_misread};
use rowcall_record::{ColumnType, Kind, Value, fail};

use crate::{Fault, Result};

/// Under this notation, a conversion is fatal if it needs a zone.
static WITHOUT_ZONE: LazyLock<Notation> = LazyLock::new(|| Notation {
    default_zone: DefaultZone::InDoubt("".into()),
    ..Notation::default()
});

/// The columns that take one parameter as it is.
pub(super) struct MeaningCheck(Vec<Column>);

impl MeaningCheck {
    pub fn new(parameter: &str, assignments: &[Assignment]) -> Self {
        let whole = assignments.iter().filter(|it| it.value.whole.iter().any(|it| it == parameter));
        Self(whole.map(|it| it.table.columns[it.column].clone()).collect())
    }

    pub fn is_needless(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self, value: Value<'_>, notation: &Notation) -> Result<()> {
        self.0.iter().try_for_each(|column| {
            check_binary(value, column).and_then(|()| check_zone(value, column, notation))
        })
    }
}

fn check_binary(value: Value<'_>, column: &Column) -> Result<()> {
    use ColumnType::{BitField, Bits, Text};
    let to = match (value.kind, column.holds) {
        (Kind::Bytes, Text { .. }) if !column.decodes_binary => "text",
        (Kind::Bits, Text { .. }) if column.decodes_binary => "text",
        (Kind::Bits, Text { .. } | Bits(_) | BitField(_)) => return Ok(()),
        (Kind::Bits, _) => "decimal\" or \"text",
        (Kind::Text, BitField(_)) => "decimal\" or \"varbit",
        (Kind::Number, Bits(_)) if value.text.len() > 1 => "bit(N)",
        _ => return Ok(()),
    };
    fail!(
        "the column {} would store another value; convert the field to \"{to}\"",
        quoted(&column.name)
    )
}

pub(super) fn may_differ_from_session(notation: &Notation) -> bool {
    notation.zone.is_some() || matches!(notation.default_zone, DefaultZone::InDoubt(_))
}

/// Only the database reads a range or an array, and it knows nothing of the reader's keys.
pub(super) fn check_parts_are_plain(value: Value<'_>, notation: &Notation) -> Result<()> {
    let is_in_doubt = |part: &str| {
        let read =
            convert(part.into(), ColumnType::Instant(9), &Notation::default(), &mut String::new());
        matches!(read, Err(Fault::Fatal(_)))
            || part.len() == 6 && part.bytes().all(|it| it.is_ascii_digit())
            || !notation.date_formats.is_empty() && time_may_be_misread(part, notation)
    };
    if value.text.split(|it| "{}[](),\"\\".contains(it)).map(str::trim).any(is_in_doubt) {
        fail!(
            "it has a date that the database may misread, since the reader's keys do not apply \
             inside an array or a range; write each date as 2026-04-13"
        );
    }
    Ok(())
}

/// The database also takes their times to be in its own zone.
pub(super) fn check_parts_have_zones(value: Value<'_>, notation: &Notation) -> Result<()> {
    check_parts_are_plain(value, notation)?;
    let has_zone = |time: &str| {
        let clock = time.split_once(':').map_or("", |it| it.1).replace("BC", "");
        clock.contains(|it: char| matches!(it, '+' | '-') || it.is_alphabetic())
    };
    // An array may begin with its bounds.
    let text = value.text.rsplit('=').next().unwrap_or_default();
    if text.split(',').any(|it| it.contains(|it: char| it.is_ascii_digit()) && !has_zone(it)) {
        fail!(
            "it has a time without a zone, which the database would read in its session's; give \
             each time its offset, or give the timezone to the source and not to the reader"
        );
    }
    Ok(())
}

/// Whether it takes a zone to give the value this type.
pub(super) fn needs_zone(value: Value<'_>, to: ColumnType) -> bool {
    matches!(convert(value, to, &WITHOUT_ZONE, &mut String::new()), Err(Fault::Fatal(_)))
}

/// The database converts by its session's zone, which must not differ from the step's.
fn check_zone(value: Value<'_>, column: &Column, notation: &Notation) -> Result<()> {
    let is_open = may_differ_from_session(notation);
    if is_open && column.has_zoned_parts() {
        return check_parts_have_zones(value, notation);
    } else if column.has_date_parts() {
        return check_parts_are_plain(value, notation);
    }
    let to = match column.holds {
        ColumnType::Timestamp(_) if is_open => ColumnType::Timestamp(9),
        ColumnType::Instant(_) if is_open => ColumnType::Instant(9),
        _ => return Ok(()),
    };
    if needs_zone(value, to) {
        fail!(
            "the column {} would convert it between times with and without a zone; set the \
             source's timezone, or give the reader one and convert the field to the column's type",
            quoted(&column.name)
        );
    }
    Ok(())
}
