//! The chunk loop. A [`StepPlan`] assembles a [`Step`] for each try, which fills chunks, writes
//! them, and commits each with its [`Checkpoint`].

mod checkpoint;
mod confirm;
mod fill;
mod hooks;
mod plan;
mod policy;
mod run;
pub mod testing;
mod zone;

pub use checkpoint::{Checkpoint, CheckpointStore, CommitRecordStore, is_refused_ahead};
pub use fill::Boundary;
pub(crate) use fill::{Chunk, Pipeline};
pub use hooks::{Hooks, NoHooks, Supervisor};
pub use plan::{PartFactory, Resources, StepParts, StepPlan};
pub use policy::{FaultPolicy, Incident, RETRY_LIMIT, Verdict};
pub use run::Step;
pub(crate) use zone::StepZone;
