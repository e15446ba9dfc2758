//! What SQLite's catalog tells of where a write leads. All its tables have transactions.

use super::syntax::SYNTAX;
use crate::reach::Catalog;

pub(super) static CATALOG: Catalog = Catalog {
    unlogged_input: None,
    write: |table, _| {
        format!(
            "SELECT 'trigger', sql FROM sqlite_master \
             WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE",
            SYNTAX.string(&table.name)
        )
    },
    read: |table, with_parents| {
        let name = SYNTAX.string(&table.name);
        format!(
            "SELECT 'table', d.file || ' ' || m.name FROM sqlite_master m, pragma_database_list d \
             WHERE d.name = 'main' AND m.type = 'table' AND m.name = {name} COLLATE NOCASE \
             UNION SELECT 'sql', sql FROM sqlite_master \
             WHERE type = 'view' AND name = {name} COLLATE NOCASE \
             UNION SELECT 'sql', printf('FROM \"%w\"', \"table\") FROM pragma_foreign_key_list({name}) \
             WHERE {with_parents} AND on_delete NOT IN ('NO ACTION', 'RESTRICT')"
        )
    },
    routines: None,
};
