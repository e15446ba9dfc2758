//! Expanding `${NAME}`, by which a file refers to a secret without holding it.

use std::collections::{BTreeMap, BTreeSet};

/// The environment, and which of its variables a file has used.
#[derive(Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    used: BTreeSet<String>,
}

impl Variables {
    pub fn from_environment() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The names that have been expanded so far.
    pub fn used(&self) -> &BTreeSet<String> {
        &self.used
    }

    /// Replaces each `${NAME}` by `encode(text_before, value)`.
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
            expanded.push_str(before);
            let value = encode(&expanded, self.values.get(name).ok_or_else(unset)?);
            expanded.push_str(&value);
        }
        Ok(expanded + text)
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let values = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { values, used: BTreeSet::new() }
    }
}
