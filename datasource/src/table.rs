//! A user's table: its columns, and the statements that insert or upsert many rows.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use rowcall_record::convert::Special;
use rowcall_record::{ColumnType, DeclaredType, Row, Value};

use crate::syntax::Syntax;

/// Rows are encoded for one request only up to this size, since that takes memory beside them.
pub(crate) const REQUEST_BYTES: usize = 2 << 20;

/// Keeps one message to the server far below MySQL's packet limit.
pub(crate) const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    /// Whether a statement's own count tells how many rows it has changed in it.
    pub counts_changes: bool,
    /// The table's unique keys, if the database would upsert by other columns without an error.
    pub(crate) unique_keys: Option<Vec<Vec<String>>>,
    /// Whether the database's bulk load has the same effect on it as an INSERT.
    pub(crate) takes_bulk_load: bool,
    /// Whether it is known to have no trigger, not even a foreign key's. Several statements then
    /// have the effect of one.
    pub(crate) is_without_triggers: bool,
    /// Whether a default or a check may read the table, as it was before the statement.
    pub(crate) reads_itself: bool,
    pub(crate) sql_name: String,
    pub(crate) syntax: &'static Syntax,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The type as the database spells it.
    pub(crate) declared: String,
    pub holds: ColumnType,
    pub special: Special,
    /// Whether, as a text column, it would take bytes or bits for encoded text.
    pub decodes_binary: bool,
    /// What must follow a value's literal, so that no setting changes its meaning.
    pub(crate) cast: &'static str,
    pub nullable: bool,
    /// Whether leaving it out of an INSERT gives something other than NULL.
    pub has_default: bool,
    /// Whether `DEFAULT` in a row has the same effect as leaving the column out.
    pub takes_default: bool,
    /// Whether the database computes it, and takes no value for it.
    pub computed: bool,
    pub in_primary_key: bool,
    /// The type of a member that may round, if the column is of a composite type.
    pub rounding_member: Option<String>,
    pub choices: Option<Choices>,
    /// Whether an INSERT without a list of columns passes it over.
    pub(crate) is_hidden: bool,
    pub sequence: Option<Sequence>,
    /// Whether the database reads `12.50` for it as another number, unless that is cast.
    pub misreads_point: bool,
}

impl Column {
    /// Whether its values are made of dates, as those of a range or an array may be.
    pub fn has_date_parts(&self) -> bool {
        let name = self.declared.split(['(', '[', ' ']).next().unwrap_or_default();
        let ranged = name.strip_suffix("multirange").or(name.strip_suffix("range"));
        self.holds == ColumnType::Other
            && matches!(ranged.unwrap_or(name), "date" | "timestamp" | "ts" | "tstz")
    }

    /// Whether its values are made of times with a zone, as those of a range or an array may be.
    pub fn has_zoned_parts(&self) -> bool {
        self.holds == ColumnType::Other
            && (self.declared.starts_with("tstz") || self.declared.contains("with time zone"))
    }
}

/// What gives a column its ids, if it takes no notice of the ids that rows bring along.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Its name in SQL.
    pub name: String,
    pub(crate) range: RangeInclusive<i64>,
    pub(crate) increment: i64,
    /// SQL for the value before its next, for a backend that needs it. It may give NULL.
    pub(crate) last_value: String,
    pub may_update: bool,
    /// Whether the login sees all ids in the column, and an index finds them.
    pub has_visible_ids: bool,
}

impl Sequence {
    /// Reads a whole number, which a decimal column prints with zeros after the point.
    pub fn parse_id(text: &str) -> Option<i64> {
        text.split('.').next()?.trim().parse().ok()
    }

    /// The id that it would reach last, of those that it can reach at all.
    pub fn furthest(&self, ids: impl Iterator<Item = i64>) -> Option<i64> {
        let ids = ids.filter(|id| self.range.contains(id));
        if self.increment < 0 { ids.min() } else { ids.max() }
    }
}

/// The values of an `enum` or `set` column, in a database that would also take their numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choices {
    pub members: Vec<String>,
    /// Whether a value lists any number of members, with commas between.
    pub is_set: bool,
}

impl Choices {
    pub fn admits(&self, text: &str) -> bool {
        let is_member = |text: &str| self.members.iter().any(|member| member == text);
        if self.is_set {
            text.is_empty() || text.split(',').all(is_member)
        } else {
            is_member(text)
        }
    }
}

/// `name` or `schema.name`, without quotes.
#[derive(Clone, Copy)]
pub(crate) struct TableName<'a> {
    pub schema: Option<&'a str>,
    pub table: &'a str,
}

impl<'a> TableName<'a> {
    pub fn parse(name: &'a str) -> Self {
        let bare = |part: &'a str| part.trim().trim_matches(['"', '`']);
        let (schema, table) = name.split_once('.').map_or((None, name), |it| (Some(it.0), it.1));
        Self { schema: schema.map(bare), table: bare(table) }
    }

    pub fn quoted(self, syntax: &Syntax) -> String {
        let schema = self.schema.map(|schema| syntax.name(schema) + ".");
        schema.unwrap_or_default() + &syntax.name(self.table)
    }
}

impl Table {
    /// Makes an ordinary table from a catalog's rows. Each begins with a column's name and type,
    /// and then has 1 or 0 for each of [`Column`]'s five flags, in their order.
    pub(crate) fn new(syntax: &'static Syntax, sql_name: String, rows: &[Row]) -> Self {
        let column = |row: &Row| {
            let [nullable, has_default, takes_default, computed, in_primary_key] =
                [2, 3, 4, 5, 6].map(|index| row.get(index).text == "1");
            Column {
                name: row.get(0).text.to_owned(),
                declared: row.get(1).text.to_owned(),
                holds: (syntax.column_type)(&DeclaredType::parse(row.get(1).text)),
                special: syntax.special,
                decodes_binary: syntax.decodes_binary,
                cast: "",
                nullable,
                has_default,
                takes_default,
                computed,
                in_primary_key,
                rounding_member: None,
                choices: None,
                is_hidden: false,
                sequence: None,
                misreads_point: false,
            }
        };
        let (unique_keys, takes_bulk_load, is_without_triggers, reads_itself) = Default::default();
        let columns = rows.iter().map(column).collect();
        Self {
            columns,
            counts_changes: true,
            unique_keys,
            takes_bulk_load,
            is_without_triggers,
            reads_itself,
            sql_name,
            syntax,
        }
    }

    /// Appends the literal of a value for one of its columns.
    pub(crate) fn push_literal(&self, value: Value<'_>, column: &Column, sql: &mut String) {
        self.syntax.push_value(value, column.holds, sql);
        sql.push_str(if value.is_null() { "" } else { column.cast });
    }

    /// `false` if these columns are known not to be a unique key.
    pub fn may_be_unique(&self, key: &[usize]) -> bool {
        let is_key = |names: &Vec<String>| {
            names.len() == key.len() && key.iter().all(|it| names.contains(&self.columns[*it].name))
        };
        self.unique_keys.as_ref().is_none_or(|keys| keys.iter().any(is_key))
    }
}

/// The columns of each index, from rows with an index's name and a column's.
pub(crate) fn group_keys(rows: &[Row]) -> Vec<Vec<String>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        keys.entry(row.get(0).text).or_default().push(row.get(1).text.to_owned());
    }
    keys.into_values().collect()
}

/// What a writer does with each record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WriteMode {
    #[default]
    Insert,
    Upsert,
    Update,
}

/// Where the values of some rows go.
#[derive(Clone, Copy)]
pub struct Insert<'a> {
    pub table: &'a Table,
    /// The index of the table's column for each of a row's values.
    pub columns: &'a [usize],
    /// The columns that tell which row to update. It is empty for a plain insert.
    pub key: &'a [usize],
}

impl Insert<'_> {
    /// The columns that the rows have values for.
    pub(crate) fn given(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().map(|index| &self.table.columns[*index])
    }

    /// The table and its list of columns, as they follow `INSERT INTO`.
    pub(crate) fn target(&self) -> String {
        let names = [self.names(self.columns), self.required_but_absent()].concat();
        format!("{} ({})", self.table.sql_name, names.join(", "))
    }

    /// Takes as many rows off the front as fit one message, and gives their list for `VALUES`.
    pub(crate) fn push_rows(&self, rows: &mut &[&Row], sql: &mut String) {
        let (absent, mut separator) = (self.required_but_absent(), "(");
        while let [row, rest @ ..] = *rows
            && (separator == "(" || sql.len() + row.bytes() <= MESSAGE_BYTES)
        {
            sql.push_str(separator);
            for (value, column) in row.iter().zip(self.given()) {
                self.table.push_literal(value, column, sql);
                sql.push(',');
            }
            absent.iter().for_each(|name| sql.extend([&self.current_value(name, row), ","]));
            sql.pop();
            sql.push(')');
            (*rows, separator) = (rest, ",(");
        }
    }

    /// Cuts the rows wherever a key repeats, since one statement cannot update a row twice, and
    /// after [`REQUEST_BYTES`].
    pub(crate) fn runs_of_distinct_keys<'a>(&self, mut rows: &'a [&'a Row]) -> Vec<&'a [&'a Row]> {
        if self.key.is_empty() {
            return vec![rows];
        } else if self.table.reads_itself {
            return rows.chunks(1).collect();
        }
        let in_key = (0..self.columns.len()).filter(|at| self.key.contains(&self.columns[*at]));
        let (in_key, mut runs): (Vec<_>, _) = (in_key.collect(), Vec::new());
        // Two keys with one hash only make a needless cut.
        let hash = |row: &Row| {
            let mut hasher = DefaultHasher::new();
            in_key.iter().for_each(|at| row.get(*at).text.hash(&mut hasher));
            hasher.finish()
        };
        while !rows.is_empty() {
            let (mut seen, mut bytes) = (HashSet::new(), 0);
            let fits = |row: &&&Row| {
                let has_room = bytes < REQUEST_BYTES;
                bytes += row.bytes();
                has_room && seen.insert(hash(row))
            };
            let distinct = rows.iter().take_while(fits).count();
            runs.extend(rows.split_off(..distinct));
        }
        runs
    }

    /// For an upsert, the quoted names of the key's columns and of those that it updates.
    pub(crate) fn upsert_names(&self) -> Option<(Vec<String>, Vec<String>)> {
        let others: Vec<_> =
            self.columns.iter().copied().filter(|it| !self.key.contains(it)).collect();
        (!self.key.is_empty()).then(|| (self.names(self.key), self.names(&others)))
    }

    /// Whether each row that is taken counts as a change. An upsert of nothing but the key has
    /// nothing to change in a row that is there.
    pub(crate) fn counts_changes(&self) -> bool {
        self.columns.iter().any(|it| !self.key.contains(it))
    }

    /// The `ON CONFLICT` clause of an upsert, or nothing for a plain insert.
    pub(crate) fn on_conflict(&self) -> String {
        let Some((key, others)) = self.upsert_names() else { return String::new() };
        let set: Vec<_> = others.iter().map(|it| format!("{it} = excluded.{it}")).collect();
        let action = if set.is_empty() { "NOTHING" } else { "UPDATE SET " };
        format!("ON CONFLICT ({}) DO {action}{}", key.join(", "), set.join(", "))
    }

    /// The columns that an upsert leaves alone, but that must have a value. Databases check that
    /// before they look for the row to update.
    pub(crate) fn required_but_absent(&self) -> Vec<String> {
        let is_required = |it: &Column| !(it.nullable || it.has_default || it.computed);
        let columns = self.table.columns.iter().enumerate().filter(|_| !self.key.is_empty());
        let absent = columns.filter(|(index, it)| is_required(it) && !self.columns.contains(index));
        absent.map(|(_, column)| self.table.syntax.name(&column.name)).collect()
    }

    /// A subquery for what a column now holds under the row's key.
    fn current_value(&self, name: &str, row: &Row) -> String {
        let (Table { columns, sql_name, syntax, .. }, mut same_key) = (self.table, Vec::new());
        for (value, index) in row.iter().zip(self.columns).filter(|it| self.key.contains(it.1)) {
            let mut condition = syntax.name(&columns[*index].name) + " = ";
            syntax.push_value(value, columns[*index].holds, &mut condition);
            same_key.push(condition + columns[*index].cast);
        }
        let same_key = same_key.join(" AND ");
        // MySQL reads the table that it writes only through a derived table.
        format!(
            "(SELECT * FROM (SELECT {name} FROM {sql_name} WHERE {same_key} LIMIT 1) AS present)"
        )
    }

    fn names(&self, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|it| self.table.syntax.name(&self.table.columns[*it].name)).collect()
    }
}
