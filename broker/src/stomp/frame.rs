//! Frames, and how they are written.

use rowcall_common::text;

/// The frames that a broker sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FrameKind {
    Connected,
    Message,
    Receipt,
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    pub kind: FrameKind,
    pub headers: Vec<(&'static str, String)>,
    /// The body, cut short if it is over the limit.
    pub body: Vec<u8>,
    /// The size of the whole body.
    pub size: usize,
}

impl Frame {
    /// Returns the empty text if the frame has no such header.
    pub fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(known, _)| *known == name).map_or("", |(_, value)| value)
    }
}

const ESCAPES: [(char, char); 4] = [('\\', '\\'), (':', 'c'), ('\n', 'n'), ('\r', 'r')];

/// STOMP 1.2 escapes the headers of every frame but CONNECT and CONNECTED, so those of a CONNECT
/// must hold no line break.
///
/// A body that may hold NUL needs the header `content-length`. One without it arrives as text.
pub(crate) fn encode(command: &str, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let mut head = format!("{command}\n");
    for (name, value) in headers {
        head.extend([name, ":"]);
        for c in text::clean(value).chars() {
            match ESCAPES.iter().find(|(plain, _)| *plain == c && command != "CONNECT") {
                Some((_, letter)) => head.extend(['\\', *letter]),
                None => head.push(c),
            }
        }
        head.push('\n');
    }
    [head.as_bytes(), b"\n", body, b"\0"].concat()
}

pub(super) fn unescape(written: &str) -> String {
    let (mut value, mut chars) = (String::new(), written.chars());
    while let Some(c) = chars.next() {
        let letter = if c == '\\' { chars.next() } else { None };
        let escape = ESCAPES.iter().find(|(_, known)| Some(*known) == letter);
        value.push(escape.map_or(letter.unwrap_or(c), |(plain, _)| *plain));
    }
    value
}
