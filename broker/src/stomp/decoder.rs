//! Reading frames from bytes as they come.
//!
//! Senders control much of a frame, and the broker redelivers it after a broken connection. So
//! nothing is an error here: what is too long is cut, and what is no frame is skipped, such as the
//! rest of a text message after a NUL.

use super::frame::{Frame, FrameKind, unescape};

const LINE_BYTES: usize = 4096;

/// The headers that Rowcall reads. A message may have any number of others.
const HEADERS: [&str; 14] = [
    "ack",
    "call",
    "content-length",
    "format",
    "line",
    "message",
    "message-id",
    "news",
    "part",
    "parts",
    "relay",
    "site",
    "timestamp",
    "version",
];

enum State {
    Command,
    Headers(Frame),
    /// The number is how many bytes of its `content-length` are still to come.
    Body(Frame, usize),
    Junk,
}

pub(super) struct Decoder {
    state: State,
    line: Vec<u8>,
    body_limit: usize,
}

impl Decoder {
    pub fn new(body_limit: usize) -> Self {
        Self { state: State::Command, line: Vec::new(), body_limit }
    }

    /// The frames that these bytes complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let end = match &self.state {
                State::Command => memchr::memchr2(b'\n', 0, bytes),
                // A JMS property may hold NUL.
                State::Headers(_) => memchr::memchr(b'\n', bytes),
                State::Body(_, remaining) => bytes
                    .get(*remaining..)
                    .and_then(|rest| Some(remaining + memchr::memchr(0, rest)?)),
                State::Junk => memchr::memchr(0, bytes),
            };
            self.keep(&bytes[..end.unwrap_or(bytes.len())]);
            let Some(end) = end else { break };
            self.state = match (std::mem::replace(&mut self.state, State::Junk), bytes[end]) {
                (State::Body(frame, _), _) => {
                    frames.push(frame);
                    State::Command
                }
                (_, 0) => State::Command,
                (state, _) => state.after(self.line.strip_suffix(b"\r").unwrap_or(&self.line)),
            };
            self.line.clear();
            bytes = &bytes[end + 1..];
        }
        frames
    }

    /// Call this when the broker has nothing more to send. If a body still seems unfinished, its
    /// `content-length` was a JMS property of that name, and the body ended at its NUL.
    pub fn note_idle(&mut self) -> Option<Frame> {
        let State::Body(frame, 1..) = &self.state else { return None };
        let body = frame.body.trim_ascii_end().strip_suffix(b"\0")?.to_vec();
        let frame =
            Frame { kind: frame.kind, headers: frame.headers.clone(), size: body.len(), body };
        self.state = State::Command;
        Some(frame)
    }

    fn keep(&mut self, bytes: &[u8]) {
        let (kept, limit) = match &mut self.state {
            State::Command | State::Headers(_) => (&mut self.line, LINE_BYTES),
            State::Body(frame, remaining) => {
                frame.size += bytes.len();
                *remaining = remaining.saturating_sub(bytes.len());
                (&mut frame.body, self.body_limit)
            }
            State::Junk => return,
        };
        kept.extend_from_slice(&bytes[..bytes.len().min(limit - kept.len())]);
    }
}

impl State {
    fn after(self, line: &[u8]) -> Self {
        let begin =
            |kind| Self::Headers(Frame { kind, headers: Vec::new(), body: Vec::new(), size: 0 });
        match (self, line) {
            // A heart-beat.
            (Self::Command, b"") => Self::Command,
            (Self::Command, b"CONNECTED") => begin(FrameKind::Connected),
            (Self::Command, b"MESSAGE") => begin(FrameKind::Message),
            (Self::Command, b"RECEIPT") => begin(FrameKind::Receipt),
            (Self::Command, b"ERROR") => begin(FrameKind::Error),
            (Self::Headers(frame), b"") => {
                let length = frame.header("content-length").parse().unwrap_or(0);
                Self::Body(frame, length)
            }
            (Self::Headers(mut frame), line) => {
                let line = String::from_utf8_lossy(line);
                // Of a repeated header, the first counts.
                if let Some((name, value)) = line.split_once(':')
                    && let Some(name) = HEADERS.into_iter().find(|known| *known == name)
                    && frame.headers.iter().all(|(known, _)| *known != name)
                {
                    let is_escaped = frame.kind != FrameKind::Connected;
                    frame
                        .headers
                        .push((name, if is_escaped { unescape(value) } else { value.into() }));
                }
                Self::Headers(frame)
            }
            _ => Self::Junk,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::stomp::encode;

    const LIMIT: usize = 40;

    fn in_pieces(mut bytes: &[u8], random: &mut fastrand::Rng) -> Vec<Frame> {
        let (mut decoder, mut frames) = (Decoder::new(LIMIT), Vec::new());
        while let Some(piece) = bytes.split_off(..random.usize(1..30).min(bytes.len().max(1))) {
            frames.extend(decoder.feed(piece));
        }
        frames
    }

    /// Its bytes, and what they should be read as.
    fn any_message(random: &mut fastrand::Rng) -> (Vec<u8>, Frame) {
        let letters = ['a', ':', '\\', '\n', '\r', 'c', ' ', '年'];
        let id: String = (0..random.usize(..9)).filter_map(|_| random.choice(letters)).collect();
        let is_binary = random.bool();
        let body: Vec<_> =
            (0..random.usize(..60)).map(|_| random.u8(u8::from(!is_binary)..12)).collect();
        let mut headers = vec![("message-id", id)];
        headers.extend(is_binary.then(|| ("content-length", body.len().to_string())));
        let long = "x".repeat(if random.u8(..50) == 0 { 2 * LINE_BYTES } else { 1 });
        let mut written: Vec<_> = headers.iter().map(|(name, value)| (*name, &**value)).collect();
        written.extend([("other", &*long), ("message-id", "repeated")]);
        let bytes =
            [encode("MESSAGE", &written, &body), b"\r\n".repeat(random.usize(..3))].concat();
        let (size, body) = (body.len(), body.into_iter().take(LIMIT).collect());
        (bytes, Frame { kind: FrameKind::Message, headers, body, size })
    }

    fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
        let pieces: [&[u8]; 7] = [
            b"\0",
            b"\n\n",
            b"\\",
            b"\xff",
            b"\0ERROR\n",
            b"\ncontent-length:7\n",
            b"\ncontent-length:18446744073709551615\n",
        ];
        let at = random.usize(..=bytes.len());
        let cut = at..bytes.len().min(at + random.usize(..8));
        let byte = [random.u8(..)];
        let piece = if random.bool() { &byte } else { pieces[random.usize(..pieces.len())] };
        bytes.splice(cut, piece.iter().copied());
    }

    #[test]
    fn fuzzed_frames_read_alike_in_any_pieces_and_stay_within_the_limits() {
        let setting = |name| std::env::var(name).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        let end = Instant::now() + Duration::from_secs(setting("ROWCALL_FUZZ_SECONDS"));
        let first = setting("ROWCALL_SEED");
        for seed in (first..).take_while(|seed| *seed < first + 3000 || Instant::now() < end) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (bytes, frames): (Vec<_>, Vec<_>) =
                (0..3).map(|_| any_message(&mut random)).unzip();
            let mut bytes = bytes.concat();
            assert_eq!(in_pieces(&bytes, &mut random), frames, "seed {seed}");

            (0..random.usize(1..6)).for_each(|_| mutate(&mut bytes, &mut random));
            let frames = Decoder::new(LIMIT).feed(&bytes);
            assert_eq!(in_pieces(&bytes, &mut random), frames, "seed {seed}");
            assert!(frames.iter().all(|it| it.body.len() == it.size.min(LIMIT)), "seed {seed}");
        }
    }

    #[test]
    fn the_rest_of_a_text_that_holds_nul_is_passed_over() {
        let frames =
            Decoder::new(LIMIT).feed(b"MESSAGE\n\none\0rest\nof:it\n\n\0\nMESSAGE\n\ntwo\0");
        let bodies: Vec<_> = frames.iter().map(|frame| &frame.body[..]).collect();
        assert_eq!(bodies, [b"one", b"two"]);
    }
}
