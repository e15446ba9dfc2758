//! Describing a table, and choosing how rows go into it.

use std::collections::HashSet;

use rowcall_record::{ColumnType, Row};

use super::syntax::SYNTAX;
use super::{rounding, sequence};
use crate::backend::{Backend, select};
use crate::error::Result;
use crate::syntax::DEFAULT;
use crate::table::{Column, Insert, Table, TableName};

/// Gives what [`Table::new`] takes, with the type beneath any domain. Then come the table's name
/// as SQL, and whether COPY can fill it.
const COLUMNS: &str = "\
    SELECT a.attname, \
           (WITH RECURSIVE base (id, modifier, brackets, depth) AS ( \
                SELECT a.atttypid, a.atttypmod, ''::text, 0 UNION ALL \
                SELECT CASE i.typtype WHEN 'd' THEN i.typbasetype ELSE i.typelem END, \
                       CASE i.typtype WHEN 'd' THEN i.typtypmod ELSE modifier END, \
                       CASE i.typtype WHEN 'd' THEN brackets ELSE '[]' END, depth + 1 \
                FROM base JOIN pg_type i ON i.oid = id \
                WHERE i.typtype = 'd' OR i.typcategory = 'A' AND i.typelem <> 0) \
            SELECT format_type(id, modifier) || brackets FROM base ORDER BY depth DESC LIMIT 1), \
           (NOT a.attnotnull)::int, \
           (a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL OR c.relkind = 'v')::int, \
           1, (a.attgenerated <> '')::int, \
           (SELECT count(*) FROM pg_index i \
            WHERE i.indrelid = c.oid AND i.indisprimary AND a.attnum = ANY(i.indkey)), \
           c.oid::regclass, \
           NOT (c.relkind IN ('f', 'v') OR c.relrowsecurity OR c.relhasrules) \
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid \
    WHERE a.attnum > 0 AND NOT a.attisdropped";

/// Follows a number's literal, so that `lc_monetary` has no say in reading it.
pub(super) const AS_MONEY: &str = "::numeric::money";

/// Looks for the name as it is spelt, and then in lower case.
pub(super) async fn describe(
    backend: &mut impl Backend,
    name: TableName<'_>,
) -> Result<Option<Table>> {
    let name = name.quoted(&SYNTAX);
    let [exact, folded] = [&name, &name.to_ascii_lowercase()].map(|it| SYNTAX.string(it));
    let oid = format!("COALESCE(to_regclass({exact}), to_regclass({folded}))");
    let rows = select(backend, &format!("{COLUMNS} AND c.oid = {oid} ORDER BY a.attnum")).await?;
    let Some(first) = rows.first() else { return Ok(None) };
    let mut table = Table::new(&SYNTAX, first.get(7).text.to_owned(), &rows);
    table.takes_bulk_load = first.get(8).text == "t";
    sequence::describe(backend, &oid, &mut table).await?;
    for row in select(backend, &rounding::COMPOSITES.replace('?', &oid)).await? {
        for column in table.columns.iter_mut().filter(|it| it.name == row.get(0).text) {
            column.rounding_member = Some(row.get(1).text.to_owned());
        }
    }
    describe_money(backend, &mut table).await?;
    Ok(Some(table))
}

/// `lc_monetary` decides how many decimals `money` holds, and whether a point sets them off.
async fn describe_money(backend: &mut impl Backend, table: &mut Table) -> Result<()> {
    let is_money = |it: &Column| it.declared == "money";
    if !table.columns.iter().any(is_money) {
        return Ok(());
    }
    let sql = "SELECT scale(0::money::numeric), 1::money::text LIKE '%1.0%'";
    let row = select(backend, sql).await?.pop().unwrap_or_default();
    let (scale, has_point) = (row.get(0).text.parse().unwrap_or(0), row.get(1).text == "t");
    table.takes_bulk_load &= has_point;
    for column in table.columns.iter_mut().filter(|it| is_money(it)) {
        column.holds = ColumnType::Decimal { size: Some((19, scale)), as_double: false };
        column.cast = AS_MONEY;
        column.misreads_point = !has_point;
    }
    Ok(())
}

/// COPY can neither upsert nor leave a value to its default.
pub(super) fn can_copy(insert: Insert<'_>, rows: &[&Row]) -> bool {
    let mut with_defaults = insert.given().enumerate().filter(|(_, column)| column.has_default);
    insert.table.takes_bulk_load
        && insert.key.is_empty()
        && !with_defaults.any(|(at, _)| rows.iter().any(|row| row.get(at) == DEFAULT))
}

/// How many of the rows one statement can take, given that an upsert may update no row twice.
pub(super) fn distinct_keys(Insert { columns, key, .. }: Insert<'_>, rows: &[&Row]) -> usize {
    if key.is_empty() {
        return rows.len();
    }
    let in_key: Vec<_> = (0..columns.len()).filter(|at| key.contains(&columns[*at])).collect();
    let mut seen = HashSet::<Vec<_>>::new();
    let keys = rows.iter().map(|row| in_key.iter().map(|at| row.get(*at).text).collect());
    keys.map(|key| seen.insert(key)).take_while(|is_new| *is_new).count()
}
