//! What PostgreSQL's catalog tells of where a write leads.

use super::syntax::SYNTAX;
use crate::reach::Catalog;
use crate::script::{Name, Operation};

pub(super) static CATALOG: Catalog =
    Catalog { write, read, routines: Some(routines), unlogged_input: Some(unlogged_input) };

/// Changes whenever the server has emptied its UNLOGGED tables, and not with a clean restart.
/// Recovery from a crash resets the statistics, and a standby that is promoted begins a timeline.
/// The server's start time would not do, since it survives the crash of a single process.
pub(super) const RECOVERY_STAMP: &str = "\
    SELECT concat(extract(epoch FROM stats_reset), ' ', \
                  left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)) \
    FROM pg_stat_archiver";

/// The SQL of the routine `p`. One that is written with BEGIN ATOMIC keeps no source.
const BODY: &str = "CASE p.prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE p.prosrc END";

/// The name as it is spelt and in lower case, as a list for `IN`.
fn spellings(name: &str) -> String {
    format!("{}, {}", SYNTAX.string(name), SYNTAX.string(&name.to_ascii_lowercase()))
}

fn is_named(column: &str, Name { qualifier, name }: &Name) -> String {
    let schema = qualifier.as_ref().map(|it| format!(" AND n.nspname IN ({})", spellings(it)));
    format!("{column} IN ({}){}", spellings(name), schema.unwrap_or_default())
}

/// Begins a query with the relations that have the name, which the list `reached` goes on from. A
/// bare name that the session cannot see may be in any schema, since a routine can have its own
/// search path.
fn with_named(table: &Name) -> String {
    let named = is_named("c.relname", table);
    format!(
        "WITH RECURSIVE named AS ( \
             SELECT c.oid, pg_table_is_visible(c.oid) AS is_visible \
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
             WHERE c.relkind IN ('r', 'p', 'v', 'f') AND {named}), \
         reached (id) AS ( \
             SELECT oid FROM named WHERE is_visible OR NOT EXISTS (SELECT FROM named WHERE is_visible)"
    )
}

/// A write is followed through foreign keys, so a read need not be.
fn read(table: &Name, _: bool) -> String {
    format!(
        "{} UNION SELECT i.inhrelid FROM reached JOIN pg_inherits i ON i.inhparent = id) \
         SELECT 'table', current_database() || ' ' || id FROM reached \
         UNION SELECT 'sql', pg_get_viewdef(id) \
         FROM reached JOIN pg_class c ON c.oid = id WHERE c.relkind = 'v' \
         UNION SELECT 'sql', pg_get_expr(p.polqual, id) \
         FROM reached JOIN pg_policy p ON p.polrelid = id WHERE p.polqual IS NOT NULL",
        with_named(table)
    )
}

/// Selects the SQL of the stable functions in a table's defaults and checks, also those of its
/// domains. Such a function does not see the rows that its own statement has written.
pub(super) fn stable_functions(table: &str) -> String {
    format!(
        "SELECT {BODY} AS body FROM ( \
             SELECT tableoid, oid FROM pg_attrdef WHERE adrelid = {table} \
             UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE conrelid = {table} \
             UNION ALL SELECT 'pg_type'::regclass, atttypid FROM pg_attribute WHERE attrelid = {table} \
             UNION ALL SELECT k.tableoid, k.oid FROM pg_attribute a \
             JOIN pg_constraint k ON k.contypid = a.atttypid WHERE a.attrelid = {table} \
         ) AS part (class_id, object_id) \
         JOIN pg_depend d ON d.classid = class_id AND d.objid = object_id \
         JOIN pg_proc p ON d.refclassid = 'pg_proc'::regclass AND p.oid = d.refobjid \
         WHERE p.provolatile = 's' AND p.prolang NOT IN \
             (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))"
    )
}

/// An INSERT goes on to partitions, and other changes to all tables that inherit.
fn write(table: &Name, operation: Operation) -> String {
    let (trigger_bit, rule_type, cascade) = match operation {
        Operation::Insert => (4, '3', "NULL"),
        Operation::Update => (16, '2', "k.confupdtype"),
        Operation::Delete => (8, '4', "k.confdeltype"),
    };
    let (named, stable) = (with_named(table), stable_functions("id"));
    format!(
        "{named} \
             UNION SELECT i.inhrelid FROM reached JOIN pg_inherits i ON i.inhparent = id \
             JOIN pg_class c ON c.oid = id WHERE c.relkind = 'p' OR '{rule_type}' <> '3'), \
         triggers AS ( \
             SELECT id, t.tgfoid, t.tgtype & 64 > 0 AS is_instead, t.tgtype & 3 = 3 AS is_before_row, \
                    t.tginitdeferred, t.tgconstraint \
             FROM reached JOIN pg_trigger t ON t.tgrelid = id \
             WHERE t.tgenabled <> 'D' AND t.tgtype & {trigger_bit} > 0), \
         rules AS ( \
             SELECT id, r.oid, r.is_instead FROM reached JOIN pg_rewrite r ON r.ev_class = id \
             WHERE r.ev_enabled <> 'D' AND r.ev_type = '{rule_type}') \
         SELECT 'not transactional', id::regclass || ', which is a foreign table' \
         FROM reached JOIN pg_class c ON c.oid = id WHERE c.relkind = 'f' \
         UNION SELECT 'unlogged', id::regclass::text \
         FROM reached JOIN pg_class c ON c.oid = id WHERE c.relkind = 'r' AND c.relpersistence = 'u' \
         UNION SELECT 'view', pg_get_viewdef(id) \
         FROM reached JOIN pg_class c ON c.oid = id WHERE c.relkind = 'v' AND id NOT IN \
             (SELECT id FROM triggers WHERE is_instead UNION SELECT id FROM rules WHERE is_instead) \
         UNION SELECT 'trigger', {BODY} FROM triggers JOIN pg_proc p ON p.oid = tgfoid \
         WHERE p.pronamespace <> 'pg_catalog'::regnamespace \
         UNION SELECT 'trigger', pg_get_ruledef(oid) FROM rules \
         UNION SELECT 'deferred', format('%s.%I', k.connamespace::regnamespace, k.conname) \
         FROM triggers JOIN pg_constraint k ON k.oid = tgconstraint WHERE tginitdeferred \
         AND has_schema_privilege(k.connamespace, 'USAGE') \
         UNION SELECT 'per statement', '' FROM rules \
         UNION SELECT 'per statement', '' FROM triggers JOIN pg_proc p ON p.oid = tgfoid \
         WHERE p.pronamespace <> 'pg_catalog'::regnamespace \
         AND NOT ((is_before_row OR is_instead) AND p.provolatile = 'v') \
         UNION SELECT 'per statement', '' FROM reached WHERE EXISTS ({stable}) \
         UNION SELECT 'sql', format(CASE WHEN '{rule_type}' = '4' AND {cascade} = 'c' \
             THEN 'DELETE FROM %s' ELSE 'UPDATE %s SET' END, k.conrelid::regclass) \
         FROM reached JOIN pg_constraint k ON k.confrelid = id WHERE {cascade} IN ('c', 'n', 'd')"
    )
}

fn routines(names: &[Name]) -> String {
    let named: Vec<_> = names.iter().map(|it| is_named("p.proname", it)).collect();
    format!(
        "SELECT 'sql', {BODY}, '', p.proname \
         FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace \
         WHERE n.nspname <> 'pg_catalog' AND p.prokind IN ('f', 'p') AND ({})",
        named.join(" OR ")
    )
}

/// What separates the words of some SQL, as a regular expression.
const NO_WORD: &str = r#"[][\s.,;:()"'=<>+*/|-]+"#;

/// Planning a query locks all its tables, also those behind views and partitions. It does not look
/// into functions, so each word of theirs is taken for a name, and `EXECUTE` for that of any table.
/// Compiling this query would take a hundred times as long as running it.
fn unlogged_input(query: &str) -> String {
    let (text, no_word) = (SYNTAX.string(query), SYNTAX.string(NO_WORD));
    let words =
        |code: &str| format!("regexp_split_to_table(lower({code}) COLLATE \"C\", {no_word})");
    let first_word = |name: &str| {
        format!("(regexp_split_to_array(lower({name}::text) COLLATE \"C\", {no_word}))[1]")
    };
    let [routine, table] = ["p.proname", "c.relname"].map(first_word);
    let (outer, inner) = (words("code"), words("COALESCE(code, pg_get_viewdef(view_id))"));
    format!(
        "SELECT FROM ({query}) AS q LIMIT 0; SET LOCAL jit = off; \
         WITH RECURSIVE unlogged AS ( \
             SELECT c.oid, {table} AS name FROM pg_class c \
             WHERE c.relkind = 'r' AND c.relpersistence = 'u'), \
         locked AS MATERIALIZED ( \
             SELECT c.oid, c.relkind FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
             WHERE l.pid = pg_backend_pid() AND c.relnamespace <> 'pg_catalog'::regnamespace), \
         named (name, is_routine, code, view_id) AS MATERIALIZED ( \
             SELECT {routine}, true, {BODY}, NULL::oid FROM pg_proc p \
             WHERE p.pronamespace <> 'pg_catalog'::regnamespace AND p.prokind IN ('f', 'p') \
             UNION ALL SELECT {table}, false, NULL, c.oid FROM pg_class c WHERE c.relkind = 'v' \
             AND c.relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) \
             UNION ALL SELECT {table}, false, i.inhrelid::regclass::text, NULL \
             FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhparent), \
         words (word, is_inside) AS ( \
             SELECT word, false FROM (SELECT {text}::text UNION ALL \
                 SELECT pg_get_viewdef(oid) FROM locked WHERE relkind = 'v') AS s (code), {outer} word \
             UNION SELECT found, true \
             FROM words JOIN named ON name = word AND (is_inside OR is_routine), {inner} found) \
         SELECT oid::regclass::text FROM unlogged \
         WHERE oid IN (SELECT oid FROM locked) \
         OR EXISTS (SELECT FROM words WHERE is_inside AND word IN (name, 'execute')) \
         ORDER BY oid IN (SELECT oid FROM locked) DESC, 1 LIMIT 1"
    )
}
