//! As much of STOMP 1.2 as a client needs.

mod connection;
mod decoder;
mod frame;

pub(crate) use connection::{Connection, OpenError, Sender};
pub(crate) use frame::{Frame, FrameKind, encode};
