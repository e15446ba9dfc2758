//! The functions, and the operators that work like them.

pub(crate) mod logic;
mod numbers;
mod text;
mod times;

use std::borrow::Cow;
use std::ops::RangeInclusive;

use rowcall_common::text::{did_you_mean, quoted};
use rowcall_record::{Fault, Kind, Result, fail};

pub(crate) use self::numbers::NEGATE;
pub(crate) use self::text::JOIN;
use crate::context::Context;
use crate::datum::{Datum, Outcome, nullable};
use crate::decimal::Decimal;
use crate::tree::Node;

type Call = for<'a> fn(&mut Arguments<'a, '_>) -> Outcome<Datum<'a>>;

/// Fails for a text that a function can never take.
type Check = fn(&str) -> Result<()>;

/// What is known of a function's result before it is called.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Gives {
    Kind(Kind),
    /// A date for a date, a timestamp for a timestamp, and so on.
    AsGiven,
    /// One of the arguments that this chooses, by their index and their number.
    Branch(fn(usize, usize) -> bool),
}

const NUMBER: Gives = Gives::Kind(Kind::Number);
const TEXT: Gives = Gives::Kind(Kind::Text);
const BOOL: Gives = Gives::Kind(Kind::Bool);
const DATE: Gives = Gives::Kind(Kind::Date);

/// As the most arguments that a function takes.
const ANY: usize = usize::MAX;

#[derive(Debug)]
pub(crate) struct Function {
    pub name: &'static str,
    arity: RangeInclusive<usize>,
    pub gives: Gives,
    pub call: Call,
    /// An argument that is checked along with the definition, if it is a constant.
    checked: Option<(usize, Check)>,
}

const fn function(
    name: &'static str,
    arity: RangeInclusive<usize>,
    gives: Gives,
    call: Call,
) -> Function {
    Function { name, arity, gives, call, checked: None }
}

impl Function {
    const fn checking(mut self, argument: usize, check: Check) -> Self {
        self.checked = Some((argument, check));
        self
    }

    pub fn check(&self, arguments: &[Node]) -> Result<()> {
        if !self.arity.contains(&arguments.len()) {
            let count = match (*self.arity.start(), *self.arity.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, ANY) => format!("{least} or more arguments"),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} or {most} arguments"),
            };
            fail!("{} takes {count}", self.name);
        }
        let literal = |(index, check): (usize, Check)| arguments[index].literal().map(check);
        self.checked.and_then(literal).unwrap_or(Ok(()))
    }

    pub fn is_branch(&self, index: usize, count: usize) -> bool {
        matches!(self.gives, Gives::Branch(is_branch) if is_branch(index, count))
    }

    /// The arguments of which it gives one.
    pub fn branches<'a>(&'a self, arguments: &'a [Node]) -> impl Iterator<Item = &'a Node> {
        let indexes = (0..arguments.len()).filter(|it| self.is_branch(*it, arguments.len()));
        indexes.map(|index| &arguments[index])
    }
}

/// The functions that an expression can call by name.
pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
    [logic::FUNCTIONS, numbers::FUNCTIONS, text::FUNCTIONS, times::FUNCTIONS].into_iter().flatten()
}

pub(crate) fn named(name: &str) -> Result<&'static Function> {
    refuse_clock(name)?;
    all().find(|it| it.name == name).ok_or_else(|| {
        let suggestion = did_you_mean(name, all().map(|it| it.name));
        Fault::fatal(format!("there is no function {}{suggestion}", quoted(name)))
    })
}

pub(crate) fn refuse_clock(name: &str) -> Result<()> {
    if matches!(name, "current_date" | "current_timestamp" | "localtimestamp" | "sysdate" | "now") {
        fail!(
            "{name} would change when a task is restarted; use a parameter such as {{bizdate}}, \
             or write `{name}` for a field"
        );
    }
    Ok(())
}

/// The arguments of one call. Each is evaluated when it is asked for.
pub(crate) struct Arguments<'a, 'c> {
    pub context: &'c mut Context<'a>,
    pub nodes: &'a [Node],
}

impl<'a> Arguments<'a, '_> {
    #[inline]
    fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    fn value(&mut self, index: usize) -> Outcome<Datum<'a>> {
        self.context.evaluate(&self.nodes[index])
    }

    /// `None` is NULL.
    #[inline]
    fn nullable(&mut self, index: usize) -> Outcome<Option<Datum<'a>>> {
        nullable(self.value(index))
    }

    #[inline]
    fn number(&mut self, index: usize) -> Outcome<Decimal> {
        self.context.number(&self.nodes[index])
    }

    #[inline]
    fn integer(&mut self, index: usize) -> Outcome<i32> {
        Ok(self.number(index)?.to_i32()?)
    }

    #[inline]
    fn text(&mut self, index: usize) -> Outcome<Cow<'a, str>> {
        Ok(self.value(index)?.into_text()?)
    }

    /// The text of an argument that may be left out.
    fn text_or(&mut self, index: usize, default: &'static str) -> Outcome<Cow<'a, str>> {
        if index < self.len() { self.text(index) } else { Ok(default.into()) }
    }

    /// `None` is NULL.
    #[inline]
    fn truth(&mut self, index: usize) -> Outcome<Option<bool>> {
        nullable(self.context.truth(&self.nodes[index]))
    }
}
