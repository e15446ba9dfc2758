//! Creating and upgrading the tables, and telling people what an upgrade changes.

use rowcall_common::cron::rewritten_from_first_release;
use rowcall_common::definitions::ScheduleRow;
use rowcall_common::text::quoted;
use rowcall_controller::plan::changed_maps;
use rowcall_datasource::Sources;
use rowcall_store::{CronRewrite, Store};

use crate::text::inline;
use crate::{Client, Error, Result};

/// The version of the schema in release 0.1.0, whose rules for maps have changed since.
const FIRST_VERSION: usize = 1;

/// How many changed steps or lines of one map are named.
const NAMED_PER_MAP: usize = 10;

impl Client {
    /// Like [`Client::open`], but first creates or upgrades the database if it is a SQLite file.
    pub async fn open_or_create(&self, note: impl Fn(String)) -> Result<Store> {
        if self.database.file().is_none() {
            return self.open().await;
        }
        let found = self.migrate(&note).await?;
        self.changed_maps(found).await?.into_iter().for_each(note);
        Ok(self.database.store())
    }

    /// Creates or upgrades the tables. Returns the version that they had, which is 0 for none.
    pub async fn migrate(&self, note: impl FnMut(String)) -> Result<usize> {
        describe_rewrites(&self.database.rewrite_cron_lines().await?).for_each(note);
        Ok(self.database.migrate().await?)
    }

    /// Returns the SQL that upgrades older tables, or else the SQL for an empty database.
    pub async fn migration_script(&self, note: impl Fn(String)) -> Result<String> {
        let database = &self.database;
        let older = database.older_schema().await.unwrap_or_else(|error| {
            note(format!(
                "This SQL is for an empty database, and upgrades none, since {database} cannot be read: {error}"
            ));
            None
        });
        let rewrites = if older.is_some() { database.cron_rewrites().await? } else { Vec::new() };
        self.changed_maps(older.unwrap_or(0)).await?.into_iter().for_each(note);
        let comments = describe_rewrites(&rewrites).map(|line| format!("-- {line}\n"));
        let tables = rowcall_schema::script(database.dialect(), older.unwrap_or(0));
        Ok(comments.chain(rewrites.iter().map(CronRewrite::sql)).chain([tables]).collect())
    }

    /// Creates Rowcall's tables in a source, unless they are there.
    pub async fn migrate_source(&self, name: &str) -> Result<()> {
        Ok(Sources::new(&self.settings).migrate(name).await?)
    }

    pub fn source_migration_script(&self, name: &str) -> Result<String> {
        Ok(Sources::new(&self.settings).get(name)?.migration_script())
    }

    /// Describes the stored maps whose meaning is changed by an upgrade from this schema version.
    pub async fn changed_maps(&self, from: usize) -> Result<Vec<String>> {
        if from != FIRST_VERSION {
            return Ok(Vec::new());
        }
        let unread = "the maps cannot be read, to list those whose meaning the upgrade changes";
        let stored = self.database.store().first_version_maps().await;
        let mut lines = Vec::new();
        for (change, maps) in changed_maps(&stored.map_err(|it| Error::other(unread, it))?) {
            lines.push(format!("  {}:", change.describe()));
            for (map, steps) in maps {
                let (named, more) = steps.split_at(steps.len().min(NAMED_PER_MAP));
                let more = (!more.is_empty()).then(|| format!(" and {} more", more.len()));
                let line = format!("    {map}: {}{}", named.join(", "), more.unwrap_or_default());
                lines.push(inline(&line).into());
            }
        }
        let head =
            "New events of these maps, and of any that use them as sub-maps, may run differently.";
        Ok((!lines.is_empty()).then(|| head.to_owned()).into_iter().chain(lines).collect())
    }
}

fn describe_rewrites(rewrites: &[CronRewrite]) -> impl Iterator<Item = String> {
    let head = "These cron lines mean something else in this version, or are refused. They are \
                rewritten so that they keep their days; make the same change in your map files:";
    let line = |CronRewrite { scheduleid, old, new, .. }: &CronRewrite| {
        inline(&format!("  schedule {}: '{old}' is now '{new}'", quoted(scheduleid))).into_owned()
    };
    rewrites.first().map(|_| head.to_owned()).into_iter().chain(rewrites.iter().map(line))
}

/// Returns a note for each cron line of a file that would undo what the upgrade rewrote, because it
/// named other days in version 0.1.0. If the stored schedules are unknown, any such line may do so.
pub(crate) fn undone_rewrites(
    given: &[ScheduleRow],
    stored: Option<&[ScheduleRow]>,
) -> Vec<String> {
    let note = |row: &ScheduleRow| {
        let new = rewritten_from_first_release(&row.cron)?;
        let is_rewrite = |it: &ScheduleRow| it.scheduleid == row.scheduleid && it.cron == new;
        let effect = match stored {
            Some(stored) if !stored.iter().any(is_rewrite) => return None,
            Some(_) => "replaces a stored line that fires on more days",
            None => "fires on fewer days than it did in version 0.1.0",
        };
        let (id, old, new) = (quoted(&row.scheduleid), quoted(&row.cron), quoted(&new));
        Some(format!(
            "note: schedule {id}: {old} {effect}, since a day must now match both the day and the \
             weekday; to keep the days of 0.1.0, write {new}"
        ))
    };
    given.iter().filter_map(note).collect()
}
