//! Making records of one shape from those of another, with all work on names done once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_store::chunk::{ColumnType, Kind, Row, Value};
use serde::{Deserialize, Serialize};

use crate::chunk::{Fault, Position, Processor, Record, Result, classes};
use rowcall_record::convert::{
    Author, DateOrder, DecimalSeparator, MIXED_SEPARATORS, Notation, classified, convert,
    order_shown, separator_shown,
};
use rowcall_record::fail;
use rowcall_record::{Provenance, Shape, ShapeCache, field_and_value};

pub(crate) type Check = Box<dyn Fn(Value<'_>, &Notation) -> Result<()> + Send>;

/// Where a field's value comes from.
pub(crate) enum Source {
    Field(usize),
    /// A field as it is, if it passes.
    Checked(usize, Check),
    Converted {
        field: usize,
        to: ColumnType,
        nullable: bool,
    },
    Constant(Kind, String),
}

pub(crate) struct Recipe {
    shape: Arc<Shape>,
    sources: Vec<Source>,
}

/// How a field's values have been read, where the reader's settings leave that open.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Habit {
    Order(DateOrder),
    Mark(DecimalSeparator),
}

type Habits = BTreeMap<String, Habit>;

fn habit_shown(value: Value<'_>, read_as: Kind, notation: &Notation) -> Option<Habit> {
    match read_as {
        Kind::Date | Kind::Timestamp | Kind::Instant => {
            order_shown(value.text, notation).map(Habit::Order)
        }
        Kind::Number => separator_shown(value, notation).map(Habit::Mark),
        _ => None,
    }
}

/// The fault of a record that has no value for a `NOT NULL` column.
pub(crate) fn missing_value() -> Fault {
    Fault::bad("the column must have a value").with_classes(classes::SQL_CONSTRAINT)
}

fn keep_to(habits: &mut Habits, name: &str, habit: Habit) -> Result<()> {
    match (habits.get(name), habit) {
        (None, habit) => drop(habits.insert(name.to_owned(), habit)),
        (Some(earlier), habit) if *earlier == habit => {}
        (_, Habit::Order(_)) => fail!(
            "earlier dates have day and month the other way round; give the reader a date_order"
        ),
        (_, Habit::Mark(_)) => fail!("{MIXED_SEPARATORS}, and check the rows that are written"),
    }
    Ok(())
}

impl Recipe {
    /// Makes records of the shape `to` from those of the shape `from`.
    pub fn new(from: &Shape, mut to: Shape, sources: Vec<Source>) -> Self {
        let provenance = |source: &Source| match *source {
            Source::Field(field) | Source::Checked(field, _) => from.provenance(field),
            Source::Converted { field, .. } => {
                Provenance { is_converted: true, ..from.provenance(field) }
            }
            Source::Constant(..) => Provenance { author: Author::Definition, is_converted: false },
        };
        to.provenances = sources.iter().map(provenance).collect();
        Self { shape: Arc::new(to), sources }
    }

    /// Leaves the record as it was if it fails.
    fn apply(&self, record: &mut Record, spare: &mut Row, habits: &mut Habits) -> Result<()> {
        spare.clear();
        let Record { shape, row, .. } = &*record;
        let place = |field: usize| field_and_value(&shape.names[field], row.get(field).text);
        for source in &self.sources {
            match *source {
                Source::Field(index) => spare.push(row.get(index)),
                Source::Constant(kind, ref text) => spare.push(Value::new(kind, text)),
                Source::Checked(field, ref check) => {
                    check(row.get(field), &shape.notation(field))
                        .map_err(|it| it.at(place(field)))?;
                    spare.push(row.get(field));
                }
                Source::Converted { field, to, nullable } => {
                    let (value, notation) = (row.get(field), shape.notation(field));
                    let write = |out: &mut String| match convert(value, to, &notation, out) {
                        Ok(Kind::Null) if !nullable => Err(missing_value()),
                        Ok(kind) if let Some(habit) = habit_shown(value, kind, &notation) => {
                            if habit == Habit::Mark(DecimalSeparator::Point) {
                                notation.prescan.allows_point()?;
                            }
                            keep_to(habits, &shape.names[field], habit).map(|()| kind)
                        }
                        converted => converted.map_err(|it| classified(it, value, to, &notation)),
                    };
                    spare.push_with(write).map_err(|it| it.at(place(field)))?;
                }
            }
        }
        std::mem::swap(&mut record.row, spare);
        record.reshape(&self.shape);
        Ok(())
    }
}

/// The processor that follows the recipe which `make` gives for each shape.
pub(crate) struct Recipes<F> {
    make: F,
    current: ShapeCache<Recipe>,
    spare: Row,
    habits: Habits,
}

impl<F: FnMut(&Shape) -> Result<Recipe>> Recipes<F> {
    pub fn new(make: F) -> Self {
        Self {
            make,
            current: ShapeCache::default(),
            spare: Row::default(),
            habits: BTreeMap::new(),
        }
    }
}

impl<F: FnMut(&Shape) -> Result<Recipe> + Send> Processor for Recipes<F> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let recipe = self.current.get(&record.shape, &mut self.make)?;
        recipe.apply(record, &mut self.spare, &mut self.habits).map(|()| true)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.habits = at.and_then(|at| Habits::deserialize(at).ok()).unwrap_or_default();
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(serde_json::to_value(Some(&self.habits).filter(|it| !it.is_empty()))?)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok((self.make)(&Shape::new(given, Default::default()))?.shape.names.clone())
    }
}
