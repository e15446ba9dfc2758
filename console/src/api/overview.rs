//! The whole installation at a glance.

use std::time::Duration;

use rowcall_client::inspect;
use rowcall_client::json::{EventLists, Server, Time};
use rowcall_common::counters::Counters;
use rowcall_common::{AttemptStatus, EventStatus, Timestamp};
use rowcall_store::{Result, Store};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::guard::Access;
use crate::response::ApiResult;

const MAX_LISTED: u32 = 8;
const MAX_COUNT: u32 = 10_000;
const MINUTES: u32 = 60;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Serialize, JsonSchema)]
pub struct Session {
    access: Access,
    /// Its address, without the password.
    database: String,
    version: &'static str,
}

pub async fn session(call: ApiCall, _: NoInput) -> ApiResult<Session> {
    let database = call.api.app.pool.database.to_string();
    Ok(Session { access: call.access, database, version: env!("CARGO_PKG_VERSION") })
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    #[serde(flatten)]
    events: EventLists,
    /// Where those three counts end.
    counted: u32,
    /// The last hour, oldest first.
    minutes: Vec<Minute>,
    servers: Vec<Server>,
}

/// What ended in one minute.
#[derive(Serialize, JsonSchema)]
struct Minute {
    time: Time,
    events_completed: u64,
    /// Failed or rejected.
    events_failed: u64,
    attempts_completed: u64,
    /// Failed, timed out or lost.
    attempts_failed: u64,
}

async fn minutes(store: &mut Store, now: Timestamp) -> Result<Vec<Minute>> {
    let (totals, none) = (store.counters(MINUTES + 2).await?, Counters::default());
    let before = |time| totals.iter().find(|(minute, _)| *minute < time).map_or(&none, |it| &it.1);
    let length = MINUTE.as_micros() as i64;
    let minute = |ago: u32| {
        let time = Timestamp((now.0 / length - i64::from(ago)) * length);
        let (first, last) = (before(time), before(time + MINUTE));
        let events = |status| last.events(status).saturating_sub(first.events(status));
        let attempts = |status| last.attempts(status).saturating_sub(first.attempts(status));
        let bad = [AttemptStatus::Failed, AttemptStatus::TimedOut, AttemptStatus::Lost];
        Minute {
            time: Time(time),
            events_completed: events(EventStatus::Completed),
            events_failed: events(EventStatus::Failed) + events(EventStatus::Rejected),
            attempts_completed: attempts(AttemptStatus::Completed),
            attempts_failed: bad.map(attempts).iter().sum(),
        }
    };
    Ok((0..MINUTES).rev().map(minute).collect())
}

pub async fn overview(call: ApiCall, _: NoInput) -> ApiResult<Overview> {
    let mut store = call.store().await?;
    let events = inspect::overview(&mut store, MAX_LISTED, MAX_COUNT).await?;
    let minutes = minutes(&mut store, events.now.0).await?;
    let servers = inspect::servers(&mut store, true).await?;
    Ok(Overview { events, counted: MAX_COUNT, minutes, servers })
}

pub async fn servers(call: ApiCall, _: NoInput) -> ApiResult<Vec<Server>> {
    Ok(inspect::servers(&mut *call.store().await?, true).await?)
}
