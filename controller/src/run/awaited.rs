//! What a run means for a task of another event that waits for it, or for one of its steps.

use rowcall_common::event_wait::WaitAnswer;
use rowcall_common::path::Step;
use rowcall_common::text::quoted;
use rowcall_common::{EventStatus, NodeStatus, Params, Text};

use super::node::Bypass;
use super::target::Target;
use super::{NodeId, Run};

impl Run {
    /// `steps` is the path of the step, or empty for the whole event. `params` are those that
    /// the event was found by.
    pub fn answer_wait(&self, steps: &[Step], params: &Params) -> WaitAnswer {
        let (event, status) = (self.identity.eventid.clone(), self.status);
        let waiting = |more: &str| WaitAnswer::Waiting {
            state: format!("the event {} is {status}{more}", quoted(&event)),
            event: Some(event.clone()),
        };
        let never =
            |why: &str| WaitAnswer::Failed(format!("in the event {}, {why}", quoted(&event)));
        if steps.is_empty() && status == EventStatus::Completed {
            return WaitAnswer::Completed { outputs: self.sequencer.outputs(self), event };
        } else if steps.is_empty() {
            return waiting("");
        } else if let Err(cause) = self.plan.check_path(steps) {
            return never(&cause);
        }
        let id = match self.resolve(steps) {
            Ok(target) => target.node,
            Err(cause) if status == EventStatus::Completed => {
                return never(&format!("the step has not run: {cause}"));
            }
            Err(_) => return waiting(", and that step has not started"),
        };
        let (path, node) = (self.path(id), self.node(id));
        match node.and_then(|node| Some((node, node.status?))) {
            Some((node, _)) if node.state.bypass == Some(Bypass::Condition) => never(&format!(
                "the step {path} was skipped by a condition, and so will not complete"
            )),
            Some((_, NodeStatus::Ignored)) => {
                never(&format!("the step {path} has failed, and that was ignored"))
            }
            Some((node, NodeStatus::Completed | NodeStatus::Skipped)) => {
                if let Some(name) = self.amended_since(id, params) {
                    return never(&format!(
                        "the step {path} has run before a restart changed {}",
                        quoted(name)
                    ));
                }
                let outputs =
                    node.outputs().map(|(name, value)| (name.clone(), value.clone())).collect();
                WaitAnswer::Completed { event, outputs }
            }
            Some((_, status)) => waiting(&format!(", and its step {path} is {status}")),
            None if status == EventStatus::Completed => {
                never(&format!("the step {path} has not run"))
            }
            None => waiting(&format!(", and its step {path} has not started")),
        }
    }

    /// One of these parameters that the event has by an amendment which has not reached the step.
    fn amended_since<'a>(&self, id: NodeId, params: &'a Params) -> Option<&'a Text> {
        let seen = self.checked_params(Target::whole(id)).0;
        let (given, amended) = (self.request.params(), self.restarted_params());
        let differs = |(name, value): &(&Text, &Text)| {
            amended.get(name) != given.get(name) && seen.get(name) != Some(*value)
        };
        params.iter().find(differs).map(|it| it.0)
    }
}
