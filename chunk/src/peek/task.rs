//! Runs a task's reader and processors, and leaves its writer out.

use rowcall_common::Params;

use super::Peek;
use super::run::Trial;
use crate::step::{Resources, StepPlan, StepZone};
use crate::{Expect, ProcessorPlan, Result};

pub struct TaskRequest<'a> {
    pub plan: &'a StepPlan,
    pub resources: Resources,
    pub params: &'a Params,
    pub expect: &'a Expect,
    /// How many bad records the task may skip, in all its partitions.
    pub skip_limit: u64,
    pub shown: usize,
    /// Whether to check the whole input.
    pub is_whole: bool,
}

impl TaskRequest<'_> {
    pub fn peek(self) -> Result<Peek> {
        let Self { plan, mut resources, params, expect, skip_limit, shown, is_whole } = self;
        let (target, reading) = (resources.target.clone(), resources.reading.clone());
        let (task, mut notes) = (&target.context, Vec::new());
        let mut reader = match &plan.readers[0] {
            own if own.is_user_code() => {
                own.make(&Expect::default(), &target, &[], params, None, None)?
            }
            built_in => built_in.built_in(&**task, params, reading.as_ref())?,
        };
        if is_whole {
            reader = plan.readers[0].expecting(expect, reader, params, task.end())?;
        }
        let is_own =
            |it: &ProcessorPlan| it.is_user_code() || matches!(it, ProcessorPlan::Program(..));
        let built_in = plan.processors.iter().take_while(|it| !is_own(it));
        let processors = built_in.map(|it| it.make(params, &mut resources));
        let mut processors = processors.collect::<Result<Vec<_>>>()?;
        let reaches_writer = processors.len() == plan.processors.len();
        if !reaches_writer {
            notes.push("A program or rust processor was not run, nor anything behind it.".into());
        }
        // A built-in writer only looks at its table until it is opened.
        let mut has_table = false;
        match (!plan.writers[0].is_user_code())
            .then(|| plan.writers[0].make(params, &target, false))
        {
            Some(Ok((conversion, writer))) => {
                reader.expect(writer.names());
                processors.extend(conversion.filter(|_| reaches_writer));
                has_table = plan.shares_transaction();
            }
            Some(Err(fault)) => notes.push(format!("The writer was left out: {fault}.")),
            None => {}
        }
        let zone = StepZone::of(reading.iter().chain(has_table.then_some(&target)))?;
        let mut peek = Trial { reader, processors, zone, shown, is_whole }.run(|_, _| Ok(()));
        if is_whole && peek.failure.is_none() && !expect.is_empty() {
            notes.insert(0, "The task's expect holds.".into());
        }
        if is_whole && peek.bad > skip_limit {
            let cause = format!("more records are bad than the task's skip_limit of {skip_limit}");
            peek.failure.get_or_insert(cause);
        }
        Ok(Peek { notes, ..peek })
    }
}
