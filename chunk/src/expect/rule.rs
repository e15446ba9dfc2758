//! One rule of `expect`, and the records that it covers.
//!
//! A rule that names a record type outside its aggregates is checked once for each record of that
//! type. It covers the records above a trailer, and those below a record of any other type.

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_expression::{Evaluator, Expression, FieldName, Scope};
use rowcall_record::fail;
use rowcall_record::names::{find, hint};

use crate::files::RecordTypes;
use crate::{Record, Result};

type Latest<'a> = &'a [(String, Record)];

pub(super) struct Rule {
    text: String,
    evaluator: Evaluator,
    /// For each aggregate, the type that it ranges over, unless it takes all emitted records.
    ranges: Vec<Option<usize>>,
    /// The types that it names outside its aggregates, and the trailers among those.
    named: Vec<usize>,
    trailers: Vec<usize>,
    /// The line of the record for which it was last checked in this file, or 0.
    checked: u64,
    /// The line of the first emitted record since then.
    first: Option<u64>,
}

/// The type of a field such as `header.day`. Fails if the types show that there is no such field.
fn type_of(field: &FieldName, types: Option<&RecordTypes>) -> Result<Option<usize>> {
    let (index, fields) = match (types, &field.qualifier) {
        (None, _) if field.is_aggregated => return Ok(None),
        (None, _) => {
            fail!("it names {}, and the reader has no record types", quoted(&field.to_string()))
        }
        (Some(types), None) => (None, &types.emitted_fields),
        (Some(types), Some(name)) => {
            let names: Vec<_> = types.all.iter().map(|it| it.name.clone()).collect();
            let Some(index) = find(&names, name) else {
                fail!("there is no record type {}{}", quoted(name), hint(name, &names));
            };
            (Some(index), &types.all[index].fields)
        }
    };
    if find(fields, &field.name).is_none() {
        fail!("there is no field {}{}", quoted(&field.to_string()), hint(&field.name, fields));
    }
    Ok(index)
}

/// The different types of these fields.
fn types_of<'a>(
    fields: impl Iterator<Item = &'a FieldName>,
    types: Option<&RecordTypes>,
) -> Result<Vec<Option<usize>>> {
    let mut found = fields.map(|it| type_of(it, types)).collect::<Result<Vec<_>>>()?;
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

impl Rule {
    pub fn new(rule: &Expression, types: Option<&RecordTypes>, params: &Params) -> Result<Self> {
        let (mut evaluator, mut aggregated) = (rule.evaluator(params)?, Vec::new());
        // This feeds nothing. It only lists the fields of each aggregate.
        evaluator.feed_where(&Record::new(), |fields| {
            aggregated.push(types_of(fields.iter(), types));
            false
        })?;
        let range = |found: Vec<Option<usize>>| if let [only] = found[..] { only } else { None };
        let ranges = aggregated.into_iter().map(|it| it.map(range)).collect::<Result<_>>()?;
        let named = types_of(rule.fields().filter(|it| !it.is_aggregated), types)?;
        let named: Vec<_> = named.into_iter().flatten().collect();
        let is_trailer = |index: &usize| types.is_some_and(|it| it.is_trailer(*index));
        let trailers = named.iter().copied().filter(is_trailer).collect();
        let text = rule.to_string();
        Ok(Self { text, evaluator, ranges, named, trailers, checked: 0, first: None })
    }

    /// Adds the scope's record to the aggregates that range over it.
    #[inline]
    pub fn add(
        &mut self,
        of_type: Option<usize>,
        is_emitted: bool,
        scope: Scope<'_>,
    ) -> Result<()> {
        if is_emitted {
            self.first.get_or_insert(scope.record.line);
        }
        let takes = |range: &Option<usize>| range.map_or(is_emitted, |it| Some(it) == of_type);
        let mut ranges = self.ranges.iter();
        self.evaluator.feed_where(scope, |_| ranges.next().is_some_and(takes))
    }

    /// Called before a record of this type replaces the latest one.
    #[inline]
    pub fn before(&mut self, of_type: usize, latest: Latest<'_>) -> Result<()> {
        if let Some(trailer) = self.trailers.iter().find(|it| **it != of_type)
            && self.named.contains(&of_type)
            && self.first.is_some()
            && let (name, Record { line, .. }) = &latest[of_type]
            && *line > self.checked
        {
            fail!(
                "{} needs a {} record between the {name} record in line {line} and the next one; \
                 to cover several, use count, sum, min or max",
                quoted(&self.text),
                latest[*trailer].0
            );
        }
        // Of two types, the one may already belong to the next batch while the other does not.
        let is_due = self.trailers.is_empty()
            && self.named.contains(&of_type)
            && self.missing(latest).is_none()
            && (self.named.len() == 1 || self.first.is_some());
        if is_due { self.check(latest) } else { Ok(()) }
    }

    /// Called when a record of this type has become the latest one.
    #[inline]
    pub fn after(&mut self, of_type: usize, latest: Latest<'_>) -> Result<()> {
        let is_due = self.trailers.contains(&of_type)
            && self.trailers.iter().all(|it| latest[*it].1.line > self.checked);
        if is_due { self.check(latest) } else { Ok(()) }
    }

    /// Called at the end of each file. If a trailer proves it `is_whole`, it may have no batches.
    pub fn at_end(&mut self, is_whole: bool, latest: Latest<'_>) -> Result<()> {
        match (self.first, self.trailers.first()) {
            (None, _) if is_whole && self.missing(latest).is_some() => {}
            (Some(line), Some(trailer)) => fail!(
                "{} needs a {} record below the records from line {line}",
                quoted(&self.text),
                latest[*trailer].0
            ),
            (None, Some(_)) if self.checked > 0 => {}
            _ => self.check(latest)?,
        }
        self.checked = 0;
        self.evaluator.open(None)
    }

    /// A type that it names, and of which the file has had no record.
    fn missing<'a>(&self, latest: Latest<'a>) -> Option<&'a str> {
        let mut named = self.named.iter().map(|it| &latest[*it]);
        named.find(|(_, record)| record.line == 0).map(|(name, _)| name.as_str())
    }

    fn check(&mut self, latest: Latest<'_>) -> Result<()> {
        if let Some(name) = self.missing(latest) {
            fail!("{} needs a {name} record, and finds none", quoted(&self.text));
        }
        let line = self.named.iter().map(|it| latest[*it].1.line).max();
        let held = self.evaluator.require(Scope { record: &Record::new(), named: latest });
        (self.checked, self.first) = (line.unwrap_or(0), None);
        match (held, line) {
            (Err(fault), Some(line)) => Err(fault.at(format!("line {line}"))),
            (held, _) => held.and_then(|()| self.evaluator.open(None)),
        }
    }
}
