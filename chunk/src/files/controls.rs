//! The header and the trailer of a written file, whose values may be totals of its records.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_expression::{Evaluator, Expression};
use rowcall_record::{Row, fail};

use super::record_types::{HEADER, TRAILER};
use super::writer::Encoder;
use crate::{Position, Record, Result, START_OVER};

/// The state of each expression that has aggregates, by its record and its text.
pub(super) type TotalsPosition = BTreeMap<String, Position>;

/// A header or a trailer, as the definition has it.
#[derive(Clone)]
pub struct ControlRecord {
    /// One for each of the encoder's columns.
    pub(crate) values: Vec<Expression>,
    pub(crate) encoder: Arc<dyn Encoder>,
}

#[derive(Clone, Default)]
pub struct ControlRecords {
    pub(crate) header: Option<ControlRecord>,
    pub(crate) trailer: Option<ControlRecord>,
}

/// One of those during a try.
struct Filling {
    name: &'static str,
    record: ControlRecord,
    evaluators: Vec<Evaluator>,
}

impl Filling {
    fn new(name: &'static str, record: ControlRecord, params: &Params) -> Result<Self> {
        let evaluators: Result<_> = record.values.iter().map(|it| it.evaluator(params)).collect();
        Ok(Self { name, evaluators: evaluators.map_err(|it| it.at(place(name)))?, record })
    }

    fn totals(&mut self) -> impl Iterator<Item = (&Expression, &mut Evaluator)> {
        self.record.values.iter().zip(&mut self.evaluators).filter(|it| it.0.has_aggregates())
    }

    fn encode(&mut self) -> Result<Vec<u8>> {
        let (mut row, mut out, encoder) = (Row::default(), Vec::new(), &self.record.encoder);
        let no_record = Record::new();
        let mut values = self.evaluators.iter_mut();
        let filled = values.try_for_each(|it| it.value(&no_record).map(|value| row.push(value)));
        let columns = encoder.columns().unwrap_or_default();
        let encoded = filled.and_then(|()| encoder.record(&columns, &row, &mut out));
        encoded.map(|()| out).map_err(|fault| fault.unskippable().at(place(self.name)))
    }
}

fn place(name: &str) -> String {
    format!("the writer's {name}")
}

/// Keeps the totals of the records that have been written.
#[derive(Default)]
pub(super) struct Controls {
    header: Option<Filling>,
    trailer: Option<Filling>,
}

impl Controls {
    pub fn new(records: ControlRecords, params: &Params) -> Result<Self> {
        Ok(Self {
            header: records.header.map(|it| Filling::new(HEADER, it, params)).transpose()?,
            trailer: records.trailer.map(|it| Filling::new(TRAILER, it, params)).transpose()?,
        })
    }

    fn both(&mut self) -> impl Iterator<Item = &mut Filling> {
        self.header.iter_mut().chain(&mut self.trailer)
    }

    pub fn is_empty(&self) -> bool {
        self.header.is_none() && self.trailer.is_none()
    }

    /// Whether the header is known only when all records are.
    pub fn has_late_header(&self) -> bool {
        self.header.iter().flat_map(|it| &it.record.values).any(Expression::has_aggregates)
    }

    /// Goes to the start, or to a position.
    pub fn open(&mut self, at: Option<&TotalsPosition>) -> Result<()> {
        let own = self.position()?;
        if at.is_some_and(|at| !at.keys().eq(own.keys())) {
            fail!(
                "the totals in the writer's header or trailer are no longer those with which the \
                 file was begun. Put the definition back, or {START_OVER}"
            );
        }
        for filling in self.both() {
            let name = filling.name;
            for (total, evaluator) in filling.totals() {
                let state = at.and_then(|at| at.get(&format!("{name}: {total}")));
                evaluator.open(state.filter(|it| !it.is_null()))?;
            }
        }
        Ok(())
    }

    pub fn position(&mut self) -> Result<TotalsPosition> {
        let mut position = TotalsPosition::new();
        for filling in self.both() {
            let name = filling.name;
            for (total, evaluator) in filling.totals() {
                position.insert(format!("{name}: {total}"), evaluator.position()?);
            }
        }
        Ok(position)
    }

    /// Adds a record that has been written. After a fault, only some totals cover it.
    #[inline]
    pub fn add(&mut self, record: &Record) -> Result<()> {
        self.both().try_for_each(|filling| {
            let name = filling.name;
            let added = filling.totals().try_for_each(|(_, it)| it.feed(record));
            added.map_err(|fault| fault.unskippable().at(place(name)))
        })
    }

    pub fn header(&mut self) -> Result<Vec<u8>> {
        self.header.as_mut().map_or(Ok(Vec::new()), Filling::encode)
    }

    pub fn trailer(&mut self) -> Result<Vec<u8>> {
        self.trailer.as_mut().map_or(Ok(Vec::new()), Filling::encode)
    }
}
