//! Connects the servers to the broker, if the settings name one.

use std::sync::Arc;

use rowcall_client::{Client, Result, RoleHandle};
use rowcall_config::Settings;
use rowcall_store::{RelayState, Transport};

/// The transport for a task server's calls through the broker.
#[cfg(feature = "broker")]
pub fn transport(settings: &Settings) -> Result<Option<Arc<dyn Transport>>> {
    let broker = rowcall_broker::Broker::of(settings)?;
    Ok(broker.map(|broker| Arc::new(rowcall_broker::Client::new(broker)) as _))
}

/// A controller's relay, and what the two share.
#[cfg(feature = "broker")]
pub async fn relay(client: &Client) -> Result<Option<(RoleHandle, RelayState)>> {
    let Some(broker) = rowcall_broker::Broker::of(&client.settings)? else { return Ok(None) };
    let relaying = RelayState::default();
    let relay =
        rowcall_broker::Relay::new(broker, client.database.clone(), relaying.clone()).await?;
    Ok(Some((RoleHandle::start(|shutdown, _| relay.run(shutdown)), relaying)))
}

#[cfg(not(feature = "broker"))]
pub fn transport(settings: &Settings) -> Result<Option<Arc<dyn Transport>>> {
    if settings.broker.url().is_some() || settings.broker.outcomes.is_some() {
        let cause = "the settings have a [broker], and this program was built without; turn on rowcall's feature `broker`";
        return Err(rowcall_client::Error::Refused(cause.to_owned()));
    }
    Ok(None)
}

#[cfg(not(feature = "broker"))]
pub async fn relay(client: &Client) -> Result<Option<(RoleHandle, RelayState)>> {
    transport(&client.settings).map(|_| None)
}
