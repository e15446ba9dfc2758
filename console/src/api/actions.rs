//! Submitting an event, and operators' commands.

use std::time::Duration;

use hyper::StatusCode;
use rowcall_common::operator::{ACCEPTED, Command, Verb};
use rowcall_common::text::quoted;
use rowcall_common::{Params, Text};
use rowcall_controller::inspect;
use rowcall_store::NewEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::head_of;
use crate::endpoint::Call;
use crate::reply::{Answer, Problem};
use crate::wire::{Rerun, Time};

/// How long a request waits for its command's result.
const PATIENCE: Duration = Duration::from_secs(5);

/// For a description, target, issuer or reason. MySQL's `TEXT` holds four times as much.
const NOTE_BYTES: usize = 16_000;

/// Either `a=1,b=2` as in `bt_events`, or an object in which an array stands for a `;` list.
#[derive(Deserialize, JsonSchema)]
struct Parameters(#[schemars(with = "ParameterForms")] Box<RawValue>);

#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[allow(dead_code, reason = "it only describes; the raw JSON keeps every digit of a number")]
enum ParameterForms {
    Text(String),
    Object(serde_json::Map<String, serde_json::Value>),
}

fn params(given: Option<Parameters>) -> Answer<Params> {
    let Some(Parameters(raw)) = given else { return Ok(Params::new()) };
    match serde_json::from_str::<String>(raw.get()) {
        Ok(text) => text.parse(),
        Err(_) if raw.get().starts_with('{') => raw.get().parse(),
        Err(_) => {
            return Err(Problem::bad("params must be text such as \"a=1,b=2\", or an object"));
        }
    }
    .map_err(|error| Problem::bad(format!("params: {error}")))
}

fn note(what: &str, text: Option<String>) -> Answer<String> {
    let text = text.unwrap_or_default();
    if text.len() > NOTE_BYTES {
        return Err(Problem::bad(format!("the {what} is over the limit of {NOTE_BYTES} bytes")));
    }
    Ok(text)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// With one of your own, a repeated submit is harmless. Without one, an id is made.
    eventid: Option<String>,
    nodemapid: String,
    params: Option<Parameters>,
    /// Higher goes first.
    priority: Option<i32>,
    /// What the event takes of the controller's capacity.
    weight: Option<u32>,
    /// It starts no earlier.
    runat: Option<Time>,
    description: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Submitted {
    eventid: String,
    /// It is false if the same event was submitted before.
    created: bool,
}

pub async fn submit(call: Call, given: Submission) -> Answer<(StatusCode, Submitted)> {
    let plain = NewEvent::of_map(given.nodemapid.trim().to_owned());
    let event = NewEvent {
        eventid: given.eventid.unwrap_or(plain.eventid),
        params: params(given.params)?,
        priority: given.priority.unwrap_or(plain.priority),
        weight: given.weight.unwrap_or(plain.weight),
        runat: given.runat.map(|it| it.0.to_utc()),
        description: Some(note("description", given.description)?).filter(|it| !it.is_empty()),
        ..plain
    };
    let mut store = call.store().await?;
    // Stored, it would only be rejected, and use up its id.
    if !store.has_map(&event.nodemapid).await? && store.event(&event.eventid).await?.is_none() {
        let cause = inspect::no_such_map(&mut store, &event.nodemapid).await;
        return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, cause));
    }
    let created = store.submit(&event).await?.map_err(Problem::bad)?;
    let earlier = if created { None } else { store.submitted(&event.eventid).await? };
    let difference = match earlier {
        Some((map, _)) if map != event.nodemapid => format!("the map {}", quoted(&map)),
        Some((_, params)) if params != event.params => "other parameters".to_owned(),
        _ => {
            let status = if created { StatusCode::CREATED } else { StatusCode::OK };
            return Ok((status, Submitted { eventid: event.eventid, created }));
        }
    };
    let id = quoted(&event.eventid);
    Err(Problem::refused(format!(
        "event {id} exists already, with {difference}; choose another id"
    )))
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
    /// For `RETRY` and `RESTART`: amendments.
    params: Option<Parameters>,
    /// For `RESTART`: gives the event today's definitions first.
    #[serde(default)]
    refresh: bool,
    /// Why, for the audit trail.
    reason: Option<String>,
    /// Who. The audit trail adds the address that the request came from.
    issuer: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Ordered {
    /// `OK`, or null while no controller has answered. The event's `commands` then show the result.
    result: Option<&'static str>,
    /// The event's, afterwards.
    status: Text,
}

pub async fn command(call: Call, order: Order) -> Answer<(StatusCode, Ordered)> {
    let verb = Verb::parse(&order.command).ok_or_else(|| {
        let (given, known) = (quoted(&order.command), verbs().join(", "));
        Problem::bad(format!("there is no command {given}; use one of {known}"))
    })?;
    if order.refresh && verb != Verb::Restart {
        return Err(Problem::bad("only RESTART takes refresh"));
    }
    let name = note("issuer", order.issuer)?;
    let name = if name.trim().is_empty() { "operator" } else { name.trim() };
    let command = Command {
        eventid: call.id.clone(),
        command: verb.to_string(),
        target: note("target", order.target)?,
        params: params(order.params)?.to_string(),
        issuer: format!("{name}@{} (console)", call.peer),
        reason: note("reason", order.reason)?,
    };
    head_of(&mut *call.store().await?, &call.id).await?;
    // A sender who has given up would send it again.
    let turn = tokio::time::timeout(PATIENCE * 4, call.app.commands.acquire()).await;
    let _turn = turn.map_err(|_| {
        Problem::refused("other commands are under way, and this one was not stored; send it again")
    })?;
    let is_done =
        call.host()?.operate(command, order.refresh, PATIENCE).await?.map_err(Problem::refused)?;
    let status = call.store().await?.event_status(&call.id).await?;
    let status = status.map_or("WAITING", |it| it.as_str()).into();
    let code = if is_done { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((code, Ordered { result: is_done.then_some(ACCEPTED), status }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Restart {
    /// The step to run again from.
    target: Option<String>,
    /// Amendments, as in `a=1,b=2`.
    params: Option<String>,
    /// With today's definitions.
    #[serde(default)]
    refresh: bool,
}

pub async fn preview(call: Call, restart: Restart) -> Answer<Vec<Rerun>> {
    let command = Command {
        eventid: call.id.clone(),
        command: Verb::Restart.to_string(),
        target: restart.target.unwrap_or_default(),
        params: restart.params.unwrap_or_default(),
        ..Command::default()
    };
    let mut store = call.store().await?;
    head_of(&mut store, &call.id).await?;
    let reruns = inspect::preview_restart(&mut store, &command, restart.refresh).await?;
    Ok(reruns.map_err(Problem::refused)?.into_iter().map(Rerun::from).collect())
}
