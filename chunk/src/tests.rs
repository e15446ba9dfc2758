//! Plans parts from TOML, as a task server does, for this crate's tests.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rowcall_config::{Document, FileError};
use rowcall_datasource::DataSource;
use serde::de::DeserializeOwned;

use crate::config::{Command, Definition, PlanContext};
use crate::files::Location;
use crate::parts::Item;
use crate::{Batch, Fault, Parts, Record, Result, Writer};

struct TestDefinition(Document, Parts);

impl Definition for TestDefinition {
    fn document(&self) -> &Document {
        &self.0
    }

    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError {
        self.0.fault(Some(at), cause.to_string())
    }

    fn source(&self, _: &str) -> Result<Arc<DataSource>> {
        Err(Fault::fatal("these tests have no source"))
    }

    fn parts(&self) -> &Parts {
        &self.1
    }

    fn command(
        &self,
        _: Range<usize>,
        run: Vec<String>,
        _: BTreeMap<String, String>,
    ) -> Result<Command, FileError> {
        Ok(Box::new(run))
    }
}

/// Parses the keys of an inline table, and gives the config to `plan`.
pub fn with_config<C: DeserializeOwned, T>(
    root: &Path,
    keys: &str,
    plan: impl FnOnce(C, &PlanContext<'_>) -> T,
) -> T {
    let document = Document { file: root.join("tasks.toml"), text: format!("part = {{ {keys} }}") };
    let config = document.parse::<BTreeMap<String, C>>().unwrap().remove("part").unwrap();
    let definition = TestDefinition(document, Parts::default());
    plan(config, &PlanContext::new(&definition, 0..0, &Location::local(root)))
}

pub fn write_one(writer: &mut impl Writer, record: Record) {
    writer.write(&mut Batch::new(&mut [Item::kept(record)])).unwrap();
}
