//! A process's HTTP port: plain requests, and scenarios in a browser.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Process, Project, eventually};

#[derive(Clone)]
pub struct Console {
    pub process: Process,
    /// `HOST:PORT`.
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    /// The header's value, which is empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(it, _)| it.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
    }

    /// Asserts the status, and returns the body's JSON.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).expect("JSON")
    }

    /// Asserts the status, and that the error holds this text.
    #[track_caller]
    pub fn refuses(&self, status: u16, cause: &str) {
        crate::assert_mentions(self.json(status)["error"].as_str().expect("an error"), &[cause]);
    }
}

impl Project {
    /// Starts `rowcall console` on a free port.
    pub fn console(&self) -> Console {
        self.listen(&["console"])
    }

    /// Starts a server on a free port, with [`Console::TOKEN`] and [`Console::VIEWER_TOKEN`].
    pub fn listen(&self, args: &[&str]) -> Console {
        let mut command = self.command(&[args, &["--listen", "127.0.0.1:0"]].concat());
        command.env("ROWCALL_CONSOLE_TOKEN", Console::TOKEN);
        Console::of(self.spawn(command.env("ROWCALL_CONSOLE_VIEWER_TOKEN", Console::VIEWER_TOKEN)))
    }

    /// A program of the Python environment that `scripts/install-tools` makes.
    pub fn python_tool(&self, name: &str, args: &[&str]) -> std::process::Command {
        let home = || PathBuf::from(std::env::var_os("HOME").expect("a home")).join(".cache");
        let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
        self.program(cache.join("rowcall-test/python/bin").join(name), args)
    }

    /// Starts a function of `testkit/browser/scenarios.py` in the project's folder.
    pub fn browse(&self, console: &Console, scenario: &str) -> Process {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("browser/scenarios.py");
        let url = format!("http://{}", console.address);
        self.spawn(self.python_tool("python", &["-u"]).arg(script).args([scenario, &url]))
    }
}

impl Console {
    pub const TOKEN: &str = "token-that-may-act";
    pub const VIEWER_TOKEN: &str = "token-that-may-look";

    /// Waits until the process has printed where it listens, and takes a token that it has made.
    pub fn of(process: Process) -> Self {
        let line = eventually(|| match process.stdout().split_once('\n') {
            Some((line, _)) => Ok(line.to_owned()),
            None => {
                assert!(process.is_running(), "{}", process.stderr());
                Err("an address".to_owned())
            }
        });
        let address = line.split('/').nth(2).expect("a URL").to_owned();
        let token = line.split_once("token=").map_or(Self::TOKEN, |(_, token)| token).to_owned();
        Self { process, address, token }
    }

    /// A request with just these headers, and a `Host` unless they have one.
    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        let host = format!("Host: {}", self.address);
        let own_host = headers.iter().all(|it| !it.starts_with("Host:")).then_some(host.as_str());
        let headers: String =
            headers.iter().copied().chain(own_host).flat_map(|it| [it, "\r\n"]).collect();
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let mut stream = TcpStream::connect(&self.address).expect("a connection");
        stream.set_read_timeout(Some(crate::PATIENCE)).expect("a timeout");
        stream.write_all(request.as_bytes()).expect("a request");
        let mut reply = String::new();
        stream.read_to_string(&mut reply).expect("a reply");
        let (head, body) = reply.split_once("\r\n\r\n").expect("a head");
        Reply {
            status: head[9..12].parse().expect("a status"),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    pub fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[&self.bearer()], "")
    }

    /// The JSON of a GET that succeeds.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.get(path).json(200)
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send("POST", path, &[&self.bearer()], &body.to_string())
    }

    /// The answers to a search whose address has a query, up to its end.
    #[track_caller]
    pub fn pages(&self, path: &str) -> impl Iterator<Item = Value> {
        std::iter::successors(Some(self.read(path)), move |page| {
            let cursor: String =
                url::form_urlencoded::byte_serialize(page["next"].as_str()?.as_bytes()).collect();
            Some(self.read(&format!("{path}&cursor={cursor}")))
        })
    }

    /// The value of a sample of `/metrics`, such as `rowcall_attempts_total{status="FAILED"}`.
    pub fn metric(&self, sample: &str) -> Option<f64> {
        let page = self.get("/metrics").body;
        page.lines().find_map(|line| line.strip_prefix(sample)?.strip_prefix(' ')?.parse().ok())
    }
}
