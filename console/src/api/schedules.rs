//! Schedules, their switches and their calendar.

use axum::http::StatusCode;
use chrono::{Datelike, NaiveDate};
use rowcall_client::inspect::{self, month};
use rowcall_common::Text;
use rowcall_common::text::quoted;
use rowcall_store::Store;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};
use rowcall_client::json::{Schedule, Time};

const UPCOMING: usize = 5;

async fn views(store: &mut Store, only: Option<&str>, upcoming: usize) -> ApiResult<Vec<Schedule>> {
    let views = inspect::schedules(store, only, upcoming).await?.map_err(Problem::not_found)?;
    Ok(views.iter().map(Schedule::from).collect())
}

pub async fn list(call: ApiCall, _: NoInput) -> ApiResult<Vec<Schedule>> {
    views(&mut *call.store().await?, None, 1).await
}

pub async fn schedule(call: ApiCall, _: NoInput) -> ApiResult<Schedule> {
    let found = views(&mut *call.store().await?, Some(&call.id), UPCOMING).await?.pop();
    found.ok_or_else(|| Problem::not_found("the schedule is gone"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    /// A schedule that is enabled again starts from now.
    enabled: bool,
}

pub async fn switch(
    call: ApiCall,
    Switch { enabled }: Switch,
) -> ApiResult<(StatusCode, Schedule)> {
    if call.store().await?.switch_schedule(&call.id, enabled).await? {
        tracing::info!(schedule = ?call.id, enabled, from = %call.peer, "a schedule was switched through the console");
    }
    Ok((StatusCode::OK, schedule(call, NoInput {}).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CalendarQuery {
    /// Such as `2030-01`. Without it, this month in UTC.
    #[schemars(regex(pattern = "^2[0-9]{3}-(0[1-9]|1[0-2])$"))]
    month: Option<String>,
    /// Only this schedule, with its days off. Without it, the first 40.
    scheduleid: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Day {
    /// The business date, in each schedule's own zone.
    date: String,
    /// For one schedule: what its calendar says.
    working: Option<bool>,
    description: Option<Text>,
    /// The first of each schedule. Of those in the past, only the ones that have an event.
    firings: Vec<Firing>,
    /// Some schedule fires more often than is listed.
    more: bool,
}

#[derive(Serialize, JsonSchema)]
struct Firing {
    scheduleid: Text,
    time: Time,
    eventid: Text,
    /// Its event's, once there is one.
    status: Option<&'static str>,
}

pub async fn calendar(call: ApiCall, choice: CalendarQuery) -> ApiResult<Vec<Day>> {
    let mut store = call.store().await?;
    let this_month = || store.database().clock().now().to_utc().format("%Y-%m").to_string();
    let name = choice.month.unwrap_or_else(this_month);
    let first = format!("{name}-01")
        .parse::<NaiveDate>()
        .ok()
        .filter(|it| (1971..3000).contains(&it.year()));
    let first = first.ok_or_else(|| {
        Problem::bad_request(format!("{} is no month, such as 2030-01", quoted(&name)))
    })?;
    let days = month::month(&mut store, first, choice.scheduleid.as_deref()).await?;
    let firing = |it: month::Firing| Firing {
        scheduleid: it.scheduleid,
        time: Time(it.instant),
        eventid: it.eventid,
        status: it.status,
    };
    let day = |day: month::Day| Day {
        date: day.date.to_string(),
        working: day.is_working,
        description: day.description,
        firings: day.firings.into_iter().map(firing).collect(),
        more: day.has_more,
    };
    Ok(days.map_err(Problem::not_found)?.into_iter().map(day).collect())
}
