//! A user's query: the SQL that reads it in pages by a key, and the values of its rows.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use rowcall_common::lock;
use rowcall_record::{ColumnType, DeclaredType, Kind, Row, Value, is_number};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::syntax::Syntax;

/// A larger row is not kept for another page, or each would in time grow to the size of the largest.
const SPARE_ROW_BYTES: usize = 512;

/// The values of a row's key.
pub type Key = Vec<(Kind, String)>;

/// The rows after one key, up to and including another. Either end may be open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub last: Option<Key>,
}

/// A query with its values, and its columns.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) syntax: &'static Syntax,
    pub sql: String,
    pub(crate) columns: Vec<QueryColumn>,
    /// The columns that order the rows and tell them apart.
    pub key: Vec<usize>,
    /// How long a key must be sorted whole, in a database that sorts by a prefix.
    pub(crate) sorted_key_bytes: Arc<AtomicUsize>,
    /// Rows whose buffers the next page may use.
    pub(crate) spare_rows: Arc<Mutex<Vec<Row>>>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<Row>,
    /// The memory that the rows take.
    pub bytes: usize,
    /// Whether the range may have further rows.
    pub more: bool,
    /// How many rows have the key that the range begins after, as the database compares keys.
    pub rows_at_start: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct QueryColumn {
    pub name: String,
    /// The name of its type, in lower case.
    pub declared: String,
    pub holds: ColumnType,
    /// How to select it so that its text is exact and plain. `{}` stands for its name.
    pub selected: &'static str,
    /// Spells a key's value, if the database would misread its usual literal.
    pub key_literal: fn(Value<'_>) -> Option<String>,
    /// Whether it sorts in another order than it compares in.
    pub is_misordered: bool,
}

impl QueryColumn {
    /// A column without peculiarities.
    pub fn new(syntax: &Syntax, name: &str, declared: &str) -> Self {
        let parsed = DeclaredType::parse(declared);
        let (name, holds) = (name.to_owned(), (syntax.column_type)(&parsed));
        Self {
            name,
            declared: parsed.text,
            holds,
            selected: "{}",
            key_literal: |_| None,
            is_misordered: false,
        }
    }
}

impl Query {
    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Each column's type, unless only the database understands it.
    pub fn types(&self) -> Vec<Option<ColumnType>> {
        let is_known =
            |it: &ColumnType| !matches!(it, ColumnType::Other | ColumnType::NumberOrText);
        self.columns.iter().map(|column| Some(column.holds).filter(is_known)).collect()
    }

    /// Whether the key sorts in another order than it compares in, as MySQL's ENUM does.
    pub fn has_misordered_key(&self) -> bool {
        self.key.iter().any(|it| self.columns[*it].is_misordered)
    }

    /// Whether the column fills its values up with blanks, which then do not count.
    pub fn is_padded(&self, column: usize) -> bool {
        let declared = DeclaredType::parse(&self.columns[column].declared);
        matches!(declared.name(), "char" | "bpchar" | "character" | "nchar")
            && !declared.has("varying")
    }

    /// Whether the column has a type for UUIDs, which takes them in several spellings.
    pub fn is_uuid(&self, column: usize) -> bool {
        self.columns[column].declared == "uuid" && self.syntax.is_server
    }

    /// Whether a column may hold a value in any spelling and of any kind, whatever its type.
    pub fn has_loose_types(&self) -> bool {
        !self.syntax.is_server
    }

    /// Takes the column for one without a type, which SQLite describes as it does a BLOB.
    pub fn forget_type(&mut self, column: usize) {
        self.columns[column].holds = ColumnType::Other;
    }

    /// The query of the rows that have one of these keys, as the database compares them.
    pub fn with_keys(&self, keys: &[Key]) -> Self {
        let names = self.key_names();
        let spellings = |part: usize, key: &Key| {
            let (column, (kind, text)) = (&self.columns[self.key[part]], &key[part]);
            let mut literals = vec![self.literal(column, Value::new(*kind, text))];
            // A column without a type may hold the value as a number or as text.
            if matches!(column.holds, ColumnType::Other | ColumnType::NumberOrText)
                && !self.syntax.is_server
                && is_number(text)
            {
                literals = vec![text.clone(), format!("'{text}'")];
            }
            literals.join(", ")
        };
        let among = |part: usize, keys: &[Key]| {
            let column = &self.columns[self.key[part]];
            // The server would refuse a text that is no value of the type, such as an enum's.
            if column.holds == ColumnType::Other
                && self.syntax.is_server
                && !matches!(&*column.declared, "uuid" | "citext")
            {
                let (mut sql, text) = (format!("concat({}) IN (", names[part]), ColumnType::Other);
                for (at, key) in keys.iter().enumerate() {
                    sql.push_str(if at > 0 { ", " } else { "" });
                    self.syntax.push_value(key[part].1.as_str().into(), text, &mut sql);
                }
                return sql + ")";
            }
            let literals: Vec<_> = keys.iter().map(|key| spellings(part, key)).collect();
            format!("{} IN ({})", names[part], literals.join(", "))
        };
        let has_key = |key| {
            let parts = (0..names.len()).map(|part| among(part, std::slice::from_ref(key)));
            parts.collect::<Vec<_>>().join(" AND ")
        };
        let condition = match names.len() {
            1 => among(0, keys),
            _ => keys.iter().map(has_key).collect::<Vec<_>>().join(" OR "),
        };
        Self { sql: format!("SELECT * FROM ({}) AS q WHERE {condition}", self.sql), ..self.clone() }
    }

    fn literal(&self, column: &QueryColumn, value: Value<'_>) -> String {
        (column.key_literal)(value).unwrap_or_else(|| {
            let mut sql = String::new();
            self.syntax.push_value(value, column.holds, &mut sql);
            sql
        })
    }

    pub fn key_of(&self, row: &Row) -> Key {
        self.key.iter().map(|it| row.get(*it)).map(|it| (it.kind, it.text.to_owned())).collect()
    }

    /// Takes the rows of a page back, which saves a later page two allocations for each.
    pub fn recycle(&self, mut rows: Vec<Row>) {
        rows.retain(|it| it.bytes() <= SPARE_ROW_BYTES);
        *lock(&self.spare_rows) = rows;
    }

    fn key_names(&self) -> Vec<String> {
        self.key
            .iter()
            .map(|it| format!("q.{}", self.syntax.name(&self.columns[*it].name)))
            .collect()
    }

    fn select_list(&self) -> String {
        let selected = |it: &QueryColumn| {
            it.selected.replace("{}", &format!("q.{}", self.syntax.name(&it.name)))
        };
        self.columns.iter().map(selected).collect::<Vec<_>>().join(", ")
    }

    /// The condition that a row's key equals `key`, or lies beyond it if `sign` is `<` or `>`.
    fn compare(&self, sign: &str, key: &Key) -> String {
        let literal = |(index, (kind, text)): (&usize, &(Kind, String))| {
            self.literal(&self.columns[*index], Value::new(*kind, text))
        };
        let names = self.key_names();
        let values: Vec<_> = self.key.iter().zip(key).map(literal).collect();
        if self.syntax.indexes_row_comparisons || sign.is_empty() {
            return format!("({}) {sign}= ({})", names.join(", "), values.join(", "));
        }
        let mut pairs = names.iter().zip(&values).rev();
        let last = pairs.next().map(|(name, value)| format!("{name} {sign}= {value}"));
        pairs.fold(last.unwrap_or_default(), |rest, (name, value)| {
            format!("({name} {sign} {value} OR {name} = {value} AND {rest})")
        })
    }

    /// Three conditions: that a row is at or after the range's start, that it is not past the
    /// range's end, and that it has the key which the range begins after.
    fn conditions(&self, KeyRange { after, last }: &KeyRange) -> [String; 3] {
        [(">", after, "1 = 1"), ("<", last, "1 = 1"), ("", after, "1 = 0")]
            .map(|(sign, key, open)| key.as_ref().map_or(open.into(), |it| self.compare(sign, it)))
    }

    /// Selects rows of the range. An added last column flags those that the range begins after.
    pub(crate) fn select_page(&self, range: &KeyRange, skip: u64, size: usize) -> String {
        let ([from, to, is_start], sql) = (self.conditions(range), &self.sql);
        let list = format!("{}, CASE WHEN {is_start} THEN 1 END", self.select_list());
        let order = format!("ORDER BY {}", self.key_names().join(", "));
        let limit = format!("{order} LIMIT {size} OFFSET {skip}");
        if self.syntax.misjudges_closed_ranges {
            let page = format!("SELECT * FROM ({sql}) AS q WHERE {from} {limit}");
            return format!("SELECT {list} FROM ({page}) AS q WHERE {from} AND {to} {order}");
        }
        format!("SELECT {list} FROM ({sql}) AS q WHERE {from} AND {to} {limit}")
    }

    /// Selects the number of rows with NULL in their key, and the number of rows in the range.
    pub(crate) fn select_counts(&self, range: &KeyRange) -> String {
        let ([from, to, is_start], sql) = (self.conditions(range), &self.sql);
        let nulls = self.key_names().join(" IS NULL OR ") + " IS NULL";
        format!(
            "SELECT count(CASE WHEN {nulls} THEN 1 END), \
             count(*) - count(CASE WHEN {is_start} THEN 1 END) \
             FROM ({sql}) AS q WHERE {from} AND {to} OR {nulls}"
        )
    }

    /// Selects a row that has NULL in its key. With an index, that reads no other row.
    pub(crate) fn select_null_key(&self) -> String {
        let nulls = self.key_names().join(" IS NULL OR ");
        format!("SELECT 1 FROM ({}) AS q WHERE {nulls} IS NULL LIMIT 1", self.sql)
    }

    /// Selects the row with the highest key, in the columns of a page.
    pub(crate) fn select_last(&self) -> String {
        let (list, order) = (self.select_list(), self.key_names().join(" DESC, "));
        format!("SELECT {list}, NULL FROM ({}) AS q ORDER BY {order} DESC LIMIT 1", self.sql)
    }
}

pub(crate) fn push_bytes(bytes: &[u8], out: &mut String) -> Kind {
    out.extend(["\\x", &hex::encode(bytes)]);
    Kind::Bytes
}

/// Appends a value that a database has given as text, in the spelling of its [`Kind`]. A value
/// that no kind can spell, such as `NaN`, stays text.
pub(crate) fn push_text(holds: ColumnType, text: &str, out: &mut String) -> Kind {
    use ColumnType as Type;
    fn without_zeros(time: &str) -> &str {
        if time.contains('.') { time.trim_end_matches('0').trim_end_matches('.') } else { time }
    }
    let is_day = || match text.as_bytes() {
        [_, _, _, _, b'-', b'0', b'0', ..] | [_, _, _, _, _, _, _, b'-', b'0', b'0', ..] => false,
        day => day.get(4) == Some(&b'-') && !day.ends_with(b"BC"),
    };
    let (kind, text) = match holds {
        Type::Bool if matches!(text, "t" | "1") => (Kind::Bool, "true"),
        Type::Bool if matches!(text, "f" | "0") => (Kind::Bool, "false"),
        Type::Bool | Type::Integer { .. } | Type::Decimal { .. } | Type::Float { .. }
            if is_number(text) =>
        {
            (Kind::Number, text)
        }
        Type::Date if text.len() == 10 && is_day() => (Kind::Date, text),
        Type::Bits(_) => (Kind::Bits, text),
        Type::Time(_) => (Kind::Time, without_zeros(text)),
        Type::Timestamp(_) if is_day() => (Kind::Timestamp, without_zeros(text)),
        // The backend has it printed in UTC.
        Type::Instant(_) if is_day() => {
            let moment = without_zeros(text.strip_suffix("+00").unwrap_or(text));
            match moment.split_once(' ') {
                Some((day, time)) => out.extend([day, "T", time, "Z"]),
                None => out.extend([moment, "Z"]),
            }
            return Kind::Instant;
        }
        Type::Json { .. } if serde_json::from_str::<IgnoredAny>(text).is_ok() => (Kind::Json, text),
        _ => (Kind::Text, text),
    };
    out.push_str(text);
    kind
}
