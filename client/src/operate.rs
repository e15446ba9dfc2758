//! An operator's commands: each is a row in `bt_commands`, and a wait for its result.

use std::time::{Duration, Instant};

use rowcall_common::Params;
use rowcall_common::operator::{ACCEPTED, Command, Verb};
use rowcall_common::retry::Outage;
use rowcall_common::text::quoted;
use rowcall_controller::inspect;
use rowcall_controller::plan::Plan;
use rowcall_store::Store;

use crate::polling::{pause, pause_after_error};
use crate::{Client, Error, Result, RoleHandle};

/// A leader that has not answered for this long may be dead, so a temporary leader stands by.
const LEADER_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes a command from this process's user, with a random key and no target or parameters.
pub fn new_command(verb: Verb, eventid: &str, reason: &str) -> Command {
    let user = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    Command {
        eventid: eventid.to_owned(),
        command: verb.to_string(),
        issuer: format!("{user}@{}", rowcall_store::hostname()),
        reason: reason.to_owned(),
        key: Store::new_command_key(),
        ..Command::default()
    }
}

fn describe(command: &Command) -> String {
    format!("{} of {}", command.command, quoted(&command.eventid))
}

pub fn refusal(command: &Command, cause: &str) -> Error {
    Error::Refused(format!("{} is refused: {cause}", describe(command)))
}

/// Stores the command unless it is stored already, and returns its id.
pub async fn add_command(store: &mut Store, command: &Command) -> Result<i64> {
    store.add_command(command).await.map_err(|error| Error::of_write(error, &describe(command)))
}

/// Returns the command, after a `REFRESH` if one is asked for and needed. A restart that needs a
/// refresh or an `unstored` plan is tried out first, because a refusal must leave nothing changed.
pub(crate) async fn with_refresh(
    client: &Client,
    store: &mut Store,
    command: Command,
    refresh: bool,
    unstored: Option<(Plan, Params)>,
) -> Result<Vec<Command>> {
    // A restart that is being repeated has had its refresh, and cannot be tried out any more.
    let is_needed = inspect::needs_refresh(store, &command.eventid, refresh).await?
        && store.find_command(&command).await?.is_none();
    if is_needed || unstored.is_some() {
        let preview =
            inspect::preview_restart(store, &command, refresh, unstored, client.declared_undos())
                .await?;
        preview.map_err(|cause| refusal(&command, &cause))?;
    }
    let refresh = is_needed.then(|| Command {
        command: Verb::Refresh.to_string(),
        target: String::new(),
        params: String::new(),
        write_again: false,
        release: false,
        key: format!("{}/refresh", command.key),
        ..command.clone()
    });
    Ok(refresh.into_iter().chain([command]).collect())
}

impl Client {
    /// Gives a command, after a `REFRESH` if `refresh` is set. Returns whether it took effect
    /// within `timeout`; if not, it stays stored for a controller.
    pub async fn operate(
        &self,
        store: &mut Store,
        command: Command,
        refresh: bool,
        timeout: Duration,
        on_slow: impl Fn(),
    ) -> Result<bool> {
        let mut leader = RoleHandle::default();
        let operate = async {
            let mut is_answered = true;
            for command in with_refresh(self, store, command, refresh, None).await? {
                let id = add_command(store, &command).await?;
                if is_answered {
                    let result = self.await_result(store, id, &command, &mut leader, &on_slow);
                    let result = tokio::time::timeout(timeout, result).await;
                    is_answered = result.ok().transpose()?.is_some();
                }
            }
            Ok(is_answered)
        };
        let result = operate.await;
        leader.dismiss().await;
        result
    }

    /// Waits until the command that is stored under `id` has taken effect, and calls `on_slow` once
    /// if that takes long. If no controller leads, it starts `leader` as a temporary leader.
    pub async fn await_result(
        &self,
        store: &mut Store,
        id: i64,
        command: &Command,
        leader: &mut RoleHandle,
        on_slow: impl FnOnce(),
    ) -> Result<()> {
        let has_no_leader = store.lease().await.is_ok_and(|lease| lease.holder.is_none());
        let (start, mut outage) = (Instant::now(), Outage::of("reading the command's result"));
        let (mut on_slow, mut may_lead) = (Some(on_slow), true);
        loop {
            let is_slow = start.elapsed() > LEADER_TIMEOUT;
            if let Some(on_slow) = on_slow.take_if(|_| is_slow) {
                on_slow();
            }
            if (has_no_leader || is_slow) && may_lead && !leader.is_running() {
                *leader = self.start_temporary_leader();
            }
            tokio::select! {
                ended = leader.ended() => {
                    // An operator's login need not have a controller's rights.
                    may_lead = false;
                    ended.err().inspect(|error| tracing::warn!("cannot stand in for a controller: {error}"));
                }
                () = pause(start) => {}
            }
            match store.command_result(id).await {
                Ok(Some(result)) if result == ACCEPTED => return Ok(()),
                Ok(Some(result)) => return Err(refusal(command, &result)),
                Ok(None) => outage.succeeded(),
                Err(error @ rowcall_store::Error::Conflict(_)) => return Err(error.into()),
                Err(error) => pause_after_error(&mut outage, error).await,
            }
        }
    }
}
