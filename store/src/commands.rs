//! `bt_commands`: operators' commands and their results.

use rowcall_common::operator::{ACCEPTED, Command};
use rowcall_common::{Text, Timestamp};

use crate::commit_retry::CommitRetry;
use crate::sql::{Row, args};
use crate::{Error, Result, Store, Topic};

const COMMANDS_PER_TICK: u32 = 100;

/// A row of `bt_commands`.
#[derive(Clone, Debug)]
pub struct PastCommand {
    pub command: Command,
    pub created: Option<Timestamp>,
    pub result: Option<Text>,
}

impl PastCommand {
    pub fn was_accepted(&self) -> bool {
        self.result.as_deref() == Some(ACCEPTED)
    }
}

const COLUMNS: &str = "eventid, command, target, params, issuer, reason, commandkey, \
                       CASE WHEN writeagain = 1 THEN 'yes' ELSE 'no' END, \
                       CASE WHEN releasekey = 1 THEN 'yes' ELSE 'no' END";

/// Reads a row that begins with [`COLUMNS`].
fn read_command(row: &Row) -> Result<Command> {
    Ok(Command {
        eventid: row.string(0)?,
        command: row.string(1)?,
        target: row.string(2)?,
        params: row.string(3)?,
        issuer: row.string(4)?,
        reason: row.string(5)?,
        key: row.string(6)?,
        write_again: row.string(7)? == "yes",
        release: row.string(8)? == "yes",
    })
}

impl Store {
    /// A key for a command whose sender has chosen none.
    pub fn new_command_key() -> String {
        uuid::Uuid::new_v4().to_string()
    }

    /// Stores a command unless its key shows that it is stored already, and returns its id.
    pub async fn add_command(&mut self, command: &Command) -> Result<i64> {
        let mut doubt = CommitRetry::default();
        loop {
            match self.insert_command(command).await {
                Err(error) => doubt.repeat_after(error).await?,
                id => return id,
            }
        }
    }

    async fn insert_command(&mut self, given: &Command) -> Result<i64> {
        let insert = "INSERT INTO bt_commands (eventid, command, target, params, issuer, reason, commandkey, writeagain, releasekey) \
                      VALUES (?, ?, NULLIF(?, ''), NULLIF(?, ''), NULLIF(?, ''), NULLIF(?, ''), ?, NULLIF(?, 0), NULLIF(?, 0))";
        let Command { eventid, command, target, params, issuer, reason, key, .. } = given;
        let [again, release] = [given.write_again, given.release].map(i64::from);
        if let Some(id) = self.find_command(given).await? {
            return Ok(id);
        }
        let values = args![eventid, command, target, params, issuer, reason, key, again, release];
        let mut tx = self.begin().await?;
        let id = match tx.execute(insert, &values).await {
            // Another insert of the same command committed after the lookup above.
            Err(error) if error.is_duplicate() => {
                drop(tx);
                self.find_command(given).await?
            }
            inserted => {
                inserted?;
                let id = tx.find_command(given).await?;
                tx.commit(&[Topic::Inputs]).await.map_err(Error::of_commit)?;
                id
            }
        };
        id.ok_or(Error::Conflict("the command was deleted while it was being stored"))
    }

    /// The id under which this command is stored. It is an error if another command has its key.
    pub async fn find_command(&mut self, given: &Command) -> Result<Option<i64>> {
        let sql =
            format!("SELECT {COLUMNS}, id FROM bt_commands WHERE eventid = ? AND commandkey = ?");
        let Some(row) = self.fetch(&sql, &args![&given.eventid, &given.key]).await?.pop() else {
            return Ok(None);
        };
        let Command { command, target, params, write_again, release, .. } = &read_command(&row)?;
        if (command, target, params) != (&given.command, &given.target, &given.params)
            || (*write_again, *release) != (given.write_again, given.release)
        {
            return Err(Error::Conflict(
                "the event has another command with this key, so this one is not stored; give each \
                 command a key of its own",
            ));
        }
        row.optional_int(9)
    }

    /// The command's result, once a controller has given it one.
    pub async fn command_result(&mut self, id: i64) -> Result<Option<Text>> {
        let sql = "SELECT result FROM bt_commands WHERE id = ?";
        let result = self.read(sql, &args![id], |row| row.optional_text(0)).await?.pop();
        result.ok_or(Error::Conflict("the command was deleted before it had a result"))
    }

    /// The oldest commands that have no result yet, with their ids.
    pub async fn waiting_commands(&mut self, skip_locked: bool) -> Result<Vec<(i64, Command)>> {
        let sql = format!(
            "SELECT {COLUMNS}, id FROM bt_commands {} WHERE {} IS NULL ORDER BY id LIMIT ? {}",
            self.phrases.by_index("bt_commands_waiting"),
            self.phrases.rectime,
            self.phrases.skip_locked(skip_locked)
        );
        self.read(&sql, &args![COMMANDS_PER_TICK], |row| Ok((row.int(9)?, read_command(row)?)))
            .await
    }

    /// All commands for an event, oldest first.
    pub async fn commands_of(&mut self, eventid: &str) -> Result<Vec<PastCommand>> {
        let created = self.phrases.micros_of("createtime");
        let sql = format!(
            "SELECT {COLUMNS}, {created}, result FROM bt_commands WHERE eventid = ? ORDER BY id"
        );
        let read = |row: &Row| {
            let (created, result) = (row.optional_time(9)?, row.optional_text(10)?);
            Ok(PastCommand { command: read_command(row)?, created, result })
        };
        self.read(&sql, &args![eventid], read).await
    }

    pub(crate) async fn answer_commands(&mut self, results: &[(i64, Text)]) -> Result<()> {
        for (id, result) in results {
            let sql = format!(
                "UPDATE bt_commands SET rectime = {}, result = ? WHERE id = ?",
                self.phrases.now
            );
            if self.execute(&sql, &args![result, *id]).await? == 0 {
                return Err(Error::Conflict(
                    "a command was deleted while the controller applied it",
                ));
            }
        }
        Ok(())
    }
}
