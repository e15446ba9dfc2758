//! Chunk steps: the Echo load beside the peers', and every other reader and writer.

use std::time::{Duration, Instant};

use crate::report::{Figure, Results};
use crate::rig::{Bench, Rig};
use crate::{peers, usage};

const ROWS: &str = "rows/s";
const LINES: usize = 600_000;
const PART_LINES: usize = 200_000;

const GENERATE: &str = include_str!("../../examples/echo/generate.sh");
const JOB: &str = r#"<job id="job" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
  <step id="load"><chunk item-count="1000"><reader ref="lines"/><writer ref="rows"/></chunk></step>
</job>"#;
const TABLE: &str = "kind = 'table', table = 'prices'";
const PRICES: [&str; 5] = ["open", "high", "low", "close", "adj_close"];

/// A project that has the Echo input.
struct Load<'a> {
    bench: Bench<'a>,
    lines: usize,
    runs: usize,
}

/// How a chunk task went.
struct Timing {
    rows_per_second: f64,
    megabytes: f64,
}

fn file(kind: &str, path: &str) -> String {
    let names = ["date", "volume"].iter().chain(&PRICES);
    let fields: Vec<_> = names.map(|name| format!("{{ name = '{name}', width = 11 }}")).collect();
    let fields =
        if kind == "fixed" { format!(", fields = [{}]", fields.join(", ")) } else { String::new() };
    format!("kind = '{kind}', path = '{path}'{fields}")
}

impl<'a> Load<'a> {
    fn new(rig: &'a Rig, lines: usize) -> Self {
        let (bench, lines) = (rig.bench(None), rig.scaled(lines));
        let args = ["-c", GENERATE, "generate", &lines.to_string(), "prices.csv"];
        assert!(bench.program("sh", &args).status().expect("a shell").success());
        bench.map("load").step("load", "LOAD");
        bench.controller();
        Self { bench, lines, runs: 0 }
    }

    fn time(&mut self, reader: &str, writer: &str, more: &str) -> Timing {
        let parts = format!("reader = {{ {reader} }}\nwriter = {{ {writer} }}\n{more}");
        self.time_map(
            "load",
            &format!("[tasks.LOAD]\nkind = 'chunk'\ncommit_every = 1000\n{parts}"),
        )
    }

    /// Times a map from the INSERT of its event until that shows as completed.
    fn time_map(&mut self, map: &str, definitions: &str) -> Timing {
        let bench = &self.bench;
        bench.write("taskdefine.toml", definitions);
        let server = bench.ready_taskserver();
        self.runs += 1;
        let (eventid, start) = (self.runs.to_string(), Instant::now());
        bench.submit(&eventid, map, "");
        bench.await_event(&eventid, Duration::from_millis(10));
        let rows_per_second = self.lines as f64 / start.elapsed().as_secs_f64();
        let cpu = usage::cpu_seconds(server.pid()) * 1e6 / self.lines as f64;
        eprintln!(
            "         task server's CPU {cpu:.2} µs a row; {}",
            bench.attempts(&eventid, "message").concat()
        );
        let megabytes = usage::peak_megabytes(server.pid());
        server.terminate().ok();
        assert!(
            bench.event(&eventid, "outputs").contains(&format!("\"written\":\"{}\"", self.lines))
        );
        Timing { rows_per_second, megabytes }
    }

    fn create(&self, table: &str, key: &str) {
        let prices = PRICES.map(|name| format!("{name} DECIMAL(12,2)")).join(", ");
        self.bench.sql(&format!(
            "DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (date DATE, {prices}, volume BIGINT {key})"
        ));
    }

    /// The volume of line n is 1,000,000 + 7n.
    fn verify(&self, table: &str) {
        let n = self.lines;
        let expected = format!("{n}|{}", 1_000_000 * n + 7 * n * (n + 1) / 2);
        assert_eq!(
            self.bench.text(&format!("SELECT COUNT(*), SUM(volume) FROM {table}")),
            expected
        );
    }

    /// Into a new table without an index, as the peers' is.
    fn fill_table(&mut self, reader: &str, more: &str) -> Timing {
        self.create("prices", "");
        let timing = self.time(reader, TABLE, more);
        self.verify("prices");
        timing
    }
}

pub fn echo(rig: &Rig, results: &mut Results) {
    let timing = Load::new(rig, LINES).fill_table(&file("csv", "prices.csv"), "");
    results.add(
        Figure::new("600,000-line load", ROWS).against("jdbc", "3"),
        rig.kind,
        timing.rows_per_second,
    );
    results.add_highest(
        Figure::new("Task server's memory in the load", "MB"),
        rig.kind,
        timing.megabytes,
    );
    for peer in ["jdbc", "psql-copy"] {
        peers::time(rig, results, Figure::new(peer, ROWS), "load", LINES, "per_second");
    }
}

pub fn job_echo(rig: &Rig, results: &mut Results) {
    let (mut load, csv) = (Load::new(rig, LINES), file("csv", "prices.csv"));
    load.bench.write("job.xml", JOB);
    load.bench.rowcall(&["apply", "job.xml"]).ok();
    let native = load.fill_table(&csv, "");
    load.create("prices", "");
    let parts = format!("readers.lines = {{ {csv} }}\nwriters.rows = {{ {TABLE} }}");
    let job = load.time_map("job", &parts);
    load.verify("prices");
    let base = Figure::new("The load as a chunk task", ROWS);
    let as_job = Figure::new("The load as a JSL chunk step", ROWS).against(base.name, "0.9");
    results.add(base, rig.kind, native.rows_per_second);
    results.add(as_job, rig.kind, job.rows_per_second);
    for (name, timing) in [
        ("Task server's memory in the chunk task", native),
        ("Task server's memory in the JSL step", job),
    ] {
        results.add_highest(Figure::new(name, "MB"), rig.kind, timing.megabytes);
    }
}

pub fn long_echo(rig: &Rig, results: &mut Results) {
    let timing = Load::new(rig, LINES * 10).fill_table(&file("csv", "prices.csv"), "");
    results.add(Figure::new("6,000,000-line load", ROWS), rig.kind, timing.rows_per_second);
    results.add_highest(
        Figure::new("Task server's memory in the long load", "MB"),
        rig.kind,
        timing.megabytes,
    );
}

pub fn parts(rig: &Rig, results: &mut Results) {
    let mut load = Load::new(rig, PART_LINES);
    let mut add = |name, timing: Timing| {
        results.add(Figure::new(name, ROWS), rig.kind, timing.rows_per_second);
        results.add_highest(
            Figure::new("Task server's memory with any part", "MB"),
            rig.kind,
            timing.megabytes,
        );
    };
    let csv = file("csv", "prices.csv");
    let values = PRICES.join(", :");
    let statement =
        format!("kind = 'sql', sql = 'insert into keyed values (:date, :{values}, :volume)'");
    let update = "kind = 'sql', sql = 'update keyed set close = :open where volume = :volume'";
    let select = "processors = [{ kind = 'select', fields = ['open', 'volume'] }]";
    for (name, writer, anew) in [
        ("CSV to an INSERT statement", statement.as_str(), true),
        ("CSV to an UPDATE for each record", update, false),
        ("CSV to a table with a key", "kind = 'table', table = 'keyed'", true),
        ("CSV to a table, upserting", "kind = 'table', table = 'keyed', mode = 'upsert'", false),
    ] {
        if anew {
            load.create("keyed", "PRIMARY KEY");
        }
        add(name, load.time(&csv, writer, if writer == update { select } else { "" }));
        load.verify("keyed");
    }
    let query = "kind = 'sql', sql = 'select * from keyed', key = 'volume'";
    add("Query to XLSX", load.time(query, &file("xlsx", "out.xlsx"), ""));
    for (out, back, file) in [
        ("Query to CSV", "CSV to a table", file("csv", "out.csv")),
        ("Query to gzipped CSV", "Gzipped CSV to a table", file("csv", "out.csv.gz")),
        ("Query to fixed-width", "Fixed-width to a table", file("fixed", "out.txt")),
        ("Query to JSON Lines", "JSON Lines to a table", file("jsonl", "out.jsonl")),
    ] {
        add(out, load.time(query, &file, ""));
        add(back, load.fill_table(&file, ""));
    }
    let cat = "processors = [{ kind = 'program', run = ['cat'] }]";
    add("CSV through `cat` to a table", load.fill_table(&csv, cat));
}
