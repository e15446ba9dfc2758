//! Submitting an event from an application.

use chrono::{DateTime, Utc};

use crate::row::NewEvent;
use crate::{Connection, SubmitError};

/// A request to run a map once: a row for `bt_events`.
///
/// ```no_run
/// # use rowcall_submit::Event;
/// # async fn close_year(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
/// let mut tx = pool.begin().await?;
/// sqlx::query("UPDATE years SET closed = true WHERE year = 2026").execute(&mut *tx).await?;
/// Event::new("annual-report").id("RPT2026").param("year", 2026).submit(&mut tx).await?;
/// tx.commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Event(NewEvent);

impl Event {
    /// An event of this map, with an id made of the map's, the time and a random number.
    pub fn new(map: impl Into<String>) -> Self {
        Self(NewEvent::of_map(map.into()))
    }

    /// Sets the id. One that derives from the business, such as `close-2026-12-31`, makes a
    /// repeated submit harmless.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.0.eventid = id.into();
        self
    }

    /// Sets a parameter. Separate the values of a list by `;`.
    #[must_use]
    pub fn param(mut self, name: &str, value: impl ToString) -> Self {
        self.0.params.set(name, value.to_string());
        self
    }

    /// Sets how much of the controller's capacity the event takes. The default is 1.
    #[must_use]
    pub fn weight(mut self, weight: u32) -> Self {
        self.0.weight = weight;
        self
    }

    /// Sets the priority. Higher goes first, and the default is 0.
    #[must_use]
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = priority;
        self
    }

    /// Sets the earliest time at which the event may start.
    #[must_use]
    pub fn runat(mut self, time: impl Into<DateTime<Utc>>) -> Self {
        self.0.runat = Some(time.into());
        self
    }

    /// Sets a note for people.
    #[must_use]
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.0.description = Some(text.into());
        self
    }

    /// The id under which `bt_eventsrunlog` and `rowcall status` will show the event.
    pub fn eventid(&self) -> &str {
        &self.0.eventid
    }

    /// Inserts the event through the caller's own sqlx transaction or connection, so that it
    /// commits or rolls back with the caller's rows. It needs no right but INSERT on `bt_events`.
    ///
    /// It returns `false` if an event of this id exists already. That leaves the transaction usable.
    pub async fn submit(&self, connection: &mut impl Connection) -> Result<bool, SubmitError> {
        connection.insert_event(&self.0).await
    }
}
