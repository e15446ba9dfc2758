//! Parameters as a command's variables.

use rowcall_common::Params;
use rowcall_common::params::underscored;
use rowcall_common::text::{quoted, shorten};

const PREFIX: &str = "ROWCALL_PARAM_";

/// Linux starts no program with a variable of 128 KiB.
const VARIABLE_BYTES: usize = 100_000;

/// The limit for all parameters. Arguments and environment share 1 MiB on macOS, 2 on Linux.
const ALL_VARIABLES_BYTES: usize = 500_000;

/// What begins the log of a command that did not get all its parameters as variables.
const NOTE: &str =
    "rowcall: too large for the environment, and so only in the file $ROWCALL_PARAMS: ";

/// How much of that line the names may take.
const NOTE_NAMES_BYTES: usize = 1000;

/// What a variable costs besides its name and value: `=`, NUL and a pointer.
const VARIABLE_OVERHEAD: usize = 10;

fn is_in_shell_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The variable by which a shell reads the parameter.
pub(super) fn variable_for(name: &str) -> String {
    format!("{PREFIX}{}", underscored(name, is_in_shell_name))
}

/// A task's parameters as variables. A name that is not valid in a shell also gets an alias, with
/// `_` for each invalid character.
pub(super) struct ParamVariables<'a> {
    /// Those that fit into the environment, shortest first.
    pub given: Vec<(String, &'a str)>,
    withheld: Vec<(String, &'a str)>,
    params: &'a Params,
}

impl<'a> ParamVariables<'a> {
    pub fn new(params: &'a Params) -> Self {
        let bytes = |(name, value): &(String, &str)| name.len() + value.len() + VARIABLE_OVERHEAD;
        let own = params.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()));
        let aliases = params.aliases(is_in_shell_name);
        let aliases = aliases.map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()));
        let mut all: Vec<_> = own.chain(aliases).collect();
        all.sort_by_key(bytes);
        let mut total = 0;
        let (given, withheld) = all.into_iter().partition(|variable| {
            total += bytes(variable);
            variable.1.len() <= VARIABLE_BYTES && total <= ALL_VARIABLES_BYTES
        });
        Self { given, withheld, params }
    }

    /// Fails if the text of a script or an argument asks for a parameter, and would not get it.
    pub fn check(&self, text: &str) -> Result<(), String> {
        let is_named = |name: &str| {
            text.match_indices(name)
                .any(|it| !text[it.0 + name.len()..].starts_with(is_in_shell_name))
        };
        match self.withheld.iter().find(|(name, _)| is_named(name)) {
            Some((name, value)) => Err(format!(
                "${name} would be empty, since its {} bytes do not fit into the environment \
                 ({VARIABLE_BYTES} for one parameter, {ALL_VARIABLES_BYTES} for all); read it from \
                 the JSON file $ROWCALL_PARAMS",
                value.len()
            )),
            None => check_spellings(text, self.params),
        }
    }

    /// A line for the log if any is withheld, since Rowcall cannot see which ones a program reads.
    pub fn note(&self) -> Option<String> {
        let names: Vec<_> = self.withheld.iter().map(|(name, _)| name.as_str()).collect();
        (!names.is_empty())
            .then(|| format!("{NOTE}{}\n", shorten(&names.join(", "), NOTE_NAMES_BYTES)))
    }
}

/// The log without that line, which leaves what the command itself has printed.
pub(super) fn without_note(log: &str) -> &str {
    log.strip_prefix(NOTE).and_then(|it| it.split_once('\n')).map_or(log, |(_, rest)| rest)
}

/// Fails if the script asks for a parameter by a name that the shell would expand to nothing.
fn check_spellings(script: &str, params: &Params) -> Result<(), String> {
    let odd_names =
        || params.iter().map(|(name, _)| name).filter(|it| !it.chars().all(is_in_shell_name));
    for (at, _) in script.match_indices(PREFIX).filter(|it| script[..it.0].ends_with(['$', '{'])) {
        let rest = &script[at + PREFIX.len()..];
        let variable = rest.split(|c| !is_in_shell_name(c)).next().unwrap_or_default();
        if params.get(variable).is_some() {
            continue;
        }
        let mut spelt_so =
            odd_names().filter(|name| underscored(name, is_in_shell_name) == variable);
        match (spelt_so.next(), spelt_so.next()) {
            (Some(first), Some(second)) if params.get(first) != params.get(second) => {
                return Err(format!(
                    "${PREFIX}{variable} could be the parameter {} or {}; give the one that you \
                     mean a variable of its own, as in env = {{ NAME = '{{param=\"{first}\"}}' }}",
                    quoted(first),
                    quoted(second)
                ));
            }
            (Some(_), _) => {}
            (None, _) => {
                if let Some(name) = odd_names().find(|name| rest.starts_with(name.as_str())) {
                    return Err(format!(
                        "a shell has no variable {PREFIX}{name}; write ${}",
                        variable_for(name)
                    ));
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_values_never_crowd_short_ones_out() {
        let long = (0..30).map(|it| (format!("a{it}"), "x".repeat(90_000)));
        let others = [("huge".into(), "x".repeat(200_000)), ("short".into(), "1".to_owned())];
        let params: Params = long.chain(others).collect();
        let names: Vec<_> = ParamVariables::new(&params)
            .given
            .iter()
            .map(|(name, _)| name.replace(PREFIX, ""))
            .collect();
        assert_eq!(names, ["short", "a0", "a1", "a2", "a3", "a4"]);
    }
}
