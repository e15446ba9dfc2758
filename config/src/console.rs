//! The settings of the console, whose tokens also guard the metrics of other processes.

use rowcall_common::SecretText;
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
    /// The two tokens. One that is unusable fails only a process that listens.
    #[serde(skip)]
    expanded: [Option<SecretText>; 2],
}

impl ConsoleSettings {
    pub(crate) fn expand_tokens(&mut self, variables: &mut Variables) {
        self.expanded = [&self.token, &self.viewer_token]
            .map(|token| token.as_ref().map(|it| variables.defer(&SecretText::fixed(it))));
    }

    /// The operator's token and the viewer's, as they are now.
    pub fn tokens(&self) -> Result<[Option<String>; 2], String> {
        let read = |key, token: &Option<SecretText>| {
            let cause = match token.as_ref().map(SecretText::read).transpose() {
                Ok(Some(it)) if it.is_empty() || !it.chars().all(|c| c.is_ascii_graphic()) => {
                    "use ASCII letters, digits or signs, and no blank".to_owned()
                }
                Ok(token) => return Ok(token),
                Err(cause) => cause,
            };
            Err(format!("console.{key} is not usable: {cause}"))
        };
        let [token, viewer] = &self.expanded;
        let (token, viewer) = (read("token", token)?, read("viewer_token", viewer)?);
        if token.is_some() && token == viewer {
            let cause = "console.viewer_token must differ from console.token, or viewers could act";
            return Err(cause.to_owned());
        }
        Ok([token, viewer])
    }
}
