//! Which work of a graph a restart continues, and which it runs anew.

use rowcall_common::operator::Verb;
use rowcall_common::{NodeStatus, Params, Timestamp};

use crate::run::node::{Item, Phase};
use crate::run::restart::{OnceGuard, once_refusal};
use crate::run::sequencer::Restart;
use crate::run::target::Target;
use crate::run::{NodeId, Result, Run};

impl Run {
    pub(super) fn restart_graph(&mut self, restart: Restart<'_>) -> Result {
        let guard = self.guard_for(restart.target);
        if let Some(target) = restart.target {
            self.redo_from(target, guard)?;
        }
        self.redo_failure_steps(guard)?;
        self.reopen(guard, |run, id| run.revive(id, guard))?;
        self.upgrade_rules();
        self.amend_unfinished(restart.amendments)?;
        self.check_with_of_open_nodes()?;
        if restart.target.is_none() {
            for id in self.node_ids() {
                self.check_still_applies(id, &Params::new())?;
                self.check_split_outputs(id).map_err(|it| format!("{}: {it}", self.path(id)))?;
            }
        }
        Ok(())
    }

    /// Lets the nodes that start from now on follow today's rules. That is safe because a restart
    /// is saved at once, so no write-ahead log from before it is ever replayed.
    fn upgrade_rules(&mut self) {
        if !self.plan.has_v1_rules() || std::mem::replace(&mut self.upgraded, true) {
            return;
        }
        for id in self.node_ids() {
            let relation = self.relation(id);
            let has_rules = relation.splitby.is_some() || relation.runif.is_some();
            if has_rules && self.node(id).is_some_and(|node| node.status.is_some()) {
                self.edit(id).state.first_rules = true;
            }
        }
    }

    /// Lets an unfinished node go on.
    fn revive(&mut self, id: NodeId, guard: OnceGuard) -> Result {
        let Some(node) = self.node(id).filter(|node| node.status.is_some() && !node.ended_well())
        else {
            return Ok(());
        };
        if node.is_faulty() {
            self.start_over(id);
            return Ok(());
        }
        let once = self.spec(id).map(|spec| spec.once);
        for (range, item) in node.select(None) {
            let item = match once {
                Some(true) if item.effect && guard == OnceGuard::Hold => {
                    Item { phase: Phase::Held, ..item }
                }
                Some(true) if item.effect => {
                    // Name the task, since a restart of the node would rerun its finished tasks
                    // too.
                    let task = self.target_path(Target { node: id, item: Some(range.start) });
                    return Err(once_refusal(&task, Verb::Restart));
                }
                Some(_) => Item { effect: item.effect, ..item.afresh() },
                None if item.phase == Phase::Ready => item,
                None => Item { phase: Phase::Issued, ..item },
            };
            self.edit(id).state.items.insert(range, item);
        }
        let node = self.edit(id);
        node.failed = node.state.ignored;
        node.message.take_if(|_| node.failed == 0 && guard != OnceGuard::Hold);
        self.set_status(id, Some(NodeStatus::Running), Timestamp::default());
        Ok(())
    }

    /// Makes the target, and all that comes after it, new work.
    fn redo_from(&mut self, target: Target, guard: OnceGuard) -> Result {
        let named = if self.spec(target.node).is_some() { OnceGuard::Lift } else { guard };
        match target.item {
            Some(item) => self.redo_item(target.node, item)?,
            None => self.redo(target.node, named)?,
        }
        let mut id = target.node;
        loop {
            let after = self.map(id.scope).reach(&[id.position], |relation| &relation.children);
            for (position, _) in (0..).zip(after).filter(|(_, is_after)| *is_after) {
                self.redo(NodeId { position, ..id }, guard)?;
            }
            let Some(parent) = self.scope(id.scope).parent else { return Ok(()) };
            self.reopen_scope(id.scope);
            self.reopen_item(parent.node, parent.item, Phase::Issued);
            id = parent.node;
        }
    }

    fn redo_item(&mut self, id: NodeId, item: u32) -> Result {
        let target = Target { node: id, item: Some(item) };
        let inside =
            self.within(Some(target)).into_iter().skip(1).filter_map(|it| self.node(it.node));
        if let Some(path) = inside.filter_map(|node| node.state.once_effect.as_ref()).next() {
            return Err(once_refusal(path, Verb::Restart));
        }
        self.drop_branches(target);
        self.reopen_item(id, item, Phase::Ready);
        Ok(())
    }

    fn reopen_item(&mut self, id: NodeId, at: u32, phase: Phase) {
        self.keep_output_names(id);
        let generation = self.execution;
        let node = self.edit(id);
        let is_finished = node.state.items.get(&at).is_none();
        if node.state.ignored_items.contains(&at) || (node.done == 0 && is_finished) {
            node.state.ignored_items.remove(at..at + 1);
            node.state.ignored = node.state.ignored.saturating_sub(1);
        } else if is_finished {
            node.done -= 1;
        }
        node.state.skipped_items.remove(at..at + 1);
        node.state.omissions.iter_mut().for_each(|it| it.forget(at));
        node.forget_outputs(at);
        (node.state.bypass, node.state.given_outputs) = (None, None);
        let attempt = node.state.next_attempt;
        node.set(at, Item { phase, attempt, generation, ..Item::default() });
        self.set_status(id, Some(NodeStatus::Running), Timestamp::default());
    }
}
