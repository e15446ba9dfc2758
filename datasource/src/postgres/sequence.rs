//! The sequences behind `serial` and identity columns, which ids in a load do not move.

use super::syntax::SYNTAX;
use crate::backend::{Backend, select, select_value};
use crate::error::Result;
use crate::table::{Sequence, Table};

/// Finds the sequence of each column of the table `?`, the nearest last. A view's column leads to
/// the column that it shows, which only the stored form of the view's query tells, and a
/// partition's to its parent's. Then come the sequence's limits, and the login's rights.
const SEQUENCES: &str = "\
    WITH RECURSIVE origin (name, relation, number, depth) AS ( \
        SELECT attname, attrelid, attnum, 0 FROM pg_attribute \
        WHERE attrelid = ? AND attnum > 0 AND NOT attisdropped \
        UNION \
        SELECT o.name, next.*, depth + 1 \
        FROM origin o JOIN pg_attribute a ON a.attrelid = o.relation AND a.attnum = o.number, \
        LATERAL (SELECT m[2]::oid, m[3]::smallint FROM pg_rewrite r, \
                 regexp_matches(r.ev_action::text, ':resno ' || a.attnum || ' :resname ([^:]+) \
                     :ressortgroupref [0-9]+ :resorigtbl ([0-9]+) :resorigcol ([0-9]+)', 'g') m \
                 WHERE r.ev_class = a.attrelid AND r.ev_type = '1' \
                 AND replace(m[1], chr(92), '') = a.attname \
                 UNION SELECT p.attrelid, p.attnum FROM pg_inherits i \
                 JOIN pg_attribute p ON p.attrelid = i.inhparent AND p.attname = a.attname \
                 WHERE i.inhrelid = a.attrelid) next \
        WHERE depth < 32) \
    SELECT o.name, s.seqrelid::regclass, s.seqmin, s.seqmax, s.seqincrement, \
           has_schema_privilege(c.relnamespace, 'USAGE'), has_sequence_privilege(c.oid, 'SELECT'), \
           has_sequence_privilege(c.oid, 'USAGE'), has_sequence_privilege(c.oid, 'UPDATE'), \
           EXISTS (SELECT FROM pg_attribute a \
                   JOIN pg_index i ON i.indrelid = a.attrelid AND i.indkey[0] = a.attnum \
                   WHERE a.attrelid = ? AND a.attname = o.name AND NOT row_security_active(a.attrelid) \
                   AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')) \
    FROM origin o, \
    LATERAL (SELECT objid FROM pg_depend \
             WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i' \
             AND refobjid = o.relation AND refobjsubid = o.number \
             UNION SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.objid = f.oid \
             WHERE d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass \
             AND f.adrelid = o.relation AND f.adnum = o.number \
             AND pg_get_expr(f.adbin, f.adrelid) LIKE 'nextval(%::regclass)') used (id) \
    JOIN pg_sequence s ON s.seqrelid = used.id JOIN pg_class c ON c.oid = s.seqrelid \
    ORDER BY depth DESC";

/// Gives the columns of the table with this `oid` their sequences.
pub(super) async fn describe(
    backend: &mut impl Backend,
    oid: &str,
    table: &mut Table,
) -> Result<()> {
    for row in select(backend, &SEQUENCES.replace('?', oid)).await? {
        let name = row.get(1).text;
        let [min, max, increment] = [2, 3, 4].map(|at| row.get(at).text.parse().unwrap_or(1_i64));
        let [may_select, may_use, may_update] =
            [6, 7, 8].map(|at| row.get(5).text == "t" && row.get(at).text == "t");
        let quoted = SYNTAX.string(name);
        let last_value = match (may_select, may_use, may_update) {
            (true, ..) => format!(
                "SELECT last_value - CASE WHEN is_called THEN 0.0 ELSE {increment} END FROM {name}"
            ),
            // The function gives NULL until the sequence's first use.
            (_, true, true) => {
                format!("COALESCE(pg_sequence_last_value({quoted}), nextval({quoted}))")
            }
            (_, true, _) => format!("pg_sequence_last_value({quoted})"),
            _ => "NULL".to_owned(),
        };
        let (name, range) = (name.to_owned(), min..=max);
        let has_visible_ids = row.get(9).text == "t";
        let sequence = Sequence { name, range, increment, last_value, may_update, has_visible_ids };
        if let Some(column) = table.columns.iter_mut().find(|it| it.name == row.get(0).text) {
            column.sequence = Some(sequence);
        }
    }
    Ok(())
}

/// Moves the sequence by whole increments, since it may share the ids with another by their
/// remainders. The lock keeps two loads from setting it back for each other. The rollback frees
/// that lock at once, and does not undo `setval`.
pub(super) async fn advance(
    backend: &mut impl Backend,
    sequence: &Sequence,
    id: i64,
) -> Result<bool> {
    let Sequence { increment, last_value, may_update, .. } = sequence;
    let name = SYNTAX.string(&sequence.name);
    let sql = format!(
        "SAVEPOINT rowcall_sequence; \
         SELECT pg_advisory_xact_lock(hashtext('rowcall sequence'), hashtext({name})); \
         SELECT CASE WHEN steps < 1 THEN true WHEN steps >= 1 AND {may_update} \
                THEN setval({name}, (last + steps * {increment})::bigint) IS NOT NULL END \
         FROM (SELECT ({last_value})::numeric AS last OFFSET 0) now, \
              div({id} - last, {increment}) AS steps; \
         ROLLBACK TO SAVEPOINT rowcall_sequence; RELEASE SAVEPOINT rowcall_sequence"
    );
    Ok(select_value(backend, &sql).await?.is_some())
}
