//! Inserts events on Rowcall's own connection.

use rowcall_common::limits;
use rowcall_common::text::{self, quoted};
use rowcall_submit::row::{Insert, NewEvent, Value};

use crate::commit_retry::CommitRetry;
use crate::sql::{Arg, Existing, Table, args};
use crate::{Error, Result, Store, Topic};

impl Store {
    /// Inserts the event. It returns `false` if one of that id exists already, or which of its
    /// values is past a limit.
    pub async fn submit(&mut self, event: &NewEvent) -> Result<Result<bool, String>> {
        let insert = match Insert::new(self.dialect, event) {
            Ok(insert) => insert,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut doubt = CommitRetry::default();
        loop {
            let inserted = match self.insert_event(&insert).await {
                // The earlier try may have inserted the row. Assume so, unless the row differs.
                Ok(false) if doubt.is_open() => match self.clash(event).await {
                    Err(error) if error.is_denied() => Ok(true),
                    clash => clash.map(|clash| clash.is_none()),
                },
                inserted => inserted,
            };
            match inserted {
                Ok(inserted) => return Ok(Ok(inserted)),
                Err(error) => doubt.repeat_after(error).await?,
            }
        }
    }

    async fn insert_event(&mut self, insert: &Insert<'_>) -> Result<bool> {
        let args = insert.values().map(|value| match value {
            Value::Text(text) => Arg::Text(text),
            Value::Int(number) => Arg::Int(Some(number)),
        });
        let mut tx = self.begin().await?;
        match tx.execute(&insert.sql, &args).await {
            Err(error) if error.is_duplicate() => Ok(false),
            Err(error) => Err(error),
            Ok(0) => tx.roll_back().await.map(|()| false),
            Ok(_) => tx.commit(&[Topic::Inputs]).await.map(|()| true).map_err(Error::of_commit),
        }
    }

    /// Says how the event differs from the stored one of the same id, if it does.
    pub async fn clash(&mut self, event: &NewEvent) -> Result<Option<String>> {
        let difference = match self.submitted(&event.eventid).await? {
            Some((map, _)) if map != event.nodemapid => format!("the map {}", quoted(&map)),
            Some((_, params)) if params != event.params => "other parameters".to_owned(),
            _ => return Ok(None),
        };
        let id = quoted(&event.eventid);
        Ok(Some(format!("event {id} exists already, with {difference}; choose another id")))
    }

    /// Stores an invalid submission as a rejected event, so that operators find it among the
    /// other events. It is safe to repeat.
    pub async fn set_aside(&mut self, eventid: &str, cause: &str, excerpt: &str) -> Result<()> {
        const REFUSED: Table<4> = Table {
            name: "bt_events",
            columns: ["eventid", "nodemapid", "refusal", "description"],
            keys: 1,
        };
        let (cause, excerpt) = (text::message(cause), text::clean(excerpt));
        let excerpt = text::shorten(&excerpt, limits::NOTE_BYTES);
        let mut tx = self.begin().await?;
        tx.write_rows(&REFUSED, Existing::Keep, &[args![eventid, "", &cause, &*excerpt]]).await?;
        tx.commit(&[Topic::Inputs]).await
    }
}
