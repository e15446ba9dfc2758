//! A user's query, read in pages by a key. No transaction outlasts a page.

use std::cmp::Ordering;

use rowcall_common::{Params, limits};
use serde::{Deserialize, Serialize};

use super::literal::{self, identifier};
use super::reading::{self, Field};
use super::{Kind, Row, Value};
use crate::source::{Fence, Script, Session};
use crate::{Dialect, Result};

/// The values of a row's key.
pub type Key = Vec<(Kind, String)>;

/// The rows after one key, up to and with another. Either end may be open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub last: Option<Key>,
}

/// A query with its values, and its columns.
#[derive(Clone, Debug)]
pub struct Query {
    dialect: Dialect,
    sql: String,
    fields: Vec<Field>,
    /// The columns that order it, and tell its rows apart.
    pub key: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<Row>,
    /// Whether the range may have further rows.
    pub more: bool,
    /// Whether several rows have the key that the range begins after, as the database compares.
    pub repeats_key: bool,
    /// Whether any row has that key.
    pub has_key: bool,
}

impl Script {
    /// Whether it is one query, and nothing else.
    pub fn is_one_query(&self) -> bool {
        self.statements.len() == 1 && self.only_queries()
    }
}

impl Query {
    pub fn names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.name.clone()).collect()
    }

    /// The query's SQL, with its values in it.
    pub fn text(&self) -> &str {
        &self.sql
    }

    /// Whether the key sorts in another order than it compares in, as MySQL's ENUM does.
    pub fn has_unfit_key(&self) -> bool {
        self.key.iter().any(|it| matches!(self.fields[*it].declared.as_str(), "enum" | "set"))
    }

    pub fn key_of(&self, row: &Row) -> Key {
        self.key.iter().map(|it| row.get(*it)).map(|it| (it.kind, it.text.to_owned())).collect()
    }

    fn column(&self, field: &Field) -> String {
        format!("q.{}", identifier(self.dialect, &field.name))
    }

    fn columns(&self) -> Vec<String> {
        self.key.iter().map(|it| self.column(&self.fields[*it])).collect()
    }

    fn select_list(&self) -> String {
        let selected = |field: &Field| field.selected(self.dialect, self.column(field));
        self.fields.iter().map(selected).collect::<Vec<_>>().join(", ")
    }

    /// The condition that a row's key is `key` or, unless `side` is `Equal`, lies on that side.
    fn reaches(&self, side: Ordering, key: &Key) -> String {
        let value = |(index, (kind, text)): (&usize, &(Kind, String))| {
            // MySQL compares a float as the double that it widens to.
            if self.fields[*index].is_short_float()
                && let Ok(float) = text.parse::<f32>()
            {
                return format!("{:e}", f64::from(float));
            }
            let mut sql = String::new();
            literal::value(
                self.dialect,
                Value::new(*kind, text),
                self.fields[*index].holds,
                &mut sql,
            );
            sql
        };
        let (columns, values) =
            (self.columns(), self.key.iter().zip(key).map(value).collect::<Vec<_>>());
        let order = ["<", "", ">"][(side as i8 + 1) as usize];
        let whole = format!("({}) {order}= ({})", columns.join(", "), values.join(", "));
        match values.first().filter(|_| self.dialect == Dialect::MySql && side.is_ne()) {
            // MySQL uses no index to compare rows.
            Some(_) => {
                let mut pairs = columns.iter().zip(&values).rev();
                let last = pairs.next().map(|(it, value)| format!("{it} {order}= {value}"));
                pairs.fold(last.unwrap_or_default(), |rest, (it, value)| {
                    format!("({it} {order} {value} OR {it} = {value} AND {rest})")
                })
            }
            None => whole,
        }
    }

    /// The rows of the range and the one that it begins after, and the test for that one.
    fn conditions(&self, range: &KeyRange) -> (String, String) {
        let ends = [(Ordering::Greater, &range.after), (Ordering::Less, &range.last)];
        let within = ends
            .map(|(side, key)| key.as_ref().map_or("1 = 1".into(), |it| self.reaches(side, it)));
        let is_start =
            range.after.as_ref().map_or("1 = 0".into(), |it| self.reaches(Ordering::Equal, it));
        (within.join(" AND "), is_start)
    }

    /// Selects rows of the range, with a last column that marks the one that it begins after.
    fn page(&self, range: &KeyRange, skip: u64, size: usize) -> String {
        let (within, is_start) = self.conditions(range);
        let list = format!("{}, CASE WHEN {is_start} THEN 1 END", self.select_list());
        let order = format!("ORDER BY {}", self.columns().join(", "));
        let first = |list: &str, within: &str| {
            format!(
                "SELECT {list} FROM ({}) AS q WHERE {within} {order} LIMIT {size} OFFSET {skip}",
                self.sql
            )
        };
        if self.dialect != Dialect::Postgres {
            return first(&list, &within);
        }
        // Of a table without statistics, PostgreSQL takes any closed range for a few rows, and would sort
        // all that is left for each page.
        let (onward, _) = self.conditions(&KeyRange { after: range.after.clone(), last: None });
        format!("SELECT {list} FROM ({}) AS q WHERE {within} {order}", first("*", &onward))
    }
}

impl Session {
    /// Finds out the columns of a script that [is one query](Script::is_one_query).
    pub async fn describe(
        &mut self,
        script: &Script,
        params: &Params,
        lock: &Fence,
    ) -> Result<Query> {
        let values: Vec<_> =
            script.parameters().map(|it| params.look_up(it).map_or("", |it| it)).collect();
        let render = |it| literal::statement(script.dialect, it, |index| values[index].into());
        let sql: String = script.statements.iter().map(render).collect();
        self.begin_reading(lock).await?;
        let all = format!("SELECT * FROM ({sql}) AS q");
        let fields = reading::describe(&mut self.connection()?.driver, &all).await?;
        self.end_reading().await?;
        Ok(Query { dialect: script.dialect, sql, fields, key: Vec::new() })
    }

    /// How many rows the range has, or `None` if a row's key is NULL and so lies in no range.
    pub async fn count_rows(
        &mut self,
        query: &Query,
        range: &KeyRange,
        lock: &Fence,
    ) -> Result<Option<u64>> {
        let (within, is_start) = query.conditions(range);
        let nulls = query.columns().join(" IS NULL OR ") + " IS NULL";
        let sql = format!(
            "SELECT count(CASE WHEN {nulls} THEN 1 END), count(*) - count(CASE WHEN {is_start} THEN 1 END) \
             FROM ({}) AS q WHERE {within} OR {nulls}",
            query.sql
        );
        let mut count = None;
        let each =
            |row: Row| count = row.get(1).text.parse().ok().filter(|_| row.get(0).text == "0");
        self.read_rows(&sql, &[], lock, each).await?;
        Ok(count)
    }

    /// The highest key, unless there are no rows.
    pub async fn last_key(&mut self, query: &Query, lock: &Fence) -> Result<Option<Key>> {
        let (list, order) = (query.select_list(), query.columns().join(" DESC, "));
        let sql = format!("SELECT {list} FROM ({}) AS q ORDER BY {order} DESC LIMIT 1", query.sql);
        let mut last = None;
        self.read_rows(&sql, &query.fields, lock, |row| last = Some(query.key_of(&row))).await?;
        Ok(last)
    }

    /// Up to `size` rows of the range, after passing over `skip`. There are fewer if they are large.
    pub async fn read_page(
        &mut self,
        query: &Query,
        range: &KeyRange,
        (skip, size): (u64, usize),
        lock: &Fence,
    ) -> Result<Page> {
        let sql = query.page(range, skip, size + 1);
        let (mut page, mut fetched, mut starts, mut bytes) = (Page::default(), 0, 0, 0);
        let each = |mut row: Row| {
            fetched += 1;
            let flag = row.len() - 1;
            if !row.get(flag).is_null() {
                starts += 1;
            } else if bytes < limits::CHUNK_BYTES / 4 {
                row.remove(flag);
                bytes += row.bytes();
                page.rows.push(row);
            }
        };
        self.read_rows(&sql, &query.fields, lock, each).await?;
        Ok(Page {
            more: fetched > size || fetched > page.rows.len() + starts,
            repeats_key: starts > 1,
            has_key: starts > 0,
            ..page
        })
    }

    async fn read_rows(
        &mut self,
        sql: &str,
        fields: &[Field],
        lock: &Fence,
        each: impl FnMut(Row),
    ) -> Result<()> {
        self.begin_reading(lock).await?;
        reading::read(&mut self.connection()?.driver, sql, fields, each).await?;
        self.end_reading().await
    }

    /// Takes the lock by which the query can be cancelled.
    async fn begin_reading(&mut self, lock: &Fence) -> Result<()> {
        self.start().await?;
        if self.dialect() == Dialect::Sqlite { Ok(()) } else { self.begin(lock, false).await }
    }

    async fn end_reading(&mut self) -> Result<()> {
        self.sound = self.dialect() == Dialect::Sqlite;
        if self.sound { Ok(()) } else { self.finish("COMMIT", true).await }
    }
}
