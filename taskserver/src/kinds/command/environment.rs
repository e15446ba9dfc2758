//! Parameters as a command's variables.

use rowcall_common::Params;
use rowcall_common::params::underscored;
use rowcall_common::text::quoted;

const PREFIX: &str = "ROWCALL_PARAM_";

/// Linux starts no program with a variable of 128 KiB.
const VARIABLE_BYTES: usize = 100_000;

/// For all parameters' variables. Arguments and environment share 1 MiB on macOS, and 2 on Linux.
const ALL_VARIABLES_BYTES: usize = 500_000;

/// What a variable costs beside its name and value: `=`, NUL and a pointer.
const VARIABLE_OVERHEAD: usize = 10;

fn is_in_shell_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The variable by which a shell reads the parameter.
pub(super) fn variable_for(name: &str) -> String {
    format!("{PREFIX}{}", underscored(name, is_in_shell_name))
}

/// The parameters that fit into the environment, shortest first. One whose name a shell cannot
/// spell is there a second time, with `_` for the characters in question.
pub(super) fn variables(params: &Params) -> impl Iterator<Item = (String, &str)> {
    let bytes = |(name, value): &(String, &str)| name.len() + value.len() + VARIABLE_OVERHEAD;
    let own = params.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()));
    let aliases = params.aliases(is_in_shell_name);
    let aliases = aliases.map(|(name, value)| (format!("{PREFIX}{name}"), value.as_str()));
    let mut all: Vec<_> = own.chain(aliases).collect();
    all.sort_by_key(bytes);
    let mut total = 0;
    all.into_iter().take_while(move |variable| {
        total += bytes(variable);
        variable.1.len() <= VARIABLE_BYTES && total <= ALL_VARIABLES_BYTES
    })
}

/// Fails if the script asks for a parameter in a way that the shell would answer with nothing.
pub(super) fn check_script(script: &str, params: &Params) -> Result<(), String> {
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
                     mean a variable of its own, as in env = {{ NAME = '{{\"{first}\"}}' }}",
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
        let names: Vec<_> = variables(&params).map(|(name, _)| name.replace(PREFIX, "")).collect();
        assert_eq!(names, ["short", "a0", "a1", "a2", "a3", "a4"]);
    }
}
