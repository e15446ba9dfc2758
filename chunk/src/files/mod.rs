//! What all file formats share: finding files, checkpoints in them, and publishing a written one.

mod controls;
mod drafts;
mod ebcdic;
mod encoding;
mod input;
mod latest;
mod lookahead;
mod reader;
mod record_types;
mod row_reader;
mod rows;
mod search;
mod seekable;
mod sums;
mod survey;
mod total_labels;
mod totals;
mod versions;
mod writer;

pub use controls::{ControlRecord, ControlRecords};
pub(crate) use ebcdic::CodePage;
pub use encoding::Encoding;
pub use input::digest;
pub(crate) use input::{Input, is_blank};
pub(crate) use latest::null_record;
pub(crate) use reader::{Decoder, FileReader, ReadOptions};
pub(crate) use record_types::{HEADER, TRAILER};
pub use record_types::{RecordType, RecordTypes};
pub(crate) use row_reader::{RowOptions, RowReader};
pub(crate) use rowcall_location::could_match;
pub use rowcall_location::{FileVersion, LocatedFile, Location, PathTemplate, refuse_url};
pub(crate) use rows::{RowDecoder, Rows};
pub(crate) use seekable::SeekableFile;
pub use writer::Encoder;
pub(crate) use writer::{Destination, FileWriter};
