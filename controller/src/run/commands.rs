//! Operators' commands. A command that is refused changes nothing.

use rowcall_common::operator::{Command, Verb};
use rowcall_common::path::{self, Step};
use rowcall_common::task::AttemptRef;
use rowcall_common::text::{self, did_you_mean, quoted};
use rowcall_common::{EventStatus, NodeStatus, Params, Timestamp};

use super::node::{Bypass, Doubt, Ending, Item, Node, Phase};
use super::sequencer::Restart;
use super::target::Target;
use super::{Halt, NodeId, ROOT, Result, Run, Selection};
use crate::columns;
use crate::plan::Body;

/// The outputs of a `SKIP` are stored with their step, and so rewritten with its neighbours.
const GIVEN_OUTPUT_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub(crate) struct ParsedCommand {
    pub verb: Verb,
    pub target: Option<Vec<Step>>,
    pub params: Params,
    pub write_again: bool,
    pub release: bool,
    /// Who gave the command and why, as in "by ann: wrong date".
    origin: String,
}

impl ParsedCommand {
    pub fn parse(command: &Command) -> Result<Self> {
        let verb = Verb::parse(&command.command).ok_or_else(|| {
            let hint = did_you_mean(&command.command, Verb::ALL.iter().map(|verb| verb.as_str()));
            format!("there is no command {}{hint}", quoted(&command.command))
        })?;
        let malformed =
            || format!("{} is no path, such as load or load[7]/post", quoted(&command.target));
        let target = match command.target.trim() {
            "" => None,
            text => Some(path::parse(text).ok_or_else(malformed)?),
        };
        let params = columns::params(&command.params)?;
        Self::check_target(verb, target.is_some())?;
        if !params.is_empty() && !matches!(verb, Verb::Retry | Verb::Restart | Verb::Skip) {
            return Err(format!("{verb} takes no params; only RETRY, RESTART and SKIP do"));
        }
        let Command { write_again, release, .. } = *command;
        if release && verb != Verb::Abandon {
            return Err(format!("{verb} takes no releasekey; only ABANDON does"));
        }
        if write_again && verb != Verb::Restart {
            return Err(format!("{verb} takes no writeagain; only RESTART does"));
        }
        let issuer =
            Some(command.issuer.trim()).filter(|it| !it.is_empty()).unwrap_or("an operator");
        let origin = match command.reason.trim() {
            "" => format!("by {issuer}"),
            reason => format!("by {issuer}: {reason}"),
        };
        Ok(Self { verb, target, params, write_again, release, origin })
    }

    /// Refuses a verb that needs a target and has none, or that takes none and has one.
    pub fn check_target(verb: Verb, has_target: bool) -> Result {
        match verb {
            Verb::Kill | Verb::Skip if !has_target => Err(format!("{verb} needs a target")),
            Verb::Kill | Verb::Skip | Verb::Retry | Verb::Restart => Ok(()),
            _ if has_target => Err(format!("{verb} is for a whole event; leave out the target")),
            _ => Ok(()),
        }
    }

    pub fn plain(verb: Verb) -> Self {
        Self {
            verb,
            target: None,
            params: Params::new(),
            write_again: false,
            release: false,
            origin: String::new(),
        }
    }

    /// The paths of the completed scopes that must be loaded before the command is applied.
    pub fn scopes(&self) -> Vec<String> {
        let steps = self.target.as_deref().filter(|_| self.verb == Verb::Restart);
        steps.map(super::target::scope_paths).unwrap_or_default()
    }

    /// Refuses the command if it does not apply to an event with this status.
    pub fn check_status(&self, status: EventStatus) -> Result {
        use EventStatus::{Completed, Failed, Rejected, Running, Stopped, Suspended};
        let fitting: &[EventStatus] = match self.verb {
            Verb::Suspend => &[Running],
            Verb::Resume => &[Suspended],
            Verb::Stop | Verb::Kill | Verb::Retry => &[Running, Suspended],
            Verb::Skip => &[Running, Suspended, Failed, Stopped],
            Verb::Restart if self.target.is_some() => &[Failed, Stopped, Completed],
            Verb::Restart => &[Failed, Stopped, Rejected],
            Verb::Refresh => &[Failed, Stopped],
            Verb::Abandon => &[Completed, Failed, Stopped, Rejected],
        };
        if fitting.contains(&status) {
            return Ok(());
        }
        let advice = match (self.verb, status) {
            (Verb::Retry, Failed | Stopped) => "; RESTART goes on with it",
            (Verb::Restart, Completed) => "; give a target to run again from there",
            (Verb::Restart, Rejected) => "; leave out the target",
            (Verb::Restart | Verb::Abandon, Running | Suspended) => "; STOP it first",
            (Verb::Refresh, Completed) => "; for today's definitions, submit a new event",
            (Verb::Refresh, Rejected) => "; RESTART reads today's definitions by itself",
            _ => "",
        };
        let fitting: Vec<_> = fitting.iter().map(|status| status.as_str()).collect();
        let (verb, fitting) = (self.verb, fitting.join(" or "));
        Err(format!("the event is {status}, and {verb} is for one that is {fitting}{advice}"))
    }
}

impl Run {
    /// Applies any command but `REFRESH`. `running` is sorted, and lists what servers have claimed.
    ///
    /// A refused `RESTART` leaves the run half changed, so apply it only to a run loaded for it.
    pub fn apply(
        &mut self,
        command: &ParsedCommand,
        running: &[AttemptRef],
        now: Timestamp,
    ) -> Result {
        let unstarted =
            !self.has_begun() && self.execution == 1 && self.status == EventStatus::Running;
        let is_stopping = self.halt == Some(Halt::Stop) && self.end.is_none();
        let can_amend = command.params.is_empty() || self.sequencer.allows_amendments();
        let goes_on = command.target.is_none() && can_amend;
        match command.verb {
            Verb::Abandon if unstarted || is_stopping || self.awaits_decision() => {
                return self.abandon_unfinished(running, now);
            }
            Verb::Abandon if command.release && self.status == EventStatus::Abandoned => {}
            Verb::Resume | Verb::Restart if goes_on && self.awaits_decision() => {
                return self.go_on_after_loss(&command.params);
            }
            _ => command.check_status(self.status)?,
        }
        let target = command.target.as_deref().map(|steps| self.resolve(steps)).transpose()?;
        match (command.verb, target) {
            (Verb::Suspend, _) => self.suspend(),
            (Verb::Resume, _) => self.resume(),
            (Verb::Stop, _) => self.stop(command)?,
            (Verb::Kill, Some(target)) => self.kill(target, running)?,
            (Verb::Skip, Some(target)) => self.skip(target, running, command, now)?,
            (Verb::Retry, _) => self.retry(target, &command.params, now)?,
            (Verb::Restart, _) => {
                self.restart(Restart { target, amendments: &command.params, now })?
            }
            (Verb::Abandon, _) => self.finish(EventStatus::Abandoned, self.end.unwrap_or(now)),
            (Verb::Kill | Verb::Skip | Verb::Refresh, _) => {
                unreachable!("the caller has seen to these")
            }
        }
        self.note_change(ROOT, 0);
        Ok(())
    }

    pub(super) fn suspend(&mut self) {
        self.status = EventStatus::Suspended;
        for id in self.node_ids() {
            self.recall(id, None, Some(Ending::Pause));
        }
    }

    pub(super) fn resume(&mut self) {
        self.status = EventStatus::Running;
        for (id, range, item) in self.tasks_within(None, |item| item.ending == Some(Ending::Pause))
        {
            self.edit(id).state.items.insert(range, Item { ending: None, ..item });
            self.unsaved.signals = true;
        }
        self.rebuild();
    }

    fn stop(&mut self, command: &ParsedCommand) -> Result {
        if self.halt == Some(Halt::Stop) {
            let ways =
                "KILL or SKIP ends a finally node, and ABANDON closes the event without them";
            return Err(format!("the event is stopping already; {ways}"));
        }
        let earlier =
            self.message.as_ref().map(|message| format!(", after {message}")).unwrap_or_default();
        self.message = Some(text::message(&format!("stopped {}{earlier}", command.origin)));
        self.resume();
        self.halt_all(Halt::Stop);
        for id in self.node_ids() {
            if !self.is_finally(id) {
                self.recall(id, None, Some(Ending::Stop));
            }
        }
        Ok(())
    }

    fn tasks_within(&self, target: Option<Target>, keep: impl Fn(&Item) -> bool) -> Vec<Selection> {
        let mut all = Vec::new();
        for Target { node: id, item } in self.within(target) {
            let node = self.node(id).filter(|_| self.spec(id).is_some());
            let items = node.map(|node| node.select(item)).unwrap_or_default().into_iter();
            all.extend(items.filter(|it| keep(&it.1)).map(|(range, item)| (id, range, item)));
        }
        all
    }

    fn running_within(&self, target: Target, running: &[AttemptRef]) -> Vec<(Target, Item)> {
        let mut all = Vec::new();
        for (id, range, item) in self.tasks_within(Some(target), |item| item.phase == Phase::Issued)
        {
            let span = self.span(id, range, item.attempt);
            let first =
                running.partition_point(|it| (it.node, it.item) < (span.node, span.items.start));
            let is_near = |it: &&AttemptRef| it.node == span.node && it.item < span.items.end;
            let found = running[first..].iter().take_while(is_near).filter(|it| span.contains(it));
            all.extend(found.map(|it| (Target { node: id, item: Some(it.item) }, item)));
        }
        all
    }

    fn kill(&mut self, target: Target, running: &[AttemptRef]) -> Result {
        let mut tasks = self.running_within(target, running);
        if tasks.is_empty() {
            return Err(format!("no task is running at {}", self.target_path(target)));
        }
        tasks.retain(|(_, item)| !item.settling && item.ending <= Some(Ending::Pause));
        if tasks.is_empty() {
            return Err(format!("{} is being ended already", self.target_path(target)));
        }
        for (task, _) in tasks {
            self.recall(task.node, task.item, Some(Ending::Kill));
        }
        Ok(())
    }

    fn retry(&mut self, target: Option<Target>, params: &Params, now: Timestamp) -> Result {
        let delayed_too = target.is_some();
        let wanted = |item: &Item| {
            item.phase == Phase::Held || (delayed_too && matches!(item.phase, Phase::Delayed(_)))
        };
        let mut tasks = self.tasks_within(target, wanted);
        let is_held = |node: &Node| node.is_faulty() && node.status == Some(NodeStatus::Held);
        let mut faulty: Vec<_> = self.within(target).into_iter().map(|it| it.node).collect();
        let may_run = |id: NodeId| !self.is_halted(id) && self.node(id).is_some_and(Node::is_open);
        faulty.retain(|id| may_run(*id) && self.node(*id).is_some_and(is_held));
        tasks.retain(|(id, ..)| may_run(*id));
        if tasks.is_empty() && faulty.is_empty() {
            return Err(match target {
                _ if self.halt.is_some() => {
                    "the event is ending; RESTART it when it has ended".to_owned()
                }
                Some(target) => format!("no task has failed at {}", self.target_path(target)),
                None => "no task is held".to_owned(),
            });
        }
        for (id, range, item) in &tasks {
            let named = target.is_some_and(|target| target.node == *id);
            if item.effect && !named && self.is_once(*id) {
                let task = self.target_path(Target { node: *id, item: Some(range.start) });
                return Err(super::restart::once_refusal(&task, Verb::Retry));
            }
        }
        if !params.is_empty() {
            self.check_key_stays(params)?;
            let mut nodes: Vec<_> = tasks.iter().map(|(id, ..)| *id).collect();
            nodes.dedup();
            nodes.into_iter().try_for_each(|id| self.check_still_applies(id, params))?;
            self.check_rows_stay_alike(&tasks, params)?;
        }
        self.amend_tasks(params, tasks.iter().map(|(id, range, _)| (*id, range.clone())), &faulty)?;
        for (id, range, item) in tasks {
            let is_held = item.phase == Phase::Held;
            let item = if is_held { item.afresh() } else { Item { phase: Phase::Ready, ..item } };
            self.edit(id).state.items.insert(range, item);
        }
        for id in faulty {
            self.start_over(id).start = now;
        }
        self.rebuild();
        Ok(())
    }

    fn skip(
        &mut self,
        target: Target,
        running: &[AttemptRef],
        command: &ParsedCommand,
        now: Timestamp,
    ) -> Result {
        let path = self.target_path(target);
        let node = self.node(target.node);
        let ended = |node: &Node| match target.item {
            Some(_) => node.ended_well() || node.select(target.item).is_empty(),
            None => node.ended_well() && !self.sequencer.has_tasks_to_come(self, target.node),
        };
        // A restart reruns finally nodes and refuses a `once` node, so that one can still be
        // skipped.
        let would_refuse = |node: &Node| {
            self.end.is_some() && self.is_finally(target.node) && node.state.once_effect.is_some()
        };
        if node.is_some_and(|node| ended(node) && !would_refuse(node)) {
            return Err(format!("{path} has ended well already"));
        }
        self.sequencer.check_skip(self, target)?;
        let running = self.running_within(target, running);
        if let Some((task, _)) = running.iter().find(|(_, item)| !item.settling) {
            return Err(format!("{} is running; KILL it first, or wait", self.target_path(*task)));
        }
        let tasks = self.tasks_within(Some(target), |_| true);
        let is_bypassed =
            node.is_some_and(|node| node.state.bypass == Some(self.operator_bypass()));
        let awaits_settling =
            |(.., item): &Selection| item.doubt == Some(Doubt::Skipped) && item.ending.is_none();
        if (is_bypassed && !tasks.iter().any(awaits_settling))
            || (!tasks.is_empty()
                && tasks.iter().all(|(.., item)| item.ending == Some(Ending::Skip)))
        {
            return Err(format!("{path} is being skipped already"));
        }
        // An operator who skips a split with a held task means that task, not those yet to run.
        let has_work = |node: &Node| match node.status {
            Some(NodeStatus::Held) => node.ready().next().is_some(),
            status => status == Some(NodeStatus::Running),
        };
        if let Some(node) = node.filter(|node| target.item.is_none() && has_work(node))
            && let Some((held, _)) =
                node.select(None).iter().find(|(_, item)| item.phase == Phase::Held)
            && node.cache.values.is_some()
        {
            let held = self.target_path(Target { item: Some(held.start), ..target });
            return Err(format!("{path} still has work to do; name the held task, such as {held}"));
        }
        let outputs = &command.params;
        let is_split = self.relation(target.node).splitby.is_some();
        let item = target.item.filter(|_| is_split);
        if !outputs.is_empty() {
            self.check_given_outputs(Target { item, ..target }, &path, outputs)?;
            if let Some(item) = item {
                self.add_outputs(target.node, item, outputs.clone())?;
            }
        }
        self.bypass(target, &format!("skipped {}", command.origin), now);
        if item.is_none() && !outputs.is_empty() {
            self.edit(target.node).state.given_outputs = Some(Box::new(outputs.clone()));
        }
        Ok(())
    }

    /// Whether a `SKIP` may give these outputs to a whole step, or to one item of a split.
    fn check_given_outputs(&self, target: Target, path: &str, outputs: &Params) -> Result {
        let is_whole_split = target.item.is_none() && self.relation(target.node).splitby.is_some();
        if !self.sequencer.allows_amendments() {
            Err("a step of job XML cannot be given outputs".to_owned())
        } else if target.item.is_some() && self.spec(target.node).is_none() {
            Err(format!("{path} is a branch; give the outputs to a step inside it"))
        } else if let Some(node) = self.node(target.node).filter(|it| is_whole_split && it.done > 0)
        {
            let first = node.select(None).first().map_or(0, |it| it.0.start);
            Err(format!(
                "some of {path} has completed, and its outputs would be lost; give outputs to \
                 each unfinished task, such as {}",
                self.target_path(Target { item: Some(first), ..target })
            ))
        } else if outputs.bytes() > GIVEN_OUTPUT_BYTES {
            Err(format!("the outputs of a SKIP may have {GIVEN_OUTPUT_BYTES} bytes at most"))
        } else {
            Ok(())
        }
    }

    /// A skip that is given after an event's end is meant for its next execution.
    fn operator_bypass(&self) -> Bypass {
        Bypass::Operator(self.execution + u32::from(self.end.is_some()))
    }

    /// Counts all unfinished work in the target as done. Sub-maps that have started still run their
    /// finally nodes, unless those are what has failed.
    fn bypass(&mut self, target: Target, message: &str, now: Timestamp) {
        let id = target.node;
        for scope in self.branches(target) {
            for position in 0..self.map(scope).relations.len() as u32 {
                let inner = NodeId { scope, position };
                let status = self.node(inner).and_then(|node| node.status);
                let spared =
                    self.is_finally(inner) && matches!(status, None | Some(NodeStatus::Running));
                if !spared
                    && self.relation(inner).body != Body::Barrier
                    && !status.is_some_and(NodeStatus::ended_well)
                {
                    self.bypass(Target::whole(inner), message, now);
                }
            }
        }
        if self.node(id).is_none_or(|node| node.status.is_none()) {
            self.start_over(id).start = now;
        }
        // The node's review then gives it its final status.
        self.set_status(id, Some(NodeStatus::Running), now);
        let (is_task, bypass) = (self.spec(id).is_some(), self.operator_bypass());
        let node = self.edit(id);
        if target.item.is_none() || node.total == 1 {
            node.state.bypass = Some(bypass);
            node.message = Some(text::message(message));
        }
        for (range, item) in node.select(target.item) {
            let is_issued = item.phase == Phase::Issued;
            match item.doubt {
                Some(Doubt::Interrupted | Doubt::Failing) if item.settling || !is_issued => {
                    let phase = if is_issued { Phase::Issued } else { Phase::Ready };
                    let item = Item { phase, doubt: Some(Doubt::Skipped), ..item };
                    self.edit(id).state.items.insert(range, item);
                }
                _ if is_issued && is_task => self.withdraw((id, range, item), Some(Ending::Skip)),
                doubt if is_task || item.phase == Phase::Ready => {
                    // A second skip does not wait for the commit record, which may stay unreadable.
                    if doubt.is_some() {
                        self.note_effect(id);
                    }
                    self.edit(id).finish_as_skipped(range);
                }
                _ => {}
            }
        }
        self.list_for_review(id);
    }
}
