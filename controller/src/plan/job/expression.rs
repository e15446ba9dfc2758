//! Substitution: JSL's `#{operator['name']}?:default;` and xJCL's `${name}`.

use rowcall_common::text::quoted;
use rowcall_common::{Text, limits};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    JobParameters,
    JobProperties,
    SystemProperties,
    PartitionPlan,
}

/// The expression that the text begins with, and what follows it.
pub(super) fn expression(text: &str) -> Option<(Operator, &str, &str)> {
    let (operator, rest) = [
        ("#{jobParameters['", Operator::JobParameters),
        ("#{jobProperties['", Operator::JobProperties),
        ("#{systemProperties['", Operator::SystemProperties),
        ("#{partitionPlan['", Operator::PartitionPlan),
    ]
    .into_iter()
    .find_map(|(start, operator)| Some((operator, text.strip_prefix(start)?)))?;
    let (name, rest) = rest.split_at(rest.find('\'')?);
    Some((operator, name, rest.strip_prefix("']}")?))
}

/// Whether some `#{` begins no expression, and so stays as it is.
pub(super) fn has_stray_opening(text: &str) -> bool {
    text.match_indices("#{").any(|(at, _)| expression(&text[at..]).is_none())
}

pub(super) fn too_large() -> String {
    format!("substitution gives more than the limit of {} MiB", limits::JOB_BYTES >> 20)
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > limits::JOB_DEPTH {
        let most = limits::JOB_DEPTH;
        return Err(format!("substitutions are nested deeper than {most} levels, or in a circle"));
    }
    Ok(())
}

fn append(out: &mut String, text: &str) -> Result<(), String> {
    out.push_str(text);
    if out.len() > limits::JOB_BYTES { Err(too_large()) } else { Ok(()) }
}

/// Gives a name's value. Its error counts only where no default follows the expression.
type LookUp<'a> = &'a dyn Fn(Operator, &str) -> Result<Text, String>;

pub(super) fn no_values(_: Operator, _: &str) -> Result<Text, String> {
    Ok(Text::default())
}

/// Substitutes a JSL attribute. Substituted text is never searched for further expressions.
pub(super) fn jsl(text: &str, look_up: LookUp<'_>) -> Result<String, String> {
    let mut out = String::new();
    jsl_until_end(text, look_up, 0, &mut out)?;
    Ok(out)
}

/// Inside a default (`depth` above 0), this stops after the `;` and returns the rest.
fn jsl_until_end<'a>(
    mut rest: &'a str,
    look_up: LookUp<'_>,
    depth: usize,
    out: &mut String,
) -> Result<&'a str, String> {
    check_depth(depth)?;
    while let Some(at) = rest.find(|c| c == '#' || (c == ';' && depth > 0)) {
        append(out, &rest[..at])?;
        if let Some(after) = rest[at..].strip_prefix(';') {
            return Ok(after);
        }
        let Some((operator, name, after)) = expression(&rest[at..]) else {
            out.push('#');
            rest = &rest[at + 1..];
            continue;
        };
        let (value, default) = (look_up(operator, name), after.strip_prefix("?:"));
        let value = if default.is_some() { value.unwrap_or_default() } else { value? };
        append(out, &value)?;
        rest = match default {
            None => after,
            Some(default) if value.is_empty() => jsl_until_end(default, look_up, depth + 1, out)?,
            Some(unused) => jsl_until_end(unused, &no_values, depth + 1, &mut String::new())?,
        };
    }
    append(out, rest).map(|()| "")
}

/// A variable's value. A default may contain variables itself, and a given value may not.
pub(super) enum Variable {
    Given(Text),
    Default(Text),
}

/// Why an xJCL value cannot be substituted.
#[derive(Debug, PartialEq)]
pub(super) enum Unresolved {
    Variable(String),
    Malformed(String),
}

impl From<String> for Unresolved {
    fn from(cause: String) -> Self {
        Self::Malformed(cause)
    }
}

impl std::fmt::Display for Unresolved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Variable(name) => write!(
                f,
                "the variable {} has no value; give it as a parameter, or a default in <substitution-props>",
                quoted(name)
            ),
            Self::Malformed(cause) => f.write_str(cause),
        }
    }
}

/// Substitutes an xJCL attribute or text.
pub(super) fn xjcl(
    text: &str,
    look_up: &dyn Fn(&str) -> Option<Variable>,
) -> Result<String, Unresolved> {
    let mut out = String::new();
    Expansion { look_up, work: 0 }.until_end(text, false, 0, &mut out)?;
    Ok(out)
}

struct Expansion<'a> {
    look_up: &'a dyn Fn(&str) -> Option<Variable>,
    /// Counts substitutions, since defaults that name each other twice take exponential time.
    work: usize,
}

impl Expansion<'_> {
    /// Inside a variable's name, this stops after the `}` and returns the rest.
    fn until_end<'t>(
        &mut self,
        mut rest: &'t str,
        is_name: bool,
        depth: usize,
        out: &mut String,
    ) -> Result<&'t str, Unresolved> {
        const MOST_VARIABLES: usize = 1000;
        check_depth(depth)?;
        while let Some(at) = rest.find(|c| c == '$' || (c == '}' && is_name)) {
            append(out, &rest[..at])?;
            if let Some(after) = rest[at..].strip_prefix('}') {
                return Ok(after);
            }
            let Some(inside) = rest[at..].strip_prefix("${") else {
                out.push('$');
                rest = &rest[at + 1..];
                continue;
            };
            self.work += 1;
            if self.work > MOST_VARIABLES {
                return Err(format!("one value takes over {MOST_VARIABLES} substitutions").into());
            }
            let mut name = String::new();
            rest = self.until_end(inside, true, depth + 1, &mut name)?;
            match (self.look_up)(&name).ok_or(Unresolved::Variable(name))? {
                Variable::Given(value) => append(out, &value)?,
                Variable::Default(value) => drop(self.until_end(&value, false, depth + 1, out)?),
            }
        }
        if is_name {
            return Err("a ${ has no closing }".to_owned().into());
        }
        append(out, rest)?;
        Ok("")
    }
}
