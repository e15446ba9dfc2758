//! Work in the users' own databases, and the marks that make it take effect exactly once.

pub mod chunk;
pub(crate) mod failure;
mod holders;
mod marks;
mod notices;
mod outputs;
mod pool;
mod postgres;
mod purges;
mod script;
mod statements;
mod tokens;
mod usage;
mod work;

pub use holders::Presence;
pub use marks::{Fence, Fencing, Mark, MarkKey, MarkState};
pub use notices::with_notices;
pub use pool::{Session, Source};
pub use purges::Purge;
pub use script::{Script, ScriptError};
pub use work::WorkError;
