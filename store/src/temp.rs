// TEMP: old names

use std::time::Duration;

use rowcall_common::tally::Tally;
use rowcall_common::{EventStatus, Text, Timestamp};

use crate::*;
pub use crate::{
    AttemptOffset as AttemptPlace, BackgroundRuntime as Threads, CallHandler as Answers,
    Channel as Line, ClaimRow as Claimed, CommitRetry as Doubt, EventListing as Listed,
    EventOffset as Place, EventOutcome as Outcome, EventSources as EventMarks,
    FinishedAttempt as Attempt, FiringRow as Firings, GeneratedEvent as OwnEvent,
    InitialState as Entry, InputOffsets as Bookmarks, LiveStatus as Keep, LogRow as LogEntry,
    PendingInputs as Pending, PeriodicWrites as Duties, QueueOffset as QueuePlace,
    QueuedEvent as Queued, RelayState as Relaying, RunPart as Part, RunSummary as Summary,
    ScheduleToggle as Switch, ScheduleToggles as Switches, SearchPage as Found,
    StoreAnswer as Answer, StoreCall as Call, StoredFormat as Format, StuckEvent as Stuck,
    TableContents as Contents, WaitQueue as Lane, WaitReason as Wait, WalChange as JournalChange,
    WalRow as JournalRow, default_timeout as usual_patience,
};

pub mod backoff {
    pub use rowcall_common::retry::{Backoff, Outage};

    pub use crate::CommitRetry as Doubt;
}

impl Error {
    pub fn is_about_values(&self) -> bool {
        self.is_data_error()
    }
}

impl RelayState {
    pub fn hears_within(&self, delay: Duration) -> bool {
        self.probe_returned_within(delay)
    }
}

impl Store {
    pub fn with_patience(self, timeout: Duration) -> Self {
        self.with_timeout(timeout)
    }
    pub async fn tallies(&mut self, a: u32) -> Result<Vec<(Timestamp, Tally)>> {
        self.counters(a).await
    }
    pub async fn write_tally(&mut self) -> () {
        self.write_counters().await
    }
    pub async fn marks_of(&mut self, a: &str) -> Result<Option<EventSources>> {
        self.event_sources(a).await
    }
    pub async fn crowded_maps(&mut self) -> Result<Vec<Text>> {
        self.maps_at_maxparallel().await
    }
    pub async fn lingering_events(
        &mut self,
        a: &[&str],
        b: Timestamp,
        c: u32,
        d: bool,
    ) -> Result<Vec<EventRow>> {
        self.deadline_candidates(a, b, c, d).await
    }
    pub async fn count_kept(&mut self, a: LiveStatus, b: u32) -> Result<i64> {
        self.count_live(a, b).await
    }
    pub async fn kept_heads(&mut self, a: LiveStatus, b: u32) -> Result<Vec<RunPart>> {
        self.live_heads(a, b).await
    }
    pub async fn untold_losses(&mut self) -> Result<Vec<[Text; 3]>> {
        self.unalerted_losses().await
    }
    pub async fn standings(
        &mut self,
        a: &[Text],
    ) -> Result<std::collections::HashMap<Text, Option<EventStatus>>> {
        self.event_statuses(a).await
    }
    pub async fn journal(&mut self) -> Result<Vec<(i64, Result<Vec<u8>, Damage>)>> {
        self.wal_rows().await
    }
    pub async fn switches(&mut self) -> Result<ScheduleToggles> {
        self.schedule_toggles().await
    }
}
