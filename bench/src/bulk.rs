//! Loads, updates and exports of 600,000 rows, each timed as a whole `rowcall run`, beside the
//! database's own tools and the Java frameworks. All sides have the same file and the same table.

use std::process::Command;

use rowcall_testkit::Kind;

use crate::peers::{self, Peer};
use crate::prices::{FILE, LINES, Prices, ROWS, assignments};
use crate::report::{Figure, Results};
use crate::rig::Rig;

const LOAD: Figure = Figure::new("CSV into a table", ROWS);
const UPSERT: Figure = Figure::new("CSV upserted into a full table", ROWS);
const UPDATE_EACH: Figure = Figure::new("CSV as an UPDATE for each record", ROWS);
const UPDATE: Figure = Figure::new("CSV updating a full table", ROWS);
const EXPORT: Figure = Figure::new("A table to CSV", ROWS);

const CSV: &str = "kind = 'csv', path = 'prices.csv'";
const TABLE: &str = "kind = 'table', table = 'prices'";
const EXPORTED: &str = "out.csv";

fn time_rowcall(prices: &Prices, results: &mut Results, work: Figure, reader: &str, writer: &str) {
    let bench = &prices.bench;
    bench.tasks(&format!(
        "[tasks.LOAD]\nkind = 'chunk'\nreader = {{ {reader} }}\nwriter = {{ {writer} }}"
    ));
    let run = bench.time_whole(&bench.command(&["run", "load", "--event-id", "e"]));
    let outputs = bench.event("e", "outputs");
    assert!(outputs.contains(&format!("\"written\":\"{}\"", prices.lines)), "{outputs}");
    results.add_with_cost(work, bench.kind, prices.lines as f64 / run.seconds, run.cost);
}

fn time_tool(prices: &Prices, results: &mut Results, peer: Peer, tool: &Command) {
    let run = prices.bench.time_whole(tool);
    peer.record(results, prices.bench.kind, prices.lines as f64 / run.seconds, run.cost);
}

fn time_driver(prices: &Prices, results: &mut Results, peer: Peer, workload: &str, file: &str) {
    peer.time_in(&prices.bench, results, &[workload, &prices.lines.to_string(), file]);
}

pub fn load(rig: &Rig, results: &mut Results) {
    let prices = Prices::new(rig, LINES);
    let bench = &prices.bench;
    let turn = |time: &mut dyn FnMut()| {
        prices.create("prices", "");
        time();
        prices.verify_table("prices");
    };
    turn(&mut || time_rowcall(&prices, results, LOAD, CSV, TABLE));

    let copy = format!("\\copy prices from {FILE} csv header");
    let load_data = format!(
        "LOAD DATA LOCAL INFILE '{FILE}' INTO TABLE prices FIELDS TERMINATED BY ',' IGNORE 1 LINES"
    );
    let (peer, tool) = match rig.kind {
        Kind::Sqlite => return,
        Kind::Postgres => {
            (Peer::new("psql", "\\copy from", LOAD).goal(1.0), peers::psql(bench, &[&copy]))
        }
        Kind::MariaDb | Kind::MySql => (
            Peer::new("mariadb", "LOAD DATA LOCAL", LOAD).goal(0.8),
            peers::mariadb(bench, &format!("\"$@\" --local-infile -e \"{load_data}\"")),
        ),
    };
    if peer.is_wanted(rig) {
        turn(&mut || time_tool(&prices, results, peer, &tool));
    }
    for peer in [
        Peer::new("jdbc", "Batched JDBC", LOAD).goal(3.0).far_goal(3.0),
        Peer::new("spring-batch", "Spring Batch, load", LOAD).goal(3.0),
        Peer::new("jberet", "JBeret, load", LOAD).goal(3.0),
    ] {
        if peer.is_wanted(rig) {
            turn(&mut || time_driver(&prices, results, peer, "load", FILE));
        }
    }
}

/// Changes every row of a full table. psql copies the file to `staged`, and runs one statement.
fn change(rig: &Rig, results: &mut Results, writer: &str, peer: Peer, statement: &str) {
    let prices = Prices::new(rig, LINES);
    prices.create_full(1);
    time_rowcall(&prices, results, peer.work, CSV, writer);
    prices.verify_table("prices");
    if peer.is_wanted(rig) {
        prices.create_full(1);
        let stage = "CREATE TEMPORARY TABLE staged (LIKE prices)";
        let copy = format!("\\copy staged from {FILE} csv header");
        time_tool(&prices, results, peer, &peers::psql(&prices.bench, &[stage, &copy, statement]));
        prices.verify_table("prices");
    }
}

pub fn upsert(rig: &Rig, results: &mut Results) {
    let peer = Peer::new("psql", "\\copy, then INSERT … ON CONFLICT", UPSERT).goal(1.0);
    let statement = format!(
        "INSERT INTO prices SELECT * FROM staged ON CONFLICT (volume) DO UPDATE SET {}",
        assignments("excluded.")
    );
    change(rig, results, &format!("{TABLE}, mode = 'upsert'"), peer, &statement);
}

fn update_with(rig: &Rig, results: &mut Results, writer: &str, work: Figure, goal: f64) {
    let peer = Peer::new("psql", "\\copy, then UPDATE … FROM", work).goal(goal);
    let statement = format!(
        "UPDATE prices SET {} FROM staged WHERE prices.volume = staged.volume",
        assignments("staged.")
    );
    change(rig, results, writer, peer, &statement);
}

pub fn update_each(rig: &Rig, results: &mut Results) {
    let sql = format!("update prices set {} where volume = :volume", assignments(":"));
    update_with(rig, results, &format!("kind = 'sql', sql = '{sql}'"), UPDATE_EACH, 0.4);
}

pub fn update(rig: &Rig, results: &mut Results) {
    update_with(rig, results, &format!("{TABLE}, mode = 'update', key = ['volume']"), UPDATE, 1.0);
}

pub fn export(rig: &Rig, results: &mut Results) {
    let prices = Prices::new(rig, LINES);
    prices.create_full(0);
    let query = "kind = 'sql', sql = 'select * from prices', key = 'volume'";
    time_rowcall(&prices, results, EXPORT, query, &format!("kind = 'csv', path = '{EXPORTED}'"));
    prices.verify_export(EXPORTED);

    let psql = Peer::new("psql", "\\copy to", EXPORT).goal(1.0);
    if psql.is_wanted(rig) {
        let copy =
            format!("\\copy (select * from prices order by volume) to {EXPORTED} csv header");
        time_tool(&prices, results, psql, &peers::psql(&prices.bench, &[&copy]));
        prices.verify_export(EXPORTED);
    }
    for peer in [
        Peer::new("spring-batch", "Spring Batch, export", EXPORT).goal(3.0),
        Peer::new("jberet", "JBeret, export", EXPORT).goal(3.0),
    ] {
        if peer.is_wanted(rig) {
            time_driver(&prices, results, peer, "export", EXPORTED);
            prices.verify_export(EXPORTED);
        }
    }
}
