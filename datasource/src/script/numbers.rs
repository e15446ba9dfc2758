//! One rule for numbers: where a place wants one, a value that is a decimal number behaves as that
//! number's literal would in the database's own client. Values that have no certain reading are
//! refused.

use std::cmp::Ordering;
use std::ops::Range;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_record::convert::Number;
use rowcall_record::{Kind, Value, is_number};

use super::exact::is_long_number;
use super::{Parameter, Script, Statement, Usage};
use crate::error::{Error, Result};
use crate::syntax::Syntax;

/// MySQL would cut a longer literal to fit a DECIMAL.
const LITERAL_CHARACTERS: usize = 67;

/// The sign, the whole part and the decimals of a number without an exponent, as files spell it.
pub(super) fn decimal_parts(text: &str) -> Option<(&str, &str, &str)> {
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
    /// The value that a task has for it.
    pub fn value_in<'a>(&self, params: &'a Params) -> Value<'a> {
        params.look_up(&self.name).map_or("", |it| it).into()
    }

    /// The value that takes the parameter's place, which is NULL if a `nullif` around it says so.
    pub fn given<'a>(&self, value: Value<'a>) -> Value<'a> {
        if self.place.null_words.iter().any(|it| it == value.text) { Value::NULL } else { value }
    }

    /// The value as the literal of a number, if it is one and the place takes it for one.
    pub fn number(&self, syntax: &Syntax, Value { kind, text }: Value<'_>) -> Option<String> {
        let is_wanted = self.place.wants_number
            || match kind {
                Kind::Number if self.place.peers.is_some() => true,
                _ if syntax.infers_types => false,
                // Zeros in front suggest a code, and SQLite would not convert a column of text.
                _ if self.place.is_among_columns => {
                    self.usage != Usage::Other || syntax.converts_text_to_numbers && is_number(text)
                }
                _ => self.usage != Usage::Other,
            };
        if !is_wanted || !matches!(kind, Kind::Text | Kind::Number) {
            return None;
        }
        let literal = match decimal_parts(text) {
            Some((sign, whole, fraction)) => {
                let whole = whole.trim_start_matches('0');
                let whole = if whole.is_empty() { "0" } else { whole };
                let is_count = self.usage == Usage::Count && fraction.bytes().all(|it| it == b'0');
                match fraction.is_empty() || is_count {
                    true => format!("{sign}{whole}"),
                    false => format!("{sign}{whole}.{fraction}"),
                }
            }
            None => is_number(text).then(|| text.to_owned())?,
        };
        // The blanks keep it from joining a word, and two minus signs from beginning a comment.
        let is_cut = syntax.converts_text_to_numbers && literal.len() > LITERAL_CHARACTERS;
        (!is_cut).then(|| format!(" {literal} "))
    }
}

impl Script {
    /// Fails if the result depends on a type that a value does not have. `value` gives the value
    /// for each index into [`Script::parameters`].
    pub(crate) fn check_values<'a>(&self, value: impl Fn(usize) -> Value<'a>) -> Result<()> {
        for (statement, Range { start, .. }) in self.parts() {
            let own = |at| value(start + at);
            let (statement, origin) = statement.exact_for(&own);
            for (index, Parameter { name, .. }) in statement.parameters.iter().enumerate() {
                if let Some(doubt) = statement.doubt(index, self.syntax, |at| own(origin(at))) {
                    let text = quoted(own(origin(index)).text);
                    return Err(Error::Unfit(format!(":{name} is {text}, {doubt}")));
                }
            }
        }
        Ok(())
    }

    /// The same, for the parameters of a task.
    pub(crate) fn check_params(&self, params: &Params) -> Result<()> {
        let values: Vec<_> = self.parameters().map(|name| params.look_up(name)).collect();
        for (name, text) in self.parameters().zip(&values) {
            self.check_single(name, text.map_or("", |it| it))?;
        }
        self.check_values(|index| values[index].map_or("", |it| it).into())
    }

    /// Fails if a task's parameter is a list, where the SQL seems to want its entries.
    pub fn check_single(&self, name: &str, text: &str) -> Result<()> {
        let has_entries = text.contains(';');
        let mut entries = text.split(';').flat_map(|it| it.split(".."));
        let lists_numbers =
            (has_entries || text.contains("..")) && entries.all(|it| decimal_parts(it).is_some());
        let wants_entries = |Parameter { name: own, place, .. }: &Parameter| {
            **own == *name
                && (place.is_listed && has_entries
                    || (place.is_listed || place.is_compared) && lists_numbers)
        };
        if (has_entries || lists_numbers)
            && self.statements.iter().flat_map(|it| &it.parameters).any(wants_entries)
        {
            return Err(Error::Unfit(format!(
                ":{name} is the list {}, and SQL takes a parameter as one value; run a task for \
                 each entry with splitby, or cast the parameter to text if it is meant whole",
                quoted(text)
            )));
        }
        Ok(())
    }
}

impl Statement {
    /// The indexes of the parameters among these tokens.
    pub(super) fn parameters_within(&self, range: &Range<usize>) -> impl Iterator<Item = usize> {
        let (all, range) = (self.parameters.iter().enumerate(), range.clone());
        all.filter(move |(_, it)| range.contains(&it.token)).map(|(index, _)| index)
    }

    fn doubt<'a>(
        &self,
        index: usize,
        syntax: &Syntax,
        value: impl Fn(usize) -> Value<'a>,
    ) -> Option<&'static str> {
        let parameter = &self.parameters[index];
        let (place, own @ Value { kind, text }) = (&parameter.place, parameter.given(value(index)));
        if kind == Kind::Number && syntax.infers_types {
            let mut terms = self.parameters_within(place.division.as_ref()?);
            return terms.all(|it| !value(it).text.contains(['.', 'e', 'E'])).then_some(
                "which the database divides without a remainder if it is an integer; cast it, \
                 as in :amount::numeric or :count::bigint",
            );
        }
        if place.is_compared_loosely
            && syntax.converts_text_to_numbers
            && (kind == Kind::Text || parameter.is_matched)
            && is_long_number(own)
            && parameter.number(syntax, own).is_none()
        {
            return Some(
                "which the database would round if it is compared with a number here; cast it to \
                 the type that is meant, as in cast(:card as decimal(30)) or cast(:card as char)",
            );
        }
        let is_watched = place.wants_number
            || place.is_kept_as_text
            || place.is_among_columns
            || place.peers.is_some();
        if kind != Kind::Text || !is_watched {
            return None;
        }
        if decimal_parts(text).is_none() {
            // The database would read the `12.50` of `12.50 CR`, and 0 for a word.
            let digits = text.trim_start_matches([' ', '-', '+', '(', '.']);
            let is_time = text.contains(':') || text.matches('-').count() > 1;
            let is_amount = digits.starts_with(|it: char| it.is_ascii_digit()) && !is_time;
            let is_misread = place.refuses_text || is_amount;
            let is_computed = place.wants_number && !place.takes_other_text && !syntax.infers_types;
            return (is_computed && is_misread && !is_number(text))
                .then_some("which the database would misread where the SQL needs a number");
        }
        if place.is_kept_as_text && syntax.converts_text_to_numbers {
            return Some(
                "which nullif passes on as text where a number is needed; cast its result, as in \
                 cast(nullif(:amount, '') as decimal(20,6))",
            );
        }
        let differs = if place.is_ordered { orders_differ } else { spellings_differ };
        let is_in_doubt = match &place.peers {
            _ if place.is_among_columns => !syntax.infers_types,
            Some(peers) => self.parameters_within(peers).any(|it| differs(text, value(it).text)),
            None => false,
        };
        let is_made_number = || !syntax.infers_types && parameter.number(syntax, own).is_some();
        (is_in_doubt && !is_made_number()).then_some(
            "which may be compared as text or as a number; cast it to the type that is meant, as \
             in cast(:amount as decimal(12,2)), or convert a writer's field to \"decimal\"",
        )
    }
}

/// Whether two texts are the same number, spelt in two ways.
fn spellings_differ(a: &str, b: &str) -> bool {
    a != b && Number::compare(a, b) == Some(Ordering::Equal)
}

/// Whether two numbers may have another order as text. Only those of one layout cannot.
fn orders_differ(a: &str, b: &str) -> bool {
    let layout = |it: u8| if it.is_ascii_digit() { b'0' } else { it };
    let is_alike = a.bytes().map(layout).eq(b.bytes().map(layout)) && !a.contains('-');
    decimal_parts(b).is_some() && a != b && !is_alike
}
