//! Reading a PostgreSQL URL, and the `PG…` variables behind it, as libpq does.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rowcall_common::text::{did_you_mean, quoted};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::{Host, Postgres, ServerRole};
use crate::error::{Result, bad_url};
use crate::options::{CONNECT_TIMEOUT, STATEMENT_CACHE, option, server_url};
use crate::tls::{Tls, Trust};

const KEYS: &[&str] = &[
    "application_name",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "pgbouncer",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
    "user",
];

/// The options that the driver reads by itself.
const DRIVER_KEYS: &[&str] =
    &["application_name", "dbname", "options", "password", "sslcert", "sslkey", "user"];

const SSL_MODES: &[(&str, PgSslMode)] = &[
    ("disable", PgSslMode::Disable),
    // Like `prefer`, it works with a server that insists on TLS and with one that has none.
    ("allow", PgSslMode::Prefer),
    ("prefer", PgSslMode::Prefer),
    ("require", PgSslMode::Require),
    ("verify-ca", PgSslMode::VerifyCa),
    ("verify-full", PgSslMode::VerifyFull),
];

const ROLES: &[(&str, &[ServerRole])] = &[
    ("any", &[ServerRole::Any]),
    ("read-write", &[ServerRole::ReadWrite]),
    ("read-only", &[ServerRole::ReadOnly]),
    ("primary", &[ServerRole::Primary]),
    ("standby", &[ServerRole::Standby]),
    ("prefer-standby", &[ServerRole::Standby, ServerRole::Any]),
];

/// libpq's variables that ask for a protection which Rowcall cannot give. Each has its name, its
/// harmless values, and what Rowcall cannot do.
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("PGCHANNELBINDING", &["disable", "prefer"], "use channel binding"),
    ("PGGSSENCMODE", &["disable", "prefer"], "encrypt with GSSAPI"),
    ("PGREQUIREAUTH", &[], "insist on a method of authentication"),
    ("PGREQUIREPEER", &[], "check which user runs the server"),
    ("PGSERVICE", &[], "read a service file, which may ask for TLS"),
    ("PGSSLCERTMODE", &["allow"], "insist on sending or withholding a client certificate"),
    ("PGSSLCRL", &[], "check lists of revoked certificates"),
    ("PGSSLCRLDIR", &[], "check lists of revoked certificates"),
    ("PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"], "insist on more than TLS 1.2"),
    ("PGSSLNEGOTIATION", &["postgres"], "begin TLS without asking the server first"),
];

impl Postgres {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (url, listed) = without_hosts(text);
        let settings = Settings(server_url(&url, KEYS)?);
        let pooled = option(&settings.0, "pgbouncer").map_or(Ok(false), |value| value.parse());
        let pooled = pooled.map_err(|_| bad_url("pgbouncer is true or false"))?;
        refuse_unsupported_variables()?;
        let (mode, tls) = settings.tls()?;
        let host = |entry: HostEntry| {
            let mut options = settings.driver_options(&entry)?.ssl_root_cert_from_pem(Vec::new());
            if options.get_application_name().is_none() {
                options = options.application_name("rowcall");
            }
            if pooled {
                options = options.extra_float_digits(None);
            }
            // As in libpq, a Unix socket needs no TLS.
            let is_socket = entry.name.starts_with('/');
            let options = options
                .ssl_mode(if is_socket { PgSslMode::Disable } else { mode })
                .statement_cache_capacity(STATEMENT_CACHE)
                .disable_statement_logging();
            let tls = tls.clone().filter(|_| !is_socket);
            let HostEntry { name, address, .. } = entry;
            let (unresponsive_at, defaults) = Default::default();
            Ok(Host { options, name, address, tls, unresponsive_at, defaults })
        };
        let hosts = settings.host_entries(listed)?.into_iter().map(host).collect::<Result<_>>()?;
        let roles = settings.choice("target_session_attrs", "PGTARGETSESSIONATTRS", ROLES)?;
        let (roles, timeout) = (roles.unwrap_or(&[ServerRole::Any]), settings.timeout()?);
        Ok(Self { hosts, roles, timeout, is_pooled: pooled, has_pipeline: false })
    }
}

fn refuse_unsupported_variables() -> Result<()> {
    for (name, harmless, protection) in UNSUPPORTED {
        let value = std::env::var_os(name).unwrap_or_default();
        if !value.is_empty() && !harmless.iter().any(|it| value.eq_ignore_ascii_case(it)) {
            return Err(bad_url(format!(
                "{name} is {}, but Rowcall cannot {protection}; unset it for Rowcall, and give it \
                 to the commands that need it in their env",
                quoted(&value.to_string_lossy())
            )));
        }
    }
    Ok(())
}

/// Takes the list of hosts out of a URL, because no parser of URLs accepts one.
fn without_hosts(text: &str) -> (String, &str) {
    let Some((scheme, rest)) = text.split_once("://") else { return (text.to_owned(), "") };
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    (format!("{scheme}://{login}localhost{tail}"), hosts)
}

/// Splits `HOST:PORT`, either part of which may be missing.
fn host_and_port(entry: &str) -> (&str, &str) {
    entry.rsplit_once(':').filter(|_| !entry.ends_with(']')).unwrap_or((entry, ""))
}

/// One entry of the lists `host`, `hostaddr` and `port`.
struct HostEntry {
    name: String,
    address: Option<String>,
    port: u16,
}

/// The settings of a URL whose hosts have been taken out. The `PG…` variables fill its gaps.
struct Settings(Url);

impl Settings {
    /// Returns the URL's option or else the variable, with the name under which it was found.
    fn setting<'a>(&self, key: &'a str, variable: &'a str) -> Option<(&'a str, String)> {
        let from_variable = || Some((variable, std::env::var(variable).ok()?));
        let found = option(&self.0, key).map(|value| (key, value)).or_else(from_variable);
        found.filter(|(name, value)| *name == key || !value.is_empty())
    }

    fn value(&self, key: &str, variable: &str) -> Option<String> {
        self.setting(key, variable).map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    fn choice<T: Copy>(&self, key: &str, variable: &str, all: &[(&str, T)]) -> Result<Option<T>> {
        let Some((name, value)) = self.setting(key, variable) else { return Ok(None) };
        if let Some((_, choice)) = all.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value)) {
            return Ok(Some(*choice));
        }
        let words: Vec<_> = all.iter().map(|(word, _)| *word).collect();
        let (shown, hint) = (quoted(&value), did_you_mean(&value, &words));
        Err(bad_url(format!("{name} is {shown}, which is not among {}{hint}", words.join(", "))))
    }

    fn timeout(&self) -> Result<Duration> {
        let Some((name, value)) = self.setting("connect_timeout", "PGCONNECT_TIMEOUT") else {
            return Ok(CONNECT_TIMEOUT);
        };
        match value.trim().parse::<i32>() {
            Ok(..=0) => Ok(Duration::MAX),
            Ok(seconds) => Ok(Duration::from_secs(seconds.unsigned_abs().into())),
            Err(_) => Err(bad_url(format!("{name} is {}; give whole seconds", quoted(&value)))),
        }
    }

    /// The mode for the driver, and the same for a tunnel, unless it rules TLS out.
    fn tls(&self) -> Result<(PgSslMode, Option<Tls>)> {
        let mode = self.choice("sslmode", "PGSSLMODE", SSL_MODES)?;
        let ca = self.value("sslrootcert", "PGSSLROOTCERT");
        let is_system = ca.as_deref() == Some("system");
        // Anybody can have a certificate from the system's roots, for a name of their own.
        let mode = match mode {
            None | Some(PgSslMode::VerifyFull) if is_system => Some(PgSslMode::VerifyFull),
            _ if is_system => return Err(bad_url("sslrootcert=system needs sslmode=verify-full")),
            mode => mode,
        };
        // libpq still takes this older spelling of `PGSSLMODE=require`.
        let is_required = std::env::var("PGREQUIRESSL").is_ok_and(|it| it.starts_with('1'));
        let mode = mode.unwrap_or(if is_required { PgSslMode::Require } else { PgSslMode::Prefer });
        let trust = match (ca.filter(|_| !is_system), mode) {
            (Some(ca), _) => Trust::File(ca.into()),
            (None, PgSslMode::VerifyCa | PgSslMode::VerifyFull) => Trust::SystemRoots,
            (None, _) => Trust::Anyone,
        };
        let tls = (!matches!(mode, PgSslMode::Disable)).then(|| Tls {
            trust,
            client_certificate: self.value("sslcert", "PGSSLCERT").map(PathBuf::from),
            client_key: self.value("sslkey", "PGSSLKEY").map(PathBuf::from),
            is_required: !matches!(mode, PgSslMode::Prefer),
            checks_host: matches!(mode, PgSslMode::VerifyFull),
        });
        Ok((mode, tls))
    }

    /// `listed` is what the URL has between the login and the path.
    fn host_entries(&self, listed: &str) -> Result<Vec<HostEntry>> {
        let (names, ports): (Vec<_>, Vec<_>) = listed.split(',').map(host_and_port).unzip();
        let list = |key, variable, listed: String| -> Vec<String> {
            let listed = percent_decode_str(&listed).decode_utf8_lossy().into_owned();
            let listed = (!listed.is_empty()).then_some(listed);
            let text = option(&self.0, key).or(listed).or_else(|| self.value(key, variable));
            text.iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect()
        };
        let names = list("host", "PGHOST", names.join(","));
        let addresses = list("hostaddr", "PGHOSTADDR", String::new());
        let ports = list("port", "PGPORT", ports.join(","));
        let count = names.len().max(addresses.len()).max(1);
        if [&names, &addresses].iter().any(|list| ![0, count].contains(&list.len())) {
            return Err(bad_url("give one hostaddr for each host"));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(bad_url("give one port for all hosts, or one for each"));
        }
        let item = |list: &[String], index: usize| {
            list.get(index).or(list.first()).filter(|it| !it.is_empty()).cloned()
        };
        let entry = |index| {
            let address = item(&addresses, index);
            let default = || PgConnectOptions::new_without_pgpass().get_host().to_owned();
            let name = item(&names, index).or_else(|| address.clone()).unwrap_or_else(default);
            // The text is not shown, since it may be a password that lacks its host.
            let port = item(&ports, index).map_or(Ok(5432), |port| port.parse());
            let port = port.map_err(|_| bad_url("a port is not a number up to 65535"))?;
            Ok(HostEntry { name, address, port })
        };
        (0..count).map(entry).collect()
    }

    /// The driver is given a URL for each host, because only then does it look the host up in
    /// `~/.pgpass`.
    fn driver_options(&self, entry: &HostEntry) -> Result<PgConnectOptions> {
        let mut url = self.0.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(self.0.query_pairs().filter(|(key, _)| DRIVER_KEYS.contains(&&**key)))
            .append_pair("host", &entry.name)
            .append_pair("port", &entry.port.to_string())
            .extend_pairs(entry.address.iter().map(|address| ("hostaddr", address)));
        PgConnectOptions::from_url(&url).map_err(bad_url)
    }
}
