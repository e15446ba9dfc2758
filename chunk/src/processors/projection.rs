//! Makes records of one shape from those of another. Names are resolved once for each shape.

use std::cell::RefCell;
use std::sync::Arc;

use rowcall_record::convert::{
    Author, Conventions, Notation, Special, check_ahead, check_untyped, classified, convert,
    unchanged,
};
use rowcall_record::{
    Category, ColumnType, Kind, Provenance, Row, Shape, ShapeCache, Value, field_and_value,
};

use crate::step::StepZone;
use crate::{Fault, Position, Processor, Record, Result};

pub(crate) type Check = Box<dyn Fn(Value<'_>, &Notation) -> Result<()> + Send>;

pub(crate) type Respell = Box<dyn Fn(Value<'_>, &Notation, &mut String) -> Result<Kind> + Send>;

/// Where a field's value comes from.
pub(crate) enum FieldSource {
    Field(usize),
    /// A field as it is, if it passes the check.
    Checked(usize, Check),
    /// A field that is read as a number, as the function spells it.
    Number(usize, Respell),
    /// Any other field that the function spells.
    Respelled(usize, Respell),
    Converted {
        field: usize,
        to: ColumnType,
        nullable: bool,
        /// Takes the values that only the column's own database has.
        special: Option<Special>,
    },
    Constant(Kind, String),
}

#[derive(Default)]
pub(crate) struct Projection {
    shape: Arc<Shape>,
    sources: Vec<FieldSource>,
    /// The sources whose columns have yet to be checked for values in doubt.
    unchecked: RefCell<Vec<usize>>,
}

/// The fault of a record that has no value for a `NOT NULL` column.
pub(crate) fn missing_value() -> Fault {
    Fault::bad("the column must have a value").with_category(Category::Constraint)
}

impl Projection {
    /// Makes records of the shape `to` from those of the shape `from`.
    pub fn new(from: &Shape, mut to: Shape, sources: Vec<FieldSource>) -> Self {
        let provenance = |source: &FieldSource| match *source {
            FieldSource::Field(field) | FieldSource::Checked(field, _) => from.provenance(field),
            FieldSource::Converted { field, .. }
            | FieldSource::Number(field, _)
            | FieldSource::Respelled(field, _) => {
                Provenance { is_converted: true, ..from.provenance(field) }
            }
            FieldSource::Constant(..) => {
                Provenance { author: Author::Definition, is_converted: false }
            }
        };
        to.provenances = sources.iter().map(provenance).collect();
        let declared = |source: &FieldSource| match *source {
            FieldSource::Field(field) | FieldSource::Checked(field, _) => from.declared(field),
            FieldSource::Converted { to, .. } => Some(to),
            FieldSource::Number(..) | FieldSource::Respelled(..) | FieldSource::Constant(..) => {
                None
            }
        };
        to.types = sources.iter().map(declared).collect();
        let renamed = |(name, source): (&String, &FieldSource)| match *source {
            FieldSource::Field(field)
            | FieldSource::Checked(field, _)
            | FieldSource::Number(field, _)
            | FieldSource::Respelled(field, _)
            | FieldSource::Converted { field, .. }
                if from.input_name(field) != name =>
            {
                Some((name.clone(), from.input_name(field).to_owned()))
            }
            _ => None,
        };
        to.input_names = to.names.iter().zip(&sources).filter_map(renamed).collect();
        Self { shape: Arc::new(to), unchecked: RefCell::new((0..sources.len()).collect()), sources }
    }

    /// Fails now if a later value of a column would.
    #[cold]
    fn check_columns(&self, Record { shape, row, .. }: &Record) -> Result<()> {
        for index in self.unchecked.take() {
            let source = &self.sources[index];
            let (field, is_number) = match *source {
                FieldSource::Number(field, _) => (field, true),
                FieldSource::Converted { field, to, .. } if to.is_number() => (field, true),
                FieldSource::Converted { field, to, .. } if to.has_date() => (field, false),
                _ => continue,
            };
            let (value, notation) = (row.get(field), shape.notation(field));
            let read = |value: Value<'_>| match source {
                FieldSource::Converted { to, .. } => {
                    convert(value, *to, &notation, &mut String::new())
                }
                FieldSource::Number(_, respell) => respell(value, &notation, &mut String::new()),
                _ => Ok(value.kind),
            };
            let checked = check_ahead((shape, field), value, is_number, read);
            if !checked.map_err(|it| it.at(field_and_value(&shape.names[field], value.text)))? {
                self.unchecked.borrow_mut().push(index);
            }
        }
        Ok(())
    }

    /// Leaves the record as it was if it fails.
    fn apply(
        &self,
        record: &mut Record,
        spare: &mut Row,
        conventions: &mut Conventions,
    ) -> Result<()> {
        let Record { shape, row, .. } = &*record;
        spare.clear_with_text_of(row);
        let label = |field: usize| field_and_value(&shape.names[field], row.get(field).text);
        for source in &self.sources {
            match *source {
                FieldSource::Field(index) => spare.push_from(row, index, row.get(index).kind),
                FieldSource::Constant(kind, ref text) => spare.push(Value::new(kind, text)),
                FieldSource::Checked(field, ref check) => {
                    let (value, notation) = (row.get(field), shape.notation(field));
                    check(value, &notation)
                        .and_then(|()| check_untyped((shape, field), value, &notation))
                        .map_err(|it| it.at(label(field)))?;
                    spare.push_from(row, field, value.kind);
                }
                FieldSource::Number(field, ref respell)
                | FieldSource::Respelled(field, ref respell) => {
                    let (value, notation) = (row.get(field), shape.notation(field));
                    let write = |out: &mut String| match respell(value, &notation, out) {
                        Ok(kind) if matches!(source, FieldSource::Respelled(..)) => Ok(kind),
                        Ok(kind) => conventions
                            .check((shape, field), value, Kind::Number, &notation)
                            .map(|()| kind),
                        Err(fault) if notation.author == Author::Definition => {
                            Err(fault.unskippable())
                        }
                        Err(fault) => Err(fault),
                    };
                    spare.push_with(write).map_err(|it| it.at(label(field)))?;
                }
                FieldSource::Converted { field, ref to, .. }
                    if shape.provenance(field).author == Author::Input
                        && let Some(kind) =
                            unchanged(row.get(field), to, &shape.origin.notation) =>
                {
                    spare.push_from(row, field, kind);
                }
                FieldSource::Converted { field, to, nullable, special } => {
                    let (value, notation) = (row.get(field), shape.notation(field));
                    let write = |out: &mut String| {
                        let start = out.len();
                        match convert(value, to, &notation, out) {
                            Ok(Kind::Null) if !nullable => Err(missing_value()),
                            Ok(kind) => conventions
                                .check((shape, field), value, kind, &notation)
                                .map(|()| kind),
                            Err(Fault::Bad(_))
                                if let Some(text) =
                                    special.and_then(|it| it(value.text.trim_ascii(), to)) =>
                            {
                                out.truncate(start);
                                out.push_str(&text);
                                Ok(Kind::Text)
                            }
                            // No record is to blame for a constant.
                            Err(fault) if notation.author == Author::Definition => {
                                Err(fault.unskippable())
                            }
                            Err(fault) => Err(classified(fault, value, to, &notation)),
                        }
                    };
                    spare.push_with(write).map_err(|it| it.at(label(field)))?;
                }
            }
        }
        if !self.unchecked.borrow().is_empty() {
            self.check_columns(record)?;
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
    zone: StepZone,
}

impl<F: FnMut(&Shape) -> Result<Projection>> Projector<F> {
    pub fn new(make: F) -> Self {
        let (current, spare, conventions, zone) = Default::default();
        Self { make, current, spare, conventions, zone }
    }

    /// Gives the zone to records that users' code has made, and that so have none from the reader.
    pub fn in_zone(self, zone: StepZone) -> Self {
        Self { zone, ..self }
    }
}

impl<F: FnMut(&Shape) -> Result<Projection> + Send> Processor for Projector<F> {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        self.zone.apply(record)?;
        let projection = self.current.get(&record.shape, &mut self.make)?;
        projection.apply(record, &mut self.spare, &mut self.conventions).map(|()| true)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.conventions = Conventions::at(at);
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        self.conventions.position()
    }

    fn is_projection(&self) -> bool {
        true
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok((self.make)(&Shape::new(given, Default::default()))?.shape.names.clone())
    }
}
