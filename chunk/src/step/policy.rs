//! The one policy that decides whether a fault is skipped, is retried, or fails the step.

use rowcall_common::error_rule::{Classes, ErrorRule, THROWABLE};

/// How many times in a row a built-in part is retried, unless the step sets a limit.
pub const RETRY_LIMIT: u32 = 20;

/// Which faults are skipped or retried, and how many.
#[derive(Clone, Default)]
pub struct FaultPolicy {
    pub skip: ErrorRule,
    pub retry: ErrorRule,
    /// The faults whose retry repeats only the failed call.
    pub no_rollback: Classes,
}

/// What the policy needs to know about one fault.
#[derive(Default)]
pub struct Incident<'a> {
    /// The fault's classes, the nearest first.
    pub classes: &'a [&'a str],
    pub is_bad_record: bool,
    pub in_user_code: bool,
    /// Whether the failed call could be made again without a rollback.
    pub can_repeat: bool,
    /// Whether to skip a fault that could be either skipped or retried.
    pub prefers_skip: bool,
    /// Whether the task is being ended, which rules out a retry.
    pub is_ending: bool,
    /// The skips and retries that have been used so far.
    pub skips: u64,
    pub retries: u64,
    pub retries_since_commit: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Skip,
    /// Make the same call again.
    Repeat,
    /// Go back to the checkpoint.
    RollBack,
    /// Fail, because no more faults may be skipped.
    OverLimit,
    Fail,
}

impl FaultPolicy {
    /// Skips bad records of any class, and retries nothing.
    pub fn skipping(limit: Option<u64>) -> Self {
        let classes = Classes { include: vec![THROWABLE.into()], exclude: Vec::new() };
        Self { skip: ErrorRule { classes, limit }, ..Self::default() }
    }

    pub fn decide(&self, it: &Incident<'_>) -> Verdict {
        // A built-in part skips only bad records, because skipping a missing file would never end.
        let is_skippable =
            (it.in_user_code || it.is_bad_record) && self.skip.classes.covers(it.classes);
        // Without a limit, a duplicate key or a full disk would be retried for ever.
        let is_futile = !it.in_user_code
            && self.retry.limit.is_none()
            && it.retries_since_commit >= RETRY_LIMIT;
        let may_retry = self.retry.classes.covers(it.classes)
            && self.retry.left(it.retries) > 0
            && !is_futile
            && !it.is_ending;
        // A reader is already past a bad record, and a built-in part may have done half of a call.
        let may_repeat = it.can_repeat && it.in_user_code && !it.is_bad_record;
        if is_skippable && self.skip.left(it.skips) > 0 && (it.prefers_skip || !may_retry) {
            Verdict::Skip
        } else if !may_retry {
            if is_skippable { Verdict::OverLimit } else { Verdict::Fail }
        } else if may_repeat && self.no_rollback.covers(it.classes) {
            Verdict::Repeat
        } else {
            Verdict::RollBack
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bad_record(skips: u64) -> Incident<'static> {
        Incident { is_bad_record: true, skips, ..Incident::default() }
    }

    #[test]
    fn a_skip_limit_covers_only_bad_records() {
        let policy = FaultPolicy::skipping(Some(2));
        assert_eq!(policy.decide(&bad_record(1)), Verdict::Skip);
        assert_eq!(policy.decide(&bad_record(2)), Verdict::OverLimit);
        assert_eq!(policy.decide(&Incident::default()), Verdict::Fail);
    }

    #[test]
    fn a_retry_comes_before_a_skip_and_does_not_go_on_for_ever() {
        let all = FaultPolicy::skipping(None).skip;
        let policy =
            FaultPolicy { skip: all.clone(), retry: all.clone(), no_rollback: all.classes };
        let own = Incident { in_user_code: true, can_repeat: true, ..Incident::default() };
        assert_eq!(policy.decide(&own), Verdict::Repeat);
        assert_eq!(policy.decide(&Incident { prefers_skip: true, ..own }), Verdict::Skip);
        assert_eq!(policy.decide(&bad_record(0)), Verdict::RollBack);
        let futile = Incident { retries_since_commit: RETRY_LIMIT, ..Incident::default() };
        assert_eq!(policy.decide(&futile), Verdict::Fail);
    }
}
