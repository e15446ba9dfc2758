//! ActiveMQ, as an application sees it, and as a way for whole tests to run.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use url::Url;

use crate::PATIENCE;

/// Queues and topics of a test's own.
pub struct Broker {
    pub url: String,
    pub prefix: String,
}

impl Broker {
    /// On the broker that all tests share.
    pub fn shared() -> Self {
        let url = std::env::var("ROWCALL_TEST_ACTIVEMQ");
        Self::at(&url.expect(
            "ROWCALL_TEST_ACTIVEMQ is not set: run scripts/test, or set it to a stomp:// URL",
        ))
    }

    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), prefix: format!("test{:012x}", fastrand::u64(..1 << 48)) }
    }

    /// For the top of `rowcall.toml`.
    pub fn settings(&self) -> String {
        format!("broker.url = '{}'\nbroker.prefix = '{}'\n", self.url, self.prefix)
    }

    pub fn queue(&self, name: &str) -> String {
        format!("/queue/{}.{name}", self.prefix)
    }

    pub fn connect(&self) -> Stomp {
        let url = Url::parse(&self.url).expect("a broker's URL");
        let stream =
            TcpStream::connect(&*url.socket_addrs(|| None).expect("an address")).expect("a broker");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        let mut stomp = Stomp(BufReader::new(stream));
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        stomp
            .write(&format!("CONNECT\naccept-version:1.2\nlogin:{user}\npasscode:{password}"), b"");
        stomp.read("CONNECTED");
        stomp
    }

    /// Sends events as persistent messages.
    pub fn submit<B: AsRef<[u8]>>(&self, bodies: impl IntoIterator<Item = B>) {
        let mut stomp = self.connect();
        bodies.into_iter().for_each(|body| stomp.send(&self.queue("events"), "", body.as_ref()));
    }
}

pub struct Stomp(BufReader<TcpStream>);

impl Stomp {
    /// Returns when the broker has the message. `headers` are whole lines.
    pub fn send(&mut self, destination: &str, headers: &str, body: &[u8]) {
        let length = if str::from_utf8(body).is_ok_and(|text| !text.contains('\0')) {
            String::new()
        } else {
            format!("content-length:{}\n", body.len())
        };
        self.write(
            &format!(
                "SEND\ndestination:{destination}\n{headers}{length}persistent:true\nreceipt:1"
            ),
            body,
        );
        self.read("RECEIPT");
    }

    /// `headers` are whole lines.
    pub fn subscribe(mut self, destination: &str, headers: &str) -> Self {
        self.write(&format!("SUBSCRIBE\nid:0\n{headers}destination:{destination}"), b"");
        self
    }

    /// The body of the next text message.
    pub fn receive(&mut self) -> String {
        self.read("MESSAGE")
    }

    fn write(&mut self, head: &str, body: &[u8]) {
        let frame = [head.as_bytes(), b"\n\n", body, b"\0"].concat();
        self.0.get_mut().write_all(&frame).expect("a connection to the broker");
    }

    fn read(&mut self, command: &str) -> String {
        let mut frame = Vec::new();
        self.0.read_until(0, &mut frame).expect("a frame");
        let frame = String::from_utf8_lossy(&frame);
        assert!(frame.trim_start().starts_with(command), "{frame:.500}");
        frame.split_once("\n\n").unwrap_or_default().1.trim_end_matches('\0').to_owned()
    }
}

/// What `ROWCALL_TEST_TRANSPORT` asks for: `broker`, or `mixed`, in which a project's task servers
/// take the broker and the database in turns.
pub(crate) struct Detour {
    broker: Broker,
    is_mixed: bool,
    servers: AtomicUsize,
}

impl Detour {
    pub fn from_environment() -> Option<Self> {
        let is_mixed = match std::env::var("ROWCALL_TEST_TRANSPORT").ok()?.as_str() {
            "broker" => false,
            "mixed" => true,
            other => panic!("ROWCALL_TEST_TRANSPORT is {other}; expected broker or mixed"),
        };
        Some(Self { broker: Broker::shared(), is_mixed, servers: AtomicUsize::new(0) })
    }

    /// The settings for the next process of this role.
    pub fn variables(&self, role: &str) -> Vec<(&'static str, &str)> {
        let takes_broker = match role {
            "controller" | "serve" => true,
            "taskserver" => !self.is_mixed || self.servers.fetch_add(1, SeqCst).is_multiple_of(2),
            _ => false,
        };
        let all = [
            ("ROWCALL_BROKER_URL", &*self.broker.url),
            ("ROWCALL_BROKER_PREFIX", &self.broker.prefix),
        ];
        all.into_iter().filter(|_| takes_broker).collect()
    }
}
