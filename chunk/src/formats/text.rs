//! What the text formats share: encodings and line ends.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;
use rowcall_common::text::quoted;
use rowcall_record::{Fault, Result, fail, refuse};
use serde::Deserialize;

use crate::files::Encoding;

/// Declares the config of a text format's reader, with the keys that all of them have.
macro_rules! text_reader_config {
    ($name:ident { $($keys:tt)* }) => {
        $crate::config::reader_config!($name {
            path: String,
            encoding: Option<String>,
            skip_lines: Option<u64>,
            skip_last: Option<u64>,
            $($keys)*
        });

        impl $name {
            fn options(&self) -> $crate::Result<$crate::files::ReadOptions> {
                Ok($crate::files::ReadOptions {
                    encoding: $crate::formats::text::encoding(self.encoding.as_deref())?,
                    notation: self.notation()?,
                    skip_lines: self.skip_lines.unwrap_or(0),
                    skip_last: self.skip_last,
                })
            }
        }
    };
}

pub(super) use text_reader_config;

pub(super) fn encoding(label: Option<&str>) -> Result<Encoding> {
    let label = label.unwrap_or("utf-8");
    Encoding::for_label(label).ok_or_else(|| {
        let some = "utf-8, utf-16le, gbk, gb18030, big5, shift_jis, euc-kr, cp850 or windows-1252, \
                    or for EBCDIC cp037, cp273, cp500, cp1047 or cp1140";
        Fault::fatal(format!("{} is no known encoding, such as {some}", quoted(label)))
    })
}

/// The encoding of an output.
#[derive(Clone, Copy)]
pub(super) struct Charset {
    pub encoding: Encoding,
    /// Whether the file starts with a byte order mark.
    pub bom: bool,
    /// The highest character to allow, since `encoding_rs` treats ASCII and Latin-1 as windows-1252.
    highest: char,
}

impl Charset {
    pub fn new(label: Option<&str>) -> Result<Self> {
        let encoding = encoding(label)?;
        if !encoding.is_ascii_compatible() {
            fail!("{} can be read, but not written", encoding.name());
        }
        let label = label.unwrap_or_default().to_ascii_lowercase();
        let highest = match encoding == Encoding::Standard(WINDOWS_1252) && !label.contains("1252")
        {
            true if label.contains("ascii") || label.starts_with("ansi") => '\x7f',
            true => '\u{ff}',
            false => char::MAX,
        };
        Ok(Self { encoding, bom: Encoding::has_bom(&label), highest })
    }

    /// Refuses text that would not read back. Shift_JIS, for one, would write `\` for `¥`.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>> {
        if self.encoding == Encoding::UTF_8 || text.is_ascii() {
            return Ok(text.as_bytes().into());
        }
        let bytes = self.encoding.encode_lossy(text);
        let reads_back = self.encoding.decode_lossy(&bytes) == text;
        if !reads_back || text.chars().any(|it| it > self.highest) {
            refuse!("it has a character that the writer's encoding does not hold");
        }
        Ok(bytes)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum LineEnd {
    #[default]
    #[serde(alias = "\n")]
    Lf,
    #[serde(alias = "\r\n")]
    Crlf,
}

impl LineEnd {
    pub fn bytes(self) -> &'static [u8] {
        if let Self::Lf = self { b"\n" } else { b"\r\n" }
    }
}
