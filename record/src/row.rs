//! Values, and the row that holds those of one record.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The type of a value. Every value is held as text, so none is ever rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// No value. Its text is empty.
    Null,
    /// Any text, such as a field of a CSV file.
    Text,
    /// `-12.50` or `1e-7`.
    Number,
    /// `true` or `false`.
    Bool,
    /// `2026-04-03`.
    Date,
    /// `14:05:00.25`.
    Time,
    /// `2026-04-03 14:05:00.25`, in no particular zone.
    Timestamp,
    /// `2026-04-03T14:05:00.25Z`.
    Instant,
    /// `\x00ff`.
    Bytes,
    /// A JSON document.
    Json,
    /// `00000011`, a string of bits.
    Bits,
}

/// One field's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[deny(missing_docs)]
pub struct Value<'a> {
    /// What the text stands for.
    pub kind: Kind,
    /// The value, spelt as its kind says.
    pub text: &'a str,
}

#[deny(missing_docs)]
impl<'a> Value<'a> {
    /// No value.
    pub const NULL: Self = Self { kind: Kind::Null, text: "" };

    /// `text` must be spelt as [`Kind`] shows.
    pub fn new(kind: Kind, text: &'a str) -> Self {
        Self { kind, text }
    }

    /// Whether it is [`Value::NULL`], which empty text is not.
    pub fn is_null(&self) -> bool {
        self.kind == Kind::Null
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::new(Kind::Text, text)
    }
}

impl<'a> From<&'a String> for Value<'a> {
    fn from(text: &'a String) -> Self {
        Self::new(Kind::Text, text)
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::new(Kind::Bool, if flag { "true" } else { "false" })
    }
}

/// Whether the text is a number as both SQL and JSON write one.
pub fn is_number(text: &str) -> bool {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|it| it.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let rest = match text.strip_prefix('-').unwrap_or(text).as_bytes() {
        [b'0', rest @ ..] => Some(rest),
        unsigned => after_digits(unsigned),
    };
    let rest = match rest {
        Some([b'.', fraction @ ..]) => after_digits(fraction),
        rest => rest,
    };
    let rest = match rest {
        Some([b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..]) => {
            after_digits(digits)
        }
        rest => rest,
    };
    matches!(rest, Some([]))
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    kind: Kind,
    start: usize,
    end: usize,
}

/// Values in order. They lie in two buffers, which are reused for the next record.
#[derive(Clone, Debug, Default)]
pub struct Row {
    text: String,
    cells: Vec<Cell>,
}

impl Row {
    #[inline]
    pub fn clear(&mut self) {
        self.text.clear();
        self.cells.clear();
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// The memory that the values take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(self.cells.as_slice())
    }

    /// Returns NULL for an index past the end.
    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        self.cells.get(index).map_or(Value::NULL, |cell| self.value(cell))
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Value<'_>> {
        self.cells.iter().map(|cell| self.value(cell))
    }

    #[inline]
    fn value(&self, cell: &Cell) -> Value<'_> {
        Value::new(cell.kind, &self.text[cell.start..cell.end])
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        let start = self.text.len();
        self.text.push_str(value.text);
        self.cells.push(Cell { kind: value.kind, start, end: self.text.len() });
    }

    /// Adds the value whose text `write` appends, and whose kind it returns.
    #[inline]
    pub fn push_with<E>(
        &mut self,
        write: impl FnOnce(&mut String) -> Result<Kind, E>,
    ) -> Result<(), E> {
        let start = self.text.len();
        let kind = write(&mut self.text)?;
        self.cells.push(Cell { kind, start, end: self.text.len() });
        Ok(())
    }

    /// Keeps a text whose parts are to be values, and returns the offset at which it lies.
    #[inline]
    pub fn store(&mut self, text: &str) -> usize {
        self.text.push_str(text);
        self.text.len() - text.len()
    }

    /// Adds a value whose text has been [stored](Self::store).
    #[inline]
    pub fn push_stored(&mut self, kind: Kind, Range { start, end }: Range<usize>) {
        self.cells.push(Cell { kind, start, end });
    }

    /// Takes all values out, and stores the text of another row for [`push_from`](Self::push_from).
    #[inline]
    pub fn clear_with_text_of(&mut self, other: &Self) {
        self.clear();
        self.text.push_str(&other.text);
    }

    /// Adds a value of the row whose text was stored, as one of this kind.
    #[inline]
    pub fn push_from(&mut self, other: &Self, index: usize, kind: Kind) {
        let (start, end) = other.cells.get(index).map_or((0, 0), |it| (it.start, it.end));
        self.cells.push(Cell { kind, start, end });
    }

    /// Becomes a copy of another row, in its own buffers.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        self.clear_with_text_of(other);
        self.cells.extend_from_slice(&other.cells);
    }

    /// Replaces a value, which must exist.
    pub fn set(&mut self, index: usize, value: Value<'_>) {
        self.push(value);
        self.cells.swap_remove(index);
    }

    /// Takes a value out, which must exist.
    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.cells.remove(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_what_json_takes_for_one() {
        for text in "0 -0 7 -12.50 1e5 1E+20 2.5e-90 0.5 - 01 -01 1. .5 +1 1e 1e+ 1.e5 --1 1x NaN"
            .split(' ')
        {
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            assert_eq!(is_number(text), is_json, "{text}");
        }
        assert!(!is_number("") && !is_number(" 1"));
    }
}
