//! Reads the text that a `sql` writer's statement gives to a column of dates or booleans, as the
//! table writer does. A database would take `130426` for a day in 2013, and drop an offset.

use rowcall_common::text::quoted;
use rowcall_datasource::{Assignment, Script};
use rowcall_record::convert::{Notation, Special, classified, convert};
use rowcall_record::{ColumnType, Fault, Kind, Result, Value, fail};

use super::meaning::needs_zone;

/// How to read one parameter.
pub(super) struct TimeReader {
    column: String,
    to: ColumnType,
    special: (Special, ColumnType),
    /// The words that the statement itself deals with, as in `nullif(:day, 'n/a')`.
    placeholders: Vec<String>,
    /// Whether the statement has no other use for it, which may depend on its spelling.
    may_respell: bool,
    is_routed: bool,
}

impl TimeReader {
    /// `None` unless the parameter is known to go to such a column as it is.
    pub fn new(parameter: &str, script: &Script, assignments: &[Assignment]) -> Option<Self> {
        let uses = |it: &Assignment| it.value.whole.iter().filter(|it| *it == parameter).count();
        let type_of = |it: &Assignment| widest(it.table.columns[it.column].holds);
        let (first, to) =
            assignments.iter().filter(|it| uses(it) > 0).find_map(|it| Some((it, type_of(it)?)))?;
        let alike = assignments.iter().filter(|it| type_of(it) == Some(to));
        let column = &first.table.columns[first.column];
        Some(Self {
            column: quoted(&column.name),
            to,
            special: (column.special, column.holds),
            placeholders: script.literals_compared_with(parameter),
            may_respell: alike.map(uses).sum::<usize>()
                >= script.parameters().filter(|it| ***it == *parameter).count(),
            is_routed: first.value.routes(parameter),
        })
    }

    /// Appends the value in a spelling that every database reads rightly.
    pub fn read(&self, value: Value<'_>, notation: &Notation, out: &mut String) -> Result<Kind> {
        let (start, text) = (out.len(), value.text.trim_ascii());
        if value.kind == Kind::Text
            && !text.is_empty()
            && !self.placeholders.iter().any(|it| it == value.text)
        {
            // The database puts a time without an offset into its session's zone.
            let to = match self.to {
                ColumnType::Instant(digits) if needs_zone(value, self.to) => {
                    ColumnType::Timestamp(digits)
                }
                to => to,
            };
            match convert(value, to, notation, out) {
                Ok(kind) => {
                    let has_offset = || kind == Kind::Timestamp && needs_zone(value, to);
                    let is_iso = kind != Kind::Bool && text.get(..10) == out[start..].get(..10);
                    if self.may_respell && (!is_iso || kind == Kind::Instant || has_offset()) {
                        return Ok(kind);
                    } else if has_offset() {
                        fail!(
                            "the column {} would drop its offset; convert the field to \"timestamp\"",
                            self.column
                        );
                    }
                }
                Err(Fault::Bad(_)) if self.is_routed || self.is_left_to_database(text) => {}
                Err(fault) => return Err(classified(fault, value, to, notation)),
            }
        }
        out.truncate(start);
        out.push_str(value.text);
        Ok(value.kind)
    }

    /// Whether it is a special value, or a plain date before a time that the database may know.
    fn is_left_to_database(&self, text: &str) -> bool {
        let (special, holds) = self.special;
        let is_date = |length: usize| {
            text.get(..length).filter(|_| text.len() > length).is_some_and(|day| {
                convert(day.into(), ColumnType::Date, &Notation::default(), &mut String::new())
                    .is_ok()
            })
        };
        let names_zone = || text.ends_with(char::is_alphabetic);
        special(text, holds).is_some()
            || match self.to {
                ColumnType::Instant(_) => is_date(10) || is_date(8),
                ColumnType::Timestamp(_) => (is_date(10) || is_date(8)) && !names_zone(),
                _ => false,
            }
    }
}

/// The column's type without its limits, of which other checks take care.
fn widest(holds: ColumnType) -> Option<ColumnType> {
    match holds {
        ColumnType::Timestamp(_) => Some(ColumnType::Timestamp(9)),
        ColumnType::Instant(_) => Some(ColumnType::Instant(9)),
        ColumnType::Date | ColumnType::Bool | ColumnType::BoolOrInteger { .. } => Some(holds),
        _ => None,
    }
}
