//! Stores a run as parts of `bt_runs`, and loads it.
//!
//! Each scope has pages of nodes, and a part for each large value. The root scope's first page is
//! the head, which also holds the event's own state and its latest attempts. Nodes are stored under
//! their keys, never by position.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowcall_common::task::{AttemptRange, run_key};
use rowcall_common::{EventStatus, NodeStatus, Params, Text, Timestamp, limits};
use rowcall_store::{LiveStatus, RunPart, RunSummary, StoredFormat, Tick};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::amendments::Amendment;
use super::attempt_log::AttemptLog;
use super::blobs::{BlobWriter, Blobs, Spilled};
use super::job::{ExecutionLog, StoredLog};
use super::node::{Node, NodeCache, NodeState};
use super::scope::{Page, Parent, Progress, Scope};
use super::split::SplitValues;
use super::unique::Uniqueness;
use super::{AlertKind, Halt, HeldLocks, Identity, NodeId, ROOT, Request, Result, Run, is_default};
use crate::plan::{Body, Plan};

const PAGE_NODES: usize = 32;

/// What the next save has to write.
#[derive(Debug, Default)]
pub(super) struct Unsaved {
    /// Scopes with changed pages. A change anywhere changes the head too.
    scopes: Vec<u32>,
    /// Scopes that have completed, and leave memory once they are written.
    closed: Vec<Scope>,
    pub dropped_scopes: Vec<String>,
    pub withdrawals: Vec<AttemptRange>,
    pub signals: bool,
    /// Another event may have this one's values of `unique_by`.
    pub frees_key: bool,
    pub alerts: Vec<(AlertKind, Text)>,
}

/// The head's `state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Head<'a> {
    format: u32,
    plan: Text,
    salt: u64,
    #[serde(skip_serializing_if = "is_default")]
    request: Cow<'a, Request>,
    /// Only format 1 has these, which are for the whole event.
    #[serde(skip_serializing)]
    amendments: Spilled<Params>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    amended: Cow<'a, [Spilled<Amendment>]>,
    #[serde(skip_serializing_if = "is_default")]
    queued: bool,
    #[serde(skip_serializing_if = "is_default")]
    lost_history: bool,
    #[serde(skip_serializing_if = "is_default")]
    upgraded: bool,
    /// How many more pages of nodes the run needs. A deleted one would read as unstarted nodes.
    #[serde(skip_serializing_if = "is_default")]
    open_pages: usize,
    #[serde(skip_serializing_if = "is_default")]
    halt: Option<Halt>,
    #[serde(skip_serializing_if = "is_default")]
    uniqueness: Uniqueness,
    /// A purge, a new leader and `rowcall status` look for this key.
    #[serde(skip_serializing_if = "is_default")]
    held_locks: Vec<HeldLocks>,
    #[serde(skip_serializing_if = "is_default")]
    sources: Cow<'a, BTreeSet<Text>>,
    #[serde(skip_serializing_if = "is_default")]
    has_loads: bool,
    #[serde(skip_serializing_if = "is_default")]
    earlier_loads: Cow<'a, BTreeMap<Text, Spilled<Text>>>,
    #[serde(skip_serializing_if = "is_default")]
    parts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pages: u32,
    #[serde(skip_serializing_if = "is_default")]
    progress: Progress,
    #[serde(skip_serializing_if = "is_default")]
    job: Option<Cow<'a, StoredLog>>,
}

/// The `state` of any other page of nodes.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum PageState {
    /// The first page of the branch `item` of the relation `key` in `scope`.
    Branch {
        scope: u32,
        key: Text,
        item: u32,
        progress: Progress,
    },
    More {
        scope: u32,
        page: usize,
    },
}

/// Key, name, status, total, done, failed, start, end and message, at the positions where the SQL
/// view reads them, and then the rest. Times count from the event's start.
#[derive(Serialize, Deserialize)]
pub(super) struct NodeRecord<S, I>(
    pub S,
    S,
    pub Option<NodeStatus>,
    pub u32,
    u32,
    u32,
    pub i64,
    pub Option<i64>,
    Option<S>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")] Option<I>,
);

fn to_json(value: &impl Serialize) -> Option<String> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::default());
    // Copying from a reused buffer gives a string that never regrows and has no spare capacity.
    BUFFER.with_borrow_mut(|buffer| {
        buffer.clear();
        serde_json::to_writer(&mut *buffer, value).expect("state is always JSON");
        String::from_utf8(buffer.clone()).ok()
    })
}

fn from_json<T: DeserializeOwned>(json: Option<&str>) -> Result<T> {
    serde_json::from_str(json.unwrap_or("null")).map_err(|error| error.to_string())
}

impl Run {
    pub(super) fn note_change(&mut self, scope: u32, position: u32) {
        let pages = &mut self.scopes.get_mut(&scope).expect("only scopes in memory change").pages;
        let page = position as usize / PAGE_NODES;
        if pages.len() <= page {
            pages.resize(page + 1, Page::default());
        }
        if !std::mem::replace(&mut pages[page].changed, true) {
            self.unsaved.scopes.push(scope);
        }
    }

    pub(super) fn close_scope(&mut self, id: u32) {
        self.rewrite_scope(id);
        self.unsaved.closed.extend(self.scopes.remove(&id));
    }

    /// Marks all pages of a scope as changed, after a change of their `keep` or of node positions.
    pub(super) fn rewrite_scope(&mut self, id: u32) {
        let scope = self.scope(id);
        let pages = scope.pages.len().max(scope.nodes.len().div_ceil(PAGE_NODES));
        (0..pages).for_each(|page| self.note_change(id, (page * PAGE_NODES) as u32));
    }

    /// Rewrites a completed scope that goes on, with its large values, whose parts were released.
    pub(super) fn reopen_scope(&mut self, id: u32) {
        self.rewrite_scope(id);
        for node in self.scope_mut(id).nodes.iter_mut().flatten() {
            node.state.outputs.iter_mut().for_each(|outputs| outputs.parts.clear());
            node.state.split.iter_mut().for_each(|split| split.part = None);
        }
    }

    pub fn changed_pages(&self) -> usize {
        self.unsaved.scopes.len()
    }

    /// Whether the save can be put off, since it has no end, failure or signal that someone awaits.
    pub fn can_wait(&self) -> bool {
        let Unsaved { dropped_scopes, withdrawals, signals, alerts, .. } = &self.unsaved;
        (self.status, &self.message, *signals) == (EventStatus::Running, &None, false)
            && dropped_scopes.len() + withdrawals.len() + alerts.len() == 0
    }

    pub fn save(&mut self, tick: &mut Tick) {
        if self.unsaved.scopes.is_empty() {
            return;
        }
        let id = self.identity.id;
        tick.dropped_scopes
            .extend(self.unsaved.dropped_scopes.drain(..).map(|prefix| (id, prefix)));
        if std::mem::take(&mut self.unsaved.frees_key) {
            let key = run_key(id, self.identity.salt).into();
            tick.uniques.freed.push((self.identity.eventid.clone(), Some(key)));
        }
        tick.withdrawals.append(&mut self.unsaved.withdrawals);
        if std::mem::take(&mut self.unsaved.signals) {
            tick.signals.push((id, self.signals()));
        }
        let mut writer = PartWriter {
            identity: &self.identity,
            plan: &self.plan,
            blobs: BlobWriter { last_part: &mut self.last_part, written: Vec::new() },
            tick,
        };
        for mut scope in self.unsaved.closed.drain(..) {
            writer.write_scope(&mut scope, None);
        }
        for id in self.unsaved.scopes.drain(..).filter(|id| *id != ROOT) {
            if let Some(scope) = self.scopes.get_mut(&id) {
                writer.write_scope(scope, Some(LiveStatus::Needed));
            }
        }
        for (number, attempts) in self.attempt_log.take_pages() {
            writer.tick.parts.push(RunPart { number, attempts: Some(attempts), ..writer.blank() });
        }
        self.request.params.write(Params::bytes, &mut writer.blobs);
        self.amendments.iter_mut().for_each(|it| it.write(Amendment::bytes, &mut writer.blobs));
        self.earlier_loads.values_mut().for_each(|it| it.write(|it| it.len(), &mut writer.blobs));
        self.execution_log.iter_mut().for_each(|log| log.write(&mut writer.blobs));
        let root = self.scopes.get_mut(&ROOT).expect("the root scope stays");
        root.pages[0].changed = true;
        let head = writer.tick.parts.len();
        writer.write_scope(root, Some(LiveStatus::Needed));
        self.complete_head(&mut tick.parts[head]);
    }

    fn complete_head(&self, head: &mut RunPart) {
        let mut message = self.message.clone();
        let outputs = self.end.map(|_| self.sequencer.outputs(self).to_json()).map(|json| {
            if json.len() <= limits::PARAMS_BYTES {
                return json;
            }
            message.get_or_insert_with(|| "the event's outputs are too large for this row".into());
            Params::new().to_json()
        });
        head.live = LiveStatus::of_head(self.status);
        let (nodemapid, status, execution) =
            (self.plan.root().id.clone(), self.status, self.execution);
        head.summary =
            Some(RunSummary { nodemapid, status, execution, end: self.end, message, outputs });
        head.attempts = self.attempt_log.latest();
        // The rest of the root's progress follows from the fact that the event has ended.
        let progress = &self.scope(ROOT).progress;
        let progress = if self.end.is_some() { progress.lasting() } else { progress.clone() };
        let pages = self.scopes.values().flat_map(|scope| &scope.pages);
        head.state = to_json(&Head {
            format: StoredFormat::RUN.version,
            plan: self.plan.id.clone(),
            salt: self.identity.salt,
            request: Cow::Borrowed(&self.request),
            amendments: Spilled::default(),
            amended: Cow::Borrowed(&self.amendments),
            queued: !self.admitted,
            lost_history: self.lost_history,
            upgraded: self.upgraded,
            open_pages: pages.filter(|page| page.part.is_some_and(|part| part != ROOT)).count(),
            halt: self.halt,
            uniqueness: self.uniqueness,
            held_locks: self.listed_locks(),
            sources: Cow::Borrowed(&self.sources),
            has_loads: self.has_loads,
            earlier_loads: Cow::Borrowed(&self.earlier_loads),
            parts: self.last_part,
            pages: self.attempt_log.pages,
            progress,
            job: self.execution_log.as_ref().map(|log| Cow::Borrowed(&log.stored)),
        });
    }
}

struct PartWriter<'a> {
    identity: &'a Identity,
    plan: &'a Plan,
    blobs: BlobWriter<'a>,
    tick: &'a mut Tick,
}

impl PartWriter<'_> {
    fn blank(&self) -> RunPart {
        let Identity { id, eventid, start, .. } = self.identity;
        RunPart { run: *id, eventid: eventid.clone(), start: *start, ..RunPart::default() }
    }

    /// Writes the changed pages in order, then the new large values.
    fn write_scope(&mut self, scope: &mut Scope, live: Option<LiveStatus>) {
        if live.is_none() {
            let values = scope.all_nodes().flat_map(|node| {
                let outputs =
                    node.state.outputs.iter().flat_map(|outputs| outputs.parts.iter().copied());
                outputs.chain(node.state.split.as_ref().and_then(|it| it.part))
            });
            self.tick.released.extend(values.map(|part| (self.identity.id, i64::from(part))));
        }
        for index in 0..scope.pages.len() {
            if !std::mem::take(&mut scope.pages[index].changed) {
                continue;
            }
            let stored = scope.pages[index].part.is_some();
            let number = *scope.pages[index].part.get_or_insert_with(|| match index {
                0 => scope.id,
                _ => self.blobs.next_part(),
            });
            let state = match (index, scope.parent) {
                (0, None) => None,
                (0, Some(Parent { node, item })) => {
                    let (key, progress) = (scope.key.clone(), scope.progress.clone());
                    to_json(&PageState::Branch { scope: node.scope, key, item, progress })
                }
                _ => to_json(&PageState::More { scope: scope.id, page: index }),
            };
            let nodes = self.page_json(scope, index);
            let (number, scope) = (number.into(), Some(scope.path.clone()));
            let part = RunPart { number, stored, scope, live, state, nodes, ..self.blank() };
            self.tick.parts.push(part);
        }
        for (number, data) in std::mem::take(&mut self.blobs.written) {
            let (number, scope, data) = (number.into(), Some(scope.path.clone()), Some(data));
            self.tick.parts.push(RunPart { number, scope, live, data, ..self.blank() });
        }
    }

    fn page_json(&mut self, scope: &mut Scope, page: usize) -> Option<String> {
        let relations = &self.plan.maps[scope.map as usize].relations;
        let origin = self.identity.start.0;
        let plain = NodeState::default();
        let mut records = Vec::new();
        for (relation, node) in
            relations.iter().zip(&mut scope.nodes).skip(page * PAGE_NODES).take(PAGE_NODES)
        {
            let Some(node) = node else { continue };
            node.state.outputs.iter_mut().for_each(|outputs| outputs.write(&mut self.blobs));
            node.state.split.iter_mut().for_each(|it| it.write(|it| it.len(), &mut self.blobs));
            let Node { status, total, done, failed, start, end, ref message, ref state, .. } =
                **node;
            records.push(NodeRecord(
                relation.key.as_str(),
                self.plan.name_of(relation),
                status,
                total,
                done,
                failed,
                if status.is_some() { start.0 - origin } else { 0 },
                end.map(|end| end.0 - origin),
                message.as_deref(),
                (*state != plain).then_some(state),
            ));
        }
        to_json(&records)
    }
}

/// A run's head, read far enough to tell what else it needs.
pub(crate) struct StoredHead {
    part: RunPart,
    head: Head<'static>,
}

impl StoredHead {
    pub fn read(part: RunPart) -> Result<Self> {
        Ok(Self { head: from_json(part.state.as_deref())?, part })
    }

    pub fn salt(&self) -> u64 {
        self.head.salt
    }

    pub fn into_held_locks(self) -> Vec<HeldLocks> {
        self.head.held_locks
    }

    /// A rejected event has no plan.
    pub fn planid(&self) -> Option<&Text> {
        (!self.head.plan.is_empty()).then_some(&self.head.plan)
    }

    /// Whether a run has had any parts beside this head and its pages of attempts.
    pub fn has_more_parts(head: &RunPart) -> bool {
        from_json::<Head>(head.state.as_deref()).is_ok_and(|head| head.parts > 0)
    }

    /// Rebuilds the run from its head and `parts`: all that are needed, and any completed scopes.
    pub fn into_run(self, plan: Option<Arc<Plan>>, mut parts: Vec<RunPart>) -> Result<Run> {
        let Self { mut part, head } = self;
        let is_open_page =
            |it: &&RunPart| it.nodes.is_some() && it.live == Some(LiveStatus::Needed);
        if parts.iter().filter(is_open_page).count() < head.open_pages {
            return Err("one of its parts is missing".to_owned());
        }
        let summary = part.summary.take().ok_or("its head has no status")?;
        let plan = plan.unwrap_or_else(|| Arc::new(Plan::empty(summary.nodemapid)));
        let (id, eventid, start) = (part.run, part.eventid.clone(), part.start);
        let identity = Identity { id, eventid, salt: head.salt, start };
        let own_locks = head.held_locks.into_iter().find(|it| it.target.is_empty());
        let mut run = Run {
            status: summary.status,
            execution: summary.execution,
            admitted: !head.queued,
            lost_history: head.lost_history,
            upgraded: head.upgraded,
            halt: head.halt,
            uniqueness: head.uniqueness,
            own_locks: own_locks.map(|it| it.names).unwrap_or_default(),
            end: summary.end,
            message: summary.message,
            amendments: head.amended.into_owned(),
            sources: head.sources.into_owned(),
            has_loads: head.has_loads,
            earlier_loads: head.earlier_loads.into_owned(),
            attempt_log: AttemptLog::read(head.pages, part.attempts.take()),
            last_part: head.parts,
            ..Run::without_scopes(identity, plan, head.request.into_owned())
        };
        let mut blobs: Blobs =
            parts.iter_mut().filter_map(|it| Some((it.number as u32, it.data.take()?))).collect();
        run.request.params.read(&mut blobs)?;
        run.amendments.iter_mut().try_for_each(|amendment| amendment.read(&mut blobs))?;
        run.earlier_loads.values_mut().try_for_each(|loads| loads.read(&mut blobs))?;
        let mut for_all = head.amendments;
        for_all.read(&mut blobs)?;
        if !for_all.value.is_empty() {
            run.amendments.push(Spilled::new(Amendment::of_whole_event(for_all.value)));
        }
        let log = head.job.map(|log| ExecutionLog::read(log.into_owned(), &mut blobs));
        run.execution_log = log.transpose()?.map(Box::new);
        if run.execution_log.is_some() != run.plan.root().job.is_some() {
            return Err("only one of its state and its plan is a job's".to_owned());
        }
        let mut root = Scope::root(run.plan.root());
        root.progress = Progress { ended: run.end.is_some(), ..head.progress };
        run.scopes.insert(root);
        run.read_page(ROOT, 0, &part, &mut blobs)?;
        // A scope's number is above its parent's and below those of its further pages.
        parts.sort_unstable_by_key(|part| part.number);
        for part in parts.iter().filter(|part| part.nodes.is_some() && part.number != 0) {
            let (scope, page) = match from_json(part.state.as_deref())? {
                PageState::More { scope, page } => (scope, page),
                PageState::Branch { scope, key, item, progress } => {
                    run.read_branch(part, scope, key, item, progress);
                    (part.number as u32, 0)
                }
            };
            run.read_page(scope, page, part, &mut blobs)?;
        }
        run.rebuild();
        Ok(run)
    }
}

impl Run {
    /// A completed branch is left out if new definitions have no place for it.
    fn read_branch(
        &mut self,
        part: &RunPart,
        outer: u32,
        key: Text,
        item: u32,
        progress: Progress,
    ) {
        let Some(position) = self.scopes.get(&outer).and_then(|_| self.map(outer).position(&key))
        else {
            return;
        };
        let node = NodeId { scope: outer, position };
        let Body::Map(map) = self.relation(node).body else { return };
        let (id, path) = (part.number as u32, part.scope.clone().unwrap_or_default());
        let scope =
            Scope::new(id, path, (map, &self.plan.maps[map as usize]), Some(Parent { node, item }));
        self.scopes.insert(Scope { key, progress, ..scope });
    }

    fn read_page(&mut self, scope: u32, page: usize, part: &RunPart, blobs: &mut Blobs) -> Result {
        let Some(scope) = self.scopes.get_mut(&scope) else { return Ok(()) };
        scope.pages.resize(scope.pages.len().max(page + 1), Page::default());
        scope.pages[page].part = Some(part.number as u32);
        let time = |offset| Timestamp(self.identity.start.0 + offset);
        for record in from_json::<Vec<NodeRecord<Text, NodeState>>>(part.nodes.as_deref())? {
            let NodeRecord(key, _, status, total, done, failed, start, end, message, state) =
                record;
            let Some(position) = self.plan.maps[scope.map as usize].position(&key) else {
                continue;
            };
            let mut state = state.unwrap_or_default();
            let mut cache = NodeCache::default();
            state.outputs.iter_mut().try_for_each(|outputs| outputs.read(blobs))?;
            if let Some(split) = &mut state.split {
                split.read(blobs)?;
                cache.values = Some(Box::new(SplitValues::read(&split.value)?));
            }
            let (start, end) = (time(start), end.map(time));
            let node = Node { status, total, done, failed, start, end, message, state, cache };
            scope.nodes[position as usize] = Some(Box::new(node));
        }
        Ok(())
    }
}
