//! The tables that define maps, schedules and calendars.

mod read;
mod write;

use rowcall_common::Text;
use rowcall_common::definitions::{
    DayRow, DraftRow, FinallyRow, LockRow, MapRow, NodeRow, RelationRow, ScheduleRow, TriggerRow,
};

use crate::Result;
use crate::sql::Row;

/// A row of one of these tables, with every value as text.
pub(crate) trait DefinitionRow: Sized + Sync {
    /// How many of the first fields are the key.
    const KEYS: usize;
    const FIELDS: &[&str];

    fn values(&self) -> Vec<&Text>;

    /// Reads the fields from the column `first` on.
    fn read(row: &Row, first: usize) -> Result<Self>;

    fn columns(table: &str) -> Vec<&'static str> {
        let column = |field: &&'static str| match (*field, table) {
            ("kind", _) => "type",
            ("after", "bt_layernodemaprela") => "layer",
            ("after", _) => "parentids",
            (field, _) => field,
        };
        Self::FIELDS.iter().map(column).collect()
    }
}

macro_rules! definition_rows {
    ($($row:ident, $keys:literal: $($field:ident),+;)+) => {$(
        impl DefinitionRow for $row {
            const KEYS: usize = $keys;
            const FIELDS: &[&str] = &[$(stringify!($field)),+];

            fn values(&self) -> Vec<&Text> {
                vec![$(&self.$field),+]
            }

            fn read(row: &Row, first: usize) -> Result<Self> {
                let mut columns = first..;
                Ok(Self { $($field: row.text(columns.next().unwrap_or_default())?),+ })
            }
        }
    )+};
}

definition_rows! {
    MapRow, 1: nodemapid, name, params, kind, maxparallel, timeout, deadline, document, unique_by,
        locks, due;
    NodeRow, 1: nodeid, name, alias, params, weight, rerun, maxattempts, retrydelay, timeout,
        maxparallel, once, pool;
    RelationRow, 2: nodemapid, relaid, after, kind, sourceid, splitby, runif, run_when,
        with_params, locks;
    FinallyRow, 2: nodemapid, ordercode, nodeid;
    ScheduleRow, 1: scheduleid, nodemapid, cron, timezone, params, calendar, dayrule, misfire,
        overlap, enabled, day_starts, from_date, until_date;
    LockRow, 1: lockid, holders;
    TriggerRow, 1: triggerid, nodemapid, watch, params, enabled;
    DayRow, 2: calendar, day, working, description;
    DraftRow, 2: sort, id, fingerprint;
}
