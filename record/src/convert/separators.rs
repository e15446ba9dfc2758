//! Finds a column that has both `1.234` and `12,50`, where the first may not be a fraction.

use std::collections::{HashMap, HashSet};

use super::DecimalSeparator::{Comma, Point};
use super::{Notation, convert, separator_shown};
use crate::{ColumnType, Fault, Record, Value, field_and_value};

pub const MIXED_SEPARATORS: &str = "the field has both decimal commas and numbers such as 1.234, \
    which may be thousands; give the reader decimal = \",\" or \".\"";

/// The decimal separators seen so far in each column of an input.
#[derive(Default)]
pub struct SeparatorsSeen {
    /// The columns with a point that could also separate thousands.
    points: HashSet<String>,
    /// The columns with a decimal comma, each with a description of the first such value.
    commas: HashMap<String, String>,
}

impl SeparatorsSeen {
    pub fn note(&mut self, record: &Record) {
        let notation = &record.shape.origin.notation;
        for (name, value) in record.fields() {
            match separator_shown(value, notation) {
                Some(Point) if !self.points.contains(name) && is_numeric(value, notation) => {
                    self.points.insert(name.to_owned());
                }
                Some(Comma) if !self.commas.contains_key(name) && is_numeric(value, notation) => {
                    let field = field_and_value(name, value.text);
                    self.commas.insert(name.to_owned(), format!("{}: {field}", record.label()));
                }
                _ => {}
            }
        }
    }

    /// Describes a column that has both separators, if there is one.
    pub fn conflict(self) -> Option<String> {
        let first = self.points.iter().filter_map(|name| self.commas.get(name)).min()?;
        Some(format!("{first}: {MIXED_SEPARATORS}"))
    }
}

fn is_numeric(value: Value<'_>, notation: &Notation) -> bool {
    !value.text.contains(|it: char| it.is_alphabetic() && !"eE".contains(it))
        && !matches!(
            convert(value, ColumnType::NUMBER, notation, &mut String::new()),
            Err(Fault::Bad(_))
        )
}
