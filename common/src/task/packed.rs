//! The stored form of an `AttemptSpec`. Postcard has no optional fields, but an enum can gain a variant at its
//! end, so the count of commits is stored with the mode and rows of the first format still open.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Serialize, Deserialize)]
pub(super) struct AttemptSpec {
    item: u32,
    attempt: u32,
    generation: u32,
    splitkey: Option<Text>,
    mode: Mode,
    fatal: bool,
    began: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize)]
enum Mode {
    Run,
    Resume,
    Settle,
    AfterCommits(super::Mode, u64),
}

impl From<super::AttemptSpec> for AttemptSpec {
    fn from(spec: super::AttemptSpec) -> Self {
        let super::AttemptSpec { item, attempt, generation, splitkey, mode, fatal, began, commits } =
            spec;
        let mode = match (mode, commits) {
            (super::Mode::Run, 0) => Mode::Run,
            (super::Mode::Resume, 0) => Mode::Resume,
            (super::Mode::Settle, 0) => Mode::Settle,
            _ => Mode::AfterCommits(mode, commits),
        };
        Self { item, attempt, generation, splitkey, mode, fatal, began }
    }
}

impl From<AttemptSpec> for super::AttemptSpec {
    fn from(
        AttemptSpec { item, attempt, generation, splitkey, mode, fatal, began }: AttemptSpec,
    ) -> Self {
        let (mode, commits) = match mode {
            Mode::Run => (super::Mode::Run, 0),
            Mode::Resume => (super::Mode::Resume, 0),
            Mode::Settle => (super::Mode::Settle, 0),
            Mode::AfterCommits(mode, commits) => (mode, commits),
        };
        Self { item, attempt, generation, splitkey, mode, fatal, began, commits }
    }
}
