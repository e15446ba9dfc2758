//! The listener. It has a thread of its own, so that no page can hold up a controller beside it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rowcall_common::text::quoted;
use rowcall_config::ConsoleSettings;
use rowcall_store::Database;
use tokio::sync::Semaphore;

use crate::app::{App, Service};
use crate::guard::Guard;
use crate::router::router;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";

const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 64 << 10;

/// How long a request's headers may take. It also limits how long a connection stays idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {}: {source}; give a free HOST:PORT of this host, such as {DEFAULT_ADDRESS}", quoted(.address))]
    Address { address: String, source: io::Error },
    #[error("{0}")]
    Token(String),
}

/// A port that is open, and not yet served.
pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
    /// The token that was generated because the settings have none.
    pub generated_token: Option<String>,
}

impl Console {
    /// An address that was asked for must be free. If the default one is taken, any free port is
    /// used, so that a second process on a host still does its work.
    pub fn bind(listen: Option<&str>, settings: &ConsoleSettings) -> Result<Self, BindError> {
        let wanted = listen.unwrap_or(DEFAULT_ADDRESS);
        let bound = match TcpListener::bind(wanted) {
            Err(error) if listen.is_none() && error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!(
                    "{wanted} is taken, so the console has another port; --listen chooses one"
                );
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            }
            bound => bound,
        };
        let (address, listener) = bound
            .and_then(|it| Ok((it.local_addr()?, it)))
            .map_err(|source| BindError::Address { address: wanted.to_owned(), source })?;
        let (guard, generated_token) =
            Guard::new(settings, wanted, address).map_err(BindError::Token)?;
        Ok(Self { listener, address, guard, generated_token })
    }

    /// The URL at which a browser on this host finds the console.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}")
    }

    /// Serves until the process ends.
    pub fn start(self, database: Database, service: Service) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let entered = runtime.enter();
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        let router = router(&Arc::new(App::new(database, service, self.guard)));
        drop(entered);
        let serve = move || runtime.block_on(accept(listener, router));
        std::thread::Builder::new().name("console".to_owned()).spawn(serve).map(drop)
    }
}

/// `axum::serve` can neither time out headers nor limit connections, so this loop calls hyper.
async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("the console cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let router = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            router.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client that hangs up or speaks no HTTP is not worth a log line.
            let _ = connection.await;
            drop(permit);
        });
    }
}
