//! Gives values their types, for a database that infers one for each parameter. That is the type of
//! what stands beside it, such as the integer in `:amount > 0`, which may not hold the value.

use rowcall_record::{Kind, Value, is_number};

use super::Statement;
use super::numbers::decimal_parts;

/// The type that the database expects at a parameter.
#[derive(Clone, Debug)]
pub(crate) struct Inferred {
    /// Its name has no length, since a cast to `char(1)` would cut the value short.
    pub name: String,
    /// Whether the database could not choose, as in `:a * :b`, and has accepted an integer.
    pub is_guessed: bool,
}

impl Statement {
    /// The type to which the text of a parameter's value is cast. `value` gives the value of each.
    pub fn type_of<'t, 'a>(
        &self,
        index: usize,
        types: &'t [Inferred],
        value: impl Fn(usize) -> Value<'a>,
    ) -> &'t str {
        let (parameter, Inferred { name, is_guessed }) = (&self.parameters[index], &types[index]);
        let (place, given) = (&parameter.place, parameter.given(value(index)));
        let is_typed =
            |peers| self.parameters_within(peers).any(|it| value(it).kind == Kind::Number);
        let takes_literal = match name.as_str() {
            "text" if !place.is_among_columns && place.peers.as_ref().is_some_and(is_typed) => {
                return "numeric";
            }
            "smallint" | "integer" | "bigint" => true,
            // The server prefers the `round` of a double, which takes 2.5 to 2.
            "double precision" => place.is_argument,
            "real" => place.wants_number,
            _ => false,
        };
        if !takes_literal || given.is_null() {
            return name;
        }
        let text = given.text.trim_ascii();
        let Ok(whole) = text.parse::<i64>() else {
            let has_fraction = decimal_parts(text).map(|it| it.2.bytes().any(|it| it != b'0'));
            return match has_fraction {
                // A column of integers refuses the text, and would round the literal.
                Some(true) | None if parameter.is_stored => name,
                None if !is_number(text) && *is_guessed && !place.wants_number => "text",
                None if !is_number(text) => name,
                _ => "numeric",
            };
        };
        match name.as_str() {
            "bigint" => name,
            // A function that takes a smallint would not be found for the literal.
            "smallint" if !place.wants_number && i16::try_from(whole).is_ok() => name,
            _ if i32::try_from(whole).is_ok() => "integer",
            _ => "bigint",
        }
    }
}
