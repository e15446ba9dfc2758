//! What the calls and comparisons around a parameter make of a number that it is given.

use std::ops::Range;

use super::comparison::{comparison, is_condition, pieces};
use super::numbers::decimal_parts;
use super::parts::{Tokens, find, identifier, inside, part_length, split};
use crate::tokens::{Token, TokenKind};

const OPERATORS: &str = "+ - * / % DIV MOD";
/// A database would give these a string as a double.
const NUMERIC_FUNCTIONS: &str = "ROUND TRUNCATE TRUNC ABS FLOOR CEIL CEILING SIGN MOD POW POWER SQRT \
                                 EXP LN LOG LOG10 SUM AVG";
const ORDERING_FUNCTIONS: &str = "LEAST GREATEST MIN MAX";
/// These pass an argument on, so what is around them decides.
const CHOOSING_FUNCTIONS: &str = "COALESCE IFNULL NULLIF IF IIF";
/// What stands between one expression and the next.
pub(super) const SEPARATORS: &str = ", SELECT SET WHERE AND OR NOT WHEN THEN ELSE END FROM AS ON \
                                     HAVING BETWEEN VALUES RETURNING ORDER GROUP LIMIT UNION";
const DECIMAL_TYPES: &str = "NUMERIC DECIMAL FLOAT FLOAT8 REAL DOUBLE INTERVAL MONEY";

/// Ranges are of a statement's tokens.
#[derive(Debug, Default)]
pub(crate) struct Place {
    /// The parameter, with the calls of `nullif` that Rowcall works out by itself.
    pub(super) span: Range<usize>,
    /// The words that those calls make NULL.
    pub(super) null_words: Vec<String>,
    /// Whether a number's text means that number here, as in `round(:a, 2)` and `:a > 0`.
    pub wants_number: bool,
    /// Whether the database reads any text here as a number, for every record.
    pub(super) refuses_text: bool,
    /// Whether it may as well be a time or a format, although a number is taken for a number.
    pub(super) takes_other_text: bool,
    /// Whether it is by itself what a function such as `round` works on.
    pub is_argument: bool,
    /// Whether it may be the result of a CASE.
    pub is_branch: bool,
    /// Whether a number is wanted, and a `nullif` hands on text.
    pub(super) is_kept_as_text: bool,
    /// Whether `least` or its like compares it with values of an unknown type.
    pub(super) is_among_columns: bool,
    /// The call or comparison that has nothing but parameters to take a type from.
    pub peers: Option<Range<usize>>,
    /// Whether the peers are put in order, rather than tested for equality.
    pub(super) is_ordered: bool,
    /// Whether it is compared as it is.
    pub(super) is_compared: bool,
    /// Whether it is an item of the list behind `IN`.
    pub(super) is_listed: bool,
    /// Whether it is compared with something of an unknown type, and not simply by a sign.
    pub(super) is_compared_loosely: bool,
    /// The division that drops its remainder if the parameter is an integer.
    pub(super) division: Option<Range<usize>>,
}

impl Place {
    pub(super) fn new(tokens: Tokens<'_>, at: usize) -> Self {
        let mut place = Self { span: at..at + 1, ..Self::default() };
        if tokens.get(at + 1).is_some_and(|it| it.is("::")) {
            return place;
        }
        place.division = division(tokens, at);
        let (mut span, mut words) = (at..at + 1, Vec::new());
        while let Some(word) = null_word(tokens, &span) {
            words.push(word.to_owned());
            span = span.start - 2..span.end + 3;
        }
        place.look_outwards(tokens, span.clone(), true);
        // The database's own `nullif` would give text, and would take 0 for the same as ''.
        if place.wants_number {
            (place.span, place.null_words) = (span, words);
        }
        place
    }

    /// Follows the value through what only passes it on, up to what uses it.
    fn look_outwards(&mut self, tokens: Tokens<'_>, mut span: Range<usize>, follows_alias: bool) {
        let (mut meets_string, mut is_chosen) = (false, false);
        let is_conditional = ancestors(tokens, span.start).any(|it| {
            tokens[it.start].is("CASE") || function(tokens, &it).is_some_and(|it| it.is("IF IIF"))
        });
        let is_used = loop {
            let (before, after) = (&tokens[..span.start], &tokens[span.end..]);
            if matches!(after, [a, b, ..] if a.is("::") || a.is("-") && b.is(">"))
                || matches!(before, [.., a, b] if b.is(">") && a.is("- >"))
            {
                return;
            }
            if before.last().into_iter().chain(after.first()).any(|it| it.is(OPERATORS)) {
                let expression = &tokens[piece(tokens, span.start, "= < > !")];
                self.takes_other_text = expression.iter().any(|it| it.is("INTERVAL"));
                break true;
            }
            let is_whole = |left, right| {
                before.last().is_some_and(|it| it.is(left))
                    && after.first().is_some_and(|it| it.is(right))
            };
            let outer = match parent(tokens, span.start) {
                Some(outer) if is_whole("THEN ELSE", "WHEN ELSE END") => {
                    (span, self.is_branch) = (outer, true);
                    continue;
                }
                Some(outer) if is_whole("SELECT", ")") && outer.start + 2 == span.start => {
                    span = outer;
                    continue;
                }
                Some(outer) if is_whole("( ,", ") ,") => outer,
                _ if let Some(compared) = comparison(tokens, &span) => {
                    let operands = || compared.operands.iter().map(|it| &tokens[it.clone()]);
                    self.is_compared = true;
                    if operands().any(is_number) {
                        break false;
                    } else if operands().all(is_typeless) {
                        (self.peers, self.is_ordered) = (compared.range(), compared.is_ordered);
                    } else {
                        let mut neighbours = before.last().into_iter().chain(after.first());
                        self.is_compared_loosely = !neighbours.any(|it| it.is("= < >"))
                            || (is_chosen || self.is_branch)
                                && !is_typeless(&tokens[span])
                                && !meets_string;
                    }
                    return;
                }
                _ if is_condition(tokens, &span) => break true,
                _ => {
                    for name in alias_uses(tokens, &span).into_iter().filter(|_| follows_alias) {
                        let mut used = Self::default();
                        used.look_outwards(tokens, name, false);
                        self.wants_number |= used.wants_number && !meets_string;
                        self.takes_other_text |= used.takes_other_text;
                    }
                    return;
                }
            };
            let arguments = split(inside(&tokens[outer.clone()]).unwrap_or_default(), ",");
            let is_first = span.start == outer.start + 1;
            let has_number = arguments.iter().any(|it| is_number(it));
            match function(tokens, &outer) {
                None if arguments.len() == 1 => span = outer,
                Some(it) if it.is(NUMERIC_FUNCTIONS) || is_first && it.is("FORMAT") => {
                    self.is_argument = !is_chosen && !self.is_branch;
                    self.takes_other_text = it.is("FORMAT TRUNC");
                    break true;
                }
                Some(it) if is_first && it.is("IF IIF") => break true,
                Some(it) if (it.is(ORDERING_FUNCTIONS) || it.is("NULLIF")) && has_number => {
                    break false;
                }
                Some(it) if it.is(ORDERING_FUNCTIONS) && arguments.len() > 1 => {
                    self.is_among_columns |= !arguments.iter().all(|it| is_typeless(it));
                    (span, is_chosen) = (outer.start - 1..outer.end, true);
                    (self.peers, self.is_ordered) = (Some(outer), true);
                }
                Some(it) if it.is(CHOOSING_FUNCTIONS) => {
                    if it.is("NULLIF") {
                        let has_string = arguments.iter().any(|it| it.iter().any(is_string));
                        meets_string |= has_string;
                        self.is_among_columns |=
                            !has_string && !arguments.iter().all(|it| is_typeless(it));
                    }
                    (span, is_chosen) = (outer.start - 1..outer.end, true);
                }
                Some(it) if it.is("IN") => {
                    self.is_listed = true;
                    let all = pieces(tokens, outer.start);
                    match all.iter().rfind(|it| it.end < outer.start) {
                        Some(tested) if is_number(&tokens[tested.clone()]) => break false,
                        _ => self.is_compared_loosely = arguments.len() > 1,
                    }
                    return;
                }
                // It is part of a row, as in `(a, b) in ((:a, :b))`.
                None => {
                    let list = parent(tokens, outer.start).and_then(|it| function(tokens, &it));
                    self.is_compared_loosely =
                        list.into_iter().chain(tokens.get(outer.end)).any(|it| it.is("IN"));
                    return;
                }
                _ => return,
            }
        };
        (self.wants_number, self.is_kept_as_text) = (!meets_string, meets_string);
        self.refuses_text = is_used && !is_conditional;
    }
}

fn is_string(token: &Token<'_>) -> bool {
    token.text.starts_with('\'')
}

/// The word of a `nullif(…, 'word')` around the span, unless that is a number.
fn null_word<'a>(tokens: Tokens<'a>, span: &Range<usize>) -> Option<&'a str> {
    let ([.., name, open], [comma, word, close, ..]) = (&tokens[..span.start], &tokens[span.end..])
    else {
        return None;
    };
    let is_call = name.is("NULLIF") && open.is("(") && comma.is(",") && close.is(")");
    let word = word.text.strip_prefix('\'')?.strip_suffix('\'')?;
    (is_call && !word.contains(['\'', '\\']) && decimal_parts(word).is_none()).then_some(word)
}

/// Where the statement uses the name that a subquery gives to the span, as in `(select :a as a) s`.
fn alias_uses(tokens: Tokens<'_>, span: &Range<usize>) -> Vec<Range<usize>> {
    let own = span.end + usize::from(tokens.get(span.end).is_some_and(|it| it.is("AS")));
    let is_item = tokens[..span.start].last().is_some_and(|it| it.is("SELECT ,"));
    let name = tokens.get(own).filter(|it| is_item && !it.is(SEPARATORS)).and_then(identifier);
    let (Some(name), Some(query)) = (name, parent(tokens, span.start)) else { return Vec::new() };
    let query_name = match (&tokens[..query.start], &tokens[query.end..]) {
        ([.., name, word], _) if word.is("AS") => identifier(name),
        (_, [word, name, ..]) if word.is("AS") => identifier(name),
        (_, after) => after.first().and_then(identifier),
    };
    let is_called = |at: usize, name: &str| {
        identifier(&tokens[at]).is_some_and(|it| it.eq_ignore_ascii_case(name))
    };
    let uses = (0..tokens.len()).filter(|at| !query.contains(at) && is_called(*at, &name));
    uses.filter_map(|at| match at >= 2 && tokens[at - 1].is(".") {
        true => is_called(at - 2, query_name.as_ref()?).then_some(at - 2..at + 1),
        false => Some(at..at + 1),
    })
    .collect()
}

/// The brackets and each `CASE … END` around a token, from the inside out.
fn ancestors(tokens: Tokens<'_>, at: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..at).rev().filter(move |it| tokens[*it].is("( CASE"));
    let parts = starts.map(move |start| start..start + part_length(&tokens[start..]));
    parts.filter(move |it| it.end > at)
}

pub(super) fn parent(tokens: Tokens<'_>, at: usize) -> Option<Range<usize>> {
    ancestors(tokens, at).next()
}

/// The function that these brackets belong to.
fn function<'a>(tokens: Tokens<'a>, brackets: &Range<usize>) -> Option<&'a Token<'a>> {
    let name = tokens[..brackets.start].last().filter(|_| tokens[brackets.start].is("("))?;
    (name.kind == TokenKind::Word && !name.is(SEPARATORS) && !name.is("CASE DIV")).then_some(name)
}

/// The expression around a token, as far as [`SEPARATORS`] or these further words.
fn piece(tokens: Tokens<'_>, at: usize, words: &str) -> Range<usize> {
    let level = parent(tokens, at).map_or(0..tokens.len(), |it| it.start + 1..it.end - 1);
    let (mut start, mut end) = (level.start, level.start);
    while end < level.end {
        let token = &tokens[end];
        if token.is(SEPARATORS) || token.is(words) {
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

/// Whether an expression is a number for certain.
fn is_number(tokens: Tokens<'_>) -> bool {
    let any_inside = |list: Tokens<'_>| {
        part_length(list) == list.len()
            && inside(list).is_some_and(|it| split(it, ",").into_iter().any(is_number))
    };
    match tokens {
        [] => false,
        _ if find(tokens, "SELECT INTERVAL | = < >").is_some() => false,
        _ if find(tokens, "* / DIV").is_some() => true,
        [.., last]
            if is_digits(last) && tokens.iter().all(|it| is_digits(it) || it.is("- + .")) =>
        {
            true
        }
        [name, open, ..] if open.is("(") && name.is("CAST") => {
            tokens.iter().any(|it| it.is("DECIMAL NUMERIC SIGNED UNSIGNED INTEGER REAL"))
        }
        [name, list @ ..] if name.is(CHOOSING_FUNCTIONS) || name.is(ORDERING_FUNCTIONS) => {
            any_inside(list)
        }
        [case, branches @ .., _] if case.is("CASE") => split(branches, "THEN ELSE")
            .into_iter()
            .skip(1)
            .any(|it| is_number(split(it, "WHEN")[0])),
        [name, open, ..] if open.is("(") && name.kind == TokenKind::Word => {
            name.is(NUMERIC_FUNCTIONS) || name.is("COUNT TOTAL LENGTH")
        }
        _ => any_inside(tokens) && inside(tokens).is_some_and(|it| find(it, ",").is_none()),
    }
}

/// Whether an expression has nothing but parameters and literals to take its type from.
fn is_typeless(tokens: Tokens<'_>) -> bool {
    tokens.iter().all(|it| {
        it.kind == TokenKind::Parameter
            || is_digits(it)
            || it.is("( ) , . < > = ! + - * / % COALESCE IFNULL NULLIF LEAST GREATEST")
            || it.text == "''" && tokens.len() > 1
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
