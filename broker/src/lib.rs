//! Rowcall through ActiveMQ. The broker only relays: the database still grants every claim.
//!
//! A task server's `client` publishes its calls. The leading controller's `relay` makes them on the
//! database and publishes the answers. `events` turns messages into events, `outcomes` publishes
//! how events ended, and `stomp` is the protocol.

mod address;
mod client;
mod events;
mod multipart;
mod outcomes;
mod relay;
mod stomp;

pub use address::Broker;
pub use client::Client;
pub use relay::Relay;

fn broker_error(message: impl Into<String>) -> rowcall_store::Error {
    rowcall_store::Error::Broker(message.into())
}
