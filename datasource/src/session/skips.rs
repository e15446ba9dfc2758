//! `bt_skips`, the bad records that chunk tasks passed over; and purging it and `bt_marks`.

use rowcall_common::task::Task;
use rowcall_connection::{Classify, ErrorClass};
use rowcall_record::{FileForm, Row, line_label};
use serde::Serialize;

use super::Session;
use crate::error::Result;
use crate::fence::CommitKey;

/// How many rows one statement deletes.
const BATCH: u32 = 1000;

/// The column `head` holds a file's head and then, if it has a foot, this character and that.
const FOOT_SEPARATOR: char = '\u{1c}';

/// One bad record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    /// Its number among all records that its task read, from 1.
    pub number: u64,
    pub file: String,
    pub line: u64,
    pub cause: String,
    /// The record as it stood in its file, or else as JSON.
    pub record: String,
    #[serde(skip)]
    pub form: FileForm,
}

impl Skipped {
    /// Where the record came from, for a message.
    pub fn label(&self) -> String {
        line_label(&self.file, self.line)
    }
}

/// A bad record with its task, as an operator fetches it.
#[derive(Clone, Debug, Serialize)]
pub struct SkippedRow {
    pub path: String,
    #[serde(flatten)]
    pub skipped: Skipped,
    #[serde(skip)]
    pub taskkey: String,
}

/// `bt_skips` is in the same schema as `bt_marks`.
fn skips_table(commit_table: &str) -> String {
    format!("{}bt_skips", commit_table.trim_end_matches("bt_marks"))
}

impl Session {
    pub(super) async fn insert_skipped(
        &mut self,
        commit_table: &str,
        task: &Task,
        skipped: &[Skipped],
    ) -> Result<()> {
        // Each record may be large.
        for some in skipped.chunks(8) {
            let owner = [task.run_key(), task.key(), task.work.eventid.to_string(), task.path()];
            let mut sql = format!(
                "INSERT INTO {} (runkey, taskkey, eventid, path, file, cause, record, \
                 head, encoding, blocks, number, line) VALUES ",
                skips_table(commit_table)
            );
            for Skipped { number, file, line, cause, record, form } in some {
                sql.push('(');
                let head = match form.foot.is_empty() && !form.head.contains(FOOT_SEPARATOR) {
                    true => form.head.clone(),
                    false => format!("{}{FOOT_SEPARATOR}{}", form.head, form.foot),
                };
                for text in owner.iter().chain([file, cause, record, &head, &form.encoding]) {
                    self.source.syntax.push_string(text, &mut sql);
                    sql.push(',');
                }
                sql += &format!("{},{number},{line}),", u8::from(form.has_blocks));
            }
            self.connection()?.execute(sql.trim_end_matches(',')).await?;
        }
        Ok(())
    }

    /// Up to `limit` of the records that an event's tasks skipped in this source, ordered by task
    /// key and number, and starting after the given ones.
    pub async fn skipped(
        &mut self,
        run_key: &str,
        (task, number): (&str, u64),
        limit: usize,
    ) -> Result<Vec<SkippedRow>> {
        let [run, task] = [run_key, task].map(|it| self.source.syntax.string(it));
        let condition = format!("runkey = {run} AND (taskkey, number) > ({task}, {number})");
        self.select_skipped(&condition, limit).await
    }

    /// Up to `limit` of the records that one task skipped, in order, starting after this number.
    pub async fn skipped_by(
        &mut self,
        task: &CommitKey,
        after: u64,
        limit: usize,
    ) -> Result<Vec<SkippedRow>> {
        self.select_skipped(&format!("{} AND number > {after}", task.condition()), limit).await
    }

    async fn select_skipped(&mut self, condition: &str, limit: usize) -> Result<Vec<SkippedRow>> {
        let connection = self.start().await?;
        let Some(table) = connection.find_commit_table(false).await? else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT taskkey, path, file, cause, record, head, encoding, number, line, blocks \
             FROM {} WHERE {condition} ORDER BY taskkey, number LIMIT {limit}",
            skips_table(&table)
        );
        let read = |row: &Row| {
            let [taskkey, path, file, cause, record, head, encoding] =
                std::array::from_fn(|at| row.get(at).text.to_owned());
            let [number, line, blocks] = [7, 8, 9].map(|at| row.get(at).text.parse().unwrap_or(0));
            let (head, foot) = head.rsplit_once(FOOT_SEPARATOR).unwrap_or((&head, ""));
            let form = FileForm {
                head: head.into(),
                foot: foot.into(),
                encoding,
                has_blocks: blocks != 0,
            };
            SkippedRow {
                taskkey,
                path,
                skipped: Skipped { number, file, line, cause, record, form },
            }
        };
        match connection.select(&sql).await {
            Err(error) if error.class() == ErrorClass::NoTable => Ok(Vec::new()),
            rows => self.finish(rows?.iter().map(read).collect()),
        }
    }

    /// Deletes the records that these tasks skipped.
    pub async fn delete_skipped(&mut self, tasks: &[CommitKey]) -> Result<()> {
        for task in tasks {
            let connection = self.start().await?;
            if let Some(table) = connection.find_commit_table(false).await? {
                let rows = format!("FROM {} WHERE {}", skips_table(&table), task.condition());
                match connection.select(&format!("SELECT number {rows} LIMIT 1")).await {
                    // A task that skips nothing needs neither the table nor a right to it.
                    Err(it) if matches!(it.class(), ErrorClass::NoTable | ErrorClass::Denied) => {}
                    Err(error) => return Err(error),
                    Ok(found) if found.is_empty() => {}
                    Ok(_) => connection.commit_at_once(&format!("DELETE {rows}")).await?,
                }
            }
            self.finish(())?;
        }
        Ok(())
    }

    /// Deletes the commit records and skipped records of one or more events, in batches.
    pub async fn delete_commit_records(&mut self, run_keys: &[&str]) -> Result<()> {
        let keys: Vec<_> = run_keys.iter().map(|key| self.source.syntax.string(key)).collect();
        let (source, condition) = (self.source.clone(), format!("runkey IN ({})", keys.join(", ")));
        loop {
            match source.with_timeout(self.delete_batch(&condition)).await {
                Ok(true) => self.is_clean = true,
                Err(error) if error.class() == ErrorClass::NoTable => return Ok(()),
                deleted => return deleted.and_then(|_| self.finish(())),
            }
        }
    }

    /// Returns whether there were any rows to delete.
    async fn delete_batch(&mut self, condition: &str) -> Result<bool> {
        let (syntax, connection) = (self.source.syntax, self.start().await?);
        let Some(table) = connection.find_commit_table(false).await? else { return Ok(false) };
        let skips = (skips_table(&table), "runkey, taskkey, number");
        for (table, key) in [skips, (table, "runkey, taskkey")] {
            let some = format!("SELECT {key} FROM {table} WHERE {condition} LIMIT");
            let delete = match syntax.has_delete_limit {
                true => format!("DELETE FROM {table} WHERE {condition} LIMIT {BATCH}"),
                false => format!("DELETE FROM {table} WHERE ({key}) IN ({some} {BATCH})"),
            };
            match connection.select(&format!("{some} 1")).await {
                // A login that runs no chunk task needs no right to `bt_skips`.
                Err(error) if key.ends_with("number") && error.class() == ErrorClass::Denied => {}
                Err(error) => return Err(error),
                Ok(rows) if rows.is_empty() => {}
                Ok(_) => return connection.commit_at_once(&delete).await.map(|()| true),
            }
        }
        Ok(false)
    }
}
