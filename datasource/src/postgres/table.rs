//! Describing a table.

use rowcall_record::ColumnType;

use super::syntax::SYNTAX;
use super::{catalog, rounding, sequence};
use crate::backend::{Backend, select};
use crate::error::Result;
use crate::table::{Column, Table, TableName, group_keys};

/// Gives what [`Table::new`] takes, with the type beneath any domain. Then come the table's name
/// as SQL, whether COPY can fill it, and whether it is a plain table without triggers.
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
           NOT (c.relkind IN ('f', 'v') OR c.relrowsecurity OR c.relhasrules), \
           c.relkind = 'r' AND NOT c.relhastriggers \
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
    table.is_without_triggers = first.get(9).text == "t";
    let self_reading = format!(
        "SELECT 1 FROM pg_class t, LATERAL ({}) AS f \
         WHERE t.oid = {oid} AND strpos(lower(f.body), lower(t.relname)) > 0",
        catalog::stable_functions("t.oid")
    );
    table.reads_itself = !select(backend, &self_reading).await?.is_empty();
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

/// An UPDATE also reaches the tables that inherit from this one, which its indexes do not cover.
pub(super) async fn unique_keys(
    backend: &mut impl Backend,
    table: &Table,
) -> Result<Vec<Vec<String>>> {
    let sql = format!(
        "SELECT i.indexrelid, a.attname FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid \
         CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS n \
         LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[n] \
         WHERE c.oid = {}::regclass AND i.indisunique AND i.indisvalid AND i.indpred IS NULL \
         AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))",
        SYNTAX.string(&table.sql_name)
    );
    Ok(group_keys(&select(backend, &sql).await?))
}
