//! What a column can hold, according to its declared type.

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
        /// The precision and the scale.
        size: Option<(usize, usize)>,
        /// SQLite keeps a fraction in a `double`, whatever was declared.
        as_double: bool,
    },
    Float {
        single: bool,
        /// MySQL's `float(m,d)` rounds to this precision and scale.
        size: Option<(usize, usize)>,
    },
    Bool,
    /// MySQL's `tinyint(1)`, which is its boolean and holds any small number all the same.
    BoolOrInteger {
        min: i128,
        max: i128,
    },
    Date,
    /// The number, here and below, is how many decimals of a second the column keeps.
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
    /// A string of bits, with its length unless that varies.
    Bits(Option<usize>),
    /// MySQL's `bit(n)`, which holds a number of that many bits.
    BitField(usize),
    /// A type that only the database can validate.
    Other,
    /// A type unknown to SQLite, which stores text that looks like a number as that number.
    NumberOrText,
}

impl ColumnType {
    /// A decimal of any size.
    pub const NUMBER: Self = Self::Decimal { size: None, as_double: false };

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Decimal { .. } | Self::Float { .. })
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp(_) | Self::Instant(_))
    }

    /// A signed integer of this many bits.
    pub fn integer(bits: u32) -> Self {
        Self::Integer { min: -(1 << (bits - 1)), max: (1 << (bits - 1)) - 1 }
    }
}

/// A type such as `numeric(12,2)` or `int unsigned`, split into its words and numbers.
pub struct DeclaredType {
    /// The whole declaration, in lower case.
    pub text: String,
    /// The first number in the brackets.
    pub size: Option<usize>,
    /// The second number in the brackets.
    pub scale: Option<usize>,
    /// The zeros that a negative scale puts before the point.
    zeros: usize,
    words: Vec<String>,
}

impl DeclaredType {
    pub fn parse(declared: &str) -> Self {
        let text = declared.to_lowercase();
        let (before, rest) = text.split_once('(').unwrap_or((&text, ""));
        let (inside, after) = rest.split_once(')').unwrap_or_default();
        let zeros = inside.split_once('-').and_then(|(_, it)| it.trim().parse().ok()).unwrap_or(0);
        let mut numbers = inside.split(',').flat_map(|it| it.trim().parse());
        let words = before.split_whitespace().chain(after.split_whitespace());
        let words = words.map(str::to_owned).collect();
        Self { size: numbers.next(), scale: numbers.next(), zeros, words, text }
    }

    /// The first word.
    pub fn name(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.iter().any(|it| it == word)
    }

    /// What the type means in standard SQL and in PostgreSQL.
    pub fn standard(&self) -> ColumnType {
        use ColumnType::*;
        let fraction = self.size.unwrap_or(6);
        match self.name() {
            _ if self.text.ends_with("[]") => Other,
            "bool" | "boolean" => Bool,
            "smallint" | "int2" => ColumnType::integer(16),
            "int" | "integer" | "int4" => ColumnType::integer(32),
            "bigint" | "int8" => ColumnType::integer(64),
            "numeric" | "decimal" | "dec" | "number" => Decimal {
                size: self.size.map(|digits| (digits + self.zeros, self.scale.unwrap_or(0))),
                as_double: false,
            },
            "money" => Decimal { size: Some((19, 2)), as_double: false },
            "real" | "float4" => Float { single: true, size: None },
            "double" | "float" | "float8" => Float { single: false, size: None },
            "date" => Date,
            "time" if !self.has("with") => Time(fraction),
            "timestamptz" => Instant(fraction),
            "timestamp" if self.has("with") => Instant(fraction),
            "timestamp" | "datetime" => Timestamp(fraction),
            "json" | "jsonb" => Json { as_doubles: false },
            "char" | "character" | "varchar" | "nchar" | "nvarchar" | "bpchar" | "text" => {
                Text { chars: self.size }
            }
            "tinytext" | "mediumtext" | "longtext" => Text { chars: None },
            "name" => Text { chars: Some(63) },
            "bit" if !self.has("varying") => Bits(self.size.or(Some(1))),
            "bit" | "varbit" => Bits(None),
            "binary" | "varbinary" => Bytes { most: self.size },
            "bytea" | "blob" | "tinyblob" | "mediumblob" | "longblob" => Bytes { most: None },
            _ => Other,
        }
    }
}
