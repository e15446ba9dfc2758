//! Counts of the events and attempts that have ended, for charts and metrics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::task::{Outcome, Report};
use crate::{AttemptStatus, EventStatus};

/// The upper ends of a histogram's buckets, in seconds. One more bucket takes the rest.
pub const BOUNDS: [f64; 10] =
    [0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];

/// How long things took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    pub buckets: [u64; BOUNDS.len() + 1],
    pub seconds: f64,
}

impl Histogram {
    fn count(&mut self, took: Duration) {
        let seconds = took.as_secs_f64();
        self.buckets[BOUNDS.iter().take_while(|bound| **bound < seconds).count()] += 1;
        self.seconds += seconds;
    }

    fn add(&mut self, other: &Self) {
        add_each(&mut self.buckets, &other.buckets);
        self.seconds += other.seconds;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    /// Indexed by status.
    events: [u64; EventStatus::ALL.len()],
    attempts: [u64; AttemptStatus::ALL.len()],
    pub event_times: Histogram,
    pub attempt_times: Histogram,
}

fn add_each(counts: &mut [u64], more: &[u64]) {
    counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
}

impl Counters {
    pub fn count_event(&mut self, status: EventStatus, took: Duration) {
        self.events[status as usize] += 1;
        self.event_times.count(took);
    }

    /// Counts the attempt as its server saw it end.
    pub fn count_report(&mut self, report: &Report) {
        let status = match report.outcome {
            Outcome::Completed => AttemptStatus::Completed,
            Outcome::Failed => AttemptStatus::Failed,
            Outcome::TimedOut => AttemptStatus::TimedOut,
            Outcome::Lost => AttemptStatus::Lost,
            Outcome::Stopped | Outcome::Paused => AttemptStatus::Stopped,
            Outcome::Withdrawn => return,
        };
        self.attempts[status as usize] += 1;
        self.attempt_times.count(report.end - report.start);
    }

    pub fn add(&mut self, other: &Self) {
        add_each(&mut self.events, &other.events);
        add_each(&mut self.attempts, &other.attempts);
        self.event_times.add(&other.event_times);
        self.attempt_times.add(&other.attempt_times);
    }

    pub fn events(&self, status: EventStatus) -> u64 {
        self.events[status as usize]
    }

    pub fn attempts(&self, status: AttemptStatus) -> u64 {
        self.attempts[status as usize]
    }

    /// Events and attempts together.
    pub fn total(&self) -> u64 {
        self.events.iter().chain(&self.attempts).sum()
    }
}
