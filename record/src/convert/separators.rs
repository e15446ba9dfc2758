//! Finds a column that has both `1.234` and `12,50`, where the first may not be a fraction.

use std::collections::HashMap;

use super::{DecimalSeparator, Notation, convert, separator_shown};
use crate::{ColumnType, Fault, Record, Value, field_and_value};

pub const MIXED_SEPARATORS: &str = "the field has both decimal commas and numbers such as 1.234, \
    which may be thousands; give the reader decimal = \",\" or \".\"";

/// The decimal separators seen so far in each column of an input.
#[derive(Default)]
pub struct SeparatorsSeen(HashMap<String, Seen>);

#[derive(Default)]
struct Seen {
    doubtful_point: bool,
    /// Names the first value with a decimal comma.
    comma: Option<String>,
}

impl SeparatorsSeen {
    pub fn note(&mut self, record: &Record) {
        let notation = &record.shape.origin.notation;
        for (name, value) in record.fields() {
            let Some(separator) = separator_shown(value, notation) else { continue };
            let is_known = self.0.get(name).is_some_and(|seen| match separator {
                DecimalSeparator::Point => seen.doubtful_point,
                DecimalSeparator::Comma => seen.comma.is_some(),
            });
            if is_known || !is_numeric(value, notation) {
                continue;
            }
            let seen = self.0.entry(name.to_owned()).or_default();
            match separator {
                DecimalSeparator::Point => seen.doubtful_point = true,
                DecimalSeparator::Comma => {
                    seen.comma =
                        Some(format!("{}: {}", record.label(), field_and_value(name, value.text)));
                }
            }
        }
    }

    /// Describes a column that has both separators, if there is one.
    pub fn conflict(self) -> Option<String> {
        let commas = self.0.into_values().filter(|it| it.doubtful_point).filter_map(|it| it.comma);
        commas.min().map(|label| format!("{label}: {MIXED_SEPARATORS}"))
    }
}

fn is_numeric(value: Value<'_>, notation: &Notation) -> bool {
    !value.text.contains(|it: char| it.is_alphabetic() && !"eE".contains(it))
        && !matches!(
            convert(value, ColumnType::NUMBER, notation, &mut String::new()),
            Err(Fault::Bad(_))
        )
}
