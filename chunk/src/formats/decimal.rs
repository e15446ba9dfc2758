//! The decimal separator of the numbers that a text format writes.

use rowcall_record::convert::{DecimalSeparator, has_decimal_point};
use rowcall_record::{Kind, Record, Result, Value, fail, field_and_value};
use serde::Deserialize;

/// A writer's `decimal`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Decimal(Option<DecimalSeparator>);

impl Decimal {
    pub fn is_comma(self) -> bool {
        self.0 == Some(DecimalSeparator::Comma)
    }

    /// Whether the value is a number whose point becomes a comma.
    pub fn changes(self, value: Value<'_>) -> bool {
        self.is_comma() && value.kind == Kind::Number && value.text.contains('.')
    }

    /// Gives a value that has just been written its separator.
    pub fn apply(self, value: Value<'_>, written: &mut [u8]) {
        if self.changes(value) {
            written.iter_mut().filter(|it| **it == b'.').for_each(|it| *it = b',');
        }
    }

    /// Text is written as it is. Among decimal commas, its `1.250` would be read as 1250.
    pub fn check(self, record: &Record) -> Result<()> {
        let Record { shape, row, .. } = record;
        let is_misleading = |(field, value): &(usize, Value<'_>)| {
            value.kind == Kind::Text
                && !shape.provenance(*field).is_converted
                && has_decimal_point(value.text, &shape.notation(*field))
        };
        if self.is_comma()
            && let Some((field, value)) = row.iter().enumerate().find(is_misleading)
        {
            fail!(
                "{}: it is text, so the writer's decimal does not apply to it; give the field a \
                 type, be it text, with a processor such as \
                 {{ kind = \"convert\", fields = {{ amount = \"decimal\" }} }}",
                field_and_value(&shape.names[field], value.text)
            );
        }
        Ok(())
    }
}
