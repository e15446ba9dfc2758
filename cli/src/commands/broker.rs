//! What the roles do differently if the settings have a broker.

use std::sync::Arc;

use anyhow::Result;
use rowcall_client::{Client, RoleHandle};
use rowcall_config::Settings;
use rowcall_store::{Relaying, Transport};

/// The way for a task server's calls, if that is not the database.
#[cfg(feature = "broker")]
pub fn transport(settings: &Settings) -> Result<Option<Arc<dyn Transport>>> {
    let broker = rowcall_broker::Broker::of(settings)?;
    Ok(broker.map(|broker| Arc::new(rowcall_broker::Client::new(broker)) as _))
}

/// A controller's relay, and what the two share.
#[cfg(feature = "broker")]
pub async fn relay(client: &Client) -> Result<Option<(RoleHandle, Relaying)>> {
    let Some(broker) = rowcall_broker::Broker::of(&client.settings)? else { return Ok(None) };
    let relaying = Relaying::default();
    let relay =
        rowcall_broker::Relay::new(broker, client.database.clone(), relaying.clone()).await?;
    Ok(Some((RoleHandle::start(|shutdown, _| relay.run(shutdown)), relaying)))
}

#[cfg(not(feature = "broker"))]
pub fn transport(settings: &Settings) -> Result<Option<Arc<dyn Transport>>> {
    anyhow::ensure!(
        settings.broker.url().is_none() && settings.broker.outcomes.is_none(),
        "the settings have a [broker], and this program was built without; turn on rowcall's feature `broker`"
    );
    Ok(None)
}

#[cfg(not(feature = "broker"))]
pub async fn relay(client: &Client) -> Result<Option<(RoleHandle, Relaying)>> {
    transport(&client.settings).map(|_| None)
}
