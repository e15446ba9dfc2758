//! Reads the text that a `sql` writer's statement gives to a column of numbers, as the table writer
//! does. SQLite would store `(12.50)` as text there, and count it as 0 in a sum.

use std::cmp::Ordering;

use rowcall_common::text::quoted;
use rowcall_datasource::{Assignment, ExpressionKind, Script};
use rowcall_record::convert::{Notation, Number, Special, classified, convert, may_be_misread};
use rowcall_record::{ColumnType, Kind, Value, fail, is_number};

use crate::{Fault, Result};

/// How to read one parameter as a number.
pub(super) struct NumberReader {
    to: ColumnType,
    special: (Special, ColumnType),
    /// The words that the statement itself deals with, as in `nullif(:amount, 'n/a')`.
    placeholders: Vec<String>,
    /// A column that takes the same parameter as it is spelt.
    verbatim_column: Option<String>,
    /// Whether the statement picks the records whose value goes to the column.
    is_routed: bool,
    /// Whether the column gets the value of every record.
    is_sure: bool,
}

impl NumberReader {
    /// `None` unless the parameter is known to go to a column of numbers.
    pub fn new(parameter: &str, script: &Script, assignments: &[Assignment]) -> Option<Self> {
        let has = |list: &[String]| list.iter().any(|it| it == parameter);
        let (numeric, other): (Vec<_>, Vec<_>) =
            assignments.iter().partition(|it| is_numeric(it.table.columns[it.column].holds));
        let verbatim = other.into_iter().find(|it| has(&it.value.whole));
        let Assignment { table, column, value } = numeric.into_iter().find(|it| {
            // A statement with two columns for it may choose between them by another field.
            (verbatim.is_none() || it.value.kind == ExpressionKind::Parameter)
                && (has(&it.value.whole) || has(&it.value.terms) || has(&it.value.factors))
        })?;
        let column = &table.columns[*column];
        let to = match column.holds {
            ColumnType::Float { .. } => ColumnType::Float { single: false, size: None },
            ColumnType::Integer { .. } if !has(&value.factors) => {
                ColumnType::Integer { min: i128::MIN, max: i128::MAX }
            }
            _ => ColumnType::NUMBER,
        };
        Some(Self {
            to,
            is_routed: value.routes(parameter),
            is_sure: value.surely_stores(parameter),
            special: (column.special, column.holds),
            placeholders: script.literals_compared_with(parameter),
            verbatim_column: verbatim.map(|it| quoted(&it.table.columns[it.column].name)),
        })
    }

    /// Appends the value in a spelling that every database reads rightly, if that passes `check`.
    pub fn read(
        &self,
        value: Value<'_>,
        notation: &Notation,
        out: &mut String,
        check: impl FnOnce(Value<'_>) -> Result<()>,
    ) -> Result<Kind> {
        if value.kind != Kind::Text || self.placeholders.iter().any(|it| it == value.text) {
            out.push_str(value.text);
            return check(value).map(|()| value.kind);
        }
        let (start, (special, holds)) = (out.len(), self.special);
        match convert(value, self.to, notation, out) {
            Ok(Kind::Null) => return Ok(Kind::Null),
            Ok(_) => {}
            Err(Fault::Bad(_)) if let Some(text) = special(value.text.trim_ascii(), holds) => {
                out.push_str(&text);
                return Ok(Kind::Text);
            }
            Err(Fault::Bad(_)) if self.is_routed && !may_be_misread(value.text, notation) => {
                out.truncate(start);
                out.push_str(value.text);
                return check(value).map(|()| Kind::Text);
            }
            // The record may be a good one whose value never reaches the column.
            Err(fault @ Fault::Bad(_))
                if self.is_routed || !self.is_sure && is_number(value.text) =>
            {
                return Err(Fault::fatal(fault));
            }
            Err(fault) => return Err(classified(fault, value, self.to, notation)),
        }
        if self.is_understood(value.text, &out[start..]) {
            // The statement may also match it with a code, such as `007`.
            out.truncate(start);
            out.push_str(value.text);
        } else if let Some(column) = &self.verbatim_column {
            fail!(
                "the database may misread it as a number, and the column {column} takes it as it \
                 is; convert the field to \"decimal\""
            );
        }
        check(Value::from(&out[start..])).map(|()| Kind::Text)
    }

    fn is_understood(&self, text: &str, meant: &str) -> bool {
        match self.to {
            ColumnType::Float { .. } => text.parse::<f64>().is_ok_and(|it| meant.parse() == Ok(it)),
            _ => Number::compare(text, meant) == Some(Ordering::Equal),
        }
    }
}

fn is_numeric(holds: ColumnType) -> bool {
    use ColumnType::{Decimal, Float, Integer};
    matches!(holds, Integer { .. } | Decimal { .. } | Float { .. })
}

/// Whether the parameter goes to columns of text, and is otherwise at most matched with a column.
pub(super) fn stays_text(parameter: &str, script: &Script, assignments: &[Assignment]) -> bool {
    let to_text = assignments
        .iter()
        .filter(|it| matches!(it.table.columns[it.column].holds, ColumnType::Text { .. }));
    let uses = to_text.map(|Assignment { value, .. }| {
        let count = |list: &[String]| list.iter().filter(|it| *it == parameter).count();
        count(&value.whole).max(count(&value.texts))
    });
    uses.sum::<usize>() >= script.unmatched_uses(parameter).max(1)
}
