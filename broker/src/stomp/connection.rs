//! A connection to the broker, with its login and heart-beats.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rowcall_common::{limits, text};
use rowcall_store::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::decoder::Decoder;
use super::{Frame, FrameKind, encode};
use crate::address::{Broker, Host};
use crate::broker_error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The broker drops a client that is late by one beat, so a shorter interval is too risky.
const SHORTEST_BEAT: Duration = Duration::from_secs(2);

const LINGER: Duration = Duration::from_millis(500);

/// Frames that wait to be sent or taken. Beyond them, the sender or the broker waits.
const QUEUED_FRAMES: usize = 2;

pub(crate) struct OpenError {
    pub error: Error,
    /// The broker refused the login, or its certificate is not trusted.
    pub is_refusal: bool,
}

impl From<OpenError> for Error {
    fn from(failure: OpenError) -> Self {
        failure.error
    }
}

#[derive(Clone)]
pub(crate) struct Sender(mpsc::Sender<Vec<u8>>);

impl Sender {
    /// Errors are not returned here. A broken connection fails at [`Connection::next`].
    pub async fn send(&self, command: &str, headers: &[(&str, &str)], body: &[u8]) {
        let _ = self.0.send(encode(command, headers, body)).await;
    }
}

pub(crate) struct Connection {
    pub sender: Sender,
    incoming: mpsc::Receiver<io::Result<Frame>>,
    name: String,
}

impl Connection {
    /// Tries the broker's hosts in turn, beginning after the last one that failed.
    pub async fn open(broker: &Broker) -> Result<Self, OpenError> {
        let mut causes = Vec::new();
        let mut is_refusal = false;
        // Give up on an unresponsive host well before a heartbeat times out.
        let host_timeout = if broker.hosts.len() > 1 { broker.lease / 4 } else { CONNECT_TIMEOUT };
        let first = broker.first_host.load(Relaxed);
        for index in first..first + broker.hosts.len() {
            let host = &broker.hosts[index % broker.hosts.len()];
            let attempt =
                timeout(host_timeout.min(CONNECT_TIMEOUT), Self::log_in(broker, host)).await;
            let error = match attempt.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            broker.first_host.fetch_max(index + 1, Relaxed);
            use io::ErrorKind::{InvalidData, PermissionDenied};
            is_refusal |= matches!(error.kind(), PermissionDenied | InvalidData);
            causes.push(format!("{}: {error}", broker.name_of(host)));
        }
        let error = broker_error(format!(
            "cannot connect to the broker {}; see that broker.url has the login and the STOMP port of a running broker",
            causes.join(", nor to ")
        ));
        Err(OpenError { error, is_refusal })
    }

    /// Logs in by a CONNECT frame, whose headers are not escaped, or else by a STOMP frame, whose
    /// headers are. A line break needs the second, and so do some backslashes on ActiveMQ Classic,
    /// which unescapes a CONNECT too.
    async fn log_in(broker: &Broker, host: &Host) -> io::Result<Self> {
        let login = broker.login();
        let login_holds = |needles: &[&str]| {
            let mut parts = login.iter().flat_map(|(user, password)| [user, password]);
            parts.any(|part| needles.iter().any(|needle| part.contains(needle)))
        };
        if broker.escapes_login.load(Relaxed) || login_holds(&["\n", "\r"]) {
            return Self::log_in_by("STOMP", broker, host).await;
        }
        match Self::log_in_by("CONNECT", broker, host).await {
            Err(refusal)
                if refusal.kind() == io::ErrorKind::PermissionDenied
                    && login_holds(&[r"\\", r"\c", r"\n", r"\r"]) =>
            {
                let connection = Self::log_in_by("STOMP", broker, host).await?;
                // Further refusals could make a directory service lock the account.
                broker.escapes_login.store(true, Relaxed);
                Ok(connection)
            }
            connection => connection,
        }
    }

    async fn log_in_by(command: &str, broker: &Broker, host: &Host) -> io::Result<Self> {
        let stream = TcpStream::connect((host.name.as_str(), host.port)).await?;
        stream.set_nodelay(true)?;
        let beat = (broker.lease / 2).max(SHORTEST_BEAT);
        let name = broker.name_of(host);
        let mut connection = match &broker.tls {
            Some(tls) => {
                let expected = host.name.clone().try_into().map_err(io::Error::other)?;
                Self::on(tls.connect(expected, stream).await?, beat, name)
            }
            None => Self::on(stream, beat, name),
        };
        let beats = format!("{0},{0}", beat.as_millis());
        let mut headers =
            vec![("accept-version", "1.2"), ("host", &host.name), ("heart-beat", &beats)];
        let login = broker.login();
        if let Some((user, password)) = &login {
            headers.extend([("login", user.as_str()), ("passcode", password)]);
        }
        connection.sender.send(command, &headers, &[]).await;
        let frame = connection.incoming.recv().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let refusal = match frame.kind {
            FrameKind::Connected if frame.header("version") == "1.2" => return Ok(connection),
            FrameKind::Error => frame.header("message").trim_end_matches('.'),
            _ => "it does not speak STOMP 1.2",
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, text::message(refusal).to_string()))
    }

    fn on(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        beat: Duration,
        name: String,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (sender, outgoing) = mpsc::channel(QUEUED_FRAMES);
        let (arrived, incoming) = mpsc::channel(QUEUED_FRAMES);
        let pings = sender.downgrade();
        tokio::spawn(async move {
            // After a failed write the reader goes on, to deliver the broker's error message.
            let reading = async {
                let Err(error) = read(reader, &arrived, pings, beat).await;
                let _ = arrived.send(Err(error)).await;
            };
            let both = async { tokio::join!(reading, write(writer, outgoing, beat / 4)) };
            // What was sent last, such as an acknowledgement, still gets a moment.
            let dropped = async {
                arrived.closed().await;
                tokio::time::sleep(LINGER).await;
            };
            tokio::select! { _ = both => {}, () = dropped => {} }
        });
        Self { sender: Sender(sender), incoming, name }
    }

    /// Every connection has one subscription at most.
    pub async fn subscribe(&self, destination: &str, options: &[(&str, &str)]) {
        let headers = [&[("id", "0"), ("destination", destination)], options].concat();
        self.sender.send("SUBSCRIBE", &headers, &[]).await;
    }

    /// The next message or receipt. It is safe to cancel. After an error, the connection is of no use.
    pub async fn next(&mut self) -> Result<Frame> {
        let name = &self.name;
        match self.incoming.recv().await.unwrap_or(Err(io::ErrorKind::NotConnected.into())) {
            Ok(frame) if frame.kind == FrameKind::Error => Err(broker_error(format!(
                "the broker {name} refuses: {}",
                text::message(frame.header("message"))
            ))),
            Ok(frame) => Ok(frame),
            Err(error) => {
                Err(broker_error(format!("the connection to the broker {name} is broken: {error}")))
            }
        }
    }
}

async fn read(
    mut reader: impl AsyncRead + Unpin,
    arrived: &mpsc::Sender<io::Result<Frame>>,
    pings: mpsc::WeakSender<Vec<u8>>,
    beat: Duration,
) -> io::Result<Infallible> {
    let mut decoder = Decoder::new(limits::BROKER_MESSAGE_BYTES);
    let mut bytes = Vec::with_capacity(64 << 10);
    loop {
        let asked = Instant::now();
        if timeout(beat * 3, reader.read_buf(&mut bytes)).await?? == 0 {
            return Err(io::Error::other("the other end has closed it"));
        }
        let is_beat = bytes == b"\n" && asked.elapsed() > beat / 4;
        // By default ActiveMQ holds a packet back until the previous one is acknowledged (Nagle),
        // and this host delays acknowledgements by 40 ms unless it has something to send.
        if let Some(sender) = pings.upgrade().filter(|_| !is_beat) {
            let _ = sender.try_send(b"\n".into());
        }
        let overdue = if is_beat { decoder.note_idle() } else { None };
        for frame in overdue.into_iter().chain(decoder.feed(&bytes)) {
            let _ = arrived.send(Ok(frame)).await;
        }
        bytes.clear();
    }
}

async fn write(
    mut writer: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::Receiver<Vec<u8>>,
    beat: Duration,
) -> io::Result<()> {
    while let Some(bytes) =
        timeout(beat, outgoing.recv()).await.unwrap_or_else(|_| Some(b"\n".into()))
    {
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}
