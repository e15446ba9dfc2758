//! Raising a fence, and reading the commit record behind it.

use std::time::Duration;

use rowcall_connection::{Classify, ErrorClass};
use rowcall_schema::Mismatch;

use super::{Connection, Session};
use crate::error::{Error, Result};
use crate::fence::{CommitKey, CommitRecord, CommitState, FORMAT, Fence, TRY_BITS};

/// The pause before looking again at a connection that was told to end.
const ENDING_PAUSE: Duration = Duration::from_millis(10);

/// The result of raising a fence.
#[derive(Debug)]
pub enum Fencing {
    /// No earlier try can commit any more, and this is what they left.
    Raised(Fence, CommitRecord),
    /// A later attempt has the task.
    Superseded,
    /// The task is known to have had a commit record, which is gone. No new one has been made.
    Missing,
    /// The source has no `bt_marks`, or this login may not write to it.
    Unavailable {
        /// Whether it is certain that the task has no commit record.
        has_no_record: bool,
    },
}

impl Session {
    /// Shuts out every earlier try at the task, ends its SQL, and reads the commit record. This
    /// serves to start, to cancel and to settle. A task gets a new record unless it `had_record`.
    pub async fn raise_fence(
        &mut self,
        key: &CommitKey,
        attempt: u32,
        had_record: bool,
    ) -> Result<Fencing> {
        let source = self.source.clone();
        // Looking for a first try costs a round trip, so a first attempt does it only if blocked.
        let mut may_follow_first_try = attempt > 1;
        loop {
            let connection = self.start().await?;
            let raise = connection.try_to_raise(key, attempt, had_record, may_follow_first_try);
            match source.with_timeout(raise).await {
                Ok(Some(fencing @ Fencing::Unavailable { has_no_record })) => {
                    // Only a statement that has failed leaves the connection unclean.
                    self.is_clean = connection.commit_table.is_none();
                    return Ok(if has_no_record && had_record {
                        Fencing::Missing
                    } else {
                        fencing
                    });
                }
                Ok(Some(fencing)) => {
                    source.set_writable(true);
                    return self.finish(fencing);
                }
                Ok(None) => {}
                // The holder took its lock after we looked, or is still rolling back.
                Err(error) if error.class() == ErrorClass::LockTimeout => {
                    may_follow_first_try = true
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Forgets that an earlier attempt had begun, for one that was asked to run all the same.
    pub async fn reopen(&mut self, fence: &Fence) -> Result<()> {
        let (source, connection) = (self.source.clone(), self.start().await?);
        let reopen = async {
            let (table, mine) = (connection.commit_table().await?, fence.condition());
            let sql = format!("UPDATE {table} SET state = 'open' WHERE {mine} AND state = 'begun'");
            connection.commit_at_once(&sql).await
        };
        source.with_timeout(reopen).await?;
        self.finish(())
    }
}

impl Connection {
    /// Gives `None` if the record has changed meanwhile.
    async fn try_to_raise(
        &mut self,
        key: &CommitKey,
        attempt: u32,
        had_record: bool,
        may_follow_first_try: bool,
    ) -> Result<Option<Fencing>> {
        let unavailable = |has_no_record| Ok(Some(Fencing::Unavailable { has_no_record }));
        let Some(table) = self.find_commit_table(true).await? else { return unavailable(true) };
        let found = match self.read_record(&table, key).await {
            Err(error) if error.class() == ErrorClass::NoTable => return unavailable(true),
            Err(error) if error.class() == ErrorClass::Denied => return unavailable(false),
            found => found?,
        };
        let mut fence = Fence::without_record(key, attempt);
        let Some((earlier, record)) = found else {
            if had_record {
                // This changes no row. A standby, which may not have the record yet, refuses it.
                let write = format!("UPDATE {table} SET fence = fence WHERE {}", fence.condition());
                return self.commit_at_once(&write).await.map(|()| Some(Fencing::Missing));
            }
            if may_follow_first_try {
                self.end_lock_holder(&Fence::of_first_try(key)).await?;
            }
            let insert = format!(
                "INSERT INTO {table} (runkey, taskkey, format, fence, state) \
                 VALUES ('{}', '{}', {FORMAT}, {}, 'open')",
                key.run, key.task, fence.value
            );
            let record = CommitRecord { state: CommitState::Open, payload: None };
            return match self.commit_at_once(&insert).await {
                Err(it) if it.database_error().is_some_and(|it| it.is_unique_violation()) => {
                    Ok(None)
                }
                Err(error) if error.class() == ErrorClass::Denied => unavailable(true),
                inserted => inserted.map(|()| Some(Fencing::Raised(fence, record))),
            };
        };
        if earlier.value >> TRY_BITS > i64::from(attempt) {
            return Ok(Some(Fencing::Superseded));
        }
        fence.value = fence.value.max(earlier.value + 1);
        if record.state == CommitState::Done {
            return Ok(Some(Fencing::Raised(fence, record)));
        }
        self.end_lock_holder(&earlier).await?;
        let (value, unchanged) = (fence.value, earlier.condition());
        self.commit_at_once(&format!("UPDATE {table} SET fence = {value} WHERE {unchanged}"))
            .await?;
        let found = self.read_record(&table, key).await?;
        let Some((_, record)) = found.filter(|(now, _)| now.value == value) else {
            return Ok(None);
        };
        // Statements that commit by themselves hold no lock on the record that we could wait for.
        while record.state == CommitState::Begun && self.end_lock_holder(&earlier).await? {
            tokio::time::sleep(ENDING_PAUSE).await;
        }
        Ok(Some(Fencing::Raised(fence, record)))
    }

    async fn read_record(
        &mut self,
        table: &str,
        key: &CommitKey,
    ) -> Result<Option<(Fence, CommitRecord)>> {
        let sql =
            format!("SELECT fence, state, payload, format FROM {table} WHERE {}", key.condition());
        let Some(row) = self.select(&sql).await?.pop() else { return Ok(None) };
        let [fence, state, payload, format] = [0, 1, 2, 3].map(|at| row.get(at));
        if let Some(found) = format.text.parse().ok().filter(|it| *it > i64::from(FORMAT)) {
            return Err(Mismatch::NewerFormat { table: "bt_marks", found, known: FORMAT }.into());
        }
        let damaged = |cause: &str| Error::Damaged(cause.to_owned());
        let states = [CommitState::Open, CommitState::Begun, CommitState::Done];
        let state = states.into_iter().find(|it| it.as_str() == state.text);
        let state = state.ok_or_else(|| damaged("its state is unknown"))?;
        let fence = fence.text.parse().map_err(|_| damaged("its fence is no whole number"))?;
        let payload = (!payload.is_null()).then(|| payload.text.to_owned());
        Ok(Some((Fence::new(key, fence), CommitRecord { state, payload })))
    }
}
