//! What the text of a reader's query tells of its rows.

use super::Script;
use super::changes::{Change, listed_tables};
use super::parts::{Name, Tokens, after, before, find, inside, part_length, skip, split};
use crate::tokens::TokenKind;

/// With one of these, two runs of a query may give the same data other keys, or other rows.
const UNREPEATABLE: &str = "ROW_NUMBER NTILE ROWNUM RANDOM RAND TABLESAMPLE";

/// With one of these at its outermost level, a query's row depends on other rows.
const COMBINING: &str = "WITH GROUP HAVING DISTINCT UNION INTERSECT EXCEPT LIMIT OFFSET FETCH";

/// What ends a list of tables.
const AFTER_TABLES: &str = "WHERE GROUP HAVING WINDOW ORDER LIMIT UNION INTERSECT EXCEPT INTO ; )";

impl Script {
    /// The function or clause that keeps a query from giving the same rows each time, if any.
    pub fn unrepeatable_part(&self) -> Option<String> {
        let tokens = self.statements.first()?.tokens();
        let is_call = |at: &usize| {
            tokens[*at].is(UNREPEATABLE)
                && tokens.get(at + 1).is_some_and(|it| it.is("( SYSTEM BERNOULLI"))
        };
        (0..tokens.len()).find(is_call).map(|at| tokens[at].text.to_lowercase())
    }

    /// Whether a query's own ORDER BY, if it has one, is the order of the key. `columns` are the
    /// query's, and `key` has indexes into them.
    pub fn is_in_order_of(&self, columns: &[String], key: &[usize]) -> bool {
        let tokens = self.statements.first().map(|it| it.tokens()).unwrap_or_default();
        let query = without_brackets(&tokens);
        let Some(order) = after(query, "ORDER") else { return true };
        let items = split(before(skip(order, "BY"), "LIMIT OFFSET FETCH FOR LOCK"), ",");
        items.into_iter().zip(key).all(|(item, at)| {
            let (value, name) = (before(item, "ASC NULLS"), &columns[*at]);
            let is_value_of_key = |selected: Tokens<'_>| {
                selected.split_last().is_some_and(|(_, rest)| is_same(before(rest, "AS"), value))
                    && is_column(&selected[selected.len() - 1..], name)
            };
            is_column(value, name)
                || matches!(value, [number] if number.text.parse() == Ok(at + 1))
                || select_list(query).into_iter().any(is_value_of_key)
        })
    }

    /// The tables that a query only joins: each of its rows has one row of such a table, and
    /// depends on no other. There are none unless the key's columns have their own names.
    pub(crate) fn joined_tables(&self, key: &[String]) -> Vec<Name> {
        let tokens = self.statements.first().map(|it| it.tokens()).unwrap_or_default();
        let query = without_brackets(&tokens);
        let is_renamed_key = |item: Tokens<'_>| {
            let last = &item[item.len().saturating_sub(1)..];
            key.iter().any(|it| is_column(last, it) && !is_column(item, it))
        };
        let is_plain = find(query, COMBINING).is_none()
            && !tokens.iter().any(|it| it.is("OVER"))
            && !select_list(query).into_iter().any(is_renamed_key);
        let list = after(query, "FROM").filter(|_| is_plain).unwrap_or_default();
        listed_tables(before(list, AFTER_TABLES)).into_iter().map(|it| it.table).collect()
    }

    /// The tables that a writer's statements change in other ways than to update or delete the row
    /// that has the record's key, as `where id = :id` does.
    pub(crate) fn tables_changed_freely(&self, key: &[String]) -> Vec<Name> {
        let mut tables = Vec::new();
        for statement in &self.statements {
            let tokens = statement.tokens();
            for change in Change::all(&tokens).filter(|it| !is_by_key(it, key)) {
                tables.extend(change.targets.into_iter().map(|it| it.table));
            }
        }
        tables
    }
}

fn is_by_key(Change { verb, targets, rest, .. }: &Change<'_>, key: &[String]) -> bool {
    let condition = before(after(rest, "WHERE").unwrap_or_default(), "RETURNING ORDER LIMIT");
    let assignments = split(before(after(rest, "SET").unwrap_or_default(), "FROM WHERE"), ",");
    let is_fixed = |name: &String| {
        let is_field = |tokens: Tokens<'_>| {
            matches!(before(tokens, "::"), [it] if it.kind == TokenKind::Parameter
                && it.text[1..].trim_matches('"').eq_ignore_ascii_case(name))
        };
        let is_test = |test: Tokens<'_>| match split(test, "=")[..] {
            [a, b] => is_column(a, name) && is_field(b) || is_field(a) && is_column(b, name),
            _ => false,
        };
        split(condition, "AND").into_iter().any(is_test)
            && !assignments.iter().any(|it| is_column(before(it, "="), name))
    };
    verb.is("UPDATE DELETE")
        && targets.len() == 1
        && find(condition, "OR XOR |").is_none()
        && key.iter().all(is_fixed)
}

/// The tables that the SQL names, at any depth and as often as it does.
pub(super) fn tables_read(tokens: Tokens<'_>) -> Vec<Name> {
    let starts = (0..tokens.len()).filter(|at| tokens[*at].is("FROM TABLE"));
    let lists = starts.map(|at| listed_tables(before(&tokens[at + 1..], AFTER_TABLES)));
    lists.flatten().map(|it| it.table).collect()
}

fn without_brackets(mut tokens: Tokens<'_>) -> Tokens<'_> {
    while let Some(inner) = inside(tokens).filter(|_| part_length(tokens) == tokens.len()) {
        tokens = inner;
    }
    tokens
}

fn select_list(query: Tokens<'_>) -> Vec<Tokens<'_>> {
    split(before(skip(after(query, "SELECT").unwrap_or_default(), "ALL DISTINCT"), "FROM"), ",")
}

fn is_column(tokens: Tokens<'_>, name: &str) -> bool {
    matches!(Name::parse(tokens), Some((it, [])) if it.name.eq_ignore_ascii_case(name))
}

fn is_same(a: Tokens<'_>, b: Tokens<'_>) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.text.eq_ignore_ascii_case(b.text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Backend;
    use crate::postgres::Postgres;

    fn script(sql: &str) -> Script {
        let mut script = Script::new(Postgres::SYNTAX, true);
        script.add(sql, false).unwrap();
        script
    }

    #[test]
    fn only_the_order_of_the_key_is_kept() {
        let columns = ["day", "id", "amount"].map(String::from);
        for (sql, expected) in [
            ("select * from s", true),
            ("select * from s order by s.day asc, \"id\" nulls last, amount desc limit 9", true),
            ("select * from s order by 1", true),
            ("select s.booked as day, no id, amount from s order by s.booked, no", true),
            ("select *, rank() over (order by amount) from (select * from s order by 3) s", true),
            ("(select * from s order by amount)", false),
            ("select * from s order by day desc", false),
            ("select * from s order by id, day", false),
            ("select * from s union select * from u order by 1, 3", false),
        ] {
            assert_eq!(script(sql).is_in_order_of(&columns, &[0, 1]), expected, "{sql}");
        }
    }

    #[test]
    fn a_change_is_by_key_only_if_it_reaches_no_other_row() {
        for (sql, expected) in [
            ("update t set n = :n where t.id = :id::int and n > 0", true),
            ("delete from t where :id = id", true),
            ("update t set n = :n where id = :parent", false),
            ("update t set n = :n where id >= :id", false),
            ("update t set n = :n where id = :id + 1", false),
            ("update t set n = :n where id = :id and n = 1 or n = 2", false),
            ("update t set id = id + 9 where id = :id", false),
            ("insert into t select * from u where id = :id", false),
        ] {
            let tables = script(sql).tables_changed_freely(&["id".to_owned()]);
            assert_eq!(tables.is_empty(), expected, "{sql}");
        }
    }
}
