//! Spells a parameter's number so that the database computes with it exactly, and refuses the
//! values for which no reading is certain.

use std::ops::Range;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_record::{Kind, Value, is_number};

use super::{Parameter, Script, Statement};
use crate::error::{Error, Result};
use crate::syntax::Syntax;

/// The sign, the whole part and the decimals of a number without an exponent, as files spell it.
pub(crate) fn decimal_parts(text: &str) -> Option<(&str, &str, &str)> {
    let text = text.trim_ascii();
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => ("-", digits),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut all = whole.bytes().chain(fraction.bytes()).peekable();
    (all.peek().is_some() && all.all(|it| it.is_ascii_digit())).then_some((sign, whole, fraction))
}

impl Parameter {
    /// The literal of a number that the ordinary one would give another type.
    pub(super) fn exact_number(&self, syntax: &Syntax, value: Value<'_>) -> Option<String> {
        let (Value { kind, text }, place) = (value, &self.place);
        if !syntax.infers_types {
            let is_padded = place.wants_number && kind == Kind::Text && !is_number(text);
            let (sign, whole, fraction) = is_padded.then(|| decimal_parts(text))??;
            let point = if fraction.is_empty() { "" } else { "." };
            return Some(format!(" {sign}0{}{point}{fraction} ", whole.trim_start_matches('0')));
        }
        match kind {
            Kind::Number | Kind::Text if place.is_argument && decimal_parts(text).is_some() => {
                Some(format!(" CAST('{text}' AS numeric) "))
            }
            Kind::Number if place.needs_type && is_number(text) => Some(format!(" ({text}) ")),
            _ => None,
        }
    }
}

impl Script {
    /// Fails if the result depends on a type that a value does not have. `value` gives the value
    /// for each index into [`Script::parameters`].
    pub(crate) fn check_values<'a>(&self, value: impl Fn(usize) -> Value<'a>) -> Result<()> {
        let mut first = 0;
        for statement in &self.statements {
            for (index, Parameter { name, .. }) in statement.parameters.iter().enumerate() {
                if let Some(doubt) = statement.doubt(index, self.syntax, |at| value(first + at)) {
                    let text = quoted(value(first + index).text);
                    return Err(Error::Unfit(format!(":{name} is {text}, {doubt}")));
                }
            }
            first += statement.parameters.len();
        }
        Ok(())
    }

    /// The same, for the parameters of a task.
    pub(crate) fn check_params(&self, params: &Params) -> Result<()> {
        let values: Vec<_> = self.parameters().map(|name| params.look_up(name)).collect();
        self.check_values(|index| values[index].map_or("", |it| it).into())
    }
}

impl Statement {
    fn doubt<'a>(
        &self,
        index: usize,
        syntax: &Syntax,
        value: impl Fn(usize) -> Value<'a>,
    ) -> Option<&'static str> {
        let (place, Value { kind, text }) = (&self.parameters[index].place, value(index));
        let value = &value;
        let within = |range: Range<usize>| {
            let all = self.parameters.iter().enumerate();
            all.filter(move |(_, it)| range.contains(&it.place.at))
                .map(move |(at, _)| value(at).text)
        };
        let is_untyped = || kind == Kind::Text && decimal_parts(text).is_some();
        if kind == Kind::Number && syntax.infers_types {
            let is_whole = within(place.division.clone()?).all(|it| !it.contains(['.', 'e', 'E']));
            return is_whole.then_some(
                "which the database divides without a remainder if it is an integer; cast it, \
                 as in :amount::numeric or :count::bigint",
            );
        }
        if place.is_kept_as_text && syntax.converts_text_to_numbers && is_untyped() {
            return Some(
                "which nullif passes on as text where a number is needed; cast its result, as in \
                 cast(nullif(:amount, '') as decimal(20,6))",
            );
        }
        let range = place.ordering.clone().filter(|_| is_untyped())?;
        let is_made_number = place.wants_number && !syntax.infers_types;
        let is_in_doubt = match place.is_among_columns {
            true => !syntax.infers_types,
            false => within(range).any(|other| orders_differ(text, other)),
        };
        (is_in_doubt && !is_made_number).then_some(
            "which may be compared as text or as a number; cast it to the type that is meant, as \
             in cast(:amount as decimal(12,2)), or convert a writer's field to \"decimal\"",
        )
    }
}

/// Whether two numbers may have another order as text. Only those of one layout cannot.
fn orders_differ(a: &str, b: &str) -> bool {
    let layout = |it: u8| if it.is_ascii_digit() { b'0' } else { it };
    let is_alike = a.bytes().map(layout).eq(b.bytes().map(layout)) && !a.contains('-');
    decimal_parts(b).is_some() && a != b && !is_alike
}
