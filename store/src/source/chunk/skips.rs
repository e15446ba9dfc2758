//! `bt_skips`: the bad records that chunk tasks passed over. Each commits with its chunk's mark.

use rowcall_common::task::Task;
use rowcall_record::{FileForm, line_label};
use serde::Serialize;

use super::literal;
use crate::source::Session;
use crate::source::failure::Failure;
use crate::{Error, Result};

/// One bad record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    /// Its number among all records that its task read, from 1.
    pub number: u64,
    pub file: String,
    pub line: u64,
    pub cause: String,
    /// As it stood in its file, or else as JSON.
    pub record: String,
    #[serde(skip)]
    pub form: FileForm,
}

impl Skipped {
    pub fn place(&self) -> String {
        line_label(&self.file, self.line)
    }
}

/// The task whose records they are.
#[derive(Clone, Debug)]
pub struct Owner([String; 4]);

impl Owner {
    pub fn of(task: &Task) -> Self {
        Self([task.run_key(), task.key(), task.work.eventid.to_string(), task.path()])
    }
}

/// A bad record, as an operator fetches it.
#[derive(Clone, Debug, Serialize)]
pub struct SkippedRow {
    pub path: String,
    #[serde(flatten)]
    pub skipped: Skipped,
    #[serde(skip)]
    pub taskkey: String,
}

/// It stands beside the table of marks.
pub(in crate::source) fn skips_table(marks_table: &str) -> String {
    format!("{}bt_skips", marks_table.trim_end_matches("bt_marks"))
}

impl Session {
    pub(super) async fn keep_skipped(&mut self, owner: &Owner, skipped: &[Skipped]) -> Result<()> {
        if skipped.is_empty() {
            return Ok(());
        }
        let table = skips_table(&self.marks_table().await?);
        let dialect = self.dialect();
        for some in skipped.chunks(8) {
            let mut sql = format!(
                "INSERT INTO {table} (runkey, taskkey, eventid, path, file, cause, record, \
                 head, encoding, blocks, number, line) VALUES "
            );
            for Skipped { number, file, line, cause, record, form } in some {
                sql.push('(');
                for text in owner.0.iter().chain([file, cause, record, &form.head, &form.encoding])
                {
                    literal::string(dialect, text, &mut sql);
                    sql.push(',');
                }
                sql += &format!("{},{number},{line}),", u8::from(form.has_blocks));
            }
            self.run(sql.trim_end_matches(',')).await?;
        }
        Ok(())
    }

    /// The next of the records that an event's tasks skipped in this source, task by task,
    /// after a task's key and a record's number. Each may be large.
    pub async fn skipped(
        &mut self,
        run_key: &str,
        (task, number): (&str, u64),
        limit: usize,
    ) -> Result<Vec<SkippedRow>> {
        self.start().await?;
        let Some(marks) = self.find_marks().await? else { return Ok(Vec::new()) };
        let text = |text: &str| {
            let mut sql = String::new();
            literal::string(self.dialect(), text, &mut sql);
            sql
        };
        let (table, run, task) = (skips_table(&marks), text(run_key), text(task));
        let sql = format!(
            "SELECT taskkey, path, number, file, line, cause, record, head, encoding, blocks FROM {table} \
             WHERE runkey = {run} AND (taskkey, number) > ({task}, {number}) \
             ORDER BY taskkey, number LIMIT {limit}"
        );
        let rows = match self.connection()?.driver.fetch_unprepared(&sql).await.map_err(Error::from)
        {
            Err(error) if error.failure() == Failure::NoTable => return Ok(Vec::new()),
            rows => rows?,
        };
        self.sound = true;
        let read = |row: &crate::sql::Row| {
            let (number, line) = (row.int(2)? as u64, row.int(4)? as u64);
            let text = |index| row.unprepared_text(index).map(Option::unwrap_or_default);
            let (file, cause, record) = (text(3)?, text(5)?, text(6)?);
            let form =
                FileForm { head: text(7)?, encoding: text(8)?, has_blocks: row.int(9)? != 0 };
            let skipped = Skipped { number, file, line, cause, record, form };
            Ok(SkippedRow { taskkey: text(0)?, path: text(1)?, skipped })
        };
        rows.iter().map(read).collect()
    }
}
