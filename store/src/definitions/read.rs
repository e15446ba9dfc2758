//! Reading definitions.

use rowcall_common::definitions::{
    Catalog, DayRow, Definitions, DraftRow, FinallyRow, LockRow, MapRow, NodeRow, RelationRow,
    ScheduleRow, TriggerRow,
};
use rowcall_common::{Text, limits};

use super::DefinitionRow;
use crate::sql::{Arg, Phrases, Row};
use crate::{Dialect, Result, Store};

/// Maps with more rows than this are counted before they are read.
const UNCOUNTED_ROWS: usize = 5000;

/// Each map is bound eight times, and SQLite and MySQL allow only so many arguments.
const MAPS_PER_QUERY: usize = 1000;

const STEP_TABLES: [&str; 3] = ["bt_treenodemaprela", "bt_layernodemaprela", "bt_finynoderela"];

/// One branch of the union, which reads `FROM table rest`. It selects a tag, and then the columns
/// of the alias `t` as text, padded to the widest row.
fn branch<R: DefinitionRow>(dialect: Dialect, tag: u8, table: &str, rest: &str) -> String {
    select(dialect, tag, &R::columns(table), table, rest)
}

fn select(dialect: Dialect, tag: u8, columns: &[&str], table: &str, rest: &str) -> String {
    let cells = (0..ScheduleRow::FIELDS.len()).map(|index| match columns.get(index) {
        Some(column) => Phrases::of(dialect).text_of(&format!("t.{column}")),
        None => Phrases::of(dialect).text_of("NULL"),
    });
    format!("SELECT {tag}, {} FROM {table} {rest}", cells.collect::<Vec<_>>().join(", "))
}

fn schedules_query(dialect: Dialect, schedules: &str, days: &str) -> String {
    let schedules = branch::<ScheduleRow>(dialect, 5, "bt_schedules", &format!("t {schedules}"));
    let days = branch::<DayRow>(dialect, 6, "bt_calendars", &format!("t {days}"));
    format!("{schedules} UNION ALL {days}")
}

fn triggers_query(dialect: Dialect) -> String {
    branch::<TriggerRow>(dialect, 7, "bt_triggers", "t")
}

fn locks_query(dialect: Dialect) -> String {
    branch::<LockRow>(dialect, 8, "bt_locks", "t")
}

/// The maps and steps in the tables of schema version 1, which end before the column `first_new`.
fn first_version_query(dialect: Dialect) -> String {
    let old = |tag, table, columns: Vec<&str>, first_new| {
        let columns: Vec<_> = columns.into_iter().take_while(|it| *it != first_new).collect();
        select(dialect, tag, &columns, table, "t")
    };
    let [tree, layers, _] = STEP_TABLES;
    [
        old(0, "bt_nodemap", MapRow::columns(""), "unique_by"),
        old(1, tree, RelationRow::columns(tree), "run_when"),
        old(2, layers, RelationRow::columns(layers), "run_when"),
        old(4, "bt_nodes", NodeRow::columns(""), "pool"),
    ]
    .join(" UNION ALL ")
}

/// The indexed expression for the map that a step belongs to.
fn map_of_step(dialect: Dialect, alias: &str) -> String {
    match dialect {
        Dialect::MySql => format!("{alias}.mapkey"),
        Dialect::Postgres | Dialect::Sqlite => format!("TRIM({alias}.nodemapid)"),
    }
}

/// A single statement, so that all rows come from one snapshot.
fn query(dialect: Dialect, all: bool) -> String {
    let only = |filter: String| if all { String::new() } else { format!("WHERE {filter} IN (?)") };
    let of_maps = |alias: &str| only(map_of_step(dialect, alias));
    let steps = format!("t {}", of_maps("t"));
    let mut branches = vec![
        branch::<MapRow>(dialect, 0, "bt_nodemap", &format!("t {}", only("t.nodemapid".into()))),
        branch::<RelationRow>(dialect, 1, "bt_treenodemaprela", &steps),
        branch::<RelationRow>(dialect, 2, "bt_layernodemaprela", &steps),
        branch::<FinallyRow>(dialect, 3, "bt_finynoderela", &steps),
    ];
    let references = [
        ("bt_treenodemaprela", "t.nodeid = TRIM(r.sourceid)"),
        ("bt_layernodemaprela", "t.nodeid = TRIM(r.sourceid)"),
        ("bt_finynoderela", "t.nodeid = TRIM(r.nodeid)"),
        ("bt_finynoderela", "t.name = TRIM(r.nodeid)"),
    ];
    if all {
        branches.push(branch::<NodeRow>(dialect, 4, "bt_nodes", "t"));
        branches.push(schedules_query(dialect, "", ""));
        branches.extend([triggers_query(dialect), locks_query(dialect)]);
    } else {
        branches.extend(references.map(|(table, on)| {
            // Force this join order, because the other is quadratic in the size of a new map.
            let join = match dialect {
                Dialect::Postgres => {
                    format!("CROSS JOIN LATERAL (SELECT * FROM bt_nodes t WHERE {on} OFFSET 0) t")
                }
                Dialect::MySql => format!("STRAIGHT_JOIN bt_nodes t ON {on}"),
                Dialect::Sqlite => format!("CROSS JOIN bt_nodes t ON {on}"),
            };
            branch::<NodeRow>(dialect, 4, table, &format!("r {join} {}", of_maps("r")))
        }));
    }
    branches.join(" UNION ALL ")
}

fn definitions(rows: Vec<Row>) -> Result<Definitions> {
    let mut all = Definitions::default();
    for row in &rows {
        match row.int(0)? {
            0 => all.maps.push(MapRow::read(row, 1)?),
            1 => all.tree.push(RelationRow::read(row, 1)?),
            2 => all.layers.push(RelationRow::read(row, 1)?),
            3 => all.finally.push(FinallyRow::read(row, 1)?),
            4 => all.nodes.push(NodeRow::read(row, 1)?),
            5 => all.schedules.push(ScheduleRow::read(row, 1)?),
            6 => all.days.push(DayRow::read(row, 1)?),
            7 => all.triggers.push(TriggerRow::read(row, 1)?),
            _ => all.locks.push(LockRow::read(row, 1)?),
        }
    }
    all.sort();
    all.nodes.dedup();
    Ok(all)
}

impl Store {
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
        let sql = "SELECT sort, id, fingerprint FROM bt_drafts";
        let mut drafts = self.read(sql, &[], |row| DraftRow::read(row, 0)).await?;
        drafts.sort();
        Ok(drafts)
    }

    /// Every row of every map, schedule, trigger and calendar, sorted by key.
    pub async fn all_definitions(&mut self) -> Result<Definitions> {
        self.read_definitions(&query(self.dialect, true), &[]).await
    }

    /// The maps, steps and nodes of a database that has schema version 1 or a later one.
    pub async fn first_version_maps(&mut self) -> Result<Definitions> {
        self.read_definitions(&first_version_query(self.dialect), &[]).await
    }

    pub async fn locks(&mut self) -> Result<Vec<LockRow>> {
        Ok(self.read_definitions(&locks_query(self.dialect), &[]).await?.locks)
    }

    /// The rows of these maps and of the nodes that they name, but not of their sub-maps, from one
    /// snapshot and sorted by key. Returns `None`, having read few rows, if the maps have more
    /// steps than the limit.
    pub async fn definitions_of(&mut self, maps: &[&str]) -> Result<Option<Definitions>> {
        let (sql, args) = (query(self.dialect, false), [Arg::Texts(maps); 8]);
        if maps.len() <= MAPS_PER_QUERY {
            let rows = self.fetch(&format!("{sql} LIMIT {UNCOUNTED_ROWS}"), &args).await?;
            if rows.len() < UNCOUNTED_ROWS {
                return definitions(rows).map(Some);
            }
        }
        if self.count_steps(maps).await? > limits::RELATIONS as i64 {
            Ok(None)
        } else if maps.len() > MAPS_PER_QUERY {
            self.all_definitions().await.map(Some)
        } else {
            self.read_definitions(&sql, &args).await.map(Some)
        }
    }

    /// A lower bound on the steps of these maps. Counting stops just past the limit.
    async fn count_steps(&mut self, maps: &[&str]) -> Result<i64> {
        let (map, enough) = (map_of_step(self.dialect, "t"), limits::RELATIONS + 1);
        let counts = STEP_TABLES.map(|table| {
            format!(
                "(SELECT COUNT(*) FROM (SELECT 1 AS one FROM {table} t WHERE {map} IN (?) LIMIT {enough}) c)"
            )
        });
        let mut steps = 0;
        for maps in maps.chunks(MAPS_PER_QUERY) {
            let [tree, layers, finally] =
                self.numbers(&counts.join(", "), &[Arg::Texts(maps); 3]).await?;
            // A map's type chooses one of the two tables, and its rows in the other do not count.
            steps += tree.max(layers).unwrap_or(0) + finally.unwrap_or(0);
        }
        Ok(steps)
    }

    /// The maps that have more steps than the limit in one table.
    pub async fn oversized_maps(&mut self) -> Result<Vec<Text>> {
        let max = limits::RELATIONS;
        let queries = STEP_TABLES.map(|table| {
            format!("SELECT nodemapid FROM {table} GROUP BY nodemapid HAVING COUNT(*) > {max}")
        });
        self.read(&queries.join(" UNION "), &[], |row| row.text(0)).await
    }

    /// Every schedule and calendar.
    pub async fn all_schedules(&mut self) -> Result<Definitions> {
        self.read_definitions(&schedules_query(self.dialect, "", ""), &[]).await
    }

    /// Sorted by id.
    pub async fn triggers(&mut self) -> Result<Vec<TriggerRow>> {
        Ok(self.read_definitions(&triggers_query(self.dialect), &[]).await?.triggers)
    }

    /// The given schedules and calendars. Neither list may be empty.
    pub async fn some_schedules(
        &mut self,
        ids: &[&str],
        calendars: &[&str],
    ) -> Result<Definitions> {
        let sql = schedules_query(
            self.dialect,
            "WHERE t.scheduleid IN (?)",
            "WHERE TRIM(t.calendar) IN (?)",
        );
        self.read_definitions(&sql, &[Arg::Texts(ids), Arg::Texts(calendars)]).await
    }

    async fn read_definitions(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Definitions> {
        definitions(self.fetch(sql, args).await?)
    }
}
