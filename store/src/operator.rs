//! `bt_commands`: operators' commands and their results.

use rowcall_common::Text;
use rowcall_common::operator::Command;

use crate::sql::{Phrases, args};
use crate::{Dialect, Error, Result, Store, Topic};

const COMMANDS_PER_TICK: u32 = 100;

/// Spelt as the index on waiting commands is.
pub(crate) fn is_waiting(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Sqlite { "NULLIF(rectime, '') IS NULL" } else { "rectime IS NULL" }
}

impl Store {
    /// Inserts a command, and returns its id.
    pub async fn add_command(&mut self, command: &Command) -> Result<i64> {
        let insert = "INSERT INTO bt_commands (eventid, command, target, params, issuer, reason) \
                      VALUES (?, ?, NULLIF(?, ''), NULLIF(?, ''), NULLIF(?, ''), NULLIF(?, ''))";
        let Command { eventid, command, target, params, issuer, reason } = command;
        let values = args![eventid, command, target, params, issuer, reason];
        let mut tx = self.begin().await?;
        let id = if tx.dialect == Dialect::MySql {
            tx.execute(insert, &values).await?;
            tx.number("SELECT CAST(LAST_INSERT_ID() AS SIGNED)", &[]).await?
        } else {
            tx.number(&format!("{insert} RETURNING id"), &values).await?
        };
        tx.commit(&[Topic::Inputs]).await?;
        id.ok_or(Error::Conflict("the database gave the command no id"))
    }

    /// The command's result, once a controller has given it one.
    pub async fn command_result(&mut self, id: i64) -> Result<Option<Text>> {
        let sql = "SELECT result FROM bt_commands WHERE id = ?";
        let result = self.read(sql, &args![id], |row| row.optional_text(0)).await?.pop();
        result.ok_or(Error::Conflict("the command was deleted before it had a result"))
    }

    /// The oldest commands that have no result yet, with their ids.
    pub async fn waiting_commands(&mut self, unlocked_only: bool) -> Result<Vec<(i64, Command)>> {
        let sql = format!(
            "SELECT id, eventid, command, target, params, issuer, reason FROM bt_commands {} \
             WHERE {} ORDER BY id LIMIT ? {}",
            self.dialect.by_index("bt_commands_waiting"),
            is_waiting(self.dialect),
            if unlocked_only { self.dialect.skip_locked() } else { "" }
        );
        self.read(&sql, &args![COMMANDS_PER_TICK], |row| {
            let command = Command {
                eventid: row.string(1)?,
                command: row.string(2)?,
                target: row.string(3)?,
                params: row.string(4)?,
                issuer: row.string(5)?,
                reason: row.string(6)?,
            };
            Ok((row.int(0)?, command))
        })
        .await
    }

    pub(crate) async fn answer_commands(&mut self, results: &[(i64, Text)]) -> Result<()> {
        for (id, result) in results {
            let sql = format!(
                "UPDATE bt_commands SET rectime = {}, result = ? WHERE id = ?",
                self.dialect.now()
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
