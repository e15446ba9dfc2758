//! Runs requests to servers for blocking callers, and repeats them while a server is away.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read};
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rowcall_common::lock;
use rowcall_common::retry::{Backoff, Outage};
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The connections live here, so that they outlast any caller. Only the first request starts it.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    Builder::new_multi_thread().worker_threads(threads).thread_name("location").enable_all().build()
});

/// Whether the error says that a server could not be reached, and so may pass by itself.
pub fn is_away(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotConnected
}

pub(crate) fn away(cause: impl Display) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, cause.to_string())
}

pub(crate) fn changed() -> io::Error {
    io::Error::other("it was changed while it was being read")
}

/// Turns the error for a missing file into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// How long a caller waits for a server.
#[derive(Clone)]
pub(crate) struct Waiting {
    pub end: CancellationToken,
    pub limit: Duration,
    /// The location, as messages name it.
    label: Arc<str>,
    outage: Arc<Mutex<Outage>>,
}

struct Wakeup(mpsc::SyncSender<()>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

impl Waiting {
    pub fn new(label: &str, limit: Duration) -> Self {
        let outage = Arc::new(Mutex::new(Outage::of("reaching a location")));
        Self { end: CancellationToken::new(), limit, label: label.into(), outage }
    }

    /// Blocks until the work is done, or `end` is cancelled. Unlike the runtime's own `block_on`,
    /// it may be called inside itself, as it is when an upload reads from a download.
    pub fn run<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let _entered = RUNTIME.as_ref().map_err(|it| io::Error::other(it.to_string()))?.enter();
        let (sender, wakeups) = mpsc::sync_channel(1);
        let waker = Waker::from(Arc::new(Wakeup(sender)));
        let mut work = pin!(tokio::task::unconstrained(self.end.run_until_cancelled(work)));
        loop {
            match work.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(Some(result)) => return result,
                Poll::Ready(None) => return Err(ended()),
                Poll::Pending => drop(wakeups.recv()),
            }
        }
    }

    pub fn check_not_ended(&self) -> io::Result<()> {
        if self.end.is_cancelled() { Err(ended()) } else { Ok(()) }
    }

    /// Repeats a request while the server is away. It must be one that does no harm twice.
    pub async fn retry<T, F>(&self, mut request: impl FnMut() -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>>,
    {
        let (mut backoff, mut since) = (Backoff::up_to(LONGEST_PAUSE), None);
        loop {
            let error = match request().await {
                Err(error) if is_away(&error) => away(format!("{} is away: {error}", self.label)),
                result => {
                    lock(&self.outage).succeeded();
                    let named = |it: io::Error| format!("{}: {it}", self.label);
                    return result.map_err(|it| io::Error::new(it.kind(), named(it)));
                }
            };
            if since.get_or_insert_with(Instant::now).elapsed() >= self.limit {
                return Err(error);
            }
            self.check_not_ended()?;
            lock(&self.outage).failed(&error);
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    pub fn reader(&self, blocks: BoxStream<'static, io::Result<Bytes>>) -> Box<dyn Read + Send> {
        Box::new(Download { blocks, block: Bytes::new(), failure: None, waiting: self.clone() })
    }
}

fn ended() -> io::Error {
    io::Error::other("the task was ended")
}

struct Download {
    blocks: BoxStream<'static, io::Result<Bytes>>,
    block: Bytes,
    /// It is kept, since reading on would leave out the block that failed.
    failure: Option<io::Error>,
    waiting: Waiting,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty() && self.failure.is_none() {
            self.block = Bytes::new();
            match self.waiting.run(async { self.blocks.next().await.transpose() }) {
                Ok(Some(block)) if !block.is_empty() => self.block = block,
                Ok(_) => self.blocks = futures_util::stream::empty().boxed(),
                Err(error) => self.failure = Some(error),
            }
        }
        if let Some(error) = &self.failure {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        let count = buffer.len().min(self.block.len());
        self.block.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

/// Reads this many bytes, or all that are left.
pub(crate) fn next_block(from: &mut dyn Read, bytes: usize) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(bytes);
    from.take(bytes as u64).read_to_end(&mut block).map(|_| block)
}
