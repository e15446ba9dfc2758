//! A table's rows as the SQL that puts them back.

use crate::{Connection, Kind};

impl Connection {
    /// The names of the tables, without views.
    pub fn tables(&self) -> Vec<String> {
        let schema = self.kind.pick("", "current_schema()", "DATABASE()");
        self.rows(&match self.kind {
            Kind::Sqlite => "SELECT name FROM sqlite_master \
                             WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 1"
                .to_owned(),
            _ => format!(
                "SELECT table_name FROM information_schema.tables \
                 WHERE table_schema = {schema} AND table_type = 'BASE TABLE' ORDER BY 1"
            ),
        })
    }

    /// One INSERT with a line for each row, or nothing for an empty table.
    pub fn dump(&self, table: &str) -> String {
        let columns = self.rows(&self.columns_and_literals(table));
        let (names, literals): (Vec<_>, Vec<_>) =
            columns.iter().filter_map(|column| column.split_once('|')).unzip();
        let (names, literals) = (names.join(", "), literals.join(" || ', ' || "));
        let rows = self.rows(&format!("SELECT {literals} FROM {table} ORDER BY {names}"));
        if rows.is_empty() {
            return String::new();
        }
        let mut sql =
            format!("\nINSERT INTO {table} ({names}) VALUES\n({});\n", rows.join("),\n("));
        if self.kind == Kind::Postgres {
            for column in self.rows(&format!(
                "SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attidentity <> ''"
            )) {
                let sequence = format!("pg_get_serial_sequence('{table}', '{column}')");
                sql += &format!("SELECT setval({sequence}, MAX({column})) FROM {table};\n");
            }
        }
        sql
    }

    /// A query for each column that is not generated: its name, and SQL that spells its value.
    fn columns_and_literals(&self, table: &str) -> String {
        match self.kind {
            Kind::Sqlite => {
                format!("SELECT name, 'quote(' || name || ')' FROM pragma_table_info('{table}')")
            }
            Kind::Postgres => format!(
                "SELECT attname, 'quote_nullable(' || attname || ')' FROM pg_attribute \
                 WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped \
                 AND attgenerated = '' ORDER BY attnum"
            ),
            Kind::MariaDb | Kind::MySql => format!(
                "SELECT column_name, REPLACE(IF(data_type LIKE '%blob', \
                   'IF(@ IS NULL, ''NULL'', CONCAT(''x'', QUOTE(HEX(@))))', \
                   'QUOTE(CAST(@ AS CHAR))'), '@', CONCAT('`', column_name, '`')) \
                 FROM information_schema.columns \
                 WHERE table_schema = DATABASE() AND table_name = '{table}' \
                 AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position"
            ),
        }
    }
}
