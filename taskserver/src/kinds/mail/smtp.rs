//! A conversation with the mail server, in two steps. Only a failure in the second can leave it
//! unknown whether the mail is on its way.

use std::time::Duration;

use lettre::Message;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{
    AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters,
};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{ClientId, MailParameter};
use rowcall_config::{MailServer, MailTls, Seconds};
use tokio::time::timeout;

/// The time for all that comes before the message.
const ENVELOPE_TIMEOUT: Duration = Duration::from_secs(60);

/// RFC 5321 gives a server this long to accept a message, since giving up may double the mail.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(600);

const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A connection on which the server has accepted all recipients, and waits for the message.
pub(super) struct Envelope(AsyncSmtpConnection);

pub(super) enum SendError {
    Refused(String),
    InDoubt(String),
}

fn tls_parameters(server: &MailServer<'_>) -> Result<TlsParameters, String> {
    let mut tls = TlsParameters::builder(server.host.clone());
    if let Some(file) = server.ca_file {
        let unreadable = |cause: String| format!("mail.ca_file {}: {cause}", file.display());
        let pem = std::fs::read(file).map_err(|it| unreadable(it.to_string()))?;
        let roots = Certificate::from_pem(&pem).map_err(|it| unreadable(it.to_string()))?;
        tls = tls.certificate_store(CertificateStore::None).add_root_certificate(roots);
    }
    tls.build().map_err(|error| error.to_string())
}

fn failed(step: impl std::fmt::Display) -> impl FnOnce(Error) -> String {
    move |error| format!("{step}: {error}")
}

impl Envelope {
    pub async fn open(server: &MailServer<'_>, message: &Message) -> Result<Self, String> {
        let late = |_| Err(format!("no answer within {}", Seconds(ENVELOPE_TIMEOUT)));
        timeout(ENVELOPE_TIMEOUT, Self::address(server, message)).await.unwrap_or_else(late)
    }

    async fn address(server: &MailServer<'_>, message: &Message) -> Result<Self, String> {
        let (address, own_name) =
            ((server.host.as_str(), server.port), ClientId::Domain(rowcall_store::hostname()));
        let tls = (server.tls == MailTls::Implicit).then(|| tls_parameters(server)).transpose()?;
        let connecting = AsyncSmtpConnection::connect_tokio1(address, None, &own_name, tls, None);
        let mut connection = connecting.await.map_err(failed("cannot connect"))?;
        if server.tls == MailTls::StartTls {
            if !connection.can_starttls() {
                let cause = "it offers no STARTTLS; to send unencrypted, set mail.tls = \"none\"";
                return Err(cause.to_owned());
            }
            let upgrade = connection.starttls(tls_parameters(server)?, &own_name);
            upgrade.await.map_err(failed("cannot start TLS"))?;
        }
        if let Some((user, password)) = server.login.clone() {
            let (mechanisms, login) =
                ([Mechanism::Plain, Mechanism::Login], Credentials::new(user, password));
            connection.auth(&mechanisms, &login).await.map_err(failed("cannot log in"))?;
        }
        let (from, to) = (message.envelope().from(), message.envelope().to());
        let is_ascii = to.iter().chain(from).all(|it| it.to_string().is_ascii());
        let options = if is_ascii { Vec::new() } else { vec![MailParameter::SmtpUtfEight] };
        connection
            .command(Mail::new(from.cloned(), options))
            .await
            .map_err(failed("the sender"))?;
        for recipient in to {
            let answer = connection.command(Rcpt::new(recipient.clone(), Vec::new())).await;
            answer.map_err(failed(format!("the recipient {recipient}")))?;
        }
        connection.command(Data).await.map_err(failed("the message"))?;
        Ok(Self(connection))
    }

    /// Returns the words with which the server has accepted the message.
    pub async fn send(&mut self, message: &Message) -> Result<String, SendError> {
        match timeout(MESSAGE_TIMEOUT, self.0.message(&message.formatted())).await {
            Ok(Ok(answer)) if answer.has_code(250) => Ok(answer.message().collect()),
            Ok(Ok(answer)) => Err(SendError::InDoubt(format!("it answered {}", answer.code()))),
            Ok(Err(error)) if error.status().is_some() => {
                Err(SendError::Refused(failed("the message")(error)))
            }
            Ok(Err(error)) => Err(SendError::InDoubt(error.to_string())),
            Err(_) => {
                Err(SendError::InDoubt(format!("no answer within {}", Seconds(MESSAGE_TIMEOUT))))
            }
        }
    }

    pub async fn close(mut self) {
        let _ = timeout(QUIT_TIMEOUT, self.0.quit()).await;
    }
}
