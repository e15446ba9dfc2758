//! The condition in a step's `runif`.

use std::fmt;

use rowcall_common::Text;
use rowcall_common::params::LIST_SEPARATOR;
use rowcall_common::text::quoted;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// `name=pattern` or `name!=pattern`, where `*` and `?` match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub(crate) name: Text,
    negated: bool,
    pub(crate) pattern: Text,
}

impl Condition {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let fault = || format!("runif is {}; write one name=value or name!=value", quoted(text));
        let (name, pattern) = text.split_once('=').ok_or_else(fault)?;
        let negated = name.ends_with('!');
        let name = name.strip_suffix('!').unwrap_or(name).trim();
        let pattern = pattern.strip_prefix('=').unwrap_or(pattern).trim();
        let unquoted = ['"', '\''].into_iter().find_map(|quote| {
            pattern.strip_prefix(quote)?.strip_suffix(quote).filter(|it| !it.contains(quote))
        });
        // `a>=1` and `a=1 and b=2` would parse, and then silently never hold.
        let is_compound = unquoted.is_none() && pattern.contains('=');
        if name.is_empty() || name.ends_with(['<', '>']) || is_compound {
            return Err(fault());
        }
        Ok(Self { name: name.into(), negated, pattern: unquoted.unwrap_or(pattern).into() })
    }

    /// Whether the pattern fits the whole text, which for `!=` means that it does not hold.
    pub(crate) fn fits(&self, text: &str) -> bool {
        WildMatch::new(&self.pattern).matches(text)
    }

    /// Returns a test of the condition that treats a value as a whole, never as a list.
    pub(crate) fn tester(&self) -> impl Fn(&str) -> bool {
        let (pattern, negated) = (WildMatch::new(&self.pattern), self.negated);
        move |value| pattern.matches(value) != negated
    }

    /// A pattern that does not fit a whole list is tried on its entries, which must agree.
    pub(crate) fn holds(&self, value: &str) -> Result<bool, String> {
        let holds = self.tester();
        let of_whole = holds(value);
        if of_whole != self.negated || !value.contains(LIST_SEPARATOR) {
            return Ok(of_whole);
        }
        // As in a split, an empty entry is no value.
        let mut entries = value.split(LIST_SEPARATOR).map(str::trim).filter(|it| !it.is_empty());
        let first = entries.next().unwrap_or_default();
        let of_first = holds(first);
        let Some(other) = entries.find(|entry| holds(entry) != of_first) else {
            return Ok(of_first);
        };
        let (yes, no) = if of_first { (first, other) } else { (other, first) };
        Err(format!(
            "the parameter {} is a list, and runif {self} holds for its entry {} but not for {}; \
             split the step by that parameter to decide for each entry, or put * around the \
             pattern to ask whether any entry has it",
            quoted(&self.name),
            quoted(yes),
            quoted(no)
        ))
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

    fn holds(text: &str, value: &str) -> Result<bool, String> {
        Condition::parse(text).unwrap().holds(value)
    }

    #[test]
    fn conditions_match_whole_values() {
        for (text, value, expected) in [
            ("day=2027-01-31", "2027-01-31", true),
            ("day == '2027-??-31'", "2027-01-31", true),
            ("day=2027", "2027-01-31", false),
            ("day != *-31", "2027-01-31", false),
            ("note=\"a=b\"", "a=b", true),
        ] {
            assert_eq!(holds(text, value), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_list_is_matched_whole_or_else_by_entries_that_agree() {
        for (text, value, expected) in [
            ("ok=yes", "yes; yes", true),
            ("ok=yes", "yes;;yes", true),
            ("ok!=yes", "yes;yes", false),
            ("ok=yes", "no;maybe", false),
            ("ok!=yes", "no;maybe", true),
            ("ok=*yes*", "no;yes", true),
            ("ok!=no;yes", "no;yes", false),
            ("shop!=", "east;;west", true),
            ("shop!=", ";;", false),
        ] {
            assert_eq!(holds(text, value), Ok(expected), "{text} of {value}");
        }
        let error = holds("ok!=yes", "yes;no").unwrap_err();
        assert!(error.contains("holds for its entry 'no' but not for 'yes'"), "{error}");
    }

    #[test]
    fn expressions_are_refused() {
        for text in ["day", "=1", "day>=1", "a=1,b=2", "a='1' or b='2'"] {
            assert!(Condition::parse(text).is_err(), "{text}");
        }
    }
}
