//! Downloads and uploads. Each has many requests under way on one handle, in the order of the
//! file. After a cut it opens the file again, and repeats the requests that had no answer.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use russh_sftp::protocol::{FileAttributes, OpenFlags};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::{Sftp, version_of};
use crate::FileVersion;
use crate::waiting::{Waiting, changed, next_block};

/// How many bytes one transfer has under way.
const BYTES_AHEAD: u64 = 8 << 20;

/// A handle on the server, which is closed with this value.
struct OpenFile {
    connection: Arc<Connection>,
    handle: String,
    /// `None` once it is closed.
    runtime: std::sync::Mutex<Option<Handle>>,
}

impl OpenFile {
    async fn close(&self) -> io::Result<()> {
        rowcall_common::lock(&self.runtime).take();
        self.connection.check(self.connection.sftp.close(&self.handle).await).map(drop)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(runtime) = rowcall_common::lock(&self.runtime).take() {
            let (connection, handle) = (self.connection.clone(), self.handle.clone());
            runtime.spawn(async move { connection.sftp.close(handle).await });
        }
    }
}

enum Purpose {
    Reading(FileVersion),
    /// With the number of bytes that the server is known to have taken.
    Writing(AtomicU64),
}

struct Transfer {
    server: Arc<Sftp>,
    path: String,
    purpose: Purpose,
    waiting: Waiting,
    file: Mutex<Option<Arc<OpenFile>>>,
}

impl Transfer {
    /// The open file. If it is opened again, it must be as it was left.
    async fn file(&self) -> io::Result<Arc<OpenFile>> {
        let mut slot = self.file.lock().await;
        if let Some(file) = slot.as_ref().filter(|it| it.connection.is_alive()) {
            return Ok(file.clone());
        }
        let connection = self.server.connection().await?;
        let flags = match &self.purpose {
            Purpose::Reading(_) => OpenFlags::READ,
            Purpose::Writing(taken) if slot.is_none() && taken.load(Relaxed) == 0 => {
                connection.make_folders(&self.path).await?;
                OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::TRUNCATE
            }
            Purpose::Writing(_) => OpenFlags::WRITE,
        };
        let opened = connection.sftp.open(&self.path, flags, FileAttributes::empty()).await;
        let (handle, runtime) = (connection.check(opened)?.handle, Some(Handle::current()).into());
        let file = Arc::new(OpenFile { connection, handle, runtime });
        if !flags.contains(OpenFlags::CREATE) {
            self.check(&file).await?;
        }
        Ok(slot.insert(file).clone())
    }

    async fn check(&self, file: &OpenFile) -> io::Result<()> {
        let OpenFile { connection, handle, .. } = file;
        let now = version_of(&connection.check(connection.sftp.fstat(handle).await)?.attrs)?;
        match &self.purpose {
            Purpose::Reading(version) if now != *version => Err(changed()),
            Purpose::Writing(taken) if now.length < taken.load(Relaxed) => {
                Err(io::Error::other("the server has lost a part of what it had taken"))
            }
            _ => Ok(()),
        }
    }

    async fn block_bytes(&self) -> io::Result<u64> {
        Ok(self.waiting.retry(|| self.file()).await?.connection.block_bytes)
    }

    async fn read(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        let (file, mut block) = (self.file().await?, Vec::new());
        let OpenFile { connection, handle, .. } = &*file;
        // A server may send less than it was asked for.
        while let left @ 1.. = length - block.len() as u64 {
            let answer = connection.sftp.read(handle, offset + length - left, left as u32).await;
            match connection.check(answer).map(|it| it.data) {
                Ok(data) if !(1..=left).contains(&(data.len() as u64)) => return Err(changed()),
                Ok(data) if block.is_empty() => block = data,
                Ok(data) => block.extend(data),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(changed()),
                Err(error) => return Err(error),
            }
        }
        Ok(block.into())
    }

    async fn write(&self, offset: u64, block: &[u8]) -> io::Result<()> {
        let file = self.file().await?;
        let answer = file.connection.sftp.write(&file.handle, offset, block.to_vec()).await;
        file.connection.check(answer).map(drop)
    }

    async fn finish(&self) -> io::Result<()> {
        let file = self.file().await?;
        match self.purpose {
            Purpose::Reading(_) => self.check(&file).await?,
            Purpose::Writing(_) if file.connection.has_fsync => {
                file.connection.check(file.connection.sftp.fsync(&file.handle).await)?;
            }
            Purpose::Writing(_) => {}
        }
        file.close().await
    }
}

impl Sftp {
    fn transfer(self: &Arc<Self>, path: String, purpose: Purpose, waiting: &Waiting) -> Transfer {
        let (server, waiting) = (self.clone(), waiting.clone());
        Transfer { server, path, purpose, waiting, file: Mutex::default() }
    }

    pub fn download(
        self: &Arc<Self>,
        path: String,
        version: FileVersion,
        offset: u64,
        waiting: &Waiting,
    ) -> io::Result<Box<dyn Read + Send>> {
        let transfer = Arc::new(self.transfer(path, Purpose::Reading(version), waiting));
        let (step, last) = (waiting.run(transfer.block_bytes())?, transfer.clone());
        let blocks = stream::iter((offset..version.length).step_by(step as usize)).map(move |at| {
            let (it, length) = (transfer.clone(), step.min(version.length - at));
            async move { it.waiting.retry(|| it.read(at, length)).await }
        });
        let end = async move { last.waiting.retry(|| last.finish()).await.map(|()| Bytes::new()) };
        let blocks = blocks.buffered((BYTES_AHEAD / step) as usize).chain(stream::once(end));
        Ok(waiting.reader(blocks.boxed()))
    }

    /// Writes durably from this offset on. At 0 it makes the file anew.
    pub async fn upload(
        self: &Arc<Self>,
        path: String,
        mut offset: u64,
        from: &mut dyn Read,
        waiting: &Waiting,
    ) -> io::Result<()> {
        let transfer = &self.transfer(path, Purpose::Writing(offset.into()), waiting);
        let step = transfer.block_bytes().await?;
        let blocks = std::iter::from_fn(|| match next_block(from, step as usize) {
            Ok(block) if block.is_empty() => None,
            block => Some(block),
        });
        let writes = stream::iter(blocks).map_ok(|block| {
            let start = offset;
            offset += block.len() as u64;
            async move {
                waiting.retry(|| transfer.write(start, &block)).await?;
                Ok(start + block.len() as u64)
            }
        });
        let mut ends = std::pin::pin!(writes.try_buffered((BYTES_AHEAD / step) as usize));
        while let (Some(end), Purpose::Writing(taken)) = (ends.try_next().await?, &transfer.purpose)
        {
            taken.store(end, Relaxed);
        }
        waiting.retry(|| transfer.finish()).await
    }
}
