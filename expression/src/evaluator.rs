//! An expression with its parameters, and all that it remembers of the records so far.

use std::ops::Range;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::convert::Conventions;
use rowcall_record::{Fault, Kind, Result, Shape, Value, fail};
use serde::{Deserialize, Serialize};
use serde_json::Value as Position;

use crate::aggregate::{StoredTotal, Total};
use crate::context::{Context, Memory};
use crate::datum::{Datum, Outcome, settled};
use crate::functions::logic;
use crate::scope::check_no_field;
use crate::tree::{Node, Tree};
use crate::{FieldName, Scope};

/// Evaluates one expression for one record after another.
pub struct Evaluator {
    tree: Arc<Tree>,
    constants: Vec<Datum<'static>>,
    totals: Vec<Total>,
    /// The totals that the record which is being fed has changed, by their indexes.
    changed: Vec<(usize, Total)>,
    memory: Memory,
    /// The last shape that was found to have no field named like a text in double quotes.
    checked_shape: Option<Arc<Shape>>,
    result: String,
}

/// The position of an expression that has aggregates. That of any other is its conventions alone.
#[derive(Serialize, Deserialize)]
struct Stored {
    totals: Vec<StoredTotal>,
    conventions: Position,
}

impl Evaluator {
    pub(crate) fn new(tree: Arc<Tree>, constants: Vec<Datum<'static>>) -> Self {
        let totals = tree.tables.aggregates.iter().map(|it| it.aggregation.start()).collect();
        let bindings = vec![Default::default(); tree.tables.fields.len()];
        let memory = Memory { bindings, ..Memory::default() };
        let (changed, checked_shape, result) = Default::default();
        Self { tree, constants, totals, changed, memory, checked_shape, result }
    }

    /// Finds all of these fields, so that a misspelt one fails even in a branch that is not taken.
    #[inline]
    fn bind(&mut self, fields: Range<usize>, are_aggregated: bool, scope: Scope<'_>) -> Result<()> {
        let tables = &self.tree.tables;
        for index in fields {
            let field = &tables.fields[index];
            if field.is_aggregated == are_aggregated
                && let Err(missing) = self.memory.bindings[index].update(field, scope)
            {
                return Err(match tables.bare_words.contains(&index) {
                    true => missing.map_message(|it| format!("{it} (text goes in single quotes)")),
                    false => missing,
                });
            }
        }
        let shape = &scope.record.shape;
        if !tables.double_quoted.is_empty()
            && self.checked_shape.as_ref().is_none_or(|it| !Arc::ptr_eq(it, shape))
        {
            tables.double_quoted.iter().try_for_each(|text| check_no_field(text, shape))?;
            self.checked_shape = Some(shape.clone());
        }
        Ok(())
    }

    #[inline]
    fn context<'a>(&'a mut self, scope: Scope<'a>) -> Result<(Context<'a>, &'a Tree)> {
        self.bind(0..self.tree.tables.fields.len(), false, scope)?;
        let Self { tree, constants, totals, memory, .. } = self;
        Ok((Context { scope, constants, totals, memory }, tree))
    }

    /// Appends the expression's value, and returns its kind.
    #[inline]
    pub fn write<'a>(&mut self, scope: impl Into<Scope<'a>>, out: &mut String) -> Result<Kind> {
        let (mut context, tree) = self.context(scope.into())?;
        match settled(context.evaluate(&tree.root))? {
            Some(datum) => datum.write(out).map(|()| datum.kind()),
            None => Ok(Kind::Null),
        }
    }

    pub fn value<'a>(&mut self, scope: impl Into<Scope<'a>>) -> Result<Value<'_>> {
        let mut result = std::mem::take(&mut self.result);
        result.clear();
        let kind = self.write(scope, &mut result)?;
        self.result = result;
        Ok(Value::new(kind, &self.result))
    }

    /// Whether the value is true, which NULL is not.
    #[inline]
    pub fn holds<'a>(&mut self, scope: impl Into<Scope<'a>>) -> Result<bool> {
        let (mut context, tree) = self.context(scope.into())?;
        Ok(settled(context.truth(&tree.root))? == Some(true))
    }

    /// Gives a bad record's fault, which has the values concerned, unless the expression holds.
    pub fn require<'a>(&mut self, scope: impl Into<Scope<'a>>) -> Result<()> {
        let scope = scope.into();
        if self.holds(scope)? {
            return Ok(());
        }
        let (mut context, tree) = self.context(scope)?;
        let values = explain(&mut context, tree);
        let colon = if values.is_empty() { "" } else { ": " };
        Err(Fault::bad(format!("{} does not hold{colon}{values}", quoted(&tree.text))))
    }

    /// Adds a record to the aggregates. After a fault, none of them has changed.
    pub fn feed<'a>(&mut self, scope: impl Into<Scope<'a>>) -> Result<()> {
        self.feed_where(scope, |_| true)
    }

    /// Feeds only the aggregates that `takes` chooses by the fields which they name.
    pub fn feed_where<'a>(
        &mut self,
        scope: impl Into<Scope<'a>>,
        mut takes: impl FnMut(&[FieldName]) -> bool,
    ) -> Result<()> {
        let scope = scope.into();
        self.changed.clear();
        for index in 0..self.totals.len() {
            let fields = self.tree.tables.aggregates[index].fields.clone();
            if !takes(&self.tree.tables.fields[fields.clone()]) {
                continue;
            }
            self.bind(fields, true, scope)?;
            let Self { tree, constants, totals, memory, changed, .. } = self;
            let mut context = Context { scope, constants, totals, memory };
            let total = context.accumulate(&tree.tables.aggregates[index], &totals[index]);
            changed.extend(settled(total)?.map(|total| (index, total)));
        }
        for (index, total) in self.changed.drain(..) {
            self.totals[index] = total;
        }
        Ok(())
    }

    /// The aggregates, and how each field writes its numbers and dates, for a checkpoint.
    pub fn position(&self) -> Result<Position> {
        let conventions = self.memory.conventions.position()?;
        if self.totals.is_empty() {
            return Ok(conventions);
        }
        let totals = self.totals.iter().map(Total::store).collect::<Result<_>>()?;
        Ok(serde_json::to_value(Stored { totals, conventions })?)
    }

    /// Starts afresh, or from a position that an evaluator of the same expression gave.
    pub fn open(&mut self, at: Option<&Position>) -> Result<()> {
        *self = Self::new(self.tree.clone(), std::mem::take(&mut self.constants));
        match at.filter(|_| !self.totals.is_empty()).map(Stored::deserialize) {
            None => self.memory.conventions = Conventions::at(at),
            Some(Ok(Stored { totals, conventions })) if totals.len() == self.totals.len() => {
                self.totals = totals.into_iter().map(Total::restore).collect::<Result<_>>()?;
                self.memory.conventions = Conventions::at(Some(&conventions));
            }
            Some(_) => {
                fail!("the checkpoint does not have the totals of {}", quoted(&self.tree.text))
            }
        }
        Ok(())
    }
}

/// Tells why a condition does not hold: by both sides of the comparison that fails, if there is
/// one, and by the fields and aggregates that are not those sides themselves.
fn explain<'a>(context: &mut Context<'a>, tree: &'a Tree) -> String {
    let describe = |value: Outcome<Datum<'_>>| value.map_or("NULL".into(), |it| it.describe());
    let mut failed = &tree.root;
    while let Node::Call(function, parts) = failed
        && function.name == logic::AND.name
        && let Some(part) = parts.iter().find(|it| !matches!(context.truth(it), Ok(true)))
    {
        failed = part;
    }
    let (mut values, mut sides) = (Vec::new(), &[][..]);
    if let Node::Compare(_, compared) = failed
        && std::ptr::eq(failed, &tree.root)
    {
        let both = compared.each_ref().map(|side| context.evaluate(side));
        let has_number = both.iter().any(|it| matches!(it, Ok(Datum::Number(_))));
        let [left, right] = both.map(|side| match side {
            Ok(text @ Datum::Text(_)) if has_number => {
                describe(context.as_number(text.borrowed()).map(Datum::Number).or(Ok(text)))
            }
            side => describe(side),
        });
        values.push(format!("the left side is {left}, and the right side is {right}"));
        sides = &compared[..];
    }
    let mut leaves = Vec::new();
    failed.collect_leaves(&mut leaves);
    for leaf in leaves.into_iter().filter(|leaf| !sides.iter().any(|it| std::ptr::eq(it, *leaf))) {
        let name = match *leaf {
            Node::Field(index) => tree.tables.fields[index].to_string(),
            Node::Aggregate(index) => {
                format!("the {}", tree.tables.aggregates[index].aggregation.name())
            }
            _ => continue,
        };
        let value = format!("{name} is {}", describe(context.evaluate(leaf)));
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values.join("; ")
}
