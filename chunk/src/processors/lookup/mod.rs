//! The processor that adds to each record the columns of the row which has its key.
//!
//! Keys are always matched here, and the database only narrows a large table down. A record thus
//! finds the same row whatever the table's size and collation.

use std::collections::HashMap;
use std::sync::Arc;

use rowcall_common::Params;
use rowcall_common::text::quoted;
use rowcall_datasource::{DataSource, Key, KeyRange, Page, Query, Script};
use rowcall_expression::TextOrigin;
use rowcall_record::convert::{Conventions, Notation, convert};
use rowcall_record::names::find;
use rowcall_record::{ColumnType, Kind, Row, Shape, ShapeCache, Value, fail, field_and_value};
use serde::Deserialize;

use super::extension::{Extension, NewField};
use crate::config::{Names, PlanContext};
use crate::database::reader::describe;
use crate::{Batch, BlockingSession, Fault, Position, Processor, Record, Result};

/// A table is held in memory if one page has it all, which also takes at most 8 MB.
const MOST_HELD_ROWS: usize = 100_000;

/// Keys in one query. SQLite takes no condition of 1,000 parts.
const KEYS_AT_ONCE: usize = 500;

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
        let key_column = |(name, index): (&String, &usize)| KeyColumn {
            name: name.clone(),
            holds: types[*index].unwrap_or(ColumnType::Other),
            is_padded: query.is_padded(*index),
            is_uuid: query.is_uuid(*index),
        };
        let key = self.on.iter().zip(&query.key).map(key_column).collect();
        let (fields, missing) = (added.iter().map(field).collect(), self.missing);
        let (rows, shapes, conventions) = Default::default();
        let mut table = Table { session: session.clone(), query, key, rows, is_whole: false };
        let page = table.read(&table.query, None)?;
        table.is_whole = !page.more;
        table.forget_false_types(&page);
        if table.is_whole {
            table.add(page)?;
        } else if table.query.has_loose_types() {
            table.check_finds_all(page)?;
        }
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

struct KeyColumn {
    name: String,
    holds: ColumnType,
    /// Whether trailing blanks do not count, as in a `char(10)`.
    is_padded: bool,
    is_uuid: bool,
}

impl KeyColumn {
    /// Appends the value as the column holds it, spelt alike for all values that are equal.
    fn spell(&self, value: Value<'_>, notation: &Notation, out: &mut String) -> Result<Kind> {
        let start = out.len();
        let text = if self.is_padded { value.text.trim_end_matches(' ') } else { value.text };
        let mut kind = convert(Value::new(value.kind, text), self.holds, notation, out)?;
        if kind == Kind::Number && out[start..].contains('.') && !out[start..].contains(['e', 'E'])
        {
            out.truncate(out.trim_end_matches('0').trim_end_matches('.').len());
        } else if kind == Kind::Bool && self.holds != ColumnType::Bool {
            let digit = if out.ends_with("true") { "1" } else { "0" };
            out.replace_range(start.., digit);
            kind = Kind::Number;
        } else if self.is_uuid && kind != Kind::Null {
            let digits = out.split_off(start).replace('-', "").to_ascii_lowercase();
            if digits.len() != 32 || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
                return Err(Fault::bad("it is no UUID"));
            }
            out.push_str(&digits);
        }
        Ok(kind)
    }
}

/// The rows that are in memory: all, or those of the records at hand.
struct Table {
    session: BlockingSession,
    query: Query,
    key: Vec<KeyColumn>,
    /// By the values of their keys, each followed by NUL, which no text holds.
    rows: HashMap<String, Row>,
    is_whole: bool,
}

impl Table {
    fn read(&self, query: &Query, after: Option<Key>) -> Result<Page> {
        let (session, all) = (&self.session, KeyRange { after, last: None });
        let page = session
            .call(async |it| it.read_page(query, &all, (0, MOST_HELD_ROWS), &session.fence).await);
        page.map_err(|fault| fault.at("the lookup's query"))
    }

    fn add(&mut self, page: Page) -> Result<()> {
        let notation = Notation::default();
        for row in page.rows {
            let mut key = String::new();
            // A row with NULL in its key, or with a value such as NaN, is no record's.
            let is_usable = self.key.iter().zip(&self.query.key).all(|(column, index)| {
                let kind = column.spell(row.get(*index), &notation, &mut key);
                key.push('\0');
                kind.is_ok_and(|it| it != Kind::Null)
            });
            if is_usable && let Some(row) = self.rows.insert(key, row) {
                let values = self.query.key.iter().map(|it| row.get(*it));
                fail!(
                    "the lookup's query has several rows with {}; make its key unique, as by a \
                     condition or by more names in on",
                    self.describe(values)
                );
            }
        }
        Ok(())
    }

    /// A key that is described as bytes, and holds none, has no type.
    fn forget_false_types(&mut self, page: &Page) {
        for (column, index) in self.key.iter_mut().zip(self.query.key.clone()) {
            let has_bytes = || page.rows.iter().any(|it| it.get(index).kind == Kind::Bytes);
            let is_blob = matches!(column.holds, ColumnType::Bytes { .. });
            if is_blob && self.query.has_loose_types() && !has_bytes() {
                column.holds = ColumnType::Other;
                self.query.forget_type(index);
            }
        }
    }

    /// Goes through the whole table, from its first page.
    fn check_finds_all(&mut self, mut page: Page) -> Result<()> {
        let mut after = None;
        loop {
            self.check_finds(&page)?;
            let last = page.rows.last().filter(|_| page.more).map(|it| self.query.key_of(it));
            if last.is_none() || last == after {
                return Ok(());
            }
            after = last;
            page = self.read(&self.query, after.clone())?;
        }
    }

    /// Fails unless the database finds some of the page's rows by their keys. It would not find a
    /// row that spells its key in another way than is asked for, so such rows are tried first.
    fn check_finds(&mut self, page: &Page) -> Result<()> {
        let (notation, mut tried) = (Notation::default(), Vec::new());
        'rows: for row in &page.rows {
            let (mut text, mut key, mut is_plain) = (String::new(), Key::new(), true);
            for (column, index) in self.key.iter().zip(&self.query.key) {
                let (value, start) = (row.get(*index), text.len());
                match column.spell(value, &notation, &mut text) {
                    Ok(Kind::Null) | Err(_) => continue 'rows,
                    Ok(kind) => key.push((kind, text[start..].to_owned())),
                }
                is_plain &= value.text == &text[start..];
                text.push('\0');
            }
            if !is_plain || tried.len() < KEYS_AT_ONCE / 2 {
                tried.push((text, key, row));
            }
            if tried.len() == KEYS_AT_ONCE {
                break;
            }
        }
        let keys: Vec<_> = tried.iter().map(|(_, key, _)| key.clone()).collect();
        self.rows.clear();
        keys.chunks(KEYS_AT_ONCE).try_for_each(|keys| self.fetch(keys))?;
        let Some((.., row)) = tried.iter().find(|it| !self.rows.contains_key(&it.0)) else {
            return Ok(());
        };
        fail!(
            "the lookup's table is too large to hold in memory, and SQLite does not find its row \
             with {} by that value, because of how it is spelt; select the key in one spelling, as \
             with rtrim, datetime or cast",
            self.describe(self.query.key.iter().map(|it| row.get(*it)))
        )
    }

    fn describe<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> String {
        let part = |(column, value): (&KeyColumn, Value<'_>)| {
            let value = if value.is_null() { "NULL".to_owned() } else { quoted(value.text) };
            format!("{} = {value}", column.name)
        };
        self.key.iter().zip(values).map(part).collect::<Vec<_>>().join(" and ")
    }

    /// Adds the rows that have these keys, which differ from each other.
    fn fetch(&mut self, keys: &[Key]) -> Result<()> {
        let page = self.read(&self.query.with_keys(keys), None)?;
        if page.more && keys.len() > 1 {
            let (first, second) = keys.split_at(keys.len() / 2);
            return self.fetch(first).and_then(|()| self.fetch(second));
        }
        // A collation that ignores case gives more rows, which another query may give again.
        let (earlier, is_cut) = (std::mem::take(&mut self.rows), page.more);
        self.add(page)?;
        if is_cut {
            fail!("the lookup's query has too many rows for one key; make its key unique");
        }
        self.rows.extend(earlier);
        Ok(())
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
        self.table.rows.clear();
        let keys: Vec<_> = keys.into_values().collect();
        keys.chunks(KEYS_AT_ONCE).try_for_each(|keys| self.table.fetch(keys))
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
