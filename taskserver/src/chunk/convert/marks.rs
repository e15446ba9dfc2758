//! Whether `1.234` is safe to read as a fraction: not in a column that has `12,50` anywhere.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use rowcall_store::chunk::{ColumnType, Value};

use super::{Decimal, Notation, convert, mark_shown};
use crate::chunk::record::field_and_value;
use crate::chunk::{Fault, Record, Result};

pub(crate) const MIXED_MARKS: &str = "the field has both decimal commas and numbers such as 1.234, \
    which may be thousands; give the reader decimal = \",\" or \".\"";

/// The decimal marks that an input's columns have shown.
#[derive(Default)]
pub(crate) struct Marks(HashMap<String, Shown>);

#[derive(Default)]
struct Shown {
    doubtful_point: bool,
    /// Where the first stands.
    comma: Option<String>,
}

impl Marks {
    pub fn note(&mut self, record: &Record) {
        let notation = &record.shape.origin.notation;
        for (name, value) in record.fields() {
            let Some(mark) = mark_shown(value, notation) else { continue };
            let is_known = self.0.get(name).is_some_and(|shown| match mark {
                Decimal::Point => shown.doubtful_point,
                Decimal::Comma => shown.comma.is_some(),
            });
            if is_known || !is_numeric(value, notation) {
                continue;
            }
            let shown = self.0.entry(name.to_owned()).or_default();
            match mark {
                Decimal::Point => shown.doubtful_point = true,
                Decimal::Comma => {
                    shown.comma =
                        Some(format!("{}: {}", record.place(), field_and_value(name, value.text)));
                }
            }
        }
    }

    /// What to say of a column that has both.
    pub fn conflict(self) -> Option<String> {
        let commas = self.0.into_values().filter(|it| it.doubtful_point).filter_map(|it| it.comma);
        commas.min().map(|place| format!("{place}: {MIXED_MARKS}"))
    }
}

fn is_numeric(value: Value<'_>, notation: &Notation) -> bool {
    let to = ColumnType::Decimal { size: None, as_double: false };
    !value.text.contains(|it: char| it.is_alphabetic() && !"eE".contains(it))
        && !matches!(convert(value, to, notation, &mut String::new()), Err(Fault::Bad(_)))
}

type Look = Box<dyn FnOnce() -> Result<Option<String>> + Send>;

/// The [conflict](Marks::conflict) of a whole input, which is read for it only when somebody asks.
#[derive(Clone, Default)]
pub(crate) struct Foresight(Option<Arc<LazyLock<Result<Option<String>>, Look>>>);

impl Foresight {
    pub fn new(look: impl FnOnce() -> Result<Option<String>> + Send + 'static) -> Self {
        Self(Some(Arc::new(LazyLock::new(Box::new(look)))))
    }

    pub fn allows_point(&self) -> Result<()> {
        match self.0.as_deref().map(LazyLock::force) {
            Some(Ok(Some(conflict))) => {
                Err(Fault::fatal(format!("it is in doubt, because of {conflict}")))
            }
            Some(Err(fault)) => Err(fault.clone()),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Foresight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Foresight")
    }
}
