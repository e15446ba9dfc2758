//! The encodings of text files.

use std::borrow::Cow;
use std::collections::BTreeSet;

use encoding_rs::{BIG5, EUC_KR, GBK, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE};
use yore::code_pages::CP850;

use super::ebcdic::CodePage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One of the WHATWG's Encoding Standard.
    Standard(&'static encoding_rs::Encoding),
    /// DOS's code page for western Europe, which that standard leaves out.
    Cp850,
    Ebcdic(&'static CodePage),
}

impl Encoding {
    pub const UTF_8: Self = Self::Standard(&encoding_rs::UTF_8_INIT);

    /// Takes the standard's labels, and the names that Windows and Python use.
    pub fn for_label(label: &str) -> Option<Self> {
        let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        Some(Self::Standard(match &*Self::plain_label(label) {
            "cp850" | "ibm850" => return Some(Self::Cp850),
            "cp932" => SHIFT_JIS,
            "cp936" => GBK,
            "cp949" => EUC_KR,
            "cp950" => BIG5,
            "utf8sig" => UTF_8,
            plain if let Some(page) = CodePage::for_label(plain) => {
                return Some(Self::Ebcdic(page));
            }
            plain => find(label).or_else(|| find(plain))?,
        }))
    }

    /// Whether the label asks a writer for a byte order mark.
    pub(crate) fn has_bom(label: &str) -> bool {
        Self::plain_label(label) == "utf8sig"
    }

    fn plain_label(label: &str) -> String {
        label.trim().replace(['-', '_'], "").to_ascii_lowercase()
    }

    /// The encoding that a byte order mark at the start stands for, and the mark's length.
    pub(crate) fn for_bom(bytes: &[u8]) -> Option<(Self, usize)> {
        encoding_rs::Encoding::for_bom(bytes).map(|(it, length)| (Self::Standard(it), length))
    }

    /// A label that [`for_label`](Self::for_label) takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard(it) => it.name(),
            Self::Cp850 => "cp850",
            Self::Ebcdic(page) => page.name,
        }
    }

    pub fn is_utf16(self) -> bool {
        matches!(self, Self::Standard(it) if it == UTF_16LE || it == UTF_16BE)
    }

    pub(crate) fn is_ebcdic(self) -> bool {
        matches!(self, Self::Ebcdic(_))
    }

    /// Whether ASCII's characters have their usual bytes.
    pub(crate) fn is_ascii_compatible(self) -> bool {
        !self.is_ebcdic() && !matches!(self, Self::Standard(it) if !it.is_ascii_compatible())
    }

    /// The bytes that may stand for a carriage return or a line feed.
    #[inline]
    pub(crate) fn line_breaks(self) -> [u8; 3] {
        if self.is_ebcdic() { [0x0d, 0x15, 0x25] } else { *b"\r\n\n" }
    }

    pub(crate) fn is_single_byte(self) -> bool {
        !matches!(self, Self::Standard(it) if !it.is_single_byte())
    }

    /// Whether the start of a file is UTF-8 although this is another encoding, and not by chance, as
    /// a few characters of GBK can be.
    pub(crate) fn would_garble_utf8(self, start: &[u8]) -> bool {
        // The start may end inside a character.
        let is_utf8 = || str::from_utf8(start).err().is_none_or(|it| it.error_len().is_none());
        if self == Self::UTF_8 || self.is_utf16() || !is_utf8() {
            return false;
        }
        let has_accent = start.windows(3).any(|it| match it {
            [0xc3, _, letter] | [letter, 0xc3, _] => {
                self.is_single_byte() || letter.is_ascii_lowercase()
            }
            _ => false,
        });
        let text = start.utf8_chunks().next().map_or("", |it| it.valid());
        let others: BTreeSet<_> = text.chars().filter(|it| !it.is_ascii()).collect();
        has_accent || others.len() >= 4 || others.iter().filter(|it| it.len_utf8() > 2).count() >= 2
    }

    /// How many bytes an ASCII character takes.
    pub(crate) fn ascii_width(self) -> usize {
        if self.is_utf16() { 2 } else { 1 }
    }

    /// Returns `None` if the bytes are not text in this encoding.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Standard(it) => it.decode_without_bom_handling_and_without_replacement(bytes),
            Self::Cp850 => Some(CP850.decode(bytes)),
            Self::Ebcdic(page) => Some(page.decode(bytes).into()),
        }
    }

    pub(crate) fn decode_lossy(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Standard(it) => it.decode_without_bom_handling(bytes).0,
            Self::Cp850 => CP850.decode(bytes),
            Self::Ebcdic(page) => page.decode(bytes).into(),
        }
    }

    /// Replaces the characters that the encoding does not hold. In place of UTF-16 it gives UTF-8.
    pub fn encode_lossy(self, text: &str) -> Cow<'_, [u8]> {
        match self {
            Self::Standard(it) => it.encode(text).0,
            Self::Cp850 => CP850.encode_lossy(text, b'?'),
            Self::Ebcdic(page) => page.encode_lossy(text).into(),
        }
    }
}
