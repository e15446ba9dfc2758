//! Chunk steps on a running task server: job XML's, and every reader and writer.

use std::time::{Duration, Instant};

use crate::prices::{COLUMNS, LINES, Prices, ROWS, assignments};
use crate::report::{Figure, Results};
use crate::rig::Rig;
use crate::usage;

const PART_LINES: usize = 200_000;

const JOB: &str = r#"<job id="job" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
  <step id="load"><chunk item-count="1000"><reader ref="lines"/><writer ref="rows"/></chunk></step>
</job>"#;
const TABLE: &str = "kind = 'table', table = 'prices'";

/// A project that has the Echo input and a controller.
struct Load<'a> {
    prices: Prices<'a>,
    runs: usize,
}

/// How a chunk task went.
struct Timing {
    rows_per_second: f64,
    megabytes: f64,
}

fn file(kind: &str, path: &str) -> String {
    let fields = COLUMNS.map(|name| format!("{{ name = '{name}', width = 11 }}"));
    let fields =
        if kind == "fixed" { format!(", fields = [{}]", fields.join(", ")) } else { String::new() };
    format!("kind = '{kind}', path = '{path}'{fields}")
}

impl<'a> Load<'a> {
    fn new(rig: &'a Rig, lines: usize) -> Self {
        let prices = Prices::new(rig, lines);
        prices.bench.controller();
        Self { prices, runs: 0 }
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
        let bench = &self.prices.bench;
        bench.write("taskdefine.toml", definitions);
        let server = bench.ready_taskserver();
        self.runs += 1;
        let (eventid, start) = (self.runs.to_string(), Instant::now());
        bench.submit(&eventid, map, "");
        bench.await_event(&eventid, Duration::from_millis(10));
        let rows_per_second = self.prices.lines as f64 / start.elapsed().as_secs_f64();
        let cpu = usage::cpu_seconds(server.pid()) * 1e6 / self.prices.lines as f64;
        eprintln!(
            "         task server's CPU {cpu:.2} µs a row; {}",
            bench.attempts(&eventid, "message").concat()
        );
        let megabytes = usage::peak_megabytes(server.pid());
        server.terminate().ok();
        assert!(
            bench
                .event(&eventid, "outputs")
                .contains(&format!("\"written\":\"{}\"", self.prices.lines))
        );
        Timing { rows_per_second, megabytes }
    }

    /// Into a new table without an index.
    fn fill_table(&mut self, reader: &str, more: &str) -> Timing {
        self.prices.create("prices", "");
        let timing = self.time(reader, TABLE, more);
        self.prices.verify_table("prices");
        timing
    }
}

pub fn job_echo(rig: &Rig, results: &mut Results) {
    let (mut load, csv) = (Load::new(rig, LINES), file("csv", "prices.csv"));
    load.prices.bench.write("job.xml", JOB);
    load.prices.bench.rowcall(&["apply", "job.xml"]).ok();
    let native = load.fill_table(&csv, "");
    load.prices.create("prices", "");
    let parts = format!("readers.lines = {{ {csv} }}\nwriters.rows = {{ {TABLE} }}");
    let job = load.time_map("job", &parts);
    load.prices.verify_table("prices");
    let base = Figure::new("The load as a chunk task", ROWS);
    let as_job = Figure::new("The load as a JSL chunk step", ROWS).against(base.name, 0.9);
    results.add(base, rig.kind, native.rows_per_second);
    results.add(as_job, rig.kind, job.rows_per_second);
    for (name, timing) in [
        ("Task server's memory in the chunk task", native),
        ("Task server's memory in the JSL step", job),
    ] {
        results.add_highest(Figure::new(name, "MB").at_most(100.0), rig.kind, timing.megabytes);
    }
}

/// Both loads write the same columns, so that they differ only in the computing. The expressions give
/// the fields their own values again, by which the table is verified.
pub fn compute(rig: &Rig, results: &mut Results) {
    let (mut load, csv) = (Load::new(rig, LINES), file("csv", "prices.csv"));
    let computing = "[[tasks.LOAD.processors]]\nkind = 'compute'\n\
        fields.open = 'round((high + low) / 2, 2)'\n\
        fields.close = 'case when close < 0 then -close else close end'\n\
        fields.adj_close = 'round(adj_close * 1.000001, 2)'";
    let base = Figure::new("The load without processors", ROWS);
    let computed =
        Figure::new("The load with three computed fields", ROWS).against(base.name, 1.0 / 1.2);
    results.add(base, rig.kind, load.fill_table(&csv, "").rows_per_second);
    results.add(computed, rig.kind, load.fill_table(&csv, computing).rows_per_second);
}

pub fn parts(rig: &Rig, results: &mut Results) {
    let mut load = Load::new(rig, PART_LINES);
    let mut add = |name, timing: Timing| {
        results.add(Figure::new(name, ROWS), rig.kind, timing.rows_per_second);
        results.add_highest(
            Figure::new("Task server's memory with any part", "MB").at_most(100.0),
            rig.kind,
            timing.megabytes,
        );
    };
    let csv = file("csv", "prices.csv");
    let values = COLUMNS.join(", :");
    let statement = format!("kind = 'sql', sql = 'insert into keyed values (:{values})'");
    let update = format!("update keyed set {} where volume = :volume", assignments(":"));
    let update = format!("kind = 'sql', sql = '{update}'");
    for (name, writer, anew) in [
        ("CSV to an INSERT statement", statement.as_str(), true),
        ("CSV to an UPDATE for each record", update.as_str(), false),
        ("CSV to a table with a key", "kind = 'table', table = 'keyed'", true),
        ("CSV to a table, upserting", "kind = 'table', table = 'keyed', mode = 'upsert'", false),
    ] {
        if anew {
            load.prices.create("keyed", "PRIMARY KEY");
        }
        add(name, load.time(&csv, writer, ""));
        load.prices.verify_table("keyed");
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
