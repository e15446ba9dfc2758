//! Makes a Parquet file of values whose columns' types are known, one row group at a time.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type};
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType,
    Int32Type, Int64Type,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type as SchemaType;
use rowcall_record::profile::special_number;
use rowcall_record::{ColumnType, Fault, Result, Value, field_and_value};

/// A row group ends at this many rows, or once its values take this much memory.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_BYTES: usize = 16 << 20;

/// How many values are handed to the crate at once.
const BATCH_ROWS: usize = 1024;

pub(super) struct ParquetFile {
    writer: SerializedFileWriter<File>,
    columns: Vec<ColumnBuffer>,
    /// The size of the row group so far.
    rows: usize,
    bytes: usize,
}

/// The values of one column in one row group.
struct ColumnBuffer {
    name: String,
    to: ColumnType,
    physical: Type,
    /// For each row, 0 if it is NULL and 1 if not.
    levels: Vec<i16>,
    /// For each value that is not NULL: its number, the bits of its float, or its end in `bytes`.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
}

/// How a column of this type is stored.
fn stored_as(to: ColumnType) -> (Type, Option<LogicalType>) {
    let unit = |decimals| if decimals > 6 { TimeUnit::NANOS } else { TimeUnit::MICROS };
    match to {
        ColumnType::Bool => (Type::BOOLEAN, None),
        _ if to == ColumnType::integer(16) => (Type::INT32, Some(LogicalType::integer(16, true))),
        _ if to == ColumnType::integer(32) => (Type::INT32, None),
        ColumnType::Integer { .. } => (Type::INT64, None),
        ColumnType::Decimal { size: Some((digits, scale)), .. } => {
            let physical = match digits {
                ..=9 => Type::INT32,
                10..=18 => Type::INT64,
                _ => Type::FIXED_LEN_BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale as i32, digits as i32)))
        }
        ColumnType::Float { single: true, .. } => (Type::FLOAT, None),
        ColumnType::Float { .. } => (Type::DOUBLE, None),
        ColumnType::Date => (Type::INT32, Some(LogicalType::Date)),
        ColumnType::Time(it) => (Type::INT64, Some(LogicalType::time(false, unit(it)))),
        ColumnType::Timestamp(it) => (Type::INT64, Some(LogicalType::timestamp(false, unit(it)))),
        ColumnType::Instant(it) => (Type::INT64, Some(LogicalType::timestamp(true, unit(it)))),
        ColumnType::Bytes { .. } => (Type::BYTE_ARRAY, None),
        ColumnType::Json { .. } => (Type::BYTE_ARRAY, Some(LogicalType::Json)),
        _ => (Type::BYTE_ARRAY, Some(LogicalType::String)),
    }
}

fn schema_field(name: &str, to: ColumnType) -> Result<Arc<SchemaType>> {
    let (physical, logical) = stored_as(to);
    let mut field = SchemaType::primitive_type_builder(name, physical)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical);
    if let ColumnType::Decimal { size: Some((digits, scale)), .. } = to {
        field = field.with_precision(digits as i32).with_scale(scale as i32);
    }
    if physical == Type::FIXED_LEN_BYTE_ARRAY {
        field = field.with_length(size_of::<i128>() as i32);
    }
    Ok(Arc::new(field.build()?))
}

impl ParquetFile {
    pub fn new(file: File, columns: Vec<(String, ColumnType)>, codec: Compression) -> Result<Self> {
        let fields = columns.iter().map(|(name, to)| schema_field(name, *to));
        let schema = SchemaType::group_type_builder("schema")
            .with_fields(fields.collect::<Result<_>>()?)
            .build()?;
        // An index of pages would stay in memory until the file's end.
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
        let buffer = |(name, to)| {
            let (levels, numbers, bytes) = Default::default();
            ColumnBuffer { name, to, physical: stored_as(to).0, levels, numbers, bytes }
        };
        Ok(Self { writer, columns: columns.into_iter().map(buffer).collect(), rows: 0, bytes: 0 })
    }

    pub fn push(&mut self, column: usize, value: Value<'_>) -> Result<()> {
        let column = &mut self.columns[column];
        column.levels.push((!value.is_null()).into());
        let before = column.bytes.len();
        if !value.is_null() {
            let number = column.encode(value).ok_or_else(|| {
                let place = field_and_value(&column.name, value.text);
                Fault::fatal(format!("{place}: it is no {}", column.to.declaration()))
            })?;
            column.numbers.push(number);
        }
        self.bytes += size_of::<i16>() + size_of::<i64>() + column.bytes.len() - before;
        Ok(())
    }

    pub fn end_row(&mut self) -> Result<()> {
        self.rows += 1;
        if self.rows == GROUP_ROWS || self.bytes >= GROUP_BYTES { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let writer = group.next_column()?;
            column.write(writer.expect("the schema was made of these columns"))?;
        }
        group.close()?;
        (self.rows, self.bytes) = (0, 0);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        if self.rows > 0 {
            self.end_group()?;
        }
        self.writer.close()?;
        Ok(())
    }
}

impl ColumnBuffer {
    /// Returns what `numbers` is to hold for the value.
    fn encode(&mut self, value: Value<'_>) -> Option<i64> {
        let mut append = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            Some(self.bytes.len() as i64)
        };
        // As DuckDB stores them.
        let infinity = |highest: i64| match value.text {
            "infinity" => Some(highest),
            "-infinity" => Some(-highest),
            _ => None,
        };
        let time = || value.date_and_time().map(|it| it.and_utc());
        match self.to {
            ColumnType::Bool => Some((value.text == "true").into()),
            ColumnType::Integer { .. } => value.scaled(0)?.try_into().ok(),
            ColumnType::Decimal { size, .. } => match (value.scaled(size?.1)?, self.physical) {
                (unscaled, Type::FIXED_LEN_BYTE_ARRAY) => append(&unscaled.to_be_bytes()),
                (unscaled, _) => unscaled.try_into().ok(),
            },
            ColumnType::Float { single, .. } => {
                let parsed = || match single {
                    true => value.text.parse::<f32>().map(f64::from).ok(),
                    false => value.text.parse().ok(),
                };
                Some(special_number(value.text).or_else(parsed)?.to_bits() as i64)
            }
            ColumnType::Date => infinity(i32::MAX.into())
                .or_else(|| Some(time()?.date_naive().to_epoch_days().into())),
            ColumnType::Time(decimals)
            | ColumnType::Timestamp(decimals)
            | ColumnType::Instant(decimals) => infinity(i64::MAX).or_else(|| match decimals {
                ..=6 => Some(time()?.timestamp_micros()),
                _ => time()?.timestamp_nanos_opt(),
            }),
            ColumnType::Bytes { .. } => append(&hex::decode(value.text.strip_prefix("\\x")?).ok()?),
            _ => append(value.text.as_bytes()),
        }
    }

    /// Writes the values, and empties the buffer.
    fn write(&mut self, mut writer: SerializedColumnWriter<'_>) -> Result<()> {
        let (bytes, mut start) = (Bytes::from(std::mem::take(&mut self.bytes)), 0);
        let mut slice = |end: i64| {
            ByteArray::from(bytes.slice(std::mem::replace(&mut start, end as usize)..end as usize))
        };
        let (to, float) = (&mut writer, |bits: i64| f64::from_bits(bits as u64));
        match self.physical {
            Type::BOOLEAN => self.write_as::<BoolType>(to, |it| it != 0),
            Type::INT32 => self.write_as::<Int32Type>(to, |it| it as i32),
            Type::FLOAT => self.write_as::<FloatType>(to, |it| float(it) as f32),
            Type::DOUBLE => self.write_as::<DoubleType>(to, float),
            Type::BYTE_ARRAY => self.write_as::<ByteArrayType>(to, slice),
            Type::FIXED_LEN_BYTE_ARRAY => {
                self.write_as::<FixedLenByteArrayType>(to, |it| slice(it).into())
            }
            Type::INT64 | Type::INT96 => self.write_as::<Int64Type>(to, |it| it),
        }?;
        self.levels.clear();
        self.numbers.clear();
        Ok(writer.close()?)
    }

    fn write_as<T: DataType>(
        &self,
        writer: &mut SerializedColumnWriter<'_>,
        mut value: impl FnMut(i64) -> T::T,
    ) -> Result<()> {
        let mut numbers = self.numbers.iter();
        for levels in self.levels.chunks(BATCH_ROWS) {
            let count = levels.iter().filter(|it| **it == 1).count();
            let values: Vec<_> = numbers.by_ref().take(count).map(|it| value(*it)).collect();
            writer.typed::<T>().write_batch(&values, Some(levels), None)?;
        }
        Ok(())
    }
}
