//! Users' SQL runs with the database's own settings, while the values that Rowcall takes from it
//! are printed in one way.

use std::collections::{BTreeSet, HashMap};

use rowcall_record::{ColumnType, Row};

use super::syntax::SYNTAX;
use crate::backend::{Backend, select};
use crate::error::Result;
use crate::query::QueryColumn;
use crate::zone::{instants, is_utc, respelt};

/// Under these settings a value's text is exact, and means the same to any server.
const PLAIN_OUTPUT: &str = "set_config('DateStyle', 'ISO', true), \
    set_config('IntervalStyle', 'postgres', true), set_config('extra_float_digits', '3', true), \
    set_config('bytea_output', 'hex', true)";

/// What a session has in place of the driver's two settings. A pooler keeps track of both for each
/// client, so they may outlast a transaction.
pub(super) struct Settings {
    pub time_zone: String,
    pub date_style: String,
}

impl Settings {
    /// Makes a query print its rows plainly and in UTC, unless it does so anyway. The count has all
    /// rows computed under the database's settings, before those change for printing.
    pub fn printed_plainly(&self, sql: &str, columns: &[QueryColumn]) -> String {
        use ColumnType::{Bool, Date, Decimal, Instant, Integer, Json, Text, Time, Timestamp};
        let is_iso = self.date_style.starts_with("ISO");
        let is_plain = |it: &QueryColumn| match it.holds {
            Text { .. } | Integer { .. } | Decimal { .. } | Bool | Json { .. } | Time(_) => true,
            Date | Timestamp(_) => is_iso,
            Instant(_) => is_iso && is_utc(&self.time_zone),
            _ => it.declared == "uuid",
        };
        if columns.iter().all(is_plain) {
            return sql.to_owned();
        }
        format!(
            "WITH page AS MATERIALIZED ({sql}) SELECT * FROM page WHERE ( \
             SELECT concat({PLAIN_OUTPUT}, set_config('TimeZone', 'UTC', true)) \
             FROM page HAVING count(*) >= 0) IS NOT NULL"
        )
    }

    /// Statements that set them.
    pub fn apply(&self) -> String {
        let (zone, style) = (SYNTAX.string(&self.time_zone), SYNTAX.string(&self.date_style));
        format!("SET TimeZone = {zone}; SET DateStyle = {style}")
    }

    /// A statement that sets those which the user's SQL has reset to the driver's.
    pub fn restore(&self) -> String {
        let (zone, style) = (SYNTAX.string(&self.time_zone), SYNTAX.string(&self.date_style));
        format!(
            "SELECT set_config(name, own, false) FROM pg_settings \
             JOIN (VALUES ('TimeZone', {zone}), ('DateStyle', {style})) AS v (name, own) \
             USING (name) WHERE source <> 'session'"
        )
    }
}

/// Statements after which a task's outputs are printed plainly.
pub(super) fn plain_outputs(in_transaction: bool) -> String {
    match in_transaction {
        // Deferred triggers must run before the settings change.
        true => format!("SET CONSTRAINTS ALL IMMEDIATE; SELECT {PLAIN_OUTPUT}"),
        false => format!("SELECT {}", PLAIN_OUTPUT.replace("true", "false")),
    }
}

/// Spells instants with the session's offset, since a column without a zone drops the offset.
pub(super) async fn with_local_offsets(
    backend: &mut impl Backend,
    rows: &[&Row],
) -> Result<Option<Vec<Row>>> {
    let distinct: BTreeSet<_> = rows.iter().flat_map(|row| instants(row)).collect();
    if distinct.is_empty() {
        return Ok(None);
    }
    let list: Vec<_> = distinct.into_iter().map(|it| SYNTAX.string(it)).collect();
    let list = list.join(",");
    let sql = format!("SELECT t, to_json(t::timestamptz) #>> '{{}}' FROM unnest(ARRAY[{list}]) t");
    let answer = select(backend, &sql).await?;
    let local: HashMap<_, _> = answer.iter().map(|it| (it.get(0).text, it.get(1).text)).collect();
    let spell = |instant: &str| local.get(instant).map(|it| (*it).to_owned());
    Ok(Some(rows.iter().map(|row| respelt(row, spell)).collect()))
}
