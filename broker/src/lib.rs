//! Rowcall through ActiveMQ. The broker only relays: the database still grants every claim.
//!
//! A task server's `client` publishes its calls, and the leading controller's `relay` makes them
//! at the database and publishes the answers. Beside it, `events` turns messages into rows, and
//! `outcomes` does the reverse. `stomp` is the protocol.

mod address;
mod client;
mod events;
mod outcomes;
mod parcel;
mod relay;
mod stomp;

pub use address::Broker;
pub use client::Client;
pub use relay::Relay;

fn fault(message: impl Into<String>) -> rowcall_store::Error {
    rowcall_store::Error::Broker(message.into())
}
