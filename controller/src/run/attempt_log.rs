//! The finished attempts behind `bt_tasksrunlog`, as pages of JSON.

use rowcall_common::AttemptStatus;
use serde::Serialize;

/// The attempts of a small event stay in its head, which is written anyway.
const HEAD_BYTES: usize = 2048;
const PAGE_BYTES: usize = 64 * 1024;

/// Execution, path, name, split value, attempt, status, server, start, end and message, at the
/// positions where the SQL view reads them. Times count from the event's start.
#[derive(Serialize)]
pub(super) struct AttemptRecord<'a>(
    pub u32,
    pub &'a str,
    pub &'a str,
    pub Option<&'a str>,
    pub u32,
    pub AttemptStatus,
    pub &'a str,
    pub i64,
    pub i64,
    #[serde(skip_serializing_if = "Option::is_none")] pub Option<&'a str>,
);

#[derive(Debug, Default)]
pub(super) struct AttemptLog {
    /// How many pages have been written.
    pub pages: u32,
    /// A JSON array without its closing bracket, or nothing.
    latest: Vec<u8>,
    full: Vec<String>,
}

impl AttemptLog {
    pub fn read(pages: u32, latest: Option<String>) -> Self {
        let mut latest = latest.unwrap_or_default().into_bytes();
        latest.pop();
        Self { pages, latest, full: Vec::new() }
    }

    pub fn add(&mut self, entry: &AttemptRecord) {
        self.latest.push(if self.latest.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.latest, entry).expect("text and numbers are always JSON");
        self.turn_page_above(PAGE_BYTES);
    }

    fn turn_page_above(&mut self, bytes: usize) {
        if self.latest.len() > bytes {
            self.full.extend(self.latest());
            self.latest.clear();
        }
    }

    /// The pages to write, each with its part number.
    pub fn take_pages(&mut self) -> impl Iterator<Item = (i64, String)> {
        self.turn_page_above(HEAD_BYTES);
        let numbers = (self.pages + 1..).map(|page| -i64::from(page));
        self.pages += self.full.len() as u32;
        numbers.zip(self.full.drain(..))
    }

    /// The attempts that are in no page yet.
    pub fn latest(&self) -> Option<String> {
        let json = (!self.latest.is_empty()).then(|| [&self.latest[..], b"]"].concat())?;
        Some(String::from_utf8(json).expect("JSON is UTF-8"))
    }
}
