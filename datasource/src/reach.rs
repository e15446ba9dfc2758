//! Follows a write through views, partitions, rules, triggers and routines, as far as the catalog
//! shows them to the login, to learn whether a commit or a rollback decides all of its rows.

use std::collections::BTreeSet;

use crate::backend::{Backend, select};
use crate::error::Result;
use crate::script::{Effects, Name, Operation, Routines, Script};

/// The queries that ask one kind of database what a write leads to.
///
/// Each row of an answer has one of these words, a text, and the schema of the text's bare names,
/// unless that is the session's:
///
/// - `not transactional` or `unlogged`, with words for a message;
/// - `view`, with the query whose tables take the write;
/// - `trigger` for a trigger or a rule, and `sql` for anything else that runs, with its SQL;
/// - `deferred`, with the name of a constraint that waits for the end of the transaction;
/// - `per statement`, if something that the write sets off can tell one statement from several;
/// - `table`, with an id that no other table of the server has.
pub(crate) struct Catalog {
    pub write: fn(&Name, Operation) -> String,
    /// What a query reads under this name. If the flag is set, that includes the tables whose
    /// deleted rows change it through a foreign key.
    pub read: fn(&Name, bool) -> String,
    /// `None` if the database has no routines. Each row goes on with the routine's name, and with 1
    /// if its SQL is hidden from the login and may change rows.
    pub routines: Option<fn(&[Name]) -> String>,
    /// Selects the name of a table that a query reads and a crash empties, if there can be one.
    pub unlogged_input: Option<fn(&str) -> String>,
}

/// What matters about the tables that a write can change.
#[derive(Debug, Default)]
pub struct Reach {
    /// A table whose rows a rollback would not undo, and the reason, in words for a message.
    pub not_transactional: Option<String>,
    /// A table that a crash of the server empties.
    pub unlogged: Option<String>,
    /// Whether a trigger or a rule may give columns other values than the statement does.
    pub has_triggers: bool,
    /// Whether one INSERT of many rows may have another effect than an INSERT for each.
    pub counts_statements: bool,
    /// The constraints that are declared to wait for the end of the transaction, as SQL.
    pub deferred: Vec<String>,
    /// Whether a trigger or a routine may leave a variable, a setting or a temporary table in a
    /// session that cannot be reset.
    pub(crate) changes_session: bool,
    pub(crate) writes: BTreeSet<(Name, Operation)>,
    /// The tables that are changed through a view, a trigger, a routine or a foreign key.
    pub(crate) indirect: BTreeSet<Name>,
}

pub(crate) async fn follow<B: Backend>(backend: &mut B, mut pending: Effects) -> Result<Reach> {
    let (mut reach, mut seen) = (Reach::default(), Effects::default());
    while let Some((sql, operation)) = next_query(B::CATALOG, &mut pending, &mut seen) {
        let mut found = Effects::default();
        for row in select(backend, &sql).await? {
            let (text, schema) = (row.get(1).text, row.get(2).text);
            match (row.get(0).text, operation) {
                ("not transactional", _) => reach.not_transactional = Some(text.to_owned()),
                ("unlogged", _) => reach.unlogged = Some(text.to_owned()),
                ("deferred", _) => reach.deferred.push(text.to_owned()),
                ("per statement", _) => reach.counts_statements = true,
                ("view", Some(operation)) => found.add_view(B::SYNTAX, text, operation),
                (word, _) => {
                    reach.has_triggers |= word == "trigger";
                    found.add(B::SYNTAX, text, (!schema.is_empty()).then_some(schema));
                }
            }
        }
        reach.changes_session |= found.changes_session;
        reach.indirect.extend(found.writes.iter().map(|it| it.0.clone()));
        pending.writes.append(&mut found.writes);
        pending.calls.append(&mut found.calls);
    }
    Ok(Reach { writes: seen.writes, ..reach })
}

/// The routines that the script calls, and those that they call.
pub(crate) async fn routines<B: Backend>(backend: &mut B, script: &Script) -> Result<Routines> {
    let (mut found, mut seen) = (Routines::default(), Effects::default());
    let mut pending = Effects::of(script);
    pending.writes.clear();
    while let Some((sql, _)) = next_query(B::CATALOG, &mut pending, &mut seen) {
        for row in select(backend, &sql).await? {
            let (text, schema) = (row.get(1).text, row.get(2).text);
            pending.add(B::SYNTAX, text, (!schema.is_empty()).then_some(schema));
            let body = (row.get(4).text != "1").then(|| text.to_owned());
            found.entry(row.get(3).text.to_lowercase()).or_default().push(body);
        }
        pending.writes.clear();
    }
    Ok(found)
}

/// Asks about one write that is new, or else about all new routines at once.
fn next_query(
    catalog: &Catalog,
    pending: &mut Effects,
    seen: &mut Effects,
) -> Option<(String, Option<Operation>)> {
    while let Some((table, operation)) = pending.writes.pop_first() {
        if seen.writes.insert((table.clone(), operation)) {
            return Some(((catalog.write)(&table, operation), Some(operation)));
        }
    }
    catalog.new_routines(pending, seen).map(|sql| (sql, None))
}

impl Catalog {
    /// The query about the pending routines that have not been seen, if there are any.
    pub fn new_routines(&self, pending: &mut Effects, seen: &mut Effects) -> Option<String> {
        let calls = std::mem::take(&mut pending.calls).into_iter();
        let calls: Vec<_> = calls.filter(|it| seen.calls.insert(it.clone())).collect();
        self.routines.filter(|_| !calls.is_empty()).map(|query| query(&calls))
    }
}
