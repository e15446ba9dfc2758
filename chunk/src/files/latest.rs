//! Follows the record types through one file. It keeps the latest record of each type, and checks
//! that the file begins with its header and ends with its trailer.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::Arc;

use rowcall_record::names::find;
use rowcall_record::{Kind, Origin, Row, Shape, Value, fail};
use serde::{Deserialize, Serialize};

use super::record_types::RecordTypes;
use crate::{Position, Record, Result, START_OVER};

/// What the records so far show of the file's two ends.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Ends {
    has_begun: bool,
    /// The line of the latest trailer.
    trailer: Option<u64>,
    /// The line of the latest record, apart from padding and records of unknown types.
    last: u64,
}

/// What a checkpoint or a partition keeps, in order to go on in the middle of a file.
#[derive(Serialize, Deserialize)]
struct LatestPosition {
    #[serde(flatten)]
    ends: Ends,
    /// By type and field.
    values: BTreeMap<String, BTreeMap<String, (Kind, String)>>,
}

pub(super) struct LatestRecords {
    pub types: Arc<RecordTypes>,
    /// The values are NULL until a type's first record below the header. The only emitted type is
    /// not here, and nor is a trailer, since the latest one belongs to other records.
    records: Arc<Vec<(String, Record)>>,
    /// For each type, its index in `records`.
    slots: Vec<Option<usize>>,
    /// For each type, the index of its value for each emitted field.
    orders: Vec<Vec<Option<usize>>>,
    /// The shape of each type, and that of emitted records.
    shapes: Vec<Arc<Shape>>,
    emitted_shape: Arc<Shape>,
    ends: Ends,
    spare: Row,
}

/// A record whose fields are all NULL.
pub(crate) fn null_record(fields: &[String]) -> Record {
    let mut record = Record::new();
    record.shape = Shape::new(fields.to_vec(), Origin::default());
    fields.iter().for_each(|_| record.row.push(Value::NULL));
    record
}

impl LatestRecords {
    pub fn new(types: &Arc<RecordTypes>) -> Self {
        let (mut records, mut slots, mut orders) = (Vec::new(), Vec::new(), Vec::new());
        for (index, it) in types.all.iter().enumerate() {
            let is_kept = types.emitted != [index] && !types.is_trailer(index);
            slots.push(is_kept.then_some(records.len()));
            records.extend(is_kept.then(|| (it.name.clone(), null_record(&it.fields))));
            orders.push(types.emitted_fields.iter().map(|name| find(&it.fields, name)).collect());
        }
        let (shapes, emitted_shape, ends, spare) = Default::default();
        let (types, records) = (types.clone(), Arc::new(records));
        Self { types, records, slots, orders, shapes, emitted_shape, ends, spare }
    }

    /// `given` is the decoder's shape, which has the origin and may declare the types of some fields.
    fn make_shapes(&mut self, given: &Shape) {
        let declared: HashMap<_, _> = given.names.iter().zip(&given.types).collect();
        let shape = |names: &Vec<String>| {
            let types = names.iter().map(|name| **declared.get(name)?).collect();
            let (names, origin) = (names.clone(), given.origin.clone());
            Arc::new(Shape { names, origin, types, ..Shape::default() })
        };
        self.shapes = self.types.all.iter().map(|it| shape(&it.fields)).collect();
        self.emitted_shape = shape(&self.types.emitted_fields);
        for (_, record) in Arc::make_mut(&mut self.records) {
            record.shape = shape(&record.shape.names);
        }
    }

    /// Takes a record of this type, with the decoder's verdict on it, and gives the final verdict.
    pub fn take(&mut self, index: usize, record: &mut Record, verdict: Result<()>) -> Result<()> {
        if !Arc::ptr_eq(&self.emitted_shape.origin, &record.shape.origin) {
            self.make_shapes(&record.shape);
        }
        let is_emitted = self.types.is_emitted(index);
        // An earlier use of the record must not force a copy of `records`.
        record.latest = None;
        if let Err(fault) = &verdict
            && !is_emitted
        {
            let (label, name) = (record.label(), &self.types.all[index].name);
            fail!("{label}: {fault}; a {name} record cannot be skipped, so mend it and restart");
        }
        self.note_place(index, record)?;
        if self.types.header == Some(index) {
            for (_, Record { shape, row, .. }) in Arc::make_mut(&mut self.records) {
                row.clear();
                shape.names.iter().for_each(|_| row.push(Value::NULL));
            }
        }
        if let Some(slot) = self.slots[index] {
            let (_, latest) = &mut Arc::make_mut(&mut self.records)[slot];
            latest.row.copy_from(&record.row);
            latest.line = record.line;
        }
        if !is_emitted {
            record.reshape(&self.shapes[index]);
            return verdict;
        }
        if self.types.emitted.len() > 1 {
            self.spare.clear();
            for field in &self.orders[index] {
                self.spare.push(field.map_or(Value::NULL, |field| record.row.get(field)));
            }
            std::mem::swap(&mut record.row, &mut self.spare);
        }
        record.reshape(&self.emitted_shape);
        record.latest = Some(self.records.clone());
        verdict
    }

    fn note_place(&mut self, index: usize, record: &Record) -> Result<()> {
        let RecordTypes { all, header, trailer, .. } = &*self.types;
        let (is_header, is_trailer) = (*header == Some(index), *trailer == Some(index));
        if all[index].fields.is_empty() && !is_header && !is_trailer {
            return Ok(());
        } else if !self.ends.has_begun && header.is_some() && !is_header {
            let (label, name) = (record.label(), &all[index].name);
            fail!("{label}: the file begins with a {name} record, and lacks its header");
        }
        let trailer = if is_trailer { Some(record.line) } else { self.ends.trailer };
        self.ends = Ends { has_begun: true, trailer, last: record.line };
        Ok(())
    }

    /// Called at the end of the file with this name.
    pub fn check_end(&self, file: &str) -> Result<()> {
        let Ends { has_begun, trailer, last } = self.ends;
        match trailer {
            None if self.types.trailer.is_some() => {
                fail!("{file} lacks its trailer; has all of it arrived?")
            }
            Some(line) if line != last => fail!(
                "{file} lacks its trailer: records follow the one in line {line}, down to line \
                 {last}; has all of it arrived?"
            ),
            _ if !has_begun && self.types.header.is_some() => fail!("{file} lacks its header"),
            _ => Ok(()),
        }
    }

    pub fn position(&self) -> Result<Position> {
        let values = self.records.iter().map(|(name, record)| {
            let fields = record.shape.names.iter().enumerate().map(|(index, field)| {
                let Value { kind, text } = record.row.get(index);
                (field.clone(), (kind, text.to_owned()))
            });
            (name.clone(), fields.collect())
        });
        Ok(serde_json::to_value(LatestPosition { ends: self.ends, values: values.collect() })?)
    }

    /// Goes on from a position, which is NULL if the reader had no record types then.
    pub fn restore(&mut self, at: &Position) -> Result<()> {
        let mut restore = || {
            let LatestPosition { ends, values } = LatestPosition::deserialize(at).ok()?;
            self.ends = ends;
            for (name, Record { shape, row, .. }) in Arc::make_mut(&mut self.records) {
                row.clear();
                for field in &shape.names {
                    let (kind, text) = values.get(name)?.get(field)?;
                    row.push(Value::new(*kind, text));
                }
            }
            Some(())
        };
        if restore().is_none() {
            fail!(
                "the reader's records have gained a type or a field since a part of the input was \
                 read. Put the definition back, or {START_OVER}"
            );
        }
        Ok(())
    }
}
