//! The listener, on a thread of its own so that no page can hold up a controller beside it.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rowcall_common::text::quoted;
use rowcall_config::ConsoleSettings;
use rowcall_store::Database;
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};

use crate::Service;
use crate::guard::Guard;
use crate::routes::App;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";

const CONNECTIONS: usize = 256;
const HEAD_BYTES: usize = 64 << 10;

/// For a request's head, and so also for an idle connection.
const HEAD_PATIENCE: Duration = Duration::from_secs(15);

/// A port that is open, and not yet served.
pub struct Console {
    listener: TcpListener,
    address: SocketAddr,
    guard: Guard,
    made_token: Option<String>,
}

impl Console {
    /// An address that was asked for must be free. The default one gives way to any free port, so
    /// that a second process on a host still does its work.
    pub fn bind(listen: Option<&str>, settings: &ConsoleSettings) -> Result<Self, String> {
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
        let (address, listener) =
            bound.and_then(|it| Ok((it.local_addr()?, it))).map_err(|error| {
                let mend = format!("give a free HOST:PORT of this host, such as {DEFAULT_ADDRESS}");
                format!("cannot listen on {}: {error}; {mend}", quoted(wanted))
            })?;
        let (guard, made_token) = Guard::new(settings, wanted, address)?;
        Ok(Self { listener, address, guard, made_token })
    }

    /// Where a browser on this host finds it.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}")
    }

    /// The token that was made because the settings have none.
    pub fn made_token(&self) -> Option<&str> {
        self.made_token.as_deref()
    }

    /// Serves until the process ends.
    pub fn start(self, database: Database, service: Service) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        self.listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(self.listener)?
        };
        let serve = move || {
            let app = Rc::new(App::new(database, service, self.guard));
            LocalSet::new().block_on(&runtime, accept(listener, app));
        };
        std::thread::Builder::new().name("console".to_owned()).spawn(serve).map(drop)
    }
}

async fn accept(listener: tokio::net::TcpListener, app: Rc<App>) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("the console cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let app = app.clone();
        let answer = service_fn(move |request| {
            let app = app.clone();
            async move { Ok::<_, Infallible>(app.answer(request, peer.ip()).await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_PATIENCE)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), answer);
        spawn_local(async move {
            // A client that hangs up or speaks no HTTP is no news.
            let _ = connection.await;
            drop(place);
        });
    }
}
