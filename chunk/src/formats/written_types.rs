//! A writer's `records`: its header, its details and its trailer.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_expression::Expression;
use rowcall_record::fail;
use serde::Deserialize;

use super::layouts::{FieldConfig, WriteLayout};
use crate::Result;
use crate::files::{ControlRecord, ControlRecords, Encoder};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenTypesConfig<F> {
    pub header: Option<WrittenTypeConfig<F>>,
    pub detail: Option<WrittenTypeConfig<F>>,
    pub trailer: Option<WrittenTypeConfig<F>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenTypeConfig<F> {
    starts: Option<String>,
    fields: Vec<F>,
}

impl<F: FieldConfig> WrittenTypeConfig<F> {
    fn layout(self) -> Result<WriteLayout<F>> {
        let starts = self.starts.unwrap_or_default();
        let mut filler = self.fields.iter().take_while(|it| it.label().is_none());
        let mut missing = starts.len();
        while missing > 0 {
            let Some(field) = filler.next() else {
                fail!("fields must begin with a field without a name, which holds starts");
            };
            missing = field.width().map_or(0, |width| missing.saturating_sub(width));
        }
        if !starts.bytes().all(|it| matches!(it, b' '..=b'~')) {
            fail!("starts must be printable ASCII");
        }
        WriteLayout::new(starts, self.fields)
    }

    fn control_record<E: Encoder + 'static>(
        self,
        encoder: impl Fn(WriteLayout<F>) -> Result<E>,
    ) -> Result<ControlRecord> {
        let mut values = Vec::new();
        for (field, label) in self.fields.iter().filter_map(|it| Some((it, it.label()?))) {
            let Some(text) = field.value() else {
                fail!("the field {} needs a value, such as \"count(*)\"", quoted(label));
            };
            let value = Expression::parse_with_aggregates(text)?;
            if let Some(it) = value.fields().find(|it| !it.is_aggregated) {
                fail!(
                    "{} names the field {} outside count, sum, min and max; write text in \
                     single quotes, and a parameter in braces",
                    quoted(text),
                    quoted(&it.to_string())
                );
            }
            values.push(value);
        }
        Ok(ControlRecord { values, encoder: Arc::new(encoder(self.layout()?)?) })
    }
}

impl<F: FieldConfig> WrittenTypesConfig<F> {
    /// Gives the layout of the details, if `fields` or `records.detail` has one, and the other
    /// records. `encoder` makes an encoder of one layout.
    pub fn plan<E: Encoder + 'static>(
        self,
        fields: Option<Vec<F>>,
        encoder: impl Fn(WriteLayout<F>) -> Result<E>,
    ) -> Result<(Option<WriteLayout<F>>, ControlRecords)> {
        let detail = match (fields, self.detail) {
            (Some(_), Some(_)) => fail!("records.detail takes the place of fields"),
            (Some(fields), None) => Some(WriteLayout::new(String::new(), fields)?),
            (None, it) => {
                it.map(|it| it.layout()).transpose().map_err(|it| it.at("records.detail"))?
            }
        };
        if detail.iter().flat_map(WriteLayout::fields).any(|it| it.value().is_some()) {
            fail!("value is for a header or a trailer; give records a field with set or compute");
        }
        let control = |config: Option<WrittenTypeConfig<F>>, key| {
            config.map(|it| it.control_record(&encoder)).transpose().map_err(|it| it.at(key))
        };
        let header = control(self.header, "records.header")?;
        Ok((detail, ControlRecords { header, trailer: control(self.trailer, "records.trailer")? }))
    }
}

impl<F> Default for WrittenTypesConfig<F> {
    fn default() -> Self {
        Self { header: None, detail: None, trailer: None }
    }
}
