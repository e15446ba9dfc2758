//! Looks through a whole input for [`Doubts`], and for columns whose numbers have no one convention,
//! so that the task fails before it commits any of them.
//!
//! Such a column has two currencies, or it has a *doubtful* number such as `12.500`, whose point
//! may separate thousands, beside one such as `12,50` or `1.234.567`, which says that it does.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::DecimalSeparator::{Comma, Point};
use super::currency::currency_shown;
use super::doubts::{Doubts, DoubtsSeen};
use super::number::separator_shown;
use super::time::day_and_month;
use super::{Notation, convert};
use crate::names::{is_alike, key};
use crate::{ColumnType, Fault, Kind, Record, Result, Shape, ShapeCache, Value};
use crate::{fail, field_and_value};

pub(super) const GIVE_DECIMAL: &str =
    "give the reader decimal = \",\" if points separate thousands, or else decimal = \".\"";

pub(super) const ONE_CURRENCY: &str =
    "amounts in two currencies cannot share a column of numbers; load it as text";

/// What a scan has found.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub conflicts: Conflicts,
    pub doubts: Doubts,
}

/// Each column that has a conflict, with its description, and the other
/// columns that have doubtful numbers. It is empty if there is no conflict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "StoredConflicts")]
pub struct Conflicts(BTreeMap<String, Option<String>>);

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredConflicts {
    ByColumn(BTreeMap<String, Option<String>>),
    /// Version 0.1.0 stored one description, without its column.
    Somewhere(Option<String>),
}

impl From<StoredConflicts> for Conflicts {
    fn from(stored: StoredConflicts) -> Self {
        Self(match stored {
            StoredConflicts::ByColumn(columns) => columns,
            StoredConflicts::Somewhere(it) => {
                it.map(|it| (String::new(), Some(it))).into_iter().collect()
            }
        })
    }
}

impl Conflicts {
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
    doubts: DoubtsSeen,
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

/// Collects the [`Findings`] of an input's records.
#[derive(Default)]
pub struct ValuesSeen {
    columns: Vec<ColumnSeen>,
    /// The index in `columns` for each name, whatever its case and spacing.
    by_name: HashMap<String, usize>,
    /// The same for each field of the current shape.
    by_field: ShapeCache<Vec<usize>>,
}

impl ValuesSeen {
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
        let notation = &record.shape.origin.notation;
        for ((name, value), index) in record.fields().zip(indexes) {
            let (column, is_text) = (&mut columns[*index], value.kind == Kind::Text);
            if is_plain(value.text) && notation.date_formats.is_empty() {
                continue;
            }
            let describe = || format!("{}: {}", record.label(), field_and_value(name, value.text));
            if is_text && column.conflict.is_none() {
                column.note(value, notation, describe);
            }
            if is_text || notation.is_json {
                column.doubts.note(value, notation, describe);
            }
        }
        Ok(())
    }

    pub fn findings(mut self) -> Findings {
        let has_conflict = self.columns.iter().any(|it| it.conflict.is_some());
        let mut found = Findings::default();
        for (name, index) in self.by_name {
            let ColumnSeen { doubtful, conflict, doubts, .. } =
                std::mem::take(&mut self.columns[index]);
            found.doubts.add(&name, doubts);
            if has_conflict && (doubtful.is_some() || conflict.is_some()) {
                found.conflicts.0.insert(name, conflict);
            }
        }
        found
    }
}

/// Whether the text is digits alone, or has two of them behind a point, as most numbers do.
#[inline]
fn is_plain(text: &str) -> bool {
    match text.as_bytes() {
        [whole @ .., b'.', b'0'..=b'9', b'0'..=b'9'] | whole => {
            whole.iter().all(u8::is_ascii_digit)
        }
    }
}

type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

#[derive(Debug)]
struct Scan {
    is_due: Lazy<bool>,
    findings: Lazy<Result<Findings>>,
    /// Whether a processor may drop or mend a record before its values are converted.
    is_edited: AtomicBool,
}

impl Scan {
    /// Returns `None` if the scan has met a fault that the reader reports itself when it gets there.
    #[inline]
    fn findings(&self, is_required: bool) -> Result<Option<&Findings>> {
        match &*self.findings {
            Err(fault) if is_required || matches!(fault, Fault::Transient(_)) => Err(fault.clone()),
            found => Ok(found.as_ref().ok()),
        }
    }
}

/// The scan of one input. It runs at most once, and only if some text is read as a number or a time.
#[derive(Clone, Debug, Default)]
pub struct Prescan(Option<Arc<Scan>>);

impl Prescan {
    /// If `is_due` says so, `scan` runs at the first record, and so before anything commits.
    /// Otherwise it waits for a number that is doubtful or has a currency.
    pub fn new(
        is_due: impl FnOnce() -> bool + Send + 'static,
        scan: impl FnOnce() -> Result<Findings> + Send + 'static,
    ) -> Self {
        let is_due: Lazy<_> = LazyLock::new(Box::new(is_due));
        let findings: Lazy<_> = LazyLock::new(Box::new(scan));
        Self(Some(Arc::new(Scan { is_due, findings, is_edited: AtomicBool::new(false) })))
    }

    /// For an input that has been scanned already.
    pub fn done(findings: Findings) -> Self {
        Self::new(|| true, || Ok(findings))
    }

    /// For an input that can be read only once. It takes no doubtful number.
    pub fn impossible() -> Self {
        Self::new(|| false, || fail!("its point may mark decimals or thousands; {GIVE_DECIMAL}"))
    }

    /// From now on, a value in doubt fails the task only if it is converted.
    pub fn note_edits(&self) {
        if let Some(scan) = &self.0 {
            scan.is_edited.store(true, Relaxed);
        }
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
    let is_needed = |scan: &&Scan| is_doubtful || has_currency || *scan.is_due;
    let Some(scan) = notation.prescan.0.as_deref().filter(is_needed) else { return Ok(()) };
    if let Some(Findings { conflicts, .. }) = scan.findings(is_doubtful)?
        && !conflicts.is_empty()
        && let Some(conflict) = conflicts.of(shape.input_name(field), is_doubtful)
    {
        fail!("its column is in doubt, because of {conflict}");
    }
    Ok(())
}

/// Fails if a column that `read` converts, to numbers or else to times, has a conflict or a value in
/// doubt anywhere. Returns `false` if this value does not tell whether the column holds text.
pub fn check_ahead(
    (shape, field): (&Shape, usize),
    value: Value<'_>,
    is_number: bool,
    read: impl Fn(Value<'_>) -> Result<Kind>,
) -> Result<bool> {
    let (notation, is_of_file) = (shape.notation(field), !shape.origin.file.is_empty());
    let Some(scan) = notation.prescan.0.as_deref() else { return Ok(true) };
    if value.kind != Kind::Text && (!is_of_file || shape.provenance(field).is_converted) {
        return Ok(!value.is_null());
    }
    if is_number {
        check_column((shape, field), &notation, false, false)?;
    }
    let is_due = || match is_number || is_of_file {
        true => *scan.is_due,
        false => {
            notation.has_doubtful_formats()
                || notation.lacks_date_order() && day_and_month(value.text).is_some()
        }
    };
    if !scan.is_edited.load(Relaxed)
        && is_due()
        && let Some(Findings { doubts, .. }) = scan.findings(false)?
    {
        doubts.check(shape.input_name(field), &notation, read)?;
    }
    Ok(true)
}
