//! Finding the arguments that a program would run as code. No parameter may reach those.

use rowcall_common::template::Template;

struct Interpreter {
    /// Without a version at the end.
    names: &'static [&'static str],
    /// The short options whose value is code.
    code_options: &'static str,
    long_code_options: &'static [&'static str],
    /// The short options that take a value which is not code.
    value_options: &'static str,
    /// The long options that take values in further words, and how many.
    long_value_options: &'static [(&'static str, usize)],
    operand: Operand,
}

/// The meaning of the first argument that is not an option.
#[derive(PartialEq)]
enum Operand {
    /// A script's file, or a program. What follows belongs to that.
    Program,
    /// Code, unless `-f` named a file.
    Code,
    /// Something else. Options may follow.
    Data,
}

const fn interpreter(
    names: &'static [&'static str],
    code_options: &'static str,
    long_code_options: &'static [&'static str],
    value_options: &'static str,
    operand: Operand,
) -> Interpreter {
    Interpreter {
        names,
        code_options,
        long_code_options,
        value_options,
        long_value_options: &[],
        operand,
    }
}

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"];

/// Programs that run the program which their arguments name.
const WRAPPERS: &[&str] = &["env", "sudo", "nohup", "nice", "setsid", "timeout", "flock"];

const JQ_OPTIONS: &[(&str, usize)] = &[
    ("--arg", 2),
    ("--argjson", 2),
    ("--slurpfile", 2),
    ("--rawfile", 2),
    ("--argfile", 2),
    ("--indent", 1),
    ("--library-path", 1),
];

const INTERPRETERS: &[Interpreter] = &[
    interpreter(SHELLS, "c", &["--command"], "oO", Operand::Program),
    interpreter(&["python", "pypy"], "c", &[], "WX", Operand::Program),
    interpreter(&["perl", "ruby", "lua", "Rscript"], "eE", &[], "I", Operand::Program),
    interpreter(&["node", "nodejs"], "ep", &["--eval", "--print"], "r", Operand::Program),
    interpreter(&["php"], "r", &[], "d", Operand::Program),
    interpreter(&["pwsh"], "c", &["-Command"], "", Operand::Program),
    interpreter(&["env", "sudo", "nohup", "nice", "setsid"], "S", &[], "ugnC", Operand::Program),
    interpreter(&["awk", "gawk", "mawk"], "e", &[], "vFf", Operand::Code),
    Interpreter {
        long_value_options: JQ_OPTIONS,
        ..interpreter(&["jq", "gojq", "jaq"], "", &[], "L", Operand::Code)
    },
    interpreter(&["su", "runuser", "psql"], "c", &["--command"], "", Operand::Data),
    interpreter(&["mysql", "mariadb"], "e", &["--execute"], "", Operand::Data),
];

/// The index of the program that the wrappers at the start run: the first word that is no wrapper,
/// option, number, assignment or value of a wrapper's option.
fn wrapped_program(words: &[Template]) -> Option<usize> {
    let mut value_is_next = false;
    words.iter().position(|word| {
        let text = word.prefix();
        let name = text.rsplit('/').next().unwrap_or(text);
        let is_option = text.starts_with('-');
        let is_value = !is_option && std::mem::take(&mut value_is_next);
        value_is_next |= name == "flock" || ["-u", "-g", "-s"].contains(&text);
        let is_setting =
            text.contains('=') || text.starts_with(char::is_numeric) || text.is_empty();
        !(is_option || is_value || is_setting || WRAPPERS.contains(&name))
    })
}

/// The index of a word in which a parameter would choose the program or become code, and why.
pub(super) fn find_code_from_parameter(words: &[Template]) -> Option<(usize, String)> {
    if let Some(name) = words.first()?.first_name() {
        return Some((0, format!("{{{name}}} would let a parameter choose the program")));
    }
    let wrapped = wrapped_program(words);
    // Any word may be the interpreter, after a wrapper such as `timeout`.
    words.iter().enumerate().find_map(|(at, word)| {
        let program = word.prefix().rsplit('/').next().filter(|_| word.first_name().is_none())?;
        let family = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let interpreter = INTERPRETERS.iter().find(|it| it.names.contains(&family))?;
        // Further on, a word such as `env` or `node` is more likely an argument than a program.
        let is_surely_program =
            at == 0 || (Some(at) == wrapped && interpreter.operand == Operand::Code);
        let index = at + 1 + interpreter.find_code(&words[at + 1..], is_surely_program)?;
        let name = words[index].first_name()?;
        let variable = super::environment::variable_for(name);
        let cause = format!(
            "{{{name}}} would become part of the code that {program} runs; pass it as a further \
             argument, or read the variable {variable} (for the text itself, write \
             {{literal={name}}})"
        );
        Some((index, cause))
    })
}

impl Interpreter {
    fn find_code(&self, arguments: &[Template], is_surely_program: bool) -> Option<usize> {
        let (mut code_is_next, mut values_to_come, mut has_code) = (false, 0, false);
        for (index, argument) in arguments.iter().enumerate() {
            let (text, has_parameter) = (argument.prefix(), argument.first_name().is_some());
            if values_to_come > 0 {
                values_to_come -= 1;
                continue;
            }
            let is_code = if text.starts_with('-') {
                let (takes_code, is_attached) = self.takes_code(text);
                code_is_next |= takes_code && !is_attached && !has_parameter;
                let value_is_next = !takes_code
                    && !has_parameter
                    && !text.starts_with("--")
                    && text.ends_with(|c| self.value_options.contains(c))
                    && (text.len() == 2 || self.names == SHELLS);
                let long = self.long_value_options.iter().find(|(option, _)| *option == text);
                values_to_come = long.map_or(usize::from(value_is_next), |(_, count)| *count);
                has_code |= takes_code || (self.operand == Operand::Code && self.names_file(text));
                takes_code
            } else if std::mem::take(&mut code_is_next) {
                // An interpreter that takes code by `-e` accepts that option several times.
                if !has_parameter
                    && self.operand != Operand::Data
                    && !self.code_options.contains('e')
                {
                    return None;
                }
                true
            } else if self.operand == Operand::Data
                || self.code_options == "S" && text.contains('=')
            {
                false
            } else {
                let is_code = self.operand == Operand::Code || text.is_empty();
                return (has_parameter && is_code && is_surely_program && !has_code)
                    .then_some(index);
            };
            if is_code && has_parameter {
                return Some(index);
            }
        }
        None
    }

    /// Whether the option says that the code is in a file: `-f`, also among other flags.
    fn names_file(&self, option: &str) -> bool {
        let mut flags = option[1..].chars().take_while(char::is_ascii_alphabetic);
        option == "--from-file"
            || flags.find(|c| *c == 'f' || self.value_options.contains(*c)) == Some('f')
    }

    /// Whether the option's value is code, and whether that value is in the same word.
    fn takes_code(&self, option: &str) -> (bool, bool) {
        let name = option.split('=').next().unwrap_or_default();
        if self.long_code_options.contains(&name) || option.starts_with("--") {
            return (self.long_code_options.contains(&name), name != option);
        }
        let is_code_letter = |c| self.code_options.contains(c);
        let is_flags = option[1..].chars().all(|c| c.is_ascii_alphabetic()) && option.len() <= 5;
        let in_cluster = is_flags
            && (option.ends_with(is_code_letter) || self.names == SHELLS && option.contains('c'));
        let leads = option[1..].starts_with(is_code_letter);
        (in_cluster || leads, !in_cluster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(line: &str) -> Option<usize> {
        let words: Vec<_> = line.split(' ').map(Template::new).collect();
        find_code_from_parameter(&words).map(|(index, _)| index)
    }

    #[test]
    fn a_parameter_never_becomes_code() {
        for line in [
            "{x}",
            "bin/{x}",
            "sh -c echo_{x}",
            "/bin/bash -o pipefail -ce -- {x}",
            "bash -euo pipefail -c {x}",
            "timeout 5 sh -c {x}",
            "sudo -u batch flock -n lock jq .{x}",
            "env A=1 {x}",
            "sh {x}",
            "python3.12 -u -c print({x})",
            "python3 -cprint({x})",
            "perl -e 1 -e {x}",
            "node --eval=f({x})",
            "su batch -c {x}",
            "psql -d erp -c select_{x}",
            "awk -F , /{x}/",
            "jq -nc {x}",
            "timeout 5 jq --arg a b --indent 1 -L lib .{x}",
        ] {
            assert_eq!(refused(line), Some(line.matches(' ').count()), "{line}");
        }
    }

    #[test]
    fn a_parameter_may_be_data() {
        for line in [
            "sh -c echo_$1 sh {x}",
            "sh -c echo_${x}",
            "bash load.sh -c {x}",
            "python3 extract.py -c {x}",
            "python3 -m extract {x}",
            "python3 -c code {x}",
            "perl -e code {x}",
            "env A={x} load",
            "kubectl drain node {x}",
            "psql -v d={x} -f load.sql {x}",
            "mysql -ureporte {x}",
            "awk -v d={x} /a/ {x}",
            "awk -f a.awk {x}",
            "grep -c {x}",
            "grep jq {x}",
            "timeout 5 grep -c jq in-{x}.txt",
            "jq --arg a {x} --argjson b {x} .[$a] {x}",
            "jq -rf a.jq {x}",
            "jq --from-file jq/{x}.jq",
        ] {
            assert_eq!(refused(line), None, "{line}");
        }
    }
}
