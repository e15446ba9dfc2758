//! Rowcall's web console, REST API and metrics.
//!
//! The pages in `assets/` are scripts that draw what the API answers, so a program can see and do
//! all that a person can. `router.rs` shows which checks a request passes, and in which order.

mod api;
mod app;
mod extract;
mod guard;
mod login;
mod metrics;
mod pages;
mod pool;
mod response;
mod router;
mod server;

pub use app::Service;
pub use server::{BindError, Console, DEFAULT_ADDRESS};
