//! Parses XML into a tree of elements that know their line numbers.

use rowcall_common::{Text, limits};
use serde::{Deserialize, Serialize};

use super::XmlError;

const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// An element. A name that is not in the root's namespace is written as `{namespace}name`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tag {
    pub name: Text,
    pub line: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(Text, Text)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Tag>,
    /// The element's text, trimmed.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub text: Text,
}

impl Tag {
    pub fn attribute(&self, name: &str) -> Option<&Text> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// The attribute's value, which is empty if the attribute is missing.
    pub fn get(&self, name: &str) -> &str {
        self.attribute(name).map_or("", Text::as_str)
    }

    /// The `id` in JSL, or the `name` in xJCL.
    pub fn id(&self) -> &str {
        self.attribute("id").map_or(self.get("name"), Text::as_str).trim()
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// The elements `name` inside the elements `list`.
    pub fn listed<'a>(&'a self, list: &'a str, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.all(list).flat_map(move |list| list.all(name))
    }

    /// This element and all inside it, in the document's order.
    pub fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let tag = stack.pop()?;
            stack.extend(tag.children.iter().rev());
            Some(tag)
        })
    }

    /// Its attributes' values and its text.
    pub fn values(&self) -> impl Iterator<Item = &Text> {
        self.attributes.iter().map(|(_, value)| value).chain([&self.text])
    }

    pub fn error(&self, cause: impl Into<String>) -> XmlError {
        XmlError { line: self.line, cause: cause.into() }
    }
}

/// Checks the document's limits, and then parses it.
pub(super) fn document(text: &str) -> Result<roxmltree::Document<'_>, XmlError> {
    if text.len() > limits::JOB_BYTES {
        let cause = format!("the document is over the limit of {} MiB", limits::JOB_BYTES >> 20);
        return Err(XmlError { line: 1, cause });
    }
    check_markup(text)?;
    roxmltree::Document::parse(text).map_err(|error| {
        let line = match error {
            roxmltree::Error::UnexpectedEndOfStream | roxmltree::Error::UnclosedRootNode => {
                text.lines().count().max(1) as u32
            }
            _ => error.pos().row,
        };
        XmlError { line, cause: format!("the XML is malformed: {error}") }
    })
}

/// Returns the root element and its namespace.
pub(super) fn parse(text: &str) -> Result<(Tag, Option<String>), XmlError> {
    let document = document(text)?;
    let root = document.root_element();
    let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let namespace = root.tag_name().namespace().filter(|it| !it.is_empty());
    Ok((convert(root, namespace, &breaks), namespace.map(str::to_owned)))
}

fn convert(node: roxmltree::Node, home: Option<&str>, breaks: &[usize]) -> Tag {
    let name =
        |namespace: Option<&str>, home, name: &str| match namespace.filter(|it| !it.is_empty()) {
            same if same == home => Text::from(name),
            other => format!("{{{}}}{name}", other.unwrap_or_default()).into(),
        };
    let attributes = node.attributes().filter(|it| it.namespace() != Some(SCHEMA_INSTANCE));
    let texts = node.children().filter(|it| it.is_text()).filter_map(|it| it.text());
    let children = node.children().filter(|it| it.is_element());
    Tag {
        name: name(node.tag_name().namespace(), home, node.tag_name().name()),
        line: 1 + breaks.partition_point(|at| *at < node.range().start) as u32,
        attributes: attributes
            .map(|it| (name(it.namespace(), None, it.name()), it.value().into()))
            .collect(),
        children: children.map(|child| convert(child, home, breaks)).collect(),
        text: texts.collect::<String>().trim().into(),
    }
}

/// The parser recurses, and compares an element's attributes in pairs, so depth and width are
/// measured before it is called.
fn check_markup(text: &str) -> Result<(), XmlError> {
    let (mut rest, mut depth) = (text, 0_usize);
    while let Some(start) = rest.find('<') {
        rest = &rest[start..];
        let before = &text[..text.len() - rest.len()];
        let refuse = |cause| Err(XmlError { line: 1 + before.matches('\n').count() as u32, cause });
        let opaque = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")];
        if let Some((open, close)) = opaque.iter().find(|(open, _)| rest.starts_with(open)) {
            rest = rest[open.len()..].split_once(close).map_or("", |(_, after)| after);
            continue;
        }
        if rest.starts_with("<!") {
            return refuse("a DTD or an entity is refused; remove the <!DOCTYPE>".to_owned());
        }
        let (mut quote, mut attributes) = (None, 0);
        let end = rest.find(|c| {
            match quote {
                Some(open) if open == c => quote = None,
                None if c == '"' || c == '\'' => (quote, attributes) = (Some(c), attributes + 1),
                _ => {}
            }
            quote.is_none() && c == '>'
        });
        let Some(end) = end else { break };
        if rest.starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !rest[..end].ends_with('/') {
            depth += 1;
        }
        if depth.max(attributes) > limits::JOB_DEPTH {
            let what = if depth > attributes { "levels of elements" } else { "attributes" };
            let most = limits::JOB_DEPTH;
            return refuse(format!("there are more {what} than the limit of {most}"));
        }
        rest = &rest[end..];
    }
    Ok(())
}
