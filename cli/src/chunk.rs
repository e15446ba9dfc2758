//! Your own parts of a chunk step: a [`Reader`], a [`Processor`], a [`Writer`] or a commit
//! [`Policy`], each added to the [`Registry`](crate::Registry) under a name.
//!
//! [`testing`] checks that a part goes on correctly from any checkpoint.

pub use rowcall_chunk::{
    Batch, Cause, Fault, Kind, Policy, Position, Processor, Reader, Record, Result, Value, Writer,
    testing,
};
