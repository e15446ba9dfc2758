//! `[locations.NAME]`: a folder on an SFTP server, in an S3 bucket or on this host.

use std::path::{Path, PathBuf};

use rowcall_common::SecretText;
use serde::Deserialize;

use crate::Variables;

/// Its texts are read each time they are needed, so a missing one fails only those who use it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocationSettings {
    pub url: SecretText,
    /// The local folder for copies of the files that a task reads or writes.
    pub spool: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub passphrase: Option<SecretText>,
    pub password: Option<SecretText>,
    pub endpoint: Option<SecretText>,
    pub region: Option<SecretText>,
    pub ca_file: Option<PathBuf>,
    pub access_key_id: Option<SecretText>,
    pub secret_access_key: Option<SecretText>,
    pub session_token: Option<SecretText>,
    /// Whether the environment and the cloud's metadata service are asked for credentials.
    #[serde(default)]
    pub cloud_credentials: bool,
    /// The folder of the settings, at which a relative `file:` URL starts.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl LocationSettings {
    pub(crate) fn resolve(&mut self, folder: &Path, variables: &mut Variables) {
        self.folder = folder.to_owned();
        self.url = variables.defer_url(&self.url);
        let paths = [&mut self.spool, &mut self.known_hosts, &mut self.key_file, &mut self.ca_file];
        paths.into_iter().flatten().for_each(|path| *path = folder.join(&*path));
        let texts = [
            &mut self.passphrase,
            &mut self.password,
            &mut self.endpoint,
            &mut self.region,
            &mut self.access_key_id,
            &mut self.secret_access_key,
            &mut self.session_token,
        ];
        texts.into_iter().flatten().for_each(|text| *text = variables.defer(text));
    }

    /// The values that must reach no log, apart from a password in the URL.
    pub fn passwords(&self) -> impl Iterator<Item = String> {
        [&self.passphrase, &self.password, &self.secret_access_key, &self.session_token]
            .into_iter()
            .flatten()
            .filter_map(|text| text.read().ok())
    }

    /// The keys that are set, each with the scheme that it goes with.
    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let keys = [
            ("known_hosts", "sftp", self.known_hosts.is_some()),
            ("key_file", "sftp", self.key_file.is_some()),
            ("passphrase", "sftp", self.passphrase.is_some()),
            ("password", "sftp", self.password.is_some()),
            ("endpoint", "s3", self.endpoint.is_some()),
            ("region", "s3", self.region.is_some()),
            ("ca_file", "s3", self.ca_file.is_some()),
            ("access_key_id", "s3", self.access_key_id.is_some()),
            ("secret_access_key", "s3", self.secret_access_key.is_some()),
            ("session_token", "s3", self.session_token.is_some()),
            ("cloud_credentials", "s3", self.cloud_credentials),
        ];
        keys.into_iter().filter(|it| it.2).map(|(key, scheme, _)| (key, scheme))
    }
}
