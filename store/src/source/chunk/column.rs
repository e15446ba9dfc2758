//! What a column can hold, told by its declared type.

use crate::Dialect;

/// A declared type, in the same terms for every database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text {
        chars: Option<usize>,
    },
    Integer {
        min: i128,
        max: i128,
    },
    Decimal {
        /// Digits in all, and after the point.
        size: Option<(usize, usize)>,
        /// SQLite keeps a fraction in a `double`, whatever was declared.
        as_double: bool,
    },
    Float {
        single: bool,
        /// MySQL's `float(m,d)` rounds to these digits, in all and after the point.
        size: Option<(usize, usize)>,
    },
    Bool,
    /// MySQL's `tinyint(1)`, which is its boolean and holds any small number all the same.
    BoolOrInteger {
        min: i128,
        max: i128,
    },
    Date,
    /// The numbers are the digits of a second's fraction.
    Time(usize),
    Timestamp(usize),
    Instant(usize),
    Bytes {
        most: Option<usize>,
    },
    Json {
        /// MySQL keeps a document's fractions and large numbers in doubles.
        as_doubles: bool,
    },
    /// The database judges the text.
    Other,
    /// A type unknown to SQLite, which stores text that looks like a number as that number.
    NumberOrText,
}

impl ColumnType {
    /// Reads a type as `dialect` reports it, such as `numeric(12,2)` or `int unsigned`.
    pub fn declared(dialect: Dialect, declared: &str) -> Self {
        let declared = declared.to_lowercase();
        let (before, rest) = declared.split_once('(').unwrap_or((&declared, ""));
        let (inside, after) = rest.split_once(')').unwrap_or_default();
        let zeros = inside.split_once('-').and_then(|(_, it)| it.trim().parse::<usize>().ok());
        let numbers: Vec<usize> = inside.split(',').flat_map(|it| it.trim().parse()).collect();
        let words: Vec<_> = before.split_whitespace().chain(after.split_whitespace()).collect();
        let first = numbers.first().copied();
        let (mysql, sqlite) = (dialect == Dialect::MySql, dialect == Dialect::Sqlite);
        let integer = |bits: u32| match words.contains(&"unsigned") && mysql {
            true => Self::Integer { min: 0, max: (1 << bits) - 1 },
            false => Self::Integer { min: -(1 << (bits - 1)), max: (1 << (bits - 1)) - 1 },
        };
        let scale = numbers.get(1).copied();
        let float = |single| Self::Float { single, size: first.zip(scale).filter(|_| mysql) };
        let decimal = Self::Decimal {
            size: first.map(|digits| (digits + zeros.unwrap_or(0), scale.unwrap_or(0))),
            as_double: sqlite && !words.contains(&"text"),
        };
        let fraction = first.unwrap_or(if mysql { 0 } else { 6 });
        let zoned = words.contains(&"with");
        match words.first().copied().unwrap_or_default() {
            _ if declared.ends_with("[]") => Self::Other,
            "bool" | "boolean" => Self::Bool,
            "tinyint" if mysql && first == Some(1) => match words.contains(&"unsigned") {
                true => Self::BoolOrInteger { min: 0, max: u8::MAX.into() },
                false => Self::BoolOrInteger { min: i8::MIN.into(), max: i8::MAX.into() },
            },
            "bit" if mysql && first == Some(1) => Self::Bool,
            "bit" if mysql => Self::Integer { min: 0, max: (1 << first.unwrap_or(1).min(64)) - 1 },
            "year" if mysql => Self::Integer { min: 1901, max: 2155 },
            "tinyint" if mysql => integer(8),
            "mediumint" if mysql => integer(24),
            "smallint" | "int2" => integer(16),
            "int" | "integer" | "int4" if !sqlite => integer(32),
            "bigint" | "int8" => integer(64),
            "numeric" | "decimal" | "dec" | "number" => decimal,
            "money" if dialect == Dialect::Postgres => {
                Self::Decimal { size: Some((19, 2)), as_double: false }
            }
            "float" if mysql => float(true),
            "real" | "float4" if !sqlite => float(true),
            "double" | "float" | "float8" => float(false),
            "date" => Self::Date,
            "time" if !zoned => Self::Time(fraction),
            "timestamptz" => Self::Instant(fraction),
            "timestamp" if zoned || mysql => Self::Instant(fraction),
            "timestamp" | "datetime" => Self::Timestamp(fraction),
            "json" | "jsonb" => Self::Json { as_doubles: mysql },
            "char" | "character" | "varchar" | "nchar" | "nvarchar" | "bpchar" | "text" => {
                Self::Text { chars: first }
            }
            "tinytext" | "mediumtext" | "longtext" => Self::Text { chars: None },
            "name" if dialect == Dialect::Postgres => Self::Text { chars: Some(63) },
            "binary" | "varbinary" if !sqlite => Self::Bytes { most: first },
            "bytea" | "blob" | "tinyblob" | "mediumblob" | "longblob" => Self::Bytes { most: None },
            _ if sqlite => Self::by_affinity(&declared),
            _ => Self::Other,
        }
    }

    /// SQLite's own rules for a type that it does not know by name.
    fn by_affinity(declared: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        if has(&["int"]) {
            Self::Integer { min: i64::MIN.into(), max: i64::MAX.into() }
        } else if has(&["char", "clob", "text"]) {
            Self::Text { chars: None }
        } else if declared.is_empty() || has(&["blob"]) {
            Self::Other
        } else if has(&["real", "floa", "doub"]) {
            Self::Float { single: false, size: None }
        } else {
            Self::NumberOrText
        }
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
            assert_eq!(ColumnType::declared(dialect, declared), holds, "{declared}");
        }
    }
}
