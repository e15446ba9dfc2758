//! Spells a CREATE TABLE for values that have been looked at.

use rowcall_record::profile::ColumnProfile;
use rowcall_record::{ColumnType, DeclaredType};

use crate::syntax::Syntax;

pub struct NewTable {
    pub sql: String,
    /// Whether instants go into a column without a zone, for want of a better type.
    pub drops_zones: bool,
}

impl Syntax {
    pub(crate) fn new_table<'a>(
        &self,
        name: &str,
        columns: impl Iterator<Item = (&'a str, ColumnType, &'a ColumnProfile)>,
    ) -> NewTable {
        use ColumnType::*;
        let mut drops_zones = false;
        let definition = |(name, holds, values): (&str, ColumnType, &ColumnProfile)| {
            let decimals = if values.has_nanoseconds() { 9 } else { 6 };
            let holds = match holds {
                Time(_) => Time(decimals),
                Timestamp(_) => Timestamp(decimals),
                Instant(_) => Instant(decimals),
                other => other,
            };
            let declaration = (self.declaration)(holds, values);
            let stored = (self.column_type)(&DeclaredType::parse(&declaration));
            drops_zones |= matches!((holds, stored), (Instant(_), Timestamp(_)));
            format!("  {} {declaration}", self.name(name))
        };
        let definitions: Vec<_> = columns.map(definition).collect();
        let sql = format!("CREATE TABLE {} (\n{}\n);\n", self.name(name), definitions.join(",\n"));
        NewTable { sql, drops_zones }
    }
}
