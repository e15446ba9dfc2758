//! A controller and a task server that run on the caller's tokio runtime. Applications start them
//! through a [`Project`](crate::Project), and the commands that serve use the same code.

pub(crate) mod broker;
mod controller;
pub(crate) mod task_server;

pub use controller::Controller;
pub use task_server::TaskServer;
