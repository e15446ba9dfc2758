//! Sends a call or an answer in parts, since brokers limit the size of a message.

use rowcall_common::Timestamp;
use rowcall_store::StoreAnswer;
use serde::{Deserialize, Serialize};

use crate::stomp::{Frame, Sender};

/// Both ends must write calls and answers alike. Raise it with any change to what they hold.
pub(crate) const FORMAT: &str = "1";

const PART_BYTES: usize = 256 << 10;

/// Addresses all channels, to say that a relay has started and has seen no earlier call.
pub(crate) const ALL_CHANNELS: &str = "lines";

/// Addresses all task servers, to say that tasks are ready.
pub(crate) const WAITERS: &str = "waiters";

#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    /// The database's time.
    pub now: Timestamp,
    pub answer: Result<StoreAnswer, String>,
}

#[derive(Clone, Default)]
pub(crate) struct Multipart {
    /// The id of the task server's channel, which is the header `line`.
    pub channel: String,
    /// The call's number within its channel.
    pub call: String,
    /// In an answer, the id of the database. In a call, the only one that may answer, if known.
    pub site: String,
    pub bytes: Vec<u8>,
}

impl Multipart {
    pub fn without_body(frame: &Frame) -> Self {
        let [channel, call, site] =
            ["line", "call", "site"].map(|name| frame.header(name).to_owned());
        Self { channel, call, site, bytes: Vec::new() }
    }

    pub async fn send(&self, sender: &Sender, destination: &str) {
        let parts = self.bytes.len().div_ceil(PART_BYTES).to_string();
        for (part, bytes) in self.bytes.chunks(PART_BYTES).enumerate() {
            let headers = [
                ("destination", destination),
                ("format", FORMAT),
                ("line", &self.channel),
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

/// Reassembles the messages of one channel. A message that lacks a part is dropped.
#[derive(Default)]
pub(crate) struct Reassembler {
    message: Multipart,
    parts: usize,
}

impl Reassembler {
    pub fn add(&mut self, frame: Frame) -> Option<Multipart> {
        let number = |name| frame.header(name).parse::<usize>().ok();
        let (part, parts, call) = (number("part")?, number("parts")?, frame.header("call"));
        if part == 0 {
            *self = Self { message: Multipart::without_body(&frame), parts: 1 };
            self.message.bytes = frame.body;
        } else if part == self.parts && call == self.message.call {
            self.message.bytes.extend(frame.body);
            self.parts += 1;
        } else {
            *self = Self::default();
            return None;
        }
        (self.parts == parts).then(|| std::mem::take(self).message)
    }
}
