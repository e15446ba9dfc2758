//! The reader of COBOL files. In these tests' records, `<…>` holds bytes in hexadecimal.

mod copybooks;
mod files;
mod fuzz;
mod gnucobol;
mod values;

use tempfile::TempDir;

use super::reading::{drain, folder};
use super::*;
use crate::files::Encoding;

const EBCDIC: &str = "encoding = 'cp037'";
const ASCII: &str = "encoding = 'ascii'";

fn encoded(label: &str, text: &str) -> Vec<u8> {
    let encoding = Encoding::for_label(label).unwrap();
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => encoding.encode_lossy(part).into_owned(),
        _ => hex::decode(part).unwrap(),
    };
    text.split(['<', '>']).enumerate().flat_map(part).collect()
}

fn ebcdic(text: &str) -> Vec<u8> {
    encoded("cp037", text)
}

/// The data is the file `0`. The copybook is hidden, so that the reader's pattern leaves it out.
fn with_copybook(copybook: impl AsRef<[u8]>, data: &[u8]) -> TempDir {
    let folder = folder(&[data]);
    std::fs::write(folder.path().join(".cpy"), copybook).unwrap();
    folder
}

fn all_keys(keys: &str) -> String {
    format!("kind = 'cobol', copybook = '.cpy', {keys}")
}

/// Each record's values or fault, or else the fault of the definition.
fn read(copybook: impl AsRef<[u8]>, keys: &str, data: &[u8]) -> Vec<String> {
    let (folder, keys) = (with_copybook(copybook, data), all_keys(keys));
    match with_config(folder.path(), &format!("{keys}, path = '*'"), ReaderPlan::new) {
        Ok(_) => try_reader(&folder, &keys).map_or_else(|fault| vec![fault.to_string()], drain),
        Err(error) => vec![error.cause],
    }
}

/// Asserts that no record is read, and that the one fault mentions this.
#[track_caller]
fn assert_refused(lines: &[String], cause: &str) {
    assert!(matches!(lines, [only] if only.contains(cause)), "{cause:?} is not all of {lines:?}");
}
