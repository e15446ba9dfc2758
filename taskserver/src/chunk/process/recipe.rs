//! Making records of one shape from those of another, with all work on names done once.

use std::sync::Arc;

use rowcall_store::chunk::{ColumnType, Kind, Row, Value};

use crate::chunk::convert::convert;
use crate::chunk::fault::refuse;
use crate::chunk::record::{PerShape, Shape, field_and_value};
use crate::chunk::{Processor, Record, Result};

/// Where a field's value comes from.
pub(crate) enum Source {
    Field(usize),
    Converted { field: usize, to: ColumnType, nullable: bool },
    Constant(Kind, String),
}

pub(crate) struct Recipe {
    pub shape: Arc<Shape>,
    pub sources: Vec<Source>,
}

impl Recipe {
    /// Leaves the record as it was if it fails.
    fn apply(&self, record: &mut Record, spare: &mut Row) -> Result<()> {
        spare.clear();
        for source in &self.sources {
            match *source {
                Source::Field(index) => spare.push(record.row.get(index)),
                Source::Constant(kind, ref text) => spare.push(Value::new(kind, text)),
                Source::Converted { field, to, nullable } => {
                    let (value, shape) = (record.row.get(field), &record.shape);
                    let write =
                        |out: &mut String| match convert(value, to, &shape.origin.notation, out) {
                            Ok(Kind::Null) if !nullable => refuse!("the column must have a value"),
                            converted => converted,
                        };
                    let converted = spare.push_with(write);
                    converted
                        .map_err(|it| it.at(field_and_value(&shape.names[field], value.text)))?;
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
}

impl<F: FnMut(&Shape) -> Result<Recipe>> Recipes<F> {
    pub fn new(make: F) -> Self {
        Self { make, current: PerShape::default(), spare: Row::default() }
    }
}

impl<F: FnMut(&Shape) -> Result<Recipe> + Send> Processor for Recipes<F> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let recipe = self.current.get(&record.shape, &mut self.make)?;
        recipe.apply(record, &mut self.spare).map(|()| true)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok((self.make)(&Shape::new(given, Default::default()))?.shape.names.clone())
    }
}
