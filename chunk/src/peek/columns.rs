//! Finds the types of a file's columns, and the reader's keys that those need.

use rowcall_common::text::quoted;
use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, Kind, Shape, ShapeCache, Value, fail};

use super::keys::ReaderKeys;
use super::readings::{Choice, Notations, Readings, number, time_or_boolean};
use crate::{Record, Result};

/// The most columns that PostgreSQL allows a table.
const MOST_COLUMNS: usize = 1600;

/// What databases export for NULL. A word such as `NA` may be a value.
const NULL_WORDS: [&str; 3] = ["\\N", "NULL", "null"];

#[derive(Default)]
struct Column {
    name: String,
    declared: Option<ColumnType>,
    /// The values as the reader gives them.
    as_read: ColumnProfile,
    numbers: Readings,
    times: Readings,
    /// What its numbers have beside digits and punctuation, such as `€`.
    currency: String,
    null_words: Vec<&'static str>,
}

/// A column of the table to create.
pub(super) struct TypedColumn {
    pub name: String,
    pub holds: ColumnType,
    pub profile: ColumnProfile,
}

#[derive(Default)]
pub(super) struct Columns {
    /// Whether the reader can be told words for NULL.
    has_null_words: bool,
    columns: Vec<Column>,
    /// For each field, the index of its column.
    indexes: ShapeCache<Vec<usize>>,
    notations: Option<Notations>,
    /// The keys of JSON objects that the reader's own sample has not seen.
    late_keys: Vec<String>,
}

impl Column {
    fn note(&mut self, value: Value<'_>, notations: &Notations, has_null_words: bool) {
        self.as_read.note(value);
        let is_ruled_out = self.numbers.is_ruled_out() && self.times.is_ruled_out();
        if is_ruled_out || self.declared.is_some() || value.text.trim_ascii().is_empty() {
            return;
        }
        if let Some(word) = NULL_WORDS.iter().find(|it| has_null_words && **it == value.text) {
            self.null_words.extend((!self.null_words.contains(word)).then_some(word));
            return;
        }
        self.numbers.note(value, number, notations);
        self.times.note(value, time_or_boolean, notations);
        if value.kind == Kind::Text && !self.numbers.is_ruled_out() {
            let is_sign =
                |it: &char| !it.is_numeric() && !it.is_whitespace() && !".,'’+-()eE".contains(*it);
            let currency: String = value.text.chars().filter(is_sign).collect();
            if self.currency.is_empty() {
                self.currency = currency;
            } else if !currency.is_empty() && currency != self.currency {
                self.numbers.rule_out();
            }
        }
    }
}

impl Columns {
    pub fn new(keys: &ReaderKeys) -> Self {
        Self { has_null_words: keys.is_of(&["csv", "tsv"]) && !keys.has("null"), ..Self::default() }
    }

    pub fn note(&mut self, record: &Record) -> Result<()> {
        let Self { has_null_words, columns, indexes, notations, late_keys } = self;
        let indexes = indexes.get(&record.shape, |shape: &Shape| {
            let index = |(field, name): (usize, &String)| {
                if let Some(index) = columns.iter().position(|it| it.name == *name) {
                    return Ok(index);
                } else if columns.len() == MOST_COLUMNS {
                    fail!("it has more than {MOST_COLUMNS} fields, which is too many for a table");
                }
                if shape.possible.as_ref().is_some_and(|it| !it.contains(name)) {
                    late_keys.push(name.clone());
                }
                let declared = shape.declared(field);
                columns.push(Column { name: name.clone(), declared, ..Column::default() });
                Ok(columns.len() - 1)
            };
            shape.names.iter().enumerate().map(index).collect()
        })?;
        let notations =
            notations.get_or_insert_with(|| Notations::new(&record.shape.origin.notation));
        for (index, value) in indexes.iter().zip(record.row.iter()) {
            columns[*index].note(value, notations, *has_null_words);
        }
        Ok(())
    }

    /// Adds the fields that no record has had, as in a file with only a header.
    pub fn add_missing<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            if !self.columns.iter().any(|it| it.name == *name) {
                self.columns.push(Column { name: name.clone(), ..Column::default() });
            }
        }
    }

    /// The value of a key that most columns need.
    fn elect(&self, readings: impl Fn(&Column) -> &Readings) -> Choice {
        let votes = |choice| self.columns.iter().filter(|it| readings(it).vote() == choice).count();
        match (votes(Choice::First), votes(Choice::Second)) {
            (0, 0) => Choice::Neither,
            (first, second) if first >= second => Choice::First,
            _ => Choice::Second,
        }
    }

    /// A column whose values leave a doubt stays text, with a note.
    pub fn finish(self, keys: &mut ReaderKeys, notes: &mut Vec<String>) -> Vec<TypedColumn> {
        let (decimal, order) = (self.elect(|it| &it.numbers), self.elect(|it| &it.times));
        for (key, choice, values) in
            [("decimal", decimal, [".", ","]), ("date_order", order, ["dmy", "mdy"])]
        {
            if choice != Choice::Neither {
                keys.propose(key, values[usize::from(choice == Choice::Second)]);
            }
        }
        if !self.late_keys.is_empty() {
            keys.propose("optional", self.late_keys);
        }
        let mut nulls = vec![""];
        let typed = |column: Column| {
            let Column { name, declared, as_read, numbers, times, currency, null_words } = column;
            let read = numbers.under(decimal).or(times.under(order));
            let is_text = matches!(as_read.column_type(declared), ColumnType::Text { .. });
            let profile = read.filter(|_| is_text).cloned().unwrap_or(as_read);
            let about = format!("The column {}", quoted(&name));
            if read.is_some() {
                nulls.extend(null_words);
                if numbers.under(decimal).is_some() && !currency.is_empty() {
                    notes.push(format!("{about} loads as numbers, without their currency."));
                }
            } else if let Some(doubt) = numbers.doubt(decimal).or(times.doubt(order)) {
                notes.push(format!("{about} stays text because of {doubt}. Use --set for that."));
            } else if [&numbers, &times].iter().any(|it| it.vote() != Choice::Neither) {
                notes.push(format!("{about} stays text, since other columns are spelt otherwise."));
            }
            TypedColumn { name, holds: profile.column_type(declared), profile }
        };
        let columns = self.columns.into_iter().map(typed).collect();
        nulls.sort_unstable();
        nulls.dedup();
        if nulls.len() > 1 {
            keys.propose("null", nulls);
        }
        columns
    }
}
