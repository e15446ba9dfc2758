//! An operator's commands, from `rowcall suspend` to `rowcall restart`.

use std::time::Duration;

use anyhow::Result;
use rowcall_client::json::WorkAhead;
use rowcall_client::{Client, inspect, new_command, refusal};
use rowcall_common::Params;
use rowcall_common::operator::{ACCEPTED, Command, Verb};

use super::status::{all_steps, describe_left_rows, describe_steps};
use crate::arguments::{
    AbandonArgs, EventCommand, RerunCommand, RestartArgs, SkipArgs, TargetedCommand,
};
use crate::terminal::{self, columns, inline, note, print_json, print_line, shell_word};

impl EventCommand {
    pub fn command(&self, verb: Verb) -> Command {
        let command = new_command(verb, &self.eventid, self.reason.as_deref().unwrap_or_default());
        Command { key: self.key.clone().unwrap_or(command.key), ..command }
    }
}

impl TargetedCommand {
    pub fn command(&self, verb: Verb) -> Command {
        Command { target: self.target.clone(), ..self.event.command(verb) }
    }
}

impl SkipArgs {
    pub fn command(&self) -> Command {
        let outputs: Params = self.outputs.iter().cloned().collect();
        Command { params: outputs.to_string(), ..self.command.command(Verb::Skip) }
    }
}

impl AbandonArgs {
    pub fn command(&self) -> Command {
        Command { release: self.release, ..self.event.command(Verb::Abandon) }
    }
}

impl RerunCommand {
    pub fn command(&self, verb: Verb) -> Command {
        let target = self.target.clone().unwrap_or_default();
        Command { target, params: self.params.all().to_string(), ..self.event.command(verb) }
    }
}

pub fn note_unanswered() {
    note(
        "No controller has answered yet. The command is stored, and takes effect even if you stop waiting.",
    );
}

/// Gives the command, and says how the event stands then.
pub async fn operate(client: &Client, command: Command, refresh: bool) -> Result<()> {
    let mut store = client.open().await?;
    let advice =
        format!("it is harmless to repeat with the same key: --key {}", shell_word(&command.key));
    let given =
        client.operate(&mut store, command.clone(), refresh, Duration::MAX, note_unanswered);
    given.await.map_err(|error| error.with_advice(&advice))?;
    let Command { eventid, command, .. } = &command;
    let read = async {
        let view = inspect::event(&mut store, eventid, &[]).await?;
        anyhow::Ok((all_steps(&mut store, &view).await?, view))
    };
    // The command has taken effect, so a failure to read the event must not look like a refusal.
    let (steps, view) = match read.await {
        Ok(read) => read,
        Err(error) => {
            tracing::warn!("cannot show the event: {error}");
            return print_line(format!("{ACCEPTED}: {command} has taken effect."));
        }
    };
    let (id, status) = (inline(eventid), terminal::status(view.status_name()));
    print_line(format!("{ACCEPTED}: after {command}, {id} is {status}."))?;
    describe_left_rows(&view).into_iter().try_for_each(print_line)?;
    describe_steps(&steps).into_iter().for_each(note);
    Ok(())
}

pub async fn restart(client: &Client, options: &RestartArgs) -> Result<()> {
    let restart =
        Command { write_again: options.write_again, ..options.command.command(Verb::Restart) };
    if !options.dry_run {
        return operate(client, restart, options.refresh).await;
    }
    let store = &mut client.open().await?;
    let undos = client.declared_undos();
    let reruns = inspect::preview_restart(store, &restart, options.refresh, None, undos).await?;
    let reruns = reruns.map_err(|cause| refusal(&restart, &cause))?;
    if options.json {
        return print_json(&reruns);
    }
    let row = |it: &WorkAhead| {
        let work = match it.left {
            None => "from its start".to_owned(),
            Some(left) if it.done == 0 => format!("{left} left"),
            Some(left) => format!("{left} left; {} done already", it.done),
        };
        let amended: String = it.amended.iter().map(|values| format!("; with {values}")).collect();
        let rows: String = it.earlier_rows.iter().map(|note| format!("; {note}")).collect();
        let work = work + &inline(&(amended + &rows));
        [format!("  {}", inline(&it.path)), inline(&it.name).into(), work]
    };
    let rows = columns(&reruns.iter().map(row).collect::<Vec<_>>());
    print_line(format!("A restart would run:\n{}", rows.join("\n")))
}
