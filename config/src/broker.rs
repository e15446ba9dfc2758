//! The settings of the broker.

use rowcall_common::SecretText;
use serde::{Deserialize, Serialize};

/// There is no `Debug`, since the URL holds a password.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrokerSettings {
    pub(crate) url: Option<String>,
    /// The prefix of the names of Rowcall's queues and topics.
    pub prefix: String,
    /// Where the end of each event is published.
    pub outcomes: Option<String>,
    /// The file's URL, which `url` overrides. If it cannot be expanded, that fails only a process
    /// that connects to the broker.
    #[serde(skip)]
    pub(crate) url_in_file: Option<SecretText>,
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self { url: None, prefix: "rowcall".to_owned(), outcomes: None, url_in_file: None }
    }
}

impl BrokerSettings {
    /// `None` if there is no broker.
    pub fn url(&self) -> Option<SecretText> {
        self.url.as_ref().map(SecretText::fixed).or_else(|| self.url_in_file.clone())
    }
}

/// How `rowcall taskserver` reaches the database, if the settings have a broker.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Broker,
    Database,
}
