//! The processor that sets fields to the values of expressions.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_expression::{Evaluator, Expression};
use rowcall_record::names::is_alike;
use rowcall_record::{Row, Shape, ShapeCache, fail};

use super::extension::{Extension, NewField};
use crate::{Fault, Position, Processor, Record, Result};

pub(super) struct ComputePlan {
    fields: Arc<[NewField]>,
    expressions: Vec<Expression>,
}

impl ComputePlan {
    pub fn new(written: BTreeMap<String, String>) -> Result<Self> {
        let (mut fields, mut expressions) = (Vec::<NewField>::new(), Vec::new());
        for (name, text) in written {
            if let Some(other) = fields.iter().find(|it| is_alike(&it.name, &name)) {
                fail!("{} and {} are the same field", quoted(&other.name), quoted(&name));
            }
            let expression = Expression::parse(&text).map_err(|it| computing(&name, it))?;
            let (origin, declared) = (expression.text_origin(), expression.declared_type());
            fields.push(NewField { name, origin, declared });
            expressions.push(expression);
        }
        Ok(Self { fields: fields.into(), expressions })
    }

    pub fn make(&self, params: &Params) -> Result<Compute> {
        let evaluators = self.expressions.iter().map(|it| it.evaluator(params));
        let (evaluators, (extension, values)) =
            (evaluators.collect::<Result<_>>()?, Default::default());
        Ok(Compute { fields: self.fields.clone(), evaluators, extension, values })
    }
}

fn computing(name: &str, fault: Fault) -> Fault {
    fault.at(format_args!("computing {}", quoted(name)))
}

/// Each expression sees the record as it came, as those of one SQL `UPDATE` do.
pub(super) struct Compute {
    fields: Arc<[NewField]>,
    evaluators: Vec<Evaluator>,
    extension: ShapeCache<Extension>,
    values: Row,
}

impl Processor for Compute {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        let Self { fields, evaluators, extension, values } = self;
        values.clear();
        for (field, evaluator) in fields.iter().zip(evaluators) {
            values.push_with(|out| evaluator.write(&*record, out)).map_err(|fault| {
                let is_missing = |it: &NewField| {
                    fault
                        .to_string()
                        .starts_with(&format!("there is no field {}", quoted(&it.name)))
                };
                let advice = match fields.iter().any(is_missing) {
                    true => "; a field that this compute adds can be used in a later one",
                    false => "",
                };
                computing(&field.name, fault.map_message(|cause| format!("{cause}{advice}")))
            })?;
        }
        let extension = extension.get(&record.shape, |shape| Ok(Extension::new(shape, fields)))?;
        extension.apply(record, values, 0..values.len());
        Ok(true)
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        let mut named = self.fields.iter().zip(&mut self.evaluators);
        named.try_for_each(|(field, it)| it.open(at.and_then(|at| at.get(&field.name))))
    }

    fn position(&mut self) -> Result<Position> {
        let mut position = Position::Null;
        for (field, evaluator) in self.fields.iter().zip(&self.evaluators) {
            let own = evaluator.position()?;
            if !own.is_null() {
                position[&field.name] = own;
            }
        }
        Ok(position)
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        let given = Shape::new(given, Default::default());
        Ok(Extension::new(&given, &self.fields).shape.names.clone())
    }

    fn is_projection(&self) -> bool {
        true
    }
}
