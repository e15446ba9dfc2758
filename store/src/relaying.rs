//! What a controller and its relay to the broker know of each other.

use std::time::{Duration, Instant};

use rowcall_common::Text;
use tokio::sync::watch;

/// Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Relaying {
    /// The controller's id, while it leads.
    leader: watch::Sender<Option<Text>>,
    /// When the latest of the relay's own messages was sent that came back, since it connected.
    proven: watch::Sender<Option<Instant>>,
}

impl Relaying {
    /// Only the leader relays.
    pub fn set_leader(&self, id: Option<&Text>) {
        self.leader.send_if_modified(|known| std::mem::replace(known, id.cloned()).as_ref() != id);
    }

    pub fn leads(&self) -> bool {
        self.leader.borrow().is_some()
    }

    /// Gives the controller's id.
    pub async fn until_it_leads(&self) -> Text {
        let mut leader = self.leader.subscribe();
        leader.wait_for(Option::is_some).await.ok().and_then(|id| id.clone()).unwrap_or_default()
    }

    pub async fn until_it_follows(&self) {
        let _ = self.leader.subscribe().wait_for(Option::is_none).await;
    }

    pub fn set_proven(&self, sent: Option<Instant>) {
        self.proven.send_replace(sent);
    }

    /// Whether a call that was made this long ago would have been heard.
    pub fn hears_within(&self, delay: Duration) -> bool {
        self.proven.borrow().is_some_and(|sent| sent.elapsed() < delay)
    }
}
