//! Carries one of the driver's connections over TLS that Rowcall has set up itself.
//!
//! sqlx adds a given CA to the system's roots, under every choice of its features, and it accepts
//! neither a TLS configuration nor an open stream. Checking the certificate on a connection of our
//! own first would prove nothing about the driver's. So where a CA is given, the driver connects
//! without TLS to a Unix socket of this process, and a task passes the bytes on.

use std::io;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::io::BufReader;
use tokio::net::{TcpStream, UnixListener, UnixStream};

use crate::tls::Stream;

pub const BUFFER_BYTES: usize = 64 << 10;

/// The socket that the driver connects to, once.
pub struct LocalSocket {
    listener: UnixListener,
    pub folder: PathBuf,
    on_disk: Option<TempDir>,
}

impl LocalSocket {
    /// Listens at `name` in a new folder. On Linux the path is abstract, so it needs no file system
    /// that can be written to.
    pub fn new(name: &str) -> io::Result<Self> {
        let on_disk = (!cfg!(target_os = "linux")).then(TempDir::new).transpose()?;
        let folder = match &on_disk {
            Some(folder) => folder.path().to_owned(),
            None => format!("\0rowcall-{}", uuid::Uuid::new_v4()).into(),
        };
        Ok(Self { listener: UnixListener::bind(folder.join(name))?, folder, on_disk })
    }

    /// Accepts only this process. Any other can connect to an abstract socket too, and must not get
    /// to use the client's key.
    pub async fn accept(self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            let peer = stream.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok());
            if peer == Some(std::process::id()) || (peer.is_none() && self.on_disk.is_some()) {
                return Ok(stream);
            }
        }
    }
}

pub async fn connect_tcp(host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// Passes bytes both ways until either side closes, and then closes the other.
pub fn relay(mut driver: UnixStream, server: Box<dyn Stream>) {
    tokio::spawn(async move {
        let (from_driver, mut to_driver) = driver.split();
        let (from_server, mut to_server) = tokio::io::split(server);
        let mut from_driver = BufReader::with_capacity(BUFFER_BYTES, from_driver);
        let mut from_server = BufReader::with_capacity(BUFFER_BYTES, from_server);
        tokio::select! {
            biased;
            _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
            _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
        }
    });
}
