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
            check_binary(value, column)?;
            check_zone(value, column, notation)?;
            check_time(value, column, notation)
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

/// The database reads the text, and may guess where Rowcall would not.
fn check_time(value: Value<'_>, column: &Column, notation: &Notation) -> Result<()> {
    use ColumnType::{Date, Instant, Timestamp};
    let text = value.text.trim_ascii();
    let cause = match column.holds {
        _ if value.kind != Kind::Text => return Ok(()),
        Date | Timestamp(_) | Instant(_)
            if text.len() == 6 && text.bytes().all(|it| it.is_ascii_digit()) =>
        {
            "would guess which digits are the year; give the reader a date_format, and"
        }
        Timestamp(_) if changes_with_offset(text, notation) => "may drop its offset;",
        ColumnType::Other if column.has_dated_parts() => {
            return check_parts_have_plain_dates(value, notation);
        }
        _ => return Ok(()),
    };
    fail!("the column {} {cause} convert the field to the column's type", quoted(&column.name))
}

/// Whether the time has an offset, and another time of day in the step's zone.
fn changes_with_offset(text: &str, notation: &Notation) -> bool {
    let Some(colon) = text.find(':').filter(|at| text[*at..].contains(['+', '-', 'Z'])) else {
        return false;
    };
    let mut local = String::new();
    convert(text.into(), ColumnType::Timestamp(9), notation, &mut local).is_ok()
        && local.get(11..16) != text.get(colon.saturating_sub(2)..colon + 3)
}

/// Only the database reads a range or an array, and it knows nothing of the reader's `date_order`.
pub(super) fn check_parts_have_plain_dates(value: Value<'_>, _: &Notation) -> Result<()> {
    let mut parts = value.text.split([',', '{', '}', '[', ']', '(', ')', '"']);
    if parts.any(|it| time_may_be_misread(it.trim_ascii(), &Notation::default())) {
        fail!("the database may swap day and month inside a range or an array; write 2026-04-13");
    }
    Ok(())
}

pub(super) fn may_differ_from_session(notation: &Notation) -> bool {
    notation.zone.is_some() || matches!(notation.default_zone, DefaultZone::InDoubt(_))
}

/// Only the database reads a range or an array, and it takes their times to be in its own zone.
pub(super) fn check_parts_have_zones(value: Value<'_>, notation: &Notation) -> Result<()> {
    check_parts_have_plain_dates(value, notation)?;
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

/// The database converts by its session's zone, which must not differ from the step's.
fn check_zone(value: Value<'_>, column: &Column, notation: &Notation) -> Result<()> {
    let is_open = may_differ_from_session(notation);
    if is_open && column.has_zoned_parts() {
        return check_parts_have_zones(value, notation);
    }
    let to = match column.holds {
        ColumnType::Timestamp(_) if is_open => ColumnType::Timestamp(9),
        ColumnType::Instant(_) if is_open => ColumnType::Instant(9),
        _ => return Ok(()),
    };
    let is_fatal =
        |notation| matches!(convert(value, to, notation, &mut String::new()), Err(Fault::Fatal(_)));
    if is_fatal(&WITHOUT_ZONE) {
        fail!(
            "the column {} would convert it between times with and without a zone; set the \
             source's timezone, or give the reader one and convert the field to the column's type",
            quoted(&column.name)
        );
    }
    Ok(())
}
