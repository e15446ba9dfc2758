//! Describing a table, and upserting into it.

use super::sequence;
use super::syntax::SYNTAX;
use crate::backend::{Backend, select};
use crate::error::Result;
use crate::table::{Choices, Insert, Table, TableName, group_keys};

/// Gives what [`Table::new`] takes, then whether the column is invisible, and its default.
const COLUMNS: &str = "\
    SELECT column_name, column_type, is_nullable = 'YES', \
           COALESCE(column_default, 'NULL') <> 'NULL' OR extra LIKE '%auto_increment%', \
           extra NOT LIKE '%auto_increment%', COALESCE(generation_expression, '') <> '', \
           column_key = 'PRI', extra LIKE '%INVISIBLE%', column_default \
    FROM information_schema.columns";
const UNIQUE_KEYS: &str = "\
    SELECT index_name, column_name FROM information_schema.statistics WHERE non_unique = 0";

pub(super) async fn describe(
    backend: &mut impl Backend,
    name: TableName<'_>,
) -> Result<Option<Table>> {
    let schema = name.schema.map_or("DATABASE()".to_owned(), |schema| SYNTAX.string(schema));
    let this = format!("table_schema = {schema} AND table_name = {}", SYNTAX.string(name.table));
    let rows =
        select(backend, &format!("{COLUMNS} WHERE {this} ORDER BY ordinal_position")).await?;
    if rows.is_empty() {
        return Ok(None);
    }
    let mut table = Table::new(&SYNTAX, name.quoted(&SYNTAX), &rows);
    table.columns.iter_mut().for_each(|column| column.choices = choices(&column.declared));
    for (column, row) in table.columns.iter_mut().zip(&rows) {
        column.is_hidden = row.get(7).text == "1";
        column.sequence = sequence::describe(backend, row.get(8).text).await?;
    }
    let keys = select(backend, &format!("{UNIQUE_KEYS} AND {this}")).await?;
    table.unique_keys = Some(group_keys(&keys));
    Ok(Some(table))
}

/// Reads a type such as `enum('debit','credit')`.
fn choices(declared: &str) -> Option<Choices> {
    let (name, list) = declared.split_once("('").filter(|it| matches!(it.0, "enum" | "set"))?;
    let (mut members, mut member) = (Vec::new(), String::new());
    let mut letters = list.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\'' if letters.next()? == '\'' => member.push('\''),
            '\'' => {
                members.push(std::mem::take(&mut member));
                letters.next();
            }
            '\\' => member.push(match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                other => other,
            }),
            other => member.push(other),
        }
    }
    Some(Choices { members, is_set: name == "set" })
}

/// The `ON DUPLICATE KEY` clause of an upsert. That would also update a row which matches in
/// another unique key. A subquery with one row too many makes this an error, as it is elsewhere.
pub(super) fn on_duplicate_key(insert: Insert<'_>) -> Option<String> {
    let (key, others) = insert.upsert_names()?;
    let same: Vec<_> = key.iter().map(|it| format!("{it} <=> VALUES({it})")).collect();
    let set: String = others.iter().map(|it| format!(", {it} = VALUES({it})")).collect();
    let (first, same) = (key.first()?, same.join(" AND "));
    let fail = format!("(SELECT {first} UNION ALL SELECT {first})");
    Some(format!("ON DUPLICATE KEY UPDATE {first} = IF({same}, {first}, {fail}){set}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_choice_is_made_by_name_alone() {
        let choices = super::choices(r"enum('it''s','a,b','\\','')").unwrap();
        assert_eq!(choices.members, ["it's", "a,b", "\\", ""]);
        assert!(choices.admits("a,b") && !choices.admits("2") && !choices.admits("IT'S"));
        let set = super::choices("set('a','b')").unwrap();
        assert!(set.admits("b,a") && set.admits("") && !set.admits("3"));
    }
}
