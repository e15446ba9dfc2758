//! `bt_waits`: the questions of tasks that wait for other events, and the leader's answers.
//!
//! A task asks again and again, so a row that is lost or deleted comes back.

use std::time::Duration;

use rowcall_common::event_wait::{EventWait, WaitAnswer};

use crate::sql::{Existing, Row, Table, args, table};
use crate::{LiveStatus, Result, Store};

const TABLE: Table<4> = table! { bt_waits (waitkey) changetime, request, isfinal };

/// How long a row stays at least. By then its event is in `bt_runs`, and its task has read an answer.
const KEPT: Duration = Duration::from_secs(30);

fn read_answer(row: &Row, index: usize) -> Result<Option<WaitAnswer>> {
    Ok(serde_json::from_slice(row.bytes(index)?).ok())
}

impl Store {
    /// Stores the question unless it is there, and returns its latest answer.
    pub(crate) async fn ask_about_event(&mut self, wait: &EventWait) -> Result<Option<WaitAnswer>> {
        let sql = "SELECT answer FROM bt_waits WHERE waitkey = ?";
        if let Some(answer) =
            self.read(sql, &args![&wait.key], |it| read_answer(it, 0)).await?.pop()
        {
            return Ok(answer);
        }
        let request = serde_json::to_string(wait).expect("a wait is always JSON");
        let row = args![&wait.key, self.database.clock().now().0, &request, 0_i64];
        let mut tx = self.begin().await?;
        match tx.write_rows(&TABLE, Existing::Never, &[row]).await {
            Ok(()) => tx.commit(&[]).await,
            error => error,
        }
        .or_else(|error| if error.is_duplicate() { Ok(()) } else { Err(error) })?;
        Ok(None)
    }

    pub async fn has_event_waits(&mut self) -> Result<bool> {
        Ok(self.number("SELECT changetime FROM bt_waits LIMIT 1", &[]).await?.is_some())
    }

    /// The waits that have no final answer, each with its latest one.
    pub async fn open_event_waits(&mut self) -> Result<Vec<(EventWait, Option<WaitAnswer>)>> {
        let sql = "SELECT request, answer FROM bt_waits WHERE isfinal = 0 ORDER BY changetime";
        let read = |row: &Row| {
            let answer = read_answer(row, 1)?;
            Ok(serde_json::from_slice(row.bytes(0)?).ok().map(|wait| (wait, answer)))
        };
        Ok(self.read(sql, &[], read).await?.into_iter().flatten().collect())
    }

    pub async fn answer_event_wait(&mut self, key: &str, answer: &WaitAnswer) -> Result<()> {
        let is_final = i64::from(!matches!(answer, WaitAnswer::Waiting { .. }));
        let answer = serde_json::to_string(answer).expect("an answer is always JSON");
        let sql = "UPDATE bt_waits SET answer = ?, isfinal = ?, changetime = ? \
                   WHERE waitkey = ? AND isfinal = 0";
        self.execute(sql, &args![&answer, is_final, self.database.clock().now().0, key])
            .await
            .map(drop)
    }

    /// Deletes the old rows that have their final answers, or whose events have ended.
    pub async fn delete_old_event_waits(&mut self, open: &[&EventWait]) -> Result<()> {
        let before = (self.database.clock().now() - KEPT).0;
        let mut runs: Vec<_> = open.iter().map(|it| it.attempt.node.run).chain([0]).collect();
        runs.sort_unstable();
        runs.dedup();
        let sql = "SELECT runid FROM bt_runs WHERE live = ? AND runid IN (?) ORDER BY runid";
        let values = args![LiveStatus::Unfinished as i64, &runs[..]];
        let unfinished = self.read(sql, &values, |row| row.int(0)).await?;
        for wait in open.iter().filter(|it| unfinished.binary_search(&it.attempt.node.run).is_err())
        {
            let sql = "DELETE FROM bt_waits WHERE waitkey = ? AND changetime < ?";
            self.execute(sql, &args![&wait.key, before]).await?;
        }
        let sql = "DELETE FROM bt_waits WHERE isfinal = 1 AND changetime < ?";
        self.execute(sql, &args![before]).await.map(drop)
    }
}
