//! Conditions, and the functions that choose among their arguments.

use std::cmp::Ordering;

use rowcall_common::text::quoted;
use rowcall_record::{Result, fail};
use wildmatch::WildMatch;

use super::{ANY, Arguments, BOOL, Function, Gives, function};
use crate::comparison::Comparison;
use crate::datum::{Datum, NoValue, Outcome, nullable};

/// Patterns may come from fields, so only this many are kept.
const KEPT_PATTERNS: usize = 256;

const ALL: Gives = Gives::Branch(|_, _| true);

pub(super) static FUNCTIONS: &[Function] = &[
    function("coalesce", 1..=ANY, ALL, |it| {
        for index in 0..it.len() {
            if let Some(value) = it.nullable(index)? {
                return Ok(value);
            }
        }
        Err(NoValue::Null)
    }),
    function("nullif", 2..=2, Gives::Branch(|index, _| index == 0), |it| {
        let value = it.value(0)?;
        match compare_with(it, Comparison::Equal, Some(&value), 1)? {
            Some(true) => Err(NoValue::Null),
            _ => Ok(value),
        }
    }),
    function("greatest", 1..=ANY, ALL, |it| extreme(it, Ordering::Greater)),
    function("least", 1..=ANY, ALL, |it| extreme(it, Ordering::Less)),
];

pub(crate) static NOT: Function =
    function("not", 1..=1, BOOL, |it| Ok(Datum::Bool(!it.truth(0)?.ok_or(NoValue::Null)?)));
pub(crate) static AND: Function =
    function("and", 2..=ANY, BOOL, |it| decide(false, (0..it.len()).map(|index| it.truth(index))));
pub(crate) static OR: Function =
    function("or", 2..=ANY, BOOL, |it| decide(true, (0..it.len()).map(|index| it.truth(index))));

pub(crate) static IS_NULL: Function =
    function("is null", 1..=1, BOOL, |it| Ok(Datum::Bool(it.nullable(0)?.is_none())));
pub(crate) static IS_TRUE: Function =
    function("is true", 1..=1, BOOL, |it| Ok(Datum::Bool(it.truth(0)? == Some(true))));
pub(crate) static IS_FALSE: Function =
    function("is false", 1..=1, BOOL, |it| Ok(Datum::Bool(it.truth(0)? == Some(false))));
pub(crate) static IS_EMPTY: Function = function("is empty", 1..=1, BOOL, |it| {
    let is_empty = |value| matches!(value, Datum::Text(it) if it.text.is_empty());
    Ok(Datum::Bool(it.nullable(0)?.is_none_or(is_empty)))
});

pub(crate) static DIFFERS: Function =
    function("is distinct from", 2..=2, BOOL, |it| compare_each(it, Comparison::Different, false));
pub(crate) static IN: Function =
    function("in", 2..=ANY, BOOL, |it| compare_each(it, Comparison::Equal, true));
pub(crate) static NOT_IN: Function =
    function("not in", 2..=ANY, BOOL, |it| compare_each(it, Comparison::Different, false));
pub(crate) static BETWEEN: Function = function("between", 3..=3, BOOL, |it| {
    let value = it.value(0)?;
    let bounds = [(Comparison::AtLeast, 1), (Comparison::AtMost, 2)].into_iter();
    decide(
        false,
        bounds.map(|(comparison, index)| compare_with(it, comparison, Some(&value), index)),
    )
});

pub(crate) static LIKE: Function =
    function("like", 2..=2, BOOL, |it| like(it, false)).checking(1, check_pattern);
pub(crate) static ILIKE: Function =
    function("ilike", 2..=2, BOOL, |it| like(it, true)).checking(1, check_pattern);

/// Its arguments are pairs of a condition and a result, and last the result of `else`.
pub(crate) static CASE: Function = function(
    "case",
    3..=ANY,
    Gives::Branch(|index, count| index % 2 == 1 || index + 1 == count),
    |it| {
        let last = it.len() - 1;
        for index in (0..last).step_by(2) {
            if it.truth(index)? == Some(true) {
                return it.value(index + 1);
            }
        }
        it.value(last)
    },
);

/// The same after one more argument, which is compared with the first of each pair.
pub(crate) static CASE_OF: Function = function(
    "case",
    4..=ANY,
    Gives::Branch(|index, count| index > 0 && index % 2 == 0 || index + 1 == count),
    |it| {
        let (value, last) = (it.nullable(0)?, it.len() - 1);
        for index in (1..last).step_by(2) {
            if compare_with(it, Comparison::Equal, value.as_ref(), index)? == Some(true) {
                return it.value(index + 1);
            }
        }
        it.value(last)
    },
);

/// SQL's `or` if `decisive` is true, and else its `and`. It stops at the first decisive truth.
#[inline]
fn decide<'a>(
    decisive: bool,
    truths: impl Iterator<Item = Outcome<Option<bool>>>,
) -> Outcome<Datum<'a>> {
    let mut has_null = false;
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Datum::Bool(decisive)),
            truth => has_null |= truth.is_none(),
        }
    }
    if has_null { Err(NoValue::Null) } else { Ok(Datum::Bool(!decisive)) }
}

fn compare_with(
    it: &mut Arguments<'_, '_>,
    comparison: Comparison,
    value: Option<&Datum<'_>>,
    index: usize,
) -> Outcome<Option<bool>> {
    let other = it.nullable(index)?;
    nullable(it.context.compare(comparison, value, other.as_ref()))
}

/// Compares the first argument with each of the others.
fn compare_each<'a>(
    it: &mut Arguments<'a, '_>,
    comparison: Comparison,
    decisive: bool,
) -> Outcome<Datum<'a>> {
    let value = it.nullable(0)?;
    decide(decisive, (1..it.len()).map(|index| compare_with(it, comparison, value.as_ref(), index)))
}

/// Passes over NULL.
fn extreme<'a>(it: &mut Arguments<'a, '_>, wanted: Ordering) -> Outcome<Datum<'a>> {
    let mut best: Option<Datum<'a>> = None;
    for index in 0..it.len() {
        let Some(value) = it.nullable(index)? else { continue };
        let Some(value) = nullable(it.context.infer(&value))?.map(Datum::into_owned) else {
            continue;
        };
        best = match best {
            Some(best) if it.context.order(&value, &best, false)? != wanted => Some(best),
            _ => Some(value),
        };
    }
    best.ok_or(NoValue::Null)
}

fn check_pattern(pattern: &str) -> Result<()> {
    if pattern.contains('%') {
        fail!(
            "the pattern {} has a %; write * for any text and ? for one character, \
             or find the sign itself with strpos",
            quoted(pattern)
        );
    }
    Ok(())
}

/// NULL matches as empty text does, so that `not like` holds for it just as `!=` does.
fn like<'a>(it: &mut Arguments<'a, '_>, ignores_case: bool) -> Outcome<Datum<'a>> {
    let (mut text, mut pattern) = (nullable(it.text(0))?.unwrap_or_default(), it.text(1)?);
    if ignores_case {
        (text, pattern) = (text.to_lowercase().into(), pattern.to_lowercase().into());
    }
    let patterns = &mut it.context.memory.patterns;
    if let Some(known) = patterns.get(&*pattern) {
        return Ok(Datum::Bool(known.matches(&text)));
    }
    check_pattern(&pattern)?;
    if patterns.len() == KEPT_PATTERNS {
        patterns.clear();
    }
    let matcher = WildMatch::new(&pattern);
    Ok(Datum::Bool(patterns.entry(pattern.into()).or_insert(matcher).matches(&text)))
}
