//! The writer that inserts, upserts or updates a row for each record.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_datasource::{
    ChangedTables, Choices, DEFAULT, DataSource, Error, Insert, RowGroup, Session, Table,
    Unchanged, WriteMode,
};
use rowcall_record::convert::Notation;
use rowcall_record::names::{find, hint, is_alike};
use rowcall_record::{Kind, Shape, Value, fail, refuse};
use serde::Deserialize;

use super::meaning::{check_parts_are_plain, check_parts_have_zones, may_differ_from_session};
use super::sequences::{IdColumn, Sequences};
use super::writer::{DatabaseWriter, Statements, is_constant_field};
use crate::config::{Names, PartTable, PlanContext};
use crate::processors::{FieldSource, Projection, Projector, missing_value};
use crate::session::BlockingSession;
use crate::step::StepZone;
use crate::{Processor, Record, Result, Writer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    source: Option<String>,
    table: String,
    #[serde(default)]
    mode: WriteMode,
    /// The columns to upsert or update by, in place of the primary key.
    key: Option<Names>,
    /// Maps fields to columns of other names.
    #[serde(default)]
    columns: BTreeMap<String, String>,
    #[serde(default)]
    sequences: Sequences,
    /// Says that no two records have the same key.
    #[serde(default)]
    distinct_keys: bool,
}

impl TableConfig {
    pub(crate) fn inserts(&self) -> bool {
        self.mode == WriteMode::Insert
    }

    pub(crate) fn plan(
        context: &PlanContext<'_>,
        table: PartTable,
    ) -> Result<(Self, Arc<DataSource>)> {
        let config: Self = context.parse(table)?;
        let source = context.source(config.source.as_deref())?;
        if config.key.is_some() && config.inserts() {
            fail!("a key is for mode = \"upsert\" or \"update\"");
        }
        Ok((config, source))
    }

    fn find(&self, session: &BlockingSession) -> Result<Table> {
        let Some(table) = session.call(async |it| it.find_table(&self.table).await)? else {
            let (source, name) = (quoted(session.source.name()), quoted(&self.table));
            fail!("the source {source} has no table {name}, or its login may not see it");
        };
        Ok(table)
    }

    /// Whether these fields are part of the key by which it updates or upserts.
    fn has_in_key(&self, table: &Table, fields: &[String]) -> bool {
        let primary = table.columns.iter().filter(|it| it.in_primary_key).map(|it| it.name.clone());
        let key: Vec<_> = self.key.clone().map_or_else(|| primary.collect(), Vec::from);
        let is_in_key = |field: &String| {
            let renamed = self.columns.iter().find(|it| is_alike(it.0, field));
            find(&key, renamed.map_or(field, |it| it.1)).is_some()
        };
        !self.inserts() && fields.iter().all(is_in_key)
    }

    /// See [`WriterPlan::add_changes`](crate::WriterPlan::add_changes).
    pub(crate) fn add_changes(
        &self,
        session: &BlockingSession,
        key: &[String],
        changed: &mut ChangedTables,
    ) -> Result<()> {
        let table = self.find(session)?;
        let is_renamed = key.iter().any(|field| self.columns.keys().any(|it| is_alike(it, field)));
        let is_by_key = self.has_in_key(&table, key) && !is_renamed;
        session.call(async |it| {
            let reach = it.reach_of_table(&table, self.mode).await?;
            it.add_changes(reach, is_by_key, changed).await
        })
    }

    /// See [`WriterPlan::check_partitions`](crate::WriterPlan::check_partitions).
    pub(crate) fn check_partitions(
        &self,
        session: &BlockingSession,
        key: Option<&[String]>,
    ) -> Result<()> {
        match key {
            _ if self.inserts() || self.distinct_keys => Ok(()),
            Some(key) if self.has_in_key(&self.find(session)?, key) => Ok(()),
            _ => fail!(
                "partitions run in any order, so of two records with the same key the earlier may \
                 win; take partitions out, or give the writer distinct_keys = true if no key \
                 occurs twice"
            ),
        }
    }

    /// The writer, and the last processor, which maps fields to columns.
    pub(crate) fn parts(
        &self,
        session: BlockingSession,
    ) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
        let (name, table, mode) = (quoted(&self.table), Arc::new(self.find(&session)?), self.mode);
        let reach = session.call(async |it| it.reach_of_table(&table, mode).await)?;
        let zone = StepZone::of([&session])?;
        let columns = table.columns.iter().map(|column| column.name.clone()).collect();
        let mut target =
            Target { name, table, mode, columns, renames: Vec::new(), key: Vec::new() };
        if !self.inserts() {
            let names = self.key.clone().map(Vec::from).unwrap_or_default();
            target.key = target.unique_key(&names, &session)?;
        }
        let ids = if self.sequences == Sequences::Advance { target.id_columns() } else { vec![] };
        for (field, column) in &self.columns {
            target.renames.push((field.clone(), target.column(column)?));
        }
        let (mut seen, target) = (vec![false; target.columns.len()], Arc::new(target));
        let writer = DatabaseWriter::new(session, target.clone(), reach, ids)?;
        let projector = Projector::new(move |shape: &Shape| {
            target.projection(shape, &mut seen).map_err(|it| shape.blame(it))
        });
        Ok((Box::new(projector.in_zone(zone)), Box::new(writer)))
    }
}

/// A table, and how records go into it.
struct Target {
    name: String,
    table: Arc<Table>,
    mode: WriteMode,
    columns: Vec<String>,
    /// The fields that go to columns of other names, each with its column.
    renames: Vec<(String, usize)>,
    /// Empty if it only inserts.
    key: Vec<usize>,
}

impl Target {
    fn column(&self, name: &str) -> Result<usize> {
        match find(&self.columns, name) {
            Some(index) => Ok(index),
            None => fail!(
                "the table {} has no column {}{}",
                self.name,
                quoted(name),
                hint(name, &self.columns)
            ),
        }
    }

    fn unique_key(&self, names: &[String], session: &BlockingSession) -> Result<Vec<usize>> {
        let key: Vec<_> = match names {
            [] => (0..self.columns.len())
                .filter(|it| self.table.columns[*it].in_primary_key)
                .collect(),
            names => names.iter().map(|name| self.column(name)).collect::<Result<_>>()?,
        };
        let (verb, is_unique) = match self.mode {
            WriteMode::Update => {
                ("update", session.call(async |it| it.is_unique(&self.table, &key).await)?)
            }
            _ => ("upsert into", self.table.may_be_unique(&key)),
        };
        if key.is_empty() || !is_unique {
            fail!(
                "to {verb} {}, the writer's key must name the columns of its primary key or of a unique index",
                self.name
            );
        }
        Ok(key)
    }

    /// The columns with a sequence that can get new ids. An update leaves its key as it is.
    fn id_columns(&self) -> Vec<IdColumn> {
        let is_written = |at: &usize| self.mode != WriteMode::Update || !self.key.contains(at);
        let written = (0..self.columns.len()).filter(is_written);
        let ids = written.filter_map(|at| IdColumn::new(&self.table, at, Some(&self.columns[at])));
        ids.map(IdColumn::always_stored).collect()
    }

    /// `seen` has the columns that any record has had. A record without one gives NULL or `DEFAULT`
    /// for it where that has the same effect, so that sparse records share a statement.
    fn projection(&self, shape: &Shape, seen: &mut [bool]) -> Result<Projection> {
        let Self { name: table_name, table, key, .. } = self;
        let fields = self.field_of_each_column(shape)?;
        let (mut names, mut sources) = (Vec::new(), Vec::new());
        for (index, (column, field)) in table.columns.iter().zip(fields).enumerate() {
            let name = quoted(&column.name);
            sources.push(match field {
                Some(_) if column.computed => {
                    fail!("{table_name} computes its column {name} itself; drop the field with a processor")
                }
                Some(_) if let Some(part) = &column.rounding_member => {
                    fail!(
                        "the column {name} of {table_name} has a part of the type {part}, which may round \
                         without a word; write it with a sql writer, from fields that you convert"
                    )
                }
                Some(field) => {
                    seen[index] = true;
                    let nullable = column.nullable && !key.contains(&index);
                    match column.choices.clone() {
                        Some(choices) => one_of(choices, field, nullable),
                        None if column.has_zoned_parts() && may_differ_from_session(&shape.notation(field)) => {
                            FieldSource::Checked(field, Box::new(check_parts_have_zones))
                        }
                        None if column.has_date_parts() => FieldSource::Checked(field, Box::new(check_parts_are_plain)),
                        None => FieldSource::Converted { field, to: column.holds, nullable, special: Some(column.special) },
                    }
                }
                None if key.contains(&index) => refuse!("no field gives the key column {name}"),
                None if seen[index] && column.has_default && column.takes_default && key.is_empty() => {
                    FieldSource::Constant(DEFAULT.kind, DEFAULT.text.to_owned())
                }
                None if column.has_default || column.computed || !column.nullable || !key.is_empty() => continue,
                None if seen[index] => FieldSource::Constant(Kind::Null, String::new()),
                None => continue,
            });
            names.push(column.name.clone());
        }
        if shape.names.is_empty() {
            refuse!("it has no fields");
        }
        if self.mode == WriteMode::Update && names.iter().all(|it| self.is_in_key(it)) {
            refuse!("there is nothing to update in {table_name}, since all fields are of the key");
        }
        Ok(Projection::new(shape, shape.with_names(names), sources))
    }

    fn is_in_key(&self, column: &str) -> bool {
        self.key.iter().any(|it| self.columns[*it] == column)
    }

    fn field_of_each_column(&self, shape: &Shape) -> Result<Vec<Option<usize>>> {
        let Self { name: table, columns, .. } = self;
        let mut wanted: Vec<_> = shape.names.iter().map(|name| find(columns, name)).collect();
        for (name, column) in &self.renames {
            if let Some(field) = shape
                .optional(name)
                .map_err(|it| it.at("the writer's columns lead from a field to a column"))?
            {
                wanted[field] = Some(*column);
            }
        }
        let mut fields = vec![None; columns.len()];
        for (field, (name, column)) in shape.names.iter().zip(wanted).enumerate() {
            let Some(column) = column else {
                refuse!(
                    "the field {} matches no column of {table}{}. Give it one in the writer's columns, \
                     or drop it with processors = [{{ kind = \"drop\", fields = [{name:?}] }}]",
                    quoted(name),
                    hint(name, columns)
                );
            };
            if let Some(other) = fields[column].replace(field) {
                let (other, column) = (quoted(&shape.names[other]), quoted(&columns[column]));
                refuse!(
                    "the fields {other} and {} both match the column {column}; drop one",
                    quoted(name)
                );
            }
        }
        Ok(fields)
    }
}

impl Statements for Arc<Target> {
    fn names(&self) -> Vec<String> {
        let renamed = self.renames.iter().map(|(field, _)| field);
        let renamed = renamed.filter(|it| find(&self.columns, it).is_none());
        self.columns.iter().chain(renamed).cloned().collect()
    }

    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<Unchanged, Error> {
        let alike = |a: &&Record, b: &&Record| {
            Arc::ptr_eq(&a.shape, &b.shape) || a.shape.names == b.shape.names
        };
        let columns_of = |run: &[&Record]| -> Vec<_> {
            run[0].shape.names.iter().filter_map(|it| find(&self.columns, it)).collect()
        };
        let runs: Vec<_> = records.chunk_by(alike).map(|run| (columns_of(run), run)).collect();
        let groups = runs.iter().map(|(columns, run)| -> RowGroup<'_> {
            let rows = run.iter().map(|record| &record.row).collect();
            (Insert { table: &self.table, columns, key: &self.key }, rows)
        });
        if self.mode == WriteMode::Update {
            return session.update(&groups.collect::<Vec<_>>()).await;
        }
        let mut discarded = 0;
        for (insert, rows) in groups {
            discarded += session.insert(insert, &rows).await?;
        }
        Ok(discarded.into())
    }

    fn unmatched(&self, record: &Record) -> String {
        let values = record.shape.names.iter().zip(record.row.iter());
        let key = values.filter(|(name, _)| self.is_in_key(name));
        let key: Vec<_> = key.map(|(name, it)| format!("{name} = {}", quoted(it.text))).collect();
        format!("no row of {} has {}", self.name, key.join(" and "))
    }

    fn is_constant(&self, column: &str, shape: &Shape) -> bool {
        let column = self.table.columns.iter().find(|it| it.name == column && !it.computed);
        column.is_some_and(|column| match shape.names.contains(&column.name) {
            true => is_constant_field(shape, &column.name),
            // Other records may have the field, and an upsert may find the value in the table.
            false => !shape.is_sparse() && self.key.is_empty(),
        })
    }

    /// Its statements have no values but those of the records.
    async fn explain(&self, _: &mut Session, _: &Record) -> Result<(), Error> {
        Ok(())
    }
}

fn one_of(choices: Choices, field: usize, nullable: bool) -> FieldSource {
    let check = move |value: Value<'_>, _: &Notation| match value.is_null() {
        true if !nullable => Err(missing_value()),
        false if !choices.admits(value.text) => {
            refuse!("the column holds only {}", quoted(&choices.members.join(", ")))
        }
        _ => Ok(()),
    };
    FieldSource::Checked(field, Box::new(check))
}
