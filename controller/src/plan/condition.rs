//! `runif`.

use std::fmt;

use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// `name=pattern` or `name!=pattern`, where `*` and `?` match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    name: Text,
    negated: bool,
    pattern: Text,
}

impl Condition {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let fault = || format!("runif is {}; write one name=value or name!=value", quoted(text));
        let (name, pattern) = text.split_once('=').ok_or_else(fault)?;
        let negated = name.ends_with('!');
        let name = name.strip_suffix('!').unwrap_or(name).trim();
        let pattern = pattern.strip_prefix('=').unwrap_or(pattern).trim();
        let unquoted = ['"', '\''].into_iter().find_map(|quote| {
            pattern
                .strip_prefix(quote)?
                .strip_suffix(quote)
                .filter(|inside| !inside.contains(quote))
        });
        // `a>=1` and `a=1 and b=2` would parse, and then silently never hold.
        if name.is_empty()
            || name.ends_with(['<', '>'])
            || (unquoted.is_none() && pattern.contains('='))
        {
            return Err(fault());
        }
        Ok(Self { name: name.into(), negated, pattern: unquoted.unwrap_or(pattern).into() })
    }

    pub(crate) fn holds(&self, params: &Params) -> Result<bool, String> {
        let value = crate::run::required(params, &self.name, "runif")?;
        Ok(WildMatch::new(&self.pattern).matches(value) != self.negated)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}={}", self.name, if self.negated { "!" } else { "" }, self.pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_match_whole_values() {
        let params = "day=2027-01-31,note=a=b".parse().unwrap();
        for (text, holds) in [
            ("day=2027-01-31", true),
            ("day == '2027-??-31'", true),
            ("day=2027", false),
            ("day != *-31", false),
            ("note=\"a=b\"", true),
        ] {
            assert_eq!(Condition::parse(text).unwrap().holds(&params), Ok(holds), "{text}");
        }
    }

    #[test]
    fn expressions_are_refused() {
        for text in ["day", "=1", "day>=1", "a=1,b=2", "a='1' or b='2'"] {
            assert!(Condition::parse(text).is_err(), "{text}");
        }
    }
}
