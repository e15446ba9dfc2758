//! A call or an answer as messages. A large one goes in parts, since brokers limit a message's size.

use rowcall_common::Timestamp;
use rowcall_store::Answer;
use serde::{Deserialize, Serialize};

use crate::stomp::{Frame, Sender};

/// Both ends must write calls and answers alike. Raise it with any change to what they hold.
pub(crate) const FORMAT: &str = "1";

const PART_BYTES: usize = 256 << 10;

/// Stands for a line in news for all: a relay has begun, and has heard no earlier call.
pub(crate) const ALL_LINES: &str = "lines";

/// Likewise, in the news that tasks are ready.
pub(crate) const WAITERS: &str = "waiters";

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The database's time.
    pub now: Timestamp,
    pub answer: Result<Answer, String>,
}

#[derive(Clone, Default)]
pub(crate) struct Parcel {
    /// The id of the task server's line.
    pub line: String,
    /// Counts the line's calls.
    pub call: String,
    /// The database that answers or, once a task server has joined one, that alone may.
    pub site: String,
    pub bytes: Vec<u8>,
}

impl Parcel {
    /// The parcel that the frame is of, without its bytes.
    pub fn heading(frame: &Frame) -> Self {
        let [line, call, site] = ["line", "call", "site"].map(|name| frame.header(name).to_owned());
        Self { line, call, site, bytes: Vec::new() }
    }

    pub async fn send(&self, sender: &Sender, destination: &str) {
        let parts = self.bytes.len().div_ceil(PART_BYTES).to_string();
        for (part, bytes) in self.bytes.chunks(PART_BYTES).enumerate() {
            let headers = [
                ("destination", destination),
                ("format", FORMAT),
                ("line", &self.line),
                ("call", &self.call),
                ("site", &self.site),
                ("part", &part.to_string()),
                ("parts", &parts),
                ("content-length", &bytes.len().to_string()),
            ];
            sender.send("SEND", &headers, bytes).await;
        }
    }
}

/// Puts together the parcels of one line. One that lacks a part is dropped.
#[derive(Default)]
pub(crate) struct Assembly {
    parcel: Parcel,
    parts: usize,
}

impl Assembly {
    pub fn add(&mut self, frame: Frame) -> Option<Parcel> {
        let number = |name| frame.header(name).parse::<usize>().ok();
        let (part, parts, call) = (number("part")?, number("parts")?, frame.header("call"));
        if part == 0 {
            *self = Self { parcel: Parcel::heading(&frame), parts: 1 };
            self.parcel.bytes = frame.body;
        } else if part == self.parts && call == self.parcel.call {
            self.parcel.bytes.extend(frame.body);
            self.parts += 1;
        } else {
            *self = Self::default();
            return None;
        }
        (self.parts == parts).then(|| std::mem::take(self).parcel)
    }
}
