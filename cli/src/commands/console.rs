//! `rowcall console`, and the ports of the other servers.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rowcall_client::{Client, DefinitionFiles, Error, apply_edit, exporter};
use rowcall_common::Text;
use rowcall_common::definitions::{Catalog, Definitions};
use rowcall_common::operator::Command;
use rowcall_config::Document;
use rowcall_console::{Console, Exporter, Host, Pending, Refusal, Service, Verdict};
use rowcall_controller::inspect::wire::SkippedPlace;
use rowcall_store::chunk::SkippedRow;
use rowcall_store::{EventMarks, Found, Store, Transport};

use crate::arguments::Listening;
use crate::signals::Signals;
use crate::terminal::print_line;

pub async fn console(client: &Client, flags: &Listening) -> Result<()> {
    client.open().await?;
    let mut signals = Signals::catch()?;
    start_console(client, flags)?;
    signals.next().await;
    Ok(())
}

pub fn start_console(client: &Client, flags: &Listening) -> Result<()> {
    let address = flags.listen.as_deref().or(client.settings.console.listen.as_deref());
    let (url, token) =
        listen(client, address, Service::Console(Box::new(ClientHost(client.clone()))))?;
    let login = token.map(|token| format!("login?token={token}")).unwrap_or_default();
    print_line(format!("The console is at {url}/{login}"))
}

/// Serves `/healthz` and `/metrics` for the task server that has this transport, or else for a
/// controller.
pub fn start_metrics(
    client: &Client,
    address: &str,
    transport: Option<Arc<dyn Transport>>,
) -> Result<()> {
    let service = transport.map_or(Service::Controller, Service::TaskServer);
    let (url, token) = listen(client, Some(address), service)?;
    let token = token.map(|token| format!(", with token={token}")).unwrap_or_default();
    print_line(format!("The metrics are at {url}/metrics{token}"))
}

/// Returns the URL, and the token if one had to be made. That goes to stdout, never to the log.
fn listen(
    client: &Client,
    address: Option<&str>,
    service: Service,
) -> Result<(String, Option<String>)> {
    let console =
        Console::bind(address, &client.settings.console).map_err(|cause| anyhow!(cause))?;
    let mut reached = (console.url(), console.made_token().map(str::to_owned));
    if reached.1.take_if(|_| is_stdout_a_journal()).is_some() {
        tracing::warn!(
            "nobody can log in, as a token would be printed into the journal; set console.token"
        );
    }
    console.start(client.database.clone(), service).context("cannot start the console")?;
    tracing::info!(url = reached.0, "listening");
    Ok(reached)
}

/// systemd names the device and inode of the stream that it logs.
fn is_stdout_a_journal() -> bool {
    let stdout = std::fs::metadata("/dev/stdout").map(|it| format!("{}:{}", it.dev(), it.ino()));
    stdout.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

fn verdict<T>(result: Result<T, Error>) -> Verdict<T, Error> {
    match result {
        Err(Error::Database(error)) => Err(error),
        result => Ok(result),
    }
}

struct ClientHost(Client);

impl Host for ClientHost {
    fn operate(
        &self,
        command: Command,
        refresh: bool,
        timeout: Duration,
    ) -> Pending<'_, Verdict<bool>> {
        Box::pin(is_send(async move {
            match self
                .0
                .operate(&mut self.0.database.store(), command, refresh, timeout, || {})
                .await
            {
                Err(Error::MayBeStored { source: Some(error), .. }) => Err(error),
                result => Ok(verdict(result)?.map_err(|it| it.to_string())),
            }
        }))
    }

    fn review(
        &self,
        file: &Document,
        stored: &Definitions,
    ) -> Result<(Vec<Text>, Definitions), Vec<String>> {
        let files = DefinitionFiles::of(file);
        Ok((
            files.map_ids().cloned().collect(),
            files.applied_to(stored).map_err(Error::into_faults)?,
        ))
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
        Box::pin(is_send(async move {
            let applied = verdict(apply_edit(store, file, seen, is_outdated).await)?;
            Ok(applied.map_err(|error| match error {
                Error::Outdated => Refusal::Outdated,
                Error::EditConflict(_) => Refusal::Overtaken(error.to_string()),
                Error::MayBeStored { .. } => Refusal::MayBeStored(error.to_string()),
                _ => Refusal::Faults(error.to_string()),
            }))
        }))
    }

    fn skipped<'a>(
        &'a self,
        marks: &'a EventMarks,
        from: SkippedPlace,
        limit: usize,
    ) -> Pending<'a, Result<Found<SkippedRow, SkippedPlace>, String>> {
        Box::pin(is_send(async move {
            self.0.skipped_records(marks).page(from, limit).await.map_err(|it| it.to_string())
        }))
    }
}

fn is_send<T: Send>(future: T) -> T {
    future
}
