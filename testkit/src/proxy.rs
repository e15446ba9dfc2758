//! A TCP proxy that misbehaves on request.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use url::Url;

use crate::Connection;
use crate::database::RUNTIME;

/// Stands before a database server until it is dropped.
pub struct Proxy {
    /// The database's URL by way of the proxy, without TLS, so that the proxy can see a COMMIT.
    pub url: String,
    faults: Arc<Faults>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Faults {
    cut: Notify,
    refusing: AtomicBool,
    delay_ms: AtomicU64,
    commits: AtomicUsize,
    lose_every: AtomicUsize,
    lost: AtomicUsize,
    round_trips: AtomicUsize,
    refuse_after_loss: AtomicBool,
    /// How many more bytes may pass, if that is limited.
    allowance: Mutex<Option<usize>>,
}

impl Proxy {
    pub fn before(database: &Connection) -> Self {
        Self::listening_on(Ipv4Addr::LOCALHOST.into(), database)
    }

    pub fn listening_on(address: IpAddr, database: &Connection) -> Self {
        let mut url = Url::parse(&database.url).expect("a server's URL");
        url.set_port(url.port().or(Some(database.kind.pick(0, 5432, 3306))))
            .expect("a URL with a host");
        url.set_query(Some(database.kind.pick("", "sslmode=disable", "ssl-mode=disabled")));
        Self::before_url(address, url.as_str())
    }

    /// Before any server, such as a broker.
    pub fn before_url(address: IpAddr, url: &str) -> Self {
        let mut url = Url::parse(url).expect("a server's URL");
        let server = (url.host_str().expect("a host").to_owned(), url.port().expect("a port"));
        let listener = RUNTIME.block_on(TcpListener::bind((address, 0))).expect("a free port");
        let port = listener.local_addr().expect("an address").port();
        url.set_ip_host(address).and(url.set_port(Some(port))).expect("a URL with a host");
        let faults = Arc::<Faults>::default();
        let shared = faults.clone();
        let listener = RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (faults, server) = (shared.clone(), server.clone());
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = faults.cut.notified() => {}
                        _ = faults.relay(client, server) => {}
                    }
                });
            }
        });
        Self { url: url.into(), faults, listener }
    }

    /// Closes every connection. New ones are accepted.
    pub fn cut(&self) {
        self.faults.cut.notify_waiters();
    }

    /// Closes every connection, and each new one, until [`Proxy::heal`].
    pub fn refuse(&self) {
        self.faults.refusing.store(true, SeqCst);
        self.cut();
    }

    /// Holds everything that passes back for this long.
    pub fn delay(&self, delay: Duration) {
        self.faults.delay_ms.store(delay.as_millis() as u64, SeqCst);
    }

    /// Lets about this many more bytes pass, in both directions together, and then none.
    pub fn stall_after(&self, bytes: usize) {
        *self.faults.allowance() = Some(bytes);
    }

    /// Waits until those bytes have passed.
    #[track_caller]
    pub fn wait_for_stall(&self) {
        crate::wait_until("a stall", || *self.faults.allowance() == Some(0));
    }

    /// Lets every nth COMMIT reach the server, and then closes the connection in place of the reply.
    pub fn lose_commit_replies(&self, every: usize) {
        self.faults.lose_every.store(every, SeqCst);
    }

    /// Works until the next COMMIT has reached the server, and from then on is like a server that
    /// has died before its reply.
    pub fn refuse_after_commit(&self) {
        self.heal();
        self.faults.refuse_after_loss.store(true, SeqCst);
        self.lose_commit_replies(1);
    }

    /// How many replies to a COMMIT it has lost.
    pub fn lost_replies(&self) -> usize {
        self.faults.lost.load(SeqCst)
    }

    /// How many requests have been answered, on all connections.
    pub fn round_trips(&self) -> usize {
        self.faults.round_trips.load(SeqCst)
    }

    /// Ends all faults.
    pub fn heal(&self) {
        self.faults.refusing.store(false, SeqCst);
        self.faults.refuse_after_loss.store(false, SeqCst);
        self.delay(Duration::ZERO);
        *self.faults.allowance() = None;
        self.lose_commit_replies(0);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.refuse();
    }
}

impl Faults {
    async fn relay(&self, mut client: TcpStream, server: (String, u16)) -> io::Result<()> {
        if self.refusing.load(SeqCst) {
            return Ok(());
        }
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let (reply_is_doomed, awaits_reply) = (AtomicBool::new(false), AtomicBool::new(false));
        let requests = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_client.read_buf(&mut bytes).await? > 0 {
                self.dawdle(bytes.len()).await;
                reply_is_doomed.fetch_or(self.dooms(&bytes), SeqCst);
                awaits_reply.store(true, SeqCst);
                to_server.write_all(&bytes).await?;
                bytes.clear();
            }
            Ok(())
        };
        let replies = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_server.read_buf(&mut bytes).await? > 0 {
                if reply_is_doomed.load(SeqCst) {
                    self.lost.fetch_add(1, SeqCst);
                    if self.refuse_after_loss.load(SeqCst) {
                        self.refusing.store(true, SeqCst);
                        self.cut.notify_waiters();
                    }
                    break;
                }
                self.dawdle(bytes.len()).await;
                self.round_trips.fetch_add(awaits_reply.swap(false, SeqCst).into(), SeqCst);
                to_client.write_all(&bytes).await?;
                bytes.clear();
            }
            Ok(())
        };
        tokio::select! { ended = requests => ended, ended = replies => ended }
    }

    fn dooms(&self, request: &[u8]) -> bool {
        let every = self.lose_every.load(SeqCst);
        let commits = || {
            let mut statements = request.split(|byte| matches!(byte, b';' | 0));
            statements.any(|statement| statement.ends_with(b"COMMIT"))
        };
        every > 0 && commits() && self.commits.fetch_add(1, SeqCst).is_multiple_of(every)
    }

    fn allowance(&self) -> std::sync::MutexGuard<'_, Option<usize>> {
        self.allowance.lock().expect("no holder panics")
    }

    async fn dawdle(&self, bytes: usize) {
        self.allowance().iter_mut().for_each(|left| *left = left.saturating_sub(bytes));
        while *self.allowance() == Some(0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let delay = Duration::from_millis(self.delay_ms.load(SeqCst));
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}
