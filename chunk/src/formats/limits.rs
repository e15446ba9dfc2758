//! The stated limits of workbooks and XML documents.

pub use rowcall_common::limits::RECORD_BYTES;

/// Levels of elements in an XML document that a chunk step reads, and bytes in an element's name.
pub const XML_DEPTH: usize = 256;
pub const XML_NAME_BYTES: usize = 1024;

/// Bytes that a workbook's sheet unpacks to. It is read as a stream, so this only bounds the time.
pub const SHEET_BYTES: u64 = 2 << 30;

/// Bytes that a workbook's shared texts unpack to. They stay in memory, in less than that.
pub const WORKBOOK_TEXT_BYTES: u64 = 256 << 20;

/// Bytes that a workbook's styles or its list of sheets unpack to.
pub const WORKBOOK_PART_BYTES: u64 = 64 << 20;

/// Sheets in a workbook.
pub const WORKBOOK_SHEETS: usize = 10_000;

/// Ranges of merged cells in a sheet.
pub const MERGED_RANGES: usize = 2_000_000;

/// How many different paths `peek` tells apart in an XML document.
pub(super) const XML_PATHS: usize = 10_000;
