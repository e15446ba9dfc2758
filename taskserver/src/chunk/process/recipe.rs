//! Making records of one shape from those of another, with all work on names done once.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_store::chunk::{ColumnType, Kind, Row, Value};
use serde::Deserialize;

use crate::chunk::convert::{Author, DateOrder, Notation, convert, order_shown};
use crate::chunk::fault::{fail, refuse};
use crate::chunk::record::{PerShape, Provenance, Shape, field_and_value};
use crate::chunk::{Position, Processor, Record, Result};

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

/// For each field that has shown it, which way round its dates are.
type DateOrders = BTreeMap<String, DateOrder>;

fn keep_to_order(orders: &mut DateOrders, name: &str, order: DateOrder) -> Result<()> {
    match orders.get(name) {
        Some(earlier) if *earlier != order => fail!(
            "earlier dates have day and month the other way round; give the reader a date_order"
        ),
        Some(_) => {}
        None => drop(orders.insert(name.to_owned(), order)),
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
    fn apply(&self, record: &mut Record, spare: &mut Row, orders: &mut DateOrders) -> Result<()> {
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
                        Ok(Kind::Null) if !nullable => refuse!("the column must have a value"),
                        Ok(kind @ (Kind::Date | Kind::Timestamp | Kind::Instant))
                            if let Some(order) = order_shown(value.text, &notation) =>
                        {
                            keep_to_order(orders, &shape.names[field], order).map(|()| kind)
                        }
                        converted => converted,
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
    current: PerShape<Recipe>,
    spare: Row,
    orders: DateOrders,
}

impl<F: FnMut(&Shape) -> Result<Recipe>> Recipes<F> {
    pub fn new(make: F) -> Self {
        Self { make, current: PerShape::default(), spare: Row::default(), orders: BTreeMap::new() }
    }
}

impl<F: FnMut(&Shape) -> Result<Recipe> + Send> Processor for Recipes<F> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let recipe = self.current.get(&record.shape, &mut self.make)?;
        recipe.apply(record, &mut self.spare, &mut self.orders).map(|()| true)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.orders = at.and_then(|at| DateOrders::deserialize(at).ok()).unwrap_or_default();
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(serde_json::to_value(Some(&self.orders).filter(|it| !it.is_empty()))?)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok((self.make)(&Shape::new(given, Default::default()))?.shape.names.clone())
    }
}
