//! Schedules, their switches and their calendar.

use axum::http::StatusCode;
use chrono::{Datelike, NaiveDate};
use rowcall_client::inspect;
use rowcall_client::json::{Day, Schedule};
use rowcall_common::text::quoted;
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

const UPCOMING: usize = 5;

pub async fn list(call: ApiCall, _: NoInput) -> ApiResult<Vec<Schedule>> {
    Ok(inspect::schedules(&mut *call.store().await?, None, 1).await?)
}

pub async fn schedule(call: ApiCall, _: NoInput) -> ApiResult<Schedule> {
    let found =
        inspect::schedules(&mut *call.store().await?, Some(&call.id), UPCOMING).await?.pop();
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
    Ok(inspect::month(&mut store, first, choice.scheduleid.as_deref()).await?)
}
