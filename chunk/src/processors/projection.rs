//! Makes records of one shape from those of another. Names are resolved once for each shape.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_record::convert::{
    Author, DateOrder, DecimalSeparator, MIXED_SEPARATORS, Notation, classified, convert,
    order_shown, separator_shown,
};
use rowcall_record::{
    Category, ColumnType, Kind, Provenance, Row, Shape, ShapeCache, Value, fail, field_and_value,
};
use serde::{Deserialize, Serialize};

use crate::{Fault, Position, Processor, Record, Result};

pub(crate) type Check = Box<dyn Fn(Value<'_>, &Notation) -> Result<()> + Send>;

/// Where a field's value comes from.
pub(crate) enum FieldSource {
    Field(usize),
    /// A field as it is, if it passes the check.
    Checked(usize, Check),
    Converted {
        field: usize,
        to: ColumnType,
        nullable: bool,
    },
    Constant(Kind, String),
}

#[derive(Default)]
pub(crate) struct Projection {
    shape: Arc<Shape>,
    sources: Vec<FieldSource>,
}

/// How a field's values have been parsed, where the reader's settings leave that open. It is part
/// of the checkpoint, and all later values of the field must agree with it.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Convention {
    Order(DateOrder),
    Separator(DecimalSeparator),
}

type Conventions = BTreeMap<String, Convention>;

fn convention_shown(value: Value<'_>, read_as: Kind, notation: &Notation) -> Option<Convention> {
    match read_as {
        Kind::Date | Kind::Timestamp | Kind::Instant => {
            order_shown(value.text, notation).map(Convention::Order)
        }
        Kind::Number => separator_shown(value, notation).map(Convention::Separator),
        _ => None,
    }
}

/// The fault of a record that has no value for a `NOT NULL` column.
pub(crate) fn missing_value() -> Fault {
    Fault::bad("the column must have a value").with_category(Category::Constraint)
}

fn check_consistent(
    conventions: &mut Conventions,
    name: &str,
    convention: Convention,
) -> Result<()> {
    match (conventions.get(name), convention) {
        (None, convention) => drop(conventions.insert(name.to_owned(), convention)),
        (Some(earlier), convention) if *earlier == convention => {}
        (_, Convention::Order(_)) => fail!(
            "earlier dates have day and month the other way round; give the reader a date_order"
        ),
        (_, Convention::Separator(_)) => {
            fail!("{MIXED_SEPARATORS}, and check the rows that are written")
        }
    }
    Ok(())
}

impl Projection {
    /// Makes records of the shape `to` from those of the shape `from`.
    pub fn new(from: &Shape, mut to: Shape, sources: Vec<FieldSource>) -> Self {
        let provenance = |source: &FieldSource| match *source {
            FieldSource::Field(field) | FieldSource::Checked(field, _) => from.provenance(field),
            FieldSource::Converted { field, .. } => {
                Provenance { is_converted: true, ..from.provenance(field) }
            }
            FieldSource::Constant(..) => {
                Provenance { author: Author::Definition, is_converted: false }
            }
        };
        to.provenances = sources.iter().map(provenance).collect();
        Self { shape: Arc::new(to), sources }
    }

    /// Leaves the record as it was if it fails.
    fn apply(
        &self,
        record: &mut Record,
        spare: &mut Row,
        conventions: &mut Conventions,
    ) -> Result<()> {
        spare.clear();
        let Record { shape, row, .. } = &*record;
        let label = |field: usize| field_and_value(&shape.names[field], row.get(field).text);
        for source in &self.sources {
            match *source {
                FieldSource::Field(index) => spare.push(row.get(index)),
                FieldSource::Constant(kind, ref text) => spare.push(Value::new(kind, text)),
                FieldSource::Checked(field, ref check) => {
                    check(row.get(field), &shape.notation(field))
                        .map_err(|it| it.at(label(field)))?;
                    spare.push(row.get(field));
                }
                FieldSource::Converted { field, to, nullable } => {
                    let (value, notation) = (row.get(field), shape.notation(field));
                    let write = |out: &mut String| match convert(value, to, &notation, out) {
                        Ok(Kind::Null) if !nullable => Err(missing_value()),
                        Ok(kind)
                            if let Some(convention) = convention_shown(value, kind, &notation) =>
                        {
                            if convention == Convention::Separator(DecimalSeparator::Point) {
                                notation.prescan.allows_point()?;
                            }
                            check_consistent(conventions, &shape.names[field], convention)
                                .map(|()| kind)
                        }
                        converted => converted.map_err(|it| classified(it, value, to, &notation)),
                    };
                    spare.push_with(write).map_err(|it| it.at(label(field)))?;
                }
            }
        }
        std::mem::swap(&mut record.row, spare);
        record.reshape(&self.shape);
        Ok(())
    }
}

/// The processor that applies the projection which `make` returns for each shape.
pub(crate) struct Projector<F> {
    make: F,
    current: ShapeCache<Projection>,
    spare: Row,
    conventions: Conventions,
}

impl<F: FnMut(&Shape) -> Result<Projection>> Projector<F> {
    pub fn new(make: F) -> Self {
        let (current, spare, conventions) = Default::default();
        Self { make, current, spare, conventions }
    }
}

impl<F: FnMut(&Shape) -> Result<Projection> + Send> Processor for Projector<F> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let projection = self.current.get(&record.shape, &mut self.make)?;
        projection.apply(record, &mut self.spare, &mut self.conventions).map(|()| true)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.conventions = at.and_then(|at| Conventions::deserialize(at).ok()).unwrap_or_default();
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(serde_json::to_value(Some(&self.conventions).filter(|it| !it.is_empty()))?)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok((self.make)(&Shape::new(given, Default::default()))?.shape.names.clone())
    }
}
