//! Puts each fault of a job's part to the policy as it happens, counts it, and tells the listeners.

use std::sync::atomic::Ordering::Relaxed;

use rowcall_chunk::step::{FaultPolicy, Incident, Verdict};
use rowcall_common::error_rule::ErrorRule;
use rowcall_record::{BAD_RECORD, Fault, Record, Result};

use super::hooks::{JobHooks, Skips};
use crate::job::classes::{self, Ancestry, classify};

/// Where a fault arose, and the items that it concerns.
#[derive(Clone, Copy)]
pub(super) enum Phase<'a> {
    Read(&'a Record),
    Process(&'a Record),
    Write(&'a [&'a Record]),
}

/// How one part's faults are judged.
#[derive(Default)]
pub(super) struct PartRules {
    pub policy: FaultPolicy,
    pub is_user_code: bool,
    /// The classes in its definition's `error_class`.
    pub declared: Vec<String>,
    /// The classes that all bad records of this kind of part have.
    pub built_in: Ancestry,
    /// Whether it has a skip rule, and so a count, apart from the step's.
    pub has_own_limit: bool,
    /// In xJCL, only a stream can be allowed to skip.
    pub is_stream: bool,
}

impl PartRules {
    /// The classes by which the lists judge one of the part's faults, the nearest first.
    fn classes_of<'a>(&'a self, fault: &'a Fault) -> Vec<&'a str> {
        let declared = if fault.is_bad() { &self.declared[..] } else { &[] };
        let own = if let Fault::Classed(classes, _) = fault { &classes[..] } else { &[] };
        let plain = matches!(fault, Fault::Bad(_)).then_some(BAD_RECORD);
        declared.iter().chain(own).map(String::as_str).chain(plain).collect()
    }

    fn skips_used(&self, phase: Phase<'_>, Skips { read, process, write }: Skips) -> u64 {
        match phase {
            _ if !self.has_own_limit => read + process + write,
            Phase::Read(_) => read,
            _ => process + write,
        }
    }

    /// Why a bad record was not skipped, or how it could be.
    fn advice(&self, classes: &[&str], is_xjcl: bool) -> Option<String> {
        const EXCLUDED: &str = "the job excludes from skipping";
        let exclude = &self.policy.skip.classes.exclude;
        Some(match classes.iter().find(|class| exclude.iter().any(|it| it == *class)) {
            Some(class) => format!("it is a {class}, which {EXCLUDED}"),
            None if !is_xjcl => {
                let class = self.declared.first().map_or(BAD_RECORD, String::as_str);
                format!("to skip it, include {class} in <skippable-exception-classes>")
            }
            None if !self.is_stream => return None,
            None if self.has_own_limit => {
                let unlisted = "is not among the stream's com.ibm.batch.bds.skip.include.exception.class props";
                let why = if exclude.is_empty() { unlisted } else { EXCLUDED };
                format!("it is a {}, which {why}", classes.first().unwrap_or(&BAD_RECORD))
            }
            None => "a stream's com.ibm.batch.bds.skip.count would allow it".to_owned(),
        })
    }
}

impl JobHooks {
    /// The rules of a part. `own_skip` takes the place of the step's skip rule.
    pub fn rules(&self, own_skip: Option<&ErrorRule>) -> PartRules {
        let (retry, no_rollback) = (self.spec.retry.clone(), self.spec.no_rollback.clone());
        let skip = own_skip.unwrap_or(&self.spec.skip).clone();
        let policy = FaultPolicy { skip, retry, no_rollback };
        PartRules { policy, has_own_limit: own_skip.is_some(), ..PartRules::default() }
    }

    /// The most bad records that a writer may still skip. Their classes are not known yet, and a
    /// writer that stopped at a lower number would leave the rest of its chunk unwritten.
    pub fn skips_left(&self, part: &PartRules) -> u64 {
        let (skip, used) =
            (&part.policy.skip, part.skips_used(Phase::Write(&[]), self.state().skips));
        if skip.classes.include.is_empty() { 0 } else { skip.left(used) }
    }

    /// A commit that fails counts as a write that fails. Its chunk is gone, so it is never skipped.
    pub fn judge_commit(&self, fault: Fault, items: &[&Record]) -> Fault {
        if matches!(fault, Fault::Transient(_)) {
            return fault;
        }
        let (fault, part) =
            (classify(fault, &[classes::SQL]), self.rules(Some(&ErrorRule::default())));
        self.judge(Phase::Write(items), fault.clone(), &part, None).err().unwrap_or(fault)
    }

    /// Returns the bad record's fault if it is skipped, `None` if the call is to be repeated, and
    /// an error if the try ends. `is_repeat` is `None` for a call that cannot be repeated.
    pub fn judge(
        &self,
        phase: Phase<'_>,
        fault: Fault,
        part: &PartRules,
        is_repeat: Option<bool>,
    ) -> Result<Option<Fault>> {
        if self.state().is_rolling_back {
            return Err(fault.unskippable());
        }
        let built_in = if fault.is_bad() { part.built_in } else { &[] };
        let fault = classify(fault, built_in);
        self.notify(|it| match phase {
            Phase::Read(_) => it.on_read_error(&fault),
            Phase::Process(item) => it.on_process_error(item, &fault),
            Phase::Write(items) => it.on_write_error(items, &fault),
        })?;
        if matches!(
            (&fault, part.is_user_code),
            (Fault::Transient(_), _) | (Fault::Fatal(_), false)
        ) {
            return Err(fault);
        }
        let (classes, mut state) = (&part.classes_of(&fault), self.state());
        let verdict = part.policy.decide(&Incident {
            classes,
            is_bad_record: fault.is_bad(),
            in_user_code: part.is_user_code,
            can_repeat: is_repeat.is_some(),
            prefers_skip: state.is_single_item || is_repeat == Some(true) || self.spec.is_xjcl,
            is_ending: self.attempt.end.is_cancelled(),
            skips: part.skips_used(phase, state.skips),
            retries: state.retries,
            retries_since_commit: state.retries_since_commit,
        });
        let why = match verdict {
            Verdict::Skip => {
                *match phase {
                    Phase::Read(_) => &mut state.skips.read,
                    Phase::Process(_) => &mut state.skips.process,
                    Phase::Write(_) => &mut state.skips.write,
                } += 1;
                drop(state);
                self.notify(|it| match phase {
                    Phase::Read(_) => it.on_skip_read(&fault),
                    Phase::Process(item) => it.on_skip_process(item, &fault),
                    Phase::Write(items) => it.on_skip_write(items, &fault),
                })?;
                return Ok(Some(Fault::Bad(fault.cause().clone())));
            }
            Verdict::Repeat | Verdict::RollBack => {
                state.retries += 1;
                state.retries_since_commit = state.retries_since_commit.saturating_add(1);
                drop(state);
                return self.retry(phase, fault.clone(), verdict).map(|()| None);
            }
            Verdict::OverLimit => {
                part.policy.skip.limit.map(|limit| format!("the limit of {limit} skips is used up"))
            }
            Verdict::Fail => part.advice(classes, self.spec.is_xjcl).filter(|_| fault.is_bad()),
        };
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        let fault = fault.unskippable().map_message(|message| format!("{message}{why}"));
        Err(match phase {
            Phase::Read(item) | Phase::Write(&[item]) => fault.at(item.label()),
            _ => fault,
        })
    }

    fn retry(&self, phase: Phase<'_>, fault: Fault, verdict: Verdict) -> Result<()> {
        self.notify(|it| match phase {
            Phase::Read(_) => it.on_retry_read(&fault),
            Phase::Process(item) => it.on_retry_process(item, &fault),
            Phase::Write(items) => it.on_retry_write(items, &fault),
        })?;
        if verdict == Verdict::Repeat {
            return Ok(());
        }
        let mut state = self.state();
        state.is_rolling_back = true;
        if !self.spec.is_xjcl {
            state.single_items_until = state.single_items_until.max(self.last_item.load(Relaxed));
        }
        Err(fault.unskippable())
    }
}
