//! A running controller, together with its relay to the broker.

use rowcall_client::{Client, Result, RoleHandle};
use rowcall_common::Text;

use super::broker;
use crate::ProjectError;

/// A controller that runs in this process. Dropping it shuts it down in the background.
#[must_use = "dropping a controller shuts it down"]
pub struct Controller {
    pub(crate) role: RoleHandle,
    relay: RoleHandle,
}

impl Controller {
    pub(crate) async fn start(client: &Client, name: Text) -> Result<Self> {
        let (relay, relaying) = broker::relay(client).await?.unzip();
        let role = client.start_controller(name, relaying);
        Ok(Self { role, relay: relay.unwrap_or_default() })
    }

    /// Waits until the controller has stopped by itself, which it does only if it cannot register
    /// in the database, or its broker refuses it. It outlasts outages. It is safe to cancel.
    pub async fn failed(&mut self) -> ProjectError {
        tokio::select! {
            Err(error) = self.role.ended() => error.into(),
            Err(error) = self.relay.ended() => error.into(),
            else => std::future::pending().await,
        }
    }

    /// Finishes the current transaction and releases the lease, so that another controller can
    /// lead at once. Events in progress go on under the next controller.
    pub async fn shutdown(mut self) -> Result<(), ProjectError> {
        Ok(self.role.finish().await.and(self.relay.finish().await)?)
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.role.wind_down.cancel();
        self.relay.wind_down.cancel();
    }
}
