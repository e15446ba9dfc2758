//! Writing the tables that define maps, schedules and calendars.

use std::collections::HashSet;

use rowcall_common::Text;
use rowcall_common::definitions::{
    Catalog, DayRow, DraftRow, FinallyRow, MapRow, NodeRow, RelationRow, ScheduleRow,
};

use crate::sql::{Arg, Row};
use crate::{Dialect, Error, Result, Store};

const ROWS_PER_STATEMENT: usize = 128;

/// A row with more text than this has a statement to itself, so that none outgrows a packet.
const SMALL_ROW_BYTES: usize = 4096;

/// MySQL's locks are server-wide, and their names short.
const MYSQL_LOCK: &str = "LEFT(CONCAT('rowcall apply ', DATABASE()), 64)";

/// A row's fields and their values. The key comes first.
pub(crate) trait Cells: Sync {
    const KEYS: usize;
    const FIELDS: &[&str];

    fn cells(&self) -> Vec<&Text>;
}

macro_rules! cells {
    ($row:ty, $keys:literal: $($field:ident),+) => {
        impl Cells for $row {
            const KEYS: usize = $keys;
            const FIELDS: &[&str] = &[$(stringify!($field)),+];

            fn cells(&self) -> Vec<&Text> {
                vec![$(&self.$field),+]
            }
        }
    };
}

cells!(MapRow, 1: nodemapid, name, params, kind, maxparallel, timeout, deadline, document);
cells!(NodeRow, 1: nodeid, name, alias, params, weight, rerun, maxattempts, retrydelay, timeout, maxparallel, once);
cells!(RelationRow, 2: nodemapid, relaid, after, kind, sourceid, splitby, runif);
cells!(FinallyRow, 2: nodemapid, ordercode, nodeid);
cells!(ScheduleRow, 1: scheduleid, nodemapid, cron, timezone, params, calendar, dayrule, misfire, overlap, enabled);
cells!(DayRow, 2: calendar, day, working, description);
cells!(DraftRow, 2: sort, id, fingerprint);

/// All values are bound as text, which only PostgreSQL does not convert by itself.
fn placeholder(dialect: Dialect, column: &str) -> &'static str {
    match column {
        _ if dialect != Dialect::Postgres => "?",
        "timeout" | "deadline" | "retrydelay" => "CAST(? AS double precision)",
        "type" | "maxparallel" | "weight" | "rerun" | "maxattempts" | "once" | "layer"
        | "ordercode" | "enabled" | "working" => "CAST(? AS integer)",
        _ => "?",
    }
}

/// The rows of `these` that `those` lacks.
fn without<'a, R: Cells>(these: &'a [R], those: &[R]) -> Vec<Vec<&'a Text>> {
    let those: HashSet<_> = those.iter().map(Cells::cells).collect();
    these.iter().map(Cells::cells).filter(|row| !those.contains(row)).collect()
}

impl Store {
    /// The ids of all maps.
    pub async fn map_ids(&mut self) -> Result<Vec<Text>> {
        self.read("SELECT nodemapid FROM bt_nodemap ORDER BY 1", &[], |row| row.text(0)).await
    }

    pub async fn has_map(&mut self, nodemapid: &str) -> Result<bool> {
        let sql = "SELECT COUNT(*) FROM bt_nodemap WHERE nodemapid = ?";
        Ok(self.number(sql, &[nodemapid.into()]).await? > Some(0))
    }

    /// All definitions and drafts, as they were at one moment.
    pub async fn catalog(&mut self) -> Result<Catalog> {
        let mut drafts = self.drafts().await?;
        loop {
            let definitions = self.all_definitions().await?;
            let earlier = std::mem::replace(&mut drafts, self.drafts().await?);
            if earlier == drafts {
                return Ok(Catalog { definitions, drafts });
            }
        }
    }

    async fn drafts(&mut self) -> Result<Vec<DraftRow>> {
        let read = |row: &Row| {
            Ok(DraftRow { sort: row.text(0)?, id: row.text(1)?, fingerprint: row.text(2)? })
        };
        let mut drafts =
            self.read("SELECT sort, id, fingerprint FROM bt_drafts", &[], read).await?;
        drafts.sort();
        Ok(drafts)
    }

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

    pub(crate) async fn swap_rows<R: Cells>(
        &mut self,
        table: &str,
        seen: &[R],
        wanted: &[R],
    ) -> Result<()> {
        let dialect = self.dialect;
        let column = |field: &&'static str| match (*field, table) {
            ("kind", _) => "type",
            ("after", "bt_layernodemaprela") => "layer",
            ("after", _) => "parentids",
            (field, _) => field,
        };
        let mut columns: Vec<_> = R::FIELDS.iter().map(column).collect();
        let key =
            columns[..R::KEYS].iter().map(|it| format!("{it} = {}", placeholder(dialect, it)));
        let key = format!("({})", key.collect::<Vec<_>>().join(" AND "));
        for rows in without(seen, wanted).chunks(ROWS_PER_STATEMENT) {
            let sql = format!("DELETE FROM {table} WHERE {}", vec![&*key; rows.len()].join(" OR "));
            let keys = rows.iter().flat_map(|row| &row[..R::KEYS]).map(|cell| Arg::from(*cell));
            self.execute(&sql, &keys.collect::<Vec<_>>()).await?;
        }

        let mut values: Vec<_> =
            columns.iter().map(|column| placeholder(dialect, column)).collect();
        if (dialect, table) == (Dialect::MySql, "bt_schedules") {
            // A time there would tell a controller that the row had been missing until then.
            columns.push("inserttime");
            values.push("NULL");
        }
        let values = format!("({})", values.join(", "));
        let is_small =
            |row: &Vec<&Text>| row.iter().map(|cell| cell.len()).sum::<usize>() <= SMALL_ROW_BYTES;
        let (small, large): (Vec<_>, Vec<_>) =
            without(wanted, seen).into_iter().partition(is_small);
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
