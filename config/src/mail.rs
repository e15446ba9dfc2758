//! The settings of the mail server.

use std::path::{Path, PathBuf};

use rowcall_common::SecretText;
use serde::{Deserialize, Serialize};

use crate::Variables;

/// There is no `Debug`, since it holds a password.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MailSettings {
    host: Option<String>,
    port: Option<u16>,
    /// It is text, since the layers of variables cannot carry an enum inside an `Option`.
    tls: Option<String>,
    /// The certificates to trust, in place of the system's.
    pub(crate) ca_file: Option<PathBuf>,
    user: Option<String>,
    password: Option<String>,
    from: Option<String>,
    /// `host`, `from`, `user` and `password`. One that is unusable is a fault only of mail tasks.
    #[serde(skip)]
    expanded: [Option<SecretText>; 4],
}

/// How a connection to the mail server is protected.
#[derive(Clone, Copy, PartialEq)]
pub enum MailTls {
    StartTls,
    Implicit,
    None,
}

/// The mail server, with its variables and secrets filled in.
pub struct MailServer<'a> {
    pub host: String,
    pub port: u16,
    pub tls: MailTls,
    pub ca_file: Option<&'a Path>,
    /// The user and the password.
    pub login: Option<(String, String)>,
    pub from: String,
}

impl MailSettings {
    pub(crate) fn expand(&mut self, variables: &mut Variables) {
        self.expanded = [&self.host, &self.from, &self.user, &self.password]
            .map(|text| text.as_ref().map(|it| variables.defer(&SecretText::fixed(it))));
    }

    pub fn password(&self) -> Option<String> {
        let [.., password] = &self.expanded;
        password.as_ref()?.read().ok()
    }

    /// The server as it is now, or why the settings name none.
    pub fn server(&self) -> Result<MailServer<'_>, String> {
        let [host, from, user, password] =
            self.expanded.each_ref().map(|it| it.as_ref().map(SecretText::read).transpose());
        let (Some(host), Some(from)) = (host?, from?) else {
            return Err("the settings need a host and a from under [mail]".to_owned());
        };
        if host.contains(['/', '@']) || host.matches(':').count() == 1 {
            return Err("mail.host takes only a name or an address; set mail.port apart".to_owned());
        }
        let (tls, usual_port) = match (self.tls.as_deref(), self.port) {
            (Some("implicit"), _) | (None, Some(465)) => (MailTls::Implicit, 465),
            (Some("starttls") | None, _) => (MailTls::StartTls, 587),
            (Some("none"), _) => (MailTls::None, 25),
            _ => return Err("mail.tls must be starttls, implicit or none".to_owned()),
        };
        let login = match (user?, password?) {
            (None, None) => None,
            (Some(_), Some(_)) if tls == MailTls::None => {
                return Err(
                    "mail.password is never sent without TLS; remove it, or mail.tls".into()
                );
            }
            (Some(user), Some(password)) => Some((user, password)),
            _ => return Err("give both mail.user and mail.password, or neither".to_owned()),
        };
        let (port, ca_file) = (self.port.unwrap_or(usual_port), self.ca_file.as_deref());
        Ok(MailServer { host, port, tls, ca_file, login, from })
    }
}
