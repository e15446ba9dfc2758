//! What all file formats share: finding files, checkpoints in them, and publishing a written one.

mod controls;
mod ebcdic;
mod encoding;
mod glob;
mod input;
mod latest;
mod location;
mod lookahead;
mod path;
mod processes;
mod reader;
mod record_types;
#[allow(dead_code, reason = "its first format is about to land")]
mod row_reader;
#[allow(dead_code, reason = "its first format is about to land")]
mod rows;
mod search;
#[allow(dead_code, reason = "its first format is about to land")]
mod seekable;
mod sums;
mod survey;
mod total_labels;
mod totals;
mod versions;
mod writer;

pub(crate) use self::glob::could_match;
pub use controls::{ControlRecord, ControlRecords};
pub(crate) use ebcdic::CodePage;
pub use encoding::Encoding;
pub(crate) use input::{Input, is_blank};
pub(crate) use latest::null_record;
pub(crate) use location::LocalFiles;
pub use location::{FileVersion, LocatedFile, Location};
pub use path::{PathTemplate, refuse_url};
pub(crate) use reader::{Decoder, FileReader, ReadOptions};
pub(crate) use record_types::TRAILER;
pub use record_types::{RecordType, RecordTypes};
pub(crate) use row_reader::{RowOptions, RowReader};
#[allow(unused_imports, reason = "its first format is about to land")]
pub(crate) use rows::{RowDecoder, Rows};
#[allow(unused_imports, reason = "its first format is about to land")]
pub(crate) use seekable::SeekableFile;
pub use writer::Encoder;
pub(crate) use writer::{Destination, FileWriter};
