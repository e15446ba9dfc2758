//! The kind `command`: runs a program, which gets the task's parameters and may give outputs.

mod cause;
mod environment;
mod exit_codes;
mod files;
mod interpreters;
mod output;
mod piped;
mod processes;
mod session;

use std::collections::BTreeMap;
use std::io::{PipeReader, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use nix::sys::signal::Signal;
pub(crate) use piped::PipedProgram;
pub(crate) use processes::Processes;
use rowcall_common::Reread;
use rowcall_common::job::EXIT_CODE;
use rowcall_common::task::Effect;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_config::FileError;
use serde::Deserialize;
use toml::Spanned;

use self::environment::ParamVariables;
use self::exit_codes::ExitCodes;
use self::files::CommandFiles;
use self::output::OutputPipe;
use self::processes::ProcessTree;
use super::{ServerContext, TaskKind, effect_without_commit_records};
use crate::attempt::{Attempt, AttemptResult};
use crate::definitions::Definition;
use crate::secrets::is_secret_name;

const SHELL: &str = "/bin/sh";

const SET_E_HINT: &str =
    " (a shell script stops at the first command that fails; after `set +e` it goes on)";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct CommandConfig {
    run: Option<Vec<Spanned<String>>>,
    shell: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    idempotent: bool,
    ok_exit: Option<Vec<u8>>,
    retry_exit: Option<Vec<u8>>,
}

struct Command {
    program: PathBuf,
    arguments: Vec<Template>,
    /// The text of `shell`, which is also the last argument.
    script: Option<String>,
    folder: PathBuf,
    env: Vec<(String, Reread<Template>)>,
    idempotent: bool,
    exit_codes: ExitCodes,
}

pub(super) fn build(definition: &Definition<'_>) -> Result<Arc<dyn TaskKind>, FileError> {
    Ok(Arc::new(Command::new(definition, definition.parse()?)?))
}

impl Command {
    fn new(definition: &Definition<'_>, config: CommandConfig) -> Result<Self, FileError> {
        let folder = definition.document.folder();
        let mut arguments = match (&config.run, &config.shell) {
            (Some(run), None) if run.first().is_some_and(|it| !it.get_ref().is_empty()) => {
                let words: Vec<_> = run.iter().map(|word| Template::new(word.get_ref())).collect();
                if let Some((index, cause)) = interpreters::find_code_from_parameter(&words) {
                    return Err(definition.fault(run[index].span(), cause));
                }
                words
            }
            (None, Some(script)) => [SHELL, "-ec", script].map(Template::literal).into(),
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
        for (name, value) in &config.env {
            let fault = |cause| definition.fault(value.span(), cause);
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(fault(format!("{} is no name for a variable", quoted(name))));
            }
            let (now, value) =
                definition.expand(value.span(), Template::with_long_form(value.get_ref()))?;
            if is_secret_name(name) && now.first_name().is_none() {
                definition.add_secret(now.prefix());
            }
            env.push((name.clone(), value));
        }
        let (script, idempotent) = (config.shell, config.idempotent);
        let exit_codes = ExitCodes::new(config.ok_exit, config.retry_exit, script.as_deref())
            .map_err(|cause| definition.fault(definition.span(), cause))?;
        Ok(Self { program, arguments, script, folder, env, idempotent, exit_codes })
    }
}

impl TaskKind for Command {
    fn effect(&self) -> Effect {
        effect_without_commit_records(self.idempotent)
    }

    fn run<'a>(
        &'a self,
        attempt: &'a Arc<Attempt>,
        host: &'a ServerContext,
    ) -> BoxFuture<'a, AttemptResult> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            if !attempt.confirm_claim().await {
                return AttemptResult::stopped(Effect::None);
            }
            match self.start(attempt, host, None) {
                Ok((tree, output, files)) => self.supervise(tree, output, &files, attempt).await,
                Err(message) => AttemptResult::failed(Effect::None, message),
            }
        })
    }
}

impl Command {
    /// `pipes` become the program's standard input and output, if it is a [`PipedProgram`].
    fn start<'a>(
        &self,
        attempt: &Attempt,
        host: &'a ServerContext,
        pipes: Option<(PipeReader, PipeWriter)>,
    ) -> Result<(ProcessTree<'a>, OutputPipe, CommandFiles), String> {
        let task = &attempt.task;
        let params = task.params();
        let for_templates = task.with_keys(params.clone());
        let variables = ParamVariables::new(&params);
        self.arguments.iter().flat_map(Template::texts).try_for_each(|it| variables.check(it))?;
        if let Some(note) = variables.note() {
            attempt.print(&note);
        }
        let (reservation, files) = host
            .processes
            .reserve()
            .and_then(|reservation| {
                CommandFiles::create(&reservation.file_stem(), &params).map(|it| (reservation, it))
            })
            .map_err(|error| format!("cannot prepare the command's temporary files: {error}"))?;
        // Clearing the environment, or any hook before exec, would cost a fork of this process.
        let mut command = session::command(&self.program, reservation.guards_group);
        for argument in &self.arguments {
            command.arg(argument.fill(&for_templates)?);
        }
        for name in &host.secrets.withheld {
            command.env_remove(name);
        }
        for (name, value) in &self.env {
            command.env(name, value.read()?.fill(&for_templates)?);
        }
        let path = command.as_std().get_envs().find(|(name, _)| *name == "PATH");
        let path = path.and_then(|(_, value)| value).map(ToOwned::to_owned);
        let check = || session::check(&self.program, path.as_deref(), &self.folder);
        if session::uses_setsid() {
            check().map_err(|cause| self.cannot_start(&cause))?;
        }
        command
            .envs(variables.given)
            .env("PWD", &self.folder)
            .env("ROWCALL_EVENT_ID", &*task.work.eventid)
            .env("ROWCALL_NODE", &*task.work.path)
            .env("ROWCALL_ATTEMPT", task.spec.attempt.to_string())
            .env("ROWCALL_TASK_KEY", task.key())
            .envs(task.work.event_status.map(|it| ("ROWCALL_EVENT_STATUS", it.as_str())));
        command.env("ROWCALL_PARAMS", &files.params).env("ROWCALL_OUTPUT", &files.outputs);
        let started = OutputPipe::open().and_then(|(output, writer)| {
            match pipes {
                Some((input, output)) => command.stdin(input).stdout(output),
                None => command.stdin(Stdio::null()).stdout(writer.try_clone()?),
            };
            command.current_dir(&self.folder).stderr(writer);
            Ok((reservation.spawn(command)?, output, files))
        });
        started.map_err(|error| {
            let is_too_long = error.kind() == std::io::ErrorKind::ArgumentListTooLong;
            let advice = if is_too_long { "; read long values from $ROWCALL_PARAMS" } else { "" };
            self.cannot_start(&check().err().unwrap_or_else(|| format!("{error}{advice}")))
        })
    }

    fn cannot_start(&self, cause: &str) -> String {
        format!("cannot start {}: {cause}", quoted(&self.program.to_string_lossy()))
    }

    /// Describes a command that has exited by itself with a failure.
    fn failure(&self, status: ExitStatus, attempt: &Attempt) -> AttemptResult {
        let output = crate::lock(&attempt.log).end();
        let cause = cause::find(environment::without_note(&output));
        if let (Some(code), Some(line)) = (status.code(), &cause)
            && self.script.is_none()
            && session::is_failure_to_start(code, line)
        {
            return AttemptResult::failed(self.effect(), self.cannot_start(line));
        }
        let mut message = describe(status);
        // A command such as `grep -q` fails silently, so the output may be from an earlier one.
        let may_be_earlier = self.script.as_deref().is_some_and(|it| !fails_at_its_end(it, status));
        let link = if may_be_earlier { "; the script's output ends with:" } else { ":" };
        message.extend(cause.map(|cause| format!("{link} {cause}")));
        if let (Some(script), Some(code)) = (&self.script, status.code())
            && may_have_stopped_early(script, code)
        {
            message.push_str(SET_E_HINT);
        }
        let code = status.code().filter(|_| attempt.task.work.job.is_some());
        let outputs = code.map(|code| (EXIT_CODE, code.to_string())).into_iter().collect();
        let is_final = self.exit_codes.is_final(status);
        AttemptResult { outputs, is_final, ..AttemptResult::failed(self.effect(), message) }
    }

    /// Copies the command's output to the log until the command exits or the attempt is ended.
    async fn supervise(
        &self,
        mut tree: ProcessTree<'_>,
        mut output: OutputPipe,
        files: &CommandFiles,
        attempt: &Attempt,
    ) -> AttemptResult {
        let waiting = async {
            let status = tokio::select! {
                biased;
                status = tree.wait() => Some(status),
                () = attempt.end.cancelled() => None,
            };
            // What a failed command leaves running is ended, or it would overlap the next attempt.
            match &status {
                Some(Ok(status)) if self.exit_codes.is_success(*status) || !tree.has_members() => {
                    tree.release()
                }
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
            None => AttemptResult::stopped(effect),
            Some(Err(error)) => {
                AttemptResult::failed(effect, format!("cannot wait for it: {error}"))
            }
            Some(Ok(status)) if self.exit_codes.is_success(status) => match files.read_outputs() {
                Ok(mut outputs) => {
                    if let Some(code) = self.exit_codes.output(status) {
                        outputs.set(EXIT_CODE, code.to_string());
                    }
                    AttemptResult::completed(outputs)
                }
                Err(cause) => AttemptResult::failed(effect, format!("$ROWCALL_OUTPUT {cause}")),
            },
            Some(Ok(status)) => self.failure(status, attempt),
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

/// Whether the script is a single command, or ends by choosing this status.
fn fails_at_its_end(script: &str, status: ExitStatus) -> bool {
    let script = script.trim();
    let is_single =
        !script.contains(['\n', ';']) && !script.contains("&&") && !script.contains("||");
    is_single || status.code().is_some_and(|code| script.ends_with(&format!("exit {code}")))
}

/// Whether `-e` may be what ended the script with this code, before commands that supervise.
fn may_have_stopped_early(script: &str, code: i32) -> bool {
    script.trim().contains(['\n', ';']) && !script.contains(&format!("exit {code}"))
}
