//! What the calls and comparisons around a parameter make of a number that it is given.

use std::ops::Range;

use super::parts::{Tokens, find, inside, part_length, split};
use crate::tokens::{Token, TokenKind};

/// A database would give these a string as a double.
const NUMERIC_FUNCTIONS: &str = "ROUND TRUNCATE TRUNC ABS FLOOR CEIL CEILING";
const ORDERING_FUNCTIONS: &str = "LEAST GREATEST MIN MAX";
/// These pass an argument on, so what is around them decides.
const CHOOSING_FUNCTIONS: &str = "COALESCE IFNULL NULLIF IF IIF";
/// What stands between one expression and the next.
const SEPARATORS: &str = ", SELECT SET WHERE AND OR NOT CASE WHEN THEN ELSE END FROM AS ON HAVING \
                          BETWEEN VALUES RETURNING ORDER GROUP LIMIT";
const DECIMAL_TYPES: &str = "NUMERIC DECIMAL FLOAT FLOAT8 REAL DOUBLE INTERVAL MONEY";

/// Ranges are of a statement's tokens.
#[derive(Debug, Default)]
pub(crate) struct Place {
    /// The parameter's own token.
    pub(super) at: usize,
    /// Whether only a number makes sense here, as in `round(:a, 2)` and `least(:a, 500)`.
    pub(super) wants_number: bool,
    /// Whether it is by itself what a function such as `round` works on.
    pub is_argument: bool,
    /// Whether a function wants a number, and `nullif(:a, '')` hands it text.
    pub(super) is_kept_as_text: bool,
    /// Whether a number must bring its own type, since no column lends it the right one.
    pub(super) needs_type: bool,
    /// Whether `least` or its like orders it among values of an unknown type.
    pub(super) is_among_columns: bool,
    /// The call or comparison that orders it among other parameters.
    pub(super) ordering: Option<Range<usize>>,
    /// The division that drops its remainder if the parameter is an integer.
    pub(super) division: Option<Range<usize>>,
}

impl Place {
    pub(super) fn new(tokens: Tokens<'_>, at: usize) -> Self {
        let mut place = Self { at, ..Self::default() };
        if !tokens.get(at + 1).is_some_and(|it| it.is("::")) {
            place.division = division(tokens, at);
            place.look_outwards(tokens);
        }
        place
    }

    /// Follows the value through what only passes it on, up to what uses it.
    fn look_outwards(&mut self, tokens: Tokens<'_>) {
        let (mut span, mut meets_string) = (self.at..self.at + 1, false);
        loop {
            let (before, after) = (&tokens[..span.start], &tokens[span.end..]);
            if matches!(after, [a, b, ..] if a.is("::") || a.is("-") && b.is(">")) {
                return;
            }
            let touches =
                |words| before.last().into_iter().chain(after.first()).any(|it| it.is(words));
            if touches("+ - * / %") {
                self.wants_number = !meets_string;
                let is_typeless = is_typeless(&tokens[piece(tokens, span.start, "= < > !")]);
                self.needs_type |= !meets_string && (touches("* / %") || is_typeless);
                return;
            }
            let is_whole = |left, right| {
                before.last().is_some_and(|it| it.is(left))
                    && after.first().is_some_and(|it| it.is(right))
            };
            let outer = match parent(tokens, span.start) {
                Some(outer) if is_whole("THEN ELSE", "WHEN ELSE END") => {
                    span = outer;
                    continue;
                }
                Some(outer) if is_whole("( ,", ") ,") => outer,
                _ => return self.note_comparison(tokens, span.start),
            };
            let arguments = split(inside(&tokens[outer.clone()]).unwrap_or_default(), ",");
            let is_first = span.start == outer.start + 1;
            let has_number = arguments.iter().any(|it| is_number(it));
            match function(tokens, &outer) {
                None if arguments.len() == 1 => span = outer,
                Some(it) if is_first && it.is(NUMERIC_FUNCTIONS) || it.is("MOD") => {
                    self.is_argument = span.len() == 1 && !it.is("MOD");
                    (self.wants_number, self.is_kept_as_text) = (!meets_string, meets_string);
                    return;
                }
                Some(it) if it.is(ORDERING_FUNCTIONS) && has_number => {
                    (self.wants_number, self.is_kept_as_text) = (!meets_string, meets_string);
                    self.needs_type |= !meets_string;
                    return;
                }
                Some(it) if it.is(ORDERING_FUNCTIONS) && arguments.len() > 1 => {
                    let is_typeless = arguments.iter().all(|it| is_typeless(it));
                    self.needs_type |= is_typeless && !meets_string;
                    self.is_among_columns |= !is_typeless;
                    span = outer.start - 1..outer.end;
                    self.ordering = Some(outer);
                }
                Some(it) if it.is(CHOOSING_FUNCTIONS) && !(is_first && it.is("IF IIF")) => {
                    meets_string |= it.is("NULLIF") && !has_number;
                    self.needs_type |= has_number && !meets_string;
                    span = outer.start - 1..outer.end;
                }
                _ => return,
            }
        }
    }

    fn note_comparison(&mut self, tokens: Tokens<'_>, at: usize) {
        let between = (at.saturating_sub(4)..=at).find(|start| {
            matches!(&tokens[*start..], [a, between, b, and, c, ..]
                if between.is("BETWEEN") && and.is("AND")
                    && [a, b, c].iter().all(|it| it.kind == TokenKind::Parameter))
        });
        let range = between.map_or_else(|| piece(tokens, at, ""), |start| start..start + 5);
        let test = &tokens[range.clone()];
        if between.is_some() || find(test, "< > =").is_some() && is_typeless(test) {
            self.needs_type |= !test.iter().any(|it| it.text.starts_with('\''));
            if between.is_some() || test.iter().filter(|it| it.is("< >")).count() == 1 {
                self.ordering = Some(range);
            }
        }
    }
}

/// The innermost brackets or `CASE … END` around a token.
fn parent(tokens: Tokens<'_>, at: usize) -> Option<Range<usize>> {
    let starts = (0..at).rev().filter(|it| tokens[*it].is("( CASE"));
    starts.map(|start| start..start + part_length(&tokens[start..])).find(|it| it.end > at)
}

/// The function that these brackets belong to.
fn function<'a>(tokens: Tokens<'a>, brackets: &Range<usize>) -> Option<&'a Token<'a>> {
    let name = tokens[..brackets.start].last().filter(|_| tokens[brackets.start].is("("))?;
    (name.kind == TokenKind::Word && !name.is(SEPARATORS)).then_some(name)
}

/// The expression around a token, as far as [`SEPARATORS`] or these further words.
fn piece(tokens: Tokens<'_>, at: usize, words: &str) -> Range<usize> {
    let level = parent(tokens, at).map_or(0..tokens.len(), |it| it.start + 1..it.end - 1);
    let (mut start, mut end) = (level.start, level.start);
    while end < level.end {
        let token = &tokens[end];
        if token.is(SEPARATORS) && !token.is("CASE") || token.is(words) {
            if end > at {
                break;
            }
            start = end + 1;
        }
        end += part_length(&tokens[end..]);
    }
    start..end
}

fn is_digits(token: &Token<'_>) -> bool {
    token.text.bytes().all(|it| it.is_ascii_digit())
}

/// Whether an argument is a number for certain.
fn is_number(tokens: Tokens<'_>) -> bool {
    let is_call = matches!(tokens, [name, open, ..]
        if open.is("(") && (name.is(NUMERIC_FUNCTIONS) || name.is("COUNT SUM AVG")));
    let is_cast = matches!(tokens, [cast, ..] if cast.is("CAST"))
        && tokens.iter().any(|it| it.is("DECIMAL NUMERIC SIGNED UNSIGNED"));
    let is_literal = !tokens.is_empty() && tokens.iter().all(|it| is_digits(it) || it.is("- ."));
    is_literal
        || is_call
        || is_cast
        || find(tokens, "* /").is_some() && find(tokens, "SELECT").is_none()
}

/// Whether an expression has nothing but parameters and literals to take its type from.
fn is_typeless(tokens: Tokens<'_>) -> bool {
    tokens.iter().all(|it| {
        it.kind == TokenKind::Parameter
            || is_digits(it)
            || it.text == "''"
            || it.is("( ) , . < > = ! + - * / % COALESCE IFNULL NULLIF LEAST GREATEST")
    })
}

fn division(tokens: Tokens<'_>, mut at: usize) -> Option<Range<usize>> {
    loop {
        let range = piece(tokens, at, "+ - = < > !");
        let term = tokens.get(range.clone())?;
        let has_point = term.windows(2).any(|it| is_digits(&it[0]) && it[1].is("."));
        if has_point || term.iter().any(|it| it.is(DECIMAL_TYPES)) {
            return None;
        }
        let is_dividend = find(tokens.get(at..range.end)?, "/").is_some();
        if is_dividend || find(term, "/").is_some() && is_typeless(term) {
            return Some(range);
        }
        let is_tested = find(&tokens[piece(tokens, at, "")], "= < > IN IS LIKE").is_some();
        let outer = parent(tokens, at).filter(|_| !is_tested)?;
        let passes = |it: &Token<'_>| it.is(CHOOSING_FUNCTIONS) || it.is(ORDERING_FUNCTIONS);
        if !function(tokens, &outer).is_none_or(passes) {
            return None;
        }
        at = outer.start;
    }
}
