//! Text with `{name}` in it for a parameter.

use rowcall_common::params::check_name;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};

use crate::attempt::missing_parameter;

/// A placeholder is `{name}` or, for any name at all, `{"name"}`. Doubled braces make either text,
/// and `${name}` and all other braces stay as they are.
///
/// What is a placeholder never depends on the parameters, or whoever submits an event could replace
/// a program's own code, such as `{print $1}`, by naming a parameter so.
#[derive(Debug)]
pub(crate) struct Template {
    /// Each placeholder's name, behind the text that comes before it.
    pieces: Vec<(String, Text)>,
    end: String,
    /// What the other braces hold. If a parameter has such a name, its value was probably meant.
    unquoted: Vec<Text>,
}

type Places<'a> = Vec<(&'a Text, std::ops::Range<usize>)>;

/// Whether the name needs no quotes: words that `-` or `.` join, the first not led by a digit.
fn is_plain(name: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_uuid = name.len() == 36 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    name.split(['-', '.']).all(is_word) && !name.starts_with(char::is_numeric) && !is_uuid
}

/// What the braces hold that the text begins with.
fn in_braces(text: &str) -> Option<&str> {
    Some(text.strip_prefix('{')?.split_once('}')?.0)
}

/// The name in the placeholder that the text begins with, and the placeholder's length.
fn placeholder(text: &str, needs_quotes: bool) -> Option<(&str, usize)> {
    match text.strip_prefix("{\"").and_then(|it| it.split_once('"')) {
        Some((name, rest)) => {
            (rest.starts_with('}') && check_name(name).is_ok()).then_some((name, name.len() + 4))
        }
        None => {
            in_braces(text).filter(|it| !needs_quotes && is_plain(it)).map(|it| (it, it.len() + 2))
        }
    }
}

impl Template {
    pub fn new(text: &str) -> Self {
        Self::parse(text, false)
    }

    /// Text in which only `{"name"}` is a placeholder, since `{name}` has a meaning of its own there.
    pub fn with_quoted_names(text: &str) -> Self {
        Self { unquoted: Vec::new(), ..Self::parse(text, true) }
    }

    fn parse(mut rest: &str, needs_quotes: bool) -> Self {
        let (mut pieces, mut text, mut unquoted) = (Vec::new(), String::new(), Vec::new());
        while let Some(brace) = rest.find('{') {
            text.push_str(&rest[..brace]);
            rest = &rest[brace..];
            if let Some((_, length)) = placeholder(&rest[1..], needs_quotes)
                && let Some(after) = rest[1 + length..].strip_prefix('}')
            {
                text.push_str(&rest[1..=length]);
                rest = after;
            } else if let Some((name, length)) = placeholder(rest, needs_quotes)
                && !text.ends_with('$')
            {
                pieces.push((std::mem::take(&mut text), name.into()));
                rest = &rest[length..];
            } else {
                let name = in_braces(rest).filter(|_| !text.ends_with(['$', '{']));
                unquoted.extend(name.filter(|it| check_name(it).is_ok()).map(Text::from));
                text.push('{');
                rest = &rest[1..];
            }
        }
        Self { pieces, end: text + rest, unquoted }
    }

    /// Text in which nothing is a placeholder.
    pub fn literal(text: &str) -> Self {
        Self { pieces: Vec::new(), end: text.to_owned(), unquoted: Vec::new() }
    }

    /// The text around the placeholders.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(text, _)| text.as_str()).chain([self.end.as_str()])
    }

    /// The name of its placeholder, if it is that and nothing else.
    pub fn only_name(&self) -> Option<&Text> {
        self.first_name().filter(|_| self.pieces.len() == 1 && self.texts().all(str::is_empty))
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
        if let Some(name) = self.unquoted.iter().find(|name| params.get(name).is_some()) {
            return Err(format!(
                "{{{name}}} is no placeholder, but a parameter has that name; write {{\"{name}\"}}"
            ));
        }
        let mut filled = String::new();
        let mut values = Vec::new();
        for (before, name) in &self.pieces {
            let value = params.look_up(name).ok_or_else(|| missing_parameter(name, params))?;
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
    fn any_name_can_be_spelt() {
        let params = [("as-of", "1"), ("a.b", "2"), ("a_b", "3"), ("net {€}", "4"), ("2 b", "5")];
        let fill = |text| Template::new(text).fill(&params.into_iter().collect());
        assert_eq!(fill(r#"{as-of} {as_of} {a.b} {a_b} {"net {€}"}"#).unwrap(), "1 1 2 3 4");
        assert_eq!(fill(r#"{{as-of}} {{"a"}} {{{a.b}}}"#).unwrap(), r#"{as-of} {"a"} {{a.b}}"#);
        assert!(fill("{2 b}").unwrap_err().contains(r#"write {"2 b"}"#));
        for text in ["{a..z}", "{n--}", r#"{"a":"b"}"#, "{c56a4180-65aa-42ec-a945-5fd21dec0538}"] {
            assert_eq!(fill(text).unwrap(), text);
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
