//! Removes the passwords from a document, so that none is stored or shown.

use std::ops::Range;

use rowcall_common::text::quoted;

use super::expression::expression;
use super::{XmlError, xml};

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ["password", "passwd", "pswd", "pwd", "secret"].iter().any(|word| name.ends_with(word))
}

/// Whether the property is a switch such as `usePassword="true"`, which holds no password.
fn is_switch(name: &str, value: &str) -> bool {
    const VERBS: &[&str] =
        &["use", "is", "has", "require", "encrypt", "encode", "hash", "mask", "prompt", "check"];
    let name = name.to_lowercase();
    matches!(value, "true" | "false")
        && name.split('.').any(|part| {
            VERBS.iter().any(|verb| part.starts_with(verb)) && !part.starts_with("user")
        })
}

/// `user:password@host`, Oracle's `user/password@host`, or `password=` among the options.
fn is_url_with_password(value: &str) -> bool {
    let value = value.to_lowercase();
    let login = value.split_once('@').map_or("", |(before, _)| before);
    let has_login = match login.split_once("://") {
        Some((_, user)) => user.contains(':') && !user.contains('/'),
        None => value.starts_with("jdbc:") && login.contains('/'),
    };
    has_login || value.contains("password=") || value.contains("pwd=")
}

/// The name that the value refers to, if it is a single substitution and nothing else.
fn reference(value: &str) -> Option<&str> {
    let variable = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let variable = variable.filter(|name| !name.contains('}'));
    variable.or_else(|| expression(value).filter(|it| it.2.is_empty()).map(|it| it.1))
}

struct Secret {
    name: String,
    line: u32,
    value: Range<usize>,
    /// The property is neither named like a password nor a URL, so the job may need its text.
    is_doubtful: bool,
}

/// The passwords in the document's order. A document that does not parse has none.
fn secrets(text: &str) -> Vec<Secret> {
    let Ok(document) = xml::document(text) else { return Vec::new() };
    let properties = document
        .descendants()
        .filter_map(|node| Some((node.attribute("name")?, node.attribute_node("value")?)));
    let is_harmless = |name, value: &str| value.is_empty() || is_switch(name, value);
    let mut open: Vec<_> =
        properties.filter(|(name, value)| !is_harmless(name, value.value())).collect();
    let is_secret = |name, value| is_secret_name(name) || is_url_with_password(value);
    let mut secret: Vec<_> = open.extract_if(.., |it| is_secret(it.0, it.1.value())).collect();
    let (mut found, mut followed) = (Vec::new(), rustc_hash::FxHashSet::default());
    while let Some((name, value)) = secret.pop() {
        match reference(value.value()) {
            Some(source) if followed.insert(source) => {
                secret.extend(open.extract_if(.., |(name, _)| *name == source));
            }
            Some(_) => {}
            None => found.push((name, value)),
        }
    }
    found.sort_by_key(|(_, value)| value.range().start);
    let (mut line, mut counted) = (1, 0);
    let mut secrets = Vec::new();
    for (name, value) in found {
        line += text[counted..value.range().start].matches('\n').count() as u32;
        counted = value.range().start;
        let is_url = value.value().contains("://") || value.value().starts_with("jdbc:");
        let is_doubtful = !(is_secret_name(name) || followed.contains(name) || is_url);
        secrets.push(Secret { name: name.to_owned(), line, value: value.range(), is_doubtful });
    }
    secrets
}

/// A document without its passwords.
#[derive(Default)]
pub struct Redacted {
    /// The same text, on the same lines, with an empty `value` in each property that held one.
    pub text: String,
    /// A warning for each value that was emptied.
    pub notes: Vec<XmlError>,
    /// An error for each value that can be neither stored nor left blank.
    pub(super) errors: Vec<XmlError>,
}

impl Redacted {
    pub fn new(text: &str) -> Self {
        let (mut redacted, mut copied) = (Self::default(), 0);
        for Secret { name, line, value, is_doubtful } in secrets(text) {
            redacted.text.extend([&text[copied..value.start], "value=\"\""]);
            redacted.text.extend(text[value.clone()].matches('\n'));
            copied = value.end;
            let name = quoted(&name);
            if is_doubtful {
                let cause = format!(
                    "the value of {name} may hold a password, which is never stored; \
                     move it into the artifact's definition"
                );
                redacted.errors.push(XmlError { line, cause });
            } else {
                let cause = format!(
                    "{name} is taken for a password, so it is not stored and its artifact gets an empty value"
                );
                redacted.notes.push(XmlError { line, cause });
            }
        }
        redacted.text += &text[copied..];
        redacted
    }
}
