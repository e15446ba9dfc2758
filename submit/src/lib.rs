//! Submits a Rowcall [`Event`] inside an application's own [`sqlx`] transaction.
//!
//! This is all that a program needs if it only submits. Turn on the feature for your database:
//! `postgres`, `mysql` (also for MariaDB) or `sqlite`. The crate `rowcall` exports the same names.

#![deny(missing_docs)]

mod connection;
mod event;
#[doc(hidden)]
#[allow(missing_docs, reason = "only Rowcall's own crates use it")]
pub mod row;

pub use connection::{Connection, SubmitError};
pub use event::Event;
pub use sqlx;
