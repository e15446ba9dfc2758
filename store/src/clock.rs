//! Reading the database's clock.

use rowcall_common::{Clock, Timestamp};

use crate::sql::Phrases;
use crate::{Database, Result, Store};

impl Database {
    /// The database's time, which heartbeats keep right.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }
}

impl Store {
    /// Reads the database's time, and sets [`Database::clock`] by it.
    pub async fn read_clock(&mut self) -> Result<Timestamp> {
        let asked = self.database.clock().now();
        let sql = format!("SELECT {}", self.dialect.now_micros());
        let reading = Timestamp(self.number(&sql, &[]).await?.unwrap_or(asked.0));
        self.database.clock().correct(asked, reading);
        Ok(reading)
    }
}
