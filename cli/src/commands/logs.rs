use anyhow::Result;
use rowcall_client::{AttemptId, Cause, Client, LogExtent, LogSink};
use rowcall_store::FinishedAttempt;
use serde_json::json;

use crate::arguments::LogsArgs;
use crate::terminal::{self, block, inline, note, print, print_line};

pub async fn logs(client: &Client, options: &LogsArgs) -> Result<()> {
    let mut printer = Printer { json: options.format.json, current: None, mid_line: false };
    let path = options.path.as_deref();
    let extent = match (options.follow, options.full) {
        (true, _) => LogExtent::Followed,
        (_, true) => LogExtent::Whole,
        _ => LogExtent::Stored,
    };
    if !client.read_logs(&options.eventid, path, extent, &mut printer).await? {
        note("The event has not started.");
    } else if printer.current.is_none() {
        let which = if path.is_none() { "of this event" } else { "at this path" };
        note(format!("No task {which} has printed anything."));
    }
    print(if printer.mid_line { "\n" } else { "" })
}

struct Printer {
    json: bool,
    /// The attempt whose heading was printed last.
    current: Option<AttemptId>,
    mid_line: bool,
}

impl LogSink for Printer {
    fn is_closed(&self) -> bool {
        terminal::reader_has_left()
    }

    fn write(
        &mut self,
        attempt: AttemptId,
        text: &str,
        ending: Option<&FinishedAttempt>,
    ) -> Result<(), Cause> {
        let is_new = self.current.as_ref() != Some(&attempt);
        let (task, execution, number) = self.current.insert(attempt);
        if self.json {
            return Ok(print_line(json!({
                "path": task, "execution": execution, "attempt": number, "text": text,
                "status": ending.map(|it| &it.status), "message": ending.map(|it| &it.message),
            }))?);
        }
        let mut lines = String::new();
        if is_new {
            let again = if *execution > 1 { format!(", execution {execution}") } else { "".into() };
            let heading = format!("==> {}, attempt {number}{again} <==", inline(task));
            let fresh_line = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
            lines = format!("{fresh_line}{}\n", console::style(heading).bold());
        }
        lines += &block(text);
        if !lines.is_empty() {
            self.mid_line = !lines.ends_with('\n');
        }
        if let Some(FinishedAttempt { status, server, message, .. }) = ending {
            lines += if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
            let (server, message) =
                (inline(server), inline(message.as_deref().unwrap_or_default()));
            lines += &format!("--> {} on {server}: {message}\n", terminal::status(status.as_str()));
        }
        Ok(print(&lines)?)
    }
}
