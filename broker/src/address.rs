//! Where the broker is, and what Rowcall's queues and topics on it are called.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rowcall_common::SecretText;
use rowcall_common::text::{did_you_mean, quoted};
use rowcall_config::Settings;
use rowcall_store::Result;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::broker_error;

const PLAIN: &str = "stomp";
const SECURE: &str = "stomp+ssl";
const OPTIONS: [&str; 2] = ["ca", "failover"];

/// A user and a password.
pub(crate) type Login = (String, String);

/// A broker's address and login. It holds no connection.
#[derive(Clone)]
pub struct Broker {
    pub(crate) hosts: Vec<Host>,
    /// The index of the host to try first, modulo their number. Clones share it.
    pub(crate) first_host: Arc<AtomicUsize>,
    url: SecretText,
    /// The login that the URL first had.
    login: Option<Login>,
    /// Whether the broker accepts the login only with escapes. Clones share it.
    pub(crate) escapes_login: Arc<AtomicBool>,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) lease: Duration,
    pub(crate) prefix: String,
    pub(crate) outcomes: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Host {
    pub name: String,
    pub port: u16,
}

impl Broker {
    /// `None` if the settings have no broker. No error shows a password.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        let given = &settings.broker;
        let Some(url) = given.url() else {
            let lack = "broker.outcomes needs a broker; set broker.url too";
            return given.outcomes.as_ref().map_or(Ok(None), |_| Err(broker_error(lack)));
        };
        let broker = Self::at(url, settings.lease.0);
        let mut broker =
            broker.map_err(|cause| broker_error(format!("broker.url is not usable: {cause}")))?;
        broker.prefix = checked_name("prefix", &given.prefix)?.to_owned();
        if let Some(given) = &given.outcomes {
            let (kind, name) = match given.strip_prefix("/topic/") {
                Some(name) => ("topic", name),
                None => ("queue", given.strip_prefix("/queue/").unwrap_or(given)),
            };
            let outcomes = format!("/{kind}/{}", checked_name("outcomes", name)?);
            if [broker.events(), broker.calls(), broker.answers()].contains(&outcomes) {
                return Err(broker_error(format!(
                    "broker.outcomes is {outcomes}, which Rowcall reads; choose another"
                )));
            }
            broker.outcomes = Some(outcomes);
        }
        Ok(Some(broker))
    }

    fn at(text: SecretText, lease: Duration) -> Result<Self, String> {
        let form = "write stomp://USER:PASSWORD@HOST:PORT, or stomp+ssl:// for TLS; \
                    in a password, write / as %2F, ? as %3F and # as %23";
        let url = Url::parse(&text.read()?).map_err(|error| format!("{error}; {form}"))?;
        // Part of an unescaped password would be read as the host, and be logged.
        let has_rest = url.path().len() > 1
            || url.fragment().is_some()
            || url.query().is_some_and(|it| it.contains('@'));
        if ![PLAIN, SECURE].contains(&url.scheme()) || has_rest {
            return Err(form.to_owned());
        }
        let is_secure = url.scheme() == SECURE;
        let host = |url: &Url| {
            let name = url.host_str()?.trim_matches(['[', ']']).to_owned();
            Some(Host { name, port: url.port().unwrap_or(if is_secure { 61612 } else { 61613 }) })
        };
        let (mut hosts, mut ca) = (vec![host(&url).ok_or(form)?], None);
        for (key, value) in url.query_pairs() {
            match &*key {
                "ca" if is_secure => ca = Some(value),
                "ca" => return Err(format!("ca is for TLS, so begin with {SECURE}://")),
                "failover" => {
                    for other in value.split(',') {
                        let read = Url::parse(&format!("{PLAIN}://{}", other.trim())).ok();
                        let other = read.as_ref().and_then(host);
                        hosts.push(other.ok_or("write failover=HOST:PORT,HOST:PORT")?);
                    }
                }
                _ => {
                    let (key, known, hint) =
                        (quoted(&key), OPTIONS.join(", "), did_you_mean(&key, OPTIONS));
                    return Err(format!("{key} is not among its options ({known}){hint}"));
                }
            }
        }
        let login = login_of(&url);
        let tls = is_secure.then(|| connector(ca.as_deref())).transpose()?;
        let (first_host, escapes_login, prefix, outcomes) = Default::default();
        Ok(Self {
            hosts,
            first_host,
            url: text,
            login,
            escapes_login,
            tls,
            lease,
            prefix,
            outcomes,
        })
    }

    /// The login that the URL has now or, while a secret in it cannot be read, its first.
    pub(crate) fn login(&self) -> Option<Login> {
        let url = self.url.read().ok().and_then(|url| Url::parse(&url).ok());
        url.as_ref().map_or_else(|| self.login.clone(), login_of)
    }

    /// The host's URL, without the password.
    pub(crate) fn name_of(&self, Host { name, port }: &Host) -> String {
        let scheme = if self.tls.is_some() { SECURE } else { PLAIN };
        let user = self.login.as_ref().map(|(user, _)| format!("{user}@")).unwrap_or_default();
        format!("{scheme}://{user}{name}:{port}")
    }

    pub(crate) fn events(&self) -> String {
        format!("/queue/{}.events", self.prefix)
    }

    /// Topics, unlike queues, keep nothing for a process that is gone.
    pub(crate) fn calls(&self) -> String {
        format!("/topic/{}.calls", self.prefix)
    }

    pub(crate) fn answers(&self) -> String {
        format!("/topic/{}.answers", self.prefix)
    }
}

fn login_of(url: &Url) -> Option<Login> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (!url.username().is_empty())
        .then(|| (decoded(url.username()), decoded(url.password().unwrap_or_default())))
}

/// Other characters mean wildcards, lists or options to the broker.
fn checked_name<'a>(key: &str, name: &'a str) -> Result<&'a str> {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)) {
        let name = quoted(name);
        return Err(broker_error(format!(
            "broker.{key} has the name {name}; use only letters, digits, '.', '_' and '-'"
        )));
    }
    Ok(name)
}

/// Sets up TLS that checks the certificate and the host's name, against `ca` or the system's roots.
fn connector(ca: Option<&str>) -> Result<TlsConnector, String> {
    let certificates = match ca {
        Some(file) => {
            let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
            read.map_err(|it| format!("cannot read the certificates in {}: {it}", quoted(file)))?
        }
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err("there is no certificate to trust; add ?ca=FILE, with a PEM file".to_owned());
    }
    #[allow(deprecated, reason = "the database drivers bring this provider, and one is enough")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(|error| error.to_string())?.with_root_certificates(roots);
    Ok(Arc::new(config.with_no_client_auth()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(url: &str) -> String {
        Broker::at(SecretText::fixed(url), Duration::ZERO)
            .map_or_else(|error| error, |it| it.name_of(&it.hosts[0]))
    }

    #[test]
    fn no_spelling_of_a_password_is_ever_shown() {
        for password in
            ["hunter2", "12/hunter2", "12#hunter2", "12?hunter2", "a@hunter2", "hunter2/x"]
        {
            for scheme in ["stomp", "tcp"] {
                let text = shown(&format!("{scheme}://batch:{password}@mq"));
                assert!(!text.contains("hunter2"), "{text}");
            }
        }
        assert_eq!(shown("stomp://batch:hunter2@mq/"), "stomp://batch@mq:61613");
    }

    #[test]
    fn no_option_goes_unheeded() {
        assert!(shown("stomp://mq?failovr=b").ends_with("did you mean 'failover'?"));
        assert!(shown("stomp://mq?ca=ca.pem").contains("stomp+ssl://"));
    }
}
