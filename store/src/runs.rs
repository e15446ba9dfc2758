//! `bt_runs` and `bt_plans`: each event's state and history, in parts that only the controller
//! and the run-log views look into.

use rowcall_common::{EventStatus, RunId, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::sql::{Arg, Existing, Row, Table, args, table};
use crate::{Error, Result, Store};

const TABLE: Table<17> = table! {
    bt_runs (runid, part) eventid, starttime, scope, data, nodemapid, live, status, execution,
    endtime, message, outputs, state, nodes, attempts, unusual
};

/// The columns before `nodemapid` never change.
const FIRST_CHANGING: usize = 6;

/// Statuses as the JSON has them.
const UNUSUAL_STEPS: [&str; 5] =
    ["\"RUNNING\"", "\"HELD\"", "\"FAILED\"", "\"IGNORED\"", "\"STOPPED\""];
const UNUSUAL_ATTEMPTS: [&str; 4] = ["\"FAILED\"", "\"TIMEDOUT\"", "\"LOST\"", "\"STOPPED\""];

const PLANS: Table<2> = table! { bt_plans (planid) document };

/// Counts the pages of attempts of a run, which are the parts from -1 down.
pub(crate) const ATTEMPT_PAGE_COUNT: &str = "(SELECT -MIN(part) FROM bt_runs WHERE runid = ?)";

/// The column `live`, which marks the parts that must be quick to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveStatus {
    /// The head of an event that has not ended.
    Unfinished = 1,
    /// Another part that the event needs in order to go on.
    Needed = 2,
    /// The head of an event that ended badly and waits for an operator.
    NeedsOperator = 3,
}

impl LiveStatus {
    /// The value for the head of an event with this status.
    pub fn of_head(status: EventStatus) -> Option<Self> {
        match status {
            EventStatus::Running | EventStatus::Suspended => Some(Self::Unfinished),
            EventStatus::Failed | EventStatus::Stopped | EventStatus::Rejected => {
                Some(Self::NeedsOperator)
            }
            EventStatus::Completed | EventStatus::Abandoned => None,
        }
    }
}

/// What `bt_eventsrunlog` shows of an event. In `bt_outcomes`, its fields' order is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub nodemapid: Text,
    pub status: EventStatus,
    pub execution: u32,
    pub end: Option<Timestamp>,
    pub message: Option<Text>,
    /// A JSON object, once the event has ended.
    pub outputs: Option<String>,
}

/// One row of `bt_runs`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunPart {
    pub run: RunId,
    /// 0 for the head, above for more state, below for pages of finished attempts.
    pub number: i64,
    /// The row is in the table already.
    pub stored: bool,
    pub eventid: Text,
    /// When the event was taken.
    pub start: Timestamp,
    /// The path of the scope that the part's nodes belong to. Pages of attempts have none.
    pub scope: Option<Text>,
    pub live: Option<LiveStatus>,
    /// Only the head has a summary.
    pub summary: Option<RunSummary>,
    /// A JSON object. A purge reads the keys `salt` and `sources` of the head's.
    pub state: Option<String>,
    /// The JSON behind `bt_nodesrunlog`.
    pub nodes: Option<String>,
    /// The JSON behind `bt_tasksrunlog`.
    pub attempts: Option<String>,
    /// A large value, which is written once.
    pub data: Option<Vec<u8>>,
}

impl RunPart {
    fn row(&self) -> [Arg<'_>; 17] {
        let summary = self.summary.as_ref();
        args![
            self.run,
            self.number,
            &self.eventid,
            self.start.0,
            self.scope.as_deref(),
            self.data.as_deref(),
            summary.map(|it| it.nodemapid.as_str()),
            self.live.map(|live| live as i64),
            summary.map(|it| it.status.as_str()),
            summary.map(|it| i64::from(it.execution)),
            summary.and_then(|it| it.end).map(|end| end.0),
            summary.and_then(|it| it.message.as_deref()),
            summary.and_then(|it| it.outputs.as_deref()),
            self.state.as_deref(),
            self.nodes.as_deref(),
            self.attempts.as_deref(),
            self.is_unusual().then_some(1_i64),
        ]
    }

    /// Whether the part has a status other than `COMPLETED` and `SKIPPED`. The run logs look for
    /// those only in such parts. A name that reads like a status merely costs them a look.
    fn is_unusual(&self) -> bool {
        let has_any = |json: &Option<String>, words: &[&str]| {
            json.as_ref().is_some_and(|json| words.iter().any(|word| json.contains(word)))
        };
        self.summary.as_ref().is_some_and(|it| it.status != EventStatus::Completed)
            || has_any(&self.nodes, &UNUSUAL_STEPS)
            || has_any(&self.attempts, &UNUSUAL_ATTEMPTS)
    }

    fn read(row: &Row) -> Result<Self> {
        let string = |index| row.optional_str(index).map(|text| text.map(String::from));
        let summary = match EventStatus::parse(&row.text(8)?) {
            None => None,
            Some(status) => Some(RunSummary {
                nodemapid: row.text(6)?,
                status,
                execution: row.int(9)? as u32,
                end: row.optional_time(10)?,
                message: row.optional_text(11)?,
                outputs: string(12)?,
            }),
        };
        let stored = row.int(7)?;
        Ok(Self {
            run: row.int(0)?,
            number: row.int(1)?,
            stored: true,
            eventid: row.text(2)?,
            start: row.time(3)?,
            scope: row.optional_text(4)?,
            data: row.optional_bytes(5)?.map(<[u8]>::to_vec),
            live: [LiveStatus::Unfinished, LiveStatus::Needed, LiveStatus::NeedsOperator]
                .into_iter()
                .find(|it| *it as i64 == stored),
            summary,
            state: string(13)?,
            nodes: string(14)?,
            attempts: string(15)?,
        })
    }
}

impl Store {
    pub(crate) async fn parts(&mut self, filter: &str, args: &[Arg<'_>]) -> Result<Vec<RunPart>> {
        let sql = format!("SELECT {} FROM bt_runs WHERE {filter}", TABLE.columns.join(", "));
        self.read(&sql, args, RunPart::read).await
    }

    /// The heads of the next events after run `after` that have not ended.
    pub async fn unfinished_heads(&mut self, after: RunId, limit: u32) -> Result<Vec<RunPart>> {
        let filter = "live = ? AND runid > ? ORDER BY runid LIMIT ?";
        self.parts(filter, &args![LiveStatus::Unfinished as i64, after, limit]).await
    }

    /// The heads of the events that may hold locks: all, or only those that have ended.
    pub async fn heads_with_locks(&mut self, only_ended: bool) -> Result<Vec<RunPart>> {
        let lives = [LiveStatus::NeedsOperator as i64, LiveStatus::Unfinished as i64];
        let lives = &lives[..if only_ended { 1 } else { 2 }];
        let filter = "live IN (?) AND state LIKE '%\"held_locks\":%' ORDER BY runid + 0";
        self.parts(filter, &args![lives]).await
    }

    /// The scope and the JSON of each page of steps among the first `parts` parts of a run.
    pub async fn pages_of_steps(&mut self, run: RunId, parts: u32) -> Result<Vec<(Text, String)>> {
        let sql = "SELECT scope, nodes FROM bt_runs WHERE runid = ? AND part BETWEEN 0 AND ? \
                   AND nodes IS NOT NULL AND scope NOT LIKE '%]/%'";
        self.read(sql, &args![run, parts], |row| Ok((row.text(0)?, row.string(1)?))).await
    }

    /// The head of the event of this id, if a controller has taken it.
    pub async fn head(&mut self, eventid: &str) -> Result<Option<RunPart>> {
        // `+ 0` keeps a planner that has no statistics from scanning the primary key.
        let heads = self.parts("eventid = ? AND part + 0 = 0", &args![eventid]).await?;
        Ok(heads.into_iter().max_by_key(|head| head.run))
    }

    /// What these runs need besides their heads in order to go on.
    pub async fn needed_parts(&mut self, runs: &[RunId]) -> Result<Vec<RunPart>> {
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        self.parts("live = ? AND runid IN (?)", &args![LiveStatus::Needed as i64, runs]).await
    }

    /// A run's head and what it needs besides, from one snapshot.
    pub async fn open_parts(&mut self, run: RunId) -> Result<Vec<RunPart>> {
        let all = TABLE.columns.join(", ");
        let filter = format!(
            "runid = ? AND part = 0 UNION ALL SELECT {all} FROM bt_runs WHERE live = ? AND runid = ?"
        );
        self.parts(&filter, &args![run, LiveStatus::Needed as i64, run]).await
    }

    /// The parts of those sub-maps at these paths that have completed.
    pub async fn closed_parts(&mut self, run: RunId, scopes: &[&str]) -> Result<Vec<RunPart>> {
        if scopes.is_empty() {
            return Ok(Vec::new());
        }
        self.parts("runid = ? AND part > 0 AND live IS NULL AND scope IN (?)", &args![run, scopes])
            .await
    }

    /// The parts of all sub-maps that have completed.
    pub async fn all_closed_parts(&mut self, run: RunId) -> Result<Vec<RunPart>> {
        let filter = "runid = ? AND part > 0 AND live IS NULL AND scope IS NOT NULL";
        self.parts(filter, &args![run]).await
    }

    pub async fn plan_document(&mut self, planid: &str) -> Result<String> {
        let sql = "SELECT document FROM bt_plans WHERE planid = ?";
        let document = self.read(sql, &args![planid], |row| row.string(0)).await?.pop();
        document.ok_or_else(|| Error::damaged(PLANS.name, format!("plan {planid} is missing")))
    }

    pub async fn attempt_pages(&mut self, run: RunId) -> Result<u32> {
        let [pages] = self.numbers(ATTEMPT_PAGE_COUNT, &args![run]).await?;
        Ok(pages.unwrap_or(0).max(0) as u32)
    }

    pub(crate) async fn add_plans(&mut self, plans: &[(Text, String)]) -> Result<()> {
        let rows: Vec<_> = plans.iter().map(|(id, document)| args![id, document]).collect();
        self.write_rows(&PLANS, Existing::Keep, &rows).await
    }

    pub(crate) async fn write_parts(&mut self, parts: &[RunPart]) -> Result<()> {
        let rows = |stored| {
            parts.iter().filter(|it| it.stored == stored).map(RunPart::row).collect::<Vec<_>>()
        };
        self.insert_many(&TABLE, &rows(false)).await?;
        self.write_rows(&TABLE, Existing::Always { from: FIRST_CHANGING }, &rows(true)).await
    }

    /// Notes that these parts, by run and number, are no longer needed.
    pub(crate) async fn release_parts(&mut self, parts: &[(RunId, i64)]) -> Result<()> {
        for of_run in parts.chunk_by(|a, b| a.0 == b.0) {
            let numbers: Vec<_> = of_run.iter().map(|(_, number)| *number).collect();
            let sql = "UPDATE bt_runs SET live = NULL WHERE runid = ? AND part IN (?)";
            self.write(sql, &args![of_run[0].0, &numbers[..]]).await?;
        }
        Ok(())
    }

    /// Deletes the parts of all sub-maps whose paths begin with `prefix`.
    pub(crate) async fn drop_scopes(&mut self, run: RunId, prefix: &str) -> Result<()> {
        let length = prefix.chars().count();
        let sql = format!(
            "DELETE FROM bt_runs WHERE runid = ? AND part > 0 AND SUBSTR(scope, 1, {length}) = ?"
        );
        self.execute(&sql, &args![run, prefix]).await.map(drop)
    }

    /// Locks the heads of events that had ended, so that no purge takes them from under the tick.
    pub(crate) async fn lock_heads(&mut self, runs: &[RunId]) -> Result<()> {
        for run in runs {
            let sql = format!(
                "SELECT runid FROM bt_runs WHERE runid = ? AND part = 0 {}",
                self.phrases.for_update
            );
            if self.number(&sql, &args![*run]).await?.is_none() {
                return Err(Error::Conflict(
                    "an event was purged while a command for it was applied",
                ));
            }
        }
        Ok(())
    }
}
