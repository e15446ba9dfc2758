//! Looks through a whole input for columns whose numbers have no one convention, so that the task
//! fails before it commits any of them.
//!
//! Such a column has two currencies, or it has a *doubtful* number such as `12.500`, whose point
//! may separate thousands, beside one such as `12,50` or `1.234.567`, which says that it does.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::DecimalSeparator::{Comma, Point};
use super::currency::currency_shown;
use super::number::separator_shown;
use super::{Notation, convert};
use crate::names::{is_alike, key};
use crate::{ColumnType, Fault, Kind, Record, Result, Shape, ShapeCache, Value};
use crate::{fail, field_and_value};

pub(super) const GIVE_DECIMAL: &str =
    "give the reader decimal = \",\" if points separate thousands, or else decimal = \".\"";

pub(super) const ONE_CURRENCY: &str =
    "amounts in two currencies cannot share a column of numbers; load it as text";

/// What a scan has found: each column that has a conflict, with its description, and the other
/// columns that have doubtful numbers. It is empty if there is no conflict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conflicts(BTreeMap<String, Option<String>>);

impl Conflicts {
    /// A conflict whose column is not known.
    pub fn somewhere(description: String) -> Self {
        Self([(String::new(), Some(description))].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of(&self, column: &str, is_doubtful: bool) -> Option<&String> {
        match self.0.iter().find(|(name, _)| is_alike(name, column)) {
            Some((_, conflict)) => conflict.as_ref(),
            // The input has no such number here, so a processor took it from another column.
            None if is_doubtful => self.0.values().flatten().next(),
            None => None,
        }
    }
}

/// What one column has shown so far. Each text describes the first value of its sort.
#[derive(Default)]
struct ColumnSeen {
    doubtful: Option<String>,
    comma: Option<String>,
    currency: Option<(&'static str, String)>,
    conflict: Option<String>,
}

impl ColumnSeen {
    fn note(&mut self, value: Value<'_>, notation: &Notation, describe: impl Fn() -> String) {
        let is_number = || {
            let converted = convert(value, ColumnType::NUMBER, notation, &mut String::new());
            !matches!(converted, Err(Fault::Bad(_)))
        };
        match separator_shown(value, notation) {
            Some(Point) if notation.point_in_doubt && is_number() => {
                let doubt = "the point may mark decimals or thousands";
                self.conflict = Some(format!("{}: {doubt}; {GIVE_DECIMAL}", describe()));
            }
            Some(Point) if self.doubtful.is_none() && is_number() => {
                self.doubtful = Some(describe());
            }
            Some(Comma) if self.comma.is_none() && is_number() => self.comma = Some(describe()),
            _ => {}
        }
        if let (Some(doubtful), Some(comma)) = (&self.doubtful, &self.comma) {
            self.conflict = Some(format!("{doubtful}, beside {comma}; {GIVE_DECIMAL}"));
        }
        match (currency_shown(value.text), &self.currency) {
            (Some(shown), None) if is_number() => self.currency = Some((shown, describe())),
            (Some(shown), Some((first, place))) if shown != *first && is_number() => {
                self.conflict = Some(format!("{place}, beside {}; {ONE_CURRENCY}", describe()));
            }
            _ => {}
        }
    }
}

/// Collects the [`Conflicts`] of an input's records.
#[derive(Default)]
pub struct NumbersSeen {
    columns: Vec<ColumnSeen>,
    /// The index in `columns` for each name, whatever its case and spacing.
    by_name: HashMap<String, usize>,
    /// The same for each field of the current shape.
    by_field: ShapeCache<Vec<usize>>,
}

impl NumbersSeen {
    pub fn note(&mut self, record: &Record) -> Result<()> {
        let Self { columns, by_name, by_field } = self;
        let indexes = by_field.get(&record.shape, |shape| {
            let index = |name: &String| {
                let next = by_name.len();
                *by_name.entry(key(name)).or_insert(next)
            };
            Ok(shape.names.iter().map(index).collect())
        })?;
        columns.resize_with(by_name.len(), ColumnSeen::default);
        for ((name, value), index) in record.fields().zip(indexes) {
            if value.kind == Kind::Text && columns[*index].conflict.is_none() {
                let describe =
                    || format!("{}: {}", record.label(), field_and_value(name, value.text));
                columns[*index].note(value, &record.shape.origin.notation, describe);
            }
        }
        Ok(())
    }

    pub fn conflicts(self) -> Conflicts {
        if self.columns.iter().all(|it| it.conflict.is_none()) {
            return Conflicts::default();
        }
        let found = self.by_name.into_iter().filter_map(|(name, index)| {
            let ColumnSeen { doubtful, conflict, .. } = &self.columns[index];
            (doubtful.is_some() || conflict.is_some()).then(|| (name, conflict.clone()))
        });
        Conflicts(found.collect())
    }
}

type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

#[derive(Debug)]
struct Scan {
    is_due: Lazy<bool>,
    conflicts: Lazy<Result<Conflicts>>,
}

/// The scan of one input. It runs at most once, and only if some text is read as a number.
#[derive(Clone, Debug, Default)]
pub struct Prescan(Option<Arc<Scan>>);

impl Prescan {
    /// If `is_due` says so, `scan` runs at the first number, and so before anything commits.
    /// Otherwise it waits for a number that is doubtful or has a currency.
    pub fn new(
        is_due: impl FnOnce() -> bool + Send + 'static,
        scan: impl FnOnce() -> Result<Conflicts> + Send + 'static,
    ) -> Self {
        let is_due: Lazy<_> = LazyLock::new(Box::new(is_due));
        Self(Some(Arc::new(Scan { is_due, conflicts: LazyLock::new(Box::new(scan)) })))
    }

    /// For an input that can be read only once. It takes no doubtful number.
    pub fn impossible() -> Self {
        Self::new(|| false, || fail!("its point may mark decimals or thousands; {GIVE_DECIMAL}"))
    }
}

/// Fails if the column of a text that is read as a number has a conflict.
#[inline]
pub(super) fn check_column(
    (shape, field): (&Shape, usize),
    notation: &Notation,
    is_doubtful: bool,
    has_currency: bool,
) -> Result<()> {
    let is_needed =
        |scan: &&Scan| is_doubtful || has_currency || notation.decimal.is_none() && *scan.is_due;
    let Some(scan) = notation.prescan.0.as_deref().filter(is_needed) else { return Ok(()) };
    match &*scan.conflicts {
        Ok(found) if found.is_empty() => Ok(()),
        Ok(found) => match found.of(shape.input_name(field), is_doubtful) {
            Some(conflict) => fail!("its column is in doubt, because of {conflict}"),
            None => Ok(()),
        },
        Err(fault) if is_doubtful || matches!(fault, Fault::Transient(_)) => Err(fault.clone()),
        // The reader reports this fault itself when it gets there.
        Err(_) => Ok(()),
    }
}
