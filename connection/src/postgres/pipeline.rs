//! Sends messages on the driver's connection without waiting for the answers to earlier ones.
//!
//! sqlx waits for each answer, and twice for a COPY. So the driver connects through a tunnel, and
//! the messages of a [`Request`] join its own on the way to the server. The server answers in
//! order, which tells the tunnel whose answer it reads. Errors and notices still go to the driver,
//! so that they are reported as all others are.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use rowcall_common::lock;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, Row};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::io::{BufReader, WriteHalf};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::Host;
use crate::tls::Stream;
use crate::tunnel::BUFFER_BYTES;

/// Messages that the server answers as one: a query with the data of its COPYs, or one statement
/// with parameters.
pub struct Request(Vec<u8>);

impl Request {
    /// Any number of statements.
    pub fn query(sql: &str) -> Self {
        let mut request = Self(Vec::new());
        request.push(b'Q', &[sql.as_bytes(), b"\0"]);
        request
    }

    /// Adds all data for the query's next COPY. The server ignores it if the query has failed.
    pub fn push_copy(&mut self, data: &[u8]) {
        data.chunks(1 << 24).for_each(|part| self.push(b'd', &[part]));
        self.push(b'c', &[]);
    }

    /// One statement, and for each parameter the oid of its type and its value in binary.
    pub fn statement(sql: &str, parameters: &[(u32, Vec<u8>)]) -> Self {
        let (mut request, count) = (Self(Vec::new()), (parameters.len() as u16).to_be_bytes());
        let types: Vec<_> = parameters.iter().flat_map(|(oid, _)| oid.to_be_bytes()).collect();
        request.push(b'P', &[b"\0", sql.as_bytes(), b"\0", &count, &types]);
        // Neither the portal nor the statement has a name, and one format holds for all values.
        let mut bind = [&[0, 0, 0, 1, 0, 1][..], &count].concat();
        for (_, value) in parameters {
            bind.extend((value.len() as u32).to_be_bytes());
            bind.extend(value);
        }
        request.push(b'B', &[&bind, &[0, 0]]);
        request.push(b'E', &[&[0; 5]]);
        request.push(b'S', &[]);
        request
    }

    fn push(&mut self, kind: u8, parts: &[&[u8]]) {
        let length = 4 + parts.iter().map(|part| part.len()).sum::<usize>();
        self.0.push(kind);
        self.0.extend((length as u32).to_be_bytes());
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }
}

/// A request that has been sent, and whose answer has not been read.
pub struct Pending(oneshot::Receiver<Answer>);

#[derive(Default)]
struct Answer {
    /// The sum of the statements' counts of rows.
    rows: u64,
    /// The message that tells of an error.
    error: Option<Vec<u8>>,
}

struct Shared {
    to_server: tokio::sync::Mutex<WriteHalf<Box<dyn Stream>>>,
    /// Messages that the driver gets before its next answer.
    for_driver: Mutex<Vec<u8>>,
    /// The id of the server's process, as the other end has named it at the login.
    process_id: OnceLock<i32>,
}

/// The way past the driver. Each method must be given the connection that it was made with.
pub struct Pipeline {
    shared: Arc<Shared>,
    requests: mpsc::UnboundedSender<oneshot::Sender<Answer>>,
    tunnel: AbortHandle,
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.tunnel.abort();
    }
}

impl Pipeline {
    /// Sends the request. The driver may be used before the answer is read.
    pub async fn send(&self, driver: &mut PgConnection, request: Request) -> sqlx::Result<Pending> {
        // After an error, the end of the driver's last answer may still be on its way.
        driver.flush().await?;
        let (answer, pending) = oneshot::channel();
        self.requests.send(answer).map_err(|_| closed())?;
        let mut to_server = self.shared.to_server.lock().await;
        to_server.write_all(&request.0).await?;
        to_server.flush().await?;
        Ok(Pending(pending))
    }

    /// Waits for the answer, and returns the sum of its statements' counts of rows.
    pub async fn answer(&self, driver: &mut PgConnection, pending: Pending) -> sqlx::Result<u64> {
        let Answer { rows, error } = pending.0.await.map_err(|_| closed())?;
        if let Some(error) = &error {
            lock(&self.shared.for_driver).extend(error);
        }
        if !lock(&self.shared.for_driver).is_empty() {
            driver.ping().await?;
        }
        if error.is_some() { Err(closed().into()) } else { Ok(rows) }
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the server has closed the connection")
}

impl Host {
    /// Fails if the other end is a pooler, even one that the URL does not declare. It could give
    /// the server to another client between two requests.
    pub(super) async fn open_with_pipeline(&self) -> sqlx::Result<(PgConnection, Pipeline)> {
        let (server, socket, options) = self.open_tunnel().await?;
        let pipeline = async { Ok(start_tunnel(socket.accept().await?, server)) };
        let (mut driver, pipeline) = tokio::try_join!(options.connect(), pipeline)?;
        // A pooler names a process of its own invention.
        let row = driver.fetch_one(sqlx::raw_sql("SELECT pg_backend_pid()")).await?;
        if pipeline.shared.process_id.get() != Some(&row.try_get(0)?) {
            return Err(io::Error::other("a pooler takes no pipeline").into());
        }
        Ok((driver, pipeline))
    }
}

fn start_tunnel(mut driver: UnixStream, server: Box<dyn Stream>) -> Pipeline {
    let (from_server, to_server) = tokio::io::split(server);
    let shared = Arc::new(Shared {
        to_server: to_server.into(),
        for_driver: Mutex::default(),
        process_id: OnceLock::new(),
    });
    let ((requests, unanswered), own) = (mpsc::unbounded_channel(), shared.clone());
    let tunnel = tokio::spawn(async move {
        let (from_driver, to_driver) = driver.split();
        tokio::select! {
            biased;
            _ = route_answers(from_server, to_driver, unanswered, &own) => {}
            _ = pass_requests(from_driver, &own) => {}
        }
    });
    Pipeline { shared, requests, tunnel: tunnel.abort_handle() }
}

async fn pass_requests(driver: impl AsyncRead + Unpin, shared: &Shared) -> io::Result<()> {
    let mut driver = BufReader::with_capacity(BUFFER_BYTES, driver);
    while let bytes @ [_, ..] = driver.fill_buf().await? {
        let (count, mut to_server) = (bytes.len(), shared.to_server.lock().await);
        to_server.write_all(bytes).await?;
        to_server.flush().await?;
        driver.consume(count);
    }
    Ok(())
}

/// Reads the server's messages until it closes. They are the driver's unless a request is unanswered.
async fn route_answers(
    server: impl AsyncRead + Unpin,
    mut driver: impl AsyncWrite + Unpin,
    mut unanswered: mpsc::UnboundedReceiver<oneshot::Sender<Answer>>,
    shared: &Shared,
) -> io::Result<()> {
    let mut server = BufReader::with_capacity(BUFFER_BYTES, server);
    let (mut message, mut passed) = (Vec::new(), Vec::new());
    let (mut request, mut answer) = (None, Answer::default());
    loop {
        let (kind, length) = (server.read_u8().await?, server.read_u32().await?);
        message.clear();
        message.shrink_to(BUFFER_BYTES);
        message.push(kind);
        message.extend(length.to_be_bytes());
        message.resize(1 + length.max(4) as usize, 0);
        server.read_exact(&mut message[5..]).await?;
        if let (b'K', Some(id)) = (kind, message[5..].first_chunk()) {
            shared.process_id.get_or_init(|| i32::from_be_bytes(*id));
        }
        request = request.or_else(|| unanswered.try_recv().ok());
        match kind {
            _ if request.is_none() => {
                passed.append(&mut lock(&shared.for_driver));
                passed.extend(&message);
            }
            b'C' => answer.rows += count_of(&message[5..]).unwrap_or(0),
            b'E' => answer.error = Some(message.clone()),
            // A notice, or a setting's new value.
            b'N' | b'S' => lock(&shared.for_driver).extend(&message),
            b'Z' if let Some(request) = request.take() => {
                let _ = request.send(std::mem::take(&mut answer));
            }
            _ => {}
        }
        if !passed.is_empty() && (server.buffer().is_empty() || passed.len() >= BUFFER_BYTES) {
            driver.write_all(&std::mem::take(&mut passed)).await?;
        }
    }
}

/// The number in a tag such as `COPY 125` or `INSERT 0 1000`.
fn count_of(tag: &[u8]) -> Option<u64> {
    str::from_utf8(tag.strip_suffix(b"\0")?).ok()?.rsplit(' ').next()?.parse().ok()
}
