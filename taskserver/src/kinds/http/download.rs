//! `save`: writes a reply's body to a file, which appears only if all of it has arrived.

use std::io::{self, Read};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;
use rowcall_config::Seconds;
use rowcall_location::LocatedFile;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

/// For sizing the parts of an upload to S3, if the reply does not state its length.
const GUESSED_BYTES: u64 = 1 << 20;

const BLOCKS_AHEAD: usize = 16;

pub(super) async fn save(
    reply: Response,
    file: LocatedFile,
    silence: Duration,
    end: &CancellationToken,
) -> Result<(), String> {
    let length = reply.content_length().unwrap_or(GUESSED_BYTES);
    let encoding =
        reply.headers().get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
    let is_gzip = match encoding.as_deref().map(<[u8]>::trim_ascii) {
        None | Some(b"" | b"identity") => false,
        // Some servers say this of every file that is gzipped itself.
        Some(b"gzip" | b"x-gzip") => !file.name.to_lowercase().ends_with("gz"),
        Some(other) => {
            let other = other.escape_ascii();
            return Err(format!(
                "the reply has the Content-Encoding {other}, which was not asked for"
            ));
        }
    };
    let (sender, blocks) = std::sync::mpsc::sync_channel(BLOCKS_AHEAD);
    let (runtime, end) = (Handle::current(), end.clone());
    // The upload runs on a runtime of its own, so another thread waits for the reply.
    tokio::task::spawn_blocking(move || {
        let mut reply = reply;
        loop {
            let block = runtime.block_on(next_block(&mut reply, silence, &end));
            let is_last = !matches!(block, Ok(Some(_)));
            if sender.send(block).is_err() || is_last {
                break;
            }
        }
    });
    let stored = tokio::task::spawn_blocking(move || {
        let body = Body { blocks, block: io::Cursor::default(), has_ended: false };
        let mut body: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
        file.store(&mut body, length)
            .map_err(|error| format!("{} is not saved: {error}", file.name))
    });
    stored.await.map_err(|error| error.to_string())?
}

type Block = io::Result<Option<Vec<u8>>>;

async fn next_block(reply: &mut Response, silence: Duration, end: &CancellationToken) -> Block {
    match end.run_until_cancelled(tokio::time::timeout(silence, reply.chunk())).await {
        Some(Ok(block)) => {
            Ok(block.map_err(|it| io::Error::other(super::describe(it)))?.map(Vec::from))
        }
        Some(Err(_)) => {
            Err(io::Error::other(format!("the reply has stalled for {}", Seconds(silence))))
        }
        None => Err(io::Error::other("the task was ended")),
    }
}

struct Body {
    blocks: std::sync::mpsc::Receiver<Block>,
    block: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.block.read(buffer)?;
            if count > 0 || buffer.is_empty() || self.has_ended {
                return Ok(count);
            }
            match self.blocks.recv().map_err(io::Error::other)?? {
                Some(block) => self.block = io::Cursor::new(block),
                None => self.has_ended = true,
            }
        }
    }
}
