//! Reading the tables that define maps, schedules and calendars.

use rowcall_common::definitions::{
    DayRow, Definitions, FinallyRow, MapRow, NodeRow, RelationRow, ScheduleRow,
};
use rowcall_common::{Text, limits};

use crate::sql::{Arg, Phrases, Row};
use crate::{Dialect, Result, Store};

/// Maps with more rows than this are counted before they are read.
const UNCOUNTED_ROWS: usize = 5000;

/// Each map is bound eight times, and SQLite and MySQL allow only so many arguments.
const MAPS_PER_QUERY: usize = 1000;

const STEP_TABLES: [&str; 3] = ["bt_treenodemaprela", "bt_layernodemaprela", "bt_finynoderela"];

const MAP: &[&str] =
    &["nodemapid", "name", "params", "type", "maxparallel", "timeout", "deadline", "document"];
const NODE: &[&str] = &[
    "nodeid",
    "name",
    "alias",
    "params",
    "weight",
    "rerun",
    "maxattempts",
    "retrydelay",
    "timeout",
    "maxparallel",
    "once",
];
const TREE: &[&str] = &["nodemapid", "relaid", "parentids", "type", "sourceid", "splitby", "runif"];
const LAYER: &[&str] = &["nodemapid", "relaid", "layer", "type", "sourceid", "splitby", "runif"];
const FINALLY: &[&str] = &["nodemapid", "ordercode", "nodeid"];
const SCHEDULE: &[&str] = &[
    "scheduleid",
    "nodemapid",
    "cron",
    "timezone",
    "params",
    "calendar",
    "dayrule",
    "misfire",
    "overlap",
    "enabled",
];
const DAY: &[&str] = &["calendar", "day", "working", "description"];

/// One branch of the union: a tag, then the columns of `t` as text, padded to the widest table's.
fn branch(dialect: Dialect, tag: u8, columns: &[&str], from: &str) -> String {
    let cells = (0..NODE.len()).map(|index| match columns.get(index) {
        Some(column) => dialect.text_of(&format!("t.{column}")),
        None => dialect.text_of("NULL"),
    });
    format!("SELECT {tag}, {} FROM {from}", cells.collect::<Vec<_>>().join(", "))
}

fn schedules_query(dialect: Dialect, schedules: &str, days: &str) -> String {
    let schedules = branch(dialect, 5, SCHEDULE, &format!("bt_schedules t {schedules}"));
    format!("{schedules} UNION ALL {}", branch(dialect, 6, DAY, &format!("bt_calendars t {days}")))
}

/// The indexed expression for the map that a step belongs to.
fn map_of_step(dialect: Dialect, alias: &str) -> String {
    match dialect {
        Dialect::MySql => format!("{alias}.mapkey"),
        _ => format!("TRIM({alias}.nodemapid)"),
    }
}

/// A single statement, so that all rows come from one snapshot.
fn query(dialect: Dialect, all: bool) -> String {
    let only = |filter: String| if all { String::new() } else { format!("WHERE {filter} IN (?)") };
    let of_maps = |alias: &str| only(map_of_step(dialect, alias));
    let mut branches = vec![
        branch(dialect, 0, MAP, &format!("bt_nodemap t {}", only("t.nodemapid".to_owned()))),
        branch(dialect, 1, TREE, &format!("bt_treenodemaprela t {}", of_maps("t"))),
        branch(dialect, 2, LAYER, &format!("bt_layernodemaprela t {}", of_maps("t"))),
        branch(dialect, 3, FINALLY, &format!("bt_finynoderela t {}", of_maps("t"))),
    ];
    let references = [
        ("bt_treenodemaprela", "t.nodeid = TRIM(r.sourceid)"),
        ("bt_layernodemaprela", "t.nodeid = TRIM(r.sourceid)"),
        ("bt_finynoderela", "t.nodeid = TRIM(r.nodeid)"),
        ("bt_finynoderela", "t.name = TRIM(r.nodeid)"),
    ];
    if all {
        branches.push(branch(dialect, 4, NODE, "bt_nodes t"));
        branches.push(schedules_query(dialect, "", ""));
    } else {
        branches.extend(references.map(|(table, on)| {
            // In this order whatever the statistics say: the other is quadratic in a new map's size.
            let join = match dialect {
                Dialect::Postgres => {
                    format!("CROSS JOIN LATERAL (SELECT * FROM bt_nodes t WHERE {on} OFFSET 0) t")
                }
                Dialect::MySql => format!("STRAIGHT_JOIN bt_nodes t ON {on}"),
                Dialect::Sqlite => format!("CROSS JOIN bt_nodes t ON {on}"),
            };
            branch(dialect, 4, NODE, &format!("{table} r {join} {}", of_maps("r")))
        }));
    }
    branches.join(" UNION ALL ")
}

fn add_row(definitions: &mut Definitions, row: &Row) -> Result<()> {
    let mut index = 0;
    let mut next = || {
        index += 1;
        row.text(index)
    };
    match row.int(0)? {
        0 => definitions.maps.push(MapRow {
            nodemapid: next()?,
            name: next()?,
            params: next()?,
            kind: next()?,
            maxparallel: next()?,
            timeout: next()?,
            deadline: next()?,
            document: next()?,
        }),
        tag @ (1 | 2) => {
            let table = if tag == 1 { &mut definitions.tree } else { &mut definitions.layers };
            table.push(RelationRow {
                nodemapid: next()?,
                relaid: next()?,
                after: next()?,
                kind: next()?,
                sourceid: next()?,
                splitby: next()?,
                runif: next()?,
            });
        }
        3 => definitions.finally.push(FinallyRow {
            nodemapid: next()?,
            ordercode: next()?,
            nodeid: next()?,
        }),
        5 => definitions.schedules.push(ScheduleRow {
            scheduleid: next()?,
            nodemapid: next()?,
            cron: next()?,
            timezone: next()?,
            params: next()?,
            calendar: next()?,
            dayrule: next()?,
            misfire: next()?,
            overlap: next()?,
            enabled: next()?,
        }),
        6 => definitions.days.push(DayRow {
            calendar: next()?,
            day: next()?,
            working: next()?,
            description: next()?,
        }),
        _ => definitions.nodes.push(NodeRow {
            nodeid: next()?,
            name: next()?,
            alias: next()?,
            params: next()?,
            weight: next()?,
            rerun: next()?,
            maxattempts: next()?,
            retrydelay: next()?,
            timeout: next()?,
            maxparallel: next()?,
            once: next()?,
        }),
    }
    Ok(())
}

fn definitions(rows: Vec<Row>) -> Result<Definitions> {
    let mut all = Definitions::default();
    for row in rows {
        add_row(&mut all, &row)?;
    }
    all.sort();
    all.nodes.dedup();
    Ok(all)
}

impl Store {
    /// Every row of every map, schedule and calendar, sorted by key.
    pub async fn all_definitions(&mut self) -> Result<Definitions> {
        self.read_definitions(&query(self.dialect, true), &[]).await
    }

    /// The rows of these maps and of the nodes that they name, but not of their sub-maps, from one
    /// snapshot and sorted by key. It is `None` if they have more steps than one map may have with
    /// its sub-maps, in which case few of the rows have been read.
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

    /// A number of steps that these maps have at least. Counting stops just past the limit.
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
        let most = limits::RELATIONS;
        let queries = STEP_TABLES.map(|table| {
            format!("SELECT nodemapid FROM {table} GROUP BY nodemapid HAVING COUNT(*) > {most}")
        });
        self.read(&queries.join(" UNION "), &[], |row| row.text(0)).await
    }

    /// Every schedule and calendar.
    pub async fn all_schedules(&mut self) -> Result<Definitions> {
        self.read_definitions(&schedules_query(self.dialect, "", ""), &[]).await
    }

    /// Just these schedules and calendars. Neither list may be empty.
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
