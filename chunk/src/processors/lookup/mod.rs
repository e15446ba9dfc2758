//! The processor that adds to each record the columns of the row which has its key.
//!
//! Keys are always matched here, and the database only narrows a large table down. A record thus
//! finds the same row whatever the table's size and collation.

mod table;

use std::collections::HashMap;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_datasource::{DataSource, Key, Script};
use rowcall_expression::TextOrigin;
use rowcall_record::convert::Conventions;
use rowcall_record::names::find;
use rowcall_record::{ColumnType, Kind, Row, Shape, ShapeCache, fail, field_and_value};
use serde::Deserialize;

use self::table::{KeyColumn, Table};
use super::extension::{Extension, NewField};
use crate::config::{Names, PlanContext};
use crate::database::reader::describe;
use crate::{Batch, BlockingSession, Fault, Position, Processor, Record, Result};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Missing {
    #[default]
    Bad,
    Null,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupConfig {
    source: Option<String>,
    sql: String,
    on: Names,
    #[serde(default)]
    missing: Missing,
}

pub struct LookupPlan {
    pub(crate) source: Arc<DataSource>,
    script: Script,
    on: Vec<String>,
    missing: Missing,
}

impl LookupPlan {
    pub(super) fn new(context: &PlanContext<'_>, config: LookupConfig) -> Result<Self> {
        let (source, on) = (context.source(config.source.as_deref())?, Vec::from(config.on));
        let script = source.parse(&config.sql).map_err(Fault::fatal)?;
        if !script.is_one_query() || script.assigns_variable() || on.is_empty() {
            fail!(
                "a lookup takes one query that assigns to no variable, and at least one name in on"
            );
        }
        Ok(Self { source, script, on, missing: config.missing })
    }

    /// `is_in_transaction` tells that the task's one transaction is in the lookup's database.
    pub(super) fn make(
        &self,
        session: &BlockingSession,
        params: &Params,
        is_in_transaction: bool,
    ) -> Result<Lookup> {
        let query = describe("lookup", &self.script, &self.on, session, params)?;
        let (names, types) = (query.names(), query.types());
        let added: Vec<_> = (0..names.len()).filter(|it| !query.key.contains(it)).collect();
        let field = |index: &usize| {
            let is_text = types[*index].is_none_or(|it| matches!(it, ColumnType::Text { .. }));
            let origin = if is_text { TextOrigin::Mixed } else { TextOrigin::Typed };
            NewField { name: names[*index].clone(), origin, declared: types[*index] }
        };
        let (fields, missing) = (added.iter().map(field).collect(), self.missing);
        let (table, (shapes, conventions)) =
            (Table::open(session, query, &self.on)?, Default::default());
        if !table.is_whole
            && is_in_transaction
            && session.call(async |it| it.writer_blocks_readers().await)?
        {
            fail!(
                "an atomic task cannot query the lookup's large table while its own transaction \
                 locks the source {}; run `PRAGMA journal_mode = WAL` on that database once",
                quoted(session.source.name())
            );
        }
        Ok(Lookup { table, fields, added, missing, shapes, conventions })
    }
}

/// Where the records of one shape have their keys, and what they become.
#[derive(Default)]
struct Layout {
    key: Vec<usize>,
    extension: Extension,
}

pub(super) struct Lookup {
    table: Table,
    fields: Vec<NewField>,
    /// The column of each of those.
    added: Vec<usize>,
    missing: Missing,
    shapes: ShapeCache<Layout>,
    conventions: Conventions,
}

fn lay_out(shape: &Shape, key: &[KeyColumn], fields: &[NewField]) -> Result<Layout> {
    if let Some(field) = fields.iter().find(|it| find(&shape.names, &it.name).is_some()) {
        fail!(
            "the lookup's column {} is a field already; name it otherwise with AS, add it to on, \
             or drop the field first",
            quoted(&field.name)
        );
    }
    let index = |it: &KeyColumn| Ok(shape.optional(&it.name)?.unwrap_or(usize::MAX));
    let key = key.iter().map(index).collect::<Result<_>>()?;
    Ok(Layout { key, extension: Extension::new(shape, fields) })
}

impl Lookup {
    /// Writes the record's key as the table has it, and tells `each` of its values. Returns `false`
    /// if no row can have it.
    fn key_of(
        &mut self,
        Record { shape, row, .. }: &Record,
        key: &mut String,
        mut each: impl FnMut(Kind, &str),
    ) -> Result<bool> {
        let Self { table, fields, shapes, conventions, .. } = self;
        let layout = shapes.get(shape, |shape| lay_out(shape, &table.key, fields))?;
        key.clear();
        for (column, &field) in table.key.iter().zip(&layout.key) {
            let (value, notation, start) = (row.get(field), shape.notation(field), key.len());
            let kind = match column.spell(value, &notation, key) {
                Ok(Kind::Null) | Err(Fault::Bad(_)) => return Ok(false),
                Ok(kind) => {
                    conventions.check((shape, field), value, kind, &notation).map(|()| kind)
                }
                doubt => doubt,
            };
            each(
                kind.map_err(|it| it.at(field_and_value(&column.name, value.text)))?,
                &key[start..],
            );
            key.push('\0');
        }
        Ok(true)
    }

    /// Replaces the rows in memory by those of these records.
    fn fetch_for<'a>(&mut self, records: impl Iterator<Item = &'a Record>) -> Result<()> {
        let mut keys = HashMap::new();
        for record in records {
            let (mut text, mut key) = (String::new(), Key::new());
            // A fault is reported when the record has its turn.
            let usable = self.key_of(record, &mut text, |kind, it| key.push((kind, it.to_owned())));
            if usable == Ok(true) {
                keys.insert(text, key);
            }
        }
        self.table.hold(&keys.into_values().collect::<Vec<_>>())
    }

    fn extend(&mut self, record: &mut Record, key: &mut String) -> Result<bool> {
        let is_usable = self.key_of(record, key, |_, _| ())?;
        let Self { table, fields, added, missing, shapes, .. } = self;
        let layout = shapes.get(&record.shape, |shape| lay_out(shape, &table.key, fields))?;
        let row = table.rows.get(key).filter(|_| is_usable);
        if row.is_none() && *missing == Missing::Bad {
            let key = table.describe(layout.key.iter().map(|it| record.row.get(*it)));
            return Err(Fault::bad(format!(
                "the lookup has no row with {key}; to go on without one, say missing = \"null\""
            )));
        }
        layout.extension.apply(record, row.unwrap_or(&Row::default()), added.iter().copied());
        Ok(true)
    }
}

impl Processor for Lookup {
    fn process(&mut self, record: &mut Record) -> Result<bool> {
        if !self.table.is_whole {
            self.fetch_for([&*record].into_iter())?;
        }
        self.extend(record, &mut String::new())
    }

    fn process_all(&mut self, batch: &mut Batch<'_>) -> Result<()> {
        if !self.table.is_whole {
            self.fetch_for(batch.records())?;
        }
        let mut key = String::new();
        batch.retain(|record| self.extend(record, &mut key))
    }

    fn open(&mut self, at: Option<&Position>) -> Result<()> {
        self.conventions = Conventions::at(at);
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        self.conventions.position()
    }

    fn fields(&mut self, given: Vec<String>) -> Result<Vec<String>> {
        let given = Shape::new(given, Default::default());
        Ok(Extension::new(&given, &self.fields).shape.names.clone())
    }

    fn is_projection(&self) -> bool {
        true
    }
}
