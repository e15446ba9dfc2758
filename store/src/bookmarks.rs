//! Where the leader's queues begin.
//!
//! Reading on from the last row consumed passes over the rows of a tick that is still committing,
//! and over the dead rows that a database must keep while someone holds a snapshot. But ids commit
//! out of order, so a bookmark is only a shortcut: the queues are soon read from their start again.

use std::time::{Duration, Instant};

use crate::sql::{Phrases, args};
use crate::{Result, Store, operator};

/// Reading from the start may take one part in this many of the time.
const PATIENCE: u32 = 40;

/// However long it takes, nothing stays hidden for longer than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// When a queue is next to be read from its start.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rescan {
    last: Option<Instant>,
    /// Of the last two reads. Dead rows slow down both; a stall only one.
    costs: [Duration; 2],
}

impl Rescan {
    pub fn note(&mut self, start: Instant) {
        self.last = Some(Instant::now());
        self.costs = [self.costs[1], start.elapsed()];
    }

    pub fn is_due(&self, at_least: Duration) -> bool {
        let pause = (self.costs[0].min(self.costs[1]) * PATIENCE).min(LONGEST_PAUSE);
        self.last.is_none_or(|last| last.elapsed() >= pause.max(at_least))
    }
}

/// An event's place in its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Its priority, negated.
    pub sortkey: i64,
    pub id: i64,
}

/// The first places that have not been consumed, as far as is known.
#[derive(Debug, Default)]
pub struct Bookmarks {
    pub event: Place,
    pub report: i64,
    rescan: Rescan,
}

/// Which inputs there are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub events: bool,
    pub commands: bool,
    pub reports: bool,
}

impl Bookmarks {
    /// Whether they are good for another look, if a look from the start may be put off this long.
    pub fn are_fresh(&self, at_least: Duration) -> bool {
        !self.rescan.is_due(at_least)
    }

    /// Makes the next look start over.
    pub fn expire(&mut self) {
        self.rescan.last = None;
    }
}

impl Store {
    fn first_event(&self, column: &str, filter: &str) -> String {
        let by_lane = self.dialect.by_index("bt_events_waiting");
        format!(
            "(SELECT {column} FROM bt_events {by_lane} WHERE lane = '' AND due = 0 {filter} ORDER BY sortkey, id LIMIT 1)"
        )
    }

    fn first_command(&self) -> String {
        format!(
            "(SELECT id FROM bt_commands WHERE {} ORDER BY id LIMIT 1)",
            operator::is_waiting(self.dialect)
        )
    }

    /// Looks at all three queues from their start, and moves the bookmarks there.
    pub async fn pending(&mut self, bookmarks: &mut Bookmarks) -> Result<Pending> {
        let sql = format!(
            "{}, {}, (SELECT id FROM bt_taskinfos ORDER BY id LIMIT 1)",
            self.first_event("sortkey", ""),
            self.first_command()
        );
        let start = Instant::now();
        let [sortkey, command, report] = self.numbers(&sql, &[]).await?;
        bookmarks.rescan.note(start);
        if let Some(sortkey) = sortkey {
            bookmarks.event = Place { sortkey, id: i64::MIN };
        }
        bookmarks.report = report.unwrap_or(bookmarks.report);
        Ok(Pending {
            events: sortkey.is_some(),
            commands: command.is_some(),
            reports: report.is_some(),
        })
    }

    /// Looks from the bookmarks on. Gives `None` if the next event is of another priority.
    pub async fn pending_after(&mut self, bookmarks: &Bookmarks) -> Result<Option<Pending>> {
        let sql = format!(
            "{}, {}, {}, {}, (SELECT id FROM bt_taskinfos WHERE id >= ? ORDER BY id LIMIT 1)",
            self.first_event("id", "AND sortkey < ?"),
            self.first_event("id", "AND sortkey = ? AND id >= ?"),
            self.first_event("id", "AND sortkey > ?"),
            self.first_command()
        );
        let Place { sortkey, id } = bookmarks.event;
        let found =
            self.numbers(&sql, &args![sortkey, sortkey, id, sortkey, bookmarks.report]).await?;
        let [higher, events, lower, commands, reports] = found.map(|id| id.is_some());
        Ok((!higher && (events || !lower)).then_some(Pending { events, commands, reports }))
    }
}
