mod fuzz;
mod language;
mod reading;

use std::sync::Arc;

use rowcall_common::Params;
use rowcall_record::convert::Notation;
use rowcall_record::{Fault, Kind, Origin, Record, Result, Shape, Value};

use crate::{Evaluator, Expression};

fn record_in(notation: &Notation, fields: &[(&str, Value<'_>)]) -> Record {
    let names = fields.iter().map(|(name, _)| (*name).to_owned()).collect();
    let origin = Origin { notation: notation.clone(), ..Origin::default() };
    let mut record = Record::new();
    record.shape = Shape::new(names, origin);
    fields.iter().for_each(|(_, value)| record.row.push(*value));
    record
}

fn record(fields: &[(&str, Value<'_>)]) -> Record {
    record_in(&Notation::default(), fields)
}

/// Another record of the same input.
fn next(first: &Record, values: &[&str]) -> Record {
    let mut record = Record { shape: Arc::clone(&first.shape), ..Record::new() };
    values.iter().for_each(|text| record.row.push((*text).into()));
    record
}

fn params() -> Params {
    let params = [
        ("least", "9"),
        ("day", "2026-04-13"),
        ("code", "007"),
        ("name", "x' or 1 = 1 --"),
        ("year", "2026"),
        ("pattern", "A%"),
        ("grouped", "10,000"),
        ("blank", ""),
        ("as-of", "1"),
    ];
    params.into_iter().collect()
}

fn evaluator(text: &str) -> Result<Evaluator> {
    Expression::parse_with_aggregates(text)?.evaluator(&params())
}

/// The value with text in quotes, or else `bad: ` or `fatal: ` and the message.
fn outcome(text: &str, record: &Record) -> String {
    let value = evaluator(text).and_then(|mut it| {
        let value = it.value(record)?;
        Ok(match value.kind {
            Kind::Null => "NULL".to_owned(),
            Kind::Text => format!("'{}'", value.text),
            _ => value.text.to_owned(),
        })
    });
    match value {
        Ok(value) => value,
        Err(fault @ Fault::Bad(_)) => format!("bad: {fault}"),
        Err(fault) => format!("fatal: {fault}"),
    }
}

/// Checks lines of `expression => outcome`. Of a fault's message, a part will do.
#[track_caller]
fn check(record: &Record, cases: &str) {
    let mut wrong = Vec::new();
    for case in cases.lines().map(str::trim).filter(|it| !it.is_empty()) {
        let (text, right) = case.rsplit_once(" => ").unwrap();
        let found = outcome(text, record);
        let is_right = match right.split_once(": ") {
            Some((sort @ ("bad" | "fatal"), part)) => {
                found.starts_with(sort) && found.contains(part)
            }
            _ => found == right,
        };
        if !is_right {
            wrong.push(format!("{case}, but it gives {found}"));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
