//! Text with `{name}` in it for a parameter.

use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};

use crate::attempt::missing_parameter;

/// Only a name in braces is a placeholder. `{{name}}` is the text `{name}`, and `${name}` and all
/// other braces stay as they are.
#[derive(Debug)]
pub(crate) struct Template {
    /// Each placeholder's name, behind the text that comes before it.
    pieces: Vec<(String, Text)>,
    end: String,
}

type Places<'a> = Vec<(&'a Text, std::ops::Range<usize>)>;

/// The name in braces that the text begins with, and what follows.
fn placeholder(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{')?;
    let (name, rest) = inside.split_at(inside.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    name.chars().next().filter(|first| !first.is_numeric())?;
    Some((name, rest.strip_prefix('}')?))
}

impl Template {
    pub fn new(mut rest: &str) -> Self {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some(brace) = rest.find('{') {
            text.push_str(&rest[..brace]);
            rest = &rest[brace..];
            if let Some((name, after)) = placeholder(&rest[1..])
                && let Some(after) = after.strip_prefix('}')
            {
                text.extend(["{", name, "}"]);
                rest = after;
            } else if let Some((name, after)) = placeholder(rest).filter(|_| !text.ends_with('$')) {
                pieces.push((std::mem::take(&mut text), name.into()));
                rest = after;
            } else {
                text.push('{');
                rest = &rest[1..];
            }
        }
        Self { pieces, end: text + rest }
    }

    /// Text in which nothing is a placeholder.
    pub fn literal(text: &str) -> Self {
        Self { pieces: Vec::new(), end: text.to_owned() }
    }

    /// The name of the first placeholder.
    pub fn first_name(&self) -> Option<&Text> {
        self.pieces.first().map(|(_, name)| name)
    }

    /// The text before the first placeholder.
    pub fn prefix(&self) -> &str {
        self.pieces.first().map_or(&self.end, |(before, _)| before)
    }

    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.pieces.iter().map(|(_, name)| name)
    }

    /// Changes the text around the placeholders.
    pub fn map_text<E>(
        mut self,
        mut change: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Self, E> {
        for text in self.pieces.iter_mut().map(|(text, _)| text).chain([&mut self.end]) {
            *text = change(text)?;
        }
        Ok(self)
    }

    /// Puts the values in, as `encode` spells them.
    pub fn fill_with(
        &self,
        params: &Params,
        encode: impl Fn(&str) -> String,
    ) -> Result<String, String> {
        Ok(self.place(params, encode)?.0)
    }

    /// Puts the values in. Behind a fixed folder, they cannot climb out of it.
    pub fn fill(&self, params: &Params) -> Result<String, String> {
        self.fill_path(params, str::to_owned)
    }

    /// The filled text, and where each value stands in it.
    fn place(
        &self,
        params: &Params,
        encode: impl Fn(&str) -> String,
    ) -> Result<(String, Places<'_>), String> {
        let mut filled = String::new();
        let mut values = Vec::new();
        for (before, name) in &self.pieces {
            let value = params.get(name).ok_or_else(|| missing_parameter(name, params))?;
            let value = &encode(value);
            filled.push_str(before);
            values.push((name, filled.len()..filled.len() + value.len()));
            filled.push_str(value);
        }
        Ok((filled + &self.end, values))
    }

    /// [`fill`](Self::fill), with the values as `encode` spells them.
    pub fn fill_path(
        &self,
        params: &Params,
        encode: impl Fn(&str) -> String,
    ) -> Result<String, String> {
        let (filled, values) = self.place(params, encode)?;
        let Some(folder) = self.prefix().rfind('/') else { return Ok(filled) };
        let mut start = folder + 1;
        for step in filled[start..].split(['/', '?']) {
            let is_in_step = |at: &std::ops::Range<usize>| at.start <= start + 2 && start <= at.end;
            if let Some((name, at)) = values.iter().find(|(_, at)| step == ".." && is_in_step(at)) {
                let (value, folder) = (quoted(&filled[at.clone()]), quoted(&filled[..=folder]));
                return Err(format!("the value {value} of {name} would lead out of {folder}"));
            }
            start += step.len() + 1;
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str, value: &str) -> Result<String, String> {
        Template::new(text).fill(&[("dept", value)].into_iter().collect())
    }

    #[test]
    fn only_a_name_in_braces_is_a_placeholder() {
        assert_eq!(fill("-d={dept},{dept}", "{dept} $x").unwrap(), "-d={dept} $x,{dept} $x");
        assert_eq!(fill(r#"{"d":{dept}}"#, "1").unwrap(), r#"{"d":1}"#);
        assert_eq!(fill("{{dept}}", "1").unwrap(), "{dept}");
        for text in ["{}", "a{2}", "{print $1}", "${dept}", "{{.Id}}", "{dept", "{"] {
            assert_eq!(fill(text, "1").unwrap(), text);
        }
    }

    #[test]
    fn a_missing_parameter_is_named() {
        let message = "the parameter 'dep' is missing; did you mean 'dept'?";
        assert_eq!(fill("{dep}", "1").unwrap_err(), message);
    }

    #[test]
    fn a_value_cannot_climb_out_of_a_folder() {
        for (text, value) in [("in/{dept}.csv", "../x"), ("in/{dept}/a", ".."), ("in/.{dept}", ".")]
        {
            assert!(fill(text, value).unwrap_err().contains("lead out of 'in/'"), "{text}");
        }
        assert_eq!(fill("../in/{dept}", "a/1..5").unwrap(), "../in/a/1..5");
    }
}
