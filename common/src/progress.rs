//! How far a chunk task has come.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::task::AttemptRef;

/// What has committed, over all attempts. Each record read is written, filtered or skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub written: u64,
    pub filtered: u64,
    pub skipped: u64,
    pub commits: u64,
}

impl Counts {
    pub fn named(&self) -> [(&'static str, u64); 5] {
        let Self { read, written, filtered, skipped, commits } = *self;
        [
            ("read", read),
            ("written", written),
            ("filtered", filtered),
            ("skipped", skipped),
            ("commits", commits),
        ]
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.named().map(|(name, count)| format!("{name} {count}")).join(", "))
    }
}

/// One attempt's progress. Reading and writing may overlap, so their times can add up to more than
/// has elapsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub counts: Counts,
    /// From 0 to 1, if the reader can tell.
    pub share_done: Option<f64>,
    /// The records read and the share done when this attempt began.
    pub began_at: Option<(u64, f64)>,
    pub elapsed: Duration,
    pub reading: Duration,
    pub processing: Duration,
    pub writing: Duration,
}

impl Progress {
    /// Notes the checkpoint from which the attempt goes on.
    pub fn resume(&mut self, counts: Counts, share_done: Option<f64>) {
        (self.counts, self.share_done) = (counts, share_done);
        self.began_at.get_or_insert((counts.read, share_done.unwrap_or(0.0)));
    }

    /// Records read per second.
    pub fn rate(&self) -> f64 {
        let read = self.counts.read.saturating_sub(self.began_at.unwrap_or_default().0);
        read as f64 / self.elapsed.as_secs_f64().max(1e-6)
    }

    pub fn time_left(&self) -> Option<Duration> {
        let share = self.share_done?;
        let gained = share - self.began_at?.1;
        Duration::try_from_secs_f64(self.elapsed.as_secs_f64() * (1.0 - share) / gained).ok()
    }

    /// Where the time went.
    pub fn times(&self) -> String {
        let [reading, processing, writing] =
            [self.reading, self.processing, self.writing].map(|it| it.as_secs_f64());
        format!("reading {reading:.1}s, processing {processing:.1}s, writing {writing:.1}s")
    }
}

/// The progress of an attempt under way, as a heartbeat carries it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskProgress {
    pub id: AttemptRef,
    /// The node's path, with the task's split value.
    pub path: String,
    pub progress: Progress,
}
