//! Decides what becomes of the rows of loads that a restart makes new work.
//!
//! The restart is refused unless something removes those rows or an operator wants them twice. Loads
//! that an `undo` statement is to remove stay with the run until a task of their step reports that
//! it has. They are kept by step, because a split may have other values when it runs again.

use std::collections::BTreeMap;

use rowcall_common::load::{EarlierLoad, Undo, Undos, Waiver};
use rowcall_common::{EventStatus, Text, path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::blobs::Spilled;
use super::left_rows::{awaiting_key, had_its_turn};
use super::load_notes::{Decision, note, refusal};
use super::loads::Load;
use super::node::Node;
use super::places::{Place, ScopeIndex};
use super::shared_tasks::SharedTasks;
use super::view::WorkAhead;
use super::{NodeId, ParsedCommand, ROOT, Result, Run};
use crate::plan::Plan;

/// The `replaced_in` of a load whose node stays finished, but no longer has it on its own account.
/// No task is given it until a restart runs that node again.
const NOT_REPLACED: u32 = 0;

/// The path without its split values.
pub(super) fn step_of(path: &str) -> Text {
    let keys: Vec<_> = path::parse(path).into_iter().flatten().map(|step| step.key).collect();
    keys.join("/").into()
}

/// Makes one JSON array of two.
fn join_arrays(first: &str, second: &str) -> String {
    format!("{},{}", first.trim_end_matches(']'), second.trim_start_matches('['))
}

impl Run {
    /// The earlier loads of the node's step, as its tasks are given them.
    pub(super) fn earlier_loads_for(&self, id: NodeId) -> Option<Text> {
        let keys = self.keys_of_earlier_loads(id);
        let arrays = keys.iter().map(|key| self.earlier_loads[key].value.clone());
        arrays.reduce(|all, more| join_arrays(&all, &more).into())
    }

    pub(super) fn forget_earlier_loads(&mut self, id: NodeId) {
        for key in self.keys_of_earlier_loads(id) {
            self.earlier_loads.remove(&key);
            self.note_change(ROOT, 0);
        }
    }

    fn take_earlier_loads(&mut self) -> Result<Vec<EarlierLoad>> {
        let mut all = Vec::new();
        for json in std::mem::take(&mut self.earlier_loads).into_values() {
            let loads = serde_json::from_str::<Vec<_>>(&json.value);
            all.extend(loads.map_err(|error| format!("its earlier loads are damaged: {error}"))?);
        }
        Ok(all)
    }

    /// Keeps these loads for their steps' tasks, beside those that are kept already.
    pub(super) fn add_earlier_loads(&mut self, loads: Vec<EarlierLoad>) {
        let mut by_step = BTreeMap::<Text, Vec<EarlierLoad>>::new();
        for load in loads {
            let is_replaced = load.replaced_in != NOT_REPLACED;
            let key = || awaiting_key(&load).unwrap_or_else(|| step_of(&load.path));
            let step = if is_replaced { key() } else { Text::default() };
            by_step.entry(step).or_default().push(load);
        }
        for (step, loads) in by_step {
            let mut json = serde_json::to_string(&loads).expect("loads are always JSON");
            if let Some(kept) = self.earlier_loads.get(&step) {
                json = join_arrays(&json, &kept.value);
            }
            self.earlier_loads.insert(step, Spilled::new(json.into()));
            self.note_change(ROOT, 0);
        }
    }

    /// Keeps those of the loads from before a refresh that their nodes have forgotten. The next
    /// restart decides about them.
    pub fn account_for_refresh(&mut self, before: Vec<Load>, old: &Plan) {
        let (scopes, mut kept) = (self.scope_index(), Vec::new());
        let (next, added) = (self.execution + 1, added_tasks(old, &self.plan));
        let dropped = self.unsaved.dropped_scopes.clone();
        for Load { whole: mut load, .. } in before {
            let place = self.place(&load.path, &scopes);
            if let Some(partial_splits) = self.partial_splits(&place) {
                kept.push(EarlierLoad { replaced_in: next, partial_splits, ..load });
            } else if !self.has_step(&load.path) {
                // If a new step runs the same task, this one may only have been renamed or moved.
                // No definition can undo it, since no task will be of its step.
                let is_moved = load.origin.definition.take().is_some_and(|it| added.contains(&it));
                if is_moved && !load.is_unsettled && load.origin.undo != Undo::Needless {
                    load.origin.undo = Undo::Undeclared;
                    kept.push(EarlierLoad { replaced_in: next, ..load });
                }
            } else if let Place::Started(id) = place {
                let has_values = self.node(id).is_some_and(|node| node.cache.values.is_some());
                if self.spec(id).is_none() || !(has_values || load.values.is_empty()) {
                    self.edit(id).state.written = None;
                    kept.push(EarlierLoad { replaced_in: NOT_REPLACED, ..load });
                }
            } else if dropped.iter().any(|prefix| load.path.starts_with(prefix.as_str())) {
                kept.push(EarlierLoad { replaced_in: NOT_REPLACED, ..load });
            }
        }
        self.add_earlier_loads(kept);
    }

    fn has_step(&self, path: &str) -> bool {
        path::parse(&step_of(path)).is_some_and(|steps| self.plan.check_path(&steps).is_ok())
    }

    /// Whether a load that was to be removed, and whose step has ended well, was passed by unnoticed.
    pub(super) fn is_left(&self, load: &EarlierLoad, scopes: &ScopeIndex) -> bool {
        let was_noticed = || match self.place(&load.path, scopes) {
            Place::Started(id) => self.node(id).is_some_and(had_its_turn),
            _ => false,
        };
        load.replaced_in != NOT_REPLACED && !load.is_unsettled && !was_noticed()
    }

    /// Takes out the kept loads, as those whose steps have yet to run, and the others. `current` are
    /// the loads that the nodes had on their own account.
    fn sort_earlier_loads(
        &mut self,
        scopes: &ScopeIndex,
        current: &[Load],
        write_again: bool,
    ) -> Result<(Vec<EarlierLoad>, Vec<EarlierLoad>)> {
        let (mut due, mut others) = (Vec::new(), Vec::new());
        let mut last_written = FxHashMap::<Text, u32>::default();
        for load in current.iter().map(|it| &it.whole).filter(|it| !it.is_unsettled) {
            let last = last_written.entry(step_of(&load.path)).or_default();
            *last = load.generation.max(*last);
        }
        for mut load in self.take_earlier_loads()? {
            let place = self.place(&load.path, scopes);
            if let Some(Waiver::Given(execution)) = load.waiver {
                let last = last_written.get(&step_of(&load.path));
                load.waiver = last.is_some_and(|it| *it >= execution).then_some(Waiver::Used);
            }
            if load.waiver.is_some() && self.partial_splits(&place).is_none() {
                due.extend(self.take_target_part(&mut load, &place));
                let is_empty = load.splitby.is_some() && load.values.is_empty();
                others.extend((!is_empty && load.waiver.is_some()).then_some(load));
                continue;
            }
            let stays_finished = match place {
                Place::Past => load.replaced_in != self.execution || self.has_step(&load.path),
                Place::Started(id) => self.node(id).is_some_and(Node::ended_well),
                Place::Unstarted(_) | Place::NewBranch(_) => false,
            };
            if stays_finished {
                let is_owed = load.replaced_in != self.execution && self.is_left(&load, scopes);
                if write_again || !is_owed {
                    (load.replaced_in, load.cleared_in) = (NOT_REPLACED, None);
                }
                others.push(load);
                continue;
            }
            let splits = self.partial_splits(&place);
            if load.replaced_in == NOT_REPLACED {
                let own = || match place {
                    Place::Started(id) => self.splits_around(Some(id)),
                    _ => Vec::new(),
                };
                (load.replaced_in, load.partial_splits) =
                    (self.execution, splits.unwrap_or_else(own));
            } else if let Some(splits) = splits {
                load.partial_splits.retain(|name| splits.contains(name));
            }
            due.push(load);
        }
        Ok((due, others))
    }

    /// Takes from a load that was written again the task that the restart's target makes new work.
    /// If that is all of it, the load is left without its waiver.
    fn take_target_part(&self, load: &mut EarlierLoad, place: &Place) -> Option<EarlierLoad> {
        let Place::Started(id) = *place else { return None };
        let (target, _) =
            self.items(id).into_iter().find(|(_, item)| item.generation == self.execution)?;
        let partial_splits = self.splits_around(Some(id));
        let mut part = EarlierLoad { replaced_in: self.execution, partial_splits, ..load.clone() };
        match self.node(id)?.splitkey(target.start) {
            Some(value) => {
                let at = load.values.iter().position(|it| *it == value)?;
                part.rows /= load.values.len() as u64;
                part.values = vec![load.values.remove(at)];
                load.rows -= part.rows;
            }
            None => load.waiver = None,
        }
        Some(part)
    }

    /// Refuses a restart that has just been applied if it would write committed rows again. `before`
    /// are the loads that the run had, `was` is the status that it had, and `undos` is what today's
    /// definitions declare.
    pub fn account_for_restart(
        &mut self,
        (before, was): (Vec<Load>, EventStatus),
        undos: &Undos,
        command: &ParsedCommand,
    ) -> Result {
        let scopes = self.scope_index();
        let (mut due, mut kept) = self.sort_earlier_loads(&scopes, &before, command.write_again)?;
        let shared = SharedTasks::of(before.iter().map(|it| &it.whole).chain(&due).chain(&kept));
        self.end_waivers();
        // A preview applies a refresh without storing it, and so finds the refresh's loads twice.
        let identity = |it: &EarlierLoad| (it.path.clone(), it.generation, it.is_unsettled);
        let refreshed: FxHashSet<_> =
            due.iter().filter(|it| it.replaced_in == self.execution).map(identity).collect();
        let ahead = self.sequencer.work_ahead(self);
        let mut foreseen = Vec::new();
        for load in before.into_iter().filter(|it| !refreshed.contains(&identity(&it.whole))) {
            let is_ahead = |it: &WorkAhead| it.path == load.whole.path && it.left.is_none();
            match self.replaced_part(&load, &scopes) {
                Some(part) => due.push(EarlierLoad { replaced_in: self.execution, ..part }),
                None if ahead.iter().flatten().any(is_ahead) => foreseen.push(load.whole),
                None => {}
            }
        }

        let mut decided = BTreeMap::<(Decision, Text), (u64, EarlierLoad)>::new();
        let mut changed = None;
        let all = due.into_iter().map(|it| (it, true));
        for (mut load, is_due) in all.chain(foreseen.into_iter().map(|it| (it, false))) {
            if let Some(today) = load.origin.definition.as_ref().and_then(|it| undos.get(it)) {
                load.origin.undo = today.undo_for(&load.origin);
            }
            let other_value = match &ahead {
                Some(ahead) => self.await_job_step(&mut load, ahead),
                None => self.await_ancestor(&mut load, &scopes, undos, &command.params),
            };
            if load.waiver.is_some() && load.origin.undo != Undo::Statement {
                kept.push(EarlierLoad { replaced_in: NOT_REPLACED, cleared_in: None, ..load });
                continue;
            }
            load.may_be_gone = command.write_again || load.waiver.is_some();
            load.waiver = None;
            let decision = match &load.origin.undo {
                Undo::Needless => continue,
                Undo::Statement => Decision::HandOn,
                Undo::Step(step) if load.cleared_in.is_some() => Decision::UndoneBy(step.clone()),
                _ if command.write_again => Decision::WriteAgain,
                _ if load.is_unsettled => Decision::HandOn,
                _ => Decision::Refuse,
            };
            if decision == Decision::Refuse {
                changed = changed.or(other_value);
            }
            if !load.is_unsettled {
                let key = (decision.clone(), step_of(&load.path));
                let (rows, first) = decided.entry(key).or_insert_with(|| (0, load.clone()));
                *rows += load.rows;
                if first.path != load.path {
                    first.path = step_of(&load.path);
                }
            }
            match decision {
                Decision::HandOn if is_due && load.origin.undo == Undo::Statement => {
                    let other_steps = shared.others(&load, ahead.is_none().then_some(&*self.plan));
                    kept.push(EarlierLoad { other_steps, ..load });
                }
                Decision::HandOn | Decision::UndoneBy(_) if is_due => kept.push(load),
                Decision::WriteAgain if is_due && !load.is_unsettled => {
                    let waiver = Some(Waiver::Given(self.execution));
                    kept.push(EarlierLoad { replaced_in: NOT_REPLACED, waiver, ..load });
                }
                Decision::WriteAgain if !is_due => self.waive(&load.path, &scopes),
                _ => {}
            }
        }
        let refused = decided.iter().filter(|((decision, _), _)| *decision == Decision::Refuse);
        let can_go_on = command.target.is_some() && was != EventStatus::Completed;
        if let Some(refusal) = refusal(refused.map(|(_, it)| it).collect(), changed, can_go_on) {
            return Err(refusal);
        }
        if !command.write_again && self.has_loads {
            self.check_going_on(&command.params, undos)?;
        }
        self.load_notes = decided.into_iter().map(note).collect();
        self.add_earlier_loads(kept);
        if ahead.is_some() {
            self.declare_anew(undos);
        }
        Ok(())
    }

    /// A job makes a step new work only when it reaches it, and needs today's declarations then.
    fn declare_anew(&mut self, undos: &Undos) {
        for id in self.node_ids() {
            if self.node(id).is_some_and(|node| node.state.written.is_some()) {
                for origin in self.edit(id).state.written.iter_mut().flat_map(|it| it.origins_mut())
                {
                    if let Some(today) = origin.definition.as_ref().and_then(|it| undos.get(it)) {
                        origin.undo = today.undo_for(origin);
                    }
                }
            }
        }
    }

    /// `--write-again` holds for the restart that it was given to.
    fn end_waivers(&mut self) {
        for id in self.node_ids() {
            let written = self.node(id).and_then(|node| node.state.written.as_ref());
            if written.is_some_and(|written| written.is_waived) {
                self.edit(id).state.written.iter_mut().for_each(|it| it.is_waived = false);
            }
        }
    }

    fn waive(&mut self, path: &str, scopes: &ScopeIndex) {
        if let Place::Started(id) = self.place(path, scopes) {
            self.edit(id).state.written.get_or_insert_default().is_waived = true;
        }
    }

    /// The part of a load that the restart has made new work, which its node then forgets.
    fn replaced_part(&mut self, load: &Load, scopes: &ScopeIndex) -> Option<EarlierLoad> {
        let place = self.place(&load.whole.path, scopes);
        let Place::Started(id) = place else {
            let partial_splits = self.partial_splits(&place)?;
            return Some(EarlierLoad { partial_splits, ..load.whole.clone() });
        };
        // Of a node that stays started, only the restart's target can be new work.
        let (target, _) =
            self.items(id).into_iter().find(|(_, item)| item.generation == self.execution)?;
        let part = load.part(target.start)?;
        self.edit(id).state.written.iter_mut().for_each(|written| written.remove(target.start));
        Some(EarlierLoad { partial_splits: self.splits_around(Some(id)), ..part })
    }
}

/// The definitions of the tasks that steps of the new plan run, which the old plan does not have.
fn added_tasks(old: &Plan, new: &Plan) -> FxHashSet<Text> {
    let steps = |plan: &Plan| -> FxHashSet<(Text, Text, Text)> {
        let all = plan.maps.iter().flat_map(|map| map.relations.iter().map(move |it| (map, it)));
        all.map(|(map, it)| (map.id.clone(), it.key.clone(), plan.name_of(it).into())).collect()
    };
    steps(new).difference(&steps(old)).map(|(.., name)| format!("tasks.{name}").into()).collect()
}
