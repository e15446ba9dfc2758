//! Finds where a file's records begin and end.

use rowcall_record::{Result, fail, line_label};
use serde::Deserialize;

use super::values::hex;
use crate::files::Input;

/// The size of a record descriptor word: a length in two bytes, and two zeros.
pub(super) const RDW: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RecordFormat {
    #[default]
    Fixed,
    Rdw,
    Lines,
}

impl RecordFormat {
    pub const ALL: [(Self, &str); 3] =
        [(Self::Fixed, "fixed"), (Self::Rdw, "rdw"), (Self::Lines, "lines")];
}

#[derive(Clone, Copy)]
pub(super) struct Framing {
    pub format: RecordFormat,
    /// That of every fixed record, and of any other that has been filled up.
    pub length: usize,
    /// Whether the definition states that length.
    pub is_length_given: bool,
    pub short_lines: bool,
    pub header_bytes: usize,
    pub trailer_bytes: usize,
    pub skip_lines: u64,
    pub skip_last: u64,
}

/// The framing of one file.
#[derive(Clone, Copy)]
pub(super) struct Frames {
    pub framing: Framing,
    /// What to add to the length in an RDW. IBM's counts the word itself, and GnuCOBOL's does not.
    uncounted: usize,
}

/// The length in an RDW at the start of the bytes.
fn stated_length(bytes: &[u8]) -> Option<usize> {
    let [high, low, 0, 0, ..] = bytes else { return None };
    Some(u16::from_be_bytes([*high, *low]).into())
}

/// How far a chain of RDWs leads into the bytes, or the greatest number if it leads exactly to their end.
fn reach(bytes: &[u8], uncounted: usize) -> usize {
    let mut at = 0;
    while let Some(length) =
        bytes.get(at..).and_then(stated_length).filter(|it| it + uncounted > RDW)
    {
        at += length + uncounted;
    }
    if at == bytes.len() { usize::MAX } else { at }
}

/// Whether the bytes begin with a block descriptor word, and a block that RDWs fill exactly.
pub(super) fn begins_with_block(bytes: &[u8]) -> bool {
    let block = stated_length(bytes).and_then(|length| bytes.get(RDW..length));
    block.is_some_and(|it| !it.is_empty() && reach(it, 0) == usize::MAX)
}

/// Whether the bytes are only what an editor or a transfer puts at a file's end.
pub(super) fn is_end_mark(bytes: &[u8]) -> bool {
    matches!(bytes, b"" | b"\n" | b"\r\n" | b"\x1a" | b"\n\x1a" | b"\r\n\x1a")
}

impl Frames {
    /// `head` is the start of the file's records.
    pub fn new(framing: Framing, head: &[u8]) -> Self {
        let is_uncounted = framing.format == RecordFormat::Rdw && reach(head, RDW) > reach(head, 0);
        Self { framing, uncounted: if is_uncounted { RDW } else { 0 } }
    }

    /// The next record as it is stored, or `None` at the end.
    #[inline]
    pub fn next<'a>(&self, input: &'a mut Input) -> Result<Option<&'a [u8]>> {
        let Framing { format, length, trailer_bytes, .. } = self.framing;
        let least = if format == RecordFormat::Rdw { RDW } else { length.min(RDW) };
        if input.ends_within(trailer_bytes + least - 1)? {
            let rest = &input.unread()[..input.unread().len().saturating_sub(trailer_bytes)];
            if is_end_mark(rest) {
                return Ok(None);
            }
        }
        let length = match format {
            RecordFormat::Lines => return input.next_bytes().map(Some),
            RecordFormat::Fixed => length,
            RecordFormat::Rdw => self.described_length(input)?,
        };
        if input.ends_within(trailer_bytes + length - 1)? {
            let found = input.unread().len().saturating_sub(trailer_bytes);
            let place = line_label(&input.file.name, input.line + 1);
            fail!(
                "{place}: the file ends after {found} of the record's {length} bytes; is it whole?"
            );
        }
        input.next_block(length).map(Some)
    }

    fn described_length(&self, input: &Input) -> Result<usize> {
        let word = &input.unread()[..input.unread().len().min(RDW)];
        let cause = match (stated_length(word), word) {
            (Some(length), _) if length + self.uncounted > RDW => {
                return Ok(length + self.uncounted);
            }
            (_, [_, _, 1..=3, 0]) => "begins a segment of a spanned record, which is not supported",
            _ => "is no record descriptor word",
        };
        let place = line_label(&input.file.name, input.line + 1);
        fail!("{place}: {} at byte {} {cause}", hex(word), input.offset + 1)
    }

    /// A record as it would be stored, with this text in it, filled up with blanks or cut to fit.
    pub fn framed(&self, mut text: Vec<u8>, blank: u8, line_break: &[u8]) -> Vec<u8> {
        match self.framing.format {
            RecordFormat::Fixed => text.resize(self.framing.length, blank),
            RecordFormat::Lines => text.extend(line_break),
            RecordFormat::Rdw => {
                let [high, low] = ((text.len() + RDW - self.uncounted) as u16).to_be_bytes();
                text.splice(..0, [high, low, 0, 0]);
            }
        }
        text
    }

    /// A stored record without its RDW or its line break.
    #[inline]
    pub fn content<'a>(&self, mut stored: &'a [u8], line_breaks: [u8; 3]) -> &'a [u8] {
        match self.framing.format {
            RecordFormat::Fixed => stored,
            RecordFormat::Rdw => &stored[RDW..],
            RecordFormat::Lines => {
                while let Some((_, rest)) =
                    stored.split_last().filter(|it| line_breaks.contains(it.0))
                {
                    stored = rest;
                }
                stored
            }
        }
    }
}
