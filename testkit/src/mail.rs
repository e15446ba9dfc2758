//! A real SMTP server, aiosmtpd, that runs in a project's folder.

use serde_json::Value;

use crate::{Project, eventually};

const CERTIFICATES: &str = "\
    request='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $request -subj /CN=test-ca -keyout ca.key -out ca.pem
    $request -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
      -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";

impl Project {
    /// Starts the server, whose `mode` is a value of `mail.tls`, and returns its port. It takes the
    /// password `hunter2`, and its certificate is for `localhost`, signed by the file `ca.pem`.
    pub fn mail_server(&self, mode: &str) -> u16 {
        self.spawn(&mut self.program("sh", &["-ec", CERTIFICATES])).wait().exits(0);
        self.write("mail_server.py", include_str!("mail_server.py"));
        // Debian's packages are for Debian's Python.
        let server = self.spawn(&mut self.program("/usr/bin/python3", &["mail_server.py", mode]));
        eventually(|| {
            assert!(server.is_running(), "{}", server.stderr());
            let port = server.stdout().strip_suffix('\n').and_then(|it| it.parse().ok());
            port.ok_or_else(|| "the mail server".to_owned())
        })
    }

    /// The mails that the server has kept, each with `recipients`, `headers`, `text` and `files`.
    pub fn mails(&self) -> Vec<Value> {
        self.read("mails").lines().flat_map(serde_json::from_str).collect()
    }
}
