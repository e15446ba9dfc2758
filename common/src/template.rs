//! Text with placeholders, such as `{name}`, for the values of parameters.

use std::ops::Range;

use crate::params::check_name;
use crate::text::{did_you_mean, quoted};
use crate::{Params, Text};

/// A placeholder is `{name}` or, for any name at all, `{param="name"}`. `{literal=x}` is the text
/// `{x}`, as `{{x}}` is for a single word. `${name}` and all other braces stay as they are. The two
/// long forms are long so that no program's own text, such as jq's `{"name"}`, is taken for one.
///
/// The parameters never decide what is a placeholder. Otherwise whoever submits an event could
/// replace a program's own code, such as `{print $1}`, by giving a parameter that name.
#[derive(Clone, Debug)]
pub struct Template {
    /// The text before each placeholder, and the placeholder's name.
    pieces: Vec<(String, Text)>,
    end: String,
    /// The names in braces that are not placeholders. A parameter of such a name is an error.
    braced: Vec<Text>,
}

type ValueSpans<'a> = Vec<(&'a Text, Range<usize>)>;

/// Whether `{name}` is a placeholder: words joined by `-` or `.`, with no digit at the start.
fn is_plain(name: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_uuid = name.len() == 36 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    name.split(['-', '.']).all(is_word) && !name.starts_with(char::is_numeric) && !is_uuid
}

/// If the text begins with braces, what they hold.
fn in_braces(text: &str) -> Option<&str> {
    Some(text.strip_prefix('{')?.split_once('}')?.0)
}

/// The name in the `{param="name"}` that the text begins with, and what follows.
fn long_form(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.strip_prefix("{param=\"")?.split_once('"')?;
    Some((name, rest.strip_prefix('}')?)).filter(|_| check_name(name).is_ok())
}

/// Which forms of placeholder a text may have.
#[derive(Clone, Copy, PartialEq)]
enum Forms {
    Both,
    Long,
    Neither,
}

impl Template {
    pub fn new(text: &str) -> Self {
        Self::parse(text, Forms::Both)
    }

    /// Text in which only `{param="name"}` is a placeholder, since programs read `{name}` there.
    pub fn with_long_form(text: &str) -> Self {
        Self::parse(text, Forms::Long)
    }

    /// For text that takes no parameters: resolves `{literal=…}`, and lists the names in braces.
    pub fn without_placeholders(text: &str) -> (String, Vec<Text>) {
        let Self { end, braced, .. } = Self::parse(text, Forms::Neither);
        (end, braced)
    }

    fn parse(mut rest: &str, forms: Forms) -> Self {
        let (mut pieces, mut text, mut braced) = (Vec::new(), String::new(), Vec::new());
        while let Some(brace) = rest.find('{') {
            text.push_str(&rest[..brace]);
            rest = &rest[brace..];
            let doubled = in_braces(&rest[1..])
                .filter(|it| is_plain(it) && rest[it.len() + 3..].starts_with('}'));
            let inside = in_braces(rest).filter(|_| !text.ends_with('$'));
            let long = inside.and(long_form(rest));
            let short = inside.filter(|it| is_plain(it)).map(|it| (it, &rest[it.len() + 2..]));
            let placeholder = match forms {
                Forms::Both => long.or(short),
                Forms::Long => long,
                Forms::Neither => None,
            };
            if let Some(name) = doubled {
                // `{{user.name}}` keeps both pairs, since it is some template's own placeholder.
                let pairs = if forms == Forms::Both && !name.contains(['-', '.']) { 1 } else { 2 };
                text.extend([&"{{"[..pairs], name, &"}}"[..pairs]]);
                rest = &rest[name.len() + 4..];
            } else if let Some((name, after)) = placeholder {
                pieces.push((std::mem::take(&mut text), name.into()));
                rest = after;
            } else if let Some(inside) = inside
                && let Some(literal) = inside.strip_prefix("literal=")
            {
                text.extend(["{", literal, "}"]);
                rest = &rest[inside.len() + 2..];
            } else {
                let name = long.map(|it| it.0).or(inside).filter(|_| !text.ends_with('{'));
                braced.extend(name.filter(|it| check_name(it).is_ok()).map(Text::from));
                text.push('{');
                rest = &rest[1..];
            }
        }
        Self { pieces, end: text + rest, braced }
    }

    /// Text in which nothing is a placeholder.
    pub fn literal(text: &str) -> Self {
        Self { pieces: Vec::new(), end: text.to_owned(), braced: Vec::new() }
    }

    /// The text around the placeholders.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().map(|(text, _)| text.as_str()).chain([self.end.as_str()])
    }

    /// The name of its placeholder, if it is that and nothing else.
    pub fn only_name(&self) -> Option<&Text> {
        self.first_name().filter(|_| self.pieces.len() == 1 && self.texts().all(str::is_empty))
    }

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

    /// Replaces the placeholders by their values, as `encode` spells them.
    pub fn fill_with(
        &self,
        params: &Params,
        encode: impl Fn(&str) -> String,
    ) -> Result<String, String> {
        Ok(self.substitute(params, encode)?.0)
    }

    /// Replaces the placeholders. A value cannot use `..` to leave a folder that the text names.
    pub fn fill(&self, params: &Params) -> Result<String, String> {
        self.fill_path(params, str::to_owned)
    }

    /// The filled text, and where each value stands in it.
    fn substitute(
        &self,
        params: &Params,
        encode: impl Fn(&str) -> String,
    ) -> Result<(String, ValueSpans<'_>), String> {
        if let Some(name) = self.braced.iter().find(|name| params.get(name).is_some()) {
            return Err(format!(
                "{{{name}}} names a parameter, but is no placeholder here; write \
                 {{param=\"{name}\"}} for its value, or {{literal={name}}} to keep the text"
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
        let (filled, values) = self.substitute(params, encode)?;
        let Some(folder) = self.prefix().rfind('/') else { return Ok(filled) };
        let mut start = folder + 1;
        for step in filled[start..].split(['/', '?']) {
            let is_in_step = |at: &Range<usize>| at.start <= start + 2 && start <= at.end;
            if let Some((name, at)) = values.iter().find(|(_, at)| step == ".." && is_in_step(at)) {
                let (value, folder) = (quoted(&filled[at.clone()]), quoted(&filled[..=folder]));
                return Err(format!("the value {value} of {name} would lead out of {folder}"));
            }
            start += step.len() + 1;
        }
        Ok(filled)
    }
}

/// The message for a parameter that a task needs and was not given.
pub fn missing_parameter(name: &str, params: &Params) -> String {
    let suggestion = did_you_mean(name, params.iter().map(|(name, _)| name));
    // SQL reads `:as-of` as a subtraction from `:as`.
    let goes_on = |rest: &str| rest.starts_with(|c: char| !c.is_alphanumeric() && c != '_');
    let mut names = params.iter().map(|(other, _)| other);
    let longer = names.find(|other| other.strip_prefix(name).is_some_and(goes_on));
    let advice = if let Some(other) = longer {
        format!("; did you mean {}? In SQL, that is :\"{other}\"", quoted(other))
    } else if suggestion.is_empty() {
        format!("; give it to the map, or with -p {name}=VALUE")
    } else {
        suggestion
    };
    format!("the parameter {} is missing{advice}", quoted(name))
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
        let all = r#"{as-of} {as_of} {a.b} {a_b} {param="net {€}"} {param="a_b"}"#;
        assert_eq!(fill(all).unwrap(), "1 1 2 3 4 3");
        assert_eq!(fill("{literal=as-of} {literal=2 b}").unwrap(), "{as-of} {2 b}");
        assert!(fill("{2 b}").unwrap_err().contains(r#"write {param="2 b"}"#));
        let quoted = [r#"{"a_b"}"#, r#"{"2 b"}"#, r#"{{"a_b"}}"#, r#"{"a":"b"}"#];
        let others = ["{{as-of}}", "{{{a.b}}}", "{a..z}", "{c56a4180-65aa-42ec-a945-5fd21dec0538}"];
        for text in quoted.into_iter().chain(others).chain(["{n--}"]) {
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
