//! Sends an input through its reader and processors, as a task does, to no writer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowcall_common::lock;
use rowcall_common::progress::Progress;
use rowcall_record::Origin;
use rowcall_record::profile::ColumnProfile;

use super::{Peek, Sample, SampleField, SampleRow};
use crate::step::{Boundary, Chunk, NoHooks, Pipeline, StepZone, Supervisor};
use crate::{Fault, ItemStatus, Processor, Reader, Record, Result};

const CHUNK_RECORDS: usize = 1000;

/// How many bad records are described.
const SHOWN_BAD_RECORDS: usize = 10;

pub(super) struct Trial {
    pub reader: Box<dyn Reader>,
    pub processors: Vec<Box<dyn Processor>>,
    pub zone: StepZone,
    /// How many records to show.
    pub shown: usize,
    /// Whether to read on behind those.
    pub is_whole: bool,
}

/// Copies the first records as the reader gave them.
struct FirstRecords(Arc<Mutex<Vec<Record>>>, usize);

impl Processor for FirstRecords {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        if let Some(left) = self.1.checked_sub(1) {
            lock(&self.0).push(record.clone());
            self.1 = left;
        }
        Ok(true)
    }

    fn is_projection(&self) -> bool {
        true
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        Ok(given)
    }
}

struct NeverStops;

impl Supervisor for NeverStops {
    fn should_stop(&self) -> bool {
        false
    }

    fn report(&self, _: &Progress) {}
}

impl Trial {
    /// Calls `each` with every record that is not filtered out, and with its fault if it is bad.
    /// What was read before a failure is still shown.
    pub fn run(self, mut each: impl FnMut(&Record, Option<&Fault>) -> Result<()>) -> Peek {
        let Self { reader, mut processors, zone, shown, is_whole } = self;
        let mut peek = Peek { input: reader.name(), ..Peek::default() };
        let (first, mut kept, mut fields) = (Arc::default(), Vec::new(), Vec::new());
        processors.insert(0, Box::new(FirstRecords(Arc::clone(&first), shown)));
        let count = if is_whole { CHUNK_RECORDS } else { shown };
        let boundary = Boundary::After { count, time: Duration::MAX };
        let mut pipeline = Pipeline::new(reader, processors, boundary, false, zone);
        let mut chunk = Chunk::default();
        let mut read = || -> Result<()> {
            fields = pipeline.open(None)?.0;
            while !peek.is_whole && (is_whole || peek.read < shown as u64) {
                pipeline.fill(&mut chunk, &NoHooks, &NeverStops)?;
                // This is where a reader notices that its file has changed.
                pipeline.take_positions(&mut chunk, &NoHooks)?;
                for item in chunk.items() {
                    peek.note(&item.record, &item.status);
                    match &item.status {
                        ItemStatus::Filtered => {}
                        ItemStatus::Bad(fault) => each(&item.record, Some(fault))?,
                        ItemStatus::Kept => {
                            kept.extend((kept.len() < shown).then(|| item.record.clone()));
                            each(&item.record, None)?;
                        }
                    }
                }
                peek.is_whole = chunk.is_last;
            }
            Ok(())
        };
        let ended = read();
        peek.failure = ended.and(pipeline.close()).err().map(|it| it.to_string());
        let first = lock(&first);
        peek.records = Sample::of(&first, if peek.read == 0 { fields } else { Vec::new() });
        peek.processed = (!kept.is_empty()).then(|| Sample::of(&kept, Vec::new()));
        peek.processed.take_if(|it| *it == peek.records);
        peek
    }
}

impl Peek {
    fn note(&mut self, record: &Record, status: &ItemStatus) {
        if self.read == 0 {
            self.detected = detected(&record.shape.origin);
        }
        self.read += 1;
        match status {
            ItemStatus::Kept => {}
            ItemStatus::Filtered => self.filtered += 1,
            ItemStatus::Bad(fault) => {
                self.bad += 1;
                if self.bad_records.len() < SHOWN_BAD_RECORDS {
                    self.bad_records.push(format!("{}: {fault}", record.label()));
                }
            }
        }
    }
}

fn detected(Origin { form, detected, .. }: &Origin) -> Vec<(&'static str, String)> {
    let encoding = (!form.encoding.is_empty()).then(|| ("encoding", form.encoding.clone()));
    encoding.into_iter().chain(detected.iter().cloned()).collect()
}

impl Sample {
    /// Has the fields of `names`, and then those that any record has.
    fn of(records: &[Record], mut names: Vec<String>) -> Self {
        for name in records.iter().flat_map(|it| &it.shape.names) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        let index = |record: &Record, name| record.shape.names.iter().position(|it| it == name);
        let field = |name| {
            let (mut profile, mut declared) = (ColumnProfile::default(), None);
            for record in records {
                let Some(index) = index(record, name) else { continue };
                profile.note(record.row.get(index));
                declared = declared.or(record.shape.declared(index));
            }
            let declaration = profile.column_type(declared).declaration();
            SampleField { name: String::clone(name), declaration }
        };
        let row = |record: &Record| {
            let value = |name| index(record, name).map(|it| record.row.get(it));
            let text = |name| Some(value(name).filter(|it| !it.is_null())?.text.to_owned());
            SampleRow { line: record.line, values: names.iter().map(text).collect() }
        };
        Self { fields: names.iter().map(field).collect(), rows: records.iter().map(row).collect() }
    }
}
