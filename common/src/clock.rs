//! A clock that follows the database's.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::TimeDelta;

use crate::Timestamp;

/// SQLite's clock has only milliseconds, so a reading may be this many microseconds too early.
const RESOLUTION: i64 = 1000;

/// A correction of more microseconds than this means that a clock was set (a step).
/// A smaller one is drift.
const LARGEST_DRIFT: i64 = 1_000_000;

/// The database's time, so that hosts whose clocks differ still write one history.
///
/// Between two readings it counts on the monotonic clock, so a step of the host's own clock does
/// not move it. The host's time serves only until the first reading. Clones share their readings.
#[derive(Clone, Debug)]
pub struct Clock(Arc<State>);

#[derive(Debug)]
struct State {
    origin: Instant,
    /// The database's time at `origin`.
    time_at_origin: AtomicI64,
    /// When the latest reading was asked for.
    last_asked: Mutex<Option<Instant>>,
}

impl Default for Clock {
    fn default() -> Self {
        Self::starting_at(Timestamp::on_this_host())
    }
}

impl Clock {
    /// A clock that shows this time now, and has had no reading.
    pub fn starting_at(time: Timestamp) -> Self {
        let (time_at_origin, last_asked) = (AtomicI64::new(time.0), Mutex::default());
        Self(Arc::new(State { origin: Instant::now(), time_at_origin, last_asked }))
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.0.time_at_origin.load(Relaxed)) + self.0.origin.elapsed()
    }

    /// Whether a reading was asked for within this time.
    pub fn was_read_within(&self, time: Duration) -> bool {
        self.last_asked().is_some_and(|asked| asked.elapsed() < time)
    }

    /// Takes in a reading of the database's clock that was asked for at `asked`. Only a difference
    /// that the round trip cannot explain moves the clock. If that was a step, returns its size.
    pub fn correct(&self, asked: Instant, reading: Timestamp) -> Option<TimeDelta> {
        let mut last_asked = self.last_asked();
        // A slow answer must not undo what a later reading has shown.
        if last_asked.is_some_and(|later| later > asked) {
            return None;
        }
        *last_asked = Some(asked);
        let if_read_at = |instant: Instant| {
            reading.0.saturating_sub((Timestamp(0) + (instant - self.0.origin)).0)
        };
        let (earliest, latest) =
            (if_read_at(Instant::now()), if_read_at(asked).saturating_add(RESOLUTION));
        let old = self.0.time_at_origin.load(Relaxed);
        let nearest = old.clamp(earliest, latest);
        let is_step = nearest.abs_diff(old) > LARGEST_DRIFT.unsigned_abs();
        // After a step the old time is useless. Take the earliest, so that nothing starts too soon.
        let new = if is_step { earliest } else { nearest };
        self.0.time_at_origin.store(new, Relaxed);
        is_step.then(|| TimeDelta::microseconds(new.saturating_sub(old)))
    }

    fn last_asked(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.last_asked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn the_clock_follows_the_database_both_ways_and_is_never_ahead_of_it() {
        let noon = Timestamp::from_second(1_800_000_000);
        let clock = Clock::starting_at(noon);
        for (reading, hours) in [(noon + HOUR * 3, 3), (noon + HOUR, -2)] {
            let asked = Instant::now();
            let step = clock.correct(asked, reading).expect("a step");
            assert!((step - TimeDelta::hours(hours)).abs() < TimeDelta::minutes(30));
            let now = clock.now();
            assert!(reading <= now && now <= reading + asked.elapsed() + Duration::from_millis(1));
        }
    }

    #[test]
    fn a_reading_that_agrees_is_no_step() {
        let clock = Clock::default();
        assert_eq!(clock.correct(Instant::now(), clock.now()), None);
    }

    #[test]
    fn a_late_answer_does_not_undo_a_step() {
        let clock = Clock::default();
        let (asked, before) = (Instant::now(), clock.now());
        clock.correct(asked + Duration::from_nanos(1), before + HOUR);
        assert_eq!(clock.correct(asked, before), None);
        assert!(clock.now() >= before + HOUR);
    }
}
