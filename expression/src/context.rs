//! Evaluates the nodes of a tree for one record.

use std::borrow::Cow;
use std::collections::HashMap;

use rowcall_record::convert::Conventions;
use rowcall_record::{Kind, Record};
use wildmatch::WildMatch;

use crate::Scope;
use crate::aggregate::Total;
use crate::datum::{Datum, NoValue, Outcome, Source, Text, has_date, nullable};
use crate::decimal::Decimal;
use crate::functions::Arguments;
use crate::scope::Binding;
use crate::tree::Node;

/// What an evaluator keeps from one record to the next.
#[derive(Default)]
pub(crate) struct Memory {
    /// One for each of the expression's fields.
    pub bindings: Vec<Binding>,
    pub conventions: Conventions,
    /// The patterns of `like` that have been used lately.
    pub patterns: HashMap<String, WildMatch>,
    /// Takes the result of each conversion.
    pub converted: String,
}

pub(crate) struct Context<'a> {
    pub scope: Scope<'a>,
    pub constants: &'a [Datum<'static>],
    pub totals: &'a [Total],
    pub memory: &'a mut Memory,
}

impl<'a> Context<'a> {
    /// The record that has a field, and the field's index there.
    #[inline]
    pub fn place(&self, field: u32) -> (&'a Record, usize) {
        let binding = &self.memory.bindings[field as usize];
        (self.scope.record_of(binding), binding.index)
    }

    #[inline]
    fn field(&self, field: usize) -> Outcome<Text<'a>> {
        let (record, index) = self.place(field as u32);
        let value = Some(record.row.get(index)).filter(|it| !it.is_null()).ok_or(NoValue::Null)?;
        let source = Source::Field(field as u32);
        Ok(Text { text: Cow::Borrowed(value.text), kind: value.kind, source })
    }

    pub fn evaluate(&mut self, node: &'a Node) -> Outcome<Datum<'a>> {
        match node {
            Node::Null => Err(NoValue::Null),
            Node::Value(datum) => Ok(datum.borrowed()),
            Node::Constant(index) => Ok(self.constants[*index].borrowed()),
            Node::Field(field) => self.field(*field).map(Datum::Text),
            Node::Aggregate(index) => self.totals[*index].value(),
            Node::Arithmetic(first, steps) => self.arithmetic(first, steps),
            Node::Compare(comparison, sides) => {
                let [left, right] = &**sides;
                let (left, right) =
                    (nullable(self.evaluate(left))?, nullable(self.evaluate(right))?);
                self.compare(*comparison, left.as_ref(), right.as_ref()).map(Datum::Bool)
            }
            Node::Cast(value, to) => self.evaluate(value).and_then(|it| self.cast(it, *to)),
            Node::Read(value, kind) => match self.evaluate(value)? {
                value if has_date(*kind) => self.read_moment(&value),
                value => self.read(&value, *kind),
            },
            Node::Call(function, nodes) => (function.call)(&mut Arguments { context: self, nodes }),
        }
    }

    /// Evaluates a node, and reads its value as a number.
    #[inline]
    pub fn number(&mut self, node: &'a Node) -> Outcome<Decimal> {
        match node {
            Node::Value(Datum::Number(number)) => Ok(number.clone()),
            Node::Field(field) => self.field(*field).and_then(|it| self.text_as_number(&it)),
            _ => self.evaluate(node).and_then(|it| self.as_number(it)),
        }
    }

    /// Evaluates a node, and reads its value as a boolean.
    #[inline]
    pub fn truth(&mut self, node: &'a Node) -> Outcome<bool> {
        match self.evaluate(node)? {
            Datum::Bool(flag) => Ok(flag),
            other => Ok(matches!(self.read(&other, Kind::Bool)?, Datum::Bool(true))),
        }
    }
}
