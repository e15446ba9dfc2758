//! A database server, a broker or a file server of the test's own, to crash or to configure.

use std::path::PathBuf;
use std::process::Command;

use crate::{Database, Kind};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/dbserver");

/// It is stopped, and its data deleted, when this value is dropped.
pub struct Server {
    /// Only a database server has one.
    kind: Option<Kind>,
    folder: String,
    /// The administrator's URL.
    pub url: String,
}

impl Server {
    /// Starts a server with durable commits, and these options of its own.
    pub fn start(kind: Kind, options: &[&str]) -> Self {
        Self::with_variables(kind, options, &[])
    }

    /// The same with these variables in its environment, such as `TZ`. A restart loses them.
    pub fn with_variables(kind: Kind, options: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut start = Command::new(SCRIPT);
        start.args(["start", kind.name()]).args(options).envs(variables.iter().copied());
        Self::at(Some(kind), printed(&mut start))
    }

    /// Starts a server whose certificate is for `localhost` and signed by its file `ca.pem`.
    pub fn with_tls(kind: Kind) -> Self {
        Self::launch(Some(kind), &["start", "--tls", kind.name()])
    }

    /// Starts PgBouncer, in transaction mode, before this PostgreSQL.
    pub fn pgbouncer(&self) -> Self {
        let port = std::fs::read_to_string(self.path("port")).expect("a port");
        Self::launch(Some(Kind::Postgres), &["start", "pgbouncer", port.trim()])
    }

    /// Starts ActiveMQ. With `--tls`, its certificate is as that of [`Server::with_tls`].
    pub fn activemq(options: &[&str]) -> Self {
        Self::launch(None, &[&["start"], options, &["activemq"]].concat())
    }

    /// Starts OpenSSH, whose URL names its folder `files`.
    pub fn sshd(options: &[&str]) -> Self {
        Self::launch(None, &[&["start", "sshd"], options].concat())
    }

    /// Starts SeaweedFS, whose URL is that of a bucket.
    pub fn s3() -> Self {
        Self::launch(None, &["start", "s3"])
    }

    fn launch(kind: Option<Kind>, args: &[&str]) -> Self {
        Self::at(kind, dbserver(args))
    }

    fn at(kind: Option<Kind>, folder: String) -> Self {
        Self { kind, url: dbserver(&["url", &folder]), folder }
    }

    pub fn database(&self) -> Database {
        Database::on_server(self.kind.expect("a database server"), &self.url)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        [&self.folder, file].iter().collect()
    }

    /// `kill -9`.
    pub fn crash(&self) {
        dbserver(&["crash", &self.folder]);
    }

    /// Returns when the server has recovered and answers.
    pub fn restart(&self) {
        dbserver(&["restart", &self.folder]);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).args(["stop", &self.folder]).status();
    }
}

fn dbserver(args: &[&str]) -> String {
    printed(Command::new(SCRIPT).args(args))
}

fn printed(script: &mut Command) -> String {
    let output = script.output().expect("scripts/dbserver");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
