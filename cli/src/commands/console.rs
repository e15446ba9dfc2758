//! `rowcall console`, and the ports of the other servers.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rowcall_common::Text;
use rowcall_common::definitions::{Catalog, Definitions};
use rowcall_common::operator::Command;
use rowcall_config::Document;
use rowcall_console::{Console, Exporter, Host, Pending, Refusal, Service, Verdict};
use rowcall_controller::inspect::wire::SkippedPlace;
use rowcall_store::chunk::SkippedRow;
use rowcall_store::{EventMarks, Found, Store, Transport};
use rowcall_taskserver::Sources;

use super::maps::{Given, exporter};
use super::operate::{await_result, restart_commands};
use super::serve::Role;
use super::skipped;
use super::storing::{Change, Mode, Overtaken};
use crate::arguments::Listening;
use crate::project::{MayBeStored, Project};
use crate::signals::Signals;
use crate::terminal::print_line;

pub async fn console(project: &Project, flags: &Listening) -> Result<()> {
    project.open().await?;
    let mut signals = Signals::catch()?;
    start_console(project, flags)?;
    signals.next().await;
    Ok(())
}

pub fn start_console(project: &Project, flags: &Listening) -> Result<()> {
    let address = flags.listen.as_deref().or(project.settings.console.listen.as_deref());
    let (url, token) = listen(project, address, Service::Console(Box::new(project.clone())))?;
    let login = token.map(|token| format!("login?token={token}")).unwrap_or_default();
    print_line(format!("The console is at {url}/{login}"))
}

/// Serves `/healthz` and `/metrics` for the task server that has this transport, or else for a
/// controller.
pub fn start_metrics(
    project: &Project,
    address: &str,
    transport: Option<Arc<dyn Transport>>,
) -> Result<()> {
    let service = transport.map_or(Service::Controller, Service::TaskServer);
    let (url, token) = listen(project, Some(address), service)?;
    let token = token.map(|token| format!(", with token={token}")).unwrap_or_default();
    print_line(format!("The metrics are at {url}/metrics{token}"))
}

/// Returns the URL, and the token if one had to be made. That goes to stdout, never to the log.
fn listen(
    project: &Project,
    address: Option<&str>,
    service: Service,
) -> Result<(String, Option<String>)> {
    let console =
        Console::bind(address, &project.settings.console).map_err(|cause| anyhow!(cause))?;
    let mut reached = (console.url(), console.made_token().map(str::to_owned));
    if reached.1.take_if(|_| is_stdout_a_journal()).is_some() {
        tracing::warn!(
            "nobody can log in, as a token would be printed into the journal; set console.token"
        );
    }
    console.start(project.database.clone(), service).context("cannot start the console")?;
    tracing::info!(url = reached.0, "listening");
    Ok(reached)
}

/// systemd names the device and inode of the stream that it logs.
fn is_stdout_a_journal() -> bool {
    let stdout = std::fs::metadata("/dev/stdout").map(|it| format!("{}:{}", it.dev(), it.ino()));
    stdout.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Tells the database's errors from refusals.
fn verdict<T>(result: Result<T>) -> Verdict<T> {
    match result.map_err(anyhow::Error::downcast) {
        Ok(value) => Ok(Ok(value)),
        Err(Ok(of_database)) => Err(of_database),
        Err(Err(refusal)) => Ok(Err(refusal.to_string())),
    }
}

fn given(file: &Document) -> Given {
    let mut given = Given::default();
    given.add(file);
    given
}

impl Host for Project {
    fn operate(
        &self,
        command: Command,
        refresh: bool,
        patience: Duration,
    ) -> Pending<'_, Verdict<bool>> {
        Box::pin(async move {
            let (mut store, mut guest) = (self.database.store(), Role::none());
            let issue = async {
                let mut is_answered = true;
                for command in restart_commands(&mut store, command, refresh).await? {
                    let id = store.add_command(&command).await?;
                    if is_answered {
                        let result =
                            await_result(self, &mut store, (id, &command), &mut guest, || {});
                        let result = tokio::time::timeout(patience, result).await;
                        is_answered = result.ok().transpose()?.is_some();
                    }
                }
                Ok(is_answered)
            };
            let issued = issue.await;
            guest.dismiss().await;
            verdict(issued)
        })
    }

    fn review(
        &self,
        file: &Document,
        stored: &Definitions,
    ) -> Result<(Vec<Text>, Definitions), Vec<String>> {
        let given = given(file);
        let after = given.applied_to(stored).map_err(|faults| faults.0)?;
        Ok((given.files.definitions.maps.iter().map(|map| map.nodemapid.clone()).collect(), after))
    }

    fn exporter<'a>(&self, stored: &'a Definitions) -> Exporter<'a> {
        Box::new(exporter(stored))
    }

    fn apply<'a>(
        &'a self,
        file: &'a Document,
        seen: Catalog,
        is_outdated: bool,
        store: &'a mut Store,
    ) -> Pending<'a, Verdict<bool, Refusal>> {
        Box::pin(async move {
            let given = given(file);
            let change = match Change::new(&given, Mode::Edit, seen) {
                Ok(change) if !is_outdated || !change.is_edit() => change,
                Err(faults) if !is_outdated => return Ok(Err(Refusal::Faults(faults.to_string()))),
                _ => return Ok(Err(Refusal::Outdated)),
            };
            let stored = change.commit(store).await;
            let refusal = match &stored {
                Err(error) if error.is::<Overtaken>() => Refusal::Overtaken,
                Err(error) if error.is::<MayBeStored>() => Refusal::MayBeStored,
                _ => Refusal::Faults,
            };
            Ok(verdict(stored)?.map_err(refusal))
        })
    }

    fn skipped<'a>(
        &'a self,
        marks: &'a EventMarks,
        from: SkippedPlace,
        limit: usize,
    ) -> Pending<'a, Result<Found<SkippedRow, SkippedPlace>, String>> {
        Box::pin(async move {
            let sources = Sources::new(&self.settings);
            skipped::page(self, &sources, marks, from, limit)
                .await
                .map_err(|error| format!("{error:#}"))
        })
    }
}
