//! The settings of the console, whose tokens also guard the metrics of other processes.

use serde::{Deserialize, Serialize};

use crate::Variables;

/// There is no `Debug`, since it holds secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    pub listen: Option<String>,
    token: Option<String>,
    viewer_token: Option<String>,
    /// The host names under which the console is reached, besides the machine's own.
    pub hosts: Vec<String>,
    /// Why a token is unusable. That fails only a process that listens.
    #[serde(skip)]
    token_error: Option<String>,
}

impl ConsoleSettings {
    pub(crate) fn expand_tokens(&mut self, variables: &mut Variables) {
        for (key, token) in [("token", &mut self.token), ("viewer_token", &mut self.viewer_token)] {
            let Some(token) = token else { continue };
            let cause = match variables.expand(token, |_, value| value.to_owned()) {
                Ok(text) if !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic()) => {
                    *token = text;
                    continue;
                }
                Ok(_) => "use ASCII letters, digits or signs, and no blank".to_owned(),
                Err(cause) => cause,
            };
            self.token_error.get_or_insert(format!("console.{key} is not usable: {cause}"));
        }
    }

    /// The operator's token and the viewer's.
    pub fn tokens(&self) -> Result<[Option<&str>; 2], String> {
        match &self.token_error {
            Some(token_error) => Err(token_error.clone()),
            None if self.token.is_some() && self.token == self.viewer_token => {
                Err("console.viewer_token must differ from console.token, or viewers could act"
                    .to_owned())
            }
            None => Ok([self.token.as_deref(), self.viewer_token.as_deref()]),
        }
    }
}
