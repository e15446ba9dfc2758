//! A user's table: its columns, and inserting or upserting many rows.

use std::collections::{HashMap, HashSet};

use super::literal::{self, identifier};
use super::{Column, Row, copy, rounding};
use crate::sql::{Driver, args};
use crate::{Dialect, Result};

/// Keeps a statement of several rows far below MySQL's packet limit.
const STATEMENT_BYTES: usize = 1 << 20;

/// Each gives a column's name, type, whether it takes NULL, has a default, is computed, is in the
/// primary key; the table's name as SQL and what it is; and whether the column takes `DEFAULT`.
/// A domain gives the type beneath it.
const POSTGRES_COLUMNS: &str = "\
    SELECT a.attname::text, \
           (WITH RECURSIVE base (id, modifier, brackets, depth) AS ( \
                SELECT a.atttypid, a.atttypmod, ''::text, 0 UNION ALL \
                SELECT CASE i.typtype WHEN 'd' THEN i.typbasetype ELSE i.typelem END, \
                       CASE i.typtype WHEN 'd' THEN i.typtypmod ELSE modifier END, \
                       CASE i.typtype WHEN 'd' THEN brackets ELSE '[]' END, depth + 1 \
                FROM base JOIN pg_type i ON i.oid = id \
                WHERE i.typtype = 'd' OR i.typcategory = 'A' AND i.typelem <> 0) \
            SELECT format_type(id, modifier) || brackets FROM base ORDER BY depth DESC LIMIT 1), \
           (NOT a.attnotnull)::int::bigint, \
           (a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL \
                OR c.relkind = 'v')::int::bigint, \
           (a.attgenerated <> '')::int::bigint, \
           (SELECT count(*) FROM pg_index i \
            WHERE i.indrelid = c.oid AND i.indisprimary AND a.attnum = ANY(i.indkey)), \
           c.oid::regclass::text, \
           CASE WHEN c.relkind = 'f' THEN 'a foreign table' \
                WHEN c.relkind = 'v' OR c.relrowsecurity OR c.relhasrules THEN 'VIEW' END, 1::bigint \
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid \
    WHERE c.oid = COALESCE(to_regclass(?), to_regclass(?)) AND a.attnum > 0 AND NOT a.attisdropped \
    ORDER BY a.attnum";
const MYSQL_COLUMNS: &str = "\
    SELECT c.column_name, c.column_type, CAST(c.is_nullable = 'YES' AS SIGNED), \
           CAST(COALESCE(c.column_default, 'NULL') <> 'NULL' OR c.extra LIKE '%auto_increment%' \
                AS SIGNED), \
           CAST(COALESCE(c.generation_expression, '') <> '' AS SIGNED), \
           CAST(c.column_key = 'PRI' AS SIGNED), NULL, \
           (SELECT CONCAT('stored by ', t.engine) FROM information_schema.tables t \
            JOIN information_schema.engines e ON e.engine = t.engine AND e.transactions <> 'YES' \
            WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?), \
           CAST(c.extra NOT LIKE '%auto_increment%' AS SIGNED) \
    FROM information_schema.columns c \
    WHERE c.table_schema = COALESCE(?, DATABASE()) AND c.table_name = ? ORDER BY c.ordinal_position";
const SQLITE_COLUMNS: &str = "\
    SELECT name, type, NOT (\"notnull\" OR pk), \
           dflt_value IS NOT NULL OR (pk AND upper(type) = 'INTEGER'), hidden > 0, pk > 0, NULL, NULL, 0 \
    FROM pragma_table_xinfo(?, ?) ORDER BY cid";

const MYSQL_UNIQUE_KEYS: &str = "\
    SELECT index_name, column_name FROM information_schema.statistics \
    WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0";

/// A table that rows are written to.
#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    /// What it is, if a rollback would not undo its rows.
    pub not_transactional: Option<String>,
    /// MySQL's unique keys. It alone upserts without checking that the key is one.
    unique_keys: Option<Vec<Vec<String>>>,
    sql_name: String,
    takes_copy: bool,
}

/// Which columns some rows have values for, in order, and how they are written.
#[derive(Clone, Copy)]
pub struct Insert<'a> {
    pub table: &'a Table,
    pub columns: &'a [usize],
    /// For an upsert, the columns that tell which row to update.
    pub key: &'a [usize],
}

impl Table {
    pub(super) async fn find(driver: &mut Driver, name: &str) -> Result<Option<Self>> {
        let dialect = driver.dialect();
        let parts: Vec<_> =
            name.splitn(2, '.').map(|it| it.trim().trim_matches(['"', '`'])).collect();
        let (schema, table) =
            (parts.first().copied().filter(|_| parts.len() > 1), parts[parts.len() - 1]);
        let exact = parts.iter().map(|it| identifier(dialect, it)).collect::<Vec<_>>().join(".");
        let rows = match dialect {
            Dialect::Postgres => {
                let folded = exact.to_ascii_lowercase();
                driver.fetch(POSTGRES_COLUMNS, &args![&exact, &folded]).await?
            }
            Dialect::MySql => {
                driver.fetch(MYSQL_COLUMNS, &args![schema, table, schema, table]).await?
            }
            Dialect::Sqlite => {
                driver.fetch(SQLITE_COLUMNS, &args![table, schema.unwrap_or("main")]).await?
            }
        };
        let Some(first) = rows.first() else { return Ok(None) };
        let sql_name = first.optional_str(6)?.map_or(exact, String::from);
        let mut rounding_parts = HashMap::new();
        if dialect == Dialect::Postgres {
            for row in driver.fetch(rounding::COMPOSITES, &args![&sql_name]).await? {
                rounding_parts.insert(row.string(0)?, row.string(1)?);
            }
        }
        let column = |row: &crate::sql::Row| {
            let declared = row.string(1)?;
            Ok(Column {
                name: row.string(0)?,
                holds: super::column::column_type(dialect, &declared),
                declared,
                nullable: row.int(2)? != 0,
                has_default: row.int(3)? != 0,
                takes_default: row.int(8)? != 0,
                computed: row.int(4)? != 0,
                in_primary_key: row.int(5)? != 0,
                rounding_part: rounding_parts.get(&row.string(0)?).cloned(),
            })
        };
        let mut unique_keys = None;
        if dialect == Dialect::MySql {
            let mut keys = std::collections::BTreeMap::<_, Vec<_>>::new();
            for row in driver.fetch(MYSQL_UNIQUE_KEYS, &args![schema, table]).await? {
                keys.entry(row.string(0)?).or_default().push(row.string(1)?);
            }
            unique_keys = Some(keys.into_values().collect());
        }
        let sort = first.optional_str(7)?.map(String::from);
        Ok(Some(Self {
            columns: rows.iter().map(column).collect::<Result<_>>()?,
            takes_copy: dialect == Dialect::Postgres && sort.is_none(),
            not_transactional: sort.filter(|sort| sort != "VIEW"),
            unique_keys,
            sql_name,
        }))
    }

    /// `false` if an upsert by these columns is known to find no row.
    pub fn may_be_unique(&self, key: &[usize]) -> bool {
        let is_key = |names: &Vec<String>| {
            names.len() == key.len() && key.iter().all(|it| names.contains(&self.columns[*it].name))
        };
        self.unique_keys.as_ref().is_none_or(|keys| keys.iter().any(is_key))
    }
}

impl Insert<'_> {
    pub(super) async fn run(&self, driver: &mut Driver, mut rows: &[&Row]) -> sqlx::Result<()> {
        let dialect = driver.dialect();
        let kept = self.names(dialect, &self.required_but_absent());
        let names = [self.names(dialect, self.columns).as_slice(), &kept].concat();
        let target = format!("{} ({})", self.table.sql_name, names.join(", "));
        let columns = || self.columns.iter().map(|index| &self.table.columns[*index]);
        for (place, column) in columns().enumerate().filter(|_| dialect == Dialect::Postgres) {
            if let Some(check) = rounding::check(column, rows.iter().map(|row| row.get(place))) {
                driver.run(&check).await?;
            }
        }
        if let Driver::Postgres { connection, .. } = driver
            && self.table.takes_copy
            && self.key.is_empty()
            && !self.leaves_out_a_value(rows)
        {
            return copy::send(connection, &target, columns(), rows).await;
        }

        // COPY sets an identity column too.
        let overriding = if dialect == Dialect::Postgres { "OVERRIDING SYSTEM VALUE" } else { "" };
        while !rows.is_empty() {
            let mut sql = format!("INSERT INTO {target} {overriding} VALUES ");
            let mut written = 0;
            for row in &rows[..self.distinct_keys(dialect, rows)] {
                if written > 0 && sql.len() + row.bytes() > STATEMENT_BYTES {
                    break;
                }
                sql.push_str(if written == 0 { "(" } else { ",(" });
                for (value, column) in row.iter().zip(columns()) {
                    literal::value(dialect, value, column.holds, &mut sql);
                    sql.push(',');
                }
                for name in &kept {
                    sql.extend([&self.present_value(dialect, name, row), ","]);
                }
                sql.pop();
                sql.push(')');
                written += 1;
            }
            sql.push_str(&self.on_conflict(dialect));
            driver.run(&sql).await?;
            rows = &rows[written..];
        }
        Ok(())
    }

    /// COPY has no word for that.
    fn leaves_out_a_value(&self, rows: &[&Row]) -> bool {
        let mut places =
            (0..self.columns.len()).filter(|it| self.table.columns[self.columns[*it]].has_default);
        places.any(|place| rows.iter().any(|row| row.get(place) == literal::DEFAULT))
    }

    /// The columns that an upsert leaves alone, and that must have a value. Databases check that
    /// before they look for the row to update.
    fn required_but_absent(&self) -> Vec<usize> {
        let is_required = |it: &Column| !(it.nullable || it.has_default || it.computed);
        let columns = self.table.columns.iter().enumerate().filter(|_| !self.key.is_empty());
        let absent = columns.filter(|(index, it)| is_required(it) && !self.columns.contains(index));
        absent.map(|(index, _)| index).collect()
    }

    /// A subquery for what a column holds under the row's key.
    fn present_value(&self, dialect: Dialect, name: &str, row: &Row) -> String {
        let mut same_key = Vec::new();
        for (value, index) in row.iter().zip(self.columns).filter(|it| self.key.contains(it.1)) {
            let column = &self.table.columns[*index];
            let mut condition = identifier(dialect, &column.name) + " = ";
            literal::value(dialect, value, column.holds, &mut condition);
            same_key.push(condition);
        }
        let (table, same_key) = (&self.table.sql_name, same_key.join(" AND "));
        // MySQL reads the table that it writes only through a derived one.
        format!("(SELECT * FROM (SELECT {name} FROM {table} WHERE {same_key} LIMIT 1) AS present)")
    }

    fn names(&self, dialect: Dialect, columns: &[usize]) -> Vec<String> {
        columns.iter().map(|index| identifier(dialect, &self.table.columns[*index].name)).collect()
    }

    /// How many of the rows one statement can take: PostgreSQL updates no row twice.
    fn distinct_keys(&self, dialect: Dialect, rows: &[&Row]) -> usize {
        if dialect != Dialect::Postgres || self.key.is_empty() {
            return rows.len();
        }
        let places: Vec<_> =
            (0..self.columns.len()).filter(|it| self.key.contains(&self.columns[*it])).collect();
        let mut seen = HashSet::new();
        let is_new = |row: &&&Row| {
            let key: Vec<_> = places.iter().map(|place| row.get(*place).text.to_owned()).collect();
            seen.insert(key)
        };
        rows.iter().take_while(is_new).count()
    }

    fn on_conflict(&self, dialect: Dialect) -> String {
        let key = self.names(dialect, self.key);
        let Some(first) = key.first() else { return String::new() };
        let others = self.names(dialect, self.columns).into_iter().filter(|it| !key.contains(it));
        if dialect == Dialect::MySql {
            // MySQL would also update a row that is met by another unique key. The subquery, which
            // has one row too many, makes that an error as it is elsewhere.
            let same = key.iter().map(|it| format!("{it} <=> VALUES({it})")).collect::<Vec<_>>();
            let same = same.join(" AND ");
            let set: String = others.map(|it| format!(", {it} = VALUES({it})")).collect();
            return format!(
                " ON DUPLICATE KEY UPDATE {first} = \
                 IF({same}, {first}, (SELECT {first} UNION ALL SELECT {first})){set}"
            );
        }
        let set: Vec<_> = others.map(|it| format!("{it} = excluded.{it}")).collect();
        let action = if set.is_empty() {
            "NOTHING".to_owned()
        } else {
            format!("UPDATE SET {}", set.join(", "))
        };
        format!(" ON CONFLICT ({}) DO {action}", key.join(", "))
    }
}
