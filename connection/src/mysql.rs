//! A MySQL or MariaDB server: its URL, and connecting to it.

use std::io;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::error::{ConnectError, Result, bad_url, failed};
use crate::options::{CONNECT_TIMEOUT, STATEMENT_CACHE, option, server_url, with_timeout};
use crate::tls::{Stream, Tls, Trust, tls_error};
use crate::tunnel::{self, LocalSocket};

const KEYS: &[&str] = &["socket", "ssl-ca", "ssl-cert", "ssl-key", "ssl-mode"];

/// The capability `CLIENT_SSL`, as a bit of the capabilities' second byte.
const SSL_FLAG: u8 = 0x08;

/// A request for TLS consists of this many bytes from the start of the login packet.
const SSL_REQUEST_BYTES: usize = 32;

/// The isolation level of the sessions that will write to a database.
#[derive(Clone, Copy)]
pub enum Isolation {
    ReadCommitted,
    ServerDefault,
}

#[derive(Clone)]
pub struct MySql {
    options: Box<MySqlConnectOptions>,
    /// Set if the URL names a CA.
    tls: Option<Tls>,
    password: Vec<u8>,
}

impl MySql {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let url = server_url(url, KEYS)?;
        let options = MySqlConnectOptions::from_url(&url).map_err(bad_url)?;
        if options.get_database().is_none() {
            return Err(bad_url("it names no database, as mysql://user@host/batch does"));
        }
        let file = |key| option(&url, key).map(PathBuf::from);
        // As in the mysql client, a CA without a mode means VERIFY_CA.
        let mode = option(&url, "ssl-mode").map(|_| options.get_ssl_mode());
        let ca = file("ssl-ca").filter(|_| !matches!(mode, Some(MySqlSslMode::Disabled)));
        let tls = ca.map(|ca| Tls {
            trust: Trust::File(ca),
            client_certificate: file("ssl-cert"),
            client_key: file("ssl-key"),
            is_required: !matches!(mode, Some(MySqlSslMode::Preferred)),
            checks_host: matches!(mode, Some(MySqlSslMode::VerifyIdentity)),
        });
        let options = options.statement_cache_capacity(STATEMENT_CACHE).disable_statement_logging();
        let password = percent_decode_str(url.password().unwrap_or_default()).collect();
        Ok(Self { options: Box::new(options), tls, password })
    }

    pub(crate) fn login(&self) -> String {
        let it = &self.options;
        format!("mysql://{}@{}:{}", it.get_username(), it.get_host(), it.get_port())
    }

    /// Keeps the driver from changing the time zone and `sql_mode` that the server gives a session.
    pub fn with_server_defaults(mut self) -> Self {
        let options = self.options.timezone(None).pipes_as_concat(false);
        self.options = Box::new(options.no_engine_substitution(false));
        self
    }

    pub async fn connect(&self) -> Result<MySqlConnection> {
        let connect = async {
            let Some(tls) = &self.tls else { return self.options.connect().await };
            let socket = LocalSocket::new("mysql")?;
            let path = socket.folder.join("mysql");
            let options = self.options.clone().socket(path).ssl_mode(MySqlSslMode::Disabled);
            Ok(tokio::try_join!(self.open_tunnel(tls, socket), options.connect())?.1)
        };
        with_timeout(CONNECT_TIMEOUT, connect).await.map_err(|cause| failed(self, cause))
    }

    /// MySQL cannot log a write as a statement under READ COMMITTED, and refuses the write instead.
    pub(crate) async fn check_binlog(&self, isolation: Isolation) -> Result<()> {
        let refuses = binlog_refuses_writes(&mut self.connect().await?, isolation).await;
        let refuses = refuses.map_err(|cause| failed(self, cause))?;
        if refuses { Err(ConnectError::StatementBinlog) } else { Ok(()) }
    }

    /// MySQL switches to TLS in the middle of the login, so the tunnel takes part in the login.
    async fn open_tunnel(&self, tls: &Tls, socket: LocalSocket) -> sqlx::Result<()> {
        let host = self.options.get_host().trim_matches(['[', ']']);
        let mut driver = socket.accept().await?;
        let mut server: Box<dyn Stream> = match self.options.get_socket() {
            Some(path) => Box::new(tokio::net::UnixStream::connect(path).await?),
            None => tunnel::connect_tcp(host, self.options.get_port()).await?,
        };
        let greeting = Packet::read(&mut server).await?;
        if !greeting.is_error() && !greeting.offers_tls() {
            tls.allow_plain_text()?;
        }
        greeting.write(&mut driver).await?;
        if !greeting.is_error() && greeting.offers_tls() {
            let mut login = Packet::read(&mut driver).await?;
            if login.body.len() < SSL_REQUEST_BYTES {
                return Err(tls_error(
                    "the server's default authentication plugin is not supported",
                ));
            }
            login.body[1] |= SSL_FLAG;
            greeting.reply(login.body[..SSL_REQUEST_BYTES].to_vec()).write(&mut server).await?;
            server = tls.handshake(host, server).await?;
            // The driver numbers each later packet after the last one that it has received.
            login.reply(login.body.clone()).write(&mut server).await?;
            self.authenticate(&mut driver, &mut server).await?;
        }
        tunnel::relay(driver, server);
        Ok(())
    }

    /// Passes packets on until the server has accepted or refused the login. Under TLS the SHA-2
    /// plugins expect the password itself, where the driver would ask for an RSA key.
    async fn authenticate(
        &self,
        driver: &mut impl Stream,
        server: &mut impl Stream,
    ) -> io::Result<()> {
        loop {
            let packet = Packet::read(server).await?;
            if packet.body == [1, 4] || packet.body.starts_with(b"\xfesha256_password\0") {
                packet.reply([&self.password[..], &[0]].concat()).write(server).await?;
                continue;
            }
            packet.write(driver).await?;
            match packet.body[..] {
                [0 | 0xff, ..] => return Ok(()),
                // The server knew the password already, and its acceptance follows.
                [1, 3] => {}
                _ => Packet::read(driver).await?.write(server).await?,
            }
        }
    }
}

impl std::fmt::Display for MySql {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.login(), self.options.get_database().unwrap_or_default())
    }
}

async fn binlog_refuses_writes(
    connection: &mut MySqlConnection,
    isolation: Isolation,
) -> sqlx::Result<bool> {
    let reads_committed = match isolation {
        Isolation::ReadCommitted => "TRUE",
        // MariaDB and MySQL each read only one of the two names.
        Isolation::ServerDefault => {
            "/*M! @@tx_isolation */ /*!80000 @@transaction_isolation */ \
             IN ('READ-COMMITTED', 'READ-UNCOMMITTED')"
        }
    };
    let sql = format!(
        "SELECT CAST(DATABASE() AS CHAR) FROM DUAL WHERE @@log_bin AND @@sql_log_bin \
         AND @@binlog_format = 'STATEMENT' AND {reads_committed}"
    );
    let Some(row) = connection.fetch_all(AssertSqlSafe(sql)).await?.pop() else { return Ok(false) };
    let name: &str = row.try_get_unchecked(0)?;
    // The log may leave this database out. If the login may not ask, assume that it is logged.
    for sql in ["SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"] {
        if let Some(status) = connection.fetch_all(sql).await.unwrap_or_default().pop() {
            let list = |index| status.try_get_unchecked::<Option<&str>, _>(index);
            let (logged, ignored) = (list(2)?.unwrap_or_default(), list(3)?.unwrap_or_default());
            let is_in = |list: &str| list.split(',').any(|it| it == name);
            return Ok(if logged.is_empty() { !is_in(ignored) } else { is_in(logged) });
        }
    }
    Ok(true)
}

/// A packet of the login, which is never long enough to be split.
struct Packet {
    sequence: u8,
    body: Vec<u8>,
}

impl Packet {
    async fn read(stream: &mut impl Stream) -> io::Result<Self> {
        let header = stream.read_u32_le().await?;
        let mut body = vec![0; header as usize & 0xff_ffff];
        stream.read_exact(&mut body).await?;
        Ok(Self { sequence: (header >> 24) as u8, body })
    }

    async fn write(&self, stream: &mut impl Stream) -> io::Result<()> {
        let header = self.body.len() as u32 | u32::from(self.sequence) << 24;
        stream.write_all(&[&header.to_le_bytes(), &self.body[..]].concat()).await?;
        stream.flush().await
    }

    fn reply(&self, body: Vec<u8>) -> Self {
        Self { sequence: self.sequence.wrapping_add(1), body }
    }

    fn is_error(&self) -> bool {
        self.body.first() == Some(&0xff)
    }

    /// In a greeting, the capabilities follow the version's text, its NUL, and 13 more bytes.
    fn offers_tls(&self) -> bool {
        let version_end = self.body.iter().position(|byte| *byte == 0);
        version_end.and_then(|end| self.body.get(end + 15)).is_some_and(|it| it & SSL_FLAG != 0)
    }
}
