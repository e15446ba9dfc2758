//! Work in the users' own databases, and the commit records that make it take effect exactly once.
//!
//! Callers take a [`Session`] from a [`DataSource`], and never learn what kind of database it is.
//! `session/` holds the logic that all kinds share. Whatever differs lies behind the trait in
//! `backend.rs`, which `postgres/`, `mysql/` and `sqlite/` implement. A new kind is one more such
//! folder, named in the list in `dispatch.rs`.

mod backend;
mod dispatch;
mod error;
mod fence;
mod for_each;
mod mysql;
mod new_table;
mod notices;
mod outputs;
mod postgres;
mod query;
mod reach;
mod script;
mod session;
mod sources;
mod special;
mod sqlite;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod update;
mod zone;

pub use error::{Error, Rejection, Result};
pub use fence::{CommitKey, CommitRecord, CommitState, Fence};
pub use for_each::Preparation;
pub use new_table::NewTable;
pub use notices::with_notices;
pub use outputs::OutputCheck;
pub use query::{Key, KeyRange, Page, Query};
pub use reach::Reach;
pub use rowcall_connection::Classify;
pub use script::{Assignment, Expression, ExpressionKind, Operation, Script, ScriptError};
pub use session::{
    ChangedTables, Claim, DataSource, Fencing, RowGroup, Session, Skipped, SkippedRow, Unchanged,
};
pub use sources::{SourceError, Sources};
pub use syntax::DEFAULT;
pub use table::{Choices, Column, Insert, Sequence, Table, WriteMode};
pub use zone::Timezone;
