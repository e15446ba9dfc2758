//! `command`: a program, with parameters in and outputs out.

mod files;
mod interpreters;
mod output;
mod piped;
mod processes;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{PipeReader, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::sys::signal::Signal;
pub(crate) use piped::{Piped, Pipes};
pub(crate) use processes::Processes;
use rowcall_common::Params;
use rowcall_common::job::EXIT_CODE;
use rowcall_common::task::{Effect, Task};
use rowcall_common::text::quoted;
use rowcall_config::FileError;
use serde::Deserialize;
use toml::Spanned;

use self::files::Files;
use self::output::Output;
use self::processes::Tree;
use super::{Host, Kind, effect_without_marks};
use crate::attempt::{Attempt, Ending};
use crate::definitions::Definition;
use crate::template::Template;

const SHELL: &str = "/bin/sh";

/// Linux starts no program with a variable of 128 KiB.
const VARIABLE_BYTES: usize = 100_000;

/// For all parameters' variables. Arguments and environment share 1 MiB on macOS, and 2 on Linux.
const ALL_VARIABLES_BYTES: usize = 500_000;

/// What a variable costs beside its parameter's name and value: the prefix, `=`, NUL and a pointer.
const VARIABLE_OVERHEAD: usize = 24;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    run: Option<Vec<Spanned<String>>>,
    shell: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    idempotent: bool,
}

struct Command {
    program: PathBuf,
    arguments: Vec<Template>,
    folder: PathBuf,
    /// The server's variables that the program does not inherit.
    withheld: Vec<OsString>,
    env: Vec<(String, String)>,
    idempotent: bool,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn Kind>, FileError> {
    Ok(Arc::new(Command::new(definition, definition.parse()?)?))
}

impl Command {
    fn new(definition: &Definition<'_>, written: Written) -> Result<Self, FileError> {
        let folder = definition.document.folder();
        let mut arguments = match (&written.run, &written.shell) {
            (Some(run), None) if run.first().is_some_and(|it| !it.get_ref().is_empty()) => {
                let words: Vec<_> = run.iter().map(|word| Template::new(word.get_ref())).collect();
                if let Some((index, cause)) = interpreters::find_code_from_parameter(&words) {
                    return Err(definition.fault(run[index].span(), cause));
                }
                words
            }
            (None, Some(script)) => [SHELL, "-c", script].map(Template::literal).into(),
            _ => {
                let cause =
                    "give either run or shell: a list of a program and its arguments, or a script";
                return Err(definition.fault(definition.span(), cause));
            }
        };
        let program = arguments.remove(0);
        let program = program.prefix();
        let program = if program.contains('/') { folder.join(program) } else { program.into() };

        let mut env = Vec::new();
        for (name, value) in &written.env {
            let fault = |cause| definition.fault(value.span(), cause);
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(fault(format!("{} is no name for a variable", quoted(name))));
            }
            let expanded =
                definition.variables.clone().expand(value.get_ref(), |_, it| it.to_owned());
            env.push((name.clone(), expanded.map_err(fault)?));
        }
        let secrets = &definition.settings.secret_variables;
        let is_withheld = |name: &OsString| {
            let name = name.to_string_lossy();
            name.starts_with("ROWCALL_") || name == "PGPASSWORD" || secrets.contains(&*name)
        };
        let withheld = std::env::vars_os().map(|(name, _)| name).filter(is_withheld).collect();
        let idempotent = written.idempotent;
        Ok(Self { program, arguments, folder, withheld, env, idempotent })
    }
}

impl Kind for Command {
    fn effect(&self) -> Effect {
        effect_without_marks(self.idempotent)
    }

    fn run<'a>(&'a self, attempt: &'a Arc<Attempt>, host: &'a Host) -> BoxFuture<'a, Ending> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            if !attempt.claim_stands().await {
                return Ending::stopped(Effect::None);
            }
            match self.start(&attempt.task, &host.processes, None) {
                Ok((tree, output, files)) => self.follow(tree, output, &files, attempt).await,
                Err(message) => Ending::failed(Effect::None, message),
            }
        })
    }
}

impl Command {
    /// `pipes` are its standard input and output, if it is talked to.
    fn start<'a>(
        &self,
        task: &Task,
        processes: &'a Processes,
        pipes: Option<(PipeReader, PipeWriter)>,
    ) -> Result<(Tree<'a>, Output, Files), String> {
        let params = task.params();
        // Clearing the environment, or any hook before exec, would cost a fork of this process.
        let mut command = tokio::process::Command::new(&self.program);
        for argument in &self.arguments {
            command.arg(argument.fill(&params)?);
        }
        for name in &self.withheld {
            command.env_remove(name);
        }
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        for (name, value) in fitting_variables(&params) {
            command.env(format!("ROWCALL_PARAM_{name}"), value);
        }
        command
            .env("PWD", &self.folder)
            .env("ROWCALL_EVENT_ID", &*task.work.eventid)
            .env("ROWCALL_NODE", &*task.work.path)
            .env("ROWCALL_ATTEMPT", task.turn.attempt.to_string())
            .env("ROWCALL_TASK_KEY", task.key())
            .envs(task.work.event_status.map(|it| ("ROWCALL_EVENT_STATUS", it.as_str())));

        let (ticket, files) = processes
            .ticket()
            .and_then(|ticket| Files::create(&ticket.file_stem(), &params).map(|it| (ticket, it)))
            .map_err(|error| format!("cannot prepare the command's temporary files: {error}"))?;
        command.env("ROWCALL_PARAMS", &files.params).env("ROWCALL_OUTPUT", &files.outputs);
        let started = Output::open().and_then(|(output, writer)| {
            match pipes {
                Some((input, output)) => command.stdin(input).stdout(output),
                None => command.stdin(Stdio::null()).stdout(writer.try_clone()?),
            };
            command.current_dir(&self.folder).stderr(writer);
            Ok((ticket.spawn(command)?, output, files))
        });
        started.map_err(|error| {
            let mend = match error.kind() {
                std::io::ErrorKind::ArgumentListTooLong => {
                    "; read long values from $ROWCALL_PARAMS"
                }
                std::io::ErrorKind::NotFound
                    if self.program.is_absolute() && self.program.exists() =>
                {
                    "; the interpreter on its #! line is missing, or the line ends in CRLF"
                }
                _ => "",
            };
            format!("cannot start {}: {error}{mend}", quoted(&self.program.to_string_lossy()))
        })
    }

    async fn follow(
        &self,
        mut tree: Tree<'_>,
        mut output: Output,
        files: &Files,
        attempt: &Attempt,
    ) -> Ending {
        let waiting = async {
            let status = tokio::select! {
                biased;
                status = tree.wait() => Some(status),
                () = attempt.end.cancelled() => None,
            };
            // What a failed command leaves running would work beside the next attempt.
            match &status {
                Some(Ok(status)) if status.success() || !tree.has_members() => tree.release(),
                _ => tree.end().await,
            }
            status
        };
        let status = tokio::select! {
            biased;
            status = waiting => status,
            never = output.copy_to(attempt) => match never {},
        };
        output.finish(attempt);
        let effect = self.effect();
        match status {
            None => Ending::stopped(effect),
            Some(Err(error)) => Ending::failed(effect, format!("cannot wait for it: {error}")),
            Some(Ok(status)) if status.success() => match files.read_outputs() {
                Ok(outputs) => Ending::completed(outputs),
                Err(cause) => Ending::failed(effect, format!("$ROWCALL_OUTPUT {cause}")),
            },
            Some(Ok(status)) => {
                let line = crate::lock(&attempt.log).last_line();
                let line = line.map(|line| format!(": {line}")).unwrap_or_default();
                let code = status.code().filter(|_| attempt.task.work.job.is_some());
                let outputs = code.map(|code| (EXIT_CODE, code.to_string())).into_iter().collect();
                Ending { outputs, ..Ending::failed(effect, describe(status) + &line) }
            }
        }
    }
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exit status {code}"),
        (_, Some(Ok(signal))) => format!("killed by {signal}"),
        _ => status.to_string(),
    }
}

/// The parameters that fit into the environment. The shortest go first.
fn fitting_variables(params: &Params) -> impl Iterator<Item = (&str, &str)> {
    let bytes = |(name, value): &(&str, &str)| name.len() + value.len() + VARIABLE_OVERHEAD;
    let mut all: Vec<_> = params.iter().map(|(name, value)| (&**name, &**value)).collect();
    all.sort_by_key(bytes);
    let mut total = 0;
    all.into_iter().take_while(move |variable| {
        total += bytes(variable);
        variable.1.len() <= VARIABLE_BYTES && total <= ALL_VARIABLES_BYTES
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_values_never_crowd_short_ones_out() {
        let long = (0..30).map(|it| (format!("a{it}"), "x".repeat(90_000)));
        let others = [("huge".into(), "x".repeat(200_000)), ("short".into(), "1".to_owned())];
        let params: Params = long.chain(others).collect();
        let names: Vec<_> = fitting_variables(&params).map(|(name, _)| name).collect();
        assert_eq!(names, ["short", "a0", "a1", "a2", "a3", "a4"]);
    }
}
