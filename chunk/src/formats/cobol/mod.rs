//! Files that COBOL programs write, as a copybook describes them.
//!
//! `source` and `copybook` parse the copybook, `picture` and `storage` place its items, and `layout`
//! lists the fields of each type of record. `framing` finds a file's records, `values` decodes their
//! fields, and `fit` refuses a file that the definition does not describe.

mod copybook;
mod fit;
mod framing;
mod layout;
mod picture;
mod read;
mod schema;
mod source;
mod storage;
mod values;

use std::collections::BTreeMap;

use rowcall_common::{Params, limits};
use rowcall_record::convert::DecimalSeparator;
use rowcall_record::fail;

use self::framing::{Framing, RecordFormat};
use self::picture::{BinarySizes, ByteOrder, Dialect, Floats};
use self::read::CobolDecoder;
use self::schema::{RecordConfig, Schema};
use self::values::Characters;
use super::FileReaderPlan;
use crate::config::{Names, PartTable, PlanContext, reader_config};
use crate::files::{FileReader, LocatedFile, PathTemplate, ReadOptions};
use crate::{Fault, Result};

reader_config!(CobolConfig {
    path: String,
    copybook: String,
    encoding: String,
    record_format: Option<RecordFormat>,
    record_bytes: Option<usize>,
    short_lines: Option<bool>,
    header_bytes: Option<u32>,
    trailer_bytes: Option<u32>,
    skip_lines: Option<u64>,
    skip_last: Option<u64>,
    r#use: Option<Names>,
    bytes: Option<Names>,
    records: Option<BTreeMap<String, RecordConfig>>,
    emit: Option<Names>,
    binary_sizes: Option<BinarySizes>,
    byte_order: Option<ByteOrder>,
    floats: Option<Floats>,
    odo_slide: Option<bool>,
});

/// With the copybook, these decide where each field lies and what its bytes mean.
const LAYOUT_KEYS: [&str; 9] = [
    "record_format",
    "record_bytes",
    "header_bytes",
    "use",
    "bytes",
    "binary_sizes",
    "byte_order",
    "floats",
    "odo_slide",
];

impl CobolConfig {
    fn characters(&self) -> Result<Characters> {
        let encoding = super::text::encoding(Some(&self.encoding))?;
        if !encoding.is_ascii_compatible() && !encoding.is_ebcdic() {
            fail!("a COBOL file cannot be in {}", encoding.name());
        }
        Ok(Characters::new(encoding, self.encoding.to_ascii_lowercase().contains("ascii")))
    }

    fn check(&self) -> Result<()> {
        let is_too_large = |bytes: u32| bytes as usize > limits::SKIPPED_RECORD_BYTES / 2;
        if self.short_lines.is_some() && self.record_format != Some(RecordFormat::Lines) {
            fail!("short_lines is for record_format = \"lines\"");
        } else if self.emit.is_some() && self.records.is_none() {
            fail!("emit names one of the types in records, and the reader has no records");
        } else if self.header_bytes.into_iter().chain(self.trailer_bytes).any(is_too_large) {
            let limit = limits::SKIPPED_RECORD_BYTES >> 11;
            fail!("header_bytes and trailer_bytes may be {limit} KiB at most");
        }
        Ok(())
    }

    /// `layout_keys` has the values of the [`LAYOUT_KEYS`].
    fn decoder(&self, copybook: &LocatedFile, layout_keys: &str) -> Result<CobolDecoder> {
        let (characters, text) = (self.characters()?, source::read(copybook)?);
        let dialect = Dialect {
            is_mainframe: characters.encoding.is_ebcdic(),
            binary_sizes: self.binary_sizes.unwrap_or_default(),
            byte_order: self.byte_order,
            floats: self.floats,
            has_decimal_comma: self.decimal == Some(DecimalSeparator::Comma),
        };
        let schema = Schema::new(self, &copybook.name, &text, dialect)?;
        let format = self.record_format.unwrap_or_default();
        let length = self.record_bytes.unwrap_or(schema.longest);
        if !(schema.longest..=limits::RECORD_BYTES).contains(&length) {
            fail!(
                "record_bytes must be from {}, the length that {} gives a record, to {}",
                schema.longest,
                copybook.name,
                limits::RECORD_BYTES
            );
        } else if format == RecordFormat::Lines && schema.has_binary_numbers {
            fail!(
                "{} has packed or binary numbers, whose bytes may look like line breaks; \
                 record_format must be \"fixed\" or \"rdw\"",
                copybook.name
            );
        }
        let framing = Framing {
            format,
            length,
            is_length_given: self.record_bytes.is_some(),
            short_lines: self.short_lines.unwrap_or(false),
            header_bytes: self.header_bytes.unwrap_or(0) as usize,
            trailer_bytes: self.trailer_bytes.unwrap_or(0) as usize,
            skip_lines: self.skip_lines.unwrap_or(0),
            skip_last: self.skip_last.unwrap_or(0),
        };
        let checksum = crc32fast::hash((text + layout_keys).as_bytes());
        Ok(CobolDecoder::new(schema, characters, framing, checksum))
    }
}

pub(super) fn reader(context: &PlanContext<'_>, table: PartTable) -> Result<FileReaderPlan> {
    let layout_keys = table.values(&LAYOUT_KEYS);
    let config: CobolConfig = context.parse(table)?;
    config.check()?;
    let options = ReadOptions {
        encoding: config.characters()?.encoding,
        notation: config.notation()?,
        // The decoder passes over these, since they need not be lines.
        skip_lines: 0,
        skip_last: config.skip_last,
    };
    crate::files::refuse_url(&config.copybook).map_err(Fault::fatal)?;
    let (path, copybook) =
        (context.path(&config.path), PathTemplate::new(&config.copybook, context.local));
    // Each attempt reads the copybook, which may arrive with its file. One that is there already is
    // checked with the definition.
    if let Some(file) = copybook.fill(&Params::new()).ok().filter(|it| it.version().is_ok()) {
        config.decoder(&file, &layout_keys)?;
    }
    Ok(FileReaderPlan::new(path, move |files, params, end| {
        let decoder =
            config.decoder(&copybook.fill(params).map_err(Fault::fatal)?, &layout_keys)?;
        Ok(Box::new(FileReader::new(files, decoder, options.clone(), end.clone())?))
    }))
}
