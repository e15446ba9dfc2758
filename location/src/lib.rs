//! Where files are: in a local folder, on an SFTP server or in an S3 bucket.
//!
//! A [`Location`] is one such folder, a [`PathTemplate`] finds files in it, and a [`LocatedFile`]
//! is read, written, moved and removed. All calls block. Those that go to a server connect again
//! by themselves, and wait for a server that is away.

mod file;
mod local;
mod location;
mod logs;
mod path;
mod pattern;
mod s3;
mod sftp;
mod spool;
mod waiting;

pub use file::{FileVersion, LocatedFile, Staged};
pub use location::{Location, Locations};
pub use logs::{LogFiles, LogWriter};
pub use path::{PathTemplate, refuse_url};
pub use pattern::{DRAFT_PREFIX, could_match};
pub use spool::{SpoolFolder, spooled};
pub use waiting::{if_found, is_away};
