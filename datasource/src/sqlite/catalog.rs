//! What SQLite's catalog tells of where a write leads. All its tables have transactions.

use super::syntax::SYNTAX;
use crate::reach::Catalog;

pub(super) static CATALOG: Catalog = Catalog {
    unlogged_input: None,
    write: |table, _| {
        format!(
            "SELECT 'trigger', '' FROM sqlite_master \
             WHERE type = 'trigger' AND tbl_name = {} COLLATE NOCASE",
            SYNTAX.string(&table.name)
        )
    },
    routines: None,
};
