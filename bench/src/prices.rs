//! The Echo example's share prices, as a file and as a table, and the checks of both.

use std::path::Path;
use std::process::Command;

use rowcall_testkit::Kind;

use crate::rig::{Bench, Rig};

pub const ROWS: &str = "rows/s";
pub const LINES: usize = 600_000;
pub const FILE: &str = "prices.csv";

/// In the file's order. `volume` is unique.
pub const COLUMNS: [&str; 7] = ["date", "open", "high", "low", "close", "volume", "adj_close"];

const GENERATE: &str = include_str!("../../examples/echo/generate.sh");

/// A project that has the Echo file.
pub struct Prices<'a> {
    pub bench: Bench<'a>,
    pub lines: usize,
}

/// Sets every column but the key to the value of its name behind this prefix.
pub fn assignments(prefix: &str) -> String {
    let others = COLUMNS.iter().filter(|name| **name != "volume");
    others.map(|name| format!("{name} = {prefix}{name}")).collect::<Vec<_>>().join(", ")
}

fn generate(lines: usize, file: &Path) {
    let mut shell = Command::new("sh");
    shell.args(["-c", GENERATE, "generate", &lines.to_string()]).arg(file);
    assert!(shell.status().expect("a shell").success());
}

impl<'a> Prices<'a> {
    pub fn new(rig: &'a Rig, lines: usize) -> Self {
        let (bench, lines) = (rig.bench(None), rig.scaled(lines));
        let shared = rig.inputs().join(format!("prices-{lines}.csv"));
        if !shared.exists() {
            generate(lines, &shared);
        }
        std::fs::hard_link(shared, bench.path(FILE)).expect("a link to the input");
        bench.map("load").step("load", "LOAD");
        Self { bench, lines }
    }

    /// Makes the table anew. `key` is empty or `PRIMARY KEY`.
    pub fn create(&self, table: &str, key: &str) {
        let columns = COLUMNS.map(|name| match name {
            "date" => "date DATE".to_owned(),
            "volume" => format!("volume BIGINT {key}"),
            price => format!("{price} DECIMAL(12,2)"),
        });
        let columns = columns.join(", ");
        self.bench.sql(&format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns})"));
    }

    /// Makes `prices` anew, with a primary key and a row for each line. The rows have an earlier
    /// date than any line, and prices that are higher by `surcharge`.
    pub fn create_full(&self, surcharge: usize) {
        const BLOCK: usize = 5000;
        self.create("prices", "PRIMARY KEY");
        let numbers: Vec<_> = (0..BLOCK).map(|n| format!("({n})")).collect();
        let (numbers, lines, blocks) = (numbers.join(","), self.lines, self.lines.div_ceil(BLOCK));
        let open = format!("{} + n * 7919 % 50000", 1000 + 100 * surcharge);
        self.bench.sql(&format!(
            "CREATE TABLE numbers (n BIGINT); INSERT INTO numbers VALUES {numbers};
             INSERT INTO prices
             SELECT '1960-01-01', ({open}) * 0.01, ({open} + 150) * 0.01, ({open} - 150) * 0.01,
                    ({open} - 100 + n % 199) * 0.01, 1000000 + 7 * n, ({open} - 120 + n % 199) * 0.01
             FROM (SELECT a.n * {BLOCK} + b.n + 1 AS n FROM numbers a, numbers b WHERE a.n < {blocks}) line
             WHERE n <= {lines} ORDER BY n;
             DROP TABLE numbers"
        ));
        if self.bench.kind == Kind::Postgres {
            self.bench.sql("VACUUM ANALYZE prices");
        }
    }

    /// The number of lines, the sum of their volumes, and that of their prices in cents.
    fn totals(&self) -> Vec<f64> {
        let (mut volumes, mut cents) = (0, 0);
        for n in 1..=self.lines {
            volumes += 1_000_000 + 7 * n;
            cents += 5 * (1000 + n * 7919 % 50_000) + 2 * (n % 199) - 220;
        }
        [self.lines, volumes, cents].map(|total| total as f64).to_vec()
    }

    fn assert_totals(&self, printed: &str, of: &str) {
        let found: Vec<f64> = printed.trim().split('|').filter_map(|it| it.parse().ok()).collect();
        assert_eq!(found, self.totals(), "the rows, volumes and cents of {of}");
    }

    /// The table holds what the file does.
    pub fn verify_table(&self, table: &str) {
        let totals = self.bench.text(&format!(
            "SELECT COUNT(*), SUM(volume), ROUND(SUM(open + high + low + close + adj_close) * 100)
             FROM {table} WHERE date >= '1970-01-01'"
        ));
        self.assert_totals(&totals, table);
    }

    /// The CSV file has a header, and then every row in the order of the key. It is removed.
    pub fn verify_export(&self, file: &str) {
        const TOTALS: &str = r#"NR > 1 && $6 == 1000000 + 7 * (NR - 1) {
            volumes += $6; cents += int(($2 + $3 + $4 + $5 + $7) * 100 + 0.5)
        } END { printf "%d|%.0f|%.0f", NR - 1, volumes, cents }"#;
        let mut awk = self.bench.program("awk", &["-F,", TOTALS, file]);
        let output = awk.env("LC_ALL", "C").output().expect("awk");
        self.assert_totals(&String::from_utf8_lossy(&output.stdout), file);
        std::fs::remove_file(self.bench.path(file)).expect("the export");
    }
}
