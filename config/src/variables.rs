//! Expanding `${NAME}` and `${secrets.NAME}`, by which a file refers to a secret without holding it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowcall_common::{Reread, SecretText};

use crate::SecretFiles;

const SECRET_PREFIX: &str = "secrets.";

/// The environment and the secrets, and which of them a file has used.
#[derive(Clone, Default)]
pub struct Variables {
    values: Arc<BTreeMap<String, String>>,
    secrets: SecretFiles,
    used: BTreeSet<String>,
}

impl Variables {
    pub fn from_environment() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    pub fn with_secrets(self, secrets: &SecretFiles) -> Self {
        Self { secrets: secrets.clone(), ..self }
    }

    pub fn secrets(&self) -> &SecretFiles {
        &self.secrets
    }

    /// The environment's variables.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The names that have been expanded so far.
    pub fn used(&self) -> &BTreeSet<String> {
        &self.used
    }

    /// Replaces each `${NAME}` and `${secrets.NAME}` by `encode(text_before, value)`.
    pub fn expand(
        &mut self,
        mut text: &str,
        encode: impl Fn(&str, &str) -> String,
    ) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let name;
            (name, text) = rest.split_once('}').ok_or("a ${ has no closing }")?;
            self.used.insert(name.to_owned());
            let unset = || format!("the environment variable {name} is not set");
            let value = match name.strip_prefix(SECRET_PREFIX) {
                Some(name) => self.secrets.read(name)?,
                None => self.values.get(name).ok_or_else(unset)?.clone(),
            };
            expanded.push_str(before);
            expanded.push_str(&encode(&expanded, &value));
        }
        Ok(expanded + text)
    }

    /// Like [`Self::expand`], but a value that stands as the URL's password needs no escaping.
    pub(crate) fn expand_url(&mut self, url: &str) -> Result<String, String> {
        self.expand(url, |before, value| {
            let login = before.split_once("://").map(|(_, login)| login);
            let is_password = login.is_some_and(|it| it.ends_with(':') && !it.contains(['@', '/']));
            if is_password || before.ends_with("password=") {
                utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
            } else {
                value.to_owned()
            }
        })
    }

    /// Calls `make` now. If it expands a secret, each reading of the result calls it again.
    pub fn reread<T: Clone + Send + Sync + 'static>(
        &mut self,
        make: impl Fn(&mut Self) -> Result<T, String> + Send + Sync + 'static,
    ) -> Reread<T> {
        let (values, secrets) = (self.values.clone(), self.secrets.clone());
        let unused = Self { values, secrets, used: BTreeSet::new() };
        let mut first = unused.clone();
        let made = make(&mut first);
        let has_secret = first.used.iter().any(|name| name.starts_with(SECRET_PREFIX));
        self.used.append(&mut first.used);
        if has_secret { Reread::new(move || make(&mut unused.clone())) } else { made.into() }
    }

    /// The text, expanded whenever it is read.
    pub fn defer(&mut self, text: &SecretText) -> SecretText {
        let text = text.clone();
        self.reread(move |variables| variables.expand(&text.read()?, |_, it| it.to_owned()))
    }

    /// [`Self::defer`] for a URL, whose password needs no escaping.
    pub fn defer_url(&mut self, url: &SecretText) -> SecretText {
        let url = url.clone();
        self.reread(move |variables| variables.expand_url(&url.read()?))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let values = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { values: Arc::new(values), ..Self::default() }
    }
}
