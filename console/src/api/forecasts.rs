//! When events are expected to end.

use std::time::Duration;

use rowcall_client::inspect;
use rowcall_client::json::Forecast;
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::NoInput;
use super::endpoint::ApiCall;
use crate::response::{ApiResult, Problem};

const MOST_HOURS: u64 = 840;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForecastQuery {
    /// How far to look ahead. The default is 24.
    #[schemars(range(min = 1, max = 840))]
    hours: Option<u64>,
}

pub async fn of_event(call: ApiCall, _: NoInput) -> ApiResult<Forecast> {
    Ok(inspect::forecast(&mut *call.store().await?, &call.id).await?)
}

pub async fn of_period(call: ApiCall, query: ForecastQuery) -> ApiResult<Vec<Forecast>> {
    let hours = Some(query.hours.unwrap_or(24)).filter(|it| (1..=MOST_HOURS).contains(it));
    let hours = hours
        .ok_or_else(|| Problem::bad_request(format!("hours must be from 1 to {MOST_HOURS}")))?;
    Ok(inspect::forecasts(&mut *call.store().await?, Duration::from_secs(hours * 3600)).await?)
}
