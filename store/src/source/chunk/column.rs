//! What a column can hold, told by its declared type.

use rowcall_record::{ColumnType, DeclaredType};

use crate::Dialect;

/// Reads a type as `dialect` reports it, such as `numeric(12,2)` or `int unsigned`.
pub fn column_type(dialect: Dialect, declared: &str) -> ColumnType {
    let declared = DeclaredType::parse(declared);
    match dialect {
        Dialect::Postgres => declared.standard(),
        Dialect::MySql => mysql_type(declared),
        Dialect::Sqlite => sqlite_type(&declared),
    }
}

fn mysql_type(mut declared: DeclaredType) -> ColumnType {
    use ColumnType::*;
    if matches!(declared.name(), "time" | "timestamp" | "datetime") {
        declared.size.get_or_insert(0);
    }
    let (size, unsigned) = (declared.size, declared.has("unsigned"));
    let integer = |bits: u32| match unsigned {
        true => Integer { min: 0, max: (1 << bits) - 1 },
        false => ColumnType::integer(bits),
    };
    match (declared.name(), declared.standard()) {
        ("tinyint", _) if size == Some(1) && unsigned => BoolOrInteger { min: 0, max: 255 },
        ("tinyint", _) if size == Some(1) => BoolOrInteger { min: -128, max: 127 },
        ("bit", _) if size == Some(1) => Bool,
        ("bit", _) => Integer { min: 0, max: (1 << size.unwrap_or(1).min(64)) - 1 },
        ("year", _) => Integer { min: 1901, max: 2155 },
        ("tinyint", _) => integer(8),
        ("mediumint", _) => integer(24),
        (_, Integer { max, .. }) => integer(max.count_ones() + 1),
        (name, Float { single, .. }) => {
            Float { single: single || name == "float", size: size.zip(declared.scale) }
        }
        ("timestamp", Timestamp(digits)) => Instant(digits),
        (_, Json { .. }) => Json { as_doubles: true },
        (_, standard) => standard,
    }
}

fn sqlite_type(declared: &DeclaredType) -> ColumnType {
    match (declared.name(), declared.standard()) {
        _ if declared.text.ends_with("[]") => ColumnType::Other,
        ("int" | "integer" | "int4" | "real" | "float4", _)
        | ("money" | "name" | "binary" | "varbinary", _)
        | (_, ColumnType::Other) => by_affinity(&declared.text),
        (_, ColumnType::Decimal { size, .. }) => {
            ColumnType::Decimal { size, as_double: !declared.has("text") }
        }
        (_, standard) => standard,
    }
}

/// SQLite's own rules for a type that it does not know by name.
fn by_affinity(declared: &str) -> ColumnType {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    if has(&["int"]) {
        ColumnType::integer(64)
    } else if has(&["char", "clob", "text"]) {
        ColumnType::Text { chars: None }
    } else if declared.is_empty() || has(&["blob"]) {
        ColumnType::Other
    } else if has(&["real", "floa", "doub"]) {
        ColumnType::Float { single: false, size: None }
    } else {
        ColumnType::NumberOrText
    }
}

/// A column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The type as the database spells it.
    pub declared: String,
    pub holds: ColumnType,
    pub nullable: bool,
    /// Whether leaving it out of an INSERT gives something other than NULL.
    pub has_default: bool,
    /// Whether `DEFAULT` in a row comes to the same as leaving the column out.
    pub takes_default: bool,
    /// Whether the database computes it, and takes no value for it.
    pub computed: bool,
    pub in_primary_key: bool,
    /// The type of a part that may round, if the column is of a composite type.
    pub rounding_part: Option<String>,
}

/// The values of MySQL's `enum` or `set`. MySQL would take a number for a place among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choices {
    pub members: Vec<String>,
    /// Whether a value lists any number of them, with commas between.
    pub is_set: bool,
}

impl Choices {
    /// Reads a type such as `enum('debit','credit')`.
    pub fn declared(declared: &str) -> Option<Self> {
        let (name, list) = declared.split_once("('").filter(|it| matches!(it.0, "enum" | "set"))?;
        let (mut members, mut member) = (Vec::new(), String::new());
        let mut letters = list.chars();
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next()? == '\'' => member.push('\''),
                '\'' => {
                    members.push(std::mem::take(&mut member));
                    letters.next();
                }
                '\\' => member.push(match letters.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    other => other,
                }),
                other => member.push(other),
            }
        }
        Some(Self { members, is_set: name == "set" })
    }

    pub fn admits(&self, text: &str) -> bool {
        let is_member = |text: &str| self.members.iter().any(|member| member == text);
        if self.is_set {
            text.is_empty() || text.split(',').all(is_member)
        } else {
            is_member(text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;
    use super::*;

    #[test]
    fn a_choice_is_made_by_name_alone() {
        let choices = Choices::declared(r"enum('it''s','a,b','\\','')").unwrap();
        assert_eq!(choices.members, ["it's", "a,b", "\\", ""]);
        assert!(choices.admits("a,b") && !choices.admits("2") && !choices.admits("IT'S"));
        let set = Choices::declared("set('a','b')").unwrap();
        assert!(set.admits("b,a") && set.admits("") && !set.admits("3"));
    }

    #[test]
    fn each_dialects_spelling_is_understood() {
        let money = |as_double| Decimal { size: Some((12, 2)), as_double };
        for (dialect, declared, holds) in [
            (Dialect::Postgres, "timestamp(3) with time zone", Instant(3)),
            (Dialect::Postgres, "timestamp without time zone", Timestamp(6)),
            (Dialect::Postgres, "character varying(5)", Text { chars: Some(5) }),
            (Dialect::Postgres, "numeric(12,2)[]", Other),
            (Dialect::Postgres, "interval", Other),
            (Dialect::MySql, "int(10) unsigned", Integer { min: 0, max: u32::MAX.into() }),
            (Dialect::MySql, "datetime", Timestamp(0)),
            (Dialect::MySql, "tinyint(1)", BoolOrInteger { min: -128, max: 127 }),
            (Dialect::Postgres, "numeric(5,-2)", Decimal { size: Some((7, 0)), as_double: false }),
            (Dialect::MySql, "double(12,2)", Float { single: false, size: Some((12, 2)) }),
            (Dialect::Sqlite, "DECIMAL (12, 2)", money(true)),
            (Dialect::Sqlite, "DECIMAL TEXT(12, 2)", money(false)),
            (Dialect::Sqlite, "STRING", NumberOrText),
        ] {
            assert_eq!(column_type(dialect, declared), holds, "{declared}");
        }
    }
}
