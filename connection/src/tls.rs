//! TLS that Rowcall sets up itself. Unlike the driver's, it can trust one file of CAs alone.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

/// A connection to a server, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Who must have signed the server's certificate.
#[derive(Clone)]
pub enum Trust {
    File(PathBuf),
    SystemRoots,
    /// The URL asks for encryption without a check.
    Anyone,
}

/// The TLS settings of a URL. The files are read for each connection, so that
/// renewed certificates need no restart.
#[derive(Clone)]
pub struct Tls {
    pub trust: Trust,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    /// Whether a server that offers no TLS is refused.
    pub is_required: bool,
    pub checks_host: bool,
}

impl Tls {
    /// Fails if the URL requires TLS. It is called when the server offers none.
    pub fn allow_plain_text(&self) -> sqlx::Result<()> {
        if self.is_required { Err(tls_error("the server does not offer TLS")) } else { Ok(()) }
    }

    pub async fn handshake(
        &self,
        host: &str,
        stream: Box<dyn Stream>,
    ) -> sqlx::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(tls_error)?;
        match TlsConnector::from(Arc::new(self.config()?)).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => match &self.trust {
                Trust::File(ca) => Err(tls_error(format!(
                    "{error}; the server's certificate is checked against {} alone",
                    ca.display()
                ))),
                _ => Err(tls_error(error)),
            },
            Err(error) => Err(error.into()),
        }
    }

    fn config(&self) -> sqlx::Result<ClientConfig> {
        #[allow(deprecated, reason = "the database drivers bring this provider, and one is enough")]
        let provider = rustls::crypto::ring::default_provider();
        let trusted = match &self.trust {
            Trust::File(ca) => certificates(ca)?,
            Trust::SystemRoots => rustls_native_certs::load_native_certs().certs,
            Trust::Anyone => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let (checks_signer, checks_host) = (!matches!(self.trust, Trust::Anyone), self.checks_host);
        let verifier = Verifier { trusted, roots, algorithms, checks_signer, checks_host };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(tls_error)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.client_certificate, &self.client_key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| {
                    tls_error(format!("cannot read the key in {}: {error}", key.display()))
                })?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(tls_error)
            }
            _ => Err(tls_error("give the client's certificate and its key together")),
        }
    }
}

fn certificates(file: &Path) -> sqlx::Result<Vec<CertificateDer<'static>>> {
    let shown = file.display();
    let found: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| tls_error(format!("cannot read the certificates in {shown}: {error}")))?;
    if found.is_empty() {
        return Err(tls_error(format!("{shown} holds no certificate; name a PEM file")));
    }
    Ok(found)
}

pub fn tls_error(cause: impl ToString) -> sqlx::Error {
    sqlx::Error::Tls(cause.to_string().into())
}

/// rustls's own verifier always checks the host's name, which `verify-ca` must not.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    checks_signer: bool,
    checks_host: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.checks_signer {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        );
        match signed {
            // A self-signed certificate is usually marked as a CA's, which rustls does not allow
            // a server. psql accepts it if it is in the file. An expired one gives another error.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.iter().any(|it| it == certificate) => {}
            signed => signed?,
        }
        if self.checks_host {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
