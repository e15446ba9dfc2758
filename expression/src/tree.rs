//! An expression that has been parsed and checked.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_record::{ColumnType, Kind, Result, fail};

use crate::aggregate::Aggregation;
use crate::arithmetic::Operator;
use crate::comparison::Comparison;
use crate::datum::{Datum, Source, is_typed};
use crate::functions::{Function, Gives};
use crate::{Evaluator, FieldName, compile};

#[derive(Debug)]
pub(crate) enum Node {
    Null,
    Value(Datum<'static>),
    /// These three are indexes into the lists of the [`Tables`].
    Constant(usize),
    Field(usize),
    Aggregate(usize),
    /// Operations from left to right. A list keeps long sums from deepening the tree.
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Comparison, Box<[Self; 2]>),
    Cast(Box<Self>, ColumnType),
    /// Reads text as the kind that the other branches of a `case` or `coalesce` have.
    Read(Box<Self>, Kind),
    /// A function, or an operator that is not listed above.
    Call(&'static Function, Vec<Self>),
}

impl Node {
    /// The kind of its values, if that does not depend on the record or the parameters.
    pub fn kind(&self) -> Option<Kind> {
        let is_number = |node: &Self| node.kind() == Some(Kind::Number);
        match self {
            Self::Null | Self::Constant(_) | Self::Field(_) | Self::Aggregate(_) => None,
            Self::Value(datum) => Some(datum.kind()),
            Self::Arithmetic(first, steps) => {
                let may_give_date = |(it, _): &(Operator, _)| it.takes_dates();
                let has_interval = steps.iter().any(|(it, _)| matches!(it, Operator::Shift(_)));
                let are_numbers = || is_number(first) && steps.iter().all(|(_, it)| is_number(it));
                (!steps.last().is_some_and(may_give_date) || !has_interval && are_numbers())
                    .then_some(Kind::Number)
            }
            Self::Compare(..) => Some(Kind::Bool),
            Self::Cast(_, to) => Some(kind_of(*to)),
            Self::Read(_, kind) => Some(*kind),
            Self::Call(function, arguments) => match function.gives {
                Gives::Kind(kind) => Some(kind),
                Gives::AsGiven => None,
                Gives::Branch(_) => {
                    function.branches(arguments).filter_map(Self::kind).find(|it| is_typed(*it))
                }
            },
        }
    }

    /// Adds the nodes at or below this one that have none below them.
    pub fn collect_leaves<'a>(&'a self, leaves: &mut Vec<&'a Self>) {
        match self {
            Self::Arithmetic(first, steps) => {
                first.collect_leaves(leaves);
                steps.iter().for_each(|(_, it)| it.collect_leaves(leaves));
            }
            Self::Compare(_, sides) => sides.iter().for_each(|it| it.collect_leaves(leaves)),
            Self::Cast(inner, _) | Self::Read(inner, _) => inner.collect_leaves(leaves),
            Self::Call(_, arguments) => arguments.iter().for_each(|it| it.collect_leaves(leaves)),
            leaf => leaves.push(leaf),
        }
    }

    /// The text of a constant in quotes that has no parameters.
    pub fn literal(&self) -> Option<&str> {
        match self {
            Self::Value(Datum::Text(text)) => Some(&text.text),
            _ => None,
        }
    }
}

pub(crate) fn kind_of(column: ColumnType) -> Kind {
    match column {
        _ if column.is_number() => Kind::Number,
        ColumnType::Bool => Kind::Bool,
        ColumnType::Date => Kind::Date,
        ColumnType::Time(_) => Kind::Time,
        ColumnType::Timestamp(_) => Kind::Timestamp,
        ColumnType::Instant(_) => Kind::Instant,
        ColumnType::Json { .. } => Kind::Json,
        _ => Kind::Text,
    }
}

#[derive(Debug)]
pub(crate) struct Aggregate {
    pub aggregation: Aggregation,
    pub argument: Node,
    /// The fields that the argument names.
    pub fields: Range<usize>,
}

/// The parts of an expression that its nodes refer to.
#[derive(Debug, Default)]
pub(crate) struct Tables {
    /// One for each place where a field is named.
    pub fields: Vec<FieldName>,
    /// The constants that hold parameters, and whether each stands in quotes.
    pub constants: Vec<(Template, bool)>,
    pub aggregates: Vec<Aggregate>,
    /// The fields that stand where a value usually does, and so may be text that lacks its quotes.
    pub bare_words: Vec<usize>,
    /// The texts in double quotes, which must not be the name of a field.
    pub double_quoted: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub text: String,
    pub root: Node,
    pub tables: Tables,
}

/// Who has written the text that an expression gives, which decides how it is parsed later.
#[derive(Clone, Debug, PartialEq)]
pub enum TextOrigin {
    /// It gives no text, or only what a `cast` has declared to be text.
    Typed,
    /// It gives this field's value, or NULL.
    Field(FieldName),
    Constants,
    Mixed,
}

/// An expression whose syntax and functions have been checked. It prints as it was written.
#[derive(Clone, Debug)]
pub struct Expression(pub(crate) Arc<Tree>);

impl Expression {
    /// Parses an expression over one record.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text, false)
    }

    /// Parses one that may also have `count`, `sum`, `min` and `max` over many records.
    pub fn parse_with_aggregates(text: &str) -> Result<Self> {
        Self::new(text, true)
    }

    fn new(text: &str, takes_aggregates: bool) -> Result<Self> {
        let tree = compile::compile(text, takes_aggregates);
        tree.map(|it| Self(Arc::new(it))).map_err(|fault| fault.unskippable().at(quoted(text)))
    }

    /// The same expression, unless it can be seen to give something else than true or false.
    pub fn condition(self) -> Result<Self> {
        if self.0.root.kind().is_some_and(|kind| kind != Kind::Bool) {
            fail!("{} is no condition, as amount > 0 is", quoted(&self.0.text));
        }
        Ok(self)
    }

    pub fn has_aggregates(&self) -> bool {
        !self.0.tables.aggregates.is_empty()
    }

    /// The fields that it names, each as often as it does so.
    pub fn fields(&self) -> impl Iterator<Item = &FieldName> {
        self.0.tables.fields.iter()
    }

    /// The type of the `cast` that it is.
    pub fn declared_type(&self) -> Option<ColumnType> {
        let Node::Cast(_, to) = self.0.root else { return None };
        Some(to)
    }

    pub fn text_origin(&self) -> TextOrigin {
        self.origin_of(&self.0.root)
    }

    fn origin_of(&self, node: &Node) -> TextOrigin {
        match node {
            Node::Null | Node::Cast(..) | Node::Arithmetic(..) => TextOrigin::Typed,
            _ if node.kind().is_some_and(is_typed) => TextOrigin::Typed,
            Node::Value(_) | Node::Constant(_) => TextOrigin::Constants,
            Node::Field(index) => TextOrigin::Field(self.0.tables.fields[*index].clone()),
            Node::Call(function, arguments) if matches!(function.gives, Gives::Branch(_)) => {
                let origins = function.branches(arguments).map(|it| self.origin_of(it));
                let mut origins = origins.filter(|it| *it != TextOrigin::Typed);
                let first = origins.next().unwrap_or(TextOrigin::Typed);
                if origins.all(|it| it == first) { first } else { TextOrigin::Mixed }
            }
            _ => TextOrigin::Mixed,
        }
    }

    /// Fails if a parameter is missing.
    pub fn evaluator(&self, params: &Params) -> Result<Evaluator> {
        let fill = |(template, is_quoted): &(Template, bool)| {
            let text = match template.fill_with(params, str::to_owned) {
                Ok(text) => text,
                Err(cause) => fail!("{}: {cause}", quoted(&self.0.text)),
            };
            let spelt = || Source::Parameter(crate::reading::kind_spelt(&text));
            let source = if *is_quoted { Source::Quoted } else { spelt() };
            Ok(Datum::text(text, source))
        };
        let constants = self.0.tables.constants.iter().map(fill).collect::<Result<_>>()?;
        Ok(Evaluator::new(self.0.clone(), constants))
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}
