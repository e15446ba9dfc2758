//! Rewriting the cron lines of schema version 1, so that they keep their days.
//!
//! The rewrite precedes the migration, and a rewritten line means the same to the old release. So
//! every schedule keeps its days if the upgrade is interrupted, and the next try does the rest.

use rowcall_common::Text;
use rowcall_common::cron::rewritten_from_first_release;
use rowcall_connection::ConnectError;
use rowcall_schema::Mismatch;

use crate::sql::{Phrases, Row};
use crate::{Database, Error, Result};

/// A schedule whose cron line would be refused, or would name other days, after the upgrade.
#[derive(Clone, Debug)]
pub struct CronRewrite {
    pub scheduleid: Text,
    pub old: String,
    pub new: String,
}

impl CronRewrite {
    /// The UPDATE. It does nothing once the schema is upgraded, because a line written after that
    /// has the new meaning. Neither line contains a character that needs escaping.
    pub fn sql(&self) -> String {
        format!(
            "UPDATE bt_schedules SET cron = '{}' WHERE cron = '{}'\n  \
             AND NOT EXISTS (SELECT 1 FROM bt_migrations WHERE version > 1);\n",
            self.new, self.old
        )
    }
}

impl Database {
    /// The version of the schema, if there is one and it is older than this build's.
    pub async fn older_schema(&self) -> Result<Option<usize>> {
        match self.verify_schema().await {
            Err(Error::Schema(Mismatch::Older(version))) => Ok(Some(version)),
            Ok(()) | Err(Error::Schema(_) | Error::Connect(ConnectError::NoFile(_))) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The lines that are yet to be rewritten, by the schedule's id.
    pub async fn cron_rewrites(&self) -> Result<Vec<CronRewrite>> {
        if self.older_schema().await? != Some(1) {
            return Ok(Vec::new());
        }
        let cron = Phrases::of(self.dialect()).text_of("cron");
        let sql = format!("SELECT scheduleid, {cron} FROM bt_schedules ORDER BY scheduleid");
        let read = |row: &Row| {
            let (scheduleid, old) = (row.text(0)?, row.string(1)?);
            Ok(rewritten_from_first_release(&old).map(|new| CronRewrite { scheduleid, old, new }))
        };
        Ok(self.store().read(&sql, &[], read).await?.into_iter().flatten().collect())
    }

    /// Rewrites those lines, all or none, and returns them. It must precede [`Database::migrate`].
    pub async fn rewrite_cron_lines(&self) -> Result<Vec<CronRewrite>> {
        let (rewrites, mut store) = (self.cron_rewrites().await?, self.store());
        if !rewrites.is_empty() {
            let mut tx = store.begin().await?;
            for rewrite in &rewrites {
                tx.run(&rewrite.sql()).await?;
            }
            tx.commit(&[]).await?;
        }
        Ok(rewrites)
    }
}
