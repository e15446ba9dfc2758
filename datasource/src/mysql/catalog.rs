//! What the catalog of MySQL and MariaDB tells of where a write leads. It shows a view's query only
//! to a login with SHOW VIEW, and a trigger only to one with TRIGGER.

use super::syntax::SYNTAX;
use crate::reach::Catalog;
use crate::script::{Name, Operation};

pub(super) static CATALOG: Catalog =
    Catalog { unlogged_input: None, write, read, routines: Some(routines) };

/// Any rollback gives [`INCOMPLETE_ROLLBACK`] once its transaction has changed a table without
/// transactions, even if there is nothing to undo.
pub(super) const EMPTY_ROLLBACK: &str =
    "SAVEPOINT rowcall_empty; ROLLBACK TO SAVEPOINT rowcall_empty; SHOW WARNINGS";
pub(super) const INCOMPLETE_ROLLBACK: &str = "1196";

fn schema_of(name: &Name) -> String {
    name.qualifier.as_ref().map_or("DATABASE()".to_owned(), |it| SYNTAX.string(it))
}

fn write(table: &Name, operation: Operation) -> String {
    let (schema, name) = (schema_of(table), SYNTAX.string(&table.name));
    let event = match operation {
        Operation::Insert => "INSERT",
        Operation::Update => "UPDATE",
        Operation::Delete => "DELETE",
    };
    format!(
        "SELECT 'not transactional', CONCAT(table_name, ', which is stored by ', t.engine) \
         FROM information_schema.tables t \
         JOIN information_schema.engines e ON e.engine = t.engine AND e.transactions <> 'YES' \
         WHERE table_schema = {schema} AND table_name = {name}; \
         SELECT 'view', view_definition FROM information_schema.views \
         WHERE table_schema = {schema} AND table_name = {name}; \
         SELECT 'trigger', action_statement, trigger_schema FROM information_schema.triggers \
         WHERE event_object_schema = {schema} AND event_object_table = {name} \
         AND event_manipulation = '{event}'"
    )
}

fn read(table: &Name, with_parents: bool) -> String {
    let (schema, name) = (schema_of(table), SYNTAX.string(&table.name));
    let mut sql = format!(
        "SELECT 'table', CONCAT(table_schema, '.', table_name) FROM information_schema.tables \
         WHERE table_schema = {schema} AND table_name = {name}; \
         SELECT 'sql', view_definition FROM information_schema.views \
         WHERE table_schema = {schema} AND table_name = {name}"
    );
    if with_parents {
        sql += &format!(
            "; SELECT 'sql', CONCAT('FROM `', referenced_table_name, '`'), unique_constraint_schema \
             FROM information_schema.referential_constraints \
             WHERE constraint_schema = {schema} AND table_name = {name} \
             AND delete_rule IN ('CASCADE', 'SET NULL')"
        );
    }
    sql
}

fn routines(names: &[Name]) -> String {
    let is_named = |it: &Name| {
        let (schema, name) = (schema_of(it), SYNTAX.string(&it.name));
        format!("routine_schema = {schema} AND routine_name = {name}")
    };
    format!(
        "SELECT 'sql', routine_definition, routine_schema, routine_name, \
             COALESCE(routine_definition, '') = '' AND (sql_data_access = 'MODIFIES SQL DATA' \
             OR sql_data_access = 'CONTAINS SQL' AND (routine_type = 'PROCEDURE' OR is_deterministic = 'NO')) \
         FROM information_schema.routines WHERE {}",
        names.iter().map(is_named).collect::<Vec<_>>().join(" OR ")
    )
}
