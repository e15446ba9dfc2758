//! `bt_taskinfos`: reports on their way to the controller.

use std::collections::HashSet;

use rowcall_common::task::Report;
use rowcall_common::{RunId, Text};

use crate::packing::{self, pack, unpack};
use crate::sql::{Existing, Row, Table, args, table};
use crate::{Result, Store};

const TABLE: Table<3> = table! { bt_taskinfos () server, halts, payload };

const ROW_REPORTS: usize = 512;
const ROWS_PER_TICK: u32 = 256;

/// Larger ticks gain nothing, and leave the controller, the database and the servers idle in turn.
const REPORTS_PER_TICK: usize = 1000;

/// Reports that one server handed in together.
#[derive(Clone, Debug)]
pub struct ReportBatch {
    pub id: i64,
    pub server: Text,
    pub reports: Vec<Report>,
}

/// The reports for one tick.
#[derive(Debug, Default)]
pub struct Reports {
    pub batches: Vec<ReportBatch>,
    /// More reports are waiting than one tick takes.
    pub has_more: bool,
    /// A damaged row was skipped.
    pub has_damage: bool,
}

impl Reports {
    /// A query for the oldest rows from an id on, with `more` after the three columns of its own.
    pub(crate) fn query(more: &str) -> String {
        format!(
            "SELECT id, server, payload{more} FROM bt_taskinfos WHERE id >= ? ORDER BY id LIMIT {ROWS_PER_TICK}"
        )
    }

    /// Reads as many of that query's rows as one tick takes.
    pub(crate) fn read<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Result<Self> {
        let (mut all, mut count) = (Self::default(), 0);
        for row in rows {
            if count >= REPORTS_PER_TICK {
                return Ok(Self { has_more: true, ..all });
            }
            let Ok(reports) = unpack::<Vec<Report>>(TABLE.name, row.bytes(2)?) else {
                all.has_damage = true;
                continue;
            };
            count += reports.len();
            all.batches.push(ReportBatch { id: row.int(0)?, server: row.text(1)?, reports });
        }
        Ok(all)
    }
}

impl Store {
    pub(crate) async fn add_reports(&mut self, server: &str, reports: &[Report]) -> Result<()> {
        let bytes = |_: Option<&Report>, report: &Report| {
            report.outputs.bytes() + report.message.as_ref().map_or(0, |text| text.len())
        };
        let packed: Vec<_> = packing::rows(reports, ROW_REPORTS, bytes)
            .map(|reports| {
                let halting = reports.iter().filter(|report| report.halts_event());
                let halts: Vec<_> = halting.map(|report| report.id.node.run.to_string()).collect();
                ((!halts.is_empty()).then(|| halts.join(" ")), pack(reports))
            })
            .collect();
        let rows: Vec<_> = packed
            .iter()
            .map(|(halts, payload)| args![server, halts.as_deref(), payload])
            .collect();
        self.write_rows(&TABLE, Existing::Never, &rows).await
    }

    /// Events with a fatal report that the controller has not acted on yet. The tick that consumes
    /// the report also withdraws their tasks.
    pub(crate) async fn halted_runs(&mut self) -> Result<HashSet<RunId>> {
        let sql = "SELECT halts FROM bt_taskinfos WHERE halts IS NOT NULL";
        let lists = self.read(sql, &[], |row| row.text(0)).await?;
        Ok(lists
            .iter()
            .flat_map(|list| list.split(' '))
            .filter_map(|run| run.parse().ok())
            .collect())
    }
}
