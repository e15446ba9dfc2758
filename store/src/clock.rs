//! Reading the database's clock.

use std::time::{Duration, Instant};

use chrono::TimeDelta;
use rowcall_common::Timestamp;

use crate::{Result, Store};

/// How long [`Store::follow_clock`] trusts a reading.
const MAX_READING_AGE: Duration = Duration::from_millis(500);

impl Store {
    /// Reads the database's time, and sets [`crate::Database::clock`] by it.
    pub async fn read_clock(&mut self) -> Result<Timestamp> {
        Ok(self.set_clock().await?.0)
    }

    /// Sets the clock, unless it was set recently. If it jumped, because the database's clock was
    /// set or this host was suspended, returns the size of the jump.
    pub async fn follow_clock(&mut self) -> Result<Option<TimeDelta>> {
        if self.database.clock.was_read_within(MAX_READING_AGE) {
            return Ok(None);
        }
        Ok(self.set_clock().await?.1)
    }

    async fn set_clock(&mut self) -> Result<(Timestamp, Option<TimeDelta>)> {
        let (asked, sql) = (Instant::now(), format!("SELECT {}", self.phrases.now_micros));
        let reading = self.number(&sql, &[]).await?.map_or(self.database.clock.now(), Timestamp);
        Ok((reading, self.database.clock.correct(asked, reading)))
    }
}
