//! Guesses from the tokens around a parameter whether it stands for a number.

use crate::tokens::{Token, TokenKind};

/// What a parameter's neighbours say about its type, for the databases that do not infer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// After `LIMIT` or `OFFSET`.
    Count,
    /// Beside an arithmetic operator.
    Operand,
    /// What a computed number is compared with, as in `sum(amount) > :least` or `a * 2 = :b`.
    Threshold,
    Other,
}

pub(super) fn usage(before: &[Token<'_>], after: &[Token<'_>]) -> Usage {
    let is_sign = |it: &&Token<'_>| it.is("< > = !");
    let (left, signs) =
        before.split_at(before.len() - before.iter().rev().take_while(is_sign).count());
    let (further_signs, right) = after.split_at(after.iter().take_while(is_sign).count());
    let orders = matches!(signs, [order] | [order, _] if order.is("< >"))
        && !signs.iter().skip(1).any(|it| it.is("< >"));
    let is_threshold =
        |left: &[Token<'_>]| left.last().is_some_and(|it| it.is(")")) || ends_in_number(left);
    match before {
        [.., last] if last.is("LIMIT OFFSET") => Usage::Count,
        [.., limit, _, comma] if limit.is("LIMIT") && comma.is(",") => Usage::Count,
        _ if before.last().into_iter().chain(after.first()).any(|it| it.is(OPERATORS)) => {
            Usage::Operand
        }
        [left @ .., between] if between.is("BETWEEN") && is_threshold(left) => Usage::Threshold,
        [left @ .., between, _, and]
            if between.is("BETWEEN") && and.is("AND") && is_threshold(left) =>
        {
            Usage::Threshold
        }
        _ if orders && is_threshold(left) || !signs.is_empty() && ends_in_number(left) => {
            Usage::Threshold
        }
        _ if !further_signs.is_empty() && begins_with_number(right) => Usage::Threshold,
        _ => Usage::Other,
    }
}

const OPERATORS: &str = "+ - * / %";
const NUMERIC_FUNCTIONS: &str = "COUNT SUM TOTAL AVG ABS ROUND LENGTH";

/// How many of the tokens make up a name or a number, such as `t.a` or `1.5`.
fn operand_length<'a>(tokens: impl Iterator<Item = &'a Token<'a>>) -> usize {
    let fits =
        |(index, it): &(usize, &Token<'_>)| if index % 2 == 0 { is_name(it) } else { it.is(".") };
    tokens.enumerate().take_while(fits).count()
}

/// Whether the tokens end in arithmetic, or in a call that gives a number.
fn ends_in_number(tokens: &[Token<'_>]) -> bool {
    let mut depth = 0;
    let opens = |it: &Token<'_>| {
        depth += i32::from(it.is(")")) - i32::from(it.is("("));
        depth == 0
    };
    let (skipped, words) = match operand_length(tokens.iter().rev()) {
        0 if tokens.last().is_some_and(|it| it.is(")")) => {
            (tokens.iter().rev().position(opens).map_or(0, |it| it + 1), NUMERIC_FUNCTIONS)
        }
        0 => return false,
        length => (length, OPERATORS),
    };
    tokens.iter().nth_back(skipped).is_some_and(|it| it.is(words))
}

fn begins_with_number(tokens: &[Token<'_>]) -> bool {
    match tokens.split_at(operand_length(tokens.iter())) {
        ([function], [open, ..]) if open.is("(") => function.is(NUMERIC_FUNCTIONS),
        ([_, ..], [operator, next, ..]) => operator.is(OPERATORS) && !next.is(">"),
        _ => false,
    }
}

/// Whether a condition tests the parameter between these tokens for equality with a column.
pub(super) fn is_matched(before: &[Token<'_>], after: &[Token<'_>]) -> bool {
    let clause = before.iter().rfind(|it| it.is("SET UPDATE WHERE ON HAVING WHEN"));
    let list = before.iter().rposition(|it| it.kind != TokenKind::Parameter && !it.is(","));
    let is_listed = matches!(
        &before[..list.map_or(0, |it| it + 1)],
        [.., column, word, open] if is_name(column) && word.is("IN") && open.is("(")
    );
    clause.is_some_and(|it| !it.is("SET UPDATE"))
        && (is_listed
            || leads_to_equal_name(before.iter().rev())
            || leads_to_equal_name(after.iter()))
}

/// Whether the parameter between these tokens is a whole item of `VALUES` or `SELECT`, or a whole value in `SET`.
pub(super) fn is_stored(before: &[Token<'_>], after: &[Token<'_>]) -> bool {
    let mut depth = 0;
    let opens = |it: &Token<'_>| {
        depth += i32::from(it.is(")")) - i32::from(it.is("("));
        depth < 0
    };
    let is_given = match (before.last(), before.iter().rposition(opens)) {
        (Some(last), Some(open)) if last.is("( ,") => {
            before[..open].last().is_some_and(|it| it.is("VALUES"))
        }
        (Some(last), None) if last.is("SELECT ,") => before
            .iter()
            .rfind(|it| it.is("SELECT FROM WHERE SET"))
            .is_some_and(|it| it.is("SELECT")),
        (Some(last), None) if last.is("=") => {
            before.iter().rfind(|it| it.is("SET WHERE ON HAVING")).is_some_and(|it| it.is("SET"))
        }
        _ => false,
    };
    is_given && after.first().is_none_or(|it| it.is(", ) FROM WHERE RETURNING"))
}

/// The strings that the parameter between these tokens is compared with, as in `nullif(:a, 'x')`,
/// `:a <> 'x'`, `:a in ('x', 'y')` and `case :a when 'x'`.
pub(super) fn compared_literals<'a>(
    before: &[Token<'_>],
    after: &'a [Token<'a>],
) -> impl Iterator<Item = &'a str> {
    let is_compared = matches!(before, [.., function, _] if function.is("NULLIF"))
        || after.first().is_some_and(|it| it.is("= < ! NOT IN WHEN"));
    let list = after.iter().take_while(move |it| {
        is_compared && (it.text.starts_with('\'') || it.is("= < > ! NOT IN WHEN ( ,"))
    });
    list.filter_map(|it| it.text.strip_prefix('\'')?.strip_suffix('\''))
}

fn is_name(token: &Token<'_>) -> bool {
    token.kind == TokenKind::Word || token.text.starts_with('`')
}

/// Whether the tokens, in either direction, are a test for equality and then a name.
fn leads_to_equal_name<'a>(tokens: impl Iterator<Item = &'a Token<'a>>) -> bool {
    let mut tokens = tokens.peekable();
    let signs = std::iter::from_fn(|| tokens.next_if(|it| it.is("= ! < >")));
    let operator: String = signs.map(|it| it.text).collect();
    ["=", "!=", "=!", "<>", "><", "<=>", ">=<"].contains(&&*operator)
        && tokens.next().is_some_and(is_name)
}

impl super::Script {
    /// Whether each statement has a parameter whose name passes the test.
    pub fn all_statements_use(&self, test: impl Fn(&str) -> bool) -> bool {
        self.statements.iter().all(|it| it.parameters.iter().any(|it| test(&it.name)))
    }
}
