//! What a job instance has done, as entries that are only ever added.

use std::sync::Arc;

use rowcall_common::job::{Answer, BatchStatus};
use rowcall_common::task::Work;
use rowcall_common::{Params, Text, Timestamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::cursors::Cursors;
use crate::plan::job::Rules;
use crate::run::kept::{self, BlobWriter, Blobs};

/// Entries stay in the event's head until they are this large together.
const HEAD_BYTES: usize = 4096;
const PAGE_BYTES: usize = 256 * 1024;

/// A relation's key, and a partition's index or 0.
pub(super) type Place = (Text, u32);

/// What a task is to its job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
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
pub(super) enum Entry {
    /// With the step, if any, from which all is new work.
    Execution {
        number: u32,
        params: Arc<Params>,
        start: Timestamp,
        redo: Option<Text>,
        #[serde(default)]
        rules: Rules,
    },
    Start {
        place: Place,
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
    /// The call was cut off before it could say how its work went.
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
    Verdict {
        exit_status: Option<Text>,
        restart_at: Option<Text>,
        /// The walk's floor, which one that begins at `restart_at` would not come by.
        floor: u32,
    },
    /// How the execution stood when the next began.
    Closed {
        status: BatchStatus,
        end: Option<Timestamp>,
    },
}

/// The stored form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::run) struct Log {
    parts: Vec<u32>,
    recent: Vec<Entry>,
}

#[derive(Debug)]
pub(super) struct Execution {
    pub number: u32,
    pub params: Arc<Params>,
    pub rules: Rules,
    pub start: Timestamp,
    pub exit_status: Option<Text>,
    pub restart_at: Option<Text>,
    pub floor: u32,
    pub closed: Option<(BatchStatus, Option<Timestamp>)>,
}

/// One task in one execution, over all its attempts.
#[derive(Debug)]
pub(super) struct Called {
    pub role: Role,
    pub step: Text,
    pub task: Text,
    pub execution: u32,
    /// The execution in which it was new work. Its checkpoint goes by that.
    pub generation: u32,
    pub start: Timestamp,
    /// The latest, with its attempt.
    pub answer: Option<(u32, Arc<Answer>)>,
    pub killed: bool,
    pub lost: bool,
    pub end: Option<(BatchStatus, Timestamp)>,
}

#[derive(Debug, Default)]
pub(in crate::run) struct Journal {
    pub log: Log,
    pub(super) executions: Vec<Execution>,
    pub(super) calls: Vec<Called>,
    /// By relation and then by partition: the last call that has not been forgotten.
    latest: FxHashMap<Text, FxHashMap<u32, usize>>,
    /// All calls at each place, in their order.
    by_place: FxHashMap<Place, Vec<usize>>,
    /// All calls of each step in each execution, in their order.
    by_step: FxHashMap<(Text, u32), Vec<usize>>,
    /// For each step that a restart has named, the execution that this began.
    pub(super) redone: FxHashMap<Text, u32>,
    /// What is issued for each call under way. The walk fills it, also after a load.
    pub(super) works: FxHashMap<usize, Arc<Work>>,
    pub(super) cursors: Cursors,
}

impl Journal {
    pub(super) fn add(&mut self, entry: Entry) {
        self.apply(entry.clone());
        self.log.recent.push(entry);
    }

    fn apply(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Execution { number, params, start, redo, rules } => {
                let (exit_status, restart_at, floor, closed) = Default::default();
                self.executions.push(Execution {
                    number,
                    params,
                    rules,
                    start,
                    exit_status,
                    restart_at,
                    floor,
                    closed,
                });
                self.redone.extend(redo.map(|key| (key, number)));
            }
            Entry::Start { place, role, step, task, time } => {
                let execution = self.executions.last()?.number;
                // A step's partitions are of one generation, whenever each first starts.
                let earlier = self
                    .latest(&place)
                    .map(|(_, it)| it)
                    .or_else(|| self.latest_of(&place.0).next());
                let generation = earlier.map_or(execution, |it| it.generation);
                let index = self.calls.len();
                self.latest.entry(place.0.clone()).or_default().insert(place.1, index);
                self.by_place.entry(place).or_default().push(index);
                self.by_step.entry((step.clone(), execution)).or_default().push(index);
                let (start, answer, killed, lost, end) = (time, None, false, false, None);
                self.calls.push(Called {
                    role,
                    step,
                    task,
                    execution,
                    generation,
                    start,
                    answer,
                    killed,
                    lost,
                    end,
                });
            }
            Entry::Answer { call, attempt, answer } => {
                self.calls.get_mut(call)?.answer = Some((attempt, answer))
            }
            Entry::Killed { call } => self.calls.get_mut(call)?.killed = true,
            Entry::Lost { call } => self.calls.get_mut(call)?.lost = true,
            Entry::End { call, status, time } => {
                self.calls.get_mut(call)?.end = Some((status, time));
                self.works.remove(&call);
            }
            Entry::Forget { key } => drop(self.latest.remove(&key)),
            Entry::Verdict { exit_status, restart_at, floor } => {
                let execution = self.executions.last_mut()?;
                (execution.exit_status, execution.restart_at) = (exit_status, restart_at);
                execution.floor = floor;
            }
            Entry::Closed { status, end } => {
                self.executions.last_mut()?.closed = Some((status, end))
            }
        }
        Some(())
    }

    /// The last call at a place that has not been forgotten, with its index.
    pub(super) fn latest(&self, place: &Place) -> Option<(usize, &Called)> {
        let index = *self.latest.get(&place.0)?.get(&place.1)?;
        Some((index, &self.calls[index]))
    }

    /// The latest calls of a relation, in no order.
    pub(super) fn latest_of<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Called> {
        self.latest.get(key).into_iter().flat_map(FxHashMap::values).map(|it| &self.calls[*it])
    }

    /// The indexes of all calls at a place, forgotten or not.
    pub(super) fn calls_at(&self, place: &Place) -> &[usize] {
        self.by_place.get(place).map_or(&[], Vec::as_slice)
    }

    /// This call and the later ones of the same step in the same execution.
    pub(super) fn step_calls_from(
        &self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = &Called> + Clone {
        let Called { step, execution, .. } = &self.calls[first];
        let all = self.by_step.get(&(step.clone(), *execution)).into_iter().flatten();
        all.filter(move |index| **index >= first).map(|index| &self.calls[*index])
    }

    /// The answers that were given at these places, newest first, back to a generation.
    pub(super) fn answers<'a>(
        &'a self,
        places: &'a [&Place],
        since: u32,
    ) -> impl Iterator<Item = &'a (u32, Arc<Answer>)> {
        let mut indexes: Vec<_> = places.iter().flat_map(|place| self.calls_at(place)).collect();
        indexes.sort_unstable();
        let calls = indexes.into_iter().rev().map(|index| &self.calls[*index]);
        calls.filter(move |call| call.generation >= since).filter_map(|call| call.answer.as_ref())
    }

    /// The rules of the latest execution.
    pub(super) fn rules(&self) -> Rules {
        self.executions.last().map_or(Rules::CURRENT, |it| it.rules)
    }

    pub(super) fn params(&self) -> Arc<Params> {
        self.executions.last().map(|it| it.params.clone()).unwrap_or_default()
    }

    /// Moves the recent entries to parts of their own, if they are large.
    pub fn write(&mut self, writer: &mut BlobWriter) {
        let (mut pages, mut page) = (Vec::new(), Vec::new());
        for entry in &self.log.recent {
            serde_json::to_writer(&mut page, entry).expect("an entry is always JSON");
            if page.len() > PAGE_BYTES {
                pages.push(std::mem::take(&mut page));
            }
        }
        if !pages.is_empty() || page.len() > HEAD_BYTES {
            pages.extend((!page.is_empty()).then_some(page));
            self.log.parts.extend(pages.into_iter().map(|page| writer.write(page)));
            self.log.recent.clear();
        }
    }

    pub fn read(log: Log, blobs: &mut Blobs) -> Result<Self, String> {
        let mut journal = Self::default();
        for part in &log.parts {
            let page = kept::take_blob(blobs, *part)?;
            for entry in serde_json::Deserializer::from_slice(&page).into_iter() {
                journal.apply(entry.map_err(|error| error.to_string())?);
            }
        }
        log.recent.iter().for_each(|entry| _ = journal.apply(entry.clone()));
        Ok(Self { log, ..journal })
    }
}
