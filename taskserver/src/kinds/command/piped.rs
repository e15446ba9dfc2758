//! A program that another kind talks to through its standard input and output.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rowcall_chunk::processors::Pipes;
use rowcall_config::FileError;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use toml::Spanned;

use super::files::CommandFiles;
use super::output::OutputPipe;
use super::processes::ProcessTree;
use super::{Command, CommandConfig, describe};
use crate::attempt::Attempt;
use crate::definitions::Definition;
use crate::kinds::ServerContext;

/// The program starts as a `command` task does: in the same folder, with the same variables.
pub(crate) struct PipedProgram(Command);

pub(crate) struct RunningProgram<'a> {
    exit: oneshot::Sender<Result<(), String>>,
    tree: ProcessTree<'a>,
    errors: OutputPipe,
    grace: Duration,
    _files: CommandFiles,
}

impl PipedProgram {
    /// `at` is the program's range in the task file.
    pub fn new(
        definition: &Definition<'_>,
        at: Range<usize>,
        run: Vec<String>,
        env: BTreeMap<String, String>,
    ) -> Result<Self, FileError> {
        if run.is_empty() {
            return Err(definition.fault(at, "run must list a program and its arguments"));
        }
        let spanned = |text| Spanned::new(at.clone(), text);
        let run = Some(run.into_iter().map(spanned).collect());
        let env = env.into_iter().map(|(name, value)| (name, spanned(value))).collect();
        Command::new(definition, CommandConfig { run, env, ..CommandConfig::default() }).map(Self)
    }

    pub fn start<'a>(
        &self,
        attempt: &Attempt,
        host: &'a ServerContext,
    ) -> Result<(RunningProgram<'a>, Pipes), String> {
        let pipes = || -> std::io::Result<_> {
            let ((input, sender), (receiver, output)) = (std::io::pipe()?, std::io::pipe()?);
            let ours =
                (Sender::from_owned_fd(sender.into())?, Receiver::from_owned_fd(receiver.into())?);
            Ok(((input, output), ours))
        };
        let (theirs, ours) = pipes().map_err(|error| format!("cannot make a pipe: {error}"))?;
        let (tree, errors, _files) = self.0.start(attempt, host, Some(theirs))?;
        let ((input, output), (exit, exited)) = (ours, oneshot::channel());
        let pipes = Pipes { input, output, exit: exited };
        Ok((RunningProgram { exit, tree, errors, grace: host.grace, _files }, pipes))
    }
}

impl RunningProgram<'_> {
    /// Copies the program's standard error to the log. Once `closed` is cancelled, the program has
    /// the grace period to exit before it is ended.
    pub async fn attend(mut self, attempt: &Attempt, closed: &CancellationToken) {
        let ending = async {
            if let Some(status) = closed.run_until_cancelled(self.tree.wait()).await {
                let _ = self.exit.send(match status {
                    Ok(status) if status.success() => Ok(()),
                    Ok(status) => Err(describe(status)),
                    Err(error) => Err(error.to_string()),
                });
            }
            closed.cancelled().await;
            let exit = tokio::time::timeout(self.grace, self.tree.wait());
            match attempt.end.run_until_cancelled(exit).await {
                Some(Ok(_)) if !self.tree.has_members() => self.tree.release(),
                _ => self.tree.end().await,
            }
        };
        tokio::select! {
            () = ending => {}
            never = self.errors.copy_to(attempt) => match never {},
        }
        self.errors.finish(attempt);
    }
}
