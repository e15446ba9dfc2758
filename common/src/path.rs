//! Paths, which name a node inside an event: `00003`, `00002[001]/00001`, `finally/1`.

use std::borrow::Cow;

use crate::text::quoted;

/// The step before a finally node's `ordercode`.
pub const FINALLY: &str = "finally";

const SPECIAL: [char; 4] = ['/', '[', ']', '\\'];

/// A relaid or split value as it stands in a path: `/`, `[`, `]` and `\` get a `\` before them.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(SPECIAL) {
        return text.into();
    }
    text.chars().flat_map(|c| SPECIAL.contains(&c).then_some('\\').into_iter().chain([c])).collect()
}

/// The path of one task: its node's, and its split value if it has one.
pub fn of_task(node: &str, splitkey: Option<&str>) -> String {
    match splitkey {
        Some(key) => format!("{node}[{}]", escape(key)),
        None => node.to_owned(),
    }
}

/// One level of a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The relaid, escaped, or `finally/` and the `ordercode`.
    pub key: String,
    /// The split value, unescaped.
    pub splitkey: Option<String>,
}

/// Takes a path apart, or gives `None` if it is malformed. Inside brackets a `/` needs no escape.
pub fn parse(path: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut step = Step::default();
    let mut chars = path.trim().chars();
    while let Some(c) = chars.next() {
        match c {
            '/' if step.key == FINALLY && step.splitkey.is_none() => step.key.push(c),
            '/' => steps.push(std::mem::take(&mut step)),
            _ if step.splitkey.is_some() => return None,
            '[' => step.splitkey = Some(bracketed(&mut chars)?),
            '\\' => step.key.extend([c, chars.next()?]),
            _ => step.key.push(c),
        }
    }
    steps.push(step);
    steps.iter().all(|step| !step.key.is_empty()).then_some(steps)
}

/// [`parse`], with an error for whoever typed the path.
pub fn parse_typed(path: &str) -> Result<Vec<Step>, String> {
    let examples = "extract, extract[001] or sub/total";
    parse(path).ok_or_else(|| format!("{} is no path, such as {examples}", quoted(path)))
}

/// Whether the task is at or below `wanted`, where a step without a split value matches any.
pub fn covers(wanted: &[Step], task: &str) -> bool {
    let steps = parse(task).unwrap_or_default();
    let covers = |(wanted, step): (&Step, &Step)| {
        let all_finally = wanted.key == FINALLY && step.key.starts_with("finally/");
        (wanted.key == step.key || all_finally)
            && (wanted.splitkey.is_none() || wanted.splitkey == step.splitkey)
    };
    steps.len() >= wanted.len() && wanted.iter().zip(&steps).all(covers)
}

/// The path of the node that these steps end at, without the last one's split value.
pub fn of_node(steps: &[Step]) -> String {
    let Some((last, outer)) = steps.split_last() else { return String::new() };
    let outer = outer.iter().map(|step| of_task(&step.key, step.splitkey.as_deref()) + "/");
    outer.chain([last.key.clone()]).collect()
}

fn bracketed(chars: &mut impl Iterator<Item = char>) -> Option<String> {
    let mut value = String::new();
    loop {
        match chars.next()? {
            ']' => return Some(value),
            '\\' => value.push(chars.next()?),
            c => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_value_cannot_pass_for_structure() {
        let path = format!("{}/finally/1", of_task("load", Some("in/a[1]\\.csv")));
        let step = |key: &str, value: Option<&str>| Step {
            key: key.to_owned(),
            splitkey: value.map(str::to_owned),
        };
        assert_eq!(
            parse(&path).unwrap(),
            [step("load", Some("in/a[1]\\.csv")), step("finally/1", None)]
        );
    }

    #[test]
    fn malformed_paths_are_refused() {
        for path in ["", "a//b", "a[1", "a[1]b", "[1]", "a\\"] {
            assert_eq!(parse(path), None, "{path}");
        }
    }
}
