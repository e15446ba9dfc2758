//! The whole installation at a glance.

use std::time::Duration;

use rowcall_client::inspect;
use rowcall_common::counters::Counters;
use rowcall_common::{AttemptStatus, EventStatus, Timestamp};
use rowcall_store::{Result, Store};
use schemars::JsonSchema;
use serde::Serialize;

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::guard::Access;
use crate::response::ApiResult;
use rowcall_client::json::{EventLine, Server, Time};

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
    /// On the database's clock.
    now: Time,
    attention: Vec<EventLine>,
    /// Running or waiting.
    active: Vec<EventLine>,
    /// Completed or abandoned.
    latest: Vec<EventLine>,
    /// Events that are running or suspended.
    running: i64,
    /// Events that no controller has taken.
    waiting: i64,
    /// Events that are failed, stopped or rejected.
    troubled: i64,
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

async fn all_servers(store: &mut Store) -> Result<Vec<Server>> {
    let leader = store.lease().await?.holder;
    inspect::servers(store, leader).await
}

pub async fn overview(call: ApiCall, _: NoInput) -> ApiResult<Overview> {
    let mut store = call.store().await?;
    let all = inspect::overview(&mut store, MAX_LISTED, MAX_COUNT).await?;
    Ok(Overview {
        now: Time(all.now),
        attention: all.attention,
        active: all.active,
        latest: all.latest,
        running: all.running,
        waiting: all.waiting,
        troubled: all.ended_badly,
        counted: MAX_COUNT,
        minutes: minutes(&mut store, all.now).await?,
        servers: all_servers(&mut store).await?,
    })
}

pub async fn servers(call: ApiCall, _: NoInput) -> ApiResult<Vec<Server>> {
    Ok(all_servers(&mut *call.store().await?).await?)
}
