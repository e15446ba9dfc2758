//! Finds out whether a reader's query can see what a writer changes, as far as the catalog shows.

use std::collections::{BTreeMap, BTreeSet};

use super::{Connection, Session};
use crate::backend::Backend;
use crate::dispatch::dispatch;
use crate::error::Result;
use crate::reach::{Catalog, Reach};
use crate::script::{Effects, Name, Operation, Script};
use crate::syntax::Syntax;

/// The tables that a step's writers change. Each has an id that is the same in every source.
#[derive(Debug, Default)]
pub struct ChangedTables {
    /// By their ids: the name, and whether each record changes only the row with the reader's key.
    tables: BTreeMap<String, (String, bool)>,
    /// Whether rows are deleted, which foreign keys may pass on.
    deletes: bool,
}

impl Session {
    /// Adds the tables that a `sql` writer changes. `key` is the reader's.
    pub async fn add_changes_of_script(
        &mut self,
        script: &Script,
        key: &[String],
        changed: &mut ChangedTables,
    ) -> Result<()> {
        let mut reach = self.reach_of_script(script).await?;
        reach.indirect.extend(script.tables_changed_freely(key));
        self.add_changes(reach, true, changed).await
    }

    /// Adds the tables that a write reaches. `is_by_key` holds for those that it names itself.
    pub async fn add_changes(
        &mut self,
        reach: Reach,
        is_by_key: bool,
        changed: &mut ChangedTables,
    ) -> Result<()> {
        changed.deletes |= reach.writes.iter().any(|it| it.1 == Operation::Delete);
        let connection = self.start().await?;
        for name in BTreeSet::from_iter(reach.writes.iter().map(|it| &it.0)) {
            for id in connection.look_up(name, false).await?.tables {
                let entry = changed.tables.entry(id).or_insert((name.name.clone(), true));
                entry.1 &= is_by_key && !reach.indirect.contains(name);
            }
        }
        self.finish(())
    }

    /// A table whose changes may alter the rows that a reader has yet to read. That is any which
    /// its query depends on, unless it only joins the row that the record itself changes.
    pub async fn overlap(
        &mut self,
        query: &Script,
        key: &[String],
        changed: &ChangedTables,
    ) -> Result<Option<String>> {
        let (syntax, mut pending) = (self.source.syntax, Effects::of(query));
        let (mut joined, mut seen) = (query.joined_tables(key), Effects::default());
        let (connection, mut met) = (self.start().await?, BTreeSet::new());
        let mut found = None;
        while found.is_none() {
            let behind = if let Some(name) = pending.reads.pop() {
                // If the table is named again, that counts as any other use.
                let is_joined = joined.contains(&name);
                joined.retain(|it| *it != name);
                if !is_joined && seen.reads.contains(&name) {
                    continue;
                }
                let behind = connection.look_up(&name, changed.deletes).await?;
                for id in &behind.tables {
                    if let Some((table, is_by_key)) = changed.tables.get(id)
                        && !(*is_by_key && is_joined && met.insert(id.clone()))
                    {
                        found = Some(table.clone());
                    }
                }
                seen.reads.extend((!is_joined).then_some(name));
                behind
            } else {
                let Some(sql) = connection.catalog().await.new_routines(&mut pending, &mut seen)
                else {
                    break;
                };
                connection.ask(&sql).await?
            };
            behind.add_to(&mut pending, syntax);
            if pending.is_opaque {
                let mut here = changed.tables.iter().filter(|it| connection.has_table(it.0));
                found = found.or(here.next().map(|it| it.1.0.clone()));
            }
        }
        self.finish(found)
    }
}

/// What the catalog has under some names.
#[derive(Default)]
struct Behind {
    tables: Vec<String>,
    /// SQL, and the schema of its bare names.
    code: Vec<(String, String)>,
}

impl Behind {
    fn add_to(&self, effects: &mut Effects, syntax: &Syntax) {
        for (sql, schema) in &self.code {
            // The catalog gives nothing for the SQL that it hides from the login.
            effects.is_opaque |= sql.is_empty();
            effects.add(syntax, sql, Some(&**schema).filter(|it| !it.is_empty()));
        }
    }
}

impl Connection {
    async fn catalog(&mut self) -> &'static Catalog {
        async fn of<B: Backend>(_: &mut B) -> &'static Catalog {
            B::CATALOG
        }
        dispatch!(self, |it| of(it))
    }

    async fn look_up(&mut self, name: &Name, with_parents: bool) -> Result<Behind> {
        let sql = (self.catalog().await.read)(name, with_parents);
        self.ask(&sql).await
    }

    async fn ask(&mut self, sql: &str) -> Result<Behind> {
        let mut behind = Behind::default();
        for row in self.select(sql).await? {
            let (text, schema) = (row.get(1).text, row.get(2).text);
            match row.get(0).text {
                "table" => behind.tables.push(format!("{}\n{text}", self.server)),
                _ => behind.code.push((text.to_owned(), schema.to_owned())),
            }
        }
        Ok(behind)
    }

    fn has_table(&self, id: &str) -> bool {
        id.split_once('\n').is_some_and(|it| *it.0 == *self.server)
    }
}
