//! Submitting an event, and operators' commands.

use std::time::Duration;

use axum::http::StatusCode;
use rowcall_client::Error;
use rowcall_client::inspect::{self, event_head};
use rowcall_client::json::WorkAhead;
use rowcall_common::operator::{self, ACCEPTED, Command, Verb};
use rowcall_common::submission::{self, Parameters, Submission};
use rowcall_common::text::quoted;
use rowcall_store::{NewEvent, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

/// How long a request waits for its command's result.
const RESULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, JsonSchema)]
pub struct Submitted {
    eventid: String,
    /// It is false if the same event was submitted before.
    created: bool,
}

pub async fn submit(call: ApiCall, given: Submission) -> ApiResult<(StatusCode, Submitted)> {
    let event = NewEvent::try_from(given).map_err(Problem::bad_request)?;
    let mut store = call.store().await?;
    // If the event were stored, the controller would reject it, and its id would be used up.
    if !store.has_map(&event.nodemapid).await? && store.event(&event.eventid).await?.is_none() {
        let cause = rowcall_client::no_such_map(&mut store, &event.nodemapid).await;
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, cause));
    }
    let advice = format!("it is harmless to repeat with the eventid {}", quoted(&event.eventid));
    let created = store.submit(&event).await.map_err(|it| Problem::of_write(it, &advice))?;
    let created = created.map_err(Problem::bad_request)?;
    if !created && let Some(clash) = store.clash(&event).await? {
        return Err(Problem::conflict(clash));
    }
    let status = if created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Submitted { eventid: event.eventid, created }))
}

fn verbs() -> Vec<&'static str> {
    Verb::ALL.iter().map(|it| it.as_str()).collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Order {
    #[schemars(extend("enum" = verbs()))]
    command: String,
    /// The path of a step or task.
    target: Option<String>,
    /// For `RETRY` and `RESTART`: amendments. For `SKIP`: the outputs of work that was done by hand.
    params: Option<Parameters>,
    /// For `RESTART`: gives the event today's definitions first.
    #[serde(default)]
    refresh: bool,
    /// For `RESTART`: lets loads insert the rows that they have committed again.
    #[serde(default)]
    write_again: bool,
    /// For `ABANDON`: lets another event have its values of the map's `unique_by`.
    #[serde(default)]
    release: bool,
    /// Why, for the audit trail.
    reason: Option<String>,
    /// Who. The audit trail adds the address that the request came from.
    issuer: Option<String>,
    /// A name for this command, such as a UUID. Sending it again with the same key gives the first
    /// one's result, and does nothing more.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Ordered {
    /// `OK`, or null while no controller has answered. The event's `commands` then show the result.
    result: Option<&'static str>,
    /// The event's, afterwards. It is null if the database could not be asked for it.
    status: Option<&'static str>,
}

pub async fn command(call: ApiCall, order: Order) -> ApiResult<(StatusCode, Ordered)> {
    let verb = Verb::parse(&order.command).ok_or_else(|| {
        let (given, known) = (quoted(&order.command), verbs().join(", "));
        Problem::bad_request(format!("there is no command {given}; use one of {known}"))
    })?;
    if order.refresh && verb != Verb::Restart {
        return Err(Problem::bad_request("only RESTART takes refresh"));
    }
    let note = |what, text| submission::note(what, text).map_err(Problem::bad_request);
    let name = note("issuer", order.issuer)?;
    let name = if name.trim().is_empty() { "operator" } else { name.trim() };
    let command = Command {
        eventid: call.id.clone(),
        command: verb.to_string(),
        target: note("target", order.target)?,
        params: submission::params(order.params).map_err(Problem::bad_request)?.to_string(),
        issuer: format!("{name}@{} (console)", call.peer),
        reason: note("reason", order.reason)?,
        write_again: order.write_again,
        release: order.release,
        key: match order.key {
            Some(key) => operator::checked_key(&key).map_err(Problem::bad_request)?,
            None => Store::new_command_key(),
        },
    };
    // An event keeps its values of `unique_by` through a purge.
    if !(command.release && call.store().await?.has_unique_rows(&call.id).await?) {
        event_head(&mut *call.store().await?, &call.id).await?;
    }
    // The wait is limited, since a sender who has given up would send the command again.
    let permit = tokio::time::timeout(RESULT_TIMEOUT * 4, call.api.command_permits.acquire()).await;
    let _permit = permit.map_err(|_| {
        Problem::conflict(
            "other commands are under way, and this one was not stored; send it again",
        )
    })?;
    let advice = format!("it is harmless to repeat with the key {}", quoted(&command.key));
    let client = &call.api.client;
    let result = client
        .operate(&mut client.database.store(), command, order.refresh, RESULT_TIMEOUT, || {})
        .await;
    let is_done = result.map_err(|error| match error {
        Error::Database(error) | Error::MayBeStored { source: Some(error), .. } => {
            Problem::of_write(error, &advice)
        }
        refusal => Problem::conflict(refusal),
    })?;
    // The command is stored by now, so a failure to read the status must not fail the request.
    let status = async { ApiResult::Ok(call.store().await?.event_status(&call.id).await?) };
    let status = status.await.ok().map(|it| it.map_or("WAITING", |it| it.as_str()));
    let code = if is_done { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((code, Ordered { result: is_done.then_some(ACCEPTED), status }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestartQuery {
    /// The step to run again from.
    target: Option<String>,
    /// Amendments, as in `a=1,b=2`.
    params: Option<String>,
    /// With today's definitions.
    #[serde(default)]
    refresh: bool,
    /// Even if loads insert their committed rows again.
    #[serde(default)]
    write_again: bool,
}

pub async fn preview(call: ApiCall, restart: RestartQuery) -> ApiResult<Vec<WorkAhead>> {
    let command = Command {
        eventid: call.id.clone(),
        command: Verb::Restart.to_string(),
        target: restart.target.unwrap_or_default(),
        params: restart.params.unwrap_or_default(),
        write_again: restart.write_again,
        ..Command::default()
    };
    let mut store = call.store().await?;
    event_head(&mut store, &call.id).await?;
    let undos = call.api.client.declared_undos();
    let reruns =
        inspect::preview_restart(&mut store, &command, restart.refresh, None, undos).await?;
    reruns.map_err(Problem::conflict)
}
