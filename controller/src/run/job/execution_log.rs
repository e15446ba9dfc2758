//! A job's execution log: an append-only record of its executions, calls and answers.

use std::sync::Arc;

use rowcall_common::job::{Answer, BatchStatus};
use rowcall_common::task::Work;
use rowcall_common::{Params, Text, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::cursors::Cursors;
use crate::plan::job::Rules;
use crate::run::blobs::{self, BlobWriter, Blobs};

/// Entries stay in the event's head until they are this large together.
const HEAD_BYTES: usize = 4096;
const PAGE_BYTES: usize = 256 * 1024;

/// A relation's key, and a partition's index or 0.
pub(super) type TaskKey = (Text, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    #[default]
    Step,
    /// The start of a partitioned step, which stands for its step execution.
    Begin,
    Partition,
    End,
    /// A decider, or a job's listeners.
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum LogEntry {
    Execution(Execution),
    Start {
        place: TaskKey,
        role: Role,
        step: Text,
        task: Text,
        time: Timestamp,
    },
    Answer {
        call: usize,
        attempt: u32,
        answer: Arc<Answer>,
    },
    Killed {
        call: usize,
    },
    /// The call was cut off before it could report how its work went.
    Lost {
        call: usize,
    },
    End {
        call: usize,
        status: BatchStatus,
        time: Timestamp,
    },
    /// The relation's tasks start as new work from here on.
    Forget {
        key: Text,
    },
    Verdict(ExecutionEnd),
    /// The state of the execution when the next one began.
    Closed {
        status: BatchStatus,
        end: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::run) struct StoredLog {
    parts: Vec<u32>,
    recent: Vec<LogEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Execution {
    pub number: u32,
    pub params: Arc<Params>,
    pub start: Timestamp,
    /// The step that the restart has named, from which on all is new work.
    pub redo: Option<Text>,
    #[serde(default)]
    pub rules: Rules,
    #[serde(skip)]
    pub ending: ExecutionEnd,
    /// The status and end of the execution when the next one began.
    #[serde(skip)]
    pub closed: Option<(BatchStatus, Option<Timestamp>)>,
}

/// What the last evaluation of an execution found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ExecutionEnd {
    pub exit_status: Option<Text>,
    pub restart_at: Option<Text>,
    /// The lowest generation that is not stale. An evaluation from `restart_at` cannot work it out.
    pub floor: u32,
}

/// One task in one execution, over all its attempts.
#[derive(Debug, Default)]
pub(super) struct CallRecord {
    pub role: Role,
    pub step: Text,
    pub task: Text,
    pub execution: u32,
    /// The execution in which the task was new work. Its checkpoint belongs to that generation.
    pub generation: u32,
    pub start: Timestamp,
    /// The latest answer, with the number of its attempt.
    pub answer: Option<(u32, Arc<Answer>)>,
    pub killed: bool,
    pub lost: bool,
    pub end: Option<(BatchStatus, Timestamp)>,
}

impl CallRecord {
    /// Whether the task server could not even put the step together.
    pub fn is_uninitialised(&self) -> bool {
        self.answer.as_ref().is_some_and(|(_, answer)| answer.uninitialised)
    }
}

#[derive(Debug, Default)]
pub(in crate::run) struct ExecutionLog {
    pub stored: StoredLog,
    pub(super) executions: Vec<Execution>,
    pub(super) calls: Vec<CallRecord>,
    /// The index of the last call that has not been forgotten, by relation and then by partition.
    latest: FxHashMap<Text, FxHashMap<u32, usize>>,
    /// The indexes of each task's calls, in order.
    by_place: FxHashMap<TaskKey, Vec<usize>>,
    /// The indexes of each step's calls in each execution, in order.
    by_step: FxHashMap<(Text, u32), Vec<usize>>,
    /// For each step that a restart has named, the execution that the restart began.
    pub(super) redone: FxHashMap<Text, u32>,
    /// The work to issue for each call under way. Evaluations fill this, also after a load.
    pub(super) works: FxHashMap<usize, Arc<Work>>,
    pub(super) cursors: Cursors,
}

impl ExecutionLog {
    pub(super) fn add(&mut self, entry: LogEntry) {
        self.apply(entry.clone());
        self.stored.recent.push(entry);
    }

    fn apply(&mut self, entry: LogEntry) -> Option<()> {
        match entry {
            LogEntry::Execution(execution) => {
                self.redone.extend(execution.redo.clone().map(|key| (key, execution.number)));
                self.executions.push(execution);
            }
            LogEntry::Start { place, role, step, task, time } => {
                let execution = self.executions.last()?.number;
                // A step's partitions share one generation, whenever each of them first starts.
                let earlier = self.latest(&place).map(|(_, it)| it);
                let earlier = earlier.or_else(|| self.latest_of(&place.0).next());
                let generation = earlier.map_or(execution, |it| it.generation);
                let index = self.calls.len();
                self.latest.entry(place.0.clone()).or_default().insert(place.1, index);
                self.by_place.entry(place).or_default().push(index);
                self.by_step.entry((step.clone(), execution)).or_default().push(index);
                let call = CallRecord { role, step, task, start: time, ..CallRecord::default() };
                self.calls.push(CallRecord { execution, generation, ..call });
            }
            LogEntry::Answer { call, attempt, answer } => {
                self.calls.get_mut(call)?.answer = Some((attempt, answer))
            }
            LogEntry::Killed { call } => self.calls.get_mut(call)?.killed = true,
            LogEntry::Lost { call } => self.calls.get_mut(call)?.lost = true,
            LogEntry::End { call, status, time } => {
                self.calls.get_mut(call)?.end = Some((status, time));
                self.works.remove(&call);
            }
            LogEntry::Forget { key } => drop(self.latest.remove(&key)),
            LogEntry::Verdict(ending) => self.executions.last_mut()?.ending = ending,
            LogEntry::Closed { status, end } => {
                self.executions.last_mut()?.closed = Some((status, end))
            }
        }
        Some(())
    }

    /// The task's last call that has not been forgotten, with its index.
    pub(super) fn latest(&self, place: &TaskKey) -> Option<(usize, &CallRecord)> {
        let index = *self.latest.get(&place.0)?.get(&place.1)?;
        Some((index, &self.calls[index]))
    }

    /// The latest calls of a relation, in no order.
    pub(super) fn latest_of<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a CallRecord> {
        self.latest.get(key).into_iter().flat_map(FxHashMap::values).map(|it| &self.calls[*it])
    }

    /// The indexes of all the task's calls, forgotten or not.
    pub(super) fn calls_at(&self, place: &TaskKey) -> &[usize] {
        self.by_place.get(place).map_or(&[], Vec::as_slice)
    }

    /// This call and the later ones of the same step in the same execution.
    pub(super) fn step_calls_from(
        &self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = &CallRecord> + Clone {
        let CallRecord { step, execution, .. } = &self.calls[first];
        let all = self.by_step.get(&(step.clone(), *execution)).into_iter().flatten();
        all.filter(move |index| **index >= first).map(|index| &self.calls[*index])
    }

    /// The answers of these tasks in the generation `since` or a later one, newest first.
    pub(super) fn answers(
        &self,
        places: &[&TaskKey],
        since: u32,
    ) -> impl Iterator<Item = &(u32, Arc<Answer>)> + use<'_> {
        let mut indexes: Vec<_> = places.iter().flat_map(|place| self.calls_at(place)).collect();
        indexes.sort_unstable();
        let calls = indexes.into_iter().rev().map(|index| &self.calls[*index]);
        calls.filter(move |call| call.generation >= since).filter_map(|call| call.answer.as_ref())
    }

    /// The partitions that the start of a step has last given, in this generation or a later one.
    pub(super) fn partitions(&self, begin: &TaskKey, since: u32) -> Option<&[Params]> {
        self.answers(&[begin], since).find_map(|it| Some(&*it.1.plan.as_ref()?.partitions))
    }

    pub(super) fn rules(&self) -> Rules {
        self.executions.last().map_or(Rules::CURRENT, |it| it.rules)
    }

    pub(super) fn params(&self) -> Arc<Params> {
        self.executions.last().map(|it| it.params.clone()).unwrap_or_default()
    }

    /// Moves the recent entries to parts of their own, if they are large.
    pub fn write(&mut self, writer: &mut BlobWriter) {
        let (mut pages, mut page) = (Vec::new(), Vec::new());
        for entry in &self.stored.recent {
            serde_json::to_writer(&mut page, entry).expect("an entry is always JSON");
            if page.len() > PAGE_BYTES {
                pages.push(std::mem::take(&mut page));
            }
        }
        if !pages.is_empty() || page.len() > HEAD_BYTES {
            pages.extend((!page.is_empty()).then_some(page));
            self.stored.parts.extend(pages.into_iter().map(|page| writer.write(page)));
            self.stored.recent.clear();
        }
    }

    pub fn read(stored: StoredLog, blobs: &mut Blobs) -> Result<Self, String> {
        let mut log = Self::default();
        for part in &stored.parts {
            let page = blobs::take_blob(blobs, *part)?;
            for entry in serde_json::Deserializer::from_slice(&page).into_iter() {
                log.apply(entry.map_err(|error| error.to_string())?);
            }
        }
        stored.recent.iter().for_each(|entry| _ = log.apply(entry.clone()));
        Ok(Self { stored, ..log })
    }
}
