//! The file of a task's skipped records.
//!
//! It is written from `bt_skips` after the last commit. The records have committed there with their
//! chunks, so each is in the file once, however many attempts the task took.

use std::path::Path;
use std::sync::Arc;

use rowcall_datasource::{CommitKey, Skipped};
use rowcall_record::fail;

use crate::config::{PartTable, PathConfig, PlanContext};
use crate::files::{Destination, Encoder, FileWriter, PathTemplate, could_match};
use crate::formats::FORMATS;
use crate::session::check_not_ended;
use crate::writer::claim;
use crate::{Batch, BlockingSession, Fault, Item, Record, Result, Value, Writer};

/// How many records are fetched at once. Each may be large.
const PAGE_ROWS: usize = 200;

/// The key `rejects`, once it has been checked.
pub struct RejectsPlan {
    pub path: PathTemplate,
    encoder: Arc<dyn Encoder>,
}

impl RejectsPlan {
    /// `parts` are the task's reader and writer, whose files this one must not replace or join.
    pub fn new(at: &PathConfig, parts: [&PartTable; 2], context: &PlanContext<'_>) -> Result<Self> {
        let (path, near) = (at.path(), parts.iter().filter(|it| it.location() == at.location()));
        if let Some(other) = near.filter_map(|it| it.path()).find(|it| could_match(it, path)) {
            fail!("rejects needs a file of its own, but the task also has the path {other}");
        }
        let extension = Path::new(path.trim_end_matches(".gz")).extension();
        let mut keys = match extension.and_then(|it| it.to_str()) {
            Some("jsonl") => toml::toml! { kind = "jsonl" },
            Some("xlsx") => fail!("rejects is a CSV file, or JSON Lines if it ends in .jsonl"),
            // Bad records are where a stranger's text is likeliest, and people open this file.
            _ => toml::toml! {
                kind = "csv"
                fields = ["file", "line", "cause", "record"]
                formulas = "escape"
            },
        };
        keys.insert("path".to_owned(), path.into());
        keys.extend(at.location().map(|name| ("location".to_owned(), name.into())));
        let table: PartTable = keys.try_into()?;
        let planner = FORMATS.iter().find(|it| it.0 == table.kind).and_then(|it| it.2);
        let (path, encoder) =
            context.with_files(table, planner.expect("both formats have writers"))?;
        Ok(Self { path, encoder })
    }

    /// Finds out before the task writes anything whether the file can be written. `target` leads to
    /// the source that keeps the checkpoint.
    pub fn prepare(&self, target: &BlockingSession) -> Result<Rejects> {
        let task = target.context.task();
        let file = self
            .path
            .until(target.context.end())
            .fill(&task.template_params())
            .map_err(Fault::fatal)?;
        claim(&file, target)?;
        // The task's writer may keep its drafts in the same folder.
        let key = format!("rejects-{}", task.key());
        let to = Destination { file, key, attempt: task.spec.attempt, appends: false };
        let mut writer = FileWriter::new(to, self.encoder.clone());
        writer.open(None)?;
        writer.discard();
        Ok(Rejects { writer, target: target.clone() })
    }
}

/// The file of one try.
pub struct Rejects {
    writer: FileWriter,
    target: BlockingSession,
}

impl Rejects {
    /// Writes the file, even for a `count` of 0, so that none from an earlier run stays.
    pub fn publish(mut self, count: u64) -> Result<()> {
        self.writer.open(None)?;
        self.write(count).and_then(|()| self.writer.finish()).inspect_err(|_| self.writer.discard())
    }

    fn write(&mut self, count: u64) -> Result<()> {
        let (key, mut written, mut after) = (CommitKey::of(self.target.context.task()), 0, 0);
        while written < count {
            check_not_ended(self.target.context.end())?;
            let page = self.target.call(async |it| it.skipped_by(&key, after, PAGE_ROWS).await)?;
            let Some(last) = page.last() else {
                fail!(
                    "bt_skips has only {written} of the task's {count} skipped records, so its \
                     rejects would be incomplete; put them back, or take the key rejects out"
                );
            };
            (written, after) = (written + page.len() as u64, last.skipped.number);
            let mut items: Vec<_> = page.iter().map(|it| Item::kept(record(&it.skipped))).collect();
            let mut batch = Batch::new(&mut items);
            self.writer.write(&mut batch)?;
            if batch.records().count() < page.len() {
                fail!("a skipped record cannot be written to the task's rejects");
            }
            self.writer.position()?;
        }
        Ok(())
    }
}

fn record(skipped: &Skipped) -> Record {
    let mut record = Record::new();
    record.set("file", if skipped.file.is_empty() { Value::NULL } else { (&skipped.file).into() });
    record.set_number("line", skipped.line);
    record.set("cause", &skipped.cause);
    record.set("record", &skipped.record);
    record
}
