//! Storing definitions.

use std::collections::HashSet;

use rowcall_common::Text;
use rowcall_common::definitions::Catalog;

use super::DefinitionRow;
use crate::sql::Arg;
use crate::{Dialect, Error, Result, Store};

const ROWS_PER_STATEMENT: usize = 128;

/// A row with more text than this has a statement to itself, so that none outgrows a packet.
const SMALL_ROW_BYTES: usize = 4096;

/// MySQL's named locks are server-wide, and their names have at most 64 characters.
const MYSQL_LOCK: &str = "LEFT(CONCAT('rowcall apply ', DATABASE()), 64)";

/// All values are bound as text, which only PostgreSQL does not convert by itself.
fn placeholder(dialect: Dialect, column: &str) -> &'static str {
    let needs_cast = match dialect {
        Dialect::Postgres => true,
        Dialect::MySql | Dialect::Sqlite => false,
    };
    match column {
        _ if !needs_cast => "?",
        "timeout" | "deadline" | "retrydelay" => "CAST(? AS double precision)",
        "type" | "maxparallel" | "weight" | "rerun" | "maxattempts" | "once" | "layer"
        | "ordercode" | "enabled" | "working" | "holders" => "CAST(? AS integer)",
        _ => "?",
    }
}

/// The rows of `these` that `those` lacks.
fn difference<'a, R: DefinitionRow>(these: &'a [R], those: &[R]) -> Vec<Vec<&'a Text>> {
    let those: HashSet<_> = those.iter().map(R::values).collect();
    these.iter().map(R::values).filter(|row| !those.contains(row)).collect()
}

impl Store {
    /// Makes the tables hold `wanted`, in one transaction that touches only the rows that differ.
    /// It returns `false`, having changed nothing, if the tables no longer hold `seen`, which came
    /// from [`Store::catalog`].
    pub async fn swap_catalog(&mut self, seen: &Catalog, wanted: &Catalog) -> Result<bool> {
        let mut tx = self.begin().await?;
        tx.lock_definitions().await?;
        let unchanged = tx.catalog().await? == *seen;
        if unchanged {
            tx.swap_rows("bt_drafts", &seen.drafts, &wanted.drafts).await?;
            let (seen, wanted) = (&seen.definitions, &wanted.definitions);
            tx.swap_rows("bt_nodemap", &seen.maps, &wanted.maps).await?;
            tx.swap_rows("bt_nodes", &seen.nodes, &wanted.nodes).await?;
            tx.swap_rows("bt_treenodemaprela", &seen.tree, &wanted.tree).await?;
            tx.swap_rows("bt_layernodemaprela", &seen.layers, &wanted.layers).await?;
            tx.swap_rows("bt_finynoderela", &seen.finally, &wanted.finally).await?;
            tx.swap_schedules(&seen.schedules, &wanted.schedules).await?;
            tx.swap_rows("bt_triggers", &seen.triggers, &wanted.triggers).await?;
            tx.swap_rows("bt_locks", &seen.locks, &wanted.locks).await?;
            tx.swap_rows("bt_calendars", &seen.days, &wanted.days).await?;
            tx.commit(&[]).await.map_err(Error::of_commit)?;
        } else {
            tx.roll_back().await?;
        }
        Ok(unchanged)
    }

    async fn lock_definitions(&mut self) -> Result<()> {
        match self.dialect {
            Dialect::Sqlite => Ok(()),
            Dialect::Postgres => {
                self.run("SELECT pg_advisory_xact_lock(hashtext('rowcall apply'))").await
            }
            Dialect::MySql => {
                self.holds_named_lock = true;
                let sql = format!("SELECT CAST(GET_LOCK({MYSQL_LOCK}, 9) AS SIGNED)");
                let busy = Error::Conflict("another `rowcall apply` holds the maps; try again");
                self.number(&sql, &[]).await?.filter(|got| *got == 1).map(drop).ok_or(busy)
            }
        }
    }

    pub(crate) async fn swap_rows<R: DefinitionRow>(
        &mut self,
        table: &str,
        seen: &[R],
        wanted: &[R],
    ) -> Result<()> {
        let dialect = self.dialect;
        let mut columns = R::columns(table);
        let key =
            columns[..R::KEYS].iter().map(|it| format!("{it} = {}", placeholder(dialect, it)));
        let key = format!("({})", key.collect::<Vec<_>>().join(" AND "));
        for rows in difference(seen, wanted).chunks(ROWS_PER_STATEMENT) {
            let sql = format!("DELETE FROM {table} WHERE {}", vec![&*key; rows.len()].join(" OR "));
            let keys = rows.iter().flat_map(|row| &row[..R::KEYS]).map(|cell| Arg::from(*cell));
            self.execute(&sql, &keys.collect::<Vec<_>>()).await?;
        }

        let mut values: Vec<_> =
            columns.iter().map(|column| placeholder(dialect, column)).collect();
        if table == "bt_schedules" && !self.phrases.has_triggers {
            // A time here would tell a controller that the schedule had been missing until then.
            columns.push("inserttime");
            values.push("NULL");
        }
        let values = format!("({})", values.join(", "));
        let is_small =
            |row: &Vec<&Text>| row.iter().map(|cell| cell.len()).sum::<usize>() <= SMALL_ROW_BYTES;
        let (small, large): (Vec<_>, Vec<_>) =
            difference(wanted, seen).into_iter().partition(is_small);
        for rows in small.chunks(ROWS_PER_STATEMENT).chain(large.chunks(1)) {
            let (columns, values) = (columns.join(", "), vec![&*values; rows.len()].join(", "));
            let cells = rows.iter().flatten().map(|it| (!it.is_empty()).then_some(it.as_str()));
            let cells: Vec<_> = cells.map(Arg::Text).collect();
            self.execute(&format!("INSERT INTO {table} ({columns}) VALUES {values}"), &cells)
                .await?;
        }
        Ok(())
    }
}
