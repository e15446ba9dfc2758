//! Gives records values that are not the input's, as `compute` and `lookup` do.

use std::sync::Arc;

use rowcall_expression::TextOrigin;
use rowcall_record::convert::Author;
use rowcall_record::names::find;
use rowcall_record::{ColumnType, Provenance, Record, Row, Shape};

/// A field that a processor adds, or replaces if the record has it.
pub(super) struct NewField {
    pub name: String,
    pub origin: TextOrigin,
    pub declared: Option<ColumnType>,
}

/// The shape that records of one shape get, and where the new values go.
#[derive(Default)]
pub(super) struct Extension {
    pub shape: Arc<Shape>,
    indexes: Vec<usize>,
}

impl Extension {
    pub fn new(from: &Shape, fields: &[NewField]) -> Self {
        let (mut shape, mut indexes) = (from.clone(), Vec::new());
        for NewField { name, origin, declared } in fields {
            let index = find(&from.names, name).unwrap_or_else(|| {
                shape.names.push(name.clone());
                shape.names.len() - 1
            });
            let copied = match origin {
                TextOrigin::Field(field) => find(&from.names, &field.to_string()),
                _ => None,
            };
            // No column of the input has this name, so none of their doubts is taken for this one's.
            let input_name = copied.map_or("\0", |it| from.input_name(it));
            let provenance = copied.map_or_else(|| own(from, origin), |it| from.provenance(it));
            shape.set_provenance(index, provenance);
            shape.input_names.retain(|(now, _)| *now != shape.names[index]);
            shape.input_names.push((shape.names[index].clone(), input_name.to_owned()));
            shape.types.resize(shape.names.len(), None);
            shape.types[index] = declared.or_else(|| from.declared(copied?));
            indexes.push(index);
        }
        Self { shape: Arc::new(shape), indexes }
    }

    /// `values` yields the index in `row` of each new field's value.
    #[inline]
    pub fn apply(&self, record: &mut Record, row: &Row, values: impl Iterator<Item = usize>) {
        for (index, value) in self.indexes.iter().zip(values) {
            if *index < record.row.len() {
                record.row.set(*index, row.get(value));
            } else {
                record.row.push(row.get(value));
            }
        }
        record.reshape(&self.shape);
    }
}

/// The reader's `decimal` and `date_order` do not describe text that a processor has made. Where it
/// has no such settings, that text is read as the input's is, under the same checks for doubts.
fn own(from: &Shape, origin: &TextOrigin) -> Provenance {
    let author = match origin {
        _ if !from.origin.notation.is_regional() => Author::Input,
        TextOrigin::Constants => Author::Definition,
        _ => Author::Processor,
    };
    Provenance { author, is_converted: *origin == TextOrigin::Typed }
}
