//! The writer that inserts or upserts each record as a row.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_datasource::{Choices, DEFAULT, Error, Insert, Session, Table};
use rowcall_record::convert::Notation;
use rowcall_record::names::{find, hint};
use rowcall_record::{Kind, Shape, Value, fail, refuse};

use super::writer::{DatabaseWriter, Statements};
use crate::processors::{FieldSource, Projection, Projector, missing_value};
use crate::session::BlockingSession;
use crate::{Fault, Processor, Record, Result, Writer};

/// A table, and how records go into it.
#[derive(Clone)]
struct Target {
    name: String,
    table: Arc<Table>,
    columns: Vec<String>,
    /// The fields that go to columns of other names.
    renamed: Vec<String>,
    /// Empty unless it upserts.
    key: Vec<usize>,
}

/// The writer, and the last processor, which maps fields to columns. `upsert` holds the key's
/// columns, or none for the primary key. `renames` maps fields to columns of other names.
pub(super) fn parts(
    session: BlockingSession,
    name: &str,
    upsert: Option<&[String]>,
    renames: &BTreeMap<String, String>,
) -> Result<(Box<dyn Processor>, Box<dyn Writer>)> {
    let Some(table) = session.call(async |it| it.find_table(name).await)? else {
        fail!(
            "the source {} has no table {}, or its login may not see it",
            quoted(session.source.name()),
            quoted(name)
        );
    };
    if let Some(sort) = &table.not_transactional {
        fail!(
            "{} is {sort}, so its rows could not commit together with a checkpoint",
            quoted(name)
        );
    }
    let columns = table.columns.iter().map(|column| column.name.clone()).collect();
    let renamed = renames.keys().cloned().collect();
    let mut target =
        Target { name: quoted(name), table: Arc::new(table), columns, renamed, key: Vec::new() };
    if let Some(key) = upsert {
        target.key = target.upsert_key(key)?;
    }
    let mut mapping = ColumnMapping {
        seen: vec![false; target.columns.len()],
        renames: Vec::new(),
        target: target.clone(),
    };
    for (field, column) in renames {
        mapping.renames.push((field.clone(), target.column(column)?));
    }
    let projector = Projector::new(move |shape: &Shape| mapping.projection(shape));
    Ok((Box::new(projector), Box::new(DatabaseWriter { session, statements: target })))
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

    fn upsert_key(&self, names: &[String]) -> Result<Vec<usize>> {
        let key: Vec<_> = match names {
            [] => (0..self.columns.len())
                .filter(|it| self.table.columns[*it].in_primary_key)
                .collect(),
            names => names.iter().map(|name| self.column(name)).collect::<Result<_>>()?,
        };
        if key.is_empty() || !self.table.may_be_unique(&key) {
            fail!(
                "to upsert into {}, the writer's key must name the columns of its primary key or of a unique index",
                self.name
            );
        }
        Ok(key)
    }
}

impl Statements for Target {
    fn names(&self) -> Vec<String> {
        let renamed = self.renamed.iter().filter(|it| find(&self.columns, it).is_none());
        self.columns.iter().chain(renamed).cloned().collect()
    }

    async fn run(&self, session: &mut Session, records: &[&Record]) -> Result<(), Error> {
        let alike = |a: &&Record, b: &&Record| {
            Arc::ptr_eq(&a.shape, &b.shape) || a.shape.names == b.shape.names
        };
        for run in records.chunk_by(alike) {
            let columns: Vec<_> =
                run[0].shape.names.iter().filter_map(|it| find(&self.columns, it)).collect();
            let rows: Vec<_> = run.iter().map(|record| &record.row).collect();
            let insert = Insert { table: &self.table, columns: &columns, key: &self.key };
            session.insert(insert, &rows).await?;
        }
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

struct ColumnMapping {
    target: Target,
    renames: Vec<(String, usize)>,
    /// The columns that any record has had. A record without one gives NULL or `DEFAULT` for it
    /// where that has the same effect, so that sparse records share a statement.
    seen: Vec<bool>,
}

impl ColumnMapping {
    fn projection(&mut self, shape: &Shape) -> Result<Projection> {
        // If every record has the same fields, the definition is at fault and not the record.
        self.try_projection(shape)
            .map_err(|fault| if shape.is_sparse() { fault } else { Fault::fatal(fault) })
    }

    fn try_projection(&mut self, shape: &Shape) -> Result<Projection> {
        let Target { name: table_name, table, key, .. } = &self.target;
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
                    self.seen[index] = true;
                    let nullable = column.nullable && !key.contains(&index);
                    match column.choices.clone() {
                        Some(choices) => one_of(choices, field, nullable),
                        None => FieldSource::Converted { field, to: column.holds, nullable },
                    }
                }
                None if key.contains(&index) => refuse!("no field gives the key column {name}"),
                None if self.seen[index] && column.has_default && column.takes_default && key.is_empty() => {
                    FieldSource::Constant(DEFAULT.kind, DEFAULT.text.to_owned())
                }
                None if column.has_default || column.computed || !column.nullable || !key.is_empty() => continue,
                None if self.seen[index] => FieldSource::Constant(Kind::Null, String::new()),
                None => continue,
            });
            names.push(column.name.clone());
        }
        if shape.names.is_empty() {
            refuse!("it has no fields");
        }
        Ok(Projection::new(shape, shape.with_names(names), sources))
    }

    fn field_of_each_column(&self, shape: &Shape) -> Result<Vec<Option<usize>>> {
        let Target { name: table, columns, .. } = &self.target;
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
