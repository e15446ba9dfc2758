//! Parameters and outputs: named text values.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::text::quoted;
use crate::{Text, limits};

/// What separates the values of a list.
pub const LIST_SEPARATOR: char = ';';

/// Named text values, written as `a=1,note="x,y"` or as a JSON object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(inline, description = ""))]
#[serde(transparent)]
pub struct Params(BTreeMap<Text, Text>);

/// Why text is no list of parameters.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParamsError(String);

#[deny(missing_docs)]
impl Params {
    /// No parameters.
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// The value of `name`.
    pub fn get(&self, name: &str) -> Option<&Text> {
        self.0.get(name)
    }

    /// The value of `name` or, without one, of the parameter that is spelt so with `_` for its
    /// other signs, as `as-of` is spelt `as_of`.
    #[doc(hidden)]
    pub fn look_up(&self, name: &str) -> Option<&Text> {
        let by_alias = || self.aliases(char::is_alphanumeric).find(|(alias, _)| alias == name);
        self.get(name).or_else(|| by_alias().map(|(_, value)| value))
    }

    /// The [`underscored`] spellings of the names, with their values. There is none where that is
    /// another parameter's own name, or where it could stand for different values.
    #[doc(hidden)]
    pub fn aliases(&self, is_kept: fn(char) -> bool) -> impl Iterator<Item = (String, &Text)> {
        let mut aliases = BTreeMap::<String, Option<&Text>>::new();
        let needs_alias = |name: &str| name.contains(|c| c != '_' && !is_kept(c));
        for (name, value) in self.iter().filter(|(name, _)| needs_alias(name)) {
            let agreed = aliases.entry(underscored(name, is_kept)).or_insert(Some(value));
            *agreed = agreed.filter(|other| *other == value);
        }
        let free = aliases.into_iter().filter(|(alias, _)| self.get(alias).is_none());
        free.filter_map(|(alias, value)| Some((alias, value?)))
    }

    /// Sets a value, replacing any of that name.
    pub fn set(&mut self, name: impl Into<Text>, value: impl Into<Text>) {
        self.0.insert(name.into(), value.into());
    }

    /// Takes a value out.
    pub fn remove(&mut self, name: &str) -> Option<Text> {
        self.0.remove(name)
    }

    /// Adds all of `later`, whose values win.
    #[doc(hidden)]
    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.iter().map(|(name, value)| (name.clone(), value.clone())));
    }

    /// Names and values, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size that counts against [`limits::PARAMS_BYTES`].
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.iter().map(|(name, value)| name.len() + value.len() + 2).sum()
    }

    /// The values as one JSON object of strings.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a map of strings is always JSON")
    }

    /// Checks that every name and value can be stored and handed to a task.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), ParamsError> {
        check_size(self.bytes())?;
        for (name, value) in self.iter() {
            check_name(name)?;
            if value.contains('\0') {
                return Err(ParamsError(format!("the value of {name} holds a NUL character")));
            }
        }
        Ok(())
    }
}

fn check_size(bytes: usize) -> Result<(), ParamsError> {
    if bytes <= limits::PARAMS_BYTES {
        return Ok(());
    }
    Err(ParamsError(too_large(bytes)))
}

/// What to say of parameters or outputs that are past their limit.
pub fn too_large(bytes: usize) -> String {
    format!(
        "{bytes} bytes are over the limit of {}; keep the data in a file or table and pass its \
         name, or split by a range such as 1..500",
        limits::PARAMS_BYTES
    )
}

/// The name with `_` for each character that is not kept.
pub fn underscored(name: &str, is_kept: fn(char) -> bool) -> String {
    name.replace(|c| !is_kept(c), "_")
}

/// Checks that text can name a parameter.
pub fn check_name(name: &str) -> Result<(), ParamsError> {
    let forbidden = |c: char| c.is_control() || matches!(c, '=' | ',' | ';' | '"');
    if name.is_empty() || name.chars().count() > limits::ID_CHARS || name.contains(forbidden) {
        return Err(ParamsError(format!(
            "{} is no name for a parameter: use 1 to {} characters, without = , ; or \"",
            quoted(name),
            limits::ID_CHARS
        )));
    }
    Ok(())
}

impl FromStr for Params {
    type Err = ParamsError;

    fn from_str(text: &str) -> Result<Self, ParamsError> {
        check_size(text.len())?;
        let text = text.trim();
        let params = if text.starts_with('{') { parse_json(text)? } else { parse_pairs(text)? };
        params.validate()?;
        Ok(params)
    }
}

fn parse_pairs(mut rest: &str) -> Result<Params, ParamsError> {
    let mut params = Params::new();
    loop {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        if rest.is_empty() {
            return Ok(params);
        }
        let (name, after) = rest.split_at(rest.find(['=', ',']).unwrap_or(rest.len()));
        let Some(after) = after.strip_prefix('=') else {
            return Err(ParamsError(format!(
                "{} is not name=value; put a value that holds a comma in double quotes, and \
                 separate the values of a list with ;",
                quoted(name)
            )));
        };
        let name = name.trim_end();
        let value;
        (value, rest) = match after.trim_start().strip_prefix('"') {
            Some(inside) => take_quoted(name, inside)?,
            None => take_plain(name, after)?,
        };
        params.set(name, value);
    }
}

fn take_plain<'a>(name: &str, text: &'a str) -> Result<(Text, &'a str), ParamsError> {
    let (value, rest) = text.split_once(',').unwrap_or((text, ""));
    // `a=1，b=2` could be one parameter or two, and a guess would run the batch on the wrong one.
    if value.split_once('，').is_some_and(|(_, after)| after.contains('=')) {
        return Err(ParamsError(format!(
            "the value of {} holds a full-width comma before another =; separate parameters with \
             a plain comma, or put the value in double quotes",
            quoted(name)
        )));
    }
    Ok((value.trim().into(), rest))
}

/// Reads up to the closing quote. Inside, two quotes stand for one.
fn take_quoted<'a>(name: &str, mut text: &'a str) -> Result<(Text, &'a str), ParamsError> {
    let fault = |what| ParamsError(format!("the value of {} {what}", quoted(name)));
    let mut value = String::new();
    loop {
        let (piece, after) = text.split_once('"').ok_or_else(|| fault("has no closing quote"))?;
        value.push_str(piece);
        if let Some(more) = after.strip_prefix('"') {
            value.push('"');
            text = more;
        } else if after.trim_start().is_empty() || after.trim_start().starts_with(',') {
            return Ok((value.into(), after));
        } else {
            return Err(fault("goes on after its closing quote; write a quote inside it as \"\""));
        }
    }
}

fn parse_json(text: &str) -> Result<Params, ParamsError> {
    let fault = |error| ParamsError(format!("the JSON object is malformed: {error}"));
    let object: BTreeMap<Text, &RawValue> = serde_json::from_str(text).map_err(fault)?;
    let mut params = Params::new();
    for (name, raw) in object {
        let value = if raw.get().starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(raw.get()).map_err(fault)?;
            let items: Result<Vec<Text>, _> = items.into_iter().map(json_text).collect();
            list(&name, items.map_err(fault)?)?
        } else {
            json_text(raw).map_err(fault)?
        };
        params.set(name, value);
    }
    Ok(params)
}

/// Numbers keep their spelling, so that no digit of an amount or an account is lost.
fn json_text(raw: &RawValue) -> serde_json::Result<Text> {
    match raw.get() {
        "null" => Ok(Text::default()),
        string if string.starts_with('"') => serde_json::from_str(string),
        other => Ok(other.into()),
    }
}

/// Joins values into the `;` list for `name`, refusing one that would come apart again.
pub fn list<S: AsRef<str>>(
    name: &str,
    values: impl IntoIterator<Item = S>,
) -> Result<Text, ParamsError> {
    let mut joined = String::new();
    for (index, value) in values.into_iter().enumerate() {
        let value = value.as_ref();
        if value.contains(LIST_SEPARATOR) {
            return Err(ParamsError(format!(
                "the list {} has an entry with a ; in it ({}), which would count as two",
                quoted(name),
                quoted(value)
            )));
        }
        if index > 0 {
            joined.push(LIST_SEPARATOR);
        }
        joined.push_str(value);
    }
    Ok(joined.into())
}

impl fmt::Display for Params {
    /// The text that parses back to the same values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.iter().any(|(name, _)| name.starts_with('{') || name.trim() != name) {
            return f.write_str(&self.to_json());
        }
        for (index, (name, value)) in self.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            if value.contains([',', '，', '"']) || value.trim() != value {
                write!(f, "{comma}{name}=\"{}\"", value.replace('"', "\"\""))?;
            } else {
                write!(f, "{comma}{name}={value}")?;
            }
        }
        Ok(())
    }
}

impl<N: Into<Text>, V: Into<Text>> FromIterator<(N, V)> for Params {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> String {
        text.parse::<Params>().unwrap().to_json()
    }

    #[test]
    fn pairs_allow_blanks_quotes_and_empty_entries() {
        assert_eq!(json(""), "{}");
        assert_eq!(json(" a = 1 ,, b=x=y,"), r#"{"a":"1","b":"x=y"}"#);
        assert_eq!(json(r#"note="a,""b""" ,e="#), r#"{"e":"","note":"a,\"b\""}"#);
        assert_eq!(json("名称=年报，总表"), r#"{"名称":"年报，总表"}"#);
    }

    #[test]
    fn json_keeps_every_digit_and_makes_arrays_lists() {
        assert_eq!(
            json(r#"{"a": 12345678901234567890.10, "b": [1, "02"], "c": null, "d": true}"#),
            r#"{"a":"12345678901234567890.10","b":"1;02","c":"","d":"true"}"#
        );
    }

    #[test]
    fn faults_say_what_is_wrong() {
        for (text, cause) in [
            ("a=1,2", "'2' is not name=value"),
            ("a=\"x", "no closing quote"),
            ("a=\"x\"y", "after its closing quote"),
            ("=1", "no name"),
            ("a=1，b=2", "full-width comma"),
            ("{\"a\":", "malformed"),
            (r#"{"a":["x;y"]}"#, "count as two"),
            (r#"{"a":"\u0000"}"#, "NUL"),
        ] {
            let error = text.parse::<Params>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn any_values_survive_being_written_and_read() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = ['a', '中', ' ', ',', '，', '"', '=', ';', '{', '\n', '\\'];
        for _ in 0..5000 {
            let mut word = || -> String {
                (0..random.usize(..5)).map(|_| letters[random.usize(..letters.len())]).collect()
            };
            let params: Params = [(word(), word()), ("b".to_owned(), word())].into_iter().collect();
            if params.validate().is_ok() {
                assert_eq!(params.to_string().parse(), Ok(params));
            }
        }
    }
}
