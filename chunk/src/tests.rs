//! Plans parts from TOML, as a task server does, for this crate's tests.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rowcall_config::{Document, FileError};
use rowcall_store::source::Source;
use serde::de::DeserializeOwned;

use crate::config::{Command, Definition, PlanContext};
use crate::parts::Item;
use crate::{Batch, Fault, Parts, Processor, Reader, Record, Result, Writer};

struct TestDefinition(Document, Parts);

impl Definition for TestDefinition {
    fn document(&self) -> &Document {
        &self.0
    }

    fn error(&self, at: Range<usize>, cause: &dyn Display) -> FileError {
        self.0.fault(Some(at), cause.to_string())
    }

    fn source(&self, _: &str) -> Result<Arc<Source>> {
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
    plan(config, &PlanContext { definition: &definition, at: 0..0, root })
}

pub fn write_one(writer: &mut impl Writer, record: Record) {
    let items = &mut [Item { record, ..Default::default() }];
    writer.write(&mut Batch { items, allowance: 0 }).unwrap();
}

// TEMP: until the loop and its checks are in this crate.
pub mod testing {
    use super::*;
    pub fn check_reader<R: Reader>(mut make: impl FnMut() -> R) -> Vec<Record> {
        let (mut all, mut at) = (Vec::new(), None);
        loop {
            let (mut reader, mut record) = (make(), Record::new());
            reader.open(at.as_ref()).unwrap();
            match reader.read(&mut record) {
                Ok(false) => return all,
                Ok(true) => all.push(record),
                Err(fault) => assert!(fault.is_bad()),
            }
            at = Some(reader.position().unwrap());
        }
    }
    pub fn check_processor<P: Processor>(
        records: &[Record],
        mut make: impl FnMut() -> P,
    ) -> Vec<Record> {
        let (mut all, mut processor) = (records.to_vec(), make());
        all.retain_mut(|it| processor.process(it).unwrap_or(false));
        all
    }
    pub fn check_writer<W: Writer, T>(
        records: &[Record],
        mut make: impl FnMut() -> W,
        mut take: impl FnMut() -> T,
    ) -> T {
        let mut writer = make();
        writer.open(None).unwrap();
        records.iter().for_each(|it| write_one(&mut writer, it.clone()));
        writer.position().unwrap();
        writer.finish().unwrap();
        take()
    }
}
