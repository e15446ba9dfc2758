//! Finds what makes a query give other rows page by page than it would in one run.

use std::ops::Range;

use super::Script;
use super::parts::{Name, Tokens, after, before, find, identifier, inside, skip, split};
use super::place::parent;

impl Script {
    /// Whether the query asks for an order that pages in the order of `key` would not have.
    pub fn has_other_order(&self, key: &[String]) -> bool {
        let Some(tokens) = self.statements.first().map(|it| it.tokens()) else { return false };
        let Some(order) = after(&tokens, "ORDER") else { return false };
        let items = split(before(skip(order, "BY"), "LIMIT OFFSET FETCH FOR"), ",");
        items.into_iter().zip(key).any(|(item, column)| match Name::parse(item) {
            // A number stands for a column, whose name only the database knows.
            Some((Name { name, .. }, rest)) => {
                !(name.eq_ignore_ascii_case(column) || name.parse::<u16>().is_ok())
                    || !skip(rest, "ASC NULLS FIRST LAST").is_empty()
            }
            None => true,
        })
    }

    /// The table in which a later page of this query would see what the task has written since the
    /// first. `is_filled` tells whether the writer inserts into a table, and `is_changed` whether it
    /// changes it in any way.
    ///
    /// The query's own table is safe without a window function, and so is a test by the key, since
    /// a later page looks only at higher keys.
    pub fn table_read_back(
        &self,
        key: &[String],
        is_filled: impl Fn(&str) -> bool,
        is_changed: impl Fn(&str) -> bool,
    ) -> Option<String> {
        let tokens = self.statements.first()?.tokens();
        let own = own_tables(&tokens, 0..tokens.len());
        let has_window = tokens.iter().any(|it| it.is("OVER"));
        (1..tokens.len()).filter(|at| begins_table(&tokens, *at)).find_map(|at| {
            let (table, _) = Name::parse(&tokens[at..])?;
            let is_tested_by_key =
                || key.iter().all(|it| is_compared(surroundings(&tokens, at), it));
            let is_seen = match own.contains(&at) {
                true => has_window && is_changed(&table.name),
                false => is_filled(&table.name) && (has_window || !is_tested_by_key()),
            };
            is_seen.then_some(table.name)
        })
    }
}

/// Whether the token follows FROM, JOIN or a comma in a list of tables.
fn begins_table(tokens: Tokens<'_>, at: usize) -> bool {
    let start = parent(tokens, at).map_or(0, |it| it.start + 1);
    let is_listed = || {
        let parts = split(tokens.get(start..at).unwrap_or_default(), "SELECT WHERE GROUP ORDER");
        parts.last().is_some_and(|it| find(it, "FROM").is_some())
    };
    tokens[at - 1].is("FROM JOIN") || tokens[at - 1].is(",") && is_listed()
}

/// The indexes of the first table of each SELECT in the range, followed into subqueries and WITH.
fn own_tables(tokens: Tokens<'_>, range: Range<usize>) -> Vec<usize> {
    let (mut found, mut at) = (Vec::new(), range.start);
    while let Some(from) = find(&tokens[at..range.end], "FROM") {
        at += from + 1;
        let name = tokens.get(at).and_then(identifier);
        let defines = |it: &usize| {
            let own = identifier(&tokens[*it]).zip(name.as_ref());
            own.is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
                && tokens[it + 1].is("AS")
                && tokens[it + 2].is("(")
        };
        let open = (0..at.saturating_sub(2)).find(defines).map_or(at, |it| it + 2);
        // A recursive query names itself.
        match inside(&tokens[open..]).filter(|it| open == at || open + it.len() < at) {
            Some(query) => found.extend(own_tables(tokens, open + 1..open + 1 + query.len())),
            None => found.push(at),
        }
    }
    found
}

/// The condition of a table's join, or else its outermost subquery with what that is compared with.
fn surroundings<'a>(tokens: Tokens<'a>, at: usize) -> Tokens<'a> {
    let Some(mut query) = parent(tokens, at) else { return before(&tokens[at..], "GROUP ORDER") };
    while let Some(outer) = parent(tokens, query.start)
        && !tokens[outer.start + 1].is("SELECT")
    {
        query = outer;
    }
    let start = tokens[..query.start].iter().rposition(|it| it.is("WHERE AND OR ON SELECT , AS"));
    &tokens[start.unwrap_or(0)..query.end]
}

fn is_compared(tokens: Tokens<'_>, column: &str) -> bool {
    let is_column =
        |at: &usize| identifier(&tokens[*at]).is_some_and(|it| it.eq_ignore_ascii_case(column));
    (0..tokens.len()).filter(is_column).any(|at| {
        let is_qualified = tokens[..at].last().is_some_and(|it| it.is("."));
        let left = &tokens[..if is_qualified { at.saturating_sub(2) } else { at }];
        let is_in_list = parent(tokens, at).is_some_and(|list| {
            tokens[..list.start].last().is_some_and(|it| it.is("USING"))
                || tokens.get(list.end).is_some_and(|it| it.is("NOT > ="))
                    && !tokens[list.start + 1].is("SELECT")
        });
        left.last().is_some_and(|it| it.is("="))
            || tokens.get(at + 1).is_some_and(|it| it.is("= > NOT"))
            || is_in_list
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Backend;
    use crate::postgres::Postgres;

    fn query(sql: &str) -> Script {
        let mut script = Script::new(Postgres::SYNTAX, true);
        script.add(sql, false).expect("SQL");
        script
    }

    #[test]
    fn only_the_keys_order_is_kept() {
        let differs =
            |end| query(&format!("select * from s {end}")).has_other_order(&["id".into()]);
        for end in
            ["order by amount", "order by id desc", "order by -id", "order by 2 desc limit 9"]
        {
            assert!(differs(end), "{end}");
        }
        for end in ["", "order by s.ID asc, amount desc", "order by 1", ", (select 1 order by a) u"]
        {
            assert!(!differs(end), "{end}");
        }
    }

    #[test]
    fn a_query_may_look_at_the_written_table_only_by_its_key() {
        let is_written = |it: &str| it == "t";
        let sees =
            |sql| query(sql).table_read_back(&["id".into()], is_written, is_written).is_some();
        for sql in [
            "select * from s where at > (select max(at) from t)",
            "select * from s where id > 0 and not exists (select id from t where day = :day)",
            "select s.* from s left join t on t.code = s.code where t.code is null",
            "select s.* from s, t where s.at > t.at",
            "with last as (select max(at) as at from t) select s.* from s, last where s.at > last.at",
            "select * from (select * from s where code not in (select code from t)) u where id > 0",
            "select id, amount / sum(amount) over () as share from t",
        ] {
            assert!(sees(sql), "{sql}");
        }
        for sql in [
            "select id, t from s",
            "select * from t where status = 'new'",
            "with u as (select * from t) select * from (select * from u) v",
            "select * from s where not exists (select 1 from t where t.ref = s.id)",
            "select * from s where id not in (select id from t)",
            "select * from s where s.id > coalesce((select max(id) from t), 0)",
            "select s.* from s left join t using (id) where t.id is null",
        ] {
            assert!(!sees(sql), "{sql}");
        }
    }
}
