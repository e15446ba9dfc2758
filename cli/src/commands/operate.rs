//! An operator's commands: a row in `bt_commands`, and a wait for its result.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rowcall_common::Params;
use rowcall_common::operator::{ACCEPTED, Command, Verb};
use rowcall_common::text::quoted;
use rowcall_controller::inspect::wire;
use rowcall_controller::inspect::{self, Rerun};
use rowcall_store::{Error, Store};

use super::serve::{Role, process_name};
use super::status::{self, all_steps, describe_steps};
use crate::arguments::{Again, Aimed, Order, Restart};
use crate::project::{MayBeStored, Project};
use crate::terminal::{self, columns, inline, note, print_json, print_line};
use crate::waiting::{Outage, pause};

/// A leader that has not answered for this long may be dead, so a guest stands by to replace it.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

pub fn command(verb: Verb, order: &Order, target: Option<&str>, params: &Params) -> Command {
    let user = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    Command {
        eventid: order.eventid.clone(),
        command: verb.to_string(),
        target: target.unwrap_or_default().to_owned(),
        params: params.to_string(),
        issuer: format!("{user}@{}", rowcall_store::hostname()),
        reason: order.reason.clone().unwrap_or_default(),
        key: order.key.clone().unwrap_or_else(Store::new_command_key),
    }
}

impl Order {
    pub fn command(&self, verb: Verb) -> Command {
        command(verb, self, None, &Params::new())
    }
}

impl Aimed {
    pub fn command(&self, verb: Verb) -> Command {
        command(verb, &self.order, Some(&self.target), &Params::new())
    }
}

impl Again {
    pub fn command(&self, verb: Verb) -> Command {
        command(verb, &self.order, self.target.as_deref(), &self.params.all())
    }
}

pub fn refusal(command: &Command, cause: &str) -> anyhow::Error {
    anyhow!("{} of {} is refused: {cause}", command.command, quoted(&command.eventid))
}

/// What the key of a restart's `REFRESH` has behind that of the restart.
const REFRESH_SUFFIX: &str = "/refresh";

/// Stores the command unless it is stored already, and returns its id.
pub async fn add(store: &mut Store, command: &Command) -> Result<i64> {
    store.add_command(command).await.map_err(|error| {
        let what = format!("{} of {}", command.command, quoted(&command.eventid));
        let key = command.key.strip_suffix(REFRESH_SUFFIX).unwrap_or(&command.key);
        let advice = format!(
            "it is harmless to repeat with the same key: --key {}",
            terminal::shell_word(key)
        );
        MayBeStored::or_failed(error, &what, &advice)
    })
}

/// Inserts the command and waits until it has taken effect. If no controller leads, it starts
/// `guest`, unless that is running already.
pub async fn issue(
    project: &Project,
    store: &mut Store,
    command: &Command,
    guest: &mut Role,
) -> Result<()> {
    let id = add(store, command).await?;
    let tell = || {
        note(
            "No controller has answered yet. The command is stored, and takes effect even if you stop waiting.",
        );
    };
    await_result(project, store, (id, command), guest, tell).await
}

/// The same for a command that is stored under this id. `tell` is called if the wait grows long.
pub async fn await_result(
    project: &Project,
    store: &mut Store,
    (id, command): (i64, &Command),
    guest: &mut Role,
    tell: impl Fn(),
) -> Result<()> {
    let unled = store.lease().await.is_ok_and(|lease| lease.holder.is_none());
    let (start, mut outage) = (Instant::now(), Outage::default());
    let (mut told, mut may_lead) = (false, true);
    loop {
        let is_slow = start.elapsed() > LEADER_PATIENCE;
        if is_slow && !std::mem::replace(&mut told, true) {
            tell();
        }
        if (unled || is_slow) && may_lead && !guest.is_running() {
            *guest = Role::guest(project, process_name(None)?);
        }
        tokio::select! {
            ended = guest.ended() => {
                // An operator's login need not have a controller's rights.
                may_lead = false;
                ended.err().inspect(|error| tracing::warn!("cannot stand in for a controller: {error}"));
            }
            () = pause(start) => {}
        }
        match store.command_result(id).await {
            Ok(Some(result)) if result == ACCEPTED => return Ok(()),
            Ok(Some(result)) => return Err(refusal(command, &result)),
            Ok(None) => outage.end(),
            Err(error @ Error::Conflict(_)) => return Err(error.into()),
            Err(error) => outage.ride(error).await,
        }
    }
}

/// Issues the commands in turn, and says how the event stands then.
pub async fn operate(project: &Project, commands: &[Command]) -> Result<()> {
    let (mut store, mut guest) = (project.open().await?, Role::none());
    let issued = async {
        for command in commands {
            issue(project, &mut store, command, &mut guest).await?;
        }
        anyhow::Ok(())
    };
    let issued = issued.await;
    guest.dismiss().await;
    issued?;
    let Some(Command { eventid, command, .. }) = commands.last() else { return Ok(()) };
    let standing = async {
        let view = status::view(&mut store, eventid).await?;
        anyhow::Ok((all_steps(project, &mut store, &view).await?, view))
    };
    // The command has taken effect, so a failure to read the event must not pass for its own.
    let (steps, view) = match standing.await {
        Ok(standing) => standing,
        Err(error) => {
            tracing::warn!("cannot show the event: {error}");
            return print_line(format!("{ACCEPTED}: {command} has taken effect."));
        }
    };
    let (id, status) = (inline(eventid), terminal::status(view.word()));
    print_line(format!("{ACCEPTED}: after {command}, {id} is {status}."))?;
    describe_steps(&steps).into_iter().for_each(note);
    Ok(())
}

/// The commands of a restart. With a refresh they are two, so the restart is tried out first: a
/// refusal must not leave the event half changed.
pub async fn restart_commands(
    store: &mut Store,
    restart: Command,
    refresh: bool,
) -> Result<Vec<Command>> {
    // A restart that is being repeated has had its refresh, and cannot be tried out any more.
    if !inspect::needs_refresh(store, &restart.eventid, refresh).await?
        || store.find_command(&restart).await?.is_some()
    {
        return Ok(vec![restart]);
    }
    if let Err(cause) = inspect::preview_restart(store, &restart, true).await? {
        bail!(refusal(&restart, &cause));
    }
    Ok(after_refresh(restart))
}

/// A `REFRESH`, and then the restart.
pub fn after_refresh(restart: Command) -> Vec<Command> {
    let (command, target, params) = (Verb::Refresh.to_string(), String::new(), String::new());
    let key = format!("{}{REFRESH_SUFFIX}", restart.key);
    vec![Command { command, target, params, key, ..restart.clone() }, restart]
}

pub async fn restart(project: &Project, options: &Restart) -> Result<()> {
    let mut store = project.open().await?;
    let restart = options.again.command(Verb::Restart);
    if !options.dry_run {
        return operate(project, &restart_commands(&mut store, restart, options.refresh).await?)
            .await;
    }
    let reruns = inspect::preview_restart(&mut store, &restart, options.refresh).await?;
    let reruns = reruns.map_err(|cause| refusal(&restart, &cause))?;
    if options.json {
        return print_json(&reruns.into_iter().map(wire::Rerun::from).collect::<Vec<_>>());
    }
    let row = |it: &Rerun| {
        let work = match it.left {
            None => "from its start".to_owned(),
            Some(left) if it.done == 0 => format!("{left} left"),
            Some(left) => format!("{left} left; {} done already", it.done),
        };
        let amended: String = it.amended.iter().map(|values| format!("; with {values}")).collect();
        let work = work + &inline(&amended);
        [format!("  {}", inline(&it.path)), inline(&it.name).into(), work]
    };
    let rows = columns(&reruns.iter().map(row).collect::<Vec<_>>());
    print_line(format!("A restart would run:\n{}", rows.join("\n")))
}
