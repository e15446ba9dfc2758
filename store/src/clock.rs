//! Reading the database's clock.

use std::time::{Duration, Instant};

use chrono::TimeDelta;
use rowcall_common::{Clock, Timestamp};

use crate::sql::Phrases;
use crate::{Database, Result, Store};

/// How long [`Store::follow_clock`] trusts a reading.
const READING_LIFE: Duration = Duration::from_millis(500);

impl Database {
    /// The database's time, as of the latest reading and the monotonic time since.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The same database, with a clock that only its own readings move.
    pub fn with_own_clock(mut self) -> Self {
        self.clock = Clock::starting_at(self.clock.now());
        self
    }
}

impl Store {
    /// Reads the database's time, and sets [`Database::clock`] by it.
    pub async fn read_clock(&mut self) -> Result<Timestamp> {
        Ok(self.set_clock().await?.0)
    }

    /// Sets [`Database::clock`], unless that has just been done. If the clock has made a step,
    /// returns its size: the database's clock was set, or this host was suspended.
    pub async fn follow_clock(&mut self) -> Result<Option<TimeDelta>> {
        if self.database.clock.was_read_within(READING_LIFE) {
            return Ok(None);
        }
        Ok(self.set_clock().await?.1)
    }

    async fn set_clock(&mut self) -> Result<(Timestamp, Option<TimeDelta>)> {
        let (asked, sql) = (Instant::now(), format!("SELECT {}", self.dialect.now_micros()));
        let reading = self.number(&sql, &[]).await?.map_or(self.database.clock.now(), Timestamp);
        Ok((reading, self.database.clock.correct(asked, reading)))
    }
}
