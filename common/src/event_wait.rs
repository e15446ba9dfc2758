//! A task's wait for another event. The task server asks through the queue, and the leader answers,
//! since only a controller can read the state of events.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::task::AttemptRef;
use crate::text::quoted;
use crate::{Params, Text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventWait {
    /// Differs for each attempt at each task.
    pub key: Text,
    /// The attempt that waits.
    pub attempt: AttemptRef,
    pub awaited: AwaitedEvent,
}

/// The latest event of a map that has these parameters, or one step of that event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitedEvent {
    pub map: Text,
    pub step: Option<Text>,
    pub params: Params,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WaitAnswer {
    /// `event` is the one that is waited for, once there is one. `state` says how it stands.
    Waiting {
        event: Option<Text>,
        state: String,
    },
    Completed {
        event: Text,
        outputs: Params,
    },
    /// It can never complete, for this reason.
    Failed(String),
}

impl fmt::Display for AwaitedEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(step) = &self.step {
            write!(f, "the step {step} of ")?;
        }
        write!(f, "an event of the map {}", quoted(&self.map))?;
        if self.params.is_empty() { Ok(()) } else { write!(f, " with {}", self.params) }
    }
}
