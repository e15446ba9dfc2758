//! The types that all databases have, each with its edge values and then random ones.

use fastrand::Rng;
use rowcall_testkit::{Database, Kind};

use super::client;

const ROWS: usize = 60;

/// How a value is spelt for the client, and how the client's spelling is made comparable.
#[derive(Clone, Copy)]
enum Spelling {
    Plain,
    Decimal,
    Price,
    Flag,
    Double,
    Single,
    Text,
    Bytes,
    Time,
    Json,
}

pub struct Column {
    pub name: &'static str,
    /// On SQLite, PostgreSQL and MySQL.
    types: [&'static str; 3],
    /// In a fixed-width file, or 0 if that cannot hold it.
    pub width: usize,
    spelling: Spelling,
    edges: &'static [&'static str],
    random: fn(&mut Rng) -> String,
}

const TEXTS: &[&str] = &[
    "",
    " ",
    " a ",
    "NULL",
    "\\N",
    "\\",
    "\\x41",
    "'",
    "\"",
    "\"a\",b",
    "a\r\nb",
    "\t",
    "007",
    "1e5",
    "true",
    "é中𝄞",
    ":id",
    "?",
    "2026-04-13",
    "12,50",
];

pub static COLUMNS: [Column; 16] = [
    Column {
        name: "small",
        types: ["SMALLINT"; 3],
        width: 6,
        spelling: Spelling::Plain,
        edges: &["-32768", "32767", "0"],
        random: |rng| rng.i16(..).to_string(),
    },
    Column {
        name: "big",
        types: ["BIGINT"; 3],
        width: 20,
        spelling: Spelling::Plain,
        edges: &["-9223372036854775808", "9223372036854775807", "9007199254740993"],
        random: |rng| (rng.i64(..) >> rng.u32(..64)).to_string(),
    },
    Column {
        name: "amount",
        types: ["DECIMAL TEXT(65,30)", "NUMERIC(65,30)", "DECIMAL(65,30)"],
        width: 67,
        spelling: Spelling::Decimal,
        edges: &[
            "-99999999999999999999999999999999999.999999999999999999999999999999",
            "0.000000000000000000000000000001",
            "0.000000000000000000000000000000",
        ],
        random: |rng| format!("{}.{:030}", rng.i64(..), rng.u128(..10_u128.pow(30))),
    },
    Column {
        name: "price",
        types: ["DECIMAL(15,2)"; 3],
        width: 17,
        spelling: Spelling::Price,
        edges: &["9999999999999.99", "-0.01", "0.00", "1000.00"],
        random: |rng| format!("{}.{:02}", rng.i32(..), rng.u8(..100)),
    },
    Column {
        name: "ratio",
        types: ["DOUBLE", "DOUBLE PRECISION", "DOUBLE"],
        width: 350,
        spelling: Spelling::Double,
        edges: &[
            "2.5e-90",
            "1.7976931348623157e308",
            "-2.2250738585072014e-308",
            "5e-324",
            "0.30000000000000004",
            "1e23",
            "9007199254740992",
            "1.2345678901234567e-31",
            "0",
        ],
        random: |rng| format!("{:e}", (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-300..300))),
    },
    Column {
        name: "share",
        types: ["REAL", "REAL", "FLOAT"],
        width: 60,
        spelling: Spelling::Single,
        edges: &["3.402823e38", "-1.1754944e-38", "0.1", "16777216", "1.0000001"],
        random: |rng| format!("{:e}", (rng.f32() - 0.5) * 10_f32.powi(rng.i32(-30..30))),
    },
    Column {
        name: "flag",
        types: ["BOOLEAN"; 3],
        width: 5,
        spelling: Spelling::Flag,
        edges: &["0", "1"],
        random: |rng| rng.u8(..2).to_string(),
    },
    Column {
        name: "name",
        types: ["VARCHAR(12)"; 3],
        width: 0,
        spelling: Spelling::Text,
        edges: TEXTS,
        random: |rng| text(rng, 11),
    },
    Column {
        name: "note",
        types: ["TEXT"; 3],
        width: 0,
        spelling: Spelling::Text,
        edges: TEXTS,
        random: |rng| text(rng, 300),
    },
    Column {
        name: "code",
        types: ["CHAR(6)"; 3],
        width: 0,
        spelling: Spelling::Text,
        edges: &["", " a", "中文中文中文"],
        random: |rng| text(rng, 4) + "z",
    },
    Column {
        name: "content",
        types: ["BLOB", "BYTEA", "BLOB"],
        width: 82,
        spelling: Spelling::Bytes,
        edges: &["", "00", "FF", "5C783431", "27", "20"],
        random: |rng| (0..rng.u8(..40)).map(|_| format!("{:02X}", rng.u8(..))).collect(),
    },
    Column {
        name: "day",
        types: ["DATE"; 3],
        width: 10,
        spelling: Spelling::Plain,
        edges: &["0001-02-03", "9999-12-31", "1582-10-10", "2024-02-29", "1969-12-31"],
        random: |rng| date(rng, 1..10_000),
    },
    Column {
        name: "clock",
        types: ["TIME", "TIME", "TIME(6)"],
        width: 15,
        spelling: Spelling::Time,
        edges: &["00:00:00", "23:59:59.999999", "12:00:00.000001"],
        random: clock,
    },
    Column {
        name: "stamp",
        types: ["TIMESTAMP", "TIMESTAMP", "DATETIME(6)"],
        width: 26,
        spelling: Spelling::Time,
        edges: &["0001-01-01 00:00:00", "9999-12-31 23:59:59.999999", "2026-03-29 02:30:00"],
        random: |rng| format!("{} {}", date(rng, 1..10_000), clock(rng)),
    },
    Column {
        name: "moment",
        types: ["TIMESTAMPTZ", "TIMESTAMPTZ", "TIMESTAMP(6) NULL"],
        width: 27,
        spelling: Spelling::Time,
        // Clocks in Berlin went back on the first of these days, and forward on the second.
        edges: &[
            "2025-10-26 00:30:00.5",
            "2025-10-26 01:30:00.5",
            "2025-10-26 00:00:00",
            "2025-10-25 23:59:59",
            "2025-10-26 02:00:00",
            "2026-03-29 00:59:59",
            "2026-03-29 01:00:00",
            "1970-01-01 00:00:01",
            "2038-01-19 03:14:07",
        ],
        random: |rng| format!("{} {}", date(rng, 1971..2038), clock(rng)),
    },
    Column {
        name: "document",
        types: ["JSON", "JSONB", "JSON"],
        width: 0,
        spelling: Spelling::Json,
        edges: &["{}", "[]", r#"{"a": [null, true, 0.1, 9007199254740993, "\"\\\n"]}"#],
        random: |rng| serde_json::json!({ "text": text(rng, 20), "n": rng.i64(..) }).to_string(),
    },
];

/// It begins with a letter, so that it passes for no formula.
fn text(rng: &mut Rng, most: usize) -> String {
    let letters: Vec<_> = "aZ09 '\"\\,;|\t\r\n%_:?{}$é中𝄞\u{a0}\u{1}".chars().collect();
    let rest = (0..rng.usize(..=most)).map(|_| letters[rng.usize(..letters.len())]);
    std::iter::once('x').chain(rest).collect()
}

fn date(rng: &mut Rng, years: std::ops::Range<u32>) -> String {
    format!("{:04}-{:02}-{:02}", rng.u32(years), rng.u8(1..=12), rng.u8(1..29))
}

fn clock(rng: &mut Rng) -> String {
    let (hour, minute, second) = (rng.u8(..24), rng.u8(..60), rng.u8(..60));
    format!("{hour:02}:{minute:02}:{second:02}.{:06}", rng.u32(..1_000_000))
}

impl Column {
    fn literal(&self, kind: Kind, value: &str) -> String {
        let hex: String = value.bytes().map(|byte| format!("{byte:02x}")).collect();
        match self.spelling {
            Spelling::Text | Spelling::Json => {
                let cast = if self.name == "document" { "::jsonb" } else { "" };
                kind.pick(
                    format!("CAST(X'{hex}' AS TEXT)"),
                    format!("convert_from('\\x{hex}', 'UTF8'){cast}"),
                    format!("_utf8mb4 X'{hex}'"),
                )
            }
            Spelling::Bytes if kind == Kind::Postgres => format!("'\\x{value}'"),
            Spelling::Bytes => format!("X'{value}'"),
            // SQLite's shell may be too old to parse and print every double exactly.
            Spelling::Double | Spelling::Single if kind == Kind::Sqlite => {
                let bits = value.parse::<f64>().expect("a float").to_bits();
                format!("ieee754_from_blob(X'{bits:016x}')")
            }
            Spelling::Single => {
                format!("{:e}", f64::from(value.parse::<f32>().expect("a float")))
            }
            Spelling::Time if self.name == "moment" && kind == Kind::Sqlite => {
                format!("'{}Z'", value.replace(' ', "T"))
            }
            _ => format!("'{value}'"),
        }
    }

    fn selected(&self, kind: Kind) -> String {
        let sql = match self.spelling {
            Spelling::Plain | Spelling::Decimal | Spelling::Time => "@",
            Spelling::Price => kind.pick("printf('%.2f', @)", "@", "@"),
            Spelling::Flag => kind.pick("@", "@::int", "@"),
            Spelling::Double => kind.pick("hex(ieee754_to_blob(@))", "@", "@"),
            Spelling::Single => kind.pick("hex(ieee754_to_blob(@))", "@", "@ + 0e0"),
            Spelling::Text | Spelling::Json => {
                kind.pick("hex(@)", "encode(convert_to(@::text, 'UTF8'), 'hex')", "HEX(@)")
            }
            Spelling::Bytes => kind.pick("hex(@)", "encode(@, 'hex')", "HEX(@)"),
        };
        let sql = kind.pick(&*format!("iif(@ IS NULL, NULL, {sql})"), sql, sql).to_owned();
        sql.replace('@', self.name)
    }

    fn comparable(&self, kind: Kind, printed: &str) -> String {
        let float = || match kind {
            Kind::Sqlite => f64::from_bits(u64::from_str_radix(printed, 16).expect("a double")),
            _ => printed.parse().expect("a float"),
        };
        let decoded = || -> Vec<u8> {
            let byte = |at| u8::from_str_radix(&printed[at..at + 2], 16).expect("hex");
            (0..printed.len()).step_by(2).map(byte).collect()
        };
        match self.spelling {
            _ if printed == "NULL" => printed.to_owned(),
            // SQLite respells a number that a statement gives it.
            Spelling::Decimal if printed.len() < 30 => {
                format!("{:.30}", printed.parse::<f64>().expect("a number"))
            }
            Spelling::Plain | Spelling::Decimal | Spelling::Price | Spelling::Flag => {
                printed.to_owned()
            }
            Spelling::Double => format!("{:e}", float()),
            Spelling::Single => format!("{:e}", float() as f32),
            Spelling::Text | Spelling::Bytes => format!("'{}'", decoded().escape_ascii()),
            Spelling::Json => {
                let document = serde_json::from_slice::<serde_json::Value>(&decoded());
                let mut document = document.expect("JSON");
                document.sort_all_objects();
                document.to_string()
            }
            Spelling::Time => {
                let time = printed.trim_end_matches("+00").trim_end_matches('Z').replace('T', " ");
                let (whole, fraction) = time.split_once('.').unwrap_or((&time, ""));
                format!("{whole}.{fraction:0<6}")
            }
        }
    }
}

pub fn create(kind: Kind, table: &str) -> String {
    let column = |it: &Column| format!(", {} {}", it.name, it.types[kind.pick(0, 1, 2)]);
    let columns: String = COLUMNS.iter().map(column).collect();
    format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY{columns})")
}

pub fn fill(kind: Kind, seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut row = |index: usize| {
        let value = |column: &Column| match column.edges.get(index) {
            Some(edge) => column.literal(kind, edge),
            None if index == ROWS - 1 || rng.u8(..8) == 0 => "NULL".to_owned(),
            None => column.literal(kind, &(column.random)(&mut rng)),
        };
        format!("({}, {})", index + 1, COLUMNS.iter().map(value).collect::<Vec<_>>().join(", "))
    };
    let rows: Vec<_> = (0..ROWS).map(&mut row).collect();
    format!("INSERT INTO portable VALUES {}", rows.join(",\n"))
}

/// Each value of the table, with its place.
pub fn print(database: &Database, columns: &[&Column], table: &str) -> Vec<String> {
    let kind = database.kind;
    let list: Vec<_> = columns.iter().map(|it| it.selected(kind)).collect();
    let printed =
        client(database, &format!("SELECT {}, id FROM {table} ORDER BY id", list.join(", ")));
    let mut values = Vec::new();
    for (line, id) in printed.lines().filter_map(|line| line.rsplit_once('\t')) {
        for (column, value) in columns.iter().zip(line.split('\t')) {
            values.push(format!("row {id}, {} {}", column.name, column.comparable(kind, value)));
        }
    }
    values
}
