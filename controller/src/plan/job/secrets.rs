//! Blanking the passwords in a document, so that none is stored or shown.

use super::expression::expression;
use super::xml;

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    ["password", "passwd", "pswd", "pwd", "secret"].iter().any(|word| name.ends_with(word))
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

/// The name that a value stands for, if it is one substitution and holds nothing of its own.
fn reference(value: &str) -> Option<&str> {
    let variable = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let variable = variable.filter(|name| !name.contains('}'));
    variable.or_else(|| expression(value).filter(|it| it.2.is_empty()).map(|it| it.1))
}

/// The same text, on the same lines, with an empty `value` in each property that holds a password.
/// A document that does not parse is returned as it is.
pub fn without_passwords(text: &str) -> String {
    let Ok(document) = xml::document(text) else { return text.to_owned() };
    let properties = document
        .descendants()
        .filter_map(|node| Some((node.attribute("name")?, node.attribute_node("value")?)));
    let mut open: Vec<_> = properties.collect();
    let mut secret: Vec<_> = open
        .extract_if(.., |(name, value)| is_secret_name(name) || is_url_with_password(value.value()))
        .collect();
    let mut spans = Vec::new();
    let mut followed = rustc_hash::FxHashSet::default();
    while let Some((_, value)) = secret.pop() {
        match reference(value.value()) {
            Some(source) if followed.insert(source) => {
                secret.extend(open.extract_if(.., |(name, _)| *name == source));
            }
            Some(_) => {}
            None => spans.push(value.range()),
        }
    }
    spans.sort_by_key(|span| span.start);
    let (mut blanked, mut copied) = (String::new(), 0);
    for span in spans {
        blanked.extend([&text[copied..span.start], "value=\"\""]);
        blanked.extend(text[span.clone()].matches('\n'));
        copied = span.end;
    }
    blanked + &text[copied..]
}
