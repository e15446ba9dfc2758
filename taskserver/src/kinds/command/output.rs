//! The one pipe that a command's stdout and stderr share.

use std::convert::Infallible;
use std::io::{self, PipeWriter};

use encoding_rs::{Decoder, UTF_8};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::attempt::Attempt;
use crate::mask::MaskedStream;

const READ_BYTES: usize = 16 * 1024;

/// The most that a pipe holds. More than this after the command's end comes from a child of it.
const PIPE_BYTES: usize = 1 << 20;

pub(super) struct OutputPipe {
    /// `None` once every writer has closed it.
    pipe: Option<Receiver>,
    decoder: Decoder,
    masked: MaskedStream,
}

impl OutputPipe {
    pub fn open() -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let pipe = Some(Receiver::from_owned_fd(reader.into())?);
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Ok((Self { pipe, decoder, masked: MaskedStream::default() }, writer))
    }

    /// Copies into the attempt's log until the future is dropped. Dropping it loses no output.
    pub async fn copy_to(&mut self, attempt: &Attempt) -> Infallible {
        let mut bytes = Vec::with_capacity(READ_BYTES);
        while let Some(pipe) = &mut self.pipe {
            bytes.clear();
            match pipe.read_buf(&mut bytes).await {
                Ok(1..) => self.print(&bytes, false, attempt),
                _ => self.pipe = None,
            }
        }
        std::future::pending().await
    }

    /// Takes what is left in the pipe, without waiting for a child that still holds it.
    pub fn finish(mut self, attempt: &Attempt) {
        if let Some(mut pipe) = self.pipe.take() {
            let mut bytes = [0; READ_BYTES];
            let mut left = PIPE_BYTES;
            let is_closed = loop {
                // This bypasses tokio, which may not have noticed the last bytes yet.
                match nix::unistd::read(&pipe, &mut bytes) {
                    Ok(0) => break true,
                    Ok(count) if count <= left => {
                        left -= count;
                        self.print(&bytes[..count], false, attempt);
                    }
                    _ => break false,
                }
            };
            if !is_closed {
                // Closing the pipe would kill that child by SIGPIPE at its next write.
                tokio::spawn(
                    async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await },
                );
            }
        }
        self.print(&[], true, attempt);
    }

    fn print(&mut self, bytes: &[u8], is_last: bool, attempt: &Attempt) {
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut text, is_last);
        let text = self.masked.push(&attempt.membership.mask.current(), &text, is_last);
        attempt.append_to_log(&text);
    }
}
