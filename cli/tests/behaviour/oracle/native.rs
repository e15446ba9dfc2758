//! The types and values that only one kind of database has. They are copied into their own type.

use rowcall_testkit::{Database, Kind};

use super::client;

/// Each type, and its values as SQL with `|` between them.
type Types = &'static [(&'static str, &'static str)];

const SQLITE: Types = &[("REAL", "9e999|-9e999|0.5"), ("INTEGER", "-9223372036854775808|0")];

const POSTGRES: Types = &[
    ("float8", "'NaN'|'Infinity'|'-Infinity'|0.1"),
    ("float4", "'NaN'|'-Infinity'|0.1"),
    ("numeric", "'NaN'|1e-200|1.500|1e200"),
    ("date", "'infinity'|'-infinity'|'0044-03-15 BC'|'12345-01-02'|'2026-04-03'"),
    ("timestamp", "'infinity'|'0044-03-15 10:00:00.5 BC'|'12345-01-02 03:04:05'"),
    ("timestamptz", "'-infinity'|'0044-03-15 10:00:00+00 BC'|'1880-01-01 00:00:00+00'"),
    ("time", "'24:00'|'00:00'"),
    ("timetz", "'24:00+00'|'10:00:00.5-03:30'"),
    ("interval", "'-1 days +02:03:04.5'|'-1 years -2 mons -3 days -04:00'|'1 mon -1 day'"),
    ("money", "1234.5|-0.01"),
    ("bit(8)", "B'00000011'|B'10000000'"),
    ("varbit", "B'011'|B'1'|B''"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
    ("inet", "'192.0.2.1/24'|'2001:db8::1'"),
    ("macaddr", "'08:00:2b:01:02:03'"),
    ("point", "'(0.30000000000000004,1e-300)'"),
    ("tsvector", "'a:1 b:2'"),
    ("json", "'{\"b\": 1.10,  \"a\": 1e400}'"),
    ("text[]", "ARRAY['a,b', NULL, 'NULL', '\"', '']|'{}'"),
    ("float8[]", "'{0.30000000000000004,NaN}'"),
    ("date[]", "'{2026-04-03,infinity}'"),
    ("timestamptz(0)[]", "'{2026-04-03 10:00+00}'"),
    ("bytea[]", "ARRAY['\\x00ff'::bytea]"),
    ("interval[]", "ARRAY['-1 days -02:00'::interval]"),
    ("tstzrange", "'[2026-04-03 10:00+00,)'|'empty'"),
    ("daterange", "'[2026-04-03,2026-05-01)'"),
];

const MYSQL: Types = &[
    ("time(6)", "'36:30:00'|'-838:59:59'|'24:00:00'|'-00:00:00.5'"),
    ("tinyint(1)", "0|1|2|-128"),
    ("bigint unsigned", "18446744073709551615|0"),
    ("int(6) zerofill", "42"),
    ("bit(1)", "0|1"),
    ("bit(8)", "3|10|49|255"),
    ("bit(64)", "18446744073709551615"),
    ("year", "'0000'|1901|2155"),
    ("enum('2','1','')", "'1'|'2'|''"),
    ("set('b','a')", "'a,b'|''"),
    ("binary(3)", "X'00ff00'|X'202020'"),
    ("varchar(9) CHARACTER SET latin1", "'é€'"),
    ("varchar(9) CHARACTER SET gbk COLLATE gbk_bin", "'中文'"),
    ("float(7,2)", "12345.67"),
    ("float", "3.4028234663852886e38"),
];

fn types(kind: Kind) -> Types {
    kind.pick(SQLITE, POSTGRES, MYSQL)
}

pub fn create(kind: Kind, table: &str) -> String {
    let columns = types(kind).iter().enumerate().map(|(at, (name, _))| format!(", c{at} {name}"));
    format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY{})", columns.collect::<String>())
}

pub fn fill(kind: Kind) -> String {
    let row = |index: usize| {
        let values = types(kind).iter().map(|(_, it)| it.split('|').nth(index).unwrap_or("NULL"));
        let values = values.collect::<Vec<_>>().join(", ");
        format!("INSERT INTO native VALUES ({}, {values})", index + 1)
    };
    (0..5).map(row).collect::<Vec<_>>().join(";\n")
}

/// Each value of the table, with its type.
pub fn print(database: &Database, table: &str) -> Vec<String> {
    let printed = client(database, &format!("SELECT * FROM {table} ORDER BY id"));
    let values = printed.lines().flat_map(|it| it.split('\t').skip(1).zip(types(database.kind)));
    values.map(|(value, (name, _))| format!("{name} {value}")).collect()
}
