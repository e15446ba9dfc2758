//! A user's reader, whose records get the settings for numbers and times that every reader takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_record::Origin;
use rowcall_record::convert::{Notation, Prescan};

use crate::config::{PartTable, PlanContext, RustConfig, reader_config};
use crate::{Position, Reader, ReaderPlan, Record, Result};

reader_config!(OwnReaderConfig { name: String, params: Option<BTreeMap<String, toml::Value>>, });

pub(crate) fn plan(context: &PlanContext<'_>, table: PartTable) -> Result<ReaderPlan> {
    let config: OwnReaderConfig = context.parse(table)?;
    let notation = config.notation()?;
    let rust = RustConfig { name: config.name, params: config.params.unwrap_or_default() };
    let maker = rust.look_up("reader", &context.definition.parts().readers)?;
    Ok(ReaderPlan::Rust(rust.with(maker), notation))
}

pub(crate) struct OwnReader {
    reader: Box<dyn Reader>,
    origin: Arc<Origin>,
}

impl OwnReader {
    pub fn new(reader: Box<dyn Reader>, notation: &Notation) -> Self {
        // Reading may use the input up, so no second reader may look through it first.
        let notation = Notation { prescan: Prescan::impossible(), ..notation.clone() };
        Self { reader, origin: Arc::new(Origin { notation, ..Origin::default() }) }
    }
}

impl Reader for OwnReader {
    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.reader.open(at)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let has_more = self.reader.read(record)?;
        Arc::make_mut(&mut record.shape).origin = self.origin.clone();
        Ok(has_more)
    }

    fn position(&mut self) -> Result<Position> {
        self.reader.position()
    }

    fn close(&mut self) -> Result<()> {
        self.reader.close()
    }

    fn share_done(&self) -> Option<f64> {
        self.reader.share_done()
    }

    fn expect(&mut self, names: Vec<String>) {
        self.reader.expect(names);
    }

    fn name(&self) -> String {
        self.reader.name()
    }

    fn fields(&self) -> Vec<String> {
        self.reader.fields()
    }
}
