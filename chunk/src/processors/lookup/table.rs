//! A lookup's rows in memory, by their keys.

use std::collections::HashMap;

use rowcall_common::text::quoted;
use rowcall_datasource::{Key, KeyRange, Page, Query};
use rowcall_record::convert::{Notation, convert};
use rowcall_record::{ColumnType, Kind, Row, Value, fail};

use crate::{BlockingSession, Fault, Result};

/// A table is held in memory if one page has it all, which also takes at most 8 MB.
const MOST_HELD_ROWS: usize = 100_000;

/// Keys in one query. SQLite takes no condition of 1,000 parts.
const KEYS_AT_ONCE: usize = 500;

pub(super) struct KeyColumn {
    pub name: String,
    holds: ColumnType,
    /// Whether trailing blanks do not count, as in a `char(10)`.
    is_padded: bool,
    is_uuid: bool,
}

impl KeyColumn {
    /// Appends the value as the column holds it, spelt alike for all values that are equal.
    pub fn spell(&self, value: Value<'_>, notation: &Notation, out: &mut String) -> Result<Kind> {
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
pub(super) struct Table {
    session: BlockingSession,
    query: Query,
    pub key: Vec<KeyColumn>,
    /// By the values of their keys, each followed by NUL, which no text holds.
    pub rows: HashMap<String, Row>,
    pub is_whole: bool,
}

impl Table {
    /// Reads a small table whole. `on` has the names of the query's key.
    pub fn open(session: &BlockingSession, query: Query, on: &[String]) -> Result<Self> {
        let types = query.types();
        let key_column = |(name, index): (&String, &usize)| KeyColumn {
            name: name.clone(),
            holds: types[*index].unwrap_or(ColumnType::Other),
            is_padded: query.is_padded(*index),
            is_uuid: query.is_uuid(*index),
        };
        let (key, rows) = (on.iter().zip(&query.key).map(key_column).collect(), HashMap::new());
        let mut table = Self { session: session.clone(), query, key, rows, is_whole: false };
        let page = table.read(&table.query, None)?;
        table.is_whole = !page.more;
        table.forget_false_types(&page);
        if table.is_whole {
            table.add(page)?;
        } else if table.query.has_loose_types() {
            table.check_finds_all(page)?;
        }
        Ok(table)
    }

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
        self.hold(&keys)?;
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

    pub fn describe<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> String {
        let part = |(column, value): (&KeyColumn, Value<'_>)| {
            let value = if value.is_null() { "NULL".to_owned() } else { quoted(value.text) };
            format!("{} = {value}", column.name)
        };
        self.key.iter().zip(values).map(part).collect::<Vec<_>>().join(" and ")
    }

    /// Replaces the rows in memory by those that have these keys.
    pub fn hold(&mut self, keys: &[Key]) -> Result<()> {
        self.rows.clear();
        keys.chunks(KEYS_AT_ONCE).try_for_each(|keys| self.fetch(keys))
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
