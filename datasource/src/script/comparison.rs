//! Finds what an expression is compared with.

use std::ops::Range;

use super::parts::{Tokens, part_length};
use super::place::{SEPARATORS, parent};

/// Ranges are of a statement's tokens.
pub(super) struct Comparison {
    /// All that is compared, in the order of the text.
    pub operands: Vec<Range<usize>>,
    pub is_ordered: bool,
}

impl Comparison {
    pub fn range(&self) -> Option<Range<usize>> {
        Some(self.operands.first()?.start..self.operands.last()?.end)
    }
}

/// The expressions between the keywords and signs of comparison, at the level of a token.
pub(super) fn pieces(tokens: Tokens<'_>, at: usize) -> Vec<Range<usize>> {
    let level = parent(tokens, at).map_or(0..tokens.len(), |it| it.start + 1..it.end - 1);
    let (mut pieces, mut start, mut end) = (Vec::new(), level.start, level.start);
    while end < level.end {
        if tokens[end].is(SEPARATORS) || tokens[end].is("= < > ! IN IS LIKE") {
            pieces.push(start..end);
            start = end + 1;
        }
        end += part_length(&tokens[end..]);
    }
    pieces.push(start..end);
    pieces.retain(|it| !it.is_empty());
    pieces
}

/// The comparison that has the span for one whole operand: by a sign, `BETWEEN`, `IN` or `CASE … WHEN`.
pub(super) fn comparison(tokens: Tokens<'_>, span: &Range<usize>) -> Option<Comparison> {
    let all = pieces(tokens, span.start);
    let own = all.iter().position(|it| it == span)?;
    let follows = |index: usize, words: &str| {
        all.get(index).and_then(|it| tokens[..it.start].last()).is_some_and(|it| it.is(words))
    };
    let near = |first: usize| (first.max(1)..=own + 1).rev();
    let (operands, is_ordered) =
        if let Some(low) = near(own.saturating_sub(1)).find(|it| follows(*it, "BETWEEN")) {
            (all.get(low - 1..low + 2)?.to_vec(), true)
        } else if let Some(right) = near(own).find(|it| follows(*it, "= < >")) {
            let signs = &tokens[all[right - 1].end..all[right].start];
            (all[right - 1..=right].to_vec(), signs.iter().filter(|it| it.is("< >")).count() == 1)
        } else if follows(own + 1, "IN") {
            let first_item = Some(all[own + 1].start + 1).filter(|it| *it < all[own + 1].end)?;
            ([vec![span.clone()], pieces(tokens, first_item)].concat(), false)
        } else if follows(0, "CASE") && follows(own, "CASE WHEN") {
            let tested = (0..all.len()).filter(|it| follows(*it, "CASE WHEN"));
            (tested.map(|it| all[it].clone()).collect(), false)
        } else {
            return None;
        };
    Some(Comparison { operands, is_ordered })
}

/// Whether the span is by itself a condition, as in `where :flag`.
pub(super) fn is_condition(tokens: Tokens<'_>, span: &Range<usize>) -> bool {
    let before = tokens[..span.start].iter().rfind(|it| !it.is("NOT"));
    before.is_some_and(|it| it.is("WHERE AND OR WHEN HAVING"))
        && tokens.get(span.end).is_none_or(|it| it.is("AND OR THEN ) ORDER GROUP LIMIT"))
}
