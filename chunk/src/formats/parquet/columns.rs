//! What a column's type means, and its values in batches.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use rowcall_record::{ColumnType, Kind, Result, Value, fail};

use super::footer::{damaged, decode};
use super::pages::CheckedPages;
use super::values;

/// The most decimals of a decimal, as in PostgreSQL.
const LARGEST_SCALE: i32 = 1000;

/// What the stored values of a column stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Bool,
    Integer {
        bits: u32,
        is_signed: bool,
    },
    Decimal {
        digits: usize,
        scale: usize,
    },
    Float {
        single: bool,
    },
    Date,
    /// The number, here and below, is how many decimals of a second it counts.
    Time(usize),
    Timestamp(usize, Kind),
    Text,
    Json,
    Uuid,
    Interval,
    Binary,
}

impl Meaning {
    /// `legacy_kind` is what a timestamp of the type `INT96` stands for.
    pub fn of(column: &ColumnDescriptor, legacy_kind: Kind) -> Result<Self> {
        use ConvertedType as Older;
        let decimals = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 3,
            TimeUnit::MICROS => 6,
            TimeUnit::NANOS => 9,
        };
        let integer = |bits, is_signed| Self::Integer { bits, is_signed };
        // The crate checks annotations against the physical type, and derives the older from the newer.
        Ok(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Time(it)), _) => Self::Time(decimals(&it.unit)),
            (Some(LogicalType::Timestamp(it)), _) => {
                let kind = if it.is_adjusted_to_u_t_c { Kind::Instant } else { Kind::Timestamp };
                Self::Timestamp(decimals(&it.unit), kind)
            }
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Unknown), _) => Self::Text,
            (Some(LogicalType::Float16 | LogicalType::_Unknown { .. }), _) => fail!(
                "its type is a float of 16 bits or an unknown one; \
                 list the other columns in the reader's fields"
            ),
            (_, Older::UTF8 | Older::ENUM) => Self::Text,
            (_, Older::JSON) => Self::Json,
            (_, Older::DECIMAL) if !(0..=LARGEST_SCALE).contains(&column.type_scale()) => {
                fail!("it has {} decimals, and the limit is {LARGEST_SCALE}", column.type_scale())
            }
            (_, Older::DECIMAL) => Self::Decimal {
                digits: column.type_precision().unsigned_abs() as usize,
                scale: column.type_scale() as usize,
            },
            (_, Older::DATE) => Self::Date,
            (_, Older::TIME_MILLIS) => Self::Time(3),
            (_, Older::TIME_MICROS) => Self::Time(6),
            (_, Older::TIMESTAMP_MILLIS) => Self::Timestamp(3, Kind::Instant),
            (_, Older::TIMESTAMP_MICROS) => Self::Timestamp(6, Kind::Instant),
            (_, Older::INTERVAL) => Self::Interval,
            (_, Older::INT_8 | Older::INT_16 | Older::UINT_8) => integer(16, true),
            (_, Older::UINT_32) => integer(32, false),
            (_, Older::UINT_64) => integer(64, false),
            _ => match column.physical_type() {
                Type::BOOLEAN => Self::Bool,
                Type::INT32 => integer(32, true),
                Type::INT64 => integer(64, true),
                Type::INT96 => Self::Timestamp(9, legacy_kind),
                Type::FLOAT => Self::Float { single: true },
                Type::DOUBLE => Self::Float { single: false },
                Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => Self::Binary,
            },
        })
    }

    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Bool => ColumnType::Bool,
            Self::Integer { bits, is_signed: true } => ColumnType::integer(bits),
            Self::Integer { bits, .. } => ColumnType::Integer { min: 0, max: (1 << bits) - 1 },
            Self::Decimal { digits, scale } => {
                ColumnType::Decimal { size: Some((digits, scale)), as_double: false }
            }
            Self::Float { single } => ColumnType::Float { single, size: None },
            Self::Date => ColumnType::Date,
            Self::Time(decimals) => ColumnType::Time(decimals),
            Self::Timestamp(decimals, Kind::Instant) => ColumnType::Instant(decimals),
            Self::Timestamp(decimals, _) => ColumnType::Timestamp(decimals),
            Self::Text | Self::Uuid | Self::Interval => ColumnType::Text { chars: None },
            Self::Json => ColumnType::Json { as_doubles: false },
            Self::Binary => ColumnType::Bytes { most: None },
        }
    }

    #[inline]
    fn spell_integer(self, number: i64, out: &mut String) -> Result<Kind> {
        match self {
            Self::Integer { bits: 32, is_signed: false } => Ok(values::integer(number as u32, out)),
            Self::Integer { is_signed: false, .. } => Ok(values::integer(number as u64, out)),
            Self::Decimal { scale, .. } => Ok(values::decimal(number.into(), scale, out)),
            Self::Date => values::date(number as i32, out),
            Self::Time(decimals) => values::time(number, decimals, out),
            Self::Timestamp(decimals, kind) => values::timestamp(number, decimals, kind, out),
            _ => Ok(values::integer(number, out)),
        }
    }

    #[inline]
    fn spell_bytes(self, bytes: &[u8], out: &mut String) -> Result<Kind> {
        match self {
            Self::Text => values::text(bytes, out),
            Self::Decimal { scale, .. } => values::decimal_of_bytes(bytes, scale, out),
            Self::Json => values::json(bytes, out),
            Self::Uuid => values::uuid(bytes, out),
            Self::Interval => values::interval(bytes, out),
            _ => values::binary(bytes, out),
        }
    }
}

/// The values of one column in one row group.
pub(super) trait Column: Send {
    /// Decodes the next rows, in place of the last batch.
    fn next_batch(&mut self, rows: usize) -> Result<()>;

    /// Appends the value of a row of the batch. The rows must be asked for in order.
    fn spell(&mut self, row: usize, out: &mut String) -> Result<Kind>;
}

pub(super) fn open(column: ColumnDescPtr, pages: CheckedPages, is: Meaning) -> Box<dyn Column> {
    let source = (column, pages);
    match source.0.physical_type() {
        Type::BOOLEAN => batches::<BoolType>(source, |it, out| {
            out.push_str(Value::from(*it).text);
            Ok(Kind::Bool)
        }),
        // DuckDB writes differences of 33 bits, which the crate takes only for the longer type.
        Type::INT32 if source.1.has_only_deltas => {
            batches::<Int64Type>(source, move |it, out| is.spell_integer((*it as i32).into(), out))
        }
        Type::INT32 => {
            batches::<Int32Type>(source, move |it, out| is.spell_integer((*it).into(), out))
        }
        Type::INT64 => batches::<Int64Type>(source, move |it, out| is.spell_integer(*it, out)),
        Type::INT96 => {
            let kind = if let Meaning::Timestamp(_, kind) = is { kind } else { Kind::Timestamp };
            batches::<Int96Type>(source, move |it, out| {
                values::legacy_timestamp(it.data(), kind, out)
            })
        }
        Type::FLOAT => batches::<FloatType>(source, |it, out| Ok(values::float(*it, out))),
        Type::DOUBLE => batches::<DoubleType>(source, |it, out| Ok(values::float(*it, out))),
        Type::BYTE_ARRAY => {
            batches::<ByteArrayType>(source, move |it, out| is.spell_bytes(it.data(), out))
        }
        Type::FIXED_LEN_BYTE_ARRAY => {
            batches::<FixedLenByteArrayType>(source, move |it, out| is.spell_bytes(it.data(), out))
        }
    }
}

fn batches<T: DataType>(
    (column, pages): (ColumnDescPtr, CheckedPages),
    spell: impl Fn(&T::T, &mut String) -> Result<Kind> + Send + 'static,
) -> Box<dyn Column> {
    let reader = ColumnReaderImpl::<T>::new(column, Box::new(pages));
    Box::new(Batches { reader, levels: Vec::new(), values: Vec::new(), taken: 0, spell })
}

struct Batches<T: DataType, F> {
    reader: ColumnReaderImpl<T>,
    /// For each row, 0 if it is NULL and 1 if not. It is empty if the column cannot be NULL.
    levels: Vec<i16>,
    /// The values that are not NULL, and how many of them have been spelt.
    values: Vec<T::T>,
    taken: usize,
    spell: F,
}

impl<T: DataType, F: Fn(&T::T, &mut String) -> Result<Kind> + Send> Column for Batches<T, F> {
    fn next_batch(&mut self, rows: usize) -> Result<()> {
        let Self { reader, levels, values, taken, .. } = self;
        levels.clear();
        values.clear();
        *taken = 0;
        let (read, ..) = decode(|| reader.read_records(rows, Some(levels), None, values))?;
        if read < rows || levels.iter().fold(0, |all, it| all | it) & !1 != 0 {
            return Err(damaged("a column does not have one value for each row"));
        }
        Ok(())
    }

    fn spell(&mut self, row: usize, out: &mut String) -> Result<Kind> {
        if self.levels.get(row) == Some(&0) {
            return Ok(Kind::Null);
        }
        self.taken += 1;
        (self.spell)(&self.values[self.taken - 1], out)
    }
}
