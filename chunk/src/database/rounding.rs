//! Refuses the values that a column would round or cut as a `sql` writer's statement stores them.
//! The database itself judges everything else about them.

use rowcall_common::text::quoted;
use rowcall_datasource::{Assignment, Expression, Script};
use rowcall_record::convert::{Notation, convert};
use rowcall_record::{ColumnType, Kind, Value, fail, field_and_value, refuse};

use crate::{Fault, Record, Result};

/// More digits before the point than any column holds.
const WIDE: usize = 2000;

/// The columns that one parameter goes to, of those that can round.
#[derive(Default)]
pub(super) struct RoundingCheck {
    sure: Vec<(String, ColumnType)>,
    /// Those that it reaches only if, say, a row matches.
    unsure: Vec<(String, ColumnType)>,
    notation: Notation,
    scratch: String,
}

impl RoundingCheck {
    pub fn new(parameter: &str, assignments: &[Assignment]) -> Self {
        let mut check = Self::default();
        for Assignment { table, column, value } in assignments {
            let is_whole = value.whole.iter().any(|it| it == parameter);
            let column = &table.columns[*column];
            let is_stored = is_whole || value.terms.iter().any(|it| it == parameter);
            if !is_stored || value.routes(parameter) {
                continue;
            }
            let list =
                if value.surely_stores(parameter) { &mut check.sure } else { &mut check.unsure };
            list.extend(limit(column.holds, is_whole).map(|it| (quoted(&column.name), it)));
        }
        check
    }

    pub fn is_needless(&self) -> bool {
        self.sure.is_empty() && self.unsure.is_empty()
    }

    pub fn check(&mut self, value: Value<'_>) -> Result<()> {
        let Self { sure, unsure, notation, scratch } = self;
        if value.is_null() {
            return Ok(());
        }
        let mut check = |(name, holds): &(String, ColumnType)| {
            check_fit(value.text, *holds, notation, scratch).map_err(|fault| {
                fault.map_message(|cause| {
                    format!(
                        "{cause}; to store it in {name} all the same, round or cast it in the SQL"
                    )
                })
            })
        };
        sure.iter().try_for_each(&mut check)?;
        // The record may be a good one, so it is neither skipped nor left to be rounded.
        unsure.iter().try_for_each(check).map_err(Fault::fatal)
    }
}

/// Checks the values that a statement stores only for records that it picks, as in
/// `case when :kind = 'C' then :amount end`. That takes the other values of the record.
pub(super) struct RoutedCheck {
    /// The names of a row's values.
    names: Vec<String>,
    routes: Vec<Route>,
}

struct Route {
    /// An index into a row.
    at: usize,
    column: String,
    limit: ColumnType,
    expression: Expression,
}

impl RoutedCheck {
    pub fn new(script: &Script, assignments: &[Assignment]) -> Self {
        let names: Vec<_> = script.parameters().map(|name| name.to_string()).collect();
        let mut routes = Vec::new();
        for Assignment { table, column, value } in assignments {
            let column = &table.columns[*column];
            for (at, name) in names.iter().enumerate() {
                if value.routes(name)
                    && !names[..at].contains(name)
                    && let Some(limit) = limit(column.holds, value.whole.contains(name))
                {
                    let (column, expression) = (quoted(&column.name), value.clone());
                    routes.push(Route { at, column, limit, expression });
                }
            }
        }
        Self { names, routes }
    }

    /// The fault is fatal, since a condition that only the database can test may spare the value.
    pub fn check(&self, records: &[&Record]) -> Result<()> {
        let (notation, mut scratch) = (Notation::default(), String::new());
        for Route { at, column, limit, expression } in &self.routes {
            for record in records {
                let (name, value) = (&self.names[*at], record.row.get(*at));
                let value_of = |name: &str| {
                    let at = self.names.iter().position(|it| it == name);
                    at.map_or(Value::NULL, |at| record.row.get(at))
                };
                if !value.is_null()
                    && let Err(cause) = check_fit(value.text, *limit, &notation, &mut scratch)
                    && expression.may_store(name, value_of)
                {
                    fail!(
                        "{}: {}: {cause}; to store it in {column} all the same, round or cast it in \
                         the SQL",
                        record.label(),
                        field_and_value(name, value.text)
                    );
                }
            }
        }
        Ok(())
    }
}

fn check_fit(
    text: &str,
    holds: ColumnType,
    notation: &Notation,
    scratch: &mut String,
) -> Result<()> {
    let mut as_number = |to| {
        scratch.clear();
        convert(Value::new(Kind::Number, text), to, notation, scratch)
    };
    match holds {
        ColumnType::Date => check_date(text),
        ColumnType::Time(digits) | ColumnType::Timestamp(digits) | ColumnType::Instant(digits) => {
            check_seconds(text, digits)
        }
        to => match as_number(to) {
            Err(fault) if as_number(ColumnType::NUMBER).is_ok() => Err(fault),
            _ => Ok(()),
        },
    }
}

/// The type that has the column's decimals and any size, since a term may lie outside the range of
/// its sum.
fn limit(holds: ColumnType, is_whole: bool) -> Option<ColumnType> {
    use ColumnType::*;
    match holds {
        Integer { .. } | BoolOrInteger { .. } => Some(Integer { min: i128::MIN, max: i128::MAX }),
        Decimal { size, as_double } => {
            Some(Decimal { size: size.map(|(_, scale)| (WIDE + scale, scale)), as_double })
        }
        Float { .. } | Date | Time(_) | Timestamp(_) | Instant(_) if is_whole => Some(holds),
        _ => None,
    }
}

/// The time of day in a text, such as `14:05:00.25`.
fn time_of_day(text: &str) -> &str {
    let Some((before, _)) = text.split_once(':') else { return "" };
    let time = &text[before.trim_end_matches(|it: char| it.is_ascii_digit()).len()..];
    time.split(|it| !matches!(it, '0'..='9' | ':' | '.')).next().unwrap_or_default()
}

fn check_date(text: &str) -> Result<()> {
    if time_of_day(text).contains(|it| matches!(it, '1'..='9')) {
        refuse!("it has a time of day, and the column holds only a date");
    }
    Ok(())
}

fn check_seconds(text: &str, digits: usize) -> Result<()> {
    let needed = time_of_day(text).split_once('.').map_or(0, |it| it.1.trim_end_matches('0').len());
    if needed > digits {
        refuse!("it has {needed} decimals of a second, and the column holds {digits}");
    }
    Ok(())
}
