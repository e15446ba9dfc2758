//! `rowcall console`, and the listeners of the other roles.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rowcall_client::Client;
use rowcall_console::{Console, Service};
use rowcall_store::Transport;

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
    let (url, token) = listen(client, address, Service::Console(client.clone().into()))?;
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

/// Returns the URL, and the token if one was generated. The token goes to stdout, never to the log.
fn listen(
    client: &Client,
    address: Option<&str>,
    service: Service,
) -> Result<(String, Option<String>)> {
    let console =
        Console::bind(address, &client.settings.console).map_err(|error| anyhow!("{error}"))?;
    let mut reached = (console.url(), console.generated_token.clone());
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
